//! Which variables a node needs from its inputs.

use std::collections::BTreeSet;

use crate::expr::Expr;
use crate::plan::Grouping;
use crate::plan::graph::{Graph, JoinBound, Node, NodeId, Variable, gap_expression};

pub type Needed = BTreeSet<Variable>;

impl Graph {
    /// Adds all that it takes to give the `needed` variables of `node`.
    pub(super) fn mark_needed(&self, node: NodeId, needed: &mut Needed) {
        *needed = self.needed_below(node, needed);
        for input in self.nodes[node].inputs() {
            self.mark_needed(input, needed);
        }
    }

    /// `needed`, and what `node` itself reads to give it.
    pub(super) fn needed_below(&self, node: NodeId, needed: &Needed) -> Needed {
        let mut below = needed.clone();
        let mut values: Vec<&Expr> = Vec::new();
        match &self.nodes[node] {
            Node::Scan { .. } => {}
            Node::Filter { conditions, .. } => values.extend(conditions),
            Node::Compute { columns, .. } => values.extend(live(columns, needed)),
            Node::Union { columns, .. } => below.extend(live(columns, needed).flatten()),
            Node::Dedupe { keys, time, .. } => {
                values.extend(keys);
                below.insert(*time);
            }
            Node::Assign(assign) => {
                values.extend(assign.partition_by.iter().chain(gap_expression(&assign.windows)));
                below.insert(assign.time);
            }
            Node::Aggregate(aggregate) => {
                values.extend(aggregate.keys.iter().map(|(_, key)| key));
                for call in live(&aggregate.calls, needed) {
                    values.extend(call.arguments.iter().chain(&call.filter));
                }
                below.extend(aggregate.time);
                match &aggregate.grouping {
                    Grouping::Windows(windows) => values.extend(gap_expression(windows)),
                    Grouping::Assigned(window) => below.extend([window.start, window.end]),
                    Grouping::Count { .. } | Grouping::Running => {}
                }
            }
            Node::Rank(rank) => {
                values.extend(
                    rank.partition_by.iter().chain(rank.order_by.iter().map(|key| &key.value)),
                );
                if !self.is_staged(rank.input) {
                    below.extend(rank.window.iter().flat_map(|window| [window.start, window.end]));
                }
            }
            Node::Join(join) => {
                values
                    .extend(join.conditions.iter().chain(&join.left.keys).chain(&join.right.keys));
                match join.bound {
                    JoinBound::Interval { left, right, .. } => below.extend([left, right]),
                    JoinBound::Window { left, right } => {
                        below.extend([left.start, left.end, right.start, right.end]);
                    }
                }
            }
        }
        for value in values {
            value.visit_columns(&mut |variable| {
                below.insert(variable);
            });
        }
        below
    }

    /// The aggregate or ranking whose stages this node's rows come from, if they do.
    pub(super) fn stage_holder(&self, node: NodeId) -> Option<NodeId> {
        match &self.nodes[node] {
            Node::Filter { input, .. } | Node::Compute { input, .. } => self.stage_holder(*input),
            Node::Rank(rank) => self.stage_holder(rank.input).or(Some(node)),
            Node::Aggregate(_) => Some(node),
            _ => None,
        }
    }

    pub(super) fn is_staged(&self, node: NodeId) -> bool {
        self.stage_holder(node).is_some()
    }
}

/// The definitions of those variables that are needed.
fn live<'a, T>(definitions: &'a [(Variable, T)], needed: &Needed) -> impl Iterator<Item = &'a T> {
    let live = definitions.iter().filter(|(variable, _)| needed.contains(variable));
    live.map(|(_, definition)| definition)
}
