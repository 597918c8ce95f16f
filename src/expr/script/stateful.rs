//! The calls of process functions and watermark generators. Each takes a state and gives the next, so
//! one that throws has changed nothing.

use super::Script;
use super::crossing::{self, Reader, push_state};
use super::driver::Request;
use crate::expr::{BadValue, Value};
use crate::time::Timestamp;
use crate::unchecked::javascript::{Token, Tokens};

/// Each partition's is always in memory.
const MOST_GENERATOR_BYTES: usize = 16 << 10;

/// What a process function made of an event or a timer.
pub struct Reaction {
    /// Each has a value for each of its columns.
    pub rows: Vec<Vec<Value<'static>>>,
    pub timers: Vec<TimerChange>,
    /// Empty if it keeps none.
    pub state: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimerChange {
    Set(Timestamp),
    Clear(Timestamp),
    ClearAll,
}

impl Script {
    /// With no `arguments`, it is for a timer.
    pub fn process(
        &self,
        (key, time, state): (&[Value<'_>], Timestamp, &[u8]),
        arguments: Option<&[Value<'_>]>,
    ) -> Result<Reaction, BadValue> {
        let mut answer = self.answer((key, time, state), arguments)?;
        let mut read = || {
            let rows = (0..answer.array()?).map(|_| {
                answer.array()?;
                let columns = self.columns.iter().map(|column| {
                    let value = answer.value(column.data_type.as_ref());
                    value.map_err(|cause| format!("in `{}` {cause}", column.name))
                });
                columns.collect()
            });
            let rows = rows.collect::<Result<_, String>>()?;
            let timers = (0..answer.array()? / 2).map(|_| match (answer.token(), answer.token()) {
                (Token::Bool(true), Token::Number(at)) => crossing::time(at).map(TimerChange::Set),
                (_, Token::Number(at)) => crossing::time(at).map(TimerChange::Clear),
                _ => Ok(TimerChange::ClearAll),
            });
            Ok((rows, timers.collect::<Result<_, _>>()?))
        };
        let (rows, timers) = read().map_err(|cause: String| self.bad(cause))?;
        Ok(Reaction { rows, timers, state: answer.state() })
    }

    /// Gives the watermark that the event brings its partition to, if any, and the next state.
    pub fn generate(
        &self,
        (partition, time, state): (&str, Timestamp, &[u8]),
        arguments: &[Value<'_>],
    ) -> Result<(Option<Timestamp>, Vec<u8>), BadValue> {
        let partition = [Value::Text(partition.into())];
        let mut answer = self.answer((&partition, time, state), Some(arguments))?;
        let mark = match answer.token() {
            Token::Number(at) => Some(crossing::time(at).map_err(|cause| self.bad(cause))?),
            _ => None,
        };
        let state = answer.state();
        if state.len() > MOST_GENERATOR_BYTES {
            let most = MOST_GENERATOR_BYTES >> 10;
            return Err(self.bad(format_args!("it keeps more than {most} KiB for one partition")));
        }
        Ok((mark, state))
    }

    /// The reader is within the array that the driver returns.
    fn answer(
        &self,
        (key, time, state): (&[Value<'_>], Timestamp, &[u8]),
        arguments: Option<&[Value<'_>]>,
    ) -> Result<Reader, BadValue> {
        let request = if arguments.is_some() { Request::Row } else { Request::MergeOrTimer };
        let mut tokens = Tokens::from_iter([request.token()]);
        match key.len() {
            0 => tokens.push(Token::Null),
            1 => {}
            parts => tokens.push(Token::Array(parts)),
        }
        key.iter().for_each(|part| crossing::push(part.borrowed(), None, &mut tokens));
        tokens.push(Token::Number(time.millis() as f64));
        push_state(state, &mut tokens);
        let values = arguments.unwrap_or_default().iter().map(|value| Ok(value.borrowed()));
        self.push_arguments(values, &mut tokens)?;
        let mut answer = Reader::of(self.run(&tokens)?);
        answer.array().map_err(|cause| self.bad(cause))?;
        Ok(answer)
    }
}
