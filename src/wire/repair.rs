//! Repairs of a query's closed windows.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Which events to bring in. With neither `from` nor `to`, all that a result may lack.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
#[schema(examples(json!({"from": "2024-01-01T00:00:00Z", "to": "2024-01-01T01:00:00Z"})))]
pub struct RepairRequest {
    /// The earliest event time, in RFC 3339.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(format = DateTime)]
    pub from: Option<String>,
    /// The event time before which it stops.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(format = DateTime)]
    pub to: Option<String>,
    /// Counts what it would give, and changes nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dry_run: Option<bool>,
}

/// The repair that is running, or else the last one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({
    "state": "finished", "dry_run": false, "inherited": false,
    "from": "2024-01-01T00:00:00.000Z", "to": "2024-01-01T01:00:00.000Z",
    "begun": "2024-01-01T09:00:00.000Z", "ended": "2024-01-01T09:00:00.040Z", "progress": 1.0,
    "events_read": 5200, "events_repaired": 200, "corrections": 4, "retractions": 0,
    "lost_events": 0, "unrepaired": null, "error": null, "warnings": []
})))]
pub struct Repair {
    /// `none`, `running`, `finished`, `cancelled` or `failed`.
    pub state: String,
    pub dry_run: bool,
    /// Whether it follows from a repair of a query that this one reads.
    pub inherited: bool,
    /// The times of the events that it is for. `null` where they have no bound, or there were none.
    #[schema(format = DateTime, required)]
    pub from: Option<String>,
    #[schema(format = DateTime, required)]
    pub to: Option<String>,
    #[schema(format = DateTime, required)]
    pub begun: Option<String>,
    #[schema(format = DateTime, required)]
    pub ended: Option<String>,
    /// From 0 to 1: the share of the log that it has read, of what it knows it must.
    pub progress: f64,
    pub events_read: u64,
    /// The events that had been rejected as late, and that it has brought in.
    pub events_repaired: u64,
    /// The rows that it has added or replaced.
    pub corrections: u64,
    pub retractions: u64,
    /// The query's late rejects that no repair has brought in.
    pub lost_events: u64,
    /// The times of the events that a result may still lack.
    #[schema(required)]
    pub unrepaired: Option<TimeRange>,
    /// Why it failed. It has still repaired the times that this does not concern.
    pub error: Option<String>,
    /// The readers and sinks that cannot replace a row.
    pub warnings: Vec<String>,
}

/// From `from`, up to but not including `to`. `null` is no bound.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct TimeRange {
    #[schema(format = DateTime, required)]
    pub from: Option<String>,
    #[schema(format = DateTime, required)]
    pub to: Option<String>,
}
