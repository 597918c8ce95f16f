//! Turns a graph into steps: drops what no result needs, and gives each variable its position.

use super::{Demand, Graph, Layout, LostColumn, Needed, NodeId, Rows, Variable};
use crate::expr::Expr;
use crate::plan::operator::{AggregateNode, ResultNode, ScanNode};
use crate::plan::{Output, OutputMode, Source, Stage, Step, StepId, Strategy};

/// A source with no columns yet. Its expressions read the variables of a scan of their own.
pub struct SourceDraft {
    pub source: Source,
    pub scan: NodeId,
}

pub struct Emitted {
    pub sources: Vec<Source>,
    pub steps: Vec<Step>,
    /// The node that each step comes from.
    pub nodes: Vec<NodeId>,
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
    let holder = graph.stage_holder(rows.node);
    let aggregate = holder.and_then(|it| graph.get::<AggregateNode>(it));
    let window = rows.window.as_ref().filter(|_| aggregate.is_none());
    let window = window.map(|window| window.bounds.columns());
    let time = rows.time.filter(|_| rows.window.is_none());
    let mut needed = Needed::default();
    needed.add(columns.iter().map(|(_, variable)| *variable));
    needed.add(spreads.iter().copied().chain(time));
    needed.add(window.into_iter().flat_map(|window| window.both()));

    let mut emitter = Emitter { graph, sources: Vec::new(), steps: Vec::new(), nodes: Vec::new() };
    emitter.lay_out_sources(drafts, rows.node, needed.clone())?;
    let (_, layout) = emitter.node(rows.node, &needed)?;
    let columns =
        columns.iter().map(|(name, variable)| Ok((name.clone(), layout.position(*variable)?)));
    let key_of_table = || graph.get::<ResultNode>(holder?).map(|table| table.names.clone());
    let other_key =
        || key_of_table().or(graph.filled_key(rows.node)).or(graph.alert_key(rows.node));
    let output = Output {
        mode: OutputMode::Append,
        columns: columns.collect::<Result<_, _>>()?,
        spreads: spreads.iter().map(|spread| layout.position(*spread)).collect::<Result<_, _>>()?,
        key: aggregate.map_or_else(other_key, AggregateNode::key),
        window: window.map(|window| layout.window(window)).transpose()?,
        time: time.map(|time| layout.position(time)).transpose()?,
        listed: Vec::new(),
        has_late_rows_per_batch: false,
        facts: Vec::new(),
    };
    let sources = emitter.sources.into_iter().map(|(_, source)| source).collect();
    Ok(Emitted { sources, steps: emitter.steps, nodes: emitter.nodes, output })
}

pub struct Emitter<'a> {
    graph: &'a Graph,
    /// Each with the index of its draft.
    sources: Vec<(usize, Source)>,
    steps: Vec<Step>,
    nodes: Vec<NodeId>,
}

/// The step that gives a node's rows, and what is in them.
pub type Emission = Result<(StepId, Layout), LostColumn>;

impl Emitter<'_> {
    fn lay_out_sources(
        &mut self,
        drafts: &[&SourceDraft],
        root: NodeId,
        mut needed: Needed,
    ) -> Result<(), LostColumn> {
        self.mark_needed(root, &mut needed);
        let scans = self.graph.scans(root);
        for (index, draft) in drafts.iter().enumerate() {
            let mut scans = scans.iter().filter(|(_, scan)| scan.source == index).peekable();
            if scans.peek().is_none() {
                continue;
            }
            let mut source = draft.source.clone();
            let own = self.graph.get::<ScanNode>(draft.scan).ok_or(LostColumn)?;
            let read = scans.flat_map(|(_, scan)| &scan.columns);
            let read = read.filter(|(variable, _)| needed.contains(*variable));
            for (_, column) in own.columns.iter().chain(read) {
                if !source.columns.contains(column) {
                    source.columns.push(column.clone());
                }
            }
            let layout = own.layout(&source);
            source.time = layout.expr(&source.time)?;
            if let Strategy::Punctuated { when, at } = &mut source.watermark.strategy {
                (*when, *at) = (layout.expr(when)?, layout.optional(at.as_ref())?);
            }
            self.sources.push((index, source));
        }
        Ok(())
    }

    /// Adds all that it takes to give the `needed` variables of `node`.
    fn mark_needed(&self, node: NodeId, needed: &mut Needed) {
        *needed = Demand { graph: self.graph, node, needed }.below();
        self.graph.inputs(node).iter().for_each(|input| self.mark_needed(*input, needed));
    }

    fn node(&mut self, node: NodeId, needed: &Needed) -> Emission {
        let graph = self.graph;
        let emission = graph.node(node).emit(&Demand { graph, node, needed }, self);
        self.nodes.resize(self.steps.len(), node);
        emission
    }

    /// The source that was made of a draft, with its place in the plan.
    pub fn source(&self, draft: usize) -> Result<(usize, &Source), LostColumn> {
        let place = self.sources.iter().position(|(known, _)| *known == draft).ok_or(LostColumn)?;
        Ok((place, &self.sources[place].1))
    }

    pub fn push(&mut self, step: Step) -> StepId {
        self.steps.push(step);
        self.steps.len() - 1
    }

    /// The stages of `step`, if what follows it can join them.
    pub fn stages(&mut self, step: StepId) -> Option<&mut Vec<Stage>> {
        self.steps[step].stages_mut()
    }

    pub fn input(&mut self, demand: &Demand, side: usize) -> Emission {
        self.node(demand.inputs()[side], &demand.below())
    }

    /// An input with nothing but what is needed, for a step that copies or holds its rows.
    pub fn narrow_input(&mut self, demand: &Demand, side: usize) -> Emission {
        let (input, layout) = self.input(demand, side)?;
        let mut kept = layout.kept(&demand.below());
        // Last, so that a row which release 0.1 held, and which has none of them, still fits.
        kept.sort_by_key(|variable| self.graph.is_dotted(*variable));
        let step = self.select(input, &layout, &kept)?;
        Ok((step, Layout::of(kept)))
    }

    /// The rows of `input` with just these variables.
    pub fn select(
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
}
