//! A folder of definitions, and what applying it changes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Replacement, Secret};

/// The streams, queries, functions, sources and sinks that a server should have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
#[schema(examples(json!({"files": {
    "streams/orders.json": "{\"time\": {\"field\": \"ts\"}}",
    "large.sql": "CREATE VIEW large AS SELECT id FROM orders WHERE region = '${REGION}'"
}, "variables": {"REGION": "eu"}})))]
pub struct Definitions {
    /// Each file's text, by its path. A `.sql` file has statements. A `.json` file is the body of a
    /// `PUT`, and lies in `streams/`, `queries/`, `functions/`, `sources/` or `sinks/`.
    pub files: BTreeMap<String, String>,
    /// The text that each `${NAME}` in the files stands for. No answer repeats it.
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, String>, required = false)]
    pub variables: BTreeMap<String, Secret>,
}

/// All of a server's definitions, as files that can be applied.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({"files": {"streams/clicks.json": "{}\n"}, "variables": [], "warnings": []})))]
pub struct Dump {
    /// Each file's text, by its path.
    pub files: BTreeMap<String, String>,
    /// Those that stand for secrets. Another server needs their values.
    pub variables: Vec<String>,
    /// What would not come out the same on another server.
    pub warnings: Vec<String>,
}

/// What applying definitions changed, or in a dry run would change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({
    "changes": [{
        "action": "update", "kind": "stream", "name": "orders", "file": "streams/orders.json", "line": 1,
        "differences": [{"field": "retention.max_age", "before": "7d", "after": "30d", "hidden": false}],
        "warnings": []
    }],
    "unchanged": 4, "others": ["queries/scratch"], "needs": [], "warnings": [], "etag": "\"5d1c0e6f3a9b4c24\""
})))]
pub struct Applied {
    /// In the order in which they are made.
    pub changes: Vec<DefinitionChange>,
    /// How many definitions the server already has as they are.
    pub unchanged: u64,
    /// What the files neither define nor use, and `prune` would delete.
    pub others: Vec<String>,
    /// In a dry run: the parameters without which these changes are refused.
    pub needs: Vec<String>,
    pub warnings: Vec<String>,
    /// That of the server's definitions before these changes, for `If-Match`.
    pub etag: String,
}

/// One step towards the definitions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct DefinitionChange {
    /// `create`, `update`, `delete`, or `replace` for a query that gets another plan.
    pub action: String,
    /// `function`, `stream`, `query`, `source` or `sink`.
    pub kind: String,
    pub name: String,
    /// Where it is defined.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
    /// For `update` and `replace`. A query has none if only what it reads or calls has changed.
    pub differences: Vec<Difference>,
    /// For `replace`: what is kept, rebuilt and lost.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replacement: Option<Replacement>,
    /// For a stream that is deleted: how many stored events go with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deleted_events: Option<u64>,
    pub warnings: Vec<String>,
}

/// A field that gets another value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Difference {
    /// A path such as `watermark.delay`.
    pub field: String,
    /// Text as it is, and any other value as JSON. `null` if it is not set.
    #[schema(required)]
    pub before: Option<String>,
    #[schema(required)]
    pub after: Option<String>,
    /// Whether both are left out, since the field is a secret or holds a variable.
    pub hidden: bool,
}
