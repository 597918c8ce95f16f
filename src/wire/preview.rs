//! What a query would give.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::TableRow;

/// The rows that a query would leave if it were registered and drained now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({
    "rows": [{
        "window": {"start": "2024-01-01T00:00:00.000Z", "end": "2024-01-01T00:30:00.000Z"},
        "key": {"page": "/a"}, "row": {"page": "/a", "n": 3}
    }],
    "truncated": false, "rejected": 0, "warnings": []
})))]
pub struct Preview {
    /// Each as it last stood, in the order in which they last changed.
    pub rows: Vec<TableRow>,
    /// Whether `limit` or `--max-select-rows` cut `rows` short.
    pub truncated: bool,
    /// How many events it set aside, late ones too. If `truncated`, it may not have read them all.
    pub rejected: u64,
    /// The first few different causes of that, for people.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reject_causes: Vec<String>,
    pub warnings: Vec<String>,
}
