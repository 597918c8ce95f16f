//! Where a query's watermark stands, and what it waits for.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// What a query waits for, and why.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({
    "watermark": "2024-01-01T01:36:00.000Z", "now": "2024-01-01T02:00:00.000Z",
    "held_by": "b", "held_by_source": "clicks",
    "next_window": {"start": "2024-01-01T01:30:00.000Z", "end": "2024-01-01T02:00:00.000Z"},
    "cause": "silent_partition",
    "explanation": "[01:30, 02:00) closes when partition `b` sends an event at or after 02:10. It \
                    has been silent for 14 minutes; set watermark.idle_timeout to go on without it.",
    "partitions": [{
        "source": "clicks", "partition": "b", "state": "active",
        "watermark": "2024-01-01T01:36:00.000Z", "max_event_time": "2024-01-01T01:46:00.000Z",
        "last_seen": "2024-01-01T01:46:00.000Z", "idle_at": null
    }],
    "partition_count": 2, "next_cursor": "1", "caught_up": true
})))]
pub struct WatermarkReport {
    /// `null` until it is known. With a watermark for each key, until a drain.
    #[schema(format = DateTime, required)]
    pub watermark: Option<String>,
    /// The server's clock.
    #[schema(format = DateTime)]
    pub now: String,
    /// The slowest partition that the query waits for, or `null` if it waits for none.
    #[schema(required)]
    pub held_by: Option<String>,
    /// The stream, or the query as `queries.NAME`, whose watermark is the lowest.
    #[schema(required)]
    pub held_by_source: Option<String>,
    /// The open window that closes first, or `null` if none holds an event.
    #[schema(required)]
    pub next_window: Option<super::Window>,
    /// A stable word for what `explanation` says, such as `silent_partition` or `all_rejected`.
    pub cause: String,
    /// The cause and the remedy, for people. Names are between backticks, and times are in UTC.
    pub explanation: String,
    /// Slowest first, and the idle ones last.
    pub partitions: Vec<PartitionWatermark>,
    /// How many there are on all pages.
    pub partition_count: u64,
    /// Pass it as `cursor` for the next page. `null` on the last.
    #[schema(required)]
    pub next_cursor: Option<String>,
    /// Whether this reflects every write that was acknowledged before the request.
    pub caught_up: bool,
    /// With a watermark for each key: how many keys the query knows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_count: Option<u64>,
    /// The key that was asked for, if the query knows it. Unasked, the one that it heard last.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<KeyWatermark>,
}

/// One key of a query that has a watermark for each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct KeyWatermark {
    /// One for each part of `group_by`.
    pub values: Vec<serde_json::Value>,
    /// `active`, or `idle` once `idle_timeout` has brought out its windows.
    pub state: String,
    #[schema(format = DateTime, required)]
    pub watermark: Option<String>,
    /// The highest time that its events gave the watermark.
    #[schema(format = DateTime, required)]
    pub max_event_time: Option<String>,
    /// When the query read its latest event, in processing time.
    #[schema(format = DateTime)]
    pub last_seen: String,
    /// When it went idle, or will unless it speaks. `null` with no `idle_timeout`, and during an
    /// outage.
    #[schema(format = DateTime, required)]
    pub idle_at: Option<String>,
    /// Its first window that has yet to give a row.
    #[schema(required)]
    pub next_window: Option<super::Window>,
}

/// One partition, as one query sees it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct PartitionWatermark {
    /// Its stream.
    pub source: String,
    pub partition: String,
    /// `active`; `awaited` if it was declared and has not spoken; `idle` if the query goes on
    /// without it; `behind` if it does so for `max_lag`; or `ahead` while `max_drift` leaves its
    /// events unread.
    pub state: String,
    #[schema(format = DateTime, required)]
    pub watermark: Option<String>,
    /// The highest time that its events gave the watermark.
    #[schema(format = DateTime, required)]
    pub max_event_time: Option<String>,
    /// When the query read its latest event or heartbeat, in processing time.
    #[schema(format = DateTime, required)]
    pub last_seen: Option<String>,
    /// When it went idle, or will unless it speaks. `null` with no `idle_timeout`, and during an
    /// outage.
    #[schema(format = DateTime, required)]
    pub idle_at: Option<String>,
}
