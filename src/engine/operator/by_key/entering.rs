//! Puts a row into its key's pane, and moves the key's time.

use std::ops::Range;

use super::state::{KeyState, NextRow, Pane};
use super::{EVENTS, KeyedWindows};
use crate::engine::Window;
use crate::engine::aggregate::GroupedRows;
use crate::engine::chunk::{Change, Chunk, KeyColumn};
use crate::engine::key_time::KeyMark;
use crate::engine::keys::Key;
use crate::engine::operator::aggregation::Placing;
use crate::engine::operator::{Context, Flow, KeyHold, Prepared};
use crate::engine::round::{Lateness, Outcome};
use crate::time::{Duration, Timestamp, Watermark};

/// The memory of this many rows is asked for at once.
const ROWS_PER_PREFETCH: usize = 64;

impl KeyedWindows {
    /// Gives the row after the last that it took.
    #[inline]
    pub(super) fn take_rows(
        &mut self,
        side: usize,
        input: &Prepared,
        rows: Range<usize>,
        context: &mut Context,
    ) -> usize {
        let Prepared { chunk, keys } = input;
        self.takes_back = chunk.rows.changes[rows.start].takes_back();
        let (mut end, moves_time) = (rows.start, side == EVENTS || self.events.is_none());
        for row in rows {
            if self.counts_rows && chunk.rows.changes[row].takes_back() != self.takes_back {
                break;
            } else if row % ROWS_PER_PREFETCH == 0 {
                self.prefetch(keys, row..chunk.len().min(row + ROWS_PER_PREFETCH));
            }
            end = row + 1;
            let Some(time) = chunk.instant(Placing::columns_of(chunk).time, row) else { continue };
            let (slot, time) = (self.open_or_add(keys.get(row)), time.timestamp());
            let was_waiting = self.slots[slot].value.epoch == self.epoch;
            self.turn.moment = context.after_event(chunk.moment(row));
            if side != EVENTS {
                self.take_row(slot, (chunk, row), time, context);
            }
            if moves_time {
                self.hear(slot, context);
                self.move_time(slot, (input, row), time, context);
            }
            if self.is_calm(slot) {
                self.resident = self.resident + self.slots[slot].value.size();
                continue;
            }
            // The windows that an event closes by its own time do not hold it.
            let is_plain = self.rule.is_some() && self.slots[slot].value.time.stretches.len() == 1;
            if was_waiting || self.turn.gives_late || !is_plain {
                self.add_entered(chunk);
            }
            (self.turn.slot, self.turn.closes) = (Some(slot), !self.waits_for_batch());
            if self.serve(context) == Flow::Paused || context.is_spent() {
                break;
            }
        }
        self.add_entered(chunk);
        self.last_key.clear();
        self.last_key.extend_from_slice(keys.bytes(end - 1));
        end
    }

    /// A key is found in two steps, and the group that it may close in a third.
    fn prefetch(&self, keys: &KeyColumn, rows: Range<usize>) {
        let slots = self.slots.prefetch(rows.map(|row| keys.get(row)));
        let first_pane = |slot: &usize| Some(self.slots[*slot].value.panes.first()?.group);
        let groups: smallvec::SmallVec<[_; ROWS_PER_PREFETCH]> =
            slots.iter().filter_map(first_pane).collect();
        self.groups.prefetch(&groups);
    }

    #[inline(always)]
    fn open_or_add(&mut self, key: Key) -> usize {
        self.open(key).map(|(slot, _)| slot).unwrap_or_else(|| {
            self.totals.keys += 1;
            self.slots.add(key)
        })
    }

    fn add_entered(&mut self, chunk: &Chunk) {
        if self.entered.is_empty() {
            return;
        }
        let times = chunk.columns.get(Placing::columns_of(chunk).time).map(AsRef::as_ref);
        let (arrivals, takes_back) = (self.totals.arrivals, self.takes_back);
        let grouped = GroupedRows { rows: &self.entered, times, arrivals, takes_back };
        self.groups.update(&chunk.columns, &grouped);
        self.totals.arrivals = arrivals.wrapping_add(self.entered.len() as u64);
        self.epoch = self.epoch.wrapping_add(1);
        self.entered.clear();
    }

    #[inline(always)]
    fn take_row(
        &mut self,
        slot: usize,
        (chunk, row): (&Chunk, usize),
        time: Timestamp,
        context: &mut Context,
    ) {
        let (moment, own) = (chunk.moment(row), &self.slots[slot].value.time);
        context.fates.note_key_watermark(moment, own.mark_at(time).shown().0);
        if self.repeats.as_mut().is_some_and(|repeats| repeats.has_seen(chunk, row)) {
            return context.fates.note(moment, Outcome::Duplicate);
        }
        let Some(span) = self.shape.placing.place(chunk, row) else { return };
        if context.times.is_backfill {
            self.slots[slot].value.reach_back(span.start);
        }
        let entered = match self.shape.placing {
            Placing::Sessions(_) => self.enter_session(slot, span, chunk, context),
            _ => self.enter_pane(slot, span),
        };
        let Some(at) = entered else {
            return context.fates.note(moment, Outcome::Late(Lateness::Closed));
        };
        context.fates.note(moment, Outcome::Counted);
        let held = &mut self.slots[slot];
        self.repeats.iter_mut().for_each(|repeats| repeats.remember(held.born, time));
        self.entered.push((row as u32, held.value.panes[at].group));
        held.value.epoch = self.epoch;
        if self.notes_changes || held.value.extras.is_some() {
            let is_hurried = chunk.rows.marks.get(row).is_some_and(|mark| mark.is_idle);
            self.note_change(slot, at, is_hurried);
        }
    }

    /// Gives the pane's position, unless the row is late.
    #[inline(always)]
    fn enter_pane(&mut self, slot: usize, span: Window) -> Option<usize> {
        let state = &mut self.slots[slot].value;
        let at = match state.panes.last() {
            Some(last) if last.span == span => return Some(state.panes.len() - 1),
            Some(last) if last.span > span => {
                match state.panes.binary_search_by_key(&span, |pane| pane.span) {
                    Ok(at) => return Some(at),
                    Err(at) => at,
                }
            }
            _ => state.panes.len(),
        };
        // A row that is taken back has no pane only if `state_ttl` has dropped that.
        if self.takes_back || self.shape.is_gone(&state.time, span) {
            return None;
        }
        state.panes.insert(at, Pane { span, group: self.groups.open(), is_touched: false });
        state.calm_until = state.calm_until.min(span.end);
        Some(at)
    }

    fn enter_session(
        &mut self,
        slot: usize,
        own: Window,
        chunk: &Chunk,
        context: &mut Context,
    ) -> Option<usize> {
        let KeyState { panes, time, .. } = &self.slots[slot].value;
        let first = panes.partition_point(|it| it.span.end < own.start);
        let met = first..panes.partition_point(|it| it.span.start <= own.end).max(first);
        let Some((earliest, latest)) = panes[met.clone()].first().zip(panes[met.clone()].last())
        else {
            return self.enter_pane(slot, own);
        };
        let (start, end) = (earliest.span.start.min(own.start), latest.span.end.max(own.end));
        let (span, group) = (Window { start, end }, earliest.group);
        if span == earliest.span {
            return Some(first);
        }
        // A copy could join a session that began after that of the first was gone.
        let may_repeat = self.repeats.is_some() && start < earliest.span.start;
        if self.shape.is_gone(time, span) || (may_repeat && self.shape.is_gone(time, own)) {
            return None;
        } else if met.len() > 1 {
            self.add_entered(chunk);
        }
        for at in met.clone() {
            let replaced = self.slots[slot].value.panes[at];
            self.withdraw(slot, replaced.span, context);
            if at > first {
                self.groups.absorb(group, replaced.group);
            }
        }
        let state = &mut self.slots[slot].value;
        state.panes.drain(first + 1..met.end);
        state.panes[first] = Pane { span, group, is_touched: false };
        Some(first)
    }

    /// Notes which windows of the pane are to be given again, or before they close.
    fn note_change(&mut self, slot: usize, at: usize, is_hurried: bool) {
        let (state, shape) = (&mut self.slots[slot].value, &self.shape);
        let (pane, mut is_noted) = (state.panes[at].span, false);
        if let Some(starts) = shape.blocks_of(pane.start, pane.start) {
            state.drop_totals(starts, &mut self.groups);
        }
        let last_end = shape.last_end(pane);
        let may_be_late = (shape.lateness > Duration::ZERO || self.rule.is_none())
            && state.time.stretches.iter().any(|it| pane.end <= it.closed && it.since < last_end);
        let is_news = self.gives_early && !std::mem::replace(&mut state.panes[at].is_touched, true);
        if may_be_late || is_hurried || is_news {
            for window in shape.placing.windows(pane, Watermark::Unknown) {
                let next = match state.time.has_closed(window.end, window.end) {
                    true if shape.is_sealed(&state.time, window) => continue,
                    true => NextRow::Late,
                    false if is_hurried => NextRow::OnTime,
                    false if self.gives_early || state.find_given(window).is_ok() => NextRow::Early,
                    false => continue,
                };
                let given = state.note_given(window, next);
                (state.given_mut()[given].is_stale, is_noted) = (true, true);
                state.has_late |= next == NextRow::Late;
            }
        } else if !self.gives_early {
            for at in state.given_ending(pane.end - Duration::MILLISECOND, last_end) {
                let given = &mut state.given_mut()[at];
                given.is_stale |= shape.holds(given.window, pane);
                is_noted |= given.is_stale;
            }
        }
        self.turn.gives_late = state.has_late && !self.gives_late_per_batch;
        if is_noted {
            self.list(slot);
        }
    }

    #[inline(always)]
    fn move_time(
        &mut self,
        slot: usize,
        (input, row): (&Prepared, usize),
        time: Timestamp,
        context: &Context,
    ) {
        let state = &mut self.slots[slot].value;
        match &self.rule {
            Some(_) if context.times.is_backfill => {}
            Some(rule) => {
                let earliest = state.earliest();
                state.time.observe(time, context.times.appended.0, earliest, rule);
            }
            // A drain closes everything once all rows are there.
            None if context.times.last() == Watermark::End => {}
            None => {
                let has_copies = matches!(self.shape.placing, Placing::Assigned(_));
                state.time.follow(mark_after(input, row, has_copies));
            }
        }
    }

    #[inline(always)]
    fn waits_for_batch(&self) -> bool {
        self.closes_per_batch || self.hold == Some(KeyHold::Open)
    }

    /// Tells whether the key has nothing to give just now, and brings it up to date if so.
    #[inline(always)]
    fn is_calm(&mut self, slot: usize) -> bool {
        if self.waits_for_batch() {
            self.list(slot);
        } else if !self.slots[slot].value.rises_calmly(self.outlet.gives_ticks) {
            return false;
        }
        !self.turn.gives_late
    }
}

/// A row's mark holds only after its other half, and after its copies for other windows.
fn mark_after(Prepared { chunk, keys }: &Prepared, row: usize, has_copies: bool) -> KeyMark {
    let (marks, change) = (&chunk.rows.marks, chunk.rows.changes[row]);
    let is_copied = has_copies
        && marks.get(row + 1) == marks.get(row)
        && keys.bytes(row + 1) == keys.bytes(row)
        && chunk.rows.moments.get(row + 1) == Some(&chunk.moment(row));
    let holds = change != Change::UpdateBefore && !is_copied;
    marks.get(row).copied().filter(|_| holds).unwrap_or(KeyMark::NONE)
}
