//! `array_agg`: the earliest values, by event time and then arrival.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use super::function::{Arrival, Function, OUTLYING, RestOfRow, load_held, put, save_held, take};
use super::outlying::{MOST_INLINE_BYTES, Outlying, Set, Shared};
use crate::expr::Value;

pub struct ArrayAgg {
    pub limit: Option<u32>,
    pub outlying: Shared,
}

pub enum List {
    Inline(Items),
    /// Its keys are those of [`key_of`], inverted, so that the value to drop is the first.
    Outlying {
        set: Set,
        latest: Arrival,
    },
}

#[derive(Default)]
pub struct Items {
    values: BTreeMap<Arrival, Value<'static>>,
    text_bytes: usize,
}

impl Default for List {
    fn default() -> Self {
        Self::Inline(Items::default())
    }
}

fn key_of(arrival: Arrival, value: &Value<'_>) -> Vec<u8> {
    let mut key = arrival.key().to_vec();
    value.write_exact(&mut key);
    key
}

fn read_key(mut key: &[u8]) -> Option<(Arrival, Value<'_>)> {
    Arrival::take_key(&mut key).zip(Value::read(&mut key))
}

fn inverted(key: &[u8]) -> Vec<u8> {
    key.iter().map(|byte| !byte).collect()
}

fn first_key(outlying: &Outlying, set: &Set) -> Option<Vec<u8>> {
    let mut first = None;
    outlying.scan(set, &[], |key, _| {
        first = Some(key.to_vec());
        ControlFlow::Break(())
    });
    first
}

impl ArrayAgg {
    fn is_full(&self, list: &List) -> bool {
        self.limit.is_some_and(|limit| Self::weight(list) >= limit.into())
    }

    /// It leaves an inline list inline, and so changes no table for one.
    fn insert(&self, list: &mut List, value: &Value<'_>, arrival: Arrival) {
        let is_full = self.is_full(list);
        let items = match list {
            List::Inline(items) => items,
            List::Outlying { latest, .. } if is_full && *latest < arrival => return,
            List::Outlying { set, latest } => {
                let outlying = &mut self.outlying.lock();
                outlying.insert(set, &inverted(&key_of(arrival, value)), &[]);
                *latest = arrival.max(*latest);
                if let Some(dropped) = is_full.then(|| first_key(outlying, set)).flatten() {
                    outlying.remove(set, &dropped);
                    let last = inverted(&first_key(outlying, set).unwrap_or_default());
                    *latest = Arrival::take_key(&mut &*last).unwrap_or(arrival);
                }
                return;
            }
        };
        if is_full {
            let Some(last) = items.values.last_entry().filter(|last| *last.key() > arrival) else {
                return;
            };
            items.text_bytes -= last.remove().heap_bytes();
        }
        items.text_bytes += value.heap_bytes();
        items.values.insert(arrival, value.borrowed().into_owned());
    }

    fn move_out_if_large(&self, list: &mut List) {
        if Self::heap_bytes(list) > MOST_INLINE_BYTES
            && let List::Inline(Items { values, .. }) = list
            && let Some((&latest, _)) = values.last_key_value()
        {
            let outlying = &mut self.outlying.lock();
            let mut set = outlying.open();
            for (arrival, value) in values.iter().rev() {
                outlying.insert(&mut set, &inverted(&key_of(*arrival, value)), &[]);
            }
            *list = List::Outlying { set, latest };
        }
    }

    /// In their order. An outlying list is in memory meanwhile, as it is when it is given.
    fn for_each(&self, list: &List, mut then: impl FnMut(Arrival, &Value<'_>)) {
        match list {
            List::Inline(items) => items.values.iter().for_each(|(at, value)| then(*at, value)),
            List::Outlying { set, .. } => {
                let (mut bytes, mut starts) = (Vec::new(), Vec::new());
                self.outlying.lock().scan(set, &[], |key, _| {
                    starts.push(bytes.len());
                    bytes.extend(key.iter().map(|byte| !byte));
                    ControlFlow::Continue(())
                });
                let items = starts.into_iter().rev().filter_map(|start| read_key(&bytes[start..]));
                items.for_each(|(arrival, value)| then(arrival, &value));
            }
        }
    }
}

fn write_element(json: &mut Vec<u8>, value: &Value<'_>) {
    json.push(if json.is_empty() { b'[' } else { b',' });
    value.write_json(json);
}

fn close_array(json: Vec<u8>) -> Value<'static> {
    let json = String::from_utf8(json).ok().filter(|json| !json.is_empty());
    json.map_or(Value::Null, |json| Value::Json((json + "]").into()))
}

/// NULL if there is no value.
pub fn array_of<'a>(values: impl Iterator<Item = Value<'a>>) -> Value<'static> {
    let mut json = Vec::new();
    values.for_each(|value| write_element(&mut json, &value));
    close_array(json)
}

impl Function for ArrayAgg {
    type State = List;

    fn add(&self, list: &mut List, value: &Value<'_>, row: RestOfRow<'_>) {
        self.insert(list, value, row.arrival());
        self.move_out_if_large(list);
    }

    fn merge(&self, into: &mut List, from: &List) {
        self.merge_for_result(into, from);
        self.move_out_if_large(into);
    }

    fn merge_for_result(&self, into: &mut List, from: &List) {
        self.for_each(from, |arrival, value| self.insert(into, value, arrival));
    }

    fn weight(list: &List) -> u64 {
        match list {
            List::Inline(items) => items.values.len() as u64,
            List::Outlying { set, .. } => set.len(),
        }
    }

    fn finish<'a>(&self, list: &'a List) -> Value<'a> {
        let mut json = Vec::new();
        self.for_each(list, |_, value| write_element(&mut json, value));
        close_array(json)
    }

    fn each_key(&self, list: &List, then: &mut dyn FnMut(&[u8])) {
        self.for_each(list, |arrival, value| then(&key_of(arrival, value)));
    }

    fn add_key(&self, list: &mut List, key: &[u8]) {
        read_key(key).into_iter().for_each(|(arrival, value)| self.insert(list, &value, arrival));
    }

    fn free(&self, list: &List) {
        if let List::Outlying { set, .. } = list {
            self.outlying.lock().free(set);
        }
    }

    fn heap_bytes(list: &List) -> usize {
        let List::Inline(Items { values, text_bytes }) = list else { return 0 };
        // A tree that is filled in order has half of each node spare.
        values.len() * 2 * size_of::<(Arrival, Value)>() + text_bytes
    }

    fn save(list: &List, out: &mut Vec<u8>) {
        let values = match list {
            List::Inline(items) => &items.values,
            List::Outlying { set, latest } => return put(&(OUTLYING, set, latest), out),
        };
        save_held(Some(values).filter(|values| !values.is_empty()), out, |values, out| {
            put(&values.len(), out);
            for (arrival, value) in values {
                value.write_exact(out);
                put(arrival, out);
            }
        });
    }

    /// A large list that was stored inline moves out with its next value.
    fn load(&self, input: &mut &[u8]) -> Option<List> {
        if let Some(rest) = input.strip_prefix(&[OUTLYING]) {
            *input = rest;
            return take(input).map(|(set, latest)| List::Outlying { set, latest });
        }
        load_held(input, |input| {
            let mut list = List::default();
            for _ in 0..take::<usize>(input)? {
                self.insert(&mut list, &Value::read(input)?, take(input)?);
            }
            Some(list)
        })
    }
}
