//! What the operators do to values. Each gives NULL for a NULL operand.

use std::borrow::Cow;
use std::cmp::Ordering;

use serde::{Deserialize, Serialize};

use super::{BadValue, Collation, Number, Value, json};
use crate::time::{Duration, Instant, Length, TimeFormat, Timestamp, calendar};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    /// The one that says the same with its operands swapped.
    pub fn mirrored(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::LessOrEqual => Self::GreaterOrEqual,
            Self::Greater => Self::Less,
            Self::GreaterOrEqual => Self::LessOrEqual,
            Self::Equal | Self::NotEqual => self,
        }
    }

    /// Values that cannot be read as one type are unequal, and have no order.
    #[inline]
    pub fn apply(self, left: &Value<'_>, right: &Value<'_>) -> Result<Option<bool>, BadValue> {
        self.apply_in(&Collation::Natural, left, right)
    }

    #[inline]
    pub fn apply_in(
        self,
        collation: &Collation,
        left: &Value<'_>,
        right: &Value<'_>,
    ) -> Result<Option<bool>, BadValue> {
        if left.is_null() || right.is_null() {
            return Ok(None);
        }
        let order = match (collation, left, right) {
            (Collation::Time(_), ..) => {
                compare(&collation.read(left.borrowed()), &collation.read(right.borrowed()))
            }
            (Collation::Natural, Value::Text(_), Value::Text(_)) if self.orders() => {
                match (left.spelled_number(), right.spelled_number()) {
                    (Some(left), Some(right)) => Some(left.cmp(&right)),
                    _ if lacks_number(left, right) => None,
                    _ => compare(left, right),
                }
            }
            _ => compare(left, right),
        };
        Ok(Some(match (self, order) {
            (_, Some(order)) => self.holds(order),
            (Self::Equal, None) => false,
            (Self::NotEqual, None) => true,
            (_, None) if lacks_number(left, right) => return Ok(None),
            (_, None) => return Err(unordered(left, right)),
        }))
    }

    /// Of values in this order.
    #[inline]
    pub fn holds(self, order: Ordering) -> bool {
        match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::LessOrEqual => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::GreaterOrEqual => order.is_ge(),
        }
    }

    /// Whether it asks for more than equality.
    #[inline]
    pub fn orders(self) -> bool {
        !matches!(self, Self::Equal | Self::NotEqual)
    }
}

/// Whether one is a missing marker, and the other a number or a timestamp.
fn lacks_number(left: &Value<'_>, right: &Value<'_>) -> bool {
    let counts =
        |value: &Value| matches!(value, Value::Time(_)) || value.spelled_number().is_some();
    (left.is_missing_marker() && counts(right)) || (right.is_missing_marker() && counts(left))
}

/// Text takes the type of the other side, and a number next to a timestamp is a time.
#[inline]
fn compare(left: &Value<'_>, right: &Value<'_>) -> Option<Ordering> {
    let time = |value: &Value<'_>| value.to_instant(TimeFormat::auto()).ok();
    Some(match (left, right) {
        (Value::Number(left), Value::Number(right)) => left.cmp(right),
        (Value::Text(left), Value::Text(right)) => left.cmp(right),
        (Value::Time(left), Value::Time(right)) => left.cmp(right),
        (Value::Json(_), Value::Json(_)) => left.sort_cmp(right),
        (Value::Time(_), _) | (_, Value::Time(_)) => time(left)?.cmp(&time(right)?),
        (Value::Bool(_), _) | (_, Value::Bool(_)) => {
            left.spelled_bool()?.cmp(&right.spelled_bool()?)
        }
        _ => left.spelled_number()?.cmp(&right.spelled_number()?),
    })
}

#[cold]
fn unordered(left: &Value<'_>, right: &Value<'_>) -> BadValue {
    BadValue::new(format_args!(
        "{} cannot be compared with {}; correct the event, or use TRY_CAST to read it as NULL",
        left.excerpt(),
        right.excerpt()
    ))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Arithmetic {
    pub fn apply(self, left: &Value<'_>, right: &Value<'_>) -> Result<Value<'static>, BadValue> {
        if matches!(left, Value::Time(_)) || matches!(right, Value::Time(_)) {
            return Err(BadValue::new(
                "a timestamp is not a number; add an INTERVAL to it, or use TIMESTAMPDIFF",
            ));
        }
        let (Some(left), Some(right)) = (left.to_number()?, right.to_number()?) else {
            return Ok(Value::Null);
        };
        let result = match self {
            Self::Add => left.checked_add(right),
            Self::Subtract => left.checked_sub(right),
            Self::Multiply => left.checked_mul(right),
            Self::Divide | Self::Remainder if right == Number::ZERO => return Ok(Value::Null),
            Self::Divide => left.checked_div(right),
            Self::Remainder => left.checked_rem(right),
        };
        result.map(Value::Number).ok_or_else(BadValue::overflow)
    }
}

/// A signed `INTERVAL`. Months follow the calendar in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shift {
    Fixed(Duration),
    Months(i64),
}

impl Shift {
    pub fn times(self, factor: i64) -> Self {
        match self {
            Self::Fixed(by) => {
                Self::Fixed(Duration::from_millis(by.millis().saturating_mul(factor)))
            }
            Self::Months(months) => Self::Months(months.saturating_mul(factor)),
        }
    }

    pub fn apply(self, time: &Value<'_>) -> Result<Value<'static>, BadValue> {
        let Some(time) = time.to_timestamp()? else { return Ok(Value::Null) };
        let millis = match self {
            Self::Fixed(by) => (time.timestamp() + by).millis(),
            Self::Months(months) => calendar::add_months(time.timestamp().millis(), months),
        };
        Ok(Value::Time(Instant::new(in_range(millis)?, time.nanos())))
    }
}

impl From<Length> for Shift {
    fn from(length: Length) -> Self {
        match length {
            Length::Months(months) => Self::Months(months.into()),
            _ => Self::Fixed(length.fixed().unwrap_or_default()),
        }
    }
}

pub(super) fn time_in_range(millis: i64) -> Result<Value<'static>, BadValue> {
    in_range(millis).map(Value::from)
}

fn in_range(millis: i64) -> Result<Timestamp, BadValue> {
    Timestamp::checked(millis).ok_or_else(|| {
        BadValue::new("the resulting time is outside years 1 to 9999; check the units")
    })
}

/// An object's member by name, or an array's element counted from 1. NULL if there is none.
pub(super) fn member<'a>(container: Value<'a>, key: &Value<'_>) -> Value<'a> {
    fn find<'a>(text: &'a str, key: &Value<'_>) -> Option<Value<'a>> {
        let raw = if text.starts_with('[') {
            let position = usize::try_from(key.spelled_number()?.to_i64()?).ok()?;
            json::elements(text).nth(position.checked_sub(1)?)
        } else {
            json::member(text, &key.borrowed().into_text()?)
        };
        raw.map(Value::from_json)
    }
    part_of(container, |text| find(text, key))
}

/// The value at a path of names, where a member's own name may hold some of the dots.
pub(super) fn at_path<'a>(container: Value<'a>, names: &[&str]) -> Value<'a> {
    part_of(container, |text| json::at_path(text, names).map(Value::from_json))
}

fn part_of<'a>(container: Value<'a>, find: impl Fn(&str) -> Option<Value<'_>>) -> Value<'a> {
    match container {
        Value::Json(Cow::Borrowed(text)) => find(text).unwrap_or_default(),
        Value::Json(Cow::Owned(text)) => find(&text).unwrap_or_default().into_owned(),
        _ => Value::Null,
    }
}
