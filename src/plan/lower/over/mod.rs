//! The calls with `OVER` in a SELECT. They become steps of their own, before the columns that use
//! them are bound.

mod order;
mod window;

use sqlparser::ast::{self, Spanned};

use self::order::{Clock, Ordering};
pub use self::window::{Window, check_named};
use super::binder::Names;
use super::syntax::{Call, Clause, function_name, whole_number};
use super::{Lowering, TOO_LARGE, aggregate, window_function};
use crate::expr::syntax::{self, Defined, Resolver, SqlError};
use crate::expr::{Expr, Value};
use crate::plan::graph::{Rows, Variable};
use crate::plan::sql::error_at;
use crate::plan::{Fault, Frame, Neighbour, OverCall, Reach, Sequence};

/// Tells the nodes of a syntax tree apart. Their places do not, in the JSON form.
pub fn address(function: &ast::Function) -> usize {
    std::ptr::from_ref(function).addr()
}

/// The calls with `OVER` in an expression, each with its [`address`].
fn over_calls(expr: &ast::Expr) -> Vec<(usize, ast::Function)> {
    struct Probe(Vec<(usize, ast::Function)>);

    impl Resolver for Probe {
        fn defined(&mut self, _: &str) -> Defined {
            Defined::Perhaps
        }

        fn intercept(&mut self, expr: &ast::Expr) -> Result<Option<Expr>, SqlError> {
            let is_opaque = match expr {
                ast::Expr::Function(function) if function.over.is_some() => {
                    self.0.push((address(function), function.clone()));
                    true
                }
                ast::Expr::Function(function) => {
                    let name = function_name(function);
                    aggregate::is_aggregate(&name) || window_function::is_bound_function(&name)
                }
                _ => matches!(expr, ast::Expr::Subquery(_) | ast::Expr::Exists { .. }),
            };
            Ok(is_opaque.then_some(Expr::Column(0)))
        }

        fn column(&mut self, _: &[ast::Ident]) -> Result<(Expr, usize), SqlError> {
            Ok((Expr::Column(0), 1))
        }
    }

    let mut probe = Probe(Vec::new());
    // Its faults are found when it is bound in earnest.
    let _ = syntax::bind(expr, &mut probe);
    probe.0
}

pub fn has_over(expr: &ast::Expr) -> bool {
    !over_calls(expr).is_empty()
}

/// A call that is bound, and has no step yet.
struct Draft {
    address: usize,
    place: Fault,
    ordering: Ordering,
    partition_by: Vec<Expr>,
    call: OverCall,
}

impl Draft {
    fn is_lead(&self) -> bool {
        self.call.reach() == Reach::Ahead
    }
}

/// The drafts with those of equal keys together, in the order of each key's first.
fn grouped(drafts: Vec<Draft>, is_alike: impl Fn(&Draft, &Draft) -> bool) -> Vec<Vec<Draft>> {
    let mut groups: Vec<Vec<Draft>> = Vec::new();
    for draft in drafts {
        match groups.iter_mut().find(|group| is_alike(&group[0], &draft)) {
            Some(group) => group.push(draft),
            None => groups.push(vec![draft]),
        }
    }
    groups
}

impl Lowering<'_> {
    /// A variable for each of these values, which have calls with `OVER`.
    pub(super) fn select_over(
        &mut self,
        rows: &mut Rows,
        values: &[Clause<'_>],
        names: Names<'_>,
        named: &[ast::NamedWindowDefinition],
    ) -> Result<Vec<Variable>, Fault> {
        check_named(named)?;
        if self.context.is_batch && rows.is_running && !values.is_empty() {
            self.graph.settle(rows);
        }
        let mut drafts = Vec::new();
        for value in values {
            for (address, function) in over_calls(value.syntax) {
                let place = Fault::in_sql(value.path, error_at(function.name.span(), ""));
                if drafts.len() == super::MOST_COLUMNS {
                    return Err(place.saying(TOO_LARGE));
                }
                drafts.push(self.draft((rows, names), (address, &function), named, place)?);
            }
        }
        let mut orderings = grouped(drafts, |one, other| one.ordering == other.ordering);
        orderings.sort_by_key(|all| (all[0].ordering.clock, all.iter().any(Draft::is_lead)));
        let built = orderings.into_iter().try_for_each(|drafts| self.add_steps(rows, drafts));
        let values = built.map(|()| values.iter().map(|it| self.bind_with(*it, names)).collect());
        self.over_calls.clear();
        Ok(self.graph.compute(rows, values?))
    }

    /// For calls of one ordering. `LEAD` comes last, since it keeps the order only within its partitions.
    fn add_steps(&mut self, rows: &mut Rows, drafts: Vec<Draft>) -> Result<(), Fault> {
        let (sort, sequence) =
            self.put_in_order(rows, drafts[0].ordering.clone()).ok_or_else(|| {
                drafts[0].place.saying(
                    "another OVER of this SELECT holds rows back, by another time or for LEAD, so \
                     they cannot be put in this order too: give both the same ORDER BY",
                )
            })?;
        let mut steps = grouped(drafts, |one, other| {
            one.partition_by == other.partition_by && one.call.reach() == other.call.reach()
        });
        steps.sort_by_key(|drafts| drafts[0].is_lead());
        let mut led_by = None;
        for draft in steps.into_iter().flatten() {
            if self.is_too_large() {
                return Err(draft.place.saying(TOO_LARGE));
            } else if draft.is_lead()
                && *led_by.get_or_insert_with(|| draft.partition_by.clone()) != draft.partition_by
            {
                let message = "each LEAD of a SELECT must have the same PARTITION BY";
                return Err(draft.place.saying(message));
            }
            let sequence = Sequence { partition_by: draft.partition_by, ..sequence.clone() };
            let variable = self.graph.over(rows, sort, &sequence, draft.call);
            self.over_calls.insert(draft.address, variable);
        }
        Ok(())
    }

    fn draft(
        &mut self,
        (rows, names): (&Rows, Names<'_>),
        (address, function): (usize, &ast::Function),
        named: &[ast::NamedWindowDefinition],
        place: Fault,
    ) -> Result<Draft, Fault> {
        let path = place.path.as_str();
        let window = function.over.as_ref().map(|over| Window::of(over, named)).transpose();
        let window = window.map_err(|error| Fault::in_sql(path, error))?.unwrap_or_default();
        let call = self.over_call(function, &window, names);
        let call = call.map_err(|error| Fault::in_sql(path, error))?;
        let keys = window.partition_by.iter();
        let keys =
            keys.map(|syntax| rows.canonical(self.bind_with(Clause { path, syntax }, names)));
        let partition_by = Vec::from_iter(keys);
        let has_range = matches!(call.reach(), Reach::Frame(Frame::Range(Some(_))));
        let keys = (partition_by.as_slice(), window.order_by);
        let is_rank = matches!(call, OverCall::RowNumber | OverCall::Rank | OverCall::DenseRank);
        let ordering = self.ordering((rows, names), keys, has_range, &place).map_err(|mut fault| {
            let remedy = "; or make the rank a whole column, and bound it in an outer query, as in \
                          WHERE n <= 10";
            fault.message.extend(is_rank.then_some(remedy));
            fault
        })?;
        if let ([_, second, ..], true) = (window.order_by, has_range)
            && ordering.clock != Clock::Arrival
        {
            let message =
                "a RANGE of time goes by that time alone: leave this key out, or use ROWS";
            return Err(Fault::in_sql(path, SqlError::at(&second.expr, message)));
        }
        Ok(Draft { address, place, ordering, partition_by, call })
    }

    /// Only an aggregate heeds the window's frame.
    fn over_call(
        &mut self,
        function: &ast::Function,
        window: &Window<'_>,
        names: Names<'_>,
    ) -> Result<OverCall, SqlError> {
        let (name, span) = (function_name(function), function.name.span());
        if super::script::is_any_aggregate(&name, self.context.catalog) {
            let call = self.aggregate_call(&name, function, names)?;
            return Ok(OverCall::Aggregate(call, window.frame(span)?));
        }
        let arguments = Call::new(function)?.without_modifiers()?.positional()?;
        let name = name.to_uppercase();
        let message = match (name.as_str(), arguments.as_slice()) {
            ("ROW_NUMBER", []) => return Ok(OverCall::RowNumber),
            ("RANK", []) => return Ok(OverCall::Rank),
            ("DENSE_RANK", []) => return Ok(OverCall::DenseRank),
            ("LAG" | "LEAD", [value, rest @ ..]) if rest.len() <= 2 => {
                let neighbour = self.neighbour(value, rest, names)?;
                let waits = name == "LEAD" && neighbour.offset > 0;
                return Ok(if waits { OverCall::Lead } else { OverCall::Lag }(neighbour));
            }
            ("ROW_NUMBER" | "RANK" | "DENSE_RANK", _) => format!("{name} takes no arguments"),
            ("LAG" | "LEAD", _) => format!("call {name} as {name}(x [, offset [, default]])"),
            _ => format!(
                "{name} OVER (…) is not supported: use an aggregate, LAG, LEAD, ROW_NUMBER, RANK \
                 or DENSE_RANK"
            ),
        };
        Err(error_at(span, message))
    }

    fn neighbour(
        &mut self,
        value: &ast::Expr,
        rest: &[&ast::Expr],
        names: Names<'_>,
    ) -> Result<Neighbour, SqlError> {
        let offset = rest.first().map_or(Ok(1), |offset| {
            let unfit = || SqlError::at(offset, "the offset must be a whole number, 0 or more");
            whole_number(offset).ok_or_else(unfit)
        })?;
        let default = rest.get(1).map(|default| self.try_bind(default, names)).transpose()?;
        let default = default.unwrap_or(Expr::Literal(Value::Null));
        Ok(Neighbour { value: self.try_bind(value, names)?, offset, default })
    }
}
