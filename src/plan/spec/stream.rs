//! The settings of a stream.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::size::{self, ByteSize};
use super::{TimeSpec, WatermarkSpec};

/// The settings of a stream. All are optional.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct StreamSettings {
    /// The partitions that watermarks wait for from the start.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partitions: Option<Vec<String>>,
    /// The event field that names an event's partition.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition_field: Option<String>,
    /// What `_timestamp` is. By default, `create_time`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timestamp_type: Option<TimestampType>,
    /// Refuses a request with a record's timestamp further than this behind the clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_timestamp_before: Option<String>,
    /// Refuses a request with a record's timestamp further than this ahead of the clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_timestamp_after: Option<String>,
    /// The default that a query copies when it is registered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<TimeSpec>,
    /// The default that a query copies when it is registered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watermark: Option<WatermarkSpec>,
    /// How long events are kept. By default for ever, or as `--event-retention` says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retention: Option<RetentionSpec>,
    /// Fields with a declared type, which is checked at ingest and applied on reading.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub columns: Option<Vec<ColumnSpec>>,
    /// Makes it a table: each event replaces the row that has its values in these fields, as of its
    /// event time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub primary_key: Option<Vec<String>>,
    /// What the events of a stream with a `primary_key` are. By default, `upsert`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub change_format: Option<ChangeFormat>,
    /// What it holds, in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
}

/// An `upsert` is the row itself. A `debezium` event has the row in `after`, or in `before` if it
/// deletes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ChangeFormat {
    Upsert,
    Debezium,
}

/// `create_time` takes the record's own timestamp if it has one; `log_append_time` always takes the
/// server's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum TimestampType {
    CreateTime,
    LogAppendTime,
}

/// Bounds on a log. The oldest entries go first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RetentionSpec {
    /// By append time. `off` keeps everything, whatever the server's flags say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_age: Option<String>,
    /// As stored on disk.
    #[serde(default, deserialize_with = "size::read", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<ByteSize>)]
    pub max_bytes: Option<u64>,
}

/// A field with a declared type, or a value that queries compute from each event.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct ColumnSpec {
    /// Required.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// A SQL type, such as `BIGINT` or `ROW<x INT, y INT>`. Required, unless `expr` is given.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// Whether an event must have a value for it. By default it need not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_null: Option<bool>,
    /// Makes it a computed column: an expression over the other columns, such as `PROCTIME()`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expr: Option<String>,
    /// Makes it a part of the record, and not a field of the event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata: Option<MetadataKey>,
    /// With `metadata`: whether `INSERT` leaves it out.
    #[serde(rename = "virtual", skip_serializing_if = "Option::is_none")]
    pub is_virtual: Option<bool>,
    /// Shown by `DESCRIBE`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
}

/// `topic` is the name of a Kafka source's partition without its number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MetadataKey {
    Timestamp,
    Partition,
    Offset,
    Key,
    Topic,
}
