//! The workers that all runners share.
//!
//! One works for each core. A worker is added for each turn that overruns, so that a slow disk holds
//! up only its own query, and ends again when it has had nothing to do for a while.

mod schedule;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::task::{Wake, Waker};
use std::thread::{self, JoinHandle, Thread};
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use self::schedule::Schedule;
use crate::base::signal::{Signal, Turn};
use crate::clock::timeline::Timeline;

/// How many overrunning turns there may be before the others have to wait for them.
const SPARE_WORKERS: usize = 30;
const SPARE_LIFETIME: Duration = Duration::from_secs(5);
/// Evaluating an expression recurses. Only the pages that are touched cost memory.
pub const STACK_BYTES: usize = 16 << 20;

pub struct Pool {
    timeline: Arc<Timeline>,
    cores: usize,
    state: Mutex<State>,
}

struct State {
    schedule: Schedule,
    /// All but those whose turn it is.
    tasks: BTreeMap<u64, Task>,
    workers: Vec<JoinHandle<()>>,
    /// None until the pool is started. A simulation never does that, and gives the turns itself.
    most_workers: usize,
    /// Each with the uptime at which it looks for work by itself. The longest idle comes first.
    idle: Vec<(Thread, Duration)>,
    is_closed: bool,
}

struct Task {
    signal: Arc<Signal>,
    turn: Box<dyn FnMut() -> Turn + Send>,
}

struct TaskWaker {
    pool: Weak<Pool>,
    id: u64,
}

impl Wake for TaskWaker {
    fn wake(self: Arc<Self>) {
        if let Some(pool) = self.pool.upgrade() {
            let state = &mut *pool.state.lock();
            state.schedule.wake(self.id);
            pool.rouse(state);
        }
    }
}

impl Pool {
    pub fn new(timeline: Arc<Timeline>, cores: usize) -> Arc<Self> {
        let (tasks, workers, most_workers, idle, is_closed) = Default::default();
        let schedule = Schedule::new(cores);
        let state = State { schedule, tasks, workers, most_workers, idle, is_closed };
        Arc::new(Self { timeline, cores, state: Mutex::new(state) })
    }

    pub fn start(self: &Arc<Self>) -> io::Result<()> {
        let state = &mut *self.state.lock();
        state.most_workers = self.cores + SPARE_WORKERS;
        self.add_worker(state)
    }

    /// It gets a turn now, and then whenever `signal` is raised or it has asked for one.
    pub fn add(
        self: &Arc<Self>,
        id: u64,
        signal: Arc<Signal>,
        turn: impl FnMut() -> Turn + Send + 'static,
    ) {
        signal.forward_to(Waker::from(Arc::new(TaskWaker { pool: Arc::downgrade(self), id })));
        let state = &mut *self.state.lock();
        state.tasks.insert(id, Task { signal, turn: Box::new(turn) });
        state.schedule.add(id);
        self.rouse(state);
    }

    /// Waits until every task is done, and ends the workers.
    pub fn join(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        state.idle.iter().for_each(|(worker, _)| worker.unpark());
        while let Some(worker) = state.workers.pop() {
            drop(MutexGuard::unlocked(&mut state, || worker.join()));
        }
    }

    fn work(self: &Arc<Self>) {
        let (me, mut last_turn) = (thread::current(), self.timeline.uptime());
        let mut state = self.state.lock();
        loop {
            state.idle.retain(|(worker, _)| worker.id() != me.id());
            let now = self.timeline.uptime();
            if let Some(id) = state.schedule.next(now) {
                self.rouse(&mut state);
                self.give_turn(&mut state, id);
                last_turn = now;
                continue;
            }
            if state.is_closed && state.schedule.is_empty() {
                return state.idle.iter().for_each(|(worker, _)| worker.unpark());
            }
            let is_spare = state.workers.len() > self.cores + 1 && !state.is_closed;
            if is_spare && now >= last_turn + SPARE_LIFETIME {
                state.workers.retain(|worker| worker.thread().id() != me.id());
                return self.rouse(&mut state);
            }
            let retires = is_spare.then_some(last_turn + SPARE_LIFETIME);
            let wakes = [state.unwatched(), retires].into_iter().flatten().min();
            state.idle.push((me.clone(), wakes.unwrap_or(Duration::MAX)));
            MutexGuard::unlocked(&mut state, || match wakes {
                Some(wakes) => thread::park_timeout(wakes.saturating_sub(now)),
                None => thread::park(),
            });
        }
    }

    /// For a task whose turn the schedule has begun.
    fn give_turn(&self, state: &mut MutexGuard<'_, State>, id: u64) {
        let Some(mut task) = state.tasks.remove(&id) else { return };
        let (turn, task) = MutexGuard::unlocked(state, move || {
            task.signal.lower();
            let turn = catch_unwind(AssertUnwindSafe(&mut task.turn)).unwrap_or(Turn::Done);
            (turn, (turn != Turn::Done).then_some(task))
        });
        state.tasks.extend(task.map(|task| (id, task)));
        state.schedule.end(id, turn, self.timeline.uptime());
    }

    /// Sees to it that some worker looks by the time that the next turn is due.
    fn rouse(self: &Arc<Self>, state: &mut State) {
        if state.unwatched().is_none() {
            return;
        }
        if let Some((worker, wakes)) = state.idle.last_mut() {
            *wakes = Duration::ZERO;
            worker.unpark();
        } else if state.workers.len() < state.most_workers
            && let Err(error) = self.add_worker(state)
        {
            tracing::warn!(%error, "no more workers can be started");
        }
    }

    fn add_worker(self: &Arc<Self>, state: &mut State) -> io::Result<()> {
        let (pool, builder) = (Arc::clone(self), thread::Builder::new().name("worker".to_owned()));
        let worker = builder.stack_size(STACK_BYTES).spawn(move || pool.work())?;
        state.idle.push((worker.thread().clone(), Duration::ZERO));
        state.workers.push(worker);
        Ok(())
    }
}

impl State {
    /// When the next turn is due, unless an idle worker will look by then.
    fn unwatched(&self) -> Option<Duration> {
        self.schedule.due().filter(|due| self.idle.iter().all(|(_, wakes)| wakes > due))
    }
}

/// What a simulation does in place of the workers.
#[cfg(test)]
impl Pool {
    /// The tasks that have work at that uptime, in the order in which workers would take them.
    pub fn ready(&self, uptime: Duration) -> Vec<u64> {
        self.state.lock().schedule.ready(uptime).collect()
    }

    pub fn turn_of(&self, id: u64) {
        let mut state = self.state.lock();
        state.schedule.wake(id);
        state.schedule.begin(id, self.timeline.uptime());
        self.give_turn(&mut state, id);
    }
}
