//! Finds in a join's condition what bounds it in time, and its keys.

use super::filter::{Written, mirrored};
use super::{Bounds, Graph, JoinBound, JoinNode, Node, NodeId, Rows, Variable, Window};
use crate::expr::{Comparison, Expr, Shift};
use crate::plan::{JoinSide, Period, Windows};
use crate::time::Duration;

const UNBOUNDED: &str = "this join has no time bound, so it would keep both sides for ever. Join \
    equal windows (ON a.k = b.k AND a.window_start = b.window_start AND a.window_end = \
    b.window_end), or bound one side's event time by the other's (ON a.k = b.k AND b.ts BETWEEN \
    a.ts AND a.ts + INTERVAL '10' MINUTE), where ts is each stream's `time.field`";

/// Which sides keep the rows that find no match.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct JoinKind {
    pub keeps_left: bool,
    pub keeps_right: bool,
}

impl Graph {
    pub fn join(
        &mut self,
        left: Rows,
        right: Rows,
        kind: JoinKind,
        mut conditions: Vec<Expr>,
    ) -> Result<Rows, &'static str> {
        let bound = take_window_bound(&left, &right, &mut conditions)
            .or_else(|| take_interval_bound(&left, &right, &mut conditions))
            .ok_or(UNBOUNDED)?;
        if matches!(bound, JoinBound::Interval { lower, upper, .. } if lower > upper) {
            return Err("no two times are within this join's range: swap its bounds");
        }
        let side = |input, is_outer| JoinSide { input, width: 0, keys: Vec::new(), is_outer };
        let mut join = JoinNode {
            left: side(left.node, kind.keeps_left),
            right: side(right.node, kind.keeps_right),
            conditions: Vec::new(),
            bound,
        };
        for condition in conditions {
            self.add_join_condition(&mut join, condition);
        }
        let node = self.add(Node::Join(join));
        Ok(self.joined_rows(node, left, right, kind, bound))
    }

    fn add_join_condition(&mut self, join: &mut JoinNode, condition: Expr) {
        // A side that keeps its unmatched rows must keep those that fail the condition too.
        for side in [&mut join.left, &mut join.right] {
            if !side.is_outer && self.reads_only(&condition, &[side.input]) {
                side.input = self.place(side.input, condition, Written::AboveJoin);
                return;
            }
        }
        let keys = equalities(&condition).find(|(left, right)| {
            self.reads_only(left, &[join.left.input]) && self.reads_only(right, &[join.right.input])
        });
        match keys.map(|(left, right)| (left.clone(), right.clone())) {
            Some((left, right)) => {
                join.left.keys.push(left);
                join.right.keys.push(right);
            }
            None => join.conditions.push(condition),
        }
    }

    fn joined_rows(
        &mut self,
        node: NodeId,
        left: Rows,
        right: Rows,
        kind: JoinKind,
        bound: JoinBound,
    ) -> Rows {
        let mut rows = Rows::new(node, None);
        rows.aliases = [left.aliases, right.aliases].concat();
        match (bound, left.window, right.window) {
            (JoinBound::Interval { left, right, .. }, ..) => {
                let time = self.either(&mut rows, &[(left, right)], kind)[0];
                Rows { time: Some(time), times: vec![time, left, right], ..rows }
            }
            (JoinBound::Window { .. }, Some(left), Some(right)) => {
                let pairs: Vec<_> = left.bounds.all().into_iter().zip(right.bounds.all()).collect();
                let either = self.either(&mut rows, &pairs, kind);
                if kind == JoinKind::default() {
                    rows.aliases
                        .extend(pairs.iter().map(|(left, right)| (Expr::Column(*right), *left)));
                }
                let bounds = Bounds { start: either[0], end: either[1], time: either[2] };
                let shape = left.shape.filter(|shape| Some(shape) == right.shape.as_ref());
                Rows::closed(rows.node, Window { bounds, shape }, rows.aliases)
            }
            (JoinBound::Window { .. }, ..) => rows,
        }
    }

    /// For each pair of a left and a right variable, one that outer rows do not leave NULL.
    fn either(
        &mut self,
        rows: &mut Rows,
        pairs: &[(Variable, Variable)],
        kind: JoinKind,
    ) -> Vec<Variable> {
        let coalesce =
            |first, second| Expr::Coalesce(vec![Expr::Column(first), Expr::Column(second)]);
        let values = pairs.iter().map(|&(left, right)| match (kind.keeps_left, kind.keeps_right) {
            (true, true) => coalesce(left, right),
            (false, true) => Expr::Column(right),
            (_, false) => Expr::Column(left),
        });
        let either = self.compute(rows, values.collect());
        // The bounds of a window are equal on both sides, while the times in a range are not.
        let are_equal = pairs.len() > 1;
        for (&(left, right), &variable) in pairs.iter().zip(&either) {
            let forms = [(left, right), (right, left)].into_iter();
            let forms =
                forms.filter(|(first, _)| are_equal || (*first == right) == (variable == right));
            rows.aliases.extend(forms.map(|(first, second)| (coalesce(first, second), variable)));
        }
        either
    }
}

/// The operands of an equality, both ways round.
fn equalities(condition: &Expr) -> impl Iterator<Item = (&Expr, &Expr)> {
    let operands = match condition {
        Expr::Compare { operator: Comparison::Equal, left, right } => Some((&**left, &**right)),
        _ => None,
    };
    operands.into_iter().flat_map(|(left, right)| [(left, right), (right, left)])
}

fn take_window_bound(left: &Rows, right: &Rows, conditions: &mut Vec<Expr>) -> Option<JoinBound> {
    let (left_window, right_window) = left.window.as_ref().zip(right.window.as_ref())?;
    let (left_bounds, right_bounds) = (left_window.bounds.all(), right_window.bounds.all());
    let equates = |condition: &Expr, bound: usize| {
        equalities(condition).any(|(one, other)| {
            left.canonical(one.clone()) == Expr::Column(left_bounds[bound])
                && right.canonical(other.clone()) == Expr::Column(right_bounds[bound])
        })
    };
    let [start, end, time] =
        [0, 1, 2].map(|bound| conditions.iter().any(|condition| equates(condition, bound)));
    let are_alike = left_window.shape == right_window.shape;
    if !(start && (end || time) || are_alike && left_window.is_told_by(start, end || time)) {
        return None;
    }
    conditions.retain(|condition| !(0..3).any(|bound| equates(condition, bound)));
    Some(JoinBound::Window {
        left: left_window.bounds.columns(),
        right: right_window.bounds.columns(),
    })
}

/// What a condition says of `right - left`, for two event times. Both bounds are inclusive.
struct Range {
    times: (Variable, Variable),
    lower: Option<i64>,
    upper: Option<i64>,
    /// If not, the condition leaves out the bound itself, and must still be checked.
    says_all: bool,
}

fn take_interval_bound(left: &Rows, right: &Rows, conditions: &mut Vec<Expr>) -> Option<JoinBound> {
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
    Some(JoinBound::Interval { left: times.0, right: times.1, lower, upper })
}

/// The range of each comparison that `condition` is made of, if it gives one.
fn ranges(left: &Rows, right: &Rows, condition: &Expr) -> Vec<Option<Range>> {
    let either_way = |one: &Expr, operator: Comparison, other: &Expr| {
        range(event_time(right, one), operator, event_time(left, other))
            .or_else(|| range(event_time(right, other), mirrored(operator), event_time(left, one)))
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
    let Window { bounds, shape } = rows.window.as_ref()?;
    match shape {
        _ if variable == bounds.end => Some((bounds.time, 1)),
        Some(
            Windows::Tumbling { size: Period::Fixed(size), .. } | Windows::Sliding { size, .. },
        ) if variable == bounds.start => Some((bounds.time, 1 - size.millis())),
        _ => None,
    }
}
