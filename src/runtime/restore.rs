//! A query's engine where a replay begins: at a checkpoint, or at the start of its input.

use std::sync::Arc;

use super::Runtime;
use super::checkpoint::{self, Header};
use super::query::{Query, Source};
use crate::base::Error;
use crate::control::Restart;
use crate::engine::{Engine, Failure, Snapshot};
use crate::feed::{Positions, read_settled};
use crate::paged::Stored;
use crate::plan::Plan;
use crate::store::StoreError;

/// Why a query's engine cannot be had, or cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum Abort {
    /// It would end the same way again.
    #[error("{0}")]
    Failure(String),
    /// Its results or its state could not be written or read, which may pass.
    #[error(transparent)]
    Storage(#[from] Error),
    #[error("{}", Failure::Interrupted)]
    Interrupted,
}

impl From<Failure> for Abort {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Interrupted => Self::Interrupted,
            Failure::Paging(fault) => Self::Storage(StoreError::State(fault).into()),
            failure => Self::Failure(failure.to_string()),
        }
    }
}

pub struct Restored {
    pub engine: Engine,
    /// How much of the feeds lies before it.
    pub given: Positions,
    /// `None` at the start.
    pub checkpoint: Option<Header>,
}

impl Restored {
    /// From the newest checkpoint that is sound, or else from the start. `before_decoding` is told
    /// the size of each that is tried.
    pub fn latest(
        runtime: &Runtime,
        query: &Query,
        mut before_decoding: impl FnMut(u64),
    ) -> Result<Self, Abort> {
        plan(query)?;
        for feed in query.feeds.both() {
            feed.stored().map_err(|error| Abort::Failure(error.to_string()))?;
        }
        let is_new = query.record().created > runtime.timeline.opened_at;
        let has_none = is_new && query.saves.borrow().attempts == 0;
        let mut unreadable = None;
        let restored = checkpoint::load(runtime, query.id)
            .take(if has_none { 0 } else { usize::MAX })
            .filter(|loaded| {
                loaded.iter().all(|(header, _)| query.feeds.end().covers(header.given))
            })
            .find_map(|loaded| {
                let restored = loaded.map_err(|error| Abort::Storage(error.into())).and_then(
                    |(header, stored)| {
                        before_decoding(stored.parts.iter().map(|part| part.len() as u64).sum());
                        Self::at_checkpoint(runtime, query, header, stored).inspect_err(
                            |error| tracing::warn!(%error, "a checkpoint cannot be restored"),
                        )
                    },
                );
                if let Err(Abort::Storage(error)) = restored {
                    unreadable = Some(error);
                    return None;
                }
                restored.ok()
            });
        match (restored, unreadable) {
            (Some(restored), _) => Ok(restored),
            (None, Some(error)) if !query.can_replay_from_start() => Err(error.into()),
            (None, _) => Self::at_start(runtime, query),
        }
    }

    pub fn at_start(runtime: &Runtime, query: &Query) -> Result<Self, Abort> {
        let record = query.record();
        if let Some(Restart { starts, commands_done, results, rejects, .. }) =
            &record.erased.restart
        {
            let limit = runtime.limits.max_state_bytes;
            let plan = query.plan_before(*commands_done as u64).or_else(|_| query.latest_plan());
            let mut engine =
                Engine::new(plan.map_err(Abort::Failure)?, starts, limit, runtime.space());
            engine.skip_commands(*commands_done);
            return Ok(Self::new(
                query,
                engine,
                Positions { results: *results, rejects: *rejects },
                None,
            ));
        }
        let starts = Vec::from_iter(record.sources.iter().map(|source| source.start));
        // With its first commands gone, so is its input, and reading that says so.
        let plan =
            if query.has_lost_its_start() { query.latest_plan() } else { query.plan_before(0) };
        let engine = Engine::new(
            plan.map_err(Abort::Failure)?,
            &starts,
            runtime.limits.max_state_bytes,
            runtime.space(),
        );
        let (results, rejects) = (record.feeds.results_start, record.feeds.rejects_start);
        Ok(Self::new(query, engine, Positions { results, rejects }, None))
    }

    pub fn at_checkpoint(
        runtime: &Runtime,
        query: &Query,
        header: Header,
        stored: Stored,
    ) -> Result<Self, Abort> {
        let space = runtime.space();
        let snapshot = Snapshot::open(stored, &space)?;
        let plan = query.plan_of(&snapshot).map_err(Abort::Failure)?;
        let engine = Engine::restore(plan, &snapshot, runtime.limits.max_state_bytes, space)?;
        Ok(Self::new(query, engine, header.given, Some(header)))
    }

    fn new(query: &Query, mut engine: Engine, given: Positions, header: Option<Header>) -> Self {
        if let Some(withheld) = query.record().withheld {
            engine.withhold_windows(withheld.started_by, withheld.ended_by);
        }
        if let Some(older) = query.record().older_items {
            let plan = Arc::clone(engine.plan());
            let sources = Vec::from_iter(query.sources.iter().map(Source::label));
            // The replay meets the same fault in the feeds, and deals with it there.
            let settled =
                read_settled(&query.feeds, &plan, &sources, given, older.counts).ok().flatten();
            settled.into_iter().for_each(|settled| engine.respect(settled));
        }
        Self { engine, given, checkpoint: header }
    }
}

pub fn plan(query: &Query) -> Result<Arc<Plan>, Abort> {
    query.latest_plan().map_err(Abort::Failure)
}
