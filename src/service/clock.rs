//! Reading the clock and the use of the disk, and setting a manual clock.

use std::sync::Arc;

use super::waiting::{Patience, blocking};
use super::{Parts, Service};
use crate::base::Error;
use crate::catalog::disk_use::DiskUse;
use crate::clock::time_of_day::ClockStatus;
use crate::paged::Usage;
use crate::time::{ClockTime, Timestamp};

/// Two checkpoints release what a query holds, and one may already be under way.
const RETENTION_ROUNDS: usize = 4;

impl Service {
    pub fn now(&self) -> ClockTime {
        self.0.timeline.now()
    }

    pub fn clock(&self) -> ClockStatus {
        self.0.timeline.status()
    }

    pub async fn disk_use(&self) -> Result<DiskUse, Error> {
        let parts = self.parts()?;
        blocking(move || parts.catalog.disk_use(parts.runtime.timeline.now())).await?
    }

    /// The limit, and what takes it.
    pub fn memory_use(&self) -> Result<(u64, Usage), Error> {
        let pool = &self.parts()?.runtime.memory;
        Ok((pool.limit(), pool.usage()))
    }

    /// Also applies retention, so that what has expired by `now` is gone when this returns.
    pub async fn set_clock(&self, now: Timestamp) -> Result<ClockTime, Error> {
        let (parts, now) = (self.parts()?, ClockTime(now));
        if !parts.runtime.timeline.is_manual {
            return Err(Error::ClockNotManual);
        }
        parts.writes.commit(move |committer| committer.set_clock(now)).await?;
        self.0.clock_was_set.send_replace(());
        parts.await_due_repairs().await;
        apply_retention(&parts).await?;
        Ok(now)
    }
}

async fn apply_retention(parts: &Arc<Parts>) -> Result<(), Error> {
    for _ in 0..RETENTION_ROUNDS {
        let cleaner = parts.cleaner();
        let mut may_free_more = false;
        for query in blocking(move || cleaner.pass()).await?.holders.values() {
            parts.catch_up(query, Patience::Read).await;
            if query.holds_more_than_it_needs() {
                parts.checkpoint(query).await;
                may_free_more = true;
            }
        }
        if !may_free_more {
            break;
        }
    }
    Ok(())
}
