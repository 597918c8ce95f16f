//! Where the items of a key that has many go when it pages out. They come back one at a time, so a
//! key need not fit in memory, and is not written again whole because one item changed.

use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::engine::StateSize;
use crate::engine::codec::{Unreadable, Writer};
use crate::engine::ordered::{TableKey, take_time};
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::paged::{Space, Table};
use crate::time::Timestamp;

/// A key with up to this many items pages in and out with them.
pub const MOST_UNSHELVED: usize = if cfg!(test) { 3 } else { 64 };
/// Paging out in pieces takes no more of a key's items at a time.
pub const SHELVED_AT_ONCE: usize = 2 * MOST_UNSHELVED;

/// Its key, and what a table adds to an entry.
const BYTES_PER_ITEM: usize = 32;

pub struct ShelfTables {
    /// By [`Lane`] and time.
    pub items: TableName,
    pub size: TableName,
}

pub struct Shelf {
    names: ShelfTables,
    table: Table,
    size: StateSize,
    scratch: Writer,
}

/// One of a key's lists. Only the items of part 0 count as rows.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Lane {
    pub born: u64,
    pub part: u64,
}

/// The items that one lane has on a shelf.
#[derive(Default, Serialize, Deserialize)]
pub struct Shelved(Option<Box<Bounds>>);

#[derive(Serialize, Deserialize)]
struct Bounds {
    lane: Lane,
    first: Timestamp,
    /// No item is later, so a new one needs no search.
    last: Timestamp,
}

impl Lane {
    fn prefix(self) -> TableKey {
        TableKey::default().number(self.born).number(self.part)
    }

    fn rows(self) -> usize {
        usize::from(self.part == 0)
    }
}

impl Shelf {
    pub fn new(names: ShelfTables, space: &Space) -> Self {
        Self { names, table: space.table(), size: StateSize::default(), scratch: Writer::default() }
    }

    #[inline(always)]
    pub fn size(&self) -> StateSize {
        self.size
    }

    pub fn save(&mut self, tables: &mut OwnSaver) {
        tables.paged(self.names.items, &mut self.table);
        tables.table(self.names.size).put(&self.size);
    }

    pub fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.paged(self.names.items, &mut self.table)?;
        tables.table(self.names.size, |reader| reader.take().map(|size| self.size = size))
    }
}

impl Shelved {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    pub fn first(&self) -> Option<Timestamp> {
        self.0.as_ref().map(|bounds| bounds.first)
    }

    /// That of the last item, which may have been taken since.
    pub fn last(&self) -> Option<Timestamp> {
        self.0.as_ref().map(|bounds| bounds.last)
    }

    /// No item may have that time.
    pub fn put(
        &mut self,
        shelf: &mut Shelf,
        (lane, time): (Lane, Timestamp),
        write: impl FnOnce(&mut Writer),
    ) {
        let bounds =
            self.0.get_or_insert_with(|| Box::new(Bounds { lane, first: time, last: time }));
        (bounds.first, bounds.last) = (bounds.first.min(time), bounds.last.max(time));
        write(&mut shelf.scratch);
        shelf.table.put_in_bulk(&lane.prefix().time(time), shelf.scratch.buffer());
        shelf.size.add(lane.rows(), BYTES_PER_ITEM + shelf.scratch.buffer().drain(..).len());
    }

    /// Even if the table lacks the first item, the next one is then the first.
    pub fn take(&mut self, shelf: &mut Shelf, time: Timestamp) -> Option<Bytes> {
        let bounds = self.0.as_mut().filter(|it| (it.first..=it.last).contains(&time))?;
        let prefix = bounds.lane.prefix();
        let key = prefix.clone().time(time);
        let item = shelf.table.get(&key);
        if let Some(item) = &item {
            shelf.table.delete(&key);
            shelf.size.remove(bounds.lane.rows(), BYTES_PER_ITEM + item.len());
        }
        if time == bounds.first {
            let next = shelf.table.first_from(&key.successor());
            match next.and_then(|(key, _)| take_time(&mut key.strip_prefix(&*prefix)?)) {
                Some(next) => (bounds.first, bounds.last) = (next, bounds.last.max(next)),
                None => self.0 = None,
            }
        }
        item
    }

    /// Gives `then` the items with those times in order, while it says to go on.
    pub fn scan(
        &self,
        shelf: &Shelf,
        times: Range<Timestamp>,
        mut then: impl FnMut(Timestamp, &[u8]) -> bool,
    ) {
        let meets = |it: &&Bounds| it.first < times.end && times.start <= it.last;
        let Some(Bounds { lane, first, .. }) = self.0.as_deref().filter(meets) else { return };
        let prefix = lane.prefix();
        let mut entries = shelf.table.scan(&prefix.clone().time(times.start.max(*first)));
        while let Some((key, item)) = entries.next_entry()
            && let Some(time) = key.strip_prefix(&*prefix).and_then(|mut it| take_time(&mut it))
            && time < times.end
            && then(time, item)
        {}
    }
}
