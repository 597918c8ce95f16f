//! Gives a row with no time of its own that of the event which caused it.

use super::tracking::Now;
use crate::engine::round::{Moment, RoundEvents};
use crate::plan::{self, Plan};
use crate::time::{Duration, Timestamp};

/// A key's time never goes back, so one wrong date that is further ahead would stop it for long.
const MOST_LEAD: Duration = Duration::from_seconds(3600);

pub struct Causes {
    /// For each source, how far ahead of the clock its times are believed. `None` if it has no times.
    leads: Vec<Option<Duration>>,
    goes_by_clock: bool,
    /// Those of the round's events.
    times: Vec<Timestamp>,
    /// How many events came before them. Only numbers of one micro-batch are compared.
    earlier: u64,
}

impl Causes {
    pub fn new(step: &plan::Alert, plan: &Plan) -> Self {
        let lead = |(at, source): (usize, &plan::Source)| {
            let lead = if source.watermark.cap_at_clock { MOST_LEAD } else { Duration::MAX };
            (!step.timing.untimed_sources.contains(&at)).then_some(lead)
        };
        let leads = plan.sources.iter().enumerate().map(lead).collect();
        Self { leads, goes_by_clock: step.timing.goes_by_clock, times: Vec::new(), earlier: 0 }
    }

    pub fn begin_round(&mut self, events: Option<&RoundEvents>) {
        self.earlier = self.earlier.wrapping_add(self.times.len() as u64);
        self.times.clear();
        if let Some(events) = events
            && let Some(lead) = self.leads[events.source]
        {
            let appended = events.entry.stamp.time.0;
            let believed =
                |time: &Timestamp| if *time - appended > lead { appended } else { *time };
            self.times.extend(events.times.iter().map(believed));
        }
    }

    /// The number of the event that a row of this moment comes from, and when the row counts from.
    pub fn of(&self, moment: Moment, now: Now) -> (Option<u64>, Option<Timestamp>) {
        let event = moment.event().filter(|event| *event < self.times.len());
        let time = event.map(|event| self.times[event]).max(now.risen);
        let number = event.map(|event| self.earlier.wrapping_add(event as u64));
        (number, time.or(now.clock.filter(|_| self.goes_by_clock)))
    }
}
