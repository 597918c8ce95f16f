//! Sizes and lengths of time as flags spell them.

#[cfg(test)]
mod tests;

use std::time::Duration;

pub use crate::plan::spec::bytes;

/// A positive duration of at most a day, so that adding it to an instant cannot overflow.
pub fn timeout(text: &str) -> Result<Duration, String> {
    let duration = text.parse::<crate::time::Duration>().map_err(|error| error.to_string())?;
    match u64::try_from(duration.millis()) {
        Ok(millis @ 1..=86_400_000) => Ok(Duration::from_millis(millis)),
        _ => Err("it must be between 1ms and 24h".to_owned()),
    }
}
