//! The types that SQL can name, and `CAST` to each.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::number::Rounding;
use super::{BadValue, Number, Value, ValueType};
use crate::time::Duration;
use crate::time::calendar::MILLIS_PER_DAY;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DataType {
    Boolean,
    TinyInt,
    SmallInt,
    Int,
    BigInt,
    Decimal {
        precision: u8,
        scale: u8,
    },
    Double,
    Text,
    /// A timestamp at midnight UTC.
    Date,
    Timestamp,
    /// Any JSON array. Its elements are not checked.
    Array,
    /// Any JSON object: SQL's `MAP` and `ROW`. Its members are not checked.
    Object,
}

impl<'a> Value<'a> {
    /// Whether a cast plainly leaves it as it is. `false` says nothing.
    #[inline]
    pub fn is_already(&self, to: &DataType) -> bool {
        match (to, self) {
            (_, Self::Null)
            | (DataType::Boolean, Self::Bool(_))
            | (DataType::Text, Self::Text(_))
            | (DataType::Timestamp, Self::Time(_)) => true,
            (DataType::BigInt, Self::Number(number)) => number.plain_integer().is_some(),
            (DataType::Array, Self::Json(text)) => text.starts_with('['),
            (DataType::Object, Self::Json(text)) => text.starts_with('{'),
            _ => false,
        }
    }

    /// NULL stays NULL, and a missing marker is NULL as a number. A cast to an integer drops the fraction, and one to a decimal rounds.
    pub fn cast(self, to: &DataType) -> Result<Self, BadValue> {
        let cast = match (to, &self) {
            _ if self.is_already(to) => return Ok(self),
            (DataType::Array | DataType::Object, _) => None,
            (DataType::Text, _) => {
                return Ok(Self::Text(self.into_text().unwrap_or(Cow::Borrowed(""))));
            }
            (DataType::Boolean, _) => {
                let nonzero = || self.spelled_number().map(|number| number != Number::ZERO);
                self.spelled_bool().or_else(|| self.yes_or_no()).or_else(nonzero).map(Self::Bool)
            }
            (DataType::Timestamp, _) => self.to_timestamp()?.map(Self::Time),
            (DataType::Date, _) => {
                let day = Duration::from_millis(MILLIS_PER_DAY);
                self.to_timestamp()?.map(|time| time.timestamp().floor(day).into())
            }
            (_, Self::Time(_)) => {
                return Err(BadValue::new(
                    "a timestamp is not a number; use UNIX_TIMESTAMP or UNIX_MILLIS",
                ));
            }
            (_, Self::Bool(truth)) => to.fit(i64::from(*truth).into()).map(Self::Number),
            _ if self.is_missing_marker() => Some(Self::Null),
            _ => self.spelled_number().and_then(|number| to.fit(number)).map(Self::Number),
        };
        cast.ok_or_else(|| BadValue::expected(format_args!("a valid {to}"), &self))
    }

    /// The other words that Flink casts to a boolean.
    fn yes_or_no(&self) -> Option<bool> {
        const WORDS: [(&str, bool); 6] =
            [("t", true), ("y", true), ("yes", true), ("f", false), ("n", false), ("no", false)];
        let Self::Text(text) = self else { return None };
        let known = WORDS.iter().find(|(word, _)| text.trim_ascii().eq_ignore_ascii_case(word));
        known.map(|(_, truth)| *truth)
    }
}

impl DataType {
    pub fn value_type(&self) -> ValueType {
        match self {
            Self::Boolean => ValueType::Boolean,
            Self::TinyInt
            | Self::SmallInt
            | Self::Int
            | Self::BigInt
            | Self::Decimal { .. }
            | Self::Double => ValueType::Number,
            Self::Text => ValueType::Text,
            Self::Date | Self::Timestamp => ValueType::Timestamp,
            Self::Array => ValueType::Array,
            Self::Object => ValueType::Object,
        }
    }

    /// The number as this type holds it, or `None` if it is out of range.
    fn fit(&self, number: Number) -> Option<Number> {
        let integer = |most: i64| {
            let whole = number.to_i64().or_else(|| number.round(0, Rounding::TowardZero)?.to_i64());
            whole.filter(|whole| (-most - 1..=most).contains(whole)).map(Number::from)
        };
        match *self {
            Self::TinyInt => integer(i8::MAX.into()),
            Self::SmallInt => integer(i16::MAX.into()),
            Self::Int => integer(i32::MAX.into()),
            Self::BigInt => integer(i64::MAX),
            Self::Double => Number::from_f64(number.to_f64()),
            Self::Decimal { precision, scale } => {
                let rounded = number.round(scale.into(), Rounding::Nearest)?;
                let (units, own_scale) = rounded.exact()?;
                let digits = u32::from(precision.saturating_sub(scale)) + u32::from(own_scale);
                (units.abs() < 10i128.saturating_pow(digits)).then_some(rounded)
            }
            _ => None,
        }
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Boolean => "BOOLEAN",
            Self::TinyInt => "TINYINT",
            Self::SmallInt => "SMALLINT",
            Self::Int => "INT",
            Self::BigInt => "BIGINT",
            Self::Decimal { precision, scale } => {
                return write!(out, "DECIMAL({precision}, {scale})");
            }
            Self::Double => "DOUBLE",
            Self::Text => "STRING",
            Self::Date => "DATE",
            Self::Timestamp => "TIMESTAMP",
            Self::Array => "ARRAY",
            Self::Object => "MAP",
        })
    }
}
