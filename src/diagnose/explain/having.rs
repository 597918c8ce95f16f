//! Whether `having` has dropped the rows of a closed window. A query keeps no trace of those, so its
//! first events are run again without the condition, to learn which windows they fell in.

use std::time::Duration;

use super::sample::BUDGET;
use crate::engine::{Engine, Forecast, Reject, ResultRow, Sink, Stamp};
use crate::expr::{Expr, Value};
use crate::plan::{Plan, Stage, Step, Windows};
use crate::runtime::Runtime;
use crate::runtime::admission::Cancellation;
use crate::runtime::excerpt::Excerpt;
use crate::runtime::query::Query;
use crate::runtime::replay::{Replay, break_if};
use crate::time::Watermark;

const STATE_BYTES: u64 = 32 << 20;
/// Even a few events can be a great deal of work, in a join.
const PATIENCE: Duration = Duration::from_millis(500);

/// For a query that has given no result, and whose watermark is `reached`. This blocks.
pub fn has_dropped_rows(runtime: &Runtime, query: &Query, plan: &Plan, reached: Watermark) -> bool {
    let Some(plan) = without_having(plan) else { return false };
    let record = query.record();
    let excerpts = (query.sources.iter().zip(&record.sources))
        .map(|(source, record)| Excerpt::read_oldest(runtime, source, record.start, BUDGET));
    let Ok(excerpts) = excerpts.collect::<Result<Vec<_>, _>>() else { return false };
    let stamps = excerpts.iter().filter_map(|excerpt| Some(excerpt.entries.back()?.stamp));
    let Some(last) = stamps.max() else { return false };
    let mut search = Search { reached, has_sessions: has_sessions(&plan), is_found: false };
    let starts = Vec::from_iter(excerpts.iter().map(|excerpt| excerpt.start));
    let engine = Engine::rehearsal(plan, &starts, STATE_BYTES, runtime.space());
    let replay = Replay { engine, input: excerpts.as_slice() };
    let cancellation = Cancellation::default().with_timeout(&runtime.timeline, PATIENCE);
    drop(replay.drain(last, &cancellation, &mut search, |engine, search| {
        engine.take_observations().for_each(drop);
        break_if(search.is_found)
    }));
    search.is_found
}

/// `None` if it has none.
fn without_having(plan: &Plan) -> Option<Plan> {
    let mut lenient = plan.clone();
    let mut is_filled = false;
    for step in &mut lenient.steps {
        match step {
            // No rows are what it gives while all is well.
            Step::Alert(_) => return None,
            Step::Fill(_) => is_filled = true,
            Step::Filter(filter) if is_filled => {
                filter.predicate = Expr::Literal(Value::Bool(true))
            }
            _ => {}
        }
        if let Step::Aggregate(aggregate) = step {
            aggregate.stages.retain(|stage| !matches!(stage, Stage::Filter(_)));
        }
    }
    (lenient != *plan).then_some(lenient)
}

fn has_sessions(plan: &Plan) -> bool {
    plan.steps.iter().filter_map(|step| step.windows()).any(Windows::is_session)
}

/// Looks for a row whose window the real query has closed.
struct Search {
    reached: Watermark,
    has_sessions: bool,
    is_found: bool,
}

impl Sink for Search {
    fn result(&mut self, result: &ResultRow<'_>) {
        // Later events may have prolonged a session that only the drain ended here.
        let is_cut_short = self.has_sessions && result.watermark == Watermark::End;
        let has_closed = result.window.is_some_and(|window| self.reached.has_reached(window.end));
        self.is_found |= has_closed && !is_cut_short;
    }

    fn reject(&mut self, _: &Reject<'_>) {}

    fn end_batch(&mut self, _: Stamp, _: Forecast) {}
}
