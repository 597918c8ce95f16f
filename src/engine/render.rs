//! Writes a result's `key` and `row` as JSON.

use super::keying::{decode_values, spelling};
use crate::expr::{Value, json};
use crate::plan::Output;

pub struct Renderer {
    /// Each member's `"name":`, and its column.
    columns: Vec<(Vec<u8>, usize)>,
    names: Vec<String>,
    spreads: Vec<usize>,
    key_labels: Option<Vec<Vec<u8>>>,
}

fn label(name: &str) -> Vec<u8> {
    let mut label = Vec::new();
    json::write_string(name, &mut label);
    label.push(b':');
    label
}

/// Replaces `into` with an object. `write_members` ends each member with a comma.
fn write_object(into: &mut Vec<u8>, write_members: impl FnOnce(&mut Vec<u8>)) {
    into.clear();
    into.push(b'{');
    write_members(into);
    into.pop_if(|last| *last == b',');
    into.push(b'}');
}

fn write_member(label: &[u8], value: &Value, into: &mut Vec<u8>) {
    into.extend_from_slice(label);
    value.write_json(into);
    into.push(b',');
}

impl Renderer {
    pub fn new(output: &Output) -> Self {
        Self {
            columns: output.columns.iter().map(|(name, column)| (label(name), *column)).collect(),
            names: output.columns.iter().map(|(name, _)| name.clone()).collect(),
            spreads: output.spreads.clone(),
            key_labels: output
                .key
                .as_ref()
                .map(|names| names.iter().map(|name| label(name)).collect()),
        }
    }

    /// `row` gives the value of a column.
    pub fn write_row<'a>(&self, row: impl Fn(usize) -> Value<'a>, into: &mut Vec<u8>) {
        write_object(into, |into| {
            for (label, column) in &self.columns {
                write_member(label, &row(*column), into);
            }
            if !self.spreads.is_empty() {
                self.write_spreads(row, into);
            }
        });
    }

    fn write_spreads<'a>(&self, row: impl Fn(usize) -> Value<'a>, into: &mut Vec<u8>) {
        let mut taken: foldhash::HashSet<_> = self.names.iter().map(Into::into).collect();
        let events = Vec::from_iter(self.spreads.iter().map(|column| row(*column)));
        for event in &events {
            let Value::Json(event) = event else { continue };
            // Of a repeated field the last counts, so names are claimed from the end.
            let mut members = Vec::from_iter(json::members(event));
            members.reverse();
            members.retain(|(name, _)| taken.insert(name.clone()));
            for (name, raw) in members.iter().rev() {
                json::write_string(name, into);
                write_member(b":", &Value::from_json(raw), into);
            }
        }
    }

    /// Tells whether the query's results have a key at all.
    pub fn write_key(&self, key: &[u8], into: &mut Vec<u8>) -> bool {
        let Some(labels) = &self.key_labels else { return false };
        write_object(into, |into| {
            for (label, value) in labels.iter().zip(decode_values(spelling(key))) {
                write_member(label, &value, into);
            }
        });
        true
    }
}
