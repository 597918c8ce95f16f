//! Lets the last aggregation of a plan go on with groups that were begun with other calls.
//!
//! Stored groups are not rewritten. So each call keeps its place: one that is no longer wanted
//! takes no more rows, and a new one goes last.

use super::terms::Term;
use crate::expr::{Expr, Value};
use crate::plan::{Aggregate, AggregateCall, Grouping, Plan, Stage, Step, Windows};

/// Each list has the terms of that aggregation's calls. `None` if a new call needs the groups kept
/// in another way.
pub fn keep_places(
    (old, old_terms): (&Aggregate, &[Term]),
    (new, new_terms): (&Plan, &[Term]),
) -> Option<Plan> {
    let mut plan = new.clone();
    let Some(Step::Aggregate(last)) = plan.steps.last_mut() else { return None };
    let place = |terms: &[Term], term: &Term| terms.iter().position(|it| it == term);
    let kept = |(call, term): (&AggregateCall, &Term)| match place(new_terms, term) {
        Some(at) => AggregateCall { is_added: call.is_added, ..last.calls[at].clone() },
        None => retired(call),
    };
    let mut calls = Vec::from_iter(old.calls.iter().zip(old_terms).map(kept));
    let mut moved = Vec::from_iter(0..last.keys.len());
    for (call, term) in last.calls.iter().zip(new_terms) {
        let at = place(old_terms, term).unwrap_or(calls.len());
        if at == calls.len() {
            calls.push(
                can_add(old, call).then(|| AggregateCall { is_added: true, ..call.clone() })?,
            );
        }
        moved.push(last.keys.len() + at);
    }
    let width = last.keys.len() + calls.len();
    let mut remap =
        |column: usize| moved.get(column).copied().unwrap_or_else(|| column - moved.len() + width);
    last.calls = calls;
    for stage in &mut last.stages {
        let exprs: Vec<&mut Expr> = match stage {
            Stage::Filter(predicate) => vec![predicate],
            Stage::Project(columns) => columns.iter_mut().collect(),
            Stage::Rank { partition_by, order_by, .. } => {
                partition_by.iter_mut().chain(order_by.iter_mut().map(|it| &mut it.value)).collect()
            }
        };
        exprs.into_iter().for_each(|expr| expr.remap_columns(&mut remap));
        if matches!(stage, Stage::Project(_)) {
            return Some(plan);
        }
    }
    let output = &mut plan.output;
    let named = output.columns.iter_mut().map(|(_, column)| column);
    named.chain(&mut output.spreads).chain(&mut output.time).for_each(|it| *it = remap(*it));
    Some(plan)
}

fn retired(call: &AggregateCall) -> AggregateCall {
    let mut call =
        AggregateCall { filter: Some(Expr::Literal(Value::Bool(false))), ..call.clone() };
    call.arguments.iter_mut().for_each(|argument| argument.substitute(&[]));
    call
}

/// Where windows overlap, how their groups are kept depends on whether a call keeps each value.
fn can_add(old: &Aggregate, call: &AggregateCall) -> bool {
    let mut first = old.calls.iter().filter(|it| !it.is_added);
    match &old.grouping {
        Grouping::Count { size, slide } if slide < size => {
            !call.keeps_each_value() || first.any(AggregateCall::keeps_each_value)
        }
        Grouping::Windows(Windows::Sliding { .. } | Windows::Cumulative { .. }) => {
            old.reads_changes
                || !call.would_show_retraction()
                || !first.clone().any(AggregateCall::keeps_each_value)
                || first.any(AggregateCall::would_show_retraction)
        }
        _ => true,
    }
}
