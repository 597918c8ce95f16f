//! SQL scripts and what they did.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{JsonObject, Replacement};

/// Statements to run in order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"sql": "SELECT page, count(*) AS n FROM clicks GROUP BY page"})))]
pub struct SqlScript {
    /// Statements such as `CREATE TABLE`, `CREATE VIEW`, `INSERT INTO` and `SELECT`, with `;` between them.
    pub sql: String,
}

/// What a script did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({"results": [
    {"kind": "rows", "rows": [{"page": "/a", "n": 3}], "truncated": false, "rejected": 0}
]})))]
pub struct SqlResults {
    /// One for each statement. A statement set has one for each of its inserts.
    pub results: Vec<StatementResult>,
}

/// What one statement did.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct StatementResult {
    /// `table_created`, `table_altered`, `table_dropped`, `view_created`, `view_dropped`,
    /// `function_created`, `function_dropped`,
    /// `job_started`, `job_stopped`, `rows_inserted`, `set`, `unchanged`, `rows`, `definition` or
    /// `explanation`.
    pub kind: String,
    /// The table, view, function, job or key that the statement is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The answer of a `SELECT`, `SHOW` or `DESCRIBE`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rows: Option<Vec<JsonObject>>,
    /// Whether `--max-select-rows` cut `rows` short.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub truncated: Option<bool>,
    /// How many events a `SELECT` left out, for a time or a value that it could not read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejected: Option<u64>,
    /// The first few different causes of that, for people.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reject_causes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub explanation: Option<Explanation>,
    /// The answer of `SHOW CREATE`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub definition: Option<String>,
    /// What `CREATE OR REPLACE VIEW` did to the view that was there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replacement: Option<Replacement>,
}

/// How a query would run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Explanation {
    /// In the order that they run.
    pub steps: Vec<String>,
    pub columns: Vec<String>,
    /// What is kept, and what frees it.
    pub state: Vec<String>,
    /// Whether the output carries a watermark.
    pub has_watermark: bool,
    /// The same as text, for a terminal.
    pub text: String,
}
