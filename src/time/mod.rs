//! Instants, durations and watermarks, and how they are spelled.

pub mod calendar;
mod fine;
mod format;
mod instant;
mod length;
mod rfc3339;
#[cfg(test)]
mod tests;
mod zone;

pub use fine::{Instant, NANOS_PER_MILLI};
pub use format::{BadTime, Spelling, TimeFormat};
pub use instant::{ClockTime, Duration, Timestamp, Watermark};
pub use length::{BadDuration, Length};
pub use zone::Zone;
