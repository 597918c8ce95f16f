//! Bytes of any size, stored under their own hash in values small enough for sled.

use std::collections::BTreeSet;
use std::io;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::KeyValues;
use crate::paged::File;

/// Larger values cost sled far more memory, and from 16 KB go to files that it never syncs.
pub const CHUNK_BYTES: usize = 4096;
const BLOB_TAG: u8 = b'b';

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Blob {
    hash: [u8; 16],
    length: u64,
}

fn prefix(query: u64) -> Vec<u8> {
    [&[BLOB_TAG][..], &query.to_be_bytes()].concat()
}

impl Blob {
    pub fn of(bytes: &[u8]) -> Self {
        Self { hash: xxh3_128(bytes).to_be_bytes(), length: bytes.len() as u64 }
    }

    fn keys(self, query: u64) -> impl Iterator<Item = Vec<u8>> {
        let prefix = prefix(query);
        (0..self.length.div_ceil(CHUNK_BYTES as u64))
            .map(move |chunk| [&prefix[..], &self.hash, &(chunk as u32).to_be_bytes()].concat())
    }

    pub fn write(self, values: &mut dyn KeyValues, query: u64, bytes: &[u8]) -> io::Result<()> {
        let mut chunks = self.keys(query).zip(bytes.chunks(CHUNK_BYTES));
        chunks.try_for_each(|(key, chunk)| values.insert(&key, chunk))
    }

    /// `None` if a chunk is missing or the hash does not match.
    pub fn read(self, values: &mut dyn KeyValues, query: u64) -> io::Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        for key in self.keys(query) {
            let Some(chunk) = values.get(&key)? else { return Ok(None) };
            bytes.extend_from_slice(&chunk);
        }
        Ok((Self::of(&bytes) == self).then_some(bytes))
    }

    /// `None` unless the file holds just these bytes.
    pub fn read_file(self, file: &dyn File) -> io::Result<Option<Vec<u8>>> {
        if file.length() != self.length {
            return Ok(None);
        }
        match file.read(0, self.length as usize) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            bytes => Ok(Some(bytes?).filter(|bytes| Self::of(bytes) == self)),
        }
    }

    pub fn remove(self, values: &mut dyn KeyValues, query: u64) -> io::Result<()> {
        self.keys(query).try_for_each(|key| values.remove(&key))
    }
}

/// Removes all of a query's blobs but the live ones. It reads every key, so it is done once a run.
pub fn sweep<'a>(
    values: &mut dyn KeyValues,
    query: u64,
    live: impl Iterator<Item = &'a Blob>,
) -> io::Result<()> {
    let live: BTreeSet<&[u8; 16]> = live.map(|blob| &blob.hash).collect();
    let prefix = prefix(query);
    for key in values.keys(&prefix)? {
        let hash = key.get(prefix.len()..).and_then(<[u8]>::first_chunk::<16>);
        if !hash.is_some_and(|hash| live.contains(hash)) {
            values.remove(&key)?;
        }
    }
    Ok(())
}
