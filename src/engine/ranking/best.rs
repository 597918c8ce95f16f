//! The best rows of each partition and class, in order.

use super::order::{Place, Ties};
use super::sorter::Sorter;
use crate::expr::{Value, write_unsigned};
use crate::paged::Space;

/// Fewer rows are not worth pruning.
const ROWS_BEFORE_PRUNING: usize = 16;

pub struct Best {
    /// By place: the length of its partition and class, its origin, and its values.
    rows: Sorter,
    limit: u64,
    /// How many rows the last pruning left.
    survivors: usize,
    /// The place of a row that was last within the limit, and where its class ends. No row of that
    /// class that comes after it is worth keeping.
    bar: (Vec<u8>, usize),
    counter: Counter,
}

/// Gives sorted rows their ranks.
#[derive(Default)]
struct Counter {
    class: Vec<u8>,
    rank: u64,
}

impl Counter {
    fn count(&mut self, class: &[u8]) -> u64 {
        if self.class != class {
            class.clone_into(&mut self.class);
            self.rank = 0;
        }
        self.rank += 1;
        self.rank
    }
}

pub struct Ranked<'a> {
    /// `None` beyond the limit.
    pub rank: Option<u64>,
    pub origin: &'a [u8],
    pub values: &'a [u8],
}

/// The partition and class, the origin, and the values.
fn read<'a>(place: &'a [u8], value: &'a [u8]) -> Option<(&'a [u8], &'a [u8], &'a [u8])> {
    let ((class_end, origin), values): ((usize, _), _) = postcard::take_from_bytes(value).ok()?;
    Some((place.get(..class_end)?, origin, values))
}

impl Best {
    pub fn new(space: &Space, limit: Option<u64>) -> Self {
        let (survivors, bar, counter) = Default::default();
        Self { rows: Sorter::new(space), limit: limit.unwrap_or(u64::MAX), survivors, bar, counter }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// The tie is broken here, and only for a row that has a chance.
    #[inline]
    pub fn push(&mut self, place: &mut Place, ties: Ties, origin: &[u8], row: &[Value]) {
        if self.is_beaten(&place.bytes) {
            return;
        }
        place.break_tie(ties, origin);
        if self.is_beaten(&place.bytes) {
            return;
        }
        self.keep(&place.bytes, place.class_end, origin, row);
        let resident = self.rows.resident();
        if resident >= ROWS_BEFORE_PRUNING.max(2 * self.survivors)
            && resident as u64 / 2 >= self.limit
        {
            self.prune();
        }
    }

    /// Takes a row whatever the limit is.
    #[inline]
    pub fn keep(&mut self, place: &[u8], class_end: usize, origin: &[u8], row: &[Value]) {
        self.rows.push(place, |bytes| {
            write_unsigned(class_end as u128, bytes);
            write_unsigned(origin.len() as u128, bytes);
            bytes.extend_from_slice(origin);
            row.iter().for_each(|value| value.write_exact(bytes));
        });
    }

    #[inline]
    fn is_beaten(&self, place: &[u8]) -> bool {
        let (bar, class_end) = &self.bar;
        !bar.is_empty() && place > bar.as_slice() && place.starts_with(&bar[..*class_end])
    }

    fn prune(&mut self) {
        let mut counter = Counter::default();
        self.rows.retain(|place, value| {
            let class = read(place, value).unwrap_or_default().0;
            let rank = counter.count(class);
            if rank == self.limit {
                place.clone_into(&mut self.bar.0);
                self.bar.1 = class.len();
            }
            rank <= self.limit
        });
        self.survivors = self.rows.resident();
    }

    #[inline]
    pub fn next_row(&mut self) -> Option<Ranked<'_>> {
        let (place, value) = self.rows.next_entry()?;
        let (class, origin, values) = read(place, value)?;
        let rank = Some(self.counter.count(class)).filter(|rank| *rank <= self.limit);
        Some(Ranked { rank, origin, values })
    }

    pub fn rewind(&mut self) {
        self.rows.rewind();
        self.counter.rank = 0;
    }

    pub fn clear(&mut self) {
        self.rows.clear();
        self.bar.0.clear();
        (self.survivors, self.counter.rank) = (0, 0);
    }
}
