//! An ordered map of bytes.

use std::collections::{BTreeMap, btree_map};
use std::ops::Bound::{Included, Unbounded};

use bytes::Bytes;

#[derive(Default)]
pub struct Table(BTreeMap<Bytes, Bytes>);

pub struct Scan<'a>(btree_map::Range<'a, Bytes, Bytes>);

impl Table {
    /// It is cheap, and may be false of a table whose entries were all deleted.
    #[inline]
    pub fn is_blank(&self) -> bool {
        self.0.is_empty()
    }

    pub fn get(&self, key: &[u8]) -> Option<Bytes> {
        self.0.get(key).cloned()
    }

    pub fn put(&mut self, key: &[u8], value: &[u8]) {
        self.0.insert(Bytes::copy_from_slice(key), Bytes::copy_from_slice(value));
    }

    /// As [`Self::put`], for many entries in a row with no read between them.
    pub fn put_in_bulk(&mut self, key: &[u8], value: &[u8]) {
        self.put(key, value);
    }

    pub fn delete(&mut self, key: &[u8]) {
        self.0.remove(key);
    }

    /// Deletes all keys that sort before this one, at a cost that does not grow with their number.
    pub fn delete_before(&mut self, key: &[u8]) {
        self.0 = self.0.split_off(key);
    }

    /// The entries from this key on. Passing over deleted keys is paid for once.
    pub fn scan(&self, from: &[u8]) -> Scan<'_> {
        Scan(self.0.range::<[u8], _>((Included(from), Unbounded)))
    }

    /// The first entry from this key on.
    pub fn first_from(&self, from: &[u8]) -> Option<(Bytes, Bytes)> {
        self.scan(from).0.next().map(|(key, value)| (key.clone(), value.clone()))
    }
}

impl Scan<'_> {
    /// A key and its value.
    pub fn next_entry(&mut self) -> Option<(&[u8], &[u8])> {
        self.0.next().map(|(key, value)| (&**key, &**value))
    }
}
