//! Passes on the first row to be counted with each value of its keys.

use serde::{Deserialize, Serialize};

use super::filter::FilterNode;
use super::{Aggregate, Grouping, Holding, Operator, ScanNode, Step, StepId, Windows};
use crate::expr::Expr;
use crate::plan::changes::{Changes, Unretractable};
use crate::plan::graph::{Demand, Emission, Emitter, Graph, Needed, Node, NodeId, Rows, Variable};
use crate::plan::typing::{Facts, Typing};
use crate::plan::validate::{Invalid, Width, unsigned};
use crate::plan::words::{counted, step_name};
use crate::plan::{Origin, Plan, Source, SourceColumn, Strategy};
use crate::time::Duration;

/// Where nothing else says how late a retry can come.
const RETRY_HORIZON: Duration = Duration::from_seconds(86_400);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dedupe {
    pub input: StepId,
    pub keys: Vec<Expr>,
    pub time: usize,
    pub within: Duration,
}

impl Operator for Dedupe {
    fn inputs(&self) -> Vec<StepId> {
        vec![self.input]
    }

    fn holding(&self) -> Holding {
        Holding::Traces
    }

    fn annotate(&mut self, typing: &Typing) -> Vec<Facts> {
        let row = typing.row(self.input);
        for key in &mut self.keys {
            let mut key = row.operand(key);
            key.unspell();
            key.make_key();
        }
        row.0.to_vec()
    }

    fn changes(&self, input: Changes, _: &Plan) -> Result<Changes, Unretractable> {
        input.appended_for("`dedupe`")
    }

    fn validate(&self, inputs: &[Width], _: &Plan) -> Result<Width, Invalid> {
        inputs[0].has([self.time])?;
        inputs[0].fits(&self.keys)?;
        unsigned(self.within).and(Ok(inputs[0]))
    }

    fn describe(&self, _: &Plan) -> String {
        format!("deduplicate {} by {}", step_name(self.input), counted(self.keys.len(), "key"))
    }

    fn describe_state(&self, _: &Plan) -> Option<String> {
        let within = self.within;
        Some(format!(
            "each key, until the watermark is {within} past its event and its windows are gone"
        ))
    }
}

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
        let mut projections: Vec<Vec<Expr>> = Vec::new();
        for (id, step) in self.steps_after(dedupe) {
            let in_windows = |windows: &Windows, keys: &[Expr]| {
                let (mut windows, mut keys) = (windows.clone(), keys.to_vec());
                for expr in keys.iter_mut().chain(windows.expr_mut()) {
                    projections.iter().rev().for_each(|columns| expr.substitute(columns));
                }
                Held::InWindows { windows, keys }
            };
            let (held, lateness) = if let Step::Aggregate(aggregate) = step {
                let Aggregate { grouping, keys, allowed_lateness, .. } = aggregate;
                let held = match grouping {
                    Grouping::Count { .. } => Held::Never,
                    _ if self.is_complete_at(id) => Held::ForEver,
                    Grouping::Windows(windows) => in_windows(windows, keys),
                    Grouping::Assigned(_) => Held::InOwnWindow,
                    Grouping::Running => Held::Never,
                };
                (held, *allowed_lateness)
            } else if let Step::AssignWindows(assign) = step {
                match self.patience(id) {
                    _ if step.holds_rows() => {
                        (in_windows(&assign.windows, &assign.partition_by), Duration::ZERO)
                    }
                    endless if endless > Duration::MAX => (Held::ForEver, Duration::ZERO),
                    patience => (in_windows(&assign.windows, &[]), patience),
                }
            } else if step.holds_rows() {
                break;
            } else {
                projections.extend(step.projection());
                continue;
            };
            return DedupeHold { held, lateness };
        }
        DedupeHold { held: Held::Never, lateness: Duration::ZERO }
    }

    /// How far the first source's watermark may stay behind its events.
    pub fn watermark_delay(&self) -> Duration {
        match self.sources.first().map(|source| &source.watermark.strategy) {
            Some(
                Strategy::Bounded { delay }
                | Strategy::ByKey { delay }
                | Strategy::ProcessingTime { delay },
            ) => *delay,
            Some(Strategy::Adaptive { max_delay, .. }) => *max_delay,
            _ => Duration::ZERO,
        }
    }

    /// A retry that keeps its time is caught while its windows are held. Any other needs a horizon.
    pub fn use_default_dedupe_horizon(&mut self) {
        let Some(source) = self.sources.first() else { return };
        let delay = self.watermark_delay();
        let is_held =
            self.steps.iter().any(|step| step.windows().is_some()) && !is_timed_by_arrival(source);
        for step in &mut self.steps {
            if let Step::Dedupe(Dedupe { within, .. }) = step {
                *within = if is_held { delay } else { delay.max(RETRY_HORIZON) };
            }
        }
    }
}

fn is_timed_by_arrival(source: &Source) -> bool {
    let is_clock = |expr: &Expr| match expr {
        Expr::Column(column) => matches!(
            source.columns.get(*column),
            Some(SourceColumn::Timestamp | SourceColumn::AppendTime)
        ),
        _ => matches!(expr, Expr::Now),
    };
    matches!(source.origin, Origin::Stream(_)) && source.time.contains(&is_clock)
}

struct DedupeNode {
    keys: Vec<Expr>,
    time: Variable,
    within: Duration,
}

impl Node for DedupeNode {
    fn reads(&self, _: &Demand, reads: &mut Needed) {
        reads.add_columns(&self.keys);
        reads.add([self.time]);
    }

    fn emit(&self, demand: &Demand, emitter: &mut Emitter) -> Emission {
        let (input, layout) = emitter.input(demand, 0)?;
        let (keys, time) = (layout.exprs(&self.keys)?, layout.position(self.time)?);
        Ok((emitter.push(Step::Dedupe(Dedupe { input, keys, time, within: self.within })), layout))
    }
}

impl Graph {
    /// Drops repeats from rows that come from one scan, after the conditions on its events. Fails
    /// if another condition follows while rows are still events, since the order would then matter.
    pub fn dedupe(
        &mut self,
        rows: &mut Rows,
        keys: Vec<Expr>,
        time: Variable,
        within: Duration,
    ) -> bool {
        let below = |node: &NodeId| self.inputs(*node).first().copied();
        let mut chain = Vec::from_iter(std::iter::successors(Some(rows.node), below));
        let is_filter = |node| self.get::<FilterNode>(node).is_some();
        let mut input = rows.node;
        while let Some(node) =
            chain.pop_if(|it| is_filter(*it) || self.get::<ScanNode>(*it).is_some())
        {
            input = node;
        }
        let later = chain.iter().rev().copied();
        if later.take_while(|node| self.node(*node).keeps_events()).any(is_filter) {
            return false;
        }
        let dedupe = self.add(vec![input], DedupeNode { keys, time, within });
        match chain.last() {
            Some(reader) => self.inputs_mut(*reader)[0] = dedupe,
            None => rows.node = dedupe,
        }
        true
    }
}
