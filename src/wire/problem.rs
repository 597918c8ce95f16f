//! The body of every error.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::GapEvent;

/// Why a request failed, as an RFC 9457 problem document.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Problem {
    /// Always `about:blank`; `code` tells problems apart.
    #[serde(rename = "type")]
    pub kind: String,
    /// The name of the HTTP status.
    pub title: String,
    pub status: u16,
    /// A stable word for programs to match, such as `query_not_found`.
    pub code: String,
    /// The cause and the remedy, for people.
    pub detail: String,
    /// The line of the body or of the SQL text, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
    /// The column within `line`, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column: Option<u64>,
    /// Every fault that was found in a spec.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<Fault>,
    /// With `cursor_withdrawn`: what is withdrawn, and where the feed goes on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gap: Option<GapEvent>,
}

/// One thing that is wrong with a spec.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Fault {
    /// The field, such as `window.size` or `group_by[1]`. Empty for the spec as a whole.
    pub path: String,
    pub message: String,
    /// The line within the field's SQL text, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
    /// The column within `line`, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column: Option<u64>,
}
