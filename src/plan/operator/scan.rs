//! Gives the rows of a source.

use serde::{Deserialize, Serialize};

use super::{Holding, Operator, Step, StepId};
use crate::expr::{DataType, ValueType};
use crate::plan::changes::{Changes, Unretractable};
use crate::plan::graph::{
    Demand, Emission, Emitter, FieldOrigin, Graph, Layout, Needed, Node, NodeId, Variable,
};
use crate::plan::typing::{Facts, Typing};
use crate::plan::validate::{Invalid, Width};
use crate::plan::{Emit, Growth, Origin, Plan, Source, SourceColumn, Strategy};

/// Its rows have the [`Source::columns`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scan {
    pub source: usize,
}

impl Operator for Scan {
    fn inputs(&self) -> Vec<StepId> {
        Vec::new()
    }

    fn holding(&self) -> Holding {
        Holding::Nothing
    }

    fn annotate(&mut self, typing: &Typing) -> Vec<Facts> {
        let scanned = |facts: &Facts| Facts { scan: Some(typing.step()), ..facts.clone() };
        typing.source(self.source).iter().map(scanned).collect()
    }

    fn changes(&self, _: Changes, plan: &Plan) -> Result<Changes, Unretractable> {
        let changelog = plan.sources[self.source].changelog.filter(|it| it.changes());
        Ok(changelog.map_or(Changes::Appended, |it| Changes::Upserted { lateness: it.lateness }))
    }

    fn validate(&self, _: &[Width], plan: &Plan) -> Result<Width, Invalid> {
        let source = plan.sources.get(self.source).ok_or("a scan has no source")?;
        Ok(Width(source.columns.len()))
    }

    fn describe(&self, plan: &Plan) -> String {
        let source = &plan.sources[self.source];
        let columns = source.columns.iter().filter_map(|column| match column {
            SourceColumn::Field { name, .. } => Some(name.as_str()),
            SourceColumn::Dotted { .. } | SourceColumn::EventTime | SourceColumn::Effect => None,
            SourceColumn::WholeEvent => Some("*"),
            SourceColumn::Timestamp => Some("_timestamp"),
            SourceColumn::AppendTime => Some("_append_time"),
            SourceColumn::Partition => Some("_partition"),
            SourceColumn::Key => Some("_key"),
            SourceColumn::Offset => Some("_offset"),
        });
        let origin = match &source.origin {
            Origin::Stream(name) => format!("stream {name}"),
            Origin::Query(name) => format!("query {name}"),
        };
        let (columns, time) = (Vec::from_iter(columns).join(", "), &source.time_label);
        format!("read {origin} ({columns}); time {time}; watermark {}", watermark(source))
    }

    fn describe_state(&self, plan: &Plan) -> Option<String> {
        let changelog = plan.sources[self.source].changelog.filter(|it| it.changes());
        let until = |is_running| if is_running { "" } else { ", while that can still change" };
        changelog.map(|it| format!("the latest row of each key{}", until(it.is_running)))
    }

    fn growth(&self, plan: &Plan) -> Growth {
        let piles_up =
            plan.sources[self.source].changelog.is_some_and(|it| it.is_running && !it.is_bounded);
        if piles_up { Growth::under(plan.state_ttl) } else { Growth::Bounded }
    }
}

fn watermark(source: &Source) -> String {
    let strategy = match &source.watermark.strategy {
        _ if source.is_passive => return "not waited for".to_owned(),
        Strategy::Bounded { delay } => format!("{delay} behind the highest time"),
        Strategy::ByKey { delay } => format!("{delay} behind the highest time of each key"),
        Strategy::CarriedByKey { .. } => "carried over for each key".to_owned(),
        Strategy::Punctuated { .. } => "moved by marked events".to_owned(),
        Strategy::Heartbeats => "moved by heartbeats".to_owned(),
        Strategy::Adaptive { max_delay, .. } => {
            format!("up to {max_delay} behind the highest time")
        }
        Strategy::ProcessingTime { delay } => format!("{delay} behind the clock"),
        Strategy::Carried => "carried over".to_owned(),
        Strategy::Never => "never moves".to_owned(),
    };
    match source.watermark.emit {
        Emit::PerEvent => strategy,
        Emit::PerBatch => format!("{strategy}, per batch"),
        Emit::Periodic(period) => format!("{strategy}, every {period}"),
    }
}

pub struct ScanNode {
    pub source: usize,
    pub columns: Vec<(Variable, SourceColumn)>,
}

impl ScanNode {
    pub fn column(&self, variable: Variable) -> Option<&SourceColumn> {
        self.columns.iter().find(|(known, _)| *known == variable).map(|(_, column)| column)
    }

    fn variable(&self, column: &SourceColumn) -> Option<Variable> {
        self.columns.iter().find(|(_, known)| known == column).map(|(variable, _)| *variable)
    }

    pub fn layout(&self, source: &Source) -> Layout {
        Layout(source.columns.iter().map(|column| self.variable(column)).collect())
    }
}

impl Node for ScanNode {
    fn reads(&self, _: &Demand, _: &mut Needed) {}

    fn emit(&self, _: &Demand, emitter: &mut Emitter) -> Emission {
        let (source, rule) = emitter.source(self.source)?;
        let layout = self.layout(rule);
        Ok((emitter.push(Step::Scan(Scan { source })), layout))
    }

    fn origin(&self, variable: Variable) -> Option<FieldOrigin> {
        let SourceColumn::Field { name, .. } = self.column(variable)? else { return None };
        let event_time = self.variable(&SourceColumn::EventTime)?;
        Some(FieldOrigin { source: self.source, path: vec![name.clone()], event_time })
    }
}

impl Graph {
    pub fn scan(&mut self, source: usize) -> NodeId {
        self.add(Vec::new(), ScanNode { source, columns: Vec::new() })
    }

    /// The variable of one of a scan's columns, which is made when it is first asked for.
    pub fn scan_column(&mut self, scan: NodeId, column: SourceColumn) -> Variable {
        if let Some(known) = self.get::<ScanNode>(scan).and_then(|node| node.variable(&column)) {
            return known;
        }
        let value_type = match &column {
            // A query that reads this one gets a declared date as it is printed.
            SourceColumn::Field { declared, .. } => {
                declared.as_ref().filter(|it| **it != DataType::Date).map(DataType::value_type)
            }
            SourceColumn::EventTime | SourceColumn::Timestamp | SourceColumn::AppendTime => {
                Some(ValueType::Timestamp)
            }
            SourceColumn::Partition | SourceColumn::Key => Some(ValueType::Text),
            SourceColumn::Offset => Some(ValueType::Number),
            SourceColumn::WholeEvent => Some(ValueType::Object),
            SourceColumn::Dotted { .. } | SourceColumn::Effect => None,
        };
        let variable = self.define(scan, value_type);
        if let Some(node) = self.get_mut::<ScanNode>(scan) {
            node.columns.push((variable, column));
        }
        variable
    }

    /// The scans that feed a node.
    pub fn scans(&self, node: NodeId) -> Vec<(NodeId, &ScanNode)> {
        self.subtree(node).into_iter().filter_map(|node| Some((node, self.get(node)?))).collect()
    }
}
