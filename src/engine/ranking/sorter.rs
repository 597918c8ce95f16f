//! Sorts entries of bytes: in memory while they are few, and through a scratch table beyond that.

use crate::engine::row::RowBuffer;
use crate::paged::{Claim, Space, Table, head};

/// It bounds the memory of a sorter, and the time of a sort that cannot give way.
const MOST_BYTES: usize = 1 << 20;
/// Less is not worth a table, however short memory is.
const LEAST_BYTES: usize = 1 << 10;
/// How much is read from the table at once.
const BATCH_BYTES: usize = 32 << 10;

/// It is filled, and then read. Entries with the same key may become one.
pub struct Sorter {
    space: Space,
    claim: Option<Claim>,
    /// Those that have yet to go to the table, or a batch that was read from it.
    entries: RowBuffer,
    /// The numbers of `entries`, once sorted.
    order: Vec<usize>,
    /// How many of those have been read. `None` before the first.
    read: Option<usize>,
    table: Option<Box<Table>>,
}

impl Sorter {
    pub fn new(space: &Space) -> Self {
        let (claim, entries, order, read, table) = Default::default();
        Self { space: space.clone(), claim, entries, order, read, table }
    }

    /// How many entries wait in memory.
    pub fn resident(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.len() == 0 && self.table.is_none()
    }

    #[inline]
    pub fn push(&mut self, key: &[u8], write_value: impl FnOnce(&mut Vec<u8>)) {
        self.entries.push_with(key, write_value);
        let bytes = self.entries.bytes();
        if bytes > LEAST_BYTES {
            let claim = self.claim.get_or_insert_with(|| self.space.claim());
            if bytes > MOST_BYTES || claim.is_too_much(bytes as u64) {
                self.spill();
            }
        }
    }

    /// Shows `keeps` the entries that are in memory, in order.
    pub fn retain(&mut self, mut keeps: impl FnMut(&[u8], &[u8]) -> bool) {
        self.sort();
        let mut kept = RowBuffer::default();
        let sorted = self.order.iter().map(|number| self.entries.get(*number));
        sorted
            .filter(|(key, value)| keeps(key, value))
            .for_each(|it| kept.push_encoded(it.0, it.1));
        self.entries = kept;
    }

    fn sort(&mut self) {
        // Most keys differ in their heads, so the sort seldom reads one.
        let key = |number: usize| self.entries.get(number).0;
        let mut heads = Vec::from_iter((0..self.entries.len()).map(|it| (head(key(it)), it)));
        heads.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| key(a.1).cmp(key(b.1))));
        self.order.clear();
        self.order.extend(heads.iter().map(|(_, number)| number));
    }

    fn spill(&mut self) {
        let table = self.table.get_or_insert_with(|| Box::new(self.space.table()));
        self.entries.iter().for_each(|(key, value)| table.put_in_bulk(key, value));
        self.entries.clear();
    }

    /// The next key and its value.
    #[inline]
    pub fn next_entry(&mut self) -> Option<(&[u8], &[u8])> {
        match self.read {
            None if self.table.is_some() => {
                self.spill();
                self.read_batch(&[]);
            }
            None => self.sort(),
            Some(read) if read == self.entries.len() && self.table.is_some() => {
                let last = self.entries.get(read.checked_sub(1)?).0;
                self.read_batch(&[last, &[0]].concat());
            }
            Some(_) => {}
        }
        let read = self.read.get_or_insert(0);
        let number = *self.order.get(*read)?;
        *read += 1;
        Some(self.entries.get(number))
    }

    fn read_batch(&mut self, from: &[u8]) {
        self.entries.clear();
        if let Some(table) = &self.table {
            let mut scan = table.scan(from);
            while self.entries.bytes() < BATCH_BYTES
                && let Some((key, value)) = scan.next_entry()
            {
                self.entries.push_encoded(key, value);
            }
        }
        self.order.clear();
        self.order.extend(0..self.entries.len());
        self.read = Some(0);
    }

    /// Has the first entry come next.
    pub fn rewind(&mut self) {
        match (self.read, &self.table) {
            (None, _) => {}
            (Some(_), None) => self.read = Some(0),
            (Some(_), Some(_)) => self.read_batch(&[]),
        }
    }

    /// Makes it ready to be filled again. Only small buffers are kept.
    pub fn clear(&mut self) {
        if self.claim.is_some() || self.table.is_some() {
            *self = Self::new(&self.space);
        }
        self.entries.clear();
        self.read = None;
    }
}
