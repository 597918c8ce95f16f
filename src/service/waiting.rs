//! How a request waits for the workers.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::runtime::Handle;

use super::Parts;
use crate::base::Error;
use crate::engine::Stamp;
use crate::runtime::query::Query;

/// How long a read waits for a query to catch up, unless the clock is manual.
const PATIENCE: Duration = Duration::from_secs(1);

/// Runs `work` off the runtime's workers, or in place where a simulation polls with no runtime.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    let Ok(runtime) = Handle::try_current() else { return Ok(work()) };
    runtime.spawn_blocking(work).await.map_err(|error| match error.try_into_panic() {
        Ok(panic) => Error::Internal(crate::runtime::runner::describe_panic(&*panic)),
        Err(_) => Error::ShuttingDown,
    })
}

impl Parts {
    /// Waits until the query reflects every acknowledged write and every timer now due, and says
    /// whether it does.
    pub async fn catch_up(&self, query: &Query) -> bool {
        let (now, horizon) = (self.runtime.timeline.now(), self.runtime.timeline.horizon());
        let caught_up = async {
            let mut target = horizon;
            self.settle(query, target).await;
            if now > target.time && query.needs_clock_at(now) {
                if self.writes.mark(now).await.is_err() {
                    return false;
                }
                target = self.runtime.timeline.horizon();
                self.settle(query, target).await;
            }
            let is_paused = query.record().paused.is_some();
            let report = query.report.borrow();
            report.is_finished
                || !is_paused && report.trouble.is_none() && report.reached >= Some(target)
        };
        if self.runtime.timeline.is_manual || Handle::try_current().is_err() {
            return caught_up.await;
        }
        tokio::time::timeout(PATIENCE, caught_up).await.unwrap_or(false)
    }

    /// The query that has the name once it has caught up, and whether it did.
    pub async fn caught_up_query(&self, name: &str) -> Result<(Arc<Query>, bool), Error> {
        crate::base::names::check_query(name)?;
        loop {
            let query = self.catalog.query(name)?;
            let caught_up = self.catch_up(&query).await;
            if !query.is_retired() {
                return Ok((query, caught_up));
            }
        }
    }

    /// Waits until the query has given again all that can have been seen before the last crash.
    /// Fails while the disk keeps it from that, as the last seq that it gave is then not known.
    pub async fn recover(&self, query: &Query) -> Result<(), Error> {
        if query.record().created <= self.runtime.timeline.opened_at {
            self.settle(query, self.runtime.timeline.opened_at).await;
            if !self.has_left(query) && query.report.borrow().is_recovering() {
                return Err(Error::Internal(format!(
                    "query `{}` cannot write again the results that a crash lost: free or mend \
                     the disk, and retry",
                    query.name
                )));
            }
        }
        Ok(())
    }

    async fn settle(&self, query: &Query, target: Stamp) {
        if query.report.borrow().settled >= Some(target) {
            return;
        }
        let mut report = query.report.subscribe();
        query.chain.wake();
        let settled =
            report.wait_for(|report| report.settled >= Some(target) || self.has_left(query));
        drop(settled.await);
    }

    /// Waits for one more checkpoint to be written, or to fail.
    pub async fn checkpoint(&self, query: &Query) {
        let mut saves = query.saves.subscribe();
        let mut report = query.report.subscribe();
        let before = saves.borrow().attempts;
        query.ask_for_checkpoint();
        tokio::select! {
            _ = saves.wait_for(|saves| saves.attempts > before || self.has_left(query)) => {}
            _ = report.wait_for(|report| report.trouble.is_some()) => {}
        }
    }

    fn has_left(&self, query: &Query) -> bool {
        query.is_retired() || self.runtime.is_stopping.load(Ordering::SeqCst)
    }
}
