//! A part of the server's memory that requests take shares of, in order of arrival.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::paged::{Pool, Reservation};

/// Bytes are counted in these, so that any share fits the semaphore's `u32`.
const UNIT_BYTES: usize = 256;
/// The pool hears of changes in these steps, so most requests do not touch it.
const STEP_BYTES: u64 = 1 << 20;

/// Whoever asks for more than all of it gets all of it, so a lone request always goes through.
/// State makes room for what is taken.
#[derive(Clone)]
pub struct Allowance(Arc<Units>);

struct Units {
    free: Semaphore,
    total: u32,
    reserved: Mutex<Reservation>,
    reserved_bytes: AtomicU64,
}

/// Given back when it is dropped.
#[derive(Default)]
pub struct Share(Option<(Allowance, usize)>);

impl Allowance {
    pub fn new(pool: &Pool, bytes: usize) -> Self {
        let units = bytes.div_ceil(UNIT_BYTES).clamp(1, Semaphore::MAX_PERMITS);
        let total = u32::try_from(units).unwrap_or(u32::MAX);
        let (free, reserved) = (Semaphore::new(total as usize), pool.reserve(0).into());
        Self(Arc::new(Units { free, total, reserved, reserved_bytes: 0.into() }))
    }

    /// Hold no other share of this allowance meanwhile, or two may wait for each other.
    pub async fn take(&self, bytes: usize) -> Share {
        let permit = self.0.free.acquire_many(self.units(bytes)).await;
        permit.map(|permit| self.share(permit)).unwrap_or_default()
    }

    pub fn try_take(&self, bytes: usize) -> Option<Share> {
        self.0.free.try_acquire_many(self.units(bytes)).ok().map(|permit| self.share(permit))
    }

    /// As `try_take`, but only if half of the allowance is left for others.
    pub fn try_take_spare(&self, bytes: usize) -> Option<Share> {
        let left = self.0.free.available_permits().checked_sub(self.units(bytes) as usize)?;
        (left >= self.0.total.div_ceil(2) as usize).then(|| self.try_take(bytes))?
    }

    fn units(&self, bytes: usize) -> u32 {
        bytes.div_ceil(UNIT_BYTES).min(self.0.total as usize) as u32
    }

    fn share(&self, permit: SemaphorePermit<'_>) -> Share {
        let units = permit.num_permits();
        permit.forget();
        self.tell_pool();
        Share(Some((self.clone(), units)))
    }

    fn tell_pool(&self) {
        let Units { free, total, reserved, reserved_bytes } = &*self.0;
        let taken = || {
            let units = (*total as usize).saturating_sub(free.available_permits());
            (units * UNIT_BYTES) as u64 / STEP_BYTES * STEP_BYTES
        };
        if taken() != reserved_bytes.load(Ordering::Relaxed) {
            let (mut reserved, bytes) = (reserved.lock(), taken());
            reserved_bytes.store(bytes, Ordering::Relaxed);
            reserved.resize(bytes);
        }
    }
}

impl Share {
    pub fn shrink_to(&mut self, bytes: usize) {
        if let Some((allowance, units)) = &mut self.0 {
            let spare = units.saturating_sub(bytes.div_ceil(UNIT_BYTES));
            *units -= spare;
            allowance.0.free.add_permits(spare);
            allowance.tell_pool();
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pool_counts_what_is_taken() {
        let pool = Pool::new(1 << 30);
        let mut share = Allowance::new(&pool, 64 << 20).try_take(10 << 20).unwrap();
        assert_eq!(pool.usage().reserved, 10 << 20);
        share.shrink_to(2 << 20);
        assert_eq!(pool.usage().reserved, 2 << 20);
    }

    #[test]
    fn a_share_larger_than_the_allowance_is_given_only_alone() {
        let allowance = Allowance::new(&Pool::new(0), 4096);
        let small = allowance.try_take(1).unwrap();
        assert!(allowance.try_take(1 << 30).is_none());
        drop(small);
        let mut all = allowance.try_take(1 << 30).unwrap();
        assert!(allowance.try_take(1).is_none());
        all.shrink_to(1024);
        assert!(allowance.try_take_spare(1025).is_none());
        assert!(allowance.try_take_spare(1024).is_some());
        assert!(allowance.try_take(3072).is_some());
    }
}
