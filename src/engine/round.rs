//! One piece of work for the operators: some events of one entry, and the watermark between them.
//!
//! Watermarks follow from the events alone, so they are worked out first. Each row then carries the
//! moment at which it came about, and each operator takes its rows and timers in the order of moments.
//! That gives the results of reading event by event, however the events are cut into rounds.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::chunk::Chunk;
use super::graph::Preparation;
use super::{Entry, Place, Reason, Settled, Stamp};
use crate::event::Trace;
use crate::expr::{BadValue, Expr, Scope};
use crate::time::{ClockTime, Timestamp, Watermark};

/// A point in a round. Event `n` has moment `2n + 1`, and the watermark rises at the even moments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(u32);

impl Moment {
    #[inline]
    pub fn of_event(position: usize) -> Self {
        Self(2 * position as u32 + 1)
    }

    /// The rise of the watermark just before that event.
    #[inline]
    pub fn of_rise(position: usize) -> Self {
        Self(2 * position as u32)
    }

    /// The event that a row of this moment comes from, unless the watermark brought it out.
    #[inline]
    pub fn event(self) -> Option<usize> {
        (self.0 % 2 == 1).then_some(self.0 as usize / 2)
    }

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

pub struct Round {
    pub events: Option<RoundEvents>,
    pub times: Times,
    pub fates: Fates,
    /// Whether a micro-batch ends with it. Such a round has no events.
    pub ends_batch: bool,
}

pub struct RoundEvents {
    pub source: usize,
    pub entry: Arc<Entry>,
    /// Where in the entry they begin.
    pub first: usize,
    /// Each one's event time, if it has one.
    pub times: Vec<Timestamp>,
    pub chunk: Chunk,
    /// If another thread has made it.
    pub preparation: Option<Preparation>,
}

/// The query's watermark and the clocks at each moment.
pub struct Times {
    /// Before the round, and then after each even moment.
    pub watermarks: Vec<Watermark>,
    /// When the events were appended, and their place among all writes.
    pub appended: ClockTime,
    pub place: Place,
    pub clock: ClockTime,
    /// What results carry.
    pub processing_time: ClockTime,
    /// If its events may be in final rows that are stored.
    pub settled: Option<Arc<Settled>>,
    /// Whether its events are history, which neither moves nor holds any watermark.
    pub is_backfill: bool,
    /// Whether a watermark was asked for that it lacks.
    pub was_missed: Cell<bool>,
}

impl Times {
    /// With no watermarks, as is all that can be known of an entry before the query comes to it.
    pub fn unknown(Stamp { time, place }: Stamp) -> Self {
        let (watermarks, settled, is_backfill, was_missed) = Default::default();
        Self {
            watermarks,
            appended: time,
            place,
            clock: time,
            processing_time: time,
            settled,
            is_backfill,
            was_missed,
        }
    }

    #[inline]
    fn watermark(&self, index: usize) -> Watermark {
        self.watermarks.get(index).copied().unwrap_or_else(|| {
            self.was_missed.set(true);
            Watermark::Unknown
        })
    }

    pub fn event_count(&self) -> usize {
        self.watermarks.len() - 2
    }

    /// The watermark that a row of this moment meets. It goes ahead of a rise that brought it out.
    #[inline]
    pub fn before(&self, moment: Moment) -> Watermark {
        self.watermark(moment.0.div_ceil(2) as usize)
    }

    #[inline]
    pub fn after(&self, moment: Moment) -> Watermark {
        self.watermark(moment.0 as usize / 2 + 1)
    }

    pub fn last(&self) -> Watermark {
        self.watermark(self.watermarks.len().wrapping_sub(1))
    }

    /// The first rise from `from` on after which `is_reached` holds.
    #[inline]
    pub fn first_rise(
        &self,
        from: Moment,
        is_reached: impl Fn(Watermark) -> bool,
    ) -> Option<Moment> {
        let first = from.0.div_ceil(2) as usize;
        let later = self
            .watermarks
            .get(first + 1..)
            .filter(|all| all.last().is_some_and(|last| is_reached(*last)))?;
        Some(Moment::of_rise(first + later.partition_point(|watermark| !is_reached(*watermark))))
    }

    #[inline]
    pub fn scope(&self, moment: Moment, bad_is_null: bool) -> Scope {
        Scope { watermark: self.after(moment), now: self.now(moment), bad_is_null }
    }

    /// As a strict [`Self::scope`], with a watermark only if the expression reads it.
    #[inline]
    pub fn scopes_for(&self, expr: &Expr) -> impl Fn(Moment) -> Scope + use<'_> {
        let has_watermark = expr.uses_watermark();
        move |moment| {
            let watermark = if has_watermark { self.after(moment) } else { Watermark::Unknown };
            Scope { watermark, now: self.now(moment), bad_is_null: false }
        }
    }

    #[inline]
    fn now(&self, moment: Moment) -> ClockTime {
        if moment.event().is_some() { self.appended } else { self.clock }
    }
}

/// What became of an event. Of one that went several ways, the greatest outcome stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Filtered,
    /// It is held nowhere but found a match, so it counts unless all its pairs are late.
    Paired,
    Late(Lateness),
    Counted,
    // From here on, no later operator sees any row of the event.
    /// A result of another query that is of no use to this one.
    Unwanted,
    Duplicate,
    HeldBack(Lateness),
    Faulty,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lateness {
    Closed,
    MatchMayBeFreed,
    /// Rows with later times may have been passed on in order.
    OutOfOrder,
    MayBeRepeat,
    /// A version of a table, which holds for the rows that are still to be joined.
    AfterItsRows,
    /// Elements of its array were late, by times of their own, and others were counted.
    SomeElements,
    /// A repair has changed a final row of the query that is read.
    Correction,
}

/// The elements of one event's arrays, where they have times of their own.
#[derive(Clone, Copy)]
struct Elements {
    earliest: Timestamp,
    has_late: bool,
}

/// What is wrong with an event, whatever the query's state.
#[derive(Clone)]
pub enum Fault {
    /// It still moves the watermark.
    BadValue(BadValue),
    /// It is no activity of its partition.
    Refused { reason: Reason, detail: String, time: Option<Timestamp> },
    /// It is no reject. With no trace for this query, it is no activity either.
    Erased(Option<Trace>),
}

#[derive(Clone, Default)]
pub struct Fates {
    pub outcomes: Vec<Outcome>,
    pub faults: BTreeMap<usize, Fault>,
    /// For each event, once any has such.
    elements: Vec<Option<Elements>>,
    /// For each event, where keys have their own watermarks: the one that it met.
    key_watermarks: Vec<Watermark>,
    has_exclusions: bool,
}

impl Fates {
    pub fn new(events: usize) -> Self {
        Self { outcomes: vec![Outcome::Filtered; events], ..Self::default() }
    }

    #[inline(always)]
    pub fn note(&mut self, moment: Moment, outcome: Outcome) {
        if let Some(known) = moment.event().and_then(|event| self.outcomes.get_mut(event)) {
            *known = outcome.max(*known);
            self.has_exclusions |= outcome > Outcome::Counted;
        }
        if let (Outcome::Late(_), Some(event)) = (outcome, moment.event())
            && let Some(Some(elements)) = self.elements.get_mut(event)
        {
            elements.has_late = true;
        }
    }

    #[inline(always)]
    pub fn note_key_watermark(&mut self, moment: Moment, watermark: Watermark) {
        if self.key_watermarks.is_empty() {
            self.key_watermarks.resize(self.outcomes.len(), Watermark::Unknown);
        }
        if let Some(known) = moment.event().and_then(|event| self.key_watermarks.get_mut(event)) {
            *known = watermark;
        }
    }

    pub fn key_watermark(&self, event: usize) -> Option<Watermark> {
        self.key_watermarks.get(event).copied()
    }

    /// As [`Self::note`] of each as counted.
    #[inline]
    pub fn note_counted(&mut self, moments: &[Moment]) {
        for event in moments.iter().filter_map(|moment| moment.event()) {
            if let Some(known) = self.outcomes.get_mut(event) {
                *known = Outcome::Counted.max(*known);
            }
        }
    }

    pub fn note_element(&mut self, event: usize, time: Timestamp) {
        self.elements.resize(self.outcomes.len(), None);
        if let Some(known) = self.elements.get_mut(event) {
            let elements = known.get_or_insert(Elements { earliest: time, has_late: false });
            elements.earliest = elements.earliest.min(time);
        }
    }

    /// Makes an event late if any of its elements was, so that none is lost with no reject.
    pub fn judge_elements(&mut self) {
        for (outcome, elements) in self.outcomes.iter_mut().zip(&self.elements) {
            if *outcome == Outcome::Counted && elements.is_some_and(|it| it.has_late) {
                *outcome = Outcome::Late(Lateness::SomeElements);
            }
        }
    }

    pub fn earliest_element(&self, event: usize) -> Option<Timestamp> {
        self.elements.get(event)?.map(|elements| elements.earliest)
    }

    /// An event's first fault stands.
    #[cold]
    pub fn fail(&mut self, event: usize, fault: Fault) {
        self.note(Moment::of_event(event), Outcome::Faulty);
        self.faults.entry(event).or_insert(fault);
    }

    pub fn has_exclusions(&self) -> bool {
        self.has_exclusions
    }

    #[inline]
    pub fn excludes(&self, moment: Moment) -> bool {
        let outcome = moment.event().and_then(|event| self.outcomes.get(event));
        outcome.is_some_and(|outcome| *outcome > Outcome::Counted)
    }
}
