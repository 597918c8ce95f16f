//! Gives every row that the reader holds again, for a plan that takes the place of another.

use super::KeyedWindows;
use super::state::NextRow;
use super::turn::Then;
use super::walk::Walk;
use crate::engine::Window;
use crate::engine::operator::{Context, Flow};
use crate::time::Timestamp;

pub struct Restating {
    walk: Walk,
    early_until: Timestamp,
}

impl KeyedWindows {
    pub(super) fn begin_restating(&mut self, early_until: Timestamp) {
        self.restating = Some(Box::new(Restating { walk: Walk::new(&self.slots), early_until }));
    }

    pub(super) fn go_on_restating(&mut self, context: &mut Context) -> Flow {
        while self.serve(context) == Flow::Done && !context.must_pause() {
            let Some(Restating { walk, early_until }) = self.restating.as_deref_mut() else {
                return Flow::Done;
            };
            let until = *early_until;
            let Some((slot, was_paged)) = walk.next(&mut self.slots, &mut self.groups) else {
                self.restating = None;
                return Flow::Done;
            };
            if !was_paged {
                self.take_out(slot);
            }
            self.make_stale(slot, until);
            self.turn.begin(slot, if was_paged { Then::PageOut } else { Then::Stay }, context);
            self.turn.ends_batch = true;
        }
        Flow::Paused
    }

    fn make_stale(&mut self, slot: usize, early_until: Timestamp) {
        let state = &mut self.slots[slot].value;
        let windows = self.shape.windows(&state.panes, Window::ALL_TIME.start);
        let is_open = |window: &Window| !state.time.has_closed(window.end, window.end);
        let shown = Vec::from_iter(windows.take_while(|it| it.end <= early_until).filter(is_open));
        shown.into_iter().for_each(|window| _ = state.note_given(window, NextRow::Early));
        for at in (0..state.given().len()).rev() {
            let given = &mut state.given_mut()[at];
            given.is_stale = true;
            if given.next == NextRow::Early && given.window.end > early_until {
                state.drop_given(at..at + 1, |_, _| true);
            }
        }
    }
}
