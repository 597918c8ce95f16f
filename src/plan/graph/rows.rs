//! The operations that build a graph, and what is known of the rows that each gives.

use super::{AggregateNode, AssignNode, Graph, Node, NodeId, RankNode, Variable};
use crate::expr::{Expr, Value};
use crate::plan::{AggregateCall, AggregateFunction, Grouping, SortKey, WindowColumns, Windows};
use crate::time::{Duration, Timestamp};

/// The rows of a node. Their time and window go with them even if a subquery does not select them.
#[derive(Clone)]
pub struct Rows {
    pub node: NodeId,
    /// The row's own event time, which is never NULL.
    pub time: Option<Variable>,
    /// The times that the watermark speaks of: a window or a join may use any of them.
    pub times: Vec<Variable>,
    pub window: Option<Window>,
    /// Expressions that are known to equal a variable, such as both sides' window after a join.
    pub aliases: Vec<(Expr, Variable)>,
    /// The rows of a running aggregate, which never become final.
    pub is_running: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Bounds {
    pub start: Variable,
    pub end: Variable,
    pub time: Variable,
}

impl Bounds {
    pub fn columns(self) -> WindowColumns {
        WindowColumns { start: self.start, end: self.end }
    }

    pub fn all(self) -> [Variable; 3] {
        [self.start, self.end, self.time]
    }

    pub fn named(self) -> [(&'static str, Variable); 3] {
        [("window_start", self.start), ("window_end", self.end), ("window_time", self.time)]
    }
}

#[derive(Clone)]
pub struct Window {
    pub bounds: Bounds,
    /// `None` if the rows may have windows of any kind.
    pub shape: Option<Windows>,
}

impl Window {
    /// Whether rows that agree in these bounds are of one window.
    pub fn is_told_by(&self, has_start: bool, has_end: bool) -> bool {
        match self.shape {
            Some(Windows::Tumbling { .. } | Windows::Sliding { .. }) => has_start || has_end,
            Some(Windows::Cumulative { .. }) => has_end,
            Some(Windows::Session { .. }) | None => has_start && has_end,
        }
    }
}

impl Rows {
    pub fn new(node: NodeId, time: Option<Variable>) -> Self {
        let times = time.into_iter().collect();
        Self { node, time, times, window: None, aliases: Vec::new(), is_running: false }
    }

    /// The rows of windows that have closed: nothing but the window's time is still an event time.
    pub(super) fn closed(node: NodeId, window: Window, aliases: Vec<(Expr, Variable)>) -> Self {
        let time = Some(window.bounds.time);
        Self { window: Some(window), aliases, ..Self::new(node, time) }
    }

    /// The variable that stands for all that is known to equal `expr`, or else `expr`.
    pub fn canonical(&self, mut expr: Expr) -> Expr {
        while let Some((_, variable)) = self.aliases.iter().find(|(alias, _)| *alias == expr) {
            expr = Expr::Column(*variable);
        }
        expr
    }

    /// If `keys` keep the rows of different windows apart, the keys that are not of the window.
    pub fn keys_within_window(&self, keys: &[Expr]) -> Option<Vec<Expr>> {
        let window = self.window.as_ref()?;
        let keys: Vec<_> = keys.iter().map(|key| self.canonical(key.clone())).collect();
        let bounds = window.bounds.all().map(Expr::Column);
        let [start, end, time] = bounds.each_ref().map(|bound| keys.contains(bound));
        let others = keys.into_iter().filter(|key| !bounds.contains(key));
        window.is_told_by(start, end || time).then(|| others.collect())
    }
}

impl Graph {
    /// A variable for each expression. Only what is more than a column needs a node.
    pub fn compute(&mut self, rows: &mut Rows, values: Vec<Expr>) -> Vec<Variable> {
        let node = self.next_node();
        let mut columns: Vec<(Variable, Expr)> = Vec::new();
        let mut variables = Vec::new();
        for value in values {
            let value = rows.canonical(value);
            let known = columns.iter().find(|(_, known)| *known == value);
            variables.push(match (&value, known) {
                (Expr::Column(variable), _) | (_, Some((variable, _))) => *variable,
                _ => {
                    let variable = self.define(node, self.is_timestamp(&value));
                    columns.push((variable, value));
                    variable
                }
            });
        }
        if columns.is_empty() {
            return variables;
        }
        // Below the windows it runs once per event, and they can still fuse with an aggregate.
        let is_per_event = !columns.iter().any(|(_, value)| self.reads_from(value, rows.node));
        let input = match &mut self.nodes[rows.node] {
            Node::Assign(assign) if is_per_event => std::mem::replace(&mut assign.input, node),
            _ => std::mem::replace(&mut rows.node, node),
        };
        self.add(Node::Compute { input, columns });
        variables
    }

    pub fn assign(
        &mut self,
        rows: Rows,
        time: Variable,
        windows: Windows,
        partition_by: Vec<Expr>,
    ) -> Rows {
        let bounds = self.define_bounds(self.next_node());
        let window = Window { bounds, shape: Some(windows.clone()) };
        let is_session = matches!(windows, Windows::Session { .. });
        let node = self.add(Node::Assign(AssignNode {
            input: rows.node,
            time,
            windows,
            partition_by,
            bounds,
        }));
        // The rows of a session wait for it to close, and so fall behind the watermark.
        let times = if is_session { vec![bounds.time] } else { vec![bounds.time, time] };
        Rows { node, time: Some(time), times, window: Some(window), ..rows }
    }

    /// One window for all rows, which only a drain closes.
    pub fn all_time(&mut self, rows: &mut Rows) -> WindowColumns {
        let bounds = [Timestamp::MIN, Timestamp::MAX].map(|time| Expr::Literal(Value::from(time)));
        let bounds = self.compute(rows, bounds.into());
        WindowColumns { start: bounds[0], end: bounds[1] }
    }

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
            keys.into_iter().map(|key| (self.define(node, self.is_timestamp(&key)), key)).collect();
        let variables = keys.iter().map(|(variable, _)| *variable).collect();
        let bounds = self.define_bounds(node);
        let groups = match &rows.window {
            Some(window) if grouping == Grouping::Assigned(window.bounds.columns()) => {
                Rows::closed(node, Window { bounds, shape: window.shape.clone() }, Vec::new())
            }
            _ => Rows { is_running: grouping == Grouping::Running, ..Rows::new(node, None) },
        };
        let (input, time, key_names, calls) = (rows.node, rows.time, Vec::new(), Vec::new());
        let is_total =
            keys.is_empty() && groups.window.is_none() && matches!(grouping, Grouping::Assigned(_));
        self.add(Node::Aggregate(AggregateNode {
            input,
            time,
            grouping,
            keys,
            key_names,
            calls,
            bounds,
            is_total,
        }));
        (groups, variables)
    }

    pub fn call(&mut self, aggregate: NodeId, call: AggregateCall) -> Variable {
        use AggregateFunction::{FirstValue, LastValue, Max, MaxBy, Min, MinBy};
        let is_timestamp =
            matches!(call.function, Min | Max | MinBy | MaxBy | FirstValue | LastValue)
                && call.arguments.first().is_some_and(|value| self.is_timestamp(value));
        let next = self.variables.len();
        if let Node::Aggregate(AggregateNode { calls, .. }) = &mut self.nodes[aggregate] {
            if let Some((variable, _)) = calls.iter().find(|(_, known)| *known == call) {
                return *variable;
            }
            calls.push((next, call));
        }
        self.define(aggregate, is_timestamp)
    }

    /// Names the keys, and lets the aggregate make its own windows if it can, which spares a copy
    /// of each event for each of its windows.
    pub fn finish_aggregate(&mut self, node: NodeId, key_names: Vec<String>) {
        let assign = self.fusible_windows(node).cloned();
        let Node::Aggregate(aggregate) = &mut self.nodes[node] else { return };
        aggregate.key_names = key_names;
        if let Some(AssignNode { input, time, windows, .. }) = assign {
            (aggregate.input, aggregate.time) = (input, Some(time));
            aggregate.grouping = Grouping::Windows(windows);
        }
    }

    fn fusible_windows(&self, node: NodeId) -> Option<&AssignNode> {
        let Node::Aggregate(aggregate) = &self.nodes[node] else { return None };
        let Node::Assign(assign) = &self.nodes[aggregate.input] else { return None };
        let keys: Vec<_> = aggregate.keys.iter().map(|(_, key)| key).collect();
        let calls = aggregate.calls.iter().map(|(_, call)| call);
        let mut inputs =
            calls.flat_map(|call| call.arguments.iter().chain(&call.filter)).chain(keys.clone());
        let has_own_sessions = matches!(assign.windows, Windows::Session { .. })
            && !(keys.iter().all(|key| assign.partition_by.contains(key))
                && assign.partition_by.iter().all(|key| keys.contains(&key)));
        let fuses = aggregate.grouping == Grouping::Assigned(assign.bounds.columns())
            && !has_own_sessions
            && !inputs.any(|input| self.reads_from(input, aggregate.input));
        fuses.then_some(assign)
    }

    /// Ranks the rows within `window`, and gives the variable of the rank.
    pub fn rank(
        &mut self,
        rows: &mut Rows,
        window: Option<WindowColumns>,
        partition_by: Vec<Expr>,
        order_by: Vec<SortKey>,
        limit: Option<u64>,
    ) -> Variable {
        let rank = self.define(self.next_node(), false);
        let input = rows.node;
        rows.node =
            self.add(Node::Rank(RankNode { input, window, partition_by, order_by, limit, rank }));
        rows.times = rows.window.iter().map(|window| window.bounds.time).collect();
        if rows.window.is_none() {
            rows.time = None;
        }
        rank
    }

    /// `columns` has, for each column, its variable in each input.
    pub fn union(&mut self, inputs: &[Rows], columns: Vec<Vec<Variable>>) -> (Rows, Vec<Variable>) {
        let nodes = inputs.iter().map(|rows| rows.node).collect();
        let node = self.add(Node::Union { inputs: nodes, columns: Vec::new() });
        // Rows that waited for their window are behind the watermark, and the window's time is not.
        let time = |rows: &Rows| {
            rows.time.filter(|time| rows.times.contains(time)).or(rows.times.first().copied())
        };
        let time: Option<Vec<_>> = inputs.iter().map(time).collect();
        let mut rows = Rows::new(node, time.clone().map(|parts| self.union_column(node, parts)));
        let windows: Option<Vec<_>> = inputs.iter().map(|rows| rows.window.as_ref()).collect();
        let mut candidates: Vec<_> = time.into_iter().chain(columns.clone()).collect();
        if let Some(windows @ [first, ..]) = windows.as_deref() {
            let parts =
                |bound: usize| windows.iter().map(|window| window.bounds.all()[bound]).collect();
            let [start, end, time] = [0, 1, 2].map(|bound| self.union_column(node, parts(bound)));
            let is_alike = windows.iter().all(|window| window.shape == first.shape);
            let shape = first.shape.clone().filter(|_| is_alike);
            rows.window = Some(Window { bounds: Bounds { start, end, time }, shape });
            candidates.push(parts(2));
        }
        candidates
            .retain(|parts| parts.iter().zip(inputs).all(|(part, rows)| rows.times.contains(part)));
        rows.times = candidates.into_iter().map(|parts| self.union_column(node, parts)).collect();
        (rows, columns.into_iter().map(|parts| self.union_column(node, parts)).collect())
    }

    /// The scans that feed a node, each with its source.
    pub fn scans(&self, node: NodeId) -> Vec<(NodeId, usize)> {
        let source = |node: NodeId| match self.nodes[node] {
            Node::Scan { source, .. } => Some((node, source)),
            _ => None,
        };
        self.subtree(node).into_iter().filter_map(source).collect()
    }

    /// Drops repeats from rows that come from one scan, after the conditions on its events. Fails
    /// if another condition follows before the rows are grouped, since the order would then matter.
    pub fn dedupe(
        &mut self,
        rows: &mut Rows,
        keys: Vec<Expr>,
        time: Variable,
        within: Duration,
    ) -> bool {
        let mut chain = vec![rows.node];
        while let Some(&mut input) = chain.last().and_then(|node| self.nodes[*node].only_input()) {
            chain.push(input);
        }
        let mut input = rows.node;
        while let Some(node) = chain
            .pop_if(|node| matches!(self.nodes[*node], Node::Scan { .. } | Node::Filter { .. }))
        {
            input = node;
        }
        let mut later = (chain.iter().rev().map(|node| &self.nodes[*node]))
            .take_while(|node| !matches!(node, Node::Aggregate(_) | Node::Rank(_)));
        if later.any(|node| matches!(node, Node::Filter { .. })) {
            return false;
        }
        let dedupe = self.add(Node::Dedupe { input, keys, time, within });
        let reader = chain.last().and_then(|node| self.nodes[*node].only_input());
        *reader.unwrap_or(&mut rows.node) = dedupe;
        true
    }
}
