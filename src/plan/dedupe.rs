//! How long `dedupe` remembers.

use super::{
    Aggregate, Gap, Grouping, Origin, Plan, Source, SourceColumn, Step, StepId, Strategy, Windows,
};
use crate::expr::Expr;
use crate::time::Duration;

/// Where nothing else says how late a retry can come.
const RETRY_HORIZON: Duration = Duration::from_seconds(86_400);

/// An event's values are remembered at least until `lateness` after the last window that holds it.
pub struct DedupeHold {
    pub held: Held,
    pub lateness: Duration,
}

pub enum Held {
    Never,
    ForEver,
    /// In the window that it came with, which ends just after its time.
    InOwnWindow,
    /// The expressions are over the rows that `dedupe` reads.
    InWindows {
        windows: Windows,
        keys: Vec<Expr>,
    },
}

impl Plan {
    /// What becomes of the events that this `dedupe` lets through.
    pub fn dedupe_hold(&self, dedupe: StepId) -> DedupeHold {
        let mut projections: Vec<&[Expr]> = Vec::new();
        for (id, step) in self.steps_after(dedupe) {
            let in_windows = |windows: &Windows, keys: &[Expr]| {
                let (mut windows, mut keys) = (windows.clone(), keys.to_vec());
                let gap = match &mut windows {
                    Windows::Session { gap: Gap::FromRow(gap) } => Some(gap),
                    _ => None,
                };
                for expr in keys.iter_mut().chain(gap) {
                    projections.iter().rev().for_each(|columns| expr.substitute(columns));
                }
                Held::InWindows { windows, keys }
            };
            let (held, lateness) = match step {
                Step::Project { columns, .. } => {
                    projections.push(columns);
                    continue;
                }
                Step::Aggregate(Aggregate { grouping, keys, allowed_lateness, .. }) => {
                    let held = match grouping {
                        Grouping::Count { .. } => Held::Never,
                        _ if self.is_complete_at(id) => Held::ForEver,
                        Grouping::Windows(windows) => in_windows(windows, keys),
                        Grouping::Assigned(_) => Held::InOwnWindow,
                        Grouping::Running => Held::Never,
                    };
                    (held, *allowed_lateness)
                }
                Step::AssignWindows { windows, partition_by, .. } if step.holds_rows() => {
                    (in_windows(windows, partition_by), Duration::ZERO)
                }
                Step::AssignWindows { windows, .. } => match self.patience(id) {
                    endless if endless > Duration::MAX => (Held::ForEver, Duration::ZERO),
                    patience => (in_windows(windows, &[]), patience),
                },
                _ if step.holds_rows() => break,
                _ => continue,
            };
            return DedupeHold { held, lateness };
        }
        DedupeHold { held: Held::Never, lateness: Duration::ZERO }
    }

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
