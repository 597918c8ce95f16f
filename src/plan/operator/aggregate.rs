//! Groups rows by window and key.

use serde::{Deserialize, Serialize};

use super::assign::AssignNode;
use super::{AggregateCall, Holding, Operator, Stage, Step, StepId, WindowColumns, Windows, stage};
use crate::expr::Expr;
use crate::plan::changes::{Changes, Unretractable};
use crate::plan::graph::{
    Bounds, Demand, Emission, Emitter, Graph, Identity, Layout, Needed, Node, NodeId, Rows,
    Staging, Variable, WindowVariables,
};
use crate::plan::stored::is_default;
use crate::plan::typing::{Facts, Typing};
use crate::plan::validate::{Invalid, Width, ensure, unsigned};
use crate::plan::words::{UNTIL_CLOSED, counted, step_name};
use crate::plan::{Growth, OutputMode, Plan};
use crate::time::Duration;

/// A group's row is its keys, its aggregates, then the window's start, end and time (NULL with no
/// time window). The rows of a window pass through `stages` together whenever it fires.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Aggregate {
    pub input: StepId,
    /// The column that holds event time. Only a grouping that makes no windows may lack one.
    pub time: Option<usize>,
    pub grouping: Grouping,
    pub keys: Vec<Expr>,
    pub calls: Vec<AggregateCall>,
    /// It has no keys and sums up a whole batch, so it gives its one row even for no input.
    pub is_total: bool,
    /// Its input takes rows back as well as adding them.
    pub reads_changes: bool,
    /// The query's own if this is the last step, and at least that of its input's rows.
    pub allowed_lateness: Duration,
    pub stages: Vec<Stage>,
    /// From a hint, in place of the plan's `state_ttl`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ttl: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Grouping {
    Windows(Windows),
    /// The rows already carry their window.
    Assigned(WindowColumns),
    Count {
        size: u64,
        slide: u64,
    },
    /// One window over all time.
    Running,
}

impl Grouping {
    pub fn is_by_time(&self) -> bool {
        matches!(self, Self::Windows(_) | Self::Assigned(_))
    }

    fn windows(&self) -> Option<&Windows> {
        if let Self::Windows(windows) = self { Some(windows) } else { None }
    }

    /// Those that it reads besides the time.
    fn columns(&self) -> impl Iterator<Item = usize> {
        let window = if let Self::Assigned(window) = self { Some(*window) } else { None };
        window.into_iter().flat_map(WindowColumns::both)
    }
}

impl Aggregate {
    /// How many columns a group's row has as it enters the stages.
    pub fn group_width(&self) -> usize {
        self.keys.len() + self.calls.len() + 3
    }

    /// What it computes from each row.
    fn exprs(&self) -> impl Iterator<Item = &Expr> {
        let calls = self.calls.iter().flat_map(AggregateCall::exprs);
        self.keys.iter().chain(calls).chain(self.grouping.windows().and_then(Windows::expr))
    }

    /// Keeps each window for as long as the rows in it can change. `complete` output keeps all.
    pub(in crate::plan) fn follow(&mut self, input: Changes, is_complete: bool) {
        self.reads_changes = input != Changes::Appended;
        if self.grouping.is_by_time() && !is_complete {
            self.allowed_lateness = self.allowed_lateness.max(input.lateness());
        }
    }
}

impl Operator for Aggregate {
    fn inputs(&self) -> Vec<StepId> {
        vec![self.input]
    }

    fn holding(&self) -> Holding {
        if self.grouping.is_by_time() { Holding::Timed } else { Holding::Untimed }
    }

    fn annotate(&mut self, typing: &Typing) -> Vec<Facts> {
        let row = typing.row(self.input);
        if let Grouping::Windows(windows) = &mut self.grouping {
            row.annotate_all(windows.expr_mut());
        }
        let mut group = row.annotate_keys(&mut self.keys);
        group.extend(self.calls.iter_mut().map(|call| call.annotate(row)));
        group.extend(Facts::of_window());
        stage::annotate(&mut self.stages, group, typing)
    }

    fn changes(&self, input: Changes, plan: &Plan) -> Result<Changes, Unretractable> {
        input.computing(self.exprs())?;
        self.windows().map(|windows| windows.admit(input)).transpose()?;
        match (&self.grouping, self.allowed_lateness) {
            (Grouping::Count { .. }, _) => input.appended_for("a count window"),
            (_, lateness) if plan.key_pace(self).is_some_and(|pace| pace.may_correct()) => {
                Ok(Changes::Upserted { lateness })
            }
            (Grouping::Windows(_) | Grouping::Assigned(_), Duration::ZERO) => Ok(Changes::Appended),
            (_, lateness) => Ok(Changes::Upserted { lateness }),
        }
    }

    fn validate(&self, inputs: &[Width], _: &Plan) -> Result<Width, Invalid> {
        inputs[0].has(self.grouping.columns().chain(self.time))?;
        inputs[0].fits(self.exprs())?;
        self.calls.iter().try_for_each(AggregateCall::validate)?;
        self.ttl.into_iter().chain([self.allowed_lateness]).try_for_each(unsigned)?;
        let is_sound = match &self.grouping {
            Grouping::Windows(windows) => windows.validate().and(Ok(self.time.is_some()))?,
            Grouping::Count { size, slide } => {
                [size, slide].iter().all(|count| (1..=u64::from(u32::MAX)).contains(*count))
            }
            Grouping::Assigned(_) | Grouping::Running => true,
        };
        let is_of_all = self.keys.is_empty() && matches!(self.grouping, Grouping::Assigned(_));
        let may_be_late = self.grouping.is_by_time() || self.allowed_lateness == Duration::ZERO;
        ensure(is_sound && may_be_late && (is_of_all || !self.is_total), "a grouping is unsound")?;
        stage::validate(&self.stages, Width(self.group_width()))
    }

    fn describe(&self, _: &Plan) -> String {
        let grouping = match &self.grouping {
            Grouping::Windows(windows) => format!("in {windows}"),
            Grouping::Assigned(_) => "in the windows that its rows have".to_owned(),
            Grouping::Count { size, slide } => {
                format!("over the last {size} events after every {slide}")
            }
            Grouping::Running => "over all time".to_owned(),
        };
        format!(
            "aggregate {} {grouping}, with {} and {}{}",
            step_name(self.input),
            counted(self.keys.len(), "key"),
            counted(self.calls.len(), "aggregate"),
            stage::describe(&self.stages),
        )
    }

    fn describe_state(&self, plan: &Plan) -> Option<String> {
        let of_windows = "aggregates for each window and key";
        Some(match (&self.grouping, self.allowed_lateness) {
            (Grouping::Running, _) => "aggregates for each key".to_owned(),
            (Grouping::Count { size, .. }, _) => {
                format!("aggregates of the last {size} events of each key")
            }
            _ if plan.key_pace(self).is_some() => {
                "the watermark of each key, and the aggregates of the windows that it has not closed"
                    .to_owned()
            }
            _ if self.growth(plan) == Growth::Endless => of_windows.to_owned(),
            (_, Duration::ZERO) => format!("{of_windows}, {UNTIL_CLOSED}"),
            (_, lateness) if plan.output.has_late_rows_per_batch => {
                format!("{of_windows}, {UNTIL_CLOSED} + {lateness}, with late rows for each micro-batch")
            }
            (_, lateness) => format!("{of_windows}, {UNTIL_CLOSED} + {lateness}"),
        })
    }

    fn growth(&self, plan: &Plan) -> Growth {
        let is_last = plan.last_aggregate().is_some_and(|last| std::ptr::eq(last, self));
        match (self.grouping.is_by_time(), plan.ttl_given(self.ttl)) {
            (true, _) if is_last && plan.output.mode == OutputMode::Complete => Growth::Endless,
            (true, _) if plan.key_pace(self).is_some() => Growth::under(plan.state_ttl),
            (true, _) => Growth::Bounded,
            (false, None) if self.keys.is_empty() => Growth::Bounded,
            (false, _) => plan.growth_over(self.input, self.ttl),
        }
    }

    fn has_ttl_hint(&self) -> bool {
        self.ttl.is_some()
    }

    fn windows(&self) -> Option<&Windows> {
        self.grouping.windows()
    }

    fn stages_mut(&mut self) -> Option<&mut Vec<Stage>> {
        Some(&mut self.stages)
    }

    fn allowed_lateness(&self) -> Duration {
        self.allowed_lateness
    }
}

pub struct AggregateNode {
    time: Option<Variable>,
    grouping: Grouping,
    keys: Vec<(Variable, Expr)>,
    key_names: Vec<String>,
    calls: Vec<(Variable, AggregateCall)>,
    bounds: Bounds,
    is_total: bool,
    ttl: Option<Duration>,
}

impl AggregateNode {
    /// Tells whether its groups can expire.
    pub fn expire_after(&mut self, ttl: Duration) -> bool {
        self.ttl = Some(ttl);
        !self.grouping.is_by_time()
    }

    pub fn is_count(&self, variable: Variable) -> bool {
        use super::AggregateFunction::{ApproxCountDistinct, Count, CountDistinct};
        let call = self.calls.iter().find(|(known, _)| *known == variable);
        call.is_some_and(|(_, it)| {
            matches!(it.function, Count | CountDistinct | ApproxCountDistinct)
        })
    }

    pub fn call_of(&self, variable: Variable) -> Option<&AggregateCall> {
        self.calls.iter().find(|(known, _)| *known == variable).map(|(_, call)| call)
    }

    /// That of a key or a bound.
    pub fn name_of(&self, variable: Variable) -> Option<String> {
        let keys = self.key_names.iter().zip(&self.keys).map(|(name, (key, _))| (&**name, *key));
        let mut named = keys.chain(self.bounds.named());
        named.find(|(_, known)| *known == variable).map(|(name, _)| name.to_owned())
    }

    /// The names of the key of its rows. Those of a count window have none.
    pub fn key(&self) -> Option<Vec<String>> {
        (!matches!(self.grouping, Grouping::Count { .. })).then(|| self.key_names.clone())
    }

    fn keys(&self) -> impl Iterator<Item = &Expr> {
        self.keys.iter().map(|(_, key)| key)
    }
}

impl Node for AggregateNode {
    fn reads(&self, demand: &Demand, reads: &mut Needed) {
        reads.add_columns(self.keys().chain(self.grouping.windows().and_then(Windows::expr)));
        reads.add_columns(demand.live(&self.calls).flat_map(|(_, call)| call.exprs()));
        reads.add(self.grouping.columns().chain(self.time));
    }

    fn emit(&self, demand: &Demand, emitter: &mut Emitter) -> Emission {
        let (input, layout) = emitter.input(demand, 0)?;
        let calls = demand.live(&self.calls).map(|(_, call)| call.laid_out(&layout));
        let step = Aggregate {
            input,
            time: self.time.map(|time| layout.position(time)).transpose()?,
            grouping: match &self.grouping {
                Grouping::Windows(windows) => Grouping::Windows(layout.windows(windows)?),
                Grouping::Assigned(window) => Grouping::Assigned(layout.window(*window)?),
                untimed @ (Grouping::Count { .. } | Grouping::Running) => untimed.clone(),
            },
            keys: layout.exprs(self.keys())?,
            calls: calls.collect::<Result<_, _>>()?,
            is_total: self.is_total,
            reads_changes: false,
            allowed_lateness: Duration::ZERO,
            stages: Vec::new(),
            ttl: self.ttl,
        };
        let keys = self.keys.iter().map(|(variable, _)| *variable);
        let calls = demand.live(&self.calls).map(|(variable, _)| *variable);
        let group = Layout::of(keys.chain(calls).chain(self.bounds.all()));
        Ok((emitter.push(Step::Aggregate(step)), group))
    }

    fn staging(&self) -> Staging {
        Staging::Holds
    }

    fn identity(&mut self, _: Variable) -> Identity {
        let own = self.keys.iter().map(|(key, _)| *key).chain(self.bounds.columns().both());
        match self.grouping {
            Grouping::Count { .. } => Identity::None,
            _ => Identity::Own(own.map(Expr::Column).collect()),
        }
    }
}

impl Graph {
    /// Gives the groups' rows and a variable for each key. The calls are added as they are met,
    /// and then [`Graph::finish_aggregate`] must follow.
    pub fn aggregate(
        &mut self,
        rows: &Rows,
        grouping: Grouping,
        keys: Vec<Expr>,
    ) -> (Rows, Vec<Variable>) {
        let node = self.next_node();
        let keys: Vec<_> =
            keys.into_iter().map(|key| (self.define(node, self.type_of(&key)), key)).collect();
        let variables: Vec<_> = keys.iter().map(|(variable, _)| *variable).collect();
        let bounds = self.define_bounds(node);
        let mut groups = match &rows.window {
            Some(window) if grouping == Grouping::Assigned(window.bounds.columns()) => {
                Rows::closed(
                    node,
                    WindowVariables { bounds, shape: window.shape.clone() },
                    Vec::new(),
                )
            }
            _ => Rows { is_running: grouping == Grouping::Running, ..Rows::new(node, None) },
        };
        let of_window = groups.window.iter().flat_map(|window| window.bounds.columns().both());
        let key = of_window.chain(variables.iter().copied()).collect();
        groups.key = (!matches!(grouping, Grouping::Count { .. })).then_some(key);
        let (time, key_names, calls) = (rows.time, Vec::new(), Vec::new());
        let is_total =
            keys.is_empty() && groups.window.is_none() && matches!(grouping, Grouping::Assigned(_));
        let aggregate =
            AggregateNode { time, grouping, keys, key_names, calls, bounds, is_total, ttl: None };
        self.add(vec![rows.node], aggregate);
        (groups, variables)
    }

    pub fn call(&mut self, aggregate: NodeId, call: AggregateCall) -> Variable {
        let mut calls = self.get::<AggregateNode>(aggregate).into_iter().flat_map(|it| &it.calls);
        if let Some((variable, _)) = calls.find(|(_, known)| *known == call) {
            return *variable;
        }
        let variable = self.define(aggregate, call.value_type(self));
        if let Some(node) = self.get_mut::<AggregateNode>(aggregate) {
            node.calls.push((variable, call));
        }
        variable
    }

    /// If the variable is a key of an aggregate, has results call it by this name.
    pub fn rename_key(&mut self, variable: Variable, name: &str) {
        let Some(aggregate) = self.get_mut::<AggregateNode>(self.owner(variable)) else { return };
        let keys = aggregate.key_names.iter_mut().zip(&aggregate.keys);
        keys.filter(|(_, (key, _))| *key == variable).for_each(|(old, _)| name.clone_into(old));
    }

    /// Names the keys, and lets the aggregate make its own windows if it can, which spares a copy
    /// of each event for each of its windows.
    pub fn finish_aggregate(&mut self, node: NodeId, key_names: Vec<String>) {
        let (input, assign) = (self.inputs(node)[0], self.fusible_windows(node).cloned());
        let Some(aggregate) = self.get_mut::<AggregateNode>(node) else { return };
        aggregate.key_names = key_names;
        if let Some(AssignNode { time, windows, .. }) = assign {
            (aggregate.time, aggregate.grouping) = (Some(time), Grouping::Windows(windows));
            self.inputs_mut(node)[0] = self.inputs(input)[0];
        }
    }

    fn fusible_windows(&self, node: NodeId) -> Option<&AssignNode> {
        let input = self.inputs(node)[0];
        let (aggregate, assign) =
            self.get::<AggregateNode>(node).zip(self.get::<AssignNode>(input))?;
        let keys = Vec::from_iter(aggregate.keys());
        let calls = aggregate.calls.iter().flat_map(|(_, call)| call.exprs());
        let has_own_sessions = assign.windows.is_session()
            && !(keys.iter().all(|key| assign.partition_by.contains(key))
                && assign.partition_by.iter().all(|key| keys.contains(&key)));
        let fuses = aggregate.grouping == Grouping::Assigned(assign.bounds.columns())
            && !has_own_sessions
            && !matches!(assign.windows, Windows::Zoned { .. })
            && !calls.chain(keys).any(|value| self.reads_from(value, input));
        fuses.then_some(assign)
    }
}
