//! Turns rows that are added and taken back into results with a key. A micro-batch's changes are sorted
//! by key and added up, so a consumer is told only how each key's row differs from the one that it holds.

mod copies;

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64;

use self::copies::Copies;
use super::expiry::Expiry;
use super::{Context, Flow, Operator, Prepared};
use crate::engine::chunk::{Change, Chunk, Heading};
use crate::engine::codec::Unreadable;
use crate::engine::keying::decode_values;
use crate::engine::ordered::TableKey;
use crate::engine::ranking::Sorter;
use crate::engine::render::Renderer;
use crate::engine::round::Outcome;
use crate::engine::row::{Row, push_encoded};
use crate::engine::stages::{run_row, watch_row};
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::engine::{Kind, StateSize, TablePage, TableRow, Window};
use crate::expr::{Scope, Value};
use crate::paged::{Arena, Space, Table};
use crate::plan::{self, Numbering, OutputMode, Plan, Stage, Step, StepId};
use crate::time::{Duration, Timestamp, Watermark};

/// By the encoded parts of a key, its [`Copies`].
const ROWS: TableName = TableName { name: "results", version: 1 };
const SIZE: TableName = TableName { name: "size", version: 1 };

/// Lengths and counts, and what a table adds to an entry.
const BYTES_PER_KEY: usize = 16;
/// A table with fewer rows is quickest changed in place.
const FEWEST_ROWS_IN_BULK: u64 = if cfg!(test) { 2 } else { 32_768 };
const ARRIVAL_BYTES: usize = size_of::<u64>();

pub struct ResultTable {
    key: Option<Vec<usize>>,
    stages: Vec<Stage>,
    /// A rehearsal has no end of a micro-batch, and no use for results.
    is_rehearsal: bool,
    /// Whether earlier steps forget rows, and so give a key's row anew without taking the old one back.
    follows_expiry: bool,
    rows: Rows,
    expiry: Expiry,
    /// This micro-batch's rows by key and arrival, each after whether it is taken back.
    changes: Sorter,
    arrivals: u64,
    /// The key whose changes are being added up.
    open: Option<Difference>,
    /// The key whose results are being given.
    giving: Option<Giving>,
    is_restating: bool,
    /// The key at which the last page of the table ended, with the position of its first row.
    bookmark: Option<(usize, TableKey)>,
}

struct Rows {
    table: Table,
    /// Whether a key has at most one row, and loses it before it gets another. Its changes then tell
    /// what it held, so the table is only written.
    is_told_all: bool,
    size: StateSize,
    scratch: Vec<u8>,
    /// For the rows of the keys that a micro-batch changes.
    arena: Arena,
}

struct Difference {
    key: TableKey,
    /// What consumers hold.
    before: Copies,
    after: Copies,
}

struct Giving {
    difference: Difference,
    numbers: Range<u64>,
    /// Whether number 0 goes before those.
    has_latest: bool,
    kind: Kind,
}

impl Rows {
    fn get(&mut self, key: &[u8]) -> Copies {
        self.table
            .get_into(key, &mut self.arena)
            .map(|stored| Copies::read(&stored))
            .unwrap_or_default()
    }

    fn replace(&mut self, key: &[u8], before: &Copies, after: &Copies) {
        let size = |copies: &Copies| match copies.len() {
            0 => StateSize::default(),
            _ => StateSize { rows: 1, bytes: (BYTES_PER_KEY + key.len() + copies.bytes()) as u64 },
        };
        self.size -= size(before);
        self.size = self.size + size(after);
        self.scratch.clear();
        after.write(&mut self.scratch);
        if after.len() == 0 {
            self.table.delete(key);
        } else if self.is_told_all && self.size.rows >= FEWEST_ROWS_IN_BULK {
            self.table.put_in_bulk(key, &self.scratch);
        } else {
            self.table.put(key, &self.scratch);
        }
    }
}

/// Whether that step gives the rows of a `ROW_NUMBER` over rows that never change.
fn numbers_lasting_rows(plan: &Plan, step: StepId) -> bool {
    match &plan.steps[step] {
        Step::Project(project) => numbers_lasting_rows(plan, project.input),
        Step::TopN(top) => top.numbering == Numbering::RowNumber && !plan.takes_back(top.input),
        _ => false,
    }
}

/// The first copy of a key has no number.
fn numbered(key: &[u8], number: u64, into: &mut Vec<u8>) {
    key.clone_into(into);
    if number > 0 {
        Value::Number(number.saturating_add(1).into()).write_key(into);
    }
}

impl Giving {
    fn go_on(&mut self, stages: &[Stage], scratch: &mut Vec<u8>, context: &mut Context) -> Flow {
        let Difference { key, before, after } = &self.difference;
        while !self.numbers.is_empty() {
            if context.must_pause() {
                return Flow::Paused;
            }
            let is_latest = std::mem::take(&mut self.has_latest);
            let number = if is_latest { 0 } else { self.numbers.next().unwrap_or_default() };
            let kind = self.kind;
            let (change, heading, row) = match (before.get(number), after.get(number)) {
                (old, Some(row)) if old != Some(row) => {
                    let is_final = kind == Kind::OnTime;
                    (Change::Insert, Heading { kind, window: None, is_final }, row)
                }
                (Some(old), None) => (Change::Delete, Heading::retract(None), old),
                _ => continue,
            };
            numbered(key, number, scratch);
            let (mut values, scope) = (Row::new(), context.scope());
            push_encoded(&mut values, row);
            let give = &mut |row: &[Value]| context.out.push(context.moment, change, row);
            if let Some(fault) =
                watch_row(stages, &values, &scope, give).filter(|_| !change.takes_back())
            {
                context.reject_value(&fault, None);
            }
            context.out.head(heading, scratch);
        }
        Flow::Done
    }
}

impl ResultTable {
    pub fn new(step: plan::ResultTable, plan: &Plan, ttl: Option<Duration>, space: &Space) -> Self {
        let is_keyed_for_good = step.key.is_some() && ttl.is_none() && !plan.forgets_rows();
        Self {
            key: step.key,
            stages: step.stages,
            is_rehearsal: plan.output.mode == OutputMode::Append,
            follows_expiry: plan.forgets_rows(),
            rows: Rows {
                table: space.table(),
                is_told_all: is_keyed_for_good && numbers_lasting_rows(plan, step.input),
                size: StateSize::default(),
                scratch: Vec::new(),
                arena: Arena::default(),
            },
            expiry: Expiry::new(ttl, space),
            changes: Sorter::new(space),
            arrivals: 0,
            open: None,
            giving: None,
            is_restating: false,
            bookmark: None,
        }
    }

    /// `values` are the row's, encoded.
    fn write_key(&self, (chunk, row): (&Chunk, usize), values: &[u8], key: &mut Vec<u8>) {
        let Some(columns) = &self.key else {
            let hash = xxh3_64(values);
            let digits: [u8; 16] = std::array::from_fn(|at| {
                b"0123456789abcdef"[(hash >> (60 - 4 * at)) as usize & 15]
            });
            return Value::Text(str::from_utf8(&digits).unwrap_or_default().into()).write_key(key);
        };
        columns.iter().for_each(|column| chunk.value(*column, row).write_key(key));
    }

    /// Stores a key's rows, and has consumers told.
    fn close(&mut self, mut difference: Difference, context: &Context) {
        let Difference { key, before, after } = &mut difference;
        if self.follows_expiry && self.key.is_some() {
            after.keep_last();
        }
        let numbers = before.differences(after);
        if !numbers.is_empty() {
            let stored = if self.expiry.is_on() { &self.rows.get(key) } else { &*before };
            self.rows.replace(key, stored, after);
        }
        if after.len() == 0 {
            self.expiry.forget(key)
        } else {
            self.expiry.touch(key, context)
        }
        let has_latest = numbers.start > 0;
        self.giving = Some(Giving { difference, numbers, has_latest, kind: Kind::Early });
    }

    fn give(&mut self, context: &mut Context) -> Flow {
        let giving = self.giving.as_mut();
        giving.map_or(Flow::Done, |giving| {
            giving.go_on(&self.stages, &mut self.rows.scratch, context)
        })
    }

    /// Gives every row as this kind.
    fn give_all(&mut self, kind: Kind, context: &mut Context) -> Flow {
        while self.give(context) == Flow::Done {
            let last = self.giving.take().map(|giving| giving.difference.key.successor());
            let Some((key, stored)) = self.rows.table.first_from(last.as_deref().unwrap_or(&[]))
            else {
                return Flow::Done;
            };
            if kind == Kind::OnTime {
                self.expiry.forget(&key);
            }
            let (key, after) = (TableKey::default().rest(&key), Copies::read(&stored));
            let (numbers, before) = (0..after.len(), Copies::default());
            let difference = Difference { key, before, after };
            self.giving = Some(Giving { difference, numbers, has_latest: false, kind });
        }
        Flow::Paused
    }
}

impl Operator for ResultTable {
    fn apply(
        &mut self,
        _: usize,
        Prepared { chunk, .. }: &Prepared,
        rows: Range<usize>,
        context: &mut Context,
    ) -> usize {
        let (mut key, mut values) = (Vec::new(), Vec::new());
        for row in rows.clone() {
            context.fates.note(chunk.moment(row), Outcome::Counted);
            if self.is_rehearsal {
                continue;
            }
            key.clear();
            values.clear();
            chunk.encode(row, &mut values);
            self.write_key((chunk, row), &values, &mut key);
            key.extend_from_slice(&self.arrivals.to_be_bytes());
            self.arrivals += 1;
            self.changes.push(&key, |out| {
                out.push(chunk.rows.changes[row].takes_back().into());
                out.extend_from_slice(&values);
            });
        }
        rows.end
    }

    fn on_batch_end(&mut self, context: &mut Context) -> Flow {
        if self.is_restating {
            self.is_restating = self.give_all(Kind::Early, context) == Flow::Paused;
            return if self.is_restating { Flow::Paused } else { Flow::Done };
        }
        while self.give(context) == Flow::Done && !context.must_pause() {
            let next = self.changes.next_entry().and_then(|(place, value)| {
                let (key, _) = place.split_last_chunk::<ARRIVAL_BYTES>()?;
                let (takes_back, row) = value.split_first()?;
                Some((key, *takes_back == 1, row))
            });
            let finished = self.open.take_if(|open| next.is_none_or(|(key, ..)| *open.key != *key));
            if let Some((key, takes_back, row)) = next {
                let open = self.open.get_or_insert_with(|| {
                    let mut before =
                        if self.rows.is_told_all { Copies::default() } else { self.rows.get(key) };
                    // Consumers still hold a row that has expired here.
                    if takes_back && before.len() == 0 && self.expiry.is_on() {
                        before.add(row, &mut self.rows.arena);
                    }
                    Difference { key: TableKey::default().rest(key), after: before.clone(), before }
                });
                if !takes_back {
                    open.after.add(row, &mut self.rows.arena);
                } else if !open.after.remove(row) && self.rows.is_told_all {
                    open.before.add(row, &mut self.rows.arena);
                }
            } else if finished.is_none() {
                self.changes.clear();
                (self.arrivals, self.giving, self.rows.arena) = Default::default();
                return Flow::Done;
            }
            finished.into_iter().for_each(|difference| self.close(difference, context));
        }
        Flow::Paused
    }

    fn expire(&mut self, context: &mut Context) -> Flow {
        // The changes that wait may be to rows that were alive when they came.
        if self.arrivals > 0 {
            return Flow::Done;
        }
        self.expiry.sweep(context, |key, _| {
            let stored = self.rows.get(key);
            self.rows.replace(key, &stored, &Copies::default());
            Flow::Done
        })
    }

    fn next_timer(&self, watermark: Watermark) -> Option<Timestamp> {
        (watermark != Watermark::End).then_some(Window::ALL_TIME.end)
    }

    /// A drain makes every row final.
    fn on_timer(&mut self, context: &mut Context) -> Flow {
        if self.arrivals > 0 && self.on_batch_end(context) == Flow::Paused
            || self.give_all(Kind::OnTime, context) == Flow::Paused
        {
            return Flow::Paused;
        }
        // No value's tag is as high.
        self.rows.table.delete_before(&[u8::MAX]);
        self.rows.size = StateSize::default();
        Flow::Done
    }

    fn restate(&mut self, _: Timestamp) {
        self.is_restating = true;
    }

    fn table(&mut self, page: &mut TablePage, renderer: &Renderer, _: Watermark, scope: &Scope) {
        let skip = page.skip_in(Window::ALL_TIME);
        let bookmark = self.bookmark.take().filter(|(first, _)| (1..=skip).contains(first));
        let (mut first, from) = bookmark.unwrap_or_default();
        let (mut entries, mut shown_key) = (self.rows.table.scan(&from), Vec::new());
        while let Some((key, stored)) = entries.next_entry() {
            let copies = Copies::read(&stored.to_vec().into());
            for number in skip.saturating_sub(first) as u64..copies.len() {
                numbered(key, number, &mut shown_key);
                let row = Row::from_iter(decode_values(copies.get(number).unwrap_or_default()));
                run_row(&self.stages, &row, scope, &mut |row| {
                    let shown = || TableRow::of(renderer, None, Some(&shown_key), row);
                    page.offer(Window::ALL_TIME, first.saturating_add(number as usize), shown);
                });
                if !page.may_go_on() {
                    return self.bookmark = Some((first, TableKey::default().rest(key)));
                }
            }
            first = first.saturating_add(copies.len() as usize);
        }
    }

    fn size(&self) -> StateSize {
        self.rows.size + self.expiry.size()
    }

    fn save(&mut self, tables: &mut OwnSaver) {
        tables.paged(ROWS, &mut self.rows.table);
        tables.table(SIZE).put(&self.rows.size);
        self.expiry.save(tables);
    }

    fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.paged(ROWS, &mut self.rows.table)?;
        tables.table(SIZE, |reader| reader.take().map(|size| self.rows.size = size))?;
        self.expiry.load(tables)
    }
}
