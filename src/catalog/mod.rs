//! The streams, queries, sources and sinks that exist, and how long their logs are kept.

pub mod connector;
pub mod disk_use;
pub mod keeper;
pub mod shared;
