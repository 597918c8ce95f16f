//! Fills each key's empty windows by that key's own time, which its aggregate's rows and ticks tell.
//!
//! An idle key is filled as the clock goes on. Those rows are not final, and a backlog replaces them.

use std::ops::Range;

use super::revision::{Revision, give};
use super::track::{Filler, Real, Track};
use crate::engine::chunk::{Change, Chunk, Heading};
use crate::engine::codec::{Reader, Unreadable, Writer};
use crate::engine::keying::identity;
use crate::engine::keys::Key;
use crate::engine::operator::expiry::Expiry;
use crate::engine::operator::sequence::{Keeper, Partitions};
use crate::engine::operator::{
    Context, Flow, Operator, Prepared, Preparing, TooLarge, serve_alarms,
};
use crate::engine::round::Moment;
use crate::engine::slots::Pageable;
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::engine::{KeyMark, Kind, StateSize, Window};
use crate::paged::Space;
use crate::plan::{self, KeyPace, Plan};
use crate::time::{ClockTime, Duration, Timestamp, Watermark};

const LATEST: TableName = TableName { name: "latest window", version: 1 };
const MOST_RUNS: usize = 8;

pub struct KeyedFill {
    filler: Shared,
    /// Their timers go by the clock.
    keys: Partitions<Shared>,
    expiry: Expiry,
    idle_timeout: Duration,
    /// How far the marks that it passes on stay behind, since a line changes with its later end.
    reserve: Duration,
    /// The highest end of a window with events. A drain fills every key up to it.
    latest: Timestamp,
    job: Option<Job>,
    space: Space,
}

struct Shared(Filler);

#[derive(Default)]
struct KeyState {
    runs: Vec<Run>,
    /// While it is idle: a time in the run that goes on, and how far that run is behind the clock.
    idle: Option<(Timestamp, Duration)>,
}

/// The rows of one stretch of the key's time.
struct Run {
    since: Timestamp,
    closed: Timestamp,
    /// The rows that are known by this time have been given, closed or not.
    shown_to: Timestamp,
    track: Track,
}

/// What is left to do for one run of an open key.
struct Job {
    slot: usize,
    run: usize,
    moment: Moment,
    revision: Option<Revision>,
    to: Timestamp,
}

impl KeyState {
    /// The run of the mark's stretch. Those that the stretch has come to cover become one.
    fn run_of(&mut self, KeyMark { since, watermark, .. }: KeyMark) -> usize {
        let at = self.runs.partition_point(|run| run.closed < since);
        let end = self.runs.partition_point(|run| run.since <= watermark).max(at);
        if at == end {
            self.runs
                .insert(at, Run { since, closed: since, shown_to: since, track: Track::default() });
        }
        for Run { closed, shown_to, track, .. } in
            Vec::from_iter(self.runs.drain(at + 1..end.max(at + 1)))
        {
            let run = &mut self.runs[at];
            (run.closed, run.shown_to) = (closed, run.shown_to.max(shown_to));
            run.track.absorb(track);
        }
        at
    }
}

impl KeyedFill {
    pub fn new(step: plan::Fill, pace: &KeyPace, plan: &Plan, space: &Space) -> Self {
        let lateness = plan.steps[step.input].allowed_lateness();
        let is_revised = step.looks_ahead() && (pace.may_correct() || lateness > Duration::ZERO);
        Self {
            reserve: if is_revised { step.span() } else { Duration::ZERO },
            filler: Shared(Filler::new(step, plan)),
            keys: Partitions::new(space),
            expiry: Expiry::new(plan.state_ttl, space),
            idle_timeout: pace.idle_timeout.unwrap_or_default(),
            latest: Timestamp::MIN,
            job: None,
            space: space.clone(),
        }
    }

    fn take(&mut self, Prepared { chunk, keys }: &Prepared, row: usize, context: &mut Context) {
        let mut mark = chunk.rows.marks.get(row).copied().unwrap_or(KeyMark::NONE);
        let (key, window) = (keys.get(row), chunk.window(self.filler.0.step.window(), row));
        let slot = match (self.keys.open(&mut self.filler, key), window) {
            (Some(slot), _) => slot,
            (None, Some(_)) => self.keys.slots.add(key),
            (None, None) => return,
        };
        self.expiry.touch(identity(key.bytes), context);
        let (state, filler) = (&mut self.keys.slots[slot].value.state, &self.filler.0);
        // In a drain, what follows a key's last row waits until all keys have given theirs.
        if context.times.last() == Watermark::End {
            mark.watermark = window.map_or(mark.since, |window| window.end);
        } else if let (KeyMark::NONE, Some(window)) = (KeyMark { is_idle: false, ..mark }, window) {
            (mark.since, mark.watermark) = (window.start, window.start);
        }
        let at = state.run_of(mark);
        let run = &mut state.runs[at];
        let known = run.shown_to.max(run.closed);
        run.closed = run.closed.max(mark.watermark);
        let mut job =
            Job { slot, run: at, moment: chunk.moment(row), revision: None, to: run.closed };
        state.idle = state.idle.filter(|_| mark.is_idle);
        let Some(window) = window else {
            if mark.is_idle {
                job.to = run.closed + self.idle_timeout;
                state.idle = Some((run.closed, context.times.clock.0 - job.to));
            }
            return self.job = Some(job);
        };
        self.latest = self.latest.max(window.end);
        let new = (chunk.rows.changes[row] != Change::Delete).then(|| {
            let mut values = Vec::new();
            chunk.encode(row, &mut values);
            filler.real(window, values.into())
        });
        if window.end <= known {
            let revision =
                Revision::begin(&mut run.track, (window, new), Watermark::At(known), filler);
            job.revision = Some(revision);
        } else {
            job.to = if mark.is_idle { job.to.max(window.end) } else { job.to };
            context.moment = job.moment;
            run.put(window, new, job.to, (filler, self.reserve), context);
        }
        self.job = Some(job);
    }

    fn work(&mut self, context: &mut Context) -> Flow {
        let Some(job) = &mut self.job else { return Flow::Done };
        let (state, filler) = (&mut self.keys.slots[job.slot].value.state, &self.filler.0);
        let (run, slot) = (&mut state.runs[job.run], job.slot);
        context.moment = job.moment;
        if let Some(revision) = &mut job.revision {
            let flow = revision.run(filler, context);
            run.mark((filler, self.reserve), false, context);
            match job.revision.take_if(|_| flow == Flow::Done) {
                Some(revision) => revision.end(&mut run.track),
                None => return Flow::Paused,
            }
        }
        if run.advance(job.to, (filler, self.reserve), context) == Flow::Paused {
            return Flow::Paused;
        }
        if run.track.tidy(Watermark::At(run.closed), filler).is_none() {
            state.runs.remove(job.run);
        } else if state.runs.len() > MOST_RUNS {
            state.runs.remove(usize::from(job.run == 0));
        }
        self.job = None;
        let timer = state.idle.and_then(|(time, behind)| {
            let run = state.runs.iter().find(|run| (run.since..=run.closed).contains(&time))?;
            Some(run.track.next(filler)?.due + behind)
        });
        if state.runs.is_empty() {
            self.expiry.forget(identity(&self.keys.slots.remove(slot).key));
        } else {
            self.keys.close(slot, timer);
        }
        Flow::Done
    }

    fn take_timer(&mut self, context: &Context) {
        let Some(timer) = self.keys.timers.pop() else { return };
        let Some(slot) = self.keys.open(&mut self.filler, Key::new(timer.value())) else { return };
        let held = &mut self.keys.slots[slot].value;
        let idle = held.timer.take_if(|own| *own == timer.time).and(held.state.idle);
        self.job = idle.and_then(|(time, behind)| {
            let mut runs = held.state.runs.iter();
            let run = runs.position(|run| (run.since..=run.closed).contains(&time))?;
            let to = context.times.clock.0 - behind;
            Some(Job { slot, run, moment: context.moment, revision: None, to })
        });
        if self.job.is_none() {
            self.keys.close(slot, None);
        }
    }

    /// Gives the rows that the key has left at a drain, and removes it.
    fn finish(&mut self, key: &[u8], context: &mut Context) -> Flow {
        let Some(slot) = self.keys.open(&mut self.filler, Key::new(key)) else { return Flow::Done };
        let (runs, mut limit) = (&mut self.keys.slots[slot].value.state.runs, self.latest);
        for run in runs.iter_mut().rev() {
            (run.closed, limit) = (run.closed.max(limit), run.since);
        }
        let mut runs = runs.iter_mut();
        let how = (&self.filler.0, self.reserve);
        if runs.any(|run| run.advance(Window::ALL_TIME.end, how, context) == Flow::Paused) {
            self.keys.close(slot, None);
            self.keys.page_out(&mut self.filler);
            return Flow::Paused;
        }
        self.keys.slots.remove(slot);
        Flow::Done
    }
}

impl Run {
    /// For a window that has not been passed. One that is still open after `to` is an early row.
    fn put(
        &mut self,
        window: Window,
        new: Option<Real>,
        to: Timestamp,
        (filler, reserve): (&Filler, Duration),
        context: &mut Context,
    ) {
        let mut shown = self.track.take(window).and_then(|old| old.shown);
        if new.is_none() || to < window.end {
            let values = new.as_ref().map(|new| new.values.clone());
            let rows = [&shown, &values].map(|it| it.as_deref().map(|it| filler.decode(it)));
            let heading = Heading { kind: Kind::Early, window: Some(window), is_final: false };
            give(filler, (rows[0].as_deref(), rows[1].as_deref()), heading, context);
            self.mark((filler, reserve), false, context);
            drop(rows);
            shown = values;
        }
        if let Some(mut new) = new {
            new.shown = shown;
            self.track.put(new);
        }
    }

    /// Gives the rows that are known by that time. The end of time closes no further window.
    fn advance(
        &mut self,
        to: Timestamp,
        (filler, reserve): (&Filler, Duration),
        context: &mut Context,
    ) -> Flow {
        let is_over = context.times.last() == Watermark::End;
        while let Some(next) = self.track.next(filler)
            && next.due <= to
            && !(is_over && next.window.end > self.closed)
        {
            if context.must_pause() {
                return Flow::Paused;
            }
            let is_final = is_over || next.due + filler.lateness <= self.closed;
            let heading = Heading { kind: Kind::OnTime, window: Some(next.window), is_final };
            let shown = self.track.pass(next);
            let old = shown.as_deref().map(|shown| filler.decode(shown));
            give(
                filler,
                (old.as_deref(), Some(&self.track.values(next, filler))),
                heading,
                context,
            );
            self.shown_to = self.shown_to.max(next.due);
            self.mark((filler, reserve), true, context);
        }
        Flow::Done
    }

    /// For the rows just given. No mark passes a window whose row is yet to come.
    fn mark(
        &self,
        (filler, reserve): (&Filler, Duration),
        may_be_idle: bool,
        context: &mut Context,
    ) {
        context.out.mark_by_time(filler.step.window().end, |end| KeyMark {
            since: self.since,
            watermark: end.timestamp().min(self.closed - reserve).max(self.since),
            is_idle: may_be_idle && end.timestamp() > self.closed,
            is_tick: false,
        });
    }
}

impl Operator for KeyedFill {
    fn prepare(&self, _: usize, chunk: &Chunk, work: &mut Preparing) -> Result<Prepared, TooLarge> {
        Ok(Prepared { chunk: chunk.clone(), keys: work.keys(&self.filler.0.step.keys, chunk)? })
    }

    fn apply(
        &mut self,
        _: usize,
        input: &Prepared,
        rows: Range<usize>,
        context: &mut Context,
    ) -> usize {
        // The row that it takes back is in the track.
        let changes = &input.chunk.rows.changes;
        for row in rows.clone().filter(|row| changes[*row] != Change::UpdateBefore) {
            self.take(input, row, context);
            if self.work(context) == Flow::Paused || context.is_spent() {
                return row + 1;
            }
        }
        rows.end
    }

    fn expire(&mut self, context: &mut Context) -> Flow {
        let Self { filler, keys, expiry, .. } = self;
        expiry.sweep(context, |key, _| {
            keys.open(filler, Key::new(key))
                .into_iter()
                .for_each(|slot| drop(keys.slots.remove(slot)));
            Flow::Done
        })
    }

    fn resume(&mut self, context: &mut Context) -> Flow {
        serve_alarms(self, context, Self::work, |it, context| it.take_timer(context))
    }

    fn alarm(&self) -> Option<ClockTime> {
        self.keys.timers.first().map(ClockTime)
    }

    fn next_timer(&self, _: Watermark) -> Option<Timestamp> {
        (!self.keys.is_empty()).then_some(Window::ALL_TIME.end)
    }

    fn on_timer(&mut self, context: &mut Context) -> Flow {
        self.page_out();
        while let Some(key) =
            self.keys.slots.first_paged_from(&[]).filter(|_| !self.keys.is_empty())
        {
            if context.must_pause() || self.finish(&key, context) == Flow::Paused {
                return Flow::Paused;
            }
        }
        self.keys = Partitions::new(&self.space);
        Flow::Done
    }

    fn holds_too_much(&mut self) -> bool {
        self.keys.is_too_much(&self.filler)
    }

    fn page_out_some(&mut self, budget: &mut isize) -> Flow {
        self.keys.page_out_some(&mut self.filler, budget)
    }

    fn page_out(&mut self) {
        self.keys.page_out(&mut self.filler);
        self.keys.timers.page_out();
    }

    fn size(&self) -> StateSize {
        self.keys.size() + self.expiry.size()
    }

    fn save(&mut self, tables: &mut OwnSaver) {
        self.keys.save(&mut self.filler, tables);
        tables.table(LATEST).put(&self.latest);
        self.expiry.save(tables);
    }

    fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.table(LATEST, |reader| reader.take().map(|latest| self.latest = latest))?;
        self.expiry.load(tables).and_then(|()| self.keys.load(&mut self.filler, tables))
    }
}

impl Keeper for Shared {
    type State = KeyState;

    fn heap_bytes(state: &KeyState) -> usize {
        state.runs.iter().map(|run| size_of::<Run>() + Filler::heap_bytes(&run.track)).sum()
    }
}

impl Pageable for KeyState {
    type Pool = Shared;

    fn write(&self, Shared(filler): &Shared, writer: &mut Writer) {
        writer.put(&(self.idle, self.runs.len()));
        for run in &self.runs {
            writer.put(&(run.since, run.closed, run.shown_to));
            run.track.write(filler, writer);
        }
    }

    fn read(Shared(filler): &mut Shared, reader: &mut Reader) -> Result<Self, Unreadable> {
        let (idle, count): (_, usize) = reader.take()?;
        let runs = (0..count).map(|_| {
            let (since, closed, shown_to) = reader.take()?;
            Ok(Run { since, closed, shown_to, track: Track::read(filler, reader)? })
        });
        Ok(Self { runs: runs.collect::<Result<_, _>>()?, idle })
    }

    fn rows(&self) -> usize {
        self.runs.iter().map(|run| run.track.rows()).sum()
    }
}
