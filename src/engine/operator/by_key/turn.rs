//! One key's turn: the windows that it closes, gives again or gives ahead of time. A turn that
//! pauses starts over, and finds done what it did before.

use super::KeyedWindows;
use super::shape::ending_by;
use super::state::{KeyState, NextRow};
use crate::engine::key_time::{KeyMark, Stretch};
use crate::engine::operator::{Context, Flow};
use crate::engine::round::Moment;
use crate::engine::{Kind, Window};
use crate::time::{Duration, Timestamp};

pub struct Turn {
    /// The key's size is not counted meanwhile.
    pub slot: Option<usize>,
    pub moment: Moment,
    pub gives_late: bool,
    pub closes: bool,
    pub ends_batch: bool,
    pub is_silent: bool,
    pub then: Then,
    /// The last that was closed, while others with the same end are left.
    closed: Option<Window>,
    has_closed_current: bool,
    /// The open windows after the one and up to the other are given as they are.
    offers: Vec<(Window, Timestamp)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Then {
    Stay,
    PageOut,
    Forget,
}

impl Turn {
    pub fn new() -> Self {
        Self {
            slot: None,
            moment: Moment::of_rise(0),
            gives_late: false,
            closes: false,
            ends_batch: false,
            is_silent: false,
            then: Then::Stay,
            closed: None,
            has_closed_current: false,
            offers: Vec::new(),
        }
    }

    /// One that no row brought about.
    pub fn begin(&mut self, slot: usize, then: Then, context: &Context) {
        (self.slot, self.then, self.moment, self.closes) = (Some(slot), then, context.moment, true);
    }

    pub fn offer_all(&mut self) {
        self.offers.push((ending_by(Window::ALL_TIME.start), Window::ALL_TIME.end));
    }
}

impl KeyedWindows {
    #[inline]
    pub(super) fn serve(&mut self, context: &mut Context) -> Flow {
        let Turn { slot: Some(slot), gives_late, closes, ends_batch, .. } = self.turn else {
            return Flow::Done;
        };
        let every = Window::ALL_TIME;
        if (gives_late && self.give_stale(slot, every, false, context) == Flow::Paused)
            || (closes && self.close(slot, context) == Flow::Paused)
            || (!self.turn.offers.is_empty() && self.offer(slot, context) == Flow::Paused)
            || (ends_batch && self.give_stale(slot, every, true, context) == Flow::Paused)
            || (self.repeats.is_some() && self.forget_repeats(slot, context) == Flow::Paused)
        {
            return Flow::Paused;
        }
        self.end_turn(slot, context);
        Flow::Done
    }

    fn end_turn(&mut self, slot: usize, context: &mut Context) {
        let (place, held, turn) = (self.held_place(), &mut self.slots[slot], &mut self.turn);
        let state = &mut held.value;
        state.has_late &= !(turn.gives_late || turn.ends_batch);
        if turn.ends_batch {
            let is_short = |_: &_| state.time.stretches.iter().any(|it| it.closed < it.watermark);
            let place = place.filter(is_short);
            place.into_iter().for_each(|place| self.listed.keys.push(place.into(), &[], &held.key));
            state.is_listed = place.is_some();
            state.panes.iter_mut().for_each(|pane| pane.is_touched = false);
        } else if turn.is_silent {
            let current = state.time.stretches.get(state.time.current);
            let mark = KeyMark { is_idle: true, ..current.map_or(KeyMark::NONE, Stretch::mark) };
            self.outlet.tick(&held.key, (mark, turn.moment), context);
        }
        (turn.slot, turn.gives_late, turn.ends_batch, turn.is_silent) = (None, false, false, false);
        let then = std::mem::replace(&mut turn.then, Then::Stay);
        self.put_away(slot, then);
    }

    /// Gives the stale windows that end within `ends`. Open ones only if asked.
    fn give_stale(&mut self, slot: usize, ends: Window, open: bool, context: &mut Context) -> Flow {
        for at in self.slots[slot].value.given_ending(ends.start, ends.end) {
            let state = &self.slots[slot].value;
            let given = &state.given()[at];
            let (window, is_closed) =
                (given.window, state.time.has_closed(given.window.end, given.window.end));
            if !given.is_stale || !(open || is_closed) {
                continue;
            } else if context.must_pause() {
                return Flow::Paused;
            }
            let kind = kind_of(given.next);
            let is_idle = !is_closed && kind != Kind::Early;
            let mark = KeyMark { is_idle, ..mark_of(state, window) };
            self.give(slot, (window, kind, false), mark, context);
        }
        Flow::Done
    }

    /// Brings each stretch to its watermark.
    #[inline]
    fn close(&mut self, slot: usize, context: &mut Context) -> Flow {
        // Joining two stretches can seal any closed window of the first.
        let state = &self.slots[slot].value;
        if state.has_late
            && state.time.stretches.len() > 1
            && self.give_stale(slot, Window::ALL_TIME, false, context) == Flow::Paused
        {
            return Flow::Paused;
        }
        loop {
            let (time, limit) = (&self.slots[slot].value.time, self.limit());
            let Some(at) = time.stretches.iter().position(|it| it.closed < it.aim(limit)) else {
                if time.stretches.len() > 1
                    && std::mem::take(&mut self.turn.has_closed_current)
                    && limit.is_none()
                {
                    self.give_up_others(slot);
                    continue;
                }
                break;
            };
            if self.close_stretch(slot, at, context) == Flow::Paused {
                return Flow::Paused;
            }
        }
        self.turn.has_closed_current = false;
        self.slots[slot].value.time.join_adjacent();
        self.drop_sealed(slot);
        Flow::Done
    }

    #[inline]
    fn close_stretch(&mut self, slot: usize, at: usize, context: &mut Context) -> Flow {
        let state = &self.slots[slot].value;
        let Stretch { since, closed, .. } = state.time.stretches[at];
        let watermark = state.time.stretches[at].aim(self.limit());
        let (is_current, limit) = (at == state.time.current, state.time.limit(at));
        // No mark may pass a window that is yet to be corrected.
        let sealed = Window { start: since, end: watermark - self.shape.lateness };
        if state.has_late && self.give_stale(slot, sealed, false, context) == Flow::Paused {
            return Flow::Paused;
        }
        let after = |this: &Self, window| {
            let next = this.shape.next_window(&this.slots[slot].value.panes, window);
            next.filter(|next| next.end <= watermark)
        };
        let (mut next, mut told) =
            (after(self, self.turn.closed.unwrap_or(ending_by(closed))), closed);
        while let Some(window) = next {
            if context.must_pause() {
                return Flow::Paused;
            }
            next = after(self, window);
            let has_twin = next.is_some_and(|next| next.end == window.end);
            self.turn.closed = has_twin.then_some(window);
            self.turn.has_closed_current |= is_current;
            let state = &mut self.slots[slot].value;
            // The finality of a row is that after the whole rise, which no event can come within.
            state.time.stretches[at].closed = watermark;
            let is_final = self.walk.is_some() || self.shape.is_sealed(&state.time, window);
            let stretch = &mut state.time.stretches[at];
            if next.is_some() {
                stretch.closed = window.end - Duration::from_millis(has_twin.into());
            }
            let mark = stretch.mark();
            let kind = match state.find_given(window).map(|at| &state.given()[at]) {
                Ok(given) if given.next == NextRow::Late && !given.is_stale => continue,
                Ok(given) if given.next == NextRow::Late => Kind::Late,
                _ => Kind::OnTime,
            };
            if self.give(slot, (window, kind, is_final), mark, context) {
                told = mark.watermark;
            }
        }
        let held = &mut self.slots[slot];
        let stretch = &mut held.value.time.stretches[at];
        stretch.closed = watermark;
        if self.outlet.gives_ticks
            && told < watermark
            && (watermark == limit || self.shape.may_end_within(told, watermark))
        {
            self.outlet.tick(&held.key, (stretch.mark(), self.turn.moment), context);
        }
        Flow::Done
    }

    /// The key's clock has left these stretches, so no event of theirs will close what they hold.
    #[cold]
    fn give_up_others(&mut self, slot: usize) {
        let KeyState { time, panes, .. } = &mut self.slots[slot].value;
        for at in time.pass_over_others() {
            let (Stretch { since, closed, .. }, limit) = (time.stretches[at], time.limit(at));
            if self.may_correct {
                self.turn.offers.push((ending_by(closed), limit));
            // The key may yet come to a lone time that lies ahead.
            } else if (at < time.current || since < closed)
                && let Some(last) = panes.iter().rfind(|pane| pane.span.start < limit)
            {
                time.raise(at, self.shape.last_end(last.span));
            }
        }
    }

    /// Drops what only sealed windows held, and works out when there is next something to do.
    #[inline]
    fn drop_sealed(&mut self, slot: usize) {
        let (state, shape) = (&mut self.slots[slot].value, &self.shape);
        for at in 0..state.time.stretches.len() {
            let Stretch { since, closed, .. } = state.time.stretches[at];
            let (panes, time, gone) = (&mut state.panes, &state.time, closed - shape.lateness);
            let end = panes.partition_point(|pane| shape.last_end(pane.span) <= gone);
            let first = panes[..end].partition_point(|pane| pane.span.end <= since);
            let (mut kept, mut dropped) = (first, None);
            for at in first..end {
                let pane = panes[at];
                if shape.is_gone(time, pane.span) {
                    self.groups.close(&[pane.group]);
                    dropped.get_or_insert((pane.span.start, pane.span.start)).1 = pane.span.start;
                } else {
                    (panes[kept], kept) = (pane, kept + 1);
                }
            }
            panes.drain(kept..end);
            if panes.spilled() && panes.len() * 4 <= panes.capacity() {
                panes.shrink_to_fit();
            }
            if let (Some(repeats), Some(_)) = (&mut self.repeats, dropped) {
                let held = panes[first..].iter().map(|pane| pane.span.start);
                repeats.let_go(since, held.fold(closed - repeats.within, Ord::min));
            }
            if state.extras.is_some() {
                if let Some(starts) = dropped.and_then(|(first, last)| shape.blocks_of(first, last))
                {
                    state.drop_totals(starts, &mut self.groups);
                }
                let among = state.given_ending(since, gone);
                state.drop_given(among, |time, window| shape.is_sealed(time, window));
            }
        }
        state.calm_until = match (state.time.stretches.as_slice(), state.panes.first()) {
            ([only], Some(first)) => {
                let next = shape.next_window(&state.panes, ending_by(only.closed));
                let gone = shape.last_end(first.span) + shape.lateness;
                next.map_or(gone, |next| next.end.min(gone))
            }
            ([_], None) => Window::ALL_TIME.end,
            _ => Window::ALL_TIME.start,
        };
    }

    /// Gives open windows as they are. Unless the key is then forgotten, they can still take rows.
    fn offer(&mut self, slot: usize, context: &mut Context) -> Flow {
        let is_final = self.turn.then == Then::Forget;
        while let Some((after, up_to)) = self.turn.offers.first_mut() {
            let state = &mut self.slots[slot].value;
            let next = self.shape.next_window(&state.panes, *after);
            let Some(window) = next.filter(|window| window.end <= *up_to) else {
                state.panes.iter_mut().for_each(|pane| pane.is_touched = false);
                self.turn.offers.remove(0);
                continue;
            };
            if context.must_pause() {
                return Flow::Paused;
            }
            *after = window;
            let kind = match state.find_given(window).map(|at| &state.given()[at]) {
                _ if state.time.has_closed(window.end, window.end) => continue,
                Ok(given) if given.next == NextRow::Late && !given.is_stale => continue,
                Ok(given) if given.next == NextRow::Late => Kind::Late,
                _ => Kind::OnTime,
            };
            let mark = KeyMark { is_idle: true, ..mark_of(state, window) };
            self.give(slot, (window, kind, is_final), mark, context);
        }
        Flow::Done
    }

    fn forget_repeats(&mut self, slot: usize, context: &mut Context) -> Flow {
        let Some(repeats) = &mut self.repeats else { return Flow::Done };
        if self.turn.then == Then::Forget {
            repeats.let_go(Window::ALL_TIME.start, Window::ALL_TIME.end);
        }
        repeats.forget(self.slots[slot].born, context)
    }
}

fn kind_of(next: NextRow) -> Kind {
    match next {
        NextRow::Early => Kind::Early,
        NextRow::OnTime => Kind::OnTime,
        NextRow::Late => Kind::Late,
    }
}

/// That of the stretch which closes the window.
pub fn mark_of(state: &KeyState, window: Window) -> KeyMark {
    state.time.mark_at(window.end - Duration::MILLISECOND)
}
