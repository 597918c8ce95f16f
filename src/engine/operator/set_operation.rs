//! Counts the rows that have each key, and gives or takes back one whenever that changes how many
//! copies of it the result has.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::Range;

use super::expiry::Expiry;
use super::{Context, Flow, Operator, Prepared, Preparing, TooLarge};
use crate::engine::chunk::{Change, Chunk};
use crate::engine::codec::Unreadable;
use crate::engine::keying::identity;
use crate::engine::round::Outcome;
use crate::engine::row::{Row, decode_row};
use crate::engine::size::BYTES_PER_PAGED_ENTRY;
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::engine::{StateSize, Window};
use crate::expr::{Value, write_unsigned};
use crate::paged::{Space, Table};
use crate::plan::{self, Plan, SetRule, StepId};
use crate::time::{Timestamp, Watermark};

/// By the identity of a key: how many rows of the left and of the right side have it, and then the
/// first of them, if that is held.
const COUNTS: TableName = TableName { name: "counts", version: 1 };
const SIZE: TableName = TableName { name: "size", version: 1 };

/// Rows that are taken back wait until they are about this much. When that is follows from the rows alone.
const MOST_WITHHELD_BYTES: usize = if cfg!(test) { 1000 } else { 2 << 20 };
const BYTES_PER_WITHHELD_ROW: usize = 96;

pub struct SetOperation {
    step: plan::SetOperation,
    /// For each side, whether `state_ttl` forgets its rows.
    expires: [bool; 2],
    counts: Counts,
    expiry: Expiry,
}

struct Counts {
    rule: SetRule,
    /// Without it, a row goes out as it comes in or not at all.
    holds_rows: bool,
    table: Table,
    size: StateSize,
    out: Outlet,
    scratch: Vec<u8>,
}

/// Takes rows back only at the end of the micro-batch, since an update often gives them again at once.
struct Outlet {
    width: usize,
    /// By key: the row, and the numbers of its copies.
    withheld: BTreeMap<Vec<u8>, (Vec<u8>, Range<u64>)>,
    bytes: usize,
    most_bytes: usize,
}

fn bytes_of(key: &[u8], entry: &[u8]) -> usize {
    BYTES_PER_PAGED_ENTRY + key.len() + entry.len()
}

fn read(entry: Option<&[u8]>) -> ([u64; 2], &[u8]) {
    entry.and_then(|entry| postcard::take_from_bytes(entry).ok()).unwrap_or_default()
}

fn push(row: &[u8], width: usize, (change, copy): (Change, u64), context: &mut Context) {
    let values = Row::from_iter(decode_row(row, width).chain([Value::Number(copy.into())]));
    context.out.push(context.moment, change, &values);
}

impl Outlet {
    fn give(&mut self, key: &[u8], row: &[u8], copy: u64, context: &mut Context) {
        let Some((_, copies)) = self.withheld.get_mut(key) else {
            return push(row, self.width, (Change::Insert, copy), context);
        };
        copies.start += 1;
        if copies.is_empty() {
            self.withheld.remove(key);
        }
    }

    fn take_back(&mut self, key: &[u8], row: &[u8], copy: u64) {
        self.bytes += BYTES_PER_WITHHELD_ROW + key.len() + row.len();
        let first = || (row.to_vec(), copy..copy.saturating_add(1));
        self.withheld.entry(key.to_vec()).or_insert_with(first).1.start = copy;
    }

    fn is_full(&self) -> bool {
        self.bytes > self.most_bytes
    }

    fn flush(&mut self, context: &mut Context) -> Flow {
        while let Some(mut first) = self.withheld.first_entry() {
            if context.must_pause() {
                return Flow::Paused;
            }
            let (row, copies) = first.get_mut();
            match copies.next_back() {
                Some(copy) => push(row, self.width, (Change::Delete, copy), context),
                None => drop(first.remove()),
            }
        }
        self.bytes = 0;
        Flow::Done
    }
}

impl Counts {
    /// `encode` appends the row that changes the count.
    fn change(
        &mut self,
        key: &[u8],
        (side, takes_back): (usize, bool),
        encode: impl FnOnce(&mut Vec<u8>),
        context: &mut Context,
    ) -> [u64; 2] {
        let entry = self.table.get(key);
        let (before, held) = read(entry.as_deref());
        let mut after = before;
        after[side] = before[side].saturating_add_signed(if takes_back { -1 } else { 1 });
        let (had, has) = (self.rule.copies(before), self.rule.copies(after));
        if had == has && !self.holds_rows {
            return after;
        }
        self.scratch.clear();
        after.iter().for_each(|count| write_unsigned((*count).into(), &mut self.scratch));
        let row_start = self.scratch.len();
        match self.out.withheld.get(key) {
            // Later steps still have it.
            Some((row, _)) => self.scratch.extend_from_slice(row),
            None if entry.is_some() && self.holds_rows => self.scratch.extend_from_slice(held),
            None => encode(&mut self.scratch),
        }
        match has.cmp(&had) {
            Ordering::Greater => self.out.give(key, &self.scratch[row_start..], has, context),
            Ordering::Less => self.out.take_back(key, &self.scratch[row_start..], had),
            Ordering::Equal => {}
        }
        if !self.holds_rows {
            self.scratch.truncate(row_start);
        }
        self.store(key, entry.as_deref(), after);
        after
    }

    /// Unless the counts are zero, the new entry is in `scratch`.
    fn store(&mut self, key: &[u8], old: Option<&[u8]>, counts: [u64; 2]) {
        old.iter().for_each(|old| self.size.remove(1, bytes_of(key, old)));
        if counts == [0, 0] {
            return self.table.delete(key);
        }
        self.size.add(1, bytes_of(key, &self.scratch));
        self.table.put(key, &self.scratch);
    }

    /// Forgets the rows of these sides, and takes none back. It is called until it is done.
    fn forget(&mut self, key: &[u8], sides: [bool; 2], context: &mut Context) -> Flow {
        if self.out.withheld.contains_key(key) && self.out.flush(context) == Flow::Paused {
            return Flow::Paused;
        }
        // The rows of a table that the right side kept out belong to the result again.
        while self.rule.subtracts()
            && sides == [false, true]
            && read(self.table.get(key).as_deref()).0[1] > 0
        {
            if context.must_pause() {
                return Flow::Paused;
            }
            self.change(key, (1, true), |_| {}, context);
        }
        let entry = self.table.get(key);
        let (before, held) = read(entry.as_deref());
        let after = [0, 1].map(|side| if sides[side] { 0 } else { before[side] });
        self.scratch.clear();
        after.iter().for_each(|count| write_unsigned((*count).into(), &mut self.scratch));
        self.scratch.extend_from_slice(held);
        self.store(key, entry.as_deref(), after);
        Flow::Done
    }
}

impl SetOperation {
    pub fn new(step: plan::SetOperation, (plan, id): (&Plan, StepId), space: &Space) -> Self {
        let most_bytes = if plan.is_read_at_once(id) { 0 } else { MOST_WITHHELD_BYTES };
        let counts = Counts {
            rule: step.rule,
            holds_rows: plan.takes_back(step.input) || step.is_right.is_some(),
            table: space.table(),
            size: StateSize::default(),
            out: Outlet { width: step.width, withheld: BTreeMap::new(), bytes: 0, most_bytes },
            scratch: Vec::new(),
        };
        let expires = step.growth_of_sides(plan).map(|growth| growth.ttl().is_some());
        Self { step, expires, counts, expiry: Expiry::new(plan.ttl_of(id), space) }
    }
}

impl Operator for SetOperation {
    fn prepare(&self, _: usize, chunk: &Chunk, work: &mut Preparing) -> Result<Prepared, TooLarge> {
        Ok(Prepared { keys: work.keys(&self.step.keys, chunk)?, chunk: chunk.clone() })
    }

    fn apply(
        &mut self,
        _: usize,
        Prepared { chunk, keys }: &Prepared,
        rows: Range<usize>,
        context: &mut Context,
    ) -> usize {
        for row in rows.clone() {
            let key = identity(keys.bytes(row));
            context.moment = chunk.moment(row);
            context.fates.note(context.moment, Outcome::Counted);
            let is_right = |column| chunk.value(column, row) == Value::Bool(true);
            let side = usize::from(self.step.is_right.is_some_and(is_right));
            let change = (side, chunk.rows.changes[row].takes_back());
            match self.counts.change(key, change, |bytes| chunk.encode(row, bytes), context) {
                [0, 0] => self.expiry.forget(key),
                _ if self.expires[side] => self.expiry.touch(key, context),
                _ => {}
            }
            if context.out.is_full() || self.counts.out.is_full() {
                return row + 1;
            }
        }
        rows.end
    }

    fn resume(&mut self, context: &mut Context) -> Flow {
        if self.counts.out.is_full() { self.counts.out.flush(context) } else { Flow::Done }
    }

    /// At a drain, later steps take what they have for final before the micro-batch ends.
    fn next_timer(&self, watermark: Watermark) -> Option<Timestamp> {
        (watermark != Watermark::End).then_some(Window::ALL_TIME.end)
    }

    fn on_timer(&mut self, context: &mut Context) -> Flow {
        self.counts.out.flush(context)
    }

    fn on_batch_end(&mut self, context: &mut Context) -> Flow {
        self.counts.out.flush(context)
    }

    fn expire(&mut self, context: &mut Context) -> Flow {
        self.expiry.sweep(context, |key, context| self.counts.forget(key, self.expires, context))
    }

    fn size(&self) -> StateSize {
        self.counts.size + self.expiry.size()
    }

    fn save(&mut self, tables: &mut OwnSaver) {
        tables.paged(COUNTS, &mut self.counts.table);
        tables.table(SIZE).put(&self.counts.size);
        self.expiry.save(tables);
    }

    fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.paged(COUNTS, &mut self.counts.table)?;
        tables.table(SIZE, |reader| reader.take().map(|size| self.counts.size = size))?;
        self.expiry.load(tables)
    }
}
