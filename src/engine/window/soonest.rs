//! The sessions that close next, in order. They mostly join at the back and leave at the front.

use std::collections::{BTreeMap, VecDeque};

use crate::engine::Window;

/// Up to this many, it is quickest to move all on one side of a change.
const FEW: usize = if cfg!(test) { 4 } else { 4096 };

/// A session and its key's age.
pub type Rank = (Window, u64);

/// Each rank with its key's slot. At most one of the two holds any.
#[derive(Default)]
pub struct Soonest {
    few: VecDeque<(Rank, usize)>,
    many: BTreeMap<Rank, usize>,
}

impl Soonest {
    pub fn is_empty(&self) -> bool {
        self.few.is_empty() && self.many.is_empty()
    }

    /// It is nearly always among the first, and a search is slow.
    #[inline]
    fn position(&self, rank: Rank) -> usize {
        const NEAR: usize = 4;
        let near = self.few.iter().take(NEAR).position(|(other, _)| *other >= rank);
        near.unwrap_or_else(|| self.few.partition_point(|(other, _)| *other < rank))
    }

    #[inline]
    pub fn starting_at(&self, rank: Rank) -> impl Iterator<Item = (Rank, usize)> {
        let mut next = self.position(rank);
        let mut many = (!self.many.is_empty()).then(|| self.many.range(rank..));
        std::iter::from_fn(move || match &mut many {
            Some(many) => many.next().map(|(rank, slot)| (*rank, *slot)),
            None => self.few.get(next).copied().inspect(|_| next += 1),
        })
    }

    #[inline]
    pub fn nth(&self, nth: usize) -> Option<(Window, usize)> {
        let few = self.few.get(nth).map(|(rank, slot)| (rank, slot));
        few.or_else(|| self.many.iter().nth(nth)).map(|((window, _), slot)| (*window, *slot))
    }

    #[inline]
    pub fn pop_first(&mut self) -> Option<(Rank, usize)> {
        self.few.pop_front().or_else(|| self.many.pop_first())
    }

    pub fn insert(&mut self, rank: Rank, slot: usize) {
        if self.few.len() >= FEW || !self.many.is_empty() {
            self.many.extend(self.few.drain(..).chain([(rank, slot)]));
        } else if self.few.back().is_none_or(|(last, _)| *last < rank) {
            self.few.push_back((rank, slot));
        } else {
            self.remove(rank);
            self.few.insert(self.position(rank), (rank, slot));
        }
    }

    pub fn remove(&mut self, rank: Rank) {
        let position = self.position(rank);
        if self.few.get(position).is_some_and(|(found, _)| *found == rank) {
            self.few.remove(position);
        }
        self.many.remove(&rank);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::Timestamp;

    #[test]
    fn it_holds_what_a_tree_does() {
        let random = &mut fastrand::Rng::with_seed(1);
        let (mut soonest, mut model) = (Soonest::default(), BTreeMap::new());
        for slot in 0..5000 {
            let end = Timestamp::from_millis(random.i64(1..5));
            let rank = (Window { start: Timestamp::from_millis(0), end }, random.u64(..2));
            match random.u8(..3) {
                0 => {
                    soonest.insert(rank, slot);
                    model.insert(rank, slot);
                }
                1 => {
                    soonest.remove(rank);
                    model.remove(&rank);
                }
                _ => assert_eq!(soonest.pop_first(), model.pop_first()),
            }
            assert!(
                soonest
                    .starting_at(rank)
                    .eq(model.range(rank..).map(|(rank, slot)| (*rank, *slot)))
            );
            assert_eq!(soonest.nth(1).map(|(_, slot)| slot), model.values().nth(1).copied());
        }
    }
}
