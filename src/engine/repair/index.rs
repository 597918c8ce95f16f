//! Where in a log each stretch of event time lies, so that a repair reads little else.
//!
//! A *position* is the number of an entry of a source, or the count of results before one. The log is
//! cut into blocks, and each has a few spans of time with the positions at which they occur. An event
//! that came late is far from its neighbours, and so has a span of its own.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::spans::{Label, Span, Spans};
use crate::engine::codec::Unreadable;
use crate::engine::operator::Flow;
use crate::engine::ordered::{TableKey, take_number};
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::paged::{Space, Table};
use crate::time::{ClockTime, Duration, Timestamp};

/// By its number, a block's [`Spans`].
const BLOCKS: TableName = TableName { name: "times", version: 1 };
const OPEN_BLOCK: TableName = TableName { name: "latest times", version: 1 };

/// A block ends at half as many, so only the times of a single round are ever lumped together.
const MOST_SPANS: usize = 32;
const SLACK: Duration = Duration::from_seconds(1);
/// Times that come together and lie within this are not looked at one by one.
const NARROW: Duration = Duration::from_seconds(60);
const ITEMS_PER_BLOCK: u64 = 4096;
/// Retention goes by the clock, so a block that lasted longer could be gone in part for long.
const BLOCK_LIFETIME: Duration = Duration::from_seconds(60);
const BLOCKS_PER_STEP: usize = 4096;

/// Both ends are in it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Positions(u64, u64);

impl Label for Positions {
    #[inline]
    fn with(self, other: Self) -> Self {
        Self(self.0.min(other.0), self.1.max(other.1))
    }
}

pub struct TimeIndex {
    blocks: Table,
    open: OpenBlock,
}

#[derive(Clone, Serialize, Deserialize)]
struct OpenBlock {
    number: u64,
    spans: Spans<Positions>,
    /// The span that the last time went into, which is not yet among the others.
    recent: Option<(Span, Positions)>,
    items: u64,
    begun: Option<ClockTime>,
    /// If not, any time may lie anywhere.
    is_complete: bool,
}

impl TimeIndex {
    pub fn new(space: &Space, is_complete: bool) -> Self {
        let (spans, recent, begun) = (Spans::with_slack(SLACK), None, None);
        let open = OpenBlock { number: 0, spans, recent, items: 0, begun, is_complete };
        Self { blocks: space.table(), open }
    }

    pub fn give_up(&mut self) {
        self.open.is_complete = false;
    }

    pub fn is_kept(&self) -> bool {
        self.open.is_complete
    }

    /// `hull` is that of the times, of which there are `count`.
    pub fn note_all(
        &mut self,
        times: impl Iterator<Item = Timestamp>,
        (hull, count): (Span, usize),
        position: u64,
        now: ClockTime,
    ) {
        self.count(count as u64, now);
        if hull.last - hull.first <= NARROW {
            self.open.add(hull, position);
        } else {
            times.for_each(|time| self.open.add(Span::at(time), position));
        }
    }

    #[inline]
    pub fn note(&mut self, span: Span, position: u64, now: ClockTime) {
        self.count(1, now);
        self.open.add(span, position);
    }

    #[inline]
    fn count(&mut self, items: u64, now: ClockTime) {
        let begun = *self.open.begun.get_or_insert(now);
        let is_full = self.open.spans.labelled().len() >= MOST_SPANS / 2;
        if is_full || self.open.items >= ITEMS_PER_BLOCK || now >= begun + BLOCK_LIFETIME {
            self.end_block(Some(now));
        }
        self.open.items += items;
    }

    #[cold]
    fn end_block(&mut self, now: Option<ClockTime>) {
        let open = &mut self.open;
        open.file_recent();
        let spans = std::mem::replace(&mut open.spans, Spans::with_slack(SLACK));
        let bytes = postcard::to_stdvec(&spans).unwrap_or_default();
        self.blocks.put(&TableKey::default().number(open.number), &bytes);
        (open.number, open.items, open.begun) = (open.number.wrapping_add(1), 0, now);
    }

    /// One that can be surveyed. It shares the runs of this one.
    pub fn copy(&mut self, space: &Space) -> Self {
        let mut copy = Self { blocks: space.table(), open: self.open.clone() };
        copy.blocks.restore(&self.blocks.freeze());
        copy.end_block(None);
        copy
    }

    pub fn save(&mut self, tables: &mut OwnSaver) {
        tables.paged(BLOCKS, &mut self.blocks);
        tables.table(OPEN_BLOCK).put(&self.open);
    }

    pub fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.paged(BLOCKS, &mut self.blocks)?;
        tables.table(OPEN_BLOCK, |reader| reader.take().map(|open| self.open = open))
    }
}

impl OpenBlock {
    #[inline]
    fn add(&mut self, span: Span, position: u64) {
        let positions = Positions(position, position);
        match &mut self.recent {
            Some((recent, at)) if recent.widened(self.spans.slack()).overlaps(span) => {
                (*recent, *at) = (recent.with(span), at.with(positions));
            }
            _ => {
                self.file_recent();
                self.recent = Some((span, positions));
            }
        }
    }

    fn file_recent(&mut self) {
        if let Some((span, positions)) = self.recent.take() {
            self.spans.add(span, positions, MOST_SPANS);
        }
    }
}

/// Finds the positions that hold some times.
#[derive(Default)]
pub struct Survey {
    next_block: u64,
    found: Vec<Range<u64>>,
    /// The times that lie before the oldest position which is retained.
    pub lacking: Spans,
}

impl Survey {
    /// With no index, all is found.
    pub fn go_on(&mut self, index: Option<&TimeIndex>, wanted: &Spans, oldest: u64) -> Flow {
        let Some(index) = index.filter(|index| index.is_kept()) else {
            self.note(Span::ALL, Positions(0, u64::MAX), oldest);
            return Flow::Done;
        };
        let mut blocks = index.blocks.scan(&TableKey::default().number(self.next_block));
        for _ in 0..BLOCKS_PER_STEP {
            let Some((mut key, bytes)) = blocks.next_entry() else { return Flow::Done };
            self.next_block = take_number(&mut key).unwrap_or(u64::MAX).saturating_add(1);
            let Ok(spans) = postcard::from_bytes::<Spans<Positions>>(bytes) else {
                self.note(Span::ALL, Positions(0, u64::MAX), oldest);
                return Flow::Done;
            };
            let spans = spans.labelled().iter().filter(|(span, _)| wanted.overlaps(*span));
            spans.for_each(|(span, positions)| self.note(*span, *positions, oldest));
        }
        Flow::Paused
    }

    fn note(&mut self, span: Span, Positions(first, last): Positions, oldest: u64) {
        if first < oldest {
            self.lacking.extend([span]);
        }
        let end = last.saturating_add(1);
        match self.found.last_mut() {
            Some(known) if first <= known.end && known.start <= end => {
                *known = known.start.min(first)..known.end.max(end);
            }
            _ => self.found.push(first..end),
        }
    }

    /// In order and apart, with all from `onwards` on.
    pub fn finish(mut self, onwards: u64) -> Vec<Range<u64>> {
        self.found.push(onwards..u64::MAX);
        self.found.sort_unstable_by_key(|range| range.start);
        self.found.dedup_by(|later, earlier| {
            let is_joined = later.start <= earlier.end;
            earlier.end = if is_joined { earlier.end.max(later.end) } else { earlier.end };
            is_joined
        });
        self.found
    }
}
