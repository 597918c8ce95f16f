//! How high event time had come at each point of a query's input. It lives in memory only, and
//! outlasts the events that retention removes.

use crate::engine::{Cursor, Engine};
use crate::time::{ClockTime, Duration, Timestamp};

/// At this many, neighbours are merged, so the marks always span the whole run evenly.
const MOST_MARKS: usize = 256;

pub struct Highs {
    /// The clock of the checkpoint that the run began from, if it had read events.
    restored_at: Option<ClockTime>,
    marks: Vec<Mark>,
    /// For each source, the first entry with an event that no mark covers.
    next: Vec<u64>,
    /// How many micro-batches that raise the time share a mark, and how many are in the last.
    stride: u64,
    taken: u64,
}

/// No event up to the next mark has a time above `highest`.
struct Mark {
    from: Vec<u64>,
    highest: Timestamp,
}

impl Highs {
    /// For an engine that was just made or restored.
    pub fn new(engine: &Engine) -> Self {
        Self {
            restored_at: (engine.counts().read > 0).then(|| engine.clock()),
            marks: Vec::new(),
            next: (0..engine.cursors().len()).map(|source| engine.oldest_needed(source)).collect(),
            stride: 1,
            taken: 0,
        }
    }

    /// Call after each micro-batch, with the latest event time in it.
    pub fn note(&mut self, engine: &Engine, latest: Option<Timestamp>) {
        let highest = self.marks.last().map(|mark| mark.highest);
        if let Some(latest) = latest.filter(|latest| Some(*latest) > highest) {
            self.raise(latest);
        }
        for (source, next) in self.next.iter_mut().enumerate() {
            *next = engine.oldest_needed(source);
        }
    }

    fn raise(&mut self, highest: Timestamp) {
        if let Some(last) = self.marks.last_mut().filter(|_| self.taken < self.stride) {
            (last.highest, self.taken) = (highest, self.taken + 1);
            return;
        }
        if self.marks.len() == MOST_MARKS {
            let pairs = self.marks.chunks_exact(2);
            let merged = pairs.map(|it| Mark { from: it[0].from.clone(), highest: it[1].highest });
            (self.marks, self.stride) = (merged.collect(), self.stride * 2);
        }
        self.marks.push(Mark { from: self.next.clone(), highest });
        self.taken = 1;
    }

    /// The last point that it knows of before which no event of `source` had that time or a higher one.
    pub fn last_below(&self, source: usize, time: Timestamp, lead: Duration) -> Cursor {
        let points =
            self.marks.iter().rev().map(|mark| Cursor { entry: mark.from[source], event: 0 });
        let is_below =
            |point: &Cursor| self.before(source, *point, lead).is_some_and(|it| it < time);
        { points }.find(is_below).unwrap_or_default()
    }

    /// No event of `source` before `point` had a higher time. `None` if the run has not read so far.
    /// `lead` is how far an event's time can be ahead of its arrival.
    pub fn before(&self, source: usize, point: Cursor, lead: Duration) -> Option<Timestamp> {
        if point > (Cursor { entry: *self.next.get(source)?, event: 0 }) {
            return None;
        }
        let is_before = |mark: &&Mark| Cursor { entry: mark.from[source], event: 0 } < point;
        let marked = self.marks.iter().rev().find(is_before).map(|mark| mark.highest);
        let restored = self.restored_at.map(|clock| clock.0 + lead);
        Some(marked.max(restored).unwrap_or(Timestamp::MIN))
    }
}
