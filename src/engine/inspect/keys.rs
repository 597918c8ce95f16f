//! Where one key stands, in a query whose keys have their own time.

use std::ops::Range;

use crate::engine::{Engine, Window};
use crate::expr::{Value, json};
use crate::time::{ClockTime, Timestamp};

#[derive(Clone, Debug)]
pub struct KeysView {
    /// How many keys it knows.
    pub count: u64,
    /// How many values make up one.
    pub parts: usize,
    /// The one that was asked for, or else the one that was heard last. `None` if it knows no such key.
    pub key: Option<KeyView>,
}

#[derive(Clone, Debug)]
pub struct KeyView {
    /// Each as JSON.
    pub values: Vec<String>,
    /// These three are of the stretch of time that the key's latest event was in.
    pub watermark: Option<Timestamp>,
    pub highest: Option<Timestamp>,
    pub next_window: Option<Window>,
    /// An earlier or later one that has yet to be given, and that this watermark will not close.
    pub other_window: Option<Window>,
    pub last_seen: ClockTime,
    pub idle_from: Option<ClockTime>,
    pub is_idle: bool,
    /// A window takes no more rows if it ends after the start of one of these, and by its end.
    pub sealed: Vec<Range<Timestamp>>,
}

impl Engine {
    /// `None` unless keys have their own windows. `key` is an object as results have it, an array of
    /// values, or the one value as plain text.
    pub fn inspect_keys(&self, key: Option<&str>) -> Option<KeysView> {
        let values = key.map(|key| self.values_of(key));
        self.graph.view_keys(values.as_deref())
    }

    /// Whether events can still enter that window of that key. `None` unless keys have their own time.
    pub fn key_holds(&self, key: &[u8], window: Window) -> Option<bool> {
        let view = self.inspect_keys(Some(str::from_utf8(key).ok()?))?;
        let mut sealed = view.key.into_iter().flat_map(|key| key.sealed);
        Some(!self.is_finished && !sealed.any(|it| it.start < window.end && window.end <= it.end))
    }

    fn values_of<'a>(&self, key: &'a str) -> Vec<Value<'a>> {
        let is_json = serde_json::from_str::<serde::de::IgnoredAny>(key).is_ok();
        let member = |name: &String| json::member(key, name).map_or(Value::Null, Value::from_json);
        match (key.trim_ascii_start().bytes().next().filter(|_| is_json), &self.plan.output.key) {
            (Some(b'{'), Some(names)) => names.iter().map(member).collect(),
            (Some(b'{'), None) => json::members(key).map(|it| Value::from_json(it.1)).collect(),
            (Some(b'['), _) => json::elements(key).map(Value::from_json).collect(),
            (Some(b'"'), _) => vec![Value::from_json(key.trim_ascii())],
            _ => vec![Value::Text(key.into())],
        }
    }
}
