//! Window joins and interval joins.

use super::expression::comparable;
use super::relation::Relation;
use super::script::Script;
use super::{Written, refuse, time};
use crate::expr::{Comparison, Expr, Shift};
use crate::plan::{Join, WindowColumns, conjuncts};
use crate::time::Duration;

impl Script<'_> {
    pub fn window_join(
        &mut self,
        join: &Join,
        [left, right]: [Relation; 2],
        [left_bounds, right_bounds]: [WindowColumns; 2],
    ) -> Written<Relation> {
        let (one, other) =
            (left.window(left_bounds, "a join")?, right.window(right_bounds, "a join")?);
        if one.shape != other.shape {
            return refuse("a window join needs the same windows on both sides");
        }
        let bounds = [0, 1].map(|bound| format!("{} = {}", one.bounds[bound], other.bounds[bound]));
        // A side that can be padded with NULL no longer tells the window.
        let sides = [(&left, &join.right), (&right, &join.left)];
        let whole = sides.into_iter().filter(|(_, other)| !other.is_outer);
        let windows = whole.flat_map(|(rows, _)| rows.windows.clone()).collect();
        Ok(Relation { windows, ..self.join(join, [left, right], bounds.into())? })
    }

    pub fn interval_join(
        &mut self,
        join: &Join,
        [left, right]: [Relation; 2],
        [left_time, right_time]: [usize; 2],
        range: [Duration; 2],
    ) -> Written<Relation> {
        if !range.into_iter().all(time::is_plain_shift) {
            return refuse("the bounds of an interval join must be under 1,000 days");
        }
        self.notes
            .differs("Flink's interval join sets no event aside as late. One whose partners were freed comes out \
             of an outer join as unmatched.");
        let from = left.event_time(Some(left_time), "an interval join")?;
        let to = right.event_time(Some(right_time), "an interval join")?;
        let (mut join, times) = (join.clone(), [left_time, join.left.width + right_time]);
        let [lower, upper] =
            take_strict_bounds(&mut join, times, range).map(|bound| time::shift(from, bound));
        let bound = format!("{to} BETWEEN {lower} AND {upper}");
        self.join(&join, [left, right], vec![bound])
    }

    fn join(
        &mut self,
        join: &Join,
        [left, right]: [Relation; 2],
        mut on: Vec<String>,
    ) -> Written<Relation> {
        for (one, other) in join.left.keys.iter().zip(&join.right.keys) {
            let one = self.over(&left.columns).term(one)?;
            let other = self.over(&right.columns).term(other)?;
            // Flink partitions only by a plain equality. To a join, NULL and false are the same.
            let (one, other) = comparable(&one, &other)?;
            on.push(format!("({one} = {other})"));
        }
        let columns = [left.columns, right.columns].concat();
        if let Some(condition) = &join.condition {
            on.push(self.over(&columns).condition(condition)?.sql);
        }
        let kind = match (join.left.is_outer, join.right.is_outer) {
            (false, false) => "JOIN",
            (true, false) => "LEFT JOIN",
            (false, true) => "RIGHT JOIN",
            (true, true) => "FULL JOIN",
        };
        let lines = [
            format!("SELECT * FROM {} {kind} {}", left.name, right.name),
            format!("ON {}", on.join("\n    AND ")),
        ];
        let selected = [left.selected, right.selected].concat();
        Ok(Relation { name: self.view("joined", &lines)?, selected, columns, windows: Vec::new() })
    }
}

/// Flink sees no interval join if the rest of the condition compares the times again. As the script
/// counts milliseconds, a strict bound can leave the condition and narrow the range by one.
fn take_strict_bounds(join: &mut Join, times: [usize; 2], range: [Duration; 2]) -> [Duration; 2] {
    let [mut lower, mut upper] = range.map(Duration::millis);
    let mut rest = join.condition.take().map(conjuncts).unwrap_or_default();
    rest.retain(|condition| {
        let (earlier, later) = match condition {
            Expr::Compare { operator: Comparison::Less, left, right } => (left, right),
            Expr::Compare { operator: Comparison::Greater, left, right } => (right, left),
            _ => return true,
        };
        let (Some((earlier, ahead)), Some((later, behind))) = (shifted(earlier), shifted(later))
        else {
            return true;
        };
        let least_gap = ahead.saturating_sub(behind).saturating_add(1);
        if [earlier, later] == times {
            lower = lower.max(least_gap);
        } else if [later, earlier] == times {
            upper = upper.min(least_gap.saturating_neg());
        } else {
            return true;
        }
        false
    });
    join.condition = (!rest.is_empty()).then_some(Expr::And(rest));
    [lower, upper].map(Duration::from_millis)
}

/// `expr` as a column plus so many milliseconds.
fn shifted(expr: &Expr) -> Option<(usize, i64)> {
    match expr {
        Expr::Column(column) => Some((*column, 0)),
        Expr::Shift { time, by: Shift::Fixed(by) } => {
            shifted(time).map(|(column, millis)| (column, millis.saturating_add(by.millis())))
        }
        _ => None,
    }
}
