//! The rows that have one key: nearly always one, or else copies of one.

use std::ops::Range;

use bytes::Bytes;
use smallvec::SmallVec;

use crate::expr::write_unsigned;
use crate::paged::Arena;

/// Encoded rows in the order that they came, each with how many times it is there.
///
/// The latest has number 0, since a table by that key shows it. The others follow from the oldest, so
/// that one more renumbers none but the latest.
#[derive(Clone, Default)]
pub struct Copies(SmallVec<[(Bytes, u64); 1]>);

impl Copies {
    pub fn read(stored: &Bytes) -> Self {
        let (mut copies, mut rest) = (Self::default(), &**stored);
        while let Ok(((count, row), after)) = postcard::take_from_bytes::<(u64, &[u8])>(rest) {
            copies.0.push((stored.slice_ref(row), count));
            rest = after;
        }
        copies
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        for (row, count) in &self.0 {
            write_unsigned((*count).into(), out);
            write_unsigned(row.len() as u128, out);
            out.extend_from_slice(row);
        }
    }

    pub fn len(&self) -> u64 {
        self.0.iter().fold(0, |sum, (_, count)| sum.saturating_add(*count))
    }

    pub fn bytes(&self) -> usize {
        self.0.iter().map(|(row, _)| row.len()).sum()
    }

    pub fn get(&self, number: u64) -> Option<&[u8]> {
        let Some(mut number) = number.checked_sub(1) else { return Some(&self.0.last()?.0) };
        if number + 1 >= self.len() {
            return None;
        }
        let is_there = |(_, count): &&(_, u64)| {
            number.checked_sub(*count).inspect(|later| number = *later).is_none()
        };
        self.0.iter().find(is_there).map(|(row, _)| &**row)
    }

    pub fn add(&mut self, row: &[u8], arena: &mut Arena) {
        let known = self.0.iter().position(|(known, _)| known == row).map(|at| self.0.remove(at));
        let (row, count) = known.unwrap_or_else(|| (arena.copy(row), 0));
        self.0.push((row, count.saturating_add(1)));
    }

    /// Tells whether it had a copy.
    pub fn remove(&mut self, row: &[u8]) -> bool {
        let Some(at) = self.0.iter().position(|(known, _)| known == row) else { return false };
        match &mut self.0[at].1 {
            count @ 2.. => *count -= 1,
            _ => drop(self.0.remove(at)),
        }
        true
    }

    pub fn keep_last(&mut self) {
        self.0 = self.0.pop().map(|(row, _)| (row, 1)).into_iter().collect();
    }

    /// The numbers at which the two may differ. Unless there are none, they may at 0 too.
    pub fn differences(&self, other: &Self) -> Range<u64> {
        let mut same = 0_u64;
        for ((row, count), (other_row, other_count)) in self.0.iter().zip(&other.0) {
            if row == other_row {
                same = same.saturating_add(*count.min(other_count));
            }
            if (row, count) != (other_row, other_count) {
                break;
            }
        }
        same..self.len().max(other.len())
    }
}
