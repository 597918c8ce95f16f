//! Instants, durations and watermarks, and how they are spelled.

mod instant;

pub use instant::{ClockTime, Duration, Timestamp, Watermark};
