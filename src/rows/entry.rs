//! How a row lies in a table.
//!
//! An entry's key is the row's *group* and then its *position*. The group is the values of the
//! fields that the table is sorted by. The position is the row's time and key, so it tells the row
//! from all others and gives it its place in every answer. In a *history*, such as an alert's,
//! a key has many rows and no window. Their positions have the event time, and end with a *turn*.

use crate::base::codec;
use crate::engine::{Kind, ResultRow, TableRow, Window};
use crate::expr::json::{member, members};
use crate::expr::{Search, write_unsigned};
use crate::time::{Instant, Timestamp};

/// Above the first byte of every position.
pub const END: u8 = 0xff;

const IS_FINAL: u8 = 1;
const HAS_EVENT_TIME: u8 = 2;

/// The present value of one row.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub window: Option<Window>,
    /// A JSON object, as is `row`.
    pub key: Option<Vec<u8>>,
    pub row: Vec<u8>,
    pub is_final: bool,
    /// Only with no window.
    pub event_time: Option<Instant>,
    pub position: Vec<u8>,
}

/// A row on its way into a table.
#[derive(Clone, Copy)]
pub struct NewRow<'a> {
    /// How many results there were with the one that gave it. 0 if none has.
    pub count: u64,
    pub window: Option<Window>,
    pub key: Option<&'a str>,
    pub row: &'a [u8],
    is_final: bool,
    event_time: Option<Instant>,
    /// Sorts it if it has neither window nor key, or is part of a history.
    time: Timestamp,
}

fn text(json: &[u8]) -> &str {
    str::from_utf8(json).unwrap_or_default()
}

impl<'a> NewRow<'a> {
    /// `None` if the result has no row.
    #[inline]
    pub fn of_result(count: u64, result: &ResultRow<'a>) -> Option<Self> {
        let ResultRow { window, key, row, is_final, event_time, processing_time, .. } = *result;
        let time = event_time.map_or(processing_time.0, Instant::timestamp);
        let event_time = event_time.filter(|_| window.is_none());
        Some(Self { count, window, key: key.map(text), row: row?, is_final, event_time, time })
    }

    pub fn of_held(TableRow { window, key, row }: &'a TableRow) -> Self {
        let (key, time) = (key.as_deref().map(text), Timestamp::EPOCH);
        Self { count: 0, window: *window, key, row, is_final: false, event_time: None, time }
    }

    /// `fields` are in the key's order. False if it lacks one of them.
    #[inline]
    pub fn put_group(&self, fields: &[String], out: &mut Vec<u8>) -> bool {
        let mut members = members(self.key.unwrap_or_default());
        fields.iter().all(|field| {
            let found = members.find(|(name, _)| name == field);
            found.map(|(_, raw)| put_group_value(&Search::text_of(raw), out)).is_some()
        })
    }

    #[inline]
    pub fn put_position(&self, out: &mut Vec<u8>) {
        let (time, length) = match (self.window, self.key) {
            (Some(Window { start, end }), _) => (start, end.millis().abs_diff(start.millis())),
            (None, Some(_)) => (Timestamp::from_millis(i64::MIN), 0),
            (None, None) => (self.time, 0),
        };
        put_time(time, out);
        put_number(length, out);
        match self.key {
            Some(key) => members(key).for_each(|(_, raw)| put_sorted(raw, out)),
            None => put_number(self.count, out),
        }
    }

    /// What the positions in a history begin with, for rows of this key and time.
    pub fn put_time_and_key(&self, out: &mut Vec<u8>) {
        put_time(self.time, out);
        put_number(0, out);
        members(self.key.unwrap_or_default()).for_each(|(_, raw)| put_sorted(raw, out));
    }

    /// Such rows go in the order in which they were given, but a repair gives its own out of turn.
    /// Where it finds two of an alert at one time, one episode ends as the next fires.
    pub fn put_turn(&self, kind: Kind, out: &mut Vec<u8>) {
        let is_first =
            kind == Kind::Correction && member(text(self.row), "alert") == Some(r#""resolved""#);
        out.push(u8::from(!is_first));
        put_number(self.count, out);
    }

    /// Whether an entry's value has the same row.
    pub fn is_in(&self, value: &[u8]) -> bool {
        value.ends_with(self.row)
    }

    /// Most rows begin with the members of their key, which are then stored once.
    #[inline]
    pub fn put_value(&self, out: &mut Vec<u8>) {
        write_unsigned(self.count.into(), out);
        let has_time = if self.event_time.is_some() { HAS_EVENT_TIME } else { 0 };
        out.push(if self.is_final { IS_FINAL } else { 0 } | has_time);
        self.event_time.iter().for_each(|time| codec::put(&(time.timestamp(), time.nanos()), out));
        let key = self.key.unwrap_or_default().as_bytes();
        let shared =
            key.strip_suffix(b"}").filter(|it| self.row.starts_with(it)).map_or(0, <[u8]>::len);
        write_unsigned(shared as u128, out);
        codec::put_bytes(&key[shared..], out);
        out.extend_from_slice(self.row);
    }
}

/// That of [`NewRow::count`], from an entry's value.
pub fn count_of(mut value: &[u8]) -> u64 {
    codec::take(&mut value).unwrap_or_default()
}

impl Row {
    /// `None` if the entry makes no sense.
    pub(super) fn read(position: &[u8], mut value: &[u8]) -> Option<Self> {
        let (_, flags): (u64, u8) = codec::take(&mut value)?;
        let event_time = match flags & HAS_EVENT_TIME {
            0 => None,
            _ => codec::take(&mut value).map(|(time, nanos)| Instant::new(time, nanos)),
        };
        let (shared, rest): (usize, &[u8]) = codec::take(&mut value)?;
        let key = Some([value.get(..shared)?, rest].concat()).filter(|key| !key.is_empty());
        let ([start, end], is_final) = (bounds_of(position)?, flags & IS_FINAL != 0);
        let window = (start != end).then_some(Window { start, end });
        let (row, position) = (value.to_vec(), position.to_vec());
        Some(Self { window, key, row, is_final, event_time, position })
    }

    pub fn text(&self) -> &str {
        text(&self.row)
    }

    /// Empty if it has none.
    pub fn key_text(&self) -> &str {
        self.key.as_deref().map_or("", text)
    }
}

/// The start and end of a position's window. They are the same if it has none.
fn bounds_of(position: &[u8]) -> Option<[Timestamp; 2]> {
    let (time, rest) = position.split_first_chunk()?;
    let start = i64::from_be_bytes(*time) ^ i64::MIN;
    let (digits, rest) = rest.split_first()?;
    let digits = rest.get(..usize::from(*digits))?;
    let length = digits.iter().fold(0, |length: u64, digit| length << 8 | u64::from(*digit));
    Some([start, start.checked_add_unsigned(length)?].map(Timestamp::from_millis))
}

pub fn put_group_value(text: &str, out: &mut Vec<u8>) {
    codec::put_bytes(text.as_bytes(), out);
}

/// Sorts before all positions of that time, and after all earlier ones.
pub fn put_time(time: Timestamp, out: &mut Vec<u8>) {
    out.extend_from_slice(&(time.millis() ^ i64::MIN).to_be_bytes());
}

#[inline]
fn put_number(number: u64, out: &mut Vec<u8>) {
    let zeros = number.leading_zeros() as usize / 8;
    out.push(8 - zeros as u8);
    out.extend_from_slice(&number.to_be_bytes()[zeros..]);
}

/// Booleans sort first, then numbers, text, arrays, objects and null. Values that are spelled
/// differently get different bytes, since a reader of the feed takes them for different keys.
#[inline]
fn put_sorted(raw: &str, out: &mut Vec<u8>) {
    match raw.as_bytes() {
        [b'f' | b't', ..] => out.push(1),
        [b'-' | b'0'..=b'9', ..] => {
            let bits = raw.parse::<f64>().unwrap_or_default().to_bits();
            out.push(2);
            out.extend_from_slice(
                &if bits >> 63 == 0 { bits | 1 << 63 } else { !bits }.to_be_bytes(),
            );
        }
        [b'"', text @ .., b'"'] => {
            out.push(3);
            out.extend_from_slice(text);
            return out.push(0);
        }
        [b'[' | b'{', ..] => out.push(4),
        _ => out.push(5),
    }
    out.extend_from_slice(raw.as_bytes());
    out.push(0);
}
