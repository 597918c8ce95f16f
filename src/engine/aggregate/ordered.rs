//! The aggregates whose result depends on the order of rows. They order by [`Arrival`], so the
//! order in which panes or sessions merge does not matter.

use std::cmp::Ordering;

use super::Arrival;
use super::accumulator::{held_bytes, owned, winning_order};
use crate::expr::Value;
use crate::plan::AggregateFunction as Function;

/// The best row so far, for `first_value`, `last_value`, `min_by` and `max_by`.
#[derive(Clone, Debug)]
pub struct Pick {
    pub value: Value<'static>,
    /// The second argument of `min_by` and `max_by`, else NULL.
    pub rank: Value<'static>,
    pub arrival: Arrival,
}

impl Pick {
    pub fn offer(
        &mut self,
        function: Function,
        value: &Value<'_>,
        rank: &Value<'_>,
        arrival: Arrival,
    ) {
        let wins = match rank.sort_cmp(&self.rank) {
            Ordering::Equal if function == Function::LastValue => arrival > self.arrival,
            Ordering::Equal => arrival < self.arrival,
            order => order == winning_order(function),
        };
        if wins {
            *self = Self { value: owned(value), rank: owned(rank), arrival };
        }
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + held_bytes(&self.value) + held_bytes(&self.rank)
    }
}

/// The earliest `limit` values, in order, for `array_agg`.
#[derive(Clone, Debug)]
pub struct List {
    items: Vec<(Arrival, Value<'static>)>,
    limit: usize,
    text_bytes: usize,
}

impl List {
    pub fn new(limit: u32) -> Self {
        Self { items: Vec::new(), limit: limit as usize, text_bytes: 0 }
    }

    pub fn items(&self) -> &[(Arrival, Value<'static>)] {
        &self.items
    }

    pub fn add(&mut self, value: &Value<'_>, arrival: Arrival) {
        let position = self.items.partition_point(|(held, _)| *held <= arrival);
        if position >= self.limit {
            return;
        }
        if self.items.len() == self.limit
            && let Some((_, dropped)) = self.items.pop()
        {
            self.text_bytes -= held_bytes(&dropped);
        }
        self.text_bytes += held_bytes(value);
        self.items.insert(position, (arrival, owned(value)));
    }

    pub fn merge(&mut self, other: &Self) {
        for (arrival, value) in &other.items {
            self.add(value, *arrival);
        }
    }

    pub fn to_json(&self) -> Value<'static> {
        let mut json = vec![b'['];
        for (index, (_, value)) in self.items.iter().enumerate() {
            if index > 0 {
                json.push(b',');
            }
            value.write_json(&mut json);
        }
        json.push(b']');
        String::from_utf8(json).map_or(Value::Null, |json| Value::Json(json.into()))
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(self.items.as_slice()) + self.text_bytes
    }
}
