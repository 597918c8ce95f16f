//! How a request waits for the workers, and for how long.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;

use super::Parts;
use crate::base::Error;
use crate::catalog::connector::Connector;
use crate::engine::Stamp;
use crate::runtime::admission::{Admission, Cancellation};
use crate::runtime::query::{Query, Source};

const READ_WAIT: Duration = Duration::from_secs(1);
/// On a manual clock a read waits for any backlog, but not for a micro-batch that lasts this long.
const STALL: Duration = Duration::from_secs(10);
/// How long a pause, a replacement or a deletion lets the query catch up first.
const WAIT_BEFORE_STEERING: Duration = Duration::from_millis(500);
/// How long after its arrival such a request is answered, however far the query has come.
const STEERING_WAIT: Duration = Duration::from_millis(850);
/// How long a request goes on waiting for a query once the server is stopping.
const CLOSING_WAIT: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub enum Patience {
    Read,
    /// Until this uptime, on any clock.
    Until(Duration),
}

/// The waits of a request that must end within a second, whatever the query is doing.
#[derive(Clone, Copy)]
pub struct Steering {
    pub before: Patience,
    pub in_all: Patience,
}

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

/// As [`blocking`], for work that nobody waits for.
pub fn in_background(work: impl FnOnce() + Send + 'static) {
    match Handle::try_current() {
        Ok(runtime) => drop(runtime.spawn_blocking(work)),
        Err(_) => work(),
    }
}

impl Parts {
    pub fn steering(&self) -> Steering {
        let now = self.runtime.timeline.uptime();
        let (before, in_all) = (now + WAIT_BEFORE_STEERING, now + STEERING_WAIT);
        Steering { before: Patience::Until(before), in_all: Patience::Until(in_all) }
    }

    /// Waits until the query reflects every acknowledged write and every timer now due, and says
    /// whether it does.
    pub async fn catch_up(&self, query: &Query, patience: Patience) -> bool {
        let caught_up = async {
            self.await_writers(&query.sources).await;
            self.reach_present(query).await
        };
        self.within(patience, query, caught_up).await.unwrap_or(false)
    }

    async fn reach_present(&self, query: &Query) -> bool {
        let timeline = &self.runtime.timeline;
        let (now, mut target) = (timeline.now(), timeline.horizon());
        self.settle(query, target).await;
        if now > target.time && query.needs_clock_at(now) {
            if self.writes.mark(now).await.is_err() {
                return false;
            }
            target = timeline.horizon();
            self.settle(query, target).await;
        }
        let is_paused = query.record().paused.is_some();
        let report = query.report.borrow();
        report.is_finished
            || !is_paused && report.trouble.is_none() && report.reached >= Some(target)
    }

    /// Waits until the rows that acknowledged writes lead to are in these sources' streams.
    pub async fn await_writers(&self, sources: &[Source]) {
        for sink in self.catalog.writers_behind(sources) {
            if !self.await_sink(&sink).await {
                return;
            }
        }
    }

    /// Waits until a sink of a query has delivered all that follows from the writes so far, or stands
    /// still. `false` if patience runs out first.
    pub async fn await_sink(&self, sink: &Connector) -> bool {
        let Ok(query) = self.catalog.query(&sink.record().inside) else { return true };
        let delivered = async {
            self.reach_present(&query).await;
            let (end, mut progress) =
                (sink.inside.extent().map_or(0, |it| it.end), sink.progress.subscribe());
            while sink.is_to_deliver(query.id, end) {
                tokio::select! {
                    _ = progress.changed() => {}
                    () = self.runtime.timeline.sleep(STALL) => return false,
                }
            }
            true
        };
        self.within(Patience::Read, &query, delivered).await.unwrap_or(false)
    }

    /// The query that has the name once it has caught up, and whether it did.
    pub async fn caught_up_query(&self, name: &str) -> Result<(Arc<Query>, bool), Error> {
        self.query_within(name, Patience::Read).await
    }

    pub async fn query_within(
        &self,
        name: &str,
        patience: Patience,
    ) -> Result<(Arc<Query>, bool), Error> {
        crate::base::names::check_query(name)?;
        loop {
            let query = self.catalog.query(name)?;
            let caught_up = self.catch_up(&query, patience).await;
            if !query.is_retired() {
                return Ok((query, caught_up));
            }
        }
    }

    /// Lets the query give again all that can have been seen before the last crash. If it does not
    /// get there, the last seq that it gave stays unknown, and its successor's numbers jump.
    pub async fn recover(&self, query: &Query, patience: Patience) {
        if !query.feeds.is_whole() {
            self.within(patience, query, self.settle(query, self.runtime.timeline.opened_at)).await;
        }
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

    /// Waits for one more checkpoint to be written or to fail, unless the query can take none.
    pub async fn checkpoint(&self, query: &Query) {
        let mut saves = query.saves.subscribe();
        let mut report = query.report.subscribe();
        let before = saves.borrow().attempts;
        query.ask_for_checkpoint();
        tokio::select! {
            _ = saves.wait_for(|saves| saves.attempts > before || self.has_left(query)) => {}
            _ = report.wait_for(|report| report.trouble.is_some() || report.busy_since.is_some()) => {}
        }
    }

    /// Runs a replay for a request, once there is a place for it. It is cancelled if this future is
    /// dropped, as when the client hangs up, or if the server stops.
    pub async fn replay_once<T: Send + 'static>(
        &self,
        admission: &Admission,
        replay: impl FnOnce(Cancellation) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let replayed = async {
            let (_interest, cancellation) = admission.admit().await;
            blocking(move || replay(cancellation)).await?
        };
        self.unless_closing(replayed).await?
    }

    /// `None` if patience with the query runs out first.
    pub async fn within<T>(
        &self,
        patience: Patience,
        query: &Query,
        awaited: impl Future<Output = T>,
    ) -> Option<T> {
        tokio::select! {
            biased;
            outcome = self.unless_closing(awaited) => outcome.ok(),
            () = self.run_out(patience, query) => None,
        }
    }

    pub async fn unless_closing<T>(&self, awaited: impl Future<Output = T>) -> Result<T, Error> {
        let closed = async {
            drop(self.is_closing.clone().wait_for(|is_closing| *is_closing).await);
            self.runtime.timeline.sleep(CLOSING_WAIT).await;
        };
        tokio::select! {
            biased;
            outcome = awaited => Ok(outcome),
            () = closed => Err(Error::ShuttingDown),
        }
    }

    async fn run_out(&self, patience: Patience, query: &Query) {
        let timeline = &self.runtime.timeline;
        if let Patience::Until(uptime) = patience {
            return timeline.sleep(uptime.saturating_sub(timeline.uptime())).await;
        }
        timeline.sleep(READ_WAIT).await;
        let is_stalled = || query.busy_since().is_some_and(|it| timeline.uptime() >= it + STALL);
        while timeline.is_manual && !is_stalled() {
            timeline.sleep(READ_WAIT).await;
        }
    }

    pub fn has_left(&self, query: &Query) -> bool {
        query.is_retired() || self.runtime.stopping_for().is_some()
    }
}
