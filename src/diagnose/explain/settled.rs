//! A query in which no row waits for the watermark.

use super::Explanation;
use super::facts::Facts;
use super::words::count;
use crate::plan::{Gives, Grouping, OutputMode, Reach, SetRule, Step};

pub fn explain(facts: &Facts) -> Explanation {
    let (mut grouping, mut has_windows) = (None, false);
    for step in &facts.plan.steps {
        if let Step::Aggregate(aggregate) = step {
            grouping = Some(&aggregate.grouping);
        }
        has_windows |= step.bars_late_events().is_some();
    }
    has_windows |= grouping.is_some_and(|grouping| *grouping != Grouping::Running);
    let text = match grouping {
        _ if matches!(facts.plan.steps.last(), Some(Step::Alert(_))) => {
            "No alert is about to fire or to be resolved: a row comes only when a key's state has \
             changed for long enough. The query's table lists those that are firing."
        }
        Some(Grouping::Count { slide, .. }) => &format!(
            "A count window waits for no watermark: it gives a row after every {} of one key.",
            count(*slide, "event")
        ),
        _ if facts.status.counts.counted > 0 && !facts.has_results => return no_row(facts),
        _ if facts.plan.output.mode == OutputMode::Complete => {
            "In complete mode nothing waits for the watermark: each micro-batch that counts an \
             event gives every row."
        }
        None if facts.plan.steps.iter().any(|step| matches!(step, Step::FirstRow(_))) => {
            "No row waits for the watermark: each key so far has had its earliest row, and only a \
             new key gives another."
        }
        None if facts.plan.steps.iter().any(|step| matches!(step, Step::Sort(_))) => {
            "No row waits for the watermark: all so far have been put in order. The next event that \
             is not late waits until the watermark has passed its time."
        }
        _ if has_windows => {
            "No window is open: each one that took an event has closed. The next event that is not \
             late opens another."
        }
        _ if facts
            .plan
            .steps
            .iter()
            .any(|it| matches!(it, Step::SetOperation(_) | Step::TopN(_))) =>
        {
            "Nothing waits for the watermark: this query gives a row when an event changes its \
             result, which a repeat or a row beyond its limit does not."
        }
        _ => "Nothing waits for the watermark: this query gives its rows as events come.",
    };
    Explanation::routine("nothing_pending", text)
}

pub fn no_row(facts: &Facts) -> Explanation {
    let looks_up = |step: &Step| step.table_input().is_some();
    let why = if !facts.having_drops_all && facts.plan.steps.iter().any(looks_up) {
        "the join has found no row in its table, or a later condition dropped each. Check that both \
         spell their keys alike, and that the table's rows came first and have earlier times"
    } else if let Some(why) =
        facts.plan.steps.iter().rev().find_map(joins_none).filter(|_| !facts.having_drops_all)
    {
        why
    } else {
        facts.plan.steps.iter().rev().find_map(leaves_out).unwrap_or("`having`, or another condition after the grouping, dropped each. Loosen it to see them")
    };
    let counted = count(facts.status.counts.counted, "event");
    Explanation::new("all_filtered", format!("The query counted {counted} but gave no row: {why}."))
}

/// Why a join may give no row.
fn joins_none(step: &Step) -> Option<&'static str> {
    Some(match (step.as_join()?.gives, step) {
        (Gives::Unmatched, _) => {
            "the subquery has a match for each, or a later condition dropped each. NOT IN is true \
             of no row while its subquery has a NULL"
        }
        (Gives::Matched | Gives::Marked, _) => {
            "the subquery has a match for none, or a later condition dropped each. Check that both \
             spell their keys alike"
        }
        (Gives::Pairs, Step::RegularJoin(_)) => {
            "the join has found no match, or a later condition dropped each. Check that both sides \
             spell their keys alike, and that no row has outlived its `state_ttl`"
        }
        (Gives::Pairs, _) => {
            "the join has found no match, or a later condition dropped each. Check that both sides \
             spell their keys alike, and that their times are near enough"
        }
    })
}

/// Why a set operation, a ranking, `OVER` or a pattern may give no row.
fn leaves_out(step: &Step) -> Option<&'static str> {
    let ranked = "a condition or OFFSET after the ranking dropped each. Loosen it to see them";
    match step {
        Step::SetOperation(operation) => Some(match operation.rule {
            SetRule::Intersect | SetRule::IntersectAll => {
                "no row is on both sides of INTERSECT, or a later condition dropped each. Check \
                 that both select their columns in the same order"
            }
            SetRule::Except | SetRule::ExceptAll => {
                "the right side of EXCEPT has every row of the left, or a later condition dropped each"
            }
            SetRule::Distinct => return None,
            SetRule::First(_) => ranked,
        }),
        Step::TopN(_) | Step::FirstRow(_) => Some(ranked),
        Step::Recognize(_) => Some(
            "no rows have matched the pattern, or a later condition dropped each. A match takes \
             consecutive rows of one partition: check DEFINE, and filter out the rows between",
        ),
        Step::Process(_) => Some(
            "the process function has emitted no row, or a later condition dropped each. Check its \
             calls of ctx.emit, and whether the watermark has reached its timers",
        ),
        Step::Over(over) if over.reach() == Reach::Ahead => Some(
            "each waits for a later row of its partition, for LEAD, or a later condition dropped \
             it. A drain gives those that wait",
        ),
        Step::Over(_) => Some("a condition after OVER dropped each. Loosen it to see them"),
        _ => None,
    }
}
