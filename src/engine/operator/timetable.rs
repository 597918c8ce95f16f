//! A paged table whose entries leave from the front, as the watermark reaches them.

use crate::engine::Window;
use crate::engine::codec::Unreadable;
use crate::engine::ordered::{TableKey, take_time, take_window};
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::paged::{Space, Table};
use crate::time::Timestamp;

/// What each key begins with.
pub trait When: Copy + Ord {
    fn key(self) -> TableKey;

    fn take(key: &mut &[u8]) -> Option<Self>;
}

impl When for Timestamp {
    fn key(self) -> TableKey {
        TableKey::default().time(self)
    }

    fn take(key: &mut &[u8]) -> Option<Self> {
        take_time(key)
    }
}

impl When for Window {
    fn key(self) -> TableKey {
        TableKey::default().window(self)
    }

    fn take(key: &mut &[u8]) -> Option<Self> {
        take_window(key)
    }
}

pub struct Timetable<W> {
    table: Table,
    first: Option<W>,
}

impl<W: When> Timetable<W> {
    pub fn new(space: &Space) -> Self {
        Self { table: space.table(), first: None }
    }

    /// It reads nothing. After a [`Self::delete`] it may be too early, until the next [`Self::take_while`].
    #[inline]
    pub fn first(&self) -> Option<W> {
        self.first
    }

    pub fn table(&self) -> &Table {
        &self.table
    }

    pub fn put(&mut self, when: W, rest: &[u8], value: &[u8]) {
        self.note(when);
        self.table.put(&when.key().rest(rest), value);
    }

    /// For a table that is seldom read while it is written.
    pub fn put_in_bulk(&mut self, when: W, rest: &[u8], value: &[u8]) {
        self.note(when);
        self.table.put_in_bulk(&when.key().rest(rest), value);
    }

    fn note(&mut self, when: W) {
        self.first = Some(self.first.map_or(when, |first| first.min(when)));
    }

    pub fn delete(&mut self, when: W, rest: &[u8]) {
        self.table.delete(&when.key().rest(rest));
    }

    /// Removes entries from the front for as long as `take` accepts them. It is given the two parts
    /// of the key, and the value.
    pub fn take_while(&mut self, mut take: impl FnMut(W, &[u8], &[u8]) -> bool) {
        self.first = None;
        let mut last = None;
        let mut entries = self.table.scan(&[]);
        while let Some((key, value)) = entries.next_entry() {
            let mut rest = key;
            if let Some(when) = W::take(&mut rest)
                && !take(when, rest, value)
            {
                self.first = Some(when);
                break;
            }
            last = Some(TableKey::default().rest(key));
        }
        drop(entries);
        if let Some(last) = last {
            self.table.delete_before(&last.successor());
        }
    }

    pub fn save(&mut self, name: TableName, tables: &mut OwnSaver) {
        tables.paged(name, &mut self.table);
    }

    pub fn load(&mut self, name: TableName, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.paged(name, &mut self.table).map(|()| self.take_while(|_, _, _| false))
    }
}
