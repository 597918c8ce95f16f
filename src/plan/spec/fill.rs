//! The `fill` of a window.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Gives rows for a key's empty windows. A method alone will do with no `group_by`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
#[non_exhaustive]
pub enum FillSpec {
    Method(FillMethod),
    Settings(FillSettings),
}

/// How empty windows are filled, and for how long.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct FillSettings {
    /// By default, `null`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub with: Option<FillMethod>,
    /// How long after a key's last window with events. Required by `group_by` and by `linear`.
    #[serde(rename = "for", skip_serializing_if = "Option::is_none")]
    pub lasting: Option<String>,
}

/// What an empty window's aggregates are: NULL, 0, those of the key's last window with events, or
/// on the line from that to its next. Counts are always 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FillMethod {
    Null,
    Zero,
    Previous,
    Linear,
}
