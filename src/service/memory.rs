//! The memory that requests share, and the disk that takes what does not fit.

use std::path::Path;
use std::sync::Arc;

use tokio::sync::{Mutex, Semaphore};

use super::Service;
use super::threads::cores;
use super::waiting::blocking;
use crate::base::allowance::Allowance;
use crate::base::spool::{Spool, Spools};
use crate::base::{Error, Limits};
use crate::paged::Pool;
use crate::runtime::admission::Admission;

const MIB: usize = 1 << 20;
/// About what reading one upload takes.
pub const UPLOAD_BYTES: usize = 16 * MIB;

/// Its parts come to 3/8 of the limit at most, unless that is under 32 MiB.
pub struct Memory {
    /// For large answers that their clients have yet to take.
    pub answers: Allowance,
    pub pool: Pool,
    /// For the newest frames of feeds that are followed.
    pub frames: Allowance,
    /// For what bodies become, until they are stored.
    pub decoding: Allowance,
    /// An upload is decoded piece by piece, so their number bounds their memory.
    pub uploads: Admission,
    /// Held while an upload is written to its log, so that other writes wait for one at most.
    pub storing_upload: Mutex<()>,
    pub spools: Spools,
    /// Each read of a log holds a frame and a page.
    reads: Arc<Semaphore>,
    /// Each read or write of a spool holds a thread.
    pieces: Semaphore,
    /// Held while an answer goes to disk. Reads wait behind that, so answers cannot pile up.
    spooling: Mutex<()>,
}

/// With less than a mebibyte, a few slow clients would keep all others waiting.
fn part(pool: &Pool, divisor: u64) -> usize {
    usize::try_from(pool.limit() / divisor).unwrap_or(usize::MAX).max(MIB)
}

impl Service {
    /// For the bodies of requests, up to that many bytes. Call it once.
    pub fn body_allowance(&self, most: usize) -> Allowance {
        let pool = &self.0.memory.pool;
        Allowance::new(pool, part(pool, 8).min(most))
    }
}

impl Memory {
    pub fn new(pool: &Pool, folder: &Path, limits: &Limits) -> Self {
        Self {
            answers: Allowance::new(pool, part(pool, 32).min(32 * MIB)),
            pool: pool.clone(),
            frames: Allowance::new(pool, part(pool, 32).min(32 * MIB)),
            decoding: Allowance::new(pool, part(pool, 8).min(64 * MIB * cores())),
            uploads: Admission::new((part(pool, 16) / UPLOAD_BYTES).clamp(1, cores())),
            storing_upload: Mutex::default(),
            spools: Spools { folder: folder.into(), min_free_bytes: limits.min_free_disk_bytes },
            reads: Arc::new(Semaphore::new(2 * cores())),
            pieces: Semaphore::new(2 * cores()),
            spooling: Mutex::default(),
        }
    }

    /// Call before making what may become a large answer.
    pub async fn wait_for_spooling(&self) {
        drop(self.spooling.lock().await);
    }

    /// Runs a read of a log off the runtime's workers, when its turn has come.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let turn = Arc::clone(&self.reads).acquire_owned().await;
        self.wait_for_spooling().await;
        // The turn comes back with the page, so the next read starts only once this one is taken.
        let (outcome, _turn) = blocking(move || (read(), turn)).await?;
        outcome
    }

    /// Runs one short read or write of a spool off the runtime's workers.
    pub async fn move_piece<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let _turn = self.pieces.acquire().await;
        blocking(work).await?
    }

    pub async fn spool_answer(&self, answer: bytes::Bytes) -> Result<Spool, Error> {
        let (_spooling, spools) = (self.spooling.lock().await, self.spools.clone());
        blocking(move || spools.create_with(&answer)).await?
    }
}
