//! Aggregates rows by window and key, and decides when each window fires.

mod batch_end;
mod calm;
mod corrections;
mod firing;
mod index;
mod late;
mod pages;
mod placing;
mod reader;
mod rows;
mod shedding;
mod touched;

use std::ops::Range;

use smallvec::SmallVec;

use self::batch_end::{BatchEnd, Watch};
pub use self::corrections::Corrections;
use self::firing::{Firing, Job};
use self::pages::Pages;
pub use self::placing::Placing;
use self::reader::Reader;
use self::rows::WindowRows;
pub use self::rows::group_row;
use self::shedding::{Shedding, has_no_rows};
use self::touched::{Dealt, Keys, Touched};
use super::held::HeldRows;
use super::residence::{Disuse, PAGED_AT_ONCE_BYTES};
use super::{Context, Flow, Goes, Operator, Prepared, Preparing, TooLarge};
use crate::engine::aggregate::{GroupId, GroupedRows, Groups, Intake, evaluate_arguments};
use crate::engine::chunk::{Change, Chunk};
use crate::engine::codec::Unreadable;
use crate::engine::keying::{identity, spelling};
use crate::engine::keys::Key;
use crate::engine::render::Renderer;
use crate::engine::round::{Lateness, Outcome};
use crate::engine::stages::{can_drop_rows, has_rank};
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::engine::watermark::earliest;
use crate::engine::window::{
    Layout, Merges, Panes, ROWS_PER_PREFETCH, Running, Sessions, Tumbling, WindowStore,
};
use crate::engine::{Due, Kind, StateSize, TablePage, Window};
use crate::expr::{Expr, Scope};
use crate::paged::Space;
use crate::plan::{
    Aggregate, AggregateCall, AggregateFunction, Grouping, OutputMode, Plan, StepId,
};
use crate::time::{Duration, Timestamp, Watermark};

/// The count of rows taken.
pub const ARRIVALS: TableName = TableName { name: "rows taken", version: 1 };
/// [`Intake::may_join_inherited`]
pub const SKETCHES: TableName = TableName { name: "sketches", version: 1 };

/// [`Watch::upkeep`]
const UPKEEP: TableName = TableName { name: "index upkeep", version: 1 };

struct Aggregation<S> {
    keys: Vec<Expr>,
    calls: Vec<AggregateCall>,
    time: Option<usize>,
    placing: Placing,
    lateness: Duration,
    mode: OutputMode,
    is_total: bool,
    /// Whether a window gives rows at other times than when it closes.
    fires_again: bool,
    /// Its reader takes each change at the event that causes it, not at the end of the micro-batch.
    is_prompt: bool,
    intake: Intake,
    store: S,
    groups: Groups,
    firing: Firing,
    arrivals: u64,
    disuse: Disuse,
    is_paging_out: bool,
    pages: Pages,
    watch: Watch,
    /// Rows that have their group, and are not yet added to it.
    entered: Vec<(u32, GroupId)>,
    merges: Merges,
    /// The last window that the timer under way has fired.
    closed: Option<Window>,
    /// What [`Self::wants_keys`] says.
    notes_keys: bool,
    touched: Touched,
    has_late_rows_per_batch: bool,
    /// The keys whose `late` rows wait for the end of the micro-batch.
    late: Option<Dealt>,
    corrections: Corrections,
    batch_end: BatchEnd,
    has_counted: bool,
    /// If its store can drop a group.
    shedding: Option<Shedding>,
    space: Space,
}

pub fn build(step: Aggregate, plan: &Plan, id: StepId, space: &Space) -> Box<dyn Operator> {
    let (placing, place, ttl) = (Placing::new(&step), (plan, id), plan.ttl_of(id));
    match &placing {
        Placing::AllTime if step.reads_changes || ttl.is_some() => {
            let new = Aggregation::new(step, place, placing, Running::new(space), space);
            Box::new(Aggregation { shedding: Some(Shedding::new(ttl, space)), ..new })
        }
        Placing::Sessions(_) => {
            Box::new(Aggregation::new(step, place, placing, Sessions::new(space), space))
        }
        Placing::Panes(finder) if !matches!(finder.layout, Layout::Tumbling { .. }) => {
            let store =
                Panes::new(finder.layout.clone(), &step.calls, may_retract(&step, &placing), space);
            Box::new(Aggregation::new(step, place, placing, store, space))
        }
        _ => Box::new(Aggregation::new(step, place, placing, Tumbling::new(space), space)),
    }
}

/// Overlapping windows of a call that keeps each value are far cheaper made by adding and subtracting
/// panes than by merging them all. So its rows are taken as if they could change, unless that would show.
fn may_retract(step: &Aggregate, placing: &Placing) -> bool {
    // The groups are kept as they were before a replacement added calls.
    let calls = || step.calls.iter().filter(|call| !call.is_added);
    let overlaps =
        matches!(placing, Placing::Panes(it) if !matches!(it.layout, Layout::Tumbling { .. }));
    let gains = overlaps && calls().any(AggregateCall::keeps_each_value);
    step.reads_changes || (gains && !calls().any(AggregateCall::would_show_retraction))
}

pub fn save_intake(intake: Intake, tables: &mut OwnSaver) {
    tables.table(SKETCHES).put(&intake.may_join_inherited);
}

pub fn load_intake(intake: &mut Intake, tables: &mut Loader) -> Result<(), Unreadable> {
    tables.table(SKETCHES, |reader| reader.take().map(|it| intake.may_join_inherited = it))
}

impl<S: WindowStore> Aggregation<S> {
    fn new(
        step: Aggregate,
        (plan, id): (&Plan, StepId),
        placing: Placing,
        store: S,
        space: &Space,
    ) -> Self {
        let results = plan.results_of(id);
        let mode = match (results, &step.grouping) {
            (Some(results), _) => results.mode,
            (None, Grouping::Running) => OutputMode::Update,
            (None, _) if plan.shows_early_rows_of(id) => OutputMode::Update,
            (None, _) => OutputMode::Append,
        };
        let fires_again = mode == OutputMode::Update
            || (mode == OutputMode::Append && step.allowed_lateness > Duration::ZERO);
        let can_take_back = matches!(placing, Placing::Sessions(_))
            || step.reads_changes
            || results.is_none()
            || can_drop_rows(&step.stages)
            || has_rank(&step.stages);
        let held = (fires_again && can_take_back).then(|| HeldRows::new(space));
        let is_prompt = step.grouping == Grouping::Running && plan.has_untimed_alert();
        let reader = Reader::new(results, held, plan.forgets_rows() || is_prompt);
        let firing = Firing::new(&step, reader, results, space);
        let intake =
            Intake { may_retract: may_retract(&step, &placing), may_join_inherited: false };
        let Aggregate { keys, mut calls, time, is_total, reads_changes, .. } = step;
        if reads_changes {
            // It tells when all of a group's rows have been taken back.
            calls.push(AggregateCall::new(AggregateFunction::Count, Vec::new()));
        }
        let mut new = Self {
            groups: Groups::new(&calls, intake, space),
            firing,
            lateness: step.allowed_lateness,
            keys,
            calls,
            time,
            placing,
            mode,
            is_total,
            fires_again,
            is_prompt,
            intake,
            store,
            arrivals: 0,
            disuse: Disuse::default(),
            is_paging_out: false,
            pages: Pages::new(plan.filled_results().map(|(_, stages)| stages), space),
            watch: Watch::default(),
            entered: Vec::new(),
            merges: Merges::default(),
            closed: None,
            notes_keys: false,
            touched: Touched::new(space),
            has_late_rows_per_batch: results.is_some_and(|it| it.has_late_rows_per_batch),
            late: None,
            corrections: Corrections::default(),
            batch_end: BatchEnd::Done,
            has_counted: false,
            shedding: None,
            space: space.clone(),
        };
        new.notes_keys = new.wants_keys();
        new
    }

    /// In `complete` mode no window closes.
    #[inline]
    fn heeded(&self, watermark: Watermark) -> Watermark {
        if self.mode == OutputMode::Complete { Watermark::Unknown } else { watermark }
    }

    fn add_entered(&mut self, input: &Prepared, takes_back: bool, context: &Context) {
        let Prepared { chunk, keys } = input;
        let times = chunk.columns.get(Placing::columns_of(chunk).time).map(AsRef::as_ref);
        let grouped =
            GroupedRows { rows: &self.entered, times, arrivals: self.arrivals, takes_back };
        self.groups.update(&chunk.columns, &grouped);
        if let Some(shedding) = &mut self.shedding {
            shedding.note((&self.entered, takes_back), (keys, &self.groups), context);
        }
        self.arrivals = self.arrivals.wrapping_add(self.entered.len() as u64);
        self.has_counted |= !self.entered.is_empty();
        self.entered.clear();
    }

    /// Sees to what is due at once when a row has entered `span`.
    fn announce(&mut self, key: Key, span: Window, watermark: Watermark, is_half_done: bool) {
        for merged in 0..self.merges.windows.len() {
            let window = self.merges.windows[merged];
            let held = self
                .store
                .member(&mut self.groups, span, key.bytes)
                .map(|it| self.store.key(span, it));
            let key = spelling(held.unwrap_or(key.bytes));
            // Another key's session may move up into the place that this one leaves.
            if self.firing.retract(window, key) && self.firing.has_rank {
                if watermark.has_reached(window.end) {
                    self.fire_late(window, None);
                } else {
                    self.touched.note(window, None);
                }
            }
        }
        if self.lateness > Duration::ZERO && watermark.has_reached(span.end) && !is_half_done {
            let held = self.placing.windows(span, watermark - self.lateness);
            let closed = held.take_while(|held| watermark.has_reached(held.end));
            for window in SmallVec::<[Window; 4]>::from_iter(closed) {
                if !self.corrections.repeats(window, key.bytes) {
                    self.fire_late(window, Some(key.bytes));
                }
            }
        }
        if !self.is_prompt && self.notes_keys {
            self.touched.note(span, Some(key));
        } else if self.is_prompt && !is_half_done {
            let keys = Keys::of([key.bytes]);
            self.firing.push(Job::fire(Kind::Early, Window::ALL_TIME, Some(keys)));
        }
    }

    /// Whether the row takes back what the next one gives again, in the same group.
    fn is_half_of_update(&mut self, input: &Prepared, row: usize, span: Window) -> bool {
        let changes = input.chunk.rows.changes.get(row..row + 2);
        changes == Some(&[Change::UpdateBefore, Change::UpdateAfter])
            && identity(input.keys.bytes(row)) == identity(input.keys.bytes(row + 1))
            && self.placing.place(&input.chunk, row + 1) == Some(span)
    }

    /// Makes the one group of a total that took no row: its counts are 0 and the rest NULL.
    #[cold]
    fn add_empty_total(&mut self) {
        self.arrivals = 1;
        let (key, span) = (Key::new(&[]), Window { start: Timestamp::MIN, end: Timestamp::MAX });
        self.store.enter(&mut self.groups, key, span, Watermark::Unknown, &mut self.merges);
    }

    fn resident_bytes(&self) -> u64 {
        self.store.resident_size().bytes + self.groups.resident_bytes()
    }

    fn windows_after(&self, watermark: Watermark) -> impl Iterator<Item = Window> {
        let first = self.store.next_window(Window::bound(watermark));
        std::iter::successors(first, |window| self.store.next_window(*window))
    }

    fn first_end(&self, watermark: Watermark) -> Option<Timestamp> {
        let window = self.store.next_window(Window::bound(watermark))?;
        (self.mode != OutputMode::Complete).then_some(window.end)
    }
}

impl<S: WindowStore> Operator for Aggregation<S> {
    /// The calls' arguments, and then the columns that place a row.
    fn prepare(&self, _: usize, chunk: &Chunk, work: &mut Preparing) -> Result<Prepared, TooLarge> {
        let keys = work.keys(&self.keys, chunk)?;
        let mut columns = evaluate_arguments(&self.calls, chunk, work)?;
        columns.extend(self.placing.prepare(self.time, (chunk, &keys), work)?);
        Ok(Prepared { chunk: chunk.with_columns(columns), keys })
    }

    fn apply(
        &mut self,
        _: usize,
        input: &Prepared,
        rows: Range<usize>,
        context: &mut Context,
    ) -> usize {
        let Prepared { chunk, keys } = input;
        let takes_back = chunk.rows.changes[rows.start].takes_back();
        self.touched.make_room();
        let calm_until = self.heeded(context.calm_until);
        // Corrections follow the first row, however many come together.
        let rows = if self.corrections.is_empty() { rows } else { rows.start..rows.start + 1 };
        // A group that has expired may be asked for a row that it no longer has.
        let may_lack = takes_back && self.firing.follows_expiry() && self.shedding.is_some();
        let rows = if may_lack { rows.start..rows.start + 1 } else { rows };
        let rest = self.enter_calm(input, rows.clone(), context)..rows.end;
        let mut end = rest.start;
        for row in rest {
            if self.intake.may_retract && chunk.rows.changes[row].takes_back() != takes_back {
                break;
            } else if row % ROWS_PER_PREFETCH == 0 {
                self.store.prefetch(keys, row..chunk.len().min(row + ROWS_PER_PREFETCH));
            }
            end = row + 1;
            let Some(own) = self.placing.place(chunk, row) else { continue };
            let (moment, key, is_near) =
                (chunk.moment(row), keys.get(row), calm_until.has_reached(own.end));
            // No watermark of these rows reaches a span that is not near.
            let watermark = if is_near { context.watermark_at(moment) } else { Watermark::Unknown };
            let gone = watermark - self.lateness;
            let entered = self.store.enter(&mut self.groups, key, own, gone, &mut self.merges);
            let Some((span, group)) = entered else {
                context.fates.note(moment, Outcome::Late(Lateness::Closed));
                continue;
            };
            context.fates.note(moment, Outcome::Counted);
            if may_lack && has_no_rows(&self.groups, group) {
                self.shedding.iter_mut().for_each(|it| it.note_empty(identity(key.bytes)));
                continue;
            } else if !self.merges.groups.is_empty() {
                self.add_entered(input, takes_back, context);
                self.merges.groups.drain(..).for_each(|other| self.groups.absorb(group, other));
            }
            self.entered.push((row as u32, group));
            if self.fires_again || self.notes_keys {
                let is_half_done = takes_back && self.is_half_of_update(input, row, own);
                self.announce(key, span, context.watermark_at(moment), is_half_done);
            }
            self.merges.windows.clear();
            if is_near || (self.fires_again && !self.firing.is_idle()) {
                break;
            }
        }
        self.add_entered(input, takes_back, context);
        end
    }

    fn expire(&mut self, context: &mut Context) -> Flow {
        self.drop_expired(context)
    }

    fn resume(&mut self, context: &mut Context) -> Flow {
        self.finish_firing(context)
    }

    fn next_timer(&self, watermark: Watermark) -> Option<Timestamp> {
        self.deadline(watermark).or((self.is_total && self.arrivals == 0).then_some(Timestamp::MAX))
    }

    fn on_timer(&mut self, context: &mut Context) -> Flow {
        let (watermark, gone) = (context.risen(), context.risen() - self.lateness);
        if self.is_total && self.arrivals == 0 {
            self.add_empty_total();
        }
        while self.give_late(gone, context) == Flow::Done {
            if self.closed.is_none()
                && self.lateness == Duration::ZERO
                && !(self.fires_again || self.notes_keys)
                && self.firing.close_small(&mut self.store, &mut self.groups, context)
                    == Flow::Paused
            {
                break;
            }
            let last = self.closed.unwrap_or(Window::bound(context.watermark_at(context.moment)));
            let next = self.store.next_window(last).filter(|it| watermark.has_reached(it.end));
            // Expiring along the way keeps each window's cost to what it holds.
            let passed =
                next.map_or(gone, |it| gone.min(Watermark::At(it.end - Duration::MILLISECOND)));
            if self.store.expire(&mut self.groups, passed, context.budget) == Flow::Paused {
                break;
            }
            self.closed = next;
            let Some(window) = next else {
                return self.firing.forget(gone, context);
            };
            let is_final = gone.has_reached(window.end);
            self.firing.push(Job::Fire { kind: Kind::OnTime, window, is_final, keys: None });
        }
        Flow::Paused
    }

    fn on_batch_end(&mut self, context: &mut Context) -> Flow {
        let is_told = self.give_late(Watermark::End, context) == Flow::Done
            && self.end_batch(context) == Flow::Done;
        if is_told { self.drop_emptied(context) } else { Flow::Paused }
    }

    /// The table shows a window until it is gone, so that moment counts too.
    fn deadline(&self, watermark: Watermark) -> Option<Timestamp> {
        let has_lateness = self.lateness > Duration::ZERO;
        let gone_at =
            has_lateness.then(|| Some(self.first_end(watermark - self.lateness)? + self.lateness));
        earliest(self.first_end(watermark), gone_at.flatten())
    }

    fn due(&self, watermark: Watermark) -> Option<Due> {
        let window = self.store.next_window(Window::bound(watermark))?.shown()?;
        (self.mode != OutputMode::Complete).then(|| window.into())
    }

    fn earliest_start(&self, watermark: Watermark) -> Option<Timestamp> {
        self.windows_after(self.heeded(watermark) - self.lateness).map(|window| window.start).min()
    }

    fn table(
        &mut self,
        page: &mut TablePage,
        renderer: &Renderer,
        watermark: Watermark,
        scope: &Scope,
    ) {
        let held = self.store.next_window(Window::bound(self.heeded(watermark) - self.lateness));
        let mut upcoming = page.from.window.or(held);
        while let Some(window) = upcoming.filter(|_| page.may_go_on()) {
            let (store, groups, counts_rows) =
                (&mut self.store, &mut self.groups, self.firing.counts_rows);
            let rows = &mut WindowRows { store, groups, window, counts_rows };
            if self.pages.fill(page, rows, &mut self.firing, (renderer, scope)) {
                self.watch(None);
            } else if page.has_given_up() {
                self.watch(Some(window));
            }
            upcoming = self.store.next_window(window);
        }
    }

    fn restate(&mut self, early_until: Timestamp) {
        self.batch_end = BatchEnd::Restating { after: None, early_until };
    }

    fn forget_given(&mut self) {
        self.firing.forget_given();
    }

    fn holds_too_much(&mut self) -> bool {
        self.groups.is_too_much_with(self.store.resident_size().bytes)
    }

    fn page_out_some(&mut self, budget: &mut isize) -> Flow {
        // A sweep that was under way has passed over some.
        let mut before = u64::MAX;
        while (PAGED_AT_ONCE_BYTES..before).contains(&self.resident_bytes()) {
            before = self.resident_bytes();
            if self.store.page_out_some(&mut self.groups, budget) == Flow::Paused {
                return Flow::Paused;
            }
        }
        self.page_out();
        Flow::Done
    }

    fn page_out(&mut self) {
        self.store.page_out(&mut self.groups);
        self.holds_too_much();
    }

    fn drop_groups(&mut self, goes: Goes) -> bool {
        let has_dropped = self.store.drop_keys(&mut self.groups, goes, &self.space);
        self.groups.copy_outlying(&self.space);
        self.firing.forget_rows(goes, &self.space);
        has_dropped
    }

    fn size(&self) -> StateSize {
        let groups = self.store.resident_size() + self.store.paged_size() + self.groups.size();
        let expiry = self.shedding.as_ref().map(|it| it.expiry.size()).unwrap_or_default();
        groups + expiry + StateSize { rows: 0, ..self.firing.size() }
    }

    fn save(&mut self, tables: &mut OwnSaver) {
        self.is_paging_out |= self.disuse.is_mostly_unchanged(self.resident_bytes(), self.arrivals);
        save_intake(self.intake, tables);
        tables.table(ARRIVALS).put(&self.arrivals);
        self.store.begin_save(&mut self.groups, tables);
        self.groups.save_outlying(tables);
        self.firing.save(tables);
        self.corrections.save(tables);
        self.shedding.iter_mut().for_each(|shedding| shedding.expiry.save(tables));
        if self.firing.index.is_some() {
            tables.table(UPKEEP).put(&self.watch.upkeep);
        }
    }

    fn go_on_saving(&mut self, tables: &mut OwnSaver, budget: &mut isize) -> Flow {
        self.store.go_on_saving(&self.groups, tables, budget)
    }

    fn tidy(&mut self, budget: &mut isize) -> Flow {
        if self.is_paging_out {
            self.is_paging_out = self.store.page_out_some(&mut self.groups, budget) == Flow::Paused;
            // The claim learns that the memory is free.
            self.holds_too_much();
        }
        if self.is_paging_out { Flow::Paused } else { Flow::Done }
    }

    fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        load_intake(&mut self.intake, tables)?;
        self.groups = Groups::new(&self.calls, self.intake, &self.space);
        tables.table(ARRIVALS, |reader| reader.take().map(|it| self.arrivals = it))?;
        self.disuse = Disuse::since(self.arrivals);
        self.store.load(&mut self.groups, tables)?;
        self.groups.load_outlying(tables)?;
        self.corrections.load(tables)?;
        self.shedding.iter_mut().try_for_each(|shedding| shedding.expiry.load(tables))?;
        if self.firing.index.is_some() {
            tables.table(UPKEEP, |reader| reader.take().map(|it| self.watch.upkeep = it))?;
        }
        self.notes_keys = self.wants_keys();
        self.firing.load(tables)
    }
}
