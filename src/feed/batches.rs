//! A query's results as the entries of a query that reads it: one for each batch. A large
//! batch comes in pieces, so that neither memory nor the time of one read grows with it.

use std::sync::Arc;

use super::frame::{BatchPoint, CommonFields, Item, Meta};
use super::{Feed, Feeds, lost_frames};
use crate::base::{Error, codec, json};
use crate::engine::{
    Content, Cursor, Entry, Forecast, Heading, KeyMark, Kind, Piece, RowHeader, Stamp,
};
use crate::event::{DEFAULT_PARTITION, Envelope, EventsBuilder};
use crate::expr::json::members;
use crate::store::{FrameHeader, LogReader, Seek, StoreError};
use crate::time::{Duration, Instant};

/// A piece ends with the row that brings it to either of these.
const PIECE: Size = Size { rows: 8192, bytes: 1 << 20 };

#[derive(Clone, Copy)]
struct Size {
    rows: usize,
    bytes: usize,
}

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
        self.first_frame_past(BatchPoint { batches: batch, is_inside: false })
    }

    fn first_frame_past(&self, point: BatchPoint) -> Result<u64, Error> {
        let log = &self.stored()?.log;
        let (mut low, mut high) = (log.start().frame, log.end().frame);
        while low < high {
            let middle = low + (high - low) / 2;
            match log.reader(Seek::Frame(middle)).next_header() {
                Ok(Some(header)) if meta_of(&header)?.end <= point => low = middle + 1,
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
    /// The items up to here are those of an earlier query of the same name.
    start_seq: u64,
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
    /// How many rows of that batch lie before it.
    rows: u32,
    seq: u64,
    /// Of that batch, once it has been looked up.
    end: Option<BatchEnd>,
}

#[derive(Clone, Copy)]
struct BatchEnd {
    stamp: Stamp,
    forecast: Forecast,
    seq: u64,
}

impl BatchReader {
    pub fn new(feeds: Arc<Feeds>, start_seq: u64) -> Self {
        Self { feeds, start_seq, place: None }
    }

    /// The first rows from the cursor on.
    pub fn piece(&mut self, at: Cursor) -> Result<Option<Arc<Entry>>, Error> {
        Ok(self.read(at, PIECE)?.map(Arc::new))
    }

    /// Up to so many rows from the cursor on, as if the batch ended with them.
    pub fn head(&mut self, at: Cursor, rows: usize) -> Result<Option<Arc<Entry>>, Error> {
        let mut entry = self.read(at, Size { rows, bytes: usize::MAX })?;
        if let Some(Entry { content: Content::Rows { piece, .. }, .. }) = &mut entry {
            piece.after = 0;
        }
        Ok(entry.map(Arc::new))
    }

    /// The last rows of a batch, up to so many.
    pub fn tail(&mut self, batch: u64, rows: usize) -> Result<Option<Arc<Entry>>, Error> {
        let (start, size) = (Cursor { entry: batch, event: 0 }, Size { rows, bytes: usize::MAX });
        let head = self.read(start, size)?;
        match head.as_ref().map_or(0, |head| head.content.piece().after) {
            0 => Ok(head.map(Arc::new)),
            surplus => {
                drop(head);
                self.head(Cursor { event: surplus, ..start }, rows)
            }
        }
    }

    /// A batch that was lost is an error, since its writer may still say that it has passed it on.
    fn read(&mut self, at: Cursor, most: Size) -> Result<Option<Entry>, Error> {
        let was_written = self.feeds.results.has_written_batch(at.entry);
        match self.read_stored(at, most)? {
            None if was_written => Err(lost_frames()),
            entry => Ok(entry),
        }
    }

    fn read_stored(&mut self, at: Cursor, most: Size) -> Result<Option<Entry>, Error> {
        let feed = &self.feeds.results;
        feed.stored()?;
        if at.entry >= feed.end().batches {
            return Ok(None);
        }
        let read = |place: &mut ReadPoint| place.read_piece(feed, self.start_seq, at, most);
        if let Some(mut place) = self.place.take()
            && place.batch == at.entry
            && place.rows <= at.event
            // A reader that was waiting in a segment which retention removed starts afresh.
            && let Ok(entry @ Some(_)) = read(&mut place)
        {
            self.place = Some(place);
            return Ok(entry);
        }
        let mut place = ReadPoint::new(feed, feed.frame_of_batch(at.entry)?, at.entry)?;
        let entry = read(&mut place)?;
        self.place = entry.is_some().then_some(place);
        Ok(entry)
    }
}

impl ReadPoint {
    fn new(feed: &Feed, frame: u64, batch: u64) -> Result<Self, Error> {
        let log = feed.stored()?.log.reader(Seek::Frame(frame));
        let (payload, bytes_read, common, rows, seq, end) = Default::default();
        Ok(Self { log, payload, bytes_read, common, batch, rows, seq, end })
    }

    fn read_piece(
        &mut self,
        feed: &Feed,
        start_seq: u64,
        at: Cursor,
        most: Size,
    ) -> Result<Option<Entry>, Error> {
        let mut batch = Batch::default();
        let end = loop {
            if self.bytes_read == self.payload.len() && !self.next_frame(feed, at.entry)? {
                return Ok(None);
            }
            let mut rest = &self.payload[self.bytes_read..];
            let item = Item::take(&mut rest).ok_or_else(unreadable)?;
            if matches!(item, Item::Row { .. }) && batch.fills(most) {
                let Some(end) = self.look_up_end(feed)? else { return Ok(None) };
                break end;
            }
            self.bytes_read = self.payload.len() - rest.len();
            match (item, &self.common) {
                (Item::CommonFields(common), _) => self.common = Some(common),
                (Item::Row { key, row, .. }, Some(common)) => {
                    self.seq += 1;
                    if self.batch == at.entry && self.seq > start_seq && common.kind != Kind::Reset
                    {
                        self.rows += 1;
                        if self.rows > at.event {
                            batch.push(common, key, row)?;
                        }
                    }
                }
                (Item::End(stamp, forecast), _) => {
                    (self.batch, self.rows, self.end) = (self.batch + 1, 0, None);
                    if self.batch > at.entry {
                        break BatchEnd { stamp, forecast, seq: self.seq };
                    }
                }
                _ => return Err(unreadable()),
            }
        };
        let Batch { rows, results, .. } = batch;
        let after = end.seq.checked_sub(self.seq).and_then(|after| u32::try_from(after).ok());
        let piece = Piece { before: at.event, after: after.ok_or_else(unreadable)? };
        // A row's offset is its seq, so a reject names the result that it was.
        let first_offset = feed.seq(end.seq) + 1 - u64::from(piece.after) - results.len() as u64;
        let content = Content::Rows { rows: rows.finish(), results, forecast: end.forecast, piece };
        Ok(Some(Entry { stamp: end.stamp, first_offset, content }))
    }

    /// Reads only the frame in which the present batch ends.
    fn look_up_end(&mut self, feed: &Feed) -> Result<Option<BatchEnd>, Error> {
        if self.end.is_some() {
            return Ok(self.end);
        }
        let last = feed.first_frame_past(BatchPoint { batches: self.batch, is_inside: true })?;
        let Some(frame) = feed.stored()?.log.reader(Seek::Frame(last)).next_frame()? else {
            return Ok(None);
        };
        let mut batch = meta_of(&frame.header)?.start.batches;
        let (mut seq, mut rest) = (feed.base + frame.header.position.item, &frame.payload[..]);
        while self.end.is_none() {
            match Item::take(&mut rest).ok_or_else(unreadable)? {
                Item::End(stamp, forecast) if batch == self.batch => {
                    self.end = Some(BatchEnd { stamp, forecast, seq });
                }
                Item::End(..) => batch += 1,
                Item::Row { .. } | Item::Reject(_) => seq += 1,
                Item::CommonFields(_) => {}
            }
        }
        Ok(self.end)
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
pub(super) struct Batch {
    pub rows: EventsBuilder,
    pub results: Vec<RowHeader>,
    bytes: usize,
    scratch: Vec<u8>,
}

impl Batch {
    fn fills(&self, size: Size) -> bool {
        self.results.len() >= size.rows.max(1) || self.bytes >= size.bytes
    }

    /// Adds the row as an event, with the bounds of its window where it lacks them.
    pub fn push(&mut self, common: &CommonFields, key: &[u8], row: &[u8]) -> Result<(), Error> {
        if row.is_empty() {
            self.rows.push_erased(DEFAULT_PARTITION, Vec::new()).map_err(|_| unreadable())?;
            return self.push_header(common, &[]);
        }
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
        self.bytes += key.len() + row.len();
        self.push_header(common, key)
    }

    #[inline(always)]
    fn push_header(&mut self, common: &CommonFields, key: &[u8]) -> Result<(), Error> {
        let heading =
            Heading { kind: common.kind, window: common.window, is_final: common.is_final };
        let key = str::from_utf8(key).map_err(|_| unreadable())?.to_owned();
        let mark = KeyMark::of_result(heading, common.watermark, common.event_time);
        self.results.push(RowHeader {
            heading,
            key,
            prior_watermark: common.prior_watermark,
            mark,
        });
        Ok(())
    }
}
