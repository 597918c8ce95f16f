//! Whether other rules can move an event from one row to another.

use crate::engine::{Deviations, Settled};
use crate::expr::{DataType, Expr};
use crate::plan::{Grouping, Plan, SourceColumn, Step, StepId, Windows};

/// Where a key comes from, in the order in which other rules are more likely to change it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    Field,
    /// A path, or the flat field of that name.
    Path,
    /// A step whose columns are not those of its input.
    HeldRow,
    Computed,
}

/// Whether it has windows whose bounds depend on the events.
pub fn has_floating_windows(plan: &Plan) -> bool {
    let has_sessions = |step: &Step| step.windows().is_some_and(Windows::is_session);
    Settled::needs_rejects(plan) || plan.steps.iter().any(has_sessions)
}

/// Whether it gives one row for each that it takes, under any rules.
pub fn passes_every_row(step: &Step) -> bool {
    matches!(step, Step::Scan(_) | Step::Union { .. } | Step::Project(_))
}

/// Whether a replay that contradicts a stored final row may also have cut the windows elsewhere. It
/// would then count an event of that row again, or leave out one that the row lacks.
pub fn may_have_shifted(plan: &Plan, seen: Deviations) -> bool {
    let Some((last, before)) = plan.last_aggregate().zip(plan.steps.split_last().map(|it| it.1))
    else {
        return has_floating_windows(plan);
    };
    let has_other_keys = match key_origin(plan) {
        Origin::Field => false,
        Origin::Path => seen.has_flat_fields,
        Origin::HeldRow | Origin::Computed => true,
    };
    if let Grouping::Count { .. } = last.grouping {
        let has_other_events = seen.has_new_rejects || !before.iter().all(passes_every_row);
        return has_other_events || has_other_keys || seen.has_merged_spellings;
    }
    // Sessions that are the query's rows show their bounds, and the engine keeps to those.
    Settled::needs_rejects(plan) || has_floating_windows(plan) && has_other_keys
}

pub fn has_computed_key(plan: &Plan) -> bool {
    matches!(key_origin(plan), Origin::Path | Origin::Computed)
}

fn key_origin(plan: &Plan) -> Origin {
    let keys = plan
        .last_aggregate()
        .into_iter()
        .flat_map(|last| last.keys.iter().map(|key| origin(plan, last.input, key)));
    keys.max().unwrap_or(Origin::Field)
}

/// `expr` reads the rows of that step.
fn origin(plan: &Plan, id: StepId, expr: &Expr) -> Origin {
    let column = match expr.path().0 {
        Expr::Collate { value, .. } => return origin(plan, id, value),
        Expr::Coalesce(forms) => {
            return forms.iter().map(|form| origin(plan, id, form)).fold(Origin::Field, Ord::max);
        }
        Expr::Column(column) => *column,
        _ => return Origin::Computed,
    };
    match &plan.steps[id] {
        Step::Scan(scan) => match plan.sources[scan.source].columns.get(column) {
            Some(SourceColumn::Dotted { .. }) => Origin::Path,
            // A time depends on its zone, and on how many of its digits count.
            Some(
                SourceColumn::Field {
                    declared: Some(DataType::Timestamp | DataType::Date), ..
                }
                | SourceColumn::EventTime
                | SourceColumn::Timestamp
                | SourceColumn::AppendTime,
            ) => Origin::Computed,
            _ => Origin::Field,
        },
        step if step.holds_rows() => Origin::HeldRow,
        step => {
            let moved = step.projection().and_then(|columns| columns.into_iter().nth(column));
            let expr = moved.unwrap_or(Expr::Column(column));
            let inputs = step.inputs().into_iter().map(|input| origin(plan, input, &expr));
            inputs.fold(Origin::Field, Ord::max)
        }
    }
}
