//! Which of a query's rows a reader looks for, by the JSON of their keys and by time.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::json::{members, read_string};
use super::{Collation, Value};
use crate::time::Timestamp;

/// With nothing in it, it admits every row.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Search {
    /// For each key field, the values that it may have: a text as it is, anything else as JSON.
    pub keys: BTreeMap<String, BTreeSet<String>>,
    /// For some of those fields, the identities that a value must also have. They tell `null` from
    /// `"null"`, which are spelled alike.
    pub identities: BTreeMap<String, BTreeSet<Vec<u8>>>,
    /// A window must start at or after `from`, and before `to`.
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
}

impl Search {
    /// Lets a field have that text, or the value that it spells.
    pub fn allow_text(&mut self, field: String, text: &str) {
        let is_json = serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
        let identities = self.identities.entry(field.clone()).or_default();
        identities.insert(identity(Value::Text(text.into())));
        identities.extend(is_json.then(|| identity(Value::from_json(text))));
        self.keys.entry(field).or_default().insert(text.to_owned());
    }

    /// Lets a field have any value that is the same key as this one.
    pub fn allow_json(&mut self, field: String, raw: &str) {
        let identity = identity(Value::from_json(raw));
        // Results show a key in its plain form, so `42.0` as `42`.
        let plain = Value::read(&mut identity.as_slice()).map(|it| it.to_json());
        let text = Self::text_of(plain.as_deref().unwrap_or(raw)).into_owned();
        self.keys.entry(field.clone()).or_default().insert(text);
        self.identities.entry(field).or_default().insert(identity);
    }

    /// `key` is a JSON object.
    pub fn admits_key(&self, key: &str) -> bool {
        Self::has_values(key, &self.keys)
            && self.identities.iter().all(|(field, allowed)| {
                let is_allowed = |raw: &str| allowed.contains(&identity(Value::from_json(raw)));
                members(key).any(|(name, raw)| name == *field && is_allowed(raw))
            })
    }

    /// No more keys with these fields pass than so many.
    pub fn most_keys(&self, fields: &[String]) -> usize {
        let meanings = |text: &String| {
            let is_word = matches!(text.as_str(), "null" | "true" | "false");
            1 + usize::from(is_word || text.starts_with(['[', '{']))
        };
        let values = |field: &String| -> usize {
            self.keys.get(field).map_or(usize::MAX, |texts| texts.iter().map(meanings).sum())
        };
        fields.iter().map(values).fold(1, usize::saturating_mul)
    }

    /// The same bytes for the JSON objects that are one key, as with `42` and `"42"`.
    pub fn identity_of(key: &str) -> Vec<u8> {
        members(key).flat_map(|(_, raw)| identity(Value::from_json(raw))).collect()
    }

    /// Whether a JSON object has, in each of those fields, one of its values.
    pub fn has_values(key: &str, wanted: &BTreeMap<String, BTreeSet<String>>) -> bool {
        wanted.iter().all(|(field, values)| {
            members(key).any(|(name, raw)| name == *field && values.contains(&*Self::text_of(raw)))
        })
    }

    /// A JSON value as a search spells it.
    pub fn text_of(raw: &str) -> Cow<'_, str> {
        if raw.starts_with('"') { read_string(raw) } else { raw.into() }
    }
}

fn identity(value: Value<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    Collation::Natural.identity(value).write_key(&mut bytes);
    bytes
}
