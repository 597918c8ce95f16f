//! Whether a plan's results can be computed again, and how often that is done unasked.

use serde_json::Value;

use super::options::Options;
use super::spec::RepairSpec;
use super::{Faults, Holding, Origin, Plan, Schedule, Step};
use crate::time::Duration;

/// Each repair is two synced writes.
const SHORTEST_INTERVAL: Duration = Duration::from_seconds(1);

impl Plan {
    /// What its results rest on besides its events, if anything, as the end of "it cannot be repaired, since".
    pub fn repair_obstacle(&self) -> Option<&'static str> {
        let from_state = self.steps.iter().enumerate().filter(|(_, step)| step.holds_rows());
        let mut after_state =
            from_state.flat_map(|(id, step)| self.steps_after(id).map(|it| it.1).chain([step]));
        if self.sources.iter().any(|source| source.time.uses_watermark())
            || self.steps.iter().any(|step| has_term(step, "watermark"))
        {
            Some("it uses CURRENT_WATERMARK, whose value depends on the order in which events came")
        } else if after_state.any(|step| has_term(step, "now")) {
            Some(
                "it uses NOW() in or after a step that holds rows, where that is the time of each result",
            )
        } else if self.has_untimed_alert() {
            Some(
                "its alert takes rows as they come, so what it gives depends on when each event came",
            )
        } else if self.has_key_scope()
            && self.steps.iter().any(|it| matches!(it, Step::Alert(it) if it.rule.when.is_none()))
        {
            Some("with a watermark for each key, `absent` goes by when each event came")
        } else if self
            .steps
            .iter()
            .any(|it| matches!(it, Step::Process(it) if it.sequence.time.is_none()))
        {
            Some(
                "its process function goes by arrival, so what it gives depends on when each event came",
            )
        } else if self.state_ttl.is_some() || self.steps.iter().any(|step| step.has_ttl_hint()) {
            Some("what it forgets under `state_ttl` depends on when its rows were written")
        } else if self.sources.iter().any(|it| it.watermark.max_drift.is_some())
            && !self.is_one_window()
        {
            Some("`max_drift` leaves events unread that its state would be rebuilt with")
        } else {
            None
        }
    }

    /// Whether it only puts the events of streams into windows that do not merge.
    pub fn is_one_window(&self) -> bool {
        let Some((Step::Aggregate(last), earlier)) = self.steps.split_last() else { return false };
        let is_plain = |step: &Step| {
            step.holding() == Holding::Nothing
                && step.windows().is_none()
                && !matches!(step, Step::Unnest(_))
        };
        self.output.mode != super::OutputMode::Complete
            && matches!(&last.grouping, super::Grouping::Windows(it) if !it.is_session())
            && earlier.iter().all(is_plain)
            && self.sources.iter().all(|source| matches!(source.origin, Origin::Stream(_)))
    }
}

/// Whether an expression of the step has that term. A stored expression is a list of its terms.
fn has_term(step: &Step, term: &str) -> bool {
    fn within(form: &Value, term: &str) -> bool {
        match form {
            Value::Array(list) => {
                list.iter().any(|it| it.as_str() == Some(term) || within(it, term))
            }
            Value::Object(members) => (members.iter())
                .any(|(name, it)| !matches!(name.as_str(), "field" | "path") && within(it, term)),
            _ => false,
        }
    }
    serde_json::to_value(step).is_ok_and(|form| within(&form, term))
}

pub(super) fn check(spec: &RepairSpec, plan: &Plan, faults: &mut Faults) {
    if let Some(obstacle) = plan.repair_obstacle() {
        faults.add("repair", format!("the query cannot be repaired, since {obstacle}"));
    } else if plan.trigger.schedule == Schedule::AvailableNow {
        faults.add("repair", "would start runs of an `available_now` query: ask for each repair");
    }
    let mut options = Options::new("repair", faults);
    options.require("a repair", "every", spec.every.is_some(), "\"1h\"");
    if options.duration("every", &spec.every).is_some_and(|every| every < SHORTEST_INTERVAL) {
        options.fault("every", format!("must be at least {SHORTEST_INTERVAL}"));
    }
}
