//! The operators, one to a file.
//!
//! Each file has the operator twice. Its [`Node`](super::graph::Node) stands in the graph while a
//! query is lowered, and reads variables; the function that adds it derives the event time and
//! window of its rows. Its [`Operator`] is the step that is stored and run, and reads positions.

mod aggregate;
mod alert;
mod assign;
mod call;
mod collect;
mod current_rows;
mod dedupe;
mod expand;
mod fill;
mod filter;
mod first_row;
mod interval_join;
mod join;
mod keyed_lookup;
mod lookup_join;
mod over;
mod process;
mod project;
mod recognize;
mod regular_join;
mod result_table;
mod scan;
mod set_operation;
mod settle;
mod sort;
mod stage;
mod temporal_join;
mod top_n;
mod union;
mod unnest;
mod values;
mod window_join;
mod windows;

use std::ops::{Deref, DerefMut};

use serde::{Deserialize, Serialize};

pub use self::aggregate::{Aggregate, AggregateNode, Grouping};
pub use self::alert::{ALERT_COLUMNS, Alert, AlertRule};
pub use self::assign::AssignWindows;
pub use self::call::{AggregateCall, AggregateFunction};
pub use self::collect::Collect;
pub use self::current_rows::CurrentRows;
pub use self::dedupe::{Dedupe, DedupeHold, Held};
pub use self::expand::Expand;
pub use self::fill::{Fill, Filling};
pub use self::filter::Filter;
pub use self::first_row::FirstRow;
pub use self::interval_join::IntervalJoin;
pub use self::join::{Gives, Join, JoinKind, JoinSide};
pub use self::lookup_join::LookupJoin;
pub use self::over::{Frame, Neighbour, Over, OverCall, Reach};
pub use self::process::Process;
pub use self::project::Project;
pub use self::recognize::{
    MOST_PATTERN_OFFSET, MOST_PATTERN_TERMS, Pattern, Read, Reading, Recognize, Skip, Term,
};
pub use self::regular_join::{RegularJoin, RegularJoinNode};
pub use self::result_table::{ResultNode, ResultTable};
pub use self::scan::{Scan, ScanNode};
pub use self::set_operation::{SetOperation, SetRule};
pub use self::settle::Settle;
pub use self::sort::{Checks, Sequence, Sort};
pub use self::stage::{SortKey, Stage};
pub use self::temporal_join::TemporalJoin;
pub use self::top_n::{BoundFinder, Numbering, Ranking, TopN, TopNNode};
pub use self::union::{Union, UnionNode};
pub use self::unnest::{ElementPart, Unnest};
pub use self::values::Values;
pub use self::window_join::WindowJoin;
pub use self::windows::{Gap, Period, WindowColumns, Windows};
use super::changes::{Changes, Unretractable};
use super::typing::{Facts, Typing};
use super::validate::{Invalid, Width};
use super::{Growth, OutputMode, Plan};
use crate::expr::Expr;
use crate::time::Duration;

/// An index into [`Plan::steps`].
pub type StepId = usize;

macro_rules! steps {
    ($($operator:ident,)*) => {
        /// A row is a list of values, and a step names its columns by position.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Step {
            $($operator($operator),)*
        }

        impl Deref for Step {
            type Target = dyn Operator;

            fn deref(&self) -> &Self::Target {
                match self {
                    $(Self::$operator(operator) => operator,)*
                }
            }
        }

        impl DerefMut for Step {
            fn deref_mut(&mut self) -> &mut Self::Target {
                match self {
                    $(Self::$operator(operator) => operator,)*
                }
            }
        }
    };
}

steps! {
    Scan,
    Filter,
    Project,
    Unnest,
    Dedupe,
    Aggregate,
    AssignWindows,
    Collect,
    WindowJoin,
    IntervalJoin,
    RegularJoin,
    Values,
    Union,
    Sort,
    Over,
    Recognize,
    ResultTable,
    Settle,
    CurrentRows,
    TemporalJoin,
    LookupJoin,
    Expand,
    SetOperation,
    FirstRow,
    TopN,
    Fill,
    Alert,
    Process,
}

/// All that the planner asks of a step.
pub trait Operator {
    fn inputs(&self) -> Vec<StepId>;

    /// Each input after its side, in the order that their rows of one moment are taken.
    fn inputs_in_turn(&self) -> Vec<(usize, StepId)> {
        self.inputs().into_iter().enumerate().collect()
    }

    fn holding(&self) -> Holding;

    /// Marks its expressions with how to read their values, and gives what is known of each column.
    fn annotate(&mut self, typing: &Typing) -> Vec<Facts>;

    /// How its rows change, given how those of all its inputs together do.
    fn changes(&self, input: Changes, plan: &Plan) -> Result<Changes, Unretractable>;

    /// Checks all that the engine takes for granted, and gives the width of its rows.
    fn validate(&self, inputs: &[Width], plan: &Plan) -> Result<Width, Invalid>;

    /// What it does, for `EXPLAIN`.
    fn describe(&self, plan: &Plan) -> String;

    /// What it keeps and what frees that, for `EXPLAIN`.
    fn describe_state(&self, plan: &Plan) -> Option<String>;

    /// Whether that state only grows. `EXPLAIN` adds this to what it keeps.
    fn growth(&self, _: &Plan) -> Growth {
        Growth::Bounded
    }

    /// Whether a hint gives it a time to live of its own.
    fn has_ttl_hint(&self) -> bool {
        false
    }

    /// Whether rows of its kind change in some queries, so that `update` output is no fault in the others.
    fn accepts_update(&self) -> bool {
        self.as_join().is_some()
    }

    /// The time windows that it puts rows into.
    fn windows(&self) -> Option<&Windows> {
        None
    }

    fn as_join(&self) -> Option<&Join> {
        None
    }

    /// The input that it looks rows up in, if it has one.
    fn table_input(&self) -> Option<StepId> {
        None
    }

    /// Whether it takes that input's rows as they are just then, so that no change to them is one to
    /// its own.
    fn follows_table(&self) -> bool {
        false
    }

    /// Whether its rows have the columns of more than one table.
    fn joins_tables(&self) -> bool {
        self.as_join().is_some()
    }

    /// How long after a window has closed it still takes rows for it.
    fn allowed_lateness(&self) -> Duration {
        Duration::ZERO
    }

    /// What to call it, if no lateness after it lets a late event through.
    fn bars_late_events(&self) -> Option<&'static str> {
        None
    }

    /// If it holds nothing and moves columns: where in its input each one comes from.
    fn projection(&self) -> Option<Vec<Expr>> {
        None
    }

    /// If it has them, what follows it becomes a stage and not a step.
    fn stages_mut(&mut self) -> Option<&mut Vec<Stage>> {
        None
    }

    /// Whether the rows that it gives come from its state.
    fn holds_rows(&self) -> bool {
        matches!(self.holding(), Holding::Untimed | Holding::Timed)
    }

    /// Whether it would give nothing, or the wrong rows, with no watermark.
    fn needs_watermark(&self, _: OutputMode) -> bool {
        self.holding() == Holding::Timed
    }
}

/// What kind of state a step has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holding {
    Nothing,
    /// Rows pass at once, and leave a trace that the watermark frees.
    Traces,
    /// Rows come from state that does not heed the watermark.
    Untimed,
    /// Rows come from state that the watermark frees.
    Timed,
}
