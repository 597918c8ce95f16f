//! What all parts of the server use: its errors and limits, wake-ups, and small encoders.

pub mod allowance;
pub mod codec;
mod config;
pub mod crew;
pub mod csv;
mod error;
pub mod json;
pub mod machine;
pub mod names;
pub mod queue;
pub mod retained;
mod role;
pub mod seal;
pub mod signal;
pub mod spool;
pub mod wording;

pub use self::config::{ClockKind, Config, Limits};
pub use self::error::{Error, ErrorKind};
pub use self::role::Role;
