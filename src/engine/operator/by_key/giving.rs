//! Makes a window's row, and tells the reader of it.

use super::KeyedWindows;
use super::state::NextRow;
use super::turn::mark_of;
use crate::engine::chunk::{Change, Heading};
use crate::engine::key_time::KeyMark;
use crate::engine::keying::{decode_values, identity, spelling};
use crate::engine::operator::Context;
use crate::engine::operator::aggregation::group_row;
use crate::engine::round::Moment;
use crate::engine::row::Row;
use crate::engine::stages::{StageFault, watch_row};
use crate::engine::{Kind, Window};
use crate::expr::{Scope, Value};
use crate::plan::{Plan, Step, StepId};

/// Whoever reads the rows.
pub struct Outlet {
    /// Consumers replace a row by its key, and need no word of the old one.
    is_results: bool,
    /// A fill is told each rise of a key's watermark, also one that brings out no row.
    pub gives_ticks: bool,
}

impl Outlet {
    pub fn new(plan: &Plan, id: StepId) -> Self {
        let reader = plan.steps_after(id).next();
        let gives_ticks = reader.is_some_and(|(_, step)| matches!(step, Step::Fill(_)));
        Self { is_results: plan.results_of(id).is_some(), gives_ticks }
    }

    #[inline(always)]
    fn post(
        &self,
        (change, heading): (Change, Heading),
        (key, row): (&[u8], &[Value]),
        (mark, moment): (KeyMark, Moment),
        context: &mut Context,
    ) {
        context.out.push(moment, change, row);
        context.out.mark(mark);
        if self.is_results || self.gives_ticks {
            context.out.head(heading, key);
        }
    }

    pub fn tick(&self, key: &[u8], (mark, moment): (KeyMark, Moment), context: &mut Context) {
        if self.gives_ticks {
            let heading = Heading { kind: Kind::OnTime, window: None, is_final: false };
            let mark = KeyMark { is_tick: true, ..mark };
            let row = Row::from_iter(decode_values(spelling(key)));
            self.post((Change::Insert, heading), (key, &row), (mark, moment), context);
        }
    }

    fn take_back(
        &self,
        (change, window): (Change, Window),
        (key, old): (&[u8], &[u8]),
        when: (KeyMark, Moment),
        context: &mut Context,
    ) {
        let (heading, row) = (Heading::retract(Some(window)), Row::from_iter(decode_values(old)));
        self.post((change, heading), (key, &row), when, context);
    }
}

impl KeyedWindows {
    /// Gives `then` the key, and the window's row if it has one. Tells of a bad value in that.
    #[inline(always)]
    pub(super) fn visit(
        &mut self,
        slot: usize,
        (window, scope): (Window, &Scope),
        mut then: impl FnMut(&Outlet, &[u8], &[Value]),
    ) -> Option<Box<StageFault>> {
        let (held, mut fault) = (&mut self.slots[slot], None);
        let (group, is_merged) = self.shape.gather(&mut held.value, window, &mut self.groups)?;
        let mut values = self.groups.finish(group);
        if !self.counts_rows || values.next_back() != Some(0.into()) {
            let mut row = Row::new();
            group_row(&held.key, values, Some(window), &mut row);
            fault =
                watch_row(&self.stages, &row, scope, &mut |row| then(&self.outlet, &held.key, row));
        } else {
            drop(values);
        }
        if is_merged {
            self.groups.close(&[group]);
        }
        fault
    }

    /// Tells whether the reader got anything.
    #[inline]
    pub(super) fn give(
        &mut self,
        slot: usize,
        (window, kind, is_final): (Window, Kind, bool),
        mark: KeyMark,
        context: &mut Context,
    ) -> bool {
        let state = &mut self.slots[slot].value;
        let next = if kind == Kind::Early { NextRow::Early } else { NextRow::Late };
        let entry = match is_final {
            true => state.find_given(window).ok(),
            false => Some(state.note_given(window, next)),
        };
        let old = entry.and_then(|at| {
            state.given_mut()[at].is_stale = false;
            state.replace_row(at, None)
        });
        let (when, heading) =
            ((mark, self.turn.moment), Heading { kind, window: Some(window), is_final });
        let watermark = mark.shown().0.max(context.times.last());
        let scope = Scope { watermark, now: context.times.clock, bad_is_null: true };
        let mut given = None;
        let fault = self.visit(slot, (window, &scope), |outlet, key, row| {
            if let Some(old) = old.as_deref().filter(|_| !outlet.is_results) {
                outlet.take_back((Change::UpdateBefore, window), (key, old), when, context);
            }
            let change = if old.is_some() { Change::UpdateAfter } else { Change::Insert };
            outlet.post((change, heading), (key, row), when, context);
            let encoded = given.insert(Vec::new());
            if !is_final {
                row.iter().for_each(|value| value.write_exact(encoded));
            }
        });
        let (held, is_told) = (&mut self.slots[slot], given.is_some() || old.is_some());
        if let Some(fault) = fault {
            context.reject_value(&fault, Some((window, identity(&held.key))));
        }
        if let (None, Some(old)) = (&given, &old) {
            self.outlet.take_back((Change::Delete, window), (&held.key, old), when, context);
        } else if let Some(at) = entry.filter(|_| !is_final) {
            held.value.replace_row(at, given);
        }
        is_told
    }

    /// A larger session has taken the place of this one.
    pub(super) fn withdraw(&mut self, slot: usize, window: Window, context: &mut Context) {
        let held = &mut self.slots[slot];
        let Ok(at) = held.value.find_given(window) else { return };
        if let Some(old) = held.value.replace_row(at, None) {
            let when = (mark_of(&held.value, window), self.turn.moment);
            self.outlet.take_back((Change::Delete, window), (&held.key, &old), when, context);
        }
        held.value.drop_given(at..at + 1, |_, _| true);
    }
}
