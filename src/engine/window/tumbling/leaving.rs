//! One window's former resident groups, on their way to the tables a piece at a time.

use super::paged::PagedGroups;
use crate::engine::aggregate::{GroupId, Groups};
use crate::engine::keys::{Key, KeySet};
use crate::engine::operator::Flow;
use crate::engine::size::BYTES_PER_PAGED_ENTRY;
use crate::engine::window::PAGE_OUT_COST;
use crate::engine::{StateSize, Window};

pub struct Leaving {
    pub keys: KeySet,
    /// By the number of their key.
    pub groups: Vec<GroupId>,
    /// Whether each was wanted again before its turn.
    pub is_recalled: Vec<bool>,
    /// The numbers of those that the tables lack, last first. `None` if they lack all.
    pub newcomers: Option<Vec<usize>>,
    /// How many members of the window arrived before the next newcomer.
    pub arrived: u64,
    pub next: usize,
    /// The memory of its keys.
    pub bytes: usize,
}

impl Leaving {
    /// The key as it is spelled, and its group, unless that is written.
    pub fn recall(&mut self, key: Key) -> Option<(&[u8], GroupId)> {
        let number = self.keys.find_hashed(key).filter(|number| *number >= self.next)?;
        self.is_recalled[number] = true;
        Some((self.keys.key(number), self.groups[number]))
    }

    /// Adds to `written` what it writes.
    pub fn go_on(
        &mut self,
        (tables, window): (&mut PagedGroups, Window),
        groups: &mut Groups,
        written: &mut StateSize,
        budget: &mut isize,
    ) -> Flow {
        let first = self.next;
        while *budget > 0 && self.next < self.groups.len() {
            let key = self.keys.key(self.next);
            let newcomers = self.newcomers.as_mut();
            if newcomers.is_none_or(|all| all.pop_if(|it| *it == self.next).is_some()) {
                tables.put_arrival(window, self.arrived, key);
                self.arrived += 1;
                // It has an entry by its key too.
                written.add(0, 2 * (key.len() + BYTES_PER_PAGED_ENTRY));
            }
            if !self.is_recalled[self.next] {
                written.add(0, tables.put(window, key, groups, self.groups[self.next]));
            }
            self.next += 1;
            *budget -= PAGE_OUT_COST;
        }
        let mut number = first;
        for alike in self.is_recalled[first..self.next].chunk_by(bool::eq) {
            if !alike[0] {
                groups.release(&self.groups[number..][..alike.len()]);
            }
            number += alike.len();
        }
        if self.next < self.groups.len() { Flow::Paused } else { Flow::Done }
    }
}
