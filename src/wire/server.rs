//! The server's health and clock.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The answer of a healthy server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({"status": "ok", "version": "0.1.0"})))]
pub struct Health {
    pub status: String,
    pub version: String,
}

/// A time for the manual clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"now": "2024-01-01T00:42:00Z"})))]
pub struct SetClock {
    /// Not before the clock's present time.
    #[schema(format = DateTime)]
    pub now: String,
}

/// The server's clock, which stamps appends and fires timers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({"now": "2024-01-01T00:42:00.000Z", "kind": "manual"})))]
pub struct Clock {
    #[schema(format = DateTime)]
    pub now: String,
    /// `system` or `manual`.
    pub kind: String,
}
