//! Follows through a plan whether rows are only added, or can be replaced and taken back.

use super::{
    Catalog, Changelog, Checked, Grouping, Holding, Origin, OutputMode, Plan, Step, StepId,
};
use crate::expr::Expr;
use crate::time::Duration;

/// What a step's rows do to the table that the rows before them make up. `lateness` is how long
/// after its window's end a row can still change. One with no window always can.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Changes {
    Appended,
    /// Each row has a key, by which it replaces or takes back an earlier one.
    Upserted {
        lateness: Duration,
    },
    /// A row is taken back by its values alone. It takes an aggregate or a
    /// [`ResultTable`](super::ResultTable) to make results of such rows.
    Retracted {
        lateness: Duration,
    },
}

/// What a step does that it cannot undo when a row is taken back.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error(
    "{0} cannot read rows that change, as those of a running aggregate, an outer join or a query with \
     `allowed_lateness` do: apply it before the step that makes them change"
)]
pub struct Unretractable(pub(super) &'static str);

impl Changes {
    /// Of rows with no window, any of which can be taken back.
    pub const RETRACTED: Self = Self::Retracted { lateness: Duration::ZERO };

    pub fn lateness(self) -> Duration {
        match self {
            Self::Appended => Duration::ZERO,
            Self::Upserted { lateness } | Self::Retracted { lateness } => lateness,
        }
    }

    /// After a step that repeats rows or mixes them with others.
    pub fn unkeyed(self) -> Self {
        if self == Self::Appended { self } else { Self::Retracted { lateness: self.lateness() } }
    }

    /// For a step that cannot take a row back.
    pub fn appended_for(self, step: &'static str) -> Result<Self, Unretractable> {
        if self == Self::Appended { Ok(self) } else { Err(Unretractable(step)) }
    }

    /// For a step that computes these from each row. They must be the same when it is taken back.
    pub fn computing<'a>(
        self,
        exprs: impl IntoIterator<Item = &'a Expr>,
    ) -> Result<Self, Unretractable> {
        let moves = |expr: &Expr| matches!(expr, Expr::Now | Expr::Watermark);
        match exprs.into_iter().any(|expr| expr.contains(&moves)) {
            true => self.appended_for("an expression with NOW() or CURRENT_WATERMARK"),
            false => Ok(self),
        }
    }

    fn with(self, other: Self) -> Self {
        match (self, other) {
            (Self::Appended, only) | (only, Self::Appended) => only,
            _ => Self::Retracted { lateness: self.lateness().max(other.lateness()) },
        }
    }
}

impl Plan {
    /// For each step. The early rows of `update` output come on top.
    pub(super) fn changes(&self) -> Result<Vec<Changes>, Unretractable> {
        let mut all = Vec::new();
        for step in &self.steps {
            all.push(step.changes(of_inputs(step, &all), self)?);
        }
        Ok(all)
    }

    /// The first step that cannot read its input, if any.
    pub(super) fn unretractable_step(&self) -> Option<StepId> {
        let mut all = Vec::new();
        let mut steps = self.steps.iter();
        steps.position(|it| it.changes(of_inputs(it, &all), self).map(|it| all.push(it)).is_err())
    }

    fn result_changes(&self) -> Changes {
        self.changes().ok().and_then(|mut all| all.pop()).unwrap_or(Changes::Appended)
    }

    /// How long after its window's end a result can still change.
    pub fn result_lateness(&self) -> Duration {
        self.result_changes().lateness()
    }

    /// Whether a row of this step can be taken back.
    pub fn takes_back(&self, step: StepId) -> bool {
        self.changes().is_ok_and(|all| all[step] != Changes::Appended)
    }

    /// Whether no result is ever changed or retracted.
    pub fn has_final_rows(&self) -> bool {
        self.output.mode == OutputMode::Append && self.result_changes() == Changes::Appended
    }

    /// Settles which results of other queries are read, and prepares the aggregates for them.
    /// Gives how the last step's rows change.
    pub(super) fn follow_changes(
        &mut self,
        catalog: &dyn Catalog,
    ) -> Result<Changes, Unretractable> {
        let shows_early =
            self.output.mode != OutputMode::Append && self.steps.iter().all(passes_early_rows);
        let mut upstream_key = None;
        for source in &mut self.sources {
            let Origin::Query(name) = &source.origin else { continue };
            let Some(upstream) = catalog.query(name) else { continue };
            source.changelog = upstream.changelog(shows_early);
            upstream_key.clone_from(&upstream.plan.output.key);
        }
        let mut all = Vec::new();
        for id in 0..self.steps.len() {
            let (input, is_complete) = (of_inputs(&self.steps[id], &all), self.is_complete_at(id));
            if let Step::Aggregate(aggregate) = &mut self.steps[id] {
                aggregate.follow(input, is_complete);
            }
            all.push(self.steps[id].changes(input, self)?);
        }
        let last = all.pop().unwrap_or(Changes::Appended);
        if matches!(last, Changes::Upserted { .. }) && self.output.key.is_none() {
            self.output.key = upstream_key;
        }
        Ok(last)
    }
}

fn of_inputs(step: &Step, earlier: &[Changes]) -> Changes {
    let is_passed_on = |input: &StepId| !step.follows_table() || step.table_input() != Some(*input);
    step.inputs()
        .into_iter()
        .filter(is_passed_on)
        .map(|input| earlier[input])
        .fold(Changes::Appended, Changes::with)
}

/// Any other step waits for the watermark, and so has no use for a row before its window closes.
fn passes_early_rows(step: &Step) -> bool {
    (step.holding() == Holding::Nothing && step.windows().is_none())
        || matches!(step, Step::Aggregate(it) if it.grouping == Grouping::Running)
        || matches!(step, Step::ResultTable(_))
}

impl Checked {
    /// Whether its results never become final.
    pub(super) fn is_running(&self) -> bool {
        !self.has_window && !self.plan.has_final_rows()
    }

    /// How a query reads this one's results. `None` if all are final.
    pub(super) fn changelog(&self, shows_early: bool) -> Option<Changelog> {
        let has_early = self.plan.output.mode == OutputMode::Update;
        (!self.plan.has_final_rows()).then(|| Changelog {
            keeps_early: self.is_running() || (has_early && shows_early),
            lateness: self.plan.result_changes().lateness(),
            is_running: self.is_running(),
            is_bounded: self.is_running() && self.plan.has_bounded_rows(),
            is_provisional: self.plan.has_key_scope()
                && self.plan.result_changes() != Changes::Appended,
        })
    }
}
