//! What an erasure asks of running queries: to keep off the entries that it rewrites, and to take
//! a key's events as erased.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::Runtime;
use super::checkpoint::Snapshot;
use super::query::{Query, Source};
use super::restore::{self, Abort, Restored};
use crate::base::Error;
use crate::base::signal::Signal;
use crate::control::RowKey;
use crate::engine::{Digest, Entry, Sieve, Stamp, digest_of};
use crate::feed::Positions;
use crate::paged::SpaceWatch;
use crate::plan;

/// One erasure at a time has it closed.
#[derive(Default)]
pub struct Gate {
    is_closed: AtomicBool,
    closure: Mutex<Option<Arc<Closure>>>,
    /// Raised when the eraser may have something to do.
    pub eraser: Arc<Signal>,
}

pub struct Closure {
    /// As [`ErasureRecord::target`](crate::control::ErasureRecord::target).
    pub target: u64,
    /// No query may read the entries before this one.
    pub before: u64,
    /// Whether they are being changed, so that no query may first come to a good place to stop.
    pub has_begun: AtomicBool,
    /// By query id.
    pub answers: Mutex<HashMap<u64, Standstill>>,
}

/// A runner's word that it heeds a closure.
#[derive(Clone, Default)]
pub struct Standstill {
    /// Whether it goes on, since neither it nor its checkpoint will need those entries.
    pub is_clear: bool,
    /// Where its engine stood, if that had done all there was up to a horizon.
    pub point: Option<RestingPoint>,
    pub space: Option<SpaceWatch>,
}

#[derive(Clone, Copy)]
pub struct RestingPoint {
    pub reached: Option<Stamp>,
    pub given: Positions,
    pub commands_done: usize,
}

impl Gate {
    /// `None` if another erasure has it.
    pub fn close(&self, target: u64, before: u64, has_begun: bool) -> Option<Arc<Closure>> {
        let mut closure = self.closure.lock();
        if closure.is_some() {
            return None;
        }
        self.is_closed.store(true, Ordering::SeqCst);
        let (has_begun, answers) = (has_begun.into(), Mutex::default());
        Some(Arc::clone(closure.insert(Arc::new(Closure { target, before, has_begun, answers }))))
    }

    /// The caller wakes the queries.
    pub fn open(&self) {
        let mut closure = self.closure.lock();
        self.is_closed.store(false, Ordering::SeqCst);
        *closure = None;
    }

    #[inline]
    pub fn closure(&self) -> Option<Arc<Closure>> {
        self.is_closed.load(Ordering::SeqCst).then(|| self.closure.lock().clone()).flatten()
    }
}

impl Query {
    /// What an erasure knows it by. It outlasts a replacement, as its results do.
    pub fn erasure_target(&self) -> u64 {
        self.record().feeds.log
    }

    /// The number of the source that is this target.
    pub fn source_erased_as(&self, target: u64) -> Option<usize> {
        self.sources.iter().position(|source| match source {
            Source::Stream(stream) => stream.id == target,
            Source::Query(query) => query.erasure_target() == target,
        })
    }
}

/// The query's latest checkpoint without a key's groups, and the space that it was worked out in.
/// `None` if the query must replay instead.
pub fn checkpoint_without(
    runtime: &Runtime,
    query: &Arc<Query>,
    key: &RowKey,
) -> Result<Option<(Box<Snapshot>, SpaceWatch)>, Error> {
    let Restored { mut engine, checkpoint, .. } = match Restored::latest(runtime, query, drop) {
        Err(Abort::Storage(error)) => return Err(error),
        restored => restored.map_err(|cause| Error::Internal(cause.to_string()))?,
    };
    let Some(header) = checkpoint else { return Ok(None) };
    let record = header.records.first().cloned();
    let Some(record) = record.filter(|_| engine.drop_groups(&key.names, key.digest)) else {
        let cause = "its checkpoint is from before it was replaced: resume it, and erase it again";
        return query
            .can_replay_from_start()
            .then_some(None)
            .ok_or(Error::Internal(cause.to_owned()));
    };
    query.saves.send_modify(|saves| saves.adopt(&header));
    let (query, state, begun) = (Arc::clone(query), engine.snapshot(), runtime.timeline.uptime());
    Ok(Some((Box::new(Snapshot { query, header, record, state, begun }), engine.space().watch())))
}

/// Erases events of one source as a query reads them.
pub struct Veil {
    /// Each with its keys, and the offset before which each is hidden.
    sieves: Vec<(Sieve, HashMap<Digest, u64>)>,
    /// No event from this offset on is hidden.
    end: u64,
    reader: Vec<plan::Source>,
}

impl Veil {
    pub fn of(query: &Query, source: usize) -> Option<Self> {
        let (record, id) = (query.record(), query.sources.get(source)?.id());
        let hidden = record.erased.hidden.iter().filter(|hidden| hidden.source == id);
        let end = hidden.clone().flat_map(|it| &it.keys).map(|(_, before)| *before).max()?;
        let sieves = hidden.map(|it| (Sieve::new(&it.selector), it.keys.iter().copied().collect()));
        let plan = restore::plan(query).ok()?;
        let reader = Vec::from_iter(plan.sources.get(source).cloned());
        Some(Self { sieves: sieves.collect(), end, reader })
    }

    /// `None` if it hides nothing of the entry.
    pub fn cover(&self, entry: &Entry) -> Option<Entry> {
        if entry.first_offset >= self.end {
            return None;
        }
        let picked = self.sieves.iter().flat_map(|(sieve, keys)| {
            sieve.pick(entry, |event, values| {
                keys.get(&digest_of(values)).is_some_and(|before| entry.offset(event) < *before)
            })
        });
        let mut picked = Vec::from_iter(picked);
        picked.sort_unstable();
        picked.dedup();
        entry.with_erased(Some(&picked).filter(|picked| !picked.is_empty())?, &self.reader)
    }
}
