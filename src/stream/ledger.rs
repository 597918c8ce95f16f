//! What ingest must know of a stream's past: its idempotency keys, its partitions, the progress
//! of its sources, and whether it is in an outage.
//!
//! All are in the stream's frames. They are copied to a log of their own from time to time, so that
//! start-up reads only the frames since, and so that they outlive the stream's retention.
//! Of the keys, that log holds only where they are.

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::frame::{self, Meta, ReceiptReader};
use super::keys::{Archive, Keys, Manifest, Receipt};
use super::partitions::Partitions;
use super::progress::{Sources, SourcesPage};
use crate::base::{Error, codec};
use crate::control::append_synced;
use crate::engine::{Content, Notice, Stamp};
use crate::paged::Pool;
use crate::store::{Log, LogId, LogOptions, Seek, Store, StoreError};
use crate::time::{ClockTime, Timestamp};

/// Start-up reads the headers of about this many frames at most.
const UNSAVED_FRAMES: u64 = 10_000;
/// A source's frames are read whole at start-up, so far fewer of them may wait.
const UNSAVED_ADVANCES: usize = 16;
const UNSAVED_PARTITIONS: usize = 100_000;
const UNSAVED_KEY_BYTES: usize = 8 << 20;
const PAGES_BEFORE_REWRITE: u64 = 1_000;
/// The log may grow by this much, and by its own size, between rewrites.
const SLACK_BYTES: u64 = 16 << 20;

/// A page is followed by a [`SourcesPage`], a [`Presence`] and a [`Manifest`].
#[derive(Serialize, Deserialize)]
struct LedgerPage {
    /// With the pages before it, it covers this many of the stream's frames.
    frames: u64,
    partitions: Vec<String>,
    /// Only format 1 has any, and no manifest.
    receipts: Vec<Receipt>,
}

#[derive(Serialize, Deserialize)]
struct Presence {
    /// Of each of the page's partitions.
    last_seen: Vec<ClockTime>,
    is_unheard: bool,
}

#[derive(Default)]
pub struct LedgerState {
    pub frames: u64,
    pub sources: Sources,
    pub partitions: Partitions,
    /// Whether the latest outage has no end.
    pub is_unheard: bool,
}

impl LedgerState {
    pub fn note_content(&mut self, content: &Content) {
        if let Content::Notice(Notice::Outage { until }) = content {
            self.is_unheard = until.is_none();
        }
    }
}

pub struct Ledger {
    pub log: Log,
    /// Add to them only while holding `memory`, so that a page covers its frames' keys.
    pub keys: Keys,
    memory: Mutex<LedgerState>,
    saved: Mutex<Saved>,
}

/// What the ledger's log holds.
struct Saved {
    frames: u64,
    archive: Archive,
    /// Its size after the last rewrite.
    rewritten_bytes: u64,
    /// Its pages lack or misstate something, or hold what has expired.
    is_outdated: bool,
}

impl Ledger {
    /// Reads the saved pages, then the frames of `events` that they do not cover.
    pub fn open(store: &Store, pool: &Pool, id: u64, events: &Log) -> Result<Self, Error> {
        let id = LogId::Ledger(id);
        let ledger = Self::load(store, pool, id, events).or_else(|error| {
            if error.may_pass() {
                return Err(error);
            }
            tracing::warn!(%error, "rebuilding a stream's ledger from its retained log");
            store.delete_log(id)?;
            Self::load(store, pool, id, events)
        })?;
        ledger.read_tail(events)?;
        Ok(ledger)
    }

    fn load(store: &Store, pool: &Pool, id: LogId, events: &Log) -> Result<Self, Error> {
        let log = store.log(id, LogOptions::SYNCED)?;
        let (mut memory, mut is_outdated) = (LedgerState::default(), false);
        let mut archive = Archive::new(pool.clone(), store.keys().clone(), events.clone());
        let (keys, mut manifest, mut spill_at) = (Keys::default(), None, UNSAVED_KEY_BYTES);
        let mut reader = log.reader(Seek::Start);
        while let Some(frame) = reader.next_frame()? {
            let mut bytes = frame.payload.as_slice();
            let page: LedgerPage = take(&mut bytes)?.ok_or_else(unreadable)?;
            take(&mut bytes)?.into_iter().for_each(|sources| memory.sources.load(sources));
            memory.frames = memory.frames.max(page.frames);
            let mut last_seen = Vec::new();
            if let Some(presence) = take::<Presence>(&mut bytes)? {
                (last_seen, memory.is_unheard) = (presence.last_seen, presence.is_unheard);
            }
            // Format 1 has no times, so any of its partitions may have sent the last frame.
            is_outdated |= last_seen.len() < page.partitions.len() || !page.receipts.is_empty();
            let latest = events.last_stamp().map_or(frame.header.time, |(time, _)| time);
            last_seen.resize(page.partitions.len(), latest);
            for (name, seen) in page.partitions.iter().zip(last_seen) {
                memory.partitions.load(name, seen);
            }
            keys.add(page.receipts);
            spill(&keys, &mut archive, &mut spill_at);
            manifest = take::<Manifest>(&mut bytes)?.or(manifest);
        }
        if let Some(manifest) = manifest {
            is_outdated |= archive.restore(manifest, &keys)?;
        }
        let saved = Saved { frames: memory.frames, archive, rewritten_bytes: 0, is_outdated };
        Ok(Self { log, keys, memory: Mutex::new(memory), saved: Mutex::new(saved) })
    }

    fn read_tail(&self, events: &Log) -> Result<(), Error> {
        let (mut saved, mut memory) = (self.saved.lock(), self.memory());
        if memory.frames < events.start().frame {
            memory.sources.lost_before = events.start().frame;
        }
        let mut reader = events.reader(Seek::Frame(memory.frames.max(events.start().frame)));
        let (mut receipts, mut spill_at) = (ReceiptReader::new(events), UNSAVED_KEY_BYTES);
        while let Some(header) = reader.next_header()? {
            let meta = Meta::of(&header)?;
            let has_advance = meta.note_bytes > 0 && meta.request.is_none();
            if (meta.adds_partitions || meta.is_notice || has_advance)
                && let Some(whole) =
                    events.reader(Seek::Frame(header.position.frame)).next_frame()?
            {
                let (entry, note) = frame::decode(whole)?;
                frame::partitions(&entry.content)
                    .iter()
                    .for_each(|name| memory.partitions.recover(name, header.time));
                memory.note_content(&entry.content);
                if has_advance {
                    let advance = serde_json::from_str(&note);
                    memory
                        .sources
                        .add(advance.map_err(|_| Error::unreadable("a source's position"))?);
                }
            }
            self.keys.add(receipts.of(&header)?);
            spill(&self.keys, &mut saved.archive, &mut spill_at);
        }
        memory.frames = events.end().frame;
        Ok(())
    }

    pub fn memory(&self) -> MutexGuard<'_, LedgerState> {
        self.memory.lock()
    }

    /// How many of the stream's frames it covers durably.
    pub fn saved_frames(&self) -> u64 {
        self.saved.lock().frames
    }

    /// Forgets old keys, and saves if that is due or the first `frames` are not yet covered. Gives
    /// the time at which more keys can go.
    pub fn tend(
        &self,
        frames: u64,
        now: ClockTime,
        horizon: Stamp,
    ) -> Result<Option<ClockTime>, Error> {
        let mut saved = self.saved.lock();
        saved.is_outdated |= self.keys.next_expiry().is_some_and(|time| time <= now);
        let keys_are_due =
            saved.archive.is_due(&self.keys) || self.keys.bytes_in_memory() > UNSAVED_KEY_BYTES;
        let rewrites = saved.is_outdated
            || self.log.end().frame - self.log.start().frame > PAGES_BEFORE_REWRITE
            || self.log.bytes() > SLACK_BYTES + 2 * saved.rewritten_bytes;
        let memory = self.memory();
        let (advances, partitions) =
            (memory.sources.unsaved.len(), memory.partitions.unsaved.len());
        let is_behind = saved.frames + UNSAVED_FRAMES < memory.frames
            || advances > UNSAVED_ADVANCES
            || partitions > UNSAVED_PARTITIONS;
        if rewrites || is_behind || keys_are_due || saved.frames < frames {
            let seen =
                if rewrites { memory.partitions.all() } else { memory.partitions.unsaved.clone() };
            let (names, last_seen) = seen.into_iter().unzip();
            let presence = Presence { last_seen, is_unheard: memory.is_unheard };
            let page =
                LedgerPage { frames: memory.frames, partitions: names, receipts: Vec::new() };
            let (sources, count) = (memory.sources.page(rewrites), self.keys.seal());
            drop(memory);
            let manifest = saved.archive.store(&self.keys, count, now)?;
            let rest: (SourcesPage, _, _) = (sources, presence, manifest);
            self.write(&codec::to_bytes(&(&page, rest)), rewrites, horizon)?;
            saved.archive.forget_earlier(&self.keys);
            let mut memory = self.memory();
            memory.partitions.unsaved.drain(..partitions);
            memory.sources.unsaved.drain(..advances);
            if rewrites {
                saved.rewritten_bytes = self.log.bytes();
            }
            (saved.frames, saved.is_outdated) = (page.frames, false);
        }
        Ok(self.keys.next_expiry())
    }

    /// Stores `horizon`'s time in place of every later one.
    pub fn clamp_times(&self, horizon: Stamp) -> Result<(), Error> {
        self.memory().partitions.clamp_times(horizon.time);
        let mut saved = self.saved.lock();
        saved.archive.clamp_times(&self.keys, horizon.time);
        saved.is_outdated = true;
        drop(saved);
        self.tend(0, horizon.time, horizon).map(drop)
    }

    /// Writes one page that has all, in a new segment.
    pub fn write_anew(&self, now: ClockTime, horizon: Stamp) -> Result<(), Error> {
        self.saved.lock().is_outdated = true;
        self.tend(0, now, horizon).map(drop)
    }

    pub fn verify_keys(&self) -> Result<(), Error> {
        Archive::verify(&self.keys)
    }

    /// The files of its keys go with the next collection.
    pub fn delete(&self) -> Result<(), StoreError> {
        self.saved.lock().archive.clear(&self.keys);
        self.log.delete()
    }

    fn write(&self, page: &[u8], replaces_all: bool, stamp: Stamp) -> Result<(), Error> {
        if replaces_all {
            self.log.roll()?;
        }
        let start = self.log.end().frame;
        append_synced(&self.log, stamp, page)?;
        // The page counts from here on, or the next save would store its advances a second time.
        if replaces_all && let Err(error) = self.log.drop_before(start) {
            tracing::debug!(%error, "a ledger's old pages are left for its next rewrite");
        }
        Ok(())
    }
}

/// Keeps a start that reads many keys from holding them all. Without room on disk it does hold them.
fn spill(keys: &Keys, archive: &mut Archive, at_bytes: &mut usize) {
    if keys.bytes_in_memory() > *at_bytes
        && archive.store(keys, keys.seal(), ClockTime(Timestamp::MIN)).is_err()
    {
        *at_bytes = usize::MAX;
    }
}

/// `None` at the end of a page.
fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<Option<T>, Error> {
    (!bytes.is_empty()).then(|| codec::take(bytes).ok_or_else(unreadable)).transpose()
}

fn unreadable() -> Error {
    Error::unreadable("a stream's ledger")
}
