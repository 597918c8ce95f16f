//! Joins each row, as it comes, with the rows that a table has just then.

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_128;

use super::class_cache::ClassCache;
use super::expiry::Expiry;
use super::join::{JoinKey, Joiner, KeyAndRow, LEFT};
use super::{Context, Flow, Operator, Prepared, Preparing, TooLarge};
use crate::engine::StateSize;
use crate::engine::chunk::Chunk;
use crate::engine::codec::Unreadable;
use crate::engine::ordered::TableKey;
use crate::engine::round::Outcome;
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::expr::write_unsigned;
use crate::paged::{Space, Table};
use crate::plan;
use crate::time::Duration;

/// By the class of its key and a hash of the row: its copies, the key's values after their length,
/// and the row.
const ROWS: TableName = TableName { name: "lookup rows", version: 1 };
const SIZE: TableName = TableName { name: "lookup size", version: 1 };

/// What a table adds to an entry.
const BYTES_PER_ENTRY: usize = 8;

pub struct LookupJoin {
    joiner: Joiner,
    held: TableRows,
    expiry: Expiry,
    /// A row that has yet to meet all that it may match.
    probe: Option<Probe>,
    /// The [`JoinKey`] and the values of the row that came last.
    key: Vec<u8>,
    row: Vec<u8>,
}

struct TableRows {
    rows: Table,
    cache: ClassCache,
    size: StateSize,
}

struct Probe {
    is_matched: bool,
    /// The hash of the row to go on with, and how many of its copies have been met.
    from: TableKey,
    met: u64,
}

fn split(value: &[u8]) -> Option<(u64, KeyAndRow<'_>)> {
    postcard::take_from_bytes(value).ok().map(|((copies, key), row)| (copies, (key, row)))
}

impl TableRows {
    /// Gives how many copies the entry had. It must come before any change to that.
    fn uncount(&mut self, entry: &[u8]) -> u64 {
        self.cache.note_change(JoinKey::of(entry).class);
        let Some(value) = self.rows.get(entry) else { return 0 };
        let copies = split(&value).map_or(0, |(copies, _)| copies);
        self.size.remove(copies as usize, BYTES_PER_ENTRY + entry.len() + value.len());
        copies
    }

    fn put(&mut self, entry: &[u8], copies: u64, key: &[u8], row: &[u8]) {
        let mut value = Vec::with_capacity(key.len() + row.len() + 8);
        write_unsigned(copies.into(), &mut value);
        write_unsigned(key.len() as u128, &mut value);
        value.extend_from_slice(key);
        value.extend_from_slice(row);
        self.rows.put(entry, &value);
        self.size.add(copies as usize, BYTES_PER_ENTRY + entry.len() + value.len());
    }
}

impl LookupJoin {
    /// With a `ttl`, the table's rows are forgotten so long after they came.
    pub fn new(step: plan::LookupJoin, ttl: Option<Duration>, space: &Space) -> Self {
        let held = TableRows {
            rows: space.table(),
            cache: ClassCache::new(space),
            size: StateSize::default(),
        };
        let (probe, key, row) = Default::default();
        Self { joiner: Joiner(step.join), held, expiry: Expiry::new(ttl, space), probe, key, row }
    }

    fn change_table(&mut self, takes_back: bool, context: &mut Context) {
        let key = JoinKey::of(&self.key);
        if !key.can_match() {
            return;
        }
        context.fates.note(context.moment, Outcome::Counted);
        let entry = TableKey::default().rest(key.class).rest(&xxh3_128(&self.row).to_be_bytes());
        let before = self.held.uncount(&entry);
        let copies = if takes_back { before.saturating_sub(1) } else { before + 1 };
        if copies == 0 {
            self.held.rows.delete(&entry);
            self.expiry.forget(&entry);
        } else {
            self.held.put(&entry, copies, key.values, &self.row);
            self.expiry.touch(&entry, context);
        }
    }

    fn probe(&mut self, mut probe: Probe, context: &mut Context) -> Flow {
        let key = JoinKey::of(&self.key);
        let Probe { is_matched, from, met } = &mut probe;
        let (TableRows { rows, cache, .. }, mut stop) = (&mut self.held, None);
        let meet = |hash: &[u8], value: &[u8]| {
            let Some((copies, right)) = split(value) else { return false };
            for met in std::mem::take(met)..copies {
                if context.must_pause() {
                    stop = Some((TableKey::default().rest(hash), met));
                    return false;
                }
                *is_matched |= self.joiner.pair((key.values, &self.row), right, context);
            }
            true
        };
        cache.meet((key.class, from), rows, || true, meet);
        if let Some((from, met)) = stop {
            self.probe = Some(Probe { from, met, ..probe });
            return Flow::Paused;
        }
        if !probe.is_matched {
            self.joiner.unmatched(LEFT, &self.row, context);
        }
        Flow::Done
    }
}

impl Operator for LookupJoin {
    fn prepare(
        &self,
        side: usize,
        chunk: &Chunk,
        work: &mut Preparing,
    ) -> Result<Prepared, TooLarge> {
        self.joiner.prepare(side, chunk, work)
    }

    fn apply(
        &mut self,
        side: usize,
        input: &Prepared,
        rows: Range<usize>,
        context: &mut Context,
    ) -> usize {
        for row in rows.clone() {
            input.keys.bytes(row).clone_into(&mut self.key);
            self.row.clear();
            input.chunk.encode(row, &mut self.row);
            context.moment = input.chunk.moment(row);
            if side != LEFT {
                self.change_table(input.chunk.rows.changes[row].takes_back(), context);
                continue;
            }
            context.fates.note(context.moment, Outcome::Paired);
            let from = TableKey::default();
            let flow = self.probe(Probe { is_matched: false, from, met: 0 }, context);
            if flow == Flow::Paused || context.out.is_full() {
                return row + 1;
            }
        }
        rows.end
    }

    fn resume(&mut self, context: &mut Context) -> Flow {
        self.probe.take().map_or(Flow::Done, |probe| self.probe(probe, context))
    }

    fn expire(&mut self, context: &mut Context) -> Flow {
        self.expiry.sweep(context, |entry, _| {
            self.held.uncount(entry);
            self.held.rows.delete(entry);
            Flow::Done
        })
    }

    fn page_out(&mut self) {
        self.held.cache.clear();
    }

    fn size(&self) -> StateSize {
        self.held.size + self.expiry.size()
    }

    fn save(&mut self, tables: &mut OwnSaver) {
        tables.paged(ROWS, &mut self.held.rows);
        tables.table(SIZE).put(&self.held.size);
        self.expiry.save(tables);
    }

    fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.paged(ROWS, &mut self.held.rows)?;
        tables.table(SIZE, |reader| reader.take().map(|size| self.held.size = size))?;
        self.expiry.load(tables)
    }
}
