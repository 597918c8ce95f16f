//! A time in which a stream's producers could not be heard, and which is therefore not their silence.

use serde::{Deserialize, Serialize};

use crate::time::{ClockTime, Duration};

/// The latest outage, together with those that followed one another within their grace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outage {
    pub since: ClockTime,
    /// `None` while it lasts.
    pub until: Option<ClockTime>,
    /// Of the last of them.
    latest_since: ClockTime,
}

impl Outage {
    /// `grace` is how long after an outage its producers are waited for. An earlier one that was to
    /// end after `now` ends where this one does.
    pub fn after(
        earlier: Option<Self>,
        now: ClockTime,
        until: Option<ClockTime>,
        grace: Duration,
    ) -> Self {
        match earlier.filter(|earlier| earlier.covers(now, grace)) {
            Some(open @ Self { until: None, .. }) => Self { until, ..open },
            Some(Self { since, .. }) => Self { since, until, latest_since: now },
            None => Self { since: now, until, latest_since: now },
        }
    }

    /// How much of the last of them lies after `from`, once its end is known.
    pub fn length_after(&self, from: ClockTime) -> Duration {
        let length = self.until.map(|until| until.0 - self.latest_since.max(from).0);
        length.unwrap_or_default().max(Duration::ZERO)
    }

    pub fn grace_ends(&self, grace: Duration) -> Option<ClockTime> {
        Some(self.until? + grace)
    }

    /// Whether it, or the grace after it, still lasts.
    pub fn covers(&self, now: ClockTime, grace: Duration) -> bool {
        self.grace_ends(grace).is_none_or(|end| now < end)
    }
}
