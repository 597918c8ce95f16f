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
    /// A call on it has thrown, when there was no longer an event to reject. Its result is NULL.
    Failed,
}

impl Accumulator {
    pub fn heap_bytes(&self) -> usize {
        self.bytes().map_or(0, <[u8]>::len)
    }

    fn bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Empty => Some(&[]),
            Self::Held(bytes) => Some(bytes),
            Self::Failed => None,
        }
    }

    fn of(outcome: Option<Tokens<'_>>) -> Self {
        outcome.map_or(Self::Failed, |tokens| Self::Held(crossing::encode(&tokens)))
    }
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
        let added = accumulator.bytes().and_then(|state| self.added(state, value).ok());
        *accumulator = Accumulator::of(added);
    }

    pub fn merge(&self, into: &mut Accumulator, from: &Accumulator) {
        *into = match (&*into, from) {
            (_, Accumulator::Empty) => return,
            (Accumulator::Empty, _) => from.clone(),
            (Accumulator::Held(one), Accumulator::Held(other)) => {
                let mut tokens = Tokens::from_iter([Request::MergeOrTimer.token()]);
                push_state(one, &mut tokens);
                push_state(other, &mut tokens);
                Accumulator::of(self.run(&tokens).ok())
            }
            _ => Accumulator::Failed,
        };
    }

    /// NULL for no rows, as `sum` gives.
    pub fn finish(&self, accumulator: &Accumulator) -> Value<'static> {
        let Accumulator::Held(state) = accumulator else { return Value::Null };
        let mut tokens = Tokens::from_iter([Request::Result.token()]);
        push_state(state, &mut tokens);
        let result = self.run(&tokens).ok();
        result.and_then(|it| Reader::of(it).value(self.returns.as_ref()).ok()).unwrap_or_default()
    }
}
