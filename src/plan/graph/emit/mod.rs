//! Turns a graph into steps: drops what no result needs, and gives each variable its position.

mod layout;
mod liveness;

use layout::{Layout, LostColumn};
use liveness::Needed;

use super::{AggregateNode, Graph, JoinBound, JoinNode, Node, NodeId, RankNode, Rows, Variable};
use crate::expr::Expr;
use crate::plan::{
    Aggregate, Grouping, Join, JoinSide, Output, OutputMode, Source, SourceColumn, Stage, Step,
    StepId, Strategy,
};
use crate::time::Duration;

/// A source with no columns yet. Its expressions read the variables of a scan of their own.
pub struct SourceDraft {
    pub source: Source,
    pub scan: NodeId,
}

pub struct Emitted {
    pub sources: Vec<Source>,
    pub steps: Vec<Step>,
    /// Its mode is still `Append`.
    pub output: Output,
}

pub fn emit(
    graph: &Graph,
    drafts: &[&SourceDraft],
    rows: &Rows,
    columns: &[(String, Variable)],
    spreads: &[Variable],
) -> Result<Emitted, LostColumn> {
    let aggregate = match graph.stage_holder(rows.node).map(|holder| &graph.nodes[holder]) {
        Some(Node::Aggregate(aggregate)) => Some(aggregate),
        _ => None,
    };
    let window = rows.window.as_ref().filter(|_| aggregate.is_none());
    let window = window.map(|window| window.bounds.columns());
    let time = rows.time.filter(|_| rows.window.is_none());
    let mut needed: Needed = columns.iter().map(|(_, variable)| *variable).collect();
    needed.extend(spreads.iter().copied().chain(time));
    needed.extend(window.iter().flat_map(|window| [window.start, window.end]));

    let mut emitter = Emitter { graph, sources: Vec::new(), steps: Vec::new() };
    emitter.lay_out_sources(drafts, rows.node, needed.clone())?;
    let (_, layout) = emitter.node(rows.node, &needed)?;
    let columns =
        columns.iter().map(|(name, variable)| Ok((name.clone(), layout.position(*variable)?)));
    let output = Output {
        mode: OutputMode::Append,
        columns: columns.collect::<Result<_, _>>()?,
        spreads: spreads.iter().map(|spread| layout.position(*spread)).collect::<Result<_, _>>()?,
        key: aggregate
            .filter(|aggregate| !matches!(aggregate.grouping, Grouping::Count { .. }))
            .map(|aggregate| aggregate.key_names.clone()),
        window: window.map(|window| layout.window(window)).transpose()?,
        time: time.map(|time| layout.position(time)).transpose()?,
        facts: Vec::new(),
    };
    let sources = emitter.sources.into_iter().map(|(_, source)| source).collect();
    Ok(Emitted { sources, steps: emitter.steps, output })
}

struct Emitter<'a> {
    graph: &'a Graph,
    /// Each with the index of its draft.
    sources: Vec<(usize, Source)>,
    steps: Vec<Step>,
}

type Emission = Result<(StepId, Layout), LostColumn>;

impl Emitter<'_> {
    fn lay_out_sources(
        &mut self,
        drafts: &[&SourceDraft],
        root: NodeId,
        mut needed: Needed,
    ) -> Result<(), LostColumn> {
        self.graph.mark_needed(root, &mut needed);
        let scans = self.graph.scans(root);
        for (index, draft) in drafts.iter().enumerate() {
            let mut scans = scans.iter().filter(|(_, source)| *source == index).peekable();
            if scans.peek().is_none() {
                continue;
            }
            let mut source = draft.source.clone();
            let read = scans.flat_map(|(scan, _)| self.scan_columns(*scan));
            let read = read.filter(|(variable, _)| needed.contains(variable));
            for (_, column) in self.scan_columns(draft.scan).iter().chain(read) {
                if !source.columns.contains(column) {
                    source.columns.push(column.clone());
                }
            }
            let layout = self.scan_layout(draft.scan, &source);
            source.time = layout.expr(&source.time)?;
            if let Strategy::Punctuated { when, at } = &mut source.watermark.strategy {
                (*when, *at) = (layout.expr(when)?, layout.optional(at.as_ref())?);
            }
            self.sources.push((index, source));
        }
        Ok(())
    }

    fn scan_columns(&self, scan: NodeId) -> &[(Variable, SourceColumn)] {
        match &self.graph.nodes[scan] {
            Node::Scan { columns, .. } => columns,
            _ => &[],
        }
    }

    fn scan_layout(&self, scan: NodeId, source: &Source) -> Layout {
        let read = self.scan_columns(scan);
        let variable =
            |column| read.iter().find(|(_, known)| known == column).map(|(variable, _)| *variable);
        Layout(source.columns.iter().map(variable).collect())
    }

    fn push(&mut self, step: Step) -> StepId {
        self.steps.push(step);
        self.steps.len() - 1
    }

    /// The stages of `step`, if what follows it can join them.
    fn stages(&mut self, step: StepId) -> Option<&mut Vec<Stage>> {
        match &mut self.steps[step] {
            Step::Aggregate(Aggregate { stages, .. }) | Step::Collect { stages, .. } => {
                Some(stages)
            }
            _ => None,
        }
    }

    fn project(&mut self, input: StepId, columns: Vec<Expr>) -> StepId {
        let Some(stages) = self.stages(input) else {
            return self.push(Step::Project { input, columns });
        };
        stages.push(Stage::Project(columns));
        input
    }

    fn filter(&mut self, input: StepId, predicate: Expr) -> StepId {
        let Some(stages) = self.stages(input) else {
            return self.push(Step::Filter { input, predicate });
        };
        stages.push(Stage::Filter(predicate));
        input
    }

    fn node(&mut self, node: NodeId, needed: &Needed) -> Emission {
        let graph = self.graph;
        let below = graph.needed_below(node, needed);
        match &graph.nodes[node] {
            Node::Scan { source, .. } => {
                let source =
                    self.sources.iter().position(|(draft, _)| draft == source).ok_or(LostColumn)?;
                let layout = self.scan_layout(node, &self.sources[source].1);
                Ok((self.push(Step::Scan { source }), layout))
            }
            Node::Filter { input, conditions } => {
                let (input, layout) = self.node(*input, &below)?;
                Ok((self.filter(input, layout.all_of(conditions)?), layout))
            }
            Node::Compute { input, columns } => {
                let input = self.node(*input, &below)?;
                self.compute(input, columns, needed)
            }
            Node::Dedupe { input, keys, time, within } => {
                let (input, layout) = self.node(*input, &below)?;
                let (keys, time) = (layout.exprs(keys)?, layout.position(*time)?);
                Ok((self.push(Step::Dedupe { input, keys, time, within: *within }), layout))
            }
            Node::Assign(assign) => {
                let (input, mut layout) = self.narrow(assign.input, &below)?;
                let step = Step::AssignWindows {
                    input,
                    width: layout.0.len(),
                    time: layout.position(assign.time)?,
                    windows: layout.windows(&assign.windows)?,
                    partition_by: layout.exprs(&assign.partition_by)?,
                };
                layout.0.extend(assign.bounds.all().map(Some));
                Ok((self.push(step), layout))
            }
            Node::Aggregate(aggregate) => self.aggregate(aggregate, needed, &below),
            Node::Rank(rank) => self.rank(rank, &below),
            Node::Join(join) => self.join(join, &below),
            Node::Union { inputs, columns } => self.union(inputs, columns, needed, &below),
        }
    }

    /// The rows of `node` with nothing but what is needed, for a step that copies or holds them.
    fn narrow(&mut self, node: NodeId, needed: &Needed) -> Emission {
        let (input, layout) = self.node(node, needed)?;
        let mut kept: Vec<_> =
            layout.0.iter().flatten().copied().filter(|held| needed.contains(held)).collect();
        // Last, so that a stored row which has none of them still fits.
        kept.sort_by_key(|variable| self.graph.is_dotted(*variable));
        let step = self.select(input, &layout, &kept)?;
        Ok((step, Layout::of(kept)))
    }

    fn select(
        &mut self,
        input: StepId,
        layout: &Layout,
        variables: &[Variable],
    ) -> Result<StepId, LostColumn> {
        if layout.0 == Layout::of(variables.iter().copied()).0 {
            return Ok(input);
        }
        let columns = variables.iter().map(|variable| layout.position(*variable).map(Expr::Column));
        Ok(self.project(input, columns.collect::<Result<_, _>>()?))
    }

    fn compute(
        &mut self,
        (input, layout): (StepId, Layout),
        columns: &[(Variable, Expr)],
        needed: &Needed,
    ) -> Emission {
        if !columns.iter().any(|(variable, _)| needed.contains(variable)) {
            return Ok((input, layout));
        }
        let passed = layout.0.iter().flatten().map(|variable| (*variable, Expr::Column(*variable)));
        let (variables, values): (Vec<_>, Vec<_>) = passed
            .chain(columns.iter().cloned())
            .filter(|(variable, _)| needed.contains(variable))
            .unzip();
        Ok((self.project(input, layout.exprs(&values)?), Layout::of(variables)))
    }

    fn aggregate(&mut self, node: &AggregateNode, needed: &Needed, below: &Needed) -> Emission {
        let (input, layout) = self.node(node.input, below)?;
        let calls: Vec<_> =
            node.calls.iter().filter(|(variable, _)| needed.contains(variable)).collect();
        let aggregate = Aggregate {
            input,
            time: node.time.map(|time| layout.position(time)).transpose()?,
            grouping: match &node.grouping {
                Grouping::Windows(windows) => Grouping::Windows(layout.windows(windows)?),
                Grouping::Assigned(window) => Grouping::Assigned(layout.window(*window)?),
                untimed => untimed.clone(),
            },
            keys: layout.exprs(node.keys.iter().map(|(_, key)| key))?,
            calls: calls.iter().map(|(_, call)| layout.call(call)).collect::<Result<_, _>>()?,
            is_total: node.is_total,
            reads_changes: false,
            allowed_lateness: Duration::ZERO,
            stages: Vec::new(),
        };
        let keys = node.keys.iter().map(|(variable, _)| *variable);
        let group =
            keys.chain(calls.iter().map(|(variable, _)| *variable)).chain(node.bounds.all());
        Ok((self.push(Step::Aggregate(aggregate)), Layout::of(group)))
    }

    fn rank(&mut self, node: &RankNode, below: &Needed) -> Emission {
        let (step, mut layout) = if self.graph.is_staged(node.input) {
            self.node(node.input, below)?
        } else {
            let (input, layout) = self.narrow(node.input, below)?;
            let window = layout.window(node.window.ok_or(LostColumn)?)?;
            let width = layout.0.len();
            (self.push(Step::Collect { input, width, window, stages: Vec::new() }), layout)
        };
        let stage = Stage::Rank {
            partition_by: layout.exprs(&node.partition_by)?,
            order_by: node
                .order_by
                .iter()
                .map(|key| layout.sort_key(key))
                .collect::<Result<_, _>>()?,
            limit: node.limit,
        };
        self.stages(step).ok_or(LostColumn)?.push(stage);
        layout.0.push(Some(node.rank));
        Ok((step, layout))
    }

    fn join_side(
        &mut self,
        side: &JoinSide,
        below: &Needed,
    ) -> Result<(JoinSide, Layout), LostColumn> {
        let (input, layout) = self.narrow(side.input, below)?;
        let keys = layout.exprs(&side.keys)?;
        Ok((JoinSide { input, width: layout.0.len(), keys, is_outer: side.is_outer }, layout))
    }

    fn join(&mut self, node: &JoinNode, below: &Needed) -> Emission {
        let (left, left_layout) = self.join_side(&node.left, below)?;
        let (right, right_layout) = self.join_side(&node.right, below)?;
        let layout = Layout([left_layout.0.as_slice(), &right_layout.0].concat());
        let has_condition = !node.conditions.is_empty();
        let condition = has_condition.then(|| layout.all_of(&node.conditions)).transpose()?;
        let join = Join { left, right, condition };
        let step = match node.bound {
            JoinBound::Window { left, right } => Step::WindowJoin {
                join,
                left_window: left_layout.window(left)?,
                right_window: right_layout.window(right)?,
            },
            JoinBound::Interval { left, right, lower, upper } => Step::IntervalJoin {
                join,
                left_time: left_layout.position(left)?,
                right_time: right_layout.position(right)?,
                lower,
                upper,
            },
        };
        Ok((self.push(step), layout))
    }

    fn union(
        &mut self,
        nodes: &[NodeId],
        columns: &[(Variable, Vec<Variable>)],
        needed: &Needed,
        below: &Needed,
    ) -> Emission {
        let columns: Vec<_> =
            columns.iter().filter(|(variable, _)| needed.contains(variable)).collect();
        let mut inputs = Vec::new();
        for (index, node) in nodes.iter().enumerate() {
            let (input, layout) = self.node(*node, below)?;
            let parts: Vec<_> = columns.iter().map(|(_, parts)| parts[index]).collect();
            inputs.push(self.select(input, &layout, &parts)?);
        }
        Ok((
            self.push(Step::Union { inputs }),
            Layout::of(columns.iter().map(|(variable, _)| *variable)),
        ))
    }
}
