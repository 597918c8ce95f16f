//! The partitions that count towards a stream's limit, and when each last spoke.
//!
//! The disk knows that time only to the day, so a partition costs one record for each day on which it
//! speaks. After a start it is taken to have spoken at the end of that day.

use std::collections::BTreeSet;

use crate::engine::{Key, KeySet};
use crate::event::Events;
use crate::time::{ClockTime, Duration};
use crate::unchecked::prefetch;

const DAY: Duration = Duration::from_seconds(86_400);
/// The least time between two passes over them all.
const SWEEP_SPACING: Duration = Duration::from_seconds(60);

#[derive(Default)]
pub struct Partitions {
    names: KeySet,
    /// By the number of the name.
    last_seen: Vec<ClockTime>,
    /// What the ledger's log lacks.
    pub unsaved: Vec<(String, ClockTime)>,
    swept_to: Option<ClockTime>,
}

impl Partitions {
    pub fn count(&self) -> usize {
        self.names.len()
    }

    pub fn has(&self, name: &str) -> bool {
        self.names.find(name.as_bytes()).is_some()
    }

    pub fn count_new(&self, names: &[String]) -> usize {
        names.iter().filter(|name| !self.has(name)).count()
    }

    /// The events whose partitions find no place under `limit`. Those that are `left_out` take none.
    pub fn surplus(
        &self,
        events: &Events,
        limit: usize,
        left_out: impl Fn(usize) -> bool,
    ) -> Vec<usize> {
        self.surplus_beside(&BTreeSet::new(), events, limit, left_out)
    }

    /// As `surplus`, after earlier events of the request have `taken` places.
    pub fn surplus_beside(
        &self,
        taken: &BTreeSet<String>,
        events: &Events,
        limit: usize,
        left_out: impl Fn(usize) -> bool,
    ) -> Vec<usize> {
        let names = events.partitions();
        let mut room = limit.saturating_sub(self.count() + taken.len());
        if names.len() <= room {
            return Vec::new();
        }
        let mut has_place =
            Vec::from_iter(names.iter().map(|name| self.has(name) || taken.contains(name)));
        let finds_none = |event: &usize| match has_place.get_mut(events.partition(*event)) {
            None | Some(true) => false,
            Some(_) if room == 0 => true,
            Some(has_place) => {
                (*has_place, room) = (true, room - 1);
                false
            }
        };
        (0..events.len()).filter(|event| !left_out(*event)).filter(finds_none).collect()
    }

    /// Notes that these speak, and gives those that do so for the first time today. They are left to
    /// [`Partitions::add`].
    pub fn hear<'a>(&mut self, names: &'a [String], now: ClockTime) -> Vec<&'a String> {
        let (today, mut first_today) = (now.0.floor(DAY), Vec::new());
        for group in names.chunks(64) {
            let keys = group.iter().map(|name| Key::new(name.as_bytes()));
            self.names.prefetch(keys, |number| prefetch(&self.last_seen[number]));
            for name in group {
                match self.names.find(name.as_bytes()).map(|number| &mut self.last_seen[number]) {
                    Some(seen) if seen.0 >= today => *seen = now.max(*seen),
                    _ => first_today.push(name),
                }
            }
        }
        first_today
    }

    pub fn add(&mut self, name: &str, seen: ClockTime) {
        if self.note(name, seen) {
            self.unsaved.push((name.to_owned(), seen));
        }
    }

    /// From a frame that the ledger's log does not cover.
    pub fn recover(&mut self, name: &str, seen: ClockTime) {
        self.add(name, end_of_day(seen));
    }

    pub fn load(&mut self, name: &str, seen: ClockTime) {
        self.note(name, end_of_day(seen));
    }

    /// Tells whether that is news.
    fn note(&mut self, name: &str, seen: ClockTime) -> bool {
        let (number, is_new) = self.names.insert(name.as_bytes());
        if is_new {
            self.last_seen.push(seen);
        }
        let known = &mut self.last_seen[number];
        is_new || std::mem::replace(known, seen.max(*known)) < seen
    }

    pub fn all(&self) -> Vec<(String, ClockTime)> {
        let names = self.names.iter().map(|name| String::from_utf8_lossy(name).into());
        names.zip(self.last_seen.iter().copied()).collect()
    }

    /// Forgets the undeclared ones that last spoke by `cutoff`.
    pub fn forget_silent(&mut self, cutoff: ClockTime, declared: &[String]) {
        if self.swept_to.is_some_and(|swept| (swept..swept + SWEEP_SPACING).contains(&cutoff)) {
            return;
        }
        self.swept_to = Some(cutoff);
        if self.last_seen.iter().all(|seen| *seen > cutoff) {
            return;
        }
        let declared = BTreeSet::from_iter(declared.iter().map(String::as_bytes));
        let (names, last_seen) =
            (std::mem::take(&mut self.names), std::mem::take(&mut self.last_seen));
        for (name, seen) in names.iter().zip(last_seen) {
            if seen > cutoff || declared.contains(name) {
                self.names.insert(name);
                self.last_seen.push(seen);
            }
        }
    }

    pub fn clamp_times(&mut self, latest: ClockTime) {
        self.last_seen.iter_mut().for_each(|seen| *seen = latest.min(*seen));
    }
}

fn end_of_day(time: ClockTime) -> ClockTime {
    ClockTime(time.0.floor(DAY) + DAY - Duration::MILLISECOND)
}
