//! Alerts where each key has its own time: that of its events, or the one that its windows bring.
//!
//! A silent key's time stands still, so `absent` and `idle_timeout` go by the log's clock.

use std::ops::Range;

use super::board::Board;
use super::holding::Holding;
use super::vigil::{Look, Shared, Vigil, Waiting};
use super::watch::Announce;
use crate::engine::chunk::Chunk;
use crate::engine::codec::Unreadable;
use crate::engine::key_time::Rule;
use crate::engine::keys::{Key, is_same};
use crate::engine::operator::sequence::Partitions;
use crate::engine::operator::silence::{Silence, SilenceTables};
use crate::engine::operator::sorter::Sorter;
use crate::engine::operator::{
    Context, Flow, KeyHold, Operator, Prepared, Preparing, TooLarge, serve_alarms,
};
use crate::engine::render::Renderer;
use crate::engine::round::{Lateness, Moment, Outcome};
use crate::engine::state::{Loader, OwnSaver};
use crate::engine::{KeyMark, StateSize, TablePage, Window};
use crate::expr::{Scope, Value};
use crate::paged::Space;
use crate::plan::{self, Emit, KeyPace, Plan};
use crate::time::{ClockTime, Duration, Timestamp, Watermark};

/// The kinds of silence: `idle_timeout`, `absent` and `state_ttl`.
const ABSENT: usize = 1;
const GONE: usize = 2;
const TABLES: [SilenceTables; 3] = [
    ["idle queue", "idle totals", "idle outage"],
    ["absent queue", "absent totals", "absent outage"],
    ["ttl queue", "ttl totals", "ttl outage"],
];
/// The rows of windows come a little unevenly, which is no absence.
const WINDOW_JITTER: Duration = Duration::from_seconds(60);

pub struct KeyedAlert {
    rule: Shared,
    width: usize,
    time: usize,
    /// `None` if its rows bring their keys' marks.
    pace: Option<Rule>,
    closes_per_batch: bool,
    /// How long its rows can be revised. It takes them for good after that, and looks ahead meanwhile.
    lateness: Duration,
    keys: Partitions<Shared>,
    /// Those that have a turn at the end of the micro-batch.
    listed: Sorter,
    board: Board,
    silences: [Option<Silence>; 3],
    /// The open key whose rows are being taken, when, and how it is then looked ahead of.
    job: Option<(usize, Moment, Option<Look>)>,
    holding: Holding,
    space: Space,
}

impl KeyedAlert {
    pub fn new(
        (step, time): (plan::Alert, usize),
        pace: &KeyPace,
        plan: &Plan,
        space: &Space,
    ) -> Self {
        let plan::Alert { input, width, rule, .. } = step;
        let jitter =
            if rule.is_by_window { rule.fires_after.min(WINDOW_JITTER) } else { Duration::ZERO };
        let absent = rule.when.is_none().then(|| rule.fires_after + jitter);
        let timeouts = [pace.idle_timeout, absent, plan.state_ttl];
        let source = &plan.sources[pace.source].watermark;
        Self {
            pace: pace.delay.map(|delay| Rule::new(delay, source, Duration::ZERO)),
            closes_per_batch: pace.delay.is_some() && source.emit == Emit::PerBatch,
            lateness: plan.patience(input),
            keys: Partitions::new(space),
            listed: Sorter::new(space),
            board: Board::new(width, space),
            silences: std::array::from_fn(|at| {
                Some(Silence::new(timeouts[at]?, TABLES[at], space))
            }),
            rule: Shared(rule),
            job: None,
            holding: Holding::new(space),
            space: space.clone(),
            width,
            time,
        }
    }

    fn take(&mut self, Prepared { chunk, keys }: &Prepared, row: usize, context: &mut Context) {
        let Some(time) = chunk.instant(self.time, row) else { return };
        let time = if self.rule.0.is_by_window { time + Duration::MILLISECOND } else { time };
        let (key, moment, now) = (keys.get(row), chunk.moment(row), context.times.clock);
        let slot = self.keys.open(&mut self.rule, key).unwrap_or_else(|| self.keys.slots.add(key));
        let due = self.rule.0.complete_at(time.timestamp());
        let is_late = self.is_late(slot, (time.timestamp(), moment), context);
        if (self.closes_per_batch || self.lateness > Duration::ZERO) && self.holding.hold.is_none()
        {
            self.list(slot);
        }
        let vigil = &mut self.keys.slots[slot].value.state;
        let waiting = match chunk.value(self.width, row) {
            Value::Bool(is_wrong) => Some(is_wrong),
            _ => self.rule.0.when.is_none().then_some(false),
        };
        let waiting = waiting.map(|is_wrong| {
            let mut encoded = Vec::new();
            chunk.values(row).take(self.width).for_each(|value| value.write_exact(&mut encoded));
            Waiting {
                time: time.timestamp(),
                nanos: time.nanos(),
                is_well: !is_wrong,
                row: encoded,
            }
        });
        if chunk.rows.changes[row].takes_back() {
            waiting.iter().for_each(|waiting| vigil.take_back(waiting));
            return self.keys.close(slot, None);
        }
        context.fates.note_key_watermark(moment, vigil.time.mark_at(time.timestamp()).shown().0);
        let is_history = context.times.is_backfill
            && vigil.time.stretches.first().is_some_and(|first| due <= first.since);
        if is_history || is_late {
            context.fates.note(moment, Outcome::Late(Lateness::OutOfOrder));
        } else {
            context.fates.note(moment, Outcome::Counted);
            waiting.into_iter().for_each(|waiting| vigil.put(waiting));
        }
        let mark = chunk.rows.marks.get(row).copied().unwrap_or(KeyMark::NONE);
        match &self.pace {
            Some(_) if context.times.is_backfill => {}
            Some(rule) => vigil.time.observe(time.timestamp(), now.0, vigil.earliest(), rule),
            // A drain says nothing of the time after a key's last row.
            None if context.times.last() == Watermark::End => {}
            None => {
                vigil.time.follow(KeyMark { watermark: mark.watermark - self.lateness, ..mark })
            }
        }
        if self.holding.hold.is_none() && !self.closes_per_batch {
            vigil.close(self.pace.is_some(), None);
        }
        if vigil.heard.is_none() || !(mark.is_idle || context.times.is_backfill) {
            vigil.heard = Some(now);
            for (silence, is_queued) in self.silences.iter_mut().zip(&mut vigil.is_queued) {
                let silence = silence.as_mut().filter(|_| !std::mem::replace(is_queued, true));
                silence.into_iter().for_each(|silence| silence.push(key.bytes, now));
            }
        }
        // One look does for a run of such rows.
        let is_followed = chunk.rows.marks.get(row + 1).is_some_and(|next| next.is_idle)
            && chunk.moment(row + 1) == moment
            && is_same(keys.bytes(row + 1), key.bytes)
            && !chunk.rows.changes[row + 1].takes_back();
        if self.holding.hold.is_some() {
            self.holding.put(key.bytes, mark.is_idle);
        }
        if self.holding.hold.is_some() || self.closes_per_batch {
            return self.keys.close(slot, None);
        }
        let look = (mark.is_idle && !is_followed).then_some(Look::Ahead);
        self.job = Some((slot, context.after_event(moment), look));
    }

    /// Whether the key's watermark has passed a row of this time, by a clock that it still goes by.
    fn is_late(
        &mut self,
        slot: usize,
        (time, moment): (Timestamp, Moment),
        context: &mut Context,
    ) -> bool {
        let is_live = self.pace.is_some() && !context.times.is_backfill;
        let arrival = (time, context.times.clock);
        context.moment = moment;
        self.with_vigil(slot, context, |vigil, rule, announce| {
            let due = rule.0.complete_at(time);
            let is_late = vigil.time.has_closed(due, due)
                && !(is_live && vigil.follow_if_set_back(arrival, rule, announce));
            if is_live {
                vigil.behind = is_late.then_some(arrival);
            }
            is_late
        })
    }

    fn list(&mut self, slot: usize) {
        let held = &mut self.keys.slots[slot];
        if !std::mem::replace(&mut held.value.state.is_listed, true) {
            self.listed.push(Timestamp::EPOCH.into(), &[], &held.key);
        }
    }

    fn look_after_batch(&self) -> Option<Look> {
        (self.lateness > Duration::ZERO).then_some(Look::Anew)
    }

    fn serve_listed(&mut self, context: &mut Context) -> Flow {
        while self.work(context) == Flow::Done {
            if self.listed.first().is_some() && context.must_pause() {
                break;
            } else if self.holds_too_much() {
                self.page_out();
            }
            let Some(key) = self.listed.pop() else { return Flow::Done };
            if let Some(slot) = self.keys.open(&mut self.rule, Key::new(key.value())) {
                let vigil = &mut self.keys.slots[slot].value.state;
                vigil.is_listed = false;
                vigil.close(self.pace.is_some(), None);
                self.job = Some((slot, context.moment, self.look_after_batch()));
            }
        }
        Flow::Paused
    }

    /// Lends the key's state a way to give its rows.
    fn with_vigil<T>(
        &mut self,
        slot: usize,
        context: &mut Context,
        work: impl FnOnce(&mut Vigil, &Shared, Announce) -> T,
    ) -> T {
        let held = &mut self.keys.slots[slot];
        work(&mut held.value.state, &self.rule, &mut |row, turn| {
            self.board.announce(&held.key, row, turn, context);
        })
    }

    fn work(&mut self, context: &mut Context) -> Flow {
        let Some((slot, moment, look)) = self.job else { return Flow::Done };
        context.moment = moment;
        while self.with_vigil(slot, context, |vigil, rule, announce| vigil.step(rule, announce)) {
            if context.must_pause() {
                return Flow::Paused;
            }
        }
        if let Some(look) = look {
            self.look_ahead(slot, look, context);
        }
        self.job = None;
        self.keys.close(slot, None);
        Flow::Done
    }

    fn look_ahead(&mut self, slot: usize, look: Look, context: &mut Context) {
        self.with_vigil(slot, context, |vigil, rule, announce| {
            vigil.look_ahead(look, rule, announce)
        });
    }

    fn look_at_silent(&mut self, context: &mut Context) -> Option<()> {
        let now = context.times.clock;
        let pop = |kind: usize| Some((kind, self.silences[kind].as_mut()?.pop_due(now)?));
        let (kind, due) = (0..TABLES.len()).find_map(pop)?;
        let silence = self.silences[kind].as_mut()?;
        let slot = self.keys.open(&mut self.rule, Key::new(due.value()))?;
        let vigil = &mut self.keys.slots[slot].value.state;
        match vigil.heard.filter(|_| vigil.is_queued[kind]) {
            Some(heard) if silence.ends(heard).is_none_or(|end| end > now) => {
                silence.push(due.value(), heard)
            }
            Some(_) if kind == GONE => {
                self.board.remove(&self.keys.slots.remove(slot).key);
                return None;
            }
            Some(_) => {
                vigil.is_queued[kind] = false;
                let look = if kind == ABSENT { Look::ForGood } else { Look::Ahead };
                self.look_ahead(slot, look, context);
            }
            None => {}
        }
        self.keys.close(slot, None);
        Some(())
    }
}

impl Operator for KeyedAlert {
    fn prepare(&self, _: usize, chunk: &Chunk, work: &mut Preparing) -> Result<Prepared, TooLarge> {
        super::prepare(&self.rule.0, self.width, chunk, work)
    }

    fn apply(
        &mut self,
        _: usize,
        input: &Prepared,
        rows: Range<usize>,
        context: &mut Context,
    ) -> usize {
        for row in rows.clone() {
            self.take(input, row, context);
            if self.work(context) == Flow::Paused || context.is_spent() {
                return row + 1;
            }
        }
        rows.end
    }

    fn resume(&mut self, context: &mut Context) -> Flow {
        serve_alarms(self, context, Self::work, |it, context| _ = it.look_at_silent(context))
    }

    fn alarm(&self) -> Option<ClockTime> {
        let alarms = self.silences.iter().flatten().filter_map(Silence::alarm);
        alarms.min().filter(|_| self.holding.hold.is_none())
    }

    fn hold_keys(&mut self, hold: KeyHold) {
        self.holding.hold = Some(hold);
    }

    /// The keys that a repair has held catch up, as far as it lets them. Otherwise those that spoke do.
    fn on_batch_end(&mut self, context: &mut Context) -> Flow {
        while self.holding.hold.is_some() {
            if self.work(context) == Flow::Paused || context.must_pause() {
                return Flow::Paused;
            } else if self.holds_too_much() {
                self.page_out();
            }
            let Some((key, limit, is_idle)) = self.holding.take() else { break };
            let Some(slot) = self.keys.open(&mut self.rule, Key::new(&key)) else { continue };
            let vigil = &mut self.keys.slots[slot].value.state;
            vigil.close(self.pace.is_some() && limit.is_none(), limit);
            let is_short = vigil.time.stretches.iter().any(|it| it.closed < it.watermark);
            if limit.is_some() && (is_short || is_idle) {
                self.holding.put(&key, is_idle);
            }
            let look = self.look_after_batch().or(is_idle.then_some(Look::Ahead));
            self.job = Some((slot, context.moment, look.filter(|_| limit.is_none())));
        }
        self.serve_listed(context)
    }

    fn note_outage(&mut self, until: Option<ClockTime>) {
        self.silences[..GONE].iter_mut().flatten().for_each(|silence| silence.note_outage(until));
    }

    fn next_timer(&self, _: Watermark) -> Option<Timestamp> {
        (!self.keys.is_empty()).then_some(Window::ALL_TIME.end)
    }

    fn on_timer(&mut self, context: &mut Context) -> Flow {
        self.page_out();
        while let Some(key) = self.keys.slots.first_paged_from(&[]) {
            if context.must_pause() {
                return Flow::Paused;
            }
            let Some(slot) = self.keys.open(&mut self.rule, Key::new(&key)) else { break };
            self.look_ahead(slot, Look::Ahead, context);
            self.keys.slots.remove(slot);
        }
        self.listed = Sorter::new(&self.space);
        self.silences.iter_mut().flatten().for_each(|silence| silence.clear(&self.space));
        Flow::Done
    }

    fn table(&mut self, page: &mut TablePage, renderer: &Renderer, _: Watermark, _: &Scope) {
        self.board.fill(page, renderer);
    }

    fn holds_too_much(&mut self) -> bool {
        self.keys.is_too_much(&self.rule)
    }

    fn page_out_some(&mut self, budget: &mut isize) -> Flow {
        self.keys.page_out_some(&mut self.rule, budget)
    }

    fn page_out(&mut self) {
        self.keys.page_out(&mut self.rule);
    }

    fn size(&self) -> StateSize {
        self.keys.size() + self.board.size + self.silences.iter().flatten().map(Silence::size).sum()
    }

    fn save(&mut self, tables: &mut OwnSaver) {
        self.keys.save(&mut self.rule, tables);
        self.board.save(tables);
        self.holding.save(tables);
        self.silences.iter_mut().flatten().for_each(|silence| silence.save(tables));
    }

    fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        self.keys.load(&mut self.rule, tables)?;
        self.silences.iter_mut().flatten().try_for_each(|silence| silence.load(tables))?;
        self.holding.load(tables)?;
        self.board.load(tables)
    }
}
