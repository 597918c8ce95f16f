//! The server's health, clock and disk.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The answer of a healthy server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({"status": "ok", "version": "0.1.0"})))]
pub struct Health {
    pub status: String,
    pub version: String,
}

/// A time for the manual clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"now": "2024-01-01T00:42:00Z"})))]
pub struct SetClock {
    /// Not before the clock's present time.
    #[schema(format = DateTime)]
    pub now: String,
}

/// The server's clock, which stamps appends and fires timers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({"now": "2024-01-01T00:42:00.000Z", "kind": "manual"})))]
pub struct Clock {
    #[schema(format = DateTime)]
    pub now: String,
    /// `system` or `manual`.
    pub kind: String,
    /// Absent while it follows the machine's clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<ClockProblem>,
}

/// Why the server's clock differs from the machine's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct ClockProblem {
    /// `standing_still` while the machine's clock is behind a time that was already used, so that no
    /// timer fires; `doubting_leap` while it is too far ahead to be followed.
    pub state: String,
    #[schema(format = DateTime)]
    pub machine_now: String,
}

/// How the server stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({
    "clock": {"now": "2024-01-01T00:42:00.000Z", "kind": "system"},
    "disk": {
        "free_bytes": 1_268_435_456, "stored_bytes": 300_000_000, "state_bytes": 0,
        "growth_bytes_per_day": 100_000_000, "seconds_left": 864_000
    },
    "memory": {
        "limit_bytes": 1_073_741_824, "state_bytes": 12_000_000, "cache_bytes": 0,
        "request_bytes": 65_536
    },
    "unavailable_connectors": {
        "folder": "the server has no folder for connectors: start it with --connector-root"
    }
})))]
pub struct ServerStatus {
    pub clock: Clock,
    pub disk: Disk,
    #[serde(default)]
    pub memory: Memory,
    /// Each `type` of source or sink that this server cannot run, and why.
    #[serde(default)]
    pub unavailable_connectors: BTreeMap<String, String>,
}

/// What the server's memory is used for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Memory {
    /// What `--memory` allows.
    pub limit_bytes: u64,
    /// State that is in memory.
    pub state_bytes: u64,
    /// Pages of state that is on disk.
    pub cache_bytes: u64,
    /// Bodies, answers and feeds.
    pub request_bytes: u64,
}

/// The data folder's disk.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Disk {
    pub free_bytes: u64,
    /// Events, results and rejects.
    pub stored_bytes: u64,
    /// The files of queries' state.
    #[serde(default)]
    pub state_bytes: u64,
    /// Less what retention frees, over the last day or since the start.
    pub growth_bytes_per_day: i64,
    /// Until writes are refused, at that rate. `null` while nothing grows.
    #[schema(required)]
    pub seconds_left: Option<u64>,
}
