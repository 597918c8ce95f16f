//! Tables by encoded key. Nothing here is ever listed in hash order.

use smallvec::SmallVec;

use super::key_index::{KeyHash, KeyIndex};
use super::keying::identity;
use crate::unchecked::prefetch;

/// Whether they have one identity. `==` would call out to compare even the short keys that most are.
#[inline(always)]
fn is_same(one: &[u8], other: &[u8]) -> bool {
    #[inline(always)]
    fn ends_match<const N: usize>(one: &[u8], other: &[u8]) -> bool {
        one.first_chunk::<N>() == other.first_chunk() && one.last_chunk::<N>() == other.last_chunk()
    }
    let is_spelled_alike = one.len() == other.len()
        && match one.len() {
            4..=8 => ends_match::<4>(one, other),
            9..=16 => ends_match::<8>(one, other),
            _ => one == other,
        };
    is_spelled_alike || is_same_identity(one, other)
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

const INDEX_BYTES_PER_KEY: usize = 24;
/// A table with no more keys than this stays in the processor's cache by itself.
const CACHED_KEYS: usize = 256;
/// The numbers that some keys most likely have.
pub type Guesses = SmallVec<[usize; 64]>;

/// Asks for all the keys' places before it reads the first, so that the waits overlap.
#[inline(always)]
fn guess<'a>(index: &KeyIndex, keys: impl Iterator<Item = Key<'a>> + Clone) -> Guesses {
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
        self.index.find(KeyHash::of(key), |number| is_same(self.key(number), key))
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

/// A value for each key, in numbered slots that are used again once freed.
pub struct KeyedSlots<T> {
    index: KeyIndex,
    slots: Vec<Slot<T>>,
    free: Vec<usize>,
    births: u64,
    bytes: usize,
}

pub struct Slot<T> {
    pub key: SmallVec<[u8; 16]>,
    /// Orders the keys by when they came. Unlike slot numbers, that order survives a restore.
    pub born: u64,
    pub value: T,
}

impl<T> Default for KeyedSlots<T> {
    fn default() -> Self {
        Self {
            index: KeyIndex::default(),
            slots: Vec::new(),
            free: Vec::new(),
            births: 0,
            bytes: 0,
        }
    }
}

impl<T: Default> KeyedSlots<T> {
    #[inline(always)]
    pub fn find(&self, key: Key) -> Option<usize> {
        self.index.find(key.hash, |number| is_same(&self.slots[number].key, key.bytes))
    }

    pub fn get(&self, number: usize) -> Option<&Slot<T>> {
        self.slots.get(number)
    }

    /// Asks for the memory that finding these keys will read.
    #[inline]
    pub fn prefetch<'a>(&self, keys: impl Iterator<Item = Key<'a>> + Clone) -> Guesses {
        if self.slots.len() <= CACHED_KEYS {
            return Guesses::new();
        }
        let numbers = guess(&self.index, keys);
        for &number in &numbers {
            prefetch(&self.slots[number]);
        }
        numbers
    }

    pub fn prefetch_removal(&self, number: usize) {
        self.index.prefetch(KeyHash::of(&self.slots[number].key));
    }

    #[inline(always)]
    pub fn find_or_add(&mut self, key: Key) -> usize {
        self.find(key).unwrap_or_else(|| self.add(key))
    }

    fn add(&mut self, Key { bytes: key, hash }: Key) -> usize {
        self.births += 1;
        self.bytes += Self::bytes_for(key);
        let slot = Slot { key: SmallVec::from_slice(key), born: self.births, value: T::default() };
        let number = self.free.pop().unwrap_or(self.slots.len());
        match self.slots.get_mut(number) {
            Some(freed) => *freed = slot,
            None => self.slots.push(slot),
        }
        self.index.insert(hash, number);
        number
    }

    pub fn remove(&mut self, number: usize) {
        let freed = Slot { key: SmallVec::new(), born: 0, value: T::default() };
        let slot = std::mem::replace(&mut self.slots[number], freed);
        self.bytes -= Self::bytes_for(&slot.key);
        self.index.remove(KeyHash::of(&slot.key), number);
        self.free.push(number);
        if self.free.len() == self.slots.len() && self.slots.len() > 1024 {
            *self = Self::default();
        }
    }

    /// The keys in use, oldest first. Adding them again in this order keeps the order of `born`.
    pub fn by_age(&self) -> Vec<&Slot<T>> {
        let used = self.slots.iter().filter(|slot| slot.born != 0);
        let mut slots = Vec::from_iter(used.map(|slot| (slot.born, slot)));
        slots.sort_unstable_by_key(|(born, _)| *born);
        slots.into_iter().map(|(_, slot)| slot).collect()
    }

    /// The memory of the keys and slots in use, without what the values point to.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn bytes_for(key: &[u8]) -> usize {
        key.len() + size_of::<Slot<T>>() + INDEX_BYTES_PER_KEY
    }
}

impl<T> std::ops::Index<usize> for KeyedSlots<T> {
    type Output = Slot<T>;

    fn index(&self, number: usize) -> &Slot<T> {
        &self.slots[number]
    }
}

impl<T> std::ops::IndexMut<usize> for KeyedSlots<T> {
    fn index_mut(&mut self, number: usize) -> &mut Slot<T> {
        &mut self.slots[number]
    }
}
