//! The server below HTTP: the catalog, ingest, runners, feeds, the clock and retention.
//!
//! Requests come in through [`Service`]. Seven kinds of worker do the rest, a turn at a time: the
//! committer, a runner for each query, the pager, the checkpointer, the cleaner, the indexer and the
//! eraser. The runners share a pool of threads.

mod answer;
mod clock;
mod connectors;
mod definitions;
mod erasure;
mod export;
mod feeds;
mod filter;
mod functions;
mod ingest;
mod link;
mod memory;
mod observe;
mod queries;
mod repair;
mod replacing;
mod room;
mod rows;
mod select;
#[cfg(test)]
mod simulation;
mod sql;
mod streams;
mod subscription;
mod table;
mod tenant;
#[cfg(test)]
mod tests;
mod threads;
mod trimming;
mod upload;
mod waiting;

use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

pub use self::answer::{LARGE_ANSWER_BYTES, ParkedAnswer};
pub use self::definitions::Apply;
use self::erasure::{Eraser, Progresses};
pub use self::erasure::{Erasure, ErasureReport, key_of_condition};
#[cfg(test)]
pub use self::feeds::Page;
pub use self::feeds::ReadFrom;
pub use self::filter::ResultFilter;
pub use self::functions::FunctionStatus;
pub use self::ingest::{Append, Appended};
pub use self::link::{AppendCounts, Appender, BadRecord, Link, SourceBatch};
use self::memory::Memory;
pub use self::observe::{Diagnosis, RecentProgress};
pub use self::queries::PutQuery;
pub use self::repair::RepairReport;
pub use self::replacing::IfMatch;
pub use self::room::PartitionRoom;
pub use self::rows::{CsvColumns, Listing, write_row, write_snapshot_result};
pub use self::select::{Permit, Selected};
pub use self::sql::{ConnectorHost, SqlAction, SqlOutcome};
pub use self::streams::StreamStatus;
pub use self::subscription::{Due, FeedEvent, Subscription};
pub use self::tenant::{Binding, Rate, Rates, Sender, View};
use self::threads::Threads;
pub use self::upload::{Upload, Uploader};
pub use crate::base::{ClockKind, Config, Error, ErrorKind, Limits, Role};
use crate::catalog::Catalog;
use crate::catalog::cleaner::Cleaner;
pub use crate::catalog::connector::{SinkCursor, Unconfirmed};
pub use crate::clock::time_of_day::{ClockState, ClockStatus};
use crate::clock::timeline::{Clock, MachineClock, Timeline};
use crate::control::ControlLog;
pub use crate::control::{ConnectorRecord, ErasurePhase, Halt, TableTies};
pub use crate::diagnose::lateness::{Lateness, LatenessRequest, Losses};
pub use crate::feed::{EndReason, Extent, FeedKind, Items};
pub use crate::ingest::{Change, ConnectorDefinition};
use crate::ingest::{Committer, Writes};
use crate::maintenance::backup;
use crate::migration;
use crate::rows::Indexes;
pub use crate::rows::{Lookup, Row};
use crate::runtime::Runtime;
use crate::runtime::admission::Admission;
pub use crate::runtime::checkpoint::CheckpointRecord;
use crate::runtime::checkpoint::Checkpointer;
use crate::runtime::pool::Pool;
pub use crate::runtime::progress::{BatchReport, REPORTS_KEPT};
#[cfg(test)]
pub use crate::runtime::status::QueryState;
pub use crate::runtime::status::QueryStatus;
use crate::store::Store;
pub use crate::stream::{RowsWanted, key_of};

/// A handle on one running service. Its futures never block the thread that polls them, and a write
/// whose future is dropped is still stored whole or not at all.
#[derive(Clone)]
pub struct Service(Arc<Handle>);

struct Handle {
    /// Let go at shutdown, which frees the data folder however many handles remain.
    parts: RwLock<Option<Arc<Parts>>>,
    timeline: Arc<Timeline>,
    memory: Arc<Memory>,
    threads: Mutex<Option<Threads>>,
    is_closing: watch::Sender<bool>,
    /// Held while a folder of definitions is applied or dumped.
    applying: Arc<tokio::sync::Mutex<()>>,
    clock_was_set: watch::Sender<()>,
}

/// Each is handed to the parts that need it, and only the service knows them all.
struct Parts {
    store: Store,
    catalog: Arc<Catalog>,
    runtime: Arc<Runtime>,
    writes: Arc<Writes>,
    indexes: Indexes,
    /// For reads of those.
    lookups: Admission,
    is_closing: watch::Receiver<bool>,
    erasing: Progresses,
}

impl Parts {
    fn cleaner(&self) -> Cleaner {
        Cleaner {
            catalog: Arc::clone(&self.catalog),
            timeline: Arc::clone(&self.runtime.timeline),
            cache: Arc::clone(&self.runtime.cache),
        }
    }
}

/// The workers of a service that has no threads yet.
struct Workers {
    committer: Committer,
    checkpointer: Checkpointer,
    cleaner: Cleaner,
    eraser: Eraser,
    pool: Arc<Pool>,
}

impl Service {
    /// Locks the data folder, recovers it and starts the workers. This blocks, but not for queries
    /// to catch up.
    pub fn open(config: Config) -> Result<Self, Error> {
        let is_manual = config.clock == ClockKind::Manual;
        let clock = Box::new(MachineClock { is_manual, started: Instant::now() });
        let (service, workers) =
            Self::assemble(Store::open(&config.data_dir)?, clock, config.limits)?;
        *service.0.threads.lock() = Some(Threads::start(&service.parts()?, workers)?);
        Ok(service)
    }

    fn assemble(
        store: Store,
        clock: Box<dyn Clock>,
        limits: Limits,
    ) -> Result<(Self, Workers), Error> {
        let mut control = ControlLog::open(&store)?;
        migration::migrate(&store, &mut control, limits.memory)?;
        backup::renumber_copy(&store, &mut control)?;
        let catalog = Arc::new(Catalog::open(store.clone(), limits.clone(), &control.definitions)?);
        let horizon = catalog.latest_stamp(&control.log);
        let timeline = Timeline::new(clock, horizon, control.definitions.leap);
        let writes = Arc::new(Writes::new(&timeline));
        let memory = Arc::new(Memory::new(&catalog.memory, store.folder(), &limits));
        let runtime =
            Arc::new(Runtime::new(store.clone(), timeline, limits, catalog.memory.clone()));
        runtime.start_all(catalog.queries());
        let is_closing = watch::Sender::new(false);
        let indexes = Indexes::open(store.clone(), catalog.memory.clone());
        let parts = Arc::new(Parts {
            store,
            catalog: Arc::clone(&catalog),
            runtime: Arc::clone(&runtime),
            writes: Arc::clone(&writes),
            indexes,
            lookups: Admission::new(rows::LOOKUPS_AT_ONCE),
            is_closing: is_closing.subscribe(),
            erasing: Progresses::default(),
        });
        let workers = Workers {
            checkpointer: Checkpointer::new(Arc::clone(&runtime)),
            cleaner: parts.cleaner(),
            eraser: Eraser::new(Arc::clone(&parts)),
            pool: Pool::new(Arc::clone(&runtime.timeline), threads::cores()),
            committer: Committer::new(control, catalog, runtime, writes),
        };
        let handle = Handle {
            timeline: Arc::clone(&parts.runtime.timeline),
            parts: RwLock::new(Some(parts)),
            memory,
            threads: Mutex::new(None),
            applying: Arc::default(),
            is_closing,
            clock_was_set: watch::Sender::new(()),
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
        let parts = self.0.parts.write().take();
        if let Some((threads, parts)) = threads.take().zip(parts) {
            threads.stop(&parts);
        }
    }

    /// Why the service takes no writes at all, if it does not.
    pub fn readiness(&self) -> Result<(), Error> {
        if *self.0.is_closing.borrow() {
            return Err(Error::ShuttingDown);
        }
        self.parts()?.writes.readiness()
    }

    fn parts(&self) -> Result<Arc<Parts>, Error> {
        self.0.parts.read().clone().ok_or(Error::ShuttingDown)
    }
}
