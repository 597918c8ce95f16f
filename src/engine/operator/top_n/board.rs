//! One partition of a top-N: which of its rows are within the limit.

use bytes::Bytes;
use smallvec::SmallVec;

use super::pile::{Pile, Place, Shelf, Zone};
use crate::engine::StateSize;
use crate::expr::write_unsigned;
use crate::plan::Numbering;

#[derive(Clone, Copy)]
pub struct Rule {
    pub numbering: Numbering,
    pub limit: u64,
    /// A row beyond the limit is of use only if one within it can be taken back.
    pub keeps_all: bool,
}

pub struct Board {
    pub within: Pile,
    beyond: Pile,
    /// How many ranks the rows within the limit use up: one for each row, or with `DENSE_RANK` for
    /// each set of ties.
    pub used: u64,
    /// That number when it was read.
    pub used_before: u64,
    /// Each row that has come within the limit since then, with 1, or has left, with -1.
    pub moves: SmallVec<[(Place, i64); 2]>,
    pub is_changed: bool,
}

impl Board {
    /// With no bytes it is empty.
    pub fn read(stored: &Bytes) -> Self {
        let (used, mut rest) = postcard::take_from_bytes(stored).unwrap_or_default();
        let [within, beyond] =
            [Zone::Within, Zone::Beyond].map(|zone| Pile::read(zone, stored, &mut rest));
        Self { within, beyond, used, used_before: used, moves: SmallVec::new(), is_changed: false }
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        write_unsigned(self.used.into(), out);
        self.within.write(out);
        self.beyond.write(out);
    }

    pub fn is_empty(&self) -> bool {
        self.within.first().or(self.beyond.first()).is_none()
    }

    pub fn size_at_hand(&self) -> StateSize {
        self.within.size_at_hand() + self.beyond.size_at_hand()
    }

    /// Whether a row belongs within the limit. `place` may end as soon as it differs from all others.
    pub fn admits(&self, place: &[u8], sort_end: usize, rule: Rule) -> bool {
        let is_ahead = |last: &Place| {
            *place < *last.bytes
                || (rule.numbering != Numbering::RowNumber
                    && place.get(..sort_end) == Some(last.sort_values()))
        };
        self.used < rule.limit || self.within.first().is_some_and(is_ahead)
    }

    /// After this and [`Self::remove`], it must be [balanced](Self::balance) before the next row.
    pub fn add(&mut self, place: Place, rule: Rule, shelf: &mut Shelf) {
        self.is_changed = true;
        if self.admits(&place.bytes, place.sort_end, rule) {
            self.enter(place, rule, shelf);
        } else if rule.keeps_all {
            self.beyond.add(place, shelf);
        }
    }

    pub fn remove(&mut self, place: Place, rule: Rule, shelf: &mut Shelf) {
        self.is_changed = true;
        if !self.beyond.remove(&place, shelf) {
            self.leave(place, rule, shelf);
        }
    }

    /// Moves one row across the limit. Tells whether one was on the wrong side.
    pub fn balance(&mut self, rule: Rule, shelf: &mut Shelf) -> bool {
        let is_over = |last: &&Place| {
            self.used > rule.limit
                && (rule.numbering != Numbering::Rank
                    || self.used.saturating_sub(shelf.ties(last)) >= rule.limit)
        };
        let has_room = |next: &&Place| {
            let ties = |last: &Place| last.sort_values() == next.sort_values();
            self.used < rule.limit
                || (rule.numbering != Numbering::RowNumber && self.within.first().is_some_and(ties))
        };
        if let Some(last) = self.within.first().filter(is_over).cloned() {
            if rule.keeps_all {
                self.beyond.add(last.clone(), shelf);
            }
            self.leave(last, rule, shelf);
        } else if let Some(next) = self.beyond.first().filter(has_room).cloned() {
            self.beyond.remove(&next, shelf);
            self.enter(next, rule, shelf);
        } else {
            return false;
        }
        self.is_changed = true;
        true
    }

    fn enter(&mut self, place: Place, rule: Rule, shelf: &mut Shelf) {
        self.within.add(place.clone(), shelf);
        self.note(place, 1, rule, shelf);
    }

    fn leave(&mut self, place: Place, rule: Rule, shelf: &mut Shelf) {
        if self.within.remove(&place, shelf) {
            self.note(place, -1, rule, shelf);
        }
    }

    fn note(&mut self, place: Place, change: i64, rule: Rule, shelf: &mut Shelf) {
        let mut uses_rank = true;
        if rule.numbering != Numbering::RowNumber {
            let before = shelf.ties(&place);
            let after = before.saturating_add_signed(change);
            shelf.set_ties(&place, after);
            uses_rank = rule.numbering == Numbering::Rank || before.min(after) == 0;
        }
        if uses_rank {
            self.used = self.used.saturating_add_signed(change);
        }
        self.moves.push((place, change));
    }
}
