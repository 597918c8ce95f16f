//! What is done to the rows of one window when it fires: `having`, `select`, and ranking.

use super::row::{Row, owned};
use crate::expr::{BadValue, Expr, Scope, Value};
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

/// A bad value that stages have met.
pub struct StageFault {
    /// How many of its step's stages the row had passed.
    pub stage: usize,
    pub row: Vec<Value<'static>>,
    pub bad: BadValue,
}

type Emit<'a> = &'a mut dyn FnMut(&[Value]);

/// Passes one row through the stages, and on to `emit` if it is kept. In a ranking it is alone. The
/// scope must take bad values as NULL.
pub fn run_row(stages: &[Stage], row: &[Value], scope: &Scope, emit: Emit) {
    drop(try_row(stages, row, scope, emit));
}

/// As [`run_row`], and gives the first bad value.
#[inline]
#[must_use]
pub fn watch_row(
    stages: &[Stage],
    row: &[Value],
    scope: &Scope,
    emit: Emit,
) -> Option<Box<StageFault>> {
    let bad = try_row(stages, row, &Scope { bad_is_null: false, ..*scope }, emit).err()?;
    run_row(stages, row, scope, emit);
    Some(Box::new(StageFault { stage: 0, row: owned(row), bad }))
}

/// The first bad value that a row meets up to its place in the first ranking, the keys of that included.
pub fn fault_in_placing(stages: &[Stage], row: &[Value], scope: &Scope) -> Option<Box<StageFault>> {
    watch_row(up_to_rank(stages), row, scope, &mut |_| {})
}

/// Whether [`fault_in_placing`] can find any.
pub fn may_fail_in_placing(stages: &[Stage]) -> bool {
    up_to_rank(stages).iter().any(|stage| match stage {
        Stage::Filter(_) => true,
        Stage::Project(columns) => columns.iter().any(is_computed),
        Stage::Rank { .. } => rank_keys(stage).any(is_computed),
    })
}

pub fn ranks_by_computed_keys(stages: &[Stage]) -> bool {
    up_to_rank(stages).last().is_some_and(|last| rank_keys(last).any(is_computed))
}

fn up_to_rank(stages: &[Stage]) -> &[Stage] {
    let mut parts = stages.split_inclusive(|stage| matches!(stage, Stage::Rank { .. }));
    parts.next().unwrap_or_default()
}

fn rank_keys(stage: &Stage) -> impl Iterator<Item = &Expr> {
    let (partition_by, order_by): (&[_], &[_]) = match stage {
        Stage::Rank { partition_by, order_by, .. } => (partition_by, order_by),
        Stage::Filter(_) | Stage::Project(_) => (&[], &[]),
    };
    partition_by.iter().chain(order_by.iter().map(|key| &key.value))
}

fn is_computed(expr: &Expr) -> bool {
    match expr {
        Expr::Collate { value, .. } => is_computed(value),
        _ => !matches!(expr, Expr::Column(_) | Expr::Literal(_)),
    }
}

/// If it fails, it has emitted nothing.
fn try_row(stages: &[Stage], row: &[Value], scope: &Scope, emit: Emit) -> Result<(), BadValue> {
    match stages.split_first() {
        None => emit(row),
        Some((Stage::Rank { limit: Some(0), .. }, _)) => {}
        Some((rank @ Stage::Rank { .. }, rest)) => {
            rank_keys(rank).try_for_each(|key| key.eval(row, scope).map(drop))?;
            let ranked: Row = row.iter().map(Value::borrowed).chain([1.into()]).collect();
            try_row(rest, &ranked, scope, emit)?;
        }
        Some((Stage::Filter(predicate), rest)) => {
            if predicate.holds(row, scope)? {
                try_row(rest, row, scope, emit)?;
            }
        }
        Some((Stage::Project(columns), rest)) => {
            let mut projected = Row::with_capacity(columns.len());
            for column in columns {
                projected.push(column.eval(row, scope)?);
            }
            try_row(rest, &projected, scope, emit).map_err(|bad| bad.traced_through(columns))?;
        }
    }
    Ok(())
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
                Stage::Rank { .. } => decides |= rank_keys(stage).any(|key| self.reaches(key)),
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
