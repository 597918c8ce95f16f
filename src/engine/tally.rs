//! What the engine notes for those who watch it. None of it is saved, or has any effect on results.

use std::ops::Range;
use std::sync::Arc;

use super::{Cursor, Engine};
use crate::paged::Space;
use crate::plan::{OutputMode, Plan};
use crate::time::{ClockTime, Timestamp, Watermark};

pub struct Tally {
    /// The micro-batches and timers that have ended since the engine was made or restored.
    pub batches: u64,
    /// One for each source.
    pub sources: Vec<SourceTally>,
    /// Since they were last taken. The earliest is after the latest while there is none.
    earliest: Timestamp,
    latest: Timestamp,
    /// Kept only in a rehearsal.
    observations: Option<Vec<Observation>>,
}

#[derive(Clone, Default)]
pub struct SourceTally {
    /// From the first that was read to the next. `None` until an entry has been read.
    pub offsets: Option<Range<u64>>,
    pub events: u64,
}

/// An event whose time could be used.
#[derive(Clone, Copy, Debug)]
pub struct Observation {
    pub source: usize,
    pub offset: u64,
    pub time: Timestamp,
    pub appended: ClockTime,
    /// As it was before the event.
    pub watermark: Watermark,
    pub is_late: bool,
}

impl Tally {
    pub(super) fn new(sources: usize) -> Self {
        Self {
            batches: 0,
            sources: vec![SourceTally::default(); sources],
            earliest: Timestamp::MAX,
            latest: Timestamp::MIN,
            observations: None,
        }
    }

    pub(super) fn note_entry(&mut self, source: usize, first_offset: u64, events: &Range<usize>) {
        let SourceTally { offsets, events: count } = &mut self.sources[source];
        let (start, end) = (first_offset + events.start as u64, first_offset + events.end as u64);
        offsets.get_or_insert(start..end).end = end;
        *count += events.len() as u64;
    }

    #[inline]
    pub(super) fn note_event(&mut self, event: Observation) {
        self.note_times(&[event.time]);
        if let Some(observations) = &mut self.observations {
            observations.push(event);
        }
    }

    #[inline]
    pub(super) fn note_times(&mut self, times: &[Timestamp]) {
        let widen = |(low, high): (Timestamp, Timestamp), time: &Timestamp| {
            (low.min(*time), high.max(*time))
        };
        (self.earliest, self.latest) = times.iter().fold((self.earliest, self.latest), widen);
    }

    pub(super) fn is_rehearsal(&self) -> bool {
        self.observations.is_some()
    }
}

impl Engine {
    /// An engine that is run to learn what becomes of each event. It judges them as any other does,
    /// but spares itself the early rows and snapshots, which can cost far more than the events.
    pub fn rehearsal(
        mut plan: Plan,
        starts: &[Cursor],
        max_state_bytes: u64,
        space: Space,
    ) -> Self {
        if plan.output.mode == OutputMode::Update {
            plan.output.mode = OutputMode::Append;
        }
        let mut engine = Self::new(Arc::new(plan), starts, max_state_bytes, space);
        engine.tally.observations = Some(Vec::new());
        engine
    }

    /// The events that a rehearsal has read since the last call.
    pub fn take_observations(&mut self) -> impl Iterator<Item = Observation> {
        self.tally.observations.iter_mut().flat_map(|observations| observations.drain(..))
    }

    pub fn tally(&self) -> &Tally {
        &self.tally
    }

    /// The earliest and the latest event time since the last call.
    pub fn take_event_times(&mut self) -> Option<(Timestamp, Timestamp)> {
        let earliest = std::mem::replace(&mut self.tally.earliest, Timestamp::MAX);
        let latest = std::mem::replace(&mut self.tally.latest, Timestamp::MIN);
        (earliest <= latest).then_some((earliest, latest))
    }

    /// The processing time of the last entry, command or timer.
    pub fn clock(&self) -> ClockTime {
        self.clock
    }
}
