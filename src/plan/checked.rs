//! What compiling takes besides a spec, and what it gives.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::spec::{QuerySpec, StreamSettings};
use super::{Faults, Fields, Plan, Windows};
use crate::expr::Script;
use crate::time::{ClockTime, Duration};

/// The streams and queries that a spec may name.
pub trait Catalog {
    /// `None` for a stream that does not exist yet, which is then read with no settings.
    fn stream(&self, name: &str) -> Option<StreamSettings>;

    /// `name` is without the `queries.` prefix.
    fn query(&self, name: &str) -> Option<Arc<Checked>>;

    /// Whether the events of a stream that sets no `max_age` expire.
    fn has_default_retention(&self) -> bool {
        false
    }

    /// That of a query, for one that needs more of it than its results.
    fn spec(&self, _name: &str) -> Option<QuerySpec> {
        None
    }

    /// One that a user has defined. `name` is in lower case.
    fn function(&self, _name: &str) -> Option<Script> {
        None
    }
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

/// A query that can run. What only its registration needs is not [stored](super::StoredPlan).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checked {
    pub plan: Arc<Plan>,
    pub start: Start,
    pub retention: Retention,
    #[serde(skip)]
    pub warnings: Vec<String>,
    /// Faults that keep a spec from being taken anew. One of an earlier release runs in spite of them.
    #[serde(skip)]
    pub objections: Faults,
    pub fields: Fields,
    /// The members of `row`, in the order of [`Output::columns`](super::Output::columns).
    pub columns: Vec<OutputColumn>,
    /// Those of them that tell rows apart, if that is known.
    #[serde(skip)]
    pub key_columns: Option<Vec<usize>>,
    /// The server goes by the spec, whose `repair` may change while the plan stays.
    #[serde(skip)]
    pub repairs_unasked: bool,
    /// Whether rows also hold the fields of whole events, whose names are not known.
    pub has_other_columns: bool,
    /// Whether results have a time window.
    pub has_window: bool,
    /// What kind of window that is, if all results have the same kind.
    pub window_shape: Option<Windows>,
    /// The names of the users' functions that it calls. Their code is in the plan.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub functions: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputColumn {
    pub name: String,
    pub kind: ColumnKind,
}

/// What the planner knows of a column's values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ColumnKind {
    Any,
    Timestamp,
    /// A timestamp that the watermark speaks of.
    EventTime,
    /// `PROCTIME()`
    ProcessingTime,
    WindowStart,
    WindowEnd,
    WindowTime,
}

/// Where in each of its sources a query begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Start {
    Earliest,
    Latest,
    /// Only for a query with one source, which is a stream.
    Offset(u64),
    Time(ClockTime),
}

/// The default sets none, and leaves it to the server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retention {
    pub max_age: Option<Duration>,
    pub max_bytes: Option<u64>,
}
