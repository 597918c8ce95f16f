//! A query's present rows.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{JsonObject, Window};

/// The present value of one row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct PresentRow {
    #[schema(required)]
    pub window: Option<Window>,
    #[schema(required)]
    pub key: Option<JsonObject>,
    pub row: JsonObject,
    /// Whether the row can no longer change, but by a repair.
    #[serde(rename = "final")]
    pub is_final: bool,
}

/// Some of a query's present rows, by time and then by key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({
    "rows": [{
        "window": {"start": "2024-01-01T00:00:00.000Z", "end": "2024-01-01T00:30:00.000Z"},
        "key": {"page": "/a"}, "row": {"page": "/a", "n": 3}, "final": true
    }],
    "seq": 1, "next_cursor": null, "caught_up": true
})))]
pub struct RowPage {
    pub rows: Vec<PresentRow>,
    /// The rows reflect the results up to this one. Subscribe after it to miss nothing.
    pub seq: u64,
    /// Pass it as `cursor` for the next page. `null` on the last.
    #[schema(required)]
    pub next_cursor: Option<String>,
    /// Whether the query has taken in every write that was acknowledged before the request.
    pub caught_up: bool,
}
