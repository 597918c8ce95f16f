//! What compiling takes besides a spec, and what it gives.

use std::sync::Arc;

use super::spec::StreamSettings;
use super::{Faults, Fields, Plan, Windows};
use crate::time::{ClockTime, Duration};

/// The streams and queries that a spec may name.
pub trait Catalog {
    /// `None` for a stream that does not exist yet, which is then read with no settings.
    fn stream(&self, name: &str) -> Option<StreamSettings>;

    /// `name` is without the `queries.` prefix.
    fn query(&self, name: &str) -> Option<Arc<Checked>>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PlanLimits {
    pub max_windows_per_event: u64,
}

impl Default for PlanLimits {
    fn default() -> Self {
        Self { max_windows_per_event: 100_000 }
    }
}

/// A query that can run.
#[derive(Clone, Debug, PartialEq)]
pub struct Checked {
    pub plan: Arc<Plan>,
    pub start: Start,
    pub retention: Retention,
    pub warnings: Vec<String>,
    /// Faults that keep a spec from being taken anew. A stored query runs in spite of them.
    pub objections: Faults,
    pub fields: Fields,
    /// The members of `row`, in the order of [`Output::columns`](super::Output::columns).
    pub columns: Vec<OutputColumn>,
    /// Whether rows also hold the fields of whole events, whose names are not known.
    pub has_other_columns: bool,
    /// Whether results have a time window.
    pub has_window: bool,
    /// What kind of window that is, if all results have the same kind.
    pub window_shape: Option<Windows>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OutputColumn {
    pub name: String,
    pub kind: ColumnKind,
}

/// What the planner knows of a column's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnKind {
    Any,
    Timestamp,
    /// A timestamp that the watermark speaks of.
    EventTime,
    WindowStart,
    WindowEnd,
    WindowTime,
}

/// Where in each of its sources a query begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    Earliest,
    Latest,
    /// Only for a query with one source, which is a stream.
    Offset(u64),
    Time(ClockTime),
}

/// The default sets none, and leaves it to the server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    pub max_age: Option<Duration>,
    pub max_bytes: Option<u64>,
}
