//! The steps of a plan. A row is a list of values, and a step names its columns by position.

use serde::{Deserialize, Serialize};

use crate::expr::Expr;
use crate::time::{Duration, Zone};

/// An index into [`Plan::steps`](super::Plan::steps).
pub type StepId = usize;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    /// The rows of a source, with [`Source::columns`](super::Source::columns).
    Scan {
        source: usize,
    },
    Filter {
        input: StepId,
        predicate: Expr,
    },
    Project {
        input: StepId,
        columns: Vec<Expr>,
    },
    /// Passes on the first row to be counted with each value of `keys`.
    Dedupe {
        input: StepId,
        keys: Vec<Expr>,
        time: usize,
        within: Duration,
    },
    Aggregate(Aggregate),
    /// Gives a row once for each of its windows, with start, end and window time appended.
    /// Rows of a session come when it closes; the others at once.
    AssignWindows {
        input: StepId,
        /// How many columns its input has.
        width: usize,
        time: usize,
        windows: Windows,
        partition_by: Vec<Expr>,
    },
    /// Holds rows until their window closes, then passes the window's rows through `stages`.
    Collect {
        input: StepId,
        /// How many columns its input has.
        width: usize,
        window: WindowColumns,
        stages: Vec<Stage>,
    },
    WindowJoin {
        join: Join,
        left_window: WindowColumns,
        right_window: WindowColumns,
    },
    /// Matches rows with `left time + lower <= right time <= left time + upper`.
    IntervalJoin {
        join: Join,
        left_time: usize,
        right_time: usize,
        lower: Duration,
        upper: Duration,
    },
    /// The inputs have the same columns.
    Union {
        inputs: Vec<StepId>,
    },
}

/// Groups rows by window and key.
///
/// A group's row is its keys, its aggregates, then the window's start, end and time (NULL with no
/// time window). The rows of a window pass through `stages` together whenever it fires.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Aggregate {
    pub input: StepId,
    /// The column that holds event time. Only a grouping with no time window may lack one.
    pub time: Option<usize>,
    pub grouping: Grouping,
    pub keys: Vec<Expr>,
    pub calls: Vec<AggregateCall>,
    /// It has no keys and sums up a whole batch, so it gives its one row even for no input.
    pub is_total: bool,
    /// Its input takes rows back as well as adding them.
    pub reads_changes: bool,
    /// Zero unless this is the last step.
    pub allowed_lateness: Duration,
    pub stages: Vec<Stage>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grouping {
    Windows(Windows),
    /// The rows already carry their window.
    Assigned(WindowColumns),
    Count {
        size: u64,
        slide: u64,
    },
    /// One window over all time.
    Running,
}

/// Time windows. Sizes, slides and steps are positive.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Windows {
    Tumbling {
        size: Period,
        offset: Duration,
    },
    Sliding {
        size: Duration,
        slide: Duration,
        offset: Duration,
    },
    /// `step` follows the calendar only if `size` does. The last window ends at `size`,
    /// whether or not `step` divides it.
    Cumulative {
        size: Period,
        step: Period,
        offset: Duration,
    },
    Session {
        gap: Gap,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Period {
    Fixed(Duration),
    Days(u32, Zone),
    /// From Monday.
    Weeks(u32, Zone),
    Months(u32, Zone),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Gap {
    Fixed(Duration),
    /// Seconds, from the row.
    FromRow(Expr),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowColumns {
    pub start: usize,
    pub end: usize,
}

/// Something done to the rows of one window. In a stage, a bad value is NULL.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Filter(Expr),
    Project(Vec<Expr>),
    /// Sorts the rows of each partition, keeps the first `limit`, and appends each row's rank,
    /// from 1. NULL comes last; ties go by group key, or for raw rows by arrival.
    Rank {
        partition_by: Vec<Expr>,
        order_by: Vec<SortKey>,
        limit: Option<u64>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SortKey {
    pub value: Expr,
    pub descending: bool,
}

/// What both kinds of join share. A joined row is the left columns, then the right.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Join {
    pub left: JoinSide,
    pub right: JoinSide,
    /// The rest of the condition, over the joined row.
    pub condition: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JoinSide {
    pub input: StepId,
    /// How many columns its rows have.
    pub width: usize,
    /// Must equal the other side's, pair by pair. NULL matches nothing. A pair that may hold a
    /// timestamp has the collation of one.
    pub keys: Vec<Expr>,
    /// Whether a row with no match still comes out, with NULL for the other side.
    pub is_outer: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AggregateCall {
    pub function: AggregateFunction,
    /// None for `count(*)`, two for `min_by` and `max_by`, one or more for `count(distinct …)`.
    pub arguments: Vec<Expr>,
    pub filter: Option<Expr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AggregateFunction {
    Count,
    CountDistinct,
    Sum,
    Avg,
    Min,
    Max,
    StddevPop,
    StddevSamp,
    VarPop,
    VarSamp,
    FirstValue,
    LastValue,
    MinBy,
    MaxBy,
    /// The values, or the first `limit` of them, by event time, then arrival.
    ArrayAgg {
        limit: Option<u32>,
    },
    ApproxCountDistinct,
    ApproxPercentile {
        fraction: f64,
    },
}
