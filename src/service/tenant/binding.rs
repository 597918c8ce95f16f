//! The key values that a token is bound to, and which keys and events have them.

use std::collections::BTreeMap;

use serde_json::{Map, Value as Json};

use crate::expr::Value;
use crate::expr::json::{equal_ignoring_case, members, read_string};

const MOST_FIELDS: usize = 8;
const MOST_BYTES: usize = 256;

/// For each field, the text of its value. `42` and `"42"` are one key, and so one tenant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binding(BTreeMap<String, String>);

impl Binding {
    /// An empty one is refused: it is what a missing value becomes in JavaScript, and would bind nothing.
    pub fn new(given: &Map<String, Json>) -> Result<Self, String> {
        if !(1..=MOST_FIELDS).contains(&given.len()) {
            return Err(format!(r#"give 1 to {MOST_FIELDS} fields, as in {{"tenant": "t1"}}"#));
        }
        let entry = |(field, value): (&String, &Json)| {
            if !(1..=MOST_BYTES).contains(&field.len()) || field.contains('.') {
                return Err("name top-level fields of the events, with no dot".to_owned());
            }
            let text = match value {
                Json::String(text) => Some(text.clone()),
                Json::Number(number) if !number.is_f64() => Some(number.to_string()),
                _ => None,
            };
            // A search spells a NULL key as `null`, and those rows may mix tenants.
            let is_other = |value: Json| !value.is_number() && !value.is_string();
            if text.as_ref().is_some_and(|text| text.parse().is_ok_and(is_other)) {
                return Err(format!(
                    "`{field}` cannot spell null, a boolean, an array or an object"
                ));
            }
            let text = text.filter(|text| (1..=MOST_BYTES).contains(&text.len()));
            text.map(|text| (field.clone(), text)).ok_or_else(|| {
                format!("`{field}` must be a whole number, or a text of 1 to {MOST_BYTES} bytes")
            })
        };
        given.iter().map(entry).collect::<Result<_, _>>().map(Self)
    }

    /// Each field with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(field, value)| (field.as_str(), value.as_str()))
    }

    /// Whether it has all the values of a wider one.
    pub fn lies_within(&self, wider: &Self) -> bool {
        wider.0.iter().all(|(field, value)| self.0.get(field) == Some(value))
    }

    /// Differs from that of every other binding, and has no line break.
    pub fn label(&self) -> String {
        Json::from_iter(self.iter()).to_string()
    }

    /// Takes a result's key as a JSON object.
    pub fn owns_key(&self, key: &str) -> bool {
        let has =
            |(field, value)| members(key).any(|(name, raw)| name == field && spells(raw, value));
        self.iter().all(has)
    }

    /// The first field that is missing from an event, or has another value. Programs disagree on which
    /// of two members with one name counts, and a query reads names in any letter case. So all must agree.
    pub fn foreign_field(&self, event: &str) -> Option<&str> {
        let is_foreign = |(field, value): &(&str, &str)| {
            let mut named = members(event).filter(|(name, _)| equal_ignoring_case(name, field));
            !named.next().is_some_and(|(_, raw)| spells(raw, value))
                || named.any(|(_, raw)| !spells(raw, value))
        };
        self.iter().find(is_foreign).map(|(field, _)| field)
    }
}

fn spells(raw: &str, wanted: &str) -> bool {
    match raw.as_bytes().first() {
        Some(b'"') => read_string(raw) == wanted,
        Some(b'-' | b'0'..=b'9') => {
            let mut printed = Vec::new();
            Value::from_json(raw).write_json(&mut printed);
            printed == wanted.as_bytes()
        }
        _ => false,
    }
}
