//! What is done to the rows of one window when it fires: `having`, `select`, and ranking.

use std::cmp::Ordering;

use super::row::Row;
use crate::expr::{Collation, Expr, Scope, Value};
use crate::plan::{SortKey, Stage};

/// Whether a row's fate depends on the other rows of its window.
pub fn has_rank(stages: &[Stage]) -> bool {
    stages.iter().any(|stage| matches!(stage, Stage::Rank { .. }))
}

/// Whether a row that once came out may later not.
pub fn can_drop_rows(stages: &[Stage]) -> bool {
    stages
        .iter()
        .any(|stage| matches!(stage, Stage::Filter(_) | Stage::Rank { limit: Some(_), .. }))
}

/// Passes one row through the stages, and on to `emit` if it is kept. In a ranking it is alone.
pub fn run_row(stages: &[Stage], row: &[Value], scope: &Scope, emit: &mut dyn FnMut(&[Value])) {
    match stages.split_first() {
        None => emit(row),
        Some((Stage::Rank { limit: Some(0), .. }, _)) => {}
        Some((Stage::Rank { .. }, rest)) => {
            let ranked: Row = row.iter().map(Value::borrowed).chain([1.into()]).collect();
            run_row(rest, &ranked, scope, emit);
        }
        Some((Stage::Filter(predicate), rest)) => {
            if predicate.holds(row, scope).unwrap_or(false) {
                run_row(rest, row, scope, emit);
            }
        }
        Some((Stage::Project(columns), rest)) => {
            let projected: Row =
                columns.iter().map(|column| value_of(column, row, scope)).collect();
            run_row(rest, &projected, scope, emit);
        }
    }
}

#[inline]
pub fn value_of<'a>(expression: &'a Expr, row: &'a [Value<'a>], scope: &Scope) -> Value<'a> {
    expression.eval(row, scope).unwrap_or_default()
}

/// The rows of a window, gathered so that they can be ranked.
#[derive(Default)]
pub struct Ranking {
    rows: Vec<Candidate>,
}

pub struct Candidate {
    /// Names the group or raw row that this came from.
    pub origin: usize,
    pub values: Vec<Value<'static>>,
}

impl Ranking {
    pub fn push(&mut self, stages: &[Stage], scope: &Scope, origin: usize, row: &[Value]) {
        run_row(super::ranking::Order::split(stages).0, row, scope, &mut |row| {
            let mut values = Vec::with_capacity(row.len() + 1);
            values.extend(row.iter().map(|value| value.clone().into_owned()));
            self.rows.push(Candidate { origin, values });
        });
    }

    /// The rows that come out of the last stage, in order. `break_tie` compares two origins.
    pub fn finish(
        mut self,
        stages: &[Stage],
        scope: &Scope,
        break_tie: &dyn Fn(usize, usize) -> Ordering,
    ) -> Vec<Candidate> {
        for (position, stage) in stages.iter().enumerate() {
            if let Stage::Rank { partition_by, order_by, limit } = stage {
                let limit = limit.map_or(usize::MAX, |limit| limit as usize);
                let ranked = self.rank(partition_by, order_by, limit, scope, break_tie);
                let rest = &stages[position + 1..];
                ranked.iter().for_each(|row| self.push(rest, scope, row.origin, &row.values));
            }
        }
        self.rows
    }

    fn rank(
        &mut self,
        partition_by: &[Expr],
        order_by: &[SortKey],
        limit: usize,
        scope: &Scope,
        break_tie: &dyn Fn(usize, usize) -> Ordering,
    ) -> Vec<Candidate> {
        let mut rows = std::mem::take(&mut self.rows);
        let mut sort_values = Vec::new();
        for row in &rows {
            let value = |key| value_of(key, &row.values, scope);
            sort_values.extend(partition_by.iter().map(|key| key.collation().identity(value(key))));
            let keys = order_by.iter().map(|key| &key.value);
            sort_values.extend(keys.map(|key| key.collation().read(value(key))));
        }
        let width = partition_by.len() + order_by.len();
        for (column, key) in (partition_by.len()..).zip(order_by) {
            if *key.value.collation() == Collation::Natural {
                clear_missing_markers(&mut sort_values, column, width);
            }
        }
        let keys_of = |row: usize| sort_values[row * width..][..width].split_at(partition_by.len());
        let by_partition = |first: usize, second: usize| {
            compare_all(keys_of(first).0.iter().cloned(), keys_of(second).0.iter().cloned())
        };
        let mut order = Vec::from_iter(0..rows.len());
        order.sort_unstable_by(|&first, &second| {
            by_partition(first, second)
                .then_with(|| compare_by(order_by, keys_of(first).1, keys_of(second).1))
                .then_with(|| break_tie(rows[first].origin, rows[second].origin))
                .then(first.cmp(&second))
        });
        let kept: Vec<(usize, u64)> = order
            .chunk_by(|&first, &second| by_partition(first, second).is_eq())
            .flat_map(|partition| partition.iter().copied().zip(1..).take(limit))
            .collect();
        kept.into_iter()
            .map(|(row, rank)| {
                let mut values = std::mem::take(&mut rows[row].values);
                values.push(Value::Number(rank.into()));
                Candidate { origin: rows[row].origin, values }
            })
            .collect()
    }
}

/// In a column that has a number, they are NULL.
fn clear_missing_markers(values: &mut [Value], column: usize, width: usize) {
    if values.iter().skip(column).step_by(width).any(|value| matches!(value, Value::Number(_))) {
        let cells = values.iter_mut().skip(column).step_by(width);
        cells.filter(|value| value.is_missing_marker()).for_each(|value| *value = Value::Null);
    }
}

pub fn compare_all<'a>(
    first: impl Iterator<Item = Value<'a>>,
    second: impl Iterator<Item = Value<'a>>,
) -> Ordering {
    let mut orderings = first.zip(second).map(|(first, second)| first.sort_cmp(&second));
    orderings.find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
}

fn compare_by(order_by: &[SortKey], first: &[Value], second: &[Value]) -> Ordering {
    let mut orderings = order_by.iter().zip(first).zip(second).map(|((key, first), second)| {
        // NULL comes last in both directions.
        let is_reversed = key.descending && !first.is_null() && !second.is_null();
        if is_reversed { second.sort_cmp(first) } else { first.sort_cmp(second) }
    });
    orderings.find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
}

/// Which columns of a row depend on something, followed from stage to stage.
pub struct Dependence {
    columns: Vec<bool>,
    is_on_time: bool,
}

impl Dependence {
    /// On `NOW()` or `CURRENT_WATERMARK`, by which a row changes though it takes no event.
    pub fn on_time() -> Self {
        Self { columns: Vec::new(), is_on_time: true }
    }

    pub fn on_column(column: usize) -> Self {
        Self { columns: (0..=column).map(|other| other == column).collect(), is_on_time: false }
    }

    pub fn has(&self, column: usize) -> bool {
        self.columns.get(column) == Some(&true)
    }

    pub fn has_any(&self) -> bool {
        self.columns.contains(&true)
    }

    /// Goes on to after `stages`. Tells whether it has a say in which rows they keep, or their order.
    pub fn decides(&mut self, stages: &[Stage]) -> bool {
        let mut decides = false;
        for stage in stages {
            match stage {
                Stage::Filter(predicate) => decides |= self.reaches(predicate),
                Stage::Project(columns) => {
                    self.columns = columns.iter().map(|column| self.reaches(column)).collect();
                }
                Stage::Rank { partition_by, order_by, .. } => {
                    let mut keys = partition_by.iter().chain(order_by.iter().map(|key| &key.value));
                    decides |= keys.any(|key| self.reaches(key));
                }
            }
        }
        decides
    }

    fn reaches(&self, expression: &Expr) -> bool {
        expression.contains(&|part| match part {
            Expr::Column(column) => self.has(*column),
            Expr::Now | Expr::Watermark => self.is_on_time,
            _ => false,
        })
    }
}
