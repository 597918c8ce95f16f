//! The aggregates whose result depends on the order of rows. They order by [`Arrival`], so the
//! order in which panes or sessions merge does not matter.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::accumulator::owned;
use crate::expr::Value;
use crate::time::{Instant, Timestamp};

/// Where a row stands among the others: by event time, then by when it was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "StoredArrival", into = "StoredArrival")]
pub struct Arrival {
    time: Timestamp,
    nanos: u32,
    order: u64,
}

/// The nanoseconds lie above the 64 bits of the order, and so take no room if there are none.
type StoredArrival = (Timestamp, u128);

impl Arrival {
    #[inline(always)]
    pub fn new(time: Option<Instant>, order: u64) -> Self {
        let time = time.unwrap_or(Timestamp::EPOCH.into());
        Self { time: time.timestamp(), nanos: time.nanos(), order }
    }
}

impl From<StoredArrival> for Arrival {
    fn from((time, rest): StoredArrival) -> Self {
        Self { time, nanos: (rest >> 64) as u32, order: rest as u64 }
    }
}

impl From<Arrival> for StoredArrival {
    fn from(Arrival { time, nanos, order }: Arrival) -> Self {
        (time, u128::from(nanos) << 64 | u128::from(order))
    }
}

/// The best row so far, for `first_value`, `last_value`, `min_by` and `max_by`.
#[derive(Clone, Debug)]
pub struct Pick {
    pub value: Value<'static>,
    /// The second argument of `min_by` and `max_by`, else NULL.
    pub rank: Value<'static>,
    pub arrival: Arrival,
}

impl Pick {
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.value.heap_bytes() + self.rank.heap_bytes()
    }
}

/// The earliest values, in order, for `array_agg`.
#[derive(Clone, Debug)]
pub struct List {
    items: BTreeMap<Arrival, Value<'static>>,
    limit: Option<u32>,
    text_bytes: usize,
}

impl List {
    pub fn new(limit: Option<u32>) -> Self {
        Self { items: BTreeMap::new(), limit, text_bytes: 0 }
    }

    pub fn items(&self) -> &BTreeMap<Arrival, Value<'static>> {
        &self.items
    }

    pub fn add(&mut self, value: &Value<'_>, arrival: Arrival) {
        if self.limit.is_some_and(|limit| self.items.len() >= limit as usize) {
            let Some(last) = self.items.last_entry().filter(|last| *last.key() > arrival) else {
                return;
            };
            self.text_bytes -= last.remove().heap_bytes();
        }
        self.text_bytes += value.heap_bytes();
        self.items.insert(arrival, owned(value));
    }

    pub fn merge(&mut self, other: &Self) {
        for (arrival, value) in &other.items {
            self.add(value, *arrival);
        }
    }

    pub fn to_json(&self) -> Value<'static> {
        let mut json = vec![b'['];
        for (index, value) in self.items.values().enumerate() {
            if index > 0 {
                json.push(b',');
            }
            value.write_json(&mut json);
        }
        json.push(b']');
        String::from_utf8(json).map_or(Value::Null, |json| Value::Json(json.into()))
    }

    pub fn bytes(&self) -> usize {
        // A tree that is filled in order has half of each node spare.
        size_of::<Self>() + self.items.len() * 2 * size_of::<(Arrival, Value)>() + self.text_bytes
    }
}
