//! The newest or the oldest part of a source, read into memory within a budget.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::Runtime;
use super::query::Source;
use crate::base::Error;
use crate::engine::{Cursor, Entry, Stamp};
use crate::event::Events;
use crate::plan::Start;
use crate::store::StoreError;
use crate::time::ClockTime;

/// A log is read only forward, so the walk back goes in stretches of at most this many entries.
const LONGEST_STRETCH: u64 = 64;

/// An excerpt has at most `events`, and passes `bytes` by at most one entry.
#[derive(Clone, Copy, Default)]
pub struct Amount {
    pub events: u64,
    pub bytes: usize,
}

impl Amount {
    fn of(entry: &Entry) -> Self {
        let events = entry.content.events();
        Self {
            events: events.map_or(0, Events::len) as u64,
            bytes: size_of::<Entry>() + events.map_or(0, Events::heap_bytes),
        }
    }

    pub fn plus(self, other: Self) -> Self {
        Self { events: self.events + other.events, bytes: self.bytes + other.bytes }
    }

    fn less(self, other: Self) -> Self {
        Self { events: self.events - other.events, bytes: self.bytes - other.bytes }
    }

    pub fn fills(self, budget: Self) -> bool {
        self.events >= budget.events || self.bytes >= budget.bytes
    }
}

pub struct Excerpt {
    /// It points into the first of `entries`.
    pub start: Cursor,
    pub entries: VecDeque<Arc<Entry>>,
    /// Whether the budget left out something older.
    pub is_cut: bool,
}

impl Excerpt {
    /// What the source holds from `from` on and up to `horizon`. This reads the log, and so blocks.
    pub fn read(
        runtime: &Runtime,
        source: &Source,
        from: Cursor,
        horizon: Stamp,
        budget: Amount,
    ) -> Result<Self, Error> {
        let (oldest, mut end, mut read) = open(runtime, source, Part::Last(budget.events))?;
        let from = from.max(oldest);
        let (mut entries, mut used, mut length) = (VecDeque::new(), Amount::default(), 1);
        while end > from.entry && !used.fills(budget) {
            let numbers = end.saturating_sub(length).max(from.entry)..end;
            let (mut stretch, mut first) = (VecDeque::new(), numbers.start);
            for number in numbers {
                match read(number) {
                    Ok(Some(entry)) if entry.stamp <= horizon => {
                        used = used.plus(Amount::of(&entry));
                        stretch.push_back(entry);
                    }
                    Ok(_) => break,
                    Err(Error::Store(StoreError::Trimmed { .. })) => {
                        let start = Cursor { entry: end, event: 0 };
                        return Ok(Self { start, entries, is_cut: false });
                    }
                    Err(error) => return Err(error),
                }
                while let Some(rest) = stretch.front().map(|oldest| used.less(Amount::of(oldest)))
                    && rest.fills(budget)
                {
                    stretch.pop_front();
                    (used, first) = (rest, first + 1);
                }
            }
            stretch.into_iter().rev().for_each(|entry| entries.push_front(entry));
            (end, length) = (first, (length * 2).min(LONGEST_STRETCH));
        }
        let surplus = used.events.saturating_sub(budget.events) as u32;
        let left_out = entries.front().map_or(0, |oldest| oldest.content.piece().before);
        let start = Cursor { entry: end, event: left_out + surplus }.max(from);
        Ok(Self { start, entries, is_cut: start > from })
    }

    /// The oldest entries from `from` on, until they fill the budget. This blocks.
    pub fn read_oldest(
        runtime: &Runtime,
        source: &Source,
        from: Cursor,
        budget: Amount,
    ) -> Result<Self, Error> {
        let (oldest, end, mut read) = open(runtime, source, Part::First(budget.events))?;
        let (start, mut entries, mut used) = (from.max(oldest), VecDeque::new(), Amount::default());
        for number in start.entry..end {
            let Some(entry) = read(number)? else { break };
            used = used.plus(Amount::of(&entry));
            entries.push_back(entry);
            if used.fills(budget) {
                break;
            }
        }
        Ok(Self { start, entries, is_cut: false })
    }

    pub fn bytes(&self) -> usize {
        self.entries.iter().map(|entry| Amount::of(entry).bytes).sum()
    }

    pub fn entry(&self, number: u64) -> Option<&Arc<Entry>> {
        self.entries.get(usize::try_from(number.checked_sub(self.start.entry)?).ok()?)
    }

    /// Leaves out the entries before that stamp.
    pub fn cut_before(&mut self, stamp: Stamp) {
        while self.entries.front().is_some_and(|entry| entry.stamp < stamp) {
            self.entries.pop_front();
            self.start = Cursor { entry: self.start.entry + 1, event: 0 };
        }
    }

    /// `None` if it is empty.
    pub fn offsets(&self) -> Option<Range<u64>> {
        let (first, last) = self.entries.front().zip(self.entries.back())?;
        let skipped = self.start.event.saturating_sub(first.content.piece().before);
        let start = first.first_offset + u64::from(skipped);
        Some(start..last.first_offset + Amount::of(last).events)
    }
}

/// Shows the source's events to `is_found`, roughly newest first, until it says so or they fill the
/// budget. It keeps none, stops at what cannot be read, and gives the amount searched. This blocks.
pub fn search_back(
    runtime: &Runtime,
    source: &Source,
    budget: Amount,
    mut is_found: impl FnMut(&Events) -> bool,
) -> Amount {
    let mut used = Amount::default();
    let opened = open(runtime, source, Part::First(budget.events));
    let Ok((oldest, mut end, mut read)) = opened else { return used };
    let mut length = 1;
    while end > oldest.entry {
        let first = end.saturating_sub(length).max(oldest.entry);
        for number in first..end {
            let Ok(Some(entry)) = read(number) else { return used };
            used = used.plus(Amount::of(&entry));
            if entry.content.events().is_some_and(&mut is_found) || used.fills(budget) {
                return used;
            }
        }
        (end, length) = (first, (length * 2).min(LONGEST_STRETCH));
    }
    used
}

/// When the entry at that point was written. `None` at the end, or if it cannot be read.
pub fn arrival_at(runtime: &Runtime, source: &Source, point: Cursor) -> Option<ClockTime> {
    let first = Excerpt::read_oldest(runtime, source, point, Amount::default()).ok()?;
    Some(first.entries.front()?.stamp.time)
}

/// For a query that begins at `start` because retention has removed what came before.
pub fn describe_cut(runtime: &Runtime, source: &Source, start: Cursor) -> String {
    let name = source.label();
    match arrival_at(runtime, source, start) {
        Some(time) => format!(
            "retention has removed the start of `{name}`, so this reads only what arrived from \
             {time} on"
        ),
        None => format!("retention has removed all that `{name}` had, so this reads none of it"),
    }
}

type Reader = Box<dyn FnMut(u64) -> Result<Option<Arc<Entry>>, Error>>;

/// Which rows are read of another query's batch, which can have any size.
#[derive(Clone, Copy)]
enum Part {
    First(u64),
    Last(u64),
}

/// Where the source begins, the number of its next entry, and a way to read it.
fn open(runtime: &Runtime, source: &Source, part: Part) -> Result<(Cursor, u64, Reader), Error> {
    Ok(match source {
        Source::Stream(stream) => {
            let mut reader = runtime.reader(stream);
            let (start, end) = (stream.locate(Start::Earliest)?.0, &stream.entries);
            (start, end.load(Ordering::SeqCst), Box::new(move |number| reader.entry(number)))
        }
        Source::Query(query) => {
            let mut reader = query.batches();
            let (start, end) = (query.locate(Start::Earliest)?.0, query.feeds.results.end());
            let read = move |entry| match part {
                Part::First(rows) => reader.head(Cursor { entry, event: 0 }, rows as usize),
                Part::Last(rows) => reader.tail(entry, rows as usize),
            };
            (start, end.batches, Box::new(read))
        }
    })
}
