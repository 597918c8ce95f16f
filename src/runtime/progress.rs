//! Reports of a query's recent micro-batches. They live in memory only.

mod highs;

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use self::highs::Highs;
use super::Runtime;
use super::query::{Query, Source};
use super::runner::Inputs;
use crate::engine::{Counts, Cursor, Engine, StateSize};
use crate::feed::Publisher;
use crate::time::{ClockTime, Timestamp, Watermark};

pub const REPORTS_KEPT: usize = 100;
/// After a burst of this many reports, one is begun each `SPACING` and takes all micro-batches
/// until the next. So the reports of a busy query span a minute and not a few milliseconds.
const BURST: u32 = 20;
const SPACING: Duration = Duration::from_millis(500);

/// One micro-batch or timer, or several in a row.
#[derive(Clone, Debug)]
pub struct BatchReport {
    pub run_id: u64,
    pub batch_id: u64,
    pub batches: u64,
    pub timestamp: ClockTime,
    /// The processing time at the end of the run's report before, and at the end of this one.
    pub since: Option<ClockTime>,
    pub processing_time: ClockTime,
    pub sources: Vec<SourceReport>,
    pub reading: Duration,
    pub processing: Duration,
    pub publishing: Duration,
    pub event_times: Option<(Timestamp, Timestamp)>,
    pub watermark: Watermark,
    pub state: StateSize,
    pub results: u64,
    pub rejected: u64,
    pub late: u64,
}

#[derive(Clone, Debug)]
pub struct SourceReport {
    /// `None` until the run has read from it.
    pub offsets: Option<Range<u64>>,
    pub latest_offset: u64,
    pub events: u64,
    /// How many the run had read before this report.
    events_before: u64,
}

impl BatchReport {
    pub fn events(&self) -> u64 {
        self.sources.iter().map(|source| source.events).sum()
    }

    pub fn duration(&self) -> Duration {
        self.reading + self.processing + self.publishing
    }

    pub fn has_backlog(&self) -> bool {
        let is_behind = |source: &SourceReport| {
            source.offsets.as_ref().is_some_and(|read| read.end < source.latest_offset)
        };
        self.sources.iter().any(is_behind)
    }
}

/// A query's reports, newest first. It takes no memory until there is one.
#[derive(Default)]
pub struct History {
    reports: Mutex<VecDeque<BatchReport>>,
    /// Of the latest run that has ended a micro-batch.
    pub highs: Mutex<Option<Highs>>,
}

impl History {
    pub fn newest(&self, limit: usize) -> Vec<BatchReport> {
        self.reports.lock().iter().take(limit).cloned().collect()
    }

    /// Does the writing of what the latest micro-batches gave, and books the time to them.
    pub fn time_publishing<T>(&self, publish: impl FnOnce() -> T) -> T {
        let begun = Instant::now();
        let outcome = publish();
        if let Some(report) = self.reports.lock().front_mut() {
            report.publishing += begun.elapsed();
        }
        outcome
    }
}

/// Where a run stood at the end of its last whole micro-batch.
#[derive(Clone, Copy)]
pub struct Milestone {
    pub watermark: Watermark,
    pub counts: Counts,
    pub state: StateSize,
    pub seq: u64,
}

impl Milestone {
    fn of(engine: &Engine, seq: u64) -> Self {
        Self {
            watermark: engine.watermark(),
            counts: engine.counts(),
            state: engine.state_size(),
            seq,
        }
    }
}

/// Watches one run's engine, and writes its query's [`History`].
pub struct Recorder {
    pub milestone: Milestone,
    run_id: u64,
    batches: u64,
    /// Spent on the micro-batch under way. `working` includes `reading`.
    reading: Duration,
    working: Duration,
    /// The uptime at which a whole burst of reports may be begun again.
    rested_at: Duration,
    /// Until its first micro-batch hands them to the history.
    highs: Option<Highs>,
}

impl Recorder {
    pub fn new(engine: &Engine, seq: u64) -> Self {
        Self {
            milestone: Milestone::of(engine, seq),
            run_id: fastrand::u64(..),
            batches: 0,
            reading: Duration::ZERO,
            working: Duration::ZERO,
            rested_at: Duration::ZERO,
            highs: Some(Highs::new(engine)),
        }
    }

    /// Call after each step of the engine, with the uptime before and after it, and how much of
    /// that went into reading.
    pub fn after_step(
        &mut self,
        query: &Query,
        engine: &mut Engine,
        publisher: &Publisher,
        step: Range<Duration>,
        reading: Duration,
    ) {
        self.reading += reading;
        self.working += step.end.saturating_sub(step.start);
        if engine.tally().batches > self.batches {
            let times = engine.take_event_times();
            self.note_highs(query, engine, times.map(|(_, latest)| latest));
            let reports = &mut *query.history.reports.lock();
            if self.rested_at <= step.end + SPACING * (BURST - 1) {
                self.rested_at = self.rested_at.max(step.end) + SPACING;
                let report = self.begin_report(reports.front(), &query.sources, publisher.now);
                reports.truncate(REPORTS_KEPT - 1);
                reports.push_front(report);
            }
            if let Some(report) = reports.front_mut() {
                self.add_batch(report, engine, times, publisher.given().results.seq);
            }
        }
        if engine.is_at_rest() {
            (self.reading, self.working) = (Duration::ZERO, Duration::ZERO);
        }
    }

    fn note_highs(&mut self, query: &Query, engine: &Engine, latest: Option<Timestamp>) {
        let mut highs = query.history.highs.lock();
        if self.highs.is_some() {
            *highs = self.highs.take();
        }
        highs.iter_mut().for_each(|highs| highs.note(engine, latest));
    }

    fn begin_report(
        &self,
        last: Option<&BatchReport>,
        sources: &[Source],
        now: ClockTime,
    ) -> BatchReport {
        let last = last.filter(|last| last.run_id == self.run_id);
        let source = |(index, source): (usize, &Source)| {
            let before = last.and_then(|last| last.sources.get(index));
            SourceReport {
                offsets: before.and_then(|it| it.offsets.as_ref()).map(|read| read.end..read.end),
                latest_offset: source.end_offset(),
                events: 0,
                events_before: before.map_or(0, |before| before.events_before + before.events),
            }
        };
        BatchReport {
            run_id: self.run_id,
            batch_id: self.batches,
            batches: 0,
            timestamp: now,
            since: last.map(|last| last.processing_time),
            processing_time: now,
            sources: sources.iter().enumerate().map(source).collect(),
            reading: Duration::ZERO,
            processing: Duration::ZERO,
            publishing: Duration::ZERO,
            event_times: None,
            watermark: self.milestone.watermark,
            state: self.milestone.state,
            results: 0,
            rejected: 0,
            late: 0,
        }
    }

    fn add_batch(
        &mut self,
        report: &mut BatchReport,
        engine: &Engine,
        times: Option<(Timestamp, Timestamp)>,
        seq: u64,
    ) {
        let now = Milestone::of(engine, seq);
        let before = std::mem::replace(&mut self.milestone, now);
        self.batches = engine.tally().batches;
        report.batches = self.batches - report.batch_id;
        report.processing_time = engine.clock();
        report.reading += self.reading;
        report.processing += self.working.saturating_sub(self.reading);
        (report.watermark, report.state) = (now.watermark, now.state);
        report.results += now.seq - before.seq;
        report.rejected += now.counts.rejected - before.counts.rejected;
        report.late += now.counts.late - before.counts.late;
        if let Some((earliest, latest)) = times {
            let times = report.event_times.get_or_insert((earliest, latest));
            *times = (times.0.min(earliest), times.1.max(latest));
        }
        for (source, tally) in report.sources.iter_mut().zip(&engine.tally().sources) {
            let Some(read) = &tally.offsets else { continue };
            source.offsets.get_or_insert_with(|| read.clone()).end = read.end;
            source.latest_offset = source.latest_offset.max(read.end);
            source.events = tally.events - source.events_before;
        }
    }
}

impl Query {
    /// How many events of each source it has yet to read. This may read the logs, and so blocks.
    pub fn backlog(&self, runtime: &Runtime) -> Vec<u64> {
        let mut needs = self.report.borrow().needs.clone();
        if needs.is_empty() {
            needs.clone_from(&self.saves.borrow().needs);
        }
        let (starts, last) = (&self.record().sources, self.history.newest(1).pop());
        let unread = |(index, source): (usize, &Source)| {
            let start = starts.get(index)?.start;
            let cursor = start.max(Cursor { entry: *needs.get(index)?, event: 0 });
            let end = source.end_offset();
            // `needs` counts whole entries, where a report knows of one that was read in part.
            let reported = last.as_ref().and_then(|last| last.sources.get(index)?.offsets.clone());
            let mut next = reported.map_or(0, |read| read.end);
            if next < end {
                let found = Inputs::new(runtime, std::slice::from_ref(source)).offsets(&[cursor]);
                next = next.max(found.first()?.1);
            }
            Some(end.saturating_sub(next))
        };
        self.sources.iter().enumerate().map(|source| unread(source).unwrap_or(0)).collect()
    }
}
