//! Evaluates what a chunk gives to each call. This is all of an aggregate that can fail.

use std::sync::Arc;

use crate::engine::chunk::{Chunk, Column};
use crate::engine::operator::{Preparing, TooLarge};
use crate::expr::{Expr, Value};
use crate::plan::{AggregateCall, AggregateFunction as Call};

/// An argument is compared with so many others.
const MOST_REUSED: usize = 16;

/// How many columns a call takes. `count(*)` has one only to say which rows its filter lets through.
pub fn width(call: &AggregateCall) -> usize {
    call.values().len().max(call.filter.iter().len())
}

/// The columns of all calls, end to end. They are NULL in the rows that a call's filter leaves out.
pub fn evaluate_arguments(
    calls: &[AggregateCall],
    chunk: &Chunk,
    work: &mut Preparing,
) -> Result<Vec<Arc<Column>>, TooLarge> {
    static A_ROW: [Expr; 1] = [Expr::Literal(Value::Bool(true))];
    // Calls often have the same filter, or the same argument.
    let mut known = Vec::<(_, Arc<Column>)>::new();
    let (mut columns, mut filters) = (Vec::new(), Vec::<(&Expr, Vec<bool>)>::new());
    for call in calls {
        let is_own = |known: &Expr| Some(known) == call.filter.as_ref();
        if let Some(filter) = &call.filter
            && !filters.iter().any(|it| is_own(it.0))
        {
            filters.push((filter, work.test(filter, chunk)));
        }
        let passes = filters.iter().find(|it| is_own(it.0)).map(|(_, passes)| passes.as_slice());
        let is_numeric = takes_numbers(call.function);
        let arguments =
            if call.arguments.is_empty() { &A_ROW[..width(call)] } else { call.values() };
        for argument in arguments {
            // A double equals the decimal that it prints as, yet arithmetic with them differs.
            let is_double =
                |it: &Expr| matches!(it, Expr::Literal(Value::Number(it)) if it.exact().is_none());
            let source = (argument, &call.filter, argument.contains(&is_double));
            let found =
                known.iter().take(MOST_REUSED).find(|(other, _)| !source.2 && *other == source);
            let column = match found {
                Some((_, column)) => Arc::clone(column),
                None => work.evaluate_where(argument, chunk, passes)?,
            };
            known.push((source, Arc::clone(&column)));
            let is_ready = !is_numeric || column.is_numeric();
            columns.push(if is_ready { column } else { work.as_numbers(argument, chunk, &column) });
        }
    }
    Ok(columns)
}

fn takes_numbers(call: Call) -> bool {
    use Call::{ApproxPercentile, Avg, Percentile, StddevPop, StddevSamp, Sum, VarPop, VarSamp};
    matches!(call, Sum | Avg | StddevPop | StddevSamp | VarPop | VarSamp | ApproxPercentile { .. })
        || matches!(call, Percentile | Call::Corr | Call::CovarPop | Call::CovarSamp)
}
