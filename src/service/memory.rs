//! The memory that requests share, and the disk that takes what does not fit.

use std::path::Path;
use std::sync::Arc;

use tokio::sync::{Mutex, Semaphore};

use super::threads::cores;
use super::waiting::blocking;
use crate::base::allowance::Allowance;
use crate::base::spool::{Spool, Spools};
use crate::base::{Error, Limits};

const ANSWERS_BYTES: usize = 32 << 20;
const FRAMES_BYTES: usize = 32 << 20;

pub struct Memory {
    /// For large answers that their clients have yet to take.
    pub answers: Allowance,
    /// For the newest frames of feeds that are followed.
    pub frames: Allowance,
    pub spools: Spools,
    /// Each read of a log holds a frame and a page.
    reads: Arc<Semaphore>,
    /// Held while an answer goes to disk. Reads wait behind that, so answers cannot pile up.
    spooling: Mutex<()>,
}

impl Memory {
    pub fn new(folder: &Path, limits: &Limits) -> Self {
        Self {
            answers: Allowance::new(ANSWERS_BYTES),
            frames: Allowance::new(FRAMES_BYTES),
            spools: Spools { folder: folder.into(), min_free_bytes: limits.min_free_disk_bytes },
            reads: Arc::new(Semaphore::new(2 * cores())),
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

    pub async fn spool_answer(&self, answer: bytes::Bytes) -> Result<Spool, Error> {
        let (_spooling, spools) = (self.spooling.lock().await, self.spools.clone());
        blocking(move || spools.create_with(&answer)).await?
    }
}
