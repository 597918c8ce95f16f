//! The short way through the fields that most events consist of: a short name that was seen
//! before, and a short scalar. Each is judged in a lookahead of fixed size, with one bounds check.
//!
//! Nothing is refused here. At any other field it stops, and the general scan takes that one.

use super::{Index, Kind};
use crate::unchecked::lanes::{LANES, Lanes, non_digits, text_stops};

const LOOKAHEAD: usize = 6 * LANES;
type Lookahead = [u8; LOOKAHEAD];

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
pub fn take_fields(index: &mut Index, bytes: &[u8], position: &mut ScanPoint) -> Option<usize> {
    let ScanPoint { mut at, mut previous } = *position;
    let mut guess = index.names.expected_after(previous);
    while let Some(ahead) = bytes.get(at..).and_then(<[u8]>::first_chunk::<LOOKAHEAD>) {
        let Some(name) = lanes(ahead, 0).and_then(|it| index.names.spot(it, previous, guess))
        else {
            break;
        };
        let start = name.width + usize::from(ahead.get(name.width) == Some(&b' '));
        let Some((kind, end)) = scalar(ahead, start) else { break };
        let next = match ahead.get(end..end + 2) {
            Some(b",\"") => end + 1,
            Some(b", ") => end + 2,
            Some([b'}', _]) => {
                index.push_field(name.number, kind, at + start..at + end);
                return Some(at + end + 1);
            }
            _ => break,
        };
        index.push_field(name.number, kind, at + start..at + end);
        (at, previous, guess) = (at + next, name.number, name.next);
    }
    *position = ScanPoint { at, previous };
    None
}

/// Stops before an exponent, which the caller then does not take for the end of a field.
#[inline(always)]
fn scalar(ahead: &Lookahead, start: usize) -> Option<(Kind, usize)> {
    let value = lanes(ahead, start)?;
    match value {
        [b'"', ..] => text(ahead, start + 1),
        [b'0', b'0'..=b'9', ..] => None,
        [b'0'..=b'9', ..] => {
            let marks = non_digits(value);
            let whole = marks.trailing_zeros() as usize;
            if *value.get(whole)? != b'.' {
                return Some((Kind::Natural, start + whole));
            }
            let length = (marks & (marks - 1)).trailing_zeros() as usize;
            (length > whole + 1 && length < LANES).then_some((Kind::Number, start + length))
        }
        [b't', b'r', b'u', b'e', ..] => Some((Kind::True, start + 4)),
        [b'f', b'a', b'l', b's', b'e', ..] => Some((Kind::False, start + 5)),
        [b'n', b'u', b'l', b'l', ..] => Some((Kind::Null, start + 4)),
        _ => None,
    }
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
fn lanes(ahead: &Lookahead, at: usize) -> Option<&Lanes> {
    ahead.get(at..)?.first_chunk()
}
