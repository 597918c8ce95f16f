//! How long `dedupe` remembers when the spec does not say.

use super::{Aggregate, Grouping, Origin, Plan, Source, SourceColumn, Step, Strategy};
use crate::expr::Expr;
use crate::time::Duration;

/// Where nothing else says how late a retry can come.
const RETRY_HORIZON: Duration = Duration::from_seconds(86_400);

impl Plan {
    /// A retry that keeps its time is caught while its windows are held. Any other needs a horizon.
    pub fn use_default_dedupe_horizon(&mut self) {
        let Some(source) = self.sources.first() else { return };
        let delay = match source.watermark.strategy {
            Strategy::Bounded { delay } | Strategy::ProcessingTime { delay } => delay,
            Strategy::Adaptive { max_delay, .. } => max_delay,
            _ => Duration::ZERO,
        };
        let is_held = self.steps.iter().any(makes_time_windows) && !is_timed_by_arrival(source);
        for step in &mut self.steps {
            if let Step::Dedupe { within, .. } = step {
                *within = if is_held { delay } else { delay.max(RETRY_HORIZON) };
            }
        }
    }
}

fn makes_time_windows(step: &Step) -> bool {
    matches!(
        step,
        Step::AssignWindows { .. }
            | Step::Aggregate(Aggregate { grouping: Grouping::Windows(_), .. })
    )
}

fn is_timed_by_arrival(source: &Source) -> bool {
    fn reads_clock(expr: &Expr, columns: &[SourceColumn]) -> bool {
        let mut found = match expr {
            Expr::Column(column) => matches!(
                columns.get(*column),
                Some(SourceColumn::Timestamp | SourceColumn::AppendTime)
            ),
            _ => matches!(expr, Expr::Now),
        };
        expr.for_each_operand(&mut |operand| found |= reads_clock(operand, columns));
        found
    }
    matches!(source.origin, Origin::Stream(_)) && reads_clock(&source.time, &source.columns)
}
