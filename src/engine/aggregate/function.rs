//! What an aggregate function must provide, and the one loop that runs it over many groups.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::engine::chunk::Column;
use crate::engine::keys::CACHED_KEYS;
use crate::engine::ordered::{TableKey, take_number, take_time};
use crate::expr::{Number, Value};
use crate::time::{Instant, Timestamp};
use crate::unchecked::prefetch;

/// The tags that lead a stored state. A function may have more.
pub const EMPTY: u8 = 0;
pub const HELD: u8 = 1;
pub const OUTLYING: u8 = 2;

/// So many groups on, the next one's memory is asked for.
const LOOK_AHEAD: usize = 16;

#[cfg(test)]
thread_local!(static MERGES: std::cell::Cell<u64> = const { std::cell::Cell::new(0) });

/// Of one call's states, on this thread.
#[cfg(test)]
pub fn merges_so_far() -> u64 {
    MERGES.get()
}

pub trait Function: Send + 'static {
    /// What it remembers of one group. The default is that of no rows, and has nothing on the heap.
    type State: Default + Send;

    /// `value` is the call's last argument, and is never NULL.
    fn add(&self, state: &mut Self::State, value: &Value<'_>, row: RestOfRow<'_>);

    /// As [`Self::add`], in the usual case of a number that changes nothing on the heap. `false`
    /// leaves the row to that.
    fn add_in_place(&self, _state: &mut Self::State, _: &Number) -> bool {
        false
    }

    /// Adds the rows of `from`. Windows share panes and sessions join, so every function can.
    fn merge(&self, into: &mut Self::State, from: &Self::State);

    /// As [`Self::merge`], where `into` will take no more rows and lose none, so it needs only the result.
    fn merge_for_result(&self, into: &mut Self::State, from: &Self::State) {
        self.merge(into, from);
    }

    /// What it costs to merge this state into another. If that varies, the order must not matter.
    fn weight(_state: &Self::State) -> u64 {
        0
    }

    fn finish<'a>(&self, state: &'a Self::State) -> Value<'a>;

    /// If it counts different values or lists all: gives `then` the key of each.
    fn each_key(&self, _state: &Self::State, _then: &mut dyn FnMut(&[u8])) {}

    /// If it lists values: adds one by its key. Those sort in the list's order.
    fn add_key(&self, _state: &mut Self::State, _key: &[u8]) {}

    /// If it counts different values: a state that holds none, and gives this count.
    fn counted(_count: u64) -> Self::State {
        Self::State::default()
    }

    /// Notes that its values were taken as they were spelled, if it no longer has them.
    fn inherit(_state: &mut Self::State) {}

    /// Drops what the state holds outside itself.
    fn free(&self, _state: &Self::State) {}

    /// It follows from what is held, not from how that was allocated.
    fn heap_bytes(_state: &Self::State) -> usize {
        0
    }

    fn save(state: &Self::State, out: &mut Vec<u8>);

    /// `None` if the bytes are not a state.
    fn load(&self, input: &mut &[u8]) -> Option<Self::State>;
}

/// A function that can read rows which change. Any other is then run over a bag of its values.
pub trait Retract: Function {
    /// Takes back a row that was added.
    fn retract(&self, state: &mut Self::State, value: &Value<'_>, row: RestOfRow<'_>);

    /// Takes back all rows of `part`.
    fn subtract(&self, state: &mut Self::State, part: &Self::State);
}

/// One of a pool's groups.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct GroupId(pub(super) u32);

/// Rows of one chunk, each with the group that it goes to.
#[derive(Clone, Copy)]
pub struct GroupedRows<'a> {
    pub rows: &'a [(u32, GroupId)],
    pub times: Option<&'a Column>,
    /// How many rows the step had taken before these.
    pub arrivals: u64,
    pub takes_back: bool,
}

impl GroupedRows<'_> {
    /// With no branch, since a call's filter leaves NULL in rows that are hard to foresee.
    fn positions_of_values(&self, column: &Column) -> SmallVec<[u32; 8]> {
        let (mut positions, mut kept) = (SmallVec::from_elem(0, self.rows.len()), 0);
        let places = positions.as_mut_slice();
        for ((row, _), position) in self.rows.iter().zip(0..) {
            places[kept] = position;
            kept += usize::from(!column.is_null(*row as usize));
        }
        positions.truncate(kept);
        positions
    }
}

/// The rest of a row, for the few functions that ask.
#[derive(Clone, Copy)]
pub struct RestOfRow<'a> {
    arguments: &'a [Arc<Column>],
    grouped: &'a GroupedRows<'a>,
    position: usize,
}

impl<'a> RestOfRow<'a> {
    fn number(self) -> usize {
        self.grouped.rows[self.position].0 as usize
    }

    pub fn arguments(self) -> impl Iterator<Item = Value<'a>> + Clone {
        self.arguments.iter().map(move |column| column.get(self.number()))
    }

    pub fn time(self) -> Instant {
        let time = self.grouped.times.and_then(|times| times.instant(self.number()));
        time.unwrap_or(Timestamp::EPOCH.into())
    }

    pub fn arrival(self) -> Arrival {
        let (time, order) =
            (self.time(), self.grouped.arrivals.wrapping_add(self.position as u64 + 1));
        Arrival { time: time.timestamp(), nanos: time.nanos(), order }
    }
}

/// Where a row stands among the others: by event time, then by when it was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "StoredArrival", into = "StoredArrival")]
pub struct Arrival {
    time: Timestamp,
    nanos: u32,
    order: u64,
}

impl Arrival {
    /// Bytes that sort as it does.
    pub fn key(self) -> TableKey {
        TableKey::default().time(self.time).number(self.nanos.into()).number(self.order)
    }

    pub fn take_key(key: &mut &[u8]) -> Option<Self> {
        Some(Self {
            time: take_time(key)?,
            nanos: take_number(key)? as u32,
            order: take_number(key)?,
        })
    }
}

/// The nanoseconds lie above the 64 bits of the order, and so take no room if there are none.
type StoredArrival = (Timestamp, u128);

impl From<StoredArrival> for Arrival {
    fn from((time, rest): StoredArrival) -> Self {
        Self { time, nanos: (rest >> 64) as u32, order: rest as u64 }
    }
}

impl From<Arrival> for StoredArrival {
    fn from(Arrival { time, nanos, order }: Arrival) -> Self {
        (time, u128::from(nanos) << 64 | u128::from(order))
    }
}

/// One call's states for all groups of a pool. A method that can change their heap gives by how much.
pub trait States: Send {
    /// The next two are only for such a call: see [`Added`](super::added::Added).
    fn is_added(&self) -> bool {
        false
    }
    fn lacks(&self, _: GroupId) -> bool {
        false
    }
    fn note_lack(&mut self, _: GroupId) -> isize {
        0
    }
    fn resize(&mut self, groups: usize);
    fn state_bytes(&self) -> usize;
    fn prefetch(&self, groups: &[GroupId]);
    fn update(&mut self, arguments: &[Arc<Column>], grouped: &GroupedRows) -> isize;
    fn merge(&mut self, into: GroupId, from: GroupId) -> isize;
    /// It may leave anything in `from`.
    fn absorb(&mut self, into: GroupId, from: GroupId) -> isize;
    fn add(&mut self, into: GroupId, part: GroupId) -> isize;
    fn subtract(&mut self, from: GroupId, part: GroupId) -> isize;
    fn each_key(&self, group: GroupId, then: &mut dyn FnMut(&[u8]));
    fn add_key(&mut self, group: GroupId, key: &[u8]) -> isize;
    fn set_distinct(&mut self, group: GroupId, count: u64) -> isize;
    fn inherit(&mut self, group: GroupId);
    fn free(&self, groups: &[GroupId]);
    fn clear(&mut self, groups: &[GroupId]) -> isize;
    fn finish(&self, group: GroupId) -> Value<'_>;
    fn finish_into(&self, groups: &[GroupId], column: &mut Column);
    fn save(&self, group: GroupId, out: &mut Vec<u8>);
    /// Into a group with no rows.
    fn load(&mut self, group: GroupId, input: &mut &[u8]) -> Option<isize>;
}

type Retraction<F> = fn(&F, &mut <F as Function>::State, &Value<'_>, RestOfRow<'_>);
type Subtraction<F> = fn(&F, &mut <F as Function>::State, &<F as Function>::State);

struct StatesOf<F: Function> {
    function: F,
    retract: Option<Retraction<F>>,
    subtract: Subtraction<F>,
    states: Vec<F::State>,
}

pub fn adding<F: Function>(function: F) -> Box<dyn States> {
    Box::new(StatesOf { function, retract: None, subtract: |_, _, _| {}, states: Vec::new() })
}

pub fn retracting<F: Retract>(function: F) -> Box<dyn States> {
    Box::new(StatesOf {
        function,
        retract: Some(F::retract),
        subtract: F::subtract,
        states: Vec::new(),
    })
}

impl<F: Function> StatesOf<F> {
    fn change_pair(
        &mut self,
        [into, from]: [GroupId; 2],
        change: impl FnOnce(&F, &mut F::State, &mut F::State),
    ) -> isize {
        #[cfg(test)]
        MERGES.set(MERGES.get() + 1);
        let pair = self.states.get_disjoint_mut([into.0 as usize, from.0 as usize]);
        let Ok([into, from]) = pair else { return 0 };
        let before = F::heap_bytes(into) + F::heap_bytes(from);
        change(&self.function, into, from);
        (F::heap_bytes(into) + F::heap_bytes(from)).cast_signed() - before.cast_signed()
    }

    /// `add_in_place` tells whether it has dealt with the row.
    #[inline(always)]
    fn each<'v>(
        &mut self,
        arguments: &[Arc<Column>],
        (grouped, positions): (&GroupedRows, impl Iterator<Item = usize>),
        value: impl Fn(usize) -> Value<'v>,
        add_in_place: impl Fn(&F, &mut F::State, usize) -> bool,
    ) -> isize {
        let (mut growth, retract) = (0, self.retract.filter(|_| grouped.takes_back));
        let (function, states) = (&self.function, self.states.as_mut_slice());
        let is_large = states.len() > CACHED_KEYS;
        for position in positions {
            let Some(&(row, group)) = grouped.rows.get(position) else { break };
            if is_large && let Some((_, ahead)) = grouped.rows.get(position + LOOK_AHEAD) {
                prefetch(&states[ahead.0 as usize]);
            }
            let state = &mut states[group.0 as usize];
            if retract.is_none() && add_in_place(function, state, row as usize) {
                continue;
            }
            let taken = &value(row as usize);
            if !taken.is_null() {
                let before = F::heap_bytes(state);
                let rest = RestOfRow { arguments, grouped, position };
                match retract {
                    Some(retract) => retract(function, state, &value(row as usize), rest),
                    None => function.add(state, taken, rest),
                }
                growth += F::heap_bytes(state).cast_signed() - before.cast_signed();
            }
        }
        growth
    }
}

impl<F: Function> States for StatesOf<F> {
    fn resize(&mut self, groups: usize) {
        self.states.resize_with(groups, F::State::default);
        if groups == 0 {
            self.states = Vec::new();
        }
    }

    fn state_bytes(&self) -> usize {
        size_of::<F::State>()
    }

    fn prefetch(&self, groups: &[GroupId]) {
        groups.iter().filter_map(|group| self.states.get(group.0 as usize)).for_each(prefetch);
    }

    fn update(&mut self, arguments: &[Arc<Column>], grouped: &GroupedRows) -> isize {
        let all = (grouped, 0..grouped.rows.len());
        // With no argument, as in `count(*)`, every row counts.
        match (arguments.last(), arguments.last().and_then(|last| last.numbers())) {
            (None, _) => self.each(arguments, all, |_| Value::Bool(true), |_, _, _| false),
            (_, Some(numbers)) => self.each(
                arguments,
                all,
                |row| Value::Number(numbers[row]),
                #[inline(always)]
                |function, state, row| function.add_in_place(state, &numbers[row]),
            ),
            (Some(last), None) => {
                let some = grouped.positions_of_values(last);
                let some = (grouped, some.iter().map(|position| *position as usize));
                self.each(arguments, some, |row| last.get(row), |_, _, _| false)
            }
        }
    }

    fn merge(&mut self, into: GroupId, from: GroupId) -> isize {
        self.change_pair([into, from], |function, into, from| function.merge_for_result(into, from))
    }

    fn absorb(&mut self, into: GroupId, from: GroupId) -> isize {
        self.change_pair([into, from], |function, into, from| {
            if F::weight(from) > F::weight(into) {
                std::mem::swap(into, from);
            }
            function.merge(into, from);
        })
    }

    fn add(&mut self, into: GroupId, part: GroupId) -> isize {
        self.change_pair([into, part], |function, into, part| function.merge(into, part))
    }

    fn subtract(&mut self, from: GroupId, part: GroupId) -> isize {
        let subtract = self.subtract;
        self.change_pair([from, part], |function, from, part| subtract(function, from, part))
    }

    fn each_key(&self, group: GroupId, then: &mut dyn FnMut(&[u8])) {
        self.function.each_key(&self.states[group.0 as usize], then);
    }

    fn add_key(&mut self, group: GroupId, key: &[u8]) -> isize {
        let state = &mut self.states[group.0 as usize];
        let before = F::heap_bytes(state);
        self.function.add_key(state, key);
        F::heap_bytes(state).cast_signed() - before.cast_signed()
    }

    fn set_distinct(&mut self, group: GroupId, count: u64) -> isize {
        let state = &mut self.states[group.0 as usize];
        let old = std::mem::replace(state, F::counted(count));
        self.function.free(&old);
        F::heap_bytes(state).cast_signed() - F::heap_bytes(&old).cast_signed()
    }

    fn inherit(&mut self, group: GroupId) {
        F::inherit(&mut self.states[group.0 as usize]);
    }

    fn free(&self, groups: &[GroupId]) {
        groups.iter().for_each(|group| self.function.free(&self.states[group.0 as usize]));
    }

    fn clear(&mut self, groups: &[GroupId]) -> isize {
        let mut take = |group: &GroupId| std::mem::take(&mut self.states[group.0 as usize]);
        -groups.iter().map(|group| F::heap_bytes(&take(group)).cast_signed()).sum::<isize>()
    }

    fn finish(&self, group: GroupId) -> Value<'_> {
        self.function.finish(&self.states[group.0 as usize])
    }

    fn finish_into(&self, groups: &[GroupId], column: &mut Column) {
        for group in groups {
            column.push(&self.function.finish(&self.states[group.0 as usize]));
        }
    }

    fn save(&self, group: GroupId, out: &mut Vec<u8>) {
        F::save(&self.states[group.0 as usize], out);
    }

    fn load(&mut self, group: GroupId, input: &mut &[u8]) -> Option<isize> {
        let state = &mut self.states[group.0 as usize];
        *state = self.function.load(input)?;
        Some(F::heap_bytes(state).cast_signed())
    }
}

pub fn put(value: &impl Serialize, out: &mut Vec<u8>) {
    // Numbers and slices always encode, and a vector takes every write.
    postcard::to_io(value, out).ok();
}

pub fn take<'a, T: Deserialize<'a>>(input: &mut &'a [u8]) -> Option<T> {
    let (value, rest) = postcard::take_from_bytes(input).ok()?;
    *input = rest;
    Some(value)
}

/// Writes the tag of a state that is either empty or held, and then what it holds.
#[inline]
pub fn save_held<T>(held: Option<T>, out: &mut Vec<u8>, save: impl FnOnce(T, &mut Vec<u8>)) {
    out.push(if held.is_some() { HELD } else { EMPTY });
    if let Some(held) = held {
        save(held, out);
    }
}

pub fn load_held<'a, T: Default>(
    input: &mut &'a [u8],
    load: impl FnOnce(&mut &'a [u8]) -> Option<T>,
) -> Option<T> {
    match take(input)? {
        EMPTY => Some(T::default()),
        HELD => load(input),
        _ => None,
    }
}
