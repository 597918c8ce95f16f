//! Wires a plan's operators together, and passes rows and watermarks through them.

use super::aggregation::Aggregation;
use super::assign::{AssignSessions, AssignWindows};
use super::collect::Collect;
use super::count::CountWindows;
use super::dedupe::Dedupe;
use super::interval_join::IntervalJoin;
use super::stateless::{Filter, PassThrough, Project};
use super::window_join::WindowJoin;
use super::{Hold, Operator, Outcome, Run};
use crate::engine::codec::{Reader, Unreadable, Writer};
use crate::engine::publish::Publisher;
use crate::engine::render::Renderer;
use crate::engine::window::{Layout, PaneFinder};
use crate::engine::{Due, Sink, StateSize, TablePage};
use crate::expr::{BadValue, Expr, Scope, Value};
use crate::plan::{Aggregate, AggregateFunction, Gap, Grouping, OutputMode, Plan, Step, Windows};
use crate::time::{ClockTime, Duration, Timestamp, Watermark};

/// One event can become any number of rows, so the limit is also checked among those.
const ROWS_BETWEEN_LIMIT_CHECKS: u32 = 1024;

/// What the operators share while they work.
pub struct Context<'a> {
    pub sink: &'a mut dyn Sink,
    pub publisher: &'a mut Publisher,
    pub hold: &'a mut Hold,
    /// What `PROCTIME()` gives.
    pub now: ClockTime,
    /// Only find out whether the row has a bad value.
    pub is_trial: bool,
    pub max_state_bytes: u64,
    /// Counts on from event to event, since many small fan-outs add up too.
    pub rows_unchecked: &'a mut u32,
}

/// An input of a step.
#[derive(Clone, Copy)]
struct Port {
    step: usize,
    side: usize,
}

struct Node {
    operator: Box<dyn Operator>,
    /// `None` for the last step, whose rows are results.
    target: Option<Port>,
    /// How far its input's watermark is behind the query's.
    lag: Duration,
    /// Its rows come from held state and not from one event, so no event can be rejected for them.
    is_derived: bool,
}

/// Where the scans of one source lead.
#[derive(Clone, Default)]
struct Entry {
    ports: Vec<Port>,
    /// A bad value on one path must keep the event out of them all, so the paths after the first
    /// that could find one are tried beforehand.
    tried: Vec<Port>,
    takes_runs: bool,
}

pub struct Graph {
    nodes: Vec<Node>,
    /// One for each source.
    entries: Vec<Entry>,
    output_lag: Duration,
}

/// An operator's way to the steps after it.
pub struct Next<'a, 'context> {
    later: &'a mut [Node],
    /// The number of the first of `later`.
    first: usize,
    target: Option<Port>,
    is_derived: bool,
    pub context: &'a mut Context<'context>,
}

impl Next<'_, '_> {
    /// For expressions over the operator's input.
    pub fn scope(&self) -> Scope {
        let watermark = self.context.publisher.watermark;
        Scope { watermark, now: self.context.now, bad_is_null: self.is_derived }
    }

    /// For expressions over what the operator made of its state.
    pub fn derived_scope(&self) -> Scope {
        Scope { bad_is_null: true, ..self.scope() }
    }

    pub fn is_last(&self) -> bool {
        self.target.is_none()
    }

    /// Once true, nothing more is passed on, and long loops should stop.
    pub fn is_over_limit(&self) -> bool {
        self.context.publisher.is_over_limit
    }

    /// Passes on the row that was pushed, or one made from it alone.
    #[inline]
    pub fn pass(&mut self, row: &[Value]) -> Result<Outcome, BadValue> {
        let Some(Port { step, side }) = self.target else {
            if !self.context.is_trial {
                self.context.publisher.append(self.context.sink, row);
            }
            return Ok(Outcome::Counted);
        };
        let (operator, mut next) =
            Next::after(&mut self.later[step - self.first..], step, self.context);
        operator.push(side, row, &mut next)
    }

    pub fn pass_run(&mut self, run: &mut Run) {
        let Some(Port { step, .. }) = self.target else { return run.end_at(0) };
        let (operator, mut next) =
            Next::after(&mut self.later[step - self.first..], step, self.context);
        operator.push_run(run, &mut next);
    }

    /// Passes on one of possibly many rows made from state.
    pub fn emit(&mut self, row: &[Value]) -> Outcome {
        self.check_limit();
        // From here on a bad value is NULL.
        let outcome = (!self.is_over_limit()).then(|| self.pass(row).ok());
        outcome.flatten().unwrap_or(Outcome::Filtered)
    }

    pub fn check_limit(&mut self) {
        *self.context.rows_unchecked += 1;
        if *self.context.rows_unchecked >= ROWS_BETWEEN_LIMIT_CHECKS {
            *self.context.rows_unchecked = 0;
            self.context.publisher.is_over_limit |=
                size_of_all(self.later).bytes > self.context.max_state_bytes;
        }
    }

    pub fn session_gone_at(&self, key: &[u8], time: Timestamp) -> Option<Timestamp> {
        let node_at = |port: Port| &self.later[port.step - self.first];
        std::iter::successors(self.target.map(node_at), |node| node.target.map(node_at))
            .find_map(|node| node.operator.session_gone_at(key, time))
    }
}

impl<'a, 'context> Next<'a, 'context> {
    /// Splits `nodes`, which begin with `step`, into that step's operator and its way onward.
    #[inline]
    fn after(
        nodes: &'a mut [Node],
        step: usize,
        context: &'a mut Context<'context>,
    ) -> (&'a mut dyn Operator, Self) {
        let (current, later) = nodes.split_at_mut(1);
        let Node { operator, target, is_derived, .. } = &mut current[0];
        let next =
            Self { later, first: step + 1, target: *target, is_derived: *is_derived, context };
        (operator.as_mut(), next)
    }
}

#[inline(always)]
fn push_to_all(
    nodes: &mut [Node],
    ports: &[Port],
    row: &[Value],
    context: &mut Context,
) -> Result<Outcome, BadValue> {
    let mut outcome = Outcome::Filtered;
    for &Port { step, side } in ports {
        let (operator, mut next) = Next::after(&mut nodes[step..], step, context);
        outcome = outcome.max(operator.push(side, row, &mut next)?);
    }
    Ok(outcome)
}

fn size_of_all(nodes: &[Node]) -> StateSize {
    nodes.iter().map(|node| node.operator.size()).sum()
}

impl Graph {
    pub fn new(plan: &Plan) -> Self {
        let mut nodes: Vec<Node> = Vec::new();
        let mut output_lag = Duration::ZERO;
        let mut output_lags = Vec::new();
        for (number, step) in plan.steps.iter().enumerate() {
            let is_last = number + 1 == plan.steps.len();
            let mode = if is_last { plan.output.mode } else { OutputMode::Append };
            let (mut lag, mut is_derived) = (Duration::ZERO, false);
            for (side, input) in inputs_of(step).into_iter().enumerate() {
                nodes[input].target = Some(Port { step: number, side });
                lag = lag.max(output_lags[input]);
                is_derived |= nodes[input].is_derived || emits_from_state(&plan.steps[input]);
            }
            output_lag = lag + holds_back(step);
            output_lags.push(output_lag);
            nodes.push(Node { operator: operator_for(step, mode), target: None, lag, is_derived });
        }
        if let Some(Step::Aggregate(last)) = plan.steps.last() {
            // The windows that it is given stay open for as long as it takes rows for them.
            let patience = match plan.output.mode {
                OutputMode::Complete => Duration::MAX + Duration::MAX,
                OutputMode::Append | OutputMode::Update => last.allowed_lateness,
            };
            let mut feeding = vec![last.input];
            while let Some(step) = feeding.pop() {
                if !emits_from_state(&plan.steps[step]) {
                    if matches!(plan.steps[step], Step::AssignWindows { .. }) {
                        nodes[step].lag = nodes[step].lag + patience;
                    }
                    feeding.extend(inputs_of(&plan.steps[step]));
                }
            }
        }
        let mut entries = vec![Entry::default(); plan.sources.len()];
        for (step, node) in nodes.iter().enumerate() {
            if let Step::Scan { source } = plan.steps[step] {
                let port = node.target.unwrap_or(Port { step, side: 0 });
                // A row goes no further than the first step that keeps it.
                let path = std::iter::successors(Some(port), |port| {
                    nodes[port.step].target.filter(|_| !emits_from_state(&plan.steps[port.step]))
                });
                let entry = &mut entries[source];
                if !entry.ports.is_empty()
                    && path.clone().any(|port| can_refuse(&plan.steps[port.step]))
                {
                    entry.tried.push(port);
                }
                entry.takes_runs = entry.ports.is_empty()
                    && path.clone().all(|port| nodes[port.step].operator.takes_runs())
                    && path.last().is_some_and(|last| emits_from_state(&plan.steps[last.step]));
                entry.ports.push(port);
            }
        }
        Self { nodes, entries, output_lag }
    }

    /// Gives an event's row to each scan of its source.
    #[inline]
    pub fn push(
        &mut self,
        source: usize,
        row: &[Value],
        context: &mut Context,
    ) -> Result<Outcome, BadValue> {
        let Entry { ports, tried, .. } = &self.entries[source];
        if !tried.is_empty() {
            context.is_trial = true;
            let trial = push_to_all(&mut self.nodes, tried, row, context);
            context.is_trial = false;
            trial?;
        }
        push_to_all(&mut self.nodes, ports, row, context)
    }

    /// Whether the source's rows go one way, through steps that all take runs, to one that keeps them.
    pub fn takes_runs(&self, source: usize) -> bool {
        self.entries[source].takes_runs
    }

    pub fn push_run(&mut self, source: usize, run: &mut Run, context: &mut Context) {
        let step = self.entries[source].ports[0].step;
        let (operator, mut next) = Next::after(&mut self.nodes[step..], step, context);
        operator.push_run(run, &mut next);
    }

    /// Raises the query's watermark, step by step from the sources to the results.
    pub fn advance(&mut self, watermark: Watermark, context: &mut Context) {
        context.publisher.watermark = watermark;
        for step in 0..self.nodes.len() {
            let lag = self.nodes[step].lag;
            let (operator, mut next) = Next::after(&mut self.nodes[step..], step, context);
            operator.advance(watermark - lag, &mut next);
        }
        context.publisher.passed_on = watermark - self.output_lag;
    }

    pub fn end_micro_batch(&mut self, context: &mut Context) {
        let last = self.nodes.len() - 1;
        let (operator, mut next) = Next::after(&mut self.nodes[last..], last, context);
        operator.end_micro_batch(&mut next);
    }

    /// The least watermark of the query at which some step has something to show.
    pub fn deadline(&self) -> Option<Timestamp> {
        self.nodes.iter().filter_map(|node| Some(node.operator.deadline()? + node.lag)).min()
    }

    /// Of the rows that wait for the query's watermark, those that come first.
    pub fn due(&self) -> Option<Due> {
        let due = |node: &Node| node.operator.due().map(|due| Due { at: due.at + node.lag, ..due });
        self.nodes.iter().filter_map(due).min_by_key(|due| due.at)
    }

    /// How far the watermark of that step's input is behind the query's.
    pub fn lag(&self, step: usize) -> Duration {
        self.nodes[step].lag
    }

    pub fn earliest_start(&self, step: usize) -> Option<Timestamp> {
        self.nodes[step].operator.earliest_start()
    }

    pub fn output_lag(&self) -> Duration {
        self.output_lag
    }

    pub fn table(&mut self, page: &mut TablePage, renderer: &Renderer, scope: &Scope) {
        if let Some(last) = self.nodes.last_mut() {
            last.operator.table(page, renderer, scope);
        }
    }

    pub fn size(&self) -> StateSize {
        size_of_all(&self.nodes)
    }

    pub fn save(&self, writer: &mut Writer) {
        self.nodes.iter().for_each(|node| node.operator.save(writer));
    }

    pub fn save_additions(&self, writer: &mut Writer) {
        self.nodes.iter().for_each(|node| node.operator.save_additions(writer));
    }

    pub fn load_additions(&mut self, reader: &mut Reader) -> Result<(), Unreadable> {
        self.nodes.iter_mut().try_for_each(|node| node.operator.load_additions(reader))
    }

    pub fn load(&mut self, reader: &mut Reader, watermark: Watermark) -> Result<(), Unreadable> {
        self.nodes.iter_mut().try_for_each(|node| node.operator.load(reader, watermark - node.lag))
    }
}

fn inputs_of(step: &Step) -> Vec<usize> {
    match step {
        Step::Scan { .. } => Vec::new(),
        Step::Filter { input, .. }
        | Step::Project { input, .. }
        | Step::Dedupe { input, .. }
        | Step::Aggregate(Aggregate { input, .. })
        | Step::AssignWindows { input, .. }
        | Step::Collect { input, .. } => vec![*input],
        Step::WindowJoin { join, .. } | Step::IntervalJoin { join, .. } => {
            vec![join.left.input, join.right.input]
        }
        Step::Union { inputs } => inputs.clone(),
    }
}

fn emits_from_state(step: &Step) -> bool {
    matches!(
        step,
        Step::Aggregate(_)
            | Step::AssignWindows { windows: Windows::Session { .. }, .. }
            | Step::Collect { .. }
            | Step::WindowJoin { .. }
            | Step::IntervalJoin { .. }
    )
}

/// Whether a step could find a bad value. It may say so of one that never does.
fn can_refuse(step: &Step) -> bool {
    let computes =
        |values: &[Expr]| values.iter().any(|it| !matches!(it, Expr::Column(_) | Expr::Literal(_)));
    match step {
        Step::Scan { .. } | Step::Union { .. } | Step::Collect { .. } => false,
        Step::Project { columns, .. } => computes(columns),
        Step::WindowJoin { join, .. } | Step::IntervalJoin { join, .. } => {
            computes(&join.left.keys) || computes(&join.right.keys)
        }
        Step::Aggregate(Aggregate { keys, calls, grouping, .. }) => {
            use AggregateFunction::{Count, Max, Min};
            matches!(grouping, Grouping::Windows(Windows::Session { gap: Gap::FromRow(_) }))
                || computes(keys)
                || calls.iter().any(|call| {
                    !matches!(call.function, Count | Min | Max)
                        || call.filter.is_some()
                        || computes(&call.arguments)
                })
        }
        Step::Filter { .. } | Step::Dedupe { .. } | Step::AssignWindows { .. } => true,
    }
}

/// How far the watermark that a step passes on is behind the one that it gets.
fn holds_back(step: &Step) -> Duration {
    match *step {
        Step::IntervalJoin { lower, upper, .. } => {
            upper.max(Duration::ZERO - lower).max(Duration::ZERO)
        }
        _ => Duration::ZERO,
    }
}

fn operator_for(step: &Step, mode: OutputMode) -> Box<dyn Operator> {
    match step.clone() {
        Step::Scan { .. } | Step::Union { .. } => Box::new(PassThrough),
        Step::Filter { predicate, .. } => Box::new(Filter(predicate)),
        Step::Project { columns, .. } => Box::new(Project(columns)),
        Step::Dedupe { keys, time, within, .. } => Box::new(Dedupe::new(keys, time, within)),
        Step::Aggregate(aggregate) => match aggregate.grouping {
            Grouping::Count { size, slide } => Box::new(CountWindows::new(aggregate, size, slide)),
            _ => Box::new(Aggregation::new(aggregate, mode)),
        },
        Step::AssignWindows { width, time, windows, partition_by, .. } => {
            match Layout::of(&windows) {
                Ok(layout) => Box::new(AssignWindows::new(time, PaneFinder::new(layout))),
                Err(gap) => Box::new(AssignSessions::new(width, time, gap, partition_by)),
            }
        }
        Step::Collect { width, window, stages, .. } => {
            Box::new(Collect::new(width, window, stages))
        }
        Step::WindowJoin { join, left_window, right_window } => {
            Box::new(WindowJoin::new(join, [left_window, right_window]))
        }
        Step::IntervalJoin { join, left_time, right_time, lower, upper } => {
            Box::new(IntervalJoin::new(join, [left_time, right_time], lower, upper))
        }
    }
}
