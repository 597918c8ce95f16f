//! Gives a row once for each of its windows, with start, end and window time appended.

use serde::{Deserialize, Serialize};

use super::process::EventColumns;
use super::{Holding, Operator, ScanNode, Step, StepId, Windows};
use crate::expr::Expr;
use crate::plan::changes::{Changes, Unretractable};
use crate::plan::graph::{
    Bounds, Demand, Emission, Emitter, Graph, Identity, Needed, Node, NodeId, Route, Rows,
    Variable, WindowVariables, Written,
};
use crate::plan::typing::{Facts, Typing};
use crate::plan::validate::{Invalid, Width, ensure};
use crate::plan::words::{UNTIL_CLOSED, step_name};
use crate::plan::{OutputMode, Plan, SourceColumn};

/// Rows of a session come when it closes; the others at once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AssignWindows {
    pub input: StepId,
    /// How many columns its input has.
    pub width: usize,
    pub time: usize,
    pub windows: Windows,
    pub partition_by: Vec<Expr>,
    /// What a reject needs of an event that has waited in a join, and found no zone there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event: Option<EventColumns>,
}

impl Operator for AssignWindows {
    fn inputs(&self) -> Vec<StepId> {
        vec![self.input]
    }

    fn holding(&self) -> Holding {
        if self.windows.is_session() { Holding::Timed } else { Holding::Nothing }
    }

    fn annotate(&mut self, typing: &Typing) -> Vec<Facts> {
        let row = typing.row(self.input);
        row.annotate_all(self.windows.expr_mut());
        row.annotate_keys(&mut self.partition_by);
        row.0.iter().cloned().chain(Facts::of_window()).collect()
    }

    fn changes(&self, input: Changes, _: &Plan) -> Result<Changes, Unretractable> {
        self.windows.admit(input).map(Changes::unkeyed)
    }

    fn validate(&self, inputs: &[Width], plan: &Plan) -> Result<Width, Invalid> {
        let input = inputs[0];
        input.is(self.width)?;
        input.has(self.event.iter().flat_map(|it| [it.offset, it.whole]).chain([self.time]))?;
        ensure(
            self.event.is_none_or(|it| it.source < plan.sources.len()),
            "an event has no source",
        )?;
        input.fits(self.partition_by.iter().chain(self.windows.expr()))?;
        self.windows.validate().and(Ok(Width(self.width + 3)))
    }

    fn describe(&self, _: &Plan) -> String {
        format!("assign {} to {}", step_name(self.input), self.windows)
    }

    fn describe_state(&self, _: &Plan) -> Option<String> {
        self.holds_rows().then(|| format!("the rows of each window, {UNTIL_CLOSED}"))
    }

    fn windows(&self) -> Option<&Windows> {
        Some(&self.windows)
    }

    fn needs_watermark(&self, mode: OutputMode) -> bool {
        mode != OutputMode::Complete || self.holds_rows()
    }
}

#[derive(Clone)]
pub(super) struct AssignNode {
    pub time: Variable,
    pub windows: Windows,
    pub partition_by: Vec<Expr>,
    pub bounds: Bounds,
    event: Option<EventColumns>,
}

impl Node for AssignNode {
    fn reads(&self, _: &Demand, reads: &mut Needed) {
        reads.add_columns(self.partition_by.iter().chain(self.windows.expr()));
        reads.add(self.event.iter().flat_map(|it| [it.offset, it.whole]).chain([self.time]));
    }

    fn emit(&self, demand: &Demand, emitter: &mut Emitter) -> Emission {
        let (input, mut layout) = emitter.narrow_input(demand, 0)?;
        let event = self.event.map(|it| {
            let (offset, whole) = (layout.position(it.offset)?, layout.position(it.whole)?);
            Ok(EventColumns { source: emitter.source(it.source)?.0, offset, whole })
        });
        let step = AssignWindows {
            event: event.transpose()?,
            input,
            width: layout.0.len(),
            time: layout.position(self.time)?,
            windows: layout.windows(&self.windows)?,
            partition_by: layout.exprs(&self.partition_by)?,
        };
        layout.0.extend(self.bounds.all().map(Some));
        Ok((emitter.push(Step::AssignWindows(step)), layout))
    }

    fn route(&self, graph: &Graph, node: NodeId, condition: &Expr, written: Written) -> Route {
        if self.windows.is_session() && written != Written::OnTheRows {
            return Route::Above;
        }
        graph.route_below(node, condition, written)
    }

    fn keeps_events(&self) -> bool {
        true
    }

    fn identity(&mut self, _: Variable) -> Identity {
        let repeats =
            !self.windows.is_session() && !matches!(self.windows, Windows::Tumbling { .. });
        Identity::OfInputs(Vec::from_iter(repeats.then_some(Expr::Column(self.bounds.end))))
    }
}

impl Graph {
    pub fn assign(
        &mut self,
        rows: Rows,
        time: Variable,
        windows: Windows,
        partition_by: Vec<Expr>,
    ) -> Rows {
        let is_joined = matches!(windows, Windows::Zoned { .. }) && self.scans(rows.node).len() > 1;
        let scan = self.owner(time);
        let source = self.get::<ScanNode>(scan).filter(|_| is_joined).map(|it| it.source);
        let event = source.map(|source| EventColumns {
            source,
            offset: self.scan_column(scan, SourceColumn::Offset),
            whole: self.scan_column(scan, SourceColumn::WholeEvent),
        });
        let bounds = self.define_bounds(self.next_node());
        let window = WindowVariables { bounds, shape: Some(windows.clone()) };
        // The rows of a session wait for it to close, and so fall behind the watermark.
        let times = if windows.is_session() { vec![bounds.time] } else { vec![bounds.time, time] };
        let node =
            self.add(vec![rows.node], AssignNode { time, windows, partition_by, bounds, event });
        Rows { node, time: Some(time), times, window: Some(window), key: None, ..rows }
    }
}
