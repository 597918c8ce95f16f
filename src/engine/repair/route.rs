//! A way through some of a source's entries, and which of another query's rows no longer hold.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use crate::engine::chunk::{CHUNK_BYTES, CHUNK_ROWS};
use crate::engine::codec::Unreadable;
use crate::engine::ordered::{TableKey, take_number};
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::engine::{Content, Cursor, Entry, Failure, Input, Kind, RowHeader, Window};
use crate::event::Events;
use crate::paged::{Space, Table};
use crate::plan::Source;
use crate::time::Timestamp;

const OVERRULED: TableName = TableName { name: "overruled rows", version: 1 };
const CORRECTIONS_READ: TableName = TableName { name: "corrections read", version: 1 };

#[derive(Clone)]
pub struct Route {
    entries: VecDeque<Range<u64>>,
    pub at: Cursor,
}

impl Route {
    /// `start` is where the query began.
    pub fn new(entries: Vec<Range<u64>>, start: Cursor) -> Self {
        Self { entries: entries.into(), at: start }
    }

    pub fn entries_before(&self, until: Cursor) -> u64 {
        let left =
            |it: &Range<u64>| it.end.min(until.entry).saturating_sub(it.start.max(self.at.entry));
        self.entries.iter().map(left).sum()
    }

    pub fn upcoming(
        &mut self,
        source: usize,
        input: &mut dyn Input,
        until: Cursor,
    ) -> Result<Option<Arc<Entry>>, Failure> {
        while self.entries.front().is_some_and(|range| range.end <= self.at.entry) {
            self.entries.pop_front();
        }
        let Some(range) = self.entries.front() else { return Ok(None) };
        self.at = self.at.max(Cursor { entry: range.start, event: 0 });
        if self.at >= until {
            return Ok(None);
        }
        input.piece(source, self.at).map_err(Failure::Input)
    }

    /// Moves past as many events of the upcoming entry as make a round, and gives those.
    pub fn take(&mut self, entry: &Entry, until: Cursor) -> Range<usize> {
        let (piece, events) = (entry.content.piece(), entry.content.events());
        let within = |event: u32| event.saturating_sub(piece.before) as usize;
        let (first, length) = (within(self.at.event), events.map_or(0, Events::len));
        let most = if until.entry == self.at.entry { within(until.event) } else { length };
        let mut count = most.min(length).saturating_sub(first).min(CHUNK_ROWS);
        while count > 1 && events.is_some_and(|it| it.bytes_of(first..first + count) > CHUNK_BYTES)
        {
            count /= 2;
        }
        self.at = match first + count {
            end if end >= length && piece.after == 0 => {
                Cursor { entry: self.at.entry + 1, event: 0 }
            }
            end => Cursor { event: piece.before + end as u32, ..self.at },
        };
        first..first + count
    }
}

/// What a query's repairs have said of its final rows. With this, a reader sees only those that hold,
/// each as if it had never been otherwise.
pub struct Overruled {
    /// For a row that replaces others, where the last word on it lies. For any other, how often it was
    /// retracted. An entry goes once the reader has come to that.
    rows: Table,
    only_adds_rows: bool,
    /// It goes ahead of the reader.
    pub route: Route,
}

impl Overruled {
    pub fn new(route: Route, source: &Source, space: &Space) -> Self {
        Self { rows: space.table(), only_adds_rows: source.changelog.is_none(), route }
    }

    pub fn save(&mut self, tables: &mut OwnSaver) {
        tables.paged(OVERRULED, &mut self.rows);
        tables.table(CORRECTIONS_READ).put(&self.route.at);
    }

    pub fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.paged(OVERRULED, &mut self.rows)?;
        tables.table(CORRECTIONS_READ, |reader| reader.take().map(|at| self.route.at = at))
    }

    fn replaces(&self, result: &RowHeader) -> bool {
        !result.key.is_empty() && (result.heading.window.is_some() || !self.only_adds_rows)
    }

    fn identity(&self, result: &RowHeader, events: &Events, row: usize) -> TableKey {
        let window = TableKey::default().window(result.heading.window.unwrap_or(Window::ALL_TIME));
        if self.replaces(result) {
            return window.rest(&[0]).rest(result.key.as_bytes());
        }
        let time = events.timestamp(row).map_or(Timestamp::MIN, |time| time.timestamp());
        window.rest(&[1]).time(time).bytes(result.key.as_bytes()).rest(events.json(row).as_bytes())
    }

    /// `rows` are those of the entry with that number.
    pub fn learn(&mut self, entry: &Entry, number: u64, rows: Range<usize>) {
        let Content::Rows { rows: events, results, .. } = &entry.content else { return };
        for row in rows {
            let Some(result) = results.get(row).filter(|it| it.heading.corrects_final_row()) else {
                continue;
            };
            let key = self.identity(result, events, row);
            if self.replaces(result) {
                self.rows.put(&key, &place(entry, number, row));
            } else if result.heading.kind == Kind::Retract {
                self.rows.put(&key, &self.count(&key).saturating_add(1).to_be_bytes());
            }
        }
    }

    /// Call once for each row, in order.
    pub fn excludes(&mut self, entry: &Entry, number: u64, row: usize) -> bool {
        let Content::Rows { rows: events, results, .. } = &entry.content else { return false };
        let Some(result) = results.get(row) else { return false };
        let is_retraction = result.heading.kind == Kind::Retract && result.heading.is_final;
        if self.rows.is_blank() || is_retraction && !self.replaces(result) {
            return is_retraction;
        }
        let key = self.identity(result, events, row);
        let Some(known) = self.rows.get(&key) else { return is_retraction };
        if self.replaces(result) {
            let is_overruled = *place(entry, number, row) < *known;
            if !is_overruled {
                self.rows.delete(&key);
            }
            return is_overruled || is_retraction;
        }
        match take_number(&mut &*known).unwrap_or(0).saturating_sub(1) {
            0 => self.rows.delete(&key),
            left => self.rows.put(&key, &left.to_be_bytes()),
        }
        true
    }

    fn count(&self, key: &[u8]) -> u64 {
        self.rows.get(key).and_then(|it| take_number(&mut &*it)).unwrap_or(0)
    }
}

fn place(entry: &Entry, number: u64, row: usize) -> TableKey {
    TableKey::default().number(number).number(u64::from(entry.content.piece().before) + row as u64)
}
