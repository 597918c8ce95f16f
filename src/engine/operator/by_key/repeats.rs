//! `dedupe`, where an event's values are forgotten by the time of its own key.

use std::ops::Range;

use crate::engine::StateSize;
use crate::engine::chunk::Chunk;
use crate::engine::codec::Unreadable;
use crate::engine::keying::write_identity;
use crate::engine::operator::{Context, Flow};
use crate::engine::ordered::TableKey;
use crate::engine::round::Moment;
use crate::engine::row::RowBuffer;
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::expr::Expr;
use crate::paged::{Space, Table};
use crate::plan::Dedupe;
use crate::time::{Duration, Timestamp};

/// The identities that are remembered, with no value.
const SEEN: TableName = TableName { name: "seen", version: 1 };
/// Each of those after the number of its key and its event's time.
const MEMORIES: TableName = TableName { name: "memories by key", version: 1 };
const SIZE: TableName = TableName { name: "size of memories", version: 1 };

const PREFIX_BYTES: usize = 16;
/// Its prefix, and what two tables add to an entry.
const BYTES_PER_MEMORY: usize = 48;
/// A table cannot be changed while it is read, so this many entries are noted first.
const ENTRIES_AT_ONCE: usize = 256;

pub struct Repeats {
    pub values: Vec<Expr>,
    pub within: Duration,
    /// Where in a prepared row the values begin.
    first_column: usize,
    seen: Table,
    memories: Table,
    size: StateSize,
    /// The event that was last looked up, and whether it is a repeat. It may have several rows.
    event: Option<(Moment, bool)>,
    /// Its identity, unless that has a NULL or is remembered.
    identity: Vec<u8>,
    /// The times that the key whose turn it is no longer needs.
    needless: Vec<Range<Timestamp>>,
}

impl Repeats {
    pub fn new(step: &Dedupe, first_column: usize, space: &Space) -> Self {
        Self {
            values: step.keys.clone(),
            within: step.within,
            first_column,
            seen: space.table(),
            memories: space.table(),
            size: StateSize::default(),
            event: None,
            identity: Vec::new(),
            needless: Vec::new(),
        }
    }

    pub fn begin_round(&mut self) {
        self.event = None;
    }

    pub fn has_seen(&mut self, chunk: &Chunk, row: usize) -> bool {
        if let Some((_, is_repeat)) = self.event.filter(|(it, _)| *it == chunk.moment(row)) {
            return is_repeat;
        }
        let values = || chunk.values(row).skip(self.first_column).take(self.values.len());
        self.identity.clear();
        if !values().any(|value| value.is_null()) {
            write_identity(&self.values, values(), &mut self.identity);
        }
        let is_repeat = !self.identity.is_empty() && self.seen.get(&self.identity).is_some();
        self.event = Some((chunk.moment(row), is_repeat));
        is_repeat
    }

    /// The event that was last looked up is counted, for the key of this number.
    pub fn remember(&mut self, born: u64, time: Timestamp) {
        if !self.identity.is_empty() {
            self.seen.put(&self.identity, &[]);
            self.memories.put(&prefix(born, time).rest(&self.identity), &[]);
            self.size.add(1, BYTES_PER_MEMORY + 2 * self.identity.len());
            self.identity.clear();
        }
    }

    /// Has [`Self::forget`] drop the events from the one time to before the other.
    pub fn let_go(&mut self, from: Timestamp, until: Timestamp) {
        if from < until && !self.needless.contains(&(from..until)) {
            self.needless.push(from..until);
        }
    }

    pub fn forget(&mut self, born: u64, context: &mut Context) -> Flow {
        while let Some(times) = self.needless.last() {
            let (mut keys, end) = (RowBuffer::default(), prefix(born, times.end));
            let mut entries = self.memories.scan(&prefix(born, times.start));
            while keys.len() < ENTRIES_AT_ONCE
                && let Some((key, _)) = entries.next_entry().filter(|(key, _)| *key < &*end)
            {
                keys.push_encoded(key, &[]);
            }
            drop(entries);
            for (key, _) in keys.iter() {
                let identity = key.get(PREFIX_BYTES..).unwrap_or_default();
                self.memories.delete(key);
                self.seen.delete(identity);
                self.size.remove(1, BYTES_PER_MEMORY + 2 * identity.len());
            }
            *context.budget -= keys.len().cast_signed();
            if keys.len() < ENTRIES_AT_ONCE {
                self.needless.pop();
            } else if context.is_spent() {
                return Flow::Paused;
            }
        }
        Flow::Done
    }

    pub fn clear(&mut self, space: &Space) {
        (self.seen, self.memories, self.size) = (space.table(), space.table(), Default::default());
    }

    pub fn size(&self) -> StateSize {
        self.size
    }

    pub fn save(&mut self, tables: &mut OwnSaver) {
        tables.paged(SEEN, &mut self.seen);
        tables.paged(MEMORIES, &mut self.memories);
        tables.table(SIZE).put(&self.size);
    }

    pub fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.paged(SEEN, &mut self.seen)?;
        tables.paged(MEMORIES, &mut self.memories)?;
        tables.table(SIZE, |reader| reader.take().map(|size| self.size = size))
    }
}

fn prefix(born: u64, time: Timestamp) -> TableKey {
    TableKey::default().number(born).time(time)
}
