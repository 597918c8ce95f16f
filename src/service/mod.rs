//! The server below HTTP: the catalog, ingest, runners, feeds, the clock and retention.
//!
//! Requests come in through [`Service`]. Four kinds of worker do the rest, each a plain value with
//! a `turn` method: the committer, a runner for each query, the checkpointer and the keeper.

mod backup;
mod cache;
mod checkpoint;
mod clock_reset;
mod codec;
mod committer;
mod config;
mod connector;
mod control;
mod disk_use;
mod error;
mod excerpt;
mod explain;
mod facade;
mod feed;
mod format_1;
mod keeper;
mod lateness;
mod metrics;
mod names;
pub mod offline;
mod progress;
mod query;
mod queue;
mod retained;
mod runner;
mod shared;
mod signal;
#[cfg(test)]
mod simulation;
mod stream;
mod table;
#[cfg(test)]
mod tests;
mod threads;
mod time_of_day;
mod timeline;
mod verify;
mod wire;

use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

pub use self::backup::copy_data_folder;
pub use self::checkpoint::CheckpointRecord;
use self::checkpoint::Checkpointer;
pub use self::clock_reset::{ClockReset, reset_clock};
use self::committer::Committer;
pub use self::committer::Definition;
pub use self::config::{ClockKind, Config, Limits};
pub use self::connector::{Appender, Link, Piece, SinkCursor, Tally, Unconfirmed, Unreadable};
use self::control::ControlLog;
pub use self::control::{ConnectorRecord, Halt, Role};
pub use self::disk_use::DiskUse;
pub use self::error::{Error, ErrorKind};
pub use self::facade::*;
pub use self::feed::{EndReason, FeedKind, Items};
use self::keeper::Keeper;
pub use self::lateness::{Lateness, LatenessRequest, Losses};
pub use self::progress::{BatchReport, REPORTS_KEPT};
use self::shared::Shared;
use self::threads::Threads;
pub use self::time_of_day::{ClockState, ClockStatus};
use self::timeline::{Clock, MachineClock, Timeline};
pub use self::verify::{Replay, verify_data_folder};
use crate::store::Store;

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
        format_1::migrate(&store, &mut control)?;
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
