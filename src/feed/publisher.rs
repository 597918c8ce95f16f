//! Takes what an engine gives and appends it to the query's feeds, each item once however often
//! it is replayed.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::draft::{Draft, Outgoing, Piece, Point};
use super::replay::{GivenEarly, RejectsReplay, ResultsReplay};
use super::stored::Row;
use super::{FeedKind, Feeds, lost_frames, render};
use crate::base::Error;
use crate::base::crew::{Crew, Jobs};
use crate::control::{FeedPosition, OlderItems};
use crate::engine::{Engine, Forecast, Kind, Reject, ResultRow, ResultRows, Sink, Stamp};
use crate::plan::Plan;
use crate::time::{ClockTime, Watermark};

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

pub struct Publisher {
    feeds: Arc<Feeds>,
    query: u64,
    source_names: Vec<String>,
    /// Each ends after the last item that the engine gave. In a replay, after the last that the log agrees with.
    results: Draft,
    rejects: Draft,
    /// Full frames of results, which the crew encodes while the engine gives the next.
    behind: Jobs<Result<Outgoing, Error>>,
    /// Where the logs end.
    stored: Positions,
    /// Each is there until the engine has given again what its feed holds.
    results_replay: Option<Box<ResultsReplay>>,
    rejects_replay: Option<Box<RejectsReplay>>,
    given_early: GivenEarly,
    /// All that the engine gives up to this horizon is dropped, since the feeds have had it.
    muted_until: Option<Stamp>,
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
        crew: Arc<Crew>,
    ) -> Result<Self, Error> {
        let stored = feeds.end();
        let results = || ResultsReplay::new(&feeds.results, given.results).map(Box::new);
        let rejects = || RejectsReplay::new(&feeds.rejects, given.rejects).map(Box::new);
        Ok(Self {
            results_replay: (given.results < stored.results).then(results).transpose()?,
            rejects_replay: (given.rejects < stored.rejects).then(rejects).transpose()?,
            given_early,
            muted_until: None,
            results: Draft::after(given.results),
            rejects: Draft::after(given.rejects),
            behind: Jobs::new(crew),
            stored,
            feeds,
            query,
            source_names,
            now,
            error: None,
        })
    }

    /// For a query whose input or results an erasure has changed.
    pub fn follow_erasure(&mut self, muted_until: Option<Stamp>) {
        self.results_replay.iter_mut().for_each(|replay| replay.follows_erasure = true);
        self.muted_until = muted_until;
    }

    pub fn is_muted(&self) -> bool {
        self.muted_until.is_some()
    }

    /// Tells whether it was muted.
    pub fn unmute(&mut self) -> bool {
        self.muted_until.take().is_some()
    }

    pub fn given(&self) -> Positions {
        Positions { results: self.results.end.position, rejects: self.rejects.end.position }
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
        self.is_muted()
            || self.results_replay.as_ref().is_some_and(|replay| replay.position().is_none())
            || self.rejects_replay.as_ref().is_some_and(|replay| replay.position().is_none())
    }

    /// Whether the engine has gone past all stored results, so that what is missing can be appended.
    #[inline]
    pub fn can_amend(&self) -> bool {
        self.results_replay.as_ref().is_some_and(|replay| replay.is_past_the_feed())
    }

    /// How far the engine may go before the replay of results is ended, if that is known.
    pub fn replays_until(&self, older: Option<OlderItems>) -> Option<Stamp> {
        let older = older.filter(|older| self.stored.results.seq <= older.counts.results);
        let stored = || self.results_replay.as_ref()?.until.or(older.map(|older| older.last_write));
        self.muted_until.or_else(stored)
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
        self.results.end = Point { position: self.stored.results, is_inside: replay.is_inside };
        amends.rows.iter().for_each(|row| self.put_rows(row.borrowed().into()));
        if let Some(stamp) = end {
            self.put_end(stamp, engine.forecast());
        }
        self.given_early.add_all(amends.given_early);
        Ok(amends.rows.len())
    }

    /// Call once the engine has read all that the stored rejects came from.
    pub fn end_rejects_replay(&mut self) {
        self.rejects_replay = None;
        self.rejects.end.position = self.rejects.end.position.max(self.stored.rejects);
    }

    /// Tells consumers to drop what an earlier query of this name gave.
    pub fn reset(&mut self, processing_time: ClockTime) {
        self.result(&reset_row(processing_time));
        self.results.end.is_inside = false;
        if !self.results.is_empty() {
            self.results.push(Piece::Close);
        }
    }

    /// Fails if a write failed, here or in another thread's sync of the same logs.
    pub fn check(&self) -> Result<(), Error> {
        self.error.clone().map_or(Ok(()), Err)?;
        if self.feeds.end().covers(self.stored) { Ok(()) } else { Err(lost_frames()) }
    }

    pub fn is_broken(&self) -> bool {
        self.error.is_some()
    }

    /// Whether it holds anything that a client can see. Ends of batches alone can wait.
    pub fn has_items(&self) -> bool {
        let (given, stored) = (self.given(), self.stored);
        self.is_writing_behind()
            || given.results.seq > stored.results.seq
            || given.rejects.seq > stored.rejects.seq
    }

    pub fn is_writing_behind(&self) -> bool {
        !self.behind.is_empty()
    }

    pub fn is_flushed(&self) -> bool {
        self.results.is_empty() && !self.is_writing_behind()
    }

    /// Only between batches, since until then it is not known which row is the last.
    pub fn flush(&mut self) -> Result<(), Error> {
        let results = self.results.take();
        self.write_all(results)
    }

    /// Publishes the batches that have ended, while another is under way or has failed.
    pub fn flush_whole_batches(&mut self) -> Result<(), Error> {
        let results = self.results.take_whole_batches();
        self.write_all(results)
    }

    /// Appends the frames that are with the crew.
    pub fn catch_up(&mut self) {
        while let Some(frame) = self.behind.pop() {
            self.append(FeedKind::Results, frame);
        }
    }

    fn write_all(&mut self, results: Draft) -> Result<(), Error> {
        self.write_rejects();
        let last = (!results.is_empty()).then(|| results.encode());
        self.catch_up();
        last.into_iter().for_each(|frame| self.append(FeedKind::Results, frame));
        self.check()
    }

    fn write_rejects(&mut self) {
        if !self.rejects.is_empty() {
            let frame = self.rejects.take().encode();
            self.append(FeedKind::Rejects, frame);
        }
    }

    fn write_behind_if_full(&mut self) {
        if self.results.is_full() {
            let draft = self.results.take();
            self.behind.push(|| draft.encode());
            let next = |it: &mut Jobs<_>| if it.is_full() { it.pop() } else { it.pop_if_done() };
            while let Some(frame) = next(&mut self.behind) {
                self.append(FeedKind::Results, frame);
            }
        }
    }

    fn append(&mut self, kind: FeedKind, frame: Result<Outgoing, Error>) {
        if self.is_broken() {
            return;
        }
        let owner = self.feeds.owner();
        let appended = frame.and_then(|frame| match *owner == Some(self.query) {
            true => self.feeds.get(kind).append(&frame, self.now).map(|()| frame.to),
            false => Err(Error::Internal("the query is being replaced or deleted".to_owned())),
        });
        match (appended, kind) {
            (Ok(end), FeedKind::Results) => self.stored.results = end,
            (Ok(end), FeedKind::Rejects) => self.stored.rejects = end,
            (Err(error), _) => self.error = Some(error),
        }
    }
}

/// Appending.
impl Publisher {
    /// A frame never ends after them, since they may be the last of their batch.
    fn put_rows(&mut self, rows: Piece) {
        self.write_behind_if_full();
        self.results.push(rows);
    }

    fn put_end(&mut self, stamp: Stamp, forecast: Forecast) {
        self.results.push(Piece::End(stamp, forecast));
        self.write_behind_if_full();
    }

    /// Hands an item to the replay of results, and says whether there is one.
    #[inline]
    fn replay(&mut self, give: impl FnOnce(&mut ResultsReplay) -> Result<(), Error>) -> bool {
        let Some(replay) = &mut self.results_replay else { return false };
        if self.error.is_none() {
            self.error = give(replay).err();
        }
        let position = replay.position().unwrap_or(self.results.end.position);
        self.results.end = Point { position, is_inside: replay.is_inside };
        self.results_replay.take_if(|replay| replay.is_over());
        true
    }

    /// Whether the log holds the reject.
    fn replay_reject(&mut self, reject: &Reject<'_>, json: &[u8]) -> bool {
        let Some(replay) = &mut self.rejects_replay else { return false };
        let stream = self.source_names.get(reject.source).map_or("", String::as_str);
        let is_stored = replay.is_stored(reject, stream, json).unwrap_or_else(|error| {
            self.error.get_or_insert(error);
            true
        });
        let given = &mut self.rejects.end.position;
        *given = replay.position().unwrap_or((*given).max(self.stored.rejects));
        self.rejects_replay.take_if(|replay| replay.is_over());
        is_stored
    }
}

impl Sink for Publisher {
    fn result(&mut self, result: &ResultRow<'_>) {
        let row = Row::of(result);
        let is_stored = self.is_muted()
            || !self.given_early.is_empty() && self.given_early.covers(row)
            || self.replay(|replay| replay.row(row));
        if !is_stored {
            self.put_rows(row.into());
        }
    }

    fn results(&mut self, results: ResultRows) {
        if self.is_muted() {
            drop(results);
        } else if self.results_replay.is_none() && self.given_early.is_empty() {
            self.put_rows(Piece::Rows(results));
        } else {
            results.for_each(|result| self.result(result));
        }
    }

    fn reject(&mut self, reject: &Reject<'_>) {
        let stream = self.source_names.get(reject.source).map_or("", String::as_str);
        let mut json = Vec::with_capacity(reject.event.len() + reject.detail.len() + 256);
        render::write_reject(reject, stream, &mut json);
        if !self.is_muted() && !self.replay_reject(reject, &json) {
            self.rejects.push(Piece::Reject(json));
        }
        if self.rejects.is_full() {
            self.write_rejects();
        }
    }

    fn end_batch(&mut self, stamp: Stamp, forecast: Forecast) {
        self.given_early.forget_at(forecast.at(stamp.time));
        if !self.is_muted() && !self.replay(|replay| replay.end_batch(stamp, forecast)) {
            self.put_end(stamp, forecast);
        }
    }

    fn results_given(&self) -> Option<u64> {
        Some(self.given().results.seq)
    }

    /// The next [`Self::check`] finds any failure.
    fn flush_results(&mut self) {
        drop(self.flush());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::crew::tests::with_crew;
    use crate::control::{FeedsRecord, Seqs};
    use crate::plan::Retention;
    use crate::store::Seek;
    use crate::store::fake::FakeDisk;
    use crate::time::Timestamp;

    const NOW: ClockTime = ClockTime(Timestamp::from_millis(0));

    fn publisher(disk: &FakeDisk, crew: Arc<Crew>) -> (Publisher, Arc<Feeds>) {
        let record = FeedsRecord {
            log: 1,
            before_log: Seqs::default(),
            results_start: FeedPosition::default(),
            rejects_start: FeedPosition::default(),
            starts_with_reset: false,
            jumps: Vec::new(),
        };
        let feeds = Arc::new(Feeds::open(&disk.open().unwrap(), &record, Retention::default()));
        feeds.set_owner(Some(1));
        let publisher =
            Publisher::new(Arc::clone(&feeds), 1, vec![], Default::default(), NOW, crew);
        (publisher.unwrap(), feeds)
    }

    /// Seven rows make a frame.
    fn give(publisher: &mut Publisher, rows: u8) {
        for number in 0..rows {
            let row = [number; 10_000];
            publisher.result(&ResultRow { kind: Kind::OnTime, row: Some(&row), ..reset_row(NOW) });
            if number % 35 == 0 {
                publisher.end_batch(Stamp::of_timer(NOW), Forecast::UNKNOWN);
            }
        }
    }

    #[test]
    fn the_log_is_the_same_with_and_without_a_crew() {
        let [alone, helped] = [0, 3].map(|size| {
            with_crew(size, |crew| {
                let (mut publisher, feeds) = publisher(&FakeDisk::new(0), crew);
                for rows in [75, 250] {
                    give(&mut publisher, rows);
                    publisher.check().and_then(|()| publisher.flush_whole_batches()).unwrap();
                }
                publisher.flush().unwrap();
                assert_eq!((feeds.end().results.seq, publisher.is_flushed()), (325, true));
                let mut reader = feeds.results.stored().unwrap().log.reader(Seek::Start);
                Vec::from_iter(std::iter::from_fn(|| reader.next_frame().unwrap()))
            })
        });
        assert!(alone == helped);
    }

    #[test]
    fn a_write_that_fails_midway_is_reported_and_none_follows_it() {
        let disk = FakeDisk::new(0);
        let (mut publisher, feeds) = publisher(&disk, Arc::default());
        give(&mut publisher, 15);
        publisher.flush().unwrap();
        disk.set_free_bytes(Some(0));
        give(&mut publisher, 250);
        publisher.catch_up();
        disk.set_free_bytes(None);
        give(&mut publisher, 15);
        assert!(publisher.flush().is_err());
        assert_eq!(feeds.end().results.seq, 15);
    }
}
