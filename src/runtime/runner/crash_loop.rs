//! Keeps a query that kills the process, as by running out of memory, from doing so at every start.
//!
//! A dying process can record nothing. So while a query replays after a start, the data folder says
//! what its count of strikes is if the process dies now. The count is taken back when the query rests,
//! and cleared when it has recovered or written a checkpoint. The file is never synced, since a power
//! cut is no query's fault.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::execution::Execution;
use crate::base::codec;
use crate::runtime::query::Query;
use crate::runtime::restore::Abort;
use crate::store::Store;

/// With this many a query is left failed: after three deaths with a large state, or nine without.
/// A kill from outside looks the same, so the small ones get the benefit of the doubt.
const MOST_STRIKES: u8 = 9;
const STRIKES_IF_LARGE: u8 = 3;
const LARGE_BYTES: u64 = 16 << 20;

const CAUSE: &str = "the server died several times in a row while it replayed this query, \
    probably for lack of memory; replace or delete the query, or give the server more memory and resume";

pub struct Strikes {
    store: Store,
    counts: Mutex<Counts>,
}

#[derive(Default)]
struct Counts {
    by_query: BTreeMap<u64, Count>,
    is_stopping: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Count {
    /// From earlier starts.
    earned: u8,
    /// What a death would add now.
    at_stake: u8,
}

impl Strikes {
    pub fn open(store: Store) -> Self {
        let stored: Option<Vec<(u64, u8)>> =
            store.read_strikes().and_then(|bytes| codec::take(&mut bytes.as_slice()));
        let count = |(query, earned)| (query, Count { earned, at_stake: 0 });
        let by_query = stored.into_iter().flatten().map(count).collect();
        Self { store, counts: Mutex::new(Counts { by_query, is_stopping: false }) }
    }

    /// From here on the end of the process counts against no query, even one that is still at work.
    pub fn note_stop(&self) {
        let counts = &mut *self.counts.lock();
        counts.is_stopping = true;
        if !counts.by_query.is_empty() {
            self.write(counts);
        }
    }

    fn set(&self, query: u64, count: Count) {
        let counts = &mut *self.counts.lock();
        if count == Count::default() {
            counts.by_query.remove(&query);
        } else {
            counts.by_query.insert(query, count);
        }
        self.write(counts);
    }

    /// A full disk must not keep a query from its replay, so a failure is only logged.
    fn write(&self, counts: &Counts) {
        let if_dead = counts.by_query.iter().map(|(query, count)| {
            (
                *query,
                count.earned.saturating_add(if counts.is_stopping { 0 } else { count.at_stake }),
            )
        });
        let if_dead = Vec::from_iter(if_dead.filter(|(_, strikes)| *strikes > 0));
        if let Err(error) = self.store.write_strikes(&codec::to_bytes(&if_dead)) {
            tracing::debug!(%error, "a query's replay cannot be noted");
        }
    }
}

/// One query's strikes, from the server's start until the query has recovered.
pub struct Probation {
    strikes: Arc<Strikes>,
    query: u64,
    is_over: bool,
    count: Count,
    is_large: bool,
}

impl Probation {
    /// A query that was registered since the start has none.
    pub fn new(strikes: Arc<Strikes>, query: u64, is_restarted: bool) -> Self {
        let count = strikes.counts.lock().by_query.get(&query).copied().unwrap_or_default();
        Self { strikes, query, is_over: !is_restarted, count, is_large: false }
    }

    pub fn is_out(&self) -> bool {
        self.count.earned >= MOST_STRIKES
    }

    pub fn check(&self) -> Result<(), Abort> {
        if self.is_out() { Err(Abort::Failure(CAUSE.to_owned())) } else { Ok(()) }
    }

    /// Call before anything that takes memory.
    pub fn work(&mut self, state_bytes: impl FnOnce() -> u64) {
        if !self.is_over {
            self.is_large |= state_bytes() >= LARGE_BYTES;
            self.set(self.count.earned, if self.is_large { STRIKES_IF_LARGE } else { 1 });
        }
    }

    /// Call after each turn's work, and before its checkpoint.
    pub fn review(&mut self, query: &Query, execution: &Execution, is_idle: bool, is_back: bool) {
        if self.is_over {
            return;
        }
        self.is_large |= execution.engine().state_size().bytes >= LARGE_BYTES;
        // The next start would then not go the same way.
        let has_checkpointed = query.saves.borrow().attempts > 0;
        if has_checkpointed {
            self.set(0, self.count.at_stake);
        }
        // A checkpoint takes the most memory of all, so a large state is not safe until it has had one.
        let is_unproven = self.is_large && !has_checkpointed && execution.can_be_saved();
        match is_idle {
            false => {}
            true if is_unproven && execution.is_being_saved(query) => {}
            true if is_unproven && execution.has_changed() => {
                self.work(|| 0);
                query.ask_for_checkpoint();
            }
            true if is_back => self.end(),
            true => self.rest(),
        }
    }

    pub fn rest(&mut self) {
        self.set(self.count.earned, 0);
    }

    /// For a query that is told to try again. If it was out, one more death puts it out again.
    pub fn give_last_chance(&mut self) {
        self.set(self.count.earned.min(MOST_STRIKES - 1), 0);
    }

    pub fn end(&mut self) {
        self.set(0, 0);
        self.is_over = true;
    }

    fn set(&mut self, earned: u8, at_stake: u8) {
        let count = Count { earned, at_stake };
        if std::mem::replace(&mut self.count, count) != count {
            self.strikes.set(self.query, count);
        }
    }
}
