//! What a plan does to rows, apart from which columns they carry along.

use super::terms::{Namer, Term, Terms};
use crate::plan::{
    ALERT_COLUMNS, Checks, ElementPart, Grouping, Holding, Join, OverCall, Plan, Read, Reading,
    Sequence, Stage, Step, StepId, WindowColumns,
};

pub struct Outline {
    /// Each step that has a say in which rows there are.
    pub parts: Vec<Part>,
    pub results: Rows,
}

pub struct Part {
    pub step: StepId,
    /// The step and all before it, without what they only carry or compute.
    pub shape: Term,
    /// What its state has of each row or group, in order.
    pub holds: Vec<Term>,
    pub gives: Rows,
}

#[derive(Clone, Default, PartialEq)]
pub struct Rows {
    /// Which rows they are, but for `having`.
    pub identity: Term,
    pub columns: Vec<Term>,
    /// The conditions and rankings that only pick among the rows of the last aggregation.
    pub having: Vec<Term>,
    is_aggregated: bool,
}

impl Outline {
    pub fn of(plan: &Plan, terms: &mut Terms) -> Self {
        let (mut parts, mut all) = (Vec::new(), Vec::<Rows>::new());
        for (id, step) in plan.steps.iter().enumerate() {
            let inputs = Vec::from_iter(step.inputs().into_iter().map(|it| all[it].clone()));
            let is_at_end = plan.steps_after(id).all(|(_, later)| {
                later.holding() == Holding::Nothing || matches!(later, Step::ResultTable(_))
            });
            let mut rows = inputs.first().cloned().unwrap_or_default();
            match step {
                Step::Project(it) => rows.pass(Stage::Project(it.columns.clone()), false, terms),
                Step::Filter(it) if is_at_end && rows.is_aggregated => {
                    rows.pass(Stage::Filter(it.predicate.clone()), true, terms);
                }
                _ => {
                    let part = part_of((plan, id), &inputs, is_at_end, terms);
                    rows = part.gives.clone();
                    parts.push(part);
                }
            }
            all.push(rows);
        }
        Self { parts, results: all.pop().unwrap_or_default() }
    }
}

impl Rows {
    fn pass(&mut self, mut stage: Stage, is_having: bool, terms: &mut Terms) {
        let mut row = terms.over(&self.columns);
        let operands = match &mut stage {
            Stage::Project(columns) => return self.columns = row.exprs(columns),
            Stage::Filter(predicate) => row.exprs([predicate]),
            Stage::Rank { partition_by, order_by, .. } => {
                [row.exprs(partition_by), row.order(order_by)].concat()
            }
        };
        let choice = terms.of(&stage, &operands);
        self.columns.extend(matches!(stage, Stage::Rank { .. }).then_some(choice));
        match is_having {
            true => self.having.push(choice),
            false => self.identity = terms.of("chosen", &[self.identity, choice]),
        }
    }
}

/// A step's rows, before its stages.
struct Made {
    holds: Vec<Term>,
    /// Its first columns.
    columns: Vec<Term>,
    /// How many more follow from its shape alone.
    more: usize,
}

fn part_of(
    (plan, id): (&Plan, StepId),
    inputs: &[Rows],
    is_at_end: bool,
    terms: &mut Terms,
) -> Part {
    let mut step = plan.steps[id].clone();
    let stages = step.stages_mut().map(std::mem::take).unwrap_or_default();
    let Made { mut holds, mut columns, more } = strip(&mut step, plan, inputs, terms);
    let shape = terms.of(&step, &Vec::from_iter(inputs.iter().map(|input| input.identity)));
    columns.extend((0..more).map(|nth| terms.of(("made", nth), &[shape])));
    let is_aggregate = matches!(step, Step::Aggregate(_));
    let is_aggregated = is_aggregate || inputs.iter().any(|input| input.is_aggregated);
    let having = Vec::from_iter(inputs.iter().flat_map(|input| input.having.clone()));
    if !holds.is_empty() {
        holds.extend(&having);
    }
    let mut gives = Rows { identity: shape, columns, having, is_aggregated };
    stages.into_iter().for_each(|stage| gives.pass(stage, is_aggregate && is_at_end, terms));
    // It drops early the rows that its ranking has no room for.
    let shape = if matches!(step, Step::Collect(_)) { gives.identity } else { shape };
    Part { step: id, shape, holds, gives }
}

/// Leaves only the step's shape, with terms in the place of positions.
fn strip(step: &mut Step, plan: &Plan, inputs: &[Rows], terms: &mut Terms) -> Made {
    let input = inputs.first().map(|input| input.columns.clone()).unwrap_or_default();
    let row = &mut terms.over(&input);
    let passing = |more| Made { holds: Vec::new(), columns: input.clone(), more };
    let holding = |more| Made { holds: input.clone(), ..passing(more) };
    match step {
        Step::Scan(it) => {
            let source = &plan.sources[it.source];
            let columns = Vec::from_iter(source.columns.iter().map(|it| row.terms.of(it, &[])));
            let keeps_rows = source.changelog.is_some_and(|it| it.changes());
            Made { holds: if keeps_rows { columns.clone() } else { Vec::new() }, columns, more: 0 }
        }
        Step::Filter(it) => {
            (it.input, _) = (0, row.expr(&mut it.predicate));
            passing(0)
        }
        Step::Project(it) => Made { columns: row.exprs(&mut it.columns), ..passing(0) },
        Step::Unnest(it) => {
            let (array, mut columns) = (row.expr(&mut it.array), row.columns(&mut it.kept));
            for mut part in std::mem::take(&mut it.parts) {
                if let ElementPart::Time { event_time, .. } = &mut part {
                    row.column(event_time);
                }
                columns.push(row.terms.of(&part, &[array]));
            }
            (it.input, it.kept) = (0, Vec::new());
            Made { columns, ..passing(0) }
        }
        Step::Dedupe(it) => {
            (it.input, _, _) = (0, row.exprs(&mut it.keys), row.column(&mut it.time));
            passing(0)
        }
        Step::Aggregate(it) => {
            (it.input, _) = (0, row.columns(&mut it.time));
            match &mut it.grouping {
                Grouping::Windows(windows) => drop(row.exprs(windows.expr_mut())),
                Grouping::Assigned(window) => name_window(window, row),
                Grouping::Count { .. } | Grouping::Running => {}
            }
            let holds = Vec::from_iter(it.calls.drain(..).map(|mut call| row.call(&mut call)));
            Made { columns: [row.exprs(&mut it.keys), holds.clone()].concat(), holds, more: 3 }
        }
        Step::AssignWindows(it) => {
            (it.input, it.width, _) = (0, 0, row.column(&mut it.time));
            row.exprs(it.partition_by.iter_mut().chain(it.windows.expr_mut()));
            row.columns(it.event.iter_mut().flat_map(|it| [&mut it.offset, &mut it.whole]));
            if it.windows.is_session() { holding(3) } else { passing(3) }
        }
        Step::Collect(it) => {
            (it.input, it.width, ()) = (0, 0, name_window(&mut it.window, row));
            holding(0)
        }
        Step::WindowJoin(it) => {
            name_window(&mut it.left_window, row);
            name_window(&mut it.right_window, &terms.over(&inputs[1].columns));
            joined(&mut it.join, inputs, terms)
        }
        Step::IntervalJoin(it) => {
            row.column(&mut it.left_time);
            terms.over(&inputs[1].columns).column(&mut it.right_time);
            joined(&mut it.join, inputs, terms)
        }
        Step::RegularJoin(it) => joined(&mut it.join, inputs, terms),
        Step::TemporalJoin(it) => {
            row.columns([&mut it.left_time].into_iter().chain(&mut it.left_effect));
            let right = [&mut it.right_time].into_iter().chain(&mut it.effect);
            terms.over(&inputs[1].columns).columns(right);
            joined(&mut it.join, inputs, terms)
        }
        Step::LookupJoin(it) => {
            Made { holds: inputs[1].columns.clone(), ..joined(&mut it.join, inputs, terms) }
        }
        Step::Values(it) => Made { more: it.rows.first().map_or(0, Vec::len), ..passing(0) },
        Step::Union(it) => {
            it.inputs.clear();
            let sides =
                |at| Vec::from_iter(inputs.iter().flat_map(|it| it.columns.get(at).copied()));
            let columns = (0..input.len()).map(|at: usize| row.terms.of("union", &sides(at)));
            Made { columns: columns.collect(), ..passing(0) }
        }
        Step::Sort(it) => {
            (it.input, it.width, it.checks) = (0, 0, Checks::default());
            (_, _) = (row.column(&mut it.time), row.order(&mut it.then_by));
            holding(0)
        }
        Step::Over(it) => {
            (it.input, it.width, ()) = (0, 0, name_sequence(&mut it.sequence, row));
            let calls = it.calls.drain(..).map(|call| name_over_call(call, row));
            let columns = Vec::from_iter(input.iter().copied().chain(calls));
            Made { holds: columns.clone(), columns, more: 0 }
        }
        Step::Recognize(it) => {
            (it.input, it.width, ()) = (0, 0, name_sequence(&mut it.sequence, row));
            row.exprs(it.pattern.terms.iter_mut().flat_map(|term| &mut term.filter));
            it.pattern.readings.iter_mut().for_each(|reading| _ = name_reading(reading, row));
            let mut columns = row_of_keys(&it.sequence);
            columns.extend(it.measures.drain(..).map(|mut it| name_reading(&mut it, row)));
            Made { holds: [&input[..], &columns].concat(), columns, more: 1 }
        }
        Step::Process(it) => {
            (it.input, it.width, ()) = (0, 0, name_sequence(&mut it.sequence, row));
            let event = it.event.iter_mut().flat_map(|it| [&mut it.offset, &mut it.whole]);
            row.columns(event.chain(&mut it.arguments));
            Made { columns: row_of_keys(&it.sequence), ..holding(it.script.columns.len() + 1) }
        }
        Step::ResultTable(it) => {
            (it.input, _) = (0, row.columns(it.key.iter_mut().flatten()));
            holding(0)
        }
        Step::Settle(it) => {
            it.input = 0;
            holding(0)
        }
        Step::CurrentRows(it) => {
            (it.input, _) = (0, row.exprs(&mut it.keys));
            row.columns([&mut it.time, &mut it.effect].into_iter().chain(&mut it.offset));
            holding(0)
        }
        Step::Expand(it) => {
            (it.input, it.width, _) = (0, 0, row.exprs(&mut it.keys));
            passing(it.keys.len() + 1)
        }
        Step::SetOperation(it) => {
            (it.input, it.width) = (0, 0);
            (_, _) = (row.exprs(&mut it.keys), row.columns(&mut it.is_right));
            holding(1)
        }
        Step::FirstRow(it) => {
            (it.input, it.width) = (0, 0);
            (_, _) = (row.exprs(&mut it.keys), row.column(&mut it.time));
            holding(1)
        }
        Step::TopN(it) => {
            (it.input, it.width) = (0, 0);
            (_, _) = (row.exprs(&mut it.partition_by), row.order(&mut it.order_by));
            // Its state may differ with that, and its rows do not.
            let shows_rank = row.terms.of(std::mem::take(&mut it.shows_rank), &[]);
            Made { holds: [&input[..], &[shows_rank]].concat(), ..passing(1) }
        }
        Step::Fill(it) => {
            (it.input, _, _) = (0, row.exprs(&mut it.keys), row.columns(&mut it.zone));
            let mut columns = input.clone();
            for (column, method) in columns.iter_mut().skip(it.keys.len()).zip(&it.methods) {
                *column = row.terms.of(method, &[*column]);
            }
            // Only whether it looks ahead has a say in when its rows come.
            it.methods.retain(|method| *method == crate::plan::spec::FillMethod::Linear);
            it.methods.truncate(1);
            Made { holds: columns.clone(), columns, more: 0 }
        }
        Step::Alert(it) => {
            (it.input, it.width, _) = (0, 0, row.columns(&mut it.time));
            row.exprs(it.rule.keys.iter_mut().chain(&mut it.rule.when));
            holding(ALERT_COLUMNS.len())
        }
    }
}

fn joined(join: &mut Join, inputs: &[Rows], terms: &mut Terms) -> Made {
    let mut pair = Vec::new();
    for (nth, (side, input)) in
        [&mut join.left, &mut join.right].into_iter().zip(inputs).enumerate()
    {
        (side.input, side.width, _) = (0, 0, terms.over(&input.columns).exprs(&mut side.keys));
        pair.extend(input.columns.iter().map(|column| terms.of(("side", nth), &[*column])));
    }
    terms.over(&pair).exprs(&mut join.condition);
    let width = if join.is_test() { inputs[0].columns.len() } else { pair.len() };
    Made { columns: pair[..width].to_vec(), holds: pair, more: join.is_test().into() }
}

fn name_window(window: &mut WindowColumns, row: &Namer) {
    row.columns([&mut window.start, &mut window.end]);
}

fn name_sequence(sequence: &mut Sequence, row: &mut Namer) {
    row.exprs(&mut sequence.partition_by);
    row.columns(&mut sequence.time);
    row.order(&mut sequence.then_by);
}

/// Of a sequence that has its terms.
fn row_of_keys(sequence: &Sequence) -> Vec<Term> {
    let mut terms = Vec::new();
    sequence.partition_by.iter().for_each(|key| key.visit_columns(&mut |term| terms.push(term)));
    terms
}

fn name_over_call(mut call: OverCall, row: &mut Namer) -> Term {
    let operands = match &mut call {
        OverCall::Aggregate(call, _) => vec![row.call(call)],
        OverCall::Lag(it) | OverCall::Lead(it) => row.exprs([&mut it.value, &mut it.default]),
        OverCall::RowNumber | OverCall::Rank | OverCall::DenseRank => Vec::new(),
    };
    row.terms.of(&call, &operands)
}

fn name_reading(reading: &mut Reading, row: &mut Namer) -> Term {
    let operands = match &mut reading.what {
        Read::First(value, _) | Read::Last(value, _) => row.exprs([value]),
        Read::Aggregate(call) => vec![row.call(call)],
        Read::Classifier | Read::TimedOut => Vec::new(),
    };
    row.terms.of(&*reading, &operands)
}
