//! Turns events of an entry into a chunk of a source's columns, each event with its time.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::chunk::{Change, Chunk, Column, Rows};
use super::erased::set_erased_aside;
use super::local_time::HighestTimes;
use super::round::{Fates, Fault, Moment, Outcome};
use super::row::Row;
use super::versions::Effect;
use super::{Content, Entry, Kind, Reason, Settled, SharedColumns};
use crate::event::{Events, FieldReader};
use crate::expr::{BadValue, DataType, Expr, Number, Scope, Value, json};
use crate::plan::{Source, SourceColumn, Strategy};
use crate::time::{Instant, TimeFormat, Timestamp};

const MOST_FIELDS_NAMED: usize = 5;

pub fn field_reader(source: &Source) -> FieldReader {
    let fields = source.columns.iter().enumerate();
    FieldReader::new(fields.filter_map(|(at, it)| Some((field_of(it)?.to_owned(), at))).collect())
}

fn field_of(column: &SourceColumn) -> Option<&str> {
    match column {
        SourceColumn::Field { name, .. } | SourceColumn::Dotted { name, .. } => Some(name),
        _ => None,
    }
}

pub struct Decoder<'a> {
    pub rule: &'a Source,
    pub entry: &'a Entry,
    pub events: &'a Events,
    pub range: Range<usize>,
    pub scope: Scope,
    pub settled: Option<&'a Settled>,
    pub shared: Option<&'a SharedColumns>,
}

pub struct Decoded {
    pub chunk: Chunk,
    /// That of an event which has none means nothing.
    pub times: Vec<Timestamp>,
    pub fates: Fates,
}

impl Decoder<'_> {
    /// Each of the events must then be read, since `highest` has seen them.
    pub fn decode(&self, fields: &FieldReader, highest: &mut HighestTimes) -> Decoded {
        let (count, mut fates) = (self.range.len(), Fates::new(self.range.len()));
        let mut columns = self.read_columns(fields);
        let instants = self.times(&columns, highest, &mut fates);
        for (position, column) in self.rule.columns.iter().enumerate() {
            if let Some((name, kind)) = column.declared() {
                let declared = Declared { position, name, kind, times: &instants };
                self.cast(&mut columns[position], &declared, &mut fates);
            }
        }
        self.add_effects(&mut columns, &instants, &mut fates);
        let mut times = Vec::from_iter(instants.iter().map(|time| time.timestamp()));
        if self.events.has_erased() {
            set_erased_aside((self.rule, self.events, &self.range), &mut times, &mut fates);
        }
        if let Some(at) = self.rule.columns.iter().position(|it| *it == SourceColumn::EventTime) {
            columns[at] = Arc::new(Column::of_times(instants));
        }
        let (moments, changes) =
            ((0..count).map(Moment::of_event).collect(), vec![Change::Insert; count]);
        let mut rows = Rows { moments, changes, ..Rows::default() };
        self.add_headings(&mut rows, &mut fates);
        Decoded { chunk: Chunk { rows: Arc::new(rows), columns }, times, fates }
    }

    /// Reads only the fields that no other query has.
    fn read_columns(&self, fields: &FieldReader) -> Vec<Arc<Column>> {
        let kinds = self.rule.columns.iter();
        let shared = |kind| self.shared.zip(field_of(kind));
        let found = |kind| shared(kind).and_then(|(shared, field)| shared.get(field, &self.range));
        let found = SmallVec::<[_; 8]>::from_iter(kinds.clone().map(found));
        let blank = |(kind, found): (_, &Option<_>)| match found {
            Some(_) => Column::default(),
            None => self.envelope(kind),
        };
        let mut read = Vec::from_iter(kinds.clone().zip(&found).map(blank));
        if kinds.clone().zip(&found).any(|(kind, it)| it.is_none() && field_of(kind).is_some()) {
            let lacking = fields.bind(self.events).only(|column| found[column].is_none());
            lacking.read_columns(self.range.clone(), &mut read);
        }
        let column = |((kind, found), read): ((_, Option<_>), _)| match (found, shared(kind)) {
            (Some(found), _) => found,
            (None, Some((shared, field))) => shared.keep(field, &self.range, read),
            (None, None) => Arc::new(read),
        };
        kinds.zip(found).zip(read).map(column).collect()
    }

    /// A column of the records themselves, or else an empty one.
    fn envelope(&self, kind: &SourceColumn) -> Column {
        let events = self.events;
        let room = if *kind == SourceColumn::EventTime { 0 } else { self.range.len() };
        let mut column = Column::sharing(events.text(), room);
        for event in self.range.clone() {
            column.push(&match kind {
                SourceColumn::WholeEvent => Value::Json(events.json(event).into()),
                SourceColumn::Timestamp => Value::Time(self.timestamp(event)),
                SourceColumn::AppendTime => self.entry.appended(event).0.into(),
                SourceColumn::Partition => Value::Text(events.partition_name(event).into()),
                SourceColumn::Key => {
                    events.key(event).map_or(Value::Null, |it| Value::Text(it.into()))
                }
                SourceColumn::Offset => Value::Number(self.entry.offset(event).into()),
                SourceColumn::Field { .. }
                | SourceColumn::Dotted { .. }
                | SourceColumn::Effect
                | SourceColumn::EventTime => break,
            });
        }
        column
    }

    #[inline]
    fn timestamp(&self, event: usize) -> Instant {
        self.events.timestamp(event).unwrap_or(self.entry.appended(event).0.into())
    }

    /// A query from before the stream had its key has no use for a delete.
    fn add_effects(&self, columns: &mut [Arc<Column>], times: &[Instant], fates: &mut Fates) {
        let effect = |row: usize| match self.range.start + row {
            event if !self.events.is_delete(event) => Effect::Upsert,
            event if self.events.timestamp(event).is_some() => Effect::Delete,
            event if times[row] != self.timestamp(event) => Effect::Delete,
            _ => Effect::DeleteAll,
        };
        let rows = 0..self.range.len();
        if let Some(at) = self.rule.columns.iter().position(|it| *it == SourceColumn::Effect) {
            let column = Arc::make_mut(&mut columns[at]);
            rows.for_each(|row| column.push(&effect(row).to_value()));
        } else if self.events.has_deletes() {
            let deletes = rows.filter(|row| effect(*row) != Effect::Upsert);
            deletes.for_each(|row| fates.note(Moment::of_event(row), Outcome::Unwanted));
        }
    }

    fn times(
        &self,
        columns: &[Arc<Column>],
        highest: &mut HighestTimes,
        fates: &mut Fates,
    ) -> Vec<Instant> {
        let Source { time: spelled, time_format: format, watermark, .. } = self.rule;
        let is_kept = matches!(self.entry.content, Content::Kept { .. });
        let lead = watermark.max_future.filter(|_| !is_kept);
        let latest = lead.map_or(Timestamp::MAX, |it| self.entry.stamp.time.0 + it);
        let plain = if let Expr::Column(column) = spelled { columns.get(*column) } else { None };
        let (is_local, mut times) = (!format.zone().is_utc(), Vec::with_capacity(self.range.len()));
        if let Some(counts) = plain.and_then(|column| column.numbers())
            && !is_local
            && !self.events.has_deletes()
        {
            // Nearly always, this leaves nothing for the loop below.
            let read = counts.iter().map_while(|count| format.read_millis(count.plain_integer()?));
            times.extend(read.take_while(|time| *time <= latest).map(Instant::from));
        }
        for row in times.len()..self.range.len() {
            let read = match plain {
                Some(column) => {
                    column.get(row).to_instant(format).map_err(|bad| self.unreadable(&bad))
                }
                None => self.computed_time(columns, row),
            };
            // A delete need have no more than its key. Debezium may fill the rest with zeros.
            if self.events.is_delete(self.range.start + row) {
                let event = self.range.start + row;
                let own = read.ok().filter(|time| time.timestamp() != Timestamp::EPOCH);
                // The row's own time is when it was last written, which is long before its delete.
                times.push(own.max(self.events.timestamp(event)).unwrap_or(self.timestamp(event)));
                continue;
            }
            let mut time = read.unwrap_or_else(|fault| {
                fates.fail(row, *fault);
                Timestamp::MIN.into()
            });
            let may_be_repeated = is_local && !fates.excludes(Moment::of_event(row));
            if may_be_repeated && self.events.is_backfill() {
                time = highest.place_backfill(time, self.entry.stamp.time);
            } else if may_be_repeated {
                let partition = self.events.partition_name(self.range.start + row);
                time = match self.settled.is_some_and(|it| it.may_hold(time.timestamp())) {
                    true => time.nearest_to(None),
                    false => highest.place(partition, time, self.entry.stamp.time),
                };
                if time.timestamp() <= latest {
                    highest.note(partition, time.timestamp(), self.entry.stamp.time);
                }
            }
            if time.timestamp() > latest {
                fates.fail(row, self.too_far_ahead(time.timestamp()));
            }
            times.push(time);
        }
        times
    }

    fn computed_time(&self, columns: &[Arc<Column>], row: usize) -> Result<Instant, Box<Fault>> {
        let mut values = Row::new();
        self.rule.time.visit_columns(&mut |read| {
            values.resize(values.len().max(read + 1), Value::Null);
            values[read] = columns.get(read).map_or(Value::Null, |column| column.get(row));
        });
        let spelled =
            self.rule.time.eval(&values, &self.scope).map_err(|bad| self.unreadable(&bad))?;
        spelled.to_instant(&self.rule.time_format).map_err(|bad| self.unreadable(&bad))
    }

    #[cold]
    fn unreadable(&self, cause: &dyn std::fmt::Display) -> Box<Fault> {
        let detail = format!("{}: {cause}", self.rule.time_label);
        Box::new(Fault::Refused { reason: Reason::BadTime, detail, time: None })
    }

    #[cold]
    fn too_far_ahead(&self, time: Timestamp) -> Fault {
        let appended = self.entry.stamp.time;
        let limit = self.rule.watermark.max_future.unwrap_or_default();
        let detail = format!(
            "{time} is more than {limit} after the append time {appended}; check the sender's \
             clock and time.format, or raise watermark.max_future"
        );
        Fault::Refused { reason: Reason::Future, detail, time: Some(time) }
    }

    fn cast(&self, column: &mut Arc<Column>, declared: &Declared, fates: &mut Fates) {
        let rows = 0..self.range.len();
        if column.is_already(declared.kind) {
            return;
        } else if let (DataType::Timestamp, Some(counts)) = (declared.kind, column.numbers()) {
            let (auto, mut times) = (TimeFormat::auto(), Vec::with_capacity(rows.len()));
            let read =
                |count: &Number| Some(Instant::from(auto.read_millis(count.plain_integer()?)?));
            times.extend(counts.iter().map_while(read));
            if times.len() == rows.len() {
                return *column = Arc::new(Column::of_times(times));
            }
        }
        let mut cast = Column::sharing(self.events.text(), rows.len());
        for (row, value) in column.values(rows).enumerate() {
            cast.push(&self.as_declared(row, value, declared).unwrap_or_else(|bad| {
                fates.fail(row, Fault::BadValue(bad.blaming(&Expr::Column(declared.position))));
                Value::Null
            }));
        }
        *column = Arc::new(cast);
    }

    fn as_declared<'v>(
        &'v self,
        row: usize,
        value: Value<'v>,
        declared: &Declared,
    ) -> Result<Value<'v>, BadValue> {
        let zone = self.rule.time_format.zone();
        let read = match (declared.kind, &value) {
            // As it was written, since `1.10` would print as `1.1`.
            (DataType::Text, Value::Number(_)) => {
                let event = self.events.json(self.range.start + row);
                json::member(event, declared.name).map(|raw| Value::Text(raw.into()))
            }
            (DataType::Timestamp, Value::Text(_)) if !zone.is_utc() => {
                let local = value.to_instant(&TimeFormat::auto_in(zone.clone())).ok();
                local.map(|it| Value::Time(it.nearest_to(Some(declared.times[row].timestamp()))))
            }
            _ => None,
        };
        read.map_or_else(|| value.cast(declared.kind), Ok)
    }

    /// For the results of a query whose rows change. Those of no use to this one are left out.
    fn add_headings(&self, rows: &mut Rows, fates: &mut Fates) {
        if let (Strategy::CarriedByKey { .. }, Content::Rows { results, .. }) =
            (&self.rule.watermark.strategy, &self.entry.content)
        {
            let results = results.iter().skip(self.range.start).take(self.range.len());
            rows.marks.extend(results.map(|result| result.mark));
        }
        let Content::Rows { results, .. } = &self.entry.content else { return };
        // A replacement can change the output of the query that is read.
        let rule = self.rule.changelog.unwrap_or_default();
        for (row, result) in
            results.iter().skip(self.range.start).take(self.range.len()).enumerate()
        {
            let is_wanted = match result.heading.kind {
                Kind::Early => rule.keeps_early,
                Kind::Retract => rule.changes(),
                Kind::Snapshot => false,
                _ => true,
            };
            if !is_wanted {
                fates.note(Moment::of_event(row), Outcome::Unwanted);
            }
            if rule.changes() {
                let values = json::members(&result.key).map(|(_, raw)| Value::from_json(raw));
                rows.keys.push_with(|key| values.for_each(|value| value.write_key(key)));
                rows.headings.push(result.heading);
            }
        }
    }
}

struct Declared<'a> {
    position: usize,
    name: &'a str,
    kind: &'a DataType,
    times: &'a [Instant],
}

/// The detail of a reject, led by the fields that the value came from.
#[cold]
pub fn describe(bad: &BadValue, source: &Source) -> String {
    describe_with(bad, &mut |expr| source.path_of(expr).map(|path| path.join(".")))
}

/// Gives the path of the field that an expression reads, if that is all it does.
type PathOf<'a> = &'a mut dyn FnMut(&Expr) -> Option<String>;

pub fn describe_with(bad: &BadValue, path_of: PathOf) -> String {
    fn name_fields(expr: &Expr, path_of: PathOf, fields: &mut Vec<String>) {
        match path_of(expr) {
            Some(path) if fields.contains(&path) || fields.len() >= MOST_FIELDS_NAMED => {}
            Some(path) => fields.push(path),
            None => expr.for_each_operand(&mut |operand| name_fields(operand, path_of, fields)),
        }
    }
    let mut fields = Vec::new();
    bad.culprit().into_iter().for_each(|culprit| name_fields(culprit, path_of, &mut fields));
    if fields.is_empty() { bad.to_string() } else { format!("{}: {bad}", fields.join(", ")) }
}
