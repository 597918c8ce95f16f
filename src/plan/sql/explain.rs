//! A plan in words.

use std::fmt;

use crate::expr::Expr;
use crate::plan::{
    Aggregate, Checked, Emit, Gap, Grouping, Join, Origin, OutputMode, Period, Plan, Source,
    SourceColumn, Stage, Step, StepId, Strategy, Windows,
};
use crate::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Explanation {
    /// In the order that they run. A step names earlier ones by their place here, from 1.
    pub steps: Vec<String>,
    pub columns: Vec<String>,
    /// What each step keeps, and what frees it.
    pub state: Vec<String>,
    /// Whether the results are final and have an event time, so that a window can read them.
    pub has_watermark: bool,
}

pub fn explain(checked: &Checked) -> Explanation {
    let plan = &*checked.plan;
    let mut columns: Vec<_> = checked.columns.iter().map(|column| column.name.clone()).collect();
    columns.extend(checked.has_other_columns.then(|| "*".to_owned()));
    let state = plan.steps.iter().enumerate().filter_map(|(index, step)| {
        Some(format!("step {}: {}", index + 1, state(step, plan.output.mode)?))
    });
    Explanation {
        steps: plan.steps.iter().map(|step| describe(step, plan)).collect(),
        columns,
        state: state.collect(),
        has_watermark: plan.has_final_rows()
            && (checked.has_window || plan.output.time.is_some())
            && plan.sources.iter().all(|source| source.watermark.strategy != Strategy::Never),
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "Steps:")?;
        for (index, step) in self.steps.iter().enumerate() {
            writeln!(formatter, "  {}. {step}", index + 1)?;
        }
        writeln!(formatter, "Columns: {}", self.columns.join(", "))?;
        writeln!(formatter, "State:{}", if self.state.is_empty() { " none" } else { "" })?;
        for state in &self.state {
            writeln!(formatter, "  {state}")?;
        }
        write!(
            formatter,
            "The output carries {} watermark.",
            if self.has_watermark { "a" } else { "no" }
        )
    }
}

fn step_name(step: StepId) -> String {
    format!("step {}", step + 1)
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn describe(step: &Step, plan: &Plan) -> String {
    match step {
        Step::Scan { source } => scan(&plan.sources[*source]),
        Step::Filter { input, predicate } => {
            format!("filter {} by {}", step_name(*input), conditions(predicate))
        }
        Step::Project { input, columns } => {
            format!("project {} to {}", step_name(*input), counted(columns.len(), "column"))
        }
        Step::Dedupe { input, keys, .. } => {
            format!("deduplicate {} by {}", step_name(*input), counted(keys.len(), "key"))
        }
        Step::Aggregate(Aggregate { input, grouping: kind, keys, calls, stages: then, .. }) => {
            format!(
                "aggregate {} {}, with {} and {}{}",
                step_name(*input),
                grouping(kind),
                counted(keys.len(), "key"),
                counted(calls.len(), "aggregate"),
                stages(then),
            )
        }
        Step::AssignWindows { input, windows: kind, .. } => {
            format!("assign {} to {}", step_name(*input), windows(kind))
        }
        Step::Collect { input, stages: then, .. } => {
            format!("collect {} by window{}", step_name(*input), stages(then))
        }
        Step::WindowJoin { join: sides, .. } => join(sides, "equal windows"),
        Step::IntervalJoin { join: sides, lower, upper, .. } => {
            join(sides, &format!("right time - left time from {lower} to {upper}"))
        }
        Step::Union { inputs } => {
            format!(
                "unite {}",
                inputs.iter().copied().map(step_name).collect::<Vec<_>>().join(", ")
            )
        }
    }
}

fn conditions(predicate: &Expr) -> String {
    counted(if let Expr::And(all) = predicate { all.len() } else { 1 }, "condition")
}

fn scan(source: &Source) -> String {
    let columns = source.columns.iter().filter_map(|column| match column {
        SourceColumn::Field { name, .. } => Some(name.as_str()),
        SourceColumn::Dotted { .. } | SourceColumn::EventTime => None,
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
    let watermark = match &source.watermark.strategy {
        Strategy::Bounded { delay } => format!("{delay} behind the highest time"),
        Strategy::Punctuated { .. } => "moved by marked events".to_owned(),
        Strategy::Heartbeats => "moved by heartbeats".to_owned(),
        Strategy::Adaptive { max_delay, .. } => {
            format!("up to {max_delay} behind the highest time")
        }
        Strategy::ProcessingTime { delay } => format!("{delay} behind the clock"),
        Strategy::Carried => "carried over".to_owned(),
        Strategy::Never => "never moves".to_owned(),
    };
    let emit = match source.watermark.emit {
        Emit::PerEvent => String::new(),
        Emit::PerBatch => ", per batch".to_owned(),
        Emit::Periodic(period) => format!(", every {period}"),
    };
    let columns = columns.collect::<Vec<_>>().join(", ");
    format!("read {origin} ({columns}); time {}; watermark {watermark}{emit}", source.time_label)
}

fn grouping(grouping: &Grouping) -> String {
    match grouping {
        Grouping::Windows(kind) => format!("in {}", windows(kind)),
        Grouping::Assigned(_) => "in the windows that its rows have".to_owned(),
        Grouping::Count { size, slide } => {
            format!("over the last {size} events after every {slide}")
        }
        Grouping::Running => "over all time".to_owned(),
    }
}

fn windows(windows: &Windows) -> String {
    let period = |period: &Period| match period {
        Period::Fixed(length) => length.to_string(),
        Period::Days(count, zone) => format!("{count}d in {}", zone.name()),
        Period::Weeks(count, zone) => format!("{count}w in {}", zone.name()),
        Period::Months(count, zone) => format!("{count}mo in {}", zone.name()),
    };
    let (text, offset) = match windows {
        Windows::Tumbling { size, offset } => {
            (format!("tumbling windows of {}", period(size)), offset)
        }
        Windows::Sliding { size, slide, offset } => {
            (format!("windows of {size} sliding by {slide}"), offset)
        }
        Windows::Cumulative { size, step, offset } => {
            (format!("windows growing by {} to {}", period(step), period(size)), offset)
        }
        Windows::Session { gap: Gap::Fixed(gap) } => {
            return format!("sessions with a gap of {gap}");
        }
        Windows::Session { gap: Gap::FromRow(_) } => {
            return "sessions with a gap from each event".to_owned();
        }
    };
    if *offset == Duration::ZERO { text } else { format!("{text} offset by {offset}") }
}

fn stages(stages: &[Stage]) -> String {
    let stage = |stage: &Stage| match stage {
        Stage::Filter(predicate) => format!("; then filter by {}", conditions(predicate)),
        Stage::Project(columns) => {
            format!("; then project to {}", counted(columns.len(), "column"))
        }
        Stage::Rank { limit: Some(limit), .. } => format!("; then rank and keep the first {limit}"),
        Stage::Rank { limit: None, .. } => "; then rank".to_owned(),
    };
    stages.iter().map(stage).collect()
}

fn join(Join { left, right, condition }: &Join, bound: &str) -> String {
    let kind = match (left.is_outer, right.is_outer) {
        (false, false) => "inner",
        (true, false) => "left",
        (false, true) => "right",
        (true, true) => "full",
    };
    let rest = condition.as_ref().map(|condition| format!(" and {}", conditions(condition)));
    let (keys, rest) = (counted(left.keys.len(), "key"), rest.unwrap_or_default());
    format!(
        "{kind} join {} and {} on {bound}, with {keys}{rest}",
        step_name(left.input),
        step_name(right.input)
    )
}

fn state(step: &Step, mode: OutputMode) -> Option<String> {
    let until_closed = "until the watermark reaches the window's end";
    Some(match step {
        Step::Dedupe { within, .. } => {
            format!(
                "each key, until the watermark is {within} past its event and its windows are gone"
            )
        }
        Step::Aggregate(Aggregate { grouping: Grouping::Running, .. }) => {
            "aggregates for each key, for ever".to_owned()
        }
        Step::Aggregate(Aggregate { grouping: Grouping::Count { size, .. }, .. }) => {
            format!(
                "aggregates of up to {size} events for each key, until later events replace them"
            )
        }
        Step::Aggregate(aggregate) => {
            let until = match aggregate.allowed_lateness {
                _ if mode == OutputMode::Complete => {
                    "for ever, as the output is complete".to_owned()
                }
                Duration::ZERO => until_closed.to_owned(),
                lateness => format!("{until_closed} + {lateness}"),
            };
            format!("aggregates for each window and key, {until}")
        }
        Step::AssignWindows { windows: Windows::Session { .. }, .. } | Step::Collect { .. } => {
            format!("the rows of each window, {until_closed}")
        }
        Step::WindowJoin { .. } => format!("the rows of both sides, {until_closed}"),
        Step::IntervalJoin { .. } => {
            "the rows of both sides, until the watermark rules out a match".to_owned()
        }
        _ => return None,
    })
}
