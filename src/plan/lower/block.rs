//! The clauses from GROUP BY on, which the JSON form and a SELECT have in common.

use sqlparser::ast::{self, Spanned};

use super::binder::{Names, has_aggregate};
use super::group::{GroupWindow, Key};
use super::names::{Open, Table};
use super::syntax::{Call, Clause, SortClause, function_name, refuse, whole_number};
use super::{Lowering, Relation};
use crate::expr::{Expr, Value};
use crate::plan::graph::{Rows, Variable, conjuncts};
use crate::plan::{Fault, SortKey, WindowColumns};

pub const NOT_FINAL: &str = "a running aggregate's rows never become final, so they cannot feed a \
    window or a join: group it by a window, with window_start and window_end";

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

/// ORDER BY and LIMIT.
pub struct Order<'a> {
    pub keys: Vec<SortClause<'a>>,
    pub limit: Option<u64>,
    /// Where to point if they cannot be applied.
    pub place: Fault,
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
}

impl Block<'_> {
    /// Adds what `*` stands for in this table.
    pub fn select_all(&mut self, table: &Table) {
        self.items.extend(table.columns.iter().map(|(name, variable)| Item {
            name: name.clone(),
            is_alias: false,
            value: Selected::Column(*variable),
        }));
        self.open.extend(table.open.iter().filter(|open| !open.is_listed()).cloned());
    }

    pub fn is_grouped(&self) -> bool {
        let aggregates = |item: &Item<'_>| matches!(item.value, Selected::Expression(value) if has_aggregate(value.syntax));
        self.window.is_some()
            || self.having.is_some()
            || !self.group_by.is_empty()
            || self.items.iter().any(aggregates)
    }
}

impl Lowering<'_> {
    pub(super) fn block(
        &mut self,
        mut rows: Rows,
        tables: &[Table],
        block: Block<'_>,
    ) -> Result<Relation, Fault> {
        let is_grouped = block.is_grouped();
        let has_star = block.items.iter().any(|item| matches!(item.value, Selected::Column(_)));
        if is_grouped && (has_star || !block.open.is_empty()) {
            return Err(block
                .place
                .saying("`*` cannot be selected from groups: name keys and aggregates"));
        }
        let groups = is_grouped.then(|| self.group(&mut rows, tables, &block));
        let window = groups.as_ref().and_then(|groups| groups.event_window);
        let names = Names { tables, groups: groups.as_ref(), selected: &[], window };

        // A rank counts only the rows that pass HAVING, which may use all the other columns.
        let (ranks, items): (Vec<_>, Vec<_>) =
            block.items.iter().enumerate().partition(|(_, item)| row_number(item).is_some());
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
        for (position, item) in ranks {
            if let Some((path, function)) = row_number(item) {
                let rank = self.row_number(&mut rows, path, function, names)?;
                columns.insert(position, (item.name.clone(), rank));
            }
        }
        if let Some(order) = block.order {
            self.order(&mut rows, &order, Names { selected: &columns, ..names });
        }
        if let Some(groups) = &groups {
            self.graph.finish_aggregate(groups.node, groups.key_names(&aliases));
        }
        Ok(Relation { rows, table: Table { qualifier: None, columns, open: block.open } })
    }

    pub(super) fn order(&mut self, rows: &mut Rows, order: &Order<'_>, names: Names<'_>) {
        let keys = order.keys.iter().map(|key| self.sort_key(*key, names)).collect();
        let window = match &rows.window {
            Some(window) => Some(window.bounds.columns()),
            None if self.ranks_without_window(rows) => self.window_of_all(rows),
            None => {
                let message = "ordering and limiting apply to the rows of each time window, and \
                               these rows have none: add a window, or aggregate them";
                return self.faults.push(order.place.saying(message));
            }
        };
        self.graph.rank(rows, window, Vec::new(), keys, order.limit);
    }

    fn ranks_without_window(&self, rows: &Rows) -> bool {
        rows.is_running || self.context.is_batch
    }

    fn window_of_all(&mut self, rows: &mut Rows) -> Option<WindowColumns> {
        let are_groups = rows.is_running && self.graph.is_staged(rows.node);
        (!are_groups).then(|| self.graph.all_time(rows))
    }

    fn sort_key(&mut self, key: SortClause<'_>, names: Names<'_>) -> SortKey {
        let value = match whole_number(key.value.syntax) {
            None => self.bind_with(key.value, names),
            Some(position) => {
                // The columns of the JSON form have no order.
                let columns = if self.context.spec.sql.is_some() { names.selected } else { &[] };
                let index =
                    usize::try_from(position).ok().and_then(|position| position.checked_sub(1));
                let column = index.and_then(|index| columns.get(index));
                column.map(|(_, variable)| Expr::Column(*variable)).unwrap_or_else(|| {
                    self.faults.push(
                        key.value.fault(format!("there is no column {position}: give its name")),
                    );
                    Expr::Literal(Value::Null)
                })
            }
        };
        SortKey { value, descending: key.descending }
    }

    fn row_number(
        &mut self,
        rows: &mut Rows,
        path: &str,
        function: &ast::Function,
        names: Names<'_>,
    ) -> Result<Variable, Fault> {
        let span = function.name.span();
        let fault = |message: &str| Fault::in_sql(path, crate::plan::sql::error_at(span, message));
        if self.is_too_large() {
            return Err(fault(super::TOO_LARGE));
        }
        let call = Call::new(function).and_then(Call::without_modifiers);
        let call = call.map_err(|error| Fault::in_sql(path, error))?;
        let (Some(ast::WindowType::WindowSpec(over)), []) = (call.over, call.arguments) else {
            return Err(fault(
                "write ROW_NUMBER() OVER (PARTITION BY window_start, window_end ORDER BY …)",
            ));
        };
        let ast::WindowSpec { window_name, partition_by, order_by, window_frame } = over;
        let parts = [
            ("a named window", window_name.is_some()),
            ("ROWS or RANGE on ROW_NUMBER", window_frame.is_some()),
        ];
        refuse(|| span, &parts).map_err(|error| Fault::in_sql(path, error))?;
        let keys: Vec<_> = partition_by
            .iter()
            .map(|syntax| self.bind_with(Clause { path, syntax }, names))
            .collect();
        let order_by =
            order_by.iter().map(|key| Ok(self.sort_key(SortClause::new(path, key)?, names)));
        let order_by = order_by.collect::<Result<_, Fault>>()?;
        let (window, keys) = match (&rows.window, rows.keys_within_window(&keys)) {
            (Some(window), Some(keys)) => (Some(window.bounds.columns()), keys),
            (None, _) if self.ranks_without_window(rows) => (self.window_of_all(rows), keys),
            _ => {
                return Err(fault(
                    "ROW_NUMBER ranks the rows of a window: PARTITION BY window_start, window_end. \
                     To drop repeated events with no window, use the spec's `dedupe`",
                ));
            }
        };
        Ok(self.graph.rank(rows, window, keys, order_by, None))
    }
}

fn row_number<'a>(item: &Item<'a>) -> Option<(&'a str, &'a ast::Function)> {
    match item.value {
        Selected::Expression(Clause { path, syntax: ast::Expr::Function(function) }) => {
            (function_name(function) == "row_number").then_some((path, function))
        }
        _ => None,
    }
}
