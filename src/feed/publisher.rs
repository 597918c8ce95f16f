//! Takes what an engine gives and appends it to the query's feeds, each item once however often
//! it is replayed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::frame::{BatchPoint, CommonFields, Item, LAST_ROW, Meta};
use super::replay::{GivenEarly, RejectsReplay, ResultsReplay};
use super::stored::Row;
use super::write_behind::{Outgoing, WriteBehind};
use super::{FeedKind, Feeds, lost_frames, render};
use crate::base::Error;
use crate::base::spare_cores::SpareCores;
use crate::control::{FeedPosition, OlderItems};
use crate::engine::{Engine, Forecast, Kind, Reject, ResultRow, Sink, Stamp};
use crate::plan::Plan;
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
    /// Where the log ends, once what is being written behind is in it.
    stored: FeedPosition,
    /// After the last item that the engine gave. In a replay, after the last that the log agrees with.
    given: FeedPosition,
    bytes: Vec<u8>,
    starts_inside: bool,
    is_inside: bool,
    common: Option<CommonFields>,
    /// Where the tag of the open batch's latest row is.
    last_row: Option<usize>,
}

pub struct Publisher {
    feeds: Arc<Feeds>,
    query: u64,
    source_names: Vec<String>,
    results: Draft,
    rejects: Draft,
    /// Each is there until the engine has given again what its feed holds.
    results_replay: Option<Box<ResultsReplay>>,
    rejects_replay: Option<Box<RejectsReplay>>,
    given_early: GivenEarly,
    /// The length of the results' draft at the last end of a batch, and the position there.
    whole: Option<(usize, FeedPosition)>,
    scratch: Vec<u8>,
    pub spare_cores: Arc<SpareCores>,
    behind: Option<WriteBehind>,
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
        (given, given_early): (Positions, GivenEarly),
        now: ClockTime,
    ) -> Result<Self, Error> {
        let stored = feeds.end();
        let results = || ResultsReplay::new(&feeds.results, given.results).map(Box::new);
        let rejects = || RejectsReplay::new(&feeds.rejects, given.rejects).map(Box::new);
        Ok(Self {
            results_replay: (given.results < stored.results).then(results).transpose()?,
            rejects_replay: (given.rejects < stored.rejects).then(rejects).transpose()?,
            given_early,
            results: Draft { stored: stored.results, given: given.results, ..Draft::default() },
            rejects: Draft { stored: stored.rejects, given: given.rejects, ..Draft::default() },
            feeds,
            query,
            source_names,
            whole: None,
            scratch: Vec::new(),
            spare_cores: Arc::default(),
            behind: None,
            now,
            error: None,
        })
    }

    pub fn given(&self) -> Positions {
        Positions { results: self.results.given, rejects: self.rejects.given }
    }

    pub fn given_early(&self) -> &GivenEarly {
        &self.given_early
    }

    pub fn is_replaying(&self) -> bool {
        self.results_replay.is_some() || self.rejects_replay.is_some()
    }

    /// Whether a replay has departed from the feeds. Until it is finished, `given` does not say
    /// where the engine stands.
    pub fn has_departed(&self) -> bool {
        self.results_replay.as_ref().is_some_and(|replay| replay.position().is_none())
            || self.rejects_replay.as_ref().is_some_and(|replay| replay.position().is_none())
    }

    /// Whether the engine has gone past all stored results, so that what is missing can be appended.
    #[inline]
    pub fn can_amend(&self) -> bool {
        self.results_replay.as_ref().is_some_and(|replay| replay.is_past_the_feed())
    }

    /// How far the engine may go before the replay of results is ended, if that is known.
    pub fn replays_until(&self, older: Option<OlderItems>) -> Option<Stamp> {
        let older = older.filter(|older| self.results.stored.seq <= older.counts.results);
        self.results_replay.as_ref()?.until.or(older.map(|older| older.last_write))
    }

    /// Whether [`Self::amend`] would have to guess, and so must not be called.
    pub fn is_ambiguous(&mut self, plan: &Plan, engine: &Engine) -> Result<bool, Error> {
        self.check()?;
        self.results_replay.as_mut().map_or(Ok(false), |replay| replay.is_ambiguous(plan, engine))
    }

    /// Ends the replay of results, appends what they lack, and gives the number of those rows. The
    /// engine must be at rest, and have read all that the stored results came from.
    pub fn amend(&mut self, plan: &Plan, engine: &mut Engine) -> Result<usize, Error> {
        self.check()?;
        let Some(mut replay) = self.results_replay.take() else { return Ok(0) };
        let (amends, end) = replay.finish(&self.feeds.results, plan, engine)?;
        engine.space().check().map_err(crate::store::StoreError::State)?;
        (self.results.given, self.results.is_inside) = (self.results.stored, replay.is_inside);
        self.whole = None;
        amends.rows.iter().for_each(|row| self.put_row(row.borrowed()));
        if let Some(stamp) = end {
            self.put_end(stamp, engine.forecast());
        }
        self.given_early.add_all(amends.given_early);
        Ok(amends.rows.len())
    }

    /// Call once the engine has read all that the stored rejects came from.
    pub fn end_rejects_replay(&mut self) {
        self.rejects_replay = None;
        self.rejects.given = self.rejects.given.max(self.rejects.stored);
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
        let results = self.behind.as_ref().map_or(self.results.stored, |behind| behind.from);
        let stored = Positions { results, rejects: self.rejects.stored };
        if self.feeds.end().covers(stored) { Ok(()) } else { Err(lost_frames()) }
    }

    pub fn is_broken(&self) -> bool {
        self.error.is_some()
    }

    /// Whether it holds anything that a client can see. Ends of batches alone can wait.
    pub fn has_items(&self) -> bool {
        self.is_writing_behind()
            || [&self.results, &self.rejects].iter().any(|draft| draft.given.seq > draft.stored.seq)
    }

    pub fn is_writing_behind(&self) -> bool {
        self.behind.is_some()
    }

    pub fn is_flushed(&self) -> bool {
        self.results.bytes.is_empty() && !self.is_writing_behind()
    }

    /// Only between batches, since until then it is not known which row is the last.
    pub fn flush(&mut self) -> Result<(), Error> {
        self.write(FeedKind::Rejects);
        self.write(FeedKind::Results);
        self.check()
    }

    /// Gives back its thread, and the memory of large frames.
    pub fn shrink(&mut self) {
        self.catch_up();
        for bytes in [&mut self.results.bytes, &mut self.rejects.bytes, &mut self.scratch] {
            bytes.shrink_to(4 << 10);
        }
    }

    /// Publishes the batches that have ended, while another is under way or has failed.
    pub fn flush_whole_batches(&mut self) -> Result<(), Error> {
        self.write(FeedKind::Rejects);
        if let Some((length, position)) = self.whole {
            let draft = &mut self.results;
            let open = Draft {
                bytes: draft.bytes.split_off(length),
                starts_inside: false,
                last_row: draft.last_row.map(|tag| tag - length),
                ..*draft
            };
            (draft.given, draft.is_inside) = (position, false);
            self.write(FeedKind::Results);
            self.results = Draft { stored: self.results.stored, ..open };
        }
        self.check()
    }

    fn write(&mut self, kind: FeedKind) {
        if kind == FeedKind::Results {
            self.catch_up();
        }
        if let Some(frame) = self.take_frame(kind) {
            self.error = frame.append(&self.feeds, self.query).err();
            let mut bytes = frame.bytes;
            bytes.clear();
            self.draft(kind).bytes = bytes;
        }
    }

    /// For a full frame of results, after which more are likely.
    #[cold]
    fn write_behind(&mut self) {
        let (cores, feeds) = (&self.spare_cores, (&self.feeds, self.query));
        let start = || WriteBehind::start(cores, feeds, self.results.stored);
        let Some(mut behind) = self.behind.take().or_else(start) else {
            return self.write(FeedKind::Results);
        };
        if let Some(frame) = self.take_frame(FeedKind::Results) {
            self.error = behind.push(frame).err();
            self.results.bytes.reserve(FRAME_BYTES + FRAME_BYTES / 8);
        }
        self.behind = Some(behind);
    }

    fn catch_up(&mut self) {
        if let Some(Err(error)) = self.behind.take().map(|mut behind| behind.finish()) {
            self.error.get_or_insert(error);
        }
    }

    fn draft(&mut self, kind: FeedKind) -> &mut Draft {
        match kind {
            FeedKind::Results => &mut self.results,
            FeedKind::Rejects => &mut self.rejects,
        }
    }

    /// Begins the next frame. `None` if this one is not to be written.
    fn take_frame(&mut self, kind: FeedKind) -> Option<Outgoing> {
        self.whole.take_if(|_| kind == FeedKind::Results);
        let (now, is_broken) = (self.now, self.is_broken());
        let draft = self.draft(kind);
        (draft.common, draft.last_row) = (None, None);
        if draft.bytes.is_empty() || is_broken {
            draft.bytes.clear();
            return None;
        }
        let (from, to) = (std::mem::replace(&mut draft.stored, draft.given), draft.given);
        let meta = Meta {
            start: BatchPoint { batches: from.batches, is_inside: draft.starts_inside },
            end: BatchPoint { batches: to.batches, is_inside: draft.is_inside },
        };
        Some(Outgoing { kind, from, to, meta, bytes: std::mem::take(&mut draft.bytes), now })
    }

    fn close_batch(&mut self) {
        if let Some(tag) = self.results.last_row.take() {
            self.results.bytes[tag] = LAST_ROW;
        }
        // The next batch has a header of its own, so that a frame can end here.
        (self.results.is_inside, self.results.common) = (false, None);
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

/// Appending.
impl Publisher {
    #[inline]
    fn put_row(&mut self, Row { common, key, row }: Row) {
        if self.results.bytes.len() >= FRAME_BYTES {
            self.write_behind();
        }
        let draft = &mut self.results;
        draft.begin_item();
        draft.is_inside = true;
        draft.given.seq += 1;
        if draft.common != Some(common) {
            Item::CommonFields(common).put(&mut draft.bytes);
            draft.common = Some(common);
        }
        draft.last_row = Some(draft.bytes.len());
        Item::Row { key, row, is_last: false }.put(&mut draft.bytes);
    }

    fn put_end(&mut self, stamp: Stamp, forecast: Forecast) {
        self.results.begin_item();
        self.close_batch();
        self.results.given.batches += 1;
        Item::End(stamp, forecast).put(&mut self.results.bytes);
        self.note_whole();
        if self.results.bytes.len() >= FRAME_BYTES {
            self.write_behind();
        }
    }

    /// Hands an item to the replay of results, and says whether there is one.
    #[inline]
    fn replay(&mut self, give: impl FnOnce(&mut ResultsReplay) -> Result<(), Error>) -> bool {
        let Some(replay) = &mut self.results_replay else { return false };
        if self.error.is_none() {
            self.error = give(replay).err();
        }
        self.results.given = replay.position().unwrap_or(self.results.given);
        self.results.is_inside = replay.is_inside;
        self.results_replay.take_if(|replay| replay.is_over());
        true
    }

    /// Whether the log holds the reject that is in `scratch`.
    fn replay_reject(&mut self, reject: &Reject<'_>) -> bool {
        let Some(replay) = &mut self.rejects_replay else { return false };
        let stream = self.source_names.get(reject.source).map_or("", String::as_str);
        let is_stored = replay.is_stored(reject, stream, &self.scratch).unwrap_or_else(|error| {
            self.error.get_or_insert(error);
            true
        });
        let draft = &mut self.rejects;
        draft.given = replay.position().unwrap_or(draft.given.max(draft.stored));
        self.rejects_replay.take_if(|replay| replay.is_over());
        is_stored
    }
}

impl Sink for Publisher {
    fn result(&mut self, result: &ResultRow<'_>) {
        let row = Row::of(result);
        let is_stored = !self.given_early.is_empty() && self.given_early.covers(row)
            || self.replay(|replay| replay.row(row));
        if !is_stored {
            self.put_row(row);
        }
    }

    fn reject(&mut self, reject: &Reject<'_>) {
        let stream = self.source_names.get(reject.source).map_or("", String::as_str);
        self.scratch.clear();
        render::write_reject(reject, stream, &mut self.scratch);
        if self.replay_reject(reject) {
            return;
        }
        self.rejects.given.seq += 1;
        Item::Reject(&self.scratch).put(&mut self.rejects.bytes);
        if self.rejects.bytes.len() >= FRAME_BYTES {
            self.write(FeedKind::Rejects);
        }
    }

    fn end_batch(&mut self, stamp: Stamp, forecast: Forecast) {
        self.given_early.forget_at(forecast.at(stamp.time));
        if !self.replay(|replay| replay.end_batch(stamp, forecast)) {
            self.put_end(stamp, forecast);
        }
    }

    fn results_given(&self) -> Option<u64> {
        Some(self.results.given.seq)
    }

    /// The next [`Self::check`] finds any failure.
    fn flush_results(&mut self) {
        drop(self.flush());
    }
}
