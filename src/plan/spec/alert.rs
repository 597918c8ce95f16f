//! The `alert` of a query.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Turns the query's rows into one `firing` row and one `resolved` row for each key and episode.
/// Give `when` or `absent`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct AlertSpec {
    /// A condition on the query's columns. It holds from a row that meets it to one that does not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub when: Option<String>,
    /// How long `when` must hold before the alert fires. By default, not at all.
    #[serde(rename = "for", skip_serializing_if = "Option::is_none")]
    pub lasting: Option<String>,
    /// Fires when a key has had no row for this long.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub absent: Option<String>,
    /// How long all must be well again before the alert is resolved. By default, as long as `for`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resolve_after: Option<String>,
    /// Columns or expressions that give each alert its key. By default, the key of the rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<Vec<String>>,
}
