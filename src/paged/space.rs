//! One owner's part of the pool.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock, Weak};

use super::meter::Meter;
use super::pool::Sizes;
use super::{Files, Pool, Table};

/// Vectors and hash tables take up to this many times what is in them.
const SLACK: u64 = 2;
const LEAST_REPORTED_BYTES: u64 = 256;
/// The pager's thread sees to it that so much goes back to the system.
const LARGE_RELEASE_BYTES: u64 = 4 << 20;

/// What one engine keeps its tables in.
#[derive(Clone)]
pub struct Space(Arc<Shared>);

pub(super) struct Shared {
    pool: Pool,
    number: u64,
    files: Arc<dyn Files>,
    fault: OnceLock<Fault>,
    held: Meter,
    is_asked: AtomicBool,
    is_frugal: AtomicBool,
    revision: AtomicU64,
    wake_owner: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

/// Tells when the last table and snapshot of a space are gone.
#[derive(Clone)]
pub struct SpaceWatch(Weak<Shared>);

impl SpaceWatch {
    pub fn is_in_use(&self) -> bool {
        self.0.strong_count() > 0
    }
}

/// A page could not be read or written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Fault(pub String);

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        Self(error.to_string())
    }
}

impl Space {
    pub(super) fn new(pool: Pool, number: u64, files: Arc<dyn Files>) -> Self {
        let (fault, held, is_asked, is_frugal, revision, wake_owner) = Default::default();
        Self(Arc::new(Shared {
            pool,
            number,
            files,
            fault,
            held,
            is_asked,
            is_frugal,
            revision,
            wake_owner,
        }))
    }

    /// It has a pool of its own, in which a claim may have `budget` bytes. Its files are in memory.
    #[cfg(any(test, fuzzing))]
    pub fn in_memory(budget: u64) -> Self {
        let files = Arc::new(super::files::fake::MemoryFiles::default());
        Pool::new(budget.saturating_mul(2 * SLACK)).space(files)
    }

    pub fn watch(&self) -> SpaceWatch {
        SpaceWatch(Arc::downgrade(&self.0))
    }

    pub fn table(&self) -> Table {
        Table::new(self.clone())
    }

    pub fn claim(&self) -> Claim {
        Claim(Holding::new(self.clone()))
    }

    /// After a fault a table acts as if it lacked entries. So nothing that was worked out from
    /// tables may leave the engine without this check.
    #[inline]
    pub fn check(&self) -> Result<(), Fault> {
        self.0.fault.get().map_or(Ok(()), |fault| Err(fault.clone()))
    }

    /// `wake` is called after a fault, when the owner should page out, and at a new revision.
    pub fn set_owner(&self, wake: impl Fn() + Send + Sync + 'static) {
        self.0.wake_owner.get_or_init(|| Box::new(wake));
        self.0.pool.0.spaces.lock().insert(self.0.number, Arc::downgrade(&self.0));
    }

    /// Whether the pool has asked since the last call, and this space still holds much.
    pub fn should_page_out(&self) -> bool {
        self.0.is_asked.swap(false, Relaxed) && self.0.pool.is_large(self.0.held.get())
    }

    /// Whether its claims and tables hold more memory than an idle space should.
    pub fn holds_much(&self) -> bool {
        self.0.held.get() > self.sizes().small_run as u64
    }

    /// For moving much to tables while it is all still held: they take little memory meanwhile,
    /// whatever the pool has to spare, at the price of more runs.
    pub fn frugally(&self, work: impl FnOnce()) {
        self.0.is_frugal.store(true, Relaxed);
        work();
        self.0.is_frugal.store(false, Relaxed);
    }

    /// It rises when a large run is replaced, whose file goes only once no checkpoint names it.
    pub fn revision(&self) -> u64 {
        self.0.revision.load(Relaxed)
    }

    pub(super) fn revise(&self) {
        self.0.revision.fetch_add(1, Relaxed);
        self.0.wake();
    }

    /// Notes a fault for good.
    pub(super) fn note<T>(&self, outcome: Result<T, Fault>) -> Result<T, Fault> {
        outcome.inspect_err(|fault| {
            if self.0.fault.set(fault.clone()).is_ok() {
                self.0.wake();
            }
        })
    }

    #[inline]
    pub(super) fn pool(&self) -> &Pool {
        &self.0.pool
    }

    #[inline]
    pub(super) fn sizes(&self) -> &Sizes {
        let pool = &self.0.pool.0;
        if self.0.is_frugal.load(Relaxed) { &pool.frugal_sizes } else { &pool.sizes }
    }

    pub(super) fn files(&self) -> &dyn Files {
        &*self.0.files
    }
}

impl Shared {
    pub fn ask_to_page_out(&self) {
        if self.pool.is_large(self.held.get()) && !self.is_asked.swap(true, Relaxed) {
            self.wake();
        }
    }

    fn wake(&self) {
        self.wake_owner.get().inspect(|wake| wake());
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.pool.0.spaces.lock().remove(&self.number);
    }
}

/// Memory that is held outside any table.
pub struct Claim(Holding);

impl Claim {
    /// Says how much is held now. Tells whether it should be moved to a table. It is cheap.
    #[inline]
    pub fn is_too_much(&mut self, bytes: u64) -> bool {
        self.0.is_too_much(bytes.saturating_mul(SLACK))
    }
}

/// Tells the pool only of changes by more than a sixteenth, since all cores share its counts.
pub(super) struct Holding {
    pub space: Space,
    reported: u64,
}

impl Holding {
    pub fn new(space: Space) -> Self {
        Self { space, reported: 0 }
    }

    #[inline]
    pub fn is_too_much(&mut self, bytes: u64) -> bool {
        let is_new = (bytes == 0) != (self.reported == 0);
        if is_new || bytes.abs_diff(self.reported) > LEAST_REPORTED_BYTES + self.reported / 16 {
            self.report(bytes);
        }
        self.space.pool().is_pressed() && self.space.pool().is_large(bytes)
    }

    #[cold]
    fn report(&mut self, bytes: u64) {
        let (before, pool) = (std::mem::replace(&mut self.reported, bytes), self.space.pool());
        self.space.0.held.change(before, bytes);
        pool.0.held.change(before, bytes);
        pool.0.holders.change((before > 0).into(), (bytes > 0).into());
        if bytes > before {
            pool.relieve();
        } else if before - bytes > LARGE_RELEASE_BYTES {
            pool.wake_pager();
        }
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        self.report(0);
    }
}
