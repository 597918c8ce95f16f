//! Times in Flink SQL: reading them as `time.format` does, counting in milliseconds, and zones.
//!
//! The script sets its session's zone to UTC, so a TIMESTAMP and a TIMESTAMP_LTZ show the same.

use std::sync::LazyLock;

use regex::Regex;

use super::term::{Term, Type};
use super::text::{LONGEST_INTERVAL, interval, string};
use super::{Written, refuse};
use crate::expr::Value;
use crate::time::java::{self, Dialect, Token};
use crate::time::{Duration, Spelling, TimeFormat, Timestamp, YEAR_2000_MILLIS, Zone};

/// The text that the script reads with no pattern. Its groups are the clock reading and the offset.
pub const ISO_TEXT: &str =
    r"^(\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d:\d\d(?:\.\d{1,3})?)?)\d* ?(Z|UTC|[+-]\d\d(?::?\d\d)?)?$";

/// How the SQL that reads text by a pattern starts.
pub const BY_PATTERN: &str = "CAST(TO_TIMESTAMP(";

/// What the SQL of [`from_local`] holds.
pub const TO_UTC: &str = ", 'UTC'), DATE_FORMAT(";

pub const REPEATED_HOUR: &str =
    "Of a local time that occurs twice, when the clocks go back, Flink always takes the later.";

pub fn literal(time: Timestamp) -> String {
    format!("TIMESTAMP '{}'", time.to_string().replace('T', " ").trim_end_matches('Z'))
}

pub fn to_rfc3339(time: &str) -> String {
    format!("DATE_FORMAT({time}, 'yyyy-MM-dd''T''HH:mm:ss.SSS''Z''')")
}

pub fn to_seconds(time: &str) -> String {
    format!("EXTRACT(EPOCH FROM FLOOR({time} TO SECOND))")
}

pub fn to_millis(time: &str) -> String {
    format!("({} * 1000 + {})", to_seconds(time), millis_of_second(time))
}

pub fn millis_of_second(time: &str) -> String {
    format!("MOD(EXTRACT(MILLISECOND FROM {time}) + 1000, 1000)")
}

pub fn from_millis(millis: &str) -> String {
    format!("CAST(TO_TIMESTAMP_LTZ({millis}, 3) AS TIMESTAMP(3))")
}

pub fn shift(time: &str, by: Duration) -> String {
    let length = Duration::from_millis(by.millis().saturating_abs());
    let sign = if by < Duration::ZERO { '-' } else { '+' };
    match interval(length) {
        _ if by == Duration::ZERO => time.to_owned(),
        Ok(length) => format!("({time} {sign} {length})"),
        Err(_) => from_millis(&format!("{} {sign} {}", to_millis(time), length.millis())),
    }
}

/// Whether [`shift`] keeps to the form in which Flink recognizes the bounds of a join.
pub fn is_plain_shift(by: Duration) -> bool {
    by.millis().saturating_abs() <= LONGEST_INTERVAL.millis()
}

pub fn add_months(time: &str, months: &str) -> String {
    format!("TIMESTAMPADD(MONTH, CAST({months} AS INT), {time})")
}

/// What clocks show in the zone `to` when they show `time` in `from`. Both zones are SQL.
pub fn convert(time: &str, from: &str, to: &str) -> String {
    // CONVERT_TZ takes text, and no fraction of a second.
    let seconds = format!("CONVERT_TZ(DATE_FORMAT({time}, 'yyyy-MM-dd HH:mm:ss'), {from}, {to})");
    format!("TRY_CAST(CONCAT({seconds}, DATE_FORMAT({time}, '.SSS')) AS TIMESTAMP(3))")
}

pub fn to_local(time: &str, zone: &Zone) -> String {
    convert(time, "'UTC'", &string(zone.name()))
}

pub fn from_local(time: &str, zone: &Zone) -> String {
    if zone.is_utc() { time.to_owned() } else { convert(time, &string(zone.name()), "'UTC'") }
}

/// NULL for a value that is no time in this format.
pub fn read(value: &Term, format: &TimeFormat) -> Written<Term> {
    let sql = match (&value.kind, format.spelling()) {
        (Type::Timestamp | Type::Null, _) => return Ok(value.widen(&Type::Timestamp)),
        (Type::Boolean | Type::Array(_) | Type::Row(_), _) => return value.misused("a time"),
        (_, Spelling::Pattern(pattern)) => {
            from_local(&parse(&value.to_text()?.sql, &java_pattern(pattern, true)?), format.zone())
        }
        (_, Spelling::Epoch(exponent)) => from_count(&value.to_number()?, *exponent),
        (_, Spelling::DotnetTicks) => {
            let ticks = value.to_number()?.widen(&Type::Integer);
            from_local(
                &from_millis(&format!("{ticks} / 10000 - {}", -Timestamp::MIN.millis())),
                format.zone(),
            )
        }
        (_, Spelling::SpreadsheetDays) => {
            let millis = format!("ROUND(({} - 25569) * 86400000)", value.to_double()?);
            from_local(&from_millis(&format!("CAST({millis} AS BIGINT)")), format.zone())
        }
        (_, Spelling::Iso8601) => from_iso(&value.to_text()?.sql, format.zone()),
        (Type::Text, Spelling::Auto) => {
            let count = from_any_count(&value.to_number()?);
            format!("COALESCE({}, {count})", from_iso(&value.sql, format.zone()))
        }
        (_, Spelling::Auto) => from_any_count(value),
    };
    Ok(Term::new(sql, Type::Timestamp))
}

/// In `format`, or else as `auto` reads it in the same zone.
pub fn read_loosely(value: &Term, format: &TimeFormat) -> Written<Term> {
    if let Some(known) = &value.constant {
        let time = known.read_instant(format).map(Value::Time).and_then(Term::literal);
        return Ok(time.unwrap_or_else(|| Term::null().widen(&Type::Timestamp)));
    }
    if matches!(format.spelling(), Spelling::Auto | Spelling::Iso8601) {
        value.check_time_spelling()?;
    }
    let own = read(value, format)?;
    if *format.spelling() == Spelling::Auto || value.kind != Type::Text {
        return Ok(own);
    }
    let as_auto = read(value, &TimeFormat::auto_in(format.zone().clone()))?;
    Ok(Term::new(format!("COALESCE({own}, {as_auto})"), Type::Timestamp))
}

/// Whether [`read`] misses this time, since `auto` and `iso8601` know more spellings.
pub fn is_unread(value: &Value<'_>, format: &TimeFormat) -> bool {
    static READABLE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(ISO_TEXT).ok());
    let (Value::Text(text), Some(readable)) = (value, &*READABLE) else { return false };
    matches!(format.spelling(), Spelling::Auto | Spelling::Iso8601)
        && !readable.is_match(text)
        && value.to_time(format).is_ok()
        && !(format.counts_from_epoch() && value.to_number().is_ok())
}

pub fn parse(text: &str, java_pattern: &str) -> String {
    let time = format!("{BY_PATTERN}{text}, {}) AS TIMESTAMP(3))", string(&unpadded(java_pattern)));
    let tokens = java::Pattern::new(java_pattern, Dialect::DateTimeFormatter).tokens;
    if !tokens.iter().any(|token| matches!(token, Token::Field('y' | 'u', 2))) {
        return time;
    }
    // A year of two digits is one from 1969 to 2068 here, and from 2000 to 2099 there.
    add_months(&time, &format!("CASE WHEN YEAR({time}) > 2068 THEN -1200 ELSE 0 END"))
}

/// Java's `dd` needs two digits, while `d` takes one or two as is done here. A number that touches
/// another keeps its width, which is all that parts them.
fn unpadded(java_pattern: &str) -> String {
    let letters: Vec<_> = java_pattern.chars().collect();
    let runs: Vec<String> = letters.chunk_by(char::eq).map(String::from_iter).collect();
    let is_number = |run: &String| {
        run.starts_with(|first: char| first.is_ascii_digit() || "yuMdDHhmsS".contains(first))
            && !run.starts_with("MMM")
    };
    let (mut out, mut is_quoted) = (String::new(), false);
    for (index, run) in runs.iter().enumerate() {
        is_quoted ^= run.starts_with('\'') && run.len() % 2 == 1;
        let is_shown = |run: &&String| !run.starts_with(['\'', '[', ']']);
        let neighbours =
            [runs[..index].iter().rfind(is_shown), runs[index + 1..].iter().find(is_shown)];
        let is_apart = !is_quoted && !neighbours.into_iter().flatten().any(is_number);
        out += match run.as_str() {
            "MM" | "dd" | "DD" | "DDD" | "HH" | "hh" | "mm" | "ss" if is_apart => &run[..1],
            _ => run,
        };
    }
    out
}

/// From a count of units that last ten to the power `exponent` milliseconds.
pub fn from_count(count: &Term, exponent: i32) -> String {
    let millis = scaled(count, exponent);
    if exponent <= 0 {
        return from_millis(&millis);
    }
    // The product could wrap around into the years that a time can have.
    from_millis(&format!("CASE WHEN {count} BETWEEN -1E12 AND 1E12 THEN {millis} END"))
}

fn scaled(count: &Term, exponent: i32) -> String {
    let factor = 10_u64.pow(exponent.unsigned_abs());
    let millis = match exponent {
        0 => count.typed().sql,
        1.. => format!("{} * {factor}", count.typed()),
        _ => format!("{} / {factor}", count.typed()),
    };
    if count.kind == Type::Integer { millis } else { format!("CAST(FLOOR({millis}) AS BIGINT)") }
}

/// From a count whose size tells its unit.
fn from_any_count(count: &Term) -> String {
    let fine_units = [(0_i32, 10_i64.pow(14) - 1), (-3, 10_i64.pow(17) - 1), (-6, i64::MAX)];
    let fine_units = fine_units.map(|(exponent, most)| {
        let least = YEAR_2000_MILLIS * 10_i64.pow(exponent.unsigned_abs());
        format!("WHEN {count} BETWEEN {least} AND {most} THEN {}", scaled(count, exponent))
    });
    let seconds = format!("WHEN ABS({count}) BETWEEN 1E8 AND 1E11 - 1 THEN {}", scaled(count, 3));
    from_millis(&format!("CASE {} {seconds} END", fine_units.join(" ")))
}

fn from_iso(text: &str, zone: &Zone) -> String {
    let group = |number: u8| format!("REGEXP_EXTRACT({text}, '{ISO_TEXT}', {number})");
    // As a timestamp, Flink takes 30 February for the month's last day. As a date it does not.
    let is_real = format!("TRY_CAST(LEFT({text}, 10) AS DATE) IS NOT NULL");
    let reading = format!("CASE WHEN {is_real} THEN REPLACE({}, 'T', ' ') END", group(1));
    let shown = format!("TRY_CAST({reading} AS TIMESTAMP(3))");
    // An offset of -03:30 is the number -330, of which each hundred has 40 too many for minutes.
    let digits = format!("TRY_CAST(RPAD(REPLACE({}, ':', ''), 5, '0') AS INT)", group(2));
    let instant =
        format!("TIMESTAMPADD(MINUTE, COALESCE({digits} / 100 * 40 - {digits}, 0), {shown})");
    if zone.is_utc() {
        return instant;
    }
    format!("CASE WHEN {} IS NULL THEN {} ELSE {instant} END", group(2), from_local(&shown, zone))
}

/// The part of a Java pattern that stands for this very text.
pub fn java_text(plain: &str) -> String {
    let doubled = plain.replace('\'', "''");
    match plain.contains(|character: char| !" -/:.,_'".contains(character)) {
        true => format!("'{doubled}'"),
        false => doubled,
    }
}

/// The Java pattern that says what a strftime pattern does.
pub fn java_pattern(pattern: &str, is_for_reading: bool) -> Written<String> {
    let (mut out, mut rest) = (String::new(), pattern);
    while !rest.is_empty() {
        let (plain, after) = rest.split_at(rest.find('%').unwrap_or(rest.len()));
        out += &java_text(plain);
        let end = after.find(|character: char| character.is_ascii_alphabetic());
        let (directive, after) = after.split_at(end.map_or(after.len(), |end| end + 1));
        out += match directive {
            "" => "",
            "%Y" => "yyyy",
            "%m" => "MM",
            "%d" => "dd",
            "%H" => "HH",
            "%y" => "yy",
            "%I" if is_for_reading && !pattern.contains("%p") => "HH",
            "%I" => "hh",
            "%M" => "mm",
            "%S" => "ss",
            "%F" => "yyyy-MM-dd",
            "%T" => "HH:mm:ss",
            "%j" => "DDD",
            "%b" => "MMM",
            "%B" => "MMMM",
            "%a" => "EEE",
            "%A" => "EEEE",
            "%p" => "a",
            "%3f" => "SSS",
            "%.3f" => ".SSS",
            "%.f" if is_for_reading => "[.SSSSSSSSS][.SSSSSS][.SSS][.SS][.S]",
            _ => return refuse(format_args!("a time pattern has nothing like `{directive}`")),
        };
        rest = after;
    }
    Ok(out)
}
