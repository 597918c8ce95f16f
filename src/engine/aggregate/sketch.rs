//! The approximate aggregates. Both sketches start small, use no randomness, and give a result that
//! depends only on the values, not on their order or on how they were merged.
//!
//! `docs/aggregates.md` states the errors that follow from the constants here.

use std::hash::{Hash, Hasher};

use datasketches::hll::{HllSketch, HllType, HllUnion};
use datasketches::uddsketch::UddSketch;

use crate::expr::{Number, Rounding};

/// 4,096 registers of a byte each: a standard error of 1.04 / 64.
const REGISTER_BITS: u8 = 12;
const RELATIVE_ERROR: f64 = 0.01;
/// Enough for values of one sign that span 17 powers of ten.
const MAX_BUCKETS: u32 = 2048;
/// A bucket, its slot in the sketch's index, and spare room in both.
const BYTES_PER_BUCKET: usize = 40;

/// HyperLogLog, for `approx_count_distinct`.
#[derive(Clone, Debug)]
pub struct Cardinality(HllUnion);

/// Hashes as its bytes alone. A slice would add its length, in the machine's own width.
struct Key<'a>(&'a [u8]);

impl Hash for Key<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write(self.0);
    }
}

impl Cardinality {
    pub fn new() -> Option<Self> {
        HllUnion::new(REGISTER_BITS).ok().map(Self)
    }

    pub fn add(&mut self, key: &[u8]) {
        self.0.update_value(Key(key));
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.update(&other.0.to_sketch(HllType::Hll8));
    }

    /// The library's default estimator is a little closer, but depends on the order of values.
    pub fn estimate(&self) -> u64 {
        self.0.composite_estimate().round() as u64
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.0.estimated_size()
    }

    pub fn encode(&self) -> Vec<u8> {
        self.0.serialize(HllType::Hll8)
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut sketch = Self::new()?;
        sketch.0.update(&HllSketch::deserialize(bytes).ok()?);
        Some(sketch)
    }
}

/// UDDSketch, for `approx_percentile`.
#[derive(Clone, Debug)]
pub struct Quantiles(UddSketch);

impl Quantiles {
    pub fn new() -> Option<Self> {
        UddSketch::new(MAX_BUCKETS, RELATIVE_ERROR).ok().map(Self)
    }

    pub fn add(&mut self, value: f64) {
        if self.0.total_weight() < u64::MAX {
            self.0.update(value);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        // All have the same settings, so this fails only past 2^64 values, and then changes nothing.
        self.0.merge(&other.0).ok();
    }

    /// The value at the nearest rank, ⌈`fraction` × n⌉.
    pub fn quantile(&self, fraction: f64) -> Option<f64> {
        let count = self.0.total_weight();
        // In decimal, since as doubles 0.07 × 100 is above 7.
        let (units, scale) = Number::from_f64(fraction)?.decimal().unwrap_or((0, 0));
        let rank = Number::from_decimal(units, scale)?.checked_mul(count.into())?;
        let (rank, count) = (rank.round(0, Rounding::Ceiling)?.to_f64(), count as f64);
        // The sketch takes the position ⌊share × (n − 1)⌋, counted from 0.
        let share = ((rank - 0.5) / (count - 1.0)).clamp(0.0, 1.0);
        self.0.quantile(share).ok().flatten()
    }

    pub fn bytes(&self) -> usize {
        size_of::<Self>() + self.0.num_retained() * BYTES_PER_BUCKET
    }

    pub fn encode(&self) -> Vec<u8> {
        self.0.serialize()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut sketch = Self::new()?;
        sketch.0.merge(&UddSketch::deserialize(bytes).ok()?).ok()?;
        Some(sketch)
    }
}
