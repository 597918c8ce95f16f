//! One window's former resident groups, on their way to the tables a piece at a time.

use super::paged::PagedGroups;
use crate::engine::aggregate::{GroupId, Groups};
use crate::engine::keys::{Key, KeySet};
use crate::engine::operator::Flow;
use crate::engine::window::PAGE_OUT_COST;
use crate::engine::{StateSize, Window};

pub struct Leaving {
    pub keys: KeySet,
    /// By the number of their key. One is taken when it is written, or wanted again.
    pub groups: Vec<Option<GroupId>>,
    /// The numbers of those that the tables lack, last first.
    pub newcomers: Vec<usize>,
    /// How many members of the window arrived before the next newcomer.
    pub arrived: u64,
    pub next: usize,
    /// The memory of its keys.
    pub bytes: usize,
}

impl Leaving {
    /// The key as it is spelled, and its group, unless that is written.
    pub fn recall(&mut self, key: Key) -> Option<(&[u8], GroupId)> {
        let number = self.keys.find_hashed(key)?;
        Some((self.keys.key(number), self.groups[number].take()?))
    }

    /// Adds to `written` what it writes.
    pub fn go_on(
        &mut self,
        (tables, window): (&mut PagedGroups, Window),
        groups: &mut Groups,
        written: &mut StateSize,
        budget: &mut isize,
    ) -> Flow {
        let mut released = Vec::new();
        while *budget > 0 && self.next < self.groups.len() {
            let key = self.keys.key(self.next);
            if self.newcomers.pop_if(|newcomer| *newcomer == self.next).is_some() {
                tables.put_arrival(window, self.arrived, key);
                self.arrived += 1;
                written.add(0, key.len());
            }
            if let Some(group) = self.groups[self.next].take() {
                written.add(0, tables.put(window, key, groups, group));
                released.push(group);
            }
            self.next += 1;
            *budget -= PAGE_OUT_COST;
        }
        groups.release(&released);
        if self.next < self.groups.len() { Flow::Paused } else { Flow::Done }
    }
}
