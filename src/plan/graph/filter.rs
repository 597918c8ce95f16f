//! Places each condition as early as it keeps its meaning.

use super::{Graph, JoinNode, Node, NodeId, Rows, Variable};
use crate::expr::{Comparison, Expr, Value};
use crate::plan::Windows;

/// The conditions that must all hold for `condition` to hold.
pub fn conjuncts(condition: Expr) -> Vec<Expr> {
    match condition {
        Expr::And(all) => all.into_iter().flat_map(conjuncts).collect(),
        _ => vec![condition],
    }
}

/// Where a condition was written.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Written {
    OnTheRows,
    /// Then it must not change which events form a session.
    AboveJoin,
}

impl Graph {
    pub fn filter(&mut self, rows: &mut Rows, conditions: Vec<Expr>) {
        for condition in conditions {
            rows.node = self.place(rows.node, condition, Written::OnTheRows);
        }
    }

    /// Gives the node that now stands where `node` stood.
    pub(super) fn place(&mut self, node: NodeId, condition: Expr, written: Written) -> NodeId {
        if !self.sinks(node, &condition, written) {
            if let Node::Filter { conditions, .. } = &mut self.nodes[node] {
                conditions.push(condition);
                return node;
            }
            return self.add(Node::Filter { input: node, conditions: vec![condition] });
        }
        match &self.nodes[node] {
            Node::Join(join) => {
                self.place_in_join(node, self.side_for(join, &condition), condition)
            }
            Node::Rank(_) => return self.bound_rank(node, condition),
            _ => {
                let input = self.nodes[node].inputs()[0];
                let placed = self.place(input, condition, written);
                self.nodes[node].only_input().into_iter().for_each(|input| *input = placed);
            }
        }
        node
    }

    /// Whether anything is gained by taking the condition into or below `node`.
    fn sinks(&self, node: NodeId, condition: &Expr, written: Written) -> bool {
        match &self.nodes[node] {
            Node::Filter { input, .. } | Node::Compute { input, .. } => {
                self.sinks(*input, condition, written) && !self.reads_from(condition, node)
            }
            Node::Assign(assign) => {
                let is_session = matches!(assign.windows, Windows::Session { .. });
                let may_pass = !is_session || written == Written::OnTheRows;
                may_pass && !self.reads_from(condition, node)
            }
            Node::Join(join) => self.side_for(join, condition).is_some(),
            Node::Rank(rank) => rank_bound(condition, rank.rank)
                .is_some_and(|(bound, _)| rank.limit.is_none_or(|limit| bound < limit)),
            _ => false,
        }
    }

    /// The input that can take a condition on the joined rows. One that is padded with NULL cannot.
    fn side_for(&self, join: &JoinNode, condition: &Expr) -> Option<NodeId> {
        [(&join.left, &join.right), (&join.right, &join.left)]
            .into_iter()
            .find(|(side, other)| !other.is_outer && self.reads_only(condition, &[side.input]))
            .map(|(side, _)| side.input)
    }

    /// Whether `expr` reads something, and all of it from these nodes or what feeds them.
    pub fn reads_only(&self, expr: &Expr, nodes: &[NodeId]) -> bool {
        let owners = self.owners(expr);
        let available = nodes.iter().flat_map(|node| self.subtree(*node)).collect();
        !owners.is_empty() && owners.is_subset(&available)
    }

    fn place_in_join(&mut self, node: NodeId, input: Option<NodeId>, condition: Expr) {
        let Some(input) = input else { return };
        let placed = self.place(input, condition, Written::AboveJoin);
        if let Node::Join(JoinNode { left, right, .. }) = &mut self.nodes[node] {
            let side = if left.input == input { left } else { right };
            side.input = placed;
        }
    }

    fn bound_rank(&mut self, node: NodeId, condition: Expr) -> NodeId {
        if let Node::Rank(rank) = &mut self.nodes[node]
            && let Some((bound, says_no_more)) = rank_bound(&condition, rank.rank)
        {
            rank.limit = Some(bound);
            if says_no_more {
                return node;
            }
        }
        self.add(Node::Filter { input: node, conditions: vec![condition] })
    }
}

/// The highest rank that passes `condition`, and whether every rank up to it does.
fn rank_bound(condition: &Expr, rank: Variable) -> Option<(u64, bool)> {
    let whole = |expr: &Expr| match expr {
        Expr::Literal(Value::Number(number)) => u64::try_from(number.to_i64()?).ok(),
        _ => None,
    };
    let rank = Expr::Column(rank);
    let (highest, is_exact) = match condition {
        Expr::Between { value, low, high } if **value == rank => {
            (whole(high)?, whole(low).is_some_and(|low| low <= 1))
        }
        Expr::Compare { operator, left, right } => {
            let (operator, bound) = match (**left == rank, **right == rank) {
                (true, _) => (*operator, whole(right)?),
                (_, true) => (mirrored(*operator), whole(left)?),
                _ => return None,
            };
            match operator {
                Comparison::LessOrEqual => (bound, true),
                Comparison::Less => (bound.saturating_sub(1), true),
                Comparison::Equal => (bound, bound == 1),
                _ => return None,
            }
        }
        _ => return None,
    };
    (highest > 0).then_some((highest, is_exact))
}

/// The comparison that says the same with its operands swapped.
pub(super) fn mirrored(operator: Comparison) -> Comparison {
    match operator {
        Comparison::Less => Comparison::Greater,
        Comparison::LessOrEqual => Comparison::GreaterOrEqual,
        Comparison::Greater => Comparison::Less,
        Comparison::GreaterOrEqual => Comparison::LessOrEqual,
        symmetric => symmetric,
    }
}
