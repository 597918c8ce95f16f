//! One life of a query's engine: from a restore until it fails or the server stops.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::inputs::{Inputs, Reach};
use super::pace::Pace;
use crate::base::Error;
use crate::engine::{Cursor, Engine, Progress, Stamp};
use crate::feed::{GivenEarly, Positions, Publisher};
use crate::runtime::Runtime;
use crate::runtime::checkpoint::{self, CheckpointRecord, Header, ReplayState, Snapshot, Task};
use crate::runtime::progress::Recorder;
use crate::runtime::query::{Orders, Query, Source};
use crate::runtime::table::TableView;

/// A turn ends after this long or this many steps, so that a backfill shows its progress and hears
/// of a pause.
const TURN: Duration = Duration::from_millis(20);
const STEPS_PER_TURN: usize = 4096;

/// Why a run ends early.
pub enum Stop {
    /// It would end the same way again.
    Failure(String),
    /// Its results could not be written or its checkpoint read, which may pass.
    Storage(Error),
}

impl Stop {
    pub fn cause(self) -> String {
        match self {
            Self::Failure(cause) => cause,
            Self::Storage(error) => error.to_string(),
        }
    }
}

pub struct Run {
    pub engine: Engine,
    pub inputs: Inputs,
    pub publisher: Publisher,
    pub recorder: Recorder,
    /// The latest horizon that the engine was given.
    horizon: Option<Stamp>,
    pub reached: Option<Stamp>,
    pub is_finished: bool,
    /// The pause at which it has come to a halt.
    pub halted: Option<Stamp>,
    /// What the latest checkpoint holds, or the empty engine.
    saved: Option<Landmark>,
    /// The query's count of checkpoint attempts once the one under way has ended.
    awaited_attempts: u64,
    pace: Pace,
}

/// All that tells whether a checkpoint would be of use.
#[derive(PartialEq)]
struct Landmark {
    cursors: Vec<Cursor>,
    commands_done: usize,
    given: Positions,
    is_finished: bool,
    halted: Option<Stamp>,
}

impl Run {
    /// From the newest checkpoint that is sound, or else from the start of the query's input.
    pub fn restore(runtime: &Runtime, query: &Query) -> Result<Self, Stop> {
        let plan = &query.checked.as_ref().map_err(|cause| Stop::Failure(cause.clone()))?.plan;
        for feed in query.feeds.both() {
            feed.stored().map_err(|error| Stop::Failure(error.to_string()))?;
        }
        let (record, limit) = (query.record(), runtime.limits.max_state_bytes);
        let is_new =
            record.created > runtime.timeline.opened_at && query.saves.borrow().attempts == 0;
        let mut unreadable = None;
        let restored = checkpoint::load(runtime, query.id)
            .take(if is_new { 0 } else { usize::MAX })
            .filter_map(|loaded| loaded.map_err(|error| unreadable = Some(error)).ok())
            .filter(|(header, _)| query.feeds.end().covers(header.given))
            .find_map(|(header, parts)| {
                let engine = Engine::restore(Arc::clone(plan), &parts, limit)
                    .inspect_err(|error| tracing::warn!(%error, "a checkpoint cannot be restored"));
                Some((engine.ok()?, header))
            });
        let Some((engine, header)) = restored else {
            if let Some(error) = unreadable.filter(|_| !query.can_replay_from_start()) {
                return Err(Stop::Storage(error.into()));
            }
            let starts: Vec<Cursor> = record.sources.iter().map(|source| source.start).collect();
            let engine = Engine::new(Arc::clone(plan), &starts, limit);
            let feeds = &record.feeds;
            let given = Positions { results: feeds.results_start, rejects: feeds.rejects_start };
            let mut run = Self::new(runtime, query, engine, (given, GivenEarly::default()))?;
            if feeds.starts_with_reset {
                run.publisher.reset(record.created.time);
            }
            run.saved = Some(run.landmark());
            return Ok(run);
        };
        query.saves.send_modify(|saves| saves.adopt(&header));
        let mut run = Self {
            horizon: header.horizon,
            reached: header.reached,
            is_finished: header.is_finished,
            halted: header.paused,
            ..Self::new(runtime, query, engine, (header.given, header.replay.given_early))?
        };
        run.saved = Some(run.landmark());
        Ok(run)
    }

    fn new(
        runtime: &Runtime,
        query: &Query,
        mut engine: Engine,
        given: (Positions, GivenEarly),
    ) -> Result<Self, Stop> {
        if let Some(withheld) = query.record().withheld {
            engine.withhold_windows(withheld.started_by, withheld.ended_by);
        }
        let names = query.sources.iter().map(Source::label).collect();
        let now = runtime.timeline.now();
        let publisher = Publisher::new(Arc::clone(&query.feeds), query.id, names, given, now);
        let publisher = publisher.map_err(Stop::Storage)?;
        Ok(Self {
            recorder: Recorder::new(&engine, publisher.given().results.seq),
            engine,
            inputs: Inputs::new(runtime, &query.sources),
            publisher,
            horizon: None,
            reached: None,
            is_finished: false,
            halted: None,
            saved: None,
            awaited_attempts: 0,
            pace: Pace::new(runtime.timeline.uptime()),
        })
    }

    /// Steps the engine for one turn, and says whether it has done all that `reach` allows.
    pub fn work(
        &mut self,
        runtime: &Runtime,
        query: &Query,
        orders: &Orders,
        reach: Reach,
    ) -> Result<bool, Stop> {
        // After a restart, a query that this one reads may not yet be back where it was.
        let is_early = reach.horizon < self.horizon;
        let Some(horizon) = reach.horizon.filter(|_| !self.is_finished && !is_early) else {
            return Ok(true);
        };
        self.horizon = Some(horizon);
        self.publisher.now = runtime.timeline.now();
        let begun = runtime.timeline.uptime();
        let (mut progress, mut uptime) = (Progress::Working, begun);
        for _ in 0..STEPS_PER_TURN {
            let inputs = &mut self.recorder.timed(&mut self.inputs);
            let stepped = self.engine.step(inputs, &orders.commands, horizon, &mut self.publisher);
            progress = stepped.map_err(|failure| match self.inputs.has_met_lost_results {
                true => Stop::Storage(Error::ResultsLost),
                false => Stop::Failure(failure.to_string()),
            })?;
            if self.publisher.can_amend() && self.engine.is_at_rest() {
                self.amend(query)?;
            }
            let before = std::mem::replace(&mut uptime, runtime.timeline.uptime());
            self.recorder.after_step(query, &mut self.engine, &self.publisher, before..uptime);
            if !matches!(progress, Progress::Working)
                || self.publisher.is_broken()
                || uptime >= begun + TURN
            {
                break;
            }
        }
        self.pace.work += uptime.saturating_sub(begun);
        self.publisher.check().map_err(Stop::Storage)?;
        if matches!(progress, Progress::Working) {
            return Ok(false);
        }
        self.is_finished = matches!(progress, Progress::Finished);
        self.reached = Some(horizon);
        Ok(true)
    }

    /// Call once the engine has read all that the feeds' items came from.
    pub fn end_replay(&mut self, query: &Query) -> Result<(), Stop> {
        if self.publisher.is_replaying() {
            self.amend(query)?;
            self.publisher.end_rejects_replay();
        }
        Ok(())
    }

    fn amend(&mut self, query: &Query) -> Result<(), Stop> {
        let plan = &query.checked().map_err(|error| Stop::Failure(error.to_string()))?.plan;
        let results = self.publisher.amend(plan, &mut self.engine).map_err(Stop::Storage)?;
        if results > 0 {
            let query = &query.name;
            tracing::info!(query, results, "a replay has appended results that were missing");
        }
        Ok(())
    }

    pub fn needs(&self, sources: usize) -> Vec<u64> {
        let need =
            |source| if self.is_finished { u64::MAX } else { self.engine.oldest_needed(source) };
        (0..sources).map(need).collect()
    }

    pub fn answer_inspections(&self, query: &Query) {
        for request in query.inspections.take().unwrap_or_default() {
            let mut inspection = self.engine.inspect(request.partitions);
            inspection.held_since = request.asks_held.then(|| self.engine.held_since()).flatten();
            drop(request.reply.send(inspection));
        }
    }

    pub fn answer_table_requests(&mut self, query: &Query) {
        for request in query.table_requests.take().unwrap_or_default() {
            drop(request.reply.send(Ok(self.table(query, request.limit))));
        }
    }

    /// With the seq that it is as of.
    pub fn table(&mut self, query: &Query, limit: usize) -> (u64, TableView) {
        let seq = query.feeds.results.seq(self.publisher.given().results.seq);
        (seq, TableView::of(&mut self.engine, limit))
    }

    /// Takes a checkpoint if one is due. Otherwise says how long until one is, if ever.
    pub fn checkpoint_if_due(
        &mut self,
        runtime: &Runtime,
        query: &Arc<Query>,
    ) -> Result<Option<Duration>, Stop> {
        let (cost, failed) = {
            let saves = query.saves.borrow();
            if saves.attempts < self.awaited_attempts {
                return Ok(None);
            }
            (saves.last_cost, saves.last_failed)
        };
        let is_wanted = query.wants_checkpoint.load(Ordering::SeqCst);
        if !is_wanted && !failed && !self.has_changed() {
            return Ok(None);
        }
        let is_last = self.is_finished || self.halted.is_some();
        let wait = self.pace.wait(runtime.timeline.uptime(), cost, failed, is_wanted || is_last);
        if wait.is_zero() || (is_last && !failed) {
            return self.checkpoint(runtime, query).map(|()| None);
        }
        Ok(Some(wait))
    }

    /// Whether the engine's state and its place in the feeds go together.
    pub fn can_be_saved(&self) -> bool {
        self.engine.is_at_rest() && !self.publisher.has_departed()
    }

    pub fn has_changed(&self) -> bool {
        self.saved.as_ref() != Some(&self.landmark())
    }

    pub fn checkpoint(&mut self, runtime: &Runtime, query: &Arc<Query>) -> Result<(), Stop> {
        let (begun, now) = (runtime.timeline.uptime(), runtime.timeline.now());
        query.wants_checkpoint.store(false, Ordering::SeqCst);
        self.publisher.flush().map_err(Stop::Storage)?;
        let (landmark, parts) = (self.landmark(), self.engine.snapshot());
        let record = CheckpointRecord {
            id: 0,
            begun: now,
            committed: now,
            watermark: self.engine.watermark().timestamp(),
            bytes: parts.iter().map(|part| part.len() as u64).sum(),
            seq: query.feeds.results.seq(landmark.given.results.seq),
            offsets: self.inputs.offsets(&landmark.cursors),
        };
        let given_early = self.publisher.given_early().clone();
        let header = Header {
            given: landmark.given,
            horizon: self.horizon,
            reached: self.reached,
            is_finished: self.is_finished,
            paused: self.halted,
            needs: self.needs(query.sources.len()),
            earlier_needs: Vec::new(),
            records: Vec::new(),
            replay: ReplayState {
                is_exact: !self.publisher.is_replaying() && given_early.is_empty(),
                given_early,
            },
        };
        self.saved = Some(landmark);
        self.pace = Pace::new(begun);
        self.awaited_attempts = query.saves.borrow().attempts + 1;
        let snapshot = Snapshot { query: Arc::clone(query), header, record, parts, begun };
        runtime.checkpoints.push(Task::Save(Box::new(snapshot)));
        Ok(())
    }

    fn landmark(&self) -> Landmark {
        Landmark {
            cursors: self.engine.cursors(),
            commands_done: self.engine.commands_done(),
            given: self.publisher.given(),
            is_finished: self.is_finished,
            halted: self.halted,
        }
    }
}
