//! Turns each key's rows into the beginnings and ends of its episodes.

use serde::{Deserialize, Serialize};

use super::{Holding, Operator, Step, StepId};
use crate::expr::{Expr, ValueType};
use crate::plan::changes::{Changes, Unretractable};
use crate::plan::graph::{Demand, Emission, Emitter, Graph, Needed, Node, NodeId, Rows, Variable};
use crate::plan::stored::is_default;
use crate::plan::typing::{Facts, Typing};
use crate::plan::validate::{Invalid, Width, unsigned};
use crate::plan::words::{counted, step_name};
use crate::plan::{Catalog, Growth, Origin, Plan, Source, Strategy};
use crate::time::{Duration, Timestamp};

/// What it appends to a row. The last is the event time.
pub const ALERT_COLUMNS: [&str; 4] = ["alert", "since", "until", "at"];

/// The last step of its plan. It puts its rows in order itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    pub input: StepId,
    /// How many columns its input has.
    pub width: usize,
    /// With none, its rows are taken as they come, each at the time of the event that caused it.
    pub time: Option<usize>,
    pub rule: AlertRule,
    #[serde(default, skip_serializing_if = "is_default")]
    pub timing: Timing,
}

/// How rows with no event time are given one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    /// The sources whose events say nothing of event time. What they cause counts from the watermark.
    pub untimed_sources: Vec<usize>,
    /// No watermark moves for the whole query, so each key's time goes on with the log's clock.
    pub goes_by_clock: bool,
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

    /// The watermark at which no more rows of this time can come.
    pub fn complete_at(&self, time: Timestamp) -> Timestamp {
        time + Duration::from_millis((!self.is_by_window).into())
    }

    /// The latest time that is complete at this watermark.
    pub fn completed_by(&self, watermark: Timestamp) -> Timestamp {
        watermark - Duration::from_millis((!self.is_by_window).into())
    }
}

impl Plan {
    pub fn alert(&self) -> Option<&Alert> {
        if let Step::Alert(last) = self.steps.last()? { Some(last) } else { None }
    }

    /// Whether it has an alert on rows with no event time.
    pub fn has_untimed_alert(&self) -> bool {
        self.alert().is_some_and(|alert| alert.time.is_none())
    }

    /// Settles the [`Timing`] of such an alert, once it is known which sources are tables.
    pub(in crate::plan) fn time_alert(&mut self, catalog: &dyn Catalog) {
        let Some(Step::Alert(Alert { time: None, timing, .. })) = self.steps.last_mut() else {
            return;
        };
        let is_untimed = |source: &Source| match (&source.origin, &source.watermark.strategy) {
            (Origin::Query(name), Strategy::Carried | Strategy::CarriedByKey { .. }) => catalog
                .query(name)
                .is_some_and(|it| !it.has_window && it.plan.output.time.is_none()),
            _ => false,
        };
        let sources = self.sources.iter().enumerate();
        let untimed = sources.filter(|(_, source)| source.is_passive || is_untimed(source));
        timing.untimed_sources = untimed.map(|(at, _)| at).collect();
        timing.goes_by_clock = self.sources.iter().any(|source| holds_watermark(source, catalog));
    }
}

/// Whether it keeps the query's watermark from ever moving.
fn holds_watermark(source: &Source, catalog: &dyn Catalog) -> bool {
    match (&source.origin, &source.watermark.strategy) {
        _ if source.is_passive => false,
        (Origin::Query(name), Strategy::Carried) => catalog.query(name).is_some_and(|upstream| {
            upstream.plan.sources.iter().any(|source| holds_watermark(source, catalog))
        }),
        (_, strategy) => *strategy == Strategy::Never || source.is_timed_by_key(),
    }
}

impl Operator for Alert {
    fn inputs(&self) -> Vec<StepId> {
        vec![self.input]
    }

    fn holding(&self) -> Holding {
        if self.time.is_some() { Holding::Timed } else { Holding::Untimed }
    }

    fn annotate(&mut self, typing: &Typing) -> Vec<Facts> {
        let row = typing.row(self.input);
        row.annotate_keys(&mut self.rule.keys);
        row.annotate_all(&mut self.rule.when);
        let state = Facts { is_text: true, ..Facts::default() };
        let input = row.0.iter().cloned().map(Facts::detached);
        input.chain([state]).chain([(); 3].map(|()| Facts::timestamp())).collect()
    }

    fn changes(&self, input: Changes, _: &Plan) -> Result<Changes, Unretractable> {
        if self.time.is_none() || input.lateness() > Duration::ZERO {
            input.computing(self.rule.exprs())?;
        }
        Ok(Changes::Appended)
    }

    fn validate(&self, inputs: &[Width], _: &Plan) -> Result<Width, Invalid> {
        inputs[0].is(self.width).and(inputs[0].has(self.time))?;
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

    fn describe_state(&self, plan: &Plan) -> Option<String> {
        let keys = if self.rule.when.is_some() { "key that is pending or firing" } else { "key" };
        let rows = match self.time {
            None if plan.takes_back(self.input) => "the rows that meet the condition",
            None => "the rows of the micro-batch",
            Some(_) if plan.patience(self.input) > Duration::ZERO => {
                "the rows that may yet be revised"
            }
            Some(_) => "the rows that the watermark has not passed",
        };
        Some(format!("{rows}, and the last row of each {keys}"))
    }

    fn growth(&self, plan: &Plan) -> Growth {
        match plan.state_ttl {
            None if plan.has_key_scope() && self.time.is_some() => Growth::Growing,
            None if self.rule.when.is_some() || self.rule.keys.is_empty() => Growth::Bounded,
            ttl => Growth::under(ttl),
        }
    }

    fn bars_late_events(&self) -> Option<&'static str> {
        self.time.and(Some("an alert"))
    }

    fn accepts_update(&self) -> bool {
        self.time.is_none()
    }
}

struct AlertNode {
    time: Option<Variable>,
    rule: AlertRule,
    key_names: Vec<String>,
    own: [Variable; 4],
}

impl Node for AlertNode {
    fn reads(&self, _: &Demand, reads: &mut Needed) {
        reads.add_columns(self.rule.exprs());
        reads.add(self.time);
    }

    fn emit(&self, demand: &Demand, emitter: &mut Emitter) -> Emission {
        let (input, mut layout) = emitter.narrow_input(demand, 0)?;
        let (keys, when) =
            (layout.exprs(&self.rule.keys)?, layout.optional(self.rule.when.as_ref())?);
        let (width, time) = (layout.0.len(), self.time.map(|it| layout.position(it)).transpose()?);
        let rule = AlertRule { keys, when, ..self.rule };
        let step = Alert { input, width, time, rule, timing: Timing::default() };
        layout.0.extend(self.own.map(Some));
        Ok((emitter.push(Step::Alert(step)), layout))
    }
}

impl Graph {
    /// Gives a variable for each of [`ALERT_COLUMNS`].
    pub fn alert(
        &mut self,
        rows: &mut Rows,
        time: Option<Variable>,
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
