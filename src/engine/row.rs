//! One row's values, and rows that wait.

use smallvec::SmallVec;

use super::Window;
use super::keying::decode_values;
use crate::expr::Value;
use crate::time::Duration;

/// Most rows fit on the stack.
pub type Row<'a> = SmallVec<[Value<'a>; 16]>;

/// `window_start`, `window_end` and `window_time`.
pub fn window_values(window: Option<Window>) -> [Value<'static>; 3] {
    match window {
        Some(Window { start, end }) => [start, end, end - Duration::MILLISECOND].map(Value::from),
        None => [Value::Null, Value::Null, Value::Null],
    }
}

/// Whether they are encoded alike, which `1.5` and `1.50` are not. A row is taken back by its bytes.
pub fn is_exactly(one: &[Value], other: &[Value]) -> bool {
    let digits = |value: &Value| if let Value::Number(it) = value { it.exact() } else { None };
    one == other && one.iter().map(digits).eq(other.iter().map(digits))
}

/// A row that was stored with fewer columns has NULL in the rest.
pub fn decode_row(row: &[u8], width: usize) -> impl Iterator<Item = Value<'_>> {
    decode_values(row).chain(std::iter::repeat(Value::Null)).take(width)
}

/// As [`decode_row`], and quicker than taking its values one by one.
#[inline]
pub fn extend_row<'a>(row: &mut Row<'a>, mut encoded: &'a [u8], width: usize) {
    let end = row.len() + width;
    while row.len() < end
        && let Some(value) = Value::read(&mut encoded)
    {
        row.push(value);
    }
    if row.len() < end {
        row.resize(end, Value::Null);
    }
}

/// Appends all the values of an encoded row.
#[inline]
pub fn push_encoded<'a>(row: &mut Row<'a>, mut encoded: &'a [u8]) {
    while let Some(value) = Value::read(&mut encoded) {
        row.push(value);
    }
}

/// Encoded rows in the order that they came, each with a key, packed in one buffer.
#[derive(Default)]
pub struct RowBuffer {
    packed: Vec<u8>,
    /// Where each row's key ends, and where its values end.
    ends: Vec<(usize, usize)>,
}

impl RowBuffer {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn bytes(&self) -> usize {
        self.packed.len() + size_of_val(self.ends.as_slice())
    }

    pub fn push_encoded(&mut self, key: &[u8], row: &[u8]) {
        self.push_with(key, |packed| packed.extend_from_slice(row));
    }

    #[inline]
    pub fn push_with(&mut self, key: &[u8], write_row: impl FnOnce(&mut Vec<u8>)) {
        self.packed.extend_from_slice(key);
        let key_end = self.packed.len();
        write_row(&mut self.packed);
        self.ends.push((key_end, self.packed.len()));
    }

    pub fn clear(&mut self) {
        self.packed.clear();
        self.ends.clear();
    }

    /// A row's key and its encoded values.
    #[inline]
    pub fn get(&self, number: usize) -> (&[u8], &[u8]) {
        let start = number.checked_sub(1).map_or(0, |previous| self.ends[previous].1);
        let (key_end, end) = self.ends[number];
        (&self.packed[start..key_end], &self.packed[key_end..end])
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        (0..self.len()).map(|number| self.get(number))
    }
}

pub fn owned(row: &[Value]) -> Vec<Value<'static>> {
    row.iter().map(|value| value.borrowed().into_owned()).collect()
}
