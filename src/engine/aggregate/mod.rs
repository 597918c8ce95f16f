//! The aggregate functions. A group's state is a slice of [`Accumulator`]s, one for each call.
//!
//! Every function can merge, so windows may share panes and sessions may join. Sizes in bytes
//! follow from what is held, not from how it was allocated, so a restore does not change them.

mod accumulator;
mod distinct;
mod moments;
mod ordered;
mod sketch;
mod stored;
#[cfg(test)]
mod tests;

use std::cell::RefCell;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

pub use accumulator::Accumulator;

use crate::expr::{BadValue, Scope, Value};
use crate::plan::{AggregateCall, AggregateFunction};
use crate::time::Timestamp;

/// Where a row stands among the others: by event time, then by when it was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Arrival {
    pub time: Timestamp,
    pub order: u64,
}

/// What one row gives to each call, end to end. A call skips the row if its last value is NULL.
#[derive(Debug, Default)]
pub struct Inputs<'a>(SmallVec<[Value<'a>; 8]>);

/// The aggregate calls of one step.
#[derive(Debug)]
pub struct Aggregates {
    calls: Vec<AggregateCall>,
    /// Room to encode a value for the distinct counts, so that a repeat allocates nothing.
    scratch: RefCell<Vec<u8>>,
}

impl Aggregates {
    pub fn new(calls: &[AggregateCall]) -> Self {
        Self { calls: calls.to_vec(), scratch: RefCell::default() }
    }

    pub fn len(&self) -> usize {
        self.calls.len()
    }

    /// The state of a group with no rows. It holds nothing on the heap.
    pub fn empty(&self) -> impl Iterator<Item = Accumulator> + use<> {
        std::iter::repeat_n(Accumulator::Empty, self.len())
    }

    /// Does all that can fail, so that a bad row is refused before it touches any group.
    #[inline]
    pub fn inputs<'a>(
        &'a self,
        row: &'a [Value<'a>],
        scope: &Scope,
        into: &mut Inputs<'a>,
    ) -> Result<(), BadValue> {
        into.0.clear();
        for call in &self.calls {
            match &call.filter {
                Some(filter) if !filter.holds(row, scope)? => into.skip(call),
                _ => into.evaluate(call, row, scope)?,
            }
        }
        Ok(())
    }

    /// Adds a row to a group. Returns the change in its heap bytes.
    #[inline]
    pub fn add(&self, group: &mut [Accumulator], inputs: &Inputs<'_>, arrival: Arrival) -> isize {
        let mut growth = 0;
        let mut rest = inputs.0.as_slice();
        for (call, accumulator) in self.calls.iter().zip(group) {
            let Some((arguments, later)) = rest.split_at_checked(width(call)) else { break };
            rest = later;
            match arguments.last() {
                None | Some(Value::Null) => {}
                Some(value) if accumulator.add_in_place(call.function, value) => {}
                Some(_) => {
                    let before = accumulator.heap_bytes();
                    let scratch = &mut self.scratch.borrow_mut();
                    accumulator.add(call.function, arguments, arrival, scratch);
                    growth += accumulator.heap_bytes().cast_signed() - before.cast_signed();
                }
            }
        }
        growth
    }

    /// Adds the rows of `from` to `into`. Returns the change in the heap bytes of `into`.
    pub fn merge(&self, into: &mut [Accumulator], from: &[Accumulator]) -> isize {
        let mut growth = 0;
        for ((call, into), from) in self.calls.iter().zip(into).zip(from) {
            let before = into.heap_bytes();
            into.merge(call.function, from);
            growth += into.heap_bytes().cast_signed() - before.cast_signed();
        }
        growth
    }

    pub fn finish<'a>(&'a self, group: &'a [Accumulator]) -> impl Iterator<Item = Value<'a>> {
        self.calls.iter().zip(group).map(|(call, accumulator)| accumulator.finish(call.function))
    }

    pub fn save(&self, group: &[Accumulator], output: &mut Vec<u8>) {
        for accumulator in group.iter().take(self.len()) {
            stored::save(accumulator, output);
        }
    }

    /// Appends one saved group to `into`. `None` if the bytes are not one.
    pub fn load(&self, input: &mut &[u8], into: &mut Vec<Accumulator>) -> Option<()> {
        for call in &self.calls {
            into.push(stored::load(call.function, input)?);
        }
        Some(())
    }
}

/// How many values a call has in [`Inputs`]. `count(*)` has one, to say whether the row counts.
fn width(call: &AggregateCall) -> usize {
    call.arguments.len().max(1)
}

impl<'a> Inputs<'a> {
    fn skip(&mut self, call: &AggregateCall) {
        self.0.extend(std::iter::repeat_n(Value::Null, width(call)));
    }

    #[inline]
    fn evaluate(
        &mut self,
        call: &'a AggregateCall,
        row: &'a [Value<'a>],
        scope: &Scope,
    ) -> Result<(), BadValue> {
        match call.arguments.as_slice() {
            [] => self.0.push(Value::Bool(true)),
            [argument] => {
                let value = argument.eval(row, scope)?;
                let must_convert =
                    !matches!(value, Value::Number(_)) && takes_numbers(call.function);
                self.0.push(if must_convert { as_number(&value, scope)? } else { value });
            }
            arguments => {
                let start = self.0.len();
                for argument in arguments {
                    self.0.push(argument.eval(row, scope)?);
                }
                let counts_tuples = call.function == AggregateFunction::CountDistinct;
                if counts_tuples && self.0[start..].iter().any(Value::is_null) {
                    self.0.truncate(start);
                    self.skip(call);
                }
            }
        }
        Ok(())
    }
}

fn takes_numbers(function: AggregateFunction) -> bool {
    use AggregateFunction::{ApproxPercentile, Avg, StddevPop, StddevSamp, Sum, VarPop, VarSamp};
    matches!(
        function,
        Sum | Avg | StddevPop | StddevSamp | VarPop | VarSamp | ApproxPercentile { .. }
    )
}

fn as_number(value: &Value<'_>, scope: &Scope) -> Result<Value<'static>, BadValue> {
    match value.to_number() {
        Ok(number) => Ok(number.map_or(Value::Null, Value::Number)),
        Err(_) if scope.bad_is_null => Ok(Value::Null),
        Err(bad) => Err(bad),
    }
}
