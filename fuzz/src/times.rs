//! A time is refused, or lies in range and reads back from its own spelling. Where jiff reads the
//! same text, the two agree.

use crate::expr::{Number, Value};
use crate::time::{TimeFormat, Timestamp, Zone};

const FORMATS: [&str; 8] = [
    "auto",
    "iso8601",
    "epoch_s",
    "epoch_ms",
    "epoch_us",
    "epoch_ns",
    "dotnet_ticks",
    "spreadsheet_days",
];
const ZONES: [&str; 4] = ["UTC", "Europe/Berlin", "Australia/Lord_Howe", "Pacific/Apia"];

/// The input is a time, and after a `|` perhaps its pattern.
pub fn check(data: &[u8]) {
    let input = String::from_utf8_lossy(data);
    let (text, pattern) = input.split_once('|').unwrap_or((&input, ""));
    let zone = Zone::named(ZONES[data.len() % ZONES.len()]).unwrap();
    let values = [Value::Text(text.into()), Number::parse(text).map_or(Value::Null, Value::Number)];
    for format in FORMATS.into_iter().chain([pattern]) {
        let Ok(format) = TimeFormat::new(format, zone.clone()) else { continue };
        for time in values.iter().filter_map(|value| value.to_time(&format).ok()) {
            assert!((Timestamp::MIN..=Timestamp::MAX).contains(&time));
            assert_eq!(Timestamp::parse_rfc3339(&time.to_string()).ok(), Some(time));
            assert!(zone.from_local(zone.to_local(time)) <= time);
        }
    }
    if let (Ok(ours), Ok(theirs)) =
        (Timestamp::parse_rfc3339(text), text.parse::<jiff::Timestamp>())
    {
        assert_eq!(i128::from(ours.millis()), theirs.as_nanosecond().div_euclid(1_000_000));
    }
}
