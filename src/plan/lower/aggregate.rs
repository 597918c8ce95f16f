//! Reads the call of an aggregate function.

use sqlparser::ast::{self, FunctionArgumentClause as Clause};

use super::Lowering;
use super::binder::Names;
use super::syntax::{Call, number_text, whole_number};
use crate::expr::syntax::SqlError;
use crate::expr::{Expr, Value};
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
    (
        "percentile",
        Function::Percentile,
        "(x, p), (DISTINCT x, p) or (x, p, frequency), with a constant p from 0 to 1 or an ARRAY \
         of up to 128",
    ),
    (
        "listagg",
        Function::ListAgg,
        "(x) or (x, separator), with a constant text of up to 256 bytes",
    ),
    ("collect", Function::Collect, "(x)"),
    ("json_arrayagg", Function::JsonArrayAgg { keeps_null: false }, "(x [NULL ON NULL])"),
    ("json_objectagg", Function::JsonObjectAgg, "(name VALUE x [ABSENT ON NULL])"),
    ("corr", Function::Corr, "(x, y)"),
    ("covar_pop", Function::CovarPop, "(x, y)"),
    ("covar_samp", Function::CovarSamp, "(x, y)"),
];

pub fn aggregate_names() -> impl Iterator<Item = &'static str> {
    FUNCTIONS.iter().map(|(name, ..)| *name)
}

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
        let Some(&(_, function, usage)) = FUNCTIONS.iter().find(|(known, ..)| *known == name)
        else {
            return self.script_aggregate(name, &call, names);
        };
        let misuse = || error_at(call.span, format!("call {name} as {name}{usage}"));
        let (function, arguments) = signature(name, function, &call)?.ok_or_else(misuse)?;
        let mut bind = |expr| self.try_bind(expr, names);
        let arguments = arguments.into_iter().map(&mut bind).collect::<Result<Vec<_>, _>>()?;
        let filter = call.filter.map(bind).transpose()?;
        let mut bound = AggregateCall { filter, ..AggregateCall::new(function, arguments) };
        arrange(&mut bound, &call);
        bound.validate().map(|()| bound).map_err(|_| misuse())
    }
}

/// Whether a clause says to keep NULL or to leave it out. `None` for any other clause.
fn keeps_null(clause: &Clause) -> Option<bool> {
    match clause {
        Clause::JsonNullClause(on_null) => Some(*on_null == ast::JsonNullClause::NullOnNull),
        Clause::IgnoreOrRespectNulls(nulls) => Some(*nulls == ast::NullTreatment::RespectNulls),
        _ => None,
    }
}

/// Puts the arguments in the order of the stored call, and settles `DISTINCT` and NULL.
fn arrange(bound: &mut AggregateCall, call: &Call<'_>) {
    let keeps_null = call.clauses.first().and_then(keeps_null);
    let AggregateCall { function, arguments, filter, is_distinct, .. } = bound;
    match *function {
        Function::Count if call.is_distinct => *function = Function::CountDistinct,
        Function::Count => {
            arguments.retain(|value| !matches!(value, Expr::Literal(value) if !value.is_null()));
        }
        Function::ListAgg | Function::Percentile => {
            if *function == Function::ListAgg && arguments.len() == 1 {
                arguments.push(Expr::Literal(Value::Text(",".into())));
            }
            arguments.rotate_left(1);
            arguments.iter_mut().take(1).for_each(Expr::fold_constant);
        }
        Function::JsonArrayAgg { .. } | Function::ArrayAgg { .. } if keeps_null == Some(true) => {
            *function = Function::JsonArrayAgg { keeps_null: true };
            *arguments = vec![Expr::array_of(std::mem::take(arguments))];
        }
        Function::JsonObjectAgg => {
            arguments.reverse();
            if let (Some(false), Some(value)) = (keeps_null, arguments.first()) {
                let is_known = Expr::Not(Box::new(Expr::IsNull(Box::new(value.clone()))));
                *filter = Some(Expr::And(filter.take().into_iter().chain([is_known]).collect()));
            }
        }
        _ => {}
    }
    let repeats_count = !matches!(
        *function,
        Function::CountDistinct
            | Function::ApproxCountDistinct
            | Function::Min
            | Function::Max
            | Function::MinBy
            | Function::MaxBy
            | Function::FirstValue
            | Function::JsonObjectAgg
    );
    *is_distinct = call.is_distinct && repeats_count;
}

type Signature<'a> = (Function, Vec<&'a ast::Expr>);

/// The function with its constants filled in, and the arguments that are left. `None` for a misuse.
fn signature<'a>(
    name: &str,
    function: Function,
    call: &Call<'a>,
) -> Result<Option<Signature<'a>>, SqlError> {
    let is_star = call.arguments == [ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Wildcard)];
    let mut arguments = if is_star { Vec::new() } else { call.positional()? };
    match (function, call.clauses) {
        (_, [] | [Clause::IgnoreOrRespectNulls(ast::NullTreatment::IgnoreNulls)]) => {}
        (Function::JsonArrayAgg { .. } | Function::JsonObjectAgg, [Clause::JsonNullClause(_)]) => {}
        (Function::ArrayAgg { .. }, [Clause::IgnoreOrRespectNulls(_)]) if arguments.len() == 1 => {}
        (Function::ArrayAgg { .. }, [Clause::Limit(limit)]) => arguments.push(limit),
        (_, [clause, ..]) => {
            return Err(error_at(call.span, format!("`{clause}` is not supported in {name}")));
        }
    }
    Ok(match (function, arguments.as_slice()) {
        (Function::Count, []) => (is_star && !call.is_distinct).then_some((function, arguments)),
        (Function::ArrayAgg { .. }, [value, limit]) => {
            let limit = whole_number(limit).and_then(|limit| u32::try_from(limit).ok());
            let limit = limit.filter(|limit| (1..=MOST_ARRAY_LIMIT).contains(limit));
            limit.map(|limit| (Function::ArrayAgg { limit: Some(limit) }, vec![*value]))
        }
        (Function::ApproxPercentile { .. }, [value, fraction]) => {
            let fraction = number_text(fraction).and_then(|text| text.parse().ok());
            fraction.map(|fraction| (Function::ApproxPercentile { fraction }, vec![*value]))
        }
        (Function::ApproxPercentile { .. }, _) | (_, []) => None,
        (Function::Count | Function::JsonArrayAgg { .. }, [_, _, ..])
            if !call.is_distinct || function != Function::Count =>
        {
            None
        }
        // The stored call checks the number of any other's.
        _ => Some((function, arguments)),
    })
}
