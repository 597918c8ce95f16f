//! Rows on their way from one operator to the next, a column at a time.

mod column;
mod evaluate;
mod keys;

use std::sync::Arc;

pub use self::column::Column;
pub use self::evaluate::{Columnwise, Values, row_for};
pub use self::keys::KeyColumn;
use super::round::Moment;
use super::row::Row;
use super::{KeyMark, Kind, Window};
use crate::expr::Value;
use crate::plan::WindowColumns;
use crate::time::Instant;
use crate::unchecked::Text;

/// An operator hands on what it has made once that has this many rows, or copied bytes.
pub const CHUNK_ROWS: usize = 1024;
pub const CHUNK_BYTES: usize = 1 << 20;

/// What a row does to the table that the rows before it make up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Insert,
    /// Takes back an earlier row. Its [`Self::UpdateAfter`] comes next, unless a filter dropped that.
    UpdateBefore,
    UpdateAfter,
    Delete,
}

impl Change {
    #[inline]
    pub fn takes_back(self) -> bool {
        matches!(self, Self::UpdateBefore | Self::Delete)
    }
}

/// What a result with a key says about itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heading {
    pub kind: Kind,
    pub window: Option<Window>,
    pub is_final: bool,
}

impl Heading {
    pub fn retract(window: Option<Window>) -> Self {
        Self { kind: Kind::Retract, window, is_final: false }
    }

    /// Whether a repair gave it, for a row that could not change otherwise.
    #[inline]
    pub fn corrects_final_row(self) -> bool {
        self.is_final && matches!(self.kind, Kind::Correction | Kind::Retract)
    }
}

/// All that the rows have besides their values.
#[derive(Clone, Default)]
pub struct Rows {
    /// They never go down.
    pub moments: Vec<Moment>,
    pub changes: Vec<Change>,
    /// With the keys, only for rows that become results with a key.
    pub headings: Vec<Heading>,
    pub keys: KeyColumn,
    /// Only where each key has its own time.
    pub marks: Vec<KeyMark>,
}

#[derive(Clone, Default)]
pub struct Chunk {
    pub rows: Arc<Rows>,
    pub columns: Vec<Arc<Column>>,
}

impl Chunk {
    #[inline]
    pub fn len(&self) -> usize {
        self.rows.moments.len()
    }

    #[inline]
    pub fn moment(&self, row: usize) -> Moment {
        self.rows.moments[row]
    }

    /// The same rows with other values.
    pub fn with_columns(&self, columns: Vec<Arc<Column>>) -> Self {
        Self { rows: Arc::clone(&self.rows), columns }
    }

    /// One that it lacks is all NULL.
    pub fn column(&self, column: usize) -> Arc<Column> {
        self.columns.get(column).cloned().unwrap_or_else(|| Arc::new(Column::nulls(self.len())))
    }

    #[inline(always)]
    pub fn value(&self, column: usize, row: usize) -> Value<'_> {
        match self.columns.get(column) {
            Some(column) => column.get(row),
            None => Value::Null,
        }
    }

    #[inline(always)]
    pub fn instant(&self, column: usize, row: usize) -> Option<Instant> {
        self.columns.get(column)?.instant(row)
    }

    pub fn window(
        &self,
        WindowColumns { start, end }: WindowColumns,
        row: usize,
    ) -> Option<Window> {
        let bound = |column| self.instant(column, row).map(Instant::timestamp);
        Some(Window { start: bound(start)?, end: bound(end)? })
    }

    pub fn values(&self, row: usize) -> impl Iterator<Item = Value<'_>> {
        self.columns.iter().map(
            #[inline(always)]
            move |column| column.get(row),
        )
    }

    pub fn row(&self, row: usize) -> Row<'_> {
        self.values(row).collect()
    }

    /// Appends a row's values as they are held in state.
    pub fn encode(&self, row: usize, into: &mut Vec<u8>) {
        self.encode_first(self.columns.len(), row, into);
    }

    /// The same for so many of them.
    pub fn encode_first(&self, width: usize, row: usize, into: &mut Vec<u8>) {
        self.columns.iter().take(width).for_each(|column| column.encode(row, into));
    }

    /// These rows, which must be in order. One may come more than once.
    pub fn take(&self, rows: &[usize]) -> Self {
        let Rows { moments, changes, headings, keys, marks } = &*self.rows;
        let taken = Rows {
            moments: rows.iter().map(|row| moments[*row]).collect(),
            changes: rows.iter().map(|row| changes[*row]).collect(),
            headings: rows.iter().filter_map(|row| headings.get(*row).copied()).collect(),
            keys: keys.take(rows),
            marks: rows.iter().map_while(|row| marks.get(*row).copied()).collect(),
        };
        let columns = self.columns.iter().map(|column| Arc::new(column.take(rows)));
        Self { rows: Arc::new(taken), columns: columns.collect() }
    }

    /// The rows that pass the test.
    pub fn filtered(&self, passes: impl Fn(usize) -> bool) -> Self {
        let rows = self.rows_where(passes);
        if rows.len() == self.len() { self.clone() } else { self.take(&rows) }
    }

    pub fn rows_where(&self, passes: impl Fn(usize) -> bool) -> Vec<usize> {
        let (mut rows, mut kept) = (vec![0; self.len()], 0);
        // With no branch, since which rows pass is hard to foresee.
        for row in 0..self.len() {
            rows[kept] = row;
            kept += usize::from(passes(row));
        }
        rows.truncate(kept);
        rows
    }
}

/// Gathers the rows that an operator makes from its state.
#[derive(Default)]
pub struct ChunkBuilder {
    rows: Rows,
    columns: Vec<Column>,
    bytes: usize,
    /// The next chunk is likely as long as the last.
    last_rows: usize,
}

impl ChunkBuilder {
    /// A row with fewer values than another has NULL for the rest.
    #[inline]
    pub fn push(&mut self, moment: Moment, change: Change, values: &[Value<'_>]) {
        if self.columns.len() < values.len() {
            self.widen(values.len());
        }
        let mut bytes = 0;
        for (position, column) in self.columns.iter_mut().enumerate() {
            column.push(values.get(position).unwrap_or(&Value::Null));
            bytes += column.own_bytes();
        }
        self.bytes = bytes;
        self.rows.moments.push(moment);
        self.rows.changes.push(change);
    }

    /// Adds so many rows. `fill` gives each of the first `width` columns a value for each.
    #[inline]
    pub fn push_columns(
        &mut self,
        (moment, change): (Moment, Change),
        (rows, width): (usize, usize),
        fill: impl FnOnce(&mut [Column]),
    ) {
        if self.columns.len() < width {
            self.widen(width);
        }
        let (filled, rest) = self.columns.split_at_mut(width);
        fill(filled);
        rest.iter_mut().for_each(|column| (0..rows).for_each(|_| column.push(&Value::Null)));
        self.bytes = self.columns.iter().map(Column::own_bytes).sum();
        self.rows.moments.extend(std::iter::repeat_n(moment, rows));
        self.rows.changes.extend(std::iter::repeat_n(change, rows));
    }

    #[cold]
    fn widen(&mut self, width: usize) {
        let (rows, room) = (self.rows.moments.len(), self.last_rows);
        let column = || {
            if rows == 0 { Column::sharing(&Text::default(), room) } else { Column::nulls(rows) }
        };
        self.columns.resize_with(width, column);
        self.rows.moments.reserve(room);
    }

    /// For the row that was pushed last. Either all rows are given one or none is.
    #[inline]
    pub fn head(&mut self, heading: Heading, key: &[u8]) {
        if self.rows.headings.is_empty() {
            self.rows.headings.reserve(self.last_rows);
            self.rows.keys = KeyColumn::with_capacity(self.last_rows);
        }
        self.rows.headings.push(heading);
        self.rows.keys.push(key);
    }

    /// As [`Self::head`].
    #[inline]
    pub fn mark(&mut self, mark: KeyMark) {
        self.rows.marks.push(mark);
    }

    /// Gives each row that has no mark yet one by its time in that column.
    pub fn mark_by_time(&mut self, column: usize, mark: impl Fn(Instant) -> KeyMark) {
        let unmarked = self.rows.marks.len()..self.rows.moments.len();
        let times = unmarked.map(|row| self.columns.get(column)?.instant(row));
        self.rows.marks.extend(times.map(|time| time.map_or(KeyMark::NONE, &mark)));
    }

    pub fn rows(&self) -> usize {
        self.rows.moments.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.rows.moments.len() >= CHUNK_ROWS || self.bytes >= CHUNK_BYTES
    }

    /// `None` if it has no row.
    pub fn finish(&mut self) -> Option<Chunk> {
        let Self { rows, columns, .. } =
            (!self.rows.moments.is_empty()).then(|| std::mem::take(self))?;
        self.last_rows = rows.moments.len();
        Some(Chunk { rows: Arc::new(rows), columns: columns.into_iter().map(Arc::new).collect() })
    }
}
