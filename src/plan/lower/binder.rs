//! Binds an expression: to the rows of a FROM clause, or to the groups made of them.

use sqlparser::ast::{self, Spanned};

use super::bounds::EventWindow;
use super::group::Groups;
use super::mentions::Surroundings;
use super::names::{Table, find_column};
use super::script::is_any_aggregate;
use super::syntax::{Clause, column_path, function_name};
use super::{Lowering, TOO_LARGE, over, window_function};
use crate::expr::syntax::{self, Defined, Resolver, SqlError};
use crate::expr::{Expr, Value};
use crate::plan::Catalog;
use crate::plan::constant::local_literal;
use crate::plan::fields::quoting_advice;
use crate::plan::graph::Variable;
use crate::plan::sql::error_at;
use crate::time::ClockTime;

/// All that the names of a clause can mean.
#[derive(Clone, Copy)]
pub struct Names<'a> {
    pub tables: &'a [Table],
    /// After grouping, the tables' columns can be used only as keys and within aggregates.
    pub groups: Option<&'a Groups>,
    /// The selected columns, which in HAVING and ORDER BY hide all else.
    pub selected: &'a [(String, Variable)],
    /// The window that the query makes of the tables' rows.
    pub window: Option<EventWindow>,
}

impl<'a> Names<'a> {
    pub fn of(tables: &'a [Table]) -> Self {
        Self { tables, groups: None, selected: &[], window: None }
    }

    /// For what is computed from each row that is grouped.
    fn before_grouping(self) -> Self {
        Self { groups: None, selected: &[], ..self }
    }
}

impl Lowering<'_> {
    pub(super) fn bind(&mut self, clause: Clause<'_>, tables: &[Table]) -> Expr {
        self.bind_with(clause, Names::of(tables))
    }

    pub(super) fn bind_with(&mut self, clause: Clause<'_>, names: Names<'_>) -> Expr {
        // A stream's own time and watermark mean the same in every query.
        let now = self.context.now.filter(|_| clause.path == "sql");
        let (known, objected) = (self.mentions.len(), self.objections.0.len());
        let bound = syntax::bind(clause.syntax, &mut Binder::new(self, names, now));
        let quoted = self.mentions[known..].iter_mut().filter_map(|it| it.quoted.as_mut());
        for place in quoted.chain(&mut self.objections.0[objected..]) {
            clause.path.clone_into(&mut place.path);
        }
        self.faults.take_sql(clause.path, bound).unwrap_or(Expr::Literal(Value::Null))
    }

    pub(super) fn try_bind(
        &mut self,
        expr: &ast::Expr,
        names: Names<'_>,
    ) -> Result<Expr, SqlError> {
        let now = self.context.now;
        syntax::bind(expr, &mut Binder::new(self, names, now))
    }
}

struct Binder<'a, 'context> {
    lowering: &'a mut Lowering<'context>,
    names: Names<'a>,
    now: Option<ClockTime>,
    surroundings: Surroundings,
}

impl Resolver for Binder<'_, '_> {
    fn intercept(&mut self, expr: &ast::Expr) -> Result<Option<Expr>, SqlError> {
        self.lowering.terms += 1;
        if self.lowering.is_too_large() {
            return Err(error_at(sqlparser::tokenizer::Span::empty(), TOO_LARGE));
        }
        if let Some(answer) = self.lowering.answer(expr) {
            return Ok(Some(answer));
        }
        if let ast::Expr::Function(function) = expr
            && let Some(variable) = self.function(function)?
        {
            return Ok(Some(
                self.lowering.outcome(&function_name(function), Expr::Column(variable)),
            ));
        }
        if let ast::Expr::Function(function) = expr
            && let Some(value) = self.lowering.grouping_call(function, self.names)?
        {
            return Ok(Some(value));
        }
        if let Some(time) = self.statement_time(expr)? {
            return Ok(Some(time));
        }
        if matches!(expr, ast::Expr::TypedString(_))
            && let Some(time) = local_literal(expr, self.lowering.zone().as_ref())?
        {
            return Ok(Some(time));
        }
        if let Some(objection) = syntax::objection(expr) {
            self.lowering.objections.push(objection.into());
        }
        self.surroundings.enter(expr);
        let is_selected = |path: &[ast::Ident]| self.selected(path).is_some();
        match self.names.groups {
            Some(groups)
                if groups.has_computed_keys() && !column_path(expr).is_some_and(is_selected) =>
            {
                // An expression that is no key may well fail to bind to the ungrouped rows.
                let known = self.lowering.mentions.len();
                let value = self.lowering.try_bind(expr, self.names.before_grouping());
                self.lowering.mentions.truncate(known);
                Ok(value
                    .ok()
                    .and_then(|value| groups.key(&self.lowering.graph, value))
                    .map(Expr::Column))
            }
            _ => Ok(None),
        }
    }

    fn defined(&mut self, name: &str) -> Defined {
        self.lowering.script(name).map_or(Defined::No, Defined::Script)
    }

    fn expect_number(&mut self, operand: &ast::Expr, value: &Expr) {
        self.lowering.check_number(operand, value);
    }

    fn draw(&mut self, call: &ast::Expr) -> Result<Vec<Expr>, SqlError> {
        self.lowering.draw(call, self.names)
    }

    fn column(&mut self, path: &[ast::Ident]) -> Result<(Expr, usize), SqlError> {
        self.find(path).map_err(|error| match path {
            [name] if self.surroundings.may_be_text(name) => {
                let advice = quoting_advice(&name.value);
                let message = format!("{} (double quotes make a name: {advice})", error.message);
                SqlError { message, ..error }
            }
            _ => error,
        })
    }
}

impl<'a, 'context> Binder<'a, 'context> {
    fn new(lowering: &'a mut Lowering<'context>, names: Names<'a>, now: Option<ClockTime>) -> Self {
        Self { lowering, names, now, surroundings: Surroundings::default() }
    }

    fn find(&mut self, path: &[ast::Ident]) -> Result<(Expr, usize), SqlError> {
        if let Some(variable) = self.selected(path) {
            return Ok((Expr::Column(variable), 1));
        }
        let Some(groups) = self.names.groups else { return self.row_column(path) };
        let resolved = self.lowering.resolve(self.names.tables, path);
        let key = resolved.as_ref().ok().and_then(|(variable, used)| {
            Some((groups.key(&self.lowering.graph, Expr::Column(*variable))?, *used))
        });
        if let Some((variable, used)) = key.or_else(|| groups.window_column(path)) {
            return Ok((Expr::Column(variable), used));
        }
        let span = sqlparser::tokenizer::Span::union_iter(path.iter().map(|part| part.span));
        let name = path.iter().map(|part| part.value.as_str()).collect::<Vec<_>>().join(".");
        let selected = self.names.selected.iter().map(|(name, _)| name.as_str());
        let remedy = match crate::plan::fault::nearest(&name, selected) {
            Some(nearest) => format!("did you mean `{nearest}`?"),
            None if groups.is_window_name(&name) => format!("select {name}.start and {name}.end"),
            None => format!("group by it, or use an aggregate such as last_value({name})"),
        };
        if self.names.selected.is_empty() && !groups.is_window_name(&name) {
            resolved?;
        }
        Err(error_at(span, format!("`{name}` is not a key of the groups: {remedy}")))
    }

    /// A column of rows that are not grouped.
    fn row_column(&mut self, path: &[ast::Ident]) -> Result<(Expr, usize), SqlError> {
        let Names { tables, window, .. } = self.names;
        if let Some(window) = window
            && let Some((bound, used)) = self.lowering.event_bound(path, tables, window)?
        {
            return Ok((Expr::Column(bound), used));
        }
        let (variable, used) = self.lowering.resolve(tables, path)?;
        if let Some(name) = path[..used].last() {
            self.lowering.check_no_bound(name, variable);
        }
        self.lowering.mention((variable, used), path, &self.surroundings);
        let members = Vec::from_iter(path.iter().skip(used).map(|name| name.value.as_str()));
        let field = self.lowering.row_field(variable, &members);
        Ok((field.unwrap_or_else(|| self.lowering.path(variable, &members)), path.len()))
    }

    /// `NOW()` or one of its kin, in a query that runs once. `PROCTIME()` stays the arrival.
    fn statement_time(&mut self, expr: &ast::Expr) -> Result<Option<Expr>, SqlError> {
        fn fix(value: &mut Expr, now: ClockTime) {
            match value {
                Expr::Now => *value = Expr::Literal(Value::Time(now.0.into())),
                _ => value.for_each_operand_mut(&mut |operand| fix(operand, now)),
            }
        }
        let (Some(now), ast::Expr::Function(function)) = (self.now, expr) else { return Ok(None) };
        let is_bare = match &function.args {
            ast::FunctionArguments::List(list) => list.args.is_empty(),
            other => *other == ast::FunctionArguments::None,
        };
        if !is_bare || function_name(function) == "proctime" {
            return Ok(None);
        }
        let mut value = syntax::bind(expr, &mut Binder::new(self.lowering, self.names, None))?;
        fix(&mut value, now);
        Ok(Some(value))
    }

    fn selected(&self, path: &[ast::Ident]) -> Option<Variable> {
        let name = &path.first()?.value;
        let is_table =
            path.len() > 1 && super::names::find_table(name, self.names.tables).is_some();
        find_column(name, self.names.selected).filter(|_| !is_table)
    }

    /// The variable of a call that is not a function of one row.
    fn function(&mut self, function: &ast::Function) -> Result<Option<Variable>, SqlError> {
        let name = function_name(function);
        let refusal = |message: String| Err(error_at(function.name.span(), message));
        if let Some(variable) = self.lowering.over_calls.get(&over::address(function)) {
            return Ok(Some(*variable));
        } else if function.over.is_some() {
            return refusal(format!(
                "{} OVER (…) can only be in a column of a SELECT, and in no aggregate or other OVER: \
                 use that column from an outer query",
                function.name
            ));
        } else if ["row_number", "rank", "dense_rank", "lag", "lead"].contains(&name.as_str()) {
            return refusal(format!("{} needs OVER (ORDER BY …)", function.name));
        }
        let tables = self.names.tables;
        let is_aggregate = is_any_aggregate(&name, self.lowering.context.catalog);
        match self.names.groups {
            Some(groups) if is_aggregate => {
                let call =
                    self.lowering.aggregate_call(&name, function, self.names.before_grouping())?;
                Ok(Some(self.lowering.graph.call(groups.node, call)))
            }
            None if is_aggregate => refusal(format!(
                "the aggregate {name} cannot be used here: use it in `select`, `having` or \
                 `order_by` of a query that groups, and not within another aggregate"
            )),
            groups if window_function::is_bound_function(&name) => {
                self.lowering.window_bound(&name, function, groups, tables).map(Some)
            }
            _ => Ok(None),
        }
    }
}

/// Whether the expression calls an aggregate.
pub fn has_aggregate(expr: &ast::Expr, catalog: &dyn Catalog) -> bool {
    struct Probe<'a>(bool, &'a dyn Catalog);

    impl Resolver for Probe<'_> {
        fn defined(&mut self, _: &str) -> Defined {
            Defined::Perhaps
        }

        fn intercept(&mut self, expr: &ast::Expr) -> Result<Option<Expr>, SqlError> {
            if let ast::Expr::Function(function) = expr {
                self.0 |=
                    function.over.is_none() && is_any_aggregate(&function_name(function), self.1);
            }
            // The aggregates within a subquery are its own.
            let asked = super::subquery::asked(expr);
            self.0 |= asked.as_ref().is_some_and(|it| {
                it.question.operands().iter().any(|it| has_aggregate(it, self.1))
            });
            Ok((self.0 || asked.is_some()).then_some(Expr::Column(0)))
        }

        fn column(&mut self, _: &[ast::Ident]) -> Result<(Expr, usize), SqlError> {
            Ok((Expr::Column(0), 1))
        }
    }

    let mut probe = Probe(false, catalog);
    // Its faults are found when it is bound in earnest.
    let _ = syntax::bind(expr, &mut probe);
    probe.0
}
