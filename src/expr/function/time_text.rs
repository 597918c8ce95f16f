//! Times to and from text and counts, with the Java patterns that Flink uses.

use std::slice;

use jiff::fmt::strtime;
use jiff::{SignedDuration, civil};

use super::text::owned;
use super::time_digits::Digits;
use super::{ANY_NUMBER, Arguments, Asked, Function, Prepared, Reads, Returns, prepared, staged};
use crate::expr::{BadValue, DataType, Expr, Value, json};
use crate::time::calendar::MILLIS_PER_DAY;
use crate::time::java::{self, Dialect};
use crate::time::strftime::{LONGEST_PATTERN, unknown_directive};
use crate::time::{BadTime, Instant, Spelling, TimeFormat, Timestamp, Zone};

/// The functions whose second argument is a time pattern.
pub const WITH_PATTERNS: [&str; 5] =
    ["TO_TIMESTAMP", "TO_DATE", "UNIX_TIMESTAMP", "DATE_FORMAT", "FROM_UNIXTIME"];

/// What Flink's TO_TIMESTAMP reads whatever its pattern.
const SQL_PATTERNS: [&str; 2] = ["%Y-%m-%d %T%.f", "%Y-%m-%d"];

pub(super) const FUNCTIONS: &[Function] = &[
    staged("TO_TIMESTAMP", (1, 2), Returns::Timestamp, 1..2, |call| {
        timestamp_reader(formats(call, Dialect::DateTimeFormatter)?)
    })
    .reading(Reads::TimeOrPattern(Asked::Instant)),
    staged("TO_DATE", (1, 2), Returns::Date, 1..2, |call| {
        let formats = formats(call, Dialect::SimpleDateFormat)?;
        prepared(move |call| {
            let mut time = read_or_null(call.get(0), &formats)?;
            if let (None, Value::Text(text)) = (time, call.get(0)) {
                time = read_or_null(&Value::Text(before_time_of_day(text).into()), &formats)?;
            }
            time.map_or(Value::Null, Value::Time).cast(&DataType::Date)
        })
    })
    .reading(Reads::TimeOrPattern(Asked::Calendar)),
    staged("UNIX_TIMESTAMP", (1, 2), Returns::Number, 1..2, |call| {
        let formats = formats(call, Dialect::SimpleDateFormat)?;
        prepared(move |call| {
            Ok(read(call.get(0), &formats)?.timestamp().millis().div_euclid(1000).into())
        })
    })
    .reading(Reads::TimeOrPattern(Asked::Instant)),
    staged("TO_TIMESTAMP_LTZ", (1, 2), Returns::Timestamp, 1..2, |call| {
        let format = format(match call.integer_or(1, 3)? {
            0 => "epoch_s",
            3 => "epoch_ms",
            6 => "epoch_us",
            9 => "epoch_ns",
            _ => return Err(BadValue::new("the precision must be 0 (seconds), 3, 6 or 9")),
        })?;
        prepared(move |call| match call.get(0).to_instant(&format) {
            Err(BadTime::OutOfRange) => Ok(Value::Null),
            Err(_) if !call.has(1) && !call.get(0).is_missing_marker() => {
                read(call.get(0), slice::from_ref(TimeFormat::auto())).map(Value::Time)
            }
            _ => read(call.get(0), slice::from_ref(&format)).map(Value::Time),
        })
    }),
    staged("TO_TIMESTAMP_LTZ in a zone", (3, 3), Returns::Timestamp, 1..3, |call| {
        let zone = Zone::named(&call.text(2)).map_err(BadValue::new)?;
        let pattern = [Value::Null, call.take(1)].into_iter().collect();
        let mut in_zone = Arguments(pattern, &zone, call.collation());
        let formats = formats(&mut in_zone, Dialect::DateTimeFormatter)?;
        timestamp_reader(formats)
    }),
    staged("DATE_FORMAT", (2, 2), Returns::UtcText, 1..2, |call| {
        writer(&call.text(1), Dialect::DateTimeFormatter, TimeFormat::auto().clone(), call.zone())
    })
    .reading(Reads::Times(0..1, Asked::Calendar)),
    staged("FROM_UNIXTIME", (1, 2), Returns::UtcText, 1..2, |call| {
        let pattern = call.take(1).into_text().unwrap_or("yyyy-MM-dd HH:mm:ss".into());
        writer(&pattern, Dialect::SimpleDateFormat, format("epoch_s")?, call.zone())
    }),
    staged("LATEST TIME", (3, ANY_NUMBER), Returns::Any, 1..ANY_NUMBER, latest_time),
];

impl Expr {
    /// What the clocks of `to` show when those of `from` show this time.
    pub fn moved(self, from: &Zone, to: &Zone) -> Self {
        let name = |zone: &Zone| Self::Literal(Value::Text(zone.name().to_owned().into()));
        Self::call_of("CONVERT_TZ", vec![self, name(from), name(to)], Zone::utc())
    }
}

/// Takes a value, a `time.format` and the names of a path. If no time there can be read, it gives the
/// first value as it is, so that whatever reads that can say what is wrong with it.
fn latest_time(call: &mut Arguments<'_>) -> Result<Prepared, BadValue> {
    let format = TimeFormat::new(&call.text(1), call.zone().clone()).map_err(BadValue::new)?;
    let path = Vec::from_iter((2..call.0.len()).map(|index| call.text(index).into_owned()));
    prepared(move |call| {
        let Value::Json(whole) = call.get(0) else { return Ok(Value::Null) };
        let found = path.iter().fold(vec![&**whole], |found, name| {
            let objects = found.into_iter().flat_map(|raw| json::elements(raw).chain([raw]));
            objects.filter_map(|object| json::member(object, name)).collect()
        });
        let mut values = found.into_iter().map(Value::from_json);
        let latest = values.clone().filter_map(|value| value.to_instant(&format).ok()).max();
        Ok(latest.map(Value::Time).or_else(|| values.next()).unwrap_or_default().into_owned())
    })
}

fn timestamp_reader(formats: Vec<TimeFormat>) -> Result<Prepared, BadValue> {
    prepared(move |call| Ok(read_or_null(call.get(0), &formats)?.map_or(Value::Null, Value::Time)))
}

fn format(name: &str) -> Result<TimeFormat, BadValue> {
    TimeFormat::new(name, Zone::utc()).map_err(BadValue::new)
}

/// `None` for a pattern with `%` in it, which is strftime already.
fn java_pattern(pattern: &str, dialect: Dialect) -> Result<Option<java::Pattern>, BadValue> {
    if pattern.len() > LONGEST_PATTERN {
        return Err(BadValue::new(format_args!("keep the pattern within {LONGEST_PATTERN} bytes")));
    }
    Ok((!pattern.contains('%')).then(|| java::Pattern::new(pattern, dialect)))
}

/// What the call's pattern reads, in the order in which to try it.
fn formats(call: &mut Arguments<'_>, dialect: Dialect) -> Result<Vec<TimeFormat>, BadValue> {
    let zone = call.zone();
    let format = |pattern: &str| TimeFormat::new(pattern, zone.clone()).map_err(BadValue::new);
    let Some(pattern) = call.take(1).into_text() else { return Ok(vec![format("auto")?]) };
    let Some(java) = java_pattern(&pattern, dialect)? else { return Ok(vec![format(&pattern)?]) };
    let mut readings = java.to_readings().map_err(BadValue::new)?;
    if dialect == Dialect::DateTimeFormatter {
        readings.extend(SQL_PATTERNS.map(str::to_owned));
    }
    // Only the whole pattern has to give a date. Without some of its sections, it may not.
    let mut formats = readings.iter().map(|reading| format(reading));
    Ok(formats.next().transpose()?.into_iter().chain(formats.flatten()).collect())
}

fn read(value: &Value<'_>, formats: &[TimeFormat]) -> Result<Instant, BadValue> {
    formats.iter().find_map(|format| value.to_instant(format).ok()).ok_or_else(|| {
        let is_count = |format: &TimeFormat| matches!(format.spelling(), Spelling::Epoch(_));
        if formats.iter().any(is_count) && value.is_missing_marker() {
            return BadValue::missing_number();
        }
        let found = value.excerpt();
        BadValue::new(format_args!(
            "{found} is not a time in this format; correct one or the other"
        ))
    })
}

/// As in Flink, text that does not fit is NULL, so that COALESCE can try another pattern.
fn read_or_null(value: &Value<'_>, formats: &[TimeFormat]) -> Result<Option<Instant>, BadValue> {
    match value {
        Value::Text(_) => Ok(formats.iter().find_map(|format| value.to_instant(format).ok())),
        _ => read(value, formats).map(Some),
    }
}

/// Cuts off a time of day such as ` 8:30` or `T08:30`, and all that follows it.
fn before_time_of_day(text: &str) -> &str {
    let Some((to_hour, _)) = text.split_once(':') else { return text };
    let date = to_hour.trim_end_matches(|last: char| last.is_ascii_digit());
    date.strip_suffix([' ', 'T']).unwrap_or(text)
}

fn writer(
    pattern: &str,
    dialect: Dialect,
    input: TimeFormat,
    zone: &Zone,
) -> Result<Prepared, BadValue> {
    let (pattern, has_week) = match java_pattern(pattern, dialect)? {
        Some(java) => (java.to_writing(zone.is_utc()).map_err(BadValue::new)?, java.has('w')),
        None => (pattern.to_owned(), false),
    };
    let (zone, digits) = (zone.clone(), Digits::new(&pattern));
    let write = move |time: Instant| {
        let utc = time.timestamp().clamp(Timestamp::MIN, Timestamp::MAX);
        let millis = if zone.is_utc() { utc.millis() } else { zone.to_local(utc) };
        if let Some(text) = digits.as_ref().and_then(|digits| digits.write(millis)) {
            return Ok(text);
        }
        let since_1970 =
            SignedDuration::from_millis(millis) + SignedDuration::from_nanos(time.nanos().into());
        let shown = civil::date(1970, 1, 1).at(0, 0, 0, 0).saturating_add(since_1970);
        let mut parts = strtime::BrokenDownTime::from(shown);
        parts.set_offset(
            jiff::tz::Offset::from_seconds(((millis - utc.millis()) / 1000) as i32).ok(),
        );
        let with_week =
            has_week.then(|| java::with_week(&pattern, millis.div_euclid(MILLIS_PER_DAY)));
        parts.to_string(with_week.as_ref().unwrap_or(&pattern)).map_err(|error| {
            let otherwise = || "the pattern has a `%` directive that cannot be written".to_owned();
            BadValue::new(unknown_directive(&error).unwrap_or_else(otherwise))
        })
    };
    write(Timestamp::EPOCH.into())?;
    prepared(move |call| owned(write(read(call.get(0), slice::from_ref(&input))?)?))
}
