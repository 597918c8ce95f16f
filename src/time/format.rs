//! `time.format`: how a number or a text in an event becomes an instant.

use std::fmt;

use jiff::civil::{DateTime, Time};
use jiff::fmt::temporal::Pieces;
use jiff::tz::{Offset, TimeZone};
use serde::{Deserialize, Serialize};

use super::advice::{self, Digits, Layouts};
use super::calendar::MILLIS_PER_DAY;
use super::{Duration, Instant, NANOS_PER_MILLI, Timestamp, Zone, prints, rfc3339, strftime};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "FormatText", into = "FormatText")]
pub struct TimeFormat {
    spelling: Spelling,
    /// For text with no offset.
    zone: Zone,
}

/// A format as a spec writes it.
#[derive(Serialize, Deserialize)]
struct FormatText {
    format: String,
    zone: Zone,
}

impl TryFrom<FormatText> for TimeFormat {
    type Error = BadFormat;

    fn try_from(text: FormatText) -> Result<Self, BadFormat> {
        Self::new(&text.format, text.zone)
    }
}

impl From<TimeFormat> for FormatText {
    fn from(format: TimeFormat) -> Self {
        Self { format: format.name(), zone: format.zone }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Spelling {
    Auto,
    Iso8601,
    /// A count since 1970 of units that last ten to this power milliseconds.
    Epoch(i32),
    /// Tenths of a microsecond since the year 1 began, on the local clock.
    DotnetTicks,
    /// Days since 30 December 1899, on the local clock.
    SpreadsheetDays,
    Pattern(Box<str>),
}

/// The exponent of a [`Spelling::Epoch`]. It prints as that format's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unit(i32);

impl fmt::Display for Unit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(EPOCHS.iter().find(|(_, it)| *it == self.0).map_or("", |(name, _)| name))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadTime {
    #[error("the time is missing or null; send it, or correct `time.field` or `time.expr`")]
    Missing,
    #[error("a time must be a number or text; check `time.field` and `time.format`")]
    WrongType,
    #[error(
        "the number is too small to tell its unit; if it counts from 1970, set `time.format` to \
         `epoch_s` or `epoch_ms`"
    )]
    UnknownUnit,
    #[error(
        "as a count since 1970, the number lands before 2000; if that is right, set `time.format` \
         to `{0}`, and if not, convert it in `time.expr`"
    )]
    Early(Unit),
    #[error("the number looks like .NET ticks; if it is, set `time.format` to `dotnet_ticks`")]
    DotnetTicks,
    #[error(
        "the number looks like a spreadsheet's count of days; if it is, set `time.format` to \
         `spreadsheet_days`"
    )]
    SpreadsheetDay,
    #[error("the number looks like a date in digits; if it is, set `time.format` to `{0}`")]
    Digits(Digits),
    #[error("the order of day and month is never guessed; set `time.format` to {0}")]
    DayOrder(Layouts),
    #[error(
        "the zone's abbreviation is unknown or has several meanings; set `time.timezone` to the \
         zone that uses it, or send an offset"
    )]
    Abbreviation,
    #[error(
        "not a valid time in a known spelling; correct it, or set `time.format` to a strftime \
         pattern that fits it"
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
         `epoch_ns`, `dotnet_ticks`, `spreadsheet_days`, or a strftime pattern such as \
         `%Y-%m-%d %H:%M:%S`"
    )]
    Unknown,
    #[error("the pattern cannot be used to read a time: {0}; try one like `%Y-%m-%d %H:%M:%S`")]
    Pattern(String),
}

const EPOCHS: [(&str, i32); 4] =
    [("epoch_s", 3), ("epoch_ms", 0), ("epoch_us", -3), ("epoch_ns", -6)];
/// `auto` takes no earlier count of milliseconds or finer units: it is far more often something else.
pub const YEAR_2000_MILLIS: i64 = 946_684_800_000;
/// ISO 8601's week dates and ordinal dates.
const ISO_DATE_PATTERNS: [&str; 2] = ["%G-W%V-%u", "%Y-%j"];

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
            "dotnet_ticks" => Spelling::DotnetTicks,
            "spreadsheet_days" => Spelling::SpreadsheetDays,
            pattern if pattern.contains('%') => {
                strftime::check(pattern).map_err(BadFormat::Pattern)?;
                Spelling::Pattern(pattern.into())
            }
            _ => {
                let epoch = EPOCHS.into_iter().find(|(name, _)| *name == format);
                Spelling::Epoch(epoch.ok_or(BadFormat::Unknown)?.1)
            }
        };
        Ok(Self { spelling, zone })
    }

    /// What [`Self::new`] takes to give its spelling.
    pub fn name(&self) -> String {
        match &self.spelling {
            Spelling::Auto => "auto".to_owned(),
            Spelling::Iso8601 => "iso8601".to_owned(),
            Spelling::Epoch(exponent) => Unit(*exponent).to_string(),
            Spelling::DotnetTicks => "dotnet_ticks".to_owned(),
            Spelling::SpreadsheetDays => "spreadsheet_days".to_owned(),
            Spelling::Pattern(pattern) => pattern.to_string(),
        }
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

    /// Whether a number, also in quotes, is a count. If not, its digits are text.
    #[inline]
    pub fn counts_from_epoch(&self) -> bool {
        !matches!(self.spelling, Spelling::Iso8601 | Spelling::Pattern(_))
    }

    /// The usual case of [`Self::read_number`], or `None` to ask that.
    #[inline]
    pub fn read_millis(&self, count: i64) -> Option<Timestamp> {
        match (&self.spelling, count) {
            (Spelling::Auto, YEAR_2000_MILLIS..10_000_000_000_000) | (Spelling::Epoch(0), _) => {
                Timestamp::checked(count)
            }
            _ => None,
        }
    }

    /// Reads the count `units / 10^scale`.
    pub fn read_number(&self, units: i128, scale: u8) -> Result<Instant, BadTime> {
        match self.spelling {
            Spelling::Epoch(exponent) => since_1970(units, scale, exponent),
            Spelling::Auto => by_size(units, scale),
            Spelling::DotnetTicks => {
                let nanos = units.saturating_mul(100).div_euclid(power(scale.into()));
                self.on_local_clock(nanos, Timestamp::MIN.millis())
            }
            Spelling::SpreadsheetDays => {
                // The fraction of a day is a double, and only near the time that was meant.
                let days = units as f64 / power(scale.into()) as f64;
                let millis = (days * MILLIS_PER_DAY as f64).round() as i128;
                let nanos = millis.saturating_mul(NANOS_PER_MILLI.into());
                self.on_local_clock(nanos, -25_569 * MILLIS_PER_DAY)
            }
            Spelling::Iso8601 | Spelling::Pattern(_) => Err(BadTime::Mismatch),
        }
    }

    fn on_local_clock(&self, nanos: i128, origin_millis: i64) -> Result<Instant, BadTime> {
        let since_origin = Instant::from_epoch_nanos(nanos).ok_or(BadTime::OutOfRange)?;
        let shown = in_range(since_origin + Duration::from_millis(origin_millis))?;
        in_range(self.zone.instant_of(shown.timestamp().millis(), shown.nanos()))
    }

    /// Reads text other than a count since 1970.
    pub fn read_text(&self, text: &str) -> Result<Instant, BadTime> {
        let text = text.trim_ascii();
        let time = match &self.spelling {
            Spelling::Auto => rfc3339::read(text, &self.zone)
                .or_else(|| self.read_iso8601(text))
                .map_or_else(|| prints::read(text, self), Ok)?,
            Spelling::Iso8601 => rfc3339::read(text, &self.zone)
                .or_else(|| self.read_iso8601(text))
                .ok_or(BadTime::Mismatch)?,
            Spelling::Pattern(pattern) => {
                self.read_pattern(pattern, text).ok_or(BadTime::Mismatch)?
            }
            Spelling::Epoch(_) | Spelling::DotnetTicks | Spelling::SpreadsheetDays => {
                return Err(BadTime::Mismatch);
            }
        };
        in_range(time)
    }

    fn read_iso8601(&self, text: &str) -> Option<Instant> {
        let Ok(pieces) = Pieces::parse(text) else {
            let (date, time) = text.split_at(text.find('T').unwrap_or(text.len()));
            // `2024-05` is a month, not the fifth day of the year.
            let read = |pattern| strftime::parse(pattern, date)?.to_date().ok();
            let date = ISO_DATE_PATTERNS.into_iter().filter(|_| date.len() >= 8).find_map(read)?;
            return rfc3339::read(&format!("{date}{time}"), &self.zone);
        };
        let shown = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
        let zone = pieces.to_time_zone().ok()?;
        let offset = pieces.to_numeric_offset().or_else(|| zone.as_ref()?.to_fixed_offset().ok());
        self.place(shown, offset, zone.as_ref().and_then(TimeZone::iana_name))
    }

    pub(super) fn read_pattern(&self, pattern: &str, text: &str) -> Option<Instant> {
        let parts = strftime::parse(pattern, text)?;
        if let Some(instant) = parts.timestamp() {
            let fraction = i128::from(parts.subsec_nanosecond().unwrap_or(0));
            return Instant::from_epoch_nanos(
                i128::from(instant.as_second()) * 1_000_000_000 + fraction,
            );
        }
        self.place(parts.to_datetime().ok()?, parts.offset(), parts.iana_time_zone())
    }

    /// An offset in the text comes first, then a zone in the text, then the format's zone.
    pub(super) fn place(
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

fn power(exponent: i32) -> i128 {
    10i128.saturating_pow(exponent.unsigned_abs())
}

fn since_1970(units: i128, scale: u8, exponent: i32) -> Result<Instant, BadTime> {
    let nanos = match exponent + 6 - i32::from(scale) {
        shift @ 0.. => units.saturating_mul(power(shift)),
        shift => units.div_euclid(power(shift)),
    };
    Instant::from_epoch_nanos(nanos).map_or(Err(BadTime::OutOfRange), in_range)
}

/// Reads a count since 1970 whose size tells its unit.
fn by_size(units: i128, scale: u8) -> Result<Instant, BadTime> {
    let log = units.checked_abs().and_then(i128::checked_ilog10);
    let exponent = match log.map_or(0, |log| log as i32 - i32::from(scale)) {
        ..8 => None,
        8..11 => return since_1970(units, scale, 3),
        11..14 => Some(0),
        14..17 => Some(-3),
        17.. => Some(-6),
    };
    let time = exponent.map(|exponent| since_1970(units, scale, exponent)).transpose()?;
    let millis = time.map_or(0, |time| time.timestamp().millis());
    let whole = || units / power(scale.into());
    // As a count, a date in digits lands in the 1970s or after 2500.
    if !(YEAR_2000_MILLIS..10_000_000_000_000).contains(&millis)
        && let Some(digits) = Digits::of(whole())
    {
        return Err(BadTime::Digits(digits));
    }
    time.filter(|_| millis >= YEAR_2000_MILLIS).ok_or_else(|| {
        let otherwise = exponent.map_or(BadTime::UnknownUnit, |it| BadTime::Early(Unit(it)));
        advice::for_number(whole()).unwrap_or(otherwise)
    })
}
