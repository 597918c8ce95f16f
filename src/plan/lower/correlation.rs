//! A subquery that may name the columns of the query around it.
//!
//! Its conditions on those columns are taken out of it, and become the condition of a join. Where it
//! groups or limits its rows, it does so for each value that the conditions ask for.

use sqlparser::ast::{self, BinaryOperator, Ident};

use super::binder::has_aggregate;
use super::block::{Block, Item, Selected};
use super::group::Key;
use super::names::{Table, find_column, find_table};
use super::query::{Queries, Sight};
use super::subquery::{Correlation, has_over};
use super::syntax::Clause;
use super::{Lowering, Relation};
use crate::expr::syntax::SqlError;
use crate::expr::{Comparison, Expr, Value};
use crate::plan::Fault;
use crate::plan::graph::{Rows, Variable};
use crate::plan::sql::error_at;

pub const ONLY_EQUAL: &str = "a subquery that groups, limits or gives one value can be correlated \
    only by equalities, as in WHERE inner.k = outer.k: join the two tables instead";

/// The tables of a query around the one that is being lowered.
#[derive(Default)]
pub struct Scope {
    tables: Vec<Table>,
    /// Whether a condition is being bound that can be taken out to them.
    is_open: bool,
    is_named: bool,
    /// The subquery's variables that its WHERE equates with a constant.
    pinned: Vec<Variable>,
}

/// What the query around a subquery asks of its rows.
#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    Rows,
    /// Which values there are, however often.
    Values,
    Existence,
}

/// What is taken out of a subquery's SELECT.
#[derive(Default)]
pub struct Link {
    /// The outer values that its last columns must equal.
    equated: Vec<Expr>,
    conditions: Vec<Expr>,
    unequal: Option<Fault>,
    is_total: bool,
    /// Whether it is written so that an outer row has one of its rows at most.
    pub is_single: bool,
    /// The HAVING of a total is the column before those that are equated.
    has_having: bool,
}

pub struct Correlated {
    pub relation: Relation,
    /// Over its rows and the outer ones.
    pub conditions: Vec<Expr>,
    /// Whether an outer row is sure to match no more than one.
    pub is_single: bool,
    /// A condition that compares its rows with the outer ones in another way.
    pub unequal: Option<Fault>,
    pub total: Option<Total>,
}

/// An aggregate with no GROUP BY has a row also for no input, which a join finds no match for. These
/// read the outer rows once they are left joined with it.
pub struct Total {
    pub columns: Vec<Expr>,
    /// It is never NULL.
    pub having: Option<Expr>,
}

pub fn truth(holds: bool) -> Expr {
    Expr::Literal(Value::Bool(holds))
}

pub fn compared(left: Expr, operator: Comparison, right: Expr) -> Expr {
    Expr::Compare { operator, left: Box::new(left), right: Box::new(right) }
}

/// `CASE WHEN condition THEN value ELSE otherwise END`
pub fn either(condition: Expr, value: Expr, otherwise: Expr) -> Expr {
    Expr::Case { operand: None, branches: vec![[condition, value]], otherwise: Box::new(otherwise) }
}

impl Total {
    /// Its columns, as NULL where HAVING drops the row.
    pub fn columns_or_null(self) -> Vec<Expr> {
        let or_null = |column| match &self.having {
            Some(having) => either(having.clone(), column, Expr::Literal(Value::Null)),
            None => column,
        };
        self.columns.iter().cloned().map(or_null).collect()
    }
}

impl Queries<'_, '_, '_> {
    pub fn correlated(
        &mut self,
        mut query: &ast::Query,
        (outer, wanted): (&[Table], Wanted),
        sight: Sight,
    ) -> Result<Correlated, Fault> {
        while let ast::Query { with: None, order_by: None, limit_clause: None, fetch: None, .. } =
            query
            && let ast::SetExpr::Query(inner) = &*query.body
        {
            super::supported::order(query)?;
            query = inner;
        }
        self.lowering.outer.push(Scope { tables: outer.to_vec(), ..Scope::default() });
        let wanted = matches!(*query.body, ast::SetExpr::Select(_)).then_some(wanted);
        let lowered = self.subquery(query, wanted, sight);
        let pinned = self.lowering.outer.pop().unwrap_or_default().pinned;
        lowered.map(|(relation, link)| self.lowering.unlink(relation, link, &pinned))
    }
}

impl Lowering<'_> {
    /// The column of an outer query that `path` begins with, unless `tables` are meant.
    pub(super) fn outer_column(
        &mut self,
        tables: &[Table],
        path: &[Ident],
    ) -> Option<Result<(Variable, usize), SqlError>> {
        let first = path.first().filter(|_| !self.outer.is_empty())?;
        let names = |tables: &[Table]| {
            (path.len() > 1 && find_table(&first.value, tables).is_some())
                || tables.iter().any(|table| find_column(&first.value, &table.columns).is_some())
        };
        // A stream that declares no columns has a field of any name.
        let is_open = |tables: &[Table]| {
            tables.iter().flat_map(|table| &table.open).any(|open| !open.is_listed())
        };
        let is_qualified =
            |scope: &Scope| path.len() > 1 && find_table(&first.value, &scope.tables).is_some();
        let has_it = |scope: &Scope| {
            is_qualified(scope)
                || (!is_open(tables) && names(&scope.tables))
                || (tables.is_empty() && is_open(&scope.tables))
        };
        let level = self.outer.iter().rposition(has_it).filter(|_| !names(tables))?;
        if level + 1 < self.outer.len() || !self.outer[level].is_open {
            let message = format!(
                "`{}` is of an outer query, and naming that is not supported here: only the WHERE \
                 of the subquery right within it may, in a condition that has no subquery itself",
                first.value
            );
            return Some(Err(error_at(first.span, message)));
        }
        let mut scopes = std::mem::take(&mut self.outer);
        let found = self.resolve(&scopes[level].tables, path);
        scopes[level].is_named = true;
        self.outer = scopes;
        Some(found)
    }

    /// Binds a condition of a subquery's WHERE, and tells whether it names an outer column.
    pub(super) fn bind_correlated(&mut self, syntax: &ast::Expr, tables: &[Table]) -> (Expr, bool) {
        self.outer.last_mut().into_iter().for_each(|scope| scope.is_open = true);
        let condition = self.bind(Clause::sql(syntax), tables);
        let is_named = self.outer.last_mut().is_some_and(|scope| {
            scope.is_open = false;
            if let Expr::Compare { operator: Comparison::Equal, left, right } = &condition
                && let (Expr::Column(pinned), Expr::Literal(_))
                | (Expr::Literal(_), Expr::Column(pinned)) = (&**left, &**right)
            {
                scope.pinned.push(*pinned);
            }
            std::mem::take(&mut scope.is_named)
        });
        (condition, is_named)
    }

    /// Has the block select what `conditions` equate with outer values, and keep those values apart.
    pub(super) fn link<'q>(
        &mut self,
        block: &mut Block<'q>,
        (rows, wanted): (&Rows, Wanted),
        (conditions, has_qualify): (Vec<Correlation<'q>>, bool),
    ) -> Result<Link, Fault> {
        let (mut link, mut keys) = (Link::default(), Vec::new());
        for (syntax, condition) in conditions {
            if let Some((key, outer)) = self.equality(syntax, &condition, rows) {
                keys.push(Clause::sql(key));
                link.equated.push(outer);
                continue;
            } else if self.graph.reads_any(&condition, rows.node) {
                link.unequal.get_or_insert_with(|| Clause::sql(syntax).fault(ONLY_EQUAL));
            }
            link.conditions.push(condition);
        }
        let has = |test: &dyn Fn(&ast::Expr) -> bool| {
            let is_item =
                |it: &Item| matches!(it.value, Selected::Expression(it) if test(it.syntax));
            block.items.iter().any(is_item) || block.having.is_some_and(|it| test(it.syntax))
        };
        let catalog = self.context.catalog;
        let is_total = block.group_by.is_empty()
            && block.window.is_none()
            && has(&|it| has_aggregate(it, catalog));
        if (has_qualify || has(&has_over)) && (!keys.is_empty() || link.unequal.is_some()) {
            let message = "OVER in a correlated subquery is not supported: use ORDER BY and LIMIT, \
                           or join a subquery that is partitioned by the key";
            return Err(block.place.saying(message));
        }
        let keeps_all = is_total || wanted == Wanted::Existence;
        block.order.take_if(|it| it.offset == 0 && (keeps_all || it.limit.is_none()));
        block.sql_only.is_distinct &=
            !is_total && (wanted == Wanted::Rows || block.order.is_some());
        let is_grouped = block.is_grouped(catalog);
        if is_grouped || block.order.is_some() || block.sql_only.is_distinct {
            link.unequal.take().map_or(Ok(()), Err)?;
        }
        link.is_single =
            is_total || block.order.as_ref().is_some_and(|it| matches!(it.limit, Some(0 | 1)));
        link.is_total = is_total && block.order.is_none();
        let having = block.having.take_if(|_| link.is_total);
        link.has_having = having.is_some();
        for value in having.into_iter().chain(keys.iter().copied()) {
            let (name, value) = (format!("${}", block.items.len()), Selected::Expression(value));
            block.items.push(Item { name, is_alias: false, value });
        }
        let selected = block.items.len() - keys.len()..block.items.len();
        if let Some(order) = &mut block.order {
            (order.partition_by, order.spans_windows) = (selected, true);
        }
        for value in keys.into_iter().filter(|_| is_grouped) {
            block.sql_only.sets.multiply(&[vec![block.group_by.len()]], value.syntax)?;
            block.group_by.push(Key { value, name: value.syntax.to_string() });
        }
        Ok(link)
    }

    /// The inner side as it is written and the outer one, if the condition equates two such.
    fn equality<'q>(
        &self,
        syntax: &'q ast::Expr,
        condition: &Expr,
        rows: &Rows,
    ) -> Option<(&'q ast::Expr, Expr)> {
        let (
            ast::Expr::BinaryOp { left: one, op: BinaryOperator::Eq, right: other },
            Expr::Compare { operator: Comparison::Equal, left, right },
        ) = (syntax, condition)
        else {
            return None;
        };
        let is_key = |(_, inner, outer): &(_, &Expr, &Expr)| {
            self.graph.reads_only(inner, &[rows.node]) && !self.graph.reads_any(outer, rows.node)
        };
        let forms = [(&**one, &**left, &**right), (&**other, &**right, &**left)];
        forms.into_iter().find(is_key).map(|(key, _, outer)| (key, outer.clone()))
    }

    fn unlink(&mut self, mut relation: Relation, link: Link, pinned: &[Variable]) -> Correlated {
        let Link { equated, mut conditions, unequal, is_total, is_single, has_having } = link;
        let columns = &mut relation.table.columns;
        let keys = columns.split_off(columns.len().saturating_sub(equated.len()));
        let keys = Vec::from_iter(keys.into_iter().map(|(_, key)| key));
        let equal = |(key, outer)| compared(Expr::Column(key), Comparison::Equal, outer);
        conditions.extend(keys.iter().copied().zip(equated).map(equal));
        let having = columns.pop_if(|_| has_having);
        let is_fixed = |part: &Variable| keys.contains(part) || pinned.contains(part);
        let is_single =
            is_single || relation.rows.key.as_ref().is_some_and(|key| key.iter().all(is_fixed));
        let total = is_total.then(|| {
            let is_there =
                Expr::Column(self.graph.compute(&mut relation.rows, vec![truth(true)])[0]);
            let value = |(_, column): &(_, Variable)| match self.graph.over_no_rows(*column) {
                Expr::Literal(Value::Null) => Expr::Column(*column),
                otherwise => either(is_there.clone(), Expr::Column(*column), otherwise),
            };
            let having = having.map(|having| Expr::Coalesce(vec![value(&having), truth(false)]));
            Total { columns: relation.table.columns.iter().map(value).collect(), having }
        });
        Correlated { relation, conditions, is_single, unequal, total }
    }
}
