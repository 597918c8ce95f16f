//! The `processing_time` strategy: the clock less a delay.

use super::outage::Outage;
use super::standing::Standing;
use crate::time::{ClockTime, Duration, Watermark};

pub struct ClockFollower {
    delay: Duration,
    /// Off where time is arrival, since then no event can be late.
    waits_out_outages: bool,
    /// It stands still during this one, and for `delay` after it.
    pub outage: Option<Outage>,
}

impl ClockFollower {
    pub fn new(delay: Duration, waits_out_outages: bool) -> Self {
        Self { delay, waits_out_outages, outage: None }
    }

    pub fn note_outage(&mut self, until: Option<ClockTime>, now: ClockTime) {
        if self.waits_out_outages {
            self.outage = Some(Outage::after(self.outage, now, until, self.delay));
        }
    }

    pub fn settle(&mut self, now: ClockTime) {
        self.outage.take_if(|outage| !outage.covers(now, self.delay));
    }

    pub fn standing(&self) -> Standing {
        let held = self.outage.map(|outage| Watermark::At(outage.since.0 - self.delay));
        let lag = held.is_none().then_some(self.delay);
        Standing { is_idle: false, level: held.unwrap_or(Watermark::End), lag }
    }

    pub fn changes_at(&self) -> Option<ClockTime> {
        self.outage?.grace_ends(self.delay)
    }
}
