//! One life of a query's engine: from a restore until it fails or the server stops.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::GRACE;
use super::inputs::{Frontier, Inputs};
use super::saving::Saving;
use crate::base::Error;
use crate::control::QueryRecord;
use crate::engine::{Engine, Failure, Progress, Snapshot, Stamp};
use crate::feed::{GivenEarly, Publisher};
use crate::runtime::Runtime;
use crate::runtime::progress::Recorder;
use crate::runtime::query::{Query, Source};
use crate::runtime::replay::{Replay, break_if};
use crate::runtime::restore::{Abort, Restored};
use crate::runtime::table::TableView;

/// A turn ends after this long or this many steps, so that other queries get theirs.
const TIME_SLICE: Duration = Duration::from_millis(5);
const STEPS_PER_TURN: usize = 4096;
/// How long a request for the table waits for a micro-batch to end.
const TABLE_WAIT: Duration = Duration::from_millis(500);

pub struct Execution {
    pub replay: Replay<Inputs>,
    pub publisher: Publisher,
    pub recorder: Recorder,
    /// The latest horizon that the engine was given.
    pub horizon: Option<Stamp>,
    pub reached: Option<Stamp>,
    pub is_finished: bool,
    /// The pause at which it has come to a halt, between two micro-batches.
    pub halted: Option<Stamp>,
    /// The time spent in the engine.
    pub worked: Duration,
    pub saving: Saving,
    /// It reads nothing until that is done.
    pub is_paging_out: bool,
    /// Readers of the table, who wait for a snapshot at the end of that.
    table_readers: Vec<oneshot::Sender<Snapshot>>,
    /// The uptime since which it has not said how far it has come, so as not to wait for its writes.
    pub put_off_since: Option<Duration>,
    /// The query's latest step of a repair, and its latest resume, when it last asked for a step.
    pub ordered_after: Option<(Option<Stamp>, Option<Stamp>)>,
}

impl Execution {
    pub fn new(runtime: &Runtime, query: &Arc<Query>, restored: Restored) -> Result<Self, Abort> {
        let Restored { engine, given, checkpoint } = restored;
        let runner = Arc::clone(&query.chain.own);
        engine.space().set_owner(move || runner.raise());
        let (record, header) = (query.record(), checkpoint.as_ref());
        let given_early =
            header.map_or_else(GivenEarly::default, |it| it.replay.given_early.clone());
        let (feeds, now) = (query.feeds.clone(), runtime.timeline.now());
        let names = query.sources.iter().map(Source::label).collect();
        let crew = Arc::clone(&runtime.crew);
        let mut publisher =
            Publisher::new(feeds, query.id, names, (given, given_early), now, crew)?;
        if !record.erased.is_none() {
            let restart = record.erased.restart.as_ref().filter(|_| header.is_none());
            publisher.follow_erasure(restart.and_then(|restart| restart.until));
        }
        let recorder = Recorder::new(&engine, given.results.seq);
        if header.is_none() {
            // Its checkpoints may have turned out damaged, and retention must keep more again.
            let starts = Vec::from_iter(record.sources.iter().map(|source| source.start.entry));
            query.saves.send_modify(|saves| (saves.needs, saves.holds) = (starts.clone(), starts));
        }
        match header {
            Some(header) => query.saves.send_modify(|saves| saves.adopt(header)),
            None if record.feeds.starts_with_reset && record.erased.restart.is_none() => {
                publisher.reset(record.created.time)
            }
            None => {}
        }
        let mut input = Inputs::with_past(runtime, query);
        input.prepare_ahead(&engine, query.halt());
        let mut execution = Self {
            replay: Replay { engine, input },
            publisher,
            recorder,
            horizon: header.and_then(|header| header.horizon),
            reached: header.and_then(|header| header.reached),
            is_finished: header.is_some_and(|header| header.is_finished),
            halted: header.and_then(|header| header.paused),
            worked: Duration::ZERO,
            saving: Saving::new(runtime.timeline.uptime()),
            is_paging_out: false,
            table_readers: Vec::new(),
            put_off_since: None,
            ordered_after: None,
        };
        execution.note_saved();
        Ok(execution)
    }

    pub fn engine(&self) -> &Engine {
        &self.replay.engine
    }

    /// Whether it reads nothing more, for now or for good.
    pub fn is_still(&self) -> bool {
        self.is_finished || self.halted.is_some()
    }

    /// Steps the engine for one turn, and says whether it has done all that `frontier` allows.
    pub fn work(
        &mut self,
        runtime: &Runtime,
        query: &Query,
        record: &QueryRecord,
        frontier: Frontier,
    ) -> Result<bool, Abort> {
        // After a restart, a query that this one reads may not yet be back where it was.
        let is_early = frontier.horizon < self.horizon;
        let Some(horizon) = frontier.horizon.filter(|_| !self.is_finished && !is_early) else {
            return Ok(true);
        };
        self.horizon = Some(horizon);
        let Self { replay, publisher, recorder, .. } = self;
        publisher.now = runtime.timeline.now();
        // Results are published and requests answered at rest, which time alone would seldom hit.
        let ends_at_rest = !replay.engine.is_at_rest();
        let begun = runtime.timeline.uptime();
        let (mut uptime, mut steps) = (begun, 0);
        let timeline = Arc::clone(&runtime.timeline);
        replay.engine.heed(&query.interrupt(move || timeline.uptime() >= begun + GRACE));
        let replays_until =
            publisher.replays_until(record.older_items).filter(|until| *until <= horizon);
        let progress = replay.run(
            |number| query.command(record, number),
            replays_until.unwrap_or(horizon),
            publisher,
            |replay, publisher| {
                let Replay { engine, input } = replay;
                input.follow_plan(runtime, engine, query);
                if publisher.can_amend() && engine.is_at_rest() {
                    amend(query, engine, publisher)?;
                }
                let before = std::mem::replace(&mut uptime, runtime.timeline.uptime());
                recorder.after_step(query, engine, publisher, before..uptime, input.take_time());
                steps += 1;
                let is_over = uptime >= begun + TIME_SLICE
                    || steps == STEPS_PER_TURN
                    || input.leads() && engine.is_at_rest();
                Ok(break_if(
                    is_over || publisher.is_broken() || ends_at_rest && engine.is_at_rest(),
                ))
            },
        );
        let progress = match progress {
            Ok(progress) => progress,
            Err(Abort::Interrupted) if !query.is_retired() => {
                uptime = runtime.timeline.uptime();
                Progress::Working
            }
            Err(_) if replay.input.has_met_lost_results() => return Err(Error::ResultsLost.into()),
            Err(abort) => return Err(abort),
        };
        self.worked += uptime.saturating_sub(begun);
        self.publisher.check()?;
        if progress == Progress::Working {
            return Ok(false);
        }
        if replays_until.is_some() {
            if !self.publisher.unmute() {
                amend(query, &mut self.replay.engine, &mut self.publisher)?;
            }
            return Ok(false);
        }
        self.is_finished = progress == Progress::Finished;
        self.reached = Some(horizon);
        Ok(true)
    }

    /// Acts on what the pager or the pool may have woken the runner for.
    pub fn tend_space(&mut self) -> Result<(), Abort> {
        let engine = &mut self.replay.engine;
        self.is_paging_out = engine.is_at_rest()
            && (self.is_paging_out || engine.space().should_page_out())
            && engine.page_out_some();
        let is_due = !self.is_paging_out && !self.table_readers.is_empty();
        let snapshot = is_due.then(|| engine.snapshot());
        engine.space().check().map_err(Failure::Paging)?;
        if let Some(snapshot) = snapshot {
            self.table_readers.drain(..).for_each(|reader| drop(reader.send(snapshot.clone())));
        }
        Ok(())
    }

    /// Call once the engine has read all that the feeds' items came from.
    pub fn end_replay(&mut self, query: &Query) -> Result<(), Abort> {
        if self.publisher.is_replaying() {
            amend(query, &mut self.replay.engine, &mut self.publisher)?;
            self.publisher.end_rejects_replay();
        }
        Ok(())
    }

    /// For each source, the oldest entry that it may still ask for.
    pub fn needs(&self, query: &Query) -> Vec<u64> {
        let need =
            |source| if self.is_finished { u64::MAX } else { self.engine().oldest_needed(source) };
        (0..query.sources.len()).map(need).collect()
    }

    /// What the state holds is known only at rest, so a request for that is left to wait.
    pub fn answer_inspections(&self, query: &Query) {
        let engine = self.engine();
        for request in query.inspections.take().unwrap_or_default() {
            if !request.asks_held || engine.is_at_rest() {
                let mut inspection = engine.inspect(request.partitions);
                inspection.keys = engine.inspect_keys(request.key.as_deref());
                inspection.held_since = request.asks_held.then(|| engine.held_since()).flatten();
                if engine.space().check().is_ok() {
                    drop(request.reply.send(inspection));
                }
            } else if !request.reply.is_closed() {
                query.inspections.push(request);
            }
        }
    }

    /// `busy_for` is how long it has not been fit to be shown, if it is not. A request that is
    /// dropped goes by the latest checkpoint.
    pub fn answer_table_requests(
        &mut self,
        query: &Query,
        busy_for: Option<Duration>,
    ) -> Result<(), Abort> {
        if self.is_paging_out || busy_for.is_some_and(|busy_for| busy_for < TABLE_WAIT) {
            return Ok(());
        }
        let count = self.publisher.given().results.seq;
        for request in
            query.table_requests.take().filter(|_| busy_for.is_none()).unwrap_or_default()
        {
            if self.publisher.has_items() {
                self.publisher.flush()?;
            }
            let first_page = match &request.search {
                Some(search) => self.replay.engine.quick_search(search).map(|rows| (rows, None)),
                None => self.replay.engine.quick_page(request.limit),
            };
            if self.engine().space().check().is_err() {
                continue;
            }
            let (reader, snapshot) = oneshot::channel();
            if !matches!(first_page, Some((_, None))) {
                self.is_paging_out = true;
                self.table_readers.push(reader);
            }
            drop(request.reply.send(TableView { count, first_page, snapshot }));
        }
        Ok(())
    }
}

fn amend(query: &Query, engine: &mut Engine, publisher: &mut Publisher) -> Result<(), Abort> {
    let plan = Arc::clone(engine.plan());
    if publisher.is_ambiguous(&plan, engine)? {
        return Err(Abort::Failure(
            "a replay contradicts final rows that an older release gave, and those do not tell \
             which events the open windows held: delete the query and register it again"
                .to_owned(),
        ));
    }
    let results = publisher.amend(&plan, engine)?;
    if results > 0 {
        let query = &query.name;
        tracing::info!(query, results, "a replay has appended results that were missing");
    }
    Ok(())
}
