//! Turns each key's rows into the beginnings and ends of its episodes.

use serde::{Deserialize, Serialize};

use super::{Holding, Operator, Step, StepId};
use crate::expr::{Expr, ValueType};
use crate::plan::changes::{Changes, Unretractable};
use crate::plan::graph::{Demand, Emission, Emitter, Graph, Needed, Node, NodeId, Rows, Variable};
use crate::plan::typing::{Facts, Typing};
use crate::plan::validate::{Invalid, Width, unsigned};
use crate::plan::words::{counted, step_name};
use crate::plan::{Growth, Plan};
use crate::time::Duration;

/// What it appends to a row. The last is the event time.
pub const ALERT_COLUMNS: [&str; 4] = ["alert", "since", "until", "at"];

/// It puts its rows in order itself. One that is taken back has had its effect, and keeps it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    pub input: StepId,
    /// How many columns its input has.
    pub width: usize,
    pub time: usize,
    pub rule: AlertRule,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AlertRule {
    pub keys: Vec<Expr>,
    /// With none, what is wrong is that there is no row.
    pub when: Option<Expr>,
    pub fires_after: Duration,
    pub resolves_after: Duration,
    /// The rows are those of closed windows, and each counts from its window's end.
    pub is_by_window: bool,
}

impl AlertRule {
    fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.keys.iter().chain(&self.when)
    }
}

impl Operator for Alert {
    fn inputs(&self) -> Vec<StepId> {
        vec![self.input]
    }

    fn holding(&self) -> Holding {
        Holding::Timed
    }

    fn annotate(&mut self, typing: &Typing) -> Vec<Facts> {
        let row = typing.row(self.input);
        row.annotate_keys(&mut self.rule.keys);
        row.annotate_all(&mut self.rule.when);
        let state = Facts { is_text: true, ..Facts::default() };
        let input = row.0.iter().cloned().map(Facts::detached);
        input.chain([state]).chain([(); 3].map(|()| Facts::timestamp())).collect()
    }

    fn changes(&self, _: Changes, _: &Plan) -> Result<Changes, Unretractable> {
        Ok(Changes::Appended)
    }

    fn validate(&self, inputs: &[Width], _: &Plan) -> Result<Width, Invalid> {
        inputs[0].is(self.width).and(inputs[0].has([self.time]))?;
        inputs[0].fits(self.rule.exprs())?;
        unsigned(self.rule.fires_after).and(unsigned(self.rule.resolves_after))?;
        Ok(Width(self.width + ALERT_COLUMNS.len()))
    }

    fn describe(&self, _: &Plan) -> String {
        let AlertRule { keys, when, fires_after, resolves_after, .. } = &self.rule;
        let cause = if when.is_some() { "a condition has held" } else { "there has been no row" };
        format!(
            "alert on {}, with {}, when {cause} for {fires_after}; resolve after {resolves_after}",
            step_name(self.input),
            counted(keys.len(), "key"),
        )
    }

    fn describe_state(&self, _: &Plan) -> Option<String> {
        let keys = if self.rule.when.is_some() { "key that is pending or firing" } else { "key" };
        Some(format!("the rows that the watermark has not passed, and the last row of each {keys}"))
    }

    fn growth(&self, plan: &Plan) -> Growth {
        match plan.state_ttl {
            None if plan.has_key_scope() => Growth::Growing,
            None if self.rule.when.is_some() || self.rule.keys.is_empty() => Growth::Bounded,
            ttl => Growth::under(ttl),
        }
    }

    fn bars_late_events(&self) -> Option<&'static str> {
        Some("an alert")
    }
}

struct AlertNode {
    time: Variable,
    rule: AlertRule,
    key_names: Vec<String>,
    own: [Variable; 4],
}

impl Node for AlertNode {
    fn reads(&self, _: &Demand, reads: &mut Needed) {
        reads.add_columns(self.rule.exprs());
        reads.add([self.time]);
    }

    fn emit(&self, demand: &Demand, emitter: &mut Emitter) -> Emission {
        let (input, mut layout) = emitter.narrow_input(demand, 0)?;
        let (keys, when) =
            (layout.exprs(&self.rule.keys)?, layout.optional(self.rule.when.as_ref())?);
        let (width, time) = (layout.0.len(), layout.position(self.time)?);
        let step = Alert { input, width, time, rule: AlertRule { keys, when, ..self.rule } };
        layout.0.extend(self.own.map(Some));
        Ok((emitter.push(Step::Alert(step)), layout))
    }
}

impl Graph {
    /// Gives a variable for each of [`ALERT_COLUMNS`].
    pub fn alert(
        &mut self,
        rows: &mut Rows,
        time: Variable,
        rule: AlertRule,
        key_names: Vec<String>,
    ) -> [Variable; 4] {
        use ValueType::{Text, Timestamp};
        let node = self.next_node();
        let own = [Text, Timestamp, Timestamp, Timestamp].map(|it| self.define(node, Some(it)));
        self.add(vec![rows.node], AlertNode { time, rule, key_names, own });
        *rows = Rows::new(node, Some(own[3]));
        own
    }

    /// The names of the key of a node's rows, if it is an alert.
    pub fn alert_key(&self, node: NodeId) -> Option<Vec<String>> {
        self.get::<AlertNode>(node).map(|alert| alert.key_names.clone())
    }
}
