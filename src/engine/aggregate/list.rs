//! `array_agg`: the earliest values, by event time and then arrival.

use std::collections::BTreeMap;

use super::function::{Arrival, Function, RestOfRow, load_held, put, save_held, take};
use crate::expr::Value;

pub struct ArrayAgg {
    pub limit: Option<u32>,
}

#[derive(Clone, Default)]
pub struct List {
    items: BTreeMap<Arrival, Value<'static>>,
    text_bytes: usize,
}

impl ArrayAgg {
    fn insert(&self, list: &mut List, value: &Value<'_>, arrival: Arrival) {
        if self.limit.is_some_and(|limit| list.items.len() >= limit as usize) {
            let Some(last) = list.items.last_entry().filter(|last| *last.key() > arrival) else {
                return;
            };
            list.text_bytes -= last.remove().heap_bytes();
        }
        list.text_bytes += value.heap_bytes();
        list.items.insert(arrival, value.borrowed().into_owned());
    }
}

/// NULL if there is no value.
pub fn array_of<'a>(values: impl Iterator<Item = Value<'a>>) -> Value<'static> {
    let mut json = Vec::new();
    for value in values {
        json.push(if json.is_empty() { b'[' } else { b',' });
        value.write_json(&mut json);
    }
    let json = String::from_utf8(json).ok().filter(|json| !json.is_empty());
    json.map_or(Value::Null, |json| Value::Json((json + "]").into()))
}

impl Function for ArrayAgg {
    type State = List;

    fn add(&self, list: &mut List, value: &Value<'_>, row: RestOfRow<'_>) {
        self.insert(list, value, row.arrival());
    }

    fn merge(&self, into: &mut List, from: &List) {
        from.items.iter().for_each(|(arrival, value)| self.insert(into, value, *arrival));
    }

    fn weight(list: &List) -> u64 {
        list.items.len() as u64
    }

    fn finish<'a>(&self, list: &'a List) -> Value<'a> {
        array_of(list.items.values().map(Value::borrowed))
    }

    fn heap_bytes(list: &List) -> usize {
        // A tree that is filled in order has half of each node spare.
        list.items.len() * 2 * size_of::<(Arrival, Value)>() + list.text_bytes
    }

    fn save(list: &List, out: &mut Vec<u8>) {
        save_held(Some(&list.items).filter(|items| !items.is_empty()), out, |items, out| {
            put(&items.len(), out);
            for (arrival, value) in items {
                value.write_exact(out);
                put(arrival, out);
            }
        });
    }

    fn load(&self, input: &mut &[u8]) -> Option<List> {
        load_held(input, |input| {
            let mut list = List::default();
            for _ in 0..take::<usize>(input)? {
                self.insert(&mut list, &Value::read(input)?, take(input)?);
            }
            Some(list)
        })
    }
}
