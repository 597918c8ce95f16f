//! A query's sources, as its engine reads them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::base::Error;
use crate::engine::{Cursor, Engine, Entry, HeadStart, Input, Past, Revisions, Stamp};
use crate::feed::BatchReader;
use crate::plan::Plan;
use crate::runtime::Runtime;
use crate::runtime::erasure::Veil;
use crate::runtime::query::{Query, Source};
use crate::runtime::repair::QueryPast;
use crate::store::{Seek, StoreError};
use crate::stream::{Halt, StreamReader};

pub struct Inputs {
    sources: Vec<SourceInput>,
    past: Option<Box<QueryPast>>,
    /// The one by which events are prepared ahead.
    plan: Option<Arc<Plan>>,
    has_met_lost_results: bool,
    time: Duration,
}

struct SourceInput {
    source: Source,
    reader: Reader,
    /// The engine asks again for an entry that it looked at and left for later.
    latest: Option<(u64, Arc<Entry>)>,
    veil: Option<Veil>,
}

enum Reader {
    Stream(StreamReader),
    Query(BatchReader),
}

/// How far the sources let a query go under one horizon of the server.
#[derive(Clone, Copy)]
pub struct Frontier {
    /// What the engine may be given. `None` while a query that it reads has come nowhere.
    pub horizon: Option<Stamp>,
    /// Up to here, the queries that it reads have done all that they can.
    pub settled: Option<Stamp>,
    /// Whether all of those have given again what they gave before the server started, or before a fault.
    pub is_whole: bool,
}

impl Frontier {
    /// Take `horizon` first: what limits a source is published before the horizon passes it.
    pub fn of(sources: &[Source], horizon: Stamp) -> Self {
        let mut frontier = Self { horizon: Some(horizon), settled: Some(horizon), is_whole: true };
        for source in sources {
            match source {
                Source::Stream(stream) => {
                    let limit = *stream.in_doubt_after.lock();
                    frontier.horizon = frontier.horizon.min(limit.or(frontier.horizon));
                }
                Source::Query(query) => {
                    let report = query.report.borrow();
                    if !report.is_finished {
                        frontier.horizon = frontier.horizon.min(report.passed_on);
                        frontier.settled = frontier.settled.min(report.settled);
                        frontier.is_whole &=
                            query.feeds.is_whole() && report.passed_on >= report.most_passed_on;
                    }
                }
            }
        }
        frontier
    }
}

impl Inputs {
    pub fn new(runtime: &Runtime, sources: &[Source]) -> Self {
        let input = |source: &Source| {
            let reader = match source {
                Source::Stream(stream) => Reader::Stream(runtime.reader(stream)),
                Source::Query(query) => Reader::Query(query.batches()),
            };
            SourceInput { source: source.clone(), reader, latest: None, veil: None }
        };
        let sources = sources.iter().map(input).collect();
        Self { sources, past: None, plan: None, has_met_lost_results: false, time: Duration::ZERO }
    }

    /// For the query's own engine, which may repair its results.
    pub fn with_past(runtime: &Runtime, query: &Arc<Query>) -> Self {
        let past = Some(Box::new(QueryPast::new(runtime, query)));
        Self { past, ..Self::of(runtime, query) }
    }

    /// Without the events of the keys that were erased from the query.
    pub fn of(runtime: &Runtime, query: &Query) -> Self {
        let mut inputs = Self::new(runtime, &query.sources);
        for (source, input) in inputs.sources.iter_mut().enumerate() {
            input.veil = Veil::of(query, source);
        }
        inputs
    }

    /// Whether a read has failed only because a query that is read must write its results again.
    pub fn has_met_lost_results(&self) -> bool {
        self.has_met_lost_results
            || self.past.as_ref().is_some_and(|past| past.inputs.has_met_lost_results)
    }

    /// Lets go of what a repair has read.
    pub fn rest_past(&mut self) {
        if let Some(past) = self.past.as_mut().filter(|past| past.is_in_use) {
            past.is_in_use = false;
            past.inputs.rest(&[]);
        }
    }

    /// Has the crew also prepare the events that it reads ahead, except while `halt` holds.
    pub fn prepare_ahead(&mut self, engine: &Engine, halt: Halt) {
        self.plan = Some(Arc::clone(engine.plan()));
        for (source, input) in self.sources.iter_mut().enumerate() {
            if let Reader::Stream(reader) = &mut input.reader {
                reader.forerunner =
                    engine.forerunner(source).map(|it| (Arc::new(it), halt.clone()));
            }
        }
    }

    /// Whether other queries should have a turn, to use what this one has read for them.
    pub fn leads(&self) -> bool {
        self.sources.iter().any(|it| matches!(&it.reader, Reader::Stream(reader) if reader.leads))
    }

    /// Call after each step. What was prepared ahead is of no use to another plan.
    #[inline]
    pub fn follow_plan(&mut self, runtime: &Runtime, engine: &Engine, query: &Query) {
        if self.plan.as_ref().is_some_and(|plan| !Arc::ptr_eq(plan, engine.plan())) {
            self.sources = Self::of(runtime, query).sources;
            self.prepare_ahead(engine, query.halt());
        }
    }

    /// The time spent reading since the last call.
    pub fn take_time(&mut self) -> Duration {
        std::mem::take(&mut self.time)
    }

    /// Lets go of what was read. The cache keeps what follows `next`, or with none, nothing.
    pub fn rest(&mut self, next: &[Cursor]) {
        for (index, input) in self.sources.iter_mut().enumerate() {
            let next = next.get(index).map(|cursor| cursor.entry);
            input.latest.take_if(|(number, _)| Some(*number) != next);
            if let Reader::Stream(reader) = &mut input.reader {
                reader.rest(next);
            }
        }
    }

    /// Each source's name, and the offset that the cursor points to.
    pub fn offsets(&mut self, cursors: &[Cursor]) -> Vec<(String, u64)> {
        let offset = |source: &Source, cursor: &Cursor| match source {
            Source::Stream(stream) => {
                let log = &stream.events().ok()?.log;
                let end = log.end();
                if cursor.entry >= end.frame {
                    return Some(end.item);
                }
                Some(log.reader(Seek::Frame(cursor.entry)).next_header().ok()??.position.item)
            }
            Source::Query(query) => {
                let end = query.feeds.results.end();
                if cursor.entry >= end.batches {
                    return Some(query.feeds.results.seq(end.seq) + 1);
                }
                let entry = query.batches().piece(Cursor { event: 0, ..*cursor });
                Some(entry.ok()??.first_offset)
            }
        };
        let offsets = self.sources.iter().zip(cursors).filter_map(|(input, cursor)| {
            Some((input.source.label(), offset(&input.source, cursor)? + u64::from(cursor.event)))
        });
        offsets.collect()
    }
}

impl Input for Inputs {
    fn revisions(&mut self) -> Option<&mut dyn Revisions> {
        let past = self.past.as_deref_mut()?;
        past.is_in_use = true;
        Some(past)
    }

    fn past(&mut self) -> Option<&mut dyn Past> {
        let past = self.past.as_deref_mut()?;
        past.is_in_use = true;
        Some(past)
    }

    fn entry(&mut self, source: usize, number: u64) -> Result<Option<Arc<Entry>>, String> {
        self.piece(source, Cursor { entry: number, event: 0 })
    }

    fn piece(&mut self, source: usize, at: Cursor) -> Result<Option<Arc<Entry>>, String> {
        let input =
            self.sources.get_mut(source).ok_or("the plan has a source that the query lacks")?;
        let number = at.entry;
        if let Some((latest, entry)) = &input.latest
            && *latest == number
            && entry.reaches(at.event)
        {
            return Ok(Some(Arc::clone(entry)));
        }
        input.latest = None;
        let begun = Instant::now();
        let entry = match &mut input.reader {
            Reader::Stream(reader) if at.is_in_kept_rows() => reader.kept_piece(at).map(Some),
            Reader::Stream(reader) => reader.entry(number),
            Reader::Query(reader) => reader.piece(at),
        };
        self.time += begun.elapsed();
        self.has_met_lost_results |= matches!(entry, Err(Error::ResultsLost));
        let mut entry = entry.map_err(|error| match error {
            Error::Store(StoreError::Trimmed { .. }) => format!(
                "retention has removed the part of `{}` that is needed to rebuild the query's state: \
                 delete the query and register it again",
                input.source.label()
            ),
            error => format!("`{}`: {error}", input.source.label()),
        })?;
        if let Some(covered) = input.veil.as_ref().and_then(|veil| veil.cover(entry.as_deref()?)) {
            entry = Some(Arc::new(covered));
            if let Reader::Stream(reader) = &mut input.reader {
                reader.head_start = HeadStart::default();
            }
        }
        input.latest = entry.clone().map(|entry| (number, entry));
        Ok(entry)
    }

    fn head_start(&mut self, source: usize, entry: &Arc<Entry>) -> Option<&mut HeadStart> {
        let SourceInput { reader: Reader::Stream(reader), latest: Some((_, latest)), .. } =
            self.sources.get_mut(source)?
        else {
            return None;
        };
        Arc::ptr_eq(latest, entry).then_some(&mut reader.head_start)
    }
}
