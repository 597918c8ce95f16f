//! FROM and WHERE: tables, window functions and joins.

use sqlparser::ast::{self, Spanned};
use sqlparser::tokenizer::Span;

use super::as_of::AsOf;
use super::block::NOT_FINAL;
use super::from_syntax::{Placed, factor_name, join_kind, refuse_table_options, start_of};
use super::lateral::LateralItem;
use super::lateral_query::lateral_query;
use super::names::Table;
use super::query::{Queries, Sight, fault_at};
use super::source::QUERY_PREFIX;
use super::subquery::Correlation;
use super::syntax::{Call, Clause, refuse};
use super::using::Merged;
use super::window_function::Arguments;
use super::{Relation, TOO_LARGE};
use crate::expr::syntax::{SqlError, VersionedTable, table_argument};
use crate::expr::{Expr, Value};
use crate::plan::graph::{Lateral, NodeId, Rows, conjuncts};
use crate::plan::{Fault, JoinKind};

/// Rows, and the tables that name their columns.
pub type Joined = (Rows, Vec<Table>);

/// A join that is not built yet, because WHERE may hold its keys and its bound.
pub struct PendingJoin {
    pub right: Right,
    pub kind: JoinKind,
    pub conditions: Vec<Expr>,
    pub span: Span,
}

impl PendingJoin {
    /// It only adds columns to the rows so far, and filters them.
    pub fn computing(projection: Option<NodeId>, conditions: Vec<Expr>, span: Span) -> Self {
        Self { right: Right::Computed(projection), kind: JoinKind::default(), conditions, span }
    }
}

pub enum Right {
    Computed(Option<NodeId>),
    Rows(Rows),
    Lateral(Lateral),
    AsOf(Box<AsOf>),
}

/// Joins from left to right.
pub struct Chain {
    first: Rows,
    pub joins: Vec<PendingJoin>,
    pub tables: Vec<Table>,
}

impl Chain {
    fn add_tables(&mut self, tables: Vec<Table>, span: Span) -> Result<(), Fault> {
        for table in tables {
            if let Some(name) = &table.qualifier
                && self.tables.iter().any(|known| known.qualifier == table.qualifier)
            {
                return Err(fault_at(
                    span,
                    format!("two tables are called `{name}`: give each an alias"),
                ));
            }
            self.tables.push(table);
        }
        Ok(())
    }
}

pub fn plain_alias(alias: &ast::TableAlias) -> Result<(), SqlError> {
    let ast::TableAlias { explicit: _, name, columns, at } = alias;
    let has_types = columns.iter().any(|column| column.data_type.is_some());
    refuse(|| name.span, &[("AT in an alias", at.is_some()), ("a type in an alias", has_types)])
}

impl Relation {
    pub(super) fn aliased(mut self, alias: Option<&ast::TableAlias>) -> Result<Self, Fault> {
        let Some(alias @ ast::TableAlias { name, columns, .. }) = alias else { return Ok(self) };
        plain_alias(alias)?;
        let has_unnamed = self.table.open.iter().any(|open| !open.is_listed());
        if !columns.is_empty() && (has_unnamed || columns.len() != self.table.columns.len()) {
            return Err(fault_at(
                name.span,
                "an alias must list as many columns as its query selects by name",
            ));
        }
        for ((name, _), column) in self.table.columns.iter_mut().zip(columns) {
            name.clone_from(&column.name.value);
        }
        self.table.qualifier = Some(name.value.clone());
        Ok(self)
    }
}

impl<'q> Queries<'q, '_, '_> {
    /// With the conditions that name an outer query's columns, if `filter` says that it may.
    pub fn from(
        &mut self,
        from: &'q [ast::TableWithJoins],
        filter: (Option<&'q ast::Expr>, bool),
        sight: Sight,
    ) -> Result<(Joined, Vec<Correlation<'q>>), Fault> {
        let chain = match from.first() {
            Some(first) => self.chain(first, sight),
            None => {
                let (first, _) = self.lowering.graph.values(vec![Vec::new()]);
                Ok(Chain { first, joins: Vec::new(), tables: Vec::new() })
            }
        };
        chain.and_then(|chain| self.rest_of_from(chain, from, filter, sight))
    }

    /// Apart, so that its frame is not on the stack while the first table is lowered.
    fn rest_of_from(
        &mut self,
        mut chain: Chain,
        from: &'q [ast::TableWithJoins],
        (filter, may_correlate): (Option<&'q ast::Expr>, bool),
        sight: Sight,
    ) -> Result<(Joined, Vec<Correlation<'q>>), Fault> {
        for other in from.iter().skip(1) {
            if LateralItem::of(&other.relation).is_some()
                || lateral_query(&other.relation).is_some()
                || VersionedTable::of(&other.relation).is_some()
            {
                let cross = (JoinKind::default(), &ast::JoinConstraint::None);
                self.join(&mut chain, &other.relation, cross, sight)?;
                self.join_all(&mut chain, &other.joins, sight)?;
                continue;
            }
            let joined = self.chain(other, sight)?;
            let (right, tables) = self.build(joined, Vec::new())?;
            let span = start_of(&other.relation);
            chain.add_tables(tables, span)?;
            chain.joins.push(PendingJoin {
                right: Right::Rows(right),
                kind: JoinKind::default(),
                conditions: Vec::new(),
                span,
            });
        }
        let conditions = self.lowering.conditions(filter, &chain.tables, may_correlate);
        let (mut rows, tables) = self.build(chain, conditions.own)?;
        for condition in conditions.with_subqueries {
            self.filter_by_subqueries((&mut rows, &tables), condition, sight)?;
        }
        Ok(((rows, tables), conditions.correlated))
    }

    fn chain(&mut self, from: &'q ast::TableWithJoins, sight: Sight) -> Result<Chain, Fault> {
        let ast::TableWithJoins { relation, joins } = from;
        let (first, tables) = self.factor(relation, sight)?;
        let mut chain = Chain { first, joins: Vec::new(), tables };
        self.join_all(&mut chain, joins, sight)?;
        Ok(chain)
    }

    fn join_all(
        &mut self,
        chain: &mut Chain,
        joins: &'q [ast::Join],
        sight: Sight,
    ) -> Result<(), Fault> {
        joins.iter().try_for_each(|ast::Join { relation, global, join_operator }| {
            let span = start_of(relation);
            refuse(|| span, &[("GLOBAL JOIN", *global)])?;
            self.join(chain, relation, join_kind(join_operator, span)?, sight)
        })
    }

    fn join(
        &mut self,
        chain: &mut Chain,
        factor: &'q ast::TableFactor,
        (kind, constraint): (JoinKind, &ast::JoinConstraint),
        sight: Sight,
    ) -> Result<(), Fault> {
        if let Some(query) = lateral_query(factor) {
            return self.join_lateral_query(chain, query, (kind, constraint), sight);
        }
        let (span, item) = (start_of(factor), LateralItem::of(factor));
        let (right, tables) = match &item {
            Some(item) => {
                refuse_table_options(factor, Placed::Lateral)?;
                let (lateral, table) =
                    self.lowering.lateral(item, &chain.tables, kind.keeps_left)?;
                (Right::Lateral(lateral), vec![table])
            }
            None if let Some(versioned) = VersionedTable::of(factor) => {
                refuse_table_options(factor, Placed::Versioned)?;
                let as_of = self.as_of(&versioned, kind, &chain.tables, sight)?;
                let tables = vec![as_of.table()];
                (Right::AsOf(as_of.into()), tables)
            }
            None => self.factor(factor, sight).map(|(rows, tables)| (Right::Rows(rows), tables))?,
        };
        let (mut conditions, merged) = self.constrain(chain, tables, (kind, constraint), span)?;
        if let Some(item) = item {
            conditions.retain(|condition| *condition != Expr::Literal(Value::Bool(true)));
            if kind.keeps_right || (kind.keeps_left && !conditions.is_empty()) {
                let name = item.name;
                return Err(item.fault(format!(
                    "the only outer join with {name} is LEFT JOIN {name}(…) AS t (x) ON TRUE: put \
                     any condition in WHERE"
                )));
            }
        }
        chain.joins.push(PendingJoin { right, kind, conditions, span });
        chain.joins.extend(merged);
        Ok(())
    }

    /// Adds the tables of a join's right side. Gives its conditions, and what must follow it.
    pub fn constrain(
        &mut self,
        chain: &mut Chain,
        mut tables: Vec<Table>,
        (kind, constraint): (JoinKind, &ast::JoinConstraint),
        span: Span,
    ) -> Result<(Vec<Expr>, Option<PendingJoin>), Fault> {
        let sides = [&mut chain.tables[..], &mut tables[..]];
        let merged = self.lowering.merge_columns(constraint, sides, (kind, span))?;
        chain.add_tables(tables, span)?;
        Ok(match (merged, constraint) {
            (Some(Merged { conditions, table, projection }), _) => {
                chain.tables.insert(0, table);
                (conditions, Some(PendingJoin::computing(projection, Vec::new(), span)))
            }
            (None, ast::JoinConstraint::On(on)) => {
                (conjuncts(self.lowering.bind(Clause::sql(on), &chain.tables)), None)
            }
            (None, _) => (Vec::new(), None),
        })
    }

    fn build(&mut self, chain: Chain, mut filter: Vec<Expr>) -> Result<Joined, Fault> {
        let Chain { first: mut rows, joins, tables } = chain;
        let of_inner = |join: &PendingJoin| match join.kind == JoinKind::default() {
            true => join.conditions.clone(),
            false => Vec::new(),
        };
        let dropping = Vec::from_iter(joins.iter().map(of_inner));
        let last_to_pad_left = joins.iter().rposition(|join| join.kind.keeps_right);
        for (index, PendingJoin { right, kind, mut conditions, span }) in
            joins.into_iter().enumerate()
        {
            let right = match right {
                Right::Rows(right) => right,
                Right::Computed(projection) => {
                    projection.into_iter().for_each(|it| self.lowering.graph.put_on(&mut rows, it));
                    self.lowering.graph.filter(&mut rows, conditions);
                    continue;
                }
                Right::AsOf(table) => {
                    if kind == JoinKind::default() && last_to_pad_left < Some(index) {
                        let (graph, sides) = (&self.lowering.graph, [rows.node, table.rows().node]);
                        conditions.extend(filter.extract_if(.., |it| graph.reads_only(it, &sides)));
                    }
                    rows = self.join_as_of(rows, *table, (kind, span), conditions)?;
                    continue;
                }
                Right::Lateral(lateral) => {
                    rows = self.lowering.graph.attach(rows, &lateral);
                    self.lowering.graph.filter(&mut rows, conditions);
                    continue;
                }
            };
            let later = dropping[index + 1..].iter().flatten().chain(&filter);
            let kind = self.lowering.narrowed(kind, ([&rows, &right], &conditions), later);
            let graph = &self.lowering.graph;
            // In an inner join WHERE means the same as ON, unless a later join pads its rows.
            if kind == JoinKind::default() && last_to_pad_left < Some(index) {
                let sides = [rows.node, right.node];
                conditions
                    .extend(filter.extract_if(.., |condition| graph.reads_only(condition, &sides)));
            }
            self.lowering.note_arrival_bounds([&rows, &right], &conditions);
            rows = self.lowering.join([rows, right], kind, conditions).map_err(|message| {
                // A condition that did not bind may be the very one that is missed.
                let earlier = self.lowering.faults.0.iter().find(|fault| fault.path == "sql");
                earlier.cloned().unwrap_or_else(|| fault_at(span, message))
            })?;
        }
        self.lowering.graph.filter(&mut rows, filter);
        Ok((rows, tables))
    }

    fn factor(&mut self, factor: &'q ast::TableFactor, sight: Sight) -> Result<Joined, Fault> {
        let span = start_of(factor);
        if self.lowering.is_too_large() {
            return Err(Fault::new("sql", TOO_LARGE));
        } else if let Some(item) = LateralItem::of(factor) {
            let name = item.name;
            return Err(item.fault(format!(
                "{name} needs a table before it: write FROM t CROSS JOIN {name}(…)"
            )));
        }
        let (relation, alias) = match factor {
            ast::TableFactor::Table { name, alias, args, .. } => {
                refuse_table_options(factor, Placed::Plain)?;
                let relation = match args {
                    Some(arguments) => self.windowed(name, &arguments.args, sight),
                    None => {
                        let parts = name.0.iter().map(|part| part.as_ident().cloned());
                        let parts: Option<Vec<_>> = parts.collect();
                        self.named(
                            &parts.ok_or_else(|| fault_at(span, "a table's name must be plain"))?,
                            sight,
                        )
                    }
                };
                (relation, alias)
            }
            ast::TableFactor::TableFunction { expr: ast::Expr::Function(function), alias } => {
                (self.windowed(&function.name, Call::plain(function)?.arguments, sight), alias)
            }
            ast::TableFactor::Derived { lateral: _, subquery, alias, sample } => {
                refuse(|| span, &[("TABLESAMPLE", sample.is_some())])?;
                (self.query(subquery, sight), alias)
            }
            ast::TableFactor::NestedJoin { table_with_joins, alias } => {
                refuse(|| span, &[("an alias for a join in parentheses", alias.is_some())])?;
                let chain = self.chain(table_with_joins, sight);
                return chain.and_then(|chain| self.build(chain, Vec::new()));
            }
            _ => {
                return Err(fault_at(
                    span,
                    format!("{} is not supported in FROM", factor_name(factor)),
                ));
            }
        };
        // Each `?` on a relation would take room in a frame that is on the stack once for each subquery.
        relation.and_then(|relation| {
            let Relation { rows, table } = relation.aliased(alias.as_ref())?;
            self.named_rows.extend(table.qualifier.clone().zip(Some(rows.node)));
            Ok((rows, vec![table]))
        })
    }

    /// A WITH query, a stream or another query.
    pub fn named(&mut self, parts: &[ast::Ident], mut sight: Sight) -> Result<Relation, Fault> {
        let name = parts.iter().map(|part| part.value.as_str()).collect::<Vec<_>>().join(".");
        while let Some(index) = sight {
            self.lowering.terms += 1;
            if self.definitions[index].syntax.alias.name.value.eq_ignore_ascii_case(&name) {
                return self.definition(index);
            }
            sight = self.definitions[index].earlier;
        }
        let span = Span::union_iter(parts.iter().map(|part| part.span));
        let hint = self.lowering.hints.take(span.end);
        let catalog = self.lowering.context.catalog;
        let is_view = !name.starts_with(QUERY_PREFIX)
            && catalog.stream(&name).is_none()
            && catalog.query(&name).is_some();
        let name = if is_view { format!("{QUERY_PREFIX}{name}") } else { name };
        let mut relation = match hint.is_none().then(|| self.versioned_view(&name, span)).flatten()
        {
            Some(view) => view?,
            None => self.lowering.scan(&name, hint).map_err(|message| fault_at(span, message))?,
        };
        relation.table.qualifier = parts.last().map(|part| part.value.clone());
        Ok(relation)
    }

    fn windowed(
        &mut self,
        name: &ast::ObjectName,
        arguments: &'q [ast::FunctionArg],
        sight: Sight,
    ) -> Result<Relation, Fault> {
        if let Some(processed) = self.processed(name, arguments, sight) {
            return processed;
        }
        let arguments = Arguments::of_table_function(name, arguments)?;
        let windows = self.lowering.windows(&arguments)?;
        let data = arguments.required("data")?;
        let (Relation { rows, table }, partition_by) = match (table_argument(data), data) {
            (Some(argument), _) => (self.named(argument.name, sight)?, argument.partition_by),
            (None, ast::Expr::Subquery(query)) => (self.query(query, sight)?, &[][..]),
            (None, _) => {
                return Err(arguments
                    .misuse("the data must be TABLE and a name, or a subquery")
                    .into());
            }
        };
        if rows.is_running && rows.times.is_empty() {
            return Err(fault_at(name.span(), NOT_FINAL));
        } else if let ([key, ..], None) = (partition_by, arguments.get("gap")) {
            return Err(SqlError::at(key, "only SESSION takes PARTITION BY: use GROUP BY").into());
        }
        let tables = std::slice::from_ref(&table);
        let windows = self.lowering.in_own_zone(windows, &arguments, tables)?;
        let time = self.lowering.time_column(arguments.descriptor()?, &rows, tables)?;
        self.lowering.ask_fill(time, &windows, &arguments)?;
        let partition_by = partition_by
            .iter()
            .map(|key| rows.canonical(self.lowering.bind(Clause::sql(key), tables)));
        let partition_by = partition_by.collect();
        let rows = self.lowering.graph.assign(rows, time, windows, partition_by);
        Ok(Relation { table: table.with_window(&rows), rows })
    }
}
