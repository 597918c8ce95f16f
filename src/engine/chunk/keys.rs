//! An encoded key for each row of a chunk.

use crate::engine::key_index::KeyHash;
use crate::engine::keys::Key;

#[derive(Clone, Default)]
pub struct KeyColumn {
    packed: Vec<u8>,
    cells: Vec<Cell>,
}

#[derive(Clone, Copy)]
struct Cell {
    start: usize,
    /// No row comes near 4 GiB.
    length: u32,
    /// The default until it is asked for.
    hash: KeyHash,
}

impl Cell {
    #[inline(always)]
    fn bytes(self, packed: &[u8]) -> &[u8] {
        packed.get(self.start..self.start + self.length as usize).unwrap_or_default()
    }
}

impl KeyColumn {
    pub fn with_capacity(rows: usize) -> Self {
        Self { packed: Vec::with_capacity(rows * 16), cells: Vec::with_capacity(rows) }
    }

    /// `write` appends the next row's key.
    #[inline(always)]
    pub fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) {
        let start = self.packed.len();
        write(&mut self.packed);
        let length = (self.packed.len() - start) as u32;
        self.cells.push(Cell { start, length, hash: KeyHash::default() });
    }

    pub fn push(&mut self, key: &[u8]) {
        self.push_with(|packed| packed.extend_from_slice(key));
    }

    pub fn clear(&mut self) {
        self.packed.clear();
        self.cells.clear();
    }

    /// Apart from the writing, since reading bytes that were only just written stalls the processor.
    #[inline]
    pub fn hashed_by(mut self, mut hash: impl FnMut(&[u8]) -> KeyHash) -> Self {
        self.cells.iter_mut().for_each(|cell| cell.hash = hash(cell.bytes(&self.packed)));
        self
    }

    #[inline(always)]
    pub fn bytes(&self, row: usize) -> &[u8] {
        self.get(row).bytes
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> Key<'_> {
        match self.cells.get(row) {
            Some(cell) => Key { bytes: cell.bytes(&self.packed), hash: cell.hash },
            None => Key { bytes: &[], hash: KeyHash::default() },
        }
    }

    pub fn take(&self, rows: &[usize]) -> Self {
        /// Copying about so many bytes more takes as long as copying a key by itself.
        const BYTES_PER_COPY: usize = 256;
        if self.cells.is_empty() {
            return Self::default();
        }
        let none = Cell { start: 0, length: 0, hash: KeyHash::default() };
        let mut cells =
            Vec::from_iter(rows.iter().map(|row| *self.cells.get(*row).unwrap_or(&none)));
        if self.packed.len() <= rows.len() * BYTES_PER_COPY {
            return Self { packed: self.packed.clone(), cells };
        }
        let mut packed = Vec::new();
        for cell in &mut cells {
            let bytes = cell.bytes(&self.packed);
            cell.start = packed.len();
            packed.extend_from_slice(bytes);
        }
        Self { packed, cells }
    }
}
