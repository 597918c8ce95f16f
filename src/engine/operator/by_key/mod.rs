//! Aggregates rows by key and window, where each key's windows close by that key's own time.
//!
//! A key's time and its panes lie in one slot, so an event costs one lookup, and the windows that it
//! closes need no timer. Only silence is timed, by the log's clock. A window that silence brings out
//! stays open, so that what the key sends later corrects its row and is not lost.

mod changelog;
mod entering;
mod giving;
mod listing;
mod repeats;
mod restating;
mod shape;
mod showing;
mod state;
mod turn;
mod waits;
mod walk;

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::changelog::KeyedChangelog;
use self::giving::Outlet;
use self::listing::Listed;
use self::repeats::Repeats;
use self::restating::Restating;
use self::shape::Shape;
use self::showing::Sorted;
use self::state::KeyState;
use self::turn::{Then, Turn};
use self::waits::Wait;
use self::walk::Walk;
use super::residence::{Disuse, PAGED_AT_ONCE_BYTES};
use super::silence::Silence;
use super::sorter::SorterTables;
use super::{Built, Context, Flow, KeyHold, Operator, Prepared, Preparing, TooLarge};
use crate::engine::agenda::rows_worth;
use crate::engine::aggregate::{GroupId, Groups, Intake, argument_count, evaluate_arguments};
use crate::engine::chunk::Chunk;
use crate::engine::codec::Unreadable;
use crate::engine::inspect::KeysView;
use crate::engine::key_time::Rule;
use crate::engine::keys::Key;
use crate::engine::render::Renderer;
use crate::engine::slots::PagedSlots;
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::engine::{StateSize, TablePage, Window};
use crate::expr::{Expr, Scope, Value};
use crate::paged::Space;
use crate::plan::{
    Aggregate, AggregateCall, AggregateFunction, Emit, KeyPace, KeyedEvents, Plan, Stage, StepId,
};
use crate::time::{ClockTime, Duration, Timestamp, Watermark};

/// The side on which it is shown every event of its source, also those that give it no row.
const EVENTS: usize = 1;
/// The side on which it is shown them first, if its rows lack the values of `dedupe`.
const REPEATS: usize = 2;

const TOTALS: TableName = TableName { name: "totals of keys", version: 1 };
/// Only a repair's base has any.
const LISTED: SorterTables = SorterTables {
    entries: TableName { name: "held keys", version: 1 },
    totals: TableName { name: "held totals", version: 1 },
};

pub struct KeyedWindows {
    keys: Vec<Expr>,
    calls: Vec<AggregateCall>,
    time: Option<usize>,
    stages: Vec<Stage>,
    /// Those that follow a fill, and so make the rows of the table.
    later_stages: Vec<Stage>,
    shape: Shape,
    /// `None` if its rows bring their keys' marks.
    rule: Option<Rule>,
    events: Option<KeyedEvents>,
    dedupes_events: bool,
    /// Its rows change, and the last aggregate counts them.
    counts_rows: bool,
    may_correct: bool,
    gives_early: bool,
    gives_late_per_batch: bool,
    closes_per_batch: bool,
    /// Whether a row can make a window due, even if its key has given none ahead of time.
    notes_changes: bool,
    outlet: Outlet,
    hold: Option<KeyHold>,

    slots: PagedSlots<KeyState>,
    groups: Groups,
    repeats: Option<Repeats>,
    /// For each [`Wait`].
    silences: [Option<Silence>; 2],
    totals: Totals,

    listed: Listed,
    turn: Turn,
    /// That of a drain.
    walk: Option<Walk>,
    restating: Option<Box<Restating>>,
    /// Rows that have their group, and are not yet added to it.
    entered: Vec<(u32, GroupId)>,
    takes_back: bool,
    /// Counts how often those were added.
    epoch: u32,
    /// Of the keys in slots, without their groups.
    resident: StateSize,
    disuse: Disuse,
    is_paging_out: bool,
    sorted: Option<Sorted>,
    last_key: Vec<u8>,
    space: Space,
}

#[derive(Default, Serialize, Deserialize)]
struct Totals {
    arrivals: u64,
    keys: u64,
}

pub fn build(step: Aggregate, pace: KeyPace, (plan, id): (&Plan, StepId), space: &Space) -> Built {
    let (source, counts_rows) = (&plan.sources[pace.source].watermark, step.reads_changes);
    let shape = Shape::new(&step, pace.delay.is_none());
    let rule = pace.delay.map(|delay| Rule::new(delay, source, pace.window_length));
    let gives_early = plan.shows_early_rows_of(id);
    let Aggregate { keys, mut calls, time, stages, .. } = step;
    if counts_rows {
        calls.push(AggregateCall::new(AggregateFunction::Count, Vec::new()));
    }
    let intake = Intake { may_retract: counts_rows, may_join_inherited: false };
    let silence = |wait: Wait| {
        let timeout = if wait == Wait::Idle { pace.idle_timeout } else { plan.ttl_of(id) };
        timeout.map(|timeout| Silence::new(timeout, wait.tables(), space))
    };
    let dedupes_events = pace.dedupes_events();
    let arguments = if dedupes_events { 0 } else { calls.iter().map(argument_count).sum() };
    let sides = [dedupes_events.then_some(REPEATS), pace.events.is_some().then_some(EVENTS)];
    let operator = Box::new(KeyedWindows {
        counts_rows,
        dedupes_events,
        may_correct: pace.may_correct(),
        gives_early,
        gives_late_per_batch: rule.is_none()
            || plan.results_of(id).is_some() && plan.output.has_late_rows_per_batch,
        closes_per_batch: rule.is_some() && source.emit == Emit::PerBatch,
        notes_changes: gives_early || rule.is_none() || shape.lateness > Duration::ZERO,
        outlet: Outlet::new(plan, id),
        hold: None,
        slots: PagedSlots::new(space),
        groups: Groups::new(&calls, intake, space),
        repeats: pace.dedupe(plan).map(|dedupe| Repeats::new(dedupe, arguments, space)),
        silences: Wait::ALL.map(silence),
        totals: Totals::default(),
        listed: Listed::new(space),
        turn: Turn::new(),
        walk: None,
        restating: None,
        entered: Vec::new(),
        takes_back: false,
        epoch: 1,
        resident: StateSize::default(),
        disuse: Disuse::default(),
        is_paging_out: false,
        sorted: None,
        last_key: Vec::new(),
        space: space.clone(),
        later_stages: plan.filled_results().map(|(_, stages)| stages).unwrap_or_default(),
        events: pace.events,
        keys,
        calls,
        time,
        stages,
        shape,
        rule,
    });
    Built::Watching(pace.source, sides, operator)
}

impl KeyedWindows {
    /// The key's slot, which must then be [put away](Self::put_away), and how to leave it as it was.
    #[inline(always)]
    fn open(&mut self, key: Key) -> Option<(usize, Then)> {
        let Some(slot) = self.slots.find(key) else {
            return Some((self.slots.page_in(&mut self.groups, key.bytes)?, Then::PageOut));
        };
        self.take_out(slot);
        Some((slot, Then::Stay))
    }

    /// Call before a resident key changes.
    #[inline(always)]
    fn take_out(&mut self, slot: usize) {
        self.slots.before_change(&self.groups, slot);
        self.resident -= self.slots[slot].value.size();
    }

    #[inline(always)]
    fn put_away(&mut self, slot: usize, then: Then) {
        match then {
            Then::Stay => self.resident = self.resident + self.slots[slot].value.size(),
            Then::PageOut => self.slots.page_out_one(&mut self.groups, slot),
            Then::Forget => {
                self.slots.remove(slot).value.discard(&mut self.groups);
                self.totals.keys = self.totals.keys.saturating_sub(1);
            }
        }
    }

    /// Without the groups.
    fn slot_bytes(&self) -> u64 {
        self.resident.bytes + self.slots.resident_bytes() as u64
    }

    fn resident_bytes(&self) -> u64 {
        self.slot_bytes() + self.groups.resident_bytes()
    }
}

impl Operator for KeyedWindows {
    /// The calls' arguments, the values of `dedupe`, and then the columns that place a row.
    fn prepare(
        &self,
        side: usize,
        chunk: &Chunk,
        work: &mut Preparing,
    ) -> Result<Prepared, TooLarge> {
        if let Some(events) = self.events.as_ref().filter(|_| side == EVENTS) {
            // An event that gives it no row is not rejected for its key.
            let (keys, _) = work.tentatively(|work| work.keys(&events.keys, chunk));
            let (keys, times) = (keys?, chunk.column(events.time));
            let columns = vec![Arc::clone(&times), Arc::clone(&times), times];
            return Ok(Prepared { chunk: chunk.with_columns(columns), keys });
        }
        if let Some(repeats) = self.repeats.as_ref().filter(|_| side == REPEATS) {
            let (values, _) = work.tentatively(|work| work.columns(&repeats.values, chunk));
            return Ok((&chunk.with_columns(values?)).into());
        }
        let keys = work.keys(&self.keys, chunk)?;
        let mut columns = evaluate_arguments(&self.calls, chunk, work)?;
        if let Some(repeats) = self.repeats.as_ref().filter(|_| !self.dedupes_events) {
            columns.extend(work.columns(&repeats.values, chunk)?);
        }
        columns.extend(self.shape.placing.prepare(self.time, (chunk, &keys), work)?);
        Ok(Prepared { chunk: chunk.with_columns(columns), keys })
    }

    fn apply(
        &mut self,
        side: usize,
        input: &Prepared,
        rows: Range<usize>,
        context: &mut Context,
    ) -> usize {
        if let Some(repeats) = self.repeats.as_mut().filter(|_| side == REPEATS) {
            // Only the last of these events can have rows that are yet to come.
            repeats.has_seen(&input.chunk, rows.end - 1);
            return rows.end;
        }
        self.take_rows(side, input, rows, context)
    }

    fn expire(&mut self, _: &mut Context) -> Flow {
        self.repeats.iter_mut().for_each(Repeats::begin_round);
        self.sorted = None;
        Flow::Done
    }

    fn resume(&mut self, context: &mut Context) -> Flow {
        self.serve_silent(context)
    }

    fn alarm(&self) -> Option<ClockTime> {
        self.next_alarm()
    }

    fn hold_keys(&mut self, hold: KeyHold) {
        self.hold = Some(hold);
    }

    fn note_outage(&mut self, until: Option<ClockTime>) {
        self.silences[Wait::Idle as usize].iter_mut().for_each(|it| it.note_outage(until));
    }

    /// Only a drain moves the query's watermark.
    fn next_timer(&self, _: Watermark) -> Option<Timestamp> {
        (self.totals.keys > 0).then_some(Window::ALL_TIME.end)
    }

    fn on_timer(&mut self, context: &mut Context) -> Flow {
        self.drain(context)
    }

    fn on_batch_end(&mut self, context: &mut Context) -> Flow {
        match self.restating {
            Some(_) => self.go_on_restating(context),
            None => self.serve_listed(context),
        }
    }

    fn restate(&mut self, early_until: Timestamp) {
        self.begin_restating(early_until);
    }

    fn table(&mut self, page: &mut TablePage, renderer: &Renderer, _: Watermark, scope: &Scope) {
        self.fill(page, renderer, scope);
    }

    fn view_keys(&self, key: Option<&[Value]>) -> Option<KeysView> {
        Some(self.view(key))
    }

    fn holds_too_much(&mut self) -> bool {
        let bytes = self.slot_bytes();
        self.groups.is_too_much_with(bytes)
    }

    fn page_out_some(&mut self, budget: &mut isize) -> Flow {
        self.list_by_key();
        while self.resident_bytes() > PAGED_AT_ONCE_BYTES
            && let Some(slot) = self.slots.next_to_page_out()
        {
            let size = self.slots[slot].value.size();
            self.resident -= size;
            self.slots.page_out_one(&mut self.groups, slot);
            *budget -= 8 + rows_worth(size.bytes as usize);
            if *budget <= 0 {
                return Flow::Paused;
            }
        }
        self.page_out();
        Flow::Done
    }

    fn page_out(&mut self) {
        self.list_by_key();
        self.slots.page_out(&mut self.groups);
        self.resident = StateSize::default();
        // The claim learns that the memory is free.
        self.holds_too_much();
    }

    fn size(&self) -> StateSize {
        let keys = StateSize { rows: self.resident.rows, bytes: self.slot_bytes() };
        let queues = self.silences.iter().flatten().map(Silence::size);
        let others = queues.chain(self.repeats.as_ref().map(Repeats::size)).sum();
        keys + self.slots.paged_size() + self.groups.size() + others
    }

    fn save(&mut self, tables: &mut OwnSaver) {
        let bytes = self.resident_bytes();
        self.is_paging_out |= self.disuse.is_mostly_unchanged(bytes, self.totals.arrivals);
        tables.table(TOTALS).put(&self.totals);
        self.list_by_key();
        self.listed.keys.save(LISTED, tables);
        self.slots.begin_save(tables);
        self.groups.save_outlying(tables);
        self.repeats.iter_mut().for_each(|repeats| repeats.save(tables));
        self.silences.iter_mut().flatten().for_each(|silence| silence.save(tables));
    }

    fn go_on_saving(&mut self, tables: &mut OwnSaver, budget: &mut isize) -> Flow {
        let soon = |state: &KeyState| {
            state.panes.iter().take(2).for_each(|pane| self.groups.prefetch(&[pane.group]));
        };
        self.slots.go_on_saving(&self.groups, tables, budget, soon)
    }

    fn tidy(&mut self, budget: &mut isize) -> Flow {
        self.is_paging_out = self.is_paging_out && self.page_out_some(budget) == Flow::Paused;
        if self.is_paging_out { Flow::Paused } else { Flow::Done }
    }

    fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.table(TOTALS, |reader| reader.take().map(|totals| self.totals = totals))?;
        self.disuse = Disuse::since(self.totals.arrivals);
        self.listed.keys.load(LISTED, tables)?;
        self.slots.load(&mut self.groups, tables)?;
        self.groups.load_outlying(tables)?;
        self.resident = self.slots.in_use().into_iter().map(|it| self.slots[it].value.size()).sum();
        self.repeats.iter_mut().try_for_each(|repeats| repeats.load(tables))?;
        self.silences.iter_mut().flatten().try_for_each(|silence| silence.load(tables))
    }
}
