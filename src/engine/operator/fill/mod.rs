//! Passes on an aggregate's rows, and gives one for each empty window of a key too.
//!
//! Both kinds leave by the timer of their key, so windows come out in the order that they close.

mod by_key;
mod revision;
mod track;

use std::ops::Range;

pub use self::by_key::KeyedFill;
use self::revision::{Revision, give};
use self::track::{Filler, Real};
use super::sequence::Partitions;
use super::sorter::Sorted;
use super::{Context, Flow, Operator, Prepared, Preparing, TooLarge};
use crate::engine::chunk::{Change, Chunk, Heading};
use crate::engine::codec::Unreadable;
use crate::engine::keys::Key;
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::engine::{Due, Kind, StateSize, Window};
use crate::paged::Space;
use crate::plan::{self, Plan};
use crate::time::{Duration, Timestamp, Watermark};

/// [`Fill::latest`]
const LATEST: TableName = TableName { name: "latest window", version: 1 };

pub struct Fill {
    filler: Filler,
    tracks: Partitions<Filler>,
    /// The highest end of a window with events. A drain fills none beyond it and the last watermark.
    latest: Option<Timestamp>,
    /// The key of the row that was taken last, and what is left to do of that row.
    key: Vec<u8>,
    arrival: Option<(Window, Option<Real>)>,
    revision: Option<Revision>,
    /// The one that was under way at a pause.
    timer: Option<Sorted>,
}

impl Fill {
    pub fn new(step: plan::Fill, plan: &Plan, space: &Space) -> Self {
        let (latest, key, arrival, revision, timer) = Default::default();
        let (filler, tracks) = (Filler::new(step, plan), Partitions::new(space));
        Self { filler, tracks, latest, key, arrival, revision, timer }
    }

    fn open_own(&mut self) -> usize {
        let key = Key::new(&self.key);
        self.tracks.open(&mut self.filler, key).unwrap_or_else(|| self.tracks.slots.add(key))
    }

    fn close(&mut self, slot: usize, closed: Watermark) {
        match self.tracks.slots[slot].value.state.tidy(closed, &self.filler) {
            Some(timer) => self.tracks.close(slot, Some(timer)),
            None => drop(self.tracks.slots.remove(slot)),
        }
    }

    /// The windows that had closed before the row or timer at hand.
    fn closed(&self, context: &Context) -> Watermark {
        match context.watermark_at(context.moment) {
            Watermark::End => self.latest.map_or(Watermark::Unknown, Watermark::At),
            watermark => watermark,
        }
    }

    fn take(&mut self, (window, new): (Window, Option<Real>), context: &mut Context) {
        let (slot, closed) = (self.open_own(), self.closed(context));
        let (track, filler) = (&mut self.tracks.slots[slot].value.state, &self.filler);
        if closed.has_reached(window.end) {
            self.revision = Some(Revision::begin(track, (window, new), closed, filler));
            return self.tracks.close(slot, None);
        }
        let mut shown = track.take(window).and_then(|old| old.shown);
        if new.is_none() || !context.risen().has_reached(window.end) {
            let values = new.as_ref().map(|new| new.values.clone());
            let [old, new] = [&shown, &values].map(|it| it.as_deref().map(|it| filler.decode(it)));
            let heading = Heading { kind: Kind::Early, window: Some(window), is_final: false };
            give(filler, (old.as_deref(), new.as_deref()), heading, context);
            drop((old, new));
            shown = values;
        }
        if let Some(mut new) = new {
            new.shown = shown;
            track.put(new);
        }
        self.close(slot, closed);
    }

    /// Fires the timers that this has reached.
    fn fire(&mut self, reached: Watermark, context: &mut Context) -> Flow {
        while self.timer.is_some()
            || self.tracks.timers.first().is_some_and(|at| reached.has_reached(at))
        {
            if context.must_pause() {
                return Flow::Paused;
            }
            let Some(timer) = self.timer.take().or_else(|| self.tracks.timers.pop()) else { break };
            let Some(slot) = self.tracks.open(&mut self.filler, Key::new(timer.value())) else {
                continue;
            };
            if self.tracks.slots[slot].value.timer != Some(timer.time) {
                self.tracks.close(slot, None);
            } else if self.advance(slot, timer.time, context) == Flow::Paused {
                self.tracks.close(slot, None);
                self.timer = Some(timer);
                return Flow::Paused;
            }
            if self.holds_too_much() {
                self.tracks.page_out(&mut self.filler);
            }
        }
        Flow::Done
    }

    /// Gives an open track's rows that are known by this time. Unless it pauses, it closes the track.
    fn advance(&mut self, slot: usize, to: Timestamp, context: &mut Context) -> Flow {
        let (risen, last) = (context.risen(), self.latest.max(self.closed(context).timestamp()));
        let is_over = risen == Watermark::End && Some(to) > last;
        let (held, filler) = (&mut self.tracks.slots[slot].value, &self.filler);
        while let Some(next) = held.state.next(filler)
            && if is_over { Some(next.window.end) <= last } else { next.due <= to }
        {
            if context.must_pause() {
                return Flow::Paused;
            }
            let is_final = risen.has_reached(next.due + filler.lateness);
            let heading = Heading { kind: Kind::OnTime, window: Some(next.window), is_final };
            let shown = held.state.pass(next);
            let old = shown.as_deref().map(|shown| filler.decode(shown));
            give(
                filler,
                (old.as_deref(), Some(&held.state.values(next, filler))),
                heading,
                context,
            );
        }
        held.timer = None;
        match is_over {
            true => drop(self.tracks.slots.remove(slot)),
            false => self.close(slot, Watermark::At(to)),
        }
        Flow::Done
    }
}

impl Operator for Fill {
    fn prepare(&self, _: usize, chunk: &Chunk, work: &mut Preparing) -> Result<Prepared, TooLarge> {
        Ok(Prepared { chunk: chunk.clone(), keys: work.keys(&self.filler.step.keys, chunk)? })
    }

    fn apply(
        &mut self,
        _: usize,
        Prepared { chunk, keys }: &Prepared,
        rows: Range<usize>,
        context: &mut Context,
    ) -> usize {
        // The row that it takes back is in the track.
        for row in rows.clone().filter(|row| chunk.rows.changes[*row] != Change::UpdateBefore) {
            let Some(window) = chunk.window(self.filler.step.window(), row) else { continue };
            let new = (chunk.rows.changes[row] != Change::Delete).then(|| {
                let mut values = Vec::new();
                chunk.encode(row, &mut values);
                self.filler.real(window, values.into())
            });
            keys.bytes(row).clone_into(&mut self.key);
            (self.arrival, self.latest) = (Some((window, new)), self.latest.max(Some(window.end)));
            context.moment = chunk.moment(row);
            if self.resume(context) == Flow::Paused
                || context.is_spent()
                || self.tracks.timers.first().is_some_and(|timer| context.comes_sooner(timer))
            {
                return row + 1;
            }
        }
        rows.end
    }

    fn resume(&mut self, context: &mut Context) -> Flow {
        if let Some((window, _)) = self.arrival {
            // A leap of the watermark would otherwise have all its windows held before any is given.
            let earlier = context.risen().min(Watermark::At(window.end - Duration::MILLISECOND));
            if self.fire(earlier, context) == Flow::Paused {
                return Flow::Paused;
            }
        }
        if let Some(arrival) = self.arrival.take() {
            self.take(arrival, context);
        }
        if self.revision.as_mut().is_some_and(|it| it.run(&self.filler, context) == Flow::Paused) {
            return Flow::Paused;
        }
        if let Some(revision) = self.revision.take() {
            let slot = self.open_own();
            revision.end(&mut self.tracks.slots[slot].value.state);
            self.close(slot, self.closed(context));
        }
        Flow::Done
    }

    fn on_timer(&mut self, context: &mut Context) -> Flow {
        self.fire(context.risen(), context)
    }

    fn due(&self, _: Watermark) -> Option<Due> {
        self.tracks.timers.first().map(|at| Due { window: None, at })
    }

    fn holds_back(&self) -> Duration {
        if self.filler.step.looks_ahead() { self.filler.step.span() } else { Duration::ZERO }
    }

    fn holds_too_much(&mut self) -> bool {
        self.tracks.is_too_much(&self.filler)
    }

    fn page_out_some(&mut self, budget: &mut isize) -> Flow {
        self.tracks.page_out_some(&mut self.filler, budget)
    }

    fn page_out(&mut self) {
        self.tracks.page_out(&mut self.filler);
        self.tracks.timers.page_out();
    }

    fn size(&self) -> StateSize {
        self.tracks.size()
    }

    fn save(&mut self, tables: &mut OwnSaver) {
        tables.table(LATEST).put(&self.latest);
        self.tracks.save(&mut self.filler, tables);
    }

    fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.table(LATEST, |reader| reader.take().map(|latest| self.latest = latest))?;
        self.tracks.load(&mut self.filler, tables)
    }
}
