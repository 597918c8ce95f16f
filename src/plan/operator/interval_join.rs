//! Matches rows whose event times are within a range of each other.

use serde::{Deserialize, Serialize};

use super::join::{JoinClause, Matching};
use super::{Holding, Join, Operator, Period, Step, StepId, Windows};
use crate::expr::{Comparison, Expr, Shift};
use crate::plan::Plan;
use crate::plan::changes::{Changes, Unretractable};
use crate::plan::graph::{
    Demand, Emission, Emitter, Graph, Layout, Needed, Node, NodeId, Route, Rows, Variable,
    WindowVariables, Written,
};
use crate::plan::typing::{Facts, Typing};
use crate::plan::validate::{Invalid, Width, ensure, signed};
use crate::time::Duration;

/// Rows match if `left time + lower <= right time <= left time + upper`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IntervalJoin {
    pub join: Join,
    pub left_time: usize,
    pub right_time: usize,
    pub lower: Duration,
    pub upper: Duration,
}

impl Operator for IntervalJoin {
    fn inputs(&self) -> Vec<StepId> {
        self.join.inputs()
    }

    fn holding(&self) -> Holding {
        Holding::Timed
    }

    fn annotate(&mut self, typing: &Typing) -> Vec<Facts> {
        self.join.annotate(typing)
    }

    fn changes(&self, input: Changes, _: &Plan) -> Result<Changes, Unretractable> {
        input.appended_for("a join")
    }

    fn validate(&self, inputs: &[Width], _: &Plan) -> Result<Width, Invalid> {
        inputs[0].has([self.left_time]).and(inputs[1].has([self.right_time]))?;
        signed(self.lower).and(signed(self.upper))?;
        ensure(self.lower <= self.upper, "a join's range is empty")?;
        self.join.validate(inputs)
    }

    fn describe(&self, _: &Plan) -> String {
        self.join.describe(&format!("right time - left time from {} to {}", self.lower, self.upper))
    }

    fn describe_state(&self, _: &Plan) -> Option<String> {
        Some("the rows of both sides, until the watermark rules out a match".to_owned())
    }

    fn as_join(&self) -> Option<&Join> {
        Some(&self.join)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Interval {
    left: Variable,
    right: Variable,
    lower: Duration,
    upper: Duration,
}

struct IntervalJoinNode {
    matching: Matching,
    interval: Interval,
}

impl Node for IntervalJoinNode {
    fn reads(&self, _: &Demand, reads: &mut Needed) {
        self.matching.reads(reads);
        reads.add([self.interval.left, self.interval.right]);
    }

    fn emit(&self, demand: &Demand, emitter: &mut Emitter) -> Emission {
        let Interval { left, right, lower, upper } = self.interval;
        let (join, sides) = self.matching.emit(demand, emitter)?;
        let (left_time, right_time) = (sides[0].position(left)?, sides[1].position(right)?);
        let step = Step::IntervalJoin(IntervalJoin { join, left_time, right_time, lower, upper });
        Ok((emitter.push(step), Layout::joined(&sides)))
    }

    fn route(&self, graph: &Graph, node: NodeId, condition: &Expr, _: Written) -> Route {
        self.matching.route(graph, node, condition)
    }
}

impl Graph {
    pub(super) fn interval_join(
        &mut self,
        clause: JoinClause,
        interval: Interval,
    ) -> Result<Rows, &'static str> {
        let Interval { left, right, lower, upper } = interval;
        if lower > upper {
            return Err("no two times are within this join's range: swap its bounds");
        }
        let (inputs, matching) = self.matching(&clause);
        let node = self.add(inputs, IntervalJoinNode { matching, interval });
        let (rows, either) = self.joined_rows(node, clause, &[(left, right)]);
        Ok(Rows { time: Some(either[0]), times: vec![either[0], left, right], ..rows })
    }
}

/// What a condition says of `right - left`, for two event times. Both bounds are inclusive.
struct Range {
    times: (Variable, Variable),
    lower: Option<i64>,
    upper: Option<i64>,
    /// If not, the condition leaves out the bound itself, and must still be checked.
    says_all: bool,
}

/// Takes out the conditions that bound the time of one side by that of the other, if they do.
pub(super) fn take_bound(clause: &mut JoinClause) -> Option<Interval> {
    let JoinClause { left, right, conditions, .. } = clause;
    if left.is_running || right.is_running {
        return None;
    }
    let ranges: Vec<_> =
        conditions.iter().map(|condition| ranges(left, right, condition)).collect();
    let mut candidates =
        left.times.iter().flat_map(|left| right.times.iter().map(|right| (*left, *right)));
    let (times, lower, upper) = candidates.find_map(|times| {
        let ranges = || ranges.iter().flatten().flatten().filter(|range| range.times == times);
        let lower = ranges().filter_map(|range| range.lower).max()?;
        let upper = ranges().filter_map(|range| range.upper).min()?;
        let leaves_out =
            |range: &Range| !range.says_all && range.lower.or(range.upper) == Some(lower);
        let is_empty = lower == upper && ranges().any(leaves_out);
        Some((times, lower, upper - i64::from(is_empty)))
    })?;
    let mut is_covered = ranges.iter().map(|parts| {
        parts
            .iter()
            .all(|part| part.as_ref().is_some_and(|range| range.times == times && range.says_all))
    });
    conditions.retain(|_| is_covered.next() != Some(true));
    let most = Duration::MAX.millis();
    let [lower, upper] =
        [lower, upper].map(|bound| Duration::from_millis(bound.clamp(-most, most)));
    Some(Interval { left: times.0, right: times.1, lower, upper })
}

/// The range of each comparison that `condition` is made of, if it gives one.
fn ranges(left: &Rows, right: &Rows, condition: &Expr) -> Vec<Option<Range>> {
    let either_way = |one: &Expr, operator: Comparison, other: &Expr| {
        range(event_time(right, one), operator, event_time(left, other))
            .or_else(|| range(event_time(right, other), operator.mirrored(), event_time(left, one)))
    };
    match condition {
        Expr::Compare { operator, left, right } => vec![either_way(left, *operator, right)],
        Expr::Between { value, low, high } => vec![
            either_way(value, Comparison::GreaterOrEqual, low),
            either_way(value, Comparison::LessOrEqual, high),
        ],
        _ => vec![None],
    }
}

fn range(
    right: Option<(Variable, i64)>,
    operator: Comparison,
    left: Option<(Variable, i64)>,
) -> Option<Range> {
    let ((right, right_shift), (left, left_shift)) = right.zip(left)?;
    let gap = left_shift.checked_sub(right_shift)?;
    let (lower, upper) = match operator {
        Comparison::Equal => (Some(gap), Some(gap)),
        Comparison::GreaterOrEqual | Comparison::Greater => (Some(gap), None),
        Comparison::LessOrEqual | Comparison::Less => (None, Some(gap)),
        _ => return None,
    };
    let says_all = !matches!(operator, Comparison::Greater | Comparison::Less);
    Some(Range { times: (left, right), lower, upper, says_all })
}

/// `expr` as an event time of `rows` plus so many milliseconds.
fn event_time(rows: &Rows, expr: &Expr) -> Option<(Variable, i64)> {
    let variable = match rows.canonical(expr.clone()) {
        Expr::Shift { time, by: Shift::Fixed(by) } => {
            let (variable, shift) = event_time(rows, &time)?;
            return Some((variable, shift.checked_add(by.millis())?));
        }
        Expr::Column(variable) if rows.times.contains(&variable) => return Some((variable, 0)),
        Expr::Column(variable) => variable,
        _ => return None,
    };
    let WindowVariables { bounds, shape } = rows.window.as_ref()?;
    match shape {
        _ if variable == bounds.end => Some((bounds.time, 1)),
        Some(
            Windows::Tumbling { size: Period::Fixed(size), .. }
            | Windows::Sliding { size, zone: None, .. },
        ) if variable == bounds.start => Some((bounds.time, 1 - size.millis())),
        _ => None,
    }
}
