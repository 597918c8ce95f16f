//! Streams: their settings, their status and their records.

use std::sync::Arc;

use super::waiting::blocking;
use super::{Change, Service};
use crate::base::{Error, json, names};
use crate::engine::{Content, Entry};
use crate::event::Events;
use crate::expr::json::write_string;
use crate::plan::spec::StreamSettings;
use crate::store::{Seek, StoreError};
use crate::stream::{Stream, frame};
use crate::time::ClockTime;

const PAGE_BYTES: usize = 8 << 20;

#[derive(Clone, Debug)]
pub struct StreamStatus {
    pub name: String,
    pub settings: StreamSettings,
    pub created: ClockTime,
    pub first_offset: u64,
    pub next_offset: u64,
    pub stored_bytes: u64,
    pub partition_count: usize,
    pub readers: Vec<String>,
    pub retention_held_by: Option<String>,
    /// Damage that was found in its log.
    pub error: Option<String>,
}

#[derive(Clone, Debug)]
pub struct RecordsPage {
    /// A JSON array.
    pub records: Vec<u8>,
    pub next: u64,
}

impl Service {
    pub async fn put_stream(
        &self,
        name: &str,
        settings: StreamSettings,
    ) -> Result<(Change, StreamStatus), Error> {
        self.define_stream(name, settings, true).await
    }

    pub(super) async fn define_stream(
        &self,
        name: &str,
        settings: StreamSettings,
        reconfigures: bool,
    ) -> Result<(Change, StreamStatus), Error> {
        names::check_stream(name)?;
        let (shared, name) = (self.shared()?, name.to_owned());
        let limit = shared.limits.max_partitions;
        if settings.partitions.as_ref().is_some_and(|declared| declared.len() > limit) {
            return Err(Error::too_many_partitions(limit));
        }
        let checked = blocking(|| settings.check().map(|rules| (settings, rules))).await??;
        let (change, stream) = shared
            .commit(move |committer| committer.put_stream(name, checked, reconfigures))
            .await?;
        Ok((change, status(&stream)))
    }

    pub fn stream(&self, name: &str) -> Result<StreamStatus, Error> {
        names::check_stream(name)?;
        Ok(status(&*self.shared()?.stream(name)?))
    }

    pub fn streams(&self) -> Vec<StreamStatus> {
        let streams = self.shared().map(|shared| shared.streams()).unwrap_or_default();
        streams.iter().map(|stream| status(stream)).collect()
    }

    pub async fn delete_stream(&self, name: &str) -> Result<(), Error> {
        names::check_stream(name)?;
        let (shared, name) = (self.shared()?, name.to_owned());
        shared.commit(|committer| committer.delete_stream(name)).await?;
        blocking(move || shared.empty_trash()).await
    }

    /// Begins at the first retained record if `from` is earlier.
    pub async fn records(
        &self,
        name: &str,
        from: Option<u64>,
        limit: usize,
    ) -> Result<RecordsPage, Error> {
        names::check_stream(name)?;
        let stream = self.shared()?.stream(name)?;
        blocking(move || read_records(&stream, from.unwrap_or(0), limit)).await?
    }
}

fn status(stream: &Stream) -> StreamStatus {
    let record = Arc::clone(&stream.setup().record);
    let log = stream.events().ok().map(|events| &events.log);
    let readers = stream.readers.names();
    StreamStatus {
        name: record.name.clone(),
        settings: record.settings.clone(),
        created: record.created,
        first_offset: log.map_or(0, |log| log.start().item),
        next_offset: log.map_or(0, |log| log.end().item),
        stored_bytes: log.map_or(0, |log| log.bytes()),
        partition_count: stream.ledger().map_or(0, |ledger| ledger.memory().partitions.count()),
        retention_held_by: stream.held_by.lock().clone().filter(|name| readers.contains(name)),
        readers,
        error: stream.damage(),
    }
}

pub fn read_records(stream: &Stream, from: u64, limit: usize) -> Result<RecordsPage, Error> {
    let log = &stream.events()?.log;
    let (mut next, mut count) = (from.max(log.start().item), 0);
    let mut reader = log.reader(Seek::Item(next));
    let mut records = json::Array::new();
    while count < limit && records.bytes() < PAGE_BYTES && next < log.end().item {
        let entry = match reader.next_frame() {
            Ok(Some(stored)) => frame::decode(stored)?.0,
            Ok(None) => break,
            Err(StoreError::Trimmed { start }) if count == 0 => {
                next = next.max(start.item);
                reader = log.reader(Seek::Item(next));
                continue;
            }
            Err(StoreError::Trimmed { .. }) => break,
            Err(error) => return Err(stream.report(error)),
        };
        let Content::Events(events) = &entry.content else { continue };
        let first = next.saturating_sub(entry.first_offset) as usize;
        for index in (first..events.len()).take(limit - count) {
            if records.bytes() < PAGE_BYTES {
                write_record(&entry, events, index, records.element());
                (next, count) = (next + 1, count + 1);
            }
        }
    }
    Ok(RecordsPage { records: records.finish(), next })
}

fn write_record(entry: &Entry, events: &Events, index: usize, out: &mut Vec<u8>) {
    let append_time = entry.stamp.time.0;
    out.extend_from_slice(br#"{"offset":"#);
    json::number(entry.first_offset + index as u64, out);
    out.extend_from_slice(br#","partition":"#);
    write_string(events.partitions().get(events.partition(index)).map_or("", String::as_str), out);
    out.extend_from_slice(br#","key":"#);
    match events.key(index) {
        Some(key) => write_string(key, out),
        None => out.extend_from_slice(b"null"),
    }
    out.extend_from_slice(br#","timestamp":"#);
    json::time(events.timestamp(index).or(Some(append_time)), out);
    out.extend_from_slice(br#","append_time":"#);
    json::time(Some(append_time), out);
    out.extend_from_slice(br#","value":"#);
    out.extend_from_slice(events.json(index).as_bytes());
    out.push(b'}');
}
