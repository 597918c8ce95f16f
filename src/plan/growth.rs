//! State that no watermark frees, and the time to live that bounds it.

use super::{Faults, Holding, Plan, Step, StepId};
use crate::time::Duration;

const FIELD: &str = "state_ttl";

/// Whether a step's state stays in proportion to what is recent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Growth {
    Bounded,
    /// It only grows, and `state_ttl` would bound it.
    Growing,
    /// A key is forgotten once it has not been written for so long.
    Expiring(Duration),
    /// It only grows, because `complete` output keeps every window.
    Endless,
}

impl Growth {
    /// Of state that nothing but this time to live frees.
    pub fn under(ttl: Option<Duration>) -> Self {
        ttl.map_or(Self::Growing, Self::Expiring)
    }

    pub fn ttl(self) -> Option<Duration> {
        if let Self::Expiring(ttl) = self { Some(ttl) } else { None }
    }

    /// Of state that follows two others.
    pub fn with(self, other: Self) -> Self {
        match (self, other) {
            (Self::Bounded, only) | (only, Self::Bounded) => only,
            (Self::Expiring(one), Self::Expiring(other)) => Self::Expiring(one.max(other)),
            _ => Self::Growing,
        }
    }
}

impl Plan {
    /// The time to live of state that has this hint. A hint of zero keeps it for ever.
    pub fn ttl_given(&self, hint: Option<Duration>) -> Option<Duration> {
        hint.or(self.state_ttl).filter(|ttl| *ttl > Duration::ZERO)
    }

    pub fn ttl_of(&self, step: StepId) -> Option<Duration> {
        self.steps[step].growth(self).ttl()
    }

    /// Of state that holds something for each row that `input` has given, and not taken back.
    pub fn growth_over(&self, input: StepId, hint: Option<Duration>) -> Growth {
        let is_bounded = hint.is_none() && self.growth_of_rows(input) == Growth::Bounded;
        if is_bounded { Growth::Bounded } else { Growth::under(self.ttl_given(hint)) }
    }

    pub(super) fn has_bounded_rows(&self) -> bool {
        let last = self.steps.len().checked_sub(1);
        last.is_some_and(|last| self.growth_of_rows(last) == Growth::Bounded)
    }

    /// Of the rows that a step has given, and not taken back.
    pub(super) fn growth_of_rows(&self, id: StepId) -> Growth {
        let (step, piling_up) = (&self.steps[id], Growth::under(self.state_ttl));
        let is_bounded = match step {
            Step::Scan(scan) => self.sources[scan.source].changelog.is_some_and(|it| it.is_bounded),
            _ => matches!(step, Step::Values(_)),
        };
        match step.growth(self) {
            _ if is_bounded => Growth::Bounded,
            Growth::Bounded if !step.holds_rows() => {
                let inputs = step.inputs().into_iter().map(|input| self.growth_of_rows(input));
                inputs.reduce(Growth::with).unwrap_or(piling_up)
            }
            // Only rows that can be taken back at any time are all in the step's state.
            Growth::Bounded if step.holding() == Holding::Timed || !self.takes_back(id) => {
                piling_up
            }
            own => own,
        }
    }

    /// Whether some step forgets rows, and so may later take back one that another has forgotten.
    pub fn forgets_rows(&self) -> bool {
        self.state_ttl.is_some() || self.steps.iter().any(|step| step.has_ttl_hint())
    }

    /// What a step keeps, and what frees that.
    pub(super) fn describe_state(&self, step: StepId) -> Option<String> {
        let kept = self.steps[step].describe_state(self)?;
        Some(match self.steps[step].growth(self) {
            Growth::Bounded => kept,
            Growth::Growing => format!("{kept}, for ever: it only grows, unless {FIELD} is set"),
            Growth::Expiring(ttl) => format!("{kept}, until unchanged for {ttl} ({FIELD})"),
            Growth::Endless => {
                format!("{kept}, for ever: it only grows, as the output is complete")
            }
        })
    }

    /// Warns of the state that only grows, and refuses a `state_ttl` that would bound nothing.
    pub(super) fn check_growth(&self, warnings: &mut Vec<String>, faults: &mut Faults) {
        let growths = Vec::from_iter(self.steps.iter().map(|step| step.growth(self)));
        let remedies = [
            (Growth::Growing, "set `state_ttl` to forget what stays unchanged for that long"),
            (Growth::Endless, "`complete` output keeps every window, and `update` does not"),
        ];
        for (growth, remedy) in remedies {
            let mut steps = (0..growths.len()).filter(|step| growths[*step] == growth);
            warnings.extend(steps.next().map(|step| {
                let kept = self.steps[step].describe_state(self).unwrap_or_default();
                format!("the state only grows, since the query keeps {kept}: {remedy}")
            }));
        }
        let unbounded = Self { state_ttl: None, ..self.clone() };
        let is_used = |step: StepId| growths[step] != self.steps[step].growth(&unbounded);
        let has_hints = self.steps.iter().any(|step| step.has_ttl_hint());
        if self.state_ttl.is_some() && !has_hints && !(0..growths.len()).any(is_used) {
            faults.add(FIELD, "would bound nothing, as no state here waits for it: leave it out");
        }
    }
}
