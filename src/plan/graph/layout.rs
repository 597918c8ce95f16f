//! Where in a step's rows each variable is.

use super::{Needed, Variable};
use crate::expr::Expr;
use crate::plan::{WindowColumns, Windows};

/// A variable was asked of rows that do not hold it, which is a defect of the planner.
#[derive(Debug, thiserror::Error)]
#[error("the planner lost track of a column; please report this query as a bug")]
pub struct LostColumn;

/// One entry per column. `None` is a column of a source that only another scan of it reads.
#[derive(Default)]
pub struct Layout(pub Vec<Option<Variable>>);

impl Layout {
    pub fn of(variables: impl IntoIterator<Item = Variable>) -> Self {
        Self(variables.into_iter().map(Some).collect())
    }

    /// The columns of one side, then those of the other.
    pub fn joined([left, right]: &[Self; 2]) -> Self {
        Self([left.0.as_slice(), &right.0].concat())
    }

    /// Those of its variables that are needed, in its order.
    pub fn kept(&self, needed: &Needed) -> Vec<Variable> {
        self.0.iter().flatten().copied().filter(|held| needed.contains(*held)).collect()
    }

    pub fn position(&self, variable: Variable) -> Result<usize, LostColumn> {
        self.0.iter().position(|held| *held == Some(variable)).ok_or(LostColumn)
    }

    pub fn expr(&self, expr: &Expr) -> Result<Expr, LostColumn> {
        let (mut expr, mut is_lost) = (expr.clone(), false);
        expr.remap_columns(&mut |variable| {
            self.position(variable).unwrap_or_else(|LostColumn| {
                is_lost = true;
                0
            })
        });
        if is_lost { Err(LostColumn) } else { Ok(expr) }
    }

    pub fn exprs<'a>(
        &self,
        exprs: impl IntoIterator<Item = &'a Expr>,
    ) -> Result<Vec<Expr>, LostColumn> {
        exprs.into_iter().map(|expr| self.expr(expr)).collect()
    }

    pub fn optional(&self, expr: Option<&Expr>) -> Result<Option<Expr>, LostColumn> {
        expr.map(|expr| self.expr(expr)).transpose()
    }

    /// The condition that all of `conditions` hold.
    pub fn all_of(&self, conditions: &[Expr]) -> Result<Expr, LostColumn> {
        match conditions {
            [only] => self.expr(only),
            _ => self.exprs(conditions).map(Expr::And),
        }
    }

    pub fn window(&self, window: WindowColumns) -> Result<WindowColumns, LostColumn> {
        Ok(WindowColumns { start: self.position(window.start)?, end: self.position(window.end)? })
    }

    pub fn windows(&self, windows: &Windows) -> Result<Windows, LostColumn> {
        let mut windows = windows.clone();
        if let Some(expr) = windows.expr_mut() {
            *expr = self.expr(expr)?;
        }
        Ok(windows)
    }
}
