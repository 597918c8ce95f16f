//! The part of a spec that asks for repairs.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::time::Duration;

/// Has the server repair the query unasked, so that a `final` row may still be corrected.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct RepairSpec {
    /// Required. A repair begins at each multiple of this on the clock, if events have come late.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub every: Option<String>,
}

impl RepairSpec {
    pub(crate) fn interval(&self) -> Option<Duration> {
        self.every.as_ref()?.parse().ok()
    }
}
