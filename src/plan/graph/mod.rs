//! The builder that both forms of a spec are lowered through.
//!
//! Events have no schema, so a scan's columns are known only once the whole query is read. Until
//! then an [`Expr::Column`] holds a [`Variable`] rather than a position, and every node but an
//! aggregate or a union passes on all the variables below it. [`emit`] then lays out the rows.

mod dotted;
mod emit;
mod filter;
mod join;
mod rows;

use std::collections::BTreeSet;

pub use emit::{Emitted, SourceDraft, emit};
pub use filter::conjuncts;
pub use join::JoinKind;
pub use rows::{Bounds, Rows, Window};

use super::{
    AggregateCall, Gap, Grouping, JoinSide, SortKey, SourceColumn, WindowColumns, Windows,
};
use crate::expr::{DataType, Expr, Returns, Value, ValueType};
use crate::time::Duration;

/// A column, numbered across the whole query.
pub type Variable = usize;
pub type NodeId = usize;

/// As [`Step`](super::Step), with variables wherever that has positions.
pub enum Node {
    Scan {
        source: usize,
        columns: Vec<(Variable, SourceColumn)>,
    },
    Filter {
        input: NodeId,
        conditions: Vec<Expr>,
    },
    Compute {
        input: NodeId,
        columns: Vec<(Variable, Expr)>,
    },
    Dedupe {
        input: NodeId,
        keys: Vec<Expr>,
        time: Variable,
        within: Duration,
    },
    Assign(AssignNode),
    Aggregate(AggregateNode),
    Rank(RankNode),
    Join(JoinNode),
    /// Each column is made of one variable of each input.
    Union {
        inputs: Vec<NodeId>,
        columns: Vec<(Variable, Vec<Variable>)>,
    },
}

#[derive(Clone)]
pub struct AssignNode {
    pub input: NodeId,
    pub time: Variable,
    pub windows: Windows,
    pub partition_by: Vec<Expr>,
    pub bounds: Bounds,
}

pub struct AggregateNode {
    pub input: NodeId,
    pub time: Option<Variable>,
    pub grouping: Grouping,
    pub keys: Vec<(Variable, Expr)>,
    pub key_names: Vec<String>,
    pub calls: Vec<(Variable, AggregateCall)>,
    pub bounds: Bounds,
    pub is_total: bool,
}

pub struct RankNode {
    pub input: NodeId,
    /// `None` over a running aggregate.
    pub window: Option<WindowColumns>,
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<SortKey>,
    pub limit: Option<u64>,
    pub rank: Variable,
}

pub struct JoinNode {
    pub left: JoinSide,
    pub right: JoinSide,
    pub conditions: Vec<Expr>,
    pub bound: JoinBound,
}

#[derive(Clone, Copy)]
pub enum JoinBound {
    Window { left: WindowColumns, right: WindowColumns },
    Interval { left: Variable, right: Variable, lower: Duration, upper: Duration },
}

impl Node {
    fn inputs(&self) -> Vec<NodeId> {
        match self {
            Self::Scan { .. } => Vec::new(),
            Self::Filter { input, .. }
            | Self::Compute { input, .. }
            | Self::Dedupe { input, .. }
            | Self::Assign(AssignNode { input, .. })
            | Self::Aggregate(AggregateNode { input, .. })
            | Self::Rank(RankNode { input, .. }) => vec![*input],
            Self::Join(join) => vec![join.left.input, join.right.input],
            Self::Union { inputs, .. } => inputs.clone(),
        }
    }

    fn only_input(&mut self) -> Option<&mut NodeId> {
        match self {
            Self::Filter { input, .. }
            | Self::Compute { input, .. }
            | Self::Dedupe { input, .. }
            | Self::Assign(AssignNode { input, .. })
            | Self::Aggregate(AggregateNode { input, .. })
            | Self::Rank(RankNode { input, .. }) => Some(input),
            Self::Scan { .. } | Self::Join(_) | Self::Union { .. } => None,
        }
    }
}

struct Definition {
    owner: NodeId,
    is_timestamp: bool,
}

#[derive(Default)]
pub struct Graph {
    nodes: Vec<Node>,
    variables: Vec<Definition>,
}

impl Graph {
    /// The size of the graph: its nodes and its variables.
    pub fn size(&self) -> (usize, usize) {
        (self.nodes.len(), self.variables.len())
    }

    fn add(&mut self, node: Node) -> NodeId {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    /// The id of the node that is added next, so that its variables can be made first.
    fn next_node(&self) -> NodeId {
        self.nodes.len()
    }

    fn define(&mut self, owner: NodeId, is_timestamp: bool) -> Variable {
        self.variables.push(Definition { owner, is_timestamp });
        self.variables.len() - 1
    }

    fn define_bounds(&mut self, owner: NodeId) -> Bounds {
        let [start, end, time] = [(); 3].map(|()| self.define(owner, true));
        Bounds { start, end, time }
    }

    /// Whether the value is sure to be a timestamp or NULL.
    pub fn is_timestamp(&self, expr: &Expr) -> bool {
        let all = |values: Vec<&Expr>| {
            let mut values =
                values.into_iter().filter(|value| **value != Expr::Literal(Value::Null));
            values.next().is_some_and(|first| self.is_timestamp(first))
                && values.all(|value| self.is_timestamp(value))
        };
        match expr {
            Expr::Column(variable) => self.variables[*variable].is_timestamp,
            Expr::Literal(value) => matches!(value, Value::Time(_)),
            Expr::Cast { to, .. } => matches!(to, DataType::Timestamp | DataType::Date),
            Expr::Shift { .. } | Expr::Watermark | Expr::Now => true,
            Expr::Call(call)
                if call.function().returns.value_type() == Some(ValueType::Timestamp) =>
            {
                true
            }
            Expr::Call(call) if call.function().returns == Returns::Argument => {
                let mut is_timestamp = true;
                expr.for_each_operand(&mut |value| is_timestamp &= self.is_timestamp(value));
                is_timestamp
            }
            Expr::Coalesce(values) => all(values.iter().collect()),
            Expr::Case { branches, otherwise, .. } => {
                all(branches.iter().map(|[_, result]| result).chain([&**otherwise]).collect())
            }
            _ => false,
        }
    }

    /// The node and all that feed it.
    fn subtree(&self, node: NodeId) -> BTreeSet<NodeId> {
        let (mut found, mut waiting) = (BTreeSet::new(), vec![node]);
        while let Some(node) = waiting.pop() {
            found.insert(node);
            waiting.extend(self.nodes[node].inputs());
        }
        found
    }

    /// The nodes that define what `expr` reads.
    fn owners(&self, expr: &Expr) -> BTreeSet<NodeId> {
        let mut owners = BTreeSet::new();
        expr.visit_columns(&mut |variable| {
            owners.insert(self.variables[variable].owner);
        });
        owners
    }

    fn reads_from(&self, expr: &Expr, node: NodeId) -> bool {
        self.owners(expr).contains(&node)
    }

    pub fn scan(&mut self, source: usize) -> NodeId {
        self.add(Node::Scan { source, columns: Vec::new() })
    }

    /// The variable of one of a scan's columns, which is made when it is first asked for.
    pub fn scan_column(&mut self, scan: NodeId, column: SourceColumn) -> Variable {
        let is_timestamp = match &column {
            SourceColumn::Field { declared, .. } => *declared == Some(DataType::Timestamp),
            SourceColumn::EventTime | SourceColumn::Timestamp | SourceColumn::AppendTime => true,
            _ => false,
        };
        let next = self.variables.len();
        if let Node::Scan { columns, .. } = &mut self.nodes[scan] {
            if let Some((variable, _)) = columns.iter().find(|(_, known)| *known == column) {
                return *variable;
            }
            columns.push((next, column));
        }
        self.define(scan, is_timestamp)
    }

    pub fn is_scan_column(&self, variable: Variable, column: &SourceColumn) -> bool {
        matches!(&self.nodes[self.variables[variable].owner], Node::Scan { columns, .. }
            if columns.iter().any(|(known, read)| *known == variable && read == column))
    }

    /// The variable that is one of `parts` in the rows of each input of a union.
    pub fn union_column(&mut self, union: NodeId, parts: Vec<Variable>) -> Variable {
        let is_timestamp = parts.iter().all(|part| self.variables[*part].is_timestamp);
        let next = self.variables.len();
        if let Node::Union { columns, .. } = &mut self.nodes[union] {
            if let Some((variable, _)) = columns.iter().find(|(_, known)| *known == parts) {
                return *variable;
            }
            columns.push((next, parts));
        }
        self.define(union, is_timestamp)
    }

    /// The fields, by source, that a variable is a plain copy of.
    pub fn fields_behind(&self, variable: Variable) -> Vec<(usize, String)> {
        match &self.nodes[self.variables[variable].owner] {
            Node::Scan { source, columns } => (columns.iter())
                .filter_map(|(known, column)| match column {
                    _ if *known != variable => None,
                    SourceColumn::Field { name, .. } => Some((*source, name.clone())),
                    SourceColumn::AppendTime => Some((*source, "_append_time".to_owned())),
                    _ => None,
                })
                .collect(),
            Node::Union { columns, .. } => (columns.iter())
                .filter(|(known, _)| *known == variable)
                .flat_map(|(_, parts)| parts.iter().flat_map(|part| self.fields_behind(*part)))
                .collect(),
            _ => Vec::new(),
        }
    }

    /// Whether two variables are one field of one scan, spelled in different letter case.
    pub fn is_same_field(&self, one: Variable, other: Variable) -> bool {
        let name =
            |variable| self.fields_behind(variable).pop().map(|(_, name)| name.to_lowercase());
        self.variables[one].owner == self.variables[other].owner
            && name(one).is_some_and(|one| Some(one) == name(other))
    }
}

fn gap_expression(windows: &Windows) -> Option<&Expr> {
    match windows {
        Windows::Session { gap: Gap::FromRow(gap) } => Some(gap),
        _ => None,
    }
}
