//! Where each step's rows come from and go to.

use super::{Aggregate, Output, OutputMode, Plan, ResultTable, Stage, Step, StepId};
use crate::expr::Expr;
use crate::time::Duration;

impl Plan {
    /// The steps that its rows go through, in order.
    pub fn steps_after(&self, id: StepId) -> impl Iterator<Item = (StepId, &Step)> {
        let reader = |id: StepId| {
            self.steps.iter().enumerate().skip(id).find(|(_, step)| step.inputs().contains(&id))
        };
        std::iter::successors(reader(id), move |(id, _)| reader(*id))
    }

    /// Whether a window or an alert reads its rows, which then cannot wait for the end of their micro-batch.
    pub fn is_read_at_once(&self, id: StepId) -> bool {
        let mut readers = self.steps_after(id).take_while(|(_, it)| !matches!(it, Step::Settle(_)));
        self.has_untimed_alert() || readers.any(|(_, step)| step.windows().is_some())
    }

    /// The query's output, if that is made of this step's rows.
    pub fn results_of(&self, id: StepId) -> Option<&Output> {
        (id + 1 == self.steps.len()).then_some(&self.output)
    }

    /// The last step, if it is one.
    pub fn last_aggregate(&self) -> Option<&Aggregate> {
        if let Step::Aggregate(last) = self.steps.last()? { Some(last) } else { None }
    }

    /// The last step, if it is one.
    pub fn result_table(&self) -> Option<&ResultTable> {
        if let Step::ResultTable(last) = self.steps.last()? { Some(last) } else { None }
    }

    /// Which of [`Output::columns`] hold the parts of the results' key, if all of those are selected.
    pub(super) fn key_columns(&self) -> Option<Vec<usize>> {
        let after = |column: usize, stage: &Stage| match stage {
            Stage::Project(values) => values.iter().position(|it| *it == Expr::Column(column)),
            Stage::Filter(_) | Stage::Rank { .. } => Some(column),
        };
        let (key, stages) = match self.last_aggregate() {
            Some(last) => ((0..last.keys.len()).collect(), &last.stages),
            None => self.result_table().and_then(|last| Some((last.key.clone()?, &last.stages)))?,
        };
        let selected = |part| self.output.columns.iter().position(|(_, column)| *column == part);
        key.into_iter().map(|part| selected(stages.iter().try_fold(part, after)?)).collect()
    }

    /// For a reader who takes only the first so many results: the last ranking then keeps no more.
    pub fn stop_ranking_after(&mut self, results: u64) {
        let has_final_rows = self.has_final_rows();
        let stages = self.steps.last_mut().and_then(|last| last.stages_mut());
        for stage in stages.into_iter().flatten().rev().filter(|_| has_final_rows) {
            match stage {
                Stage::Project(_) => {}
                Stage::Filter(_) => return,
                Stage::Rank { limit, .. } => {
                    return *limit = Some(limit.map_or(results, |limit| limit.min(results)));
                }
            }
        }
    }

    pub fn keeps_state(&self) -> bool {
        self.steps.iter().any(|step| step.describe_state(self).is_some())
    }

    pub(super) fn is_complete_at(&self, id: StepId) -> bool {
        self.results_of(id).is_some_and(|output| output.mode == OutputMode::Complete)
    }

    /// How long after a window has closed the step that holds this one's rows still takes them.
    /// That is at least as long as they can change.
    pub fn patience(&self, id: StepId) -> Duration {
        let own = self.changes().map_or(Duration::ZERO, |changes| changes[id].lateness());
        match self.steps_after(id).find(|(_, step)| step.holds_rows()) {
            Some((holder, _)) if self.is_complete_at(holder) => Duration::MAX + Duration::MAX,
            Some((_, holder)) => holder.allowed_lateness().max(own),
            None => own,
        }
    }
}
