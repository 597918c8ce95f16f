//! For rows that change, the functions that cannot take a value back hold all their values in order.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::distinct::Identities;
use super::extreme::{Class, winning_order};
use super::function::{Function, RestOfRow, Retract, put, take};
use super::list::array_of;
use super::moments::{Moments, Spread};
use super::sketch::nearest_rank;
use crate::expr::{Collation, Value};
use crate::plan::AggregateFunction as Call;

pub struct OverBag {
    pub call: Call,
    pub collation: Collation,
    pub identities: Identities,
}

#[derive(Clone)]
struct Item {
    rank: Value<'static>,
    /// Event time in nanoseconds, turned round where the earliest must come last.
    time: i128,
    /// The encoded value that is returned, or a distinct count's key.
    value: Box<[u8]>,
}

impl Ord for Item {
    fn cmp(&self, other: &Self) -> Ordering {
        let rest = || (self.time, &self.value).cmp(&(other.time, &other.value));
        self.rank.sort_cmp(&other.rank).then_with(rest)
    }
}

impl PartialOrd for Item {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Item {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Item {}

impl Item {
    fn value(&self) -> Value<'_> {
        Value::read(&mut &*self.value).unwrap_or_default()
    }

    fn bytes(&self) -> usize {
        2 * size_of::<(Self, u64)>() + self.rank.heap_bytes() + self.value.len()
    }
}

/// How often each item is in it.
#[derive(Clone, Default)]
pub struct Bag {
    items: BTreeMap<Item, u64>,
    /// Those whose rank is a missing marker, which count only while no rank is a number.
    markers: BTreeMap<Item, u64>,
    numbers: u64,
    bytes: usize,
}

impl OverBag {
    fn item(&self, last: &Value<'_>, row: RestOfRow<'_>) -> Option<Item> {
        let (mut value, time) = (Vec::new(), row.time().epoch_nanos());
        let rank = || self.collation.read(last.borrowed()).into_owned();
        if matches!(self.call, Call::CountDistinct | Call::ApproxCountDistinct) {
            self.identities.with(row.arguments(), |key| value.extend_from_slice(key));
        } else {
            row.arguments().next()?.write_exact(&mut value);
        }
        let (rank, time) = match self.call {
            Call::CountDistinct | Call::ApproxCountDistinct => (Value::Null, 0),
            Call::FirstValue | Call::LastValue | Call::ArrayAgg { .. } => (Value::Null, time),
            Call::MinBy => (rank(), time),
            Call::MaxBy => (rank(), -time),
            _ => (rank(), 0),
        };
        (!value.is_empty()).then(|| Item { rank, time, value: value.into() })
    }

    fn change(&self, bag: &mut Bag, item: Item, by: i64) {
        let (class, bytes) = (Class::of(&item.rank, &self.collation), item.bytes());
        let items = if class == Class::Marker { &mut bag.markers } else { &mut bag.items };
        match items.entry(item) {
            Entry::Vacant(_) if by <= 0 => return,
            Entry::Vacant(entry) => {
                entry.insert(by.unsigned_abs());
                bag.bytes += bytes;
            }
            Entry::Occupied(mut entry) => {
                *entry.get_mut() = entry.get().saturating_add_signed(by);
                if *entry.get() == 0 {
                    bag.bytes -= entry.remove_entry().0.bytes();
                }
            }
        }
        if class == Class::Number {
            bag.numbers = bag.numbers.saturating_add_signed(by);
        }
    }

    fn winner<'a>(&self, bag: &'a Bag) -> Option<Value<'a>> {
        let maps = [&bag.items].into_iter().chain((bag.numbers == 0).then_some(&bag.markers));
        let item = match winning_order(self.call) {
            Ordering::Greater => maps.filter_map(|items| items.keys().next_back()).max(),
            _ => maps.filter_map(|items| items.keys().next()).min(),
        };
        item.map(Item::value)
    }
}

impl Bag {
    fn all(&self) -> impl Iterator<Item = (&Item, u64)> {
        self.items.iter().chain(&self.markers).map(|(item, count)| (item, *count))
    }

    fn percentile(&self, fraction: f64) -> Option<Value<'_>> {
        let (rank, mut seen) = (nearest_rank(fraction, self.numbers)?, 0.0);
        let mut reaches = |count: u64| {
            seen += count as f64;
            seen >= rank
        };
        self.all().find(|(_, count)| reaches(*count)).map(|(item, _)| item.value())
    }

    fn spread(&self, spread: Spread) -> Value<'static> {
        let mut moments = Moments::default();
        for (item, count) in self.all() {
            if let Value::Number(number) = item.rank {
                spread.merge(&mut moments, &Moments::of(number.to_f64(), count));
            }
        }
        spread.finish(&moments).into_owned()
    }
}

impl Function for OverBag {
    type State = Bag;

    fn add(&self, bag: &mut Bag, value: &Value<'_>, row: RestOfRow<'_>) {
        self.item(value, row).into_iter().for_each(|item| self.change(bag, item, 1));
    }

    fn merge(&self, into: &mut Bag, from: &Bag) {
        from.all().for_each(|(item, count)| self.change(into, item.clone(), count.cast_signed()));
    }

    fn finish<'a>(&self, bag: &'a Bag) -> Value<'a> {
        match self.call {
            Call::CountDistinct | Call::ApproxCountDistinct => (bag.items.len() as i64).into(),
            Call::ApproxPercentile { fraction } => bag.percentile(fraction).unwrap_or_default(),
            Call::StddevPop | Call::StddevSamp | Call::VarPop | Call::VarSamp => {
                bag.spread(Spread(self.call))
            }
            Call::ArrayAgg { limit } => {
                let all = bag.all().flat_map(|(item, count)| (0..count).map(|_| item.value()));
                array_of(all.take(limit.map_or(usize::MAX, |limit| limit as usize)))
            }
            _ => self.winner(bag).unwrap_or_default(),
        }
    }

    fn heap_bytes(bag: &Bag) -> usize {
        bag.bytes
    }

    fn save(bag: &Bag, out: &mut Vec<u8>) {
        put(&bag.all().count(), out);
        for (Item { rank, time, value }, count) in bag.all() {
            rank.write_exact(out);
            put(&(time, &**value, count as u32), out);
        }
    }

    fn load(&self, input: &mut &[u8]) -> Option<Bag> {
        let mut bag = Bag::default();
        for _ in 0..take::<usize>(input)? {
            let rank = Value::read(input)?.into_owned();
            let (time, value, count): (_, &[u8], u32) = take(input)?;
            self.change(&mut bag, Item { rank, time, value: value.into() }, count.into());
        }
        Some(bag)
    }
}

impl Retract for OverBag {
    fn retract(&self, bag: &mut Bag, value: &Value<'_>, row: RestOfRow<'_>) {
        self.item(value, row).into_iter().for_each(|item| self.change(bag, item, -1));
    }
}
