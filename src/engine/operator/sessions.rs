//! Gives each row with its session's columns appended. Those are known only when it closes.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::residence::PlainSessions;
use super::timetable::Timetable;
use super::{Context, Flow, Operator, Prepared, Preparing, TooLarge};
use crate::engine::chunk::{CHUNK_BYTES, Chunk};
use crate::engine::codec::{Reader, Unreadable, Writer};
use crate::engine::keys::Key;
use crate::engine::ordered::{TableKey, take_number};
use crate::engine::round::{Lateness, Outcome};
use crate::engine::row::{Row, RowBuffer, decode_row, window_values};
use crate::engine::slots::Pageable;
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::engine::{Due, StateSize, Window};
use crate::expr::Expr;
use crate::paged::{Space, Table};
use crate::plan::{Gap, WindowColumns};
use crate::time::Watermark;

/// By the number of its [`Pile`] and its own in the order of arrival, a row's values.
const ROWS: TableName = TableName { name: "session rows", version: 1 };
/// The count of rows taken, and the size of those held.
const TOTALS: TableName = TableName { name: "totals", version: 1 };

/// Its key, and what a table adds to an entry.
const BYTES_PER_ROW: usize = 32;

pub struct AssignSessions {
    width: usize,
    time: usize,
    gap: Gap,
    partition_by: Vec<Expr>,
    sessions: PlainSessions<Pile>,
    rows: Table,
    /// The piles that are being given, by window and then the age of their keys. It is empty at rest.
    closing: Timetable<Window>,
    /// The arrival from which the first of those has yet to be given.
    given_until: u64,
    arrivals: u64,
    size: StateSize,
    scratch: Vec<u8>,
}

/// One session's rows.
#[derive(Default, Serialize, Deserialize)]
struct Pile {
    /// That of a row that is in it.
    number: u64,
    rows: u64,
}

impl Pageable for Pile {
    type Pool = ();

    fn write(&self, (): &(), writer: &mut Writer) {
        writer.put(self);
    }

    fn read((): &mut (), reader: &mut Reader) -> Result<Self, Unreadable> {
        reader.take()
    }
}

fn key_of(pile: u64, arrival: u64) -> TableKey {
    TableKey::default().number(pile).number(arrival)
}

/// Removes a pile's rows from the arrival `from` on, while `take` accepts them. Gives where it stopped.
fn take_rows(
    rows: &mut Table,
    (pile, from): (u64, u64),
    mut take: impl FnMut(u64, &[u8]) -> bool,
) -> Option<u64> {
    let (mut taken, mut stop) = (smallvec::SmallVec::<[u64; 16]>::new(), None);
    let mut entries = rows.scan(&key_of(pile, from));
    while let Some((mut key, row)) = entries.next_entry()
        && take_number(&mut key) == Some(pile)
        && let Some(arrival) = take_number(&mut key)
    {
        if !take(arrival, row) {
            stop = Some(arrival);
            break;
        }
        taken.push(arrival);
    }
    drop(entries);
    taken.into_iter().for_each(|arrival| rows.delete(&key_of(pile, arrival)));
    stop
}

/// Moves the rows of the smaller into the larger, so that bridging stays cheap.
fn absorb(rows: &mut Table, into: &mut Pile, mut other: Pile) {
    if other.rows > into.rows {
        std::mem::swap(into, &mut other);
    }
    into.rows = into.rows.saturating_add(other.rows);
    let mut next = (other.number != into.number).then_some(0);
    while let Some(from) = next {
        let mut moved = RowBuffer::default();
        next = take_rows(rows, (other.number, from), |arrival, row| {
            let has_room = moved.bytes() < CHUNK_BYTES;
            if has_room {
                moved.push_encoded(&key_of(into.number, arrival), row);
            }
            has_room
        });
        moved.iter().for_each(|(key, row)| rows.put(key, row));
    }
}

impl AssignSessions {
    pub fn new(
        width: usize,
        time: usize,
        gap: Gap,
        partition_by: Vec<Expr>,
        space: &Space,
    ) -> Self {
        Self {
            width,
            time,
            gap,
            partition_by,
            sessions: PlainSessions::new(space),
            rows: space.table(),
            closing: Timetable::new(space),
            given_until: 0,
            arrivals: 0,
            size: StateSize::default(),
            scratch: Vec::new(),
        }
    }

    /// Adds an encoded row to the session that `span` makes or joins, and gives that unless it is gone.
    pub fn keep(
        &mut self,
        key: Key,
        span: Window,
        gone: Watermark,
        (arrival, row): (u64, &[u8]),
    ) -> Option<Window> {
        let absorb = |into: &mut Pile, other| absorb(&mut self.rows, into, other);
        let (window, pile) =
            self.sessions.index.enter(&mut (), key, span, gone, &mut Vec::new(), absorb)?;
        if pile.rows == 0 {
            pile.number = arrival;
        }
        pile.rows = pile.rows.saturating_add(1);
        self.rows.put(&key_of(pile.number, arrival), row);
        self.arrivals = self.arrivals.max(arrival);
        self.size.add(1, BYTES_PER_ROW + row.len());
        Some(window)
    }

    fn give_closing(&mut self, context: &mut Context) {
        self.closing.take_while(|window, _, mut pile| {
            let from = (take_number(&mut pile).unwrap_or_default(), self.given_until);
            let stop = take_rows(&mut self.rows, from, |_, row| {
                if context.must_pause() {
                    return false;
                }
                context.emit(&Row::from_iter(
                    decode_row(row, self.width).chain(window_values(Some(window))),
                ));
                self.size.remove(1, BYTES_PER_ROW + row.len());
                true
            });
            self.given_until = stop.unwrap_or(0);
            stop.is_none()
        });
    }
}

impl Operator for AssignSessions {
    /// Appends the end of the session that each row would be alone.
    fn prepare(&self, _: usize, chunk: &Chunk, work: &mut Preparing) -> Result<Prepared, TooLarge> {
        let keys = work.keys(&self.partition_by, chunk)?;
        let columns = (0..self.width).map(|column| chunk.column(column));
        let columns = columns.chain([work.session_ends(&self.gap, self.time, chunk)?]);
        Ok(Prepared { chunk: chunk.with_columns(columns.collect()), keys })
    }

    fn apply(
        &mut self,
        _: usize,
        input: &Prepared,
        rows: Range<usize>,
        context: &mut Context,
    ) -> usize {
        let (chunk, alone) = (&input.chunk, WindowColumns { start: self.time, end: self.width });
        for row in rows.clone() {
            let Some(span) = chunk.window(alone, row) else { continue };
            let (moment, mut encoded) = (chunk.moment(row), std::mem::take(&mut self.scratch));
            encoded.clear();
            chunk.values(row).take(self.width).for_each(|value| value.write_exact(&mut encoded));
            let (gone, arrival) = (context.watermark_at(moment), self.arrivals.saturating_add(1));
            let kept = self.keep(input.keys.get(row), span, gone, (arrival, &encoded));
            self.scratch = encoded;
            context
                .fates
                .note(moment, kept.map_or(Outcome::Late(Lateness::Closed), |_| Outcome::Counted));
            if kept.is_some_and(|window| context.comes_sooner(window.end)) {
                return row + 1;
            }
        }
        rows.end
    }

    /// Sessions leave the index in no fixed order, so all that are due leave before any is given.
    fn on_timer(&mut self, context: &mut Context) -> Flow {
        while !context.is_spent() {
            self.sessions.make_room();
            if let Some((window, born, pile)) =
                self.sessions.index.pop_reached(&mut (), context.risen())
            {
                *context.budget -= 1;
                self.closing.put(window, &born.to_be_bytes(), &pile.number.to_be_bytes());
                continue;
            }
            self.give_closing(context);
            if self.closing.first().is_none() {
                return Flow::Done;
            }
        }
        Flow::Paused
    }

    fn due(&self, _: Watermark) -> Option<Due> {
        self.sessions.index.next_window(Window::bound(Watermark::Unknown)).map(Due::from)
    }

    fn holds_too_much(&mut self) -> bool {
        self.sessions.is_too_much()
    }

    fn page_out_some(&mut self, budget: &mut isize) -> Flow {
        self.sessions.page_out_some(budget)
    }

    fn page_out(&mut self) {
        self.sessions.page_out();
    }

    fn size(&self) -> StateSize {
        self.size + self.sessions.size()
    }

    fn save(&mut self, tables: &mut OwnSaver) {
        tables.table(TOTALS).put(&(self.arrivals, self.size));
        tables.paged(ROWS, &mut self.rows);
        self.sessions.save(self.arrivals, tables);
    }

    fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.table(TOTALS, |reader| reader.take().map(|it| (self.arrivals, self.size) = it))?;
        tables.paged(ROWS, &mut self.rows)?;
        self.sessions.load(self.arrivals, tables)
    }
}
