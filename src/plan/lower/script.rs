//! Calls of users' aggregates and watermark generators. Scalar ones are bound as any function is.

use sqlparser::ast;

use super::binder::Names;
use super::names::Table;
use super::syntax::{Call, Clause, function_name};
use super::{Lowering, aggregate, window_function};
use crate::expr::syntax::{self, SqlError};
use crate::expr::{Expr, FunctionKind, Script, Value};
use crate::plan::sql::error_at;
use crate::plan::{AggregateCall, AggregateFunction, Catalog, Strategy};

/// Words that mean something before a `(`, and are in no list of functions.
const KEYWORDS: &str = "all and any array case cast classifier cube cumulate dense_rank descriptor \
    distinct exists extract first from grouping grouping_id hop in interval lag last lateral lead \
    match_number match_proctime match_rowtime match_timed_out next not null or overlay position prev \
    rank rollup row row_number select session session_window some source_watermark struct table \
    try_cast tumble unnest values where window";

/// `name` is in lower case.
pub fn is_built_in(name: &str) -> bool {
    syntax::function_names().any(|known| known.eq_ignore_ascii_case(name))
        || aggregate::is_aggregate(name)
        || window_function::is_bound_function(name)
        || KEYWORDS.split_whitespace().any(|word| word == name)
}

/// Whether it is a built-in aggregate, or a user's.
pub fn is_any_aggregate(name: &str, catalog: &dyn Catalog) -> bool {
    aggregate::is_aggregate(name)
        || catalog.function(name).is_some_and(|it| it.kind == FunctionKind::Aggregate)
}

impl Lowering<'_> {
    /// Notes that the query uses it.
    pub(super) fn script(&mut self, name: &str) -> Option<Script> {
        let script = self.context.catalog.function(name)?;
        self.functions.insert(script.name.clone());
        Some(script)
    }

    pub(super) fn script_of_kind(
        &mut self,
        name: &str,
        kind: FunctionKind,
    ) -> Result<Script, String> {
        let wanted = kind.word();
        match self.script(&name.to_lowercase()) {
            Some(script) if script.kind == kind => Ok(script),
            Some(other) => {
                Err(format!("`{name}` is of the kind {}, not {wanted}", other.kind.word()))
            }
            None => Err(format!("there is no {wanted} function `{name:.64}`: create it first")),
        }
    }

    fn script_arguments(
        &mut self,
        script: &Script,
        call: &Call<'_>,
        mut bind: impl FnMut(&mut Self, &ast::Expr) -> Result<Expr, SqlError>,
    ) -> Result<Expr, SqlError> {
        let (arguments, name) = (call.positional()?, &script.name);
        if arguments.len() != script.parameters.len() || !call.clauses.is_empty() {
            let names = Vec::from_iter(script.parameters.iter().map(|it| it.name.as_str()));
            return Err(error_at(
                call.span,
                format!("call {name} as {name}({})", names.join(", ")),
            ));
        }
        let arguments = arguments.into_iter().map(|argument| bind(self, argument));
        Ok(script.call(arguments.collect::<Result<_, _>>()?))
    }

    pub(super) fn script_aggregate(
        &mut self,
        name: &str,
        call: &Call<'_>,
        names: Names<'_>,
    ) -> Result<AggregateCall, SqlError> {
        let script = self.script_of_kind(name, FunctionKind::Aggregate);
        let script = script.map_err(|message| error_at(call.span, message))?;
        let taken = self.script_arguments(&script, call, |it, value| it.try_bind(value, names))?;
        Ok(AggregateCall {
            filter: call.filter.map(|filter| self.try_bind(filter, names)).transpose()?,
            is_distinct: call.is_distinct,
            script: Some(script),
            ..AggregateCall::new(AggregateFunction::Script, vec![taken])
        })
    }

    /// `value` is that of a call of this name, which may be a user's aggregate.
    pub(super) fn outcome(&mut self, name: &str, value: Expr) -> Expr {
        match self.script(name).filter(|it| it.kind == FunctionKind::Aggregate) {
            Some(script) => script.outcome(value),
            None => value,
        }
    }

    /// Every event is a mark, and the function says of what time.
    pub(super) fn generator(&mut self, clause: Clause<'_>, tables: &[Table]) -> Strategy {
        let mut bind_call = || {
            let ast::Expr::Function(function) = clause.syntax else {
                return Err(SqlError::at(
                    clause.syntax,
                    "must be a call, such as my_watermark(kind)",
                ));
            };
            let call = Call::plain(function)?;
            let script = self.script_of_kind(&function_name(function), FunctionKind::Watermark);
            let script = script.map_err(|message| error_at(call.span, message))?;
            self.script_arguments(&script, &call, |it, syntax| {
                Ok(it.bind(Clause { path: clause.path, syntax }, tables))
            })
        };
        let at = bind_call();
        let at = self.faults.take_sql(clause.path, at);
        Strategy::Punctuated { when: Expr::Literal(Value::Bool(true)), at }
    }
}
