//! Has a query that is idle woken when the clock gives it work.

use super::execution::Execution;
use super::inputs::Frontier;
use crate::engine::Stamp;
use crate::runtime::Runtime;
use crate::runtime::query::Query;
use crate::time::{ClockTime, Duration, Timestamp};

#[derive(Default)]
pub struct Alarm(Option<ClockTime>);

impl Alarm {
    /// For an execution that has done all that it can up to `settled`.
    pub fn set_for(
        &mut self,
        runtime: &Runtime,
        query: &Query,
        execution: &Execution,
        settled: Option<Stamp>,
    ) {
        let horizon = runtime.timeline.horizon();
        // If it was tried, a source holds it back, and wakes it when that changes.
        let is_untried = |wake: &ClockTime| settled.is_none_or(|settled| *wake > settled.time);
        let wake = next_wake(runtime, query, execution).filter(is_untried);
        let is_due = wake.is_some_and(|wake| wake <= horizon.time);
        self.set(runtime, query, wake.filter(|_| !is_due));
        if is_due {
            query.chain.wake_upstream();
            if Frontier::of(&query.sources, horizon).settled > settled {
                query.chain.own.raise();
            }
        }
    }

    pub fn set(&mut self, runtime: &Runtime, query: &Query, due: Option<ClockTime>) {
        if due == self.0 {
            return;
        }
        if let Some(old) = std::mem::replace(&mut self.0, due) {
            runtime.timeline.cancel_alarm(old, query.id);
        }
        if let Some(due) = due {
            runtime.timeline.set_alarm(due, query.id, &query.chain);
        }
    }
}

/// The engine's next timer, or sooner if subscribers follow a watermark that rises with the clock.
fn next_wake(runtime: &Runtime, query: &Query, execution: &Execution) -> Option<ClockTime> {
    let forecast = execution.engine().forecast();
    let is_followed = query.feeds.status.receiver_count() > 0;
    let tick = execution.reached.filter(|reached| {
        is_followed && forecast.at(ClockTime(Timestamp::MAX)) != forecast.at(reached.time)
    });
    let step = Duration::from_millis(if runtime.timeline.is_manual { 1 } else { 1000 });
    let tick = tick.map(|reached| ClockTime(reached.time.0.floor(step) + step));
    let repair = query.repair_due(execution.engine().repair_status().waiting);
    [execution.engine().next_wake(), tick, repair].into_iter().flatten().min()
}
