//! Alerts on rows that cannot be put in order first: those that change, and those with no time.
//!
//! A row goes to its key at once. The key is *settled* at the end of the micro-batch and at its
//! timer, and so never between the two halves of an update.

use std::ops::Range;

use super::board::Board;
use super::causes::Causes;
use super::watch::Announce;
use crate::engine::chunk::Chunk;
use crate::engine::codec::Unreadable;
use crate::engine::keying::identity;
use crate::engine::keys::Key;
use crate::engine::operator::expiry::Expiry;
use crate::engine::operator::sequence::{Keeper, Partitions};
use crate::engine::operator::sorter::Sorter;
use crate::engine::operator::{
    Context, Flow, Operator, Prepared, Preparing, TooLarge, serve_alarms,
};
use crate::engine::render::Renderer;
use crate::engine::round::{Outcome, RoundEvents};
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::engine::{Due, StateSize, TablePage, Window};
use crate::expr::{Scope, Value};
use crate::paged::Space;
use crate::plan::{self, AlertRule, Plan, StepId};
use crate::time::{ClockTime, Duration, Timestamp, Watermark};

/// [`Tracking::latest`] and [`Tracking::audible_since`]
const TIMES: TableName = TableName { name: "alert times", version: 1 };

pub struct Seen<'a> {
    /// `None` if it has none of its own, and no watermark gives it one yet.
    pub time: Option<Timestamp>,
    /// The number of the event that caused it. Rows with the same cause and time are one change.
    pub cause: Option<u64>,
    /// `None` if the condition is NULL.
    pub is_wrong: Option<bool>,
    pub takes_back: bool,
    pub row: &'a [u8],
}

#[derive(Clone, Copy)]
pub struct Now {
    /// The watermark that readers have been given, and the latest time that it completes.
    pub shown: Option<Timestamp>,
    pub closed: Option<Timestamp>,
    /// The same after the rise under way. At a drain, both are the time of the latest row.
    pub risen: Option<Timestamp>,
    pub passed: Option<Timestamp>,
    /// The log's clock, unless this is a drain.
    pub clock: Option<Timestamp>,
    /// When the latest outage ended.
    pub audible_since: Timestamp,
}

pub enum Next {
    /// The key is to be settled once this time is complete, or by the clock if it goes by that.
    At(Timestamp),
    AtNextRow,
    /// It is as good as a new one.
    Forget,
}

/// What a key's rows mean for its alert. Keys are given by their identities.
pub trait Tracker: Keeper<State: Send> + Send {
    fn rule(&self) -> &AlertRule;

    /// Tells whether the key must now be settled at the end of the micro-batch.
    fn take(
        &mut self,
        key: (&[u8], &mut Self::State),
        seen: &Seen,
        now: Now,
        announce: Announce,
    ) -> bool;

    /// Its [next](Self::next) time must then lie ahead.
    fn settle(&mut self, key: (&[u8], &mut Self::State), now: Now, announce: Announce);

    fn next(&self, state: &Self::State, now: Now) -> Next;

    fn is_firing(state: &Self::State) -> bool;

    /// Drops what it holds of a key outside the key's state, or of all keys.
    fn discard(&mut self, _key: Option<&[u8]>, _: &mut Context) -> Flow {
        Flow::Done
    }

    fn size(&self) -> StateSize {
        StateSize::default()
    }

    fn save(&mut self, _: &mut OwnSaver) {}

    fn load(&mut self, _: &mut Loader) -> Result<(), Unreadable> {
        Ok(())
    }
}

pub struct Tracking<T: Tracker> {
    tracker: T,
    width: usize,
    time: Option<usize>,
    goes_by_clock: bool,
    causes: Causes,
    keys: Partitions<T>,
    /// The keys to settle at the end of the micro-batch, in the order that they came.
    listed: Sorter,
    board: Board,
    expiry: Expiry,
    /// The highest time of a row. A drain says nothing of the time after it.
    latest: Option<Timestamp>,
    /// `None` in an outage that has no end yet.
    audible_since: Option<ClockTime>,
}

impl<T: Tracker> Tracking<T> {
    pub fn new(tracker: T, step: &plan::Alert, (plan, id): (&Plan, StepId), space: &Space) -> Self {
        Self {
            tracker,
            width: step.width,
            time: step.time,
            goes_by_clock: step.timing.goes_by_clock,
            causes: Causes::new(step, plan),
            keys: Partitions::new(space),
            listed: Sorter::new(space),
            board: Board::new(step.width, space),
            expiry: Expiry::new(plan.ttl_of(id), space),
            latest: None,
            audible_since: Some(ClockTime(Timestamp::MIN)),
        }
    }

    fn now(&self, context: &Context) -> Now {
        let (rule, clock) = (self.tracker.rule(), context.times.clock.0);
        let known = |watermark: Watermark| watermark.timestamp().filter(|_| !self.goes_by_clock);
        let (shown, risen) = (known(context.watermark_at(context.moment)), known(context.risen()));
        let [closed, passed] = [shown, risen].map(|it| it.map(|it| rule.completed_by(it)));
        let audible_since = self.audible_since.map_or(clock, |since| since.0);
        let now = Now { shown, closed, risen, passed, clock: Some(clock), audible_since };
        if context.risen() != Watermark::End {
            return now;
        }
        let risen = self.latest.max(shown).or(Some(clock));
        Now { risen, passed: self.latest.max(closed).or(risen), clock: None, ..now }
    }

    /// Gives the watermark that its timer waits for.
    fn close(&mut self, slot: usize, now: Now) -> Option<Timestamp> {
        let (rule, state) = (self.tracker.rule(), &self.keys.slots[slot].value.state);
        let timer = match self.tracker.next(state, now) {
            // One that is due already would fire at the end of a round, wherever that falls.
            Next::At(time) => Some(time).max(now.closed.map(|it| it + Duration::MILLISECOND)),
            Next::AtNextRow => None,
            Next::Forget => {
                self.expiry.forget(identity(&self.keys.slots.remove(slot).key));
                return None;
            }
        };
        self.keys.close(slot, timer);
        timer.filter(|_| !self.goes_by_clock).map(|time| rule.complete_at(time))
    }

    /// A timer counts only if it is still the key's own.
    fn settle(&mut self, key: &[u8], timer: Option<Timestamp>, context: &mut Context) {
        let now = self.now(context);
        let Some(slot) = self.keys.open(&mut self.tracker, Key::new(key)) else { return };
        let held = &mut self.keys.slots[slot];
        if timer.is_some() && held.value.timer.take_if(|own| Some(*own) == timer).is_none() {
            return self.keys.close(slot, None);
        }
        let (key, state) = (&*held.key, &mut held.value.state);
        self.tracker.settle((identity(key), &mut *state), now, &mut |row, turn| {
            self.board.announce(key, row, turn, context);
        });
        match (context.risen(), T::is_firing(state)) {
            (Watermark::End, true) => self.keys.close(slot, None),
            (Watermark::End, false) => {
                self.expiry.forget(identity(&self.keys.slots.remove(slot).key));
            }
            _ => _ = self.close(slot, now),
        }
    }

    fn take_timer(&mut self, context: &mut Context) {
        let Some(timer) = self.keys.timers.pop() else { return };
        self.settle(timer.value(), Some(timer.time), context);
    }

    /// Gives a turn to one key after another, for as long as one is due.
    fn serve(
        &mut self,
        context: &mut Context,
        is_due: impl Fn(&Self) -> bool,
        turn: impl Fn(&mut Self, &mut Context),
    ) -> Flow {
        while is_due(self) {
            if context.must_pause() {
                return Flow::Paused;
            } else if self.holds_too_much() {
                self.keys.page_out(&mut self.tracker);
            }
            turn(self, context);
        }
        Flow::Done
    }
}

impl<T: Tracker> Operator for Tracking<T> {
    fn prepare(&self, _: usize, chunk: &Chunk, work: &mut Preparing) -> Result<Prepared, TooLarge> {
        super::prepare(self.tracker.rule(), self.width, chunk, work)
    }

    fn see_events(&mut self, events: Option<&RoundEvents>) {
        if self.time.is_none() {
            self.causes.begin_round(events);
        }
    }

    fn apply(
        &mut self,
        _: usize,
        Prepared { chunk, keys }: &Prepared,
        rows: Range<usize>,
        context: &mut Context,
    ) -> usize {
        let mut encoded = Vec::new();
        for row in rows.clone() {
            context.moment = chunk.moment(row);
            context.fates.note(context.moment, Outcome::Counted);
            let (now, rule) = (self.now(context), self.tracker.rule());
            let (cause, time) = match self.time {
                Some(column) => {
                    let Some(time) = chunk.instant(column, row) else { continue };
                    (None, Some(time.timestamp() + Duration::from_millis(rule.is_by_window.into())))
                }
                None => self.causes.of(context.moment, now),
            };
            self.latest = self.latest.max(time);
            let is_wrong = match chunk.value(self.width, row) {
                Value::Bool(is_wrong) => Some(is_wrong),
                _ => rule.when.is_none().then_some(false),
            };
            encoded.clear();
            chunk.values(row).take(self.width).for_each(|value| value.write_exact(&mut encoded));
            let takes_back = chunk.rows.changes[row].takes_back();
            let (seen, key) =
                (Seen { time, cause, is_wrong, takes_back, row: &encoded }, keys.get(row));
            let slot =
                self.keys.open(&mut self.tracker, key).unwrap_or_else(|| self.keys.slots.add(key));
            self.expiry.touch(identity(key.bytes), context);
            let held = &mut self.keys.slots[slot];
            let (key, state) = (&*held.key, &mut held.value.state);
            if self.tracker.take((identity(key), state), &seen, now, &mut |row, turn| {
                self.board.announce(key, row, turn, context);
            }) {
                self.listed.push(Timestamp::EPOCH.into(), &[], key);
            }
            let due = self.close(slot, now);
            if due.is_some_and(|due| context.comes_sooner(due)) || context.is_spent() {
                return row + 1;
            }
        }
        rows.end
    }

    fn expire(&mut self, context: &mut Context) -> Flow {
        let Self { tracker, keys, board, expiry, .. } = self;
        expiry.sweep(context, |key, context| {
            if let Some(slot) = keys.open(tracker, Key::new(key)) {
                board.remove(&keys.slots.remove(slot).key);
            }
            tracker.discard(Some(key), context)
        })
    }

    fn resume(&mut self, context: &mut Context) -> Flow {
        serve_alarms(self, context, |_, _| Flow::Done, Self::take_timer)
    }

    fn alarm(&self) -> Option<ClockTime> {
        let first = self.keys.timers.first().filter(|_| self.goes_by_clock)?;
        Some(ClockTime(first).max(self.audible_since?))
    }

    fn note_outage(&mut self, until: Option<ClockTime>) {
        self.audible_since = until;
    }

    fn next_timer(&self, watermark: Watermark) -> Option<Timestamp> {
        self.deadline(watermark).or((!self.keys.is_empty()).then_some(Window::ALL_TIME.end))
    }

    fn on_timer(&mut self, context: &mut Context) -> Flow {
        let (risen, is_over) = (context.risen(), context.risen() == Watermark::End);
        let is_due = |it: &Self| match is_over {
            true => it.keys.timers.first().is_some(),
            false => it.deadline(risen).is_some_and(|at| risen.has_reached(at)),
        };
        if (is_over && self.on_batch_end(context) == Flow::Paused)
            || self.serve(context, is_due, Self::take_timer) == Flow::Paused
        {
            return Flow::Paused;
        }
        if is_over { self.tracker.discard(None, context) } else { Flow::Done }
    }

    fn on_batch_end(&mut self, context: &mut Context) -> Flow {
        let turn = |it: &mut Self, context: &mut Context| {
            it.listed.pop().into_iter().for_each(|key| it.settle(key.value(), None, context));
        };
        self.serve(context, |it| it.listed.first().is_some(), turn)
    }

    fn due(&self, _: Watermark) -> Option<Due> {
        let first = self.keys.timers.first().filter(|_| !self.goes_by_clock)?;
        Some(Due { window: None, at: self.tracker.rule().complete_at(first) })
    }

    fn table(&mut self, page: &mut TablePage, renderer: &Renderer, _: Watermark, _: &Scope) {
        self.board.fill(page, renderer);
    }

    fn holds_too_much(&mut self) -> bool {
        self.keys.is_too_much(&self.tracker)
    }

    fn page_out_some(&mut self, budget: &mut isize) -> Flow {
        self.keys.page_out_some(&mut self.tracker, budget)
    }

    fn page_out(&mut self) {
        self.keys.page_out(&mut self.tracker);
        self.keys.timers.page_out();
    }

    fn size(&self) -> StateSize {
        self.keys.size() + self.tracker.size() + self.board.size + self.expiry.size()
    }

    fn save(&mut self, tables: &mut OwnSaver) {
        tables.table(TIMES).put(&(self.latest, self.audible_since));
        self.keys.save(&mut self.tracker, tables);
        self.tracker.save(tables);
        self.board.save(tables);
        self.expiry.save(tables);
    }

    fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.table(TIMES, |reader| {
            reader.take().map(|times| (self.latest, self.audible_since) = times)
        })?;
        self.keys.load(&mut self.tracker, tables)?;
        self.tracker.load(tables)?;
        self.board.load(tables).and_then(|()| self.expiry.load(tables))
    }
}
