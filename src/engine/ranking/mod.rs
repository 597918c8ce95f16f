//! Takes all the rows of one window through its stages, in bounded memory and a piece at a time.

mod best;
mod order;
mod sorter;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use self::best::{Best, Ranked};
pub use self::order::{Columns, Markers, Order, Place, Ties, turn_round, write_sort_value};
pub use self::sorter::Sorter;
use super::keying::decode_values;
use super::row::Row;
use super::stages::{StageFault, fault_in_placing, ranks_by_computed_keys, watch_row};
use crate::expr::{Scope, Value};
use crate::paged::Space;
use crate::plan::Stage;

/// Rows are pushed, and then come out of [`Self::step`]. If no stage ranks, they keep their order.
pub struct Ranking {
    stages: Arc<[Stage]>,
    /// One for each stage that ranks, and at least one.
    levels: Vec<Level>,
    /// The one that is being read.
    current: usize,
    /// The bad value of the row that was pushed or stepped last, with its origin.
    pub fault: Option<(Box<StageFault>, Vec<u8>)>,
}

struct Level {
    /// Where the stages that lead to it begin.
    first_stage: usize,
    computes_keys: bool,
    ties: Ties,
    decided: Best,
    undecided: Best,
    numbers: Columns,
    place: Place,
    pushed: u64,
}

impl Level {
    #[inline]
    fn push(
        &mut self,
        stages: &[Stage],
        scope: &Scope,
        origin: &[u8],
        row: &[Value],
    ) -> Option<(Box<StageFault>, Vec<u8>)> {
        let (before, order, _) = Order::split(&stages[self.first_stage..]);
        let mut fault = watch_row(before, row, scope, &mut |row| {
            self.pushed += 1;
            let Some(order) = order else {
                return self.decided.keep(&self.pushed.to_be_bytes(), 0, origin, row);
            };
            order.place(row, scope, Markers::SoFar(&self.numbers), &mut self.place);
            self.numbers.add_all(&self.place.numbers);
            let is_undecided = self.place.is_undecided();
            let best = if is_undecided { &mut self.undecided } else { &mut self.decided };
            best.push(&mut self.place, self.ties, origin, row);
        });
        if self.computes_keys {
            fault = fault_in_placing(&stages[self.first_stage..], row, scope);
        }
        fault.map(|fault| located(fault, self.first_stage, origin))
    }

    /// Puts one undecided row in its place. Tells whether there was one.
    fn decide(&mut self, order: Order, scope: &Scope) -> bool {
        let Some(Ranked { rank, origin, values }) = self.undecided.next_row() else {
            self.undecided.clear();
            return false;
        };
        if rank.is_some() {
            let row = Row::from_iter(decode_values(values));
            order.place(&row, scope, Markers::Decided(&self.numbers), &mut self.place);
            self.decided.push(&mut self.place, self.ties, origin, &row);
        }
        true
    }
}

#[cold]
fn located(mut fault: Box<StageFault>, stage: usize, origin: &[u8]) -> (Box<StageFault>, Vec<u8>) {
    fault.stage = stage;
    (fault, origin.to_vec())
}

impl Ranking {
    pub fn new(stages: Arc<[Stage]>, ties: Ties, space: &Space) -> Self {
        let (mut levels, mut rest) = (Vec::new(), &*stages);
        loop {
            let (first_stage, (_, order, after)) = (stages.len() - rest.len(), Order::split(rest));
            if order.is_none() && !levels.is_empty() {
                return Self { stages, levels, current: 0, fault: None };
            }
            let [decided, undecided] =
                [(); 2].map(|()| Best::new(space, order.and_then(|it| it.limit)));
            let (numbers, place, pushed) = Default::default();
            let computes_keys = ranks_by_computed_keys(rest);
            levels.push(Level {
                first_stage,
                computes_keys,
                ties,
                decided,
                undecided,
                numbers,
                place,
                pushed,
            });
            rest = after;
        }
    }

    /// Takes a row as it enters the stages. Tells whether it passed those before any ranking.
    #[inline]
    pub fn push(&mut self, scope: &Scope, origin: &[u8], row: &[Value]) -> bool {
        let first = &mut self.levels[0];
        let before = first.pushed;
        self.fault = first.push(&self.stages, scope, origin, row);
        first.pushed > before
    }

    /// Says where rows had numbers that are left out because they lose the first ranking.
    pub fn add_numbers(&mut self, numbers: &Columns) {
        self.levels[0].numbers.add_all(numbers);
    }

    /// Does one row's worth of work, and may `give` the next row that leaves the stages, after its
    /// origin. Tells whether there was any work left.
    pub fn step(&mut self, scope: &Scope, give: &mut dyn FnMut(&[u8], &[Value])) -> bool {
        self.fault = None;
        let [level, later @ ..] = &mut self.levels[self.current..] else { return false };
        let (_, order, after) = Order::split(&self.stages[level.first_stage..]);
        if !level.undecided.is_empty() && order.is_some_and(|order| level.decide(order, scope)) {
            return true;
        }
        let is_partitioned = order.is_some_and(|order| !order.partition_by.is_empty());
        match level.decided.next_row() {
            Some(Ranked { rank: Some(rank), origin, values }) => {
                let mut row = Row::new();
                decode_values(values).for_each(|value| row.push(value));
                if order.is_some() {
                    row.push(Value::Number(rank.into()));
                }
                self.fault = match later.first_mut() {
                    Some(next) => next.push(&self.stages, scope, origin, &row),
                    None => watch_row(after, &row, scope, &mut |row| give(origin, row))
                        .map(|fault| located(fault, self.stages.len() - after.len(), origin)),
                };
            }
            Some(_) if is_partitioned => {}
            _ if later.is_empty() => return false,
            _ => {
                level.decided.clear();
                self.current += 1;
            }
        }
        true
    }

    /// Once all rows have come out, has them come again.
    pub fn rewind(&mut self) {
        self.levels[self.current].decided.rewind();
    }

    /// Makes it ready for another window.
    pub fn clear(&mut self) {
        self.current = 0;
        for level in &mut self.levels {
            level.decided.clear();
            level.undecided.clear();
            level.numbers = Columns::default();
        }
    }
}
