//! `late_rows: per_batch`: a closed window gives its `late` rows when the micro-batch ends, or just
//! before it is gone.

use super::Aggregation;
use super::firing::Job;
use super::touched::{Dealt, Keys};
use crate::engine::operator::{Context, Flow};
use crate::engine::window::WindowStore;
use crate::engine::{Kind, Window};
use crate::time::Watermark;

impl<S: WindowStore> Aggregation<S> {
    /// The window has closed, and this key of it has changed. With none, only its ranks may have.
    pub(super) fn fire_late(&mut self, window: Window, key: Option<&[u8]>) {
        if self.has_late_rows_per_batch {
            self.late.get_or_insert_with(|| Dealt::new(&self.space)).add(window, key);
        } else {
            self.firing.push(Job::fire(Kind::Late, window, Some(Keys::of(key))));
        }
    }

    /// Finishes what is under way, and then gives those of the windows that end by this watermark.
    #[inline]
    pub(super) fn give_late(&mut self, until: Watermark, context: &mut Context) -> Flow {
        while self.finish_firing(context) == Flow::Done {
            let Some(late) = &mut self.late else { return Flow::Done };
            match late.first_window() {
                Some(window) if until.has_reached(window.end) => {
                    self.firing.push(Job::fire(Kind::Late, window, Some(late.take(window))));
                }
                Some(_) => return Flow::Done,
                None => self.late = None,
            }
        }
        Flow::Paused
    }

    #[inline]
    pub(super) fn finish_firing(&mut self, context: &mut Context) -> Flow {
        match self.correct(context) {
            Flow::Done => self.firing.run(&mut self.store, &mut self.groups, context),
            Flow::Paused => Flow::Paused,
        }
    }
}
