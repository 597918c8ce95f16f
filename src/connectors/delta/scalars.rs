//! Times, decimals and partition values as text. A table's times are in microseconds, and the
//! engine's in milliseconds.

use serde::Serialize;

use super::schema::Type;
use crate::expr::{BadValue, Value, json};
use crate::time::Timestamp;
use crate::time::calendar::MILLIS_PER_DAY;

const OUT_OF_RANGE: &str = "the time is outside the years 1 to 9999";

/// RFC 3339, with microseconds if there are any. One with no zone has no `Z`.
pub fn write_time(micros: i128, has_zone: bool, out: &mut Vec<u8>) -> Result<(), String> {
    let micros = i64::try_from(micros).map_err(|_| OUT_OF_RANGE)?;
    let time = Timestamp::checked(micros.div_euclid(1000)).ok_or(OUT_OF_RANGE)?;
    out.push(b'"');
    time.write_rfc3339(out);
    out.pop();
    let rest = micros.rem_euclid(1000);
    if rest != 0 {
        out.extend([rest / 100, rest / 10 % 10, rest % 10].map(|digit| b'0' + digit as u8));
    }
    out.extend_from_slice(if has_zone { b"Z\"".as_slice() } else { b"\"" });
    Ok(())
}

pub fn write_date(days: i32, out: &mut Vec<u8>) -> Result<(), String> {
    let time = Timestamp::checked(i64::from(days) * MILLIS_PER_DAY).ok_or(OUT_OF_RANGE)?;
    out.push(b'"');
    time.write_rfc3339(out);
    out.truncate(out.len() - "T00:00:00.000Z".len());
    out.push(b'"');
    Ok(())
}

pub fn write_decimal(units: i128, scale: usize, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(units.unsigned_abs()).as_bytes();
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(scale));
    out.extend((units < 0).then_some(b'-'));
    out.extend_from_slice(if whole.is_empty() { b"0".as_slice() } else { whole });
    out.extend((scale > 0).then_some(b'.'));
    out.extend(std::iter::repeat_n(b'0', scale - fraction.len()));
    out.extend_from_slice(fraction);
}

/// What JSON has no number for becomes text.
pub fn write_float<T>(float: T, out: &mut Vec<u8>) -> Result<(), String>
where
    T: Copy + Into<f64> + Serialize,
{
    let name = match float.into() {
        f64::INFINITY => "Infinity",
        f64::NEG_INFINITY => "-Infinity",
        double if double.is_nan() => "NaN",
        _ => return serde_json::to_writer(out, &float).map_err(|error| error.to_string()),
    };
    json::write_string(name, out);
    Ok(())
}

/// A long number stays text, as the engine would round one of 38 digits to a double.
pub fn read_value(raw: &str) -> Value<'_> {
    match Value::from_json(raw) {
        Value::Number(_) if raw.len() > 18 => Value::Text(raw.into()),
        value => value,
    }
}

/// The units of a number with no exponent, with a half rounded away from zero.
pub fn read_decimal(text: &str, scale: usize) -> Option<i128> {
    let (sign, digits) = text.strip_prefix('-').map_or((1, text), |digits| (-1, digits));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    if whole.is_empty() || !whole.bytes().chain(fraction.bytes()).all(|it| it.is_ascii_digit()) {
        return None;
    }
    let units: i128 = format!("{whole}{fraction:0<scale$.scale$}").parse().ok()?;
    let rounds_up = fraction.as_bytes().get(scale).is_some_and(|digit| *digit >= b'5');
    Some(sign * units.checked_add(rounds_up.into())?)
}

/// Without its advice, which is for the author of a query.
pub fn complaint(error: BadValue) -> String {
    let text = error.to_string();
    text.rsplit_once("; ").map_or(&*text, |(cause, _)| cause).to_owned()
}

pub fn read_micros(value: &Value<'_>) -> Result<i64, String> {
    let time = value.to_timestamp().map_err(complaint)?.ok_or("it is null")?;
    Ok(time.epoch_nanos().div_euclid(1000) as i64)
}

/// The JSON of a partition value, which the log holds as text. `None` if it is not of the type.
pub fn partition_value(text: &str, kind: &Type) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    let micros = || read_micros(&Value::Text(text.into())).ok().filter(|_| text.contains('-'));
    match kind {
        _ if text.is_empty() => out.extend_from_slice(b"null"),
        Type::String => json::write_string(text, &mut out),
        Type::Boolean => out = text.parse::<bool>().ok()?.to_string().into(),
        Type::Byte | Type::Short | Type::Integer | Type::Long => {
            out = text.parse::<i64>().ok()?.to_string().into();
        }
        Type::Float => write_float(text.parse::<f32>().ok()?, &mut out).ok()?,
        Type::Double => write_float(text.parse::<f64>().ok()?, &mut out).ok()?,
        Type::Decimal { .. } => {
            out = text.parse::<serde_json::Number>().ok().map(|_| text)?.into();
        }
        Type::Date => {
            write_date(micros()?.div_euclid(MILLIS_PER_DAY * 1000) as i32, &mut out).ok()?;
        }
        Type::Timestamp => write_time(micros()?.into(), true, &mut out).ok()?,
        Type::TimestampNtz => write_time(micros()?.into(), false, &mut out).ok()?,
        // Writers do not agree on how a binary one is spelled.
        Type::Binary | Type::Array(_) | Type::Map { .. } | Type::Struct(_) => return None,
    }
    Some(out)
}
