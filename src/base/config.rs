//! What a service is started with.

use std::path::PathBuf;

use super::Error;
use super::machine::default_memory;
use crate::plan::{PlanLimits, Retention};
use crate::store::Store;

#[derive(Clone, Debug)]
pub struct Config {
    pub data_dir: PathBuf,
    pub clock: ClockKind,
    pub limits: Limits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClockKind {
    System,
    /// Starts where the data left it, and moves only when it is set.
    Manual,
}

#[derive(Clone, Debug)]
pub struct Limits {
    pub max_streams: usize,
    pub max_queries: usize,
    /// Sources and sinks together.
    pub max_connectors: usize,
    /// Of one stream.
    pub max_partitions: usize,
    /// Of one stream.
    pub max_idempotency_keys: usize,
    /// Of the whole process.
    pub memory: u64,
    /// Of one query, in memory and on disk.
    pub max_state_bytes: u64,
    /// Requests are refused below this. Results, checkpoints and clock marks may use what is left.
    pub min_free_disk_bytes: u64,
    /// Of a one-shot `SELECT`.
    pub max_select_rows: usize,
    /// For a stream that sets none.
    pub event_retention: Retention,
    /// For a query that sets none.
    pub result_retention: Retention,
    pub plan: PlanLimits,
}

impl Limits {
    pub fn check_free_disk(&self, store: &Store) -> Result<(), Error> {
        if store.free_bytes()? >= self.min_free_disk_bytes { Ok(()) } else { Err(Error::DiskFull) }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_streams: 10_000,
            max_queries: 1_000,
            max_connectors: 256,
            max_partitions: 100_000,
            max_idempotency_keys: usize::MAX,
            memory: default_memory(),
            max_state_bytes: u64::MAX,
            min_free_disk_bytes: 256 << 20,
            max_select_rows: 10_000,
            event_retention: Retention::default(),
            result_retention: Retention::default(),
            plan: PlanLimits::default(),
        }
    }
}
