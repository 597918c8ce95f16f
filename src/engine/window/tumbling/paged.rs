//! The groups of tumbling windows that have been paged out.

use bytes::Bytes;

use crate::engine::aggregate::{GroupId, Groups};
use crate::engine::codec::{Reader, Unreadable, Writer};
use crate::engine::keying::{identity, is_respelled};
use crate::engine::ordered::{TableKey, take_window};
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::engine::{StateSize, Window};
use crate::paged::{Space, Table};

/// By window: how many groups it has here, and their bytes.
const WINDOWS: TableName = TableName { name: "windows", version: 1 };
/// By window and identity: the key if it is spelled otherwise, and the group.
const GROUPS: TableName = TableName { name: "groups", version: 1 };
/// By window and number in the order of arrival: the identity.
const ARRIVALS: TableName = TableName { name: "arrivals", version: 1 };

/// A group that is paged in keeps its entry, which is then stale until it is written again.
pub struct PagedGroups {
    windows: Table,
    groups: Table,
    arrivals: Table,
    writer: Writer,
}

/// A group as it is stored.
pub struct Entry(Bytes);

impl Entry {
    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    /// Its key as it is spelled, and a resident copy of it.
    pub fn open<'a>(
        &'a self,
        groups: &mut Groups,
        identity: &'a [u8],
    ) -> Option<(&'a [u8], GroupId)> {
        let reader = &mut Reader::new([&*self.0]);
        let spelled = Some(reader.take_bytes().ok()?).filter(|key| !key.is_empty());
        Some((spelled.unwrap_or(identity), groups.load(reader).ok()?))
    }
}

fn prefix(window: Window) -> TableKey {
    TableKey::default().window(window)
}

impl PagedGroups {
    pub fn new(space: &Space) -> Self {
        let [windows, groups, arrivals] = [(); 3].map(|()| space.table());
        Self { windows, groups, arrivals, writer: Writer::default() }
    }

    pub fn size_of(&self, window: Window) -> StateSize {
        let size = self.windows.get(&prefix(window));
        size.and_then(|size| postcard::from_bytes(&size).ok()).unwrap_or_default()
    }

    pub fn set_size(&mut self, window: Window, size: StateSize) {
        self.writer.put(&size);
        self.windows.put_in_bulk(&prefix(window), self.writer.buffer());
        self.writer.buffer().clear();
    }

    pub fn next_window(&self, after: Window) -> Option<Window> {
        take_window(&mut &*self.windows.first_from(&prefix(after).successor())?.0)
    }

    pub fn get(&self, window: Window, identity: &[u8]) -> Option<Entry> {
        self.groups.get(&prefix(window).rest(identity)).map(Entry)
    }

    /// Gives the entry's bytes.
    pub fn put(&mut self, window: Window, key: &[u8], groups: &Groups, group: GroupId) -> usize {
        self.writer.put_bytes(if is_respelled(key) { key } else { &[] });
        groups.save(group, &mut self.writer);
        self.groups.put_in_bulk(&prefix(window).rest(identity(key)), self.writer.buffer());
        self.writer.buffer().drain(..).len()
    }

    pub fn put_arrival(&mut self, window: Window, number: u64, key: &[u8]) {
        self.arrivals.put_in_bulk(&prefix(window).number(number), identity(key));
    }

    /// Gives `each` the identities in the order of arrival, for as long as it wants more.
    pub fn by_arrival(&self, window: Window, from: u64, mut each: impl FnMut(&[u8]) -> bool) {
        let (prefix, mut scan) = (prefix(window), self.arrivals.scan(&prefix(window).number(from)));
        while scan
            .next_entry()
            .is_some_and(|(key, identity)| key.starts_with(&prefix) && each(identity))
        {}
    }

    /// As [`Self::by_arrival`], in the order of the identities and with their entries.
    pub fn by_identity(
        &self,
        window: Window,
        from: &[u8],
        mut each: impl FnMut(&[u8], Entry) -> bool,
    ) {
        let (prefix, mut scan) = (prefix(window), self.groups.scan(&prefix(window).rest(from)));
        while let Some((key, entry)) = scan.next_entry()
            && let Some(identity) = key.strip_prefix(&*prefix)
            && each(identity, Entry(Bytes::copy_from_slice(entry)))
        {}
    }

    /// Drops the window, and all before it.
    pub fn drop_through(&mut self, window: Window) {
        let next = TableKey::default().after_window(window);
        self.tables().into_iter().for_each(|(_, table)| table.delete_before(&next));
    }

    fn tables(&mut self) -> [(TableName, &mut Table); 3] {
        [(WINDOWS, &mut self.windows), (GROUPS, &mut self.groups), (ARRIVALS, &mut self.arrivals)]
    }

    pub fn save(&mut self, tables: &mut OwnSaver) {
        self.tables().into_iter().for_each(|(name, table)| tables.paged(name, table));
    }

    pub fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        self.tables().into_iter().try_for_each(|(name, table)| tables.paged(name, table))
    }
}
