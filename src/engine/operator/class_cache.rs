//! Copies of the small classes that were looked up lately. A scan of a table seeks in each of its
//! runs, which takes too long to do for every event. Nothing here has a say in results.

use std::ops::Range;

use crate::engine::keys::KeySet;
use crate::engine::ordered::TableKey;
use crate::engine::row::RowBuffer;
use crate::paged::{Claim, Space, Table};

const MOST_BYTES: usize = 16 << 20;
const MOST_CLASS_ROWS: usize = if cfg!(test) { 2 } else { 16 };
const MOST_CLASS_BYTES: usize = 16 << 10;

#[derive(Clone)]
enum Known {
    Rows(Range<usize>),
    Stale,
    TooLarge,
}

pub struct ClassCache {
    classes: KeySet,
    /// By the number of the class.
    known: Vec<Known>,
    /// What follows the class in a key, and the value.
    rows: RowBuffer,
    class_bytes: usize,
    claim: Claim,
}

impl ClassCache {
    pub fn new(space: &Space) -> Self {
        let (classes, known, rows, class_bytes) = Default::default();
        Self { classes, known, rows, class_bytes, claim: space.claim() }
    }

    /// Gives `meet` the entries of a class from a place on, each with what follows the class in its
    /// key, while it wants more. `may_be_there` can spare the scan.
    #[inline]
    pub fn meet(
        &mut self,
        (class, from): (&[u8], &[u8]),
        table: &Table,
        may_be_there: impl FnOnce() -> bool,
        mut meet: impl FnMut(&[u8], &[u8]) -> bool,
    ) {
        self.make_room();
        if let Some(entries) = self.get(class, table, may_be_there) {
            entries
                .filter(|(place, _)| from.is_empty() || *place >= from)
                .all(|(place, value)| meet(place, value));
            return;
        }
        let mut entries = table.scan(&TableKey::default().rest(class).rest(from));
        while let Some((key, value)) = entries.next_entry()
            && key.strip_prefix(class).is_some_and(|place| meet(place, value))
        {}
    }

    /// `None` if they are many.
    fn get(
        &mut self,
        class: &[u8],
        table: &Table,
        may_be_there: impl FnOnce() -> bool,
    ) -> Option<impl Iterator<Item = (&[u8], &[u8])>> {
        let (number, is_new) = self.classes.insert(class);
        if is_new {
            self.known.push(Known::Stale);
            self.class_bytes += KeySet::bytes_for(class) + size_of::<Known>();
        }
        if let Known::Stale = self.known[number] {
            self.known[number] =
                if may_be_there() { self.copy(class, table) } else { Known::Rows(0..0) };
        }
        let (Known::Rows(numbers), rows) = (self.known[number].clone(), &self.rows) else {
            return None;
        };
        Some(numbers.map(|number| rows.get(number)))
    }

    fn copy(&mut self, class: &[u8], table: &Table) -> Known {
        let (first, bytes, mut entries) = (self.rows.len(), self.rows.bytes(), table.scan(class));
        while let Some((key, value)) = entries.next_entry()
            && let Some(rest) = key.strip_prefix(class)
        {
            let copied = self.rows.bytes() - bytes + key.len() + value.len();
            if self.rows.len() - first == MOST_CLASS_ROWS || copied > MOST_CLASS_BYTES {
                return Known::TooLarge;
            }
            self.rows.push_encoded(rest, value);
        }
        Known::Rows(first..self.rows.len())
    }

    pub fn note_change(&mut self, class: &[u8]) {
        if let Some(known @ Known::Rows(_)) = self.classes.find(class).map(|it| &mut self.known[it])
        {
            *known = Known::Stale;
        }
    }

    fn make_room(&mut self) {
        let bytes = self.class_bytes + self.rows.bytes();
        if self.claim.is_too_much(bytes as u64) || bytes > MOST_BYTES {
            self.clear();
        }
    }

    pub fn clear(&mut self) {
        (self.classes, self.known, self.rows, self.class_bytes) = Default::default();
        self.claim.is_too_much(0);
    }
}
