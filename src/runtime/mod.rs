//! Runs queries: feeds their engines, publishes what comes out, and takes checkpoints.

pub mod admission;
pub mod checkpoint;
pub mod erasure;
pub mod excerpt;
pub mod pool;
pub mod progress;
pub mod query;
pub mod repair;
pub mod replay;
pub mod restore;
mod revisions;
pub mod runner;
pub mod status;
pub mod table;

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use self::admission::Admission;
use self::checkpoint::{Task, Timings};
use self::erasure::Gate;
use self::pool::Pool;
use self::query::Query;
use self::repair::RepairOrder;
use self::runner::{Runner, Strikes};
use crate::base::crew::Crew;
use crate::base::queue::Queue;
use crate::base::signal::{Signal, Turn};
use crate::base::{Error, Limits};
use crate::clock::timeline::Timeline;
use crate::paged::{self, Space};
use crate::store::Store;
use crate::stream::cache::Cache;
use crate::stream::{Stream, StreamReader};

const SELECTS_AT_ONCE: usize = 8;
const REHEARSALS_AT_ONCE: usize = 2;

/// What all queries run on. It is handed its queries, and looks up no name.
pub struct Runtime {
    pub limits: Limits,
    pub timeline: Arc<Timeline>,
    store: Store,
    pub memory: paged::Pool,
    /// Raised when there are runs to write or merge.
    pub pager: Arc<Signal>,
    pub cache: Arc<Cache>,
    pub crew: Arc<Crew>,
    pub checkpoints: Queue<Task>,
    /// For the committer.
    pub repair_orders: Queue<RepairOrder>,
    /// Raised when retention may have something to do.
    pub cleaner: Signal,
    pub gate: Gate,
    /// Queries that have no runner yet.
    unstarted: Mutex<Vec<Arc<Query>>>,
    /// In uptime.
    stopping_since: OnceLock<Duration>,
    strikes: Arc<Strikes>,
    /// For `SELECT` and previews.
    pub selects: Admission,
    /// Held by the request whose selected rows take much memory.
    pub large_select: Arc<tokio::sync::Mutex<()>>,
    /// For `lateness`.
    pub rehearsals: Admission,
    pub timings: Timings,
}

impl Runtime {
    pub fn new(store: Store, timeline: Timeline, limits: Limits, memory: paged::Pool) -> Self {
        Self {
            memory,
            pager: Arc::default(),
            cache: Arc::new(Cache::new(limits.memory)),
            limits,
            repair_orders: Queue::raising(Arc::clone(&timeline.alarm_moved)),
            timeline: Arc::new(timeline),
            strikes: Arc::new(Strikes::open(store.clone())),
            store,
            crew: Arc::default(),
            checkpoints: Queue::default(),
            cleaner: Signal::default(),
            gate: Gate::default(),
            unstarted: Mutex::default(),
            stopping_since: OnceLock::new(),
            selects: Admission::new(SELECTS_AT_ONCE),
            large_select: Arc::default(),
            rehearsals: Admission::new(REHEARSALS_AT_ONCE),
            timings: Timings::default(),
        }
    }

    /// Takes all queries that there are at start-up, and deletes the checkpoints of any other.
    pub fn start_all(&self, queries: Vec<Arc<Query>>) {
        let (pager, checkpointer) = (Arc::clone(&self.pager), Arc::clone(&self.checkpoints.signal));
        self.memory.set_pager(move || pager.raise());
        self.store.checkpoints().runs().set_collector(move || checkpointer.raise());
        self.checkpoints.push(Task::Sweep(BTreeSet::from_iter(queries.iter().map(|it| it.id))));
        queries.into_iter().for_each(|query| self.start(query));
    }

    pub fn start(&self, query: Arc<Query>) {
        query.chain.wake();
        self.unstarted.lock().push(query);
    }

    /// Gives a runner to each query that was started. Call it once their records are in effect.
    pub fn launch(self: &Arc<Self>, pool: &Arc<Pool>) {
        for query in std::mem::take(&mut *self.unstarted.lock()) {
            let mut runner = Runner::new(Arc::clone(self), Arc::clone(&query));
            pool.add(query.id, Arc::clone(&query.chain.own), move || runner.turn());
        }
    }

    /// Has each of these take a last checkpoint if it can, and end.
    pub fn stop(&self, queries: &[Arc<Query>]) {
        self.stopping_since.get_or_init(|| self.timeline.uptime());
        self.strikes.note_stop();
        self.pager.raise();
        self.gate.eraser.raise();
        queries.iter().for_each(|query| query.chain.own.raise());
    }

    pub fn stopping_for(&self) -> Option<Duration> {
        self.stopping_since.get().map(|since| self.timeline.uptime().saturating_sub(*since))
    }

    /// Deletes the checkpoints of a query that was retired.
    pub fn discard(&self, query: &Query) {
        self.checkpoints.push(Task::Delete(query.id));
    }

    /// For the rows that one request selects, or the events that one `lateness` request reads.
    pub fn one_shot_bytes(&self) -> usize {
        (self.limits.memory / 16).clamp(4 << 20, 64 << 20) as usize
    }

    /// For the tables of one engine.
    pub fn space(&self) -> Space {
        self.memory.space(self.store.checkpoints().runs().files())
    }

    /// One turn of the pager.
    pub fn page(&self) -> Turn {
        if self.stopping_since.get().is_some() {
            return Turn::Done;
        }
        if self.memory.turn() { Turn::Again } else { Turn::Wait(None) }
    }

    pub fn reader(&self, stream: &Arc<Stream>) -> StreamReader {
        StreamReader::new(Arc::clone(stream), Arc::clone(&self.cache), Arc::clone(&self.crew))
    }

    fn check_free_disk(&self) -> Result<(), Error> {
        self.limits.check_free_disk(&self.store)
    }
}
