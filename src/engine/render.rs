//! Writes a result's `key` and `row` as JSON.

use super::chunk::Chunk;
use super::keying::{decode_values, spelling};
use crate::expr::{Value, json};
use crate::plan::{Output, Plan, Stage, Step};

pub struct Renderer {
    columns: Vec<(Label, usize)>,
    pub output: Output,
    key_labels: Option<Vec<Label>>,
    /// How many members the key has, if the row begins with the same ones.
    key_prefix: Option<usize>,
}

/// A member's `"name":`, padded, since a copy of a fixed length needs no call.
struct Label {
    padded: Vec<u8>,
    length: usize,
}

impl Label {
    const SHORT: usize = 16;

    fn new(name: &str) -> Self {
        let mut padded = Vec::new();
        json::write_string(name, &mut padded);
        padded.push(b':');
        let length = padded.len();
        padded.resize(length.max(Self::SHORT), 0);
        Self { padded, length }
    }

    /// Ends the member with a comma.
    #[inline(always)]
    fn write(&self, value: &Value, into: &mut Vec<u8>) {
        let end = into.len() + self.length;
        match <&[u8; Self::SHORT]>::try_from(self.padded.as_slice()) {
            Ok(short) => into.extend_from_slice(short),
            Err(_) => into.extend_from_slice(&self.padded),
        }
        into.truncate(end);
        match value {
            Value::Number(number) => number.write(into),
            Value::Text(text) => json::write_string(text, into),
            _ => value.write_json(into),
        }
        into.push(b',');
    }
}

#[inline(always)]
fn begin_object(into: &mut Vec<u8>) {
    into.clear();
    into.push(b'{');
}

#[inline(always)]
fn end_object(into: &mut Vec<u8>) {
    into.pop_if(|last| *last == b',');
    into.push(b'}');
}

fn key_prefix(plan: &Plan) -> Option<usize> {
    let (Some(Step::Aggregate(last)), Some(key)) = (plan.steps.last(), &plan.output.key) else {
        return None;
    };
    let keeps_columns = !last.stages.iter().any(|stage| matches!(stage, Stage::Project(_)));
    let first_columns = plan.output.columns.iter().take(key.len()).map(|(name, at)| (name, *at));
    (keeps_columns && first_columns.eq(key.iter().zip(0..))).then_some(key.len())
}

impl Renderer {
    pub fn new(plan: &Plan) -> Self {
        let Output { columns, key, .. } = &plan.output;
        Self {
            columns: columns.iter().map(|(name, column)| (Label::new(name), *column)).collect(),
            output: plan.output.clone(),
            key_labels: key.as_ref().map(|names| names.iter().map(|it| Label::new(it)).collect()),
            key_prefix: key_prefix(plan),
        }
    }

    /// About how long these rows and their keys will be.
    pub fn json_bytes(&self, chunk: &Chunk, rows: &[usize]) -> usize {
        let named = self.columns.iter().map(|(_, column)| column);
        let columns = named.chain(&self.output.spreads).filter_map(|it| chunk.columns.get(*it));
        let labels =
            self.columns.iter().map(|(label, _)| label).chain(self.key_labels.iter().flatten());
        columns.map(|column| column.json_bytes(rows)).sum::<usize>()
            + rows.iter().map(|row| chunk.rows.keys.bytes(*row).len()).sum::<usize>()
            + rows.len() * labels.fold(size_of::<u64>(), |sum, label| sum + label.length + 1)
    }

    /// `values` gives that of a column. Tells whether it wrote a key.
    #[inline(always)]
    pub fn write<'a>(
        &self,
        (key, values): (Option<&[u8]>, impl Fn(usize) -> Value<'a>),
        (key_into, row_into): (&mut Vec<u8>, &mut Vec<u8>),
    ) -> bool {
        begin_object(row_into);
        let mut key_end = row_into.len();
        for (position, (label, column)) in self.columns.iter().enumerate() {
            label.write(&values(*column), row_into);
            if self.key_prefix == Some(position + 1) {
                key_end = row_into.len();
            }
        }
        if !self.output.spreads.is_empty() {
            self.write_spreads(values, row_into);
        }
        let key = key.zip(self.key_labels.as_ref());
        if let Some((key, labels)) = key {
            begin_object(key_into);
            if self.key_prefix.is_some() {
                key_into.extend_from_slice(&row_into[1..key_end]);
            } else {
                let values = decode_values(spelling(key));
                labels.iter().zip(values).for_each(|(label, value)| label.write(&value, key_into));
            }
            end_object(key_into);
        }
        end_object(row_into);
        key.is_some()
    }

    fn write_spreads<'a>(&self, row: impl Fn(usize) -> Value<'a>, into: &mut Vec<u8>) {
        let events = Vec::from_iter(self.output.spreads.iter().map(|column| row(*column)));
        let members = events.iter().map(|event| match event {
            Value::Json(event) => json::members(event).collect(),
            _ => Vec::new(),
        });
        for (name, raw) in self.output.spread_members(members) {
            json::write_string(&name, into);
            into.push(b':');
            Value::from_json(raw).write_json(into);
            into.push(b',');
        }
    }
}
