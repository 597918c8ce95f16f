//! Erasures of a stream's events, and of a query's rows and state.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::JsonObject;

/// Which events of a stream to erase.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
#[schema(examples(json!({"where": "user_id = 'u17'"})))]
pub struct EraseEvents {
    /// A condition in SQL, as in a query's `where`.
    #[serde(rename = "where")]
    pub condition: String,
    /// Counts what it would erase, and changes nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dry_run: Option<bool>,
}

impl EraseEvents {
    pub fn new(condition: impl Into<String>) -> Self {
        Self { condition: condition.into(), dry_run: None }
    }
}

/// Which rows of a query to erase, with their state. Give `key` or `rebuild`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
#[schema(examples(json!({"key": {"page": "/a"}})))]
pub struct EraseRows {
    /// A value for each of some columns. The rows that have them all go.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<JsonObject>,
    /// The same as a condition, which may only compare columns with values: `user_id = 'u17'`.
    #[serde(rename = "where", skip_serializing_if = "Option::is_none")]
    pub condition: Option<String>,
    /// Erases no row, and computes the state again from the log, without its erased events.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rebuild: Option<bool>,
    /// Goes ahead though other keys lose state that retention has removed the events of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accept_loss: Option<bool>,
    /// Counts what it would erase, and changes nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dry_run: Option<bool>,
}

/// The erasure that is running, or else the last one. It never shows what was asked for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({
    "state": "finished", "dry_run": false, "phase": null, "progress": 1.0,
    "begun": "2024-01-01T09:00:00.000Z", "ended": "2024-01-01T09:00:00.120Z",
    "events": 12, "results": 0, "rejects": 1, "waiting_for": null, "error": null,
    "remains": ["query `usage` keeps what it has computed of them, unless it is erased too"]
})))]
pub struct Erasure {
    /// `none`, `running`, `finished` or `failed`. Once it has finished, no file in the data folder
    /// holds what it erased, but for what `remains` names.
    pub state: String,
    pub dry_run: bool,
    /// While it is running: `preparing`, `rewriting` or `purging`.
    #[schema(required)]
    pub phase: Option<String>,
    /// From 0 to 1.
    pub progress: f64,
    #[schema(format = DateTime, required)]
    pub begun: Option<String>,
    #[schema(format = DateTime, required)]
    pub ended: Option<String>,
    /// How many it erases. The counts are 0 while it is preparing.
    pub events: u64,
    pub results: u64,
    /// With the records that sources have set aside.
    pub rejects: u64,
    /// What keeps it from going on just now.
    #[schema(required)]
    pub waiting_for: Option<String>,
    /// Why it failed. It may have erased a part.
    #[schema(required)]
    pub error: Option<String>,
    /// The queries, streams and sinks that may have copies.
    pub remains: Vec<String>,
}
