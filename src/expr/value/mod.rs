//! One value of a row. It borrows from the event where it can.

mod binary;
mod order;

use std::borrow::Cow;

pub use self::binary::write_unsigned;
pub use self::order::Collation;
use super::{BadValue, Number, json};
use crate::time::{BadTime, Instant, TimeFormat, Timestamp};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value<'a> {
    #[default]
    Null,
    Bool(bool),
    Number(Number),
    Text(Cow<'a, str>),
    Time(Instant),
    /// An array or an object, as valid JSON text with no space around it.
    Json(Cow<'a, str>),
}

/// The type of a value that is not NULL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueType {
    Boolean,
    Number,
    Text,
    Timestamp,
    Array,
    Object,
}

impl<'a> Value<'a> {
    /// Reads one valid JSON value with no space around it. A number beyond a double, such as
    /// `1e999`, stays text, and so is a bad value wherever a number is needed.
    #[inline]
    pub fn from_json(raw: &'a str) -> Self {
        match raw.as_bytes().first() {
            Some(b'"') => Self::Text(json::read_string(raw)),
            Some(b'-' | b'0'..=b'9') => match Number::parse(raw) {
                Some(number) => Self::Number(number),
                None => Self::Text(raw.into()),
            },
            Some(b'[' | b'{') => Self::Json(raw.into()),
            Some(b't') => Self::Bool(true),
            Some(b'f') => Self::Bool(false),
            _ => Self::Null,
        }
    }

    /// An assignment that drops the old value first, so that the new one is built in its place.
    #[inline(always)]
    pub fn set(&mut self, value: impl FnOnce() -> Self) {
        if matches!(self, Self::Text(Cow::Owned(_)) | Self::Json(Cow::Owned(_))) {
            *self = Self::Null;
        }
        // What is replaced owns nothing.
        std::mem::forget(std::mem::replace(self, value()));
    }

    #[inline]
    pub fn borrowed(&self) -> Value<'_> {
        match self {
            Self::Null => Value::Null,
            Self::Bool(truth) => Value::Bool(*truth),
            Self::Number(number) => Value::Number(*number),
            Self::Text(text) => Value::Text(Cow::Borrowed(text)),
            Self::Time(time) => Value::Time(*time),
            Self::Json(text) => Value::Json(Cow::Borrowed(text)),
        }
    }

    #[inline]
    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Null => Value::Null,
            Self::Bool(truth) => Value::Bool(truth),
            Self::Number(number) => Value::Number(number),
            Self::Text(text) => Value::Text(text.into_owned().into()),
            Self::Time(time) => Value::Time(time),
            Self::Json(text) => Value::Json(text.into_owned().into()),
        }
    }

    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// `None` for NULL.
    pub fn value_type(&self) -> Option<ValueType> {
        Some(match self {
            Self::Null => return None,
            Self::Bool(_) => ValueType::Boolean,
            Self::Number(_) => ValueType::Number,
            Self::Text(_) => ValueType::Text,
            Self::Time(_) => ValueType::Timestamp,
            Self::Json(text) if text.starts_with('[') => ValueType::Array,
            Self::Json(_) => ValueType::Object,
        })
    }

    /// What the value takes once owned. It counts length, not capacity, so a restore agrees.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Text(text) | Self::Json(text) => text.len(),
            _ => 0,
        }
    }

    /// `None` for NULL and for a missing marker. Text that spells a number is that number.
    #[inline]
    pub fn to_number(&self) -> Result<Option<Number>, BadValue> {
        match self {
            Self::Number(number) => Ok(Some(*number)),
            Self::Null => Ok(None),
            _ => match self.spelled_number() {
                None if !self.is_missing_marker() => Err(BadValue::expected("a number", self)),
                number => Ok(number),
            },
        }
    }

    /// Whether it is text that logs and exports write in place of a number that they lack.
    pub fn is_missing_marker(&self) -> bool {
        const MARKERS: [&str; 7] = ["", "-", "NA", "N/A", "#N/A", "NaN", "null"];
        let Self::Text(text) = self else { return false };
        let text = text.trim_ascii();
        text.len() <= 4 && MARKERS.iter().any(|marker| marker.eq_ignore_ascii_case(text))
    }

    #[inline]
    pub fn spelled_number(&self) -> Option<Number> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Text(text) => {
                let text = text.trim_ascii();
                let may_be = matches!(text.as_bytes(), [b'+' | b'-' | b'.' | b'0'..=b'9', ..]);
                may_be.then(|| Number::parse(text))?
            }
            _ => None,
        }
    }

    /// `None` for NULL. The texts `true` and `false` count, in any letter case.
    #[inline]
    pub fn to_bool(&self) -> Result<Option<bool>, BadValue> {
        match self {
            Self::Bool(truth) => Ok(Some(*truth)),
            Self::Null => Ok(None),
            _ => self.spelled_bool().map(Some).ok_or_else(|| BadValue::expected("a boolean", self)),
        }
    }

    pub fn spelled_bool(&self) -> Option<bool> {
        match self {
            Self::Bool(truth) => Some(*truth),
            Self::Text(text) if text.trim_ascii().eq_ignore_ascii_case("true") => Some(true),
            Self::Text(text) if text.trim_ascii().eq_ignore_ascii_case("false") => Some(false),
            _ => None,
        }
    }

    /// As [`Self::to_instant`], to the millisecond.
    #[inline]
    pub fn to_time(&self, format: &TimeFormat) -> Result<Timestamp, BadTime> {
        self.to_instant(format).map(Instant::timestamp)
    }

    #[inline]
    pub fn to_instant(&self, format: &TimeFormat) -> Result<Instant, BadTime> {
        if let Self::Number(number) = self
            && let Some(time) = number.plain_integer().and_then(|count| format.read_millis(count))
        {
            return Ok(time.into());
        }
        self.read_time(format)
    }

    fn read_time(&self, format: &TimeFormat) -> Result<Instant, BadTime> {
        let count = |number: Number| {
            // A double with no decimal form is huge, or so small that only its sign matters.
            let (units, scale) =
                number.decimal().unwrap_or(((number.to_f64() * 1e9).floor() as i128, 9));
            format.read_number(units, scale)
        };
        match self {
            Self::Time(time) => Ok(*time),
            Self::Null => Err(BadTime::Missing),
            Self::Bool(_) | Self::Json(_) => Err(BadTime::WrongType),
            Self::Number(number) if format.counts_from_epoch() => count(*number),
            Self::Number(number) => format.read_text(&number.to_string()),
            Self::Text(text) => {
                let is_date = text.as_bytes().get(7) == Some(&b'-') && text.as_bytes()[4] == b'-';
                let may_count = format.counts_from_epoch() && !is_date;
                match may_count.then(|| self.spelled_number()).flatten() {
                    Some(number) => count(number),
                    None => format.read_text(text),
                }
            }
        }
    }

    /// The time that an operator or function takes this for: as `auto` reads it, in UTC.
    pub fn to_timestamp(&self) -> Result<Option<Instant>, BadValue> {
        match self.to_instant(TimeFormat::auto()) {
            Ok(time) => Ok(Some(time)),
            Err(BadTime::Missing) => Ok(None),
            Err(_) => Err(BadValue::expected("a timestamp", self)),
        }
    }

    /// Text as it is, and anything else as it prints. `None` for NULL.
    pub fn into_text(self) -> Option<Cow<'a, str>> {
        Some(match self {
            Self::Null => return None,
            Self::Text(text) => text,
            Self::Bool(truth) => if truth { "true" } else { "false" }.into(),
            Self::Number(number) => number.to_string().into(),
            Self::Time(time) => time.to_string().into(),
            Self::Json(_) => self.to_json().into(),
        })
    }

    /// Compact, on one line.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.extend_from_slice(b"null"),
            Self::Bool(true) => out.extend_from_slice(b"true"),
            Self::Bool(false) => out.extend_from_slice(b"false"),
            Self::Number(number) => number.write(out),
            Self::Text(text) => json::write_string(text, out),
            Self::Time(time) => {
                out.push(b'"');
                time.write_rfc3339(out);
                out.push(b'"');
            }
            Self::Json(text) => json::write_compact(text, out),
        }
    }

    pub fn to_json(&self) -> String {
        let mut out = Vec::new();
        self.write_json(&mut out);
        String::from_utf8(out).unwrap_or_default()
    }

    /// The start of the value as JSON, for a message.
    pub fn excerpt(&self) -> String {
        const LONGEST: usize = 60;
        let mut text = self.to_json();
        if text.len() > LONGEST {
            text.truncate(text.floor_char_boundary(LONGEST));
            text.push('…');
        }
        text
    }
}

impl From<Timestamp> for Value<'_> {
    #[inline]
    fn from(time: Timestamp) -> Self {
        Self::Time(time.into())
    }
}

impl From<i64> for Value<'_> {
    #[inline]
    fn from(integer: i64) -> Self {
        Self::Number(integer.into())
    }
}
