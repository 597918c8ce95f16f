//! The steps that hold nothing.

use super::{Next, Operator, Outcome};
use crate::engine::row::Row;
use crate::expr::{BadValue, Expr, Value};

/// A scan or a union.
pub struct PassThrough;

impl Operator for PassThrough {
    fn push(&mut self, _: usize, row: &[Value], next: &mut Next) -> Result<Outcome, BadValue> {
        next.pass(row)
    }
}

pub struct Filter(pub Expr);

impl Operator for Filter {
    fn push(&mut self, _: usize, row: &[Value], next: &mut Next) -> Result<Outcome, BadValue> {
        if self.0.holds(row, &next.scope())? { next.pass(row) } else { Ok(Outcome::Filtered) }
    }
}

pub struct Project(pub Vec<Expr>);

impl Operator for Project {
    fn push(&mut self, _: usize, row: &[Value], next: &mut Next) -> Result<Outcome, BadValue> {
        let scope = next.scope();
        let mut projected = Row::new();
        for column in &self.0 {
            projected.push(column.eval(row, &scope)?);
        }
        next.pass(&projected)
    }
}
