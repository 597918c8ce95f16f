//! The rows that have been passed on and may yet change, by window and key.

use super::timetable::{Timetable, When};
use super::{Context, Flow, Goes};
use crate::engine::codec::Unreadable;
use crate::engine::keying::decode_values;
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::engine::{StateSize, Window};
use crate::expr::Value;
use crate::paged::Space;
use crate::time::{Timestamp, Watermark};

/// By window and the spelling of its key, a row's encoded values.
const ROWS: TableName = TableName { name: "held rows", version: 1 };
const SIZE: TableName = TableName { name: "held size", version: 1 };

/// Its window, and what a table adds to an entry.
const BYTES_PER_ROW: usize = 32;

type OwnedRow = Vec<Value<'static>>;

pub struct HeldRows {
    rows: Timetable<Window>,
    size: StateSize,
    scratch: Vec<u8>,
}

fn bytes_of(key: &[u8], row: &[u8]) -> usize {
    BYTES_PER_ROW + key.len() + row.len()
}

fn owned(row: &[u8]) -> OwnedRow {
    decode_values(row).map(Value::into_owned).collect()
}

impl HeldRows {
    pub fn new(space: &Space) -> Self {
        Self { rows: Timetable::new(space), size: StateSize::default(), scratch: Vec::new() }
    }

    /// Those from `from` on, in the order of their bytes.
    pub fn keys(&self, window: Window, from: &[u8]) -> impl Iterator<Item = Box<[u8]>> + use<'_> {
        let mut entries = self.rows.table().scan(&window.key().rest(from));
        let window = window.key();
        std::iter::from_fn(move || entries.next_entry()?.0.strip_prefix(&*window).map(Box::from))
    }

    fn get(&self, window: Window, key: &[u8]) -> Option<bytes::Bytes> {
        self.rows.table().get(&window.key().rest(key))
    }

    pub fn contains(&self, window: Window, key: &[u8]) -> bool {
        self.get(window, key).is_some()
    }

    /// Gives the row that it replaces.
    pub fn put(&mut self, window: Window, key: &[u8], row: &[Value]) -> Option<OwnedRow> {
        self.scratch.clear();
        row.iter().for_each(|value| value.write_exact(&mut self.scratch));
        let old = self.get(window, key);
        if old.as_deref() != Some(&self.scratch) {
            self.rows.put(window, key, &self.scratch);
            self.size.add(1, bytes_of(key, &self.scratch));
            old.iter().for_each(|old| self.size.remove(1, bytes_of(key, old)));
        }
        old.map(|old| owned(&old))
    }

    pub fn take(&mut self, window: Window, key: &[u8]) -> Option<OwnedRow> {
        let row = self.get(window, key)?;
        self.rows.delete(window, key);
        self.size.remove(1, bytes_of(key, &row));
        Some(owned(&row))
    }

    /// A copy that shares no run.
    pub fn without(&self, goes: Goes, space: &Space) -> Self {
        let (mut rest, mut entries) = (Self::new(space), self.rows.table().scan(&[]));
        while let Some((mut key, row)) = entries.next_entry() {
            if let Some(window) = <Window as When>::take(&mut key).filter(|_| !goes(key)) {
                rest.rows.put_in_bulk(window, key, row);
                rest.size.add(1, bytes_of(key, row));
            }
        }
        rest
    }

    /// No row's window ends before this.
    pub fn first_end(&self) -> Option<Timestamp> {
        self.rows.first().map(|window| window.end)
    }

    /// Forgets the rows of windows that are gone, since those stay as they are.
    pub fn forget(&mut self, gone: Watermark, context: &mut Context) -> Flow {
        let has_any = |held: &Self| held.first_end().is_some_and(|end| gone.has_reached(end));
        if has_any(self) {
            self.rows.take_while(|window, key, row| {
                let is_due = gone.has_reached(window.end) && !context.must_pause();
                if is_due {
                    self.size.remove(1, bytes_of(key, row));
                }
                is_due
            });
        }
        if has_any(self) { Flow::Paused } else { Flow::Done }
    }

    pub fn size(&self) -> StateSize {
        self.size
    }

    pub fn save(&mut self, tables: &mut OwnSaver) {
        self.rows.save(ROWS, tables);
        tables.table(SIZE).put(&self.size);
    }

    pub fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        self.rows.load(ROWS, tables)?;
        tables.table(SIZE, |reader| reader.take().map(|size| self.size = size))
    }
}
