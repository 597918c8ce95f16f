//! `count`, `sum` and `avg`.

use super::function::{Function, RestOfRow, Retract, load_held, save_held, take};
use crate::expr::{Number, Value, write_unsigned};

const OVERFLOWED: u8 = 2;

pub struct Count;

impl Function for Count {
    type State = u64;

    #[inline(always)]
    fn add(&self, count: &mut u64, _: &Value<'_>, _: RestOfRow<'_>) {
        *count = count.saturating_add(1);
    }

    fn merge(&self, into: &mut u64, from: &u64) {
        *into = into.saturating_add(*from);
    }

    fn finish<'a>(&self, count: &'a u64) -> Value<'a> {
        Value::Number((*count).into())
    }

    fn save(count: &u64, out: &mut Vec<u8>) {
        save_held((*count > 0).then_some(*count), out, |it, out| write_unsigned(it.into(), out));
    }

    fn load(&self, input: &mut &[u8]) -> Option<u64> {
        load_held(input, take)
    }
}

impl Retract for Count {
    fn retract(&self, count: &mut u64, _: &Value<'_>, _: RestOfRow<'_>) {
        *count = count.saturating_sub(1);
    }

    fn subtract(&self, count: &mut u64, part: &u64) {
        *count = count.saturating_sub(*part);
    }
}

pub struct Sum {
    pub is_mean: bool,
}

#[derive(Clone)]
pub struct Total {
    sum: Number,
    /// A total that went past the largest double stays NULL.
    has_overflowed: bool,
    count: u64,
}

impl Default for Total {
    fn default() -> Self {
        Self { sum: Number::ZERO, has_overflowed: false, count: 0 }
    }
}

impl Total {
    #[inline(always)]
    fn add(&mut self, more: Number) {
        match self.sum.checked_add(more) {
            Some(sum) => self.sum = sum,
            None => self.has_overflowed = true,
        }
    }
}

impl Function for Sum {
    type State = Total;

    #[inline(always)]
    fn add(&self, total: &mut Total, value: &Value<'_>, _: RestOfRow<'_>) {
        if let Value::Number(number) = value {
            total.add(*number);
            total.count = total.count.saturating_add(1);
        }
    }

    #[inline(always)]
    fn add_in_place(&self, total: &mut Total, number: &Number) -> bool {
        let is_added = total.sum.add_if_small(number);
        total.count = total.count.saturating_add(is_added.into());
        is_added
    }

    fn merge(&self, into: &mut Total, from: &Total) {
        into.add(from.sum);
        into.has_overflowed |= from.has_overflowed;
        into.count = into.count.saturating_add(from.count);
    }

    fn finish<'a>(&self, total: &'a Total) -> Value<'a> {
        let sum = Some(total.sum).filter(|_| total.count > 0 && !total.has_overflowed);
        let mean = || sum?.checked_div(total.count.into());
        if self.is_mean { mean() } else { sum }.map_or(Value::Null, Value::Number)
    }

    fn save(total: &Total, out: &mut Vec<u8>) {
        if total.has_overflowed {
            return out.push(OVERFLOWED);
        }
        save_held((total.count > 0).then_some(total), out, |total, out| {
            total.sum.write_exact(out);
            write_unsigned(total.count.into(), out);
        });
    }

    fn load(&self, input: &mut &[u8]) -> Option<Total> {
        if let Some(rest) = input.strip_prefix(&[OVERFLOWED]) {
            *input = rest;
            return Some(Total { has_overflowed: true, ..Total::default() });
        }
        load_held(input, |input| {
            let Value::Number(sum) = Value::read(input)? else { return None };
            Some(Total { sum, has_overflowed: false, count: take(input)? })
        })
    }
}
