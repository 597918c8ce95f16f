//! Reads the call of an aggregate function.

use sqlparser::ast;

use super::Lowering;
use super::binder::Names;
use super::syntax::{Call, number_text, whole_number};
use crate::expr::Expr;
use crate::expr::syntax::SqlError;
use crate::plan::sql::error_at;
use crate::plan::{AggregateCall, AggregateFunction as Function};

const MOST_ARRAY_LIMIT: u32 = 100_000;

/// Each name, its function, and how it is called.
const FUNCTIONS: &[(&str, Function, &str)] = &[
    ("count", Function::Count, "(*), (x) or (DISTINCT x, …)"),
    ("sum", Function::Sum, "(x)"),
    ("avg", Function::Avg, "(x)"),
    ("min", Function::Min, "(x)"),
    ("max", Function::Max, "(x)"),
    ("stddev_pop", Function::StddevPop, "(x)"),
    ("stddev_samp", Function::StddevSamp, "(x)"),
    ("stddev", Function::StddevSamp, "(x)"),
    ("var_pop", Function::VarPop, "(x)"),
    ("var_samp", Function::VarSamp, "(x)"),
    ("variance", Function::VarSamp, "(x)"),
    ("first_value", Function::FirstValue, "(x)"),
    ("last_value", Function::LastValue, "(x)"),
    ("min_by", Function::MinBy, "(x, by)"),
    ("max_by", Function::MaxBy, "(x, by)"),
    ("array_agg", Function::ArrayAgg { limit: None }, "(x) or (x, n), with n from 1 to 100000"),
    ("approx_count_distinct", Function::ApproxCountDistinct, "(x)"),
    (
        "approx_percentile",
        Function::ApproxPercentile { fraction: 0.5 },
        "(x, p), with p from 0 to 1",
    ),
];

pub fn is_aggregate(name: &str) -> bool {
    FUNCTIONS.iter().any(|(known, ..)| *known == name)
}

impl Lowering<'_> {
    pub(super) fn aggregate_call(
        &mut self,
        name: &str,
        syntax: &ast::Function,
        names: Names<'_>,
    ) -> Result<AggregateCall, SqlError> {
        let call = Call::new(syntax)?;
        let (mut function, arguments) = signature(name, &call)?;
        let mut bind = |expr| self.try_bind(expr, names);
        let mut arguments = arguments.into_iter().map(&mut bind).collect::<Result<Vec<_>, _>>()?;
        let filter = call.filter.map(bind).transpose()?;
        if call.is_distinct && function == Function::Count {
            function = Function::CountDistinct;
        } else if call.is_distinct && !matches!(function, Function::Min | Function::Max) {
            return Err(error_at(
                call.span,
                format!("DISTINCT is not supported in {name}, only in count"),
            ));
        }
        if function == Function::Count {
            arguments.retain(|value| !matches!(value, Expr::Literal(value) if !value.is_null()));
        }
        Ok(AggregateCall { function, arguments, filter })
    }
}

/// The function with its constants filled in, and the arguments that are left.
fn signature<'a>(name: &str, call: &Call<'a>) -> Result<(Function, Vec<&'a ast::Expr>), SqlError> {
    let &(_, function, usage) = (FUNCTIONS.iter().find(|(known, ..)| *known == name))
        .ok_or_else(|| error_at(call.span, format!("{name} is no aggregate")))?;
    let misuse = || error_at(call.span, format!("call {name} as {name}{usage}"));
    let is_star = call.arguments == [ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Wildcard)];
    let mut arguments = if is_star { Vec::new() } else { call.positional()? };
    match (function, call.clauses) {
        (_, []) => {}
        (Function::ArrayAgg { .. }, [ast::FunctionArgumentClause::Limit(limit)]) => {
            arguments.push(limit)
        }
        (_, [clause, ..]) => {
            return Err(error_at(call.span, format!("`{clause}` is not supported in {name}")));
        }
    }
    let (function, values) = match (function, arguments.as_slice()) {
        (Function::Count, []) if is_star && !call.is_distinct => (function, 0),
        (Function::Count, [_, ..]) if call.is_distinct => (function, arguments.len()),
        (Function::MinBy | Function::MaxBy, [_, _]) => (function, 2),
        (Function::ArrayAgg { .. }, [_, limit]) => {
            let limit = whole_number(limit).and_then(|limit| u32::try_from(limit).ok());
            let limit = limit.filter(|limit| (1..=MOST_ARRAY_LIMIT).contains(limit));
            (Function::ArrayAgg { limit: Some(limit.ok_or_else(misuse)?) }, 1)
        }
        (Function::ApproxPercentile { .. }, [_, fraction]) => {
            let fraction = number_text(fraction).and_then(|text| text.parse().ok());
            let fraction = fraction.filter(|fraction| (0.0..=1.0).contains(fraction));
            (Function::ApproxPercentile { fraction: fraction.ok_or_else(misuse)? }, 1)
        }
        (Function::MinBy | Function::MaxBy | Function::ApproxPercentile { .. }, _) => {
            return Err(misuse());
        }
        (_, [_]) => (function, 1),
        _ => return Err(misuse()),
    };
    arguments.truncate(values);
    Ok((function, arguments))
}
