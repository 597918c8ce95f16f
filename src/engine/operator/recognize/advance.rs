//! Takes a partition's partial matches one row further, by Flink's rules: nothing is ever tried again,
//! and a match is complete with the first row after which all that is left is optional.

use smallvec::SmallVec;

use super::Recognizer;
use super::attempts::{Attempt, Attempts, Position, Progress};
use super::memory::{Candidate, Memory};
use crate::engine::operator::sequence::Next;
use crate::engine::row::owned;
use crate::expr::{Scope, Value};
use crate::plan::Skip;

/// One way to take a row.
#[derive(Clone, Copy)]
struct Move {
    from: Position,
    to: Position,
    completes: bool,
}

/// The row, and what is known of the attempts that have taken it.
struct Round<'a> {
    next: Next<'a>,
    scope: &'a Scope,
    /// The first row of the last that it completed.
    completed: Option<u64>,
    /// For each term, the place of the last partial match that is at it.
    last_at: SmallVec<[usize; 8]>,
}

impl Recognizer {
    /// Whether the row satisfies what the term asks of it alone.
    #[inline]
    pub(super) fn passes(&self, term: usize, next: Next) -> bool {
        self.terms[term].filter.is_none()
            || matches!(next.prepared(self.memories.width() + term), Value::Bool(true))
    }

    fn fits(&mut self, term: usize, memory: &Memory, round: &Round) -> bool {
        let row = Candidate { next: round.next, number: self.rows, term };
        self.passes(term, round.next)
            && self.terms[term].condition.as_ref().is_none_or(|condition| {
                let holds = |columns: &[Value]| {
                    condition.holds(columns, round.scope).unwrap_or_else(|bad| {
                        self.fault.get_or_insert_with(|| (term, owned(columns), bad));
                        false
                    })
                };
                self.memories.trying(memory, row, holds)
            })
    }

    /// Whether the row keeps a term from beginning, by fitting a greedy one before it.
    fn is_barred(&mut self, at: Position, memory: &Memory, round: &Round) -> bool {
        let before = at.term.checked_sub(1).filter(|_| at.count == 0);
        before
            .is_some_and(|before| self.terms[before].is_greedy && self.fits(before, memory, round))
    }

    /// The next term, if this one has enough rows.
    fn after(&self, at: Position) -> Option<Position> {
        (at.count >= self.terms[at.term].least).then_some(Position { term: at.term + 1, count: 0 })
    }

    fn is_complete(&mut self, mut at: Position, memory: &Memory, round: &Round) -> bool {
        while at.term < self.terms.len() {
            match self.after(at) {
                Some(after) if !self.is_barred(at, memory, round) => at = after,
                _ => return false,
            }
        }
        true
    }

    fn moves(&mut self, start: Position, memory: &Memory, round: &Round) -> SmallVec<[Move; 4]> {
        let (mut moves, mut at) = (SmallVec::new(), Some(start));
        while let Some(from) = at.filter(|at| at.term < self.terms.len())
            && !self.is_barred(from, memory, round)
        {
            if self.fits(from.term, memory, round) {
                let (term, count) = (&self.terms[from.term], from.count.saturating_add(1));
                let to = match term.most {
                    Some(most) if count >= most => Position { term: from.term + 1, count: 0 },
                    Some(_) => Position { count, ..from },
                    None => Position { count: count.min(term.least.max(1)), ..from },
                };
                moves.push(Move { from, to, completes: self.is_complete(to, memory, round) });
            }
            at = self.after(from);
        }
        moves
    }

    /// Gives how many attempts it has tried.
    pub(super) fn advance(&mut self, attempts: &mut Attempts, next: Next, scope: &Scope) -> usize {
        self.rows = self.rows.saturating_add(1);
        let last_at = SmallVec::from_elem(usize::MAX, self.terms.len());
        let round = &mut Round { next, scope, completed: None, last_at };
        self.pass_sleepers(attempts, next);
        let mut earlier = std::mem::take(&mut self.spare);
        earlier.extend(attempts.partial.drain(attempts.asleep..));
        attempts.bytes -= earlier.iter().map(Attempt::bytes).sum::<usize>();
        if self.may_begin(next) {
            let (first_row, began, position) =
                (self.rows, next.time.timestamp(), Position::default());
            let progress =
                Progress { first_row, began, position, last_term: 0, skips_to: first_row + 1 };
            earlier.push(Attempt { progress, memory: self.memories.blank() });
        }
        let tried = earlier.len();
        for Attempt { progress, memory } in earlier.drain(..) {
            let mut moves = match round.completed == Some(progress.first_row) {
                true => SmallVec::new(),
                false => self.moves(progress.position, &memory, round),
            };
            // A complete match ends all others that began with the same row.
            if let Some(complete) = moves.iter().find(|it| it.completes).copied() {
                moves = smallvec::smallvec![complete];
            }
            let Some((last, others)) = moves.split_last() else {
                self.memories.discard(memory);
                continue;
            };
            for other in others {
                let memory = self.memories.copy(&memory);
                self.make_move(attempts, Attempt { progress, memory }, *other, round);
            }
            self.make_move(attempts, Attempt { progress, memory }, *last, round);
        }
        self.spare = earlier;
        self.put_to_sleep(attempts, next);
        tried
    }

    /// How far a match skips, at least, that has taken this row there.
    pub(super) fn skips_to(&self, from: Position, row: u64) -> u64 {
        match self.skip {
            Skip::PastLastRow => row.saturating_add(1),
            Skip::ToFirst(target) if target == from.term && from.count == 0 => row,
            Skip::ToLast(target) if target == from.term => row,
            Skip::ToNextRow | Skip::ToFirst(_) | Skip::ToLast(_) => 0,
        }
    }

    fn make_move(
        &mut self,
        attempts: &mut Attempts,
        mut attempt: Attempt,
        how: Move,
        round: &mut Round,
    ) {
        let (term, progress) = (how.from.term, &mut attempt.progress);
        (progress.position, progress.last_term) = (how.to, term);
        progress.skips_to = progress.skips_to.max(self.skips_to(how.from, self.rows));
        let first_row = progress.first_row;
        self.memories
            .take(&mut attempt.memory, Candidate { next: round.next, number: self.rows, term });
        if how.completes {
            round.completed = Some(first_row);
            while let Some(rival) =
                attempts.partial.pop_back_if(|it| it.progress.first_row == first_row)
            {
                self.drop_attempt(&mut attempts.bytes, rival);
            }
            attempts.bytes += attempt.bytes();
            let place = attempts.complete.partition_point(|it| it.progress.first_row < first_row);
            return attempts.complete.insert(place, attempt);
        }
        let leader = attempts.partial.get(round.last_at[how.to.term]);
        if leader.is_some_and(|leader| self.outlives(leader, &attempt, attempts)) {
            return self.memories.discard(attempt.memory);
        }
        round.last_at[how.to.term] = attempts.partial.len();
        attempts.bytes += attempt.bytes();
        attempts.partial.push_back(attempt);
    }

    /// Whether `later` can never be given, since `earlier` would be complete with it and skip it.
    /// That keeps a run of `A+` at one attempt.
    fn outlives(&self, earlier: &Attempt, later: &Attempt, attempts: &Attempts) -> bool {
        // A match that waits might skip to a row between the two.
        let skips_it = earlier.progress.first_row == later.progress.first_row
            || (self.skips_all && attempts.complete.is_empty());
        skips_it
            && earlier.progress.position == later.progress.position
            && earlier.progress.last_term == later.progress.last_term
            && self.memories.are_alike(&earlier.memory, &later.memory)
    }
}
