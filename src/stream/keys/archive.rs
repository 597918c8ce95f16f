//! The keys on disk: one table for each *generation* of eight hours, which expires as a whole.

use std::io;
use std::ops::RangeInclusive;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Key, KeyCount, Keys, Receipt, expiry};
use crate::base::{Error, codec};
use crate::paged::{Claim, Fault, File, Frozen, Pool, Space, Stored, Table};
use crate::store::{Log, RunFolder, Seek, StoreError};
use crate::stream::frame::{ReceiptReader, RequestId};
use crate::time::{ClockTime, Duration};

/// A new key is looked for in each generation, and disk is freed this much late at most.
const GENERATION_SPAN: Duration = Duration::from_seconds(8 * 3600);

/// All of its runs are written.
#[derive(Clone)]
pub(super) struct Generation {
    /// Of its receipts. One that says later was stamped by a wrong clock.
    times: RangeInclusive<ClockTime>,
    view: Frozen,
    files: Vec<Arc<dyn File>>,
}

/// What a ledger's page says of the keys.
#[derive(Default, Serialize, Deserialize)]
pub struct Manifest {
    count: KeyCount,
    generations: Vec<StoredGeneration>,
}

#[derive(Serialize, Deserialize)]
struct StoredGeneration {
    times: RangeInclusive<ClockTime>,
    parts: Vec<Vec<u8>>,
    files: Vec<u64>,
}

/// A receipt without its key: the fingerprint, time, first offset, count and `skipped`.
type Value<'a> = ([u8; 8], ClockTime, u64, u32, &'a str);

/// The one writer of a stream's generations.
pub struct Archive {
    pool: Pool,
    folder: RunFolder,
    /// A generation that is lost is made again from these.
    events: Log,
    space: Space,
    tables: Vec<(RangeInclusive<ClockTime>, Table)>,
    /// That of the space when the generations were last made.
    revision: u64,
    /// Whether the last `store` failed.
    has_failed: bool,
    /// For the keys that are not yet here.
    claim: Claim,
    /// A start after a crash may need these, so they are kept in use.
    named: Vec<Arc<dyn File>>,
}

fn failure(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    let (action, cause) = ("use the idempotency keys in", Arc::new(io::Error::other(cause)));
    StoreError::Io { action, path: "the data folder".into(), cause }.into()
}

impl Generation {
    pub fn last(&self) -> ClockTime {
        *self.times.end()
    }

    pub fn find(&self, key: &Key) -> Result<Option<Receipt>, Error> {
        let Some(value) = self.view.get(key).map_err(failure)? else { return Ok(None) };
        let (fingerprint, time, first_offset, accepted, skipped): Value =
            codec::take(&mut &*value).ok_or_else(|| Error::unreadable("an idempotency key"))?;
        let request = RequestId { key: *key, fingerprint: u64::from_le_bytes(fingerprint) };
        let (time, skipped) = (time.min(self.last()), skipped.into());
        Ok(Some(Receipt { request, time, first_offset, accepted, skipped }))
    }
}

fn put(table: &mut Table, receipt: &Receipt, scratch: &mut Vec<u8>) {
    let Receipt { request, time, first_offset, accepted, skipped } = receipt;
    let value: Value =
        (request.fingerprint.to_le_bytes(), *time, *first_offset, *accepted, skipped);
    scratch.clear();
    codec::put(&value, scratch);
    table.put_in_bulk(&request.key, scratch);
}

impl Archive {
    pub fn new(pool: Pool, folder: RunFolder, events: Log) -> Self {
        let space = pool.space(folder.files());
        let (claim, tables, named) = (space.claim(), Vec::new(), Vec::new());
        Self { pool, folder, events, space, tables, revision: 0, has_failed: false, claim, named }
    }

    /// Gives `keys` those of the manifest, in place of any that it had. It reads no file, unless one
    /// is missing: it then says that the manifest is outdated.
    pub fn restore(&mut self, manifest: Manifest, keys: &Keys) -> Result<bool, Error> {
        let (mut sound, mut is_outdated) = (Vec::new(), false);
        for StoredGeneration { times, parts, files } in manifest.generations {
            let opened = self.open(files.into_iter())?.and_then(|files| {
                let view = Stored { parts, files: files.clone() }.open(&self.space)?.1.pop()?;
                Some((view, files))
            });
            is_outdated |= opened.is_none();
            let (view, files) = opened.map_or_else(|| self.rebuild(&times), Ok)?;
            self.named.extend(files.iter().cloned());
            sound.push(Generation { times, view, files });
        }
        self.take_over(&sound);
        *keys.0.lock() = super::State { count: manifest.count, ..Default::default() };
        keys.replace_older(sound);
        Ok(is_outdated)
    }

    /// Whether `store` should be called for the sake of memory, of disk, or after a fault.
    pub fn is_due(&mut self, keys: &Keys) -> bool {
        self.claim.is_too_much(keys.bytes_in_memory() as u64)
            || self.space.revision() != self.revision
            || self.has_failed
            || self.space.check().is_err()
    }

    /// Moves the sealed keys to disk, and drops those that have expired by `now`. After a failure
    /// they are still sealed. Call [`Self::forget_earlier`] once the manifest is durable.
    pub fn store(
        &mut self,
        keys: &Keys,
        count: KeyCount,
        now: ClockTime,
    ) -> Result<Manifest, Error> {
        let older = keys.older();
        if std::mem::replace(&mut self.has_failed, true) || self.space.check().is_err() {
            self.recover(&older.generations)?;
        }
        self.tables.retain(|(times, _)| now < expiry(*times.end()));
        let mut sealed = Vec::from_iter(older.sealed.by_key.values());
        sealed.retain(|receipt| now < expiry(receipt.time));
        sealed.sort_unstable_by_key(|receipt| receipt.time);
        let mut scratch = Vec::new();
        sealed.into_iter().for_each(|it| put(self.table_for(it.time), it, &mut scratch));

        self.revision = self.space.revision();
        let (mut generations, mut manifest) =
            (Vec::new(), Manifest { count, ..Manifest::default() });
        for (times, table) in &mut self.tables {
            let (view, Stored { parts, files }) = write(table).map_err(failure)?;
            self.folder.sync_names(&files).map_err(failure)?;
            let ids = files.iter().map(|file| file.id()).collect();
            manifest.generations.push(StoredGeneration { times: times.clone(), parts, files: ids });
            generations.push(Generation { times: times.clone(), view, files });
        }
        let files = generations.iter().flat_map(|generation| &generation.files);
        let new = Vec::from_iter(files.filter(|file| !self.named.contains(file)).cloned());
        self.named.extend(new);
        keys.replace_older(generations);
        keys.0.lock().count.live(now);
        self.claim.is_too_much(keys.bytes_in_memory() as u64);
        self.has_failed = false;
        Ok(manifest)
    }

    /// Lets go of the files that only earlier manifests name.
    pub fn forget_earlier(&mut self, keys: &Keys) {
        self.named = keys.older().generations.iter().flat_map(|it| it.files.clone()).collect();
    }

    /// For a stream that is deleted. Lets go of all files.
    pub fn clear(&mut self, keys: &Keys) {
        (self.tables, self.named) = Default::default();
        keys.seal();
        keys.replace_older(Vec::new());
    }

    /// Takes `latest` in place of every later time. The next `store` makes that so.
    pub fn clamp_times(&mut self, keys: &Keys, latest: ClockTime) {
        for (times, _) in &mut self.tables {
            *times = latest.min(*times.start())..=latest.min(*times.end());
        }
        let super::State { recent, older, count, .. } = &mut *keys.0.lock();
        let mut sealed = super::Receipts::clone(&older.sealed);
        let receipts = recent.by_key.values_mut().chain(sealed.by_key.values_mut());
        receipts.for_each(|receipt| receipt.time = latest.min(receipt.time));
        let generations = older.generations.clone();
        *older = Arc::new(super::Older { sealed: sealed.into(), generations });
        count.clamp_times(latest);
    }

    /// Reads every byte of every generation.
    pub fn verify(keys: &Keys) -> Result<(), Error> {
        keys.older().generations.iter().try_for_each(|it| it.view.verify()).map_err(failure)
    }

    fn table_for(&mut self, time: ClockTime) -> &mut Table {
        let open = self.tables.pop_if(|(times, _)| time < *times.start() + GENERATION_SPAN);
        let (times, table) = open.unwrap_or_else(|| (time..=time, self.space.table()));
        let times = time.min(*times.start())..=time.max(*times.end());
        &mut self.tables.push_mut((times, table)).1
    }

    /// After a fault tables lack entries, so they begin again from the generations that are read.
    /// Those serve on meanwhile, and refuse what they cannot answer.
    fn recover(&mut self, generations: &[Generation]) -> Result<(), Error> {
        let mut sound = generations.to_vec();
        for generation in &mut sound {
            if self.open(generation.files.iter().map(|file| file.id()))?.is_none() {
                (generation.view, generation.files) = self.rebuild(&generation.times)?;
            }
        }
        self.space = self.pool.space(self.folder.files());
        self.take_over(&sound);
        Ok(())
    }

    fn take_over(&mut self, generations: &[Generation]) {
        let tables = generations.iter().map(|Generation { times, view, .. }| {
            let mut table = self.space.table();
            table.restore(view);
            (times.clone(), table)
        });
        self.tables = tables.collect();
    }

    /// `None` if one is missing or damaged.
    fn open(&self, ids: impl Iterator<Item = u64>) -> Result<Option<Vec<Arc<dyn File>>>, Error> {
        ids.map(|id| self.folder.open(id)).collect::<io::Result<_>>().map_err(failure)
    }

    fn rebuild(
        &self,
        times: &RangeInclusive<ClockTime>,
    ) -> Result<(Frozen, Vec<Arc<dyn File>>), Error> {
        tracing::warn!("reading damaged idempotency keys again from the stream's retained log");
        let (mut table, mut scratch) = (self.pool.space(self.folder.files()).table(), Vec::new());
        let mut frames = self.events.reader(Seek::Time(*times.start()));
        let mut receipts = ReceiptReader::new(&self.events);
        while let Some(header) = frames.next_header()?.filter(|it| it.time <= *times.end()) {
            receipts.of(&header)?.inspect(|receipt| put(&mut table, receipt, &mut scratch));
        }
        write(&mut table).map(|(view, stored)| (view, stored.files)).map_err(failure)
    }
}

fn write(table: &mut Table) -> Result<(Frozen, Stored), Fault> {
    table.flush();
    let view = table.freeze();
    Stored::of(std::slice::from_ref(&view)).map(|stored| (view, stored))
}
