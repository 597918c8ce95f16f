//! Where each step's rows come from and go to.

use super::{Aggregate, Output, OutputMode, Plan, Step, StepId, Windows};
use crate::time::Duration;

impl Step {
    pub fn inputs(&self) -> Vec<StepId> {
        match self {
            Self::Scan { .. } => Vec::new(),
            Self::Filter { input, .. }
            | Self::Project { input, .. }
            | Self::Dedupe { input, .. }
            | Self::Aggregate(Aggregate { input, .. })
            | Self::AssignWindows { input, .. }
            | Self::Collect { input, .. } => vec![*input],
            Self::WindowJoin { join, .. } | Self::IntervalJoin { join, .. } => {
                vec![join.left.input, join.right.input]
            }
            Self::Union { inputs } => inputs.clone(),
        }
    }

    /// Whether the rows that it gives come from its state.
    pub fn holds_rows(&self) -> bool {
        match self {
            Self::AssignWindows { windows, .. } => matches!(windows, Windows::Session { .. }),
            Self::Aggregate(_)
            | Self::Collect { .. }
            | Self::WindowJoin { .. }
            | Self::IntervalJoin { .. } => true,
            Self::Scan { .. }
            | Self::Filter { .. }
            | Self::Project { .. }
            | Self::Dedupe { .. }
            | Self::Union { .. } => false,
        }
    }
}

impl Plan {
    /// The steps that its rows go through, in order.
    pub fn steps_after(&self, id: StepId) -> impl Iterator<Item = (StepId, &Step)> {
        let reader = |id: StepId| {
            self.steps.iter().enumerate().skip(id).find(|(_, step)| step.inputs().contains(&id))
        };
        std::iter::successors(reader(id), move |(id, _)| reader(*id))
    }

    /// The query's output, if that is made of this step's rows.
    pub fn results_of(&self, id: StepId) -> Option<&Output> {
        (id + 1 == self.steps.len()).then_some(&self.output)
    }

    pub(super) fn is_complete_at(&self, id: StepId) -> bool {
        self.results_of(id).is_some_and(|output| output.mode == OutputMode::Complete)
    }

    /// How long after a window has closed the step that holds this one's rows still takes them.
    pub fn patience(&self, id: StepId) -> Duration {
        match self.steps_after(id).find(|(_, step)| step.holds_rows()) {
            Some((holder, _)) if self.is_complete_at(holder) => Duration::MAX + Duration::MAX,
            Some((_, Step::Aggregate(holder))) => holder.allowed_lateness,
            _ => Duration::ZERO,
        }
    }
}
