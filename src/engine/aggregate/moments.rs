//! Variance and standard deviation.

use serde::{Deserialize, Serialize};

use super::function::{Function, RestOfRow, load_held, put, save_held, take};
use crate::expr::{Number, Value};
use crate::plan::AggregateFunction as Call;

pub struct Spread(pub Call);

/// Kept as distances from the mean (Welford's method, with Chan's rule to merge). A sum of squares
/// would lose every digit when large values lie close together.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Moments {
    count: u64,
    mean: f64,
    squared_distances: f64,
}

impl Spread {
    /// The result for so many values. NULL for a sample of one.
    pub fn of(&self, squared_distances: f64, count: u64) -> Value<'static> {
        let is_sample = matches!(self.0, Call::VarSamp | Call::StddevSamp);
        let degrees_of_freedom = count.saturating_sub(u64::from(is_sample));
        let variance = squared_distances / degrees_of_freedom as f64;
        let is_deviation = matches!(self.0, Call::StddevPop | Call::StddevSamp);
        let number = Number::from_f64(if is_deviation { variance.sqrt() } else { variance });
        number.map_or(Value::Null, Value::Number)
    }
}

impl Function for Spread {
    type State = Moments;

    fn add(&self, moments: &mut Moments, value: &Value<'_>, _: RestOfRow<'_>) {
        let Value::Number(number) = value else { return };
        let value = number.to_f64();
        moments.count = moments.count.saturating_add(1);
        let distance = value - moments.mean;
        moments.mean += distance / moments.count as f64;
        moments.squared_distances += distance * (value - moments.mean);
    }

    fn merge(&self, into: &mut Moments, from: &Moments) {
        if into.count == 0 || from.count == 0 {
            return *into = if from.count == 0 { *into } else { *from };
        }
        let count = into.count.saturating_add(from.count);
        let share = from.count as f64 / count as f64;
        let distance = from.mean - into.mean;
        into.squared_distances +=
            from.squared_distances + distance * distance * into.count as f64 * share;
        into.mean += distance * share;
        into.count = count;
    }

    fn finish<'a>(&self, moments: &'a Moments) -> Value<'a> {
        self.of(moments.squared_distances, moments.count)
    }

    fn save(moments: &Moments, out: &mut Vec<u8>) {
        save_held((moments.count > 0).then_some(moments), out, put);
    }

    fn load(&self, input: &mut &[u8]) -> Option<Moments> {
        load_held(input, take)
    }
}
