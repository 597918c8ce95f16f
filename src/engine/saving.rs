//! Takes a snapshot a piece at a time, so that a query with much state goes on meanwhile.

use std::sync::Arc;

use super::operator::Flow;
use super::state::Saver;
use super::{Engine, Snapshot};
use crate::plan::Plan;

/// About how many groups one piece writes.
const BUDGET: isize = if cfg!(test) { 2 } else { 8192 };

/// No row waits between these pieces, so they are larger.
const PAGING_BUDGET: isize = 8 * BUDGET;

pub struct Saving {
    saver: Saver,
    /// Another may be in force before it is whole.
    plan: Arc<Plan>,
    operators_done: usize,
}

impl Engine {
    /// Call at rest, with no other under way. The snapshot is of the state as it is now.
    pub fn begin_snapshot(&mut self) {
        let plan = Arc::clone(&self.plan);
        self.saving = Some(Saving { saver: self.save(), plan, operators_done: 0 });
    }

    /// Does one piece, between any two steps. Gives the snapshot once it is whole.
    pub fn go_on_with_snapshot(&mut self) -> Option<Snapshot> {
        let flow = self.go_on_saving(BUDGET);
        let whole = self.saving.take_if(|_| flow == Flow::Done)?;
        Some(self.snapshot_of(whole.saver, &whole.plan))
    }

    /// One piece of paging out what the last snapshot found unchanged. Tells whether there is more.
    pub fn tidy(&mut self) -> bool {
        let is_free = self.saving.is_none() && self.is_at_rest() && !self.is_busy();
        is_free && self.graph.tidy(&mut { BUDGET }) == Flow::Paused
    }

    /// One piece of [`Self::page_out`]. Tells whether there is more.
    pub fn page_out_some(&mut self) -> bool {
        let mut flow = self.go_on_saving(PAGING_BUDGET);
        if flow == Flow::Done {
            let space = self.space().clone();
            space.frugally(|| flow = self.graph.page_out_some(&mut { PAGING_BUDGET }));
        }
        if flow == Flow::Done {
            self.page_out();
        }
        flow == Flow::Paused
    }

    pub(super) fn go_on_saving(&mut self, mut budget: isize) -> Flow {
        let Some(Saving { saver, operators_done, .. }) = &mut self.saving else {
            return Flow::Done;
        };
        self.graph.go_on_saving(saver, operators_done, &mut budget)
    }

    /// A snapshot that is under way is finished first, and waits to be fetched.
    pub(super) fn save_whole(&mut self) -> Saver {
        let _ = self.go_on_saving(isize::MAX);
        let mut saver = self.save();
        let _ = self.graph.go_on_saving(&mut saver, &mut 0, &mut { isize::MAX });
        saver
    }

    /// Has every table that an operator would save let go of its memory.
    pub(super) fn flush_tables(&mut self) {
        let _ = self.go_on_saving(isize::MAX);
        let mut saver = Saver::flushing();
        self.save_repairs(&mut saver);
        self.graph.save(&mut saver);
        let _ = self.graph.go_on_saving(&mut saver, &mut 0, &mut { isize::MAX });
    }
}
