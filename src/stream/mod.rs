//! A stream as the running server holds it.

pub mod cache;
pub mod erasure;
pub mod frame;
mod keyed;
pub mod keys;
pub mod ledger;
mod log_cursor;
pub mod partitions;
pub mod progress;
mod read_ahead;
mod reader;
mod records;
mod rules;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::{Mutex, RwLock};

use self::frame::RequestId;
use self::keyed::Keyed;
pub use self::keyed::{RowsPage, RowsWanted, key_of};
use self::ledger::Ledger;
pub use self::read_ahead::Halt;
pub use self::reader::StreamReader;
pub use self::records::{RecordsPage, read_records};
pub use self::rules::{check_rules, require_rules};
use crate::base::Error;
use crate::base::retained::RetainedLog;
use crate::base::signal::Readers;
use crate::control::StreamRecord;
use crate::engine::{Cursor, Stamp};
use crate::paged::Pool;
use crate::plan::{Start, StreamRules};
use crate::store::{LogId, LogOptions, Seek, Store, StoreError};

pub struct Stream {
    pub id: u64,
    pub name: String,
    pub readers: Readers,
    pub is_deleted: AtomicBool,
    /// Set while refused frames might come back after a crash. Readers must not pass this stamp.
    pub in_doubt_after: Mutex<Option<Stamp>>,
    /// How many entries readers may ask for. It follows the log's end once they are in the cache.
    pub entries: AtomicU64,
    /// The query for which expired events are being kept.
    pub held_by: Mutex<Option<String>>,
    /// Why its producers cannot be heard. Only the committer changes it.
    pub unheard: Mutex<BTreeSet<OutageCause>>,
    setup: RwLock<Arc<StreamConfig>>,
    events: Result<RetainedLog, Error>,
    ledger: Result<Ledger, Error>,
    keyed: Keyed,
    damage: Mutex<Option<String>>,
}

/// Of an outage of one stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OutageCause {
    /// The source with this id does not reach its other side.
    Source(u64),
    FullDisk,
}

pub struct StreamConfig {
    pub record: Arc<StreamRecord>,
    pub rules: StreamRules,
}

impl Stream {
    /// A stream whose files are damaged still opens, and gives the error to whoever needs them.
    pub fn open(store: &Store, pool: &Pool, setup: StreamConfig) -> Self {
        let id = setup.record.id;
        let log = store.log(LogId::Stream(id), LogOptions::SYNCED).map_err(Error::from);
        let ledger = log.clone().and_then(|log| Ledger::open(store, pool, id, &log));
        let damage = ledger.as_ref().err().map(Error::to_string);
        if let Some(error) = &damage {
            tracing::error!(stream = setup.record.name, error, "a stream's log is damaged");
        }
        Self {
            id,
            name: setup.record.name.clone(),
            readers: Readers::default(),
            is_deleted: AtomicBool::new(false),
            in_doubt_after: Mutex::new(None),
            entries: AtomicU64::new(log.as_ref().map_or(0, |log| log.end().frame)),
            held_by: Mutex::new(None),
            unheard: Mutex::default(),
            events: log.map(|log| RetainedLog::new(log, setup.rules.retention)),
            setup: RwLock::new(Arc::new(setup)),
            ledger,
            keyed: Keyed::new(store, pool),
            damage: Mutex::new(damage),
        }
    }

    pub fn setup(&self) -> Arc<StreamConfig> {
        Arc::clone(&self.setup.read())
    }

    pub fn reconfigure(&self, setup: StreamConfig) {
        if let Ok(events) = &self.events {
            events.set_policy(setup.rules.retention);
        }
        *self.setup.write() = Arc::new(setup);
    }

    pub fn events(&self) -> Result<&RetainedLog, Error> {
        self.events.as_ref().map_err(Error::clone)
    }

    pub fn ledger(&self) -> Result<&Ledger, Error> {
        self.ledger.as_ref().map_err(Error::clone)
    }

    /// Whether the latest outage in its log has no end.
    pub fn is_logged_as_unheard(&self) -> bool {
        self.ledger.as_ref().is_ok_and(|ledger| ledger.memory().is_unheard)
    }

    pub fn damage(&self) -> Option<String> {
        self.damage.lock().clone()
    }

    /// Keeps an error that a reader met for the stream's status, if it is damage.
    pub fn report(&self, error: StoreError) -> Error {
        match error {
            StoreError::Deleted => return Error::StreamNotFound(self.name.clone()),
            StoreError::Damaged { .. } => *self.damage.lock() = Some(error.to_string()),
            _ => {}
        }
        error.into()
    }

    /// Where a query that is registered now begins, and whether retention took part of its input.
    pub fn locate(&self, start: Start) -> Result<(Cursor, bool), Error> {
        let log = &self.events()?.log;
        let (first, end) = (log.start(), log.end());
        let at = |entry| Cursor { entry, event: 0 };
        let find = |seek| log.reader(seek).next_header().map_err(|error| self.report(error));
        Ok(match start {
            Start::Earliest => (at(first.frame), first.frame > 0),
            Start::Latest => (at(end.frame), false),
            Start::Offset(offset) if offset > end.item => {
                let message = format!("is past the stream's end: give at most {}", end.item);
                return Err(Error::fault("start_offset", message));
            }
            Start::Offset(offset) if offset < first.item => (at(first.frame), true),
            Start::Offset(offset) => {
                let cursor = find(Seek::Item(offset))?.map(|header| Cursor {
                    entry: header.position.frame,
                    event: offset.saturating_sub(header.position.item) as u32,
                });
                (cursor.unwrap_or(at(end.frame)), false)
            }
            Start::Time(time) => {
                let entry = find(Seek::Time(time))?.map_or(end.frame, |found| found.position.frame);
                (at(entry), entry == first.frame && entry > 0)
            }
        })
    }

    pub fn delete_files(&self, store: &Store) -> Result<(), StoreError> {
        self.delete_kept_rows()?;
        match &self.ledger {
            Ok(ledger) => ledger.delete()?,
            Err(_) => store.delete_log(LogId::Ledger(self.id))?,
        }
        match &self.events {
            Ok(events) => events.log.delete(),
            Err(_) => store.delete_log(LogId::Stream(self.id)),
        }
    }

    pub fn check_exists(&self) -> Result<(), Error> {
        if self.is_deleted.load(Ordering::SeqCst) {
            return Err(Error::StreamNotFound(self.name.clone()));
        }
        Ok(())
    }
}

/// Holds an idempotency key for a request that is under way.
pub struct Claim {
    pub stream: Arc<Stream>,
    pub request: RequestId,
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Ok(ledger) = &self.stream.ledger {
            ledger.keys.release(self.request);
        }
    }
}
