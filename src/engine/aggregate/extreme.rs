//! The contest of `min`, `max`, `min_by` and `max_by`, which pass over missing markers in a group
//! that has a number. The result must not depend on the order in which values or panes come.

use std::cmp::Ordering;

use super::Arrival;
use super::accumulator::{Accumulator, owned};
use super::ordered::Pick;
use crate::expr::{Collation, Value};
use crate::plan::AggregateFunction as Function;

/// A group with text beside its numbers or markers, where one winner would not say enough.
#[derive(Clone, Debug)]
pub struct Mixed {
    /// The winner of all but the markers.
    pub value: Accumulator,
    /// The winner of the markers, while there is no number.
    pub marker: Accumulator,
    pub has_number: bool,
}

#[derive(Clone, Copy)]
pub struct Contest<'a> {
    pub function: Function,
    pub collation: &'a Collation,
}

/// One row's bid. Only a function that picks a row has an arrival, and a value beside the rank.
#[derive(Clone, Copy)]
pub struct Bid<'a> {
    pub rank: &'a Value<'a>,
    pub picked: Option<(&'a Value<'a>, Arrival)>,
}

#[derive(Clone, Copy, PartialEq)]
enum Class {
    Number,
    Marker,
    Other,
}

impl<'a> Bid<'a> {
    fn of(held: &'a Accumulator) -> Option<Self> {
        match held {
            Accumulator::Extreme(rank) => Some(Self { rank, picked: None }),
            Accumulator::Pick(pick) => {
                Some(Self { rank: &pick.rank, picked: Some((&pick.value, pick.arrival)) })
            }
            _ => None,
        }
    }

    fn held(self) -> Accumulator {
        let rank = owned(self.rank);
        match self.picked {
            None => Accumulator::Extreme(rank),
            Some((value, arrival)) => {
                Accumulator::Pick(Box::new(Pick { value: owned(value), rank, arrival }))
            }
        }
    }
}

/// How a value must compare with the one held to replace it.
#[inline]
pub fn winning_order(function: Function) -> Ordering {
    match function {
        Function::Max | Function::MaxBy | Function::LastValue => Ordering::Greater,
        _ => Ordering::Less,
    }
}

impl Contest<'_> {
    fn class(self, rank: &Value<'_>) -> Class {
        match self.collation {
            Collation::Natural if rank.spelled_number().is_some() => Class::Number,
            Collation::Natural if rank.is_missing_marker() => Class::Marker,
            _ => Class::Other,
        }
    }

    fn beats(self, bid: Bid, held: Bid) -> bool {
        match (self.collation.order(bid.rank, held.rank), bid.picked.zip(held.picked)) {
            (Ordering::Equal, Some(((_, new), (_, old)))) => {
                if self.function == Function::LastValue { new > old } else { new < old }
            }
            (order, _) => order == winning_order(self.function),
        }
    }

    fn keep_winner(self, held: &mut Accumulator, bid: Bid) {
        if Bid::of(held).is_none_or(|held| self.beats(bid, held)) {
            *held = bid.held();
        }
    }

    pub fn offer(self, held: &mut Accumulator, bid: Bid) {
        let class = self.class(bid.rank);
        match (Bid::of(held).map(|held| self.class(held.rank)), class) {
            (Some(Class::Number), Class::Marker) => {}
            (Some(Class::Marker), Class::Number) => *held = bid.held(),
            (Some(own), _) if own == class => self.keep_winner(held, bid),
            (None, _) if !matches!(held, Accumulator::Mixed(_)) => *held = bid.held(),
            _ => self.offer_mixed(held, bid, class == Class::Number),
        }
    }

    fn offer_mixed(self, held: &mut Accumulator, bid: Bid, has_number: bool) {
        let mut mixed = match std::mem::replace(held, Accumulator::Empty) {
            Accumulator::Mixed(mixed) => mixed,
            one => {
                let class = Bid::of(&one).map(|held| self.class(held.rank));
                let (value, marker) = match class {
                    Some(Class::Marker) => (Accumulator::Empty, one),
                    _ => (one, Accumulator::Empty),
                };
                Box::new(Mixed { value, marker, has_number: class == Some(Class::Number) })
            }
        };
        let is_marker = self.class(bid.rank) == Class::Marker;
        self.keep_winner(if is_marker { &mut mixed.marker } else { &mut mixed.value }, bid);
        mixed.has_number |= has_number;
        *held = Accumulator::Mixed(mixed);
    }

    pub fn merge(self, held: &mut Accumulator, other: &Accumulator) {
        let Accumulator::Mixed(mixed) = other else {
            return Bid::of(other).into_iter().for_each(|bid| self.offer(held, bid));
        };
        for bid in [&mixed.value, &mixed.marker].into_iter().filter_map(Bid::of) {
            self.offer_mixed(held, bid, mixed.has_number);
        }
    }

    pub fn winner(self, held: &Accumulator) -> Value<'_> {
        let bid = match held {
            Accumulator::Mixed(mixed) => {
                let marker = Bid::of(&mixed.marker).filter(|_| !mixed.has_number);
                let better = |one, other| if self.beats(other, one) { other } else { one };
                Bid::of(&mixed.value).into_iter().chain(marker).reduce(better)
            }
            one => Bid::of(one),
        };
        bid.map_or(Value::Null, |bid| bid.picked.map_or(bid.rank, |(value, _)| value).borrowed())
    }
}
