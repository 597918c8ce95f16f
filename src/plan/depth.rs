//! A lower limit on the depth of SQL than the parser's own.
//!
//! It is asked only of new text, so lowering it never stops a query that is already registered.

use super::spec::{QuerySpec, TimeSpec, WatermarkSpec};
use super::{Fault, Faults};
use crate::expr::syntax::{MAX_DEPTH, tokenize};

pub fn check_spec_depth(spec: &QuerySpec, max_depth: usize) -> Result<(), Faults> {
    let gap = spec.window.iter().flat_map(|window| &window.gap_expr);
    let alert = spec.alert.iter().flat_map(|it| it.when.iter().chain(it.by.iter().flatten()));
    let sources = spec.sources.iter().flatten().map(|(_, source)| source);
    let sources = sources.flat_map(|source| timing_sql(&source.time, &source.watermark));
    let process = spec.process.iter().flat_map(|it| {
        it.partition_by.iter().flatten().chain(it.arguments.iter().flatten().map(|(_, text)| text))
    });
    let fields: [(&str, Vec<&String>); 13] = [
        ("sql", spec.sql.iter().collect()),
        ("where", spec.filter.iter().collect()),
        ("having", spec.having.iter().collect()),
        ("dedupe", spec.dedupe.iter().flatten().collect()),
        ("group_by", spec.group_by.iter().flatten().collect()),
        ("order_by", spec.order_by.iter().flatten().collect()),
        ("select", spec.select.iter().flatten().map(|(_, text)| text).collect()),
        ("window.gap_expr", gap.collect()),
        ("process", process.collect()),
        ("window.timezone", spec.window.iter().flat_map(|window| &window.timezone).collect()),
        ("alert", alert.collect()),
        ("sources", sources.collect()),
        ("", timing_sql(&spec.time, &spec.watermark).collect()),
    ];
    fields.iter().try_for_each(|(path, texts)| {
        texts.iter().try_for_each(|text| check_sql_depth(path, text, max_depth))
    })
}

pub fn check_sql_depth(path: &str, text: &str, max_depth: usize) -> Result<(), Faults> {
    // At the parser's own limit, compiling reports this along with every other fault.
    if max_depth >= MAX_DEPTH {
        return Ok(());
    }
    tokenize(text, max_depth).map(drop).map_err(|error| Fault::in_sql(path, error).into())
}

fn timing_sql<'a>(
    time: &'a Option<TimeSpec>,
    watermark: &'a Option<WatermarkSpec>,
) -> impl Iterator<Item = &'a String> {
    let marks = watermark.iter().flat_map(|it| it.when.iter().chain(&it.at).chain(&it.generator));
    time.iter().flat_map(|time| &time.expr).chain(marks)
}
