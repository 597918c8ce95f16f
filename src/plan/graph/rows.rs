//! What is known of the rows that a node gives.

use super::{Graph, NodeId, Variable};
use crate::expr::{Expr, Value};
use crate::plan::{WindowColumns, Windows};
use crate::time::Timestamp;

/// The rows of a node. Their time and window go with them even if a subquery does not select them.
#[derive(Clone)]
pub struct Rows {
    pub node: NodeId,
    /// The row's own event time, which is never NULL.
    pub time: Option<Variable>,
    /// The times that the watermark speaks of: a window or a join may use any of them.
    pub times: Vec<Variable>,
    pub window: Option<WindowVariables>,
    /// Expressions that are known to equal a variable, such as both sides' window after a join.
    pub aliases: Vec<(Expr, Variable)>,
    /// They can change at any time, as those of a running aggregate do, and so never become final.
    pub is_running: bool,
    /// What tells them apart, if that is known.
    pub key: Option<Vec<Variable>>,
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
pub struct WindowVariables {
    pub bounds: Bounds,
    /// `None` if the rows may have windows of any kind.
    pub shape: Option<Windows>,
}

impl WindowVariables {
    /// Whether rows that agree in these bounds are of one window.
    pub fn is_told_by(&self, has_start: bool, has_end: bool) -> bool {
        match self.shape {
            Some(Windows::Tumbling { .. } | Windows::Sliding { .. }) => has_start || has_end,
            Some(Windows::Cumulative { .. }) => has_end,
            Some(Windows::Session { .. } | Windows::Zoned { .. }) | None => has_start && has_end,
        }
    }
}

impl Rows {
    pub fn new(node: NodeId, time: Option<Variable>) -> Self {
        let times = time.into_iter().collect();
        Self { node, time, times, window: None, aliases: Vec::new(), is_running: false, key: None }
    }

    /// Rows that can be taken back. They have no event time.
    pub fn changing(node: NodeId, key: Option<Vec<Variable>>) -> Self {
        Self { is_running: true, key, ..Self::new(node, None) }
    }

    /// The rows of windows that have closed: nothing but the window's time is still an event time.
    pub fn closed(node: NodeId, window: WindowVariables, aliases: Vec<(Expr, Variable)>) -> Self {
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
    /// One window for all rows, which only a drain closes.
    pub fn all_time(&mut self, rows: &mut Rows) -> WindowColumns {
        let bounds = [Timestamp::MIN, Timestamp::MAX].map(|time| Expr::Literal(Value::from(time)));
        let bounds = self.compute(rows, bounds.into());
        WindowColumns { start: bounds[0], end: bounds[1] }
    }
}
