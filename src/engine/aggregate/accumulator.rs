//! What one call remembers about one group.

use std::cmp::Ordering;

use super::Arrival;
use super::distinct::Distinct;
use super::moments::Moments;
use super::ordered::{List, Pick};
use super::sketch::{Cardinality, Quantiles};
use crate::expr::{Number, Value};
use crate::plan::AggregateFunction as Function;

/// Starts `Empty`, and takes the form that its function needs with its first value.
#[derive(Clone, Debug)]
pub enum Accumulator {
    Empty,
    Count(u64),
    Total(Total),
    /// A total that went past the largest double. It stays NULL.
    Overflowed,
    Extreme(Value<'static>),
    Moments(Moments),
    Pick(Box<Pick>),
    List(Box<List>),
    Distinct(Box<Distinct>),
    Cardinality(Box<Cardinality>),
    Quantiles(Box<Quantiles>),
}

/// Packed, so that it fits beside the tag.
#[derive(Clone, Copy, Debug)]
#[repr(C, packed(4))]
pub struct Total {
    pub sum: Number,
    pub count: u64,
}

const _: () = assert!(size_of::<Accumulator>() <= 32, "there is one for each call of each group");

impl Accumulator {
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Empty | Self::Count(_) | Self::Total(_) | Self::Overflowed | Self::Moments(_) => {
                0
            }
            Self::Extreme(value) => held_bytes(value),
            Self::Pick(pick) => pick.bytes(),
            Self::List(list) => list.bytes(),
            Self::Distinct(distinct) => distinct.bytes(),
            Self::Cardinality(sketch) => sketch.bytes(),
            Self::Quantiles(sketch) => sketch.bytes(),
        }
    }

    /// The common cases, none of which touches the heap. Returns whether this was one of them.
    #[inline(always)]
    pub(super) fn add_in_place(&mut self, function: Function, value: &Value<'_>) -> bool {
        match (&mut *self, value) {
            (Self::Count(count), _) => *count = count.saturating_add(1),
            (Self::Total(_), Value::Number(number)) => self.add_total(*number, 1),
            (Self::Extreme(Value::Number(held)), Value::Number(number)) => {
                if number.cmp(held) == winning_order(function) {
                    *held = *number;
                }
            }
            (Self::Empty, _) if function == Function::Count => *self = Self::Count(1),
            (Self::Empty, Value::Number(number)) => match function {
                Function::Sum | Function::Avg => {
                    *self = Self::Total(Total { sum: *number, count: 1 })
                }
                Function::Min | Function::Max => *self = Self::Extreme(Value::Number(*number)),
                _ => return false,
            },
            _ => return false,
        }
        true
    }

    /// Every case that [`Self::add_in_place`] leaves.
    pub(super) fn add(
        &mut self,
        function: Function,
        arguments: &[Value<'_>],
        arrival: Arrival,
        scratch: &mut Vec<u8>,
    ) {
        let Some(value) = arguments.first() else { return };
        let rank = arguments.get(1).unwrap_or(&Value::Null);
        if matches!(self, Self::Empty) {
            *self = Self::start(function, value, rank, arrival);
        }
        match (self, value) {
            (Self::Extreme(held), _) => keep_extreme(function, held, value),
            (Self::Moments(moments), Value::Number(number)) => moments.add(number.to_f64()),
            (Self::Pick(pick), _) => pick.offer(function, value, rank, arrival),
            (Self::List(list), _) => list.add(value, arrival),
            (Self::Distinct(distinct), _) => distinct.add(encode_key(arguments, scratch)),
            (Self::Cardinality(sketch), _) => sketch.add(encode_key(arguments, scratch)),
            (Self::Quantiles(sketch), Value::Number(number)) => sketch.add(number.to_f64()),
            _ => {}
        }
    }

    /// The form for `function`, ready to be given this first value.
    fn start(function: Function, value: &Value<'_>, rank: &Value<'_>, arrival: Arrival) -> Self {
        match function {
            Function::Count | Function::Sum | Function::Avg => Self::Empty,
            Function::Min | Function::Max => Self::Extreme(owned(value)),
            Function::StddevPop | Function::StddevSamp | Function::VarPop | Function::VarSamp => {
                Self::Moments(Moments::default())
            }
            Function::FirstValue | Function::LastValue | Function::MinBy | Function::MaxBy => {
                Self::Pick(Box::new(Pick { value: owned(value), rank: owned(rank), arrival }))
            }
            Function::ArrayAgg { limit } => Self::List(Box::new(List::new(limit))),
            Function::CountDistinct => Self::Distinct(Box::default()),
            Function::ApproxCountDistinct => {
                Cardinality::new().map_or(Self::Empty, |sketch| Self::Cardinality(Box::new(sketch)))
            }
            Function::ApproxPercentile { .. } => {
                Quantiles::new().map_or(Self::Empty, |sketch| Self::Quantiles(Box::new(sketch)))
            }
        }
    }

    #[inline(always)]
    fn add_total(&mut self, more: Number, rows: u64) {
        let Self::Total(total) = self else { return };
        match total.sum.checked_add(more) {
            Some(sum) => *total = Total { sum, count: total.count.saturating_add(rows) },
            None => *self = Self::Overflowed,
        }
    }

    #[inline]
    pub(super) fn merge(&mut self, function: Function, other: &Self) {
        match (&mut *self, other) {
            (Self::Count(count), Self::Count(more)) => *count = count.saturating_add(*more),
            (Self::Total(_), Self::Total(more)) => self.add_total(more.sum, more.count),
            (Self::Empty, _) | (_, Self::Overflowed) => *self = other.clone(),
            (Self::Extreme(held), Self::Extreme(value)) => keep_extreme(function, held, value),
            (Self::Moments(moments), Self::Moments(more)) => moments.merge(more),
            (Self::Pick(pick), Self::Pick(other)) => {
                pick.offer(function, &other.value, &other.rank, other.arrival);
            }
            (Self::List(list), Self::List(more)) => list.merge(more),
            (Self::Distinct(distinct), Self::Distinct(more)) => distinct.merge(more),
            (Self::Cardinality(sketch), Self::Cardinality(more)) => sketch.merge(more),
            (Self::Quantiles(sketch), Self::Quantiles(more)) => sketch.merge(more),
            _ => {}
        }
    }

    #[inline]
    pub(super) fn finish(&self, function: Function) -> Value<'_> {
        let number = match (self, function) {
            (Self::Extreme(value), _) => return value.borrowed(),
            (Self::Pick(pick), _) => return pick.value.borrowed(),
            (Self::List(list), _) => return list.to_json(),
            (Self::Count(count), _) => Some(Number::from(*count)),
            (Self::Total(total), Function::Avg) => total.sum.checked_div(total.count.into()),
            (Self::Total(total), _) => Some(total.sum),
            (Self::Moments(moments), _) => moments.finish(function).and_then(Number::from_f64),
            (Self::Distinct(distinct), _) => Some(Number::from(distinct.count())),
            (Self::Cardinality(sketch), _) => Some(Number::from(sketch.estimate())),
            (Self::Quantiles(sketch), Function::ApproxPercentile { fraction }) => {
                sketch.quantile(fraction).and_then(Number::from_f64)
            }
            (
                Self::Empty,
                Function::Count | Function::CountDistinct | Function::ApproxCountDistinct,
            ) => Some(Number::from(0_u64)),
            (Self::Empty | Self::Overflowed | Self::Quantiles(_), _) => None,
        };
        number.map_or(Value::Null, Value::Number)
    }
}

/// How a value must compare with the one held to replace it.
#[inline]
pub(super) fn winning_order(function: Function) -> Ordering {
    match function {
        Function::Max | Function::MaxBy | Function::LastValue => Ordering::Greater,
        _ => Ordering::Less,
    }
}

fn keep_extreme(function: Function, held: &mut Value<'static>, value: &Value<'_>) {
    if value.sort_cmp(held) == winning_order(function) {
        *held = owned(value);
    }
}

fn encode_key<'a>(values: &[Value<'_>], scratch: &'a mut Vec<u8>) -> &'a [u8] {
    scratch.clear();
    for value in values {
        value.write_key(scratch);
    }
    scratch
}

pub(super) fn owned(value: &Value<'_>) -> Value<'static> {
    value.borrowed().into_owned()
}

#[inline]
pub(super) fn held_bytes(value: &Value<'_>) -> usize {
    match value {
        Value::Text(text) | Value::Json(text) => text.len(),
        _ => 0,
    }
}
