//! An accumulator in a checkpoint: one tag, then what its function holds.

use serde::{Deserialize, Serialize};

use super::accumulator::{Accumulator, Total};
use super::distinct::Distinct;
use super::extreme::Mixed;
use super::ordered::{List, Pick};
use super::sketch::{Cardinality, Quantiles};
use crate::engine::keying::{decode_values, write_identity};
use crate::expr::{Value, write_unsigned};
use crate::plan::{AggregateCall, AggregateFunction as Function};

const EMPTY: u8 = 0;
const HELD: u8 = 1;
const OVERFLOWED: u8 = 2;
const MIXED: u8 = 3;

#[inline(always)]
pub fn save(accumulator: &Accumulator, output: &mut Vec<u8>) {
    output.push(match accumulator {
        Accumulator::Empty => EMPTY,
        Accumulator::Overflowed => OVERFLOWED,
        Accumulator::Mixed(_) => MIXED,
        _ => HELD,
    });
    match accumulator {
        Accumulator::Empty | Accumulator::Overflowed => {}
        Accumulator::Count(count) => write_unsigned((*count).into(), output),
        Accumulator::Total(total) => {
            total.sum.write_exact(output);
            write_unsigned(total.count.into(), output);
        }
        Accumulator::Extreme(Value::Number(number)) => number.write_exact(output),
        Accumulator::Extreme(value) => value.write_exact(output),
        Accumulator::Moments(moments) => put(moments, output),
        Accumulator::Pick(pick) => {
            pick.value.write_exact(output);
            pick.rank.write_exact(output);
            put(&pick.arrival, output);
        }
        Accumulator::Mixed(mixed) => save_mixed(mixed, output),
        Accumulator::List(list) => {
            put(&list.items().len(), output);
            for (arrival, value) in list.items() {
                value.write_exact(output);
                put(arrival, output);
            }
        }
        Accumulator::Distinct(distinct) => put(&distinct.sorted_keys(), output),
        Accumulator::Cardinality(sketch) => put_checked(&sketch.encode(), output),
        Accumulator::Quantiles(sketch) => put_checked(&sketch.encode(), output),
    }
}

fn save_mixed(mixed: &Mixed, output: &mut Vec<u8>) {
    save(&mixed.value, output);
    save(&mixed.marker, output);
    put(&mixed.has_number, output);
}

pub fn load(call: &AggregateCall, input: &mut &[u8]) -> Option<Accumulator> {
    let Some(rest) = input.strip_prefix(&[MIXED]) else { return load_single(call, input) };
    *input = rest;
    let (value, marker) = (load_single(call, input)?, load_single(call, input)?);
    Some(Accumulator::Mixed(Box::new(Mixed { value, marker, has_number: take(input)? })))
}

fn load_single(call: &AggregateCall, input: &mut &[u8]) -> Option<Accumulator> {
    match take(input)? {
        EMPTY => Some(Accumulator::Empty),
        HELD => load_held(call, input),
        OVERFLOWED => Some(Accumulator::Overflowed),
        _ => None,
    }
}

fn load_held(call: &AggregateCall, input: &mut &[u8]) -> Option<Accumulator> {
    Some(match call.function {
        Function::Count => Accumulator::Count(take(input)?),
        Function::Sum | Function::Avg => {
            let Value::Number(sum) = Value::read(input)? else { return None };
            Accumulator::Total(Total { sum, count: take(input)? })
        }
        Function::Min | Function::Max => Accumulator::Extreme(Value::read(input)?.into_owned()),
        Function::StddevPop | Function::StddevSamp | Function::VarPop | Function::VarSamp => {
            Accumulator::Moments(take(input)?)
        }
        Function::FirstValue | Function::LastValue | Function::MinBy | Function::MaxBy => {
            let value = Value::read(input)?.into_owned();
            let rank = Value::read(input)?.into_owned();
            Accumulator::Pick(Box::new(Pick { value, rank, arrival: take(input)? }))
        }
        Function::ArrayAgg { limit } => {
            let mut list = List::new(limit);
            for _ in 0..take::<usize>(input)? {
                list.add(&Value::read(input)?, take(input)?);
            }
            Accumulator::List(Box::new(list))
        }
        Function::CountDistinct => {
            let (mut distinct, mut key) = (Distinct::default(), Vec::new());
            for _ in 0..take::<usize>(input)? {
                key.clear();
                write_identity(&call.arguments, decode_values(take(input)?), &mut key);
                distinct.add(&key);
            }
            Accumulator::Distinct(Box::new(distinct))
        }
        Function::ApproxCountDistinct => {
            Accumulator::Cardinality(Box::new(Cardinality::decode(take_checked(input)?)?))
        }
        Function::ApproxPercentile { .. } => {
            Accumulator::Quantiles(Box::new(Quantiles::decode(take_checked(input)?)?))
        }
    })
}

fn put(value: &impl Serialize, output: &mut Vec<u8>) {
    // Numbers and slices always encode, and a vector takes every write.
    postcard::to_io(value, output).ok();
}

fn take<'a, T: Deserialize<'a>>(input: &mut &'a [u8]) -> Option<T> {
    let (value, rest) = postcard::take_from_bytes(input).ok()?;
    *input = rest;
    Some(value)
}

/// A sketch's decoder trusts some of the totals that it reads, so damage must not reach it.
fn put_checked(bytes: &[u8], output: &mut Vec<u8>) {
    put(&(crc32fast::hash(bytes), bytes.len()), output);
    output.extend_from_slice(bytes);
}

fn take_checked<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (checksum, bytes): (u32, &[u8]) = take(input)?;
    (crc32fast::hash(bytes) == checksum).then_some(bytes)
}
