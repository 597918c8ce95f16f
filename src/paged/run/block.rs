//! A few KB of sorted entries, each with only that part of its key which the one before lacks.
//!
//! An entry is three numbers (shared bytes, own bytes, and the value's length plus one, or 0 for a
//! tombstone), the rest of the key, and the value. Every sixteenth shares nothing. The offsets of
//! those, and their count, end the block.

use std::ops::Range;

use bytes::Bytes;

use crate::paged::{Entry, compare};

const RESTART_INTERVAL: usize = 16;

/// No entry may begin past 64 KiB.
#[derive(Default)]
pub struct BlockWriter {
    restarts: Vec<u16>,
    count: usize,
}

#[inline]
fn put_number(mut number: usize, out: &mut Vec<u8>) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

impl BlockWriter {
    /// The block is `out` from `start` on. `shared` is how much the key shares with the one before.
    #[inline]
    pub fn add(&mut self, (key, value): Entry, mut shared: usize, out: &mut Vec<u8>, start: usize) {
        if self.count.is_multiple_of(RESTART_INTERVAL) {
            self.restarts.push((out.len() - start) as u16);
            shared = 0;
        }
        self.count += 1;
        put_number(shared, out);
        put_number(key.len() - shared, out);
        put_number(value.map_or(0, |value| value.len() + 1), out);
        out.extend_from_slice(&key[shared..]);
        out.extend_from_slice(value.unwrap_or_default());
    }

    pub fn finish(&mut self, out: &mut Vec<u8>) {
        self.restarts.push(self.restarts.len() as u16);
        out.extend(self.restarts.drain(..).flat_map(u16::to_le_bytes));
        self.count = 0;
    }
}

/// Its methods give `None` if the block is malformed.
#[derive(Default)]
pub struct BlockReader {
    block: Bytes,
    /// Of the entries.
    end: usize,
    next: usize,
    key: Vec<u8>,
    value: Option<Range<usize>>,
    is_valid: bool,
}

/// The three numbers at `at`, and where the rest of the entry begins.
#[inline(always)]
fn header(entries: &[u8], at: usize) -> Option<([usize; 3], usize)> {
    let first = *entries.get(at..)?.first_chunk::<3>()?;
    if (first[0] | first[1] | first[2]) < 0x80 {
        return Some((first.map(usize::from), at + 3));
    }
    long_header(entries, at)
}

fn long_header(entries: &[u8], mut at: usize) -> Option<([usize; 3], usize)> {
    let mut numbers = [0; 3];
    for number in &mut numbers {
        let length = entries.get(at..)?.iter().take(5).position(|byte| *byte < 0x80)? + 1;
        let bytes = entries[at..at + length].iter().rev();
        *number = bytes.fold(0, |number, byte| number << 7 | usize::from(byte & 0x7f));
        at += length;
    }
    Some((numbers, at))
}

impl BlockReader {
    /// At the first entry from this key on.
    pub fn seek(block: Bytes, from: &[u8]) -> Option<Self> {
        let (rest, count) = block.split_last_chunk()?;
        let end = rest.len().checked_sub(2 * usize::from(u16::from_le_bytes(*count)))?;
        let (entries, restarts) = (&rest[..end], rest[end..].as_chunks().0);
        let offset = |restart: &[u8; 2]| usize::from(u16::from_le_bytes(*restart));
        let key = |restart: &[u8; 2]| {
            let ([_, length, _], start) = header(entries, offset(restart))?;
            entries.get(start..start + length)
        };
        let after = restarts
            .partition_point(|restart| key(restart).is_some_and(|it| compare(it, from).is_le()));
        let next = offset(restarts.get(after.saturating_sub(1))?);
        let mut reader = Self { block, end, next, key: Vec::with_capacity(64), ..Self::default() };
        reader.advance()?;
        while reader.is_valid && compare(&reader.key, from).is_lt() {
            reader.advance()?;
        }
        Some(reader)
    }

    #[inline(always)]
    pub fn entry(&self) -> Option<Entry<'_>> {
        self.is_valid.then(|| (&*self.key, self.value.clone().map(|range| &self.block[range])))
    }

    #[inline(always)]
    pub fn advance(&mut self) -> Option<()> {
        self.is_valid = false;
        if self.next == self.end {
            return Some(());
        }
        let entries = &self.block[..self.end];
        let ([shared, own, value], start) = header(entries, self.next)?;
        self.next = start + own + value.saturating_sub(1);
        let suffix = &entries.get(start..self.next)?[..own];
        self.key.truncate(shared);
        self.key.extend_from_slice(suffix);
        self.value = (value > 0).then_some(start + own..self.next);
        self.is_valid = true;
        Some(())
    }
}
