//! What replacing a query does to it, to its sinks and to the queries that read it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// What a replacement did, or in a dry run would do. The texts are for people, and may change.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct Replacement {
    /// Whether the query goes on where it is. If not, it gives a `reset` and computes its results again.
    pub in_place: bool,
    /// Why it does not go on in place.
    #[schema(required)]
    pub reason: Option<String>,
    /// What goes on as it is.
    pub kept: Vec<String>,
    /// What is made again from the log.
    pub rebuilt: Vec<String>,
    /// What is neither, since the log no longer has it.
    pub lost: Vec<String>,
    /// Whether that loss is refused without `accept_loss=true`.
    pub needs_accept_loss: bool,
    /// The sinks that pause, those of its readers included.
    pub paused_sinks: Vec<String>,
    /// The queries that read it, directly or not.
    pub readers: Vec<AffectedReader>,
}

/// A query that reads the one which is replaced.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
pub struct AffectedReader {
    pub name: String,
    /// Whether it too gives a `reset` and computes its results again.
    pub reset: bool,
}
