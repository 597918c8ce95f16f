//! What a repair needs of a running query: its past, and that retention leaves that alone.

use std::ops::Range;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::Runtime;
use super::admission::Cancellation;
use super::query::Query;
use super::replay::ReplayError;
use super::runner::Inputs;
use crate::base::Error;
use crate::engine::{
    Cursor, Entry, Erased, Failure, Input, Obstacle, Past, Place, Repair, RepairRehearsal,
    RepairStep, ResultRow, Span, Stamp,
};
use crate::time::{ClockTime, Timestamp};

const NEVER: Stamp = Stamp { time: ClockTime(Timestamp::MAX), place: Place(u64::MAX) };

/// A runner drops it if it has no engine.
pub struct RehearsalRequest {
    pub span: Option<Span>,
    pub reply: oneshot::Sender<RepairRehearsal>,
}

/// A step that a runner wants written to the log.
pub struct RepairOrder {
    pub query: Arc<Query>,
    pub step: RepairStep,
    /// The stamp of the query's latest step. After another one, this is void.
    pub after: Option<Stamp>,
}

pub struct QueryPast {
    pub(super) query: Arc<Query>,
    pub inputs: Inputs,
    /// Whether those may hold on to what they have read.
    pub is_in_use: bool,
}

impl QueryPast {
    pub fn new(runtime: &Runtime, query: &Arc<Query>) -> Self {
        let inputs = Inputs::of(runtime, query);
        Self { query: Arc::clone(query), inputs, is_in_use: false }
    }

    /// Unless it `is_whole`, it only finds out whether all that it needs is there. This blocks.
    pub fn rehearse(
        mut self,
        mut rehearsal: RepairRehearsal,
        is_whole: bool,
        cancellation: &Cancellation,
    ) -> Result<Repair, ReplayError> {
        rehearsal.heed(&cancellation.interrupt);
        loop {
            cancellation.check()?;
            match if is_whole { rehearsal.step(&mut self) } else { rehearsal.survey(&mut self) } {
                Ok(true) | Err(Failure::Interrupted) => {}
                Ok(false) => return Ok(rehearsal.report()),
                Err(failure) => return Err(failure.into()),
            }
        }
    }
}

impl Input for QueryPast {
    fn entry(&mut self, source: usize, number: u64) -> Result<Option<Arc<Entry>>, String> {
        self.inputs.entry(source, number)
    }

    fn piece(&mut self, source: usize, at: Cursor) -> Result<Option<Arc<Entry>>, String> {
        self.inputs.piece(source, at)
    }
}

impl Past for QueryPast {
    fn start(&self, source: usize) -> Cursor {
        self.query.record().sources.get(source).map(|read| read.start).unwrap_or_default()
    }

    fn oldest_entry(&self, source: usize) -> Result<u64, String> {
        let start = self.start(source).entry;
        let oldest = || match self.query.is_retained(source, start)? {
            true => Ok(0),
            false => Ok(self.query.sources[source].oldest_entry()?.max(start + 1)),
        };
        oldest().map_err(|error: Error| error.to_string())
    }

    fn erased(&self) -> Option<Erased> {
        let erased = &self.query.record().erased;
        let forgotten = erased.restart.as_ref().map(|restart| restart.forgotten);
        erased.at.map(|_| Erased { forgotten })
    }

    fn first_result(&self) -> u64 {
        self.query.record().feeds.results_start.seq
    }

    fn oldest_result(&self) -> u64 {
        let oldest = self.query.feeds.results.oldest_after();
        if oldest > self.first_result() { oldest } else { 0 }
    }

    fn read_results(
        &mut self,
        results: Range<u64>,
        take: &mut dyn FnMut(&ResultRow<'_>),
    ) -> Result<bool, String> {
        let read = self.query.feeds.results.read_given(results, take);
        read.map_err(|error| format!("its own results: {error}"))
    }
}

impl Query {
    /// Whether its results may hold corrections.
    pub fn has_been_repaired(&self) -> bool {
        self.lineage().any(|query| query.record().repair.is_some())
    }

    /// Whether a replay from a checkpoint that is kept may do a repair or a refill, and so read any of its past.
    pub fn holds_its_past(&self) -> bool {
        self.last_repair() > self.saves.borrow().earlier_reached
    }

    /// Whether checkpoints would end that.
    pub fn holds_its_past_needlessly(&self) -> bool {
        let (last, reached) = (self.last_repair(), self.report.borrow().reached);
        last <= reached && last > self.saves.borrow().earlier_reached
    }

    /// Where its latest repair or refill ends, or the repair of a query which it reads.
    fn last_repair(&self) -> Option<Stamp> {
        let end = |query: &Self| {
            let record = query.record();
            let entry = record.repair?;
            let is_begun = matches!(entry.step, RepairStep::Begin(_));
            Some(if is_begun { record.drained.unwrap_or(NEVER) } else { entry.stamp })
        };
        let inherited = self.report.borrow().repairs.latest.map(|latest| latest.begun);
        let refill = self.record().revision.as_ref().and_then(|it| it.last_refill);
        let last = self.lineage().filter_map(end).max().max(inherited).max(refill)?;
        Some(last.min(self.record().drained.unwrap_or(NEVER)))
    }

    /// When its spec's `repair.every` next calls for one, given since when one has been of use.
    pub fn repair_due(&self, waiting: Option<(Span, ClockTime)>) -> Option<ClockTime> {
        let ((_, since), record) = (waiting?, self.record());
        let every = record.spec.repair.as_ref()?.interval()?;
        let is_free = record.drained.is_none() && record.paused.is_none() && !record.is_repairing();
        is_free.then(|| ClockTime(since.0.floor(every) + every))
    }

    /// What has kept a repair from some of its events, and the remedy.
    pub fn describe_obstacle(&self, obstacle: Obstacle) -> String {
        let removed = match obstacle {
            Obstacle::InputRemoved(source) => {
                let name = self.sources.get(source).map(|it| it.label()).unwrap_or_default();
                format!("events of `{name}` that its results rest on")
            }
            Obstacle::ResultsRemoved => "results that it must compare with".to_owned(),
            Obstacle::TooLarge => {
                return "its state would pass --max-state-bytes: raise that, or repair a part at a \
                        time with `from` and `to`"
                    .to_owned();
            }
        };
        format!("retention has removed {removed}: give a later `from`, if any is left")
    }
}
