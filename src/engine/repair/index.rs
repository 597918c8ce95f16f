//! Where in a log each stretch of event time lies, so that a repair reads little else.
//!
//! A *position* is the number of an entry of a source, or the count of results before one. The log is
//! cut into blocks, and each has a few spans of time with the positions at which they occur. An event
//! that came late is far from its neighbours, and so has a span of its own. Of the blocks that retention
//! has removed, only one span for each hour is left, to say what can no longer be repaired.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::spans::{Label, Span, Spans};
use crate::engine::codec::Unreadable;
use crate::engine::operator::Flow;
use crate::engine::ordered::{TableKey, take_number, take_time};
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::paged::{Space, Table};
use crate::time::{ClockTime, Duration, Timestamp};

/// By its number, a block's [`Spans`].
const BLOCKS: TableName = TableName { name: "times", version: 1 };
/// By the hour in which it begins, a span.
const REMOVED: TableName = TableName { name: "removed times", version: 1 };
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
const BLOCKS_PER_TRIM: u64 = if cfg!(test) { 1 } else { 16 };
const HOUR: Duration = Duration::from_seconds(3600);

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
    removed: Table,
    open: OpenBlock,
    /// The number of the open block when it was last trimmed.
    trimmed_at: u64,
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
        Self { blocks: space.table(), removed: space.table(), open, trimmed_at: 0 }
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

    pub fn is_due_for_trim(&self) -> bool {
        self.open.number.wrapping_sub(self.trimmed_at) >= BLOCKS_PER_TRIM
    }

    /// Takes out some of the blocks that lie before the `oldest` position. No survey can tell.
    pub fn trim(&mut self, oldest: u64) {
        let (mut blocks, mut hours, mut end) = (self.blocks.scan(&[]), Hours::default(), None);
        let is_done = (0..BLOCKS_PER_STEP).any(|_| {
            let Some((key, bytes)) = blocks.next_entry() else { return true };
            let is_removed = postcard::from_bytes(bytes).is_ok_and(|it| hours.take_in(&it, oldest));
            if is_removed {
                end = Some(TableKey::default().rest(key).successor());
            }
            !is_removed
        });
        drop(blocks);
        for (hour, span) in hours.0 {
            let key = TableKey::default().time(hour);
            let span = self.removed.get(&key).map_or(span, |known| span.with(read_span(&known)));
            self.removed.put(&key, &TableKey::default().time(span.first).time(span.last));
        }
        end.into_iter().for_each(|end| self.blocks.delete_before(&end));
        if is_done {
            self.trimmed_at = self.open.number;
        }
    }

    /// One that can be surveyed. It shares the runs of this one.
    pub fn copy(&mut self, space: &Space) -> Self {
        let mut copy = Self { open: self.open.clone(), ..Self::new(space, true) };
        copy.removed.restore(&self.removed.freeze());
        copy.blocks.restore(&self.blocks.freeze());
        copy.end_block(None);
        copy
    }

    pub fn save(&mut self, tables: &mut OwnSaver) {
        tables.paged(BLOCKS, &mut self.blocks);
        tables.paged(REMOVED, &mut self.removed);
        tables.table(OPEN_BLOCK).put(&self.open);
    }

    pub fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.paged(BLOCKS, &mut self.blocks)?;
        tables.paged(REMOVED, &mut self.removed)?;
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

fn read_span(mut bytes: &[u8]) -> Span {
    let ends = take_time(&mut bytes).zip(take_time(&mut bytes));
    ends.map_or(Span::ALL, |(first, last)| Span { first, last })
}

/// For each hour, the hull of the spans that begin in it. Their order has no say in that.
#[derive(Default)]
struct Hours(BTreeMap<Timestamp, Span>);

impl Hours {
    fn add(&mut self, span: Span) {
        self.0.entry(span.first.floor(HOUR)).and_modify(|it| *it = it.with(span)).or_insert(span);
    }

    /// Only a block that lies wholly before the `oldest` position. Tells whether this one does.
    fn take_in(&mut self, block: &Spans<Positions>, oldest: u64) -> bool {
        let is_removed = block.labelled().iter().all(|(_, Positions(_, last))| *last < oldest);
        block.iter().filter(|_| is_removed).for_each(|span| self.add(span));
        is_removed
    }
}

/// Finds the positions that hold some times.
#[derive(Default)]
pub struct Survey {
    next_hour: TableKey,
    removed: Hours,
    next_block: u64,
    found: Vec<Range<u64>>,
    /// The times that lie before the oldest position which is retained.
    pub lacking: Spans,
}

impl Survey {
    /// With no index, all is found from the `start` position on.
    pub fn go_on(
        &mut self,
        index: Option<&TimeIndex>,
        wanted: &Spans,
        start: u64,
        oldest: u64,
    ) -> Flow {
        let Some(index) = index.filter(|index| index.is_kept()) else {
            self.note(Span::ALL, Positions(start, u64::MAX), oldest);
            return Flow::Done;
        };
        let mut hours = index.removed.scan(&self.next_hour);
        for count in 1.. {
            let Some((key, span)) = hours.next_entry() else { break };
            self.next_hour = TableKey::default().rest(key).successor();
            self.removed.add(read_span(span));
            if count == BLOCKS_PER_STEP {
                return Flow::Paused;
            }
        }
        let mut blocks = index.blocks.scan(&TableKey::default().number(self.next_block));
        for _ in 0..BLOCKS_PER_STEP {
            let Some((mut key, bytes)) = blocks.next_entry() else {
                self.lacking
                    .extend(self.removed.0.values().copied().filter(|it| wanted.overlaps(*it)));
                return Flow::Done;
            };
            self.next_block = take_number(&mut key).unwrap_or(u64::MAX).saturating_add(1);
            let Ok(spans) = postcard::from_bytes::<Spans<Positions>>(bytes) else {
                self.note(Span::ALL, Positions(0, u64::MAX), oldest);
                return Flow::Done;
            };
            if self.removed.take_in(&spans, oldest) {
                continue;
            }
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

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTES: u64 = 600;

    fn minute(count: u64) -> Timestamp {
        Timestamp::from_millis(60_000 * count.cast_signed())
    }

    /// The positions that hold that minute, unless some are removed.
    fn find(index: &mut TimeIndex, count: u64, oldest: u64) -> Option<Vec<Range<u64>>> {
        let (copy, wanted) = (index.copy(&Space::in_memory(0)), Span::at(minute(count)));
        let mut survey = Survey::default();
        while survey.go_on(Some(&copy), &Spans::from_iter([wanted]), 0, oldest) == Flow::Paused {}
        (!survey.lacking.overlaps(wanted)).then(|| survey.finish(MINUTES + 1))
    }

    #[test]
    fn a_trim_frees_what_retention_has_removed_and_changes_no_survey() {
        let (space, oldest) = (Space::in_memory(1 << 20), 500);
        let [mut whole, mut trimmed] = [(); 2].map(|()| TimeIndex::new(&space, true));
        for position in 0..MINUTES {
            // One event of the first hour is dated in the last.
            let time = minute(if position == 7 { 590 } else { position });
            for index in [&mut whole, &mut trimmed] {
                index.note(Span::at(time), position, ClockTime(minute(position)));
            }
            trimmed.trim(position.saturating_sub(MINUTES - 1 - oldest));
        }
        let count = |table: &Table| {
            let mut entries = table.scan(&[]);
            std::iter::from_fn(|| entries.next_entry().map(drop)).count()
        };
        assert_eq!([&whole.blocks, &trimmed.blocks, &trimmed.removed].map(count), [599, 99, 10]);
        for count in 0..MINUTES {
            let found = find(&mut trimmed, count, oldest);
            assert_eq!(found, find(&mut whole, count, oldest), "in minute {count}");
            assert_eq!(found.is_some(), count >= oldest && count != 590, "in minute {count}");
        }
    }
}
