//! What is done to the rows of one window when it fires: `having`, `select`, and ranking.

use super::row::Row;
use crate::expr::{Expr, Scope, Value};
use crate::plan::Stage;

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
