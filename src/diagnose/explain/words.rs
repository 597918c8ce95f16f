//! Numbers, times and names as a sentence has them.

use std::collections::BTreeSet;

use crate::time::{Duration, Timestamp};

const DAY: Duration = Duration::from_seconds(86_400);

/// `1 event`, `12,000 events`
pub fn count(number: u64, noun: &str) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("{} {noun}{}", groups.join(","), if number == 1 { "" } else { "s" })
}

/// `1 event waits`, `2 events wait`
pub fn waiting(events: u64) -> String {
    format!("{} wait{}", count(events, "event"), if events == 1 { "s" } else { "" })
}

/// In the largest unit of which it has at least two, rounded down: `90 seconds`, `14 minutes`.
pub fn span(duration: Duration) -> String {
    let millis = duration.millis().unsigned_abs();
    let units = [(86_400_000, "day"), (3_600_000, "hour"), (60_000, "minute"), (1000, "second")];
    let fitting = units.into_iter().find(|&(unit, _)| millis >= 2 * unit || millis == unit);
    let (unit, name) = fitting.unwrap_or((1, "millisecond"));
    count(millis / unit, name)
}

/// `02:10`, with seconds if it has any, and with the date unless that is the one of `beside`.
pub fn time(time: Timestamp, beside: Timestamp) -> String {
    let text = time.to_string();
    let (date, clock) = text.trim_end_matches('Z').split_once('T').unwrap_or_default();
    let clock = clock.strip_suffix(":00.000").or(clock.strip_suffix(".000")).unwrap_or(clock);
    if time.floor(DAY) == beside.floor(DAY) { clock.to_owned() } else { format!("{date} {clock}") }
}

/// A user's text between backticks, cut short if it is long.
pub fn quoted(text: &str) -> String {
    const LONGEST: usize = 130;
    let end = text.floor_char_boundary(LONGEST);
    format!("`{}{}`", &text[..end], if end < text.len() { "…" } else { "" })
}

/// The first few of them.
pub fn list<'a>(names: impl ExactSizeIterator<Item = &'a String>) -> String {
    const MOST: usize = 8;
    let more = names.len().saturating_sub(MOST);
    let shown = Vec::from_iter(names.take(MOST).map(|name| quoted(name))).join(", ");
    if more == 0 { shown } else { format!("{shown} and {more} more") }
}

pub fn fields_held(holders: &str, fields: &BTreeSet<String>) -> String {
    let names = if fields.is_empty() { "no fields".to_owned() } else { list(fields.iter()) };
    format!("{holders} have {names}")
}
