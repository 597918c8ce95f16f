//! The threads. Each only calls a worker's `turn` and waits as it says, so a simulation can make the
//! same calls on one thread.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::Workers;
use crate::base::Error;
use crate::base::signal::{Signal, Turn};
use crate::catalog::keeper::Keeper;
use crate::catalog::shared::Shared;
use crate::ingest::Committer;
use crate::runtime::checkpoint::Checkpointer;
use crate::runtime::runner::Runner;

/// Every write wakes the keeper, which rests this long after each pass.
const KEEPER_REST: Duration = Duration::from_millis(500);
/// A committer that wakes this much too late was frozen, as by SIGSTOP or a paused container.
const OVERSLEEP: Duration = Duration::from_secs(2);
/// Evaluating an expression recurses. Only the pages that are touched cost memory.
const STACK_BYTES: usize = 16 << 20;

pub struct Threads {
    /// It starts the runners, and hands over their threads when it ends.
    committer: JoinHandle<Vec<JoinHandle<()>>>,
    checkpointer: JoinHandle<()>,
    keeper: JoinHandle<()>,
}

impl Threads {
    pub fn start(shared: &Arc<Shared>, workers: Workers) -> Result<Self, Error> {
        let Workers { committer, checkpointer, keeper } = workers;
        let shared = Arc::clone(shared);
        shared.spare_cores.add(thread::available_parallelism().map_or(0, |cores| cores.get() - 1));
        let started = || {
            Ok(Self {
                checkpointer: spawn("checkpointer", || write_checkpoints(checkpointer))?,
                keeper: spawn("keeper", || keep(keeper))?,
                committer: spawn("committer", move || commit(committer, &shared))?,
            })
        };
        started()
            .map_err(|error: io::Error| Error::Internal(format!("cannot start a thread: {error}")))
    }

    pub fn stop(self, shared: &Arc<Shared>) {
        drop(shared.writes.close());
        let runners = self.committer.join().unwrap_or_default();
        shared.is_stopping.store(true, Ordering::SeqCst);
        let queries = shared.queries();
        queries.iter().for_each(|query| query.chain.own.raise());
        runners.into_iter().for_each(|runner| drop(runner.join()));
        queries.iter().for_each(|query| query.release_waiters());
        let last_checkpoints = shared.checkpoints.close();
        drop(self.checkpointer.join());
        Checkpointer { shared: Arc::clone(shared) }.perform(last_checkpoints);
        self.keeper.thread().unpark();
        shared.keeper.raise();
        drop(self.keeper.join());
    }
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
            Turn::Again => {}
            Turn::Wait(limit) => signal.wait(limit),
            Turn::Done => return,
        }
    }
}

fn commit(mut committer: Committer, shared: &Arc<Shared>) -> Vec<JoinHandle<()>> {
    let (mut runners, mut wakes_by) = (Vec::new(), None);
    let ended = catch_unwind(AssertUnwindSafe(|| {
        drive(&shared.writes.signal, || {
            if wakes_by.take().is_some_and(|latest| Instant::now() > latest) {
                shared.timeline.note_freeze();
            }
            let turn = committer.turn();
            if let Turn::Wait(Some(limit)) = turn {
                wakes_by = Some(Instant::now() + limit + OVERSLEEP);
            }
            if start_runners(shared, &mut runners) || turn == Turn::Done {
                return turn;
            }
            Turn::Wait(Some(Duration::from_millis(100)))
        });
    }));
    if ended.is_err() {
        let cause = "writing has stopped after an internal error: restart the server";
        *shared.outage.lock() = Some(Error::Internal(cause.to_owned()));
        drop(shared.writes.close());
    }
    runners
}

/// Says whether all were started. The others are left for the next try.
fn start_runners(shared: &Arc<Shared>, runners: &mut Vec<JoinHandle<()>>) -> bool {
    while let Some(query) = { shared.unstarted.lock().pop() } {
        let mut runner = Runner::new(Arc::clone(shared), Arc::clone(&query));
        let signal = Arc::clone(&query.chain.own);
        match spawn("runner", move || drive(&signal, || runner.turn())) {
            Ok(thread) => {
                runners.retain(|runner| !runner.is_finished());
                runners.push(thread);
            }
            Err(error) => {
                tracing::error!(query = query.name, %error, "a query's thread cannot be started");
                shared.unstarted.lock().push(query);
                return false;
            }
        }
    }
    true
}

fn write_checkpoints(mut checkpointer: Checkpointer) {
    let shared = Arc::clone(&checkpointer.shared);
    drive(&shared.checkpoints.signal, || checkpointer.turn());
}

fn keep(mut keeper: Keeper) {
    let shared = Arc::clone(&keeper.shared);
    drive(&shared.keeper, || {
        if shared.is_stopping.load(Ordering::SeqCst) {
            return Turn::Done;
        }
        let turn = keeper.turn();
        thread::park_timeout(KEEPER_REST);
        turn
    });
}
