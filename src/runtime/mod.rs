//! Runs queries: feeds their engines, publishes what comes out, and takes checkpoints.

pub mod checkpoint;
pub mod excerpt;
pub mod progress;
pub mod query;
pub mod runner;
pub mod table;
