//! An expression in Flink SQL with its type, and the conversions that need no CAST here.

use std::fmt;
use std::rc::Rc;

use super::script::Notes;
use super::text::{quote, string};
use super::{Written, refuse, time};
use crate::expr::{Collation, Number, Value, json};
use crate::time::TimeFormat;

/// The places that text keeps when it is read as a number.
const SPELLED_SCALE: u8 = 9;
/// How the SQL that reads it ends.
pub const SPELLED_NUMBER: &str = " AS DECIMAL(38, 9))";
/// With more places, too few of a decimal's 38 digits are left for its whole part.
pub const LARGEST_SCALE: u8 = 18;
/// The sizes of doubles that print with no exponent here. Java has one below 1E-3 and from 1E7.
pub const PLAIN_DOUBLES: &str = "BETWEEN 1E-5 AND 1E15";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Type {
    /// Of NULL alone.
    Null,
    Boolean,
    Integer,
    /// With so many places.
    Decimal(u8),
    Double,
    Text,
    /// Flink's has no zone. It holds what a clock in UTC shows.
    Timestamp,
    Array(Box<Type>),
    Row(Rc<[(String, Type)]>),
}

impl Type {
    pub fn is_number(&self) -> bool {
        matches!(self, Self::Integer | Self::Decimal(_) | Self::Double)
    }

    pub fn is_nested(&self) -> bool {
        matches!(self, Self::Array(_) | Self::Row(_))
    }

    /// The type that holds the values of both, if there is one.
    pub fn with(&self, other: &Self) -> Option<Self> {
        Some(match (self, other) {
            (Self::Null, either) | (either, Self::Null) => either.clone(),
            _ if self == other => self.clone(),
            (Self::Decimal(one), Self::Decimal(other)) => Self::Decimal(*one.max(other)),
            (Self::Integer, wider) | (wider, Self::Integer) if wider.is_number() => wider.clone(),
            _ if self.is_number() && other.is_number() => Self::Double,
            _ => return None,
        })
    }

    /// The type of a column that holds any of `terms`. `user` names it in a refusal.
    pub fn common<'a>(terms: impl IntoIterator<Item = &'a Term>, user: &str) -> Written<Self> {
        let (mut common, mut count) = (Self::Null, 0);
        for Term { kind, .. } in terms {
            let Some(wider) = common.with(kind) else {
                return refuse(format_args!(
                    "{user} cannot give both {common} and {kind}: add a CAST, or declare the columns"
                ));
            };
            (common, count) = (wider, count + 1);
        }
        // Each may get a cast that spells the type out.
        Notes::check_length(common.to_string().len().saturating_mul(count)).map(|()| common)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null | Self::Text => out.write_str("STRING"),
            Self::Boolean => out.write_str("BOOLEAN"),
            Self::Integer => out.write_str("BIGINT"),
            Self::Decimal(scale) => write!(out, "DECIMAL(38, {scale})"),
            Self::Double => out.write_str("DOUBLE"),
            Self::Timestamp => out.write_str("TIMESTAMP(3)"),
            Self::Array(element) => write!(out, "ARRAY<{element}>"),
            Self::Row(members) => {
                let members = members.iter().map(|(name, kind)| format!("{} {kind}", quote(name)));
                write!(out, "ROW<{}>", Vec::from_iter(members).join(", "))
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Term {
    /// It can stand as an operand, with no more brackets.
    pub sql: String,
    pub kind: Type,
    /// Flink gives a literal the narrowest type that holds it, which may not be `kind`.
    pub constant: Option<Value<'static>>,
    /// An excerpt of a stored value that is a time here, and none to the script.
    pub unread_time: Option<Rc<str>>,
    /// How it orders, where it is the first operand of something that compares.
    pub collation: Collation,
}

impl fmt::Display for Term {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.sql)
    }
}

impl Term {
    pub fn new(sql: impl Into<String>, kind: Type) -> Self {
        Self {
            sql: sql.into(),
            kind,
            constant: None,
            unread_time: None,
            collation: Collation::Natural,
        }
    }

    pub fn null() -> Self {
        Self::new("CAST(NULL AS STRING)", Type::Null)
    }

    /// `None` for an array or an object.
    pub fn literal(value: Value<'_>) -> Option<Self> {
        let (sql, kind) = match &value {
            Value::Null => return Some(Self::null()),
            Value::Bool(truth) => (truth.to_string().to_uppercase(), Type::Boolean),
            Value::Number(number) => number_literal(*number),
            Value::Text(text) => (string(text), Type::Text),
            Value::Time(instant) => (time::literal(instant.timestamp()), Type::Timestamp),
            Value::Json(_) => return None,
        };
        Some(Self { constant: Some(value.into_owned()), ..Self::new(sql, kind) })
    }

    /// An object of these members.
    pub fn row(members: &[(String, Self)]) -> Self {
        let values = members.iter().map(|(_, value)| value.typed().sql);
        let kinds = members.iter().map(|(name, value)| (name.clone(), value.kind.clone()));
        let kind = Type::Row(kinds.collect());
        Self::new(format!("CAST(ROW({}) AS {kind})", Vec::from_iter(values).join(", ")), kind)
    }

    /// `None` unless this is an object with that member.
    pub fn member(&self, wanted: &str) -> Option<Self> {
        let Type::Row(members) = &self.kind else { return None };
        let (name, kind) = find_named(members.iter().map(|(name, kind)| (&**name, kind)), wanted)?;
        let of = if self.sql.starts_with('`') { self.sql.clone() } else { format!("({self})") };
        Some(Self::new(format!("{of}.{}", quote(name)), kind.clone()))
    }

    /// With exactly this type in Flink, which must be able to hold its values.
    pub fn widen(&self, kind: &Type) -> Self {
        let sql = match (&self.kind, &self.constant) {
            (Type::Null, _) => format!("CAST(NULL AS {kind})"),
            (own, None) if own == kind => self.sql.clone(),
            _ => format!("CAST({self} AS {kind})"),
        };
        Self::new(sql, kind.clone())
    }

    pub fn typed(&self) -> Self {
        self.widen(&self.kind)
    }

    pub fn to_number(&self) -> Written<Self> {
        let kind = Type::Decimal(SPELLED_SCALE);
        let read = |value: &Value<'_>| value.to_number().ok()?.map(Value::Number);
        match &self.kind {
            own if own.is_number() => Ok(self.clone()),
            Type::Null | Type::Text => {
                Ok(self.read_as(kind.clone(), read, |text| format!("TRY_CAST({text} AS {kind})")))
            }
            _ => self.misused("a number"),
        }
    }

    pub fn to_double(&self) -> Written<Self> {
        match (&self.kind, &self.constant) {
            (Type::Text, None) => {
                // Java would also read `NaN`, `Infinity` and `1d`.
                let digits = format!(r"REGEXP_EXTRACT({self}, '^.*[\d.]\s*$', 0)");
                Ok(Self::new(format!("TRY_CAST({digits} AS DOUBLE)"), Type::Double))
            }
            _ => Ok(self.to_number()?.widen(&Type::Double)),
        }
    }

    pub fn to_boolean(&self) -> Written<Self> {
        let read = |value: &Value<'_>| value.to_bool().ok()?.map(Value::Bool);
        match &self.kind {
            Type::Boolean => Ok(self.clone()),
            Type::Null | Type::Text => Ok(self.read_as(Type::Boolean, read, |text| {
                format!(
                    "CASE LOWER(TRIM({text})) WHEN 'true' THEN TRUE WHEN 'false' THEN FALSE END"
                )
            })),
            _ => self.misused("a condition"),
        }
    }

    /// As the format `auto` reads it.
    pub fn to_timestamp(&self) -> Written<Self> {
        self.check_time_spelling()?;
        if self.constant.is_none() && self.kind != Type::Null {
            return time::read(self, TimeFormat::auto());
        }
        let read = |value: &Value<'_>| value.to_timestamp().ok()?.map(Value::Time);
        Ok(self.read_as(Type::Timestamp, read, str::to_owned))
    }

    /// For a value that is to be read as a time with no pattern.
    pub fn check_time_spelling(&self) -> Written<()> {
        self.unread_time.as_ref().map_or(Ok(()), |text| {
            refuse(format_args!(
                "a time such as {text} in {self} needs a pattern: give TO_TIMESTAMP one"
            ))
        })
    }

    /// As it prints.
    pub fn to_text(&self) -> Written<Self> {
        if let Some(text) = self.constant.clone().and_then(Value::into_text) {
            return Ok(Self::literal(Value::Text(text)).unwrap_or_else(Self::null));
        }
        let cast = format!("CAST({self} AS STRING)");
        let trimmed = |decimal: &str| format!(r"REGEXP_REPLACE({decimal}, '\.?0+$', '')");
        let sql = match &self.kind {
            Type::Null | Type::Text => self.sql.clone(),
            Type::Boolean => format!("LOWER({cast})"),
            Type::Integer | Type::Decimal(0) => cast,
            Type::Decimal(_) => trimmed(&cast),
            Type::Double => {
                let plain =
                    trimmed(&format!("CAST(TRY_CAST({cast} AS DECIMAL(38, 22)) AS STRING)"));
                let other = format!(r"REGEXP_REPLACE({cast}, '\.0$', '')");
                format!("CASE WHEN ABS({self}) {PLAIN_DOUBLES} THEN {plain} ELSE {other} END")
            }
            Type::Timestamp => time::to_rfc3339(&self.sql),
            Type::Array(_) | Type::Row(_) => return self.misused("text"),
        };
        Ok(Self::new(sql, Type::Text))
    }

    /// As JSON holds it, which has no timestamps.
    pub fn to_json(&self) -> Written<Self> {
        if self.kind == Type::Timestamp { self.to_text() } else { Ok(self.clone()) }
    }

    pub fn misused<T>(&self, wanted: &str) -> Written<T> {
        refuse(format_args!("a value of type {} cannot serve as {wanted}", self.kind))
    }

    /// Reads a constant now, and anything else with the SQL that `write` gives.
    fn read_as(
        &self,
        kind: Type,
        read: impl FnOnce(&Value<'_>) -> Option<Value<'static>>,
        write: impl FnOnce(&str) -> String,
    ) -> Self {
        if self.constant.is_none() && self.kind != Type::Null {
            return Self::new(write(&self.sql), kind);
        }
        let known = self.constant.as_ref().and_then(read).and_then(Self::literal);
        known.unwrap_or_else(|| Self::null().widen(&kind))
    }
}

fn number_literal(number: Number) -> (String, Type) {
    let digits = number.to_string();
    let places = digits.split_once('.').map_or(0, |(_, fraction)| fraction.len());
    let is_plain = number.exact().is_some() && !digits.contains(['e', 'E']);
    let (sql, kind) = match u8::try_from(places) {
        _ if is_plain && number.to_i64().is_some() => (digits, Type::Integer),
        Ok(places @ ..=LARGEST_SCALE) if is_plain => match digits.len() {
            ..=18 => (digits, Type::Decimal(places)),
            // The digits of Flink's literals must fit 64 bits.
            _ => (format!("CAST('{digits}' AS DECIMAL(38, {places}))"), Type::Decimal(places)),
        },
        _ => (format!("{:E}", number.to_f64()), Type::Double),
    };
    (if number < Number::ZERO { format!("({sql})") } else { sql }, kind)
}

/// The one with exactly this name, else the only one that has it in another letter case.
pub fn find_named<'a, T>(
    mut named: impl Iterator<Item = (&'a str, T)> + Clone,
    wanted: &str,
) -> Option<(&'a str, T)> {
    let mut alike = named.clone().filter(|(name, _)| json::equal_ignoring_case(name, wanted));
    named
        .find(|(name, _)| *name == wanted)
        .or_else(|| alike.next().filter(|_| alike.next().is_none()))
}

/// With commas between them.
pub fn list<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    joined(items, ", ")
}

pub fn joined<T: fmt::Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(separator)
}
