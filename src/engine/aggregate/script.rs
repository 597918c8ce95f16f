//! A user's aggregate. Over rows that change, or distinct ones, it folds a list: see [`Shape`](super::shape::Shape).

use super::function::{Function, RestOfRow, put, take};
use crate::expr::{Accumulator, Script, Value};

pub struct Scripted(pub Script);

impl Function for Scripted {
    type State = Accumulator;

    fn add(&self, state: &mut Accumulator, value: &Value<'_>, _: RestOfRow<'_>) {
        self.0.add(state, value);
    }

    fn merge(&self, into: &mut Accumulator, from: &Accumulator) {
        self.0.merge(into, from);
    }

    fn finish<'a>(&self, state: &'a Accumulator) -> Value<'a> {
        self.0.finish(state)
    }

    fn heap_bytes(state: &Accumulator) -> usize {
        state.heap_bytes()
    }

    fn save(state: &Accumulator, out: &mut Vec<u8>) {
        put(state, out);
    }

    fn load(&self, input: &mut &[u8]) -> Option<Accumulator> {
        take(input)
    }
}
