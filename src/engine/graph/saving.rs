//! The operators' work beside their rows: the rest of a save, and paging out.

use super::Graph;
use crate::engine::operator::{Flow, Goes, Operator};
use crate::engine::state::Saver;

impl Graph {
    /// Goes on with what [`Self::save`] began. `done` counts the operators that have finished.
    pub fn go_on_saving(
        &mut self,
        saver: &mut Saver,
        done: &mut usize,
        budget: &mut isize,
    ) -> Flow {
        while let Some(node) = self.nodes.get_mut(*done) {
            if node.operator.go_on_saving(&mut saver.of(node.owner), budget) == Flow::Paused {
                return Flow::Paused;
            }
            *done += 1;
        }
        Flow::Done
    }

    /// For a plan in which one step holds state. Tells whether that could.
    pub fn drop_groups(&mut self, goes: Goes) -> bool {
        self.nodes.iter_mut().any(|node| node.operator.drop_groups(goes))
    }

    pub fn tidy(&mut self, budget: &mut isize) -> Flow {
        self.for_each_until_paused(|operator| operator.tidy(budget))
    }

    pub fn page_out_some(&mut self, budget: &mut isize) -> Flow {
        self.for_each_until_paused(|operator| operator.page_out_some(budget))
    }

    fn for_each_until_paused(&mut self, mut work: impl FnMut(&mut dyn Operator) -> Flow) -> Flow {
        let is_done = self.nodes.iter_mut().all(|node| work(&mut *node.operator) == Flow::Done);
        if is_done { Flow::Done } else { Flow::Paused }
    }
}
