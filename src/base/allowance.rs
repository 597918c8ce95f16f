//! A part of the server's memory that requests take shares of, in order of arrival.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Bytes are counted in these, so that any share fits the semaphore's `u32`.
const UNIT_BYTES: usize = 256;

/// Whoever asks for more than all of it gets all of it, so a lone request always goes through.
#[derive(Clone)]
pub struct Allowance {
    free: Arc<Semaphore>,
    total_units: u32,
}

/// Given back when it is dropped.
#[derive(Default)]
pub struct Share(Option<OwnedSemaphorePermit>);

impl Allowance {
    pub fn new(bytes: usize) -> Self {
        let units = bytes.div_ceil(UNIT_BYTES).clamp(1, Semaphore::MAX_PERMITS);
        let total_units = u32::try_from(units).unwrap_or(u32::MAX);
        Self { free: Arc::new(Semaphore::new(total_units as usize)), total_units }
    }

    /// Hold no other share of this allowance meanwhile, or two may wait for each other.
    pub async fn take(&self, bytes: usize) -> Share {
        Share(Arc::clone(&self.free).acquire_many_owned(self.units(bytes)).await.ok())
    }

    pub fn try_take(&self, bytes: usize) -> Option<Share> {
        let permit = Arc::clone(&self.free).try_acquire_many_owned(self.units(bytes));
        permit.ok().map(|permit| Share(Some(permit)))
    }

    /// As `try_take`, but only if half of the allowance is left for others.
    pub fn try_take_spare(&self, bytes: usize) -> Option<Share> {
        let left = self.free.available_permits().checked_sub(self.units(bytes) as usize)?;
        (left >= self.total_units.div_ceil(2) as usize).then(|| self.try_take(bytes))?
    }

    fn units(&self, bytes: usize) -> u32 {
        bytes.div_ceil(UNIT_BYTES).min(self.total_units as usize) as u32
    }
}

impl Share {
    pub fn shrink_to(&mut self, bytes: usize) {
        if let Some(permit) = &mut self.0 {
            drop(permit.split(permit.num_permits().saturating_sub(bytes.div_ceil(UNIT_BYTES))));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_larger_than_the_allowance_is_given_only_alone() {
        let allowance = Allowance::new(4096);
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
