//! The aggregate functions. A group's state is a slice of [`Accumulator`]s, one for each call.
//!
//! Every function can merge, so windows may share panes and sessions may join. Sizes in bytes
//! follow from what is held, not from how it was allocated, so a restore does not change them.

mod accumulator;
mod distinct;
mod extreme;
mod moments;
mod ordered;
mod sketch;
mod stored;
#[cfg(test)]
mod tests;

use std::cell::{Cell, RefCell};

use smallvec::SmallVec;

pub use accumulator::Accumulator;
pub use ordered::Arrival;

use super::keying::write_identity;
use crate::expr::{BadValue, Expr, Scope, Value};
use crate::plan::{AggregateCall, AggregateFunction};

/// What one row gives to each call. A call skips the row if its last value is NULL.
#[derive(Debug, Default)]
pub struct Inputs<'a> {
    /// The row itself, if each call can take its value from there as it stands.
    row: Option<&'a [Value<'a>]>,
    /// Otherwise the values of all calls, end to end.
    computed: SmallVec<[Value<'a>; 8]>,
}

/// The aggregate calls of one step.
#[derive(Debug)]
pub struct Aggregates {
    calls: Vec<AggregateCall>,
    /// One for each call, if none has more to evaluate than a column.
    plain: Option<Vec<PlainCall>>,
    /// The columns in which those need numbers.
    numeric: Vec<usize>,
    /// Room to encode a value for the distinct counts, so that a repeat allocates nothing.
    scratch: RefCell<Vec<u8>>,
    /// Whether its sketches have hashed `42` and `"42"` apart, and so must go on doing that.
    pub sketches_spellings: Cell<bool>,
}

#[derive(Debug)]
struct PlainCall {
    function: AggregateFunction,
    /// `None` for `count(*)`.
    column: Option<usize>,
}

/// What `count(*)` is given for a row that counts.
const A_ROW: Value<'static> = Value::Bool(true);

impl PlainCall {
    fn of(call: &AggregateCall) -> Option<Self> {
        let column = match (call.arguments.as_slice(), &call.filter) {
            ([], None) => None,
            ([Expr::Column(column)], None) => Some(*column),
            _ => return None,
        };
        Some(Self { function: call.function, column })
    }

    #[inline(always)]
    fn value<'a>(&self, row: &'a [Value<'a>]) -> &'a Value<'a> {
        self.column.map_or(&A_ROW, |column| row.get(column).unwrap_or(&Value::Null))
    }
}

impl Aggregates {
    pub fn new(calls: &[AggregateCall]) -> Self {
        let plain: Option<Vec<_>> = calls.iter().map(PlainCall::of).collect();
        let of_numbers = plain.iter().flatten().filter(|call| takes_numbers(call.function));
        let numeric = of_numbers.filter_map(|call| call.column).collect();
        Self {
            calls: calls.to_vec(),
            plain,
            numeric,
            scratch: RefCell::default(),
            sketches_spellings: Cell::new(false),
        }
    }

    pub fn len(&self) -> usize {
        self.calls.len()
    }

    pub fn use_watermark(&self) -> bool {
        let mut all = self.calls.iter().flat_map(|call| call.arguments.iter().chain(&call.filter));
        all.any(Expr::uses_watermark)
    }

    /// The state of a group with no rows. It holds nothing on the heap.
    pub fn empty(&self) -> impl Iterator<Item = Accumulator> + use<> {
        (0..self.len()).map(|_| Accumulator::Empty)
    }

    /// Does all that can fail, so that a bad row is refused before it touches any group.
    #[inline(always)]
    pub fn inputs<'a>(
        &'a self,
        row: &'a [Value<'a>],
        scope: &Scope,
        into: &mut Inputs<'a>,
    ) -> Result<(), BadValue> {
        let is_number = |column| matches!(row.get(column), Some(Value::Number(_) | Value::Null));
        if self.plain.is_some() && self.numeric.iter().fold(true, |all, &it| all & is_number(it)) {
            into.row = Some(row);
            return Ok(());
        }
        self.compute_inputs(row, scope, into)
    }

    fn compute_inputs<'a>(
        &'a self,
        row: &'a [Value<'a>],
        scope: &Scope,
        into: &mut Inputs<'a>,
    ) -> Result<(), BadValue> {
        into.row = None;
        into.computed.clear();
        for call in &self.calls {
            match &call.filter {
                Some(filter) if !filter.holds(row, scope)? => into.skip(call),
                _ => into.evaluate(call, row, scope)?,
            }
        }
        Ok(())
    }

    /// Adds a row to a group. Returns the change in its heap bytes.
    #[inline(always)]
    pub fn add(&self, group: &mut [Accumulator], inputs: &Inputs<'_>, arrival: Arrival) -> isize {
        let (Some(calls), Some(row)) = (&self.plain, inputs.row) else {
            return self.add_computed(group, &inputs.computed, arrival);
        };
        let mut growth = 0;
        for ((plain, call), accumulator) in calls.iter().zip(&self.calls).zip(group) {
            let arguments = std::slice::from_ref(plain.value(row));
            growth += self.add_one(accumulator, call, arguments, arrival);
        }
        growth
    }

    fn add_computed(&self, group: &mut [Accumulator], mut rest: &[Value], at: Arrival) -> isize {
        let mut growth = 0;
        for (call, accumulator) in self.calls.iter().zip(group) {
            let Some(arguments) = rest.split_off(..width(call)) else { break };
            growth += self.add_one(accumulator, call, arguments, at);
        }
        growth
    }

    #[inline(always)]
    fn add_one(
        &self,
        accumulator: &mut Accumulator,
        call: &AggregateCall,
        arguments: &[Value],
        arrival: Arrival,
    ) -> isize {
        match arguments.last() {
            None | Some(Value::Null) => 0,
            Some(value) if accumulator.add_in_place(call, value) => 0,
            Some(_) => self.add_to_heap(accumulator, call, arguments, arrival),
        }
    }

    fn add_to_heap(
        &self,
        accumulator: &mut Accumulator,
        call: &AggregateCall,
        arguments: &[Value],
        arrival: Arrival,
    ) -> isize {
        let (before, key) = (accumulator.heap_bytes(), &mut *self.scratch.borrow_mut());
        accumulator.add(call, arguments, arrival, move || {
            key.clear();
            match call.function {
                AggregateFunction::ApproxCountDistinct if self.sketches_spellings.get() => {
                    arguments.iter().for_each(|value| value.write_key(key));
                }
                _ => write_identity(&call.arguments, arguments.iter().map(Value::borrowed), key),
            }
            key
        });
        accumulator.heap_bytes().cast_signed() - before.cast_signed()
    }

    /// Adds the rows of `from` to `into`. Returns the change in the heap bytes of `into`.
    pub fn merge(&self, into: &mut [Accumulator], from: &[Accumulator]) -> isize {
        let mut growth = 0;
        for ((call, into), from) in self.calls.iter().zip(into).zip(from) {
            let before = into.heap_bytes();
            into.merge(call, from);
            growth += into.heap_bytes().cast_signed() - before.cast_signed();
        }
        growth
    }

    pub fn finish<'a>(&'a self, group: &'a [Accumulator]) -> impl Iterator<Item = Value<'a>> {
        self.calls.iter().zip(group).map(|(call, accumulator)| accumulator.finish(call))
    }

    #[inline]
    pub fn save(&self, group: &[Accumulator], output: &mut Vec<u8>) {
        for accumulator in group.iter().take(self.len()) {
            stored::save(accumulator, output);
        }
    }

    /// Appends one saved group to `into`. `None` if the bytes are not one.
    pub fn load(&self, input: &mut &[u8], into: &mut Vec<Accumulator>) -> Option<()> {
        for call in &self.calls {
            let loaded = stored::load(call, input)?;
            // Unless the checkpoint goes on to say otherwise.
            if matches!(loaded, Accumulator::Cardinality(_)) {
                self.sketches_spellings.set(true);
            }
            into.push(loaded);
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
        self.computed.extend(std::iter::repeat_n(Value::Null, width(call)));
    }

    #[inline]
    fn evaluate(
        &mut self,
        call: &'a AggregateCall,
        row: &'a [Value<'a>],
        scope: &Scope,
    ) -> Result<(), BadValue> {
        match call.arguments.as_slice() {
            [] => self.computed.push(A_ROW),
            [argument] => {
                let value = argument.eval(row, scope)?;
                let must_convert =
                    !matches!(value, Value::Number(_)) && takes_numbers(call.function);
                self.computed.push(match must_convert {
                    true => as_number(&value, scope).map_err(|bad| bad.blaming(argument))?,
                    false => value,
                });
            }
            arguments => {
                let start = self.computed.len();
                for argument in arguments {
                    self.computed.push(argument.eval(row, scope)?);
                }
                let counts_tuples = call.function == AggregateFunction::CountDistinct;
                if counts_tuples && self.computed[start..].iter().any(Value::is_null) {
                    self.computed.truncate(start);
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
