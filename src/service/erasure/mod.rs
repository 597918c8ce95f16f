//! Erasures: beginning, rehearsing and watching them.

mod eraser;
mod job;
mod passes;
mod remains;

use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

pub use self::eraser::{Eraser, Progresses};
use self::eraser::{Pace, Progress};
use self::passes::Passes;
use super::observe::observe;
use super::queries::CatalogView;
use super::{Parts, Service};
use crate::base::{Error, names};
use crate::control::{ErasedCounts, ErasureOrder, ErasurePhase, EventsOrder, RowKey, RowsOrder};
use crate::engine::digest_of;
use crate::expr::{Value, json};
use crate::ingest::{HeldState, choose_rebuild};
use crate::plan::Selector;
use crate::plan::spec::StreamSettings;
use crate::runtime::query::Query;
use crate::time::ClockTime;

pub enum Erasure {
    /// The events of a stream for which this is true.
    Events(String),
    /// The rows of a query that have the members of this JSON object, and their state. With none,
    /// its state is only computed again.
    Rows { key: Option<String>, accepts_loss: bool },
}

#[derive(Clone, Debug, Default)]
pub struct ErasureReport {
    /// `None` if there has been none.
    pub phase: Option<ErasurePhase>,
    pub begun: Option<ClockTime>,
    pub ended: Option<ClockTime>,
    pub progress: f64,
    pub counts: ErasedCounts,
    pub waiting_for: Option<String>,
    pub error: Option<String>,
    pub remains: Vec<String>,
}

impl Service {
    /// It answers when the erasure has ended, or after `wait`. A dry run is waited for.
    pub async fn erase(
        &self,
        name: &str,
        erasure: Erasure,
        (dry_run, wait): (bool, Duration),
    ) -> Result<ErasureReport, Error> {
        let parts = self.parts()?;
        let is_query = matches!(erasure, Erasure::Rows { .. });
        let target = parts.erasure_target(name, is_query)?;
        match erasure {
            Erasure::Events(condition) => {
                let stream = parts.catalog.stream(name)?;
                let order = events_order(&parts, name, &condition)?;
                if dry_run {
                    return rehearse(&parts, target, order).await;
                }
                parts.writes.commit(move |it| it.begin_stream_erasure(&stream, order)).await?;
            }
            Erasure::Rows { key, accepts_loss } => {
                parts.catalog.check_not_being_erased(target)?;
                let (query, _) = parts.caught_up_query(name).await?;
                let key = key.map(|key| row_key(&query, &key)).transpose()?;
                let mut held = HeldState::at_most(&query);
                if !query.can_replay_from_start() {
                    held = observe(&parts, &query, parts.steering()).await.held;
                }
                held.since.take_if(|_| accepts_loss);
                if dry_run {
                    let rebuild = choose_rebuild(&parts.runtime, &query, key.as_ref(), held)?;
                    let order = ErasureOrder::Rows(RowsOrder { key, rebuild });
                    return rehearse(&parts, target, order).await;
                }
                parts.writes.commit(move |it| it.begin_query_erasure(&query, key, held)).await?;
            }
        }
        Ok(parts.await_erasure(target, wait).await)
    }

    /// The one that is running, for which it waits so long, or else the last.
    pub async fn latest_erasure(
        &self,
        name: &str,
        is_query: bool,
        wait: Duration,
    ) -> Result<ErasureReport, Error> {
        let parts = self.parts()?;
        Ok(parts.await_erasure(parts.erasure_target(name, is_query)?, wait).await)
    }
}

impl Parts {
    fn erasure_target(&self, name: &str, is_query: bool) -> Result<u64, Error> {
        if is_query {
            names::check_query(name)?;
            return Ok(self.catalog.query(name)?.erasure_target());
        }
        names::check_stream(name)?;
        Ok(self.catalog.stream(name)?.id)
    }

    async fn await_erasure(&self, target: u64, wait: Duration) -> ErasureReport {
        let mut changes = self.catalog.erasures.subscribe();
        let ended = async {
            while self.catalog.running_erasure(target).is_some() && changes.changed().await.is_ok()
            {
            }
        };
        if !wait.is_zero() {
            tokio::select! {
                biased;
                _ = self.unless_closing(ended) => {}
                () = self.runtime.timeline.sleep(wait) => {}
            }
        }
        let Some(record) = self.catalog.erasure(target) else { return ErasureReport::default() };
        let Progress { share, waiting_for } = self.erasing.of(target);
        let progress = match record.phase {
            ErasurePhase::Preparing => 0.4 * share,
            ErasurePhase::Rewriting => 0.4 + 0.5 * share,
            ErasurePhase::Purging => 0.9,
            ErasurePhase::Ended => 1.0,
        };
        ErasureReport {
            phase: Some(record.phase),
            begun: Some(record.begun.time),
            ended: record.ended,
            progress,
            counts: record.counts,
            waiting_for: waiting_for.filter(|_| record.phase != ErasurePhase::Ended),
            error: record.error.clone(),
            remains: remains::after(&self.catalog, target, record.counts),
        }
    }
}

fn events_order(parts: &Parts, name: &str, condition: &str) -> Result<ErasureOrder, Error> {
    let stream = parts.catalog.stream(name)?;
    let condition = Selector::of_condition(name, condition, &CatalogView::new(parts, ""))?;
    let settings = &stream.setup().record.settings;
    let key = stream.is_keyed().then(|| Selector::of_primary_key(settings)).transpose()?;
    let key = key.filter(|key| !condition.reads_only(&key.source.primary_key));
    let end = stream.events()?.log.end();
    Ok(ErasureOrder::Events(Box::new(EventsOrder { condition, end, key, keys: Vec::new() })))
}

fn row_key(query: &Query, object: &str) -> Result<RowKey, Error> {
    let members = json::sorted_members(object);
    let names = Vec::from_iter(members.keys().map(|name| name.to_string()));
    let values = Vec::from_iter(members.values().map(|raw| Value::from_json(raw)));
    if values.is_empty() || values.iter().any(Value::is_null) {
        let message =
            "must give a value other than null for one column or more, as in {\"user\": 7}";
        return Err(Error::fault("key", message));
    }
    let origins = query.checked()?.plan.selectors_of(&names);
    let origins = origins.map_err(|cause| Error::fault("key", cause))?;
    Ok(RowKey { names, digest: digest_of(&values), origins })
}

async fn rehearse(
    parts: &Arc<Parts>,
    target: u64,
    mut order: ErasureOrder,
) -> Result<ErasureReport, Error> {
    let own = Arc::clone(parts);
    let count = move |cancellation: crate::runtime::admission::Cancellation| {
        let pace = Pace::default();
        let passes = Passes { parts: &own, target, pace: &pace };
        let mut counted = std::pin::pin!(async {
            let events = passes.count_events(&mut order).await?;
            passes.count_given(&order, events).await
        });
        while cancellation.check().is_ok() {
            if let Poll::Ready(counts) =
                counted.as_mut().poll(&mut Context::from_waker(Waker::noop()))
            {
                return counts;
            }
        }
        Err(Error::ShuttingDown)
    };
    let counts = parts.replay_once(&parts.runtime.selects, count).await?;
    let remains = remains::after(&parts.catalog, target, counts);
    let phase = Some(ErasurePhase::Ended);
    Ok(ErasureReport { phase, progress: 1.0, counts, remains, ..ErasureReport::default() })
}

/// The JSON object of a condition that only compares columns with values.
pub fn key_of_condition(condition: &str) -> Result<String, Error> {
    let selector = Selector::of_condition("rows", condition, &StreamSettings::default())?;
    let message = "may only compare columns with values, as in `user_id = 'u17' AND plan = 2`";
    selector.equalities().ok_or_else(|| Error::fault("where", message))
}
