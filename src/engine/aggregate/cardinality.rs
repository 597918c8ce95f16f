//! `approx_count_distinct`, by HyperLogLog. `docs/aggregates.md` states its error.
//!
//! A value is hashed by its identity, so `"42"` as `42`. An *inherited* sketch has hashed values as
//! they were spelled, and does not say which spellings those were. So it goes on as two sketches,
//! which each get one spelling of every later value. A repeat grows only the one that guessed wrong.

use std::hash::{Hash, Hasher};

use datasketches::hll::{HllSketch, HllType, HllUnion};

use super::distinct::Identities;
use super::function::{Function, RestOfRow, load_held, put, save_held, take};
use super::sketch::{put_checked, take_checked};
use crate::expr::Value;

/// 4,096 registers of a byte each: a standard error of 1.04 / 64.
const REGISTER_BITS: u8 = 12;
/// Up to here a sketch lists its hashes, and its estimate is nearly exact.
const LISTED: u64 = 384;
/// Beyond that, chance seldom sets two estimates of one count further apart than one part in this.
const NOISE: u64 = 16;

pub struct Cardinality {
    pub identities: Identities,
    /// Whether any group may yet be merged with an inherited one, and so needs both sketches.
    pub may_join_inherited: bool,
}

#[derive(Clone)]
pub struct Sketches {
    by_identity: HllUnion,
    /// Of numbers as text, and of times as they were spelled. `None` while it equals the first.
    by_text: Option<Box<HllUnion>>,
    is_inherited: bool,
    /// Whether a value came in the spelling of `by_text`.
    has_met_text: bool,
}

/// Hashes as its bytes alone. A slice would add its length, in the machine's own width.
pub struct Hashed<'a>(pub &'a [u8]);

impl Hash for Hashed<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write(self.0);
    }
}

impl Sketches {
    fn of(by_identity: HllUnion) -> Box<Self> {
        Box::new(Self { by_identity, by_text: None, is_inherited: false, has_met_text: false })
    }

    fn by_text(&mut self) -> &mut HllUnion {
        self.by_text.get_or_insert_with(|| Box::new(self.by_identity.clone()))
    }

    /// Call before `by_identity` gets the value.
    #[cold]
    fn add_text(&mut self, value: &Value<'_>, identity: &[u8]) {
        let mut key = Vec::new();
        value.write_key(&mut key);
        if key != identity {
            self.has_met_text = true;
        } else if matches!(value, Value::Number(_)) {
            key.clear();
            Value::Text(value.to_json().into()).write_key(&mut key);
        }
        if key != identity || self.by_text.is_some() {
            self.by_text().update_value(Hashed(&key));
        }
    }

    fn estimate(&self) -> u64 {
        // The library's default estimator is a little closer, but depends on the order of values.
        let estimate = |sketch: &HllUnion| sketch.composite_estimate().round() as u64;
        let by_identity = estimate(&self.by_identity);
        let Some(by_text) = self.by_text.as_deref().filter(|_| self.is_inherited).map(estimate)
        else {
            return by_identity;
        };
        // Always taking the lower would be biased. Producers seldom change how they spell a field.
        let (likely, other) =
            if self.has_met_text { (by_text, by_identity) } else { (by_identity, by_text) };
        let noise = if other <= LISTED { 0 } else { likely / NOISE };
        if other < likely - noise { other } else { likely }
    }
}

pub fn save_sketch(sketch: &HllUnion, out: &mut Vec<u8>) {
    put_checked(&sketch.serialize(HllType::Hll8), out);
}

fn load_sketch(input: &mut &[u8]) -> Option<HllUnion> {
    let mut sketch = HllUnion::new(REGISTER_BITS).ok()?;
    sketch.update(&HllSketch::deserialize(take_checked(input)?).ok()?);
    Some(sketch)
}

/// Leads a state that is more than one sketch. The flags and the second follow, and then the first.
const TWOFOLD: u8 = 3;

impl Function for Cardinality {
    type State = Option<Box<Sketches>>;

    fn add(&self, state: &mut Self::State, value: &Value<'_>, row: RestOfRow<'_>) {
        if state.is_none() {
            *state = HllUnion::new(REGISTER_BITS).ok().map(Sketches::of);
        }
        let Some(sketches) = state else { return };
        self.identities.with(row.arguments(), |identity| {
            if sketches.is_inherited || self.may_join_inherited {
                sketches.add_text(value, identity);
            }
            sketches.by_identity.update_value(Hashed(identity));
        });
    }

    fn merge(&self, into: &mut Self::State, from: &Self::State) {
        let (Some(own), Some(other)) = (into.as_mut(), from) else {
            return *into = into.take().or_else(|| from.clone());
        };
        if own.by_text.is_some() || other.by_text.is_some() {
            let by_text = other.by_text.as_deref().unwrap_or(&other.by_identity);
            own.by_text().update(&by_text.to_sketch(HllType::Hll8));
        }
        own.by_identity.update(&other.by_identity.to_sketch(HllType::Hll8));
        own.is_inherited |= other.is_inherited;
        own.has_met_text |= other.has_met_text;
    }

    fn inherit(state: &mut Self::State) {
        state.iter_mut().for_each(|sketches| sketches.is_inherited = true);
    }

    fn finish<'a>(&self, state: &'a Self::State) -> Value<'a> {
        Value::Number(state.as_deref().map_or(0, Sketches::estimate).into())
    }

    fn heap_bytes(state: &Self::State) -> usize {
        state.as_ref().map_or(0, |it| {
            let second = it.by_text.as_ref().map(|it| size_of::<HllUnion>() + it.estimated_size());
            size_of::<Sketches>() + it.by_identity.estimated_size() + second.unwrap_or(0)
        })
    }

    fn save(state: &Self::State, out: &mut Vec<u8>) {
        if let Some(it) = state.as_ref().filter(|it| it.is_inherited || it.by_text.is_some()) {
            put(&(TWOFOLD, it.is_inherited, it.has_met_text), out);
            save_held(it.by_text.as_deref(), out, save_sketch);
        }
        save_held(state.as_ref().map(|it| &it.by_identity), out, save_sketch);
    }

    fn load(&self, input: &mut &[u8]) -> Option<Self::State> {
        let load = |input: &mut &[u8]| load_held(input, |input| load_sketch(input).map(Some));
        let Some(rest) = input.strip_prefix(&[TWOFOLD]) else {
            return Some(load(input)?.map(Sketches::of));
        };
        *input = rest;
        let (is_inherited, has_met_text) = take(input)?;
        let (by_text, by_identity) = (load(input)?.map(Box::new), load(input)??);
        Some(Some(Box::new(Sketches { by_identity, by_text, is_inherited, has_met_text })))
    }
}
