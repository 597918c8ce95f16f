//! The stored form of engine state. Each part writes plain values in a fixed order, so the layout
//! of its structs is free to change and the format is not.

use serde::{Deserialize, Serialize};

use crate::expr::write_unsigned;

const LARGE_BYTES: usize = 1 << 20;

/// A checkpoint that does not read as the state of this plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unreadable;

#[derive(Default)]
pub struct Writer {
    parts: Vec<Vec<u8>>,
    current: Vec<u8>,
}

impl Writer {
    pub fn put<T: Serialize + ?Sized>(&mut self, value: &T) {
        // Plain values written to memory cannot fail, and a short part would not be restored.
        let _ = postcard::to_io(value, &mut self.current);
    }

    #[inline]
    pub fn put_bytes(&mut self, bytes: &[u8]) {
        write_unsigned(bytes.len() as u128, &mut self.current);
        self.current.extend_from_slice(bytes);
    }

    pub fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.current
    }

    /// Starts a new part, so that the store can tell when what follows has not changed.
    pub fn cut(&mut self) {
        if !self.current.is_empty() {
            self.parts.push(std::mem::take(&mut self.current));
        }
    }

    /// Starts a new part once this one is large, so that no part needs a huge allocation.
    #[inline]
    pub fn cut_if_large(&mut self) {
        if self.current.len() >= LARGE_BYTES {
            self.cut();
            self.current.reserve(LARGE_BYTES + LARGE_BYTES / 16);
        }
    }

    /// What `other` holds keeps its own parts.
    pub fn append(&mut self, other: Self) {
        self.cut();
        self.parts.extend(other.finish());
    }

    pub fn finish(mut self) -> Vec<Vec<u8>> {
        self.cut();
        self.parts
    }
}

#[derive(Clone)]
pub struct Reader<'a> {
    parts: std::vec::IntoIter<&'a [u8]>,
    current: &'a [u8],
}

impl<'a> Reader<'a> {
    pub fn new(parts: impl IntoIterator<Item = &'a [u8]>) -> Self {
        Self { parts: Vec::from_iter(parts).into_iter(), current: &[] }
    }

    pub fn take<T: Deserialize<'a>>(&mut self) -> Result<T, Unreadable> {
        let (value, rest) = postcard::take_from_bytes(self.buffer()).map_err(|_| Unreadable)?;
        self.current = rest;
        Ok(value)
    }

    pub fn take_bytes(&mut self) -> Result<&'a [u8], Unreadable> {
        self.take()
    }

    pub fn take_count(&mut self) -> Result<usize, Unreadable> {
        self.take()
    }

    pub fn buffer(&mut self) -> &mut &'a [u8] {
        if self.current.is_empty() {
            self.current = self.parts.next().unwrap_or_default();
        }
        &mut self.current
    }

    pub fn finish(mut self) -> Result<(), Unreadable> {
        require(self.buffer().is_empty())
    }
}

pub fn require(holds: bool) -> Result<(), Unreadable> {
    holds.then_some(()).ok_or(Unreadable)
}
