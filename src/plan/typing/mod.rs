//! Follows what is known of each column through a plan, and marks the places where it decides how a
//! value is read: text that was declared, the time field, and times with no offset.
//!
//! It moves no step and no column.

mod expression;
mod facts;

pub use facts::Facts;

use self::expression::{Row, make_comparable};
use super::{
    Aggregate, AggregateCall, AggregateFunction, Catalog, Gap, Grouping, Join, Origin, Output,
    Plan, Source, SourceColumn, Stage, Step, Strategy, Windows,
};
use crate::expr::{Collation, Expr};
use crate::time::TimeFormat;

pub fn annotate(plan: &mut Plan, catalog: &dyn Catalog) {
    let sources: Vec<_> = plan.sources.iter_mut().map(|it| source(it, catalog)).collect();
    let mut rows: Vec<Vec<Facts>> = Vec::new();
    for (number, step) in plan.steps.iter_mut().enumerate() {
        rows.push(match step {
            Step::Scan { source } => {
                let scanned = |facts: &Facts| Facts { scan: Some(number), ..facts.clone() };
                sources[*source].iter().map(scanned).collect()
            }
            Step::Filter { input, predicate } => {
                Row(&rows[*input]).annotate(predicate);
                rows[*input].clone()
            }
            Step::Project { input, columns } => project(columns, &rows[*input]),
            Step::Dedupe { input, keys, .. } => {
                for key in keys {
                    let mut key = Row(&rows[*input]).operand(key);
                    key.unspell();
                    key.make_key();
                }
                rows[*input].clone()
            }
            Step::Aggregate(step) => aggregate(step, Row(&rows[step.input])),
            Step::AssignWindows { input, windows, partition_by, .. } => {
                gap(windows, Row(&rows[*input]));
                keys(partition_by, Row(&rows[*input]));
                with_window(rows[*input].clone())
            }
            Step::Collect { input, stages, .. } => staged(stages, rows[*input].clone()),
            Step::WindowJoin { join, .. } | Step::IntervalJoin { join, .. } => joined(join, &rows),
            Step::Union { inputs } => {
                let either = |one: Vec<Facts>, other: Vec<Facts>| {
                    one.into_iter().zip(other).map(|(one, other)| one.either(other)).collect()
                };
                inputs.iter().map(|input| rows[*input].clone()).reduce(either).unwrap_or_default()
            }
        });
    }
    let (last, output) = (rows.pop().unwrap_or_default(), &mut plan.output);
    let columns = output.columns.iter().map(|(_, column)| column).chain(&output.spreads);
    let facts = columns.map(|column| last.get(*column).cloned().unwrap_or_default().detached());
    output.facts = facts.collect();
}

fn source(source: &mut Source, catalog: &dyn Catalog) -> Vec<Facts> {
    let upstream = match &source.origin {
        Origin::Stream(_) => None,
        Origin::Query(name) => catalog.query(name),
    };
    let output = upstream.as_ref().map(|upstream| &upstream.plan.output);
    let event = match output {
        Some(output) => output.facts.get(output.columns.len()).cloned().unwrap_or_default(),
        None => event(source),
    };
    let field = |name: &str| output.and_then(|it| it.facts_of(name)).unwrap_or(event.member(name));
    let columns = source.columns.iter().map(|column| match column {
        SourceColumn::Field { name, declared } | SourceColumn::Dotted { name, declared } => {
            let field = field(name);
            let Some(declared) = declared else { return field };
            let cast = field.clone().cast(declared);
            // Another query's dates are read as timestamps.
            let is_date = cast.is_date || (cast.is_timestamp && field.is_date);
            Facts { time_field: field.time_field.filter(|_| !cast.is_timestamp), is_date, ..cast }
        }
        SourceColumn::EventTime => Facts { is_event_time: true, ..Facts::timestamp() },
        SourceColumn::Timestamp | SourceColumn::AppendTime => Facts::timestamp(),
        SourceColumn::WholeEvent => event.clone(),
        SourceColumn::Partition | SourceColumn::Key | SourceColumn::Offset => Facts::default(),
    });
    let columns: Vec<_> = columns.collect();
    Row(&columns).annotate(&mut source.time);
    if let Strategy::Punctuated { when, at } = &mut source.watermark.strategy {
        at.iter_mut().chain([when]).for_each(|expr| drop(Row(&columns).annotate(expr)));
    }
    columns
}

fn event(source: &Source) -> Facts {
    let format = &source.time_format;
    let zone = Some(format.zone().clone()).filter(|zone| !zone.is_utc());
    let time_field = source.path_of(&source.time).map(|path| (path, format.clone()));
    Facts { zone, time_field, ..Facts::default() }
}

impl Output {
    fn facts_of(&self, name: &str) -> Option<Facts> {
        let is_named = |(known, _): &(String, usize)| known.eq_ignore_ascii_case(name);
        self.facts.get(self.columns.iter().position(is_named)?).cloned()
    }
}

fn project(columns: &mut [Expr], row: &[Facts]) -> Vec<Facts> {
    columns.iter_mut().map(|column| Row(row).annotate(column)).collect()
}

fn keys(keys: &mut [Expr], row: Row) -> Vec<Facts> {
    let keys = keys.iter_mut().map(|key| {
        let mut key = row.operand(key);
        key.make_key();
        key.facts.detached()
    });
    keys.collect()
}

fn gap(windows: &mut Windows, row: Row) {
    if let Windows::Session { gap: Gap::FromRow(gap) } = windows {
        row.annotate(gap);
    }
}

fn with_window(mut row: Vec<Facts>) -> Vec<Facts> {
    row.extend([(); 3].map(|()| Facts::timestamp()));
    row
}

fn aggregate(step: &mut Aggregate, row: Row) -> Vec<Facts> {
    if let Grouping::Windows(windows) = &mut step.grouping {
        gap(windows, row);
    }
    let mut group = keys(&mut step.keys, row);
    group.extend(step.calls.iter_mut().map(|it| call(it, row).detached()));
    staged(&mut step.stages, with_window(group))
}

fn call(call: &mut AggregateCall, row: Row) -> Facts {
    use AggregateFunction as Function;
    call.filter.iter_mut().for_each(|filter| drop(row.annotate(filter)));
    let mut arguments: Vec<_> = call.arguments.iter_mut().map(|it| row.operand(it)).collect();
    match (call.function, arguments.as_mut_slice()) {
        (Function::Min | Function::Max, [value]) => {
            value.make_ordered();
            value.facts.clone()
        }
        (Function::MinBy | Function::MaxBy, [value, rank]) => {
            rank.unspell();
            rank.make_ordered();
            value.facts.clone()
        }
        (Function::FirstValue | Function::LastValue, [value]) => value.facts.clone(),
        (Function::ArrayAgg { .. }, [value]) => value.facts.derived(),
        (Function::CountDistinct | Function::ApproxCountDistinct, values) => {
            values.iter_mut().for_each(|value| value.make_key());
            Facts::default()
        }
        _ => Facts::default(),
    }
}

fn staged(stages: &mut [Stage], mut row: Vec<Facts>) -> Vec<Facts> {
    for stage in stages {
        match stage {
            Stage::Filter(predicate) => drop(Row(&row).annotate(predicate)),
            Stage::Project(columns) => row = project(columns, &row),
            Stage::Rank { partition_by, order_by, .. } => {
                keys(partition_by, Row(&row));
                for key in order_by {
                    let mut key = Row(&row).operand(&mut key.value);
                    key.unspell();
                    key.make_ordered();
                }
                row.push(Facts::default());
            }
        }
    }
    row
}

fn joined(join: &mut Join, rows: &[Vec<Facts>]) -> Vec<Facts> {
    let (left, right) = (&rows[join.left.input], &rows[join.right.input]);
    for (one, other) in join.left.keys.iter_mut().zip(&mut join.right.keys) {
        let mut pair = [Row(left).operand(one), Row(right).operand(other)];
        make_comparable(&mut pair, false);
        if pair.iter().any(|key| key.facts.may_be_timestamp) {
            let as_time = Collation::Time(Box::new(TimeFormat::auto().clone()));
            pair.iter_mut().for_each(|key| key.collate(as_time.clone()));
        }
    }
    let row = [left.as_slice(), right].concat();
    join.condition.iter_mut().for_each(|condition| drop(Row(&row).annotate(condition)));
    row
}
