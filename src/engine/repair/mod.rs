//! Computes results again from the log with no event late, and gives what differs.
//!
//! A repair is two commands. The first fixes what it is for, and the second where its rows fall among
//! the others. Between them the work can be done on the side. A replay that has not done it does it
//! at the second, with the same outcome. A query that reads corrections repairs itself at the end of
//! that micro-batch.

mod area;
mod bases;
mod commands;
mod difference;
mod index;
mod laying;
mod lost;
mod noting;
mod once;
mod pass;
mod reach;
mod recomputation;
mod rehearsal;
mod replanning;
mod route;
mod spans;
mod status;
mod work;

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::bases::Bases;
use self::index::TimeIndex;
use self::lost::LostEvents;
pub(super) use self::noting::{GivenResults, set_corrections_aside};
pub use self::once::CorrectedRun;
use self::reach::{Extent, Reach};
pub use self::rehearsal::RepairRehearsal;
pub use self::spans::Span;
use self::spans::Spans;
pub use self::status::{Obstacle, Repair, RepairCounts, RepairState, RepairStatus};
use self::work::{Point, Work};
use super::codec::{Unreadable, require};
use super::state::{Loader, Owner, Saver, TableName, Tables};
use super::{Cursor, Engine, Input, ResultRow};
use crate::paged::Space;
use crate::plan::Plan;
use crate::time::{ClockTime, Timestamp};

const REPAIRS: TableName = TableName { name: "repairs", version: 1 };
const LOST: TableName = TableName { name: "lost events", version: 1 };

/// Beyond so many, a repair also covers the time between the nearest.
const MOST_WAITING_SPANS: usize = 1024;

/// What a query has read and given so far. Reading it does not disturb the query's own reading.
pub trait Past: Input {
    /// Where the query began to read.
    fn start(&self, source: usize) -> Cursor;

    /// The first entry that retention has left, or 0 if it has left all that the query has read.
    ///
    /// # Errors
    /// With the reason, if the source cannot be read.
    fn oldest_entry(&self, source: usize) -> Result<u64, String>;

    /// After an erasure, where its results lie is not known, and it may have forgotten some times.
    fn erased(&self) -> Option<Erased> {
        None
    }

    /// How many results lie before the query's first.
    fn first_result(&self) -> u64;

    /// How many lie before the first that retention has left, or 0 if it has left all of the query's.
    fn oldest_result(&self) -> u64;

    /// Gives those results, and tells whether all were there.
    ///
    /// # Errors
    /// With the reason, if they cannot be read.
    fn read_results(
        &mut self,
        results: Range<u64>,
        take: &mut dyn FnMut(&ResultRow<'_>),
    ) -> Result<bool, String>;
}

/// It is stored, so new kinds go last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RepairStep {
    /// For the events of these times, or else for all that a result may lack.
    Begin(Option<Span>),
    Publish,
    Cancel,
}

#[derive(Clone, Copy)]
pub struct Erased {
    /// The query has begun again with a log that lacked events up to this time.
    pub forgotten: Option<crate::time::Timestamp>,
}

pub(super) struct Repairs {
    reach: Arc<Reach>,
    /// One for each source, if a repair needs only some of the events.
    inputs: Vec<TimeIndex>,
    /// Only if a repair would otherwise need all of them.
    bases: Bases,
    lost: LostEvents,
    state: State,
    work: Option<Box<Work>>,
    /// Where the query stands, while a repair is ending.
    ending: Option<Box<Point>>,
}

#[derive(Default, Serialize, Deserialize)]
struct State {
    /// The times of the events that a result may lack, but for those that the job has taken.
    waiting: Spans,
    waiting_since: Option<ClockTime>,
    /// The times of the rows that a query which is read has corrected.
    inherited: Spans,
    job: Option<Job>,
    /// Its `waiting` is filled in when it is shown.
    status: RepairStatus,
}

/// The repair that has begun and not ended.
#[derive(Clone, Serialize, Deserialize)]
struct Job {
    targets: Spans,
    point: Point,
    is_inherited: bool,
}

impl Repairs {
    pub(super) fn forget_bases(&mut self) {
        self.bases.forget();
    }

    pub fn new(plan: &Plan, space: &Space) -> Self {
        let reach = Arc::new(Reach::of(plan));
        // Alignment reads events out of the log's order.
        let is_in_order = plan.sources.iter().all(|source| source.watermark.max_drift.is_none());
        let indexed = plan.sources.iter().filter(|_| reach.extent == Extent::Local);
        Self {
            inputs: indexed.map(|it| TimeIndex::new(space, is_in_order && !it.is_table)).collect(),
            bases: Bases::default(),
            lost: LostEvents(space.table()),
            state: State::default(),
            work: None,
            ending: None,
            reach,
        }
    }
}

impl State {
    fn add_waiting(&mut self, span: Span, now: ClockTime) {
        self.waiting.add(span, (), MOST_WAITING_SPANS);
        self.waiting_since.get_or_insert(now);
    }
}

impl Engine {
    pub fn repair_status(&self) -> RepairStatus {
        let Repairs { state, work, .. } = &self.repairs;
        let mut status = state.status;
        status.waiting = state.waiting.hull().zip(state.waiting_since);
        if let Some((latest, work)) = status.latest.as_mut().zip(work.as_ref()) {
            (latest.counts.events_read, latest.progress) = work.progress();
        }
        status
    }

    /// For a state from before repairs, which says neither when its events were nor which were late.
    pub(super) fn assume_any_past(&mut self) {
        let Repairs { inputs, bases, lost, state, reach, .. } = &mut self.repairs;
        if self.plan.sources.iter().any(|source| source.is_query()) {
            bases.note_read(Span::ALL);
        }
        inputs.iter_mut().chain(self.publisher.given.index()).for_each(TimeIndex::give_up);
        if self.counts.late > 0 && reach.extent != Extent::Nothing {
            lost.add(Timestamp::MIN, 0, self.counts.late);
            state.add_waiting(Span::ALL, self.clock);
        }
    }

    /// Whether [`Self::trim_indexes`] is worth a call.
    pub fn has_indexes_to_trim(&self) -> bool {
        self.repairs.inputs.iter().any(TimeIndex::is_due_for_trim)
            || self.publisher.given.is_due_for_trim()
    }

    /// Does a step of forgetting where in the logs those times lay that retention has removed. Call it
    /// at rest. It changes no result.
    pub fn trim_indexes(&mut self, past: &dyn Past) {
        for (source, index) in self.repairs.inputs.iter_mut().enumerate() {
            // The query's own reading reports a source that cannot be read.
            index.trim(past.oldest_entry(source).unwrap_or(0));
        }
        self.publisher.given.index().into_iter().for_each(|it| it.trim(past.oldest_result()));
    }

    pub(super) fn save_repairs(&mut self, saver: &mut Saver) {
        let Repairs { inputs, bases, lost, state, reach, .. } = &mut self.repairs;
        if reach.extent == Extent::Whole {
            bases.save(saver);
        }
        let own = &mut saver.of(Owner::Query);
        own.table(REPAIRS).put(&(&*state, self.publisher.given.count));
        own.paged(LOST, &mut lost.0);
        self.publisher.given.index().into_iter().for_each(|index| index.save(own));
        for (source, index) in inputs.iter_mut().enumerate() {
            index.save(&mut saver.of(Owner::Source(source)));
        }
    }

    pub(super) fn load_repairs(&mut self, tables: &mut dyn Tables) -> Result<(), Unreadable> {
        let (Repairs { inputs, bases, lost, state, reach, .. }, given) =
            (&mut self.repairs, &mut self.publisher.given);
        if reach.extent == Extent::Whole {
            bases.load(tables, self.cursors.len(), &self.graph.space)?;
        }
        let own = &mut Loader { tables, owner: Owner::Query };
        own.table(REPAIRS, |reader| reader.take().map(|it| (*state, given.count) = it))?;
        own.paged(LOST, &mut lost.0)?;
        given.index().into_iter().try_for_each(|index| index.load(own))?;
        for (source, index) in inputs.iter_mut().enumerate() {
            index.load(&mut Loader { tables, owner: Owner::Source(source) })?;
        }
        require(state.job.as_ref().is_none_or(|job| job.point.cursors.len() == self.cursors.len()))
    }
}
