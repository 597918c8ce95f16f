//! Reads the results of a query whose keys have their own time, as changes that carry the row that
//! they take back. A row is held until its key's mark says that it can change no more.

use std::ops::Range;

use crate::engine::chunk::{Change, Heading};
use crate::engine::codec::Unreadable;
use crate::engine::key_time::KeyMark;
use crate::engine::keying::decode_values;
use crate::engine::operator::expiry::{Expiry, delete_prefixed};
use crate::engine::operator::{Context, Flow, Operator, Prepared};
use crate::engine::ordered::{TableKey, take_window};
use crate::engine::row::Row;
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::engine::{Kind, StateSize, Window};
use crate::paged::{Space, Table};
use crate::time::{Duration, Timestamp, Watermark};

/// By key and window, a row.
const ROWS: TableName = TableName { name: "rows by key", version: 1 };
const SIZE: TableName = TableName { name: "size of rows", version: 1 };

pub struct KeyedChangelog {
    lateness: Duration,
    rows: Table,
    size: StateSize,
    expiry: Expiry,
    space: Space,
}

impl KeyedChangelog {
    pub fn new(lateness: Duration, ttl: Option<Duration>, space: &Space) -> Self {
        let (rows, expiry) = (space.table(), Expiry::new(ttl, space));
        Self { lateness, rows, size: StateSize::default(), expiry, space: space.clone() }
    }

    /// Gives how many rows it looked at.
    fn drop_sealed(&mut self, prefix: &TableKey, mark: KeyMark) -> usize {
        let (mut sealed, mut looked_at) = (Vec::new(), 0);
        let mut entries = self.rows.scan(&prefix.clone().time(mark.since));
        while let Some((entry, row)) = entries.next_entry()
            && let Some(window) =
                entry.strip_prefix(&**prefix).and_then(|mut it| take_window(&mut it))
            && window.end + self.lateness <= mark.watermark
        {
            looked_at += 1;
            if window.start >= mark.since {
                self.size.remove(1, entry.len() + row.len());
                sealed.push(window);
            }
        }
        drop(entries);
        sealed.into_iter().for_each(|window| self.rows.delete(&prefix.clone().window(window)));
        looked_at
    }
}

impl Operator for KeyedChangelog {
    fn apply(
        &mut self,
        _: usize,
        Prepared { chunk, .. }: &Prepared,
        rows: Range<usize>,
        context: &mut Context,
    ) -> usize {
        for row in rows.clone() {
            let Some(&heading) = chunk.rows.headings.get(row) else { continue };
            let mark = chunk.rows.marks.get(row).copied().unwrap_or(KeyMark::NONE);
            let (moment, key) = (chunk.moment(row), chunk.rows.keys.bytes(row));
            let prefix = TableKey::default().bytes(key);
            let entry = prefix.clone().window(heading.window.unwrap_or(Window::ALL_TIME));
            let (is_retract, old) = (heading.kind == Kind::Retract, self.rows.get(&entry));
            let mut post = |change, heading, values: &Row| {
                context.out.push(moment, change, values);
                context.out.head(heading, key);
                context.out.mark(mark);
            };
            if let Some(old) = &old {
                let change = if is_retract { Change::Delete } else { Change::UpdateBefore };
                post(change, Heading::retract(heading.window), &decode_values(old).collect());
                self.size.remove(1, entry.len() + old.len());
                self.rows.delete(&entry);
            }
            if !is_retract {
                let change = if old.is_some() { Change::UpdateAfter } else { Change::Insert };
                post(change, heading, &chunk.row(row));
            }
            if !is_retract && !heading.is_final {
                let mut encoded = Vec::new();
                chunk.encode(row, &mut encoded);
                self.rows.put(&entry, &encoded);
                self.size.add(1, entry.len() + encoded.len());
            }
            if self.size.rows > 0 {
                self.expiry.touch(&prefix, context);
                *context.budget -= self.drop_sealed(&prefix, mark).cast_signed();
            }
            if context.is_spent() {
                return row + 1;
            }
        }
        rows.end
    }

    fn expire(&mut self, context: &mut Context) -> Flow {
        let Self { rows, size, expiry, .. } = self;
        expiry.sweep(context, |prefix, context| {
            delete_prefixed(rows, prefix, context, |key, row| size.remove(1, key.len() + row.len()))
        })
    }

    fn next_timer(&self, _: Watermark) -> Option<Timestamp> {
        (self.size.rows > 0).then_some(Window::ALL_TIME.end)
    }

    fn on_timer(&mut self, _: &mut Context) -> Flow {
        (self.rows, self.size) = (self.space.table(), StateSize::default());
        Flow::Done
    }

    fn size(&self) -> StateSize {
        self.size + self.expiry.size()
    }

    fn save(&mut self, tables: &mut OwnSaver) {
        tables.paged(ROWS, &mut self.rows);
        tables.table(SIZE).put(&self.size);
        self.expiry.save(tables);
    }

    fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.paged(ROWS, &mut self.rows)?;
        tables.table(SIZE, |reader| reader.take().map(|size| self.size = size))?;
        self.expiry.load(tables)
    }
}
