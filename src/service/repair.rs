//! Repairs: beginning, rehearsing, watching and cancelling them.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::waiting::Patience;
use super::{Parts, Service};
use crate::base::{Error, Role, names};
use crate::engine::{Obstacle, Repair, RepairCounts, RepairState, RepairStep, Span};
use crate::ingest::check_repairable;
use crate::runtime::query::Query;
use crate::runtime::repair::{QueryPast, RehearsalRequest};
use crate::runtime::replay::ReplayError;

/// How long setting a manual clock waits for each repair that this makes due.
const DUE_REPAIR_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct RepairReport {
    /// The one that is running, or else the last.
    pub repair: Option<Repair>,
    /// Why it has left something undone.
    pub error: Option<String>,
    pub lost_events: u64,
    /// The times of the events that one more would bring in.
    pub waiting: Option<Span>,
    pub warnings: Vec<String>,
}

impl Service {
    /// It answers when the repair has ended, or after `wait`.
    pub async fn repair(
        &self,
        name: &str,
        span: Option<Span>,
        wait: Duration,
    ) -> Result<RepairReport, Error> {
        let parts = self.parts()?;
        loop {
            let (query, _) = rehearse(&parts, name, span, false).await?;
            let asked = Arc::clone(&query);
            if parts.writes.commit(move |it| it.begin_repair(&asked, span)).await?.is_some() {
                let patience = Patience::Until(parts.runtime.timeline.uptime() + wait);
                parts.within(patience, &query, parts.await_repair(&query)).await;
                return Ok(RepairReport { warnings: warnings(&parts, &query), ..report(&query) });
            }
        }
    }

    /// What a repair would give.
    pub async fn rehearse_repair(
        &self,
        name: &str,
        span: Option<Span>,
    ) -> Result<RepairReport, Error> {
        let parts = self.parts()?;
        let (query, repair) = rehearse(&parts, name, span, true).await?;
        let warnings = warnings(&parts, &query);
        Ok(RepairReport { repair: Some(repair), error: None, warnings, ..report(&query) })
    }

    /// It waits so long for one that is running.
    pub async fn latest_repair(&self, name: &str, wait: Duration) -> Result<RepairReport, Error> {
        let parts = self.parts()?;
        let patience = Patience::Until(parts.runtime.timeline.uptime() + wait);
        let (query, _) = parts.caught_up_query(name).await?;
        parts.within(patience, &query, parts.await_repair(&query)).await;
        Ok(report(&query))
    }

    pub async fn cancel_repair(&self, name: &str) -> Result<RepairReport, Error> {
        names::check_query(name)?;
        let parts = self.parts()?;
        let query = parts.catalog.query(name)?;
        parts.writes.commit(move |committer| committer.cancel_repair(&query)).await?;
        Ok(report(&parts.caught_up_query(name).await?.0))
    }
}

impl Parts {
    /// Waits until the repair that is running has ended, or cannot go on.
    async fn await_repair(&self, query: &Query) {
        let mut reports = query.report.subscribe();
        loop {
            let (record, is_over) = (query.record(), self.has_left(query));
            let is_stuck = record.paused.is_some() || reports.borrow_and_update().trouble.is_some();
            if is_over || is_stuck || !is_running(query) || reports.changed().await.is_err() {
                return;
            }
        }
    }

    /// For a manual clock that has moved, after which a test counts on all that was due.
    pub(super) async fn await_due_repairs(&self) {
        for query in self.catalog.queries().iter().filter(|it| it.record().spec.repair.is_some()) {
            let mut reports = query.report.subscribe();
            let now = self.runtime.timeline.now();
            let repaired = async {
                while self.catch_up(query, Patience::Read).await && !self.has_left(query) {
                    let waiting = reports.borrow_and_update().repairs.waiting;
                    let is_due = query.repair_due(waiting).is_some_and(|due| due <= now);
                    if !is_due && !is_running(query) || reports.changed().await.is_err() {
                        return;
                    }
                }
            };
            let patience = Patience::Until(self.runtime.timeline.uptime() + DUE_REPAIR_WAIT);
            self.within(patience, query, repaired).await;
        }
    }
}

/// Refuses a repair that could not be done whole.
async fn rehearse(
    parts: &Arc<Parts>,
    name: &str,
    span: Option<Span>,
    is_whole: bool,
) -> Result<(Arc<Query>, Repair), Error> {
    let (query, rehearsal) = loop {
        let (query, _) = parts.caught_up_query(name).await?;
        check_repairable(&query)?;
        if let Some(trouble) = query.report.borrow().trouble.clone() {
            return Err(Error::QueryNotReadable { name: name.to_owned(), cause: trouble.cause });
        }
        let (reply, answer) = oneshot::channel();
        query.rehearsal_requests.push(RehearsalRequest { span, reply });
        query.chain.own.raise();
        match parts.unless_closing(answer).await? {
            Ok(rehearsal) => break (query, rehearsal),
            Err(_) if parts.runtime.stopping_for().is_some() => return Err(Error::ShuttingDown),
            Err(_) => {}
        }
    };
    let past = QueryPast::new(&parts.runtime, &query);
    let run = move |cancellation| Ok(past.rehearse(rehearsal, is_whole, &cancellation));
    let name = name.to_owned();
    match parts.replay_once(&parts.runtime.selects, run).await? {
        Ok(Repair { state: RepairState::Hindered(obstacle), .. }) => {
            let cause = query.describe_obstacle(obstacle);
            Err(match obstacle {
                Obstacle::TooLarge => Error::RepairFailed { name, cause },
                _ => Error::RepairInputRemoved { name, cause },
            })
        }
        Ok(repair) => Ok((query, repair)),
        Err(ReplayError::Cancelled) => Err(Error::ShuttingDown),
        Err(error) => Err(Error::RepairFailed { name, cause: error.to_string() }),
    }
}

fn is_running(query: &Query) -> bool {
    report(query).repair.is_some_and(|repair| repair.state == RepairState::Running)
}

fn report(query: &Query) -> RepairReport {
    let record = query.record();
    let (status, late, commands_done) = {
        let report = query.report.borrow();
        (report.repairs, report.counts.late, report.commands_done as u64)
    };
    let is_behind = commands_done < record.run_count();
    let repair = match record.repair.map(|entry| (entry.stamp, entry.step)) {
        // The log is ahead of the runner, which may even be paused.
        Some((begun, RepairStep::Begin(span)))
            if is_behind && status.latest.is_none_or(|it| it.begun < begun) =>
        {
            let (state, counts) = (RepairState::Running, RepairCounts::default());
            Some(Repair {
                begun,
                ended: None,
                state,
                span,
                is_inherited: false,
                counts,
                progress: 0.0,
            })
        }
        Some((ended, RepairStep::Cancel)) if is_behind && record.runs.last() < Some(&ended) => {
            let (ended, state) = (Some(ended.time), RepairState::Cancelled);
            status.latest.map(|latest| Repair { ended, state, ..latest })
        }
        _ => status.latest,
    };
    let failure = query.repair_failure.lock().clone();
    let error = repair.and_then(|repair| match repair.state {
        RepairState::Hindered(obstacle) => Some(query.describe_obstacle(obstacle)),
        RepairState::Cancelled => failure.filter(|it| it.0 == repair.begun).map(|(_, cause)| cause),
        RepairState::Running | RepairState::Finished => None,
    });
    let lost_events = late.saturating_sub(status.totals.events_repaired);
    let waiting = status.waiting.map(|(span, _)| span);
    RepairReport { repair, error, lost_events, waiting, warnings: Vec::new() }
}

/// Of the readers and sinks behind the query that cannot replace a row.
fn warnings(parts: &Parts, query: &Query) -> Vec<String> {
    let (mut warnings, mut reached) = (Vec::new(), vec![query.name.clone()]);
    let mut pending = query.readers.names();
    while let Some(name) = pending.pop() {
        let Some(reader) = parts.catalog.query(&name).ok().filter(|_| !reached.contains(&name))
        else {
            continue;
        };
        if let Some(cause) = reader.compiled().ok().and_then(|it| it.plan.repair_obstacle()) {
            warnings.push(format!("query `{name}` rejects the corrections as late, since {cause}"));
        } else if reader.record().drained.is_some() {
            warnings.push(format!("query `{name}` was drained, and reads no correction"));
        } else {
            pending.extend(reader.readers.names());
            reached.push(name);
        }
    }
    for sink in parts.catalog.connectors().iter().map(|connector| connector.record()) {
        let (kind, format) = (&sink.settings["type"], &sink.settings["format"]);
        let only_appends = kind == "delta" || kind != "kafka" && format == "bare";
        if sink.role == Role::Sink
            && sink.query.is_some()
            && reached.contains(&sink.inside)
            && only_appends
        {
            warnings.push(format!(
                "sink `{}` only appends: a correction is one more row there, and a retraction stops it",
                sink.name
            ));
        }
    }
    warnings.sort_unstable();
    warnings.dedup();
    warnings
}
