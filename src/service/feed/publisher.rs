//! Takes what an engine gives and appends it to the query's feeds, each item once however often
//! it is replayed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::frame::{BatchPoint, Item, LAST_ROW, Meta, Run};
use super::{FeedKind, Feeds, lost_frames, render};
use crate::engine::{Course, Kind, Reject, ResultRow, Sink, Stamp};
use crate::service::Error;
use crate::service::control::FeedPosition;
use crate::time::{ClockTime, Watermark};

const FRAME_BYTES: usize = 96 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Positions {
    pub results: FeedPosition,
    pub rejects: FeedPosition,
}

impl Positions {
    pub fn covers(self, other: Self) -> bool {
        self.results >= other.results && self.rejects >= other.rejects
    }
}

pub fn reset_row(processing_time: ClockTime) -> ResultRow<'static> {
    ResultRow {
        kind: Kind::Reset,
        window: None,
        key: None,
        row: None,
        is_final: false,
        watermark: Watermark::Unknown,
        processing_time,
        event_time: None,
        prior_watermark: Watermark::Unknown,
    }
}

/// The next frame of one feed.
#[derive(Default)]
struct Draft {
    /// Where the log ends. Items up to here are replays.
    stored: FeedPosition,
    /// After the last item that the engine gave.
    given: FeedPosition,
    bytes: Vec<u8>,
    starts_inside: bool,
    is_inside: bool,
    run: Option<Run>,
    /// Where the tag of the open batch's latest row is.
    last_row: Option<usize>,
}

pub struct Publisher {
    feeds: Arc<Feeds>,
    query: u64,
    source_names: Vec<String>,
    results: Draft,
    rejects: Draft,
    /// The length of the results' draft at the last end of a batch, and the position there.
    whole: Option<(usize, FeedPosition)>,
    scratch: Vec<u8>,
    /// What frames are stamped with, for retention.
    pub now: ClockTime,
    /// After an error nothing more is written.
    error: Option<Error>,
}

impl Publisher {
    /// For an engine that has given everything before `given`.
    pub fn new(
        feeds: Arc<Feeds>,
        query: u64,
        source_names: Vec<String>,
        given: Positions,
        now: ClockTime,
    ) -> Self {
        let stored = feeds.end();
        Self {
            results: Draft { stored: stored.results, given: given.results, ..Draft::default() },
            rejects: Draft { stored: stored.rejects, given: given.rejects, ..Draft::default() },
            feeds,
            query,
            source_names,
            whole: None,
            scratch: Vec::new(),
            now,
            error: None,
        }
    }

    pub fn given(&self) -> Positions {
        Positions { results: self.results.given, rejects: self.rejects.given }
    }

    /// Tells consumers to drop what an earlier query of this name gave.
    pub fn reset(&mut self, processing_time: ClockTime) {
        self.result(&reset_row(processing_time));
        self.close_batch();
        self.note_whole();
    }

    /// Fails if a write failed, here or in another thread's sync of the same logs.
    pub fn check(&self) -> Result<(), Error> {
        self.error.clone().map_or(Ok(()), Err)?;
        let stored = Positions { results: self.results.stored, rejects: self.rejects.stored };
        if self.feeds.end().covers(stored) { Ok(()) } else { Err(lost_frames()) }
    }

    pub fn is_broken(&self) -> bool {
        self.error.is_some()
    }

    /// Whether it holds anything that a client can see. Ends of batches alone can wait.
    pub fn has_items(&self) -> bool {
        [&self.results, &self.rejects].iter().any(|draft| draft.given.seq > draft.stored.seq)
    }

    pub fn is_flushed(&self) -> bool {
        self.results.bytes.is_empty()
    }

    /// Only between batches, since until then it is not known which row is the last.
    pub fn flush(&mut self) -> Result<(), Error> {
        self.write(FeedKind::Rejects);
        self.write(FeedKind::Results);
        self.check()
    }

    /// Gives back the memory of large frames.
    pub fn shrink(&mut self) {
        for bytes in [&mut self.results.bytes, &mut self.rejects.bytes, &mut self.scratch] {
            bytes.shrink_to(4 << 10);
        }
    }

    /// Publishes the batches that ended before the engine failed.
    pub fn salvage(mut self) {
        self.write(FeedKind::Rejects);
        if let Some((length, position)) = self.whole {
            self.results.bytes.truncate(length);
            (self.results.given, self.results.is_inside) = (position, false);
            self.write(FeedKind::Results);
        }
    }

    fn write(&mut self, kind: FeedKind) {
        let draft = match kind {
            FeedKind::Results => {
                self.whole = None;
                &mut self.results
            }
            FeedKind::Rejects => &mut self.rejects,
        };
        if !draft.bytes.is_empty() && self.error.is_none() {
            let meta = Meta {
                start: BatchPoint { batches: draft.stored.batches, is_inside: draft.starts_inside },
                end: BatchPoint { batches: draft.given.batches, is_inside: draft.is_inside },
            };
            let owner = self.feeds.owner();
            let written = if *owner == Some(self.query) {
                self.feeds.get(kind).append(draft.stored, draft.given, meta, &draft.bytes, self.now)
            } else {
                Err(Error::Internal("the query was replaced or deleted".to_owned()))
            };
            self.error = written.err();
            draft.stored = draft.given;
        }
        draft.bytes.clear();
        (draft.run, draft.last_row) = (None, None);
    }

    fn close_batch(&mut self) {
        if let Some(tag) = self.results.last_row.take() {
            self.results.bytes[tag] = LAST_ROW;
        }
        self.results.is_inside = false;
    }

    fn note_whole(&mut self) {
        self.whole = Some((self.results.bytes.len(), self.results.given));
    }
}

impl Draft {
    /// Call before each item, while `is_inside` still speaks of the point before it.
    #[inline]
    fn begin_item(&mut self) {
        if self.bytes.is_empty() {
            self.starts_inside = self.is_inside;
        }
    }
}

impl Sink for Publisher {
    fn result(&mut self, result: &ResultRow<'_>) {
        if self.results.bytes.len() >= FRAME_BYTES {
            self.write(FeedKind::Results);
        }
        let draft = &mut self.results;
        draft.begin_item();
        draft.is_inside = true;
        draft.given.seq += 1;
        if draft.given <= draft.stored {
            return;
        }
        let run = Run::of(result);
        if draft.run != Some(run) {
            Item::Run(run).put(&mut draft.bytes);
            draft.run = Some(run);
        }
        draft.last_row = Some(draft.bytes.len());
        let (key, row) = (result.key.unwrap_or_default(), result.row.unwrap_or_default());
        Item::Row { key, row, is_last: false }.put(&mut draft.bytes);
    }

    fn reject(&mut self, reject: &Reject<'_>) {
        let draft = &mut self.rejects;
        draft.given.seq += 1;
        if draft.given <= draft.stored {
            return;
        }
        let stream = self.source_names.get(reject.source).map_or("", String::as_str);
        self.scratch.clear();
        render::write_reject(reject, stream, &mut self.scratch);
        Item::Reject(&self.scratch).put(&mut draft.bytes);
        if draft.bytes.len() >= FRAME_BYTES {
            self.write(FeedKind::Rejects);
        }
    }

    fn end_batch(&mut self, stamp: Stamp, course: Course) {
        self.results.begin_item();
        self.close_batch();
        let draft = &mut self.results;
        draft.given.batches += 1;
        if draft.given > draft.stored {
            Item::End(stamp, course).put(&mut draft.bytes);
            self.note_whole();
        }
        if self.results.bytes.len() >= FRAME_BYTES {
            self.write(FeedKind::Results);
        }
    }
}
