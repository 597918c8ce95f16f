//! The memory that requests share, and the disk that takes what does not fit.

use std::path::Path;
use std::sync::Arc;

use tokio::sync::{Mutex, Semaphore};

use super::threads::cores;
use super::waiting::blocking;
use crate::base::allowance::Allowance;
use crate::base::spool::{Spool, Spools};
use crate::base::{Error, Limits};
use crate::runtime::admission::Admission;

const ANSWERS_BYTES: usize = 32 << 20;
const FRAMES_BYTES: usize = 32 << 20;
const DECODING_BYTES: usize = 128 << 20;
const UPLOADS_AT_ONCE: usize = 2;

pub struct Memory {
    /// For large answers that their clients have yet to take.
    pub answers: Allowance,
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

impl Memory {
    pub fn new(folder: &Path, limits: &Limits) -> Self {
        Self {
            answers: Allowance::new(ANSWERS_BYTES),
            frames: Allowance::new(FRAMES_BYTES),
            decoding: Allowance::new(DECODING_BYTES),
            uploads: Admission::new(UPLOADS_AT_ONCE),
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
