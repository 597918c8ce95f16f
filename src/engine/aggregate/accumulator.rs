//! What one call remembers about one group.

use super::Arrival;
use super::distinct::Distinct;
use super::extreme::{Bid, Contest, Mixed, winning_order};
use super::moments::Moments;
use super::ordered::{List, Pick};
use super::sketch::{Cardinality, Quantiles};
use crate::expr::{Collation, Expr, Number, Value};
use crate::plan::{AggregateCall, AggregateFunction as Function};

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
    Mixed(Box<Mixed>),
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
            Self::Extreme(value) => value.heap_bytes(),
            Self::Mixed(it) => size_of::<Mixed>() + it.value.heap_bytes() + it.marker.heap_bytes(),
            Self::Pick(pick) => pick.bytes(),
            Self::List(list) => list.bytes(),
            Self::Distinct(distinct) => distinct.bytes(),
            Self::Cardinality(sketch) => sketch.bytes(),
            Self::Quantiles(sketch) => sketch.bytes(),
        }
    }

    /// The common cases, none of which touches the heap. Returns whether this was one of them.
    #[inline(always)]
    pub(super) fn add_in_place(&mut self, call: &AggregateCall, value: &Value<'_>) -> bool {
        let function = call.function;
        match (&mut *self, value) {
            (Self::Count(count), _) => *count = count.saturating_add(1),
            (Self::Total(_), Value::Number(number)) => self.add_total(*number, 1),
            (Self::Extreme(Value::Number(held)), Value::Number(number)) if is_natural(call) => {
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

    /// Every case that [`Self::add_in_place`] leaves. `key` gives the arguments as one.
    pub(super) fn add<'k>(
        &mut self,
        call: &AggregateCall,
        arguments: &[Value<'_>],
        arrival: Arrival,
        key: impl FnOnce() -> &'k [u8],
    ) {
        let Some(value) = arguments.first() else { return };
        match call.function {
            Function::Min | Function::Max => {
                return contest(call).offer(self, Bid { rank: value, picked: None });
            }
            Function::FirstValue | Function::LastValue | Function::MinBy | Function::MaxBy => {
                let rank = arguments.get(1).unwrap_or(&Value::Null);
                return contest(call).offer(self, Bid { rank, picked: Some((value, arrival)) });
            }
            function if matches!(self, Self::Empty) => *self = Self::start(function),
            _ => {}
        }
        match (self, value) {
            (Self::Moments(moments), Value::Number(number)) => moments.add(number.to_f64()),
            (Self::List(list), _) => list.add(value, arrival),
            (Self::Distinct(distinct), _) => distinct.add(key()),
            (Self::Cardinality(sketch), _) => sketch.add(key()),
            (Self::Quantiles(sketch), Value::Number(number)) => sketch.add(number.to_f64()),
            _ => {}
        }
    }

    /// The form of a function that needs one before its first value.
    fn start(function: Function) -> Self {
        match function {
            Function::StddevPop | Function::StddevSamp | Function::VarPop | Function::VarSamp => {
                Self::Moments(Moments::default())
            }
            Function::ArrayAgg { limit } => Self::List(Box::new(List::new(limit))),
            Function::CountDistinct => Self::Distinct(Box::default()),
            Function::ApproxCountDistinct => {
                Cardinality::new().map_or(Self::Empty, |sketch| Self::Cardinality(Box::new(sketch)))
            }
            Function::ApproxPercentile { .. } => {
                Quantiles::new().map_or(Self::Empty, |sketch| Self::Quantiles(Box::new(sketch)))
            }
            _ => Self::Empty,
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
    pub(super) fn merge(&mut self, call: &AggregateCall, other: &Self) {
        match (&mut *self, other) {
            (Self::Count(count), Self::Count(more)) => *count = count.saturating_add(*more),
            (Self::Total(_), Self::Total(more)) => self.add_total(more.sum, more.count),
            (Self::Empty, _) | (_, Self::Overflowed) => *self = other.clone(),
            (Self::Extreme(Value::Number(_)), Self::Extreme(value @ Value::Number(_)))
                if is_natural(call) =>
            {
                self.add_in_place(call, value);
            }
            (_, Self::Extreme(_) | Self::Pick(_) | Self::Mixed(_)) => {
                contest(call).merge(self, other)
            }
            (Self::Moments(moments), Self::Moments(more)) => moments.merge(more),
            (Self::List(list), Self::List(more)) => list.merge(more),
            (Self::Distinct(distinct), Self::Distinct(more)) => distinct.merge(more),
            (Self::Cardinality(sketch), Self::Cardinality(more)) => sketch.merge(more),
            (Self::Quantiles(sketch), Self::Quantiles(more)) => sketch.merge(more),
            _ => {}
        }
    }

    #[inline]
    pub(super) fn finish(&self, call: &AggregateCall) -> Value<'_> {
        let function = call.function;
        let number = match (self, function) {
            (Self::Extreme(value), _) => return value.borrowed(),
            (Self::Pick(_) | Self::Mixed(_), _) => return contest(call).winner(self),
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

#[inline(always)]
fn is_natural(call: &AggregateCall) -> bool {
    !matches!(call.arguments.last(), Some(Expr::Collate { .. }))
}

fn contest(call: &AggregateCall) -> Contest<'_> {
    let collation = call.arguments.last().map_or(&Collation::Natural, Expr::collation);
    Contest { function: call.function, collation }
}

pub(super) fn owned(value: &Value<'_>) -> Value<'static> {
    value.borrowed().into_owned()
}
