//! Which runner has the next turn: of those with work, the one that has used the least time.
//!
//! It has no threads and no clock. Every time is an uptime that the caller gives.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::base::signal::Turn;

/// A turn that lasts this long waits for the disk, or encodes a large state. It gives up its core.
pub const OVERRUN: Duration = Duration::from_millis(15);
/// A turn counts for no more than this, so that one slow sync is not paid for over seconds.
const LONGEST_CHARGE: Duration = Duration::from_millis(100);

pub struct Schedule {
    cores: usize,
    entries: BTreeMap<u64, Entry>,
    /// By time used, then by arrival.
    ready: BTreeMap<(Duration, u64), u64>,
    arrivals: u64,
    /// By when they wake.
    sleeping: BTreeSet<(Duration, u64)>,
    /// By when their turns began.
    running: BTreeSet<(Duration, u64)>,
    /// The time used by the last to get a turn. One that wakes starts here, and so saves none up.
    floor: Duration,
}

struct Entry {
    used: Duration,
    status: Status,
}

#[derive(Clone, Copy)]
enum Status {
    Waiting { until: Option<Duration> },
    Ready,
    Running { since: Duration, is_woken: bool },
}

impl Schedule {
    pub fn new(cores: usize) -> Self {
        let (entries, ready, arrivals, sleeping, running, floor) = Default::default();
        Self { cores: cores.max(1), entries, ready, arrivals, sleeping, running, floor }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn add(&mut self, id: u64) {
        let status = Status::Waiting { until: None };
        self.entries.insert(id, Entry { used: Duration::ZERO, status });
        self.wake(id);
    }

    pub fn wake(&mut self, id: u64) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        match &mut entry.status {
            Status::Ready => {}
            Status::Running { is_woken, .. } => *is_woken = true,
            Status::Waiting { until } => {
                if let Some(until) = *until {
                    self.sleeping.remove(&(until, id));
                }
                *entry = Entry { used: entry.used.max(self.floor), status: Status::Ready };
                self.arrivals += 1;
                self.ready.insert((entry.used, self.arrivals), id);
            }
        }
    }

    /// When a turn can next begin, if nothing else happens.
    pub fn due(&self) -> Option<Duration> {
        let has_work = match self.ready.is_empty() {
            true => self.sleeping.first()?.0,
            false => Duration::ZERO,
        };
        let last_to_take_a_core = self.running.iter().nth_back(self.cores - 1);
        Some(last_to_take_a_core.map_or(has_work, |(since, _)| has_work.max(*since + OVERRUN)))
    }

    /// Those that have work, in the order of their turns.
    pub fn ready(&mut self, now: Duration) -> impl Iterator<Item = u64> {
        while let Some(&(_, id)) = self.sleeping.first().filter(|(until, _)| *until <= now) {
            self.wake(id);
        }
        self.ready.values().copied()
    }

    /// Begins the next turn, if one is due.
    pub fn next(&mut self, now: Duration) -> Option<u64> {
        self.due().filter(|due| *due <= now)?;
        let id = self.ready(now).next()?;
        self.begin(id, now);
        Some(id)
    }

    /// Does nothing unless that one is ready.
    pub fn begin(&mut self, id: u64, now: Duration) {
        let Some((&place, _)) = self.ready.iter().find(|(_, ready)| **ready == id) else { return };
        self.ready.remove(&place);
        self.floor = self.floor.max(place.0);
        self.running.insert((now, id));
        let status = Status::Running { since: now, is_woken: false };
        self.entries.insert(id, Entry { used: place.0, status });
    }

    pub fn end(&mut self, id: u64, turn: Turn, now: Duration) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        let Status::Running { since, is_woken } = entry.status else { return };
        self.running.remove(&(since, id));
        entry.used += now.saturating_sub(since).min(LONGEST_CHARGE);
        if let (Turn::GiveWay, Some((last, _))) = (turn, self.ready.keys().next_back()) {
            entry.used = entry.used.max(*last);
        }
        match turn {
            Turn::Done => drop(self.entries.remove(&id)),
            Turn::Wait(limit) if !is_woken => {
                let until = limit.map(|limit| now + limit);
                entry.status = Status::Waiting { until };
                self.sleeping.extend(until.map(|until| (until, id)));
            }
            Turn::Wait(_) | Turn::Again | Turn::GiveWay => {
                entry.status = Status::Waiting { until: None };
                self.wake(id);
            }
        }
    }
}
