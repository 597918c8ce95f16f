//! The order in which sessions close.
//!
//! Nearly every event moves the end of its session, and moving an entry in a large sorted tree is
//! slow. So only the sessions that end soon are sorted. For the others a key leaves one reminder,
//! which is looked at when its time draws near. None of this shows in any answer.

use std::cell::Cell;
use std::collections::BTreeSet;

use super::soonest::Soonest;
use crate::engine::Window;
use crate::time::{Duration, Timestamp};

/// Reminders are kept by multiples of this.
const GRAIN: Duration = Duration::from_millis(128);

pub struct Closing {
    /// The sessions that end before `frontier`.
    pub sorted: Soonest,
    frontier: Timestamp,
    /// Slots by when to look at them again. One counts only while its key has that same time.
    reminders: foldhash::HashMap<Timestamp, Vec<usize>>,
    /// Their times in order. Searching these for each reminder would cost more than the hash.
    dues: BTreeSet<Timestamp>,
}

impl Default for Closing {
    fn default() -> Self {
        let frontier = Window::ALL_TIME.start;
        let (sorted, reminders, dues) = Default::default();
        Self { sorted, frontier, reminders, dues }
    }
}

impl Closing {
    pub fn is_sorted(&self, session: Window) -> bool {
        session.end < self.frontier
    }

    /// `reminder` is the key's own, and is kept at or before the end of each unsorted session.
    #[inline]
    pub fn add(
        &mut self,
        session: Window,
        born: u64,
        slot: usize,
        reminder: &Cell<Option<Timestamp>>,
    ) {
        if self.is_sorted(session) {
            self.sorted.insert((session, born), slot);
        } else if reminder.get().is_none_or(|due| session.end < due) {
            let due = session.end.floor(GRAIN);
            reminder.set(Some(due));
            let slots = self.reminders.entry(due).or_default();
            if slots.is_empty() {
                self.dues.insert(due);
            }
            slots.push(slot);
        }
    }

    /// Takes out a session that another replaces, which ends no sooner.
    #[inline]
    pub fn remove(&mut self, session: Window, born: u64) {
        if self.is_sorted(session) {
            self.sorted.remove((session, born));
        }
    }

    /// Moves the frontier past the first reminders. The caller adds again each session of those
    /// slots that ends from the time given on, up to the first that stays unsorted.
    pub fn take_first_reminders(&mut self) -> Option<(Timestamp, Vec<usize>)> {
        let due = self.dues.pop_first()?;
        self.frontier = due + GRAIN;
        self.reminders.remove_entry(&due)
    }
}
