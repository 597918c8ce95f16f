//! RFC 3339 and its close kin, by hand because they are read per event and written per result.

use std::fmt;

use super::calendar::{Date, MILLIS_PER_DAY, MILLIS_PER_HOUR, MILLIS_PER_MINUTE};
use super::{BadTime, ClockTime, Instant, NANOS_PER_MILLI, Timestamp, Zone};

impl Timestamp {
    /// As [`Instant::parse_rfc3339`], rounded down to the millisecond.
    pub fn parse_rfc3339(text: &str) -> Result<Self, BadTime> {
        Instant::parse_rfc3339(text).map(Instant::timestamp)
    }

    /// In UTC with milliseconds, clamped to years 1 to 9999, without quotes.
    pub fn write_rfc3339(self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.spell());
    }

    fn spell(self) -> [u8; 24] {
        let millis = self.clamp(Self::MIN, Self::MAX).millis();
        let date = Date::of_day(millis.div_euclid(MILLIS_PER_DAY));
        let of_day = millis.rem_euclid(MILLIS_PER_DAY);
        let mut text = *b"0000-00-00T00:00:00.000Z";
        let mut put = |at: usize, pair: i64| {
            text[at] += pair as u8 / 10;
            text[at + 1] += pair as u8 % 10;
        };
        put(0, date.year / 100);
        put(2, date.year % 100);
        put(5, date.month);
        put(8, date.day);
        put(11, of_day / MILLIS_PER_HOUR);
        put(14, of_day / MILLIS_PER_MINUTE % 60);
        put(17, of_day / 1000 % 60);
        put(20, of_day % 1000 / 10);
        text[22] += (of_day % 10) as u8;
        text
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(str::from_utf8(&self.spell()).map_err(|_| fmt::Error)?)
    }
}

impl Instant {
    /// Reads a time that carries its own offset, such as `2024-05-01T12:00:00Z`.
    pub fn parse_rfc3339(text: &str) -> Result<Self, BadTime> {
        let (millis, nanos) = read_wall_clock(text)
            .and_then(|(local, nanos, suffix)| Some((local - read_offset(suffix)?, nanos)))
            .ok_or(BadTime::NotRfc3339)?;
        Ok(Self::new(Timestamp::checked(millis).ok_or(BadTime::OutOfRange)?, nanos))
    }

    /// As a [`Timestamp`] is written, with three or six more digits if they are not all zero.
    pub fn write_rfc3339(self, out: &mut Vec<u8>) {
        self.timestamp().write_rfc3339(out);
        if self.nanos() != 0 {
            let digits = format!("{:06}", self.nanos());
            out.pop();
            out.extend_from_slice(digits.strip_suffix("000").unwrap_or(&digits).as_bytes());
            out.push(b'Z');
        }
    }
}

impl fmt::Display for Instant {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        self.write_rfc3339(&mut text);
        out.pad(str::from_utf8(&text).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Display for ClockTime {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(out)
    }
}

/// Reads a date with the year first, then perhaps a time of day, then perhaps an offset or a zone.
#[inline]
pub(super) fn read(text: &str, zone: &Zone) -> Option<Instant> {
    let (local, nanos, suffix) = read_wall_clock(text)?;
    match suffix {
        "Z" => Some(Instant::new(Timestamp::from_millis(local), nanos)),
        "" => Some(zone.instant_of(local, nanos)),
        _ => place(local, nanos, suffix.trim_start()),
    }
}

/// Takes `+02:00`, `UTC`, `Europe/Berlin`, and `+0200 CEST`, in which the offset decides.
fn place(local: i64, nanos: u32, suffix: &str) -> Option<Instant> {
    let offset = match suffix.split_once(' ') {
        Some((offset, name)) if name.bytes().all(|byte| byte.is_ascii_uppercase()) => offset,
        _ => suffix,
    };
    if let Some(offset) = read_offset(offset) {
        return Some(Instant::new(Timestamp::from_millis(local - offset), nanos));
    }
    // An abbreviation such as `CST` means several zones, so only full names count.
    let is_named = suffix.contains('/') || matches!(suffix, "UTC" | "GMT");
    Some(is_named.then(|| Zone::named(suffix).ok())??.instant_of(local, nanos))
}

#[inline]
fn pair(tens: u8, ones: u8) -> Option<i64> {
    let (tens, ones) = (tens.wrapping_sub(b'0'), ones.wrapping_sub(b'0'));
    (tens < 10 && ones < 10).then(|| i64::from(tens * 10 + ones))
}

/// Milliseconds on the wall clock since 1970, the nanoseconds past them, and the text that follows.
#[inline(always)]
fn read_wall_clock(text: &str) -> Option<(i64, u32, &str)> {
    let (&[y0, y1, y2, y3, dash, m0, m1, other_dash, d0, d1], rest) =
        text.as_bytes().split_first_chunk()?;
    if dash != other_dash || !matches!(dash, b'-' | b'/' | b'.') {
        return None;
    }
    let year = pair(y0, y1)? * 100 + pair(y2, y3)?;
    let days = Date { year, month: pair(m0, m1)?, day: pair(d0, d1)? }.days()?;
    let (of_day, nanos, rest) = match rest {
        [] => (0, 0, rest),
        [b'T' | b't' | b' ', rest @ ..] => read_time_of_day(rest)?,
        _ => return None,
    };
    Some((days * MILLIS_PER_DAY + of_day, nanos, text.get(text.len() - rest.len()..)?))
}

#[inline(always)]
fn read_time_of_day(text: &[u8]) -> Option<(i64, u32, &[u8])> {
    let (hour, minute, rest) = match *text {
        [h0, h1, b':', m0, m1, ref rest @ ..] => (pair(h0, h1)?, pair(m0, m1)?, rest),
        [hour, b':', m0, m1, ref rest @ ..] => (pair(b'0', hour)?, pair(m0, m1)?, rest),
        _ => return None,
    };
    let (second, (nanos, rest)) = match *rest {
        [b':', s0, s1, b'.' | b',', ref rest @ ..] => (pair(s0, s1)?, read_fraction(rest)?),
        [b':', s0, s1, ref rest @ ..] => (pair(s0, s1)?, (0, rest)),
        _ => (0, (0, rest)),
    };
    // A leap second counts as the second before it, and 24:00 is the end of the day.
    let of_day =
        ((hour * 60 + minute) * 60 + second.min(59)) * 1000 + i64::from(nanos / NANOS_PER_MILLI);
    (minute < 60 && second <= 60 && of_day <= MILLIS_PER_DAY).then_some((
        of_day,
        nanos % NANOS_PER_MILLI,
        rest,
    ))
}

/// In nanoseconds.
#[inline(always)]
fn read_fraction(text: &[u8]) -> Option<(u32, &[u8])> {
    const WORTHS: [u32; 9] =
        [100_000_000, 10_000_000, 1_000_000, 100_000, 10_000, 1000, 100, 10, 1];
    if let [first @ b'0'..=b'9', second, third, b'Z'] = *text
        && let Some(rest) = pair(second, third)
    {
        return Some(((u32::from(first - b'0') * 100 + rest as u32) * NANOS_PER_MILLI, &text[3..]));
    }
    let (digits, rest) = text.split_at(text.iter().take_while(|at| at.is_ascii_digit()).count());
    let worth = |(digit, each): (&u8, u32)| u32::from(digit - b'0') * each;
    (!digits.is_empty()).then(|| (digits.iter().zip(WORTHS).map(worth).sum(), rest))
}

/// Milliseconds ahead of UTC.
pub(super) fn read_offset(text: &str) -> Option<i64> {
    let (sign, rest) = match text.as_bytes() {
        b"Z" | b"z" => return Some(0),
        [b'+', rest @ ..] => (1, rest),
        [b'-', rest @ ..] => (-1, rest),
        _ => return None,
    };
    let (hours, minutes) = match *rest {
        [h0, h1] => (pair(h0, h1)?, 0),
        [h0, h1, m0, m1] | [h0, h1, b':', m0, m1] => (pair(h0, h1)?, pair(m0, m1)?),
        _ => return None,
    };
    (hours < 24 && minutes < 60).then_some(sign * (hours * 60 + minutes) * MILLIS_PER_MINUTE)
}
