//! The parts of a spec that streams and queries share: event time and the watermark.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Where an event's time comes from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct TimeSpec {
    /// A path into the event, such as `ts` or `meta.created`; or `_append_time`. By default,
    /// `_timestamp`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// An expression that gives the time, in place of `field`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expr: Option<String>,
    /// `auto` (the default), `iso8601`, `epoch_s`, `epoch_ms`, `epoch_us`, `epoch_ns`,
    /// `dotnet_ticks`, `spreadsheet_days` or a strftime pattern.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub format: Option<String>,
    /// The IANA zone of text that has no offset. By default, `UTC`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timezone: Option<String>,
}

/// How the watermark moves. A window closes when the watermark reaches its end.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct WatermarkSpec {
    /// May be left out beside `delay`, which implies `bounded`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub strategy: Option<StrategyKind>,
    /// `bounded`: how far it stays behind the highest event time. `processing_time`: behind the
    /// clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delay: Option<String>,
    /// With `key`, each key's windows close by that key's own events. By default, `query`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<ScopeKind>,
    /// `punctuated`: the condition that marks the events that move it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<String>,
    /// `punctuated`: an expression that gives the new watermark. By default, the event's time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<String>,
    /// In place of `when` and `at`: the call of a watermark function, such as `my_watermark(kind)`.
    /// It implies `punctuated`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generator: Option<String>,
    /// `adaptive`: the first and the longest delay.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_delay: Option<String>,
    /// `adaptive`: the share of events that the delay should cover. By default, 0.999.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completeness: Option<f64>,
    /// When it is recomputed. By default, `per_event`, or `per_batch` with scope `key`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub emit: Option<EmitKind>,
    /// The period of `emit: periodic`. By default, `200ms`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<String>,
    /// A partition that is silent this long no longer holds it back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_timeout: Option<String>,
    /// What it does while all partitions are idle. By default, `hold`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_idle: Option<IdleKind>,
    /// Whether event times ahead of the server's clock count as the clock. By default they do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cap_at_clock: Option<bool>,
    /// Events further than this ahead of their append time are rejected. By default `1h`, or
    /// with scope `key` `off`, which lifts it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_future: Option<String>,
    /// A partition further than this ahead of the watermark waits in the log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_drift: Option<String>,
    /// A partition further than this behind the watermark does not hold it back. By default `1d`;
    /// `off` lifts it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_lag: Option<String>,
}

/// What moves a partition's watermark.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StrategyKind {
    Bounded,
    Monotonous,
    Punctuated,
    Source,
    Adaptive,
    ProcessingTime,
    None,
}

/// Whether the query has one watermark, or one for each key of its windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ScopeKind {
    Query,
    Key,
}

/// When the watermark is recomputed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EmitKind {
    PerEvent,
    PerBatch,
    Periodic,
}

/// Whether the watermark stays or follows the clock while all partitions are idle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum IdleKind {
    Hold,
    Advance,
}
