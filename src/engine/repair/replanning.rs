//! What repairs keep when another plan takes the place of the query's.

use super::bases::Bases;
use super::index::TimeIndex;
use super::reach::Extent;
use super::{GivenResults, Repairs, Span};
use crate::engine::Engine;

impl Engine {
    /// Call once the new plan is the engine's.
    pub(in crate::engine) fn replan_repairs(&mut self) {
        let space = self.space().clone();
        let (fresh, repairs) = (Repairs::new(&self.plan, &space), &mut self.repairs);
        let extent = repairs.reach.extent;
        (repairs.reach, repairs.work, repairs.bases) = (fresh.reach, None, Bases::default());
        if self.plan.sources.iter().any(|source| source.is_query()) {
            repairs.bases.note_read(Span::ALL);
        }
        if extent == repairs.reach.extent {
            return;
        }
        // The old plan has not noted where in the log its times lie.
        let given = &mut self.publisher.given;
        let count = given.count;
        (repairs.inputs, *given) = (fresh.inputs, GivenResults::new(repairs, &space));
        given.count = count;
        repairs.inputs.iter_mut().chain(given.index()).for_each(TimeIndex::give_up);
        if extent == Extent::Nothing && self.counts.late > 0 {
            repairs.state.add_waiting(Span::ALL, self.clock);
        }
    }
}
