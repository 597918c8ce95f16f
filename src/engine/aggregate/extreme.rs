//! `min`, `max`, `min_by`, `max_by`, `first_value` and `last_value`: one row wins.
//!
//! Missing markers are passed over in a group that has a number. The winner must not depend on the
//! order in which values or panes come.

use std::cmp::Ordering;

use super::function::{Arrival, Function, RestOfRow, load_held, put, save_held, take};
use crate::expr::{Collation, Number, Value};
use crate::plan::AggregateFunction as Call;

const MIXED: u8 = 3;

pub struct Extreme {
    pub call: Call,
    pub collation: Collation,
}

#[derive(Clone, Default)]
pub enum Best {
    #[default]
    None,
    Value(Value<'static>),
    Row(Box<Pick>),
    Mixed(Box<Mixed>),
}

const _: () = assert!(size_of::<Best>() <= 32, "there is one for each call of each group");

#[derive(Clone)]
pub struct Pick {
    value: Value<'static>,
    /// The second argument of `min_by` and `max_by`, else NULL.
    rank: Value<'static>,
    arrival: Arrival,
}

/// A group with text beside its numbers or markers, where one winner would not say enough.
#[derive(Clone)]
pub struct Mixed {
    /// The winner of all but the markers.
    value: Best,
    marker: Best,
    has_number: bool,
}

/// One row's bid. Only a function that picks a row has an arrival, and a value beside the rank.
#[derive(Clone, Copy)]
struct Bid<'a> {
    rank: &'a Value<'a>,
    picked: Option<(&'a Value<'a>, Arrival)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Number,
    Marker,
    Other,
}

impl Class {
    pub fn of(rank: &Value<'_>, collation: &Collation) -> Self {
        match collation {
            Collation::Natural if rank.spelled_number().is_some() => Self::Number,
            Collation::Natural if rank.is_missing_marker() => Self::Marker,
            _ => Self::Other,
        }
    }
}

impl<'a> Bid<'a> {
    fn of(held: &'a Best) -> Option<Self> {
        match held {
            Best::Value(rank) => Some(Self { rank, picked: None }),
            Best::Row(it) => Some(Self { rank: &it.rank, picked: Some((&it.value, it.arrival)) }),
            Best::None | Best::Mixed(_) => None,
        }
    }

    fn held(self) -> Best {
        let rank = self.rank.borrowed().into_owned();
        let Some((value, arrival)) = self.picked else { return Best::Value(rank) };
        Best::Row(Box::new(Pick { value: value.borrowed().into_owned(), rank, arrival }))
    }
}

/// How a value must compare with the one held to replace it.
#[inline(always)]
pub fn winning_order(call: Call) -> Ordering {
    match call {
        Call::Max | Call::MaxBy | Call::LastValue => Ordering::Greater,
        _ => Ordering::Less,
    }
}

impl Extreme {
    fn picks_row(&self) -> bool {
        !matches!(self.call, Call::Min | Call::Max)
    }

    fn class(&self, bid: Bid) -> Class {
        Class::of(bid.rank, &self.collation)
    }

    fn beats(&self, bid: Bid, held: Bid) -> bool {
        match (self.collation.order(bid.rank, held.rank), bid.picked.zip(held.picked)) {
            (Ordering::Equal, Some(((_, new), (_, old)))) => {
                if self.call == Call::LastValue {
                    new > old
                } else {
                    new < old
                }
            }
            (order, _) => order == winning_order(self.call),
        }
    }

    fn keep_winner(&self, held: &mut Best, bid: Bid) {
        if Bid::of(held).is_none_or(|held| self.beats(bid, held)) {
            *held = bid.held();
        }
    }

    /// The case that runs for nearly every event is apart, to be inlined.
    #[inline(always)]
    fn offer_value(&self, held: &mut Best, value: &Value<'_>) {
        match (&mut *held, value, &self.collation) {
            (Best::Value(Value::Number(best)), Value::Number(number), Collation::Natural) => {
                if number.cmp(best) == winning_order(self.call) {
                    *best = *number;
                }
            }
            (Best::None, Value::Number(number), _) => *held = Best::Value(Value::Number(*number)),
            _ => self.offer(held, Bid { rank: value, picked: None }),
        }
    }

    fn offer(&self, held: &mut Best, bid: Bid) {
        let class = self.class(bid);
        match (Bid::of(held).map(|held| self.class(held)), class) {
            (Some(Class::Number), Class::Marker) => {}
            (Some(Class::Marker), Class::Number) => *held = bid.held(),
            (Some(own), _) if own == class => self.keep_winner(held, bid),
            _ if matches!(held, Best::None) => *held = bid.held(),
            _ => self.offer_mixed(held, bid, class == Class::Number),
        }
    }

    fn offer_mixed(&self, held: &mut Best, bid: Bid, has_number: bool) {
        let mut mixed = match std::mem::take(held) {
            Best::Mixed(mixed) => mixed,
            one => {
                let class = Bid::of(&one).map(|held| self.class(held));
                let (value, marker) = match class {
                    Some(Class::Marker) => (Best::None, one),
                    _ => (one, Best::None),
                };
                Box::new(Mixed { value, marker, has_number: class == Some(Class::Number) })
            }
        };
        let is_marker = self.class(bid) == Class::Marker;
        self.keep_winner(if is_marker { &mut mixed.marker } else { &mut mixed.value }, bid);
        mixed.has_number |= has_number;
        *held = Best::Mixed(mixed);
    }

    fn load_single(&self, input: &mut &[u8]) -> Option<Best> {
        load_held(input, |input| {
            let value = Value::read(input)?.into_owned();
            if !self.picks_row() {
                return Some(Best::Value(value));
            }
            let rank = Value::read(input)?.into_owned();
            Some(Best::Row(Box::new(Pick { value, rank, arrival: take(input)? })))
        })
    }
}

impl Function for Extreme {
    type State = Best;

    #[inline(always)]
    fn add(&self, held: &mut Best, last: &Value<'_>, row: RestOfRow<'_>) {
        match self.call {
            Call::Min | Call::Max => self.offer_value(held, last),
            Call::MinBy | Call::MaxBy => {
                let value = row.arguments().next().unwrap_or_default();
                self.offer(held, Bid { rank: last, picked: Some((&value, row.arrival())) });
            }
            _ => self.offer(held, Bid { rank: &Value::Null, picked: Some((last, row.arrival())) }),
        }
    }

    #[inline(always)]
    fn add_in_place(&self, held: &mut Best, number: &Number) -> bool {
        let (Best::Value(Value::Number(best)), Collation::Natural) = (held, &self.collation) else {
            return false;
        };
        let order = number.compare_if_small(best);
        if order == Some(winning_order(self.call)) {
            *best = *number;
        }
        order.is_some()
    }

    fn merge(&self, into: &mut Best, from: &Best) {
        match from {
            Best::Value(value) => self.offer_value(into, value),
            Best::Mixed(mixed) => {
                for bid in [&mixed.value, &mixed.marker].into_iter().filter_map(Bid::of) {
                    self.offer_mixed(into, bid, mixed.has_number);
                }
            }
            _ => Bid::of(from).into_iter().for_each(|bid| self.offer(into, bid)),
        }
    }

    fn finish<'a>(&self, held: &'a Best) -> Value<'a> {
        let bid = match held {
            Best::Mixed(mixed) => {
                let marker = Bid::of(&mixed.marker).filter(|_| !mixed.has_number);
                let better = |one, other| if self.beats(other, one) { other } else { one };
                Bid::of(&mixed.value).into_iter().chain(marker).reduce(better)
            }
            one => Bid::of(one),
        };
        bid.map_or(Value::Null, |bid| bid.picked.map_or(bid.rank, |(value, _)| value).borrowed())
    }

    #[inline(always)]
    fn heap_bytes(held: &Best) -> usize {
        match held {
            Best::None => 0,
            Best::Value(value) => value.heap_bytes(),
            Best::Row(it) => size_of::<Pick>() + it.value.heap_bytes() + it.rank.heap_bytes(),
            Best::Mixed(mixed) => mixed_bytes(mixed),
        }
    }

    fn save(held: &Best, out: &mut Vec<u8>) {
        if let Best::Mixed(mixed) = held {
            out.push(MIXED);
            [&mixed.value, &mixed.marker].into_iter().for_each(|one| Self::save(one, out));
            return put(&mixed.has_number, out);
        }
        save_held(Bid::of(held), out, |Bid { rank, picked }, out| {
            picked.iter().for_each(|(value, _)| value.write_exact(out));
            rank.write_exact(out);
            picked.iter().for_each(|(_, arrival)| put(arrival, out));
        });
    }

    fn load(&self, input: &mut &[u8]) -> Option<Best> {
        let Some(rest) = input.strip_prefix(&[MIXED]) else { return self.load_single(input) };
        *input = rest;
        let (value, marker) = (self.load_single(input)?, self.load_single(input)?);
        Some(Best::Mixed(Box::new(Mixed { value, marker, has_number: take(input)? })))
    }
}

fn mixed_bytes(mixed: &Mixed) -> usize {
    size_of::<Mixed>() + Extreme::heap_bytes(&mixed.value) + Extreme::heap_bytes(&mixed.marker)
}
