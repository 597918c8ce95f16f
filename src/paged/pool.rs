//! The memory of one process, and the work that keeps its tables within it.

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::Files;
use super::merge::Merge;
use super::meter::{Charge, Meter};
use super::run::{Cache, Run};
use super::space::{Shared, Space};
use super::stack::Stack;

/// How much of a merge the pager does before it looks for more urgent work.
const SLICE_BYTES: u64 = 512 << 10;
/// With less, each lookup would read a directory again.
const LEAST_CACHE_BYTES: u64 = 256 << 10;

#[derive(Clone)]
pub struct Pool(pub(super) Arc<Inner>);

pub(super) struct Inner {
    limit: u64,
    pub sizes: Sizes,
    pub frugal_sizes: Sizes,
    /// By claims, and by tables that are being written to.
    pub held: Meter,
    /// How many hold anything.
    pub holders: Meter,
    reserved: Meter,
    pub unwritten: Meter,
    pub small_runs: Meter,
    pub cache: Cache,
    pub spaces: Mutex<BTreeMap<u64, Weak<Shared>>>,
    next_space: AtomicU64,
    writes: Mutex<VecDeque<(Weak<Run>, Weak<Stack>)>>,
    merges: Mutex<VecDeque<Weak<Merge>>>,
    wake_pager: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

/// In bytes. The shares of the limit leave room for what nobody counts.
#[derive(Clone, Copy)]
pub(super) struct Sizes {
    /// For `held` and `reserved` together.
    shared: u64,
    /// For `held`, however much is reserved.
    least_held: u64,
    pub unwritten: u64,
    pub small_runs: u64,
    /// A run up to this size needs no file.
    pub small_run: usize,
    pub tree: usize,
    pub batch: usize,
    pub block: usize,
}

impl Sizes {
    fn of(limit: u64) -> Self {
        let share = |divisor: u64, least, most| (limit / divisor).clamp(least, most) as usize;
        Self {
            shared: limit / 2,
            least_held: limit / 5,
            unwritten: (limit / 10).min(128 << 20),
            small_runs: limit / 32,
            small_run: share(512, 0, 64 << 10),
            tree: share(16, 1024, 32 << 20),
            batch: share(32, 1024, 32 << 20),
            block: share(32, 64, 4096),
        }
    }

    fn frugal(self) -> Self {
        const MOST: usize = 4 << 20;
        let unwritten = self.unwritten.min(MOST as u64 * 3 / 2);
        Self { unwritten, tree: self.tree.min(MOST), batch: self.batch.min(MOST), ..self }
    }
}

/// In bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub state: u64,
    pub cache: u64,
    pub reserved: u64,
}

/// Memory that is not state. State makes room for it.
pub struct Reservation {
    pool: Pool,
    charge: Charge,
}

impl Pool {
    pub fn new(limit: u64) -> Self {
        Self::with_cache(limit, (limit / 5).max(LEAST_CACHE_BYTES))
    }

    pub(super) fn with_cache(limit: u64, cache: u64) -> Self {
        Self(Arc::new(Inner {
            limit,
            sizes: Sizes::of(limit),
            frugal_sizes: Sizes::of(limit).frugal(),
            held: Meter::default(),
            holders: Meter::default(),
            reserved: Meter::default(),
            unwritten: Meter::default(),
            small_runs: Meter::default(),
            cache: Cache::new(cache),
            spaces: Mutex::default(),
            next_space: AtomicU64::new(0),
            writes: Mutex::default(),
            merges: Mutex::default(),
            wake_pager: OnceLock::new(),
        }))
    }

    pub fn limit(&self) -> u64 {
        self.0.limit
    }

    pub fn usage(&self) -> Usage {
        let Inner { held, unwritten, small_runs, cache, reserved, .. } = &*self.0;
        let state = held.get() + unwritten.get() + small_runs.get();
        Usage { state, cache: cache.bytes(), reserved: reserved.get() }
    }

    pub fn space(&self, files: Arc<dyn Files>) -> Space {
        Space::new(self.clone(), self.0.next_space.fetch_add(1, Relaxed), files)
    }

    /// It never waits. Callers keep all reservations together under 3/8 of the limit.
    pub fn reserve(&self, bytes: u64) -> Reservation {
        let mut reservation = Reservation { pool: self.clone(), charge: self.0.reserved.charge(0) };
        reservation.resize(bytes);
        reservation
    }

    /// Promises that [`Self::turn`] is called after each `wake`, until it has nothing to do.
    pub fn set_pager(&self, wake: impl Fn() + Send + Sync + 'static) {
        self.0.wake_pager.get_or_init(|| Box::new(wake));
    }

    /// Writes one run, or a slice of one merge. Says whether there was any work.
    pub fn turn(&self) -> bool {
        if self.write_oldest() {
            return true;
        }
        let Some(next) = self.0.merges.lock().pop_front() else { return false };
        if next.upgrade().is_some_and(|merge| !merge.advance(SLICE_BYTES)) {
            self.0.merges.lock().push_back(next);
        }
        true
    }

    pub(super) fn wake_pager(&self) {
        self.0.wake_pager.get().inspect(|wake| wake());
    }

    pub(super) fn has_pager(&self) -> bool {
        self.0.wake_pager.get().is_some()
    }

    pub(super) fn write_oldest(&self) -> bool {
        let Some((run, stack)) = self.0.writes.lock().pop_front() else { return false };
        if run.upgrade().is_some_and(|run| run.write().is_ok())
            && let Some(stack) = stack.upgrade()
        {
            stack.review();
        }
        true
    }

    /// With no pager, or one that is behind, the caller writes.
    pub(super) fn schedule_write(&self, run: &Arc<Run>, stack: Weak<Stack>, sizes: &Sizes) {
        self.0.writes.lock().push_back((Arc::downgrade(run), stack));
        self.wake_pager();
        while (!self.has_pager() || self.0.unwritten.get() > sizes.unwritten) && self.write_oldest()
        {
        }
    }

    pub(super) fn schedule_merge(&self, merge: &Arc<Merge>) {
        if let Some(wake) = self.0.wake_pager.get() {
            self.0.merges.lock().push_back(Arc::downgrade(merge));
            wake();
        }
    }

    #[inline]
    fn budget(&self) -> u64 {
        let Sizes { shared, least_held, .. } = self.0.sizes;
        shared.saturating_sub(self.0.reserved.get()).max(least_held)
    }

    #[inline]
    pub(super) fn is_pressed(&self) -> bool {
        self.0.held.get() > self.budget()
    }

    /// All who hold less than this fill no more than half of the budget.
    pub(super) fn is_large(&self, bytes: u64) -> bool {
        bytes > self.budget() / 2 / self.0.holders.get().max(1)
    }

    /// Asks the large holders to page out, since those that are idle would not notice.
    pub(super) fn relieve(&self) {
        if self.is_pressed() {
            let spaces = Vec::from_iter(self.0.spaces.lock().values().filter_map(Weak::upgrade));
            spaces.iter().for_each(|space| space.ask_to_page_out());
        }
    }
}

impl Reservation {
    pub fn resize(&mut self, bytes: u64) {
        let grows = bytes > self.charge.bytes();
        self.charge.resize(bytes);
        if grows {
            self.pool.relieve();
        }
    }
}
