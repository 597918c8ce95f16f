//! How much state a query holds.

/// Counted from what is held, not asked of the allocator, so a replay gives the same figures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StateSize {
    /// Groups of a window or pane, rows that wait in a join or ranking, and remembered duplicates.
    pub rows: u64,
    pub bytes: u64,
}

impl StateSize {
    pub(super) fn add(&mut self, rows: usize, bytes: usize) {
        self.rows += rows as u64;
        self.bytes += bytes as u64;
    }

    pub(super) fn remove(&mut self, rows: usize, bytes: usize) {
        self.rows = self.rows.saturating_sub(rows as u64);
        self.bytes = self.bytes.saturating_sub(bytes as u64);
    }
}

impl std::ops::Add for StateSize {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { rows: self.rows + other.rows, bytes: self.bytes + other.bytes }
    }
}

impl std::iter::Sum for StateSize {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self::default(), |total, size| total + size)
    }
}
