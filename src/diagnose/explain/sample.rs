//! A look at the newest events of a stream: which fields they have, and how they spell their time.

use std::collections::BTreeSet;

use super::census::{Absent, Census};
use crate::engine::{Cursor, Entry};
use crate::event::{Events, FieldReader};
use crate::expr::json::members;
use crate::expr::{Scope, Value};
use crate::plan::{self, FieldPath, SourceColumn};
use crate::runtime::Runtime;
use crate::runtime::excerpt::{Amount, Excerpt};
use crate::runtime::query::Source;
use crate::time::{TimeFormat, Watermark};

pub const BUDGET: Amount = Amount { events: 1000, bytes: 256 << 10 };
/// The events whose time is looked at.
const TIMES: usize = 16;

#[derive(Default)]
pub struct Sample {
    /// Top-level names.
    pub fields: BTreeSet<String>,
    /// What the query's time field or expression gives, newest first. Empty unless it is read from
    /// the events' own fields alone.
    pub times: Vec<Value<'static>>,
    /// The path of a field of the newest event that reads as a time.
    pub time_field: Option<String>,
    pub absent: Vec<Absent>,
}

impl Sample {
    /// Empty if the log cannot be read, which the query reports for itself.
    pub fn of(
        runtime: &Runtime,
        source: &Source,
        rule: &plan::Source,
        read: &BTreeSet<FieldPath>,
        start: Cursor,
    ) -> Self {
        let excerpt = Excerpt::read(runtime, source, start, runtime.timeline.horizon(), BUDGET);
        let (mut sample, mut census) = (Self::default(), Census::new(read, BUDGET));
        for entry in excerpt.iter().flat_map(|excerpt| excerpt.entries.iter().rev()) {
            let Some(events) = entry.content.events().filter(|it| it.len() > 0) else { continue };
            if census.events == 0 {
                // Any long number reads as a time, and is as likely to be an id.
                let is_spelt = |raw: &str| raw.trim_matches('"').parse::<f64>().is_err();
                let event = events.json(events.len() - 1);
                sample.time_field =
                    time_field(event, 2, is_spelt).or_else(|| time_field(event, 2, |_| true));
            }
            census.add(events);
            sample.add_times(entry, events, rule);
        }
        Self { fields: census.names_in(""), absent: census.absent(), ..sample }
    }

    fn add_times(&mut self, entry: &Entry, events: &Events, rule: &plan::Source) {
        let Some(fields) = time_fields(rule).filter(|_| self.times.len() < TIMES) else { return };
        let fields = FieldReader::new(fields).bind(events);
        let scope =
            Scope { watermark: Watermark::Unknown, now: entry.stamp.time, bad_is_null: false };
        let mut row = vec![Value::Null; rule.columns.len()];
        for event in (0..events.len()).rev().take(TIMES - self.times.len()) {
            fields.read(event, &mut row);
            self.times.extend(rule.time.eval(&row, &scope).map(Value::into_owned));
        }
    }
}

/// The fields that the time is read from, with their columns. `None` if it needs the envelope.
fn time_fields(rule: &plan::Source) -> Option<Vec<(String, usize)>> {
    let mut columns = BTreeSet::new();
    rule.time.visit_columns(&mut |column| {
        columns.insert(column);
    });
    let field = |column| match rule.columns.get(column) {
        Some(SourceColumn::Field { name, .. }) => Some((name.clone(), column)),
        _ => None,
    };
    columns.into_iter().map(field).collect()
}

fn time_field(object: &str, depth: usize, admits: fn(&str) -> bool) -> Option<String> {
    members(object).find_map(|(name, raw)| {
        if raw.starts_with('{') {
            let inner = time_field(raw, depth.checked_sub(1)?, admits)?;
            return Some(format!("{name}.{inner}"));
        }
        let is_time = admits(raw) && Value::from_json(raw).to_time(TimeFormat::auto()).is_ok();
        is_time.then(|| name.into_owned())
    })
}
