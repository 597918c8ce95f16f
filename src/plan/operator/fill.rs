//! Adds rows for the empty windows of each key of an aggregate.

use serde::{Deserialize, Serialize};

use super::{
    Aggregate, AggregateCall, AggregateFunction, AggregateNode, Grouping, Holding, Operator,
    Period, Stage, Step, StepId, WindowColumns, Windows,
};
use crate::expr::{Expr, ValueType};
use crate::plan::changes::{Changes, Unretractable};
use crate::plan::graph::{
    Demand, Emission, Emitter, Graph, LostColumn, Needed, Node, NodeId, Rows, Staging, Variable,
};
use crate::plan::spec::FillMethod;
use crate::plan::typing::{Facts, Typing};
use crate::plan::validate::{Invalid, Width, ensure, positive};
use crate::plan::words::step_name;
use crate::plan::{OutputMode, Plan};
use crate::time::Duration;

/// Its input is an [`Aggregate`] with no stages, and its rows are laid out as that one's groups.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fill {
    pub input: StepId,
    /// They have no expression. With `zone` they are those of UTC.
    pub windows: Windows,
    /// The column that names the zone of a row, and of the empty windows after it.
    pub zone: Option<usize>,
    pub keys: Vec<Expr>,
    /// What each aggregate is in an empty window.
    pub methods: Vec<FillMethod>,
    /// A window is filled if the one before it ends less than this after the key's last with events.
    pub reach: Duration,
}

impl Fill {
    pub fn width(&self) -> usize {
        self.keys.len() + self.methods.len() + 3
    }

    pub fn window(&self) -> WindowColumns {
        WindowColumns { start: self.width() - 3, end: self.width() - 2 }
    }

    /// Whether an empty window's row waits for the key's next row.
    pub fn looks_ahead(&self) -> bool {
        self.methods.contains(&FillMethod::Linear)
    }

    fn is_regrouped_by(&self, aggregate: &Aggregate) -> bool {
        let Aggregate { grouping, keys, calls, .. } = regrouped(self, aggregate.input);
        (&grouping, &keys, &calls) == (&aggregate.grouping, &aggregate.keys, &aggregate.calls)
    }

    /// No row depends on a window that ends more than this before or after its own.
    pub fn span(&self) -> Duration {
        let (_, usual) = self.windows.usual_lengths().unwrap_or_default();
        let step = match self.windows {
            Windows::Tumbling { size: Period::Fixed(_), .. }
            | Windows::Cumulative { step: Period::Fixed(_), .. }
            | Windows::Sliding { zone: None, .. }
                if self.zone.is_none() =>
            {
                usual
            }
            _ => Period::at_most(usual),
        };
        self.reach + step + step
    }
}

impl Operator for Fill {
    fn inputs(&self) -> Vec<StepId> {
        vec![self.input]
    }

    fn holding(&self) -> Holding {
        Holding::Timed
    }

    fn annotate(&mut self, typing: &Typing) -> Vec<Facts> {
        let row = typing.row(self.input);
        row.annotate_keys(&mut self.keys);
        row.0.to_vec()
    }

    fn changes(&self, input: Changes, _: &Plan) -> Result<Changes, Unretractable> {
        Ok(input)
    }

    fn validate(&self, inputs: &[Width], plan: &Plan) -> Result<Width, Invalid> {
        let follows_groups = matches!(plan.steps.get(self.input), Some(Step::Aggregate(it))
            if it.stages.is_empty() && it.keys.len() == self.keys.len());
        let has_grid = !self.windows.is_session() && self.windows.expr().is_none();
        ensure(follows_groups && has_grid, "a fill does not fit its windows")?;
        inputs[0].is(self.width()).and(inputs[0].has(self.zone)).and(inputs[0].fits(&self.keys))?;
        self.windows.validate().and(positive(self.reach)).and(Ok(inputs[0]))
    }

    fn describe(&self, _: &Plan) -> String {
        let (input, reach) = (step_name(self.input), self.reach);
        let how = if self.looks_ahead() { ", once the key's next row is known" } else { "" };
        format!("fill the empty windows of {input} for {reach} after each key's last row{how}")
    }

    fn describe_state(&self, _: &Plan) -> Option<String> {
        Some(format!("the last rows of each key, until the watermark is {} past them", self.reach))
    }
}

impl Plan {
    /// If the results are an aggregate's rows and those that fill its gaps: that aggregate, and what is
    /// done to each of them.
    pub fn filled_results(&self) -> Option<(StepId, Vec<Stage>)> {
        let (mut step, mut stages) = (self.steps.last()?, Vec::new());
        loop {
            let input = self.steps.get(*step.inputs().first()?)?;
            match (step, input) {
                (Step::Fill(fill), _) => {
                    return Some((fill.input, stages.into_iter().rev().collect()));
                }
                (Step::Filter(filter), _) => stages.push(Stage::Filter(filter.predicate.clone())),
                (Step::Project(project), _) => stages.push(Stage::Project(project.columns.clone())),
                (Step::Aggregate(ranker), Step::Fill(fill)) if fill.is_regrouped_by(ranker) => {
                    stages.extend(ranker.stages.iter().rev().cloned());
                }
                _ => return None,
            }
            step = input;
        }
    }

    /// The aggregate whose rows are the results, at once or after a fill.
    pub fn result_aggregate(&self) -> Option<(StepId, &Aggregate)> {
        let last = self.steps.len().checked_sub(1).filter(|_| self.last_aggregate().is_some());
        let id = last.or_else(|| Some(self.filled_results()?.0))?;
        if let Step::Aggregate(it) = self.steps.get(id)? { Some((id, it)) } else { None }
    }

    /// Whether the results include the early rows of this aggregate.
    pub fn shows_early_rows_of(&self, aggregate: StepId) -> bool {
        self.output.mode == OutputMode::Update
            && self.result_aggregate().is_some_and(|(id, _)| id == aggregate)
    }
}

/// What the spec asks for.
pub struct Filling {
    pub method: FillMethod,
    pub reach: Duration,
    /// Whether the rows of each window are then ranked.
    pub is_ranked: bool,
}

/// It passes on the variables of its input, which is an aggregate.
struct FillNode {
    filling: Filling,
    windows: Windows,
    zone: Option<Variable>,
}

impl FillNode {
    /// `None` for a key or a bound.
    fn method(&self, graph: &Graph, groups: &AggregateNode, of: Variable) -> Option<FillMethod> {
        let is_number = graph.type_of(&Expr::Column(of)).is_none_or(|it| it == ValueType::Number);
        groups.call_of(of).map(|_| match self.filling.method {
            _ if groups.is_count(of) => FillMethod::Zero,
            _ if self.zone == Some(of) => FillMethod::Previous,
            FillMethod::Zero | FillMethod::Linear if !is_number => FillMethod::Null,
            method => method,
        })
    }
}

impl Node for FillNode {
    fn reads(&self, _: &Demand, reads: &mut Needed) {
        reads.add(self.zone);
    }

    fn emit(&self, demand: &Demand, emitter: &mut Emitter) -> Emission {
        let (input, layout) = emitter.input(demand, 0)?;
        let groups = demand.graph.get::<AggregateNode>(demand.inputs()[0]).ok_or(LostColumn)?;
        let method = |variable: &Variable| self.method(demand.graph, groups, *variable);
        let methods = Vec::from_iter(layout.0.iter().flatten().filter_map(method));
        let keys = layout.0.len().checked_sub(methods.len() + 3).ok_or(LostColumn)?;
        let fill = Fill {
            input,
            windows: self.windows.clone(),
            zone: self.zone.map(|zone| layout.position(zone)).transpose()?,
            keys: (0..keys).map(Expr::Column).collect(),
            methods,
            reach: self.filling.reach,
        };
        let filled = emitter.push(Step::Fill(fill.clone()));
        let ranker = self.filling.is_ranked.then(|| Step::Aggregate(regrouped(&fill, filled)));
        Ok((ranker.map_or(filled, |ranker| emitter.push(ranker)), layout))
    }

    fn staging(&self) -> Staging {
        if self.filling.is_ranked { Staging::Holds } else { Staging::Apart }
    }
}

/// Makes a group of each row, since it takes an aggregate to rank rows that have a key and can change.
fn regrouped(fill: &Fill, input: StepId) -> Aggregate {
    let itself = |at| AggregateCall::new(AggregateFunction::LastValue, vec![Expr::Column(at)]);
    Aggregate {
        input,
        time: Some(fill.width() - 1),
        grouping: Grouping::Assigned(fill.window()),
        keys: fill.keys.clone(),
        calls: (fill.keys.len()..fill.window().start).map(itself).collect(),
        is_total: false,
        reads_changes: false,
        allowed_lateness: Duration::ZERO,
        stages: Vec::new(),
        ttl: None,
    }
}

impl Graph {
    /// For the rows of an aggregate by these windows.
    pub fn fill(&mut self, rows: &mut Rows, windows: Windows, filling: Filling) {
        let (windows, zone) = match windows {
            Windows::Zoned { in_utc, zone } => {
                let last = AggregateCall::new(AggregateFunction::LastValue, vec![zone]);
                (*in_utc, Some(self.call(rows.node, last)))
            }
            windows => (windows, None),
        };
        rows.node = self.add(vec![rows.node], FillNode { filling, windows, zone });
    }

    /// The names of the key of a node's rows, if they come from a fill.
    pub fn filled_key(&self, node: NodeId) -> Option<Vec<String>> {
        let input = *self.inputs(node).first()?;
        match self.node(node).staging() {
            _ if self.get::<FillNode>(node).is_some() => self.get::<AggregateNode>(input)?.key(),
            Staging::Joins => self.filled_key(input),
            Staging::JoinsOrHolds if self.is_staged(input) => self.filled_key(input),
            Staging::Apart | Staging::JoinsOrHolds | Staging::Holds => None,
        }
    }
}
