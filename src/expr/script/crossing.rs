//! SQL's values as JavaScript's, and back. No number is rounded on the way unless its type says so.

use super::{Declared, Script};
use crate::expr::{BadValue, DataType, Number, Value, json};
use crate::time::Timestamp;
use crate::unchecked::javascript::{Token, Tokens};

/// A double holds every integer up to here.
const SAFE_INTEGER: u128 = (1 << 53) - 1;
/// And any decimal of 15 digits prints the same as a double.
const SAFE_UNITS: u128 = 10_u128.pow(15);
/// Below it, JSON is passed as its text.
const DEEPEST: usize = 256;

/// The value is of that type already, if one is given.
pub(super) fn push<'a>(value: Value<'a>, data_type: Option<&DataType>, out: &mut Tokens<'a>) {
    match (value, data_type) {
        (Value::Json(text), _) => push_json(&text, 0, out),
        (Value::Number(number), Some(DataType::BigInt)) => out.push(big_int(number)),
        (Value::Number(number), Some(DataType::Decimal { .. })) => {
            out.push(Token::Decimal(number.to_string().into()));
        }
        (Value::Number(number), Some(_)) => out.push(Token::Number(number.to_f64())),
        (Value::Number(number), None) => out.push(without_loss(number)),
        (Value::Null, _) => out.push(Token::Null),
        (Value::Bool(truth), _) => out.push(Token::Bool(truth)),
        (Value::Text(text), _) => out.push(Token::Text(text)),
        (Value::Time(time), _) => out.push(Token::Date(time.timestamp().millis() as f64)),
    }
}

fn big_int(number: Number) -> Token<'static> {
    number.to_i64().map_or_else(|| Token::LongBigInt(number.to_string().into()), Token::BigInt)
}

fn without_loss(number: Number) -> Token<'static> {
    let double = number.to_f64();
    match number.exact().map(|(units, scale)| (units.unsigned_abs(), scale)) {
        Some((units, 0)) if units > SAFE_INTEGER => big_int(number),
        Some((SAFE_UNITS.., 1..)) if Number::from_f64(double) != Some(number) => {
            Token::Decimal(number.to_string().into())
        }
        _ => Token::Number(double),
    }
}

fn push_json(raw: &str, depth: usize, out: &mut Tokens<'_>) {
    let (head, mut count) = (out.len(), 0);
    match Value::from_json(raw) {
        Value::Json(_) if depth == DEEPEST => out.push(Token::Text(raw.to_owned().into())),
        Value::Json(_) if raw.starts_with('[') => {
            out.push(Token::Null);
            for element in json::elements(raw) {
                push_json(element, depth + 1, out);
                count += 1;
            }
            out[head] = Token::Array(count);
        }
        Value::Json(_) => {
            out.push(Token::Null);
            for (name, member) in json::members(raw) {
                out.push(Token::Text(name.into_owned().into()));
                push_json(member, depth + 1, out);
                count += 1;
            }
            out[head] = Token::Object(count);
        }
        plain => push(plain.into_owned(), None, out),
    }
}

pub(super) fn cast<'a>(value: Value<'a>, to: Option<&DataType>) -> Result<Value<'a>, BadValue> {
    match to {
        Some(to) => value.cast(to),
        None => Ok(value),
    }
}

impl Script {
    /// `values` are of their parameters' types.
    pub(super) fn push_arguments<'a>(
        &self,
        values: impl Iterator<Item = Result<Value<'a>, BadValue>>,
        out: &mut Tokens<'a>,
    ) -> Result<(), BadValue> {
        for (value, Declared { data_type, .. }) in values.zip(&self.parameters) {
            push(value?, data_type.as_ref(), out);
        }
        Ok(())
    }
}

/// Takes what a call gave apart. That is never nested deeper than a realm lets out.
pub(super) struct Reader(smallvec::IntoIter<[Token<'static>; 4]>);

impl Reader {
    pub(super) fn of(tokens: Tokens<'static>) -> Self {
        Self(tokens.into_iter())
    }

    pub(super) fn token(&mut self) -> Token<'static> {
        self.0.next().unwrap_or(Token::Undefined)
    }

    /// The length of the array that comes next.
    pub(super) fn array(&mut self) -> Result<usize, String> {
        match self.token() {
            Token::Array(length) => Ok(length),
            _ => Err("its code returns outside of any function".to_owned()),
        }
    }

    /// All that is left, as a state. It is empty for `undefined` and `null`.
    pub(super) fn state(self) -> Vec<u8> {
        match self.0.as_slice() {
            [] | [Token::Undefined | Token::Null] => Vec::new(),
            tokens => encode(tokens),
        }
    }

    pub(super) fn value(&mut self, to: Option<&DataType>) -> Result<Value<'static>, String> {
        let number = |digits: &str| Number::parse(digits).ok_or("it gives too large a number");
        /// What a few operations on doubles can be off by, as a share.
        const ROUNDING_ERROR: f64 = 16.0 * f64::EPSILON;
        use DataType::{BigInt, Int, SmallInt, TinyInt};
        let is_whole_type = matches!(to, Some(TinyInt | SmallInt | Int | BigInt));
        let value = match self.token() {
            Token::Undefined | Token::Null => Value::Null,
            Token::Bool(truth) => Value::Bool(truth),
            Token::Text(text) => Value::Text(text),
            Token::BigInt(integer) => integer.into(),
            Token::LongBigInt(digits) | Token::Decimal(digits) => Value::Number(number(&digits)?),
            Token::Number(double)
                if double.fract() == 0.0 && double.abs() <= SAFE_INTEGER as f64 =>
            {
                (double as i64).into()
            }
            // A cast would cut 19.99 * 100, which is just under 1999, to 1998.
            Token::Number(double) if is_whole_type && double.fract().abs() > 0.0 => {
                if (double - double.round()).abs() > double.abs() * ROUNDING_ERROR {
                    return Err(format!(
                        "it gives {double}, which is not whole: use Math.round or Math.trunc"
                    ));
                }
                (double.round() as i64).into()
            }
            Token::Number(double) => match Number::from_f64(double) {
                // As a number in an event is the decimal that it spells.
                Some(number) if to.is_none() => Value::Number(number.canonical()),
                Some(number) => Value::Number(number),
                None => return Err(not_finite(double)),
            },
            Token::Date(millis) => time(millis)?.into(),
            Token::Array(count) | Token::Set(count) => self.json(*b"[]", count)?,
            Token::Object(count) | Token::Map(count) => self.json(*b"{}", count)?,
        };
        match to {
            Some(to) if !value.is_already(to) => (value.borrowed().cast(to).map(Value::into_owned))
                .map_err(|_| format!("it gives {}, which is not a valid {to}", value.excerpt())),
            _ => Ok(value),
        }
    }

    fn json(&mut self, [open, close]: [u8; 2], count: usize) -> Result<Value<'static>, String> {
        let mut out = vec![open];
        for index in 0..count {
            out.extend((index > 0).then_some(b','));
            if open == b'{' {
                let name = self.value(None)?.into_text();
                json::write_string(name.as_deref().unwrap_or("null"), &mut out);
                out.push(b':');
            }
            self.value(None)?.write_json(&mut out);
        }
        out.push(close);
        Ok(Value::Json(String::from_utf8(out).unwrap_or_default().into()))
    }
}

fn not_finite(double: f64) -> String {
    let name = if double.is_nan() { "NaN" } else { "Infinity" };
    format!("it gives {name}; give null for no value")
}

pub(super) fn time(millis: f64) -> Result<Timestamp, String> {
    let time = millis.is_finite().then(|| Timestamp::checked(millis as i64)).flatten();
    time.ok_or_else(|| "it gives a time that is invalid, or outside the years 1 to 9999".to_owned())
}

pub(super) fn encode(tokens: &[Token<'_>]) -> Vec<u8> {
    // Plain values written to memory cannot fail.
    postcard::to_stdvec(tokens).unwrap_or_default()
}

/// A state that is empty, or makes no sense, is `undefined`.
pub(super) fn push_state<'a>(state: &'a [u8], out: &mut Tokens<'a>) {
    match postcard::from_bytes::<Vec<Token<'a>>>(state) {
        Ok(tokens) if !tokens.is_empty() => out.extend(tokens),
        _ => out.push(Token::Undefined),
    }
}
