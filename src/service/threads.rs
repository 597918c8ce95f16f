//! The threads. Each only calls a worker's `turn` and waits as it says, so a simulation can make the
//! same calls on one thread.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::{Parts, Workers};
use crate::base::Error;
use crate::base::signal::{Signal, Turn};
use crate::catalog::keeper::Keeper;
use crate::ingest::Committer;
use crate::runtime::Runtime;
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
    pub(super) fn start(parts: &Arc<Parts>, workers: Workers) -> Result<Self, Error> {
        let Workers { committer, checkpointer, keeper } = workers;
        let (parts, runtime) = (Arc::clone(parts), Arc::clone(&parts.runtime));
        parts
            .runtime
            .spare_cores
            .add(thread::available_parallelism().map_or(0, |cores| cores.get() - 1));
        let started = || {
            Ok(Self {
                checkpointer: spawn("checkpointer", || write_checkpoints(checkpointer))?,
                keeper: spawn("keeper", move || keep(keeper, &runtime))?,
                committer: spawn("committer", move || commit(committer, &parts))?,
            })
        };
        started()
            .map_err(|error: io::Error| Error::Internal(format!("cannot start a thread: {error}")))
    }

    pub fn stop(self, parts: &Arc<Parts>) {
        parts.writes.close();
        let runners = self.committer.join().unwrap_or_default();
        parts.runtime.is_stopping.store(true, Ordering::SeqCst);
        let queries = parts.catalog.queries();
        queries.iter().for_each(|query| query.chain.own.raise());
        runners.into_iter().for_each(|runner| drop(runner.join()));
        queries.iter().for_each(|query| query.release_waiters());
        let last_checkpoints = parts.runtime.checkpoints.close();
        drop(self.checkpointer.join());
        Checkpointer { runtime: Arc::clone(&parts.runtime) }.perform(last_checkpoints);
        self.keeper.thread().unpark();
        parts.runtime.keeper.raise();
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

fn commit(mut committer: Committer, parts: &Arc<Parts>) -> Vec<JoinHandle<()>> {
    let (mut runners, mut wakes_by) = (Vec::new(), None);
    let ended = catch_unwind(AssertUnwindSafe(|| {
        drive(parts.writes.signal(), || {
            if wakes_by.take().is_some_and(|latest| Instant::now() > latest) {
                parts.runtime.timeline.note_freeze();
            }
            let turn = committer.turn();
            if let Turn::Wait(Some(limit)) = turn {
                wakes_by = Some(Instant::now() + limit + OVERSLEEP);
            }
            if start_runners(parts, &mut runners) || turn == Turn::Done {
                return turn;
            }
            Turn::Wait(Some(Duration::from_millis(100)))
        });
    }));
    if ended.is_err() {
        let cause = "writing has stopped after an internal error: restart the server";
        parts.writes.fail(Error::Internal(cause.to_owned()));
    }
    runners
}

/// Says whether all were started. The others are left for the next try.
fn start_runners(parts: &Arc<Parts>, runners: &mut Vec<JoinHandle<()>>) -> bool {
    while let Some(query) = { parts.runtime.unstarted.lock().pop() } {
        let mut runner = Runner::new(Arc::clone(&parts.runtime), Arc::clone(&query));
        let signal = Arc::clone(&query.chain.own);
        match spawn("runner", move || drive(&signal, || runner.turn())) {
            Ok(thread) => {
                runners.retain(|runner| !runner.is_finished());
                runners.push(thread);
            }
            Err(error) => {
                tracing::error!(query = query.name, %error, "a query's thread cannot be started");
                parts.runtime.unstarted.lock().push(query);
                return false;
            }
        }
    }
    true
}

fn write_checkpoints(mut checkpointer: Checkpointer) {
    let runtime = Arc::clone(&checkpointer.runtime);
    drive(&runtime.checkpoints.signal, || checkpointer.turn());
}

fn keep(mut keeper: Keeper, runtime: &Runtime) {
    drive(&runtime.keeper, || {
        if runtime.is_stopping.load(Ordering::SeqCst) {
            return Turn::Done;
        }
        let turn = keeper.turn();
        thread::park_timeout(KEEPER_REST);
        turn
    });
}
