//! Where a source's watermark stands, and how the clock moves it until something changes.

use std::collections::BTreeMap;

use super::forecast::Rise;
use super::mark::{Mark, Phase};
use super::tournament::{Summary, earliest};
use crate::time::{ClockTime, Duration, Watermark};

/// `min(level, clock - lag)` while some partition is active. Once all are idle it is the `max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standing {
    pub is_idle: bool,
    pub level: Watermark,
    pub lag: Option<Duration>,
}

impl Standing {
    pub fn active(summary: Summary) -> Self {
        Self { is_idle: false, level: summary.level, lag: summary.lag }
    }

    /// The highest of `marks`, and until when that holds. With `advancing_since`, it also keeps
    /// pace with the clock from where it stood then, less the time that went `unheard`.
    pub fn idle<'a>(
        marks: impl Iterator<Item = &'a Mark>,
        now: ClockTime,
        advancing_since: Option<ClockTime>,
        unheard: Duration,
    ) -> (Self, Option<ClockTime>) {
        // Marks with one delay have the same shape, so their highest is one mark.
        let mut by_delay = BTreeMap::<Duration, Mark>::new();
        for mark in marks {
            let top = by_delay.entry(mark.delay).or_insert(*mark);
            top.floor = top.floor.max(mark.floor);
            top.highest = top.highest.max(mark.highest);
        }
        let mut standing = Self { is_idle: true, level: Watermark::Unknown, lag: None };
        let mut changes_at = None;
        for mark in by_delay.values() {
            match mark.phase(now) {
                Phase::Steady { level, until } => {
                    standing.level = standing.level.max(level);
                    changes_at = earliest(changes_at, until);
                }
                Phase::Rising { lag, until } => {
                    standing.lag = earliest(standing.lag, Some(lag));
                    changes_at = earliest(changes_at, Some(until));
                }
            }
            if let Some(since) = advancing_since
                && let Watermark::At(then) = mark.at(since)
            {
                standing.lag = earliest(standing.lag, Some(since.0 - then + unheard));
            }
        }
        (standing, changes_at)
    }

    pub fn at(self, now: ClockTime) -> Watermark {
        match self.lag.map(|lag| Watermark::At(now.0 - lag)) {
            None => self.level,
            Some(rising) if self.is_idle => self.level.max(rising),
            Some(rising) => self.level.min(rising),
        }
    }

    /// How it rises when it is looked at on each multiple of `every`.
    pub fn rise(self, every: Duration) -> Option<Rise> {
        let rise = Rise::behind_clock(self.lag?, every);
        if self.is_idle { Some(rise) } else { rise.below(self.level) }
    }
}
