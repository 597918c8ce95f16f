//! The spellings of the rows that a reader may have to drop, in the order of their bytes.

use crate::engine::ranking::Sorter;
use crate::paged::Space;

/// After a spelling. The first overrules the second.
const STAYS: u8 = 0;
const MAY_GO: u8 = 1;

pub struct Doubts {
    verdicts: Sorter,
    verdict: Vec<u8>,
    last_read: Vec<u8>,
}

impl Doubts {
    pub fn new(space: &Space) -> Self {
        Self { verdicts: Sorter::new(space), verdict: Vec::new(), last_read: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.verdicts.is_empty()
    }

    pub fn add(&mut self, spelling: &[u8]) {
        self.push(spelling, MAY_GO);
    }

    /// The row stays, whether it is doubted before this or after.
    pub fn dispel(&mut self, spelling: &[u8]) {
        self.push(spelling, STAYS);
    }

    fn push(&mut self, spelling: &[u8], verdict: u8) {
        spelling.clone_into(&mut self.verdict);
        self.verdict.push(verdict);
        self.verdicts.push(&self.verdict, |_| {});
    }

    /// Does one piece of work, and may name a row that `goes`. Tells whether there was any left.
    pub fn step(&mut self, goes: impl FnOnce(&[u8])) -> bool {
        let Some((verdict, _)) = self.verdicts.next_entry() else { return false };
        if let Some((&last, spelling)) = verdict.split_last()
            && self.last_read.split_last().is_none_or(|(_, before)| before != spelling)
        {
            verdict.clone_into(&mut self.last_read);
            if last == MAY_GO {
                goes(spelling);
            }
        }
        true
    }

    pub fn clear(&mut self) {
        self.verdicts.clear();
        self.last_read.clear();
    }
}
