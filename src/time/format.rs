//! `time.format`: how a number or a text in an event becomes an instant.

use jiff::civil::{DateTime, Time};
use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::fmt::temporal::Pieces;
use jiff::tz::{Offset, TimeZone};

use super::{Duration, Instant, Timestamp, Zone, rfc3339};

#[derive(Clone, Debug, PartialEq)]
pub struct TimeFormat {
    spelling: Spelling,
    /// For text with no offset.
    zone: Zone,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Spelling {
    Auto,
    Iso8601,
    /// A count since 1970 of units that last ten to this power milliseconds.
    Epoch(i32),
    Pattern(Box<str>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadTime {
    #[error("the time is missing or null; send it, or point `time.field` at another field")]
    Missing,
    #[error("a time must be a number or text; check `time.field` and `time.format`")]
    WrongType,
    #[error(
        "the number is too small to tell its unit; set `time.format` to `epoch_s` or `epoch_ms`"
    )]
    UnknownUnit,
    #[error(
        "not a time that reads only one way; set `time.format` to a pattern such as `%d/%m/%Y`"
    )]
    Unrecognized,
    #[error("the time is not written as `time.format` says; correct one or the other")]
    Mismatch,
    #[error("the time is outside years 1 to 9999; check its unit and `time.format`")]
    OutOfRange,
    #[error("not an RFC 3339 time; write one like `2024-05-01T12:00:00Z`")]
    NotRfc3339,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadFormat {
    #[error(
        "unknown time format; use `auto`, `iso8601`, `epoch_s`, `epoch_ms`, `epoch_us`, \
         `epoch_ns`, or a strftime pattern such as `%Y-%m-%d %H:%M:%S`"
    )]
    Unknown,
    #[error("the pattern cannot be used to read a time: {0}; try one like `%Y-%m-%d %H:%M:%S`")]
    Pattern(String),
}

/// What `auto` tries last. A month's name leaves no doubt about the order.
const LOG_PATTERNS: [&str; 4] =
    ["%d/%b/%Y:%H:%M:%S %z", "%a %b %e %H:%M:%S %Y", "%a %b %e %H:%M:%S %z %Y", "%d-%b-%Y %T%.f"];
/// ISO 8601's week dates and ordinal dates.
const ISO_DATE_PATTERNS: [&str; 2] = ["%G-W%V-%u", "%Y-%j"];
const LONGEST_PATTERN: usize = 256;

impl TimeFormat {
    /// `auto`, in UTC.
    pub fn auto() -> &'static Self {
        static AUTO: TimeFormat = TimeFormat { spelling: Spelling::Auto, zone: Zone::utc() };
        &AUTO
    }

    pub fn new(format: &str, zone: Zone) -> Result<Self, BadFormat> {
        let spelling = match format {
            "auto" => Spelling::Auto,
            "iso8601" => Spelling::Iso8601,
            "epoch_s" => Spelling::Epoch(3),
            "epoch_ms" => Spelling::Epoch(0),
            "epoch_us" => Spelling::Epoch(-3),
            "epoch_ns" => Spelling::Epoch(-6),
            pattern if pattern.contains('%') => {
                check_pattern(pattern).map_err(BadFormat::Pattern)?;
                Spelling::Pattern(pattern.into())
            }
            _ => return Err(BadFormat::Unknown),
        };
        Ok(Self { spelling, zone })
    }

    /// `auto`, with text that has no offset read in `zone`.
    pub fn auto_in(zone: Zone) -> Self {
        Self { spelling: Spelling::Auto, zone }
    }

    pub fn in_utc(&self) -> Self {
        Self { spelling: self.spelling.clone(), zone: Zone::utc() }
    }

    pub fn spelling(&self) -> &Spelling {
        &self.spelling
    }

    pub fn zone(&self) -> &Zone {
        &self.zone
    }

    /// Whether a number, also in quotes, is a count since 1970. If not, its digits are text.
    #[inline]
    pub fn counts_from_epoch(&self) -> bool {
        matches!(self.spelling, Spelling::Auto | Spelling::Epoch(_))
    }

    /// The usual case of [`Self::read_number`], or `None` to ask that.
    #[inline]
    pub fn read_millis(&self, count: i64) -> Option<Timestamp> {
        match (&self.spelling, count) {
            (Spelling::Auto, 100_000_000_000..100_000_000_000_000) | (Spelling::Epoch(0), _) => {
                Timestamp::checked(count)
            }
            _ => None,
        }
    }

    /// Reads the count `units / 10^scale`.
    pub fn read_number(&self, units: i128, scale: u8) -> Result<Instant, BadTime> {
        let power = |exponent: i32| 10i128.saturating_pow(exponent.unsigned_abs());
        let exponent = match self.spelling {
            Spelling::Epoch(exponent) => exponent,
            Spelling::Auto => match units.checked_abs().and_then(i128::checked_ilog10) {
                Some(log) => match log as i32 - i32::from(scale) {
                    ..8 => return Err(BadTime::UnknownUnit),
                    8..11 => 3,
                    11..14 => 0,
                    14..17 => -3,
                    17.. => -6,
                },
                None => return Err(BadTime::UnknownUnit),
            },
            Spelling::Iso8601 | Spelling::Pattern(_) => return Err(BadTime::Mismatch),
        };
        let nanos = match exponent + 6 - i32::from(scale) {
            shift @ 0.. => units.saturating_mul(power(shift)),
            shift => units.div_euclid(power(shift)),
        };
        Instant::from_epoch_nanos(nanos).map_or(Err(BadTime::OutOfRange), in_range)
    }

    /// Reads text other than a count since 1970.
    pub fn read_text(&self, text: &str) -> Result<Instant, BadTime> {
        let text = text.trim_ascii();
        let time = match &self.spelling {
            Spelling::Auto => rfc3339::read(text, &self.zone)
                .or_else(|| self.read_iso8601(text))
                .or_else(|| self.read_named_month(text))
                .ok_or(BadTime::Unrecognized)?,
            Spelling::Iso8601 => rfc3339::read(text, &self.zone)
                .or_else(|| self.read_iso8601(text))
                .ok_or(BadTime::Mismatch)?,
            Spelling::Pattern(pattern) => {
                self.read_pattern(pattern, text).ok_or(BadTime::Mismatch)?
            }
            Spelling::Epoch(_) => return Err(BadTime::Mismatch),
        };
        in_range(time)
    }

    fn read_iso8601(&self, text: &str) -> Option<Instant> {
        let Ok(pieces) = Pieces::parse(text) else {
            let (date, time) = text.split_at(text.find('T').unwrap_or(text.len()));
            // `2024-05` is a month, not the fifth day of the year.
            let read = |pattern| strtime::parse(pattern, date).ok()?.to_date().ok();
            let date = ISO_DATE_PATTERNS.into_iter().filter(|_| date.len() >= 8).find_map(read)?;
            return rfc3339::read(&format!("{date}{time}"), &self.zone);
        };
        let shown = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
        let zone = pieces.to_time_zone().ok()?;
        let offset = pieces.to_numeric_offset().or_else(|| zone.as_ref()?.to_fixed_offset().ok());
        self.place(shown, offset, zone.as_ref().and_then(TimeZone::iana_name))
    }

    fn read_named_month(&self, text: &str) -> Option<Instant> {
        match jiff::fmt::rfc2822::parse(text) {
            Ok(zoned) => self.place(zoned.datetime(), Some(zoned.offset()), None),
            Err(_) => LOG_PATTERNS.iter().find_map(|pattern| self.read_pattern(pattern, text)),
        }
    }

    fn read_pattern(&self, pattern: &str, text: &str) -> Option<Instant> {
        let parts = strtime::parse(pattern, text).ok().or_else(|| {
            // `%z` reads only digits, but a writer that uses it often spells UTC as `Z`.
            let offset = if pattern.ends_with("%z") { "+0000" } else { "+00:00" };
            strtime::parse(pattern, format!("{}{offset}", text.strip_suffix('Z')?)).ok()
        })?;
        if let Some(instant) = parts.timestamp() {
            let fraction = i128::from(parts.subsec_nanosecond().unwrap_or(0));
            return Instant::from_epoch_nanos(
                i128::from(instant.as_second()) * 1_000_000_000 + fraction,
            );
        }
        self.place(parts.to_datetime().ok()?, parts.offset(), parts.iana_time_zone())
    }

    /// An offset in the text comes first, then a zone in the text, then the format's zone.
    fn place(
        &self,
        shown: DateTime,
        offset: Option<Offset>,
        zone: Option<&str>,
    ) -> Option<Instant> {
        let since_1970 = shown.duration_since(jiff::civil::date(1970, 1, 1).at(0, 0, 0, 0));
        let shown = Instant::from_epoch_nanos(since_1970.as_nanos())?;
        let (local, nanos) = (shown.timestamp().millis(), shown.nanos());
        Some(match (offset, zone) {
            (Some(offset), _) => shown + Duration::from_seconds((-offset.seconds()).into()),
            (None, Some(name)) => Zone::named(name).ok()?.instant_of(local, nanos),
            (None, None) => self.zone.instant_of(local, nanos),
        })
    }
}

fn in_range(time: Instant) -> Result<Instant, BadTime> {
    Timestamp::checked(time.timestamp().millis()).map(|_| time).ok_or(BadTime::OutOfRange)
}

/// A pattern that cannot read what it writes would reject every event.
fn check_pattern(pattern: &str) -> Result<(), String> {
    if pattern.len() > LONGEST_PATTERN {
        return Err(format!("it is longer than {LONGEST_PATTERN} bytes"));
    }
    let round_trip = || {
        let sample = jiff::civil::date(2024, 11, 23).at(13, 45, 56, 789_000_000).in_tz("UTC")?;
        let parts = BrokenDownTime::parse(pattern, strtime::format(pattern, &sample)?)?;
        parts.timestamp().map_or_else(|| parts.to_datetime().map(drop), |_| Ok(()))
    };
    round_trip().map_err(|error: jiff::Error| error.to_string())
}
