//! A query's spec, in JSON or SQL, checked and lowered to the one plan that the engine runs.

mod calls;
mod changes;
mod checked;
mod columns;
mod compile;
mod constant;
mod depth;
mod fault;
mod fields;
mod fit;
mod flow;
mod function;
mod graph;
mod growth;
mod key_time;
mod keyed;
mod lateness;
mod lineage;
mod lower;
mod operator;
mod options;
mod repair;
mod selector;
mod separation;
mod source;
pub mod spec;
mod spread;
pub mod sql;
mod stored;
mod stream;
mod tables;
#[cfg(test)]
mod tests;
mod timing;
mod typing;
mod validate;
mod window;
mod words;
mod zones;

pub use checked::*;
pub use columns::DeclaredColumn;
pub use compile::{compile, compile_batch};
pub use depth::{check_spec_depth, check_sql_depth};
pub use fault::{Fault, Faults};
pub use fields::{FieldPath, Fields, QuotedName};
pub use fit::{Fit, NewCalls, Shortfall};
pub use function::function_name;
pub use graph::conjuncts;
pub use growth::Growth;
pub use key_time::{KeyPace, KeyedEvents};
pub use lineage::{EventPart, Lineage, RowLineage, StepLineage};
pub use operator::*;
pub use options::Options;
pub use selector::Selector;
pub use separation::Separation;
pub use source::*;
pub use spec::{read_query_spec, read_settings, read_stream_settings};
pub use stored::{BadPlan, StoredPlan};
pub use stream::StreamRules;

use serde::{Deserialize, Serialize};

use crate::time::Duration;

/// A checked query. Both forms of a spec that say the same give equal plans.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    /// Each stream or query that is read, once, however many scans it has.
    pub sources: Vec<Source>,
    /// A tree: each step feeds exactly one later step, and the last gives the results.
    #[serde(with = "stored::numbered")]
    pub steps: Vec<Step>,
    pub output: Output,
    pub trigger: Trigger,
    /// How long state that no watermark frees is kept after its last write, by the log's clock.
    #[serde(default, skip_serializing_if = "stored::is_default")]
    pub state_ttl: Option<Duration>,
}

impl Plan {
    pub fn has_join(&self) -> bool {
        self.steps.iter().any(|step| step.as_join().is_some())
    }
}

/// How the last step's rows become results.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Output {
    /// `Complete` needs an [`Aggregate`] as the last step, and `Update` rows with a key.
    pub mode: OutputMode,
    /// The members of `row`, by name and column.
    pub columns: Vec<(String, usize)>,
    /// Columns that hold a whole event (`SELECT *`). Their members join `row`.
    pub spreads: Vec<usize>,
    /// After a join, for each spread: its members that are among `columns`. Any other whose name is
    /// taken gets a number. Without this, it is left out.
    #[serde(default, skip_serializing_if = "stored::is_default")]
    pub listed: Vec<Vec<String>>,
    /// A name for each part of the key: that of a last [`Aggregate`] or [`ResultTable`], or of the query
    /// whose changing rows are passed on. `None` for other rows, those of a count window too.
    pub key: Option<Vec<String>>,
    /// Where the last step's rows hold their window. An [`Aggregate`] knows its own.
    pub window: Option<WindowColumns>,
    /// The event time of a row with no window, for a query that reads this one.
    pub time: Option<usize>,
    /// A last [`Aggregate`] gives one `late` row for each window and key in a micro-batch.
    #[serde(default, skip_serializing_if = "stored::is_default")]
    pub has_late_rows_per_batch: bool,
    /// For a query that reads this one: what is known of each column, and then of each spread.
    pub facts: Vec<typing::Facts>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OutputMode {
    Append,
    Update,
    Complete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trigger {
    pub schedule: Schedule,
    pub max_events: Option<u64>,
    pub max_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Schedule {
    Continuous,
    Interval(Duration),
    AvailableNow,
}
