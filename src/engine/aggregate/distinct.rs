//! The exact `count(distinct …)`.

use foldhash::fast::RandomState;
use hashbrown::HashSet;

/// A pointer and length, spare room in the table, and the allocator's header.
const BYTES_PER_KEY: usize = 40;

/// Values as encoded keys. Nothing that leaves this type depends on the order of the table.
#[derive(Clone, Debug, Default)]
pub struct Distinct {
    keys: HashSet<Box<[u8]>, RandomState>,
    key_bytes: usize,
}

impl Distinct {
    pub fn add(&mut self, key: &[u8]) {
        let before = self.keys.len();
        self.keys.get_or_insert_with(key, |key| key.into());
        if self.keys.len() > before {
            self.key_bytes += key.len();
        }
    }

    pub fn merge(&mut self, other: &Self) {
        for key in &other.keys {
            self.add(key);
        }
    }

    pub fn count(&self) -> u64 {
        self.keys.len() as u64
    }

    pub fn sorted_keys(&self) -> Vec<&[u8]> {
        let mut keys: Vec<&[u8]> = self.keys.iter().map(AsRef::as_ref).collect();
        keys.sort_unstable();
        keys
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.keys.len() * BYTES_PER_KEY + self.key_bytes
    }
}
