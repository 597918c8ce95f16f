//! Reading the clock and the use of the disk, and setting a manual clock.

use std::sync::Arc;

use super::Service;
use super::waiting::blocking;
use crate::base::Error;
use crate::catalog::disk_use::DiskUse;
use crate::catalog::keeper::Keeper;
use crate::catalog::shared::Shared;
use crate::clock::time_of_day::ClockStatus;
use crate::time::{ClockTime, Timestamp};

/// Two checkpoints release what a query holds, and one may already be under way.
const RETENTION_ROUNDS: usize = 4;

impl Service {
    #[cfg(test)]
    pub fn now(&self) -> ClockTime {
        self.0.timeline.now()
    }

    pub fn clock(&self) -> ClockStatus {
        self.0.timeline.status()
    }

    pub async fn disk_use(&self) -> Result<DiskUse, Error> {
        let shared = self.shared()?;
        blocking(move || shared.disk_use()).await?
    }

    /// Also applies retention, so that what has expired by `now` is gone when this returns.
    pub async fn set_clock(&self, now: Timestamp) -> Result<ClockTime, Error> {
        let (shared, now) = (self.shared()?, ClockTime(now));
        if !shared.timeline.is_manual {
            return Err(Error::ClockNotManual);
        }
        shared.commit(move |committer| committer.set_clock(now)).await?;
        apply_retention(&shared).await?;
        Ok(now)
    }
}

async fn apply_retention(shared: &Arc<Shared>) -> Result<(), Error> {
    for _ in 0..RETENTION_ROUNDS {
        let keeper = Keeper { shared: Arc::clone(shared) };
        let mut may_free_more = false;
        for query in blocking(move || keeper.pass()).await?.holders.values() {
            shared.catch_up(query).await;
            if query.holds_more_than_it_needs() {
                shared.checkpoint(query).await;
                may_free_more = true;
            }
        }
        if !may_free_more {
            break;
        }
    }
    Ok(())
}
