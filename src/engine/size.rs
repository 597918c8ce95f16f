//! How much state a query holds.

use serde::{Deserialize, Serialize};

/// Counted from what is held, not asked of the allocator. What is paged out counts as it is encoded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateSize {
    /// Groups of a window or pane, rows that wait in a join or ranking, and remembered duplicates.
    pub rows: u64,
    pub bytes: u64,
}

/// What a run takes for an entry besides its key and value: lengths, the filter and the index.
pub(super) const BYTES_PER_PAGED_ENTRY: usize = 6;

impl StateSize {
    pub(super) fn add(&mut self, rows: usize, bytes: usize) {
        *self = *self + Self { rows: rows as u64, bytes: bytes as u64 };
    }

    pub(super) fn remove(&mut self, rows: usize, bytes: usize) {
        self.rows = self.rows.saturating_sub(rows as u64);
        self.bytes = self.bytes.saturating_sub(bytes as u64);
    }
}

impl std::ops::Add for StateSize {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            rows: self.rows.saturating_add(other.rows),
            bytes: self.bytes.saturating_add(other.bytes),
        }
    }
}

impl std::ops::SubAssign for StateSize {
    fn sub_assign(&mut self, other: Self) {
        self.remove(other.rows as usize, other.bytes as usize);
    }
}

impl std::iter::Sum for StateSize {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), |total, size| total + size)
    }
}
