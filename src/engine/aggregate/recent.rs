//! The short keys that large sets took lately. Most values of a `count(distinct)` are repeats, and
//! this spares them the look in a table. It has no say in results.

use crate::paged::{Claim, Space};

/// A set's number, and a key behind a 1 that marks its length, or an integer and all ones.
/// One that is all zeros is free.
type Entry = [u64; 3];
const MOST_KEY_BYTES: usize = 15;
const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;
const FEWEST_ENTRIES: usize = 16;
const MOST_ENTRIES: usize = 1 << 16;

pub struct Recent {
    /// By hash. A newer key takes the place of an older.
    entries: Vec<Entry>,
    misses: usize,
    claim: Claim,
}

impl Recent {
    pub fn new(space: &Space) -> Self {
        Self { entries: Vec::new(), misses: 0, claim: space.claim() }
    }

    /// Tells whether it is known to have been noted for this set before.
    #[inline]
    pub fn note(&mut self, set: u64, key: &[u8]) -> bool {
        if key.len() > MOST_KEY_BYTES {
            return false;
        }
        let word = key.iter().fold(1, |word, byte| word << 8 | u128::from(*byte));
        self.note_entry([set, word as u64, (word >> 64) as u64])
    }

    /// The same for a key that is one integer, which need not be encoded for it.
    #[inline]
    pub fn note_integer(&mut self, set: u64, integer: i64) -> bool {
        self.note_entry([set, integer.cast_unsigned(), u64::MAX])
    }

    #[inline]
    fn note_entry(&mut self, entry: Entry) -> bool {
        if self.misses >= self.entries.len() {
            self.grow();
        }
        let mix = |hash: u64, part: u64| (hash.rotate_left(32) ^ part).wrapping_mul(GOLDEN_RATIO);
        let hash = entry.into_iter().fold(0, mix) >> 48;
        let place = hash as usize & self.entries.len().wrapping_sub(1);
        let is_known =
            self.entries.get_mut(place).is_some_and(|it| std::mem::replace(it, entry) == entry);
        self.misses += usize::from(!is_known);
        is_known
    }

    /// As far as memory allows.
    #[cold]
    fn grow(&mut self) {
        let mut count = (4 * self.entries.len()).clamp(FEWEST_ENTRIES, MOST_ENTRIES);
        if self.claim.is_too_much((count * size_of::<Entry>()) as u64) {
            self.claim.is_too_much(0);
            count = FEWEST_ENTRIES;
        }
        if count != self.entries.len() {
            self.entries = vec![Entry::default(); count];
        }
        self.misses = 0;
    }

    pub fn clear(&mut self) {
        self.entries = Vec::new();
        self.claim.is_too_much(0);
    }
}
