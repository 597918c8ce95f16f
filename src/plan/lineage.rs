//! Which part of an event each column copies, so that the reject of a row from state can name it.

use super::{AggregateCall, OverCall, Plan, Reading, SourceColumn, Stage, Step, StepId};
use crate::expr::Expr;

#[derive(Clone, PartialEq)]
pub enum EventPart {
    /// By its path, with dots.
    Field(String),
    Whole,
    Time,
    Offset,
}

#[derive(Clone)]
pub struct Lineage {
    pub source: usize,
    pub part: EventPart,
    scan: StepId,
    event: Which,
}

/// One row can have values of several events of one scan.
#[derive(Clone, Copy, PartialEq)]
enum Which {
    Own,
    /// A key, which they all have.
    Every,
    /// One that the step with this column picked, as `MAX` and `LAG` do.
    Picked(usize),
}

/// `None` for a column that is computed. It may be shorter than the row.
#[derive(Clone, Default)]
pub struct RowLineage(Vec<Option<Lineage>>);

pub struct StepLineage {
    /// Of the row that it makes from its state, and then of that after each of its stages.
    pub within: Vec<RowLineage>,
    pub output: RowLineage,
}

impl Lineage {
    /// Whether the event that `other` is from has this value too.
    pub fn goes_with(&self, other: &Self) -> bool {
        self.scan == other.scan && [other.event, Which::Every].contains(&self.event)
    }
}

impl RowLineage {
    pub fn columns(&self) -> impl Iterator<Item = (usize, &Lineage)> {
        self.0.iter().enumerate().filter_map(|(column, it)| Some((column, it.as_ref()?)))
    }

    pub fn of(&self, expr: &Expr) -> Option<Lineage> {
        match expr {
            Expr::Column(column) => self.0.get(*column)?.clone(),
            Expr::Collate { value, .. } | Expr::ReadTime { value, .. } => self.of(value),
            Expr::Coalesce(forms) => {
                let first = self.of(forms.first()?)?;
                let is_alike = |form| self.of(form).is_some_and(|it| it.part == first.part);
                forms.iter().all(is_alike).then_some(first)
            }
            _ => {
                let (root, names) = Some(expr.path()).filter(|(_, names)| !names.is_empty())?;
                let object = self.of(root)?;
                let EventPart::Field(path) = &object.part else { return None };
                let part = EventPart::Field(format!("{path}.{}", names.join(".")));
                Some(Lineage { part, ..object })
            }
        }
    }

    fn projected(&self, columns: &[Expr]) -> Self {
        Self(columns.iter().map(|column| self.of(column)).collect())
    }

    fn keys(&self, keys: &[Expr]) -> Self {
        Self(keys.iter().map(|it| Some(Lineage { event: Which::Every, ..self.of(it)? })).collect())
    }

    fn widened(&self, width: usize) -> Self {
        Self((0..width).map(|column| self.0.get(column).cloned().flatten()).collect())
    }

    /// Appends a column for each of these values, which some row of `input` gave.
    fn with_picked<'a>(
        mut self,
        input: &Self,
        values: impl Iterator<Item = Option<&'a Expr>>,
    ) -> Self {
        for value in values {
            let event = Which::Picked(self.0.len());
            self.0.push(value.and_then(|it| Some(Lineage { event, ..input.of(it)? })));
        }
        self
    }
}

fn picked_by(call: &AggregateCall) -> Option<&Expr> {
    call.arguments.first().filter(|_| call.function.returns().is_none())
}

fn read_by(reading: &Reading) -> Option<&Expr> {
    reading.value().or_else(|| picked_by(reading.aggregate()?))
}

impl StepLineage {
    fn new(within: RowLineage, output: RowLineage) -> Self {
        Self { within: vec![within], output }
    }

    fn staged(mut row: RowLineage, stages: &[Stage]) -> Self {
        let mut within = vec![row.clone()];
        for stage in stages {
            if let Stage::Project(columns) = stage {
                row = row.projected(columns);
            }
            within.push(row.clone());
        }
        Self { within, output: row }
    }
}

impl Plan {
    /// For each step.
    pub fn lineage(&self) -> Vec<StepLineage> {
        let mut all = Vec::new();
        for id in 0..self.steps.len() {
            all.push(self.lineage_of(id, &all));
        }
        all
    }

    fn lineage_of(&self, id: StepId, earlier: &[StepLineage]) -> StepLineage {
        let (step, none) = (&self.steps[id], RowLineage::default());
        let input = step.inputs().first().map_or(&none, |input| &earlier[*input].output);
        let output = if let Some(join) = step.as_join() {
            let left = input.widened(join.left.width);
            let pair = RowLineage([&left.0[..], &earlier[join.right.input].output.0].concat());
            return StepLineage::new(pair.clone(), if join.is_test() { left } else { pair });
        } else if let Some(columns) = step.projection() {
            input.projected(&columns)
        } else {
            match step {
                Step::Scan(scan) => self.lineage_of_scan(id, scan.source),
                Step::Aggregate(it) => {
                    let group =
                        input.keys(&it.keys).with_picked(input, it.calls.iter().map(picked_by));
                    return StepLineage::staged(group, &it.stages);
                }
                Step::Collect(it) => return StepLineage::staged(input.clone(), &it.stages),
                Step::ResultTable(it) => return StepLineage::staged(input.clone(), &it.stages),
                Step::Recognize(it) => {
                    let readings =
                        none.clone().with_picked(input, it.pattern.readings.iter().map(read_by));
                    let keys = input.keys(&it.sequence.partition_by);
                    return StepLineage::new(
                        readings,
                        keys.with_picked(input, it.measures.iter().map(read_by)),
                    );
                }
                Step::Over(it) => {
                    let values = it.calls.iter().map(|call| match call {
                        OverCall::Aggregate(call, _) => picked_by(call),
                        OverCall::Lag(other) | OverCall::Lead(other) => Some(&other.value),
                        OverCall::RowNumber | OverCall::Rank | OverCall::DenseRank => None,
                    });
                    input.widened(it.width).with_picked(input, values)
                }
                Step::Process(it) => input.keys(&it.sequence.partition_by),
                Step::Fill(it) => input.keys(&it.keys),
                Step::Alert(it) => input.widened(it.width),
                // The others begin their rows with the columns of their first input.
                _ => input.clone(),
            }
        };
        StepLineage::new(input.clone(), output)
    }

    fn lineage_of_scan(&self, scan: StepId, source: usize) -> RowLineage {
        let columns = self.sources[source].columns.iter().map(|column| {
            let part = match column {
                SourceColumn::Field { name, .. } | SourceColumn::Dotted { name, .. } => {
                    EventPart::Field(name.clone())
                }
                SourceColumn::WholeEvent => EventPart::Whole,
                SourceColumn::EventTime => EventPart::Time,
                SourceColumn::Offset => EventPart::Offset,
                _ => return None,
            };
            Some(Lineage { source, part, scan, event: Which::Own })
        });
        RowLineage(columns.collect())
    }
}
