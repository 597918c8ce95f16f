//! One partition's watermark, as a function of the clock.

use crate::time::{ClockTime, Duration, Timestamp, Watermark};

/// `max(floor, highest - delay)`, where `highest` counts as the clock while it is ahead of it.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    /// From heartbeats, and from before the delay last changed.
    pub floor: Watermark,
    pub highest: Option<Timestamp>,
    pub delay: Duration,
    pub is_capped: bool,
}

/// What a watermark does for now, if no input comes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Steady { level: Watermark, until: Option<ClockTime> },
    Rising { lag: Duration, until: ClockTime },
}

impl Mark {
    pub fn counted(&self, time: Timestamp, now: ClockTime) -> Timestamp {
        if self.is_capped { time.min(now.0) } else { time }
    }

    pub fn at(&self, now: ClockTime) -> Watermark {
        let from_events = self.highest.map(|time| self.counted(time, now) - self.delay);
        from_events.map_or(self.floor, |time| self.floor.max(Watermark::At(time)))
    }

    /// Where it stands once the clock has passed `highest`.
    #[inline]
    pub fn uncapped(&self) -> Watermark {
        self.highest.map_or(self.floor, |time| self.floor.max(Watermark::At(time - self.delay)))
    }

    pub fn phase(&self, now: ClockTime) -> Phase {
        let ahead = self.highest.filter(|&time| {
            self.is_capped && time > now.0 && !self.floor.has_reached(time - self.delay)
        });
        match (ahead, self.floor) {
            (None, _) => Phase::Steady { level: self.at(now), until: None },
            (Some(_), Watermark::At(floor)) if floor + self.delay > now.0 => {
                Phase::Steady { level: self.floor, until: Some(ClockTime(floor + self.delay)) }
            }
            (Some(highest), _) => Phase::Rising { lag: self.delay, until: ClockTime(highest) },
        }
    }
}
