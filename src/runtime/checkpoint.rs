//! Writes the snapshots that runners take, and reads them back.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::Runtime;
use super::query::Query;
use crate::base::signal::Turn;
use crate::base::{Error, codec};
use crate::engine::{self, Stamp};
use crate::feed::{GivenEarly, Positions, lost_frames};
use crate::paged::Stored;
use crate::store::{Checkpoint, Generation, StoreError};
use crate::time::{ClockTime, Timestamp};

const RECORDS_KEPT: usize = 16;
/// Between two copies of sled, and before files that could not be removed are tried again.
const TIDYING_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckpointRecord {
    pub id: u64,
    pub begun: ClockTime,
    pub committed: ClockTime,
    pub watermark: Option<Timestamp>,
    pub bytes: u64,
    /// Of the last result before it.
    pub seq: u64,
    /// Each source, with the next offset to read.
    pub offsets: Vec<(String, u64)>,
}

/// What is stored beside an engine's parts.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Header {
    pub given: Positions,
    /// The engine has seen nothing past this horizon, and all up to `reached`.
    pub horizon: Option<Stamp>,
    pub reached: Option<Stamp>,
    pub is_finished: bool,
    /// The pause at which it was taken. Nothing was given between the two.
    pub paused: Option<Stamp>,
    /// For each source, the oldest entry that this checkpoint needs, and the one before it.
    pub needs: Vec<u64>,
    pub earlier_needs: Vec<u64>,
    /// Newest first, beginning with its own.
    pub records: Vec<CheckpointRecord>,
    pub replay: ReplayState,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ReplayState {
    /// Whether every item after `given` comes from this state, under the present rules.
    pub is_exact: bool,
    pub given_early: GivenEarly,
}

/// A query's checkpoints so far.
#[derive(Clone, Debug, Default)]
pub struct Saves {
    pub records: Vec<CheckpointRecord>,
    /// What the latest one needs.
    pub needs: Vec<u64>,
    /// What retention must keep: the needs of the one before, to which recovery may fall back.
    pub holds: Vec<u64>,
    /// The horizon that the latest one had reached, and that of the one before if it is known.
    pub reached: Option<Stamp>,
    pub earlier_reached: Option<Stamp>,
    pub attempts: u64,
    pub last_failed: bool,
    pub last_cost: Duration,
}

impl Saves {
    pub fn none(starts: Vec<u64>) -> Self {
        Self { needs: starts.clone(), holds: starts, ..Self::default() }
    }

    pub fn adopt(&mut self, header: &Header) {
        self.records.clone_from(&header.records);
        self.reached = header.reached;
        self.needs.clone_from(&header.needs);
        self.holds.clone_from(&header.earlier_needs);
    }
}

type Reply = oneshot::Sender<Result<(), Error>>;

pub enum Task {
    Save(Box<Snapshot>),
    Delete(u64),
    /// Deletes the checkpoints that belong to none of these queries.
    Sweep(BTreeSet<u64>),
    /// Saves it as both checkpoints of a query that has no engine.
    Replace(Box<Snapshot>, Reply),
    /// Deletes those of a query that has no engine, and that goes on from its start.
    Forget(Arc<Query>, Reply),
    /// Leaves no copy of any that was replaced, or is not of the queries that there are by then.
    Purge(Box<dyn FnOnce() -> BTreeSet<u64> + Send>, Reply),
}

fn answer(reply: Reply, outcome: Result<(), Error>) -> Result<(), Error> {
    drop(reply.send(outcome.clone()));
    outcome
}

#[derive(Clone)]
pub struct Snapshot {
    pub query: Arc<Query>,
    /// Its `earlier_needs` and `records`, and the record's `bytes`, are filled in when it is written.
    pub header: Header,
    pub record: CheckpointRecord,
    pub state: engine::Snapshot,
    /// The uptime when the runner began to take it.
    pub begun: Duration,
}

/// The stored checkpoints of a query that are sound, newest first. After an error, one may still be
/// there: sled cannot be opened on a full disk.
pub fn load(
    runtime: &Runtime,
    query: u64,
) -> impl Iterator<Item = Result<(Header, Stored), StoreError>> {
    [Generation::Latest, Generation::Previous].into_iter().filter_map(move |generation| {
        let loaded = runtime.store.checkpoints().load(query, generation);
        let loaded =
            loaded.inspect_err(|error| tracing::warn!(%error, "a checkpoint is unreadable"));
        let decode = |Checkpoint { header, parts, files }| {
            Some((codec::take(&mut &*header)?, Stored { parts, files }))
        };
        loaded.map(|checkpoint| checkpoint.and_then(decode)).transpose()
    })
}

pub struct Timings {
    pub checkpoints: Histogram,
    pub failed_checkpoints: Counter,
}

impl Default for Timings {
    fn default() -> Self {
        let checkpoints = Histogram::new(exponential_buckets(0.001, 2.0, 16));
        Self { checkpoints, failed_checkpoints: Counter::default() }
    }
}

pub struct Checkpointer {
    pub runtime: Arc<Runtime>,
    /// The uptime before which sled is not copied again.
    compacts_from: Duration,
}

impl Checkpointer {
    pub fn new(runtime: Arc<Runtime>) -> Self {
        Self { runtime, compacts_from: Duration::ZERO }
    }

    pub fn turn(&mut self) -> Turn {
        let Some(tasks) = self.runtime.checkpoints.take() else { return Turn::Done };
        self.perform(tasks);
        let is_tidy = self.give_disk_back().unwrap_or_else(|error| {
            tracing::warn!(%error, "the disk of old checkpoints could not be given back");
            false
        });
        Turn::Wait((!is_tidy).then_some(TIDYING_PAUSE))
    }

    /// False if some is left for later.
    fn give_disk_back(&mut self) -> Result<bool, StoreError> {
        let (checkpoints, timeline) = (self.runtime.store.checkpoints(), &self.runtime.timeline);
        let are_runs_gone = checkpoints.collect_runs()?;
        if checkpoints.is_mostly_dead()? {
            let begun = timeline.uptime();
            if begun < self.compacts_from {
                return Ok(false);
            }
            checkpoints.compact()?;
            let cost = timeline.uptime().saturating_sub(begun);
            self.compacts_from = begun + TIDYING_PAUSE.max(10 * cost);
        }
        Ok(are_runs_gone)
    }

    pub fn perform(&self, tasks: Vec<Task>) {
        for task in tasks {
            let done = match task {
                Task::Save(snapshot) => self.save(*snapshot),
                Task::Delete(query) => self.delete(query),
                Task::Sweep(live) => self.sweep(&live),
                Task::Replace(snapshot, reply) => answer(reply, self.replace(*snapshot)),
                Task::Forget(query, reply) => answer(reply, self.forget(&query)),
                Task::Purge(live, reply) => answer(reply, self.purge(&live())),
            };
            if let Err(error) = done {
                tracing::warn!(%error, "the checkpoint store could not be written");
            }
        }
    }

    fn save(&self, snapshot: Snapshot) -> Result<(), Error> {
        let (query, begun) = (Arc::clone(&snapshot.query), snapshot.begun);
        if query.is_retired() {
            return Ok(());
        }
        let written = self.write(snapshot);
        let cost = self.runtime.timeline.uptime().saturating_sub(begun);
        self.runtime.timings.checkpoints.observe(cost.as_secs_f64());
        self.runtime.timings.failed_checkpoints.inc_by(written.is_err().into());
        query.saves.send_modify(|saves| {
            saves.attempts += 1;
            saves.last_failed = written.is_err();
            saves.last_cost = cost;
            if let Ok(header) = &written {
                saves.earlier_reached = saves.reached;
                saves.adopt(header);
            }
        });
        query.chain.own.raise();
        self.runtime.cleaner.raise();
        written.map(drop)
    }

    fn write(&self, snapshot: Snapshot) -> Result<Header, Error> {
        let Snapshot { query, mut header, mut record, state, .. } = snapshot;
        let stored = state.store().map_err(StoreError::State)?;
        record.bytes = stored.bytes();
        // A restored engine never gives again what lies before its checkpoint.
        query.feeds.sync()?;
        if !query.feeds.synced_covers(header.given) {
            return Err(lost_frames());
        }
        let Saves { records, needs, .. } = query.saves.borrow().clone();
        record.id = records.first().map_or(1, |last| last.id + 1);
        record.committed = self.runtime.timeline.now();
        header.earlier_needs = needs;
        header.records = [record].into_iter().chain(records).take(RECORDS_KEPT).collect();
        let Stored { parts, files } = stored;
        let checkpoint = Checkpoint { header: codec::to_bytes(&header), parts, files };
        self.runtime.store.checkpoints().save(query.id, &checkpoint)?;
        header.records[0].committed = self.runtime.timeline.now();
        Ok(header)
    }

    fn delete(&self, query: u64) -> Result<(), Error> {
        Ok(self.runtime.store.checkpoints().delete(query)?)
    }

    fn replace(&self, snapshot: Snapshot) -> Result<(), Error> {
        self.save(snapshot.clone())?;
        self.save(snapshot)
    }

    fn forget(&self, query: &Query) -> Result<(), Error> {
        self.delete(query.id)?;
        let starts = query.record().sources.iter().map(|source| source.start.entry).collect();
        let attempts = query.saves.borrow().attempts;
        query.saves.send_replace(Saves { attempts, ..Saves::none(starts) });
        Ok(())
    }

    fn purge(&self, live: &BTreeSet<u64>) -> Result<(), Error> {
        self.sweep(live)?;
        Ok(self.runtime.store.purge()?)
    }

    fn sweep(&self, live: &BTreeSet<u64>) -> Result<(), Error> {
        let stored = self.runtime.store.checkpoints().queries()?;
        stored.into_iter().filter(|id| !live.contains(id)).try_for_each(|id| self.delete(id))
    }
}
