//! A query's engine where a replay begins: at a checkpoint, or at the start of its input.

use std::sync::Arc;

use super::Runtime;
use super::checkpoint::{self, Header};
use super::query::Query;
use crate::base::Error;
use crate::engine::{Engine, Failure};
use crate::feed::Positions;
use crate::paged::Space;
use crate::plan::Plan;

/// Why a query's engine cannot be had, or cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum Abort {
    /// It would end the same way again.
    #[error("{0}")]
    Failure(String),
    /// Its results could not be written or its checkpoint read, which may pass.
    #[error(transparent)]
    Storage(#[from] Error),
    #[error("{}", Failure::Interrupted)]
    Interrupted,
}

impl From<Failure> for Abort {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Interrupted => Self::Interrupted,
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
        let (limit, mut unreadable) = (runtime.limits.max_state_bytes, None);
        let restored = checkpoint::load(runtime, query.id)
            .take(if has_none { 0 } else { usize::MAX })
            .filter_map(|loaded| loaded.map_err(|error| unreadable = Some(error)).ok())
            .filter(|(header, _)| query.feeds.end().covers(header.given))
            .find_map(|(header, parts)| {
                before_decoding(parts.iter().map(|part| part.len() as u64).sum());
                Self::at_checkpoint(query, header, &parts, limit)
                    .inspect_err(|error| tracing::warn!(%error, "a checkpoint cannot be restored"))
                    .ok()
            });
        match (restored, unreadable) {
            (Some(restored), _) => Ok(restored),
            (None, Some(error)) if !query.can_replay_from_start() => Err(Error::from(error).into()),
            (None, _) => Self::at_start(query, limit),
        }
    }

    pub fn at_start(query: &Query, max_state_bytes: u64) -> Result<Self, Abort> {
        let record = query.record();
        let starts = Vec::from_iter(record.sources.iter().map(|source| source.start));
        let engine =
            Engine::new(plan(query)?, &starts, max_state_bytes, Space::in_memory(u64::MAX));
        let (results, rejects) = (record.feeds.results_start, record.feeds.rejects_start);
        Ok(Self::new(query, engine, Positions { results, rejects }, None))
    }

    pub fn at_checkpoint(
        query: &Query,
        header: Header,
        parts: &[Vec<u8>],
        max_state_bytes: u64,
    ) -> Result<Self, Abort> {
        let engine =
            Engine::restore(plan(query)?, parts, max_state_bytes, Space::in_memory(u64::MAX))?;
        Ok(Self::new(query, engine, header.given, Some(header)))
    }

    fn new(query: &Query, mut engine: Engine, given: Positions, header: Option<Header>) -> Self {
        if let Some(withheld) = query.record().withheld {
            engine.withhold_windows(withheld.started_by, withheld.ended_by);
        }
        Self { engine, given, checkpoint: header }
    }
}

pub fn plan(query: &Query) -> Result<Arc<Plan>, Abort> {
    let checked = query.checked.as_ref().map_err(|cause| Abort::Failure(cause.clone()))?;
    Ok(Arc::clone(&checked.plan))
}
