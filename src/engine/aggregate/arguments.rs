//! Evaluates what a chunk gives to each call. This is all of an aggregate that can fail.

use std::sync::Arc;

use crate::engine::chunk::{Chunk, Column};
use crate::engine::operator::{Preparing, TooLarge};
use crate::expr::{Expr, Value};
use crate::plan::{AggregateCall, AggregateFunction as Call};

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
    const A_ROW: [Expr; 1] = [Expr::Literal(Value::Bool(true))];
    // Calls often have the same filter.
    let (mut columns, mut filters) = (Vec::new(), Vec::<(&Expr, Vec<bool>)>::new());
    for call in calls {
        let is_own = |known: &Expr| Some(known) == call.filter.as_ref();
        if let Some(filter) = &call.filter
            && !filters.iter().any(|it| is_own(it.0))
        {
            filters.push((filter, work.test(filter, chunk)));
        }
        let passes = filters.iter().find(|it| is_own(it.0)).map(|(_, passes)| passes.as_slice());
        let (is_numeric, stand_in) = (takes_numbers(call.function), A_ROW);
        let arguments =
            if call.arguments.is_empty() { &stand_in[..width(call)] } else { call.values() };
        for argument in arguments {
            let column = work.evaluate_where(argument, chunk, passes)?;
            let is_ready = !is_numeric || column.numbers().is_some();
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
