//! A connector's hold on the service. What may wait here blocks, for the connector's own thread.

mod appender;
mod outlet;

use std::sync::Arc;
use std::time::Duration;

pub use self::appender::{AppendCounts, Appender, BadRecord, SourceBatch};
use super::Service;
use crate::base::Error;
use crate::catalog::connector::{Connector, LocalEnd};
use crate::control::{ConnectorRecord, Halt};
use crate::ingest::Committer;
use crate::stream::OutageCause;
use crate::stream::progress::{SourceProgress, SourceReject};
use crate::time::ClockTime;

/// It does not keep the data folder locked, so a thread that hangs on the other side cannot either.
#[derive(Clone)]
pub struct Link {
    pub(super) service: Service,
    pub(super) connector: Arc<Connector>,
}

impl Link {
    /// Each change makes a new one.
    pub fn record(&self) -> Arc<ConnectorRecord> {
        self.connector.record()
    }

    pub fn is_deleted(&self) -> bool {
        self.connector.is_retired()
    }

    pub fn now(&self) -> ClockTime {
        self.service.0.timeline.now()
    }

    /// Ends whichever wait it is in.
    pub fn wake(&self) {
        self.connector.wake();
    }

    /// Call before looking at the record, so that only later orders end the next wait.
    pub fn take_orders(&self) {
        self.connector.orders.lower();
    }

    pub fn wait_for_orders(&self, limit: Option<Duration>) {
        self.connector.orders.wait(limit);
    }

    /// Stops it until it is resumed, unless its record has changed meanwhile.
    pub fn fail(&self, record: &Arc<ConnectorRecord>, cause: String) -> Result<(), Error> {
        let (connector, record) = (Arc::clone(&self.connector), Arc::clone(record));
        self.commit(move |committer| {
            if connector.is_retired() || !Arc::ptr_eq(&connector.record(), &record) {
                return Ok(());
            }
            committer.amend_connector(&connector, |record| record.halt = Some(Halt::Failed(cause)))
        })
    }

    /// While a source does not reach its other side, its stream's silence is not its producers'.
    /// After downtime, each source counts as unreachable until it says otherwise.
    pub fn set_reachable(&self, is_reachable: bool) -> Result<(), Error> {
        let (LocalEnd::Stream(stream), id) = (&self.connector.inside, self.record().id) else {
            return Ok(());
        };
        if stream.unheard.lock().contains(&OutageCause::Source(id)) != is_reachable {
            return Ok(());
        }
        let stream = Arc::clone(stream);
        self.commit(move |committer| {
            committer.set_reachable(&stream, id, is_reachable);
            Ok(())
        })
    }

    /// How many events a source has stored, and how many records it has set aside.
    pub fn totals(&self) -> (u64, u64) {
        self.progress(|progress| (progress.events, progress.rejected)).unwrap_or_default()
    }

    /// Those of a source's kept rejects that follow a seq, each with its own.
    pub fn rejects(&self, after: u64, limit: usize) -> Vec<(u64, SourceReject)> {
        let page = |progress: &SourceProgress| {
            let first = progress.rejected.saturating_sub(progress.rejects.len() as u64) + 1;
            let later = (first..).zip(&progress.rejects).filter(|(seq, _)| *seq > after);
            later.take(limit).map(|(seq, reject)| (seq, reject.clone())).collect()
        };
        self.progress(page).unwrap_or_default()
    }

    fn progress<T>(&self, read: impl FnOnce(&SourceProgress) -> T) -> Option<T> {
        let LocalEnd::Stream(stream) = &self.connector.inside else { return None };
        stream.ledger().ok()?.memory().sources.by_id.get(&self.record().id).map(read)
    }

    fn commit<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Committer) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let answer = self.service.parts()?.writes.submit(change);
        answer.blocking_recv().map_err(|_| Error::ShuttingDown)?
    }
}
