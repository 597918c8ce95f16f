//! Durations as people write them: `500ms`, `1h30m`, `10 minutes`, `PT10M`.

use std::fmt;
use std::str::FromStr;

use super::Duration;
use super::calendar::{MILLIS_PER_DAY, MILLIS_PER_HOUR, MILLIS_PER_MINUTE, MILLIS_PER_SECOND};

/// A length of time that remembers whether it was written in units of the calendar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    Fixed(Duration),
    Days(u32),
    Weeks(u32),
    Months(u32),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadDuration {
    #[error("not a duration; write one like `500ms`, `10s`, `1h30m`, `10 minutes` or `PT10M`")]
    Malformed,
    #[error("the number has no unit; write for example `10s` or `10ms`")]
    NoUnit,
    #[error("unknown unit `{0}`; use ms, s, m, h, d, w or their full names")]
    UnknownUnit(String),
    #[error("a duration cannot be negative; leave out the sign")]
    Negative,
    #[error("time is kept in milliseconds; use a whole number of them")]
    TooFine,
    #[error("the duration is too long; use less than 9999 years")]
    TooLong,
    #[error("months and years have no fixed length; use days, such as `30d`")]
    NotFixed,
    #[error("months and years must be whole and stand alone; write for example `18 months`")]
    MixedMonths,
}

const NANOS_PER_MILLI: i128 = 1_000_000;
const MOST_MONTHS: i128 = 9999 * 12;

#[derive(Clone, Copy, PartialEq)]
enum Unit {
    Nanos(i128),
    Days(i128),
    Months(i128),
}

impl Unit {
    fn named(name: &str) -> Result<Self, BadDuration> {
        let millis = |count: i64| Self::Nanos(i128::from(count) * NANOS_PER_MILLI);
        Ok(match name {
            "" => return Err(BadDuration::NoUnit),
            "ns" | "nanosecond" | "nanoseconds" => Self::Nanos(1),
            "us" | "µs" | "microsecond" | "microseconds" => Self::Nanos(1000),
            "ms" | "milli" | "millis" | "millisecond" | "milliseconds" => millis(1),
            "s" | "sec" | "secs" | "second" | "seconds" => millis(MILLIS_PER_SECOND),
            "m" | "min" | "mins" | "minute" | "minutes" => millis(MILLIS_PER_MINUTE),
            "h" | "hr" | "hrs" | "hour" | "hours" => millis(MILLIS_PER_HOUR),
            "d" | "day" | "days" => Self::Days(1),
            "w" | "week" | "weeks" => Self::Days(7),
            "mo" | "month" | "months" => Self::Months(1),
            "quarter" | "quarters" => Self::Months(3),
            "y" | "year" | "years" => Self::Months(12),
            _ => return Err(BadDuration::UnknownUnit(name.chars().take(32).collect())),
        })
    }
}

/// The parts read so far, added up.
#[derive(Default)]
struct Total {
    nanos: i128,
    months: i128,
    has_clock_units: bool,
    has_days: bool,
}

impl Total {
    fn add(&mut self, number: &str, unit: Unit) -> Result<(), BadDuration> {
        match unit {
            Unit::Nanos(each) => self.nanos += times(number, each)?.ok_or(BadDuration::TooFine)?,
            Unit::Days(days) => {
                let each = days * i128::from(MILLIS_PER_DAY) * NANOS_PER_MILLI;
                self.nanos += times(number, each)?.ok_or(BadDuration::TooFine)?;
            }
            Unit::Months(each) => {
                self.months += times(number, each)?.ok_or(BadDuration::MixedMonths)?;
            }
        }
        self.has_clock_units |= matches!(unit, Unit::Nanos(_));
        self.has_days |= unit == Unit::Days(1);
        let most_nanos = i128::from(Duration::MAX.millis()) * NANOS_PER_MILLI;
        if self.nanos > most_nanos || self.months > MOST_MONTHS {
            return Err(BadDuration::TooLong);
        }
        Ok(())
    }

    /// The casts are exact, since `add` bounds both sums.
    fn length(self) -> Result<Length, BadDuration> {
        let millis = (self.nanos / NANOS_PER_MILLI) as i64;
        let days = (millis / MILLIS_PER_DAY) as u32;
        if self.months > 0 && self.nanos > 0 {
            Err(BadDuration::MixedMonths)
        } else if self.months > 0 {
            Ok(Length::Months(self.months as u32))
        } else if self.nanos % NANOS_PER_MILLI != 0 {
            Err(BadDuration::TooFine)
        } else if self.has_clock_units || days == 0 || millis % MILLIS_PER_DAY != 0 {
            Ok(Length::Fixed(Duration::from_millis(millis)))
        } else if self.has_days || !days.is_multiple_of(7) {
            Ok(Length::Days(days))
        } else {
            Ok(Length::Weeks(days / 7))
        }
    }
}

/// A decimal times `each`, or `None` if that is not whole.
fn times(number: &str, each: i128) -> Result<Option<i128>, BadDuration> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || whole.len() + fraction.len() == 0 {
        return Err(BadDuration::Malformed);
    }
    let fraction = fraction.trim_end_matches('0');
    if fraction.len() > 12 {
        return Ok(None);
    }
    let mut digits = whole.bytes().chain(fraction.bytes()).map(|digit| i128::from(digit - b'0'));
    let product = digits
        .try_fold(0i128, |sum, digit| sum.checked_mul(10)?.checked_add(digit))
        .and_then(|units| units.checked_mul(each))
        .filter(|product| *product < i128::MAX / 2)
        .ok_or(BadDuration::TooLong)?;
    let divisor = 10i128.pow(fraction.len() as u32);
    Ok((product % divisor == 0).then_some(product / divisor))
}

fn split_while(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|next| !belongs(next)).unwrap_or(text.len()))
}

/// Adds pairs of a number and a unit. In the date half of ISO 8601, `m` is months.
fn add_parts(total: &mut Total, mut text: &str, m_is_months: bool) -> Result<(), BadDuration> {
    while !text.is_empty() {
        let (number, rest) = split_while(text, |next| next.is_ascii_digit() || next == '.');
        let (name, rest) = split_while(rest.trim_start(), char::is_alphabetic);
        if number.is_empty() || (name.is_empty() && !rest.is_empty()) {
            return Err(BadDuration::Malformed);
        }
        total.add(number, Unit::named(if m_is_months && name == "m" { "mo" } else { name })?)?;
        text = rest.trim_start_matches([' ', ',']);
    }
    Ok(())
}

impl Length {
    pub fn parse(text: &str) -> Result<Self, BadDuration> {
        let text = text.trim().to_ascii_lowercase();
        let mut total = Total::default();
        if text.starts_with('-') {
            return Err(BadDuration::Negative);
        } else if !text.contains(|next: char| next.is_ascii_digit()) {
            return Err(BadDuration::Malformed);
        } else if let Some(iso) = text.strip_prefix('p') {
            let (date, time) = iso.split_once('t').unwrap_or((iso, ""));
            add_parts(&mut total, date, true)?;
            add_parts(&mut total, time, false)?;
        } else if text != "0" {
            add_parts(&mut total, &text, false)?;
        }
        total.length()
    }

    /// The length with every day taken as 24 hours. Months have none.
    pub fn fixed(self) -> Result<Duration, BadDuration> {
        let days = |count: i64| Ok(Duration::from_millis(count.saturating_mul(MILLIS_PER_DAY)));
        match self {
            Self::Fixed(duration) => Ok(duration),
            Self::Days(count) => days(i64::from(count)),
            Self::Weeks(count) => days(i64::from(count) * 7),
            Self::Months(_) => Err(BadDuration::NotFixed),
        }
    }
}

impl FromStr for Duration {
    type Err = BadDuration;

    fn from_str(text: &str) -> Result<Self, BadDuration> {
        Length::parse(text)?.fixed()
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [(&str, i64); 5] = [
            ("d", MILLIS_PER_DAY),
            ("h", MILLIS_PER_HOUR),
            ("m", MILLIS_PER_MINUTE),
            ("s", MILLIS_PER_SECOND),
            ("ms", 1),
        ];
        match self.millis() {
            0 => return out.write_str("0s"),
            ..0 => out.write_str("-")?,
            1.. => {}
        }
        let mut rest = self.millis().unsigned_abs();
        for (name, each) in UNITS.map(|(name, each)| (name, each.unsigned_abs())) {
            if rest >= each {
                write!(out, "{}{name}", rest / each)?;
                rest %= each;
            }
        }
        Ok(())
    }
}
