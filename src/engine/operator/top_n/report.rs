//! What a partition's reader must be told: the rows that came within the limit or left, and if it
//! reads ranks, those that moved up or down for them.
//!
//! Ranks are not stored. They are counted down from the last row, before and after the changes, as
//! far as the first row that changed.

use std::collections::VecDeque;

use bytes::Bytes;

use super::board::Board;
use super::pile::{Place, Shelf};
use crate::engine::chunk::Change;
use crate::plan::Numbering;

/// Copies of one row.
pub struct Notice {
    pub change: Change,
    pub place: Place,
    pub copies: u64,
    /// That of the last copy. With `ROW_NUMBER`, each of the others has one less.
    pub rank: u64,
}

/// A number before the changes, and after them.
type Both = [u64; 2];

pub struct Report {
    pub board: Board,
    /// `None` if no one reads the ranks.
    numbering: Option<Numbering>,
    /// The ranks that the rows before `passed` use up.
    used: Both,
    passed: Bytes,
    /// The last set of ties that was met, and its rank.
    ties: Option<(Place, Both)>,
}

impl Report {
    pub fn new(mut board: Board, numbering: Option<Numbering>) -> Self {
        board.moves.sort_unstable();
        board.moves.dedup_by(|(place, change), (kept, sum)| {
            let is_same = place == kept;
            *sum += if is_same { *change } else { 0 };
            is_same
        });
        board.moves.retain(|(_, change)| *change != 0);
        // Just past the last row that there is or was.
        let passed = match board.within.first().max(board.moves.last().map(|(place, _)| place)) {
            Some(last) if numbering.is_some() => [&last.bytes[..], &[0]].concat().into(),
            _ => Bytes::new(),
        };
        Self { used: [board.used_before, board.used], board, numbering, passed, ties: None }
    }

    /// Goes on by one row. Tells whether there was any left.
    pub fn step(&mut self, shelf: &Shelf, notices: &mut VecDeque<Notice>) -> bool {
        let Some((moved, _)) = self.board.moves.last() else { return false };
        let held = self.numbering.and_then(|_| self.board.within.last_before(&self.passed, shelf));
        let (place, copies) = match held {
            Some(held) if held.place >= *moved => (held.place, held.copies),
            _ => (moved.clone(), 0),
        };
        let ranks = match self.numbering {
            None => [1, 1],
            Some(Numbering::RowNumber) => self.used,
            Some(numbering) => self.rank_of_ties(&place, numbering, shelf),
        };
        let has_moved = self.board.moves.last().is_some_and(|(moved, _)| *moved == place);
        let change = if has_moved { self.board.moves.pop().map_or(0, |it| it.1) } else { 0 };
        let mut copies = [copies.saturating_add_signed(-change), copies];
        self.passed = place.bytes.clone();
        if self.numbering == Some(Numbering::RowNumber) {
            self.used = [0, 1].map(|when| self.used[when].saturating_sub(copies[when]));
            if change == 0 && ranks[0] == ranks[1] {
                return true;
            }
        } else if ranks[0] == ranks[1] {
            // However many rows tie with it, only those that came or left have changed.
            self.passed.truncate(place.sort_end);
            copies = [(-change).max(0), change.max(0)].map(i64::unsigned_abs);
        }
        let changes = match copies {
            [1, 1] => [Change::UpdateBefore, Change::UpdateAfter],
            _ => [Change::Delete, Change::Insert],
        };
        for when in (0..2).filter(|when| copies[*when] > 0) {
            let (change, copies, rank) = (changes[when], copies[when], ranks[when]);
            notices.push_back(Notice { change, place: place.clone(), copies, rank });
        }
        true
    }

    fn rank_of_ties(&mut self, place: &Place, numbering: Numbering, shelf: &Shelf) -> Both {
        let ties = |other: &Place| other.sort_values() == place.sort_values();
        if let Some((_, ranks)) = self.ties.as_ref().filter(|(known, _)| ties(known)) {
            return *ranks;
        }
        let moves = self.board.moves.iter().rev().take_while(|(moved, _)| ties(moved));
        let (count, change) = (shelf.ties(place), moves.map(|(_, change)| change).sum::<i64>());
        for (used, count) in self.used.iter_mut().zip([count.saturating_add_signed(-change), count])
        {
            let uses = if numbering == Numbering::Rank { count } else { count.min(1) };
            *used = used.saturating_sub(uses);
        }
        self.ties.insert((place.clone(), self.used.map(|ahead| ahead.saturating_add(1)))).1
    }
}
