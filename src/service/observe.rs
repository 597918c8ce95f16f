//! Seeing what a query and the server are doing.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use prometheus_client::registry::Registry;
use tokio::sync::oneshot;

use super::waiting::blocking;
use super::{Parts, QueryStatus, Service};
use crate::base::{Error, names};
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
        let parts = self.parts()?;
        let (query, situation) = inspect(&parts, name, partitions).await?;
        blocking(move || Diagnosis {
            explanation: explain(&parts.catalog, &parts.runtime, &query, &situation, &may_name),
            sources: query.sources.iter().map(Source::label).collect(),
            situation,
        })
        .await
    }

    pub async fn lateness(&self, name: &str, request: LatenessRequest) -> Result<Lateness, Error> {
        names::check_query(name)?;
        let parts = self.parts()?;
        let query = parts.catalog.query(name)?;
        for source in &query.sources {
            if let Source::Query(upstream) = source {
                parts.catch_up(upstream).await;
            }
        }
        let mut partitions = Vec::new();
        if lateness::needs_partitions(&query) {
            partitions = inspect(&parts, name, 0..usize::MAX).await?.1.inspection.partitions;
        }
        let turn = Arc::clone(&parts.runtime.replays).acquire_owned().await;
        // It lives as long as this future, so a client that hangs up ends the work.
        let interest = Arc::new(());
        let is_wanted = Arc::downgrade(&interest);
        blocking(move || {
            let _turn = turn;
            lateness::measure(&parts.runtime, &query, &request, partitions, is_wanted)
        })
        .await?
    }

    pub async fn progress(&self, name: &str, limit: usize) -> Result<RecentProgress, Error> {
        let (query, caught_up) = self.parts()?.caught_up_query(name).await?;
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
        let parts = self.parts()?;
        blocking(move || render(metrics::gather(&parts.catalog, &parts.runtime, &parts.writes)))
            .await
    }
}

pub(super) async fn held_by(parts: &Parts, query: &Query) -> Held {
    parts.catch_up(query).await;
    let (reply, answer) = oneshot::channel();
    query.inspections.push(InspectionRequest { partitions: 0..0, asks_held: true, reply });
    query.chain.own.raise();
    let Ok(inspection) = answer.await else { return Held::at_most(query) };
    Held { since: inspection.held_since, watermark: QueryStatus::of(query, false).watermark }
}

async fn inspect(
    parts: &Arc<Parts>,
    name: &str,
    partitions: Range<usize>,
) -> Result<(Arc<Query>, Situation), Error> {
    loop {
        let (query, caught_up) = parts.caught_up_query(name).await?;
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
            return Ok((
                query,
                Situation { status, inspection, now: parts.runtime.timeline.now() },
            ));
        }
        if parts.runtime.is_stopping.load(Ordering::SeqCst) {
            return Err(Error::ShuttingDown);
        }
    }
}
