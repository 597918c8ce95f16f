//! Entries in the order in which they came. It is hashed or sorted once, when something needs that.

use std::sync::OnceLock;

use hashbrown::HashTable;
use xxhash_rust::xxh3::xxh3_64;

use super::{Entry, head, shared_length};
use crate::unchecked::prefetch;

/// Its place in `starts`, in the hash table and in the order, and the room to sort it.
const BYTES_PER_ENTRY: usize = 36;
/// Keys that agree in so many rounds of 12 bytes are compared whole.
const SORT_ROUNDS: usize = 4;
const PREFETCH_DISTANCE: usize = 8;

#[derive(Default)]
pub struct Batch {
    data: Vec<u8>,
    /// Of each key and its value. Only the last value can end past what these can tell.
    starts: Vec<[u32; 2]>,
    /// Whether some key is not above the one before it.
    is_shuffled: bool,
    hashed: OnceLock<HashTable<u32>>,
    /// The last entry of each key.
    order: OnceLock<Vec<u32>>,
}

impl Batch {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.data.len() + self.starts.len() * BYTES_PER_ENTRY
    }

    /// Then nothing may be pushed.
    #[inline]
    pub fn has_been_read(&self) -> bool {
        self.hashed.get().is_some() || self.order.get().is_some()
    }

    #[inline]
    pub fn push(&mut self, key: &[u8], value: &[u8]) {
        if !self.is_shuffled && !self.starts.is_empty() {
            self.is_shuffled = self.key(self.starts.len() as u32 - 1) >= key;
        }
        self.starts.push([self.data.len(), self.data.len() + key.len()].map(|at| at as u32));
        self.data.extend_from_slice(key);
        self.data.extend_from_slice(value);
    }

    #[inline]
    fn key(&self, number: u32) -> &[u8] {
        let [start, end] = self.starts[number as usize];
        &self.data[start as usize..end as usize]
    }

    #[inline]
    fn value(&self, number: u32) -> &[u8] {
        let end = self.starts.get(number as usize + 1).map_or(self.data.len(), |it| it[0] as usize);
        &self.data[self.starts[number as usize][1] as usize..end]
    }

    pub fn get(&self, key: &[u8], hash: u64) -> Option<&[u8]> {
        let last = (self.starts.len() as u32).checked_sub(1)?;
        if !self.is_shuffled && !(self.key(0)..=self.key(last)).contains(&key) {
            return None;
        }
        let found = self.hashed.get_or_init(|| self.hash()).find(hash, |it| self.key(*it) == key);
        found.map(|number| self.value(*number))
    }

    fn hash(&self) -> HashTable<u32> {
        let mut hashed = HashTable::with_capacity(self.starts.len());
        let hash = |number: &u32| xxh3_64(self.key(*number));
        for number in 0..self.starts.len() as u32 {
            let is_same = |other: &u32| self.key(*other) == self.key(number);
            hashed.entry(hash(&number), is_same, hash).insert(number);
        }
        hashed
    }

    /// The rank of the first entry from this key on.
    pub fn seek(&self, key: &[u8]) -> usize {
        self.order().partition_point(|number| self.key(*number) < key)
    }

    #[inline]
    pub fn entry(&self, rank: usize) -> Option<Entry<'_>> {
        let number = *self.order().get(rank)?;
        Some((self.key(number), Some(self.value(number))))
    }

    /// Asks for the memory of the entries that follow.
    #[inline]
    pub fn look_ahead(&self, rank: usize) {
        if let Some(&[near, .., far]) =
            self.order().get(rank + PREFETCH_DISTANCE..).and_then(|it| it.get(..PREFETCH_DISTANCE))
        {
            prefetch(&self.starts[far as usize]);
            prefetch(self.key(near));
        }
    }

    #[inline]
    fn order(&self) -> &[u32] {
        self.order.get_or_init(|| {
            let numbers = 0..self.starts.len() as u32;
            if !self.is_shuffled {
                return numbers.collect();
            }
            let mut order = Vec::with_capacity(numbers.len());
            self.sort(&mut Vec::from_iter(numbers.map(u128::from)), SORT_ROUNDS, &mut order);
            order
        })
    }

    /// Each item has an entry's number in its low bits. The high ones take the first bytes in which
    /// the keys differ, so most of the sort reads no key.
    fn sort(&self, items: &mut [u128], rounds: usize, order: &mut Vec<u32>) {
        let key = |item: u128| self.key(item as u32);
        if rounds == 0 || items.len() < 4 {
            items.sort_unstable_by_key(|item| (key(*item), *item as u32));
            let same_keys = items.chunk_by(|left, right| key(*left) == key(*right));
            return order.extend(same_keys.filter_map(<[u128]>::last).map(|item| *item as u32));
        }
        let shorten =
            |shared: usize, item: &u128| shared_length(&key(items[0])[..shared], key(*item));
        let shared = items.iter().fold(key(items[0]).len(), shorten);
        for item in items.iter_mut() {
            *item = head(&key(*item)[shared..]) >> 32 << 32 | u128::from(*item as u32);
        }
        items.sort_unstable();
        for ties in items.chunk_by_mut(|left, right| left >> 32 == right >> 32) {
            match ties {
                [only] => order.push(*only as u32),
                _ => self.sort(ties, rounds - 1, order),
            }
        }
    }
}
