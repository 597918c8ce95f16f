//! The table that a keyed stream's entries add up to, apart from any query.
//!
//! Events are decoded as a query decodes them, so both agree on each one's key and time.

use std::sync::Arc;

use super::chunk::{CHUNK_ROWS, Chunk};
use super::decode::{Decoded, Decoder, field_reader};
use super::keying::write_identity;
use super::local_time::HighestTimes;
use super::ordered::TableKey;
use super::versions::{Effect, Version, Versions, end_of};
use super::{Content, Entry, Place, Stamp};
use crate::event::{Envelope, EventsBuilder, FieldReader};
use crate::expr::Scope;
use crate::paged::{Fault, Space};
use crate::plan::{Source, SourceColumn};
use crate::time::{ClockTime, Instant, Timestamp, Watermark};

/// One version of a key, with all that its record had.
#[derive(Clone, Copy, Debug)]
pub struct KeyedRecord<'a> {
    /// What the table knows its key by.
    pub identity: &'a [u8],
    pub time: Instant,
    pub deletes: bool,
    /// It is a delete that keeps no later arrival out.
    pub yields: bool,
    pub offset: u64,
    pub appended: ClockTime,
    /// Its timestamp is never missing.
    pub envelope: Envelope<'a>,
    pub event: &'a str,
}

/// The offset, the append time, the timestamp, the partition, the key and the event.
type Stored<'a> = (u64, ClockTime, (Timestamp, u32), &'a str, Option<&'a str>, &'a str);

impl<'a> KeyedRecord<'a> {
    fn of(Version { key: identity, time, deletes, yields, row, .. }: Version<'a>) -> Option<Self> {
        let (offset, appended, (millis, nanos), partition, key, event): Stored =
            postcard::from_bytes(row).ok()?;
        let timestamp = Some(Instant::new(millis, nanos));
        let envelope = Envelope { partition: Some(partition), key, timestamp };
        Some(Self { identity, time, deletes, yields, offset, appended, envelope, event })
    }
}

/// For each key it holds the version that is in force, and any that are dated later.
pub struct KeyedTable {
    source: Arc<Source>,
    fields: FieldReader,
    highest: HighestTimes,
    versions: Versions,
    space: Space,
}

impl KeyedTable {
    pub fn new(source: Arc<Source>, space: Space) -> Self {
        let (fields, versions) = (field_reader(&source), Versions::new(&space));
        Self { source, fields, highest: HighestTimes::default(), versions, space }
    }

    /// An event with no key is left out. One whose time cannot be read counts as the oldest there can
    /// be, so that it replaces no row that a query takes, and is not lost if the setting is at fault.
    pub fn add(&mut self, entry: &Entry, now: ClockTime) {
        let Some(events) = entry.content.events() else { return };
        let columns = &self.source.columns;
        let position = |wanted| columns.iter().position(|column| *column == wanted);
        let (Some(time), Some(effect)) =
            (position(SourceColumn::EventTime), position(SourceColumn::Effect))
        else {
            return;
        };
        for first in (0..events.len()).step_by(CHUNK_ROWS) {
            let decoded = self.decode(entry, first..events.len().min(first + CHUNK_ROWS));
            let Some(Decoded { chunk, .. }) = &decoded else { return };
            for (row, event) in (0..chunk.len()).zip(first..) {
                let Some((key, time)) = self.key_of(chunk, row).zip(chunk.instant(time, row))
                else {
                    continue;
                };
                let (offset, appended) = (entry.offset(event), entry.appended(event));
                let timestamp = events.timestamp(event).unwrap_or(appended.0.into());
                let (partition, json) = (events.partition_name(event), events.json(event));
                let timestamp = (timestamp.timestamp(), timestamp.nanos());
                let stored: Stored =
                    (offset, appended, timestamp, partition, events.key(event), json);
                let effect = Effect::of(&chunk.value(effect, row));
                self.versions.put(&key, time, effect, |row| drop(postcard::to_io(&stored, row)));
                self.versions.free_before(&key, end_of(now.0));
            }
        }
    }

    fn decode(&mut self, entry: &Entry, range: std::ops::Range<usize>) -> Option<Decoded> {
        let (rule, events) = (&*self.source, entry.content.events()?);
        let scope =
            Scope { watermark: Watermark::Unknown, now: entry.stamp.time, bad_is_null: false };
        let decoder = Decoder { rule, entry, events, range, scope, settled: None, shared: None };
        Some(decoder.decode(&self.fields, &mut self.highest))
    }

    fn key_of(&self, chunk: &Chunk, row: usize) -> Option<TableKey> {
        let Source { primary_key, columns, .. } = &*self.source;
        let positions =
            primary_key.iter().filter_map(|key| columns.iter().position(|it| it == key));
        let (values, mut identity) = (positions.map(|at| chunk.value(at, row)), Vec::new());
        if values.clone().any(|value| value.is_null()) {
            return None;
        }
        write_identity(&[], values, &mut identity);
        Some(TableKey::default().bytes(&identity))
    }

    /// What it knows the key in this JSON object by. `None` if no row can have that key.
    pub fn identity(&mut self, key: &str, now: ClockTime) -> Option<Vec<u8>> {
        // A delete is the one event that needs nothing but its key.
        let mut events = EventsBuilder::new();
        events.push_delete(key, Envelope::default()).ok()?;
        let (stamp, content) =
            (Stamp { time: now, place: Place(0) }, Content::Events(events.finish()));
        let decoded = self.decode(&Entry { stamp, first_offset: 0, content }, 0..1)?;
        Some(self.key_of(&decoded.chunk, 0)?.to_vec())
    }

    /// Shows the versions of the keys from `from` on, each key's newest first, for as long as `show`
    /// says to go on. After a fault some were missing.
    pub fn visit(
        &self,
        from: &[u8],
        mut show: impl FnMut(KeyedRecord) -> bool,
    ) -> Result<(), Fault> {
        self.versions.visit(from, |version| KeyedRecord::of(version).is_some_and(&mut show));
        self.space.check()
    }

    /// Lets go of its memory, since nobody would ask it to.
    pub fn rest(&mut self) {
        if self.space.holds_much() {
            self.versions.table.flush();
        }
    }
}
