//! Times to and from text and counts, with the Java patterns that Flink uses.

use jiff::fmt::strtime;
use jiff::{SignedDuration, civil};

use super::text::owned;
use super::{Arguments, Function, Outcome, Prepared, prepared, staged};
use crate::expr::{BadValue, DataType, Value};
use crate::time::{Instant, Spelling, TimeFormat, Timestamp, Zone};

const LONGEST_PATTERN: usize = 256;

pub(super) const FUNCTIONS: &[Function] = &[
    staged("TO_TIMESTAMP", (1, 2), 1..2, |call| reader(call, |time| Ok(Value::Time(time)))),
    staged("TO_DATE", (1, 2), 1..2, |call| {
        reader(call, |time| Value::Time(time).cast(&DataType::Date))
    }),
    staged("UNIX_TIMESTAMP", (1, 2), 1..2, |call| {
        reader(call, |time| Ok(time.timestamp().millis().div_euclid(1000).into()))
    }),
    staged("TO_TIMESTAMP_LTZ", (1, 2), 1..2, |call| {
        let format = format(match call.integer_or(1, 3)? {
            0 => "epoch_s",
            3 => "epoch_ms",
            6 => "epoch_us",
            9 => "epoch_ns",
            _ => return Err(BadValue::new("the precision must be 0 (seconds), 3, 6 or 9")),
        })?;
        prepared(move |call| read(call.get(0), &format).map(Value::Time))
    }),
    staged("DATE_FORMAT", (2, 2), 1..2, |call| writer(&call.text(1), TimeFormat::auto().clone())),
    staged("FROM_UNIXTIME", (1, 2), 1..2, |call| {
        let pattern = call.take(1).into_text().unwrap_or("yyyy-MM-dd HH:mm:ss".into());
        writer(&pattern, format("epoch_s")?)
    }),
];

fn format(name: &str) -> Result<TimeFormat, BadValue> {
    TimeFormat::new(name, Zone::utc()).map_err(BadValue::new)
}

fn read(value: &Value<'_>, format: &TimeFormat) -> Result<Instant, BadValue> {
    value.to_instant(format).map_err(|_| {
        if matches!(format.spelling(), Spelling::Epoch(_)) && value.is_missing_marker() {
            return BadValue::missing_number();
        }
        let found = value.excerpt();
        BadValue::new(format_args!(
            "{found} is not a time in this format; correct one or the other"
        ))
    })
}

fn reader(
    call: &mut Arguments<'_>,
    give: fn(Instant) -> Outcome<'static>,
) -> Result<Prepared, BadValue> {
    let format = match call.take(1).into_text() {
        Some(pattern) => to_strftime(&pattern, true)?,
        None => "auto".to_owned(),
    };
    let format = TimeFormat::new(&format, call.zone().clone()).map_err(BadValue::new)?;
    prepared(move |call| give(read(call.get(0), &format)?))
}

fn writer(pattern: &str, input: TimeFormat) -> Result<Prepared, BadValue> {
    let pattern = to_strftime(pattern, false)?;
    let write = move |time: Instant| {
        let millis = time.timestamp().clamp(Timestamp::MIN, Timestamp::MAX).millis();
        let since_1970 =
            SignedDuration::from_millis(millis) + SignedDuration::from_nanos(time.nanos().into());
        let shown = civil::date(1970, 1, 1).at(0, 0, 0, 0).saturating_add(since_1970);
        let mut parts = strtime::BrokenDownTime::from(shown);
        parts.set_offset(Some(jiff::tz::Offset::UTC));
        parts.to_string(&pattern).map_err(BadValue::new)
    };
    write(Timestamp::EPOCH.into())?;
    prepared(move |call| owned(write(read(call.get(0), &input)?)?))
}

/// Translates a Java pattern. One with `%` in it is strftime already.
fn to_strftime(pattern: &str, is_for_reading: bool) -> Result<String, BadValue> {
    if pattern.len() > LONGEST_PATTERN {
        return Err(BadValue::new(format_args!("keep the pattern within {LONGEST_PATTERN} bytes")));
    } else if pattern.contains('%') {
        return Ok(pattern.into());
    }
    let (mut out, mut is_quoted) = (String::new(), false);
    let mut characters = pattern.chars().peekable();
    while let Some(letter) = characters.next() {
        match letter {
            '\'' if characters.next_if_eq(&'\'').is_some() => out.push('\''),
            '\'' => is_quoted = !is_quoted,
            _ if is_quoted || !letter.is_ascii_alphabetic() => out.push(letter),
            _ => {
                let count = 1 + std::iter::from_fn(|| characters.next_if_eq(&letter)).count();
                out += directive(letter, count, is_for_reading).ok_or_else(|| {
                    let letters = letter.to_string().repeat(count);
                    BadValue::new(format_args!(
                        "`{letters}` is not known in a time pattern; use y M d D E H h m s S a X Z, \
                         and put other letters in quotes"
                    ))
                })?;
            }
        }
    }
    Ok(out)
}

fn directive(letter: char, count: usize, is_for_reading: bool) -> Option<&'static str> {
    const FRACTIONS: [&str; 9] = ["%1f", "%2f", "%3f", "%4f", "%5f", "%6f", "%7f", "%8f", "%9f"];
    let by_count = |choices: &[&'static str]| choices.get(count - 1).copied();
    match letter {
        'y' | 'u' => by_count(&["%Y", "%y", "%Y", "%Y"]),
        'M' => by_count(&["%-m", "%m", "%b", "%B"]),
        'd' => by_count(&["%-d", "%d"]),
        'D' => by_count(&["%-j", "%02j", "%j"]),
        'E' => by_count(&["%a", "%a", "%a", "%A"]),
        'H' => by_count(&["%-H", "%H"]),
        'h' => by_count(&["%-I", "%I"]),
        'm' => by_count(&["%-M", "%M"]),
        's' => by_count(&["%-S", "%S"]),
        'S' => by_count(&FRACTIONS),
        'a' => by_count(&["%p"]),
        'Z' => by_count(&["%z", "%z", "%z"]),
        'X' if is_for_reading => by_count(&["%:::z", "%z", "%:z"]),
        'X' => by_count(&["Z", "Z", "Z"]),
        _ => None,
    }
}
