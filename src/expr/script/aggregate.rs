//! The calls of an aggregate: `add`, `merge` and `result`, on an accumulator that is kept as bytes.

use serde::{Deserialize, Serialize};

use super::Script;
use super::crossing::{self, Reader, push_state};
use super::driver::Request;
use crate::expr::{BadValue, Value, json};
use crate::unchecked::javascript::{Token, Tokens};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Accumulator {
    #[default]
    Empty,
    Held(Vec<u8>),
    /// A call on it has thrown this, when there was no longer an event to reject.
    Failed(String),
}

/// An aggregate that has failed gives an object with this one member, which holds the cause. Only
/// [`Script::outcome`] reads it.
const FAILURE: &str = "\0failure";

impl Accumulator {
    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Empty => 0,
            Self::Held(bytes) => bytes.len(),
            Self::Failed(cause) => cause.len(),
        }
    }

    fn of(outcome: Result<Tokens<'_>, BadValue>) -> Self {
        match outcome {
            Ok(tokens) => Self::Held(crossing::encode(&tokens)),
            Err(bad) => Self::Failed(bad.to_string()),
        }
    }
}

fn failure(cause: &str) -> Value<'static> {
    Value::Json(serde_json::json!({FAILURE: cause}).to_string().into())
}

/// Makes a bad value of an aggregate's failure.
pub(super) fn unless_failed(value: Value<'_>) -> Result<Value<'_>, BadValue> {
    if let Value::Json(object) = &value
        && object.starts_with(r#"{"\u0000"#)
        && let Ok(object) = serde_json::from_str::<serde_json::Value>(object)
        && let Some(cause) = object[FAILURE].as_str()
    {
        return Err(BadValue::new(cause));
    }
    Ok(value)
}

impl Script {
    /// A row's arguments as the one value that [`Self::add`] takes, or NULL if all are. The row is
    /// tried on a new accumulator, while there is still an event to reject.
    pub(super) fn admit<'a>(&self, mut values: Vec<Value<'a>>) -> Result<Value<'a>, BadValue> {
        let value = match values.len() {
            _ if values.iter().all(Value::is_null) => return Ok(Value::Null),
            1 => values.remove(0),
            _ => {
                let mut list = Vec::new();
                json::write_list(*b"[]", &values, &mut list, |value, out| value.write_json(out));
                Value::Json(String::from_utf8(list).unwrap_or_default().into())
            }
        };
        self.added(&[], &value)?;
        Ok(value)
    }

    fn added(&self, state: &[u8], value: &Value<'_>) -> Result<Tokens<'static>, BadValue> {
        let mut tokens = Tokens::from_iter([Request::Row.token()]);
        push_state(state, &mut tokens);
        tokens.extend([Token::Undefined, Token::Undefined]);
        match value {
            Value::Json(list) if self.parameters.len() > 1 => {
                let values = json::elements(list).zip(&self.parameters).map(|(raw, parameter)| {
                    crossing::cast(Value::from_json(raw), parameter.data_type.as_ref())
                });
                self.push_arguments(values, &mut tokens)?;
            }
            only => self.push_arguments([Ok(only.borrowed())].into_iter(), &mut tokens)?,
        }
        self.run(&tokens)
    }

    pub fn add(&self, accumulator: &mut Accumulator, value: &Value<'_>) {
        *accumulator = Accumulator::of(match &*accumulator {
            Accumulator::Empty => self.added(&[], value),
            Accumulator::Held(state) => self.added(state, value),
            Accumulator::Failed(_) => return,
        });
    }

    pub fn merge(&self, into: &mut Accumulator, from: &Accumulator) {
        *into = match (&*into, from) {
            (_, Accumulator::Empty) | (Accumulator::Failed(_), _) => return,
            (Accumulator::Empty, _) | (_, Accumulator::Failed(_)) => from.clone(),
            (Accumulator::Held(one), Accumulator::Held(other)) => {
                let mut tokens = Tokens::from_iter([Request::MergeOrTimer.token()]);
                push_state(one, &mut tokens);
                push_state(other, &mut tokens);
                Accumulator::of(self.run(&tokens))
            }
        };
    }

    /// NULL for no rows, as `sum` gives.
    pub fn finish(&self, accumulator: &Accumulator) -> Value<'static> {
        let state = match accumulator {
            Accumulator::Empty => return Value::Null,
            Accumulator::Held(state) => state,
            Accumulator::Failed(cause) => return failure(cause),
        };
        let mut tokens = Tokens::from_iter([Request::Result.token()]);
        push_state(state, &mut tokens);
        let read =
            |it| Reader::of(it).value(self.returns.as_ref()).map_err(|cause| self.bad(cause));
        self.run(&tokens).and_then(read).unwrap_or_else(|bad| failure(&bad.to_string()))
    }
}
