//! Sources and sinks, and how far they have come.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{JsonObject, SinkSettings, SourceSettings};

/// A source's settings and state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({
    "name": "drop", "created": "2024-01-01T00:00:00.000Z",
    "settings": {"type": "folder", "stream": "clicks", "path": "in"}, "secrets": [], "target": "in",
    "state": "running", "error": null, "failures": 0, "next_retry": null,
    "caught_up": true, "events": 1200, "rejected": 1,
    "reads": [{
        "time": "2024-01-01T00:00:01.000Z", "duration_ms": 4, "start": {"file": "a.csv"},
        "end": {"file": "b.csv"}, "files": 2, "bytes": 48211, "events": 1200, "rejected": 1
    }]
})))]
pub struct Source {
    pub name: String,
    #[schema(format = DateTime)]
    pub created: String,
    /// Without the secrets.
    #[serde(deserialize_with = "crate::plan::spec::known_part_of")]
    pub settings: SourceSettings,
    /// The fields that are set but left out of `settings`.
    pub secrets: Vec<String>,
    /// What it reads, in short.
    pub target: String,
    /// `running`, `retrying`, `paused` or `failed`.
    pub state: String,
    /// Why it is retrying or has failed.
    pub error: Option<String>,
    /// How many attempts in a row have failed.
    pub failures: u64,
    #[schema(format = DateTime)]
    pub next_retry: Option<String>,
    /// Whether its last look found nothing to read or to wait for.
    pub caught_up: bool,
    /// How many events it has stored.
    pub events: u64,
    /// How many records it has set aside.
    pub rejected: u64,
    /// The last 20 reads that found something since the server started, newest first.
    pub reads: Vec<SourceRead>,
}

/// What one trigger of a source read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct SourceRead {
    /// When it began.
    #[schema(format = DateTime)]
    pub time: String,
    pub duration_ms: u64,
    /// Where it began, in the terms of the source's type.
    pub start: JsonObject,
    pub end: JsonObject,
    pub files: u64,
    pub bytes: u64,
    pub events: u64,
    pub rejected: u64,
}

/// Where a Kafka source goes on when its topic is no longer the one that it has read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SourceStart {
    Earliest,
    Latest,
    /// At the offsets that it has stored.
    Stored,
}

impl SourceStart {
    pub const ALL: [Self; 3] = [Self::Earliest, Self::Latest, Self::Stored];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Earliest => "earliest",
            Self::Latest => "latest",
            Self::Stored => "stored",
        }
    }
}

/// Sources in order of name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({"sources": []})))]
pub struct SourceList {
    pub sources: Vec<Source>,
}

/// A record that a source could not read, or that its stream's settings refuse.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct SourceReject {
    /// Counts from 1.
    pub seq: u64,
    #[schema(format = DateTime)]
    pub time: String,
    /// Where it lies on the other side.
    pub place: String,
    pub detail: String,
    /// Its text, which ends in `…` if it is cut: at 64 KiB, or at 1 KiB once newer ones fill 1 MiB.
    pub record: Option<String>,
}

/// Consecutive rejects, of the newest 1,000 that a source keeps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({
    "rejects": [{
        "seq": 1, "time": "2024-01-01T00:00:01.000Z", "place": "a.csv, line 17",
        "detail": "a cell opens a double quote that is never closed; close it", "record": "\"/a,1"
    }],
    "next": 1
})))]
pub struct SourceRejectPage {
    pub rejects: Vec<SourceReject>,
    /// Pass it as `after` to go on.
    pub next: u64,
}

/// A sink's settings and state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({
    "name": "alerts", "created": "2024-01-01T00:00:00.000Z",
    "settings": {"type": "webhook", "from": "queries.per_page"}, "secrets": ["url", "secret"],
    "target": "https://hooks.example.com", "state": "retrying",
    "error": "the receiver answered 503 Service Unavailable", "failures": 3,
    "next_retry": "2024-01-01T00:00:09.000Z", "query_replaced": false, "cursor": 41, "lag": 7
})))]
pub struct Sink {
    pub name: String,
    #[schema(format = DateTime)]
    pub created: String,
    /// Without the secrets.
    #[serde(deserialize_with = "crate::plan::spec::known_part_of")]
    pub settings: SinkSettings,
    /// The fields that are set but left out of `settings`.
    pub secrets: Vec<String>,
    /// Where it writes, in short.
    pub target: String,
    /// `running`, `retrying`, `paused` or `failed`.
    pub state: String,
    /// Why it is retrying, has failed, or has paused by itself.
    pub error: Option<String>,
    /// How many attempts in a row have failed.
    pub failures: u64,
    #[schema(format = DateTime)]
    pub next_retry: Option<String>,
    /// Whether it waits to be resumed because its query was replaced.
    pub query_replaced: bool,
    /// The last `seq` that was delivered, or for a stream the next offset to deliver.
    pub cursor: u64,
    /// How many results or records wait.
    pub lag: u64,
}

/// Sinks in order of name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({"sinks": []})))]
pub struct SinkList {
    pub sinks: Vec<Sink>,
}
