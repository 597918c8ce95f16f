//! A query's results and rejects: two logs that one runner writes and anyone reads by seq.
//!
//! Inside the service an item is known by its count, which has no gaps. See `numbering` for how
//! that becomes the seq that clients see.

mod audit;
mod batches;
mod counted;
mod draft;
mod erasure;
mod frame;
mod given;
mod numbering;
mod owner;
mod publisher;
mod render;
mod replay;
mod stored;
mod tail;
mod transcript;

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

pub use self::audit::Audit;
pub use self::batches::BatchReader;
pub use self::counted::batch_of;
use self::draft::Outgoing;
pub use self::erasure::{RejectedEvent, without_rejects};
use self::numbering::Numbering;
pub use self::numbering::unused_seq;
use self::owner::{Owner, OwnerGuard};
pub use self::publisher::{Positions, Publisher, reset_row};
use self::render::Renderer;
pub use self::render::{Extent, Items};
pub use self::replay::{GivenEarly, Trial, read_settled};
use self::tail::Tail;
pub use self::transcript::Transcript;
use crate::base::allowance::Allowance;
use crate::base::retained::RetainedLog;
use crate::base::{Error, codec};
use crate::control::{FeedPosition, FeedsRecord, Jump, Seqs};
use crate::plan::Retention;
use crate::store::{LogId, LogOptions, NewFrame, Seek, Store, StoreError};
use crate::time::{ClockTime, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FeedKind {
    Results,
    Rejects,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndReason {
    Finished,
    Deleted,
}

impl EndReason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Finished => "finished",
            Self::Deleted => "deleted",
        }
    }
}

/// All that readers of one name follow. It outlasts a replacement of the query.
pub struct Feeds {
    pub results: Feed,
    pub rejects: Feed,
    pub status: watch::Sender<FeedStatus>,
    owner: Owner,
    is_whole: AtomicBool,
}

/// Changed only after the items that it follows can be read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FeedStatus {
    pub watermark: Option<Timestamp>,
    pub end: Option<EndReason>,
}

impl Feeds {
    pub fn open(store: &Store, record: &FeedsRecord, policy: Retention) -> Self {
        let feeds = Self {
            results: Feed::open(
                store,
                LogId::Results(record.log),
                record.before_log.results,
                policy,
            ),
            rejects: Feed::open(
                store,
                LogId::Rejects(record.log),
                record.before_log.rejects,
                policy,
            ),
            status: watch::Sender::default(),
            owner: Owner::default(),
            is_whole: AtomicBool::new(false),
        };
        feeds.set_jumps(&record.jumps);
        feeds
    }

    /// No new jump may lie before an item that is stored.
    pub fn set_jumps(&self, jumps: &[Jump]) {
        for kind in [FeedKind::Results, FeedKind::Rejects] {
            *self.get(kind).numbering.write() = Numbering::new(jumps, kind);
        }
        self.wake_readers();
    }

    /// A jump from where the logs end to above `floor`, and above any seq that they can have given.
    pub fn jump(&self, floor: u64) -> Jump {
        let (end, given) = (self.end(), self.highest_cursors());
        let after = Seqs { results: end.results.seq, rejects: end.rejects.seq };
        Jump { after, to: unused_seq(floor.max(given.results).max(given.rejects)) }
    }

    pub fn highest_cursors(&self) -> Seqs {
        Seqs { results: self.results.highest_cursor(), rejects: self.rejects.highest_cursor() }
    }

    /// Whether it is known how far their numbers went before the server started. A crash can take
    /// items that were read, and until a replay has given them again, it is not.
    pub fn is_whole(&self) -> bool {
        self.is_whole.load(Ordering::SeqCst)
    }

    pub fn set_whole(&self) {
        if !self.is_whole.swap(true, Ordering::SeqCst) {
            self.wake_readers();
        }
    }

    /// How many items lie before a client's cursor. One that a replay may yet reach is let through.
    pub fn locate(&self, kind: FeedKind, after: u64) -> Result<u64, Error> {
        let (is_whole, feed) = (self.is_whole(), self.get(kind));
        let numbering = feed.numbering();
        let count = numbering.count(after).map_err(|kept| Error::CursorWithdrawn {
            after,
            kept: numbering.seq(kept),
            resume_after: numbering.cursor(kept),
        })?;
        if count < feed.oldest_after() {
            return Err(feed.expired(count));
        }
        if is_whole && count > feed.highest_count() {
            return Err(Error::CursorUnknown { after, last: feed.last_seq() });
        }
        Ok(count)
    }

    pub fn get(&self, kind: FeedKind) -> &Feed {
        match kind {
            FeedKind::Results => &self.results,
            FeedKind::Rejects => &self.rejects,
        }
    }

    pub fn both(&self) -> [&Feed; 2] {
        [&self.results, &self.rejects]
    }

    /// The id of the one query that may write. Nothing is written while this is held.
    pub fn owner(&self) -> OwnerGuard<'_> {
        self.owner.lock()
    }

    /// It does not wait for a write that is under way. Hold [`Feeds::owner`] for that.
    pub fn set_owner(&self, query: Option<u64>) {
        self.owner.set(query);
    }

    pub fn set_retention(&self, policy: Retention) {
        self.both().iter().flat_map(|feed| feed.stored()).for_each(|log| log.set_policy(policy));
    }

    pub fn end(&self) -> Positions {
        Positions { results: self.results.end(), rejects: self.rejects.end() }
    }

    pub fn sync(&self) -> Result<(), Error> {
        self.both().iter().try_for_each(|feed| Ok(feed.stored()?.log.sync()?))
    }

    /// Whether all before `given` is durable. A failed sync in another thread may have lost some.
    pub fn synced_covers(&self, given: Positions) -> bool {
        let is_synced = |feed: &Feed, seq| {
            feed.stored().is_ok_and(|stored| feed.base + stored.log.synced_end().item >= seq)
        };
        self.end().covers(given)
            && is_synced(&self.results, given.results.seq)
            && is_synced(&self.rejects, given.rejects.seq)
    }

    pub fn announce(&self, status: FeedStatus) {
        let before = *self.status.borrow();
        if before != status {
            self.status.send_replace(status);
        }
        if before.end != status.end {
            self.wake_readers();
        }
    }

    pub fn wake_readers(&self) {
        self.both().iter().for_each(|feed| feed.changed.send_replace(()));
    }
}

pub struct Feed {
    id: LogId,
    stored: Result<RetainedLog, Error>,
    /// The seqs up to this one were given by a query of the same name that was deleted.
    base: u64,
    numbering: RwLock<Numbering>,
    pub changed: watch::Sender<()>,
    tail: Mutex<Tail>,
}

impl Feed {
    fn open(store: &Store, id: LogId, base: u64, policy: Retention) -> Self {
        let log = store.log(id, LogOptions::APPENDED).map_err(Error::from);
        let stored = log.map(|log| RetainedLog::new(log, policy));
        let (numbering, changed, tail) = Default::default();
        Self { id, stored, base, numbering, changed, tail }
    }

    pub fn stored(&self) -> Result<&RetainedLog, Error> {
        self.stored.as_ref().map_err(Error::clone)
    }

    pub fn end(&self) -> FeedPosition {
        let Ok(RetainedLog { log, .. }) = &self.stored else {
            return FeedPosition { seq: self.base, batches: 0 };
        };
        let batches = log.last_stamp().map_or(0, |(_, place)| place);
        FeedPosition { seq: self.base + log.end().item, batches }
    }

    fn numbering(&self) -> Numbering {
        self.numbering.read().clone()
    }

    /// What clients know the last of so many items by.
    pub fn seq(&self, count: u64) -> u64 {
        self.numbering.read().seq(count)
    }

    /// How many items its log has been given.
    pub fn given(&self) -> u64 {
        self.end().seq - self.base
    }

    pub fn last_seq(&self) -> u64 {
        self.seq(self.end().seq)
    }

    /// The most items that anyone can have seen since the server started.
    pub fn highest_count(&self) -> u64 {
        self.end().seq.max(self.tail.lock().highest.seq)
    }

    /// Since the server started. A failed sync may have taken it out of the log again.
    fn has_written_batch(&self, batch: u64) -> bool {
        batch < self.tail.lock().highest.batches
    }

    fn highest_cursor(&self) -> u64 {
        self.numbering().cursor(self.highest_count())
    }

    fn expired(&self, count: u64) -> Error {
        let oldest_after = self.numbering().cursor(self.oldest_after());
        Error::CursorExpired { after: self.seq(count), oldest_after }
    }

    /// How many items lie before the first one that is held.
    pub fn oldest_after(&self) -> u64 {
        self.base + self.stored.as_ref().map_or(0, |stored| stored.log.start().item)
    }

    /// Moves a reader past what a deleted query gave. That is no gap, since a reset comes next.
    pub fn skip_deleted(&self, after: u64) -> u64 {
        after.max(self.base)
    }

    /// Publishes a frame, with no sync. `from` is where its writer takes the log to end.
    fn append(&self, frame: &Outgoing, now: ClockTime) -> Result<(), Error> {
        let (&Outgoing { from, to, ref meta, ref bytes, ref payload }, stored) =
            (frame, self.stored()?);
        let time = stored.log.last_stamp().map_or(now, |(last, _)| last.max(now));
        stored.make_room(payload.stored_bytes(), time)?;
        if self.end() != from {
            return Err(lost_frames());
        }
        let (items, meta) = ((to.seq - from.seq) as u32, &codec::to_bytes(meta));
        stored.log.append(&[NewFrame { items, time, place: to.batches, meta, payload }])?;
        let mut tail = self.tail.lock();
        tail.highest = tail.highest.max(to);
        if items > 0 {
            match self.changed.receiver_count() {
                0 => tail.clear(),
                _ => tail.remember(from.seq..to.seq, bytes),
            }
            drop(tail);
            self.changed.send_replace(());
        }
        Ok(())
    }

    /// While anyone follows it, its newest frames stay in memory, as far as `memory` has room.
    pub fn follow(&self, memory: &Allowance) -> watch::Receiver<()> {
        self.tail.lock().memory.get_or_insert_with(|| memory.clone());
        self.changed.subscribe()
    }

    /// What one frame in memory holds after so many items.
    pub fn read_recent(&self, after: u64, extent: Extent) -> Option<Items> {
        let frame = self.tail.lock().frame_after(after)?;
        let items = frame.rendered(|| self.numbering())?.following(after, extent);
        Some(items).filter(|items| !items.is_empty())
    }

    /// What follows so many items. It reads the log, and so blocks.
    pub fn read(&self, after: u64, extent: Extent) -> Result<Items, Error> {
        let log = &self.stored()?.log;
        let mut reader = log.reader(Seek::Item(after.saturating_sub(self.base)));
        let mut renderer = Renderer::new(after, extent, self.numbering());
        while !renderer.is_full() && renderer.last_seq() < self.end().seq {
            match reader.next_frame() {
                Ok(Some(frame)) => {
                    renderer.add_frame(self.base + frame.header.position.item, &frame.payload)?;
                }
                Ok(None) => break,
                Err(_) if renderer.last_seq() > after => break,
                Err(StoreError::Trimmed { .. }) => return Err(self.expired(after)),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(renderer.finish())
    }

    pub fn delete_files(&self, store: &Store) -> Result<(), StoreError> {
        match &self.stored {
            Ok(stored) => stored.log.delete(),
            Err(_) => store.delete_log(self.id),
        }
    }
}

pub fn lost_frames() -> Error {
    Error::ResultsLost
}
