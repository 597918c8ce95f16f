//! The rows of one side that are resident. A table takes too long to find a key for every event.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use super::side::Position;
use crate::engine::key_index::KeyHash;
use crate::engine::operator::join::JoinKey;
use crate::time::Timestamp;

/// Both indexes have about half their room spare.
const BYTES_PER_ROW: usize =
    2 * (size_of::<(Position, Box<[u8]>)>() + size_of::<(KeyHash, Positions)>());

#[derive(Default)]
pub struct Recent {
    /// Each one's class, and then what a table would hold for it.
    rows: BTreeMap<Position, Box<[u8]>>,
    by_class: foldhash::HashMap<KeyHash, Positions>,
    bytes: usize,
}

/// Most classes have one row, which then needs no tree.
enum Positions {
    One(Position),
    Many(BTreeSet<Position>),
}

impl Recent {
    pub fn bytes(&self) -> u64 {
        self.bytes as u64
    }

    pub fn first(&self) -> Option<Timestamp> {
        self.rows.keys().next().map(|(time, _)| *time)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (Position, &[u8])> {
        self.rows.iter().map(|(position, row)| (*position, &**row))
    }

    pub fn insert(&mut self, position: Position, row: Box<[u8]>) {
        let add = |positions: &mut Positions| match positions {
            Positions::One(first) => *positions = Positions::Many([*first, position].into()),
            Positions::Many(all) => _ = all.insert(position),
        };
        let hash = KeyHash::of(JoinKey::of(&row).class);
        self.by_class.entry(hash).and_modify(add).or_insert(Positions::One(position));
        self.bytes += BYTES_PER_ROW + row.len();
        self.rows.insert(position, row);
    }

    pub fn pop_first(&mut self) -> Option<(Position, Box<[u8]>)> {
        let (position, row) = self.rows.pop_first()?;
        self.bytes -= BYTES_PER_ROW + row.len();
        if let Entry::Occupied(mut entry) =
            self.by_class.entry(KeyHash::of(JoinKey::of(&row).class))
            && match entry.get_mut() {
                Positions::One(only) => *only == position,
                Positions::Many(all) => all.remove(&position) && all.is_empty(),
            }
        {
            entry.remove();
        }
        if self.by_class.capacity() > 4 * self.by_class.len() + 1024 {
            self.by_class.shrink_to_fit();
        }
        Some((position, row))
    }

    /// Gives `meet` what follows the class in its rows from a position up to a time, for as long as it
    /// accepts them. Gives the position of the one that it did not.
    pub fn meet(
        &mut self,
        class: &[u8],
        (from, to): (Position, Timestamp),
        mut meet: impl FnMut(Timestamp, &mut [u8]) -> bool,
    ) -> Option<Position> {
        let (one, many) = match self.by_class.get(&KeyHash::of(class))? {
            Positions::One(only) => (Some(only).filter(|only| **only >= from), None),
            Positions::Many(all) => (None, Some(all.range(from..))),
        };
        let positions = one.into_iter().chain(many.into_iter().flatten()).copied();
        positions.take_while(|(time, _)| *time <= to).find(|position| {
            let row = self.rows.get_mut(position).filter(|row| row.starts_with(class));
            row.is_some_and(|row| !meet(position.0, &mut row[class.len()..]))
        })
    }
}
