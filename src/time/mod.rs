//! Instants, durations and watermarks, and how they are spelled.

mod advice;
pub mod calendar;
mod fine;
mod format;
mod instant;
pub mod java;
mod length;
mod prints;
mod rfc3339;
pub mod strftime;
#[cfg(test)]
mod tests;
mod zone;

pub use fine::{Instant, NANOS_PER_MILLI};
pub use format::{BadTime, Spelling, TimeFormat, YEAR_2000_MILLIS};
pub use instant::{ClockTime, Duration, Timestamp, Watermark};
pub use length::{BadDuration, Length};
pub use zone::Zone;
