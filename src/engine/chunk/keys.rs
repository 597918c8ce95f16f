//! An encoded key for each row of a chunk.

use crate::engine::key_index::KeyHash;
use crate::engine::keys::Key;

#[derive(Clone, Default)]
pub struct KeyColumn {
    packed: Vec<u8>,
    ends: Vec<usize>,
    /// Empty until they are asked for.
    hashes: Vec<KeyHash>,
}

impl KeyColumn {
    pub fn with_capacity(rows: usize) -> Self {
        let (packed, ends) = (Vec::with_capacity(rows * 16), Vec::with_capacity(rows));
        Self { packed, ends, hashes: Vec::new() }
    }

    /// `write` appends the next row's key.
    #[inline(always)]
    pub fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.packed);
        self.ends.push(self.packed.len());
    }

    pub fn push(&mut self, key: &[u8]) {
        self.push_with(|packed| packed.extend_from_slice(key));
    }

    pub fn clear(&mut self) {
        self.packed.clear();
        self.ends.clear();
        self.hashes.clear();
    }

    /// Apart from the writing, since reading bytes that were only just written stalls the processor.
    pub fn hashed_by(mut self, mut hash: impl FnMut(&[u8]) -> KeyHash) -> Self {
        self.hashes = (0..self.ends.len()).map(|row| hash(self.bytes(row))).collect();
        self
    }

    #[inline(always)]
    pub fn bytes(&self, row: usize) -> &[u8] {
        let start = row.checked_sub(1).and_then(|before| self.ends.get(before)).map_or(0, |it| *it);
        self.ends.get(row).and_then(|end| self.packed.get(start..*end)).unwrap_or_default()
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> Key<'_> {
        Key { bytes: self.bytes(row), hash: self.hashes.get(row).copied().unwrap_or_default() }
    }

    pub fn take(&self, rows: &[usize]) -> Self {
        let mut taken = Self::default();
        if !self.ends.is_empty() {
            rows.iter().for_each(|row| taken.push(self.bytes(*row)));
            taken.hashes.extend(rows.iter().filter_map(|row| self.hashes.get(*row)));
        }
        taken
    }
}
