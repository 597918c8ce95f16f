//! How far back in event time the engine's state reaches.

use crate::engine::Engine;
use crate::engine::window::Layout;
use crate::plan::{Aggregate, Grouping, OutputMode, Step, StepId};
use crate::time::{Duration, Timestamp};

impl Engine {
    /// No event with an earlier time has a part in what is held. `None` if nothing is.
    ///
    /// It may say earlier than is so. With sessions it costs a pass over them.
    pub fn held_since(&self) -> Option<Timestamp> {
        if self.is_finished || self.graph.size().rows == 0 {
            return None;
        }
        self.events_needed(self.plan.steps.len() - 1, None)
    }

    /// The earliest event time that it takes to make the state of `step` and of those that feed
    /// it, and its rows from the time `wanted` on.
    fn events_needed(&self, step: StepId, wanted: Option<Timestamp>) -> Option<Timestamp> {
        let watermark = self.watermark - self.graph.lag(step);
        let open = watermark.timestamp().unwrap_or(Timestamp::MIN);
        let held = wanted.map_or(open, |wanted| wanted.min(open));
        let needed = match &self.plan.steps[step] {
            Step::Scan(_) => return wanted,
            // No element's time is later than that of its event.
            Step::Filter(_) | Step::Project(_) | Step::Unnest(_) | Step::Union(_) => wanted,
            Step::RegularJoin(_) | Step::Values(_) | Step::ResultTable(_) | Step::Settle(_) => {
                Some(Timestamp::MIN)
            }
            Step::Expand(_) => wanted,
            Step::SetOperation(_) | Step::FirstRow(_) | Step::TopN(_) => Some(Timestamp::MIN),
            Step::CurrentRows(_) => Some(Timestamp::MIN),
            Step::TemporalJoin(_) | Step::LookupJoin(_) => {
                let step = &self.plan.steps[step];
                let rows = if step.follows_table() { wanted } else { Some(held) };
                let sides = step.inputs().into_iter().zip([rows, Some(Timestamp::MIN)]);
                return sides.filter_map(|(input, since)| self.events_needed(input, since)).min();
            }
            Step::Dedupe(dedupe) => Some(held - dedupe.within),
            Step::Collect(_) | Step::WindowJoin(_) => Some(held),
            Step::Process(_) => Some(Timestamp::MIN),
            Step::Fill(fill) => Some(held - fill.span() - self.plan.patience(step)),
            Step::Alert(_) => Some(Timestamp::MIN),
            Step::Sort(_) => Some(held),
            Step::Over(over) => match over.lifetime().filter(|_| over.sequence.time.is_some()) {
                Some(lifetime) => Some(held - lifetime),
                None => Some(Timestamp::MIN),
            },
            Step::Recognize(step) => match step.sequence.time.and(step.pattern.within) {
                Some(within) => Some(held - within),
                None => Some(Timestamp::MIN),
            },
            Step::IntervalJoin(join) => Some(held - join.upper.max(Duration::ZERO - join.lower)),
            Step::AssignWindows(assign) => match Layout::of(&assign.windows) {
                Ok(layout) => wanted.map(|time| window_start(&layout, time)),
                Err(_) => Some(Timestamp::MIN),
            },
            Step::Aggregate(aggregate) => {
                let held = held - aggregate.allowed_lateness;
                Some(self.aggregated_since(step, aggregate, held, wanted.is_some()))
            }
        };
        let inputs = self.plan.steps[step].inputs().into_iter();
        inputs.filter_map(|input| self.events_needed(input, needed)).min()
    }

    /// Where the windows that end after `time` begin. Those that have closed may count too.
    fn aggregated_since(
        &self,
        step: StepId,
        aggregate: &Aggregate,
        time: Timestamp,
        counts_closed: bool,
    ) -> Timestamp {
        match &aggregate.grouping {
            _ if self.plan.output.mode == OutputMode::Complete => Timestamp::MIN,
            Grouping::Running | Grouping::Count { .. } => Timestamp::MIN,
            Grouping::Assigned(_) => time,
            Grouping::Windows(windows) => match Layout::of(windows) {
                Ok(layout) => window_start(&layout, time),
                // Nothing remembers where a closed session began.
                Err(_) if counts_closed => Timestamp::MIN,
                Err(_) => self
                    .graph
                    .earliest_start(step, self.watermark)
                    .map_or(time, |start| start.min(time)),
            },
        }
    }
}

fn window_start(layout: &Layout, time: Timestamp) -> Timestamp {
    if time <= Timestamp::MIN { Timestamp::MIN } else { layout.earliest_start(time) }
}
