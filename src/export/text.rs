//! How Flink SQL spells names, literals and comments.

use std::collections::BTreeMap;
use std::fmt::Write;

use super::{Written, refuse};
use crate::time::Duration;
use crate::time::calendar::{
    MILLIS_PER_DAY, MILLIS_PER_HOUR, MILLIS_PER_MINUTE, MILLIS_PER_SECOND,
};

/// What Flink's window functions call the columns that they add.
pub const WINDOW_NAMES: [&str; 3] = ["window_start", "window_end", "window_time"];
pub const LONGEST_INTERVAL: Duration = Duration::from_millis(1000 * MILLIS_PER_DAY - 1);

pub fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// Whether a column can have this name.
pub fn is_name(name: &str) -> bool {
    !name.trim().is_empty() && !name.contains(char::is_control)
}

pub fn column_name(name: &str) -> Written<String> {
    if !is_name(name) {
        return refuse(format_args!("a column cannot have the name {name:?}: rename it"));
    }
    Ok(quote(name))
}

/// Always on one line.
pub fn string(text: &str) -> String {
    let text = text.replace('\'', "''");
    if !text.contains(char::is_control) {
        return format!("'{text}'");
    }
    let escape = |character: char| match character {
        _ if character == '\\' || character.is_control() => format!("\\{:04X}", character as u32),
        _ => character.to_string(),
    };
    format!("U&'{}'", text.chars().map(escape).collect::<String>())
}

/// `length` must not be negative.
pub fn interval(length: Duration) -> Written<String> {
    if length > LONGEST_INTERVAL {
        return refuse(format_args!("an interval must be under 1,000 days, which {length} is not"));
    }
    let millis = length.millis();
    let units = [
        (MILLIS_PER_SECOND, "SECOND"),
        (MILLIS_PER_MINUTE, "MINUTE"),
        (MILLIS_PER_HOUR, "HOUR"),
        (MILLIS_PER_DAY, "DAY"),
    ];
    // A count has two digits unless the unit says otherwise, which only DAY may.
    let fits = |(unit, _): &(i64, &str)| millis % unit == 0 && (1..100).contains(&(millis / unit));
    if let Some((unit, name)) = units.into_iter().rfind(fits) {
        return Ok(format!("INTERVAL '{}' {name}", millis / unit));
    }
    let (seconds, fraction) = (millis / 1000, millis % 1000);
    if seconds < 100 {
        return Ok(format!("INTERVAL '{seconds}.{fraction:03}' SECOND"));
    }
    let (days, hours, minutes) = (seconds / 86_400, seconds / 3600 % 24, seconds / 60 % 60);
    let clock = format!("{hours:02}:{minutes:02}:{:02}.{fraction:03}", seconds % 60);
    Ok(format!("INTERVAL '{days} {clock}' DAY(3) TO SECOND(3)"))
}

/// Lines of `--`. Those after the first are indented by `hanging` spaces.
pub fn comment(text: &str, hanging: usize) -> String {
    const WIDTH: usize = 100;
    let (mut out, mut line_start) = ("--".to_owned(), 0);
    for word in text.split(|character: char| character == ' ' || character.is_control()) {
        if out.len() - line_start + word.len() >= WIDTH {
            line_start = out.len() + 1;
            write!(out, "\n--{:hanging$}", "").ok();
        }
        write!(out, " {word}").ok();
    }
    out
}

/// Gives each name once, so that no column needs its table's name before it.
pub struct Names(BTreeMap<String, usize>);

impl Names {
    /// None that it gives will be among `taken`.
    pub fn besides<'a>(taken: impl IntoIterator<Item = &'a str>) -> Self {
        Self(taken.into_iter().map(|name| (name.to_owned(), 1)).collect())
    }

    /// `stem` itself if it is free, else with a number. It comes quoted.
    pub fn fresh(&mut self, stem: &str) -> String {
        let mut name = stem.to_owned();
        while self.0.contains_key(&name) {
            let uses = self.0.entry(stem.to_owned()).or_default();
            *uses += 1;
            name = format!("{stem}_{uses}");
        }
        let quoted = quote(&name);
        self.0.insert(name, 1);
        quoted
    }
}
