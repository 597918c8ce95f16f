//! Seeing what a query and the server are doing.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use prometheus_client::registry::Registry;
use tokio::sync::oneshot;

use super::waiting::blocking;
use super::{QueryStatus, Service};
use crate::base::{Error, names};
use crate::catalog::shared::Shared;
use crate::diagnose::explain::{Explanation, Situation, explain};
use crate::diagnose::lateness::{self, Lateness, LatenessRequest};
use crate::diagnose::metrics;
use crate::ingest::Held;
use crate::runtime::progress::BatchReport;
use crate::runtime::query::{InspectionRequest, Query, Source};

pub struct Diagnosis {
    pub situation: Situation,
    /// As the inspection numbers them.
    pub sources: Vec<String>,
    pub explanation: Explanation,
}

pub struct RecentProgress {
    pub query_id: String,
    /// In the order that each report has them.
    pub sources: Vec<String>,
    /// Newest first.
    pub reports: Vec<BatchReport>,
}

impl Service {
    /// `may_name` tells which of the streams that the query does not read may be mentioned.
    pub async fn diagnose(
        &self,
        name: &str,
        partitions: Range<usize>,
        may_name: impl Fn(&str) -> bool + Send + 'static,
    ) -> Result<Diagnosis, Error> {
        let shared = self.shared()?;
        let (query, situation) = inspect(&shared, name, partitions).await?;
        blocking(move || Diagnosis {
            explanation: explain(&shared, &query, &situation, &may_name),
            sources: query.sources.iter().map(Source::label).collect(),
            situation,
        })
        .await
    }

    pub async fn lateness(&self, name: &str, request: LatenessRequest) -> Result<Lateness, Error> {
        names::check_query(name)?;
        let shared = self.shared()?;
        let query = shared.query(name)?;
        for source in &query.sources {
            if let Source::Query(upstream) = source {
                shared.catch_up(upstream).await;
            }
        }
        let mut partitions = Vec::new();
        if lateness::needs_partitions(&query) {
            partitions = inspect(&shared, name, 0..usize::MAX).await?.1.inspection.partitions;
        }
        let turn = Arc::clone(&shared.replays).acquire_owned().await;
        // It lives as long as this future, so a client that hangs up ends the work.
        let interest = Arc::new(());
        let is_wanted = Arc::downgrade(&interest);
        blocking(move || {
            let _turn = turn;
            lateness::measure(&shared, &query, &request, partitions, is_wanted)
        })
        .await?
    }

    pub async fn progress(&self, name: &str, limit: usize) -> Result<RecentProgress, Error> {
        let (query, caught_up) = self.shared()?.caught_up_query(name).await?;
        Ok(RecentProgress {
            query_id: QueryStatus::of(&query, caught_up).id,
            sources: query.sources.iter().map(Source::label).collect(),
            reports: query.history.newest(limit),
        })
    }

    /// As far as each query has come: it waits for none. `render` runs off the runtime's workers.
    pub async fn metrics<T: Send + 'static>(
        &self,
        render: impl FnOnce(Registry) -> T + Send + 'static,
    ) -> Result<T, Error> {
        let shared = self.shared()?;
        blocking(move || render(metrics::gather(&shared))).await
    }
}

pub(super) async fn held_by(shared: &Shared, query: &Query) -> Held {
    shared.catch_up(query).await;
    let (reply, answer) = oneshot::channel();
    query.inspections.push(InspectionRequest { partitions: 0..0, asks_held: true, reply });
    query.chain.own.raise();
    let Ok(inspection) = answer.await else { return Held::at_most(query) };
    Held { since: inspection.held_since, watermark: QueryStatus::of(query, false).watermark }
}

async fn inspect(
    shared: &Arc<Shared>,
    name: &str,
    partitions: Range<usize>,
) -> Result<(Arc<Query>, Situation), Error> {
    loop {
        let (query, caught_up) = shared.caught_up_query(name).await?;
        let (reply, answer) = oneshot::channel();
        query.inspections.push(InspectionRequest {
            partitions: partitions.clone(),
            asks_held: false,
            reply,
        });
        query.chain.own.raise();
        let inspection = answer.await.ok();
        let status = QueryStatus::of(&query, caught_up);
        if inspection.is_some() || status.error.is_some() {
            let inspection = inspection.unwrap_or_default();
            return Ok((query, Situation { status, inspection, now: shared.timeline.now() }));
        }
        if shared.is_stopping.load(Ordering::SeqCst) {
            return Err(Error::ShuttingDown);
        }
    }
}
