//! The operators' work beside their rows: the rest of a save, and tidying.

use super::Graph;
use crate::engine::operator::Flow;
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

    pub fn tidy(&mut self, budget: &mut isize) -> Flow {
        let is_done = self.nodes.iter_mut().all(|node| node.operator.tidy(budget) == Flow::Done);
        if is_done { Flow::Done } else { Flow::Paused }
    }
}
