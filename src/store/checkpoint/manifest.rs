//! What one checkpoint consists of.

use std::collections::BTreeMap;
use std::io;

use serde::de::DeserializeOwned;

use super::blob::Blob;
use super::{KeyValues, encode};

pub struct Manifest {
    pub header: Vec<u8>,
    pub parts: Vec<Blob>,
    pub runs: Vec<u64>,
    /// The parts that are files, with their ids.
    pub filed: BTreeMap<Blob, u64>,
}

/// What would be empty at the end is left out.
fn take_or_default<T: DeserializeOwned + Default>(bytes: &[u8]) -> Option<(T, &[u8])> {
    if bytes.is_empty() { Some(Default::default()) } else { postcard::take_from_bytes(bytes).ok() }
}

impl Manifest {
    pub fn encode(&self) -> io::Result<Vec<u8>> {
        let Self { header, parts, runs, filed } = self;
        match (runs.is_empty(), filed.is_empty()) {
            (true, true) => encode(&(header, parts)),
            (false, true) => encode(&(header, parts, runs)),
            (_, false) => encode(&(header, parts, runs, filed)),
        }
    }

    pub fn read(values: &mut dyn KeyValues, query: u64, name: Blob) -> io::Result<Option<Self>> {
        Ok(name.read(values, query)?.and_then(|bytes| {
            let ((header, parts), rest) = postcard::take_from_bytes(&bytes).ok()?;
            let (runs, rest) = take_or_default(rest)?;
            Some(Self { header, parts, runs, filed: take_or_default(rest)?.0 })
        }))
    }

    pub fn files(&self) -> impl Iterator<Item = u64> {
        self.runs.iter().chain(self.filed.values()).copied()
    }

    /// The parts that are in the key-value store.
    pub fn blobs(&self) -> impl Iterator<Item = Blob> {
        self.parts.iter().copied().filter(|part| !self.filed.contains_key(part))
    }
}
