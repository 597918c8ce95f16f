//! The threads. Each only calls a worker's `turn` and waits as it says, so a simulation can make the
//! same calls on one thread.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::rows::{Indexer, Pace};
use super::trimming::Trimmer;
use super::{Parts, Workers};
use crate::base::Error;
use crate::base::signal::{Signal, Turn};
use crate::catalog::cleaner::Cleaner;
use crate::ingest::Committer;
use crate::runtime::Runtime;
use crate::runtime::checkpoint::Checkpointer;
use crate::runtime::pool::{Pool, STACK_BYTES};

/// Every write wakes the cleaner, which rests this long after each pass.
const CLEANER_REST: Duration = Duration::from_millis(500);
/// A committer that wakes this much too late was frozen, as by SIGSTOP or a paused container.
const OVERSLEEP: Duration = Duration::from_millis(500);
/// More would wait for the one that changes its state.
const MOST_CORES_FOR_A_QUERY: usize = 16;

pub struct Threads {
    committer: JoinHandle<()>,
    pool: Arc<Pool>,
    crew: Vec<JoinHandle<()>>,
    pager: JoinHandle<()>,
    checkpointer: JoinHandle<()>,
    cleaner: JoinHandle<()>,
    eraser: JoinHandle<()>,
    indexer: JoinHandle<()>,
}

impl Threads {
    pub(super) fn start(parts: &Arc<Parts>, workers: Workers) -> Result<Self, Error> {
        let Workers { committer, checkpointer, cleaner, mut eraser, pool } = workers;
        let erasing = Arc::clone(&parts.runtime.gate.eraser);
        let (parts, runtime) = (Arc::clone(parts), Arc::clone(&parts.runtime));
        let (paging, crew) = (Arc::clone(&runtime), Arc::clone(&runtime.crew));
        let (cleaning, indexing) = (Arc::clone(&parts), Arc::clone(&parts));
        let started = || {
            pool.start()?;
            Ok(Self {
                pool: Arc::clone(&pool),
                crew: (1..cores().min(MOST_CORES_FOR_A_QUERY))
                    .map(|_| spawn("crew", crew.hire()))
                    .collect::<io::Result<_>>()?,
                pager: spawn("pager", move || page(&paging))?,
                checkpointer: spawn("checkpointer", || write_checkpoints(checkpointer))?,
                cleaner: spawn("cleaner", move || clean(cleaner, &cleaning))?,
                indexer: spawn("indexer", move || keep_indexes(&indexing))?,
                eraser: spawn("eraser", move || drive(&erasing, || eraser.turn()))?,
                committer: spawn("committer", move || commit(committer, &parts, &pool))?,
            })
        };
        started()
            .map_err(|error: io::Error| Error::Internal(format!("cannot start a thread: {error}")))
    }

    pub fn stop(self, parts: &Arc<Parts>) {
        parts.writes.close();
        drop(self.committer.join());
        let streams = parts.catalog.streams();
        streams.iter().flat_map(|stream| stream.events()).for_each(|events| events.log.rest());
        let queries = parts.catalog.queries();
        parts.runtime.stop(&queries);
        drop(self.eraser.join());
        self.pool.join();
        parts.runtime.crew.close();
        self.crew.into_iter().for_each(|member| drop(member.join()));
        drop(self.pager.join());
        queries.iter().for_each(|query| query.release_waiters());
        let last_checkpoints = parts.runtime.checkpoints.close();
        drop(self.checkpointer.join());
        Checkpointer::new(Arc::clone(&parts.runtime)).perform(last_checkpoints);
        self.cleaner.thread().unpark();
        parts.runtime.cleaner.raise();
        drop(self.cleaner.join());
        self.indexer.thread().unpark();
        parts.indexes.signal.raise();
        drop(self.indexer.join());
    }
}

pub fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    thread::Builder::new().name(name.to_owned()).stack_size(STACK_BYTES).spawn(work)
}

fn drive(signal: &Signal, mut turn: impl FnMut() -> Turn) {
    loop {
        match turn() {
            Turn::Again | Turn::GiveWay => {}
            Turn::Wait(limit) => signal.wait(limit),
            Turn::Done => return,
        }
    }
}

fn commit(mut committer: Committer, parts: &Parts, pool: &Arc<Pool>) {
    let mut wakes_by = None;
    let ended = catch_unwind(AssertUnwindSafe(|| {
        drive(parts.writes.signal(), || {
            if wakes_by.take().is_some_and(|latest| Instant::now() > latest) {
                parts.runtime.timeline.note_freeze();
            }
            let turn = committer.turn();
            if let Turn::Wait(Some(limit)) = turn {
                wakes_by = Some(Instant::now() + limit + OVERSLEEP);
            }
            parts.runtime.launch(pool);
            turn
        });
    }));
    if ended.is_err() {
        let cause = "writing has stopped after an internal error: restart the server";
        parts.writes.fail(Error::Internal(cause.to_owned()));
    }
}

fn page(runtime: &Runtime) {
    let mut trimmer = Trimmer::new(runtime.memory.clone());
    drive(&runtime.pager, || match (runtime.page(), trimmer.look()) {
        (Turn::Wait(None), again) => Turn::Wait(again),
        (turn, _) => turn,
    });
}

fn write_checkpoints(mut checkpointer: Checkpointer) {
    let runtime = Arc::clone(&checkpointer.runtime);
    drive(&runtime.checkpoints.signal, || checkpointer.turn());
}

fn clean(mut cleaner: Cleaner, Parts { runtime, indexes, .. }: &Parts) {
    drive(&runtime.cleaner, || {
        if runtime.stopping_for().is_some() {
            return Turn::Done;
        }
        let turn = cleaner.turn();
        indexes.wake();
        thread::park_timeout(CLEANER_REST);
        turn
    });
}

fn keep_indexes(parts: &Arc<Parts>) {
    let (indexer, mut pace) = (Indexer(Arc::clone(parts)), Pace::new(cores()));
    drive(&parts.indexes.signal, || {
        pace.rest_if_due();
        if parts.runtime.stopping_for().is_some() { Turn::Done } else { indexer.turn() }
    });
    indexer.save_all();
}
