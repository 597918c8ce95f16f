//! Wake-ups for the worker threads. They carry no data: a woken worker looks for itself.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Wake, Waker};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, RwLock};

/// What a worker wants after one turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    Again,
    /// Again, but after all others that have work now.
    GiveWay,
    /// Nothing to do until its signal is raised, or at most this long.
    Wait(Option<Duration>),
    Done,
}

/// A flag that one worker waits for. Raising it again before that one looks costs one atomic.
#[derive(Debug, Default)]
pub struct Signal {
    is_raised: AtomicBool,
    lock: Mutex<()>,
    changed: Condvar,
    waker: OnceLock<Waker>,
}

impl Signal {
    pub fn raise(&self) {
        if self.is_raised.swap(true, Ordering::SeqCst) {
            return;
        }
        if let Some(waker) = self.waker.get() {
            return waker.wake_by_ref();
        }
        drop(self.lock.lock());
        self.changed.notify_one();
    }

    /// For a worker that has no thread of its own to wait on.
    pub fn forward_to(&self, waker: Waker) {
        self.waker.get_or_init(|| waker);
    }

    /// Lowers the flag without waiting, and says whether it was raised.
    pub fn lower(&self) -> bool {
        self.is_raised.swap(false, Ordering::SeqCst)
    }

    /// Returns once the flag is raised or the limit has passed, and lowers it.
    pub fn wait(&self, limit: Option<Duration>) {
        let mut guard = self.lock.lock();
        if self.lower() {
            return;
        }
        match limit {
            Some(limit) => drop(self.changed.wait_for(&mut guard, limit)),
            None => self.changed.wait(&mut guard),
        }
        self.lower();
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.raise();
    }
}

/// The runners that must all take a turn for a query to reach the horizon: its own, and those of
/// every query that it reads, directly or not.
#[derive(Clone, Debug)]
pub struct Chain {
    pub own: Arc<Signal>,
    upstream: Arc<[Arc<Signal>]>,
}

impl Chain {
    pub fn after<'a>(read: impl Iterator<Item = &'a Self>) -> Self {
        let mut upstream: Vec<Arc<Signal>> =
            read.flat_map(|chain| chain.upstream.iter().chain([&chain.own])).cloned().collect();
        upstream.sort_by_key(Arc::as_ptr);
        upstream.dedup_by(|left, right| Arc::ptr_eq(left, right));
        Self { own: Arc::default(), upstream: upstream.into() }
    }

    pub fn wake(&self) {
        self.wake_upstream();
        self.own.raise();
    }

    pub fn wake_upstream(&self) {
        self.upstream.iter().for_each(|signal| signal.raise());
    }
}

/// The queries that read one stream or query, by name.
#[derive(Debug, Default)]
pub struct Readers(RwLock<BTreeMap<String, Chain>>);

impl Readers {
    pub fn add(&self, name: &str, chain: &Chain) {
        self.0.write().insert(name.to_owned(), chain.clone());
    }

    pub fn remove(&self, name: &str) {
        self.0.write().remove(name);
    }

    pub fn names(&self) -> Vec<String> {
        self.0.read().keys().cloned().collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.read().is_empty()
    }

    /// For new entries, which a reader can take only once its other sources have come as far.
    pub fn wake_chains(&self) {
        self.0.read().values().for_each(Chain::wake);
    }

    /// For mere progress. Waking whole chains for that would never end.
    pub fn wake(&self) {
        self.0.read().values().for_each(|chain| chain.own.raise());
    }
}
