//! One erasure, from phase to phase. Each phase can be begun again after any fault.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::eraser::Pace;
use super::passes::Passes;
use crate::base::Error;
use crate::control::{ErasureOrder, ErasurePhase, ErasureRecord, Rebuild, RowsOrder};
use crate::paged::SpaceWatch;
use crate::runtime::checkpoint::Task;
use crate::runtime::erasure::{Closure, Standstill, checkpoint_without};
use crate::runtime::query::Query;
use crate::runtime::runner::describe_panic;
use crate::service::Parts;
use crate::store::StoreError;

const RETRY: Duration = Duration::from_millis(500);

pub struct Job {
    parts: Arc<Parts>,
    target: u64,
    pace: Arc<Pace>,
    /// While the gate is this one's.
    closure: Option<Arc<Closure>>,
    /// Those of the engines which had the state that is to go.
    spaces: Vec<SpaceWatch>,
}

impl Job {
    pub(super) fn new(parts: Arc<Parts>, record: &ErasureRecord, pace: Arc<Pace>) -> Self {
        let is_rewriting = record.phase == ErasurePhase::Rewriting;
        let closure =
            is_rewriting.then(|| parts.runtime.gate.close(record.target, end(record), true));
        Self { target: record.target, closure: closure.flatten(), parts, pace, spaces: Vec::new() }
    }

    pub async fn run(mut self) {
        let begun = self.parts.catalog.erasure(self.target).map(|record| record.begun);
        while let Some(record) = self.parts.catalog.running_erasure(self.target)
            && Some(record.begun) == begun
        {
            let record = ErasureRecord::clone(&record);
            let outcome = AssertUnwindSafe(self.do_phase(record.clone())).catch_unwind().await;
            let outcome = outcome.unwrap_or_else(|it| Err(Error::Internal(describe_panic(&*it))));
            let Err(mut error) = outcome else { continue };
            if !may_pass(&error) && record.phase < ErasurePhase::Purging {
                let record = ErasureRecord { error: Some(error.to_string()), ..record };
                let Err(next) = self.begin_purging(record).await else { continue };
                error = next;
            }
            tracing::debug!(%error, "an erasure will be tried again");
            self.rest(error.to_string()).await;
        }
        // The next erasure of the target may have been committed since the eraser looked.
        self.parts.runtime.gate.eraser.raise();
    }

    async fn rest(&self, obstacle: String) {
        let timeline = &self.parts.runtime.timeline;
        let until = timeline.uptime() + RETRY;
        while timeline.uptime() < until {
            self.pace.wait_for(obstacle.clone()).await;
        }
    }

    async fn do_phase(&mut self, mut record: ErasureRecord) -> Result<(), Error> {
        let (parts, pace) = (Arc::clone(&self.parts), Arc::clone(&self.pace));
        let passes = Passes { parts: &parts, target: self.target, pace: &pace };
        match (record.phase, record.order.as_mut()) {
            (ErasurePhase::Preparing, Some(order)) => {
                // Queries go on while a stream's events are counted, and may give more until they stop.
                let events = passes.count_events(order).await?;
                let order = order.clone();
                let standstill = self.stop_queries(&record).await;
                record.counts = passes.count_given(&order, events).await?;
                self.spaces.extend(standstill.space);
                parts.writes.commit(move |it| it.begin_rewriting(record, standstill.point)).await
            }
            (ErasurePhase::Rewriting, Some(order)) => {
                passes.erase(order).await?;
                if let ErasureOrder::Rows(order) = order {
                    self.forget_state(order).await?;
                }
                // A backup that began before has old checkpoints, and must do this phase again.
                parts.catalog.check_no_backup()?;
                self.begin_purging(record).await
            }
            (ErasurePhase::Preparing | ErasurePhase::Rewriting, None) => {
                self.begin_purging(record).await
            }
            (ErasurePhase::Purging | ErasurePhase::Ended, _) => {
                self.purge().await?;
                parts.writes.commit(move |it| it.end_erasure(record)).await
            }
        }
    }

    fn own_query(&self) -> Option<Arc<Query>> {
        self.parts.catalog.queries().into_iter().find(|it| it.erasure_target() == self.target)
    }

    /// Those that must heed the gate.
    fn queries(&self) -> Vec<Arc<Query>> {
        let mut queries = self.parts.catalog.queries();
        queries.retain(|query| {
            query.erasure_target() == self.target || query.source_erased_as(self.target).is_some()
        });
        queries
    }

    /// Closes the gate once that is safe, and tells how the query that is erased stands.
    async fn stop_queries(&mut self, record: &ErasureRecord) -> Standstill {
        let needs_point = matches!(
            record.order,
            Some(ErasureOrder::Rows(RowsOrder { rebuild: Rebuild::Restart { .. }, .. }))
        );
        loop {
            let closure = match self.closure.clone() {
                Some(closure) => closure,
                None => self.close_gate(record).await,
            };
            let unheeding = || {
                let (queries, answers) = (self.queries(), closure.answers.lock());
                let query = queries.iter().find(|query| !answers.contains_key(&query.id))?;
                Some(format!("query `{}` has yet to take a checkpoint", query.name))
            };
            self.pace.wait_while(unheeding).await;
            let answers = closure.answers.lock().clone();
            let own = self.own_query();
            let standstill = own.as_ref().and_then(|own| answers.get(&own.id)).cloned();
            let mut obstacle = (needs_point
                && standstill.as_ref().is_some_and(|it| it.point.is_none()))
            .then(|| format!("query `{}` is in the midst of its work: resume it", record.name));
            for query in self.queries() {
                if answers.get(&query.id).is_some_and(|answer| !answer.is_clear) {
                    let unsynced = query.feeds.sync().err().map(|error| error.to_string());
                    obstacle = obstacle.or(unsynced).or_else(|| lost_items(&query));
                }
            }
            let Some(obstacle) = obstacle else {
                closure.has_begun.store(true, Ordering::SeqCst);
                return standstill.unwrap_or_default();
            };
            self.open_gate();
            self.rest(obstacle).await;
        }
    }

    /// A query that runs first reads what came before the erasure, so that it need not stop.
    async fn close_gate(&mut self, record: &ErasureRecord) -> Arc<Closure> {
        let parts = Arc::clone(&self.parts);
        self.queries().iter().for_each(|query| query.chain.wake());
        loop {
            let unready = |query: &Arc<Query>| {
                let is_behind = query.report.borrow().settled < Some(record.begun);
                let behind =
                    is_behind.then(|| format!("query `{}` has yet to catch up", query.name));
                behind.or_else(|| lost_items(query))
            };
            self.pace.wait_while(|| self.queries().iter().find_map(unready)).await;
            if let Some(closure) = parts.runtime.gate.close(self.target, end(record), false) {
                self.queries().iter().for_each(|query| query.chain.own.raise());
                return Arc::clone(self.closure.insert(closure));
            }
            self.pace.wait_for("another erasure is rewriting".to_owned()).await;
        }
    }

    fn open_gate(&mut self) {
        if self.closure.take().is_some() {
            self.parts.runtime.gate.open();
            self.queries().iter().for_each(|query| query.chain.wake());
        }
    }

    async fn forget_state(&mut self, order: &RowsOrder) -> Result<(), Error> {
        let Some(query) = self.own_query() else { return Ok(()) };
        query.frozen_tables.clear();
        match (order.rebuild, &order.key) {
            (Rebuild::Needless, _) => return Ok(()),
            (Rebuild::DropGroups, Some(key)) => {
                if let Some((snapshot, space)) =
                    checkpoint_without(&self.parts.runtime, &query, key)?
                {
                    self.spaces.push(space);
                    return self.ask_checkpointer(|reply| Task::Replace(snapshot, reply)).await;
                }
            }
            _ => {}
        }
        self.ask_checkpointer(|reply| Task::Forget(query, reply)).await
    }

    async fn begin_purging(&mut self, record: ErasureRecord) -> Result<(), Error> {
        self.parts.writes.commit(move |it| it.begin_purging(record)).await?;
        self.open_gate();
        Ok(())
    }

    async fn purge(&self) -> Result<(), Error> {
        let (catalog, query) = (&self.parts.catalog, self.own_query());
        let user = || {
            query.iter().for_each(|query| query.frozen_tables.clear());
            let is_in_use = self.spaces.iter().any(SpaceWatch::is_in_use);
            is_in_use.then(|| "a request is still reading the old state".to_owned())
        };
        self.pace.wait_while(user).await;
        while !catalog.empty_trash() {
            self.rest("the files of something deleted cannot be removed yet".to_owned()).await;
        }
        // The next read builds an index again. Those of deleted queries may not have gone yet.
        let kept = Vec::from_iter(catalog.queries().iter().map(|query| query.erasure_target()));
        let logs = self.parts.indexes.all().into_iter().map(|(log, _)| log);
        for log in logs.filter(|log| !kept.contains(log)).chain([self.target]) {
            self.parts.indexes.discard(log)?;
        }
        let catalog = Arc::clone(catalog);
        let live = Box::new(move || catalog.queries().iter().map(|query| query.id).collect());
        self.ask_checkpointer(|reply| Task::Purge(live, reply)).await
    }

    async fn ask_checkpointer(
        &self,
        task: impl FnOnce(oneshot::Sender<Result<(), Error>>) -> Task,
    ) -> Result<(), Error> {
        let (reply, answer) = oneshot::channel();
        self.parts.runtime.checkpoints.push(task(reply));
        answer.await.map_err(|_| Error::ShuttingDown)?
    }
}

/// The first entry that it leaves alone. A query's readers wait for all of its erasure.
fn end(record: &ErasureRecord) -> u64 {
    match &record.order {
        Some(ErasureOrder::Events(order)) => order.end.frame,
        _ => u64::MAX,
    }
}

/// A fault may have taken items that were read. Only the input as it is gives those again.
fn lost_items(query: &Query) -> Option<String> {
    let feeds = &query.feeds;
    let is_short = feeds.both().iter().any(|feed| feed.end().seq < feed.highest_count());
    (is_short || !feeds.is_whole()).then(|| {
        let name = &query.name;
        format!(
            "query `{name}` has yet to replay: if it is paused or has failed, resume or delete it"
        )
    })
}

fn may_pass(error: &Error) -> bool {
    match error {
        Error::Store(StoreError::Damaged { .. } | StoreError::TooLarge { .. }) => false,
        Error::Store(_) | Error::DiskFull | Error::ShuttingDown | Error::ResultsLost => true,
        // It was deleted, and the next attempt finds nothing left to do.
        error => matches!(error, Error::StreamNotFound(_)),
    }
}
