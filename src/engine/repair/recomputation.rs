//! A second set of a plan's operators, which reads the log with no watermark, so that nothing is late.

use std::ops::Range;
use std::sync::Arc;

use super::route::{Overruled, Route};
use super::{Span, Spans};
use crate::engine::agenda::BUDGET;
use crate::engine::codec::Unreadable;
use crate::engine::decode::{self, Decoded, Decoder};
use crate::engine::graph::Graph;
use crate::engine::local_time::HighestTimes;
use crate::engine::operator::{Flow, KeyHold};
use crate::engine::publish::Publisher;
use crate::engine::round::{Fates, Moment, Outcome, Round, RoundEvents, Times};
use crate::engine::snapshot::HIGHEST_TIMES;
use crate::engine::state::{Loader, Owner, Saver, TableName, Tables};
use crate::engine::{Cursor, Entry, Failure, Input, Sink, Stamp};
use crate::event::FieldReader;
use crate::expr::Scope;
use crate::paged::Space;
use crate::plan::{Origin, Plan};
use crate::time::{ClockTime, Timestamp, Watermark};

const CLOCKS: TableName = TableName { name: "clocks", version: 1 };

/// What an entry counts as, besides its rows.
const ROWS_PER_ENTRY: isize = 64;

pub struct Recomputation {
    plan: Arc<Plan>,
    pub graph: Graph,
    pub publisher: Publisher,
    sources: Vec<Reading>,
    /// With none, all events are wanted. Those of a table always are.
    wanted: Option<Spans>,
    /// No later entry is read.
    pub horizon: Option<Stamp>,
    /// A table that is joined as it is just then must be up to date after each request.
    ends_batches: bool,
    clock: ClockTime,
    watermark: Watermark,
    pub entries_read: u64,
    pub events_read: u64,
    pub events_rejected: u64,
    pub has_met_late_event: bool,
}

struct Reading {
    route: Route,
    fields: FieldReader,
    highest: HighestTimes,
    /// If it is a query.
    overruled: Option<Overruled>,
}

impl Recomputation {
    pub fn new(plan: &Arc<Plan>, routes: Vec<Route>, wanted: Option<Spans>, space: &Space) -> Self {
        let sources = plan.sources.iter().zip(routes).map(|(source, route)| Reading {
            overruled: matches!(source.origin, Origin::Query(_))
                .then(|| Overruled::new(route.clone(), source, space)),
            route,
            fields: decode::field_reader(source),
            highest: HighestTimes::default(),
        });
        let mut graph = Graph::new(plan, space.clone());
        graph.hold_keys(KeyHold::Open);
        Self {
            graph,
            publisher: Publisher::new(plan),
            sources: sources.collect(),
            wanted,
            horizon: None,
            ends_batches: plan.steps.iter().any(|step| step.table_input().is_some()),
            clock: ClockTime(Timestamp::MIN),
            watermark: Watermark::Unknown,
            entries_read: 0,
            events_read: 0,
            events_rejected: 0,
            has_met_late_event: false,
            plan: Arc::clone(plan),
        }
    }

    pub fn entries_before(&self, until: &[Cursor]) -> u64 {
        self.sources.iter().zip(until).map(|(it, until)| it.route.entries_before(*until)).sum()
    }

    /// Call when it is idle, and a micro-batch has ended.
    pub fn save(&mut self, saver: &mut Saver) {
        saver.of(Owner::Query).table(CLOCKS).put(&(self.clock, self.watermark));
        for (source, Reading { highest, overruled, .. }) in self.sources.iter_mut().enumerate() {
            let own = &mut saver.of(Owner::Source(source));
            highest.save(own.table(HIGHEST_TIMES));
            overruled.iter_mut().for_each(|overruled| overruled.save(own));
        }
        self.graph.save(saver);
        let _ = self.graph.go_on_saving(saver, &mut 0, &mut { isize::MAX });
    }

    /// Into a new one, whose routes begin where the saved one stood.
    pub fn load(&mut self, tables: &mut dyn Tables) -> Result<(), Unreadable> {
        Loader { tables, owner: Owner::Query }
            .table(CLOCKS, |reader| reader.take().map(|it| (self.clock, self.watermark) = it))?;
        for (source, Reading { highest, overruled, .. }) in self.sources.iter_mut().enumerate() {
            let own = &mut Loader { tables, owner: Owner::Source(source) };
            own.table(HIGHEST_TIMES, |reader| highest.load(reader))?;
            overruled.iter_mut().try_for_each(|overruled| overruled.load(own))?;
        }
        self.graph.load(tables)
    }

    /// One step towards `until`. It leaves out the rows that were corrected before `known`, which is
    /// no earlier. Both may move on between calls.
    pub fn read(
        &mut self,
        input: &mut dyn Input,
        until: &[Cursor],
        known: &[Cursor],
        sink: &mut dyn Sink,
    ) -> Result<Flow, Failure> {
        let budget = &mut { BUDGET };
        while self.run(sink, budget)? == Flow::Done && *budget > 0 {
            let rows = match self.look_ahead(input, known)? {
                None => self.read_round(input, until)?,
                rows => rows,
            };
            let Some(rows) = rows else { return Ok(Flow::Done) };
            *budget -= ROWS_PER_ENTRY + rows.cast_signed();
        }
        Ok(Flow::Paused)
    }

    /// Lets the operators finish what they have been given.
    pub fn run(&mut self, sink: &mut dyn Sink, budget: &mut isize) -> Result<Flow, Failure> {
        while !self.graph.is_idle() {
            let Some(round) = self.graph.run(&mut self.publisher, sink, budget)? else {
                return Ok(Flow::Paused);
            };
            self.events_rejected += round.fates.faults.len() as u64 + self.graph.rejects.discard();
            let is_late = |it: &Outcome| matches!(it, Outcome::Late(_) | Outcome::HeldBack(_));
            self.has_met_late_event |= round.fates.outcomes.iter().any(is_late);
        }
        Ok(Flow::Done)
    }

    /// Tells whether it rose. No event that it has reached may be read after this.
    pub fn raise_watermark(&mut self, watermark: Watermark, clock: ClockTime) -> bool {
        self.clock = self.clock.max(clock);
        let rises = watermark > self.watermark;
        if rises {
            self.push_bare_round(watermark, false);
        }
        rises
    }

    pub fn end_batch(&mut self) {
        self.push_bare_round(self.watermark, true);
    }

    fn push_bare_round(&mut self, watermark: Watermark, ends_batch: bool) {
        let before = std::mem::replace(&mut self.watermark, watermark);
        let times = self.times(vec![before, watermark], Stamp::of_timer(self.clock));
        self.graph.push(Round { events: None, times, fates: Fates::default(), ends_batch });
    }

    fn times(&self, watermarks: Vec<Watermark>, stamp: Stamp) -> Times {
        Times {
            watermarks,
            clock: self.clock,
            processing_time: self.clock,
            ..Times::unknown(stamp)
        }
    }

    /// Finds the next corrections of the queries that are read, and gives the count of rows passed.
    fn look_ahead(
        &mut self,
        input: &mut dyn Input,
        until: &[Cursor],
    ) -> Result<Option<usize>, Failure> {
        for (source, (reading, until)) in self.sources.iter_mut().zip(until).enumerate() {
            if let Some(overruled) = &mut reading.overruled
                && let Some(entry) = overruled.route.upcoming(source, input, *until)?
                && self.horizon.is_none_or(|horizon| entry.stamp <= horizon)
            {
                let (number, rows) =
                    (overruled.route.at.entry, overruled.route.take(&entry, *until));
                overruled.learn(&entry, number, rows.clone());
                return Ok(Some(rows.len()));
            }
        }
        Ok(None)
    }

    /// Takes the events that come next in the order of the log, and gives their count.
    fn read_round(
        &mut self,
        input: &mut dyn Input,
        until: &[Cursor],
    ) -> Result<Option<usize>, Failure> {
        let mut first: Option<(usize, Arc<Entry>)> = None;
        for (source, (reading, until)) in self.sources.iter_mut().zip(until).enumerate() {
            if let Some(entry) = reading.route.upcoming(source, input, *until)?
                && self.horizon.is_none_or(|horizon| entry.stamp <= horizon)
                && first.as_ref().is_none_or(|(_, other)| entry.stamp < other.stamp)
            {
                first = Some((source, entry));
            }
        }
        let Some((source, entry)) = first else { return Ok(None) };
        let route = &mut self.sources[source].route;
        let (number, events) = (route.at.entry, route.take(&entry, until[source]));
        let is_over = route.at.entry > number;
        self.clock = self.clock.max(entry.stamp.time);
        self.push_events(source, (&entry, number), events.clone());
        self.entries_read += u64::from(is_over);
        if is_over && self.ends_batches {
            self.end_batch();
        }
        Ok(Some(events.len()))
    }

    fn push_events(
        &mut self,
        source: usize,
        (entry, number): (&Arc<Entry>, u64),
        range: Range<usize>,
    ) {
        let Some(events) = entry.content.events().filter(|_| !range.is_empty()) else { return };
        let (rule, first) = (&self.plan.sources[source], range.start);
        let Reading { fields, highest, overruled, .. } = &mut self.sources[source];
        let scope = Scope { watermark: self.watermark, now: entry.stamp.time, bad_is_null: false };
        let Decoded { chunk, times, mut fates } =
            Decoder { rule, entry, events, range, scope, settled: None, shared: None }
                .decode(fields, highest);
        let wanted = self.wanted.as_ref().filter(|_| !rule.is_table);
        for (row, time) in times.iter().enumerate() {
            if wanted.is_some_and(|wanted| !wanted.overlaps(Span::at(*time)))
                || overruled.as_mut().is_some_and(|it| it.excludes(entry, number, first + row))
            {
                fates.note(Moment::of_event(row), Outcome::Unwanted);
            }
        }
        self.events_read += times.len() as u64;
        let clocks = self.times(vec![self.watermark; times.len() + 2], entry.stamp);
        let events = Some(RoundEvents {
            source,
            entry: Arc::clone(entry),
            first,
            times,
            chunk,
            preparation: None,
        });
        self.graph.push(Round { events, times: clocks, fates, ends_batch: false });
    }
}
