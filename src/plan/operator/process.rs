//! A user's process function: a state and timers for each key, and the rows that it emits.

use serde::{Deserialize, Serialize};

use super::{Holding, Operator, ScanNode, Sequence, Step, StepId};
use crate::expr::{DataType, Expr, FunctionKind, Script, ValueType};
use crate::plan::changes::{Changes, Unretractable};
use crate::plan::graph::{
    Demand, Emission, Emitter, Graph, Identity, Layout, Needed, Node, Rows, Variable,
};
use crate::plan::typing::{Facts, Typing};
use crate::plan::validate::{Invalid, Width, ensure};
use crate::plan::words::step_name;
use crate::plan::{Growth, Plan, SourceColumn};

/// A row is the keys of its partition, the function's columns, and the time of its event or timer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Process {
    pub input: StepId,
    /// How many columns its input has.
    pub width: usize,
    pub sequence: Sequence,
    pub script: Script,
    /// The column of each.
    pub arguments: Vec<usize>,
    /// If each row is one event, what a reject needs of that.
    pub event: Option<EventColumns>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct EventColumns {
    pub source: usize,
    pub offset: usize,
    pub whole: usize,
}

impl EventColumns {
    fn columns(self) -> [usize; 2] {
        [self.offset, self.whole]
    }
}

impl Operator for Process {
    fn inputs(&self) -> Vec<StepId> {
        vec![self.input]
    }

    fn holding(&self) -> Holding {
        Holding::Untimed
    }

    fn annotate(&mut self, typing: &Typing) -> Vec<Facts> {
        let mut columns = self.sequence.annotate(typing.row(self.input));
        columns.extend(self.script.columns.iter().map(|it| Facts::of_type(it.data_type.as_ref())));
        columns.push(Facts::timestamp());
        columns
    }

    fn changes(&self, input: Changes, _: &Plan) -> Result<Changes, Unretractable> {
        input.appended_for("a process function")
    }

    fn validate(&self, inputs: &[Width], plan: &Plan) -> Result<Width, Invalid> {
        let (input, Self { script, sequence, arguments, event, .. }) = (inputs[0], self);
        input.is(self.width).and(sequence.validate(input))?;
        input.has(arguments.iter().copied().chain(event.iter().flat_map(|it| it.columns())))?;
        let is_sound = script.kind == FunctionKind::Process
            && arguments.len() == script.parameters.len()
            && event.map_or(0, |it| it.source) < plan.sources.len();
        ensure(is_sound, "a process function has the wrong arguments")?;
        Ok(Width(sequence.partition_by.len() + script.columns.len() + 1))
    }

    fn describe(&self, _: &Plan) -> String {
        let (input, order) = (step_name(self.input), self.sequence.describe());
        format!("process {input} by the function `{}`, {order}", self.script.name)
    }

    fn describe_state(&self, _: &Plan) -> Option<String> {
        Some("the state and timers of each key, until the function clears them".to_owned())
    }

    fn growth(&self, plan: &Plan) -> Growth {
        match self.sequence.partition_by.is_empty() {
            true => Growth::Bounded,
            false => Growth::under(plan.state_ttl),
        }
    }
}

struct ProcessNode {
    /// Its columns are variables.
    step: Process,
    gives: Vec<Variable>,
}

impl Node for ProcessNode {
    fn reads(&self, _: &Demand, reads: &mut Needed) {
        let Process { sequence, arguments, event, .. } = &self.step;
        sequence.reads(reads);
        reads.add(arguments.iter().copied().chain(event.iter().flat_map(|it| it.columns())));
    }

    fn emit(&self, demand: &Demand, emitter: &mut Emitter) -> Emission {
        let (input, layout) = emitter.input(demand, 0)?;
        let mut step = Process { input, width: layout.0.len(), ..self.step.clone() };
        step.sequence = step.sequence.laid_out(&layout)?;
        let of_event = step.event.iter_mut().flat_map(|it| [&mut it.offset, &mut it.whole]);
        for column in step.arguments.iter_mut().chain(of_event) {
            *column = layout.position(*column)?;
        }
        Ok((emitter.push(Step::Process(step)), Layout::of(self.gives.iter().copied())))
    }

    fn identity(&mut self, _: Variable) -> Identity {
        Identity::None
    }
}

impl Graph {
    /// Gives the emitted rows, and their variables: one for each key, each column, and the time.
    pub fn process(
        &mut self,
        (mut rows, time): (Rows, Variable),
        script: &Script,
        keys: Vec<Expr>,
        arguments: Vec<Expr>,
    ) -> (Rows, Vec<Variable>) {
        let scan = self.owner(time);
        let event = self.get::<ScanNode>(scan).map(|it| it.source).map(|source| EventColumns {
            source,
            offset: self.scan_column(scan, SourceColumn::Offset),
            whole: self.scan_column(scan, SourceColumn::WholeEvent),
        });
        // Before the rows wait, so that a bad value among them rejects its event at once.
        let key_count = keys.len();
        let mut keys = self.compute(&mut rows, [keys, arguments].concat());
        let arguments = keys.split_off(key_count);
        self.sort(&mut rows, time, Vec::new());

        let (node, partition_by) =
            (self.next_node(), Vec::from_iter(keys.into_iter().map(Expr::Column)));
        let mut types = Vec::from_iter(partition_by.iter().map(|key| self.type_of(key)));
        types.extend(
            script.columns.iter().map(|it| it.data_type.as_ref().map(DataType::value_type)),
        );
        types.push(Some(ValueType::Timestamp));
        let gives = Vec::from_iter(types.into_iter().map(|it| self.define(node, it)));
        let sequence =
            Sequence { partition_by, time: Some(time), then_by: Vec::new(), is_per_window: false };
        let step =
            Process { input: 0, width: 0, sequence, script: script.clone(), arguments, event };
        self.add(vec![rows.node], ProcessNode { step, gives: gives.clone() });
        (Rows::new(node, gives.last().copied()), gives)
    }
}
