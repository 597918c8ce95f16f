//! What the aggregates that list values make of them.

use crate::expr::{Accumulator, Script, Value};
use crate::plan::{AggregateCall, AggregateFunction as Call};

#[derive(Clone)]
pub enum Shape {
    /// NULL if there is no value.
    Array,
    /// With `is_wrapped`, each value came as an array of one, so that it could be NULL.
    JsonArray { is_wrapped: bool },
    /// With this separator. NULL if there is no value.
    Text(String),
    /// What a user's aggregate makes of them, one after another.
    Folded(Script),
}

/// A result in the making.
pub struct Listing<'a> {
    shape: &'a Shape,
    /// `None` before the first value.
    bytes: Option<Vec<u8>>,
    accumulator: Accumulator,
}

impl Shape {
    pub fn of(call: &AggregateCall) -> Self {
        match (call.function, call.setting()) {
            (Call::JsonArrayAgg { keeps_null }, _) => Self::JsonArray { is_wrapped: keeps_null },
            (Call::ListAgg, Some(Value::Text(separator))) => Self::Text(separator.to_string()),
            _ => call.script.clone().map_or(Self::Array, Self::Folded),
        }
    }

    pub fn begin(&self) -> Listing<'_> {
        Listing { shape: self, bytes: None, accumulator: Accumulator::Empty }
    }

    pub fn list<'a>(&self, values: impl Iterator<Item = Value<'a>>) -> Value<'static> {
        let mut listing = self.begin();
        values.for_each(|value| listing.push(&value));
        listing.finish()
    }
}

impl Listing<'_> {
    pub fn push(&mut self, value: &Value<'_>) {
        if let Shape::Folded(script) = self.shape {
            return script.add(&mut self.accumulator, value);
        }
        let is_first = self.bytes.is_none();
        let out = self.bytes.get_or_insert_default();
        if let Shape::Text(separator) = self.shape {
            out.extend_from_slice(if is_first { &[] } else { separator.as_bytes() });
            out.extend_from_slice(value.borrowed().into_text().unwrap_or_default().as_bytes());
            return;
        }
        out.push(if is_first { b'[' } else { b',' });
        match (self.shape, value) {
            (Shape::JsonArray { is_wrapped: true }, Value::Json(wrapped)) => {
                let inside = wrapped.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
                out.extend_from_slice(inside.unwrap_or("null").as_bytes());
            }
            _ => value.write_json(out),
        }
    }

    pub fn finish(self) -> Value<'static> {
        match (self.shape, self.bytes.and_then(|bytes| String::from_utf8(bytes).ok())) {
            (Shape::Folded(script), _) => script.finish(&self.accumulator),
            (Shape::JsonArray { .. }, None) => Value::Json("[]".into()),
            (_, None) => Value::Null,
            (Shape::Text(_), Some(text)) => Value::Text(text.into()),
            (_, Some(json)) => Value::Json((json + "]").into()),
        }
    }
}

/// An object in the making. Its members' names must differ.
#[derive(Default)]
pub struct Members(Vec<u8>);

impl Members {
    pub fn push(&mut self, name: &str, value: &Value<'_>) {
        self.0.push(if self.0.is_empty() { b'{' } else { b',' });
        crate::expr::json::write_string(name, &mut self.0);
        self.0.push(b':');
        value.write_json(&mut self.0);
    }

    pub fn finish(self) -> Value<'static> {
        let json = String::from_utf8(self.0).ok().filter(|json| !json.is_empty());
        Value::Json(json.map_or("{}".into(), |json| (json + "}").into()))
    }
}
