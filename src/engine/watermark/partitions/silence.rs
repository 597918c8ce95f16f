//! What a partition's silence leads to: it goes idle, and after a month it is forgotten. The time of
//! an outage does not count.

use std::collections::BTreeSet;

use super::{Partition, Partitions, STAND_IN};
use crate::engine::watermark::outage::Outage;
use crate::engine::watermark::standing::Standing;
use crate::engine::watermark::tournament::earliest;
use crate::time::{ClockTime, Duration};

/// An undeclared partition that holds no query gives up its place after this much silence.
pub const PARTITION_LIFETIME: Duration = Duration::from_seconds(30 * 86_400);
/// The time that the clock leaps over ages nothing until the new time has lasted this long.
pub const LEAP_PROBATION: Duration = Duration::from_seconds(3600);

impl Partitions {
    /// When the partition goes idle, or went idle, unless it speaks.
    pub fn idle_from(&self, partition: &Partition) -> Option<ClockTime> {
        let timeout = self.idle_timeout.filter(|_| !partition.is_held)?;
        let due = partition.quiet_since? + timeout;
        match self.outage {
            Some(outage) if due > outage.since => Some(due.max(outage.grace_ends(timeout)?)),
            _ => Some(due),
        }
    }

    /// The standing while no partition holds the watermark, and until when that is so.
    pub(super) fn idle_standing(&self, now: ClockTime) -> (Standing, Option<ClockTime>) {
        let marks = self.all.iter().map(|partition| &partition.mark);
        let outage = self.outage.filter(|outage| outage.covers(now, self.grace()));
        let since = self.last_activity.filter(|_| self.advances_when_idle && outage.is_none());
        let (standing, until) = Standing::idle(marks, now, since, self.unheard);
        let resumes = outage.filter(|_| self.advances_when_idle);
        (standing, earliest(until, resumes.and_then(|outage| outage.grace_ends(self.grace()))))
    }

    /// Nothing can be heard from `now` to `until`, or else to the next call that gives an end.
    pub fn note_outage(&mut self, until: Option<ClockTime>, now: ClockTime) {
        let begins = self.outage.is_none_or(|outage| outage.until.is_some());
        let outage = Outage::after(self.outage, now, until, self.grace());
        let overlap = self.outage.map_or(Duration::ZERO, |earlier| earlier.length_after(now));
        self.unheard = (self.unheard - overlap).max(Duration::ZERO)
            + outage.length_after(self.last_activity.unwrap_or(now));
        self.outage = Some(outage);
        for id in 0..self.all.len() {
            let mark = &mut self.all[id].mark;
            if begins {
                // A time ahead of the clock would lift the watermark over the events that wait.
                mark.highest = mark.highest.map(|highest| mark.counted(highest, now));
            }
            self.refresh(id, now);
        }
    }

    pub fn outage(&self) -> Option<Outage> {
        self.outage
    }

    fn grace(&self) -> Duration {
        self.idle_timeout.unwrap_or_default()
    }

    /// Forgets those that are gone, and tells whether there were any. The others get new ids.
    pub fn forget_gone(&mut self, declared: &[String], now: ClockTime) -> bool {
        let recent = self.outage.filter(|outage| outage.covers(now, LEAP_PROBATION));
        let cutoff = recent.map_or(now, |outage| outage.since) - PARTITION_LIFETIME;
        let is_long_silent = |it: &Partition| it.quiet_since.is_some_and(|since| since <= cutoff);
        if !self.known().iter().any(is_long_silent) {
            return false;
        }
        let declared = BTreeSet::from_iter(declared);
        // The furthest stays, as it sets the watermark once all are idle.
        let furthest = (STAND_IN + 1..self.all.len()).max_by_key(|id| self.all[*id].mark.at(now));
        let is_gone = |(id, partition): (usize, &Partition)| {
            id != STAND_IN
                && Some(id) != furthest
                && is_long_silent(partition)
                && !partition.is_held
                && self.is_left_out(partition, now)
                && !declared.contains(&partition.name)
        };
        let gone: Vec<bool> = self.all.iter().enumerate().map(is_gone).collect();
        if !gone.contains(&true) {
            return false;
        }
        let all = std::mem::take(&mut self.all).into_iter().zip(gone);
        self.replace_all(all.filter(|(_, is_gone)| !is_gone).map(|(kept, _)| kept), now);
        true
    }
}
