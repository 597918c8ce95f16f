//! Queries of the SQL form: WITH, UNION ALL and SELECT.

use sqlparser::ast::{self, Spanned};
use sqlparser::tokenizer::Span;

use super::binder::Names;
use super::block::{Block, Item, Order, Selected};
use super::group::Key;
use super::names::{Open, Table, find_table};
use super::supported::{order, plain_wildcard, start_of, supported_clauses};
use super::syntax::{Clause, column_path, refuse};
use super::{Lowering, MOST_COLUMNS, Relation, TOO_LARGE, TOO_WIDE};
use crate::expr::syntax::SqlError;
use crate::plan::Fault;
use crate::plan::fault::suggest;
use crate::plan::graph::Rows;
use crate::plan::sql::{self, error_at};

/// How deep queries may nest, counting WITH queries where they are used.
const MOST_NESTING: usize = 48;

/// The last WITH query that is in sight, as an index into [`Queries::definitions`].
pub type Sight = Option<usize>;

pub struct Definition<'q> {
    pub syntax: &'q ast::Cte,
    pub earlier: Sight,
    pub is_used: bool,
}

pub struct Queries<'q, 'l, 'context> {
    pub lowering: &'l mut Lowering<'context>,
    pub definitions: Vec<Definition<'q>>,
    depth: usize,
}

pub fn fault_at(span: Span, message: impl Into<String>) -> Fault {
    error_at(span, message).into()
}

impl Lowering<'_> {
    pub(super) fn sql(&mut self, text: &str) -> Result<Relation, Fault> {
        let (query, hints) = sql::parse_query(text)?;
        self.hints = hints;
        let relation =
            Queries { lowering: self, definitions: Vec::new(), depth: 0 }.query(&query, None)?;
        self.faults.take_sql("sql", self.hints.refuse_unused());
        Ok(relation)
    }
}

impl<'q> Queries<'q, '_, '_> {
    pub fn query(&mut self, query: &'q ast::Query, sight: Sight) -> Result<Relation, Fault> {
        self.lowering.terms += 1;
        if self.lowering.is_too_large() {
            return Err(Fault::new("sql", TOO_LARGE));
        } else if self.depth == MOST_NESTING {
            let message = format!(
                "queries nest more than {MOST_NESTING} deep: split them into queries that read one another"
            );
            return Err(fault_at(start_of(&query.body), message));
        }
        let order = order(query)?;
        let first = self.definitions.len();
        let sight = self.define(query.with.as_ref(), sight)?;
        let defined = first..self.definitions.len();
        self.depth += 1;
        let relation = self.body(&query.body, order, sight)?;
        // No plan comes of a WITH query that nothing reads, but its faults are still reported.
        for definition in defined.rev() {
            if !self.definitions[definition].is_used {
                self.definition(definition)?;
            }
        }
        self.depth -= 1;
        Ok(relation)
    }

    fn define(&mut self, with: Option<&'q ast::With>, mut sight: Sight) -> Result<Sight, Fault> {
        let Some(ast::With { with_token, recursive, cte_tables }) = with else { return Ok(sight) };
        refuse(|| with_token.0.span, &[("WITH RECURSIVE", *recursive)])?;
        let mut names = std::collections::BTreeSet::new();
        for syntax in cte_tables {
            let ast::Cte { alias, query: _, from, materialized, closing_paren_token: _ } = syntax;
            let parts = [
                ("FROM after a WITH query", from.is_some()),
                ("MATERIALIZED", materialized.is_some()),
            ];
            refuse(|| alias.name.span, &parts)?;
            if !names.insert(alias.name.value.to_lowercase()) {
                return Err(fault_at(
                    alias.name.span,
                    format!("`{}` is defined twice: rename one", alias.name.value),
                ));
            }
            self.definitions.push(Definition { syntax, earlier: sight, is_used: false });
            self.lowering.terms += 1;
            sight = Some(self.definitions.len() - 1);
        }
        Ok(sight)
    }

    /// Builds a WITH query afresh, since each step of a plan feeds only one other.
    pub fn definition(&mut self, index: usize) -> Result<Relation, Fault> {
        let definition = &mut self.definitions[index];
        definition.is_used = true;
        let Definition { syntax, earlier, .. } = *definition;
        self.query(&syntax.query, earlier)?.aliased(Some(&syntax.alias))
    }

    fn body(
        &mut self,
        body: &'q ast::SetExpr,
        order: Option<Order<'q>>,
        sight: Sight,
    ) -> Result<Relation, Fault> {
        let mut relation = match body {
            ast::SetExpr::Select(select) => return self.select(select, order, sight),
            ast::SetExpr::Query(query) => self.query(query, sight)?,
            ast::SetExpr::SetOperation { .. } => self.union(body, sight)?,
            ast::SetExpr::Values(_) => {
                return Err(fault_at(
                    start_of(body),
                    "VALUES is not supported: post events to a stream",
                ));
            }
            ast::SetExpr::Table(_) => {
                return Err(fault_at(
                    start_of(body),
                    "TABLE is not supported here: write SELECT * FROM",
                ));
            }
            ast::SetExpr::Insert(_)
            | ast::SetExpr::Update(_)
            | ast::SetExpr::Delete(_)
            | ast::SetExpr::Merge(_) => {
                return Err(fault_at(start_of(body), "a query cannot change data: write a SELECT"));
            }
        };
        if let Some(order) = order {
            let tables = std::slice::from_ref(&relation.table);
            let names = Names { selected: &relation.table.columns, ..Names::of(tables) };
            self.lowering.order(&mut relation.rows, &order, names);
        }
        Ok(relation)
    }

    fn union(&mut self, mut body: &'q ast::SetExpr, sight: Sight) -> Result<Relation, Fault> {
        let mut bodies = Vec::new();
        while let ast::SetExpr::SetOperation { left, op, set_quantifier, right } = body {
            if (op, set_quantifier) != (&ast::SetOperator::Union, &ast::SetQuantifier::All) {
                let name = format!("{op} {set_quantifier}");
                return Err(fault_at(
                    start_of(right),
                    format!("{} is not supported: only UNION ALL is", name.trim()),
                ));
            }
            bodies.push(&**right);
            body = left;
        }
        let first = self.body(body, None, sight)?;
        let shape = |table: &Table| (table.columns.len(), table.open.len());
        let mut columns: Vec<_> =
            first.table.columns.iter().map(|(_, variable)| vec![*variable]).collect();
        let mut open: Vec<_> = first.table.open.iter().map(|open| vec![open.clone()]).collect();
        let mut inputs = vec![first.rows];
        for body in bodies.into_iter().rev() {
            let Relation { rows, table } = self.body(body, None, sight)?;
            if shape(&table) != shape(&first.table) {
                return Err(fault_at(
                    start_of(body),
                    "each side of UNION ALL must select as many columns, and `*` on both or neither",
                ));
            }
            columns.iter_mut().zip(table.columns).for_each(|(parts, (_, part))| parts.push(part));
            open.iter_mut().zip(table.open).for_each(|(parts, part)| parts.push(part));
            inputs.push(rows);
        }
        let (rows, variables) = self.lowering.graph.union(&inputs, columns);
        let columns =
            first.table.columns.into_iter().map(|(name, _)| name).zip(variables).collect();
        let open = open.into_iter().map(|inputs| Open::Union { node: rows.node, inputs }).collect();
        Ok(Relation { rows, table: Table { qualifier: None, columns, open } })
    }

    fn select(
        &mut self,
        select: &'q ast::Select,
        order: Option<Order<'q>>,
        sight: Sight,
    ) -> Result<Relation, Fault> {
        let group_by = supported_clauses(select)?;
        let place = fault_at(select.select_token.0.span, "");
        let (rows, tables) = self.from(&select.from, select.selection.as_ref(), sight, &place)?;
        let having = select.having.as_ref().map(Clause::sql);
        let mut block = Block {
            items: Vec::new(),
            open: Vec::new(),
            group_by: Vec::new(),
            window: None,
            filter: None,
            having,
            order,
            place,
        };
        for item in &select.projection {
            add_item(&mut block, item, &tables)?;
            if block.items.len() + block.open.len() + group_by.len() > MOST_COLUMNS {
                return Err(block.place.saying(TOO_WIDE));
            }
        }
        for key in group_by {
            self.add_key(&mut block, key, &rows, &tables)?;
        }
        self.lowering.block(rows, &tables, block)
    }

    fn add_key(
        &mut self,
        block: &mut Block<'q>,
        key: &'q ast::Expr,
        rows: &Rows,
        tables: &[Table],
    ) -> Result<(), Fault> {
        match self.lowering.group_window(key, rows, tables)? {
            Some(_) if block.window.is_some() => {
                return Err(SqlError::at(
                    key,
                    "GROUP BY takes one window: put the other in a subquery",
                )
                .into());
            }
            Some(window) => block.window = Some(window),
            None => {
                let name = own_name(key).unwrap_or_else(|| key.to_string());
                block.group_by.push(Key { value: Clause::sql(key), name });
            }
        }
        Ok(())
    }
}

/// The name that a column reference gives its column.
fn own_name(expr: &ast::Expr) -> Option<String> {
    Some(column_path(expr)?.last()?.value.clone())
}

fn add_item<'q>(
    block: &mut Block<'q>,
    item: &'q ast::SelectItem,
    tables: &[Table],
) -> Result<(), SqlError> {
    let (expr, alias) = match item {
        ast::SelectItem::UnnamedExpr(expr) => (expr, None),
        ast::SelectItem::ExprWithAlias { expr, alias } => (expr, Some(alias)),
        ast::SelectItem::ExprWithAliases { expr, aliases: _ } => {
            return Err(SqlError::at(expr, "several aliases for one column are not supported"));
        }
        ast::SelectItem::Wildcard(options) => {
            plain_wildcard(options)?;
            tables.iter().for_each(|table| block.select_all(table));
            return Ok(());
        }
        ast::SelectItem::QualifiedWildcard(qualifier, options) => {
            plain_wildcard(options)?;
            let name = qualifier.to_string().replace(['`', '"'], "");
            let name = name.strip_suffix(".*").unwrap_or(&name);
            block.select_all(find_table(name, tables).ok_or_else(|| {
                let known: Vec<_> =
                    tables.iter().filter_map(|table| table.qualifier.as_deref()).collect();
                error_at(
                    qualifier.span(),
                    format!("`{name}` is no table of FROM: {}", suggest(name, &known)),
                )
            })?);
            return Ok(());
        }
    };
    if let Some(alias) = alias
        && block.items.iter().any(|item| item.is_alias && item.name == alias.value)
    {
        return Err(error_at(
            alias.span,
            format!("two columns are called `{}`: rename one", alias.value),
        ));
    }
    let name = alias.map(|alias| alias.value.clone()).or_else(|| own_name(expr));
    let name = name.unwrap_or_else(|| format!("EXPR${}", block.items.len()));
    block.items.push(Item {
        name,
        is_alias: alias.is_some(),
        value: Selected::Expression(Clause::sql(expr)),
    });
    Ok(())
}
