//! Events whose contents are erased, and finding those that are to be.
//!
//! An erased event keeps its offset and its partition, and a *trace* for each way in which a query
//! timed it. It goes into no operator, but moves that query's watermark as it once did. So a replay
//! finds the same events late, and closes the same windows at the same moments.

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use super::chunk::CHUNK_ROWS;
use super::decode::{Decoded, Decoder, field_reader};
use super::keying::decode_values;
use super::local_time::HighestTimes;
use super::read::mark_of;
use super::round::{Fates, Fault};
use super::{Content, Engine, Entry, RowHeader};
use crate::event::{Events, EventsBuilder, FieldReader, Trace};
use crate::expr::{Collation, Expr, Scope, Value};
use crate::plan::{Selector, Source, Strategy};
use crate::time::{Timestamp, Watermark};

/// The first half of the SHA-256 of some values. It stands for a key that must not be stored.
pub type Digest = (u64, u64);

/// Values that are one key, as `42` and `"42"` are, have one digest.
pub fn digest_of(values: &[Value]) -> Digest {
    let mut identity = Vec::new();
    for value in values {
        // A time is text in a result, and so in a request.
        let shown = matches!(value, Value::Time(_)).then(|| value.to_json());
        let value = shown.as_deref().map_or_else(|| value.borrowed(), Value::from_json);
        Collation::Natural.identity(value).write_key(&mut identity);
    }
    let digest = ring::digest::digest(&ring::digest::SHA256, &identity);
    let half = u128::from_be_bytes(digest.as_ref().first_chunk().copied().unwrap_or_default());
    ((half >> 64) as u64, half as u64)
}

/// Computes a selector's values.
pub struct Sieve {
    selector: Selector,
    fields: FieldReader,
}

impl Sieve {
    pub fn new(selector: &Selector) -> Self {
        Self { fields: field_reader(&selector.source), selector: selector.clone() }
    }

    /// The positions of the events that are not erased yet, and of which `picks` is true. A value
    /// that cannot be computed is NULL.
    pub fn pick(
        &self,
        entry: &Entry,
        mut picks: impl FnMut(usize, &[Value]) -> bool,
    ) -> Vec<usize> {
        let mut picked = Vec::new();
        visit(&self.selector.source, &self.fields, entry, |event, decoded, row| {
            if matches!(decoded.fates.faults.get(&row), Some(Fault::Erased(_))) {
                return;
            }
            let (row, now) = (decoded.chunk.row(row), entry.appended(event));
            let scope = Scope { watermark: Watermark::Unknown, now, bad_is_null: true };
            let values = self.selector.values.iter();
            let values = values.map(|value| value.eval(&row, &scope).unwrap_or(Value::Null));
            picked.extend(picks(event, &Vec::from_iter(values)).then_some(event));
        });
        picked
    }
}

/// Shows each event's position, with its chunk and its row in that.
fn visit(
    rule: &Source,
    fields: &FieldReader,
    entry: &Entry,
    mut show: impl FnMut(usize, &Decoded, usize),
) {
    let Some(events) = entry.content.events() else { return };
    let scope = Scope { watermark: Watermark::Unknown, now: entry.stamp.time, bad_is_null: false };
    let mut highest = HighestTimes::default();
    for first in (0..events.len()).step_by(CHUNK_ROWS) {
        let range = first..events.len().min(first + CHUNK_ROWS);
        let count = range.len();
        let decoded = Decoder { rule, entry, events, range, scope, settled: None, shared: None }
            .decode(fields, &mut highest);
        (0..count).for_each(|row| show(first + row, &decoded, row));
    }
}

/// Names the way in which a rule takes a time from an event, whatever its delay and its columns.
fn clock_of(rule: &Source) -> u64 {
    let text = |column| Value::Text(serde_json::to_string(column).unwrap_or_default().into());
    let columns = Vec::from_iter(rule.columns.iter().map(text).map(Expr::Literal));
    let mut parts = vec![rule.time.clone()];
    if let Strategy::Punctuated { when, at } = &rule.watermark.strategy {
        parts.extend(at.iter().chain([when]).cloned());
    }
    parts.iter_mut().for_each(|part| part.substitute(&columns));
    xxh3_64(&serde_json::to_vec(&(parts, &rule.time_format)).unwrap_or_default())
}

impl Entry {
    /// The same with these events erased, which are in order. `readers` are how queries read them.
    pub fn with_erased(&self, picked: &[usize], readers: &[Source]) -> Option<Self> {
        let events = self.content.events()?;
        let (mut traces, mut rest) = (self.traces(picked, readers), EventsBuilder::new());
        for event in 0..events.len() {
            match picked.binary_search(&event) {
                Ok(at) => {
                    rest.push_erased(events.partition_name(event), std::mem::take(&mut traces[at]))
                }
                Err(_) => rest.push_copy(events, event),
            }
            .ok()?;
        }
        let mut rows = rest.finish();
        rows.set_backfill(events.is_backfill());
        rows.is_part = events.is_part;
        let content = match &self.content {
            Content::Rows { results, forecast, piece, .. } => {
                let results = results.iter().map(RowHeader::clone).collect();
                Content::Rows { rows, results, forecast: *forecast, piece: *piece }
            }
            Content::Kept { origins, piece, .. } => {
                Content::Kept { rows, origins: origins.clone(), piece: *piece }
            }
            Content::Events(_) | Content::Heartbeat { .. } | Content::Notice(_) => {
                Content::Events(rows)
            }
        };
        Some(Self { content, ..*self })
    }

    fn traces(&self, picked: &[usize], readers: &[Source]) -> Vec<Vec<Trace>> {
        let mut traces = vec![Vec::<Trace>::new(); picked.len()];
        let Content::Events(events) = &self.content else { return traces };
        let scope =
            Scope { watermark: Watermark::Unknown, now: self.stamp.time, bad_is_null: false };
        for rule in readers.iter().filter(|_| !events.is_backfill()) {
            let clock = clock_of(rule);
            visit(rule, &field_reader(rule), self, |event, decoded, row| {
                let Ok(at) = picked.binary_search(&event) else { return };
                let fault = decoded.fates.faults.get(&row);
                if events.is_delete(event) || matches!(fault, Some(Fault::Refused { .. })) {
                    return;
                }
                let mark = mark_of(rule, &decoded.chunk, row, decoded.times[row], &scope);
                let mark = mark.ok().flatten();
                match traces[at].iter_mut().find(|trace| trace.clock == clock) {
                    Some(known) => known.mark = known.mark.or(mark),
                    None => traces[at].push(Trace { clock, mark }),
                }
            });
        }
        traces
    }
}

impl Engine {
    /// Takes the groups with that key out of its state, and tells whether its plan allows that. No run
    /// that it has afterwards holds any of their bytes. Call it at rest.
    pub fn drop_groups(&mut self, names: &[String], digest: Digest) -> bool {
        let Some(parts) = self.plan.parts_of_groups(names) else { return false };
        let goes = |spelling: &[u8]| {
            let all = Vec::from_iter(decode_values(spelling));
            let named =
                parts.iter().map(|part| all.get(*part).map_or(Value::Null, Value::borrowed));
            digest_of(&Vec::from_iter(named)) == digest
        };
        self.repairs.forget_bases();
        self.graph.drop_groups(&goes)
    }
}

/// Keeps those of a round's events that are erased from all operators, and from the rejects.
#[cold]
pub(super) fn set_erased_aside(
    (rule, events, range): (&Source, &Events, &Range<usize>),
    times: &mut [Timestamp],
    fates: &mut Fates,
) {
    let clock = clock_of(rule);
    for (event, traces) in events.erased().filter(|(event, _)| range.contains(event)) {
        let (row, trace) = (event - range.start, traces.iter().find(|it| it.clock == clock));
        times[row] = trace.and_then(|trace| trace.mark).unwrap_or(Timestamp::MIN);
        fates.faults.remove(&row);
        fates.fail(row, Fault::Erased(trace.copied()));
    }
}
