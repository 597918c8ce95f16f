//! What a query shows of itself, from its record and its runner's report.

use std::collections::BTreeSet;

use super::query::{Query, Report};
use crate::base::wording::without_os_codes;
use crate::control::QueryRecord;
use crate::engine::{Counts, RepairStatus};
use crate::plan::spec::QuerySpec;
use crate::time::{ClockTime, Timestamp, Watermark};
use crate::wire::Replacement;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueryState {
    Running,
    Paused,
    Finished,
    Failed,
}

impl QueryState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Finished => "finished",
            Self::Failed => "failed",
        }
    }
}

#[derive(Clone, Debug)]
pub struct QueryStatus {
    pub name: String,
    pub id: String,
    pub etag: String,
    pub spec: QuerySpec,
    /// As a spec names them: a stream, or `queries.NAME`.
    pub sources: Vec<String>,
    pub created: ClockTime,
    pub state: QueryState,
    /// Why it failed, or why a running query cannot write its results just now.
    pub error: Option<String>,
    pub watermark: Option<Timestamp>,
    pub counts: Counts,
    pub repairs: RepairStatus,
    pub state_rows: u64,
    pub state_bytes: u64,
    pub warnings: Vec<String>,
    pub result_count: u64,
    pub last_seq: u64,
    pub last_reject_seq: u64,
    pub caught_up: bool,
    /// What the request that this answers did, if it replaced the query.
    pub replacement: Option<Replacement>,
}

impl QueryStatus {
    pub fn new(record: &QueryRecord, report: &Report, caught_up: bool) -> Self {
        let trouble = report.trouble.as_ref().filter(|trouble| trouble.resumed == record.resumed);
        let has_run = !record.runs.is_empty()
            && record.drained.is_none()
            && report.commands_done as u64 >= record.run_count();
        let state = match trouble {
            Some(trouble) if trouble.is_failure => QueryState::Failed,
            _ if report.is_finished => QueryState::Finished,
            _ if record.paused.is_some() || has_run => QueryState::Paused,
            _ => QueryState::Running,
        };
        let sources = record.sources.iter().map(|source| {
            format!("{}{}", if source.is_query { "queries." } else { "" }, source.name)
        });
        let sources: BTreeSet<_> = sources.collect();
        Self {
            name: record.name.clone(),
            id: record.shown_id(),
            etag: record.etag(),
            spec: record.spec.clone(),
            sources: sources.into_iter().collect(),
            created: record.created.time,
            state,
            error: trouble.map(|trouble| without_os_codes(&trouble.cause)),
            watermark: report.watermark.and_then(Watermark::timestamp),
            counts: report.counts,
            repairs: report.repairs,
            state_rows: report.state_rows,
            state_bytes: report.state_bytes,
            warnings: record.warnings.clone(),
            result_count: 0,
            last_seq: 0,
            last_reject_seq: 0,
            caught_up,
            replacement: None,
        }
    }

    /// The late rejects that no repair has brought in.
    pub fn lost_events(&self) -> u64 {
        self.counts.late.saturating_sub(self.repairs.totals.events_repaired)
    }

    pub fn of(query: &Query, caught_up: bool) -> Self {
        let report = query.report.borrow().clone();
        Self {
            result_count: query.feeds.results.given(),
            last_seq: query.feeds.results.last_seq(),
            last_reject_seq: query.feeds.rejects.last_seq(),
            ..Self::new(&query.record(), &report, caught_up)
        }
    }
}
