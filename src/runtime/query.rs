//! A query as the running server holds it: what its runner is told, and what that reports.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{oneshot, watch};

use super::checkpoint::Saves;
use super::progress::History;
use super::repair::RehearsalRequest;
use super::table::{FrozenTables, TableRequest};
use crate::base::Error;
use crate::base::queue::Queue;
use crate::base::signal::{Chain, Readers};
use crate::control::{QueryRecord, RunLog};
use crate::engine::{
    Command, Counts, Cursor, Failure, Forecast, Inspection, Interrupt, RepairStatus, Stamp,
};
use crate::feed::{BatchReader, Feeds, Positions};
use crate::plan::{Checked, Start};
use crate::stream::{Halt, Stream};
use crate::time::{ClockTime, Watermark};

pub struct Query {
    pub id: u64,
    pub name: String,
    pub sources: Vec<Source>,
    pub feeds: Arc<Feeds>,
    pub run_log: RunLog,
    pub chain: Chain,
    pub readers: Readers,
    pub report: watch::Sender<Report>,
    pub saves: watch::Sender<Saves>,
    pub wants_checkpoint: AtomicBool,
    pub table_requests: Queue<TableRequest>,
    pub frozen_tables: FrozenTables,
    pub inspections: Queue<InspectionRequest>,
    pub rehearsal_requests: Queue<RehearsalRequest>,
    /// Why the repair that began with that stamp was given up. It is not stored.
    pub repair_failure: Mutex<Option<(Stamp, String)>>,
    pub history: History,
    record: Mutex<Arc<QueryRecord>>,
    checked: Mutex<Result<Arc<Checked>, String>>,
    halts: Arc<Halts>,
}

/// What its engine must notice in the midst of a step.
struct Halts {
    /// It was replaced or deleted.
    is_retired: AtomicBool,
    is_paused: AtomicBool,
}

/// A runner that has no engine drops it.
pub struct InspectionRequest {
    pub partitions: Range<usize>,
    /// The one to show in [`Inspection::keys`].
    pub key: Option<String>,
    /// Whether to work out [`Inspection::held_since`].
    pub asks_held: bool,
    pub reply: oneshot::Sender<Inspection>,
}

#[derive(Clone)]
pub enum Source {
    Stream(Arc<Stream>),
    Query(Arc<Query>),
}

impl Source {
    pub fn id(&self) -> u64 {
        match self {
            Self::Stream(stream) => stream.id,
            Self::Query(query) => query.id,
        }
    }

    /// As a spec names it.
    pub fn label(&self) -> String {
        match self {
            Self::Stream(stream) => stream.name.clone(),
            Self::Query(query) => format!("queries.{}", query.name),
        }
    }

    /// The offset that its next event will get. That of a query's row is its seq.
    pub fn end_offset(&self) -> u64 {
        match self {
            Self::Stream(stream) => stream.events().map_or(0, |events| events.log.end().item),
            Self::Query(query) => query.feeds.results.last_seq() + 1,
        }
    }

    /// Where a query that is registered now begins, and whether retention took part of its input.
    pub fn locate(&self, start: Start) -> Result<(Cursor, bool), Error> {
        match self {
            Self::Stream(stream)
                if start == Start::Earliest
                    && let Some(whole) = stream.table_start()? =>
            {
                Ok((whole, false))
            }
            Self::Stream(stream) => stream.locate(start),
            Self::Query(query) => query.locate(start),
        }
    }

    pub(super) fn oldest_entry(&self) -> Result<u64, Error> {
        match self {
            Self::Stream(stream) => stream.events().map(|events| events.log.start().frame),
            Self::Query(upstream) => upstream.feeds.results.oldest_batch(),
        }
    }

    pub fn readers(&self) -> &Readers {
        match self {
            Self::Stream(stream) => &stream.readers,
            Self::Query(query) => &query.readers,
        }
    }
}

/// How far a runner has come. Stamps are `None` until it has come anywhere.
#[derive(Clone, Default)]
pub struct Report {
    /// A horizon under which it has done all that it can. It may be paused, failed or held back.
    pub settled: Option<Stamp>,
    /// A horizon under which it has done all that there is, and published what clients can see.
    pub reached: Option<Stamp>,
    /// The same, with the ends of batches also published, for queries that read this one.
    pub passed_on: Option<Stamp>,
    /// Its highest. After a fault the query goes back to a checkpoint, and that goes back with it.
    pub most_passed_on: Option<Stamp>,
    /// The uptime since which it has been in one micro-batch, or otherwise unfit to be saved or shown.
    pub busy_since: Option<Duration>,
    pub is_finished: bool,
    pub trouble: Option<Trouble>,
    pub watermark: Option<Watermark>,
    pub forecast: Option<Forecast>,
    pub next_wake: Option<ClockTime>,
    pub counts: Counts,
    pub repairs: RepairStatus,
    pub state_rows: u64,
    pub state_bytes: u64,
    pub commands_done: usize,
    pub feeds_end: Positions,
    /// For each source, the oldest entry that it may still ask for.
    pub needs: Vec<u64>,
}

#[derive(Clone, Debug)]
pub struct Trouble {
    pub cause: String,
    /// If not, the runner tries again by itself.
    pub is_failure: bool,
    /// Whether even restoring its checkpoint may kill the process.
    pub is_crash_loop: bool,
    /// The record's `resumed` at the time. A later one ends a failure.
    pub resumed: Option<Stamp>,
}

impl Report {
    /// Whether time alone changes what a reader sees, between the horizon reached and `now`.
    pub fn needs_clock_at(&self, now: ClockTime) -> bool {
        let Some(reached) = self.reached.filter(|reached| reached.time < now) else { return false };
        !self.is_finished
            && (self.next_wake.is_some_and(|wake| wake <= now)
                || self
                    .forecast
                    .is_some_and(|forecast| forecast.at(now) != forecast.at(reached.time)))
    }
}

impl Query {
    pub fn new(
        record: Arc<QueryRecord>,
        checked: Result<Arc<Checked>, String>,
        sources: Vec<Source>,
        feeds: Arc<Feeds>,
        run_log: RunLog,
    ) -> Self {
        let upstream = sources.iter().filter_map(|source| match source {
            Source::Query(query) => Some(&query.chain),
            Source::Stream(_) => None,
        });
        let starts = record.sources.iter().map(|source| source.start.entry).collect();
        Self {
            id: record.id,
            name: record.name.clone(),
            checked: Mutex::new(checked),
            chain: Chain::after(upstream),
            sources,
            feeds,
            run_log,
            readers: Readers::default(),
            report: watch::Sender::default(),
            saves: watch::Sender::new(Saves::none(starts)),
            wants_checkpoint: AtomicBool::new(false),
            table_requests: Queue::default(),
            frozen_tables: FrozenTables::default(),
            inspections: Queue::default(),
            rehearsal_requests: Queue::default(),
            repair_failure: Mutex::default(),
            history: History::default(),
            halts: Arc::new(Halts {
                is_retired: false.into(),
                is_paused: record.paused.is_some().into(),
            }),
            record: Mutex::new(record),
        }
    }

    /// What its present spec was compiled to, or why that cannot be run.
    pub fn compiled(&self) -> Result<Arc<Checked>, String> {
        self.checked.lock().clone()
    }

    pub fn checked(&self) -> Result<Arc<Checked>, Error> {
        self.compiled().map_err(|cause| Error::QueryNotReadable { name: self.name.clone(), cause })
    }

    pub fn record(&self) -> Arc<QueryRecord> {
        Arc::clone(&self.record.lock())
    }

    pub fn amend(&self, record: Arc<QueryRecord>) {
        let mut held = self.record.lock();
        if held.shown_id() != record.shown_id() {
            *self.checked.lock() = record.checked();
        }
        self.halts.is_paused.store(record.paused.is_some(), Ordering::SeqCst);
        *held = record;
    }

    /// Stops its engine once it is retired, or is paused and `is_overdue`.
    pub fn interrupt(&self, is_overdue: impl Fn() -> bool + Send + Sync + 'static) -> Interrupt {
        let halts = Arc::clone(&self.halts);
        Interrupt::when(move || {
            halts.is_retired.load(Ordering::SeqCst)
                || halts.is_paused.load(Ordering::SeqCst) && is_overdue()
        })
    }

    /// Tells whether it is retired or paused.
    pub fn halt(&self) -> Halt {
        let halts = Arc::clone(&self.halts);
        Arc::new(move || {
            halts.is_retired.load(Ordering::SeqCst) || halts.is_paused.load(Ordering::SeqCst)
        })
    }

    /// The one with that number among those of a record of this query. It may read a log.
    pub fn command(&self, record: &QueryRecord, number: usize) -> Result<Option<Command>, Failure> {
        self.run_log.command(record, number).map_err(|error| Failure::Input(error.to_string()))
    }

    /// Where a query that reads this one begins, and whether retention took part of its input.
    pub fn locate(&self, start: Start) -> Result<(Cursor, bool), Error> {
        let (feed, first) = (&self.feeds.results, self.record().feeds.results_start.batches);
        let refusal = "cannot be a place in another query's results: use `start`";
        let entry = match start {
            Start::Earliest => feed.oldest_batch()?.max(first),
            Start::Latest => feed.end().batches,
            Start::Offset(_) => return Err(Error::fault("start_offset", refusal)),
            Start::Time(_) => return Err(Error::fault("start_time", refusal)),
        };
        Ok((Cursor { entry, event: 0 }, start == Start::Earliest && entry > first))
    }

    /// Reads its results for a query that reads it.
    pub fn batches(&self) -> BatchReader {
        BatchReader::new(Arc::clone(&self.feeds), self.record().feeds.results_start.seq)
    }

    /// Whether retention has left, of each source, the entry given for it.
    pub fn can_replay_from(&self, entries: impl IntoIterator<Item = u64>) -> bool {
        let mut entries = entries.into_iter().take(self.sources.len()).enumerate();
        entries.all(|(source, entry)| self.is_retained(source, entry).unwrap_or(false))
    }

    pub(super) fn is_retained(&self, index: usize, entry: u64) -> Result<bool, Error> {
        let (source, record) = (&self.sources[index], self.record());
        match record.sources.get(index).map(|read| read.start) {
            Some(start) if start.is_in_kept_rows() && start.entry == entry => {
                Ok(source.locate(Start::Earliest)?.0 == start)
            }
            _ => Ok(source.oldest_entry()? <= entry),
        }
    }

    /// Whether retention has for certain removed the first entry that it read.
    pub fn has_lost_its_start(&self) -> bool {
        let record = self.record();
        let mut starts = record.sources.iter().take(self.sources.len()).enumerate();
        starts.any(|(source, read)| self.is_retained(source, read.start.entry).is_ok_and(|is| !is))
    }

    pub fn can_replay_from_start(&self) -> bool {
        self.can_replay_from(self.record().sources.iter().map(|source| source.start.entry))
    }

    /// Ends it for good, since it was replaced or deleted.
    pub fn retire(&self) {
        self.sources.iter().for_each(|source| source.readers().remove(&self.name));
        self.halts.is_retired.store(true, Ordering::SeqCst);
        self.chain.own.raise();
        self.release_waiters();
    }

    pub fn is_retired(&self) -> bool {
        self.halts.is_retired.load(Ordering::SeqCst)
    }

    /// Has everyone who waits for the runner look again, and find that it is gone.
    pub fn release_waiters(&self) {
        self.table_requests.close();
        self.inspections.close();
        self.rehearsal_requests.close();
        self.report.send_modify(|_| {});
        self.saves.send_modify(|_| {});
    }

    /// Whether one more checkpoint would let retention remove more of its sources.
    pub fn holds_more_than_it_needs(&self) -> bool {
        let needs = {
            let report = self.report.borrow();
            report.trouble.is_none().then(|| report.needs.clone())
        };
        needs.filter(|needs| !needs.is_empty()).is_some_and(|needs| {
            self.holds_its_past_needlessly() || needs != self.saves.borrow().holds
        })
    }

    pub fn ask_for_checkpoint(&self) {
        self.wants_checkpoint.store(true, Ordering::SeqCst);
        self.chain.own.raise();
    }

    /// Whether time alone changes what this query, or one that it reads, has given by `now`.
    pub fn needs_clock_at(&self, now: ClockTime) -> bool {
        self.lineage().any(|query| {
            query.record().paused.is_none() && query.report.borrow().needs_clock_at(now)
        })
    }

    /// The earliest [`Report::busy_since`] of this query and those that it reads.
    pub fn busy_since(&self) -> Option<Duration> {
        self.lineage().filter_map(|query| query.report.borrow().busy_since).min()
    }

    /// Itself, and each query that it reads, directly or not.
    pub fn lineage(&self) -> impl Iterator<Item = &Self> {
        let (mut pending, mut seen) = (vec![self], std::collections::BTreeSet::new());
        std::iter::from_fn(move || {
            let query = pending.pop()?;
            pending.extend(query.sources.iter().filter_map(|source| match source {
                Source::Query(upstream) if seen.insert(upstream.id) => Some(&**upstream),
                _ => None,
            }));
            Some(query)
        })
    }
}
