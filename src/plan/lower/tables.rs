//! Streams that are read as tables, and the joins that look rows up in them.

use sqlparser::ast::Ident;

use super::{Lowering, Relation};
use crate::expr::{DataType, Expr};
use crate::plan::SourceColumn;
use crate::plan::graph::{NodeId, Rows, Variable};
use crate::plan::spec::{ChangeFormat, TimeSpec};
use crate::plan::timing::field_text;

const CHANGING_ROWS: &str = "the rows before this join can change, and one that is taken back could \
    not find the match that it had. Only those of a keyed stream can be joined as of a time, and only \
    by a table's whole key: join these with no FOR SYSTEM_TIME";
const NO_VERSIONS: &str = "a join as of an event time needs a table with versions: a stream with a \
    `primary_key`, or a query that keeps the latest row of each key with ROW_NUMBER() OVER \
    (PARTITION BY k ORDER BY ts DESC) = 1. Any rows can be joined as of arrival, with PROCTIME()";

/// What the rows that are being lowered are for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Purpose {
    #[default]
    Events,
    /// The table of a join as of an event time.
    Versions,
    /// The table of a join as of arrival.
    Lookup,
}

impl Lowering<'_> {
    pub(super) fn key_columns(&self, source: usize, names: &[String]) -> Vec<SourceColumn> {
        let column = |name| Some(self.source_column(source, &[Ident::new(name)])?.0);
        names.iter().filter_map(column).collect()
    }

    /// The table that the events of a scan make up, if its stream is keyed. Else the events.
    pub(super) fn as_table(&mut self, events: Relation, scan: NodeId, source: usize) -> Relation {
        let key = &self.inputs[source].draft.source.primary_key;
        if key.is_empty() {
            return events;
        }
        let mut rows = self.graph.current_rows(events.rows.node, scan, key);
        if self.context.is_batch {
            self.graph.settle(&mut rows);
            rows = Rows { node: rows.node, ..events.rows };
        }
        Relation { rows, ..events }
    }

    /// Lowers a join's table. Even a query that runs once needs the changes to it, not its last rows.
    pub(super) fn for_purpose<T>(
        &mut self,
        purpose: Purpose,
        lower: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let outer = self.enter(purpose);
        let table = lower(self);
        self.leave(outer);
        table
    }

    pub(super) fn enter(&mut self, purpose: Purpose) -> (Purpose, bool) {
        (std::mem::replace(&mut self.purpose, purpose), std::mem::take(&mut self.context.is_batch))
    }

    pub(super) fn leave(&mut self, outer: (Purpose, bool)) {
        (self.purpose, self.context.is_batch) = outer;
    }

    /// With no `time`, it is as of arrival.
    pub(super) fn join_table(
        &mut self,
        (left, time): (Rows, Option<Variable>),
        right: Relation,
        is_outer: bool,
        conditions: Vec<Expr>,
    ) -> Result<Rows, String> {
        if !left.is_running {
            return self.join_events((left, time), right, is_outer, conditions);
        }
        let key = right.rows.key.as_deref().unwrap_or_default();
        let finds_one =
            key.iter().all(|it| self.graph.value_for(*it, &left, &conditions).is_some());
        let matched = *key.first().filter(|_| finds_one).ok_or(CHANGING_ROWS)?;
        let (events, upserting) = self.graph.put_off_upsert(left).ok_or(CHANGING_ROWS)?;
        let joined = self.join_events((events, time), right, true, conditions)?;
        Ok(self.graph.upsert(joined, upserting, (!is_outer).then_some(matched)))
    }

    /// A table that declares a timestamp is hardly meant to go by when its rows arrived.
    fn check_versions_have_time(&self, table: NodeId) -> Result<(), String> {
        for input in self.graph.scans(table).iter().map(|(_, scan)| &self.inputs[scan.source]) {
            let (name, settings) = (&input.name, self.context.catalog.stream(&input.name));
            let is_upserted = settings.is_some_and(|it| {
                it.primary_key.is_some() && it.change_format != Some(ChangeFormat::Debezium)
            });
            let column = input.declared.iter().find(|it| it.data_type == DataType::Timestamp);
            if let Some(column) = column.filter(|_| is_upserted && !input.has_time) {
                return Err(format!(
                    "`{name}` does not say from when its rows hold: give it one with ALTER TABLE \
                     `{name}` SET ('time.field' = '{}'), or '_timestamp' for their arrival",
                    column.name
                ));
            }
        }
        Ok(())
    }

    /// Retention keeps each key's latest row by the stream's own time, and by no other.
    pub(super) fn check_retained_time(&self, name: &str, time: &TimeSpec) -> Result<(), String> {
        let Some(stream) = self.context.catalog.stream(name) else { return Ok(()) };
        let (retention, own) =
            (stream.retention.unwrap_or_default(), stream.time.unwrap_or_default());
        let by_default = self.context.catalog.has_default_retention();
        let expires = retention.max_bytes.is_some()
            || retention.max_age.map_or(by_default, |age| age != "off");
        let field = |time: &TimeSpec| time.field.as_deref().unwrap_or("_timestamp").to_lowercase();
        if stream.primary_key.is_none()
            || !expires
            || (field(time), &time.expr) == (field(&own), &own.expr)
        {
            return Ok(());
        }
        Err(format!(
            "the retention of `{name}` keeps each key's latest row by the stream's own time, and \
             this query gives it another: set that `time` on the stream"
        ))
    }

    fn join_events(
        &mut self,
        (left, time): (Rows, Option<Variable>),
        Relation { rows: right, table }: Relation,
        is_outer: bool,
        conditions: Vec<Expr>,
    ) -> Result<Rows, String> {
        let Some(time) = time else {
            return Ok(self.graph.lookup_join(left, right, is_outer, conditions));
        };
        self.check_versions_have_time(right.node)?;
        let Some(versions) = self.graph.versions(right.node) else {
            // As the field that a window names, it becomes the time of a stream that sets none.
            let fields = self.graph.wanted_time(right.node).map(|it| self.graph.fields_behind(it));
            for (source, name) in fields.into_iter().flatten() {
                let input = Some(&self.inputs[source]).filter(|input| !input.has_time);
                self.time_fields.extend(input.map(|input| (input.name.clone(), field_text(&name))));
            }
            return Err(NO_VERSIONS.to_owned());
        };
        self.graph.temporal_join((left, time), versions, is_outer, conditions).map_err(|part| {
            let selected = table.columns.iter().find(|(_, column)| *column == part);
            let name = selected.map(|(name, _)| name.clone()).or_else(|| self.graph.name_of(part));
            format!(
                "a join as of an event time finds a row by the table's whole key: set `{}` equal \
                 to a value of the rows before it",
                name.as_deref().unwrap_or("each part of it")
            )
        })
    }
}
