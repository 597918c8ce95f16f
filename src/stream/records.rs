//! A stream's events as they are served.

use super::{Stream, frame};
use crate::base::{Error, json};
use crate::engine::{Content, Entry};
use crate::event::Events;
use crate::expr::json::write_string;
use crate::store::{Seek, StoreError};

const PAGE_BYTES: usize = 8 << 20;

#[derive(Clone, Debug)]
pub struct RecordsPage {
    /// A JSON array.
    pub records: Vec<u8>,
    pub next: u64,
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
    match events.key(index).or_else(|| events.is_delete(index).then(|| events.json(index))) {
        Some(key) => write_string(key, out),
        None => out.extend_from_slice(b"null"),
    }
    out.extend_from_slice(br#","timestamp":""#);
    events.timestamp(index).unwrap_or(append_time.into()).write_rfc3339(out);
    out.extend_from_slice(br#"","append_time":"#);
    json::time(Some(append_time), out);
    out.extend_from_slice(br#","value":"#);
    let value = match events.is_delete(index) {
        _ if events.traces(index).is_some() => r#"null,"erased":true"#,
        true => "null",
        false => events.json(index),
    };
    out.extend_from_slice(value.as_bytes());
    out.push(b'}');
}
