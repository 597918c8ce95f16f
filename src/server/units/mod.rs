//! Sizes and lengths of time as flags spell them.

#[cfg(test)]
mod tests;

use std::time::Duration;

const UNITS: [(&str, u64); 10] = [
    ("", 1),
    ("B", 1),
    ("KiB", 1 << 10),
    ("MiB", 1 << 20),
    ("GiB", 1 << 30),
    ("TiB", 1 << 40),
    ("kB", 1_000),
    ("MB", 1_000_000),
    ("GB", 1_000_000_000),
    ("TB", 1_000_000_000_000),
];

/// `65536`, `64KiB` or `2 GB`.
pub fn bytes<T: TryFrom<u64>>(text: &str) -> Result<T, &'static str> {
    let digits = text.find(|character: char| !character.is_ascii_digit()).unwrap_or(text.len());
    let (number, unit) = text.split_at(digits);
    let unit = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()));
    let (number, (_, factor)) = (number.parse::<u64>().ok().zip(unit))
        .ok_or("give a whole number of bytes, or one with a unit such as 64KiB, 16MiB or 2GB")?;
    number.checked_mul(*factor).and_then(|bytes| bytes.try_into().ok()).ok_or("it is too large")
}

/// A positive duration of at most a day, so that adding it to an instant cannot overflow.
pub fn timeout(text: &str) -> Result<Duration, String> {
    let duration = text.parse::<crate::time::Duration>().map_err(|error| error.to_string())?;
    match u64::try_from(duration.millis()) {
        Ok(millis @ 1..=86_400_000) => Ok(Duration::from_millis(millis)),
        _ => Err("it must be between 1ms and 24h".to_owned()),
    }
}
