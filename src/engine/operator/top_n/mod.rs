//! Keeps the first rows of each partition, with no window: top-N, the latest row of a key, and
//! `ORDER BY` with `LIMIT`.
//!
//! A row costs a few looks in ordered tables, however many are held. Only where ranks are read does
//! a micro-batch also cost the rows whose ranks it may have changed.

mod board;
mod boards;
mod pile;
mod report;

use std::ops::Range;

use self::board::Rule;
use self::boards::{Boards, Showing};
use self::pile::Place;
use super::expiry::Expiry;
use super::{Context, Flow, Operator, Prepared, Preparing, TooLarge};
use crate::engine::chunk::Chunk;
use crate::engine::codec::Unreadable;
use crate::engine::keying::identity;
use crate::engine::ranking::write_sort_value;
use crate::engine::round::Outcome;
use crate::engine::state::{Loader, OwnSaver};
use crate::engine::{StateSize, Window};
use crate::expr::{Collation, Value};
use crate::paged::Space;
use crate::plan::{self, Plan, StepId};
use crate::time::{Timestamp, Watermark};

pub struct TopN {
    step: plan::TopN,
    /// A window or an alert reads its rows, which therefore cannot wait for the end of the micro-batch.
    is_prompt: bool,
    boards: Boards,
    expiry: Expiry,
    /// The partition of the last row, while more of its rows may have to cross the limit.
    unbalanced: Option<Vec<u8>>,
    is_closing: bool,
    place: Vec<u8>,
}

impl TopN {
    pub fn new(step: plan::TopN, (plan, id): (&Plan, StepId), space: &Space) -> Self {
        let plan::TopN { width, numbering, limit, shows_rank, .. } = step;
        let keeps_all = plan.takes_back(step.input);
        let showing = Showing {
            width,
            tie_bytes: if keeps_all { 0 } else { size_of::<u64>() },
            numbering: shows_rank.then_some(numbering),
        };
        Self {
            step,
            is_prompt: plan.is_read_at_once(id),
            boards: Boards::new(Rule { numbering, limit, keeps_all }, showing, space),
            expiry: Expiry::new(plan.ttl_of(id), space),
            unbalanced: None,
            is_closing: false,
            place: Vec::new(),
        }
    }

    /// Writes the row's place up to its values, and gives where its sort values end.
    fn begin_place(&mut self, chunk: &Chunk, row: usize) -> usize {
        self.place.clear();
        for (column, key) in (self.step.width..).zip(&self.step.order_by) {
            let collation = key.value.collation();
            let value = collation.read(chunk.value(column, row));
            // Whether its column will ever have a number cannot be waited for.
            let is_missing = value.is_missing_marker() && *collation == Collation::Natural;
            write_sort_value(if is_missing { &Value::Null } else { &value }, key, &mut self.place);
        }
        let sort_end = self.place.len();
        // A row that is taken back must find its place by its values alone.
        if !self.boards.rule.keeps_all {
            self.boards.arrivals = self.boards.arrivals.wrapping_add(1);
            let arrival = self.boards.arrivals;
            let tie = if self.step.prefers_latest { !arrival } else { arrival };
            self.place.extend_from_slice(&tie.to_be_bytes());
        }
        sort_end
    }

    /// Tells whether the partition may have changed.
    fn take(&mut self, partition: &[u8], chunk: &Chunk, row: usize) -> bool {
        let (sort_end, rule) = (self.begin_place(chunk, row), self.boards.rule);
        let (board, shelf, arena) = self.boards.open(partition);
        if !rule.keeps_all && !board.admits(&self.place, sort_end, rule) {
            return false;
        }
        chunk.encode_first(self.step.width, row, &mut self.place);
        let place = Place { bytes: arena.copy(&self.place), sort_end };
        match chunk.rows.changes[row].takes_back() {
            true => board.remove(place, rule, shelf),
            false => board.add(place, rule, shelf),
        }
        let is_balanced = !board.balance(rule, shelf) || !board.balance(rule, shelf);
        self.boards.note_row(self.place.len());
        self.unbalanced = (!is_balanced).then(|| partition.to_vec());
        true
    }
}

impl Operator for TopN {
    /// The row's own columns, and then its sort values.
    fn prepare(&self, _: usize, chunk: &Chunk, work: &mut Preparing) -> Result<Prepared, TooLarge> {
        let mut columns = Vec::from_iter((0..self.step.width).map(|column| chunk.column(column)));
        for key in &self.step.order_by {
            columns.push(work.evaluate(&key.value, chunk)?);
        }
        let keys = work.keys(&self.step.partition_by, chunk)?;
        Ok(Prepared { chunk: chunk.with_columns(columns), keys })
    }

    fn apply(
        &mut self,
        _: usize,
        Prepared { chunk, keys }: &Prepared,
        rows: Range<usize>,
        context: &mut Context,
    ) -> usize {
        for row in rows.clone() {
            let partition = identity(keys.bytes(row));
            context.fates.note(chunk.moment(row), Outcome::Counted);
            self.expiry.touch(partition, context);
            let is_due = self.take(partition, chunk, row) && self.is_prompt;
            self.is_closing = self.boards.are_full() || (is_due && self.unbalanced.is_none());
            if self.is_closing || self.unbalanced.is_some() {
                return row + 1;
            }
        }
        rows.end
    }

    fn resume(&mut self, context: &mut Context) -> Flow {
        loop {
            if self.is_closing && self.boards.close(context) == Flow::Paused {
                return Flow::Paused;
            }
            self.is_closing = false;
            let Some(partition) = &self.unbalanced else { return Flow::Done };
            if context.must_pause() {
                return Flow::Paused;
            } else if self.boards.balance(partition) {
                self.is_closing = self.boards.are_full();
            } else {
                (self.unbalanced, self.is_closing) = (None, self.is_prompt);
            }
        }
    }

    /// At a drain, later steps take what they have for final before the micro-batch ends.
    fn next_timer(&self, watermark: Watermark) -> Option<Timestamp> {
        (watermark != Watermark::End).then_some(Window::ALL_TIME.end)
    }

    fn on_timer(&mut self, context: &mut Context) -> Flow {
        self.boards.close(context)
    }

    fn on_batch_end(&mut self, context: &mut Context) -> Flow {
        self.boards.close(context)
    }

    fn expire(&mut self, context: &mut Context) -> Flow {
        self.expiry.sweep(context, |partition, context| self.boards.forget(partition, context))
    }

    fn size(&self) -> StateSize {
        self.boards.size() + self.expiry.size()
    }

    fn save(&mut self, tables: &mut OwnSaver) {
        self.boards.save(tables);
        self.expiry.save(tables);
    }

    fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        self.boards.load(tables)?;
        self.expiry.load(tables)
    }
}
