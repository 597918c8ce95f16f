//! Tables by encoded key. Hashes are seeded, so no sender can choose collisions, and nothing here
//! is ever listed in hash order.

use std::hash::{BuildHasher, Hasher};

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use smallvec::SmallVec;

use crate::expr::{BadValue, Expr, Scope, Value};

/// Replaces `key` with the encoded values of `parts`. Tells whether one of them is NULL.
#[inline]
pub fn encode_key(
    parts: &[Expr],
    row: &[Value],
    scope: &Scope,
    key: &mut Vec<u8>,
) -> Result<bool, BadValue> {
    key.clear();
    let mut has_null = false;
    for part in parts {
        let mut write = |value: &Value| {
            has_null |= value.is_null();
            value.write_key(key);
        };
        match part {
            Expr::Column(column) if *column < row.len() => write(&row[*column]),
            computed => write(&computed.eval(row, scope)?),
        }
    }
    Ok(has_null)
}

/// The values of an encoded key or row.
pub fn decode_values(mut bytes: &[u8]) -> impl Iterator<Item = Value<'_>> {
    std::iter::from_fn(move || if bytes.is_empty() { None } else { Value::read(&mut bytes) })
}

/// Finds a key's number. It keeps each hash, so growing never has to visit the keys.
#[derive(Default)]
struct Index {
    table: HashTable<(u32, u32)>,
    hasher: RandomState,
}

impl Index {
    #[inline]
    fn hash(&self, key: &[u8]) -> u32 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(key);
        hasher.finish() as u32
    }

    /// The table takes its buckets from the low bits and its tags from the high ones.
    #[inline]
    fn spread(hash: u32) -> u64 {
        u64::from(hash).wrapping_mul(0x9E37_79B9_7F4A_7C15)
    }

    #[inline]
    fn find(&self, hash: u32, is_key: impl Fn(usize) -> bool) -> Option<usize> {
        let found = self
            .table
            .find(Self::spread(hash), |&(other, number)| other == hash && is_key(number as usize));
        found.map(|&(_, number)| number as usize)
    }

    fn insert(&mut self, hash: u32, number: usize) {
        let entry = (hash, number as u32);
        self.table.insert_unique(Self::spread(hash), entry, |&(hash, _)| Self::spread(hash));
    }

    fn remove(&mut self, hash: u32, number: usize) {
        let found = self.table.find_entry(Self::spread(hash), |entry| entry.1 as usize == number);
        if let Ok(entry) = found {
            entry.remove();
        }
    }
}

const INDEX_BYTES_PER_KEY: usize = 16;

/// Keys numbered from 0 in the order that they came, packed in one buffer. None can be removed.
#[derive(Default)]
pub struct KeySet {
    index: Index,
    packed: Vec<u8>,
    ends: Vec<usize>,
}

impl KeySet {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    #[inline]
    pub fn key(&self, number: usize) -> &[u8] {
        let start = number.checked_sub(1).map_or(0, |previous| self.ends[previous]);
        &self.packed[start..self.ends[number]]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|number| self.key(number))
    }

    pub fn find(&self, key: &[u8]) -> Option<usize> {
        self.index.find(self.index.hash(key), |number| self.key(number) == key)
    }

    /// The key's number, and whether it is new.
    #[inline]
    pub fn insert(&mut self, key: &[u8]) -> (usize, bool) {
        let hash = self.index.hash(key);
        if let Some(number) = self.index.find(hash, |number| self.key(number) == key) {
            return (number, false);
        }
        self.index.insert(hash, self.len());
        self.packed.extend_from_slice(key);
        self.ends.push(self.packed.len());
        (self.len() - 1, true)
    }

    pub fn bytes_for(key: &[u8]) -> usize {
        key.len() + size_of::<usize>() + INDEX_BYTES_PER_KEY
    }
}

/// A value for each key, in numbered slots that are used again once freed.
pub struct KeyedSlots<T> {
    index: Index,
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
        Self { index: Index::default(), slots: Vec::new(), free: Vec::new(), births: 0, bytes: 0 }
    }
}

impl<T: Default> KeyedSlots<T> {
    pub fn find(&self, key: &[u8]) -> Option<usize> {
        self.index.find(self.index.hash(key), |number| *self.slots[number].key == *key)
    }

    #[inline]
    pub fn find_or_add(&mut self, key: &[u8]) -> usize {
        let hash = self.index.hash(key);
        if let Some(number) = self.index.find(hash, |number| *self.slots[number].key == *key) {
            return number;
        }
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
        self.index.remove(self.index.hash(&slot.key), number);
        self.free.push(number);
        if self.free.len() == self.slots.len() && self.slots.len() > 1024 {
            *self = Self::default();
        }
    }

    /// The keys in use, oldest first. Adding them again in this order keeps the order of `born`.
    pub fn by_age(&self) -> Vec<&Slot<T>> {
        let mut slots = Vec::from_iter(self.slots.iter().filter(|slot| slot.born != 0));
        slots.sort_by_cached_key(|slot| slot.born);
        slots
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
