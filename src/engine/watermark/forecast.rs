//! A watermark together with how the clock alone will move it.
//!
//! A query that reads another follows its forecast, so a watermark that rises with the clock costs
//! one stored record and not one for each millisecond.

use serde::{Deserialize, Serialize};

use crate::time::{ClockTime, Duration, Timestamp, Watermark};

/// Never ahead of the watermark that it describes, until the next forecast replaces it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Forecast {
    pub(in crate::engine) reached: Watermark,
    pub(in crate::engine) rise: Option<Rise>,
}

impl Forecast {
    pub const UNKNOWN: Self = Self { reached: Watermark::Unknown, rise: None };

    pub fn at(&self, now: ClockTime) -> Watermark {
        self.rise.map_or(self.reached, |rise| self.reached.max(Watermark::At(rise.at(now))))
    }
}

/// `min(ceiling, floor(clock - shown_after, every) - lag)`
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rise {
    lag: Duration,
    ceiling: Timestamp,
    every: Duration,
    shown_after: Duration,
}

impl Rise {
    pub fn behind_clock(lag: Duration, every: Duration) -> Self {
        Self { lag, ceiling: Timestamp::MAX, every, shown_after: Duration::ZERO }
    }

    pub fn at(self, now: ClockTime) -> Timestamp {
        ((now.0 - self.shown_after).floor(self.every) - self.lag).min(self.ceiling)
    }

    pub fn reaches(self, target: Timestamp) -> Option<ClockTime> {
        (target <= self.ceiling)
            .then(|| ClockTime((target + self.lag).ceil(self.every) + self.shown_after))
    }

    /// `None` if nothing can rise below a watermark that is unknown.
    pub fn below(self, ceiling: Watermark) -> Option<Self> {
        Some(Self { ceiling: self.ceiling.min(ceiling.timestamp()?), ..self })
    }

    pub fn delayed(self, lag: Duration) -> Self {
        Self { lag: self.lag + lag, ceiling: self.ceiling - lag, ..self }
    }

    /// As seen through an interval trigger. A tick's rows must reach a reader before the tick's
    /// watermark does, so the rise shows a millisecond after each tick.
    pub fn at_ticks(self, every: Duration) -> Self {
        let is_aligned = self.shown_after == Duration::ZERO
            && every.millis().checked_rem(self.every.millis()) == Some(0);
        let exact = if is_aligned { self } else { self.smoothed() };
        Self { every, shown_after: Duration::MILLISECOND, ..exact }
    }

    /// A rise that is above neither.
    pub fn lower(self, other: Self) -> Self {
        if (self.every, self.shown_after) != (other.every, other.shown_after) {
            return self.smoothed().lower(other.smoothed());
        }
        Self { lag: self.lag.max(other.lag), ceiling: self.ceiling.min(other.ceiling), ..self }
    }

    /// The straight line that runs under this staircase.
    fn smoothed(self) -> Self {
        let lag = self.lag + self.shown_after + self.every - Duration::MILLISECOND;
        Self { ceiling: self.ceiling, ..Self::behind_clock(lag, Duration::MILLISECOND) }
    }
}
