//! Whether other rules can give an event another key.

use crate::expr::Expr;
use crate::plan::{Plan, SourceColumn, Step, StepId};

/// A key that is a field of the event is the same under any rules. One that is worked out is not.
pub fn has_computed_key(plan: &Plan) -> bool {
    let Some(last) = plan.last_aggregate() else { return false };
    last.keys.iter().any(|key| is_computed(plan, last.input, key))
}

/// `expr` reads the rows of that step.
fn is_computed(plan: &Plan, id: StepId, expr: &Expr) -> bool {
    let column = match expr {
        Expr::Collate { value, .. } => return is_computed(plan, id, value),
        Expr::Column(column) => *column,
        _ => return true,
    };
    match &plan.steps[id] {
        Step::Scan(scan) => {
            matches!(
                plan.sources[scan.source].columns.get(column),
                Some(SourceColumn::Dotted { .. })
            )
        }
        // Its columns are not those of its input.
        step if step.holds_rows() => false,
        step => {
            let moved = step.projection().and_then(|columns| columns.into_iter().nth(column));
            let expr = moved.as_ref().unwrap_or(expr);
            step.inputs().into_iter().any(|input| is_computed(plan, input, expr))
        }
    }
}
