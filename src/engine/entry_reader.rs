//! Turns the events of an entry into rows of a source, each with its time.

use std::borrow::Cow;
use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::local_time::HighestTimes;
use super::watermark::PartitionId;
use super::{Entry, Reason};
use crate::event::{BoundFields, Events, FieldReader};
use crate::expr::{BadValue, DataType, Expr, Scope, Value, json};
use crate::plan::{Source, SourceColumn, Strategy};
use crate::time::{Instant, TimeFormat, Timestamp};

const MOST_FIELDS_NAMED: usize = 5;

pub(super) fn field_reader(source: &Source) -> FieldReader {
    let fields = source.columns.iter().enumerate().filter_map(|(position, column)| match column {
        SourceColumn::Field { name, .. } | SourceColumn::Dotted { name, .. } => {
            Some((name.clone(), position))
        }
        _ => None,
    });
    FieldReader::new(fields.collect())
}

/// Reads the events of one entry as rows of a source.
pub(super) struct EntryReader<'a> {
    pub source: usize,
    rule: &'a Source,
    pub entry: &'a Entry,
    pub events: &'a Events,
    fields: BoundFields<'a>,
    /// The first of the events that are loaded.
    first: usize,
    times: SmallVec<[Timestamp; 4]>,
    /// Their rows, end to end.
    rows: SmallVec<[Value<'a>; 8]>,
    /// The few that have one, in order.
    faults: Vec<(usize, Fault)>,
    /// The columns that need more than reading a field, in the order that they are filled.
    from_envelope: SmallVec<[usize; 4]>,
    after_time: SmallVec<[usize; 8]>,
    /// What the query calls each of the entry's partitions, once that is known.
    pub partitions: SmallVec<[Option<PartitionId>; 2]>,
}

/// Why an event is set aside.
pub(super) type Refusal = (Reason, String);

/// What is wrong with an event, whatever the query's state.
pub(super) enum Fault {
    /// It still moves the watermark.
    BadValue(BadValue),
    /// It is no activity of its partition.
    Refused(Option<Timestamp>, Refusal),
}

impl<'a> EntryReader<'a> {
    pub fn new(
        source: usize,
        rule: &'a Source,
        fields: &FieldReader,
        entry: &'a Entry,
    ) -> Option<Self> {
        let events = entry.content.events()?;
        let (mut from_envelope, mut after_time) = (SmallVec::new(), SmallVec::new());
        for (position, column) in rule.columns.iter().enumerate() {
            match column {
                SourceColumn::Field { declared: None, .. }
                | SourceColumn::Dotted { declared: None, .. } => {}
                SourceColumn::Field { .. }
                | SourceColumn::Dotted { .. }
                | SourceColumn::EventTime => after_time.push(position),
                _ => from_envelope.push(position),
            }
        }
        Some(Self {
            source,
            rule,
            entry,
            events,
            fields: fields.bind(events),
            first: 0,
            times: SmallVec::new(),
            rows: SmallVec::new(),
            faults: Vec::new(),
            from_envelope,
            after_time,
            partitions: smallvec![None; events.partitions().len()],
        })
    }

    pub fn partition_name(&self, event: usize) -> &'a str {
        &self.events.partitions()[self.events.partition(event)]
    }

    /// Makes the rows of these events, in place of those before. Each must then be read.
    pub fn load(&mut self, events: Range<usize>, scope: &Scope, highest: &mut HighestTimes) {
        let width = self.width();
        let (mut rows, mut times) =
            (std::mem::take(&mut self.rows), std::mem::take(&mut self.times));
        rows.resize(events.len() * width, Value::Null);
        times.resize(events.len(), Timestamp::MIN);
        self.first = events.start;
        self.faults.clear();
        self.fields.read_all(events.clone(), &mut rows, width);
        let latest = self.rule.watermark.max_future.map(|limit| self.entry.stamp.time.0 + limit);
        let is_local = !self.rule.time_format.zone().is_utc();
        let mut rest = rows.as_mut_slice();
        for (event, time) in events.clone().zip(&mut times) {
            self.events.prefetch(event + events.len());
            let Some(row) = rest.split_off_mut(..width) else { break };
            self.fill_from_envelope(event, row);
            let mut found = self.time_of(row, scope);
            if is_local && let Ok(found) = &mut found {
                let (partition, now) = (self.partition_name(event), self.entry.stamp.time);
                *found = highest.place(partition, *found, now);
                if latest.is_none_or(|latest| found.timestamp() <= latest) {
                    highest.note(partition, found.timestamp(), now);
                }
            }
            let fault = match found.inspect(|found| *time = found.timestamp()) {
                Err(refusal) => Fault::Refused(None, refusal),
                Ok(_) if latest.is_some_and(|latest| *time > latest) => {
                    Fault::Refused(Some(*time), self.too_far_ahead(*time))
                }
                Ok(time) => match self.complete(event, row, time) {
                    Ok(()) => continue,
                    Err(bad) => Fault::BadValue(bad),
                },
            };
            self.faults.push((event, fault));
        }
        (self.rows, self.times) = (rows, times);
    }

    #[inline(always)]
    pub fn width(&self) -> usize {
        self.rule.columns.len()
    }

    /// The times and the rows of the events that are loaded, from this one on.
    #[inline(always)]
    pub fn loaded_from(&self, event: usize) -> (&[Timestamp], &[Value<'a>]) {
        let position = event - self.first;
        (&self.times[position..], &self.rows[position * self.width()..])
    }

    /// The first loaded event from this one on that has a fault.
    #[inline(always)]
    pub fn next_fault(&self, event: usize) -> Option<&(usize, Fault)> {
        self.faults.get(self.faults.partition_point(|(other, _)| *other < event))
    }

    #[inline(always)]
    fn fill_from_envelope(&self, event: usize, row: &mut [Value<'a>]) {
        let (events, appended) = (self.events, self.entry.stamp.time.0);
        for &position in &self.from_envelope {
            row[position] = match self.rule.columns[position] {
                SourceColumn::WholeEvent => Value::Json(Cow::Borrowed(events.json(event))),
                SourceColumn::Timestamp => events.timestamp(event).unwrap_or(appended).into(),
                SourceColumn::AppendTime => appended.into(),
                SourceColumn::Partition => Value::Text(self.partition_name(event).into()),
                SourceColumn::Key => {
                    events.key(event).map_or(Value::Null, |key| Value::Text(key.into()))
                }
                SourceColumn::Offset => Value::Number(self.offset(event).into()),
                SourceColumn::Field { .. }
                | SourceColumn::Dotted { .. }
                | SourceColumn::EventTime => Value::Null,
            };
        }
    }

    #[inline(always)]
    fn time_of(&self, row: &[Value], scope: &Scope) -> Result<Instant, Refusal> {
        let Source { time, time_format, .. } = self.rule;
        match time.peek(row) {
            Some(spelled) => spelled.to_instant(time_format),
            None => {
                time.eval(row, scope).map_err(|bad| self.unreadable(&bad))?.to_instant(time_format)
            }
        }
        .map_err(|bad| self.unreadable(&bad))
    }

    #[cold]
    fn unreadable(&self, cause: &dyn std::fmt::Display) -> Refusal {
        (Reason::BadTime, format!("{}: {cause}", self.rule.time_label))
    }

    /// Completes the row with what is judged after the event's time.
    #[inline(always)]
    fn complete(&self, event: usize, row: &mut [Value<'a>], time: Instant) -> Result<(), BadValue> {
        for &position in &self.after_time {
            let value = &mut row[position];
            match self.rule.columns[position].declared() {
                Some((_, kind)) if value.is_already(kind) => {}
                Some((name, kind)) => {
                    let declared = self.as_declared(event, name, kind, std::mem::take(value), time);
                    *value = declared.map_err(|bad| bad.blaming(&Expr::Column(position)))?;
                }
                None => value.set(|| Value::Time(time)),
            }
        }
        Ok(())
    }

    fn as_declared(
        &self,
        event: usize,
        name: &str,
        kind: &DataType,
        value: Value<'a>,
        time: Instant,
    ) -> Result<Value<'a>, BadValue> {
        let zone = self.rule.time_format.zone();
        let read = match (kind, &value) {
            // As it was written, since `1.10` would print as `1.1`.
            (DataType::Text, Value::Number(_)) => {
                json::member(self.events.json(event), name).map(|raw| Value::Text(raw.into()))
            }
            (DataType::Timestamp, Value::Text(_)) if !zone.is_utc() => {
                let local = value.to_instant(&TimeFormat::auto_in(zone.clone())).ok();
                local.map(|local| Value::Time(local.nearest_to(Some(time.timestamp()))))
            }
            _ => None,
        };
        read.map_or_else(|| value.cast(kind), Ok)
    }

    /// The detail of a reject, led by the fields that the value came from.
    #[cold]
    pub fn bad_value(&self, bad: &BadValue) -> Refusal {
        let mut fields = Vec::new();
        bad.culprit().into_iter().for_each(|culprit| self.name_fields(culprit, &mut fields));
        let fields = if fields.is_empty() { String::new() } else { fields.join(", ") + ": " };
        (Reason::BadValue, format!("{fields}{bad}"))
    }

    fn name_fields(&self, expr: &Expr, fields: &mut Vec<String>) {
        match self.rule.path_of(expr).map(|path| path.join(".")) {
            Some(path) if fields.contains(&path) || fields.len() >= MOST_FIELDS_NAMED => {}
            Some(path) => fields.push(path),
            None => expr.for_each_operand(&mut |operand| self.name_fields(operand, fields)),
        }
    }

    /// The time that the event gives its partition's watermark, if any.
    #[inline(always)]
    pub fn mark(
        &self,
        row: &[Value],
        time: Timestamp,
        scope: &Scope,
    ) -> Result<Option<Timestamp>, BadValue> {
        match &self.rule.watermark.strategy {
            Strategy::Bounded { .. } | Strategy::Adaptive { .. } => Ok(Some(time)),
            Strategy::Punctuated { when, at } if when.holds(row, scope)? => {
                let Some(at) = at else { return Ok(Some(time)) };
                match at.eval(row, scope)? {
                    Value::Null => Ok(None),
                    value => (value.to_time(&self.rule.time_format).map(Some))
                        .map_err(|bad| BadValue::new(format!("watermark.at: {bad}")).blaming(at)),
                }
            }
            _ => Ok(None),
        }
    }

    pub fn offset(&self, event: usize) -> u64 {
        self.entry.first_offset + event as u64
    }

    #[cold]
    fn too_far_ahead(&self, time: Timestamp) -> Refusal {
        let appended = self.entry.stamp.time;
        let limit = self.rule.watermark.max_future.unwrap_or_default();
        let detail = format!(
            "{time} is more than {limit} after the append time {appended}; check the sender's \
             clock and time.format, or raise watermark.max_future"
        );
        (Reason::Future, detail)
    }
}
