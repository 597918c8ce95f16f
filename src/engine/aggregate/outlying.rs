//! The sets of values that are too large to lie in their groups' states. A state then holds only a
//! [`Set`], so paging it out or saving it costs nothing for the values.

use std::ops::ControlFlow;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::function::{put, take};
use super::recent::Recent;
use crate::engine::chunk::CHUNK_BYTES;
use crate::engine::codec::Unreadable;
use crate::engine::ordered::{TableKey, take_number};
use crate::engine::row::RowBuffer;
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::expr::Value;
use crate::paged::{Space, Table};

const VALUES: TableName = TableName { name: "large sets", version: 1 };
const DIRECTORY: TableName = TableName { name: "set numbers", version: 1 };

/// What leads a key of the directory. A set's number follows the first two.
const FREED: u64 = 0;
const LIVE: u64 = 1;
const TOTALS: u64 = 2;

/// A set that takes more memory than this moves out of its state.
pub const MOST_INLINE_BYTES: usize = 48 << 10;
/// The set's number, and what a table adds to an entry.
const BYTES_PER_ENTRY: usize = 24;
/// So many entries are read, or swept away, at a time.
const BATCH: usize = 2048;

/// All calls of a pool use one. Its lock is never contended.
pub type Shared = Arc<Mutex<Outlying>>;

pub struct Outlying {
    values: Table,
    directory: Table,
    totals: Totals,
    saved: Totals,
    inserts_since_sweep: usize,
    recent: Recent,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Totals {
    opened: u64,
    live: u64,
    bytes: u64,
}

/// An ordered map of bytes.
#[derive(Serialize, Deserialize)]
pub struct Set {
    number: u64,
    entries: u64,
    bytes: u64,
}

impl Set {
    pub fn len(&self) -> u64 {
        self.entries
    }

    fn key(&self, key: &[u8]) -> TableKey {
        start_of(self.number).rest(key)
    }
}

fn start_of(number: u64) -> TableKey {
    TableKey::default().number(number)
}

fn bytes_of(key: &[u8]) -> u64 {
    (BYTES_PER_ENTRY + key.len()) as u64
}

impl Outlying {
    pub fn shared(space: &Space) -> Shared {
        let (values, directory, totals) = (space.table(), space.table(), Totals::default());
        Arc::new(Mutex::new(Self {
            values,
            directory,
            totals,
            saved: totals,
            inserts_since_sweep: 0,
            recent: Recent::new(space),
        }))
    }

    pub fn open(&mut self) -> Set {
        let number = self.totals.opened;
        self.totals.opened = number.wrapping_add(1);
        self.totals.live = self.totals.live.saturating_add(1);
        self.directory.put(&start_of(LIVE).number(number), &[]);
        Set { number, entries: 0, bytes: 0 }
    }

    pub fn get(&self, set: &Set, key: &[u8]) -> Option<Bytes> {
        self.values.get(&set.key(key))
    }

    /// The set must lack the key.
    pub fn insert(&mut self, set: &mut Set, key: &[u8], value: &[u8]) {
        self.values.put(&set.key(key), value);
        self.count_entry(set, key);
    }

    fn count_entry(&mut self, set: &mut Set, key: &[u8]) {
        set.entries = set.entries.saturating_add(1);
        self.count_bytes(set, bytes_of(key));
        // What was freed goes twice as fast as anything comes.
        self.inserts_since_sweep += 1;
        if self.inserts_since_sweep == BATCH / 2 {
            self.inserts_since_sweep = 0;
            self.sweep();
        }
    }

    /// Adds the key unless it is there, to a set that is only ever changed in this way.
    #[inline]
    pub fn include(&mut self, set: &mut Set, key: &[u8]) {
        if !self.recent.note(set.number, key) {
            self.look_up_and_include(set, key);
        }
    }

    /// The same for the key of an integer, which is written to `scratch` if that is needed.
    #[inline]
    pub fn include_integer(&mut self, set: &mut Set, integer: i64, scratch: &mut Vec<u8>) {
        if !self.recent.note_integer(set.number, integer) {
            scratch.clear();
            Value::from(integer).write_key(scratch);
            self.look_up_and_include(set, scratch);
        }
    }

    fn look_up_and_include(&mut self, set: &mut Set, key: &[u8]) {
        if self.values.put_if_absent(&start_of(set.number).clustered(key), &[]) {
            self.count_entry(set, key);
        }
    }

    /// Gives `then` every key that was [included](Self::include). It may change other sets.
    pub fn each_included(&mut self, set: &Set, mut then: impl FnMut(&mut Self, &[u8])) {
        self.for_each(set, |all, key, _| then(all, &TableKey::default().clustered(key)));
    }

    /// Adds a block to a set that is only ever added to in this way.
    pub fn push(&mut self, set: &mut Set, block: &[u8]) {
        self.insert(set, &TableKey::default().number(set.entries), block);
        self.count_bytes(set, block.len() as u64);
        self.sweep();
    }

    fn count_bytes(&mut self, set: &mut Set, bytes: u64) {
        set.bytes = set.bytes.saturating_add(bytes);
        self.totals.bytes = self.totals.bytes.saturating_add(bytes);
    }

    /// The set must have the key.
    pub fn replace(&mut self, set: &Set, key: &[u8], value: &[u8]) {
        self.values.put(&set.key(key), value);
    }

    /// The set must have the key.
    pub fn remove(&mut self, set: &mut Set, key: &[u8]) {
        self.values.delete(&set.key(key));
        set.entries = set.entries.saturating_sub(1);
        set.bytes = set.bytes.saturating_sub(bytes_of(key));
        self.totals.bytes = self.totals.bytes.saturating_sub(bytes_of(key));
    }

    /// Gives `then` the keys from `from` on and their values, until it breaks.
    pub fn scan(
        &self,
        set: &Set,
        from: &[u8],
        mut then: impl FnMut(&[u8], &[u8]) -> ControlFlow<()>,
    ) {
        let (start, mut entries) = (start_of(set.number), self.values.scan(&set.key(from)));
        while let Some((key, value)) = entries.next_entry()
            && key.strip_prefix(&*start).is_some_and(|key| then(key, value).is_continue())
        {}
    }

    /// Gives `then` every key and its value. It may change other sets.
    pub fn for_each(&mut self, set: &Set, mut then: impl FnMut(&mut Self, &[u8], &[u8])) {
        let mut batch = self.batch(set, &[]);
        while let Some((last, _)) = batch.iter().last() {
            batch.iter().for_each(|(key, value)| then(self, key, value));
            batch = self.batch(set, &TableKey::default().rest(last).successor());
        }
    }

    fn batch(&self, set: &Set, from: &[u8]) -> RowBuffer {
        let mut batch = RowBuffer::default();
        self.scan(set, from, |key, value| {
            batch.push_encoded(key, value);
            let has_room = batch.len() < BATCH && batch.bytes() < CHUNK_BYTES;
            if has_room { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        batch
    }

    /// Its cost does not grow with the set. Unless all older sets are freed too, the entries go later.
    pub fn free(&mut self, set: &Set) {
        self.totals.live = self.totals.live.saturating_sub(1);
        self.totals.bytes = self.totals.bytes.saturating_sub(set.bytes);
        self.directory.delete(&start_of(LIVE).number(set.number));
        let oldest = self.first(LIVE).unwrap_or(self.totals.opened);
        if set.number < oldest {
            self.values.delete_before(&start_of(oldest));
            self.directory.delete_before(&start_of(FREED).number(oldest));
        } else {
            self.directory.put(&start_of(FREED).number(set.number), &[]);
            self.sweep();
        }
    }

    /// The lowest number in that part of the directory.
    fn first(&self, part: u64) -> Option<u64> {
        let (key, _) = self.directory.first_from(&start_of(part))?;
        take_number(&mut key.strip_prefix(&*start_of(part))?)
    }

    /// Deletes some entries of a set that was freed.
    fn sweep(&mut self) {
        let Some(number) = self.first(FREED) else { return };
        let set = Set { number, entries: 0, bytes: 0 };
        let batch = self.batch(&set, &[]);
        batch.iter().for_each(|(key, _)| self.values.delete(&set.key(key)));
        if batch.len() < BATCH && batch.bytes() < CHUNK_BYTES {
            self.directory.delete(&start_of(FREED).number(number));
        }
    }

    /// Moves the sets that are in use to a new table.
    pub fn copy_live(&mut self, space: &Space) {
        let old = std::mem::replace(&mut self.values, space.table());
        let (mut entries, mut latest) = (old.scan(&[]), None);
        while let Some((key, value)) = entries.next_entry() {
            let Some(number) = take_number(&mut &*key) else { continue };
            latest.take_if(|(known, _)| *known != number);
            let is_live = || self.directory.get(&start_of(LIVE).number(number)).is_some();
            if latest.get_or_insert_with(|| (number, is_live())).1 {
                self.values.put_in_bulk(key, value);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.totals.live == 0
    }

    pub fn bytes(&self) -> u64 {
        self.totals.bytes
    }

    pub fn save(&mut self, tables: &mut OwnSaver) {
        self.recent.clear();
        if self.saved != self.totals {
            let mut totals = Vec::new();
            put(&self.totals, &mut totals);
            self.directory.put(&start_of(TOTALS), &totals);
            self.saved = self.totals;
        }
        tables.paged(VALUES, &mut self.values);
        tables.paged(DIRECTORY, &mut self.directory);
    }

    pub fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.paged(VALUES, &mut self.values)?;
        tables.paged(DIRECTORY, &mut self.directory)?;
        if let Some(totals) = self.directory.get(&start_of(TOTALS)) {
            self.totals = take(&mut &*totals).ok_or(Unreadable)?;
            self.saved = self.totals;
        }
        Ok(())
    }

    /// Also those of sets that were freed.
    #[cfg(test)]
    pub fn stored_entries(&self) -> usize {
        let mut entries = self.values.scan(&[]);
        std::iter::from_fn(|| entries.next_entry().map(drop)).count()
    }
}
