//! The short way through what most events consist of: a short name that was seen before, and a
//! short scalar. Each is judged in a lookahead of fixed size, with one bounds check.
//!
//! Nothing is refused here. At anything else it stops, and the general scan takes that.

use super::nested::Nested;
use super::{Index, Kind, token};
use crate::unchecked::lanes::{LANES, Lanes, non_digits, text_stops};

const LOOKAHEAD: usize = 6 * LANES;
pub type Lookahead = [u8; LOOKAHEAD];

/// Where a scan stands in an event.
#[derive(Clone, Copy, Debug)]
pub struct ScanPoint {
    /// Where the next name should start.
    pub at: usize,
    /// The number of the name before it.
    pub previous: u32,
}

/// Takes usual fields. Gives the offset after the event if they reach its end.
#[inline(never)]
pub fn take_fields(
    index: &mut Index,
    nested: &mut Nested,
    bytes: &[u8],
    position: &mut ScanPoint,
) -> Option<usize> {
    let ScanPoint { mut at, mut previous } = *position;
    while let Some(ahead) = lookahead(bytes, at) {
        let Some((name, width)) = lanes(ahead, 0).and_then(|it| index.names.spot(it)) else {
            break;
        };
        let mut start = width;
        if ahead.get(width) == Some(&b' ') {
            // As a branch it is predicted. As a sum, the value would wait for it.
            std::hint::cold_path();
            start += 1;
        }
        let Some((kind, end)) = value(nested, name, bytes, at, ahead, start) else { break };
        let next = match bytes.get(end..end + 2) {
            Some(b",\"") => end + 1,
            Some(b", ") => end + 2,
            Some([b'}', _]) => {
                index.push_field(name, kind, at + start..end);
                return Some(end + 1);
            }
            _ => break,
        };
        index.push_field(name, kind, at + start..end);
        (at, previous) = (next, name);
    }
    *position = ScanPoint { at, previous };
    None
}

/// The value of a field that starts at `start` in the lookahead from `at`, and the offset after it.
#[inline(always)]
pub fn value(
    nested: &mut Nested,
    name: u32,
    bytes: &[u8],
    at: usize,
    ahead: &Lookahead,
    start: usize,
) -> Option<(Kind, usize)> {
    match short_scalar(ahead, start) {
        Some((kind, end)) => Some((kind, at + end)),
        None if matches!(ahead.get(start), Some(b'{' | b'[')) => {
            Some((Kind::Nested, nested.skip_usual(name, bytes, at + start)?))
        }
        None => other_scalar(bytes, at + start),
    }
}

/// As [`value`], of a scalar alone.
#[inline(always)]
pub fn scalar_end(bytes: &[u8], at: usize, ahead: &Lookahead, start: usize) -> Option<usize> {
    match short_scalar(ahead, start) {
        Some((_, end)) => Some(at + end),
        None => Some(other_scalar(bytes, at + start)?.1),
    }
}

#[inline(never)]
fn other_scalar(bytes: &[u8], at: usize) -> Option<(Kind, usize)> {
    token::scalar(bytes, at).ok()
}

/// Stops before an exponent, which the caller then does not take for the end of a field.
#[inline(always)]
fn short_scalar(ahead: &Lookahead, start: usize) -> Option<(Kind, usize)> {
    let value = lanes(ahead, start)?;
    if value[0] == b'"' {
        return text(ahead, start + 1);
    }
    if value[0].is_ascii_digit() {
        let marks = non_digits(value);
        let whole = marks.trailing_zeros() as usize;
        // Neither test alone could be predicted.
        if (value[0] == b'0') & (whole > 1) {
            return None;
        }
        if *value.get(whole)? != b'.' {
            return Some((Kind::Natural, start + whole));
        }
        let length = (marks & (marks - 1)).trailing_zeros() as usize;
        return (length > whole + 1 && length < LANES).then_some((Kind::Number, start + length));
    }
    let (word, kind) = match value[0] {
        b'f' => (u64::from_le_bytes(*b"false\0\0\0"), Kind::False),
        b't' => (u64::from_le_bytes(*b"true\0\0\0\0"), Kind::True),
        _ => (u64::from_le_bytes(*b"null\0\0\0\0"), Kind::Null),
    };
    let length = 4 + usize::from(kind == Kind::False);
    let differs = u64::from_le_bytes(*value.first_chunk()?) ^ word;
    (differs << (64 - 8 * length) == 0).then_some((kind, start + length))
}

#[inline(always)]
fn text(ahead: &Lookahead, mut at: usize) -> Option<(Kind, usize)> {
    loop {
        let stops = text_stops(lanes(ahead, at)?);
        if stops != 0 {
            let stop = at + stops.trailing_zeros() as usize;
            return (*ahead.get(stop)? == b'"').then_some((Kind::Text, stop + 1));
        }
        at += LANES;
    }
}

#[inline(always)]
pub fn lookahead(bytes: &[u8], at: usize) -> Option<&Lookahead> {
    bytes.get(at..)?.first_chunk()
}

#[inline(always)]
pub fn lanes(ahead: &Lookahead, at: usize) -> Option<&Lanes> {
    ahead.get(at..)?.first_chunk()
}
