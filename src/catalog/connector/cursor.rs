//! How far a sink has come, in a log of its own. The last frame counts.

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::base::Error;
use crate::control::append_synced;
use crate::engine::Stamp;
use crate::store::{Log, LogId, LogOptions, Seek, Store};

/// Past this size the log starts over from its last frame.
const MOST_BYTES: u64 = 256 << 10;

/// Items are counted as a query's `seq` does: a cursor is the last seq, or the next offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SinkCursor {
    pub delivered: u64,
    pub unconfirmed: Option<Unconfirmed>,
}

/// The batch after `delivered`, which the other side may or may not have. It is stored before it is
/// sent, so that every retry sends the same items under the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unconfirmed {
    pub end: u64,
    /// Random. A restored backup gives old offsets to new events, which must not get an old id.
    pub tag: u32,
}

pub struct CursorLog {
    pub log: Log,
    durable: Mutex<SinkCursor>,
    /// Ahead of `durable` from a delivery until the next save.
    latest: Mutex<SinkCursor>,
}

impl CursorLog {
    pub fn open(store: &Store, id: u64) -> Result<Self, Error> {
        let log = store.log(LogId::Sink(id), LogOptions::SYNCED)?;
        let mut cursor = SinkCursor::default();
        if let Some(last) = log.end().frame.checked_sub(1)
            && let Some(frame) = log.reader(Seek::Frame(last)).next_frame()?
        {
            cursor = serde_json::from_slice(&frame.payload)
                .map_err(|_| Error::unreadable("a sink's cursor"))?;
        }
        Ok(Self { log, durable: Mutex::new(cursor), latest: Mutex::new(cursor) })
    }

    pub fn durable(&self) -> u64 {
        self.durable.lock().delivered
    }

    pub fn latest(&self) -> SinkCursor {
        *self.latest.lock()
    }

    pub fn note(&self, cursor: SinkCursor) {
        *self.latest.lock() = cursor;
    }

    /// After this no other cursor can come back in a crash. Says whether it wrote anything.
    pub fn save(&self, cursor: SinkCursor, stamp: Stamp) -> Result<bool, Error> {
        self.log.repair()?;
        if *self.durable.lock() == cursor {
            return Ok(false);
        }
        let starts_over = self.log.bytes() > MOST_BYTES;
        if starts_over {
            self.log.roll()?;
        }
        let frame = self.log.end().frame;
        let text =
            serde_json::to_vec(&cursor).map_err(|error| Error::Internal(error.to_string()))?;
        append_synced(&self.log, stamp, &text)?;
        *self.durable.lock() = cursor;
        self.note(cursor);
        if starts_over && let Err(error) = self.log.drop_before(frame) {
            tracing::debug!(%error, "a sink's old cursors are left for the next save");
        }
        Ok(true)
    }
}
