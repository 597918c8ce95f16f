//! The JSON form, as the clauses of one SELECT.

use super::binder::Names;
use super::block::{Block, Item, NOT_FINAL, Order, Selected};
use super::bounds::EventWindow;
use super::group::{GroupWindow, Key};
use super::names::Table;
use super::syntax::{Clause, SortClause, column_path};
use super::{Lowering, Relation};
use crate::plan::graph::Rows;
use crate::plan::timing::Parsed;
use crate::plan::window::{self, WindowRule};
use crate::plan::{Fault, Gap, Windows, sql};
use crate::time::Duration;

/// The parsed expressions of a spec. One that does not parse stands as NULL, with its fault noted.
struct Clauses {
    filter: Option<Parsed>,
    group_by: Vec<Parsed>,
    select: Vec<(String, Parsed)>,
    having: Option<Parsed>,
    order_by: Vec<(String, sqlparser::ast::OrderByExpr)>,
}

impl Lowering<'_> {
    pub(super) fn json(&mut self) -> Result<Relation, Fault> {
        let spec = self.context.spec;
        let columns = spec.group_by.iter().flatten().count() + spec.select.iter().flatten().count();
        if columns > super::MOST_COLUMNS {
            return Err(Fault::new("select", super::TOO_WIDE));
        }
        let clauses = self.parse_clauses();
        let rule = spec
            .window
            .as_ref()
            .map(|spec| window::window(spec, self.context.limits, &mut self.faults));
        let Relation { mut rows, table } = self.json_source()?;
        let mut tables = vec![table];
        let mut joined = self.json_joins(&mut rows, &mut tables)?;
        let mut filter = clauses.filter.as_ref().map(Clause::from);
        let on_windows = filter.take_if(|it| {
            spec.window.is_some()
                && spec.process.is_none()
                && self.names_bound(it.syntax, &tables, None)
        });
        self.filter_events(&mut rows, filter, Names::of(&tables));
        if let Some(process) = &spec.process {
            let emitted = self.json_process(process, rows, &tables)?;
            (rows, tables, joined) = (emitted.rows, vec![emitted.table], Vec::new());
        }
        let window = rule.map(|rule| self.json_window(rule, &rows, &tables)).transpose()?;
        let mut block = self.json_block(&clauses);
        self.ungroup_for_alert(&mut block, &tables[0]);
        match window {
            window if block.is_grouped(self.context.catalog) => {
                (block.window, block.filter) = (window, on_windows)
            }
            None => {}
            Some(GroupWindow::Count { .. }) => {
                return Err(Fault::new(
                    "select",
                    "a count window needs an aggregate, such as count(*)",
                ));
            }
            Some(GroupWindow::Time { time, windows, .. }) => {
                rows = self.graph.assign(rows, time, windows, Vec::new());
                let window = Some(EventWindow::of(&rows, None));
                self.filter_events(&mut rows, on_windows, Names { window, ..Names::of(&tables) });
                tables.insert(1, Table::default().with_window(&rows));
                let bounds = tables[1].columns.clone();
                tables[0]
                    .columns
                    .retain(|(name, _)| !bounds.iter().any(|(bound, _)| bound == name));
            }
        }
        if spec.select.is_none() && !block.is_grouped(self.context.catalog) {
            block.select_all(&tables[0]);
            block.select_all(&Table { columns: joined, ..Table::default() });
        }
        self.block(rows, &tables, block)
    }

    /// After a fault in `from`, any stream will do for checking the rest.
    fn json_source(&mut self) -> Result<Relation, Fault> {
        let scanned = match &self.context.spec.from {
            Some(name) => self.scan(name, None),
            None => Err("is required: name the stream to read, or give `sql`".to_owned()),
        };
        match self.faults.take("from", scanned) {
            Some(relation) => Ok(relation),
            None => self.scan("_", None).map_err(|message| Fault::new("from", message)),
        }
    }

    fn json_window(
        &mut self,
        rule: Option<WindowRule>,
        rows: &Rows,
        tables: &[Table],
    ) -> Result<GroupWindow, Fault> {
        let windows = match rule {
            Some(WindowRule::Count { size, slide }) => {
                return Ok(GroupWindow::Count { size, slide });
            }
            Some(WindowRule::Time(windows)) => windows,
            Some(WindowRule::DynamicSession(gap)) => {
                let window = Some(EventWindow::unavailable("the gap decides the bounds"));
                let gap = self.bind_with((&*gap).into(), Names { window, ..Names::of(tables) });
                Windows::Session { gap: Gap::FromRow(gap) }
            }
            Some(WindowRule::Zoned(in_utc, zone)) => {
                let window = Some(EventWindow::unavailable("the zone decides the bounds"));
                let known = self.faults.0.len();
                let name = self.bind_with((&*zone).into(), Names { window, ..Names::of(tables) });
                let zoned = (self.faults.0.len() == known).then(|| in_utc.clone().in_zone_of(name));
                zoned.and_then(|zoned| self.faults.take(&zone.path, zoned)).unwrap_or(in_utc)
            }
            // The window has a fault. Any other of its kind will do for checking the rest.
            None if self.context.spec.has_count_window() => {
                return Ok(GroupWindow::Count { size: 1, slide: 1 });
            }
            None => Windows::Session { gap: Gap::Fixed(Duration::MILLISECOND) },
        };
        let time = rows.times.first().copied().ok_or_else(|| {
            let timeless = "the rows of this query have no event time: use a count window";
            Fault::new("window", if rows.is_running { NOT_FINAL } else { timeless })
        })?;
        self.ask_json_fill(time, &windows);
        Ok(GroupWindow::Time { time, windows, name: None })
    }

    fn json_block<'a>(&mut self, clauses: &'a Clauses) -> Block<'a> {
        let spec = self.context.spec;
        let (mut items, mut group_by) = (Vec::new(), Vec::new());
        for (key, text) in clauses.group_by.iter().zip(spec.group_by.iter().flatten()) {
            let name = match column_path(&key.syntax) {
                Some([field]) => field.value.clone(),
                _ => text.trim().to_owned(),
            };
            if group_by.iter().any(|key: &Key<'_>| key.name == name) {
                self.faults.add(&key.path, format!("`{name}` is listed twice"));
            }
            match clauses.select.iter().find(|(selected, _)| *selected == name) {
                None => items.push(Item {
                    name: name.clone(),
                    is_alias: false,
                    value: Selected::Expression(key.into()),
                }),
                Some((_, value)) if value.syntax == key.syntax => {}
                Some((_, value)) => {
                    self.faults.add(
                        &value.path,
                        "has the name of a `group_by` field: choose another name",
                    );
                }
            }
            group_by.push(Key { value: key.into(), name });
        }
        items.extend(clauses.select.iter().map(|(name, value)| Item {
            name: name.clone(),
            is_alias: false,
            value: Selected::Expression(value.into()),
        }));
        let keys = clauses.order_by.iter().filter_map(|(path, key)| {
            SortClause::new(path, key).map_err(|fault| self.faults.push(fault)).ok()
        });
        let keys: Vec<_> = keys.collect();
        let place = Fault::new(if keys.is_empty() { "limit" } else { "order_by" }, "");
        let order = (!keys.is_empty() || spec.limit.is_some()).then_some(Order {
            keys,
            limit: spec.limit,
            offset: 0,
            partition_by: 0..0,
            spans_windows: false,
            place,
        });
        let having = clauses.having.as_ref().map(Clause::from);
        Block {
            items,
            open: Vec::new(),
            group_by,
            window: None,
            filter: None,
            having,
            order,
            place: Fault::new("select", ""),
            sql_only: Default::default(),
        }
    }

    fn parse_clauses(&mut self) -> Clauses {
        let spec = self.context.spec;
        let select = spec.select.iter().flatten();
        let select =
            select.map(|(name, text)| (name.clone(), self.parse(format!("select.{name}"), text)));
        let select = select.collect();
        let order_by = spec.order_by.iter().flatten().enumerate().filter_map(|(index, text)| {
            let path = format!("order_by[{index}]");
            self.faults.take_sql(&path, sql::parse_sort_key(text)).map(|key| (path, key))
        });
        Clauses {
            order_by: order_by.collect(),
            select,
            filter: spec.filter.as_ref().map(|text| self.parse("where".to_owned(), text)),
            group_by: self.parse_list("group_by", spec.group_by.as_deref().unwrap_or_default()),
            having: spec.having.as_ref().map(|text| self.parse("having".to_owned(), text)),
        }
    }

    pub(super) fn parse(&mut self, path: String, text: &str) -> Parsed {
        let null = sqlparser::ast::Expr::value(sqlparser::ast::Value::Null);
        Parsed::new(path.clone(), text, &mut self.faults).unwrap_or(Parsed { path, syntax: null })
    }

    pub(super) fn parse_list(&mut self, field: &str, texts: &[String]) -> Vec<Parsed> {
        let texts = texts.iter().enumerate();
        texts.map(|(index, text)| self.parse(format!("{field}[{index}]"), text)).collect()
    }
}
