//! Finds the rows that wait in an interval join, by their key's hash and their time.

use std::collections::BTreeSet;
use std::collections::hash_map::Entry;

use crate::engine::key_index::KeyHash;
use crate::time::Timestamp;

/// A row's event time, then its number in the order of arrival.
pub type Position = (Timestamp, u64);

#[derive(Default)]
pub struct JoinIndex(foldhash::HashMap<KeyHash, Positions>);

/// Most keys have one row, which then needs no tree.
enum Positions {
    One(Position),
    Many(BTreeSet<Position>),
}

impl JoinIndex {
    pub fn insert(&mut self, hash: KeyHash, position: Position) {
        let add = |positions: &mut Positions| match positions {
            Positions::One(first) => *positions = Positions::Many([*first, position].into()),
            Positions::Many(all) => _ = all.insert(position),
        };
        self.0.entry(hash).and_modify(add).or_insert(Positions::One(position));
    }

    pub fn remove(&mut self, hash: KeyHash, position: Position) {
        let Entry::Occupied(mut entry) = self.0.entry(hash) else { return };
        let is_emptied = match entry.get_mut() {
            Positions::One(only) => *only == position,
            Positions::Many(all) => all.remove(&position) && all.is_empty(),
        };
        if is_emptied {
            entry.remove();
        }
    }

    /// In time order, with both bounds included.
    pub fn between(
        &self,
        hash: KeyHash,
        from: Position,
        to: Timestamp,
    ) -> impl Iterator<Item = &Position> {
        let (one, many) = match self.0.get(&hash) {
            Some(Positions::One(only)) => (Some(only).filter(|only| **only >= from), None),
            Some(Positions::Many(all)) => (None, Some(all.range(from..))),
            None => (None, None),
        };
        one.into_iter().chain(many.into_iter().flatten()).take_while(move |found| found.0 <= to)
    }
}
