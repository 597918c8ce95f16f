//! The steps that hold nothing.

use super::{Next, Operator, Outcome, Run};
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

    fn takes_runs(&self) -> bool {
        !self.0.uses_watermark()
    }

    fn push_run(&mut self, run: &mut Run, next: &mut Next) {
        let (scope, mut kept) = (next.scope(), 0);
        for position in 0..run.selected.len() {
            let number = run.selected[position];
            let Ok(holds) = self.0.holds(run.row(number), &scope) else {
                run.end = number;
                break;
            };
            run.selected[kept] = number;
            kept += usize::from(holds);
        }
        run.selected.truncate(kept);
        next.pass_run(run);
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
        next.pass(&projected).map_err(|bad| bad.traced_through(&self.0))
    }

    fn takes_runs(&self) -> bool {
        !self.0.iter().any(Expr::uses_watermark)
    }

    fn push_run(&mut self, run: &mut Run, next: &mut Next) {
        let (scope, width) = (next.scope(), self.0.len());
        let mut values = Vec::with_capacity(run.end * width);
        let bad = run.selected.iter().position(|&number| {
            values.resize(number * width, Value::Null);
            let mut columns = self.0.iter();
            columns
                .any(|it| it.eval(run.row(number), &scope).map(|value| values.push(value)).is_err())
        });
        run.end_at(bad.unwrap_or(usize::MAX));
        let mut projected = Run { values: &values, width, selected: run.selected, ..*run };
        next.pass_run(&mut projected);
        run.end = projected.end;
    }
}
