//! Encoded keys, and sets of them. Nothing here is ever listed in hash order.

use smallvec::SmallVec;

use super::key_index::{KeyHash, KeyIndex};
use super::keying::identity;
use crate::unchecked::prefetch;

/// Whether they have one identity.
#[inline(always)]
pub fn is_same(one: &[u8], other: &[u8]) -> bool {
    is_spelled_alike(one, other) || is_same_identity(one, other)
}

/// As `==`, which would call out to compare even the short keys that most are.
#[inline(always)]
pub fn is_spelled_alike(one: &[u8], other: &[u8]) -> bool {
    #[inline(always)]
    fn ends_match<const N: usize>(one: &[u8], other: &[u8]) -> bool {
        one.first_chunk::<N>() == other.first_chunk() && one.last_chunk::<N>() == other.last_chunk()
    }
    one.len() == other.len()
        && match one.len() {
            2..=3 => ends_match::<2>(one, other),
            4..=8 => ends_match::<4>(one, other),
            9..=16 => ends_match::<8>(one, other),
            _ => one == other,
        }
}

#[cold]
fn is_same_identity(one: &[u8], other: &[u8]) -> bool {
    identity(one) == identity(other)
}

/// An encoded key with its hash.
#[derive(Clone, Copy)]
pub struct Key<'a> {
    pub bytes: &'a [u8],
    pub hash: KeyHash,
}

impl<'a> Key<'a> {
    #[inline(always)]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, hash: KeyHash::of(bytes) }
    }
}

pub const INDEX_BYTES_PER_KEY: usize = 24;
/// A table with no more keys than this stays in the processor's cache by itself.
pub const CACHED_KEYS: usize = 2048;
/// The numbers that some keys most likely have.
pub type Guesses = SmallVec<[usize; 64]>;

/// Asks for all the keys' places before it reads the first, so that the waits overlap.
#[inline(always)]
pub fn guess<'a>(index: &KeyIndex, keys: impl Iterator<Item = Key<'a>> + Clone) -> Guesses {
    let mut numbers = Guesses::new();
    for key in keys.clone() {
        index.prefetch(key.hash);
    }
    for key in keys {
        if let Some(number) = index.find(key.hash, |_| true) {
            numbers.push(number);
        }
    }
    numbers
}

/// Keys numbered from 0 in the order that they came, packed in one buffer. None can be removed.
#[derive(Default)]
pub struct KeySet {
    index: KeyIndex,
    packed: Vec<u8>,
    ends: Vec<usize>,
}

impl KeySet {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    #[inline(always)]
    pub fn key(&self, number: usize) -> &[u8] {
        let start = number.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.packed[start..self.ends[number]]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|number| self.key(number))
    }

    pub fn find(&self, key: &[u8]) -> Option<usize> {
        self.find_hashed(Key::new(key))
    }

    pub fn find_hashed(&self, key: Key) -> Option<usize> {
        self.index.find(key.hash, |number| is_same(self.key(number), key.bytes))
    }

    /// Asks for the memory that finding these keys will read, and gives `then` their likely numbers.
    #[inline]
    pub fn prefetch<'a>(&self, keys: impl Iterator<Item = Key<'a>> + Clone, then: impl Fn(usize)) {
        if self.len() <= CACHED_KEYS {
            return;
        }
        let numbers = guess(&self.index, keys);
        for &number in &numbers {
            prefetch(&self.ends[number.saturating_sub(1)..=number]);
            then(number);
        }
        for &number in &numbers {
            prefetch(self.key(number));
        }
    }

    /// The key's number, and whether it is new.
    pub fn insert(&mut self, key: &[u8]) -> (usize, bool) {
        self.insert_hashed(Key::new(key))
    }

    #[inline(always)]
    pub fn insert_hashed(&mut self, Key { bytes, hash }: Key) -> (usize, bool) {
        if let Some(number) = self.index.find(
            hash,
            #[inline(always)]
            |number| is_same(self.key(number), bytes),
        ) {
            return (number, false);
        }
        self.index.insert(hash, self.len());
        self.packed.extend_from_slice(bytes);
        self.ends.push(self.packed.len());
        (self.len() - 1, true)
    }

    /// Keeps room for about as many keys as it had.
    pub fn clear(&mut self) {
        self.index.clear();
        clear_for_reuse(&mut self.packed);
        clear_for_reuse(&mut self.ends);
    }

    pub fn bytes_for(key: &[u8]) -> usize {
        key.len() + size_of::<usize>() + INDEX_BYTES_PER_KEY
    }
}

pub fn clear_for_reuse<T>(items: &mut Vec<T>) {
    items.shrink_to(items.len() * 2);
    items.clear();
}
