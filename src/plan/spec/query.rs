//! The spec of a query.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::size::{self, ByteSize};
use super::{
    AlertSpec, ColumnSpec, FillSpec, JoinSpec, ProcessSpec, RetentionSpec, TimeSpec, WatermarkSpec,
};

/// A continuous query: give `from` and its clauses, or `sql`. Expressions are SQL, and durations
/// are text such as `500ms`, `1h30m` or `PT10M`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct QuerySpec {
    /// The stream to read, or `queries.NAME` for the results of another query.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// A `SELECT`, in place of `from`, `where`, `window`, `group_by`, `select`, `having`,
    /// `order_by` and `limit`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sql: Option<String>,
    /// With `sql`: the IANA zone whose days its windows and functions follow, and in which times
    /// with no offset are read. By default, `UTC`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timezone: Option<String>,
    /// With `sql`: a `name` for each of its columns, in order, and a `type` to cast it to, if any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub columns: Option<Vec<ColumnSpec>>,
    /// For rows that change: the columns that are each result's `key`, in place of the query's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Vec<String>>,
    /// What it gives, in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
    /// Where each event's time comes from. Without it, the stream's setting applies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<TimeSpec>,
    /// When windows close. Without it, the stream's setting applies.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watermark: Option<WatermarkSpec>,
    /// `time` and `watermark` for single streams, by name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sources: Option<BTreeMap<String, SourceSpec>>,
    /// Keyed streams in which each event finds a row, before `where`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub join: Option<Vec<JoinSpec>>,
    /// Keeps the events for which this holds.
    #[serde(rename = "where", skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
    /// A function with a state and timers for each key, whose rows take the events' place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub process: Option<ProcessSpec>,
    /// Counts only the first event with each combination of these values.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dedupe: Option<Vec<String>>,
    /// How long in event time `dedupe` remembers. By default 24 hours, or with a time window
    /// and a time that is not arrival, the watermark's `delay`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dedupe_within: Option<String>,
    /// How events are grouped in time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub window: Option<WindowSpec>,
    /// Fields or expressions that give each group its key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group_by: Option<Vec<String>>,
    /// Output columns: a name and an expression each. Without it, a query that does not group gives
    /// whole events.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub select: Option<BTreeMap<String, String>>,
    /// Keeps the groups for which this holds. It may use the names of `select`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub having: Option<String>,
    /// Ranks the rows of each window, as in `total desc`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order_by: Option<Vec<String>>,
    /// Keeps this many rows of each window.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<u64>,
    /// Gives a row when these rows have shown trouble or silence for long enough, and one when that ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alert: Option<AlertSpec>,
    /// How long after it closes a window still takes events. By default, not at all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowed_lateness: Option<String>,
    /// How often a closed window that takes events gives a `late` row. By default, `per_event`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub late_rows: Option<LateRowsKind>,
    /// How long state that no watermark frees is kept once it stays unchanged, by the time at which
    /// events are appended. By default, for ever.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state_ttl: Option<String>,
    /// Brings late events into closed windows unasked. By default, only when a request does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<super::RepairSpec>,
    /// Which rows are emitted. By default, `append`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<OutputKind>,
    /// What makes a micro-batch. By default, each request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trigger: Option<TriggerSpec>,
    /// Where in the log to begin. By default, `earliest`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start: Option<StartKind>,
    /// Begins at this offset of the stream, in place of `start`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_offset: Option<u64>,
    /// Begins at this append time (RFC 3339), in place of `start`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<String>,
    /// How long results and rejects are kept. By default for ever, or as `--result-retention` says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retention: Option<RetentionSpec>,
}

/// The time and watermark of one of the streams that a query reads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct SourceSpec {
    /// Takes the place of the query's `time`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<TimeSpec>,
    /// Takes the place of the query's `watermark`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watermark: Option<WatermarkSpec>,
}

/// How events are grouped in time, or by their number.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct WindowSpec {
    /// Required.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<WindowKind>,
    /// The length of a window, or for `count` its number of events.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<WindowSize>,
    /// `sliding`: the time between starts. `count`: the events between rows, by default `size`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slide: Option<WindowSize>,
    /// `cumulative`: how much each window is longer than the one before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    /// Shifts the starts of windows away from the epoch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<String>,
    /// `tumbling`, `sliding`, `cumulative`: the IANA zone whose clocks and calendar the windows
    /// follow, or an expression that gives each event's, such as `customer.zone`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timezone: Option<String>,
    /// `tumbling`, `sliding`, `cumulative`: gives rows for a key's empty windows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fill: Option<FillSpec>,
    /// `session`: the silence that ends a session.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gap: Option<String>,
    /// `session`: an expression that gives the gap of each event, in seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gap_expr: Option<String>,
}

/// The shape of a window.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum WindowKind {
    Tumbling,
    Sliding,
    Cumulative,
    Session,
    Count,
}

/// A duration, or for a count window a number of events.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
#[non_exhaustive]
pub enum WindowSize {
    Duration(String),
    Events(u64),
}

/// `append` emits a window when it closes, `update` also as it changes, and `complete` emits all
/// rows after every change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OutputKind {
    Append,
    Update,
    Complete,
}

/// `per_event` gives a `late` row for each event. `per_batch` gives one for each window and key in a
/// micro-batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LateRowsKind {
    PerEvent,
    PerBatch,
}

/// What makes a micro-batch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct TriggerSpec {
    /// By default, `continuous`.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<TriggerKind>,
    /// `interval`: the time between micro-batches.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub every: Option<String>,
    /// The most events in one micro-batch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_events: Option<u64>,
    /// The most bytes of events in one micro-batch.
    #[serde(default, deserialize_with = "size::read", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<ByteSize>)]
    pub max_bytes: Option<u64>,
}

/// `continuous` takes each request as it comes, `interval` runs on the clock, and `available_now`
/// takes what is there and pauses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TriggerKind {
    Continuous,
    Interval,
    AvailableNow,
}

/// `earliest` reads all that the log holds, `latest` only what comes after registration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StartKind {
    Earliest,
    Latest,
}
