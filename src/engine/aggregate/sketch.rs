//! `approx_percentile`, and what both sketches share. They start small, use no randomness, and give
//! a result that depends only on the values, not on their order or on how they were merged.
//!
//! `docs/aggregates.md` states the errors that follow from the constants here.

use datasketches::uddsketch::UddSketch;

use super::function::{Function, RestOfRow, load_held, put, save_held, take};
use crate::expr::{Number, Rounding, Value};

const RELATIVE_ERROR: f64 = 0.01;
/// Enough for values of one sign that span 17 powers of ten.
const MAX_BUCKETS: u32 = 2048;
/// A bucket, its slot in the sketch's index, and spare room in both.
const BYTES_PER_BUCKET: usize = 40;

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
pub fn put_checked(bytes: &[u8], out: &mut Vec<u8>) {
    put(&(crc32fast::hash(bytes), bytes.len()), out);
    out.extend_from_slice(bytes);
}

pub fn take_checked<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (checksum, bytes): (u32, &[u8]) = take(input)?;
    (crc32fast::hash(bytes) == checksum).then_some(bytes)
}
