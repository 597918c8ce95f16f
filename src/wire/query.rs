//! Queries and how far they have come.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{QuerySpec, Replacement};

/// A query's spec and state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({
    "name": "per_page", "id": "7", "etag": "\"7-9f3b\"",
    "created": "2024-01-01T00:00:00.000Z",
    "spec": {
        "from": "clicks", "time": {"field": "ts"}, "watermark": {"delay": "10m"},
        "window": {"type": "tumbling", "size": "30m"}, "group_by": ["page"],
        "select": {"n": "count(*)"}
    },
    "sources": ["clicks"], "state": "running", "error": null,
    "watermark": "2024-01-01T00:31:00.000Z",
    "counts": {
        "read": 5, "counted": 4, "filtered": 0, "duplicates": 0, "rejected": 1,
        "late": 1, "future": 0, "bad_time": 0, "bad_value": 0
    },
    "lost_events": 1, "state_rows": 1, "state_bytes": 96, "result_count": 1, "last_seq": 1, "last_reject_seq": 1,
    "caught_up": true, "warnings": []
})))]
pub struct Query {
    pub name: String,
    /// Changes when the query is replaced by one with another plan.
    pub id: String,
    /// For `If-Match`, with its quotes. It changes with the spec. After a dry run, it is still the registered one's.
    #[serde(default)]
    pub etag: String,
    #[schema(format = DateTime)]
    pub created: String,
    #[serde(deserialize_with = "crate::plan::spec::known_part_of_spec")]
    pub spec: QuerySpec,
    /// The streams that it reads, and the queries, as `queries.NAME`.
    pub sources: Vec<String>,
    /// `running`, `paused`, `finished` or `failed`.
    pub state: String,
    /// Why it failed.
    pub error: Option<String>,
    /// `null` until it is known.
    #[schema(format = DateTime, required)]
    pub watermark: Option<String>,
    pub counts: Counts,
    /// The late rejects that no repair has brought in.
    #[serde(default)]
    pub lost_events: u64,
    /// The groups and rows that it holds in memory.
    pub state_rows: u64,
    /// Their size, which `--max-state-bytes` bounds.
    pub state_bytes: u64,
    /// How many results it has given, with those of the queries that it replaced.
    #[serde(default)]
    pub result_count: u64,
    /// The `seq` of the latest result, or 0.
    pub last_seq: u64,
    /// The `seq` of the latest reject, or 0.
    pub last_reject_seq: u64,
    /// Whether this reflects every write that was acknowledged before the request.
    pub caught_up: bool,
    pub warnings: Vec<String>,
    /// Only in the answer to a `PUT` that replaces it, or in a dry run would.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replacement: Option<Replacement>,
}

/// What became of the events: `read` = `counted` + `filtered` + `duplicates` + `rejected`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Counts {
    pub read: u64,
    pub counted: u64,
    pub filtered: u64,
    pub duplicates: u64,
    /// `late` + `future` + `bad_time` + `bad_value`.
    pub rejected: u64,
    pub late: u64,
    pub future: u64,
    pub bad_time: u64,
    pub bad_value: u64,
}

/// Queries in order of name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({"queries": []})))]
pub struct QueryList {
    pub queries: Vec<Query>,
}

/// A query's recent checkpoints, newest first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({"checkpoints": [{
    "id": 7, "begun": "2024-01-01T00:42:00.000Z", "committed": "2024-01-01T00:42:00.004Z",
    "watermark": "2024-01-01T00:31:00.000Z", "bytes": 412, "seq": 1,
    "offsets": [{"source": "clicks", "offset": 3}]
}]})))]
pub struct CheckpointList {
    pub checkpoints: Vec<Checkpoint>,
}

/// A saved copy of a query's state, from which a restart goes on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Checkpoint {
    pub id: u64,
    #[schema(format = DateTime)]
    pub begun: String,
    /// When it was on disk.
    #[schema(format = DateTime)]
    pub committed: String,
    #[schema(format = DateTime, required)]
    pub watermark: Option<String>,
    /// The size of the state as stored.
    pub bytes: u64,
    /// The `seq` of the last result before it, or 0.
    pub seq: u64,
    pub offsets: Vec<SourceOffset>,
}

/// How far a source had been read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct SourceOffset {
    /// A stream, or a query as `queries.NAME`.
    pub source: String,
    /// The next to be read.
    pub offset: u64,
}
