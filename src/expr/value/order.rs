//! The total orders of values.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use super::Value;
use crate::expr::{Number, json};
use crate::time::{Instant, TimeFormat};

/// What the planner knows of a value that decides its order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Collation {
    /// Nothing: text that spells a number orders as that number.
    #[default]
    Natural,
    /// It is declared or cast as text.
    Text,
    /// It is a time that keeps the spelling of this format.
    Time(Box<TimeFormat>),
}

impl Collation {
    /// The value that stands for this one in the order.
    #[inline]
    pub fn read<'a>(&self, value: Value<'a>) -> Value<'a> {
        match self {
            Self::Natural => value.spelled_number().map_or(value, Value::Number),
            Self::Text => value,
            Self::Time(format) => value.read_instant(format).map_or(value, Value::Time),
        }
    }

    /// The value that stands for all that are the same key as this one.
    #[inline]
    pub fn identity<'a>(&self, value: Value<'a>) -> Value<'a> {
        match (self, &value) {
            (Self::Time(_), _) => self.read(value),
            (_, Value::Text(text)) if value.may_print_number() => {
                Number::printed_as(text).map_or(value, Value::Number)
            }
            _ => value,
        }
    }

    #[inline]
    pub fn order(&self, left: &Value<'_>, right: &Value<'_>) -> Ordering {
        self.read(left.borrowed()).sort_cmp(&self.read(right.borrowed()))
    }
}

impl Value<'_> {
    /// A quick test that most text fails, unless it is just how a number prints.
    #[inline(always)]
    pub fn may_print_number(&self) -> bool {
        let Self::Text(text) = self else { return false };
        // Only an exponent has a sign within, so a date fails too.
        let goes_on =
            |pair: &[u8]| matches!(pair, [_, b'0'..=b'9' | b'.' | b'e'] | [b'e', b'+' | b'-']);
        matches!(text.as_bytes(), [b'-' | b'0'..=b'9', ..])
            && text.as_bytes().windows(2).all(goes_on)
    }

    /// The time that it spells in `format`, or else in the way that `auto` reads in the same zone.
    pub fn read_instant(&self, format: &TimeFormat) -> Option<Instant> {
        let as_auto = || self.to_instant(&TimeFormat::auto_in(format.zone().clone())).ok();
        self.to_instant(format).ok().or_else(as_auto)
    }

    /// Booleans, numbers, timestamps, text by code point, arrays, objects, NULL.
    #[inline]
    pub fn sort_cmp(&self, other: &Value<'_>) -> Ordering {
        match (self, other) {
            (Self::Number(left), Value::Number(right)) => left.cmp(right),
            _ => compare(self, other, 0),
        }
    }

    /// Writes bytes that compare as [`Self::sort_cmp`] does. No value's bytes begin another's, so
    /// more may follow. The first is never 0 or 255.
    #[inline]
    pub fn write_sortable(&self, out: &mut Vec<u8>) {
        write_sortable(self, 0, out);
    }

    fn rank(&self) -> u8 {
        match self {
            Self::Bool(_) => 0,
            Self::Number(_) => 1,
            Self::Time(_) => 2,
            Self::Text(_) => 3,
            Self::Json(text) if text.starts_with('[') => 4,
            Self::Json(_) => 5,
            Self::Null => 6,
        }
    }
}

fn compare(left: &Value<'_>, right: &Value<'_>, depth: usize) -> Ordering {
    left.rank().cmp(&right.rank()).then_with(|| match (left, right) {
        (Value::Bool(left), Value::Bool(right)) => left.cmp(right),
        (Value::Number(left), Value::Number(right)) => left.cmp(right),
        (Value::Time(left), Value::Time(right)) => left.cmp(right),
        (Value::Text(left), Value::Text(right)) => left.cmp(right),
        (Value::Json(_), Value::Json(_)) if depth >= json::DEEPEST => {
            left.to_json().cmp(&right.to_json())
        }
        (Value::Json(left), Value::Json(right)) => {
            let (left, right) = (parts(left), parts(right));
            let mut pairs =
                left.iter().zip(&right).map(|(one, other)| compare(one, other, depth + 1));
            pairs.find(|order| order.is_ne()).unwrap_or(left.len().cmp(&right.len()))
        }
        _ => Ordering::Equal,
    })
}

fn write_sortable(value: &Value<'_>, depth: usize, out: &mut Vec<u8>) {
    const END: u8 = 0;
    let write_text = |text: &str, out: &mut Vec<u8>| {
        // UTF-8 has no byte 255, so each can move up to make room for the end.
        out.extend(text.bytes().map(|byte| byte + 1));
        out.push(END);
    };
    out.push(value.rank() + 1);
    match value {
        Value::Null => {}
        Value::Bool(truth) => out.push(u8::from(*truth)),
        Value::Number(number) => number.write_sortable(out),
        Value::Time(time) => {
            Number::from(time.timestamp().millis()).write_sortable(out);
            out.extend_from_slice(&time.nanos().to_be_bytes());
        }
        Value::Text(text) => write_text(text, out),
        Value::Json(_) if depth >= json::DEEPEST => write_text(&value.to_json(), out),
        Value::Json(text) => {
            parts(text).iter().for_each(|part| write_sortable(part, depth + 1, out));
            out.push(END);
        }
    }
}

/// An array's elements, or an object's names and values by turns.
fn parts(text: &str) -> Vec<Value<'_>> {
    let members = json::sorted_members(text).into_iter();
    let members = members.flat_map(|(name, raw)| [Value::Text(name), Value::from_json(raw)]);
    json::elements(text).map(Value::from_json).chain(members).collect()
}
