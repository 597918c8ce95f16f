//! The clauses from GROUP BY on, which the JSON form and a SELECT have in common.

use sqlparser::ast;

use super::binder::{Names, has_aggregate};
use super::group::{GroupWindow, Key};
use super::grouping_sets::GroupingSets;
use super::names::{Open, Table};
use super::over::has_over;
use super::qualify::Qualify;
use super::subquery::Subquery;
use super::syntax::{Clause, SortClause};
use super::{Lowering, Relation};
use crate::expr::Expr;
use crate::plan::Catalog;
use crate::plan::Fault;
use crate::plan::graph::{Rows, Variable, conjuncts};

pub const NOT_FINAL: &str = "rows that change, as those of a running aggregate or an outer join do, \
    never become final, so they cannot feed a window: make the window first";

pub struct Item<'a> {
    pub name: String,
    /// Whether this name is also what a result's `key` calls the value.
    pub is_alias: bool,
    pub value: Selected<'a>,
}

#[derive(Clone, Copy)]
pub enum Selected<'a> {
    Expression(Clause<'a>),
    /// One of the columns of a `*`.
    Column(Variable),
}

/// ORDER BY, LIMIT and OFFSET.
pub struct Order<'a> {
    pub keys: Vec<SortClause<'a>>,
    pub limit: Option<u64>,
    pub offset: u64,
    /// The selected columns for each of whose values they apply, in a correlated subquery.
    pub partition_by: std::ops::Range<usize>,
    /// Whether they apply to all windows together, unless those columns tell the window.
    pub spans_windows: bool,
    /// Where to point if they cannot be applied.
    pub place: Fault,
}

impl Order<'_> {
    /// Takes the window from rows to which they apply whatever their window.
    pub fn span_windows(&self, rows: &mut Rows, selected: &[(String, Variable)]) {
        let partition = selected.get(self.partition_by.clone()).unwrap_or_default();
        let partition = Vec::from_iter(partition.iter().map(|(_, key)| Expr::Column(*key)));
        if self.spans_windows && rows.keys_within_window(&partition).is_none() {
            rows.window = None;
        }
    }
}

pub struct Block<'a> {
    pub items: Vec<Item<'a>>,
    /// The events that a `*` passes on.
    pub open: Vec<Open>,
    pub group_by: Vec<Key<'a>>,
    pub window: Option<GroupWindow>,
    /// A condition on events that names the bounds of `window`.
    pub filter: Option<Clause<'a>>,
    pub having: Option<Clause<'a>>,
    pub order: Option<Order<'a>>,
    pub place: Fault,
    pub sql_only: SqlClauses,
}

/// Those that the JSON form lacks.
#[derive(Default)]
pub struct SqlClauses {
    pub is_distinct: bool,
    pub sets: GroupingSets,
    pub qualify: Qualify,
    pub windows: Vec<ast::NamedWindowDefinition>,
    /// Those in what is computed after any grouping.
    pub subqueries: Vec<Subquery>,
}

impl Block<'_> {
    /// That of the item which is written just so.
    pub fn position_of(&self, syntax: &ast::Expr) -> Option<usize> {
        let is_it =
            |item: &Item| matches!(item.value, Selected::Expression(it) if it.syntax == syntax);
        self.items.iter().position(is_it)
    }

    /// Adds what `*` stands for in this table.
    pub fn select_all(&mut self, table: &Table) {
        self.items.extend(table.columns.iter().map(|(name, variable)| Item {
            name: name.clone(),
            is_alias: false,
            value: Selected::Column(*variable),
        }));
        self.open.extend(table.open.iter().filter(|open| !open.is_listed()).cloned());
    }

    pub fn is_grouped(&self, catalog: &dyn Catalog) -> bool {
        let aggregates = |item: &Item<'_>| matches!(item.value, Selected::Expression(value) if has_aggregate(value.syntax, catalog));
        self.window.is_some()
            || self.having.is_some()
            || !self.group_by.is_empty()
            || !self.sql_only.sets.is_empty()
            || self.items.iter().any(aggregates)
    }
}

impl Lowering<'_> {
    pub(super) fn block(
        &mut self,
        mut rows: Rows,
        tables: &[Table],
        mut block: Block<'_>,
    ) -> Result<Relation, Fault> {
        let is_grouped = block.is_grouped(self.context.catalog);
        let has_star = block.items.iter().any(|item| matches!(item.value, Selected::Column(_)));
        if is_grouped && (has_star || !block.open.is_empty()) {
            return Err(block
                .place
                .saying("`*` cannot be selected from groups: name keys and aggregates"));
        }
        let groups = is_grouped.then(|| self.group(&mut rows, tables, &block));
        groups.iter().for_each(|groups| self.fill(&mut rows, groups, &block));
        let window = groups.as_ref().and_then(|groups| groups.event_window);
        let names = Names { tables, groups: groups.as_ref(), selected: &[], window };
        for subquery in std::mem::take(&mut block.sql_only.subqueries) {
            self.join_subquery(&mut rows, subquery, names)?;
        }

        // OVER sees only the rows that pass HAVING, which may use all the other columns.
        let (mut later, mut overs, mut items) = (Vec::new(), Vec::new(), Vec::new());
        for (position, item) in block.items.iter().enumerate() {
            let value =
                if let Selected::Expression(value) = item.value { Some(value) } else { None };
            let rank = value.and_then(|value| self.rank_call(value));
            let over = value.filter(|value| rank.is_none() && has_over(value.syntax));
            overs.extend(over);
            match rank.is_some() || over.is_some() {
                true => later.push((position, item, rank)),
                false => items.push((position, item)),
            }
        }
        let values = items.iter().map(|(_, item)| match item.value {
            Selected::Expression(value) => self.bind_with(value, names),
            Selected::Column(variable) => Expr::Column(variable),
        });
        let values = values.collect();
        let variables = self.graph.compute(&mut rows, values);
        let mut columns: Vec<_> =
            items.iter().map(|(_, item)| item.name.clone()).zip(variables).collect();
        let aliases = items.iter().zip(&columns).filter(|((_, item), _)| item.is_alias);
        let aliases: Vec<_> = aliases.map(|(_, column)| column.clone()).collect();
        if let Some(having) = block.having {
            let condition = self.bind_with(having, Names { selected: &columns, ..names });
            self.graph.filter(&mut rows, conjuncts(condition));
        }
        let windows = &block.sql_only.windows;
        let mut overs = self.select_over(&mut rows, &overs, names, windows)?.into_iter();
        for (position, item, rank) in later {
            let rank = rank.map(|call| self.rank(&mut rows, &call, names, windows)).transpose()?;
            if let Some(variable) = rank.or_else(|| overs.next()) {
                columns.insert(position, (item.name.clone(), variable));
            }
        }
        self.qualify(&mut rows, &block.sql_only.qualify, &mut columns, names);
        if let Some(order) = block.order.as_ref().filter(|_| !block.sql_only.is_distinct) {
            order.span_windows(&mut rows, &columns);
            self.order(&mut rows, order, Names { selected: &columns, ..names });
        }
        if let Some(groups) = &groups {
            self.graph.finish_aggregate(groups.node, groups.key_names(&aliases));
        }
        let table =
            Table { qualifier: None, columns, open: block.open.clone(), merged: Vec::new() };
        let mut result = Relation { rows, table };
        if block.sql_only.is_distinct {
            self.select_distinct(&mut result, &block, tables);
        }
        Ok(result)
    }
}
