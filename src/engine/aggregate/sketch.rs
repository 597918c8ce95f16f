//! The approximate aggregates. Both sketches start small, use no randomness, and give a result that
//! depends only on the values, not on their order or on how they were merged.
//!
//! `docs/aggregates.md` states the errors that follow from the constants here.

use std::hash::{Hash, Hasher};

use datasketches::hll::{HllSketch, HllType, HllUnion};
use datasketches::uddsketch::UddSketch;

use super::distinct::Identities;
use super::function::{Function, RestOfRow, load_held, put, save_held, take};
use crate::expr::{Number, Rounding, Value};

/// 4,096 registers of a byte each: a standard error of 1.04 / 64.
const REGISTER_BITS: u8 = 12;
const RELATIVE_ERROR: f64 = 0.01;
/// Enough for values of one sign that span 17 powers of ten.
const MAX_BUCKETS: u32 = 2048;
/// A bucket, its slot in the sketch's index, and spare room in both.
const BYTES_PER_BUCKET: usize = 40;

/// HyperLogLog, for `approx_count_distinct`. With no identities it hashes values as they are spelled.
pub struct Cardinality(pub Option<Identities>);

/// Hashes as its bytes alone. A slice would add its length, in the machine's own width.
struct Hashed<'a>(&'a [u8]);

impl Hash for Hashed<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write(self.0);
    }
}

fn registers(state: &mut Option<Box<HllUnion>>) -> Option<&mut HllUnion> {
    if state.is_none() {
        *state = HllUnion::new(REGISTER_BITS).ok().map(Box::new);
    }
    state.as_deref_mut()
}

impl Function for Cardinality {
    type State = Option<Box<HllUnion>>;

    fn add(&self, state: &mut Self::State, value: &Value<'_>, row: RestOfRow<'_>) {
        let Some(sketch) = registers(state) else { return };
        match &self.0 {
            Some(keys) => keys.with(row.arguments(), |key| sketch.update_value(Hashed(key))),
            None => {
                let mut key = Vec::new();
                value.write_key(&mut key);
                sketch.update_value(Hashed(&key));
            }
        }
    }

    fn merge(&self, into: &mut Self::State, from: &Self::State) {
        match (into, from) {
            (Some(into), Some(from)) => into.update(&from.to_sketch(HllType::Hll8)),
            (into @ None, _) => into.clone_from(from),
            (_, None) => {}
        }
    }

    /// The library's default estimator is a little closer, but depends on the order of values.
    fn finish<'a>(&self, state: &'a Self::State) -> Value<'a> {
        Value::Number(state.as_ref().map_or(0, |it| it.composite_estimate().round() as u64).into())
    }

    fn heap_bytes(state: &Self::State) -> usize {
        state.as_ref().map_or(0, |sketch| size_of::<HllUnion>() + sketch.estimated_size())
    }

    fn save(state: &Self::State, out: &mut Vec<u8>) {
        save_held(state.as_ref(), out, |it, out| put_checked(&it.serialize(HllType::Hll8), out));
    }

    fn load(&self, input: &mut &[u8]) -> Option<Self::State> {
        load_held(input, |input| {
            let mut state = None;
            registers(&mut state)?.update(&HllSketch::deserialize(take_checked(input)?).ok()?);
            Some(state)
        })
    }
}

/// UDDSketch, for `approx_percentile`.
pub struct Percentile {
    pub fraction: f64,
}

/// ⌈`fraction` × `count`⌉, worked out in decimal since as doubles 0.07 × 100 is above 7.
pub fn nearest_rank(fraction: f64, count: u64) -> Option<f64> {
    let rank = Number::from_f64(fraction)?.canonical().checked_mul(count.into())?;
    rank.round(0, Rounding::Ceiling).map(Number::to_f64)
}

fn buckets(state: &mut Option<Box<UddSketch>>) -> Option<&mut UddSketch> {
    if state.is_none() {
        *state = UddSketch::new(MAX_BUCKETS, RELATIVE_ERROR).ok().map(Box::new);
    }
    state.as_deref_mut()
}

impl Function for Percentile {
    type State = Option<Box<UddSketch>>;

    fn add(&self, state: &mut Self::State, value: &Value<'_>, _: RestOfRow<'_>) {
        if let (Some(sketch), Value::Number(number)) = (buckets(state), value)
            && sketch.total_weight() < u64::MAX
        {
            sketch.update(number.to_f64());
        }
    }

    fn merge(&self, into: &mut Self::State, from: &Self::State) {
        // All have the same settings, so this fails only past 2^64 values, and then changes nothing.
        from.as_ref().and_then(|from| buckets(into)?.merge(from).ok());
    }

    fn finish<'a>(&self, state: &'a Self::State) -> Value<'a> {
        let value = state.as_ref().and_then(|sketch| {
            let (count, rank) =
                (sketch.total_weight(), nearest_rank(self.fraction, sketch.total_weight())?);
            // The sketch takes the position ⌊share × (n − 1)⌋, counted from 0.
            let share = ((rank - 0.5) / (count as f64 - 1.0)).clamp(0.0, 1.0);
            Number::from_f64(sketch.quantile(share).ok()??)
        });
        value.map_or(Value::Null, Value::Number)
    }

    fn heap_bytes(state: &Self::State) -> usize {
        state.as_ref().map_or(0, |it| size_of::<UddSketch>() + it.num_retained() * BYTES_PER_BUCKET)
    }

    fn save(state: &Self::State, out: &mut Vec<u8>) {
        save_held(state.as_ref(), out, |sketch, out| put_checked(&sketch.serialize(), out));
    }

    fn load(&self, input: &mut &[u8]) -> Option<Self::State> {
        load_held(input, |input| {
            let mut state = None;
            buckets(&mut state)?.merge(&UddSketch::deserialize(take_checked(input)?).ok()?).ok()?;
            Some(state)
        })
    }
}

/// A sketch's decoder trusts some of the totals that it reads, so damage must not reach it.
fn put_checked(bytes: &[u8], out: &mut Vec<u8>) {
    put(&(crc32fast::hash(bytes), bytes.len()), out);
    out.extend_from_slice(bytes);
}

fn take_checked<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (checksum, bytes): (u32, &[u8]) = take(input)?;
    (crc32fast::hash(bytes) == checksum).then_some(bytes)
}
