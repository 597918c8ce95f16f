//! Streams, and what is appended to them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{JsonObject, StreamSettings};

/// A stream's settings and the extent of its log.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({
    "name": "clicks", "settings": {"partitions": ["eu", "us"]},
    "created": "2024-01-01T00:00:00.000Z", "first_offset": 0, "next_offset": 3, "stored_bytes": 212,
    "partition_count": 2, "readers": ["per_page"], "retention_held_by": null, "error": null
})))]
pub struct Stream {
    pub name: String,
    #[serde(deserialize_with = "crate::plan::spec::known_part_of_settings")]
    pub settings: StreamSettings,
    #[schema(format = DateTime)]
    pub created: String,
    /// The oldest record that retention has left.
    pub first_offset: u64,
    /// The offset that the next record will get.
    pub next_offset: u64,
    /// On disk, compressed.
    pub stored_bytes: u64,
    pub partition_count: u64,
    /// The queries that read it, and the sinks, as `sinks/NAME`.
    pub readers: Vec<String>,
    /// A query or sink that still needs records which retention would otherwise remove.
    pub retention_held_by: Option<String>,
    /// Damage that was found in the log.
    pub error: Option<String>,
}

/// Streams in order of name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({"streams": []})))]
pub struct StreamList {
    pub streams: Vec<Stream>,
}

/// An event in its envelope.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[serde(deny_unknown_fields)]
pub struct NewRecord {
    /// In a stream with a `primary_key`, `null` deletes the row of `key`.
    #[schema(value_type = Option<JsonObject>, required)]
    pub value: JsonObject,
    /// Queries read it as `_key`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// The source whose watermark it moves. Queries read it as `_partition`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<String>,
    /// When it happened, by default the append time. Queries read it as `_timestamp`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(format = DateTime)]
    pub timestamp: Option<String>,
}

/// What an append stored. All of it is on disk.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({"accepted": 3, "first_offset": 0, "last_offset": 2})))]
pub struct Appended {
    pub accepted: u64,
    /// `null` if nothing was accepted.
    #[schema(required)]
    pub first_offset: Option<u64>,
    #[schema(required)]
    pub last_offset: Option<u64>,
    /// The first 100 events that `on_invalid=skip` left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<SkippedLine>,
    /// How many it left out in all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skipped_count: Option<u64>,
}

/// The columns that a stream declares as text.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({"text_columns": ["version"]})))]
pub struct TextColumns {
    pub text_columns: Vec<String>,
}

/// An event that could not be read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct SkippedLine {
    /// Where it starts in the body, from 1.
    pub line: u64,
    pub detail: String,
}

/// A record as the log holds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct StoredRecord {
    pub offset: u64,
    pub partition: String,
    pub key: Option<String>,
    #[schema(format = DateTime)]
    pub timestamp: String,
    #[schema(format = DateTime)]
    pub append_time: String,
    /// `null` if it deletes a row of a keyed stream, or is erased.
    #[schema(required)]
    pub value: Option<JsonObject>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub erased: bool,
}

/// The current row of one key of a keyed stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct KeyedRow {
    /// The fields of the primary key.
    pub key: JsonObject,
    /// The event, as it was sent.
    pub row: JsonObject,
    /// By the stream's `time`.
    #[schema(format = DateTime)]
    pub event_time: String,
    /// That of the event's record.
    pub offset: u64,
}

/// Current rows of a keyed stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({
    "rows": [{
        "key": {"currency": "eur"}, "row": {"currency": "eur", "rate": 1.1},
        "event_time": "2024-01-01T00:42:00.000Z", "offset": 0
    }],
    "next_cursor": null
})))]
pub struct KeyedRowPage {
    pub rows: Vec<KeyedRow>,
    /// Pass it as `cursor` to go on. It is `null` on the last page.
    #[schema(required)]
    pub next_cursor: Option<String>,
}

/// Consecutive records of a stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({
    "records": [{
        "offset": 0, "partition": "default", "key": null, "timestamp": "2024-01-01T00:42:00.000Z",
        "append_time": "2024-01-01T00:42:00.000Z", "value": {"page": "/a"}
    }],
    "next": 1
})))]
pub struct RecordPage {
    pub records: Vec<StoredRecord>,
    /// Pass it as `from` to go on.
    pub next: u64,
}

/// The promise that no more events will come with a time before `watermark`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"watermark": "2024-01-01T00:30:00Z", "partition": "eu"})))]
pub struct Heartbeat {
    /// At most an hour ahead of the server's clock.
    #[schema(format = DateTime)]
    pub watermark: String,
    /// Without it, the promise holds for every partition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<String>,
}

/// A heartbeat that is on disk.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({"append_time": "2024-01-01T00:42:00.000Z"})))]
pub struct HeartbeatStored {
    #[schema(format = DateTime)]
    pub append_time: String,
}
