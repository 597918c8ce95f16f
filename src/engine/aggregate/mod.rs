//! The aggregate functions, and the pool in which a step's groups keep their states.

mod added;
mod arguments;
mod bag;
mod cardinality;
mod covariance;
mod distinct;
mod exact_sum;
mod extreme;
mod firsts;
mod function;
mod list;
mod moments;
mod multiset;
mod outlying;
mod percentile;
mod recent;
mod script;
mod shape;
mod sketch;
mod tally;
#[cfg(test)]
mod tests;
mod totals;

use std::ops::Range;
use std::sync::Arc;

use self::added::Added;
pub use self::arguments::{evaluate_arguments, width as argument_count};
use self::distinct::Identities;
#[cfg(test)]
pub use self::function::merges_so_far;
pub use self::function::{GroupId, GroupedRows};
use self::function::{Retract, States, adding, retracting};
use self::outlying::{Outlying, Shared};
use self::shape::Shape;
use self::tally::{OfDistinct, Tally};
use super::StateSize;
use super::chunk::Column;
use super::codec::{Reader, Unreadable, Writer, require};
use super::state::{Loader, OwnSaver};
use crate::expr::{Collation, Expr, Value, write_unsigned};
use crate::paged::{Claim, Space};
use crate::plan::{AggregateCall, AggregateFunction as Call};

/// The pool grows by this many groups at a time, at most.
const GROWTH: usize = 1024;

/// How a step's calls take their rows.
#[derive(Clone, Copy, Default)]
pub struct Intake {
    pub may_retract: bool,
    /// Whether a new group may be merged with one from [`Groups::inherit`].
    pub may_join_inherited: bool,
}

fn states_for(call: &AggregateCall, intake: Intake, outlying: Shared) -> Box<dyn States> {
    use Call::{Corr, CovarPop, CovarSamp, StddevPop, StddevSamp, VarPop, VarSamp};
    let AggregateCall { function, is_distinct, .. } = *call;
    let collation = call.arguments.last().map_or(&Collation::Natural, Expr::collation).clone();
    let (identities, may_retract) = (Identities::new(call.values()), intake.may_retract);
    let (is_mean, shape) = (function == Call::Avg, Shape::of(call));
    let exactly = (is_distinct || may_retract).then_some((is_distinct, Arc::clone(&outlying)));
    match (function, exactly) {
        (Call::Count, _) => retracting(totals::Count),
        (Call::Sum | Call::Avg, None) => adding(totals::Sum { is_mean }),
        (Call::Sum | Call::Avg, Some(how)) => {
            exact(exact_sum::ExactSum { is_mean }, identities, how)
        }
        (StddevPop | StddevSamp | VarPop | VarSamp, None) => adding(moments::Spread(function)),
        (StddevPop | StddevSamp | VarPop | VarSamp, Some(how)) => {
            exact(exact_sum::ExactSpread(moments::Spread(function)), identities, how)
        }
        (Corr | CovarPop | CovarSamp, None) => adding(covariance::Covariance(function)),
        (Corr | CovarPop | CovarSamp, Some(how)) => {
            exact(covariance::ExactCovariance(function), identities, how)
        }
        (Call::Collect, _) => {
            retracting(Tally { summary: tally::Collect { is_distinct }, outlying })
        }
        (Call::Percentile, _) | (Call::ApproxPercentile { .. }, Some((true, _))) => {
            retracting(percentile::ExactPercentile::new(call, outlying))
        }
        (Call::JsonObjectAgg, _) | (_, Some((true, _))) => {
            retracting(firsts::Firsts { call: function, shape, identities, may_retract, outlying })
        }
        (_, Some(_)) => {
            let folded = call.script.as_ref().map(|_| u64::MAX);
            let list = call.listed_at_most().or(folded).map(|limit| (limit, shape));
            retracting(bag::OverBag { call: function, list, collation, identities, outlying })
        }
        (
            Call::Min | Call::Max | Call::MinBy | Call::MaxBy | Call::FirstValue | Call::LastValue,
            None,
        ) => adding(extreme::Extreme { call: function, collation }),
        (Call::ArrayAgg { limit }, None) => adding(list::ArrayAgg { limit, shape, outlying }),
        (Call::ListAgg | Call::JsonArrayAgg { .. }, None) => {
            adding(list::ArrayAgg { limit: None, shape, outlying })
        }
        (Call::Script, None) => match shape {
            Shape::Folded(script) => adding(script::Scripted(script)),
            // No valid plan has one with no script.
            _ => retracting(totals::Count),
        },
        (Call::CountDistinct, None) => adding(distinct::CountDistinct { identities, outlying }),
        (Call::ApproxCountDistinct, None) => {
            let may_join_inherited = intake.may_join_inherited;
            adding(cardinality::Cardinality { identities, may_join_inherited })
        }
        (Call::ApproxPercentile { fraction }, None) => adding(sketch::Percentile { fraction }),
    }
}

fn exact(
    statistic: impl exact_sum::Exact + Retract,
    identities: Identities,
    (is_distinct, outlying): (bool, Shared),
) -> Box<dyn States> {
    match is_distinct {
        true => retracting(Tally { summary: OfDistinct(statistic, identities), outlying }),
        false => retracting(statistic),
    }
}

/// The states of all groups of one step, a call at a time. Windows hold only their groups' ids.
pub struct Groups {
    /// Each call, and which of the evaluated columns are its arguments.
    calls: Vec<(Box<dyn States>, Range<usize>)>,
    /// How many of them are [`Added`]. A stored group begins with how many were when it was written.
    added: usize,
    capacity: usize,
    free: Vec<GroupId>,
    bytes_per_group: usize,
    heap_bytes: usize,
    claim: Claim,
    /// Only if some call can use it.
    outlying: Option<Shared>,
    /// See [`Self::mirror`].
    mirrors: foldhash::HashMap<GroupId, GroupId>,
}

impl Groups {
    pub fn new(calls: &[AggregateCall], intake: Intake, space: &Space) -> Self {
        let has_sets = intake.may_retract
            || calls.iter().any(|it| {
                it.function == Call::CountDistinct
                    || it.listed_at_most().is_some()
                    || it.keeps_each_value()
            });
        let (mut end, outlying) = (0, Outlying::shared(space));
        let added = calls.iter().filter(|call| call.is_added).count();
        let calls = Vec::from_iter(calls.iter().map(|call| {
            let start = end;
            end += arguments::width(call);
            let states = states_for(call, intake, Arc::clone(&outlying));
            (if call.is_added { Box::new(Added::new(states)) } else { states }, start..end)
        }));
        let bytes_per_group = calls.iter().map(|(states, _)| states.state_bytes()).sum();
        Self {
            calls,
            added,
            capacity: 0,
            free: Vec::new(),
            bytes_per_group,
            heap_bytes: 0,
            claim: space.claim(),
            outlying: has_sets.then_some(outlying),
            mirrors: Default::default(),
        }
    }

    /// A group with no rows.
    #[inline(always)]
    pub fn open(&mut self) -> GroupId {
        self.free.pop().unwrap_or_else(|| self.grow())
    }

    #[cold]
    fn grow(&mut self) -> GroupId {
        let first = self.capacity;
        self.capacity += first.clamp(1, GROWTH);
        self.calls.iter_mut().for_each(|(states, _)| states.resize(self.capacity));
        self.free.extend((first + 1..self.capacity).rev().map(|group| GroupId(group as u32)));
        GroupId(first as u32)
    }

    /// Drops them for good. They are opened again in this order.
    pub fn close(&mut self, groups: &[GroupId]) {
        if self.outlying.is_some() {
            self.calls.iter().for_each(|(states, _)| states.free(groups));
        }
        self.release(groups);
    }

    /// As [`Self::close`], for groups that were saved and will be loaded again.
    pub fn release(&mut self, groups: &[GroupId]) {
        self.clear(groups);
        self.free.extend(groups.iter().rev());
        if self.free.len() == self.capacity && self.capacity > GROWTH {
            self.calls.iter_mut().for_each(|(states, _)| states.resize(0));
            (self.capacity, self.free) = (0, Vec::new());
        }
    }

    /// Whether the groups, and so many bytes that hold them, should be paged out.
    #[inline]
    pub fn is_too_much_with(&mut self, bytes: u64) -> bool {
        self.claim.is_too_much(bytes + self.resident_bytes())
    }

    fn clear(&mut self, groups: &[GroupId]) {
        self.change(|states, _| states.clear(groups));
    }

    #[inline]
    fn change(&mut self, mut change: impl FnMut(&mut dyn States, Range<usize>) -> isize) {
        for (states, arguments) in &mut self.calls {
            let growth = change(states.as_mut(), arguments.clone());
            self.heap_bytes = self.heap_bytes.saturating_add_signed(growth);
        }
    }

    pub fn prefetch(&self, groups: &[GroupId]) {
        self.calls.iter().for_each(|(states, _)| states.prefetch(groups));
    }

    /// `columns` begin with what [`evaluate_arguments`] gave.
    pub fn update(&mut self, columns: &[Arc<Column>], grouped: &GroupedRows) {
        self.change(|states, arguments| states.update(&columns[arguments], grouped));
        if !self.mirrors.is_empty() {
            let mirrors = std::mem::take(&mut self.mirrors);
            let mirrored = |(row, group): &(u32, GroupId)| Some((*row, *mirrors.get(group)?));
            let rows = &Vec::from_iter(grouped.rows.iter().filter_map(mirrored));
            self.update(columns, &GroupedRows { rows, ..*grouped });
        }
    }

    /// The rows that `part` takes in the next update go to `whole` too. Only for rows that change.
    pub fn mirror(&mut self, part: GroupId, whole: GroupId) {
        self.mirrors.insert(part, whole);
    }

    /// As [`Self::merge`], where `into` may still take rows and lose them.
    pub fn add(&mut self, into: GroupId, part: GroupId) {
        self.change(|states, _| states.add(into, part));
    }

    /// Undoes [`Self::add`]. Only for rows that change.
    pub fn subtract(&mut self, from: GroupId, part: GroupId) {
        self.change(|states, _| states.subtract(from, part));
    }

    /// Leaves `from` as it is. `into` may then be merged and finished, but takes no rows.
    pub fn merge(&mut self, into: GroupId, from: GroupId) {
        self.change(|states, _| states.merge(into, from));
    }

    /// Moves the rows of `from` over, at the cost of the smaller group, and closes it.
    pub fn absorb(&mut self, into: GroupId, from: GroupId) {
        self.change(|states, _| states.absorb(into, from));
        self.close(&[from]);
    }

    /// Empties that call's state, a set or a list, and gives `then` each value's key.
    pub fn drain(&mut self, group: GroupId, call: usize, then: &mut dyn FnMut(&[u8])) {
        self.calls[call].0.each_key(group, then);
        self.set_distinct(group, call, 0);
    }

    /// Adds a value that was drained from a list to that `array_agg`.
    pub fn add_drained(&mut self, group: GroupId, call: usize, key: &[u8]) {
        let growth = self.calls[call].0.add_key(group, key);
        self.heap_bytes = self.heap_bytes.saturating_add_signed(growth);
    }

    /// Has that `count(distinct)` give `count`. Unless that is 0, the group may then only be finished.
    pub fn set_distinct(&mut self, group: GroupId, call: usize, count: u64) {
        let growth = self.calls[call].0.set_distinct(group, count);
        self.heap_bytes = self.heap_bytes.saturating_add_signed(growth);
    }

    pub fn finish(&self, group: GroupId) -> impl DoubleEndedIterator<Item = Value<'_>> {
        self.calls.iter().map(move |(states, _)| states.finish(group))
    }

    pub fn finish_call(&self, group: GroupId, call: usize) -> Value<'_> {
        self.calls[call].0.finish(group)
    }

    /// Appends each call's values to its column, as far as there are columns.
    #[inline]
    pub fn finish_into(&self, groups: &[GroupId], columns: &mut [Column]) {
        for ((states, _), column) in self.calls.iter().zip(columns) {
            states.finish_into(groups, column);
        }
    }

    /// Whether some of its rows came before one of the calls did.
    pub fn lacks_a_call(&self, group: GroupId) -> bool {
        self.added > 0 && self.calls.iter().any(|(states, _)| states.lacks(group))
    }

    pub fn calls(&self) -> usize {
        self.calls.len()
    }

    /// Whether every group's values are sure to be short.
    #[inline]
    pub fn are_small(&self) -> bool {
        self.heap_bytes < 1 << 20 && !self.has_outlying()
    }

    /// Its rows are counted by the windows, which also keep groups for themselves.
    pub fn size(&self) -> StateSize {
        let outlying = self.outlying.as_ref().map_or(0, |it| it.lock().bytes());
        StateSize { rows: 0, bytes: self.resident_bytes().saturating_add(outlying) }
    }

    /// What releasing every group would take off [`Self::size`].
    pub fn resident_bytes(&self) -> u64 {
        ((self.capacity - self.free.len()) * self.bytes_per_group + self.heap_bytes) as u64
    }

    /// Whether a group that was released may have to be loaded and closed, to free what it holds.
    pub fn has_outlying(&self) -> bool {
        self.outlying.as_ref().is_some_and(|it| !it.lock().is_empty())
    }

    /// Leaves behind all of the sets that were freed.
    pub fn copy_outlying(&mut self, space: &Space) {
        self.outlying.iter().for_each(|it| it.lock().copy_live(space));
    }

    pub fn save_outlying(&mut self, tables: &mut OwnSaver) {
        self.outlying.iter().for_each(|it| it.lock().save(tables));
    }

    pub fn load_outlying(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        self.outlying.iter().try_for_each(|it| it.lock().load(tables))
    }

    pub fn save(&self, group: GroupId, writer: &mut Writer) {
        write_unsigned(self.added as u128, writer.buffer());
        self.calls.iter().for_each(|(states, _)| states.save(group, writer.buffer()));
    }

    /// Loads a group whose sketches took `42` and `"42"` for two values.
    pub fn inherit(&mut self, reader: &mut Reader) -> Result<GroupId, Unreadable> {
        let group = self.load_with(0, reader)?;
        self.calls.iter_mut().for_each(|(states, _)| states.inherit(group));
        Ok(group)
    }

    pub fn load(&mut self, reader: &mut Reader) -> Result<GroupId, Unreadable> {
        let added = reader.take_count()?;
        require(added <= self.added)?;
        self.load_with(added, reader)
    }

    #[inline]
    fn load_with(&mut self, mut added: usize, reader: &mut Reader) -> Result<GroupId, Unreadable> {
        let (group, has_all, mut is_sound) = (self.open(), added == self.added, true);
        self.change(|states, _| {
            if !has_all && states.is_added() {
                let Some(left) = added.checked_sub(1) else { return states.note_lack(group) };
                added = left;
            }
            let growth = states.load(group, reader.buffer());
            is_sound &= growth.is_some();
            growth.unwrap_or(0)
        });
        is_sound.then_some(group).ok_or(Unreadable)
    }
}
