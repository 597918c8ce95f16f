//! The server below HTTP: the catalog, ingest, runners, feeds, the clock and retention.
//!
//! Requests come in through [`Service`]. Four kinds of worker do the rest, each a plain value with
//! a `turn` method: the committer, a runner for each query, the checkpointer and the keeper.

mod clock;
mod connectors;
mod export;
mod feeds;
mod filter;
mod ingest;
mod link;
mod observe;
mod queries;
mod room;
mod select;
#[cfg(test)]
mod simulation;
mod sql;
mod streams;
mod subscription;
mod table;
#[cfg(test)]
mod tests;
mod threads;
mod waiting;

use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

pub use self::feeds::Position;
pub use self::filter::ResultFilter;
pub use self::ingest::Append;
pub use self::ingest::check_rules;
pub use self::link::{Appender, Link, Piece, Tally, Unreadable};
pub use self::observe::{Diagnosis, RecentProgress};
pub use self::queries::{PutQuery, QueryState, QueryStatus};
pub use self::select::Selected;
pub use self::sql::SqlOutcome;
pub use self::streams::StreamStatus;
use self::streams::read_records;
pub use self::subscription::FeedEvent;
use self::threads::Threads;
#[cfg(test)]
pub use self::{feeds::Page, ingest::Appended};
pub use crate::base::{ClockKind, Config, Error, ErrorKind, Limits};
pub use crate::catalog::connector::{SinkCursor, Unconfirmed};
use crate::catalog::keeper::Keeper;
use crate::catalog::shared::Shared;
pub use crate::clock::time_of_day::{ClockState, ClockStatus};
use crate::clock::timeline::{Clock, MachineClock, Timeline};
use crate::control::ControlLog;
pub use crate::control::{ConnectorRecord, Halt, Role};
pub use crate::diagnose::lateness::{Lateness, LatenessRequest, Losses};
pub use crate::feed::{EndReason, FeedKind, Items};
use crate::ingest::Committer;
pub use crate::ingest::Definition;
use crate::maintenance::backup;
use crate::migration;
pub use crate::runtime::checkpoint::CheckpointRecord;
use crate::runtime::checkpoint::Checkpointer;
pub use crate::runtime::progress::{BatchReport, REPORTS_KEPT};
use crate::store::Store;

/// What a `put` did, or in a dry run would do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Created,
    Changed,
    Unchanged,
}

/// A handle on one running service. Its futures never block the thread that polls them, and a write
/// whose future is dropped is still stored whole or not at all.
#[derive(Clone)]
pub struct Service(Arc<Handle>);

struct Handle {
    /// Let go at shutdown, which frees the data folder however many handles remain.
    shared: RwLock<Option<Arc<Shared>>>,
    timeline: Arc<Timeline>,
    threads: Mutex<Option<Threads>>,
    is_closing: watch::Sender<bool>,
}

/// The workers of a service that has no threads yet. Runners are made for `Shared::unstarted`.
struct Workers {
    committer: Committer,
    checkpointer: Checkpointer,
    keeper: Keeper,
}

impl Service {
    /// Locks the data folder, recovers it and starts the workers. This blocks, but not for queries
    /// to catch up.
    pub fn open(config: Config) -> Result<Self, Error> {
        let is_manual = config.clock == ClockKind::Manual;
        let clock = Box::new(MachineClock { is_manual, started: Instant::now() });
        let (service, workers) =
            Self::assemble(Store::open(&config.data_dir)?, clock, config.limits)?;
        *service.0.threads.lock() = Some(Threads::start(&service.shared()?, workers)?);
        Ok(service)
    }

    fn assemble(
        store: Store,
        clock: Box<dyn Clock>,
        limits: Limits,
    ) -> Result<(Self, Workers), Error> {
        let mut control = ControlLog::open(&store)?;
        migration::migrate(&store, &mut control)?;
        backup::renumber_copy(&store, &mut control)?;
        let shared =
            Arc::new(Shared::open(store, clock, limits, &control.definitions, &control.log)?);
        let workers = Workers {
            committer: Committer::new(Arc::clone(&shared), control),
            checkpointer: Checkpointer { shared: Arc::clone(&shared) },
            keeper: Keeper { shared: Arc::clone(&shared) },
        };
        let handle = Handle {
            timeline: Arc::clone(&shared.timeline),
            shared: RwLock::new(Some(shared)),
            threads: Mutex::new(None),
            is_closing: watch::Sender::new(false),
        };
        Ok((Self(Arc::new(handle)), workers))
    }

    /// Has long polls answer and feeds close, so that their connections can end. Writes still work.
    pub fn begin_shutdown(&self) {
        self.0.is_closing.send_replace(true);
    }

    /// Checkpoints every query, ends the workers and frees the data folder. This blocks.
    pub fn shutdown(&self) {
        self.begin_shutdown();
        let mut threads = self.0.threads.lock();
        let shared = self.0.shared.write().take();
        if let Some((threads, shared)) = threads.take().zip(shared) {
            threads.stop(&shared);
        }
    }

    /// Why the service takes no writes at all, if it does not.
    pub fn readiness(&self) -> Result<(), Error> {
        if *self.0.is_closing.borrow() {
            return Err(Error::ShuttingDown);
        }
        self.shared()?.outage.lock().clone().map_or(Ok(()), Err)
    }

    fn shared(&self) -> Result<Arc<Shared>, Error> {
        self.0.shared.read().clone().ok_or(Error::ShuttingDown)
    }
}
