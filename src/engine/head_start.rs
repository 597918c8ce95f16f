//! What may be done to an entry before a query comes to it, on any thread: decoding its events, and
//! preparing them for the steps that take them. No result depends on whether it was.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::decode::{Decoded, Decoder, field_reader};
use super::graph::{Graph, Preparation};
use super::local_time::HighestTimes;
use super::read::chunk_size;
use super::round::{Round, RoundEvents, Times};
use super::shared_columns::SharedColumns;
use super::{Engine, Entry, Interrupt};
use crate::event::{Events, FieldReader};
use crate::expr::{RunawayWatch, Scope};
use crate::paged::Space;
use crate::plan::Plan;
use crate::time::Watermark;

/// The work, in rows, after which a [`Forerunner`] leaves the rest of its entries as they are. It
/// bounds the memory of rows that multiply.
const BUDGET: isize = 65_536;

/// What there is for one entry.
#[derive(Default)]
pub struct HeadStart {
    /// If other queries read the entry too.
    pub shared: Option<Arc<SharedColumns>>,
    rounds: VecDeque<EarlyRound>,
}

pub(super) struct EarlyRound {
    events: Range<usize>,
    pub decoded: Decoded,
    pub preparation: Option<Preparation>,
}

impl HeadStart {
    pub fn new(shared: Option<Arc<SharedColumns>>) -> Self {
        Self { shared, rounds: VecDeque::new() }
    }

    pub(super) fn take(&mut self, events: &Range<usize>) -> Option<EarlyRound> {
        self.rounds.pop_front_if(|round| round.events == *events)
    }
}

/// Gives one source of a query its head starts. Any number of threads may use it at once.
pub struct Forerunner {
    plan: Arc<Plan>,
    source: usize,
    fields: FieldReader,
    space: Space,
    /// Operators that never get a row, and so hold nothing. Each thread takes a set.
    blanks: Mutex<Vec<Graph>>,
    /// Whether preparing has turned out to need the watermark, which only the query knows.
    needs_watermark: AtomicBool,
}

impl Engine {
    /// `None` if even decoding an event depends on those before it.
    pub fn forerunner(&self, source: usize) -> Option<Forerunner> {
        let rule = self.plan.sources.get(source)?;
        let stands_alone =
            !self.is_aligned && !rule.time.uses_watermark() && rule.time_format.zone().is_utc();
        stands_alone.then(|| Forerunner {
            plan: Arc::clone(&self.plan),
            source,
            fields: field_reader(rule),
            space: self.space().clone(),
            blanks: Mutex::default(),
            needs_watermark: AtomicBool::new(false),
        })
    }
}

impl Forerunner {
    pub fn run(&self, entries: &mut [(Arc<Entry>, HeadStart)], interrupt: &Interrupt) {
        let blank = self.blanks.lock().pop();
        let mut graph = blank.unwrap_or_else(|| Graph::new(&self.plan, self.space.clone()));
        graph.interrupt = interrupt.clone();
        // Only the query can count the calls of a user's function that pass their limit.
        let (mut budget, runaways) = (BUDGET, RunawayWatch::allowing(0));
        for (entry, head_start) in entries {
            let (Some(events), mut first) = (entry.content.events(), 0) else { continue };
            while first < events.len()
                && budget > 0
                && !runaways.has_cut_off()
                && !interrupt.is_raised()
            {
                let range = first..first + chunk_size(events, first..events.len());
                first = range.end;
                let (rule, now) = (&self.plan.sources[self.source], entry.stamp.time);
                let scope = Scope { watermark: Watermark::Unknown, now, bad_is_null: false };
                let shared = head_start.shared.as_deref();
                let decoded = Decoder {
                    rule,
                    entry,
                    events,
                    range: range.clone(),
                    scope,
                    settled: None,
                    shared,
                }
                .decode(&self.fields, &mut HighestTimes::default());
                budget -= range.len().cast_signed();
                let preparation =
                    self.prepare(&mut graph, (entry, range.start), &decoded, &mut budget);
                if !runaways.has_cut_off() {
                    head_start.rounds.push_back(EarlyRound { events: range, decoded, preparation });
                }
            }
        }
        self.blanks.lock().push(graph);
    }

    fn prepare(
        &self,
        graph: &mut Graph,
        (entry, first): (&Arc<Entry>, usize),
        Decoded { chunk, fates, .. }: &Decoded,
        budget: &mut isize,
    ) -> Option<Preparation> {
        if self.needs_watermark.load(Ordering::Relaxed) {
            return None;
        }
        let (source, entry, chunk) = (self.source, Arc::clone(entry), chunk.clone());
        let is_backfill = entry.content.events().is_some_and(Events::is_backfill);
        let times = Times { is_backfill, ..Times::unknown(entry.stamp) };
        let events =
            RoundEvents { source, entry, first, times: Vec::new(), chunk, preparation: None };
        let mut round =
            Round { events: Some(events), times, fates: fates.clone(), ends_batch: false };
        let preparation = graph.prepare_whole(&mut round, budget);
        if round.times.was_missed.get() {
            self.needs_watermark.store(true, Ordering::Relaxed);
            return None;
        }
        preparation
    }

    /// Frees the memory of its operators.
    pub fn rest(&self) {
        self.blanks.lock().clear();
    }
}
