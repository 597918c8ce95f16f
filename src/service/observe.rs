//! Seeing what a query and the server are doing.

use std::ops::Range;
use std::sync::Arc;

use prometheus_client::registry::Registry;
use tokio::sync::oneshot;

use super::waiting::{Patience, Steering, blocking};
use super::{Parts, QueryStatus, Service};
use crate::base::{Error, names};
use crate::diagnose::explain::{Explanation, Situation, explain};
use crate::diagnose::lateness::{self, Lateness, LatenessRequest};
use crate::diagnose::metrics;
use crate::engine::Inspection;
use crate::ingest::{HeldState, Observed};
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
        (partitions, key): (Range<usize>, Option<String>),
        may_name: impl Fn(&str) -> bool + Send + 'static,
    ) -> Result<Diagnosis, Error> {
        let parts = self.parts()?;
        let (query, situation) = inspect(&parts, name, partitions, key).await?;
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
                parts.catch_up(upstream, Patience::Read).await;
            }
        }
        let mut partitions = Vec::new();
        if lateness::needs_partitions(&query) {
            partitions = inspect(&parts, name, 0..usize::MAX, None).await?.1.inspection.partitions;
        }
        let runtime = Arc::clone(&parts.runtime);
        let measure = move |cancellation| {
            lateness::measure(&runtime, &query, &request, partitions, cancellation)
        };
        parts.replay_once(&parts.runtime.rehearsals, measure).await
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
        blocking(move || {
            let mut registry = metrics::gather(&parts.catalog, &parts.runtime, &parts.writes);
            parts.add_index_metrics(&mut registry);
            render(registry)
        })
        .await
    }
}

/// A query that cannot tell in time is taken to hold all that it can.
pub(super) async fn observe(parts: &Parts, query: &Query, steering: Steering) -> Observed {
    parts.catch_up(query, steering.before).await;
    match parts
        .within(steering.in_all, query, ask_runner(query, (0..0, None), true))
        .await
        .flatten()
    {
        Some(Inspection { held_since: since, partition_count, .. }) => {
            let held = HeldState { since, watermark: QueryStatus::of(query, false).watermark };
            Observed { held, partitions: Some(partition_count) }
        }
        None => Observed { held: HeldState::at_most(query), partitions: None },
    }
}

async fn inspect(
    parts: &Arc<Parts>,
    name: &str,
    partitions: Range<usize>,
    key: Option<String>,
) -> Result<(Arc<Query>, Situation), Error> {
    loop {
        let (query, caught_up) = parts.caught_up_query(name).await?;
        let asked = ask_runner(&query, (partitions.clone(), key.clone()), false);
        let answer = parts.within(Patience::Read, &query, asked).await;
        let status = QueryStatus::of(&query, caught_up && answer.is_some());
        let is_dropped = matches!(answer, Some(None));
        if !is_dropped || status.error.is_some() {
            let (inspection, now) =
                (answer.flatten().unwrap_or_default(), parts.runtime.timeline.now());
            return Ok((query, Situation { status, inspection, now }));
        }
        if parts.runtime.stopping_for().is_some() {
            return Err(Error::ShuttingDown);
        }
    }
}

/// `None` if the runner has no engine, or is gone.
async fn ask_runner(
    query: &Query,
    (partitions, key): (Range<usize>, Option<String>),
    asks_held: bool,
) -> Option<Inspection> {
    let (reply, answer) = oneshot::channel();
    query.inspections.push(InspectionRequest { partitions, key, asks_held, reply });
    query.chain.own.raise();
    answer.await.ok()
}
