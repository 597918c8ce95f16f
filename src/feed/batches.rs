//! A query's results as the entries of a query that reads it: one for each batch.

use std::sync::Arc;

use super::frame::{BatchPoint, CommonFields, Item, Meta};
use super::{Feed, Feeds, lost_frames};
use crate::base::{Error, codec, json};
use crate::engine::{Content, Entry, Heading, Kind, RowHeader};
use crate::event::{Envelope, EventsBuilder};
use crate::expr::json::members;
use crate::store::{FrameHeader, LogReader, Seek, StoreError};
use crate::time::{Duration, Instant};

fn unreadable() -> Error {
    Error::unreadable("a stored result")
}

fn meta_of(header: &FrameHeader) -> Result<Meta, Error> {
    codec::take(&mut header.meta.as_slice()).ok_or_else(unreadable)
}

impl Feed {
    /// The first batch that retention has left whole.
    pub fn oldest_batch(&self) -> Result<u64, Error> {
        let first = self.stored()?.log.reader(Seek::Start).next_header()?;
        let Some(first) = first else { return Ok(self.end().batches) };
        let start = meta_of(&first)?.start;
        Ok(start.batches + u64::from(start.is_inside))
    }

    /// The first frame that holds any of that batch or a later one.
    pub fn frame_of_batch(&self, batch: u64) -> Result<u64, Error> {
        let log = &self.stored()?.log;
        let start = BatchPoint { batches: batch, is_inside: false };
        let (mut low, mut high) = (log.start().frame, log.end().frame);
        while low < high {
            let middle = low + (high - low) / 2;
            match log.reader(Seek::Frame(middle)).next_header() {
                Ok(Some(header)) if meta_of(&header)?.end <= start => low = middle + 1,
                Ok(_) => high = middle,
                Err(StoreError::Trimmed { .. }) => low = middle + 1,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(low)
    }
}

pub struct BatchReader {
    feeds: Arc<Feeds>,
    place: Option<ReadPoint>,
}

/// How far the log has been read.
struct ReadPoint {
    log: LogReader,
    payload: Vec<u8>,
    /// Of `payload`.
    bytes_read: usize,
    common: Option<CommonFields>,
    /// The batch of the next item, or the one sought while no frame has been read.
    batch: u64,
    seq: u64,
}

impl BatchReader {
    pub fn new(feeds: Arc<Feeds>) -> Self {
        Self { feeds, place: None }
    }

    /// A batch that was lost is an error, since its writer may still say that it has passed it on.
    pub fn entry(&mut self, number: u64) -> Result<Option<Arc<Entry>>, Error> {
        let was_written = self.feeds.results.has_written_batch(number);
        match self.read(number)? {
            None if was_written => Err(lost_frames()),
            entry => Ok(entry),
        }
    }

    fn read(&mut self, number: u64) -> Result<Option<Arc<Entry>>, Error> {
        let feed = &self.feeds.results;
        let log = &feed.stored()?.log;
        if number >= feed.end().batches {
            return Ok(None);
        }
        if let Some(mut place) = self.place.take().filter(|place| place.batch == number)
            // A reader that was waiting in a segment which retention removed starts afresh.
            && let Ok(entry @ Some(_)) = place.read_batch(feed, number)
        {
            self.place = Some(place);
            return Ok(entry);
        }
        let log = log.reader(Seek::Frame(feed.frame_of_batch(number)?));
        let mut place = ReadPoint {
            log,
            payload: Vec::new(),
            bytes_read: 0,
            common: None,
            batch: number,
            seq: 0,
        };
        let entry = place.read_batch(feed, number)?;
        self.place = entry.is_some().then_some(place);
        Ok(entry)
    }
}

impl ReadPoint {
    fn read_batch(&mut self, feed: &Feed, number: u64) -> Result<Option<Arc<Entry>>, Error> {
        let mut batch = Batch::default();
        loop {
            if self.bytes_read == self.payload.len() && !self.next_frame(feed, number)? {
                return Ok(None);
            }
            let mut rest = &self.payload[self.bytes_read..];
            let item = Item::take(&mut rest).ok_or_else(unreadable)?;
            self.bytes_read = self.payload.len() - rest.len();
            match (item, &self.common) {
                (Item::CommonFields(common), _) => self.common = Some(common),
                (Item::Row { key, row, .. }, Some(common)) => {
                    self.seq += 1;
                    if common.kind == Kind::Reset {
                        batch = Batch::default();
                    } else if self.batch == number {
                        batch.push(common, key, row)?;
                    }
                }
                (Item::End(stamp, forecast), _) => {
                    self.batch += 1;
                    if self.batch > number {
                        let Batch { rows, results, .. } = batch;
                        // A row's offset is its seq, so a reject names the result that it was.
                        let first_offset = feed.seq(self.seq) + 1 - results.len() as u64;
                        let content = Content::Rows { rows: rows.finish(), results, forecast };
                        return Ok(Some(Arc::new(Entry { stamp, first_offset, content })));
                    }
                }
                _ => return Err(unreadable()),
            }
        }
    }

    fn next_frame(&mut self, feed: &Feed, sought: u64) -> Result<bool, Error> {
        let Some(frame) = self.log.next_frame()? else { return Ok(false) };
        let start = meta_of(&frame.header)?.start;
        if self.payload.is_empty() && start > (BatchPoint { batches: sought, is_inside: false }) {
            return Err(StoreError::Trimmed { start: frame.header.position }.into());
        }
        (self.batch, self.seq) = (start.batches, feed.base + frame.header.position.item);
        (self.payload, self.bytes_read) = (frame.payload, 0);
        Ok(true)
    }
}

#[derive(Default)]
struct Batch {
    rows: EventsBuilder,
    results: Vec<RowHeader>,
    scratch: Vec<u8>,
}

impl Batch {
    /// Adds the row as an event, with the bounds of its window where it lacks them.
    fn push(&mut self, common: &CommonFields, key: &[u8], row: &[u8]) -> Result<(), Error> {
        let mut event = str::from_utf8(row).map_err(|_| unreadable())?;
        let mut timestamp = common.event_time.map(|time| Instant::new(time, common.event_nanos));
        if let Some(window) = common.window {
            let time = window.end - Duration::MILLISECOND;
            timestamp = Some(time.into());
            self.scratch.clear();
            self.scratch.extend_from_slice(row.strip_suffix(b"}").ok_or_else(unreadable)?);
            for (name, value) in
                [("window_start", window.start), ("window_end", window.end), ("window_time", time)]
            {
                if event.contains(name) && members(event).any(|(member, _)| member == name) {
                    continue;
                }
                let comma = if self.scratch.len() > 1 { "," } else { "" };
                for part in [comma, "\"", name, "\":"] {
                    self.scratch.extend_from_slice(part.as_bytes());
                }
                json::time(Some(value), &mut self.scratch);
            }
            self.scratch.push(b'}');
            event = str::from_utf8(&self.scratch).map_err(|_| unreadable())?;
        }
        self.rows.push(event, Envelope { timestamp, ..Envelope::default() }).map_err(
            |problem| {
                Error::Internal(format!(
                    "a row of the query that is read is no valid event: {problem}"
                ))
            },
        )?;
        let heading =
            Heading { kind: common.kind, window: common.window, is_final: common.is_final };
        let key = str::from_utf8(key).map_err(|_| unreadable())?.to_owned();
        self.results.push(RowHeader { heading, key, prior_watermark: common.prior_watermark });
        Ok(())
    }
}
