//! `MATCH_RECOGNIZE`: follows every partial match of a partition, and gives the complete ones in the
//! order of their first rows.

mod advance;
mod attempts;
mod memory;
mod sleepers;

use std::sync::Arc;

use self::attempts::{Attempt, Attempts};
use self::memory::Memories;
use super::sequence::{Next, Rule, Sequencer};
use super::sort::check;
use super::{Context, Flow, Operator, Preparing, TooLarge};
use crate::engine::StateSize;
use crate::engine::chunk::{Chunk, Column};
use crate::engine::codec::{Unreadable, require};
use crate::engine::keying::{decode_values, spelling};
use crate::engine::row::Row;
use crate::engine::slots::Pageable;
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::expr::{BadValue, Value};
use crate::paged::Space;
use crate::plan::{Checks, Pattern, Recognize, Skip, Term};
use crate::time::{Duration, Instant, Timestamp};

/// The count of rows taken.
const TOTALS: TableName = TableName { name: "totals", version: 1 };

/// In one partition, and that are awake. More may be for a few rows, as when one moves them all on.
const MOST_AWAKE: usize = if cfg!(test) { 500 } else { 10_000 };
const MOST_CROWDED_ROWS: u32 = 100;
const MOST_ATTEMPTS: usize = 1_000_000;

pub struct Recognizer {
    terms: Vec<Term>,
    within: Option<Duration>,
    skip: Skip,
    shows_timeouts: bool,
    /// Whether every match skips all partial ones that began before its last row, and none times out.
    skips_all: bool,
    /// None are needed where all that wait in one term count as one.
    has_sleepers: bool,
    checks: Checks,
    memories: Memories,
    rows: u64,
    /// The row at hand has been taken, and the matches that it brought out are not all given.
    is_giving: bool,
    failure: Option<String>,
    /// The first term whose condition met a bad value with the row at hand, and what it read.
    fault: Option<(usize, Vec<Value<'static>>, BadValue)>,
    spare: Vec<Attempt>,
}

pub fn build(step: Recognize, ttl: Option<Duration>, space: &Space) -> Box<dyn Operator> {
    let mut checks = step.pattern.checks();
    checks.calls.extend(step.measures.iter().filter_map(|it| step.pattern.check_of(it)));
    let Pattern { terms, readings, within, skip, shows_timeouts } = step.pattern;
    let ends_match = |term: usize| term + 1 == terms.len() && terms[term].least > 0;
    let skips_all = match skip {
        Skip::PastLastRow => true,
        Skip::ToNextRow => false,
        Skip::ToFirst(term) => term < terms.len() && ends_match(term) && terms[term].least == 1,
        Skip::ToLast(term) => term < terms.len() && ends_match(term),
    };
    let skips_all = skips_all && within.is_none();
    let rule = Recognizer {
        has_sleepers: !skips_all || !readings.is_empty(),
        checks,
        memories: Memories::new([readings, step.measures], terms.len(), space),
        terms,
        within,
        skip,
        shows_timeouts,
        skips_all,
        rows: 0,
        is_giving: false,
        failure: None,
        fault: None,
        spare: Vec::new(),
    };
    Box::new(Sequencer::new(rule, (step.sequence, step.width), (None, ttl), space))
}

/// Call once after each row.
fn is_too_crowded(attempts: &mut Attempts) -> bool {
    if attempts.rows() <= MOST_AWAKE {
        attempts.crowded_rows = 0;
    } else if attempts.rows() - attempts.asleep > MOST_AWAKE {
        attempts.crowded_rows = attempts.crowded_rows.saturating_add(1);
    }
    attempts.crowded_rows > MOST_CROWDED_ROWS || attempts.rows() > MOST_ATTEMPTS
}

impl Recognizer {
    /// Whether the row might be the first of a match.
    #[inline]
    fn may_begin(&self, next: Next) -> bool {
        let optional = self.terms.iter().take_while(|term| term.least == 0).count();
        (0..self.terms.len().min(optional + 1)).any(|term| self.passes(term, next))
    }

    fn drop_attempt(&mut self, bytes: &mut usize, attempt: Attempt) {
        *bytes -= attempt.bytes();
        self.memories.discard(attempt.memory);
    }

    fn drop_before(&mut self, attempts: &mut Attempts, row: u64) {
        while let Some(attempt) = attempts.partial.pop_front_if(|it| it.progress.first_row < row) {
            self.drop_attempt(&mut attempts.bytes, attempt);
            self.shorten_first_batch(attempts);
        }
        while let Some(attempt) = attempts.complete.pop_front_if(|it| it.progress.first_row < row) {
            self.drop_attempt(&mut attempts.bytes, attempt);
        }
    }

    fn emit(
        &self,
        attempt: &Attempt,
        (key, time): (&[u8], Instant),
        is_timed_out: bool,
        context: &mut Context,
    ) {
        let classifier = &self.terms[attempt.progress.last_term].name;
        let measures = self.memories.measures(&attempt.memory, classifier, is_timed_out);
        context.emit(&Row::from_iter(
            decode_values(spelling(key)).chain(measures).chain([Value::Time(time)]),
        ));
    }

    /// Gives the complete matches that no earlier partial one can skip any more.
    fn give_complete(
        &mut self,
        attempts: &mut Attempts,
        at: (&[u8], Instant),
        context: &mut Context,
    ) -> Flow {
        while let Some(first) = attempts.complete.front()
            && attempts
                .partial
                .front()
                .is_none_or(|it| it.progress.first_row >= first.progress.first_row)
        {
            if context.must_pause() {
                return Flow::Paused;
            }
            self.emit(first, at, false, context);
            let skips_to = first.progress.skips_to.max(first.progress.first_row.saturating_add(1));
            self.drop_before(attempts, skips_to);
        }
        Flow::Done
    }

    /// Of the attempts that began first, gives the one that got furthest, unless the last timeout says it all.
    fn give_timeout(
        &mut self,
        attempts: &mut Attempts,
        at: (&[u8], Instant),
        context: &mut Context,
    ) {
        let Some(first_row) = attempts.partial.front().map(|it| it.progress.first_row) else {
            return;
        };
        let rivals = attempts.partial.iter().take_while(|it| it.progress.first_row == first_row);
        let furthest = rivals.map(|it| it.progress.last_term).enumerate();
        let furthest = furthest.min_by_key(|(_, term)| std::cmp::Reverse(*term));
        let (skipped_to, last_term) = attempts.timed_out;
        let is_news = |term: usize| first_row >= skipped_to || term > last_term;
        if let Some((place, _)) = furthest.filter(|it| self.shows_timeouts && is_news(it.1)) {
            self.wake_to_end(attempts, place);
            let attempt = &attempts.partial[place];
            self.emit(attempt, at, true, context);
            attempts.timed_out = (attempt.progress.skips_to, attempt.progress.last_term);
        }
        self.drop_before(attempts, first_row.saturating_add(1));
    }

    #[cold]
    fn fail(&mut self, key: &[u8], context: &mut Context) {
        let key = Vec::from_iter(decode_values(spelling(key)).map(|value| value.excerpt()));
        self.failure = Some(format!(
            "MATCH_RECOGNIZE has too many partial matches in the partition ({}): it tries at most \
             {MOST_AWAKE} for each row, and holds at most {MOST_ATTEMPTS}; replace the query \
             with one whose first variable fits fewer rows, or whose WITHIN is shorter",
            key.join(", ")
        ));
        *context.budget = 0;
    }
}

impl Rule for Recognizer {
    const HOLDS_ROWS_BACK: bool = true;

    type State = Attempts;

    /// Those of the memories, and then whether the row passes each term's filter.
    fn prepare(&self, chunk: &Chunk, work: &mut Preparing) -> Result<Vec<Arc<Column>>, TooLarge> {
        // Each is also computed for rows that will not stand for its variable.
        let (columns, has_bad_value) = work.tentatively(|work| {
            let mut columns = self.memories.prepare(chunk, work)?;
            for term in &self.terms {
                let mut column = Column::default();
                let passes = term.filter.iter().flat_map(|filter| work.test(filter, chunk));
                passes.for_each(|passes| column.push(&Value::Bool(passes)));
                columns.push(Arc::new(column));
            }
            Ok(columns)
        });
        if has_bad_value {
            check(&self.checks, chunk, work)?;
        }
        columns
    }

    fn ignores(&self, next: Next) -> bool {
        !self.may_begin(next)
    }

    fn take(&mut self, attempts: &mut Attempts, next: Next, context: &mut Context) -> Flow {
        if !self.is_giving {
            *context.budget -= self.advance(attempts, next, &context.strict_scope()).cast_signed();
            if let Some((term, readings, bad)) = self.fault.take() {
                let outcome = format!("A row was not taken as {}.", self.terms[term].name);
                context.reject(&readings, &bad, &outcome);
            }
        }
        self.is_giving = true;
        if self.give_complete(attempts, (next.key, next.time), context) == Flow::Paused {
            return Flow::Paused;
        } else if is_too_crowded(attempts) {
            self.fail(next.key, context);
            return Flow::Paused;
        }
        self.is_giving = false;
        Flow::Done
    }

    fn timer(&self, attempts: &Attempts) -> Option<Timestamp> {
        Some(attempts.partial.front()?.progress.began + self.within?)
    }

    fn on_timer(
        &mut self,
        attempts: &mut Attempts,
        (key, at): (&[u8], Timestamp),
        context: &mut Context,
    ) -> Flow {
        while self.give_complete(attempts, (key, at.into()), context) == Flow::Done {
            if self.timer(attempts).is_none_or(|timeout| timeout > at) {
                return Flow::Done;
            } else if context.must_pause() {
                break;
            }
            self.give_timeout(attempts, (key, at.into()), context);
        }
        Flow::Paused
    }

    fn gives_on_timer(&self) -> bool {
        self.shows_timeouts
    }

    /// No partial match can be completed any more, so those that waited for one are given.
    fn finish(
        &mut self,
        attempts: &mut Attempts,
        (key, at): (&[u8], Timestamp),
        context: &mut Context,
    ) -> Flow {
        while let Some(attempt) = attempts.partial.pop_front() {
            self.drop_attempt(&mut attempts.bytes, attempt);
            self.shorten_first_batch(attempts);
        }
        self.give_complete(attempts, (key, at.into()), context)
    }

    fn discard(&mut self, attempts: Attempts, _: &mut Context) {
        attempts.into_memories().for_each(|memory| self.memories.discard(memory));
    }

    fn is_idle(attempts: &Attempts) -> bool {
        attempts.rows() == 0
    }

    fn heap_bytes(attempts: &Attempts) -> usize {
        attempts.bytes
    }

    fn resident_bytes(&self) -> u64 {
        self.memories.groups.resident_bytes()
    }

    fn size(&self) -> StateSize {
        self.memories.groups.size()
    }

    fn failure(&self) -> Option<String> {
        self.failure.clone()
    }

    fn save(&mut self, tables: &mut OwnSaver) {
        tables.table(TOTALS).put(&self.rows);
        self.memories.groups.save_outlying(tables);
    }

    fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        tables.table(TOTALS, |reader| reader.take().map(|rows| self.rows = rows))?;
        require(self.rows < u64::MAX / 2)?;
        self.memories.groups.load_outlying(tables)
    }
}
