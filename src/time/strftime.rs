//! strftime patterns: which can read a time, and reading by one.

use jiff::fmt::strtime::{self, BrokenDownTime};

use super::java::{self, Dialect};

pub const LONGEST_PATTERN: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the pattern has both a month and the day of the year; for the day of the month, write `{0}`"
)]
pub struct DayOfYearInMonth(&'static str);

/// The letter of each directive.
fn letters(pattern: &str) -> impl Iterator<Item = char> {
    let mut characters = pattern.chars();
    std::iter::from_fn(move || {
        characters.find(|character| *character == '%')?;
        characters.find(|character| character.is_ascii_alphabetic() || *character == '%')
    })
}

/// `yyyy-MM-DD` is a common slip, and would read 17 May as 17 January. Takes a Java pattern too.
pub fn check_days(pattern: &str) -> Result<(), DayOfYearInMonth> {
    if pattern.contains('%') {
        let has = |wanted: &str| letters(pattern).any(|letter| wanted.contains(letter));
        return if has("j") && has("mbBhDF") { Err(DayOfYearInMonth("%d")) } else { Ok(()) };
    }
    let java = java::Pattern::new(pattern, Dialect::SimpleDateFormat);
    if java.has('D') && java.has('M') { Err(DayOfYearInMonth("dd")) } else { Ok(()) }
}

/// A pattern that cannot read what it writes would reject every event.
pub(super) fn check(pattern: &str) -> Result<(), String> {
    if pattern.len() > LONGEST_PATTERN {
        return Err(format!("it is longer than {LONGEST_PATTERN} bytes"));
    }
    let round_trip = || {
        let sample = jiff::civil::date(2024, 11, 23).at(13, 45, 56, 789_000_000).in_tz("UTC")?;
        let parts = BrokenDownTime::parse(pattern, strtime::format(pattern, &sample)?)?;
        parts.timestamp().map_or_else(|| parts.to_datetime().map(drop), |_| Ok(()))
    };
    round_trip().map_err(|error: jiff::Error| {
        unknown_directive(&error).unwrap_or_else(|| {
            "it must give a whole date, and each `%` must begin a directive that can be read".into()
        })
    })
}

/// Names the directive, if that is what jiff stumbled over.
pub fn unknown_directive(error: &jiff::Error) -> Option<String> {
    let letter =
        error.to_string().split_once("unrecognized specifier directive `")?.1.chars().next()?;
    Some(format!("`%{letter}` is no strftime directive"))
}

pub(super) fn parse(pattern: &str, text: &str) -> Option<BrokenDownTime> {
    let parts = strtime::parse(pattern, text).ok().or_else(|| {
        // `%z` reads only digits, but a writer that uses it often spells UTC as `Z`.
        let offset = if pattern.ends_with("%z") { "+0000" } else { "+00:00" };
        strtime::parse(pattern, format!("{}{offset}", text.strip_suffix('Z')?)).ok()
    })?;
    // jiff takes `24` for the year 24, where four digits are due.
    match parts.year().or(parts.iso_week_year()) {
        Some(year @ ..1000) if !text.contains(&format!("{year:04}")) => None,
        _ => Some(parts),
    }
}
