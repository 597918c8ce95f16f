//! The small binary pieces that frames and checkpoints are made of.

use serde::{Deserialize, Serialize};

pub fn put(value: &impl Serialize, out: &mut Vec<u8>) {
    let written = postcard::to_io(value, out);
    debug_assert!(written.is_ok(), "plain data always fits a growing buffer");
}

pub fn to_bytes(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    put(value, &mut bytes);
    bytes
}

pub fn take<'a, T: Deserialize<'a>>(input: &mut &'a [u8]) -> Option<T> {
    let (value, rest) = postcard::take_from_bytes(input).ok()?;
    *input = rest;
    Some(value)
}

/// Writes what `take::<&[u8]>` reads, as one copy.
#[inline]
pub fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    crate::expr::write_unsigned(bytes.len() as u128, out);
    out.extend_from_slice(bytes);
}
