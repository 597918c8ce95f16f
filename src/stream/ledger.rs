//! What ingest must know of a stream's past: its idempotency keys, its partitions, the progress
//! of its sources, and whether it is in an outage.
//!
//! All are in the stream's frames. They are copied to a log of their own from time to time, so that
//! start-up reads only the frames since, and so that they outlive the stream's retention.

use std::collections::{HashMap, HashSet, VecDeque};

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::frame::{self, Meta, RequestId};
use super::partitions::Partitions;
use super::progress::{Sources, SourcesPage};
use crate::base::{Error, codec};
use crate::control::append_synced;
use crate::engine::{Content, Notice, Stamp};
use crate::store::{Log, LogId, LogOptions, Seek, Store};
use crate::time::{ClockTime, Duration};

const KEY_LIFETIME: Duration = Duration::from_seconds(24 * 3600);
/// Start-up reads the headers of about this many frames at most.
const UNSAVED_FRAMES: u64 = 10_000;
/// A source's frames are read whole at start-up, so far fewer of them may wait.
const UNSAVED_ADVANCES: usize = 16;
const UNSAVED_PARTITIONS: usize = 100_000;
const RECEIPTS_PER_PAGE: usize = 10_000;
const PAGES_BEFORE_REWRITE: u64 = 1_000;
/// The log may grow by this much, and by its own size, between rewrites.
const SLACK_BYTES: u64 = 16 << 20;

/// About what a key takes in memory, without the `skipped` of its answer.
const BYTES_PER_KEY: usize = 128;

/// The answer that a request with an idempotency key got.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipt {
    pub request: RequestId,
    pub time: ClockTime,
    pub first_offset: u64,
    pub accepted: u32,
    pub skipped: Box<str>,
}

/// The last page of each save is followed by a [`SourcesPage`] and a [`Presence`].
#[derive(Default, Serialize, Deserialize)]
struct LedgerPage {
    /// With the pages before it, it covers this many of the stream's frames.
    frames: u64,
    partitions: Vec<String>,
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
    /// Oldest first. The first has the number `expired`.
    receipts: VecDeque<Receipt>,
    expired: u64,
    numbers: HashMap<[u8; 16], u64>,
    running: HashSet<[u8; 16]>,
    /// Of all `receipts`.
    skipped_bytes: usize,
}

impl LedgerState {
    pub fn note_content(&mut self, content: &Content) {
        if let Content::Notice(Notice::Outage { until }) = content {
            self.is_unheard = until.is_none();
        }
    }

    pub fn add_receipt(&mut self, receipt: Receipt) {
        // A rewrite that was cut short leaves receipts in the log twice.
        if self.receipt(receipt.request).is_none_or(|known| known.time < receipt.time) {
            self.numbers.insert(receipt.request.key, self.receipts_ever());
            self.skipped_bytes += receipt.skipped.len();
            self.receipts.push_back(receipt);
        }
    }

    /// The first answer to this request, or else `None`, and the key is taken until `release`.
    /// At the `limit` a new key is refused, since to forget an old one could store its retry twice.
    pub fn claim(
        &mut self,
        request: RequestId,
        now: ClockTime,
        limit: usize,
    ) -> Result<Option<Receipt>, Error> {
        self.expire(now);
        let held = self.receipts.len() + self.running.len() + self.skipped_bytes / BYTES_PER_KEY;
        match self.receipt(request).filter(|receipt| now <= receipt.time + KEY_LIFETIME) {
            Some(receipt) if receipt.request == request => Ok(Some(receipt.clone())),
            Some(_) => Err(Error::IdempotencyKeyReused),
            None if self.running.contains(&request.key) => Err(Error::RequestInProgress),
            None if held >= limit => Err(Error::TooManyKeys { limit }),
            None => {
                self.running.insert(request.key);
                Ok(None)
            }
        }
    }

    pub fn release(&mut self, request: RequestId) {
        self.running.remove(&request.key);
    }

    fn receipt(&self, request: RequestId) -> Option<&Receipt> {
        self.receipts.get((self.numbers.get(&request.key)? - self.expired) as usize)
    }

    fn receipts_ever(&self) -> u64 {
        self.expired + self.receipts.len() as u64
    }

    fn expire(&mut self, now: ClockTime) {
        while let Some(old) = self.receipts.pop_front_if(|old| old.time + KEY_LIFETIME < now) {
            if self.numbers.get(&old.request.key) == Some(&self.expired) {
                self.numbers.remove(&old.request.key);
            }
            self.skipped_bytes -= old.skipped.len();
            self.expired += 1;
        }
        if self.receipts.len() < self.receipts.capacity() / 4 {
            self.receipts.shrink_to_fit();
            self.numbers.shrink_to_fit();
        }
    }
}

pub struct Ledger {
    pub log: Log,
    memory: Mutex<LedgerState>,
    saved: Mutex<Saved>,
}

/// What the ledger's log holds.
#[derive(Default)]
struct Saved {
    frames: u64,
    /// By their numbers in memory.
    receipts: std::ops::Range<u64>,
    /// Its size after the last rewrite.
    rewritten_bytes: u64,
    /// Its pages lack or misstate times that memory has.
    is_outdated: bool,
}

impl Ledger {
    /// Reads the saved pages, then the frames of `events` that they do not cover.
    pub fn open(store: &Store, id: u64, events: &Log) -> Result<Self, Error> {
        let id = LogId::Ledger(id);
        let ledger = Self::load(store, id, events).or_else(|error| {
            if error.may_pass() {
                return Err(error);
            }
            tracing::warn!(%error, "rebuilding a stream's ledger from its retained log");
            store.delete_log(id)?;
            Self::load(store, id, events)
        })?;
        ledger.read_tail(events)?;
        Ok(ledger)
    }

    fn load(store: &Store, id: LogId, events: &Log) -> Result<Self, Error> {
        let log = store.log(id, LogOptions::SYNCED)?;
        let (mut memory, mut is_outdated) = (LedgerState::default(), false);
        let mut reader = log.reader(Seek::Start);
        while let Some(frame) = reader.next_frame()? {
            let unreadable = || Error::unreadable("a stream's ledger");
            let mut bytes = frame.payload.as_slice();
            let page: LedgerPage = codec::take(&mut bytes).ok_or_else(unreadable)?;
            if !bytes.is_empty() {
                memory.sources.load(codec::take(&mut bytes).ok_or_else(unreadable)?);
            }
            memory.frames = memory.frames.max(page.frames);
            let mut last_seen = Vec::new();
            if !bytes.is_empty() {
                let presence: Presence = codec::take(&mut bytes).ok_or_else(unreadable)?;
                (last_seen, memory.is_unheard) = (presence.last_seen, presence.is_unheard);
            }
            // Format 1 has no times, so any of its partitions may have sent the last frame.
            is_outdated |= last_seen.len() < page.partitions.len();
            let latest = events.last_stamp().map_or(frame.header.time, |(time, _)| time);
            last_seen.resize(page.partitions.len(), latest);
            for (name, seen) in page.partitions.iter().zip(last_seen) {
                memory.partitions.load(name, seen);
            }
            page.receipts.into_iter().for_each(|receipt| memory.add_receipt(receipt));
        }
        let saved = Saved {
            frames: memory.frames,
            receipts: 0..memory.receipts_ever(),
            rewritten_bytes: 0,
            is_outdated,
        };
        Ok(Self { log, memory: Mutex::new(memory), saved: Mutex::new(saved) })
    }

    fn read_tail(&self, events: &Log) -> Result<(), Error> {
        let mut memory = self.memory();
        if memory.frames < events.start().frame {
            memory.sources.lost_before = events.start().frame;
        }
        let mut reader = events.reader(Seek::Frame(memory.frames.max(events.start().frame)));
        let mut in_parts = 0;
        while let Some(header) = reader.next_header()? {
            let meta = Meta::of(&header)?;
            let mut note = String::new();
            if (meta.adds_partitions || meta.is_notice || meta.note_bytes > 0)
                && let Some(whole) =
                    events.reader(Seek::Frame(header.position.frame)).next_frame()?
            {
                let entry;
                (entry, note) = frame::decode(whole)?;
                frame::partitions(&entry.content)
                    .iter()
                    .for_each(|name| memory.partitions.recover(name, header.time));
                memory.note_content(&entry.content);
            }
            if let Some(request) = meta.request {
                memory.add_receipt(Receipt {
                    request,
                    time: header.time,
                    first_offset: header.position.item - u64::from(in_parts),
                    accepted: in_parts + header.items,
                    skipped: note.into(),
                });
            } else if !note.is_empty() {
                let advance = serde_json::from_str(&note);
                memory.sources.add(advance.map_err(|_| Error::unreadable("a source's position"))?);
            }
            in_parts = if header.is_part { in_parts + header.items } else { 0 };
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
    /// the time at which the newest key expires.
    pub fn tend(
        &self,
        frames: u64,
        now: ClockTime,
        horizon: Stamp,
    ) -> Result<Option<ClockTime>, Error> {
        let mut saved = self.saved.lock();
        let mut memory = self.memory();
        memory.expire(now);
        let newest = memory.receipts.back().map(|receipt| receipt.time);
        let dead = memory.expired.min(saved.receipts.end).saturating_sub(saved.receipts.start);
        let pages = self.log.end().frame - self.log.start().frame;
        let live = memory.receipts.len() as u64;
        let rewrites = saved.is_outdated
            || dead > live
            || pages > PAGES_BEFORE_REWRITE + live / 100
            || self.log.bytes() > SLACK_BYTES + 2 * saved.rewritten_bytes;
        let advances = memory.sources.unsaved.len();
        let is_behind = saved.frames + UNSAVED_FRAMES < memory.frames
            || advances > UNSAVED_ADVANCES
            || memory.partitions.unsaved.len() > UNSAVED_PARTITIONS;
        if rewrites || is_behind || saved.frames < frames {
            let first =
                if rewrites { 0 } else { saved.receipts.end.saturating_sub(memory.expired) };
            let seen =
                if rewrites { memory.partitions.all() } else { memory.partitions.unsaved.clone() };
            let (partitions, last_seen) = seen.into_iter().unzip();
            let presence = Presence { last_seen, is_unheard: memory.is_unheard };
            let page = LedgerPage {
                frames: memory.frames,
                partitions,
                receipts: memory.receipts.iter().skip(first as usize).cloned().collect(),
            };
            let start = if rewrites { memory.expired } else { saved.receipts.start };
            let (frames, receipts) = (page.frames, start..memory.receipts_ever());
            let sources = memory.sources.page(rewrites);
            let partitions = memory.partitions.unsaved.len();
            drop(memory);
            self.write(page, (&sources, &presence), rewrites, horizon)?;
            let mut memory = self.memory();
            memory.partitions.unsaved.drain(..partitions);
            memory.sources.unsaved.drain(..advances);
            let rewritten_bytes = if rewrites { self.log.bytes() } else { saved.rewritten_bytes };
            *saved = Saved { frames, receipts, rewritten_bytes, is_outdated: false };
        }
        Ok(newest.map(|time| time + KEY_LIFETIME + Duration::MILLISECOND))
    }

    /// Stores `horizon`'s time in place of every later one.
    pub fn clamp_times(&self, horizon: Stamp) -> Result<(), Error> {
        let mut memory = self.memory();
        memory
            .receipts
            .iter_mut()
            .for_each(|receipt| receipt.time = horizon.time.min(receipt.time));
        memory.partitions.clamp_times(horizon.time);
        drop(memory);
        self.saved.lock().is_outdated = true;
        self.tend(0, horizon.time, horizon).map(drop)
    }

    fn write(
        &self,
        mut page: LedgerPage,
        rest: (&SourcesPage, &Presence),
        replaces_all: bool,
        stamp: Stamp,
    ) -> Result<(), Error> {
        if replaces_all {
            self.log.roll()?;
        }
        let start = self.log.end().frame;
        let receipts = std::mem::take(&mut page.receipts);
        let mut chunks = receipts.chunks(RECEIPTS_PER_PAGE);
        page.receipts = chunks.next_back().unwrap_or_default().to_vec();
        for chunk in chunks {
            let part = LedgerPage { receipts: chunk.to_vec(), ..LedgerPage::default() };
            append_synced(&self.log, stamp, &codec::to_bytes(&part))?;
        }
        append_synced(&self.log, stamp, &codec::to_bytes(&(page, rest)))?;
        // The page counts from here on, or the next save would store its advances a second time.
        if replaces_all && let Err(error) = self.log.drop_before(start) {
            tracing::debug!(%error, "a ledger's old pages are left for its next rewrite");
        }
        Ok(())
    }
}
