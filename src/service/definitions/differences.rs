//! The fields in which two definitions differ, with no secret and no variable's value.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::connectors::secret_fields;
use super::places::Place;
use super::variables::within;
use crate::wire::Difference;

pub fn between(before: &Value, after: &Value, place: &Place) -> Vec<Difference> {
    let [before, after] = [before, after].map(|value| {
        let mut fields = BTreeMap::new();
        flatten(String::new(), value, &mut fields);
        fields
    });
    let paths = BTreeSet::from_iter(before.keys().chain(after.keys()));
    let differing = paths.into_iter().filter(|path| before.get(*path) != after.get(*path));
    let describe = |field: &String| {
        let values = [&before, &after].map(|fields| fields.get(field).copied());
        let variables = || place.file.variables.values();
        let hidden = secret_fields().any(|secret| secret == *field)
            || values.iter().flatten().any(|value| variables().any(|it| may_show(value, it)));
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let [before, after] = values.map(|value| value.filter(|_| !hidden).map(text));
        Difference { field: field.clone(), before, after, hidden }
    };
    differing.map(describe).collect()
}

/// An element of a list of objects, such as a column, is one field.
fn flatten<'a>(path: String, value: &'a Value, fields: &mut BTreeMap<String, &'a Value>) {
    match value {
        Value::Object(members) if path.is_empty() || !members.is_empty() => {
            members.iter().for_each(|(name, it)| flatten(within(&path, name), it, fields));
        }
        Value::Array(items) if items.iter().any(Value::is_object) => {
            fields.extend(items.iter().enumerate().map(|(at, it)| (format!("{path}[{at}]"), it)));
        }
        _ => drop(fields.insert(path, value)),
    }
}

/// A table's option can be cut into several fields, so a part of the variable counts too.
fn may_show(value: &Value, variable: &str) -> bool {
    match value {
        Value::String(text) => {
            text.contains(variable)
                || text.contains(&variable.replace('\'', "''"))
                || variable.split([',', ';', '"', '\'']).any(|part| part.trim() == text)
        }
        Value::Array(items) => items.iter().any(|item| may_show(item, variable)),
        Value::Object(members) => members.values().any(|member| may_show(member, variable)),
        _ => false,
    }
}
