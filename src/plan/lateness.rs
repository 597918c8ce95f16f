//! Gives `allowed_lateness` to the windows that a late event must pass on its way to the results.

use super::changes::Unretractable;
use super::spec::{LateRowsKind, QuerySpec};
use super::{Aggregate, Catalog, Faults, Grouping, OutputMode, Plan, Step, StepId};
use crate::time::Duration;

const FIELD: &str = "allowed_lateness";
const REMEDY: &str = "leave it out, and use a longer watermark.delay";

pub(super) fn set(
    plan: &mut Plan,
    lateness: Duration,
    catalog: &dyn Catalog,
    objections: &mut Faults,
) -> Result<(), &'static str> {
    if lateness == Duration::ZERO {
        return Ok(());
    }
    let needs_window = "needs an aggregation by time window as the last step: leave it out";
    let last = last_window(plan).and_then(|id| plan.steps.get_mut(id));
    let Some(Step::Aggregate(last)) = last else { return Err(needs_window) };
    if plan.output.mode == OutputMode::Complete {
        return Err("is not used by `complete` output, where nothing is late: leave it out");
    } else if !last.grouping.is_by_time() {
        return Err(needs_window);
    }
    last.allowed_lateness = lateness;
    let mut corrected = plan.clone();
    for step in &mut corrected.steps {
        if let Step::Aggregate(inner) = step
            && inner.grouping.is_by_time()
        {
            inner.allowed_lateness = lateness;
        }
    }
    let obstacle = |mut plan: Plan| plan.follow_changes(catalog).err();
    match (obstacle(corrected.clone()), obstacle(plan.clone())) {
        (None, _) => *plan = corrected,
        (Some(Unretractable(step)), None) => objections.add(
            FIELD,
            format!("would change the rows of an inner window, which {step} cannot read: {REMEDY}"),
        ),
        // It is refused with no lateness too.
        (Some(_), Some(_)) => {}
    }
    if let Some(step) = closed_by(plan, plan.alert().map_or(plan.steps.len() - 1, |it| it.input)) {
        objections
            .add(FIELD, format!("has no effect after {step}, which takes no late event: {REMEDY}"));
    }
    Ok(())
}

pub(super) fn set_late_rows(plan: &mut Plan, spec: &QuerySpec, faults: &mut Faults) {
    let last =
        last_window(plan).filter(|_| plan.last_aggregate().is_some() || plan.alert().is_some());
    let gives_any = last.is_some_and(|id| plan.steps[id].allowed_lateness() > Duration::ZERO);
    if spec.late_rows.is_some() && !gives_any {
        faults.add(
            "late_rows",
            "needs a window with `allowed_lateness`: set that, or leave this out",
        );
    }
    plan.output.has_late_rows_per_batch = spec.late_rows == Some(LateRowsKind::PerBatch);
}

/// The aggregate whose rows are the results, or are what the query's alert watches.
fn last_window(plan: &Plan) -> Option<StepId> {
    let mut watched = plan.clone();
    watched.steps.truncate(plan.alert().map_or(plan.steps.len(), |alert| alert.input + 1));
    watched.result_aggregate().map(|(id, _)| id)
}

/// What keeps late events from a step, if every way to it has such a thing.
fn closed_by(plan: &Plan, id: StepId) -> Option<&'static str> {
    plan.steps[id].bars_late_events().or_else(|| {
        let ways = plan.steps[id].inputs().into_iter().map(|input| closed_by(plan, input));
        ways.collect::<Option<Vec<_>>>()?.pop()
    })
}

/// A session whose rows wait for its bounds lets go of them when it closes.
pub(super) fn check_sessions(plan: &Plan, objections: &mut Faults) {
    let only_input = |step: &&Step| {
        let [input] = step.inputs()[..] else { return None };
        (!step.holds_rows() && step.windows().is_none()).then(|| &plan.steps[input])
    };
    let reopens = |aggregate: &Aggregate| {
        let maker = std::iter::successors(Some(&plan.steps[aggregate.input]), only_input).last();
        aggregate.allowed_lateness > Duration::ZERO
            && matches!(aggregate.grouping, Grouping::Assigned(_))
            && matches!(maker, Some(Step::AssignWindows(it)) if it.windows.is_session())
    };
    if plan.steps.iter().any(|step| matches!(step, Step::Aggregate(it) if reopens(it))) {
        let sessions = "sessions whose bounds are read for each event, or that are grouped by \
                        other keys than their own";
        objections.add(FIELD, format!("cannot reopen {sessions}: {REMEDY}"));
    }
}
