//! Runs queries: feeds their engines, publishes what comes out, and takes checkpoints.

pub mod checkpoint;
pub mod excerpt;
pub mod progress;
pub mod query;
pub mod runner;
pub mod status;
pub mod table;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use self::checkpoint::{Task, Timings};
use self::query::Query;
use crate::base::queue::Queue;
use crate::base::signal::Signal;
use crate::base::{Error, Limits};
use crate::clock::timeline::Timeline;
use crate::store::Store;
use crate::stream::cache::Cache;
use crate::stream::{SpareCores, Stream, StreamReader};

const REPLAYS_AT_ONCE: usize = 2;

/// What all queries run on. It is handed its queries, and looks up no name.
pub struct Runtime {
    pub limits: Limits,
    pub timeline: Arc<Timeline>,
    store: Store,
    pub cache: Arc<Cache>,
    pub spare_cores: Arc<SpareCores>,
    pub checkpoints: Queue<Task>,
    /// Raised when retention may have something to do.
    pub keeper: Signal,
    /// Queries that have no runner yet.
    pub unstarted: Mutex<Vec<Arc<Query>>>,
    pub is_stopping: AtomicBool,
    /// Each replay for `lateness` holds one, which bounds their memory together.
    pub replays: Arc<Semaphore>,
    pub timings: Timings,
}

impl Runtime {
    pub fn new(store: Store, timeline: Timeline, limits: Limits) -> Self {
        Self {
            limits,
            timeline: Arc::new(timeline),
            store,
            cache: Arc::default(),
            spare_cores: Arc::default(),
            checkpoints: Queue::default(),
            keeper: Signal::default(),
            unstarted: Mutex::default(),
            is_stopping: AtomicBool::new(false),
            replays: Arc::new(Semaphore::new(REPLAYS_AT_ONCE)),
            timings: Timings::default(),
        }
    }

    /// Takes all queries that there are at start-up, and deletes the checkpoints of any other.
    pub fn start_all(&self, queries: Vec<Arc<Query>>) {
        self.checkpoints.push(Task::Sweep(BTreeSet::from_iter(queries.iter().map(|it| it.id))));
        queries.into_iter().for_each(|query| self.start(query));
    }

    pub fn start(&self, query: Arc<Query>) {
        query.chain.wake();
        self.unstarted.lock().push(query);
    }

    /// Deletes the checkpoints of a query that was retired.
    pub fn discard(&self, query: &Query) {
        self.checkpoints.push(Task::Delete(query.id));
    }

    pub fn reader(&self, stream: &Arc<Stream>) -> StreamReader {
        StreamReader::new(
            Arc::clone(stream),
            Arc::clone(&self.cache),
            Arc::clone(&self.spare_cores),
        )
    }

    fn check_free_disk(&self) -> Result<(), Error> {
        self.limits.check_free_disk(&self.store)
    }
}
