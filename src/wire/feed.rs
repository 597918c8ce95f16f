//! What a query gives: results, rejects, its table, and the named events of a feed.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::JsonObject;

/// From `start`, up to but not including `end`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Window {
    #[schema(format = DateTime)]
    pub start: String,
    #[schema(format = DateTime)]
    pub end: String,
}

/// One change to a query's output. Upsert by `window` and `key`, delete on `retract`, and clear on
/// `reset`. A row whose `key` is `null` is never updated: append it, and on `retract` delete one equal to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct QueryResult {
    /// Counts from 1, and means this result for ever. It jumps only where numbers may have been
    /// given to results that were lost, as after a restore.
    pub seq: u64,
    /// `early`, `on_time`, `late`, `correction`, `retract`, `snapshot`, `reset` or `erased`.
    pub kind: String,
    /// `null` if there is no time window.
    #[schema(required)]
    pub window: Option<Window>,
    /// The `group_by` values.
    #[schema(required)]
    pub key: Option<JsonObject>,
    /// The `group_by` values and the `select` columns. `null` only in a `reset`, or if it is `erased`.
    #[schema(required)]
    pub row: Option<JsonObject>,
    /// Whether the row can no longer change, but by a repair.
    #[serde(rename = "final")]
    pub is_final: bool,
    /// Marks the end of a micro-batch or timer, which is the moment to redraw.
    pub last_in_batch: bool,
    /// The query's watermark when it gave the row.
    #[schema(format = DateTime, required)]
    pub watermark: Option<String>,
    /// The append time of the batch, or the due time of the timer, that caused it.
    #[schema(format = DateTime)]
    pub processing_time: String,
    /// Only in the notice of an erasure: the seqs whose rows are to be deleted, as pairs of a first
    /// and a last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub erased: Vec<[u64; 2]>,
}

/// Consecutive results.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({
    "results": [{
        "seq": 1, "kind": "on_time",
        "window": {"start": "2024-01-01T00:00:00.000Z", "end": "2024-01-01T00:30:00.000Z"},
        "key": {"page": "/a"}, "row": {"page": "/a", "n": 3}, "final": true, "last_in_batch": true,
        "watermark": "2024-01-01T00:31:00.000Z", "processing_time": "2024-01-01T00:42:00.000Z"
    }],
    "next": 1, "watermark": "2024-01-01T00:31:00.000Z", "caught_up": true
})))]
pub struct ResultPage {
    pub results: Vec<QueryResult>,
    /// Pass it as `after` to go on.
    pub next: u64,
    #[schema(format = DateTime, required)]
    pub watermark: Option<String>,
    /// Whether the query has taken in every write that was acknowledged before the request.
    pub caught_up: bool,
}

/// An event that a query set aside.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Reject {
    /// Counts as a result's does, apart from the results.
    pub seq: u64,
    /// `late`, `future`, `bad_time`, `bad_value` or `erased`.
    pub reason: String,
    pub detail: String,
    pub stream: String,
    /// `null` for a bad value that was met after a join, a pattern or a grouping.
    #[schema(required)]
    pub offset: Option<u64>,
    /// With no `offset`, only the fields that the query still had of it.
    pub event: JsonObject,
    /// `null` if it could not be read.
    #[schema(format = DateTime, required)]
    pub event_time: Option<String>,
    /// The watermark that it was judged against.
    #[schema(format = DateTime, required)]
    pub watermark: Option<String>,
    /// When it was judged, by the server's clock.
    #[schema(format = DateTime)]
    pub processing_time: String,
}

/// Consecutive rejects.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({
    "rejects": [{
        "seq": 1, "reason": "late", "detail": "its window had closed", "stream": "clicks",
        "offset": 4, "event": {"page": "/a", "ts": "2024-01-01T00:05:00Z"},
        "event_time": "2024-01-01T00:05:00.000Z", "watermark": "2024-01-01T00:31:00.000Z",
        "processing_time": "2024-01-01T00:43:00.000Z"
    }],
    "next": 1, "watermark": "2024-01-01T00:31:00.000Z", "caught_up": true
})))]
pub struct RejectPage {
    pub rejects: Vec<Reject>,
    /// Pass it as `after` to go on.
    pub next: u64,
    #[schema(format = DateTime, required)]
    pub watermark: Option<String>,
    /// Whether the query has taken in every write that was acknowledged before the request.
    pub caught_up: bool,
}

/// The present value of one group.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct TableRow {
    #[schema(required)]
    pub window: Option<Window>,
    #[schema(required)]
    pub key: Option<JsonObject>,
    pub row: JsonObject,
}

/// Part of the rows of the windows that a query still holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({
    "rows": [{
        "window": {"start": "2024-01-01T00:30:00.000Z", "end": "2024-01-01T01:00:00.000Z"},
        "key": {"page": "/a"}, "row": {"page": "/a", "n": 1}
    }],
    "seq": 1, "next_cursor": null, "caught_up": true
})))]
pub struct TablePage {
    pub rows: Vec<TableRow>,
    /// Every page is as of this result. Subscribe after it to miss nothing.
    pub seq: u64,
    /// Pass it as `cursor` for the next page. `null` on the last.
    #[schema(required)]
    pub next_cursor: Option<String>,
    /// Whether the query has taken in every write that was acknowledged before the request.
    pub caught_up: bool,
}

/// The data of a feed's `watermark` event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct WatermarkEvent {
    /// Only in `/v1/feed`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    #[schema(format = DateTime)]
    pub watermark: String,
}

/// The data of a feed's `gap` event: retention took what lay between `after` and `next`, or else
/// the server no longer has what it gave after `kept`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct GapEvent {
    /// Only in `/v1/feed`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    /// The last `seq` before the gap.
    pub after: u64,
    /// The first `seq` that is still held.
    pub next: u64,
    /// Only if the reader is ahead, as after a restore: what it was given after this `seq` is
    /// withdrawn.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kept: Option<u64>,
}

/// The data of a feed's `end` event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct EndEvent {
    /// Only in `/v1/feed`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub query: Option<String>,
    /// `finished` or `deleted`. Or `expired`, if the token has: go on with a new one.
    pub reason: String,
}

/// The data of an unnamed event of `/v1/feed`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct FeedResult {
    pub query: String,
    pub result: QueryResult,
}
