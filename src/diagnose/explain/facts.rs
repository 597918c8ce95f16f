//! All that an explanation is drawn from.

use serde::Deserialize;

use super::sample::Sample;
use super::{Situation, having};
use crate::catalog::Catalog;
use crate::clock::time_of_day::ClockState;
use crate::engine::Inspection;
use crate::expr::syntax::nearest;
use crate::feed::Extent;
use crate::plan::{self, Checked, Plan};
use crate::runtime::Runtime;
use crate::runtime::progress::{BatchReport, REPORTS_KEPT};
use crate::runtime::query::{Query, Source};
use crate::runtime::status::{QueryState, QueryStatus};
use crate::time::ClockTime;

/// So many rejects with no other event among them are more than stragglers.
pub const RUN_OF_REJECTS: u64 = 10;

pub struct Facts<'a> {
    pub status: &'a QueryStatus,
    pub inspection: &'a Inspection,
    pub now: ClockTime,
    pub is_clock_still: bool,
    pub plan: &'a Plan,
    pub sources: Vec<SourceFacts<'a>>,
    /// By a request, and not by the end of a run of `available_now`.
    pub is_paused: bool,
    pub has_results: bool,
    pub next_wake: Option<ClockTime>,
    /// Newest first.
    pub reports: Vec<BatchReport>,
    /// The last few that are stored, oldest first.
    pub rejects: Vec<StoredReject>,
    /// Whether it has no result, though a window that took events has closed and another is open.
    pub having_drops_all: bool,
}

pub struct SourceFacts<'a> {
    pub rule: &'a plan::Source,
    /// As a spec names it.
    pub label: String,
    /// How many events it ever had, also before the query's start.
    pub total: u64,
    pub unread: u64,
    /// The offset after the last that the query has read.
    pub read_to: u64,
    pub sample: Sample,
    /// If it never had an event: a stream with nearly its name, and how many that one had.
    pub namesake: Option<(String, u64)>,
}

#[derive(Deserialize)]
pub struct StoredReject {
    pub stream: String,
    pub offset: Option<u64>,
    pub reason: String,
    pub detail: String,
}

impl<'a> Facts<'a> {
    pub fn gather(
        catalog: &Catalog,
        runtime: &Runtime,
        query: &Query,
        Checked { plan, fields, .. }: &'a Checked,
        Situation { status, inspection, now }: &'a Situation,
        may_name: &dyn Fn(&str) -> bool,
    ) -> Self {
        // Ends, backlog, rejects: in this order, events that come meanwhile break no run of rejects.
        let ends = Vec::from_iter(query.sources.iter().map(Source::end_offset));
        let (record, backlog) = (query.record(), query.backlog(runtime));
        let mut sources = Vec::new();
        for (index, (source, rule)) in query.sources.iter().zip(&plan.sources).enumerate() {
            let label = source.label();
            let (total, sample, namesake) = match source {
                Source::Stream(_) if source.end_offset() == 0 => {
                    (0, Sample::default(), namesake(catalog, query, &label, may_name))
                }
                Source::Stream(_) => {
                    let start = record.sources[index].start;
                    let sample = Sample::of(runtime, source, rule, &fields.read[index], start);
                    (source.end_offset(), sample, None)
                }
                Source::Query(upstream) => (result_count(upstream), Sample::default(), None),
            };
            sources.push(SourceFacts {
                rule,
                label,
                total,
                unread: backlog[index],
                read_to: ends[index].saturating_sub(backlog[index]),
                sample,
                namesake,
            });
        }
        let has_results = result_count(query) > 0;
        let is_barren = status.counts.counted > 0 && !has_results && inspection.due.is_some();
        let reached = query.report.borrow().watermark.filter(|it| it.timestamp().is_some());
        let having_drops_all = is_barren
            && reached.is_some_and(|it| having::has_dropped_rows(runtime, query, plan, it));
        Self {
            is_clock_still: runtime.timeline.status().state == ClockState::StandingStill,
            status,
            inspection,
            now: *now,
            plan,
            sources,
            is_paused: status.state == QueryState::Paused && record.paused.is_some(),
            has_results,
            reports: query.history.newest(REPORTS_KEPT),
            rejects: last_rejects(query, status),
            having_drops_all,
            next_wake: query.report.borrow().next_wake,
        }
    }

    pub fn unread(&self) -> u64 {
        self.sources.iter().map(|source| source.unread).sum()
    }

    /// The address of one of the query's routes.
    pub fn route(&self, route: &str) -> String {
        format!("/v1/queries/{}/{route}", self.status.name)
    }
}

/// Its own, without those of a query that it replaced.
fn result_count(query: &Query) -> u64 {
    let feeds = &query.record().feeds;
    let before = feeds.results_start.seq + u64::from(feeds.starts_with_reset);
    query.feeds.results.end().seq.saturating_sub(before)
}

fn namesake(
    catalog: &Catalog,
    query: &Query,
    name: &str,
    may_name: &dyn Fn(&str) -> bool,
) -> Option<(String, u64)> {
    let streams = catalog.streams().into_iter().map(Source::Stream);
    let others: Vec<(String, u64)> = streams
        .filter(|stream| query.sources.iter().all(|read| read.id() != stream.id()))
        .map(|stream| (stream.label(), stream.end_offset()))
        .filter(|(name, events)| *events > 0 && may_name(name))
        .collect();
    let found = nearest(name, others.iter().map(|(name, _)| name.as_str()))?;
    others.iter().find(|(name, _)| name == found).cloned()
}

/// Its own, and enough to hold a run of each source.
fn last_rejects(query: &Query, status: &QueryStatus) -> Vec<StoredReject> {
    let (feed, mut rejects) = (&query.feeds.rejects, Vec::new());
    let wanted = status.counts.rejected.min(RUN_OF_REJECTS * query.sources.len() as u64);
    let end = feed.end().seq;
    let mut after = end.saturating_sub(wanted).max(feed.oldest_after());
    // Large events fill a page early.
    while after < end
        && let Ok(items) = feed.read(after, Extent::page((end - after) as usize))
        && !items.is_empty()
    {
        rejects.extend(items.iter().filter_map(|(_, json)| serde_json::from_slice(json).ok()));
        after += items.len() as u64;
    }
    rejects
}
