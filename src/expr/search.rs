//! Which of a query's rows a reader looks for, by the JSON of their keys and by time.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::json::{members, read_string};
use crate::time::Timestamp;

/// With nothing in it, it admits every row.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Search {
    /// For each key field, the values that it may have: a text as it is, anything else as JSON.
    pub keys: BTreeMap<String, BTreeSet<String>>,
    /// A window must start at or after `from`, and before `to`.
    pub from: Option<Timestamp>,
    pub to: Option<Timestamp>,
}

impl Search {
    /// `key` is a JSON object.
    pub fn admits_key(&self, key: &str) -> bool {
        Self::has_values(key, &self.keys)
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
