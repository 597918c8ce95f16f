//! Gives each row with its session's columns appended. Those are known only when it closes.

use std::ops::Range;

use super::outbox::{Outbox, owned};
use super::{Context, Flow, Operator, Prepared, Preparing, TooLarge};
use crate::engine::chunk::Chunk;
use crate::engine::codec::{Reader, Unreadable, Writer};
use crate::engine::round::{Lateness, Outcome};
use crate::engine::row::{RowBuffer, window_values};
use crate::engine::slots::Pageable;
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::engine::window::SessionIndex;
use crate::engine::{Due, StateSize, Window};
use crate::expr::Expr;
use crate::paged::Space;
use crate::plan::{Gap, WindowColumns};
use crate::time::Watermark;

/// The count of rows taken, and the size of those held.
pub const ROWS: TableName = TableName { name: "session rows", version: 1 };

pub struct AssignSessions {
    width: usize,
    time: usize,
    gap: Gap,
    partition_by: Vec<Expr>,
    /// Each row is keyed by its number in the order of arrival.
    sessions: SessionIndex<RowBuffer>,
    arrivals: u64,
    rows: StateSize,
    outbox: Outbox,
}

impl AssignSessions {
    pub fn new(
        width: usize,
        time: usize,
        gap: Gap,
        partition_by: Vec<Expr>,
        space: &Space,
    ) -> Self {
        let (sessions, (rows, outbox)) = (SessionIndex::new(space), Default::default());
        Self { width, time, gap, partition_by, sessions, arrivals: 0, rows, outbox }
    }
}

impl Pageable for RowBuffer {
    type Pool = ();

    fn write(&self, (): &(), writer: &mut Writer) {
        self.save(writer);
    }

    fn read((): &mut (), reader: &mut Reader) -> Result<Self, Unreadable> {
        Self::load(reader)
    }
}

/// Moves the rows of the smaller into the larger, so that bridging stays cheap.
pub fn absorb(into: &mut RowBuffer, mut other: RowBuffer) {
    if other.len() > into.len() {
        std::mem::swap(into, &mut other);
    }
    other.iter().for_each(|(arrival, row)| into.push_encoded(arrival, row));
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
            let (moment, key) = (chunk.moment(row), input.keys.get(row));
            let gone = context.watermark_at(moment);
            let Some((window, held)) =
                self.sessions.enter(&mut (), key, span, gone, &mut Vec::new(), absorb)
            else {
                context.fates.note(moment, Outcome::Late(Lateness::Closed));
                continue;
            };
            self.arrivals = self.arrivals.wrapping_add(1);
            self.rows.add(
                1,
                held.push(&self.arrivals.to_be_bytes(), chunk.values(row).take(self.width)),
            );
            context.fates.note(moment, Outcome::Counted);
            if context.comes_sooner(window.end) {
                return row + 1;
            }
        }
        rows.end
    }

    fn on_timer(&mut self, context: &mut Context) -> Flow {
        while self.outbox.drain(context) == Flow::Done {
            let Some((window, rows)) = self.sessions.pop_reached(&mut (), context.risen()) else {
                return Flow::Done;
            };
            self.rows.remove(rows.len(), rows.bytes());
            let mut order = Vec::from_iter(0..rows.len());
            order.sort_by_key(|&number| rows.get(number).0);
            for number in order {
                let values = rows.values(number, self.width).chain(window_values(Some(window)));
                self.outbox.insert(owned(values));
            }
        }
        Flow::Paused
    }

    fn due(&self, _: Watermark) -> Option<Due> {
        self.sessions.next_window(Window::bound(Watermark::Unknown)).map(Due::from)
    }

    fn size(&self) -> StateSize {
        self.rows + StateSize { rows: 0, ..self.sessions.resident_size() }
    }

    fn save(&mut self, tables: &mut OwnSaver) {
        tables.table(ROWS).put(&(self.arrivals, self.rows));
        self.sessions.save(&(), tables, |_| {});
    }

    fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.table(ROWS, |reader| reader.take().map(|it| (self.arrivals, self.rows) = it))?;
        self.sessions.load(&mut (), tables)
    }
}
