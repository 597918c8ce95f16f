//! Gives one row when a key's episode has lasted long enough, and one when it is over.
//!
//! Rows wait until the watermark has passed them, and then take turns with deadlines by their times.
//! Those that cannot wait, as they change or have no time, are [tracked](tracking).

mod board;
mod by_key;
mod causes;
mod history;
mod holding;
mod standing;
mod tracking;
mod vigil;
mod watch;

use std::ops::Range;
use std::sync::Arc;

use self::board::Board;
use self::by_key::KeyedAlert;
use self::history::Histories;
use self::standing::Standings;
use self::tracking::Tracking;
use super::expiry::Expiry;
use super::sequence::Partitions;
use super::sorter::{Sorter, SorterTables};
use super::{Context, Flow, Operator, Prepared, Preparing, TooLarge};
use crate::engine::chunk::{Chunk, Column};
use crate::engine::codec::{Unreadable, Writer};
use crate::engine::keying::identity;
use crate::engine::keys::Key;
use crate::engine::render::Renderer;
use crate::engine::round::{Lateness, Outcome};
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::engine::watermark::earliest;
use crate::engine::{Due, StateSize, TablePage};
use crate::expr::{Expr, Scope, Value};
use crate::paged::Space;
use crate::plan::{self, AlertRule, Plan, StepId};
use crate::time::{Duration, Timestamp, Watermark};

/// Each is whether something is wrong, a key, and a row.
const ROWS: SorterTables = SorterTables {
    entries: TableName { name: "sorted rows", version: 1 },
    totals: TableName { name: "sorted totals", version: 1 },
};
/// [`Alert::latest`]
const LATEST: TableName = TableName { name: "latest row", version: 1 };

pub fn build(step: plan::Alert, (plan, id): (&Plan, StepId), space: &Space) -> Box<dyn Operator> {
    let (rule, lateness) = (step.rule.clone(), plan.patience(step.input));
    match (step.time, plan.key_pace_at(id)) {
        (None, _) => {
            let (rows_change, goes_by_clock) =
                (plan.takes_back(step.input), step.timing.goes_by_clock);
            let tracker = Standings::new(rule, rows_change, goes_by_clock, space);
            Box::new(Tracking::new(tracker, &step, (plan, id), space))
        }
        (Some(time), Some(pace)) => Box::new(KeyedAlert::new((step, time), &pace, plan, space)),
        (Some(_), None) if lateness > Duration::ZERO => {
            Box::new(Tracking::new(Histories { rule, lateness }, &step, (plan, id), space))
        }
        (Some(time), None) => Box::new(Alert::new((step, time), plan.ttl_of(id), space)),
    }
}

pub struct Alert {
    rule: AlertRule,
    width: usize,
    time: usize,
    waiting: Sorter,
    watches: Partitions<AlertRule>,
    board: Board,
    expiry: Expiry,
    /// The highest time of a row. A drain says nothing of the time after it.
    latest: Option<Timestamp>,
    entry: Writer,
}

impl Alert {
    fn new((step, time): (plan::Alert, usize), ttl: Option<Duration>, space: &Space) -> Self {
        let plan::Alert { width, rule, .. } = step;
        let (waiting, watches) = (Sorter::new(space), Partitions::new(space));
        let (board, expiry) = (Board::new(width, space), Expiry::new(ttl, space));
        let (latest, entry) = Default::default();
        Self { rule, width, time, waiting, watches, board, expiry, latest, entry }
    }

    fn close(&mut self, slot: usize) {
        let watch = &self.watches.slots[slot].value.state;
        if watch.is_idle() {
            return self.expiry.forget(identity(&self.watches.slots.remove(slot).key));
        }
        self.watches.close(slot, watch.deadline(&self.rule));
    }

    fn take_first_row(&mut self, context: &Context) {
        let Some(first) = self.waiting.pop() else { return };
        let Ok(((is_wrong, key), row)) = postcard::take_from_bytes::<(bool, &[u8])>(first.value())
        else {
            return;
        };
        let key = Key::new(key);
        let slot = match self.watches.open(&mut self.rule, key) {
            Some(slot) => slot,
            None if self.rule.when.is_some() && !is_wrong => return,
            None => self.watches.slots.add(key),
        };
        self.expiry.touch(identity(key.bytes), context);
        self.watches.slots[slot].value.state.take(&self.rule, first.time, is_wrong, row);
        self.close(slot);
    }

    fn fire_first_timer(&mut self, context: &mut Context) {
        let Some(timer) = self.watches.timers.pop() else { return };
        let Some(slot) = self.watches.open(&mut self.rule, Key::new(timer.value())) else { return };
        let (held, at) = (&mut self.watches.slots[slot], timer.time);
        if held.value.timer.take_if(|own| *own == at).is_none() {
            return self.watches.close(slot, None);
        }
        let watch = &mut held.value.state;
        if context.risen() == Watermark::End && Some(at) > self.latest {
            if !watch.is_firing() {
                *watch = watch::Watch::default();
                return self.close(slot);
            }
            return self.watches.close(slot, None);
        } else if watch.deadline(&self.rule) == Some(at)
            && let Some(turn) = watch.turn(&self.rule, at)
        {
            self.board.announce(&held.key, &watch.row, turn, context);
        }
        self.close(slot);
    }
}

/// NULL where the condition is, or has a bad value.
fn verdicts(when: &Expr, chunk: &Chunk, work: &mut Preparing) -> Result<Column, TooLarge> {
    let (values, mut verdicts) = (work.evaluate(when, chunk)?, Column::default());
    for (row, value) in values.values(0..chunk.len()).enumerate() {
        let verdict =
            value.to_bool().map_err(|bad| work.fail(chunk.moment(row), bad.blaming(when)));
        verdicts.push(&verdict.ok().flatten().map_or(Value::Null, Value::Bool));
    }
    Ok(verdicts)
}

/// The input's columns, and then the condition's.
fn prepare(
    rule: &AlertRule,
    width: usize,
    chunk: &Chunk,
    work: &mut Preparing,
) -> Result<Prepared, TooLarge> {
    let keys = work.keys(&rule.keys, chunk)?;
    let verdicts = rule.when.as_ref().map(|when| verdicts(when, chunk, work)).transpose()?;
    let input = (0..width).map(|column| chunk.column(column));
    Ok(Prepared { chunk: chunk.with_columns(input.chain(verdicts.map(Arc::new)).collect()), keys })
}

impl Operator for Alert {
    fn prepare(&self, _: usize, chunk: &Chunk, work: &mut Preparing) -> Result<Prepared, TooLarge> {
        prepare(&self.rule, self.width, chunk, work)
    }

    fn apply(
        &mut self,
        _: usize,
        Prepared { chunk, keys }: &Prepared,
        rows: Range<usize>,
        context: &mut Context,
    ) -> usize {
        for row in rows.clone().filter(|row| !chunk.rows.changes[*row].takes_back()) {
            let Some(time) = chunk.instant(self.time, row) else { continue };
            let time = if self.rule.is_by_window { time + Duration::MILLISECOND } else { time };
            let (moment, due) = (chunk.moment(row), self.rule.complete_at(time.timestamp()));
            if context.watermark_at(moment).has_reached(due) {
                context.fates.note(moment, Outcome::Late(Lateness::OutOfOrder));
                continue;
            }
            context.fates.note(moment, Outcome::Counted);
            self.latest = self.latest.max(Some(time.timestamp()));
            let is_wrong = match chunk.value(self.width, row) {
                Value::Bool(is_wrong) => is_wrong,
                _ if self.rule.when.is_some() => continue,
                _ => false,
            };
            self.entry.buffer().clear();
            self.entry.put(&is_wrong);
            self.entry.put_bytes(keys.bytes(row));
            let entry = self.entry.buffer();
            chunk.values(row).take(self.width).for_each(|value| value.write_exact(entry));
            // Arrival has no say among rows of one time. One that says something is wrong goes first.
            let order = xxhash_rust::xxh3::xxh3_64(entry) >> 1 | u64::from(!is_wrong) << 63;
            self.waiting.push(time, &order.to_be_bytes(), entry);
            if context.comes_sooner(due) {
                return row + 1;
            }
        }
        rows.end
    }

    fn expire(&mut self, context: &mut Context) -> Flow {
        let Self { rule, watches, board, expiry, .. } = self;
        expiry.sweep(context, |key, _| {
            if let Some(slot) = watches.open(rule, Key::new(key)) {
                board.remove(&watches.slots.remove(slot).key);
            }
            Flow::Done
        })
    }

    fn on_timer(&mut self, context: &mut Context) -> Flow {
        while self.next_timer(Watermark::Unknown).is_some_and(|at| context.risen().has_reached(at))
        {
            if context.must_pause() {
                return Flow::Paused;
            }
            match (self.waiting.first(), self.watches.timers.first()) {
                (Some(row), timer) if timer.is_none_or(|timer| row <= timer) => {
                    self.take_first_row(context)
                }
                _ => self.fire_first_timer(context),
            }
            if self.holds_too_much() {
                self.watches.page_out(&mut self.rule);
            }
        }
        Flow::Done
    }

    fn due(&self, _: Watermark) -> Option<Due> {
        let first = earliest(self.waiting.first(), self.watches.timers.first())?;
        Some(Due { window: None, at: self.rule.complete_at(first) })
    }

    fn table(&mut self, page: &mut TablePage, renderer: &Renderer, _: Watermark, _: &Scope) {
        self.board.fill(page, renderer);
    }

    fn holds_too_much(&mut self) -> bool {
        self.watches.is_too_much(&self.rule)
    }

    fn page_out_some(&mut self, budget: &mut isize) -> Flow {
        self.watches.page_out_some(&mut self.rule, budget)
    }

    fn page_out(&mut self) {
        self.watches.page_out(&mut self.rule);
        self.watches.timers.page_out();
        self.waiting.page_out();
    }

    fn size(&self) -> StateSize {
        self.waiting.size() + self.watches.size() + self.board.size + self.expiry.size()
    }

    fn save(&mut self, tables: &mut OwnSaver) {
        tables.table(LATEST).put(&self.latest);
        self.waiting.save(ROWS, tables);
        self.watches.save(&mut self.rule, tables);
        self.board.save(tables);
        self.expiry.save(tables);
    }

    fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.table(LATEST, |reader| reader.take().map(|latest| self.latest = latest))?;
        self.waiting.load(ROWS, tables)?;
        self.watches.load(&mut self.rule, tables)?;
        self.board.load(tables).and_then(|()| self.expiry.load(tables))
    }
}
