//! The only code that touches sled, with the precautions that version 0.34 needs.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use tempfile::TempDir;

use super::aside::{Spare, copy_folder, move_aside};
use super::{KeyValues, witness};
use crate::store::disk::{Disk, GENTLE_BYTES, RealDisk, parent};

const LOST_WRITES: &str = "it lacks writes that were synced";
const CACHE_BYTES: u64 = 1 << 20;
/// sled takes about this much however little it holds.
const SLACK_BYTES: u64 = 3 << 20;
const COPY_EXTENSION: &str = "fresh";
/// sled's own threads can hold its file lock for a moment after it is closed.
const LOCK_ATTEMPTS: u32 = 200;
const LOCK_PAUSE: Duration = Duration::from_millis(5);

/// Opened on first use, and again after any error. The caller holds the data folder's lock.
pub struct Sled {
    folder: PathBuf,
    open: Option<Database>,
    /// Holds `folder` if that is a copy to look at. Damage to it is an error, and is not got over.
    scratch: Option<TempDir>,
    /// The file's length and the live bytes after the last copy, or attempt at one.
    compacted: Option<(u64, u64)>,
}

struct Database {
    tree: sled::Db,
    /// sled's flush does not sync, so we sync its file ourselves.
    file: File,
    syncs: u64,
    has_lost_writes: bool,
    /// Of all values, once they have been counted.
    live_bytes: Option<u64>,
    unflushed_bytes: u64,
}

impl Database {
    fn note_change(&mut self, old: Option<sled::IVec>, new: &[u8]) {
        let old = old.map_or(0, |old| old.len() as u64);
        self.live_bytes = self.live_bytes.map(|live| (live + new.len() as u64).saturating_sub(old));
    }

    /// The file's length, and the live bytes.
    fn sizes(&mut self) -> sled::Result<(u64, u64)> {
        let count = || self.tree.iter().values().map(|value| Ok(value?.len() as u64)).sum();
        let counted: sled::Result<u64> = self.live_bytes.map_or_else(count, Ok);
        Ok((self.file.metadata()?.len(), *self.live_bytes.insert(counted?)))
    }
}

enum Fault {
    Damaged(String),
    Io(io::Error),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::UnexpectedEof | ErrorKind::InvalidData => Self::Damaged(error.to_string()),
            _ => Self::Io(error),
        }
    }
}

/// sled panics on some damaged files.
fn guarded<T>(work: impl FnOnce() -> sled::Result<T>) -> Result<T, Fault> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(sled::Error::Io(error))) => Err(error.into()),
        Ok(Err(error)) => Err(Fault::Damaged(error.to_string())),
        Err(_) => Err(Fault::Damaged("its files cannot be read".to_owned())),
    }
}

fn damaged(reason: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("`checkpoints/` is damaged: {reason}"))
}

fn report(reason: &str, kept: Option<PathBuf>) {
    let kept = kept.as_deref().map(|folder| tracing::field::display(folder.display()));
    tracing::warn!(reason, kept, "the checkpoints are damaged; queries replay what was lost");
}

impl Sled {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, open: None, scratch: None, compacted: None }
    }

    /// Works on a temporary copy, since sled cannot open a folder without writing to it.
    pub fn copy_of(folder: &Path) -> io::Result<Self> {
        let scratch = tempfile::tempdir()?;
        let copy = scratch.path().join("checkpoints");
        if folder.try_exists()? {
            copy_folder(folder, &copy)?;
        }
        Ok(Self { folder: copy, open: None, scratch: Some(scratch), compacted: None })
    }

    fn try_open(&self) -> Result<Database, Fault> {
        // Left by a kill during start-up, these would fail every later open.
        for name in RealDisk.list(&self.folder)? {
            if name.starts_with("snap.") && name.ends_with(".generating") {
                RealDisk.remove(&self.folder.join(name))?;
            }
        }
        RealDisk.create_folder(&self.folder)?;
        let file = File::options().append(true).create(true).open(self.folder.join("db"))?;
        for _ in 0..LOCK_ATTEMPTS {
            if file.try_lock().is_ok() {
                file.unlock()?;
                break;
            }
            std::thread::sleep(LOCK_PAUSE);
        }
        let is_new = file.metadata()?.len() == 0;
        let witnessed = witness::read(&self.folder);
        if is_new {
            witness::write(&self.folder, 0)?;
        }
        let config =
            sled::Config::new().path(&self.folder).cache_capacity(CACHE_BYTES).flush_every_ms(None);
        let tree = guarded(|| config.open())?;
        let syncs = guarded(|| tree.get(witness::KEY))?;
        let syncs = syncs.and_then(|bytes| Some(u64::from_be_bytes(*bytes.first_chunk()?)));
        let syncs = syncs.unwrap_or(0);
        let has_lost_writes =
            witnessed.map_or(!is_new && !tree.was_recovered(), |witnessed| syncs < witnessed);
        // sled syncs none of its other files, and cannot start from a torn one.
        for name in RealDisk.list(&self.folder)? {
            File::open(self.folder.join(name))?.sync_all()?;
        }
        RealDisk.sync_folder(&self.folder)?;
        RealDisk.sync_folder(parent(&self.folder))?;
        Ok(Database { tree, file, syncs, has_lost_writes, live_bytes: None, unflushed_bytes: 0 })
    }

    /// Goes on with what is left of a damaged database, or else with a new one.
    fn open(&mut self) -> io::Result<Database> {
        if self.scratch.is_some() {
            return match self.try_open() {
                Ok(database) if database.has_lost_writes => Err(damaged(LOST_WRITES)),
                opened => opened.map_err(|fault| self.close_after(fault)),
            };
        }
        RealDisk.remove(&self.folder.with_extension(COPY_EXTENSION))?;
        let spare = Spare::of(&self.folder);
        match self.try_open() {
            Ok(database) if database.has_lost_writes => {
                report(LOST_WRITES, spare.map(Spare::keep).transpose()?);
                witness::write(&self.folder, database.syncs)?;
                Ok(database)
            }
            Ok(database) => Ok(database),
            Err(Fault::Io(error)) => Err(error),
            Err(Fault::Damaged(reason)) => {
                let kept = spare.map_or_else(|| move_aside(&self.folder), Spare::keep)?;
                report(&reason, Some(kept));
                RealDisk.remove(&self.folder)?;
                self.try_open().map_err(|fault| self.close_after(fault))
            }
        }
    }

    /// Closes the database, and moves it aside if it is damaged.
    fn close_after(&mut self, fault: Fault) -> io::Error {
        self.close();
        match fault {
            Fault::Io(error) => error,
            Fault::Damaged(reason) if self.scratch.is_some() => damaged(&reason),
            Fault::Damaged(reason) => {
                let moved = move_aside(&self.folder).map(|kept| report(&reason, Some(kept)));
                moved.err().unwrap_or_else(|| damaged(&reason))
            }
        }
    }

    fn close(&mut self) {
        let database = self.open.take();
        // sled panics if its last sync fails, and nothing depends on that sync.
        let _ = catch_unwind(AssertUnwindSafe(|| drop(database)));
    }

    fn run<T>(&mut self, work: impl FnOnce(&mut Database) -> sled::Result<T>) -> io::Result<T> {
        let database = self.open.take().map_or_else(|| self.open(), Ok)?;
        let database = self.open.insert(database);
        guarded(|| work(database)).map_err(|fault| self.close_after(fault))
    }

    /// Does nothing, rather than create a database only to find it empty.
    fn run_if_present<T: Default>(
        &mut self,
        work: impl FnOnce(&mut Database) -> sled::Result<T>,
    ) -> io::Result<T> {
        if self.open.is_none() && !self.folder.try_exists()? {
            return Ok(T::default());
        }
        self.run(work)
    }

    fn copy_to(&mut self, folder: &Path) -> io::Result<()> {
        RealDisk.remove(folder)?;
        let mut copy = Self::new(folder.to_owned());
        copy.open = Some(copy.try_open().map_err(|fault| copy.close_after(fault))?);
        for key in self.keys(&[])? {
            self.get(&key)?.map_or(Ok(()), |value| copy.insert(&key, &value))?;
        }
        copy.sync()
    }
}

impl Drop for Sled {
    fn drop(&mut self) {
        self.close();
    }
}

impl KeyValues for Sled {
    fn get(&mut self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        self.run_if_present(|database| Ok(database.tree.get(key)?.map(|value| value.to_vec())))
    }

    fn keys(&mut self, prefix: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        self.run_if_present(|database| {
            database.tree.scan_prefix(prefix).keys().map(|key| Ok(key?.to_vec())).collect()
        })
    }

    fn insert(&mut self, key: &[u8], value: &[u8]) -> io::Result<()> {
        self.run(|database| {
            database.tree.insert(key, value).map(|old| database.note_change(old, value))?;
            database.unflushed_bytes += value.len() as u64;
            if database.unflushed_bytes >= GENTLE_BYTES {
                database.unflushed_bytes = 0;
                database.tree.flush()?;
            }
            Ok(())
        })
    }

    fn remove(&mut self, key: &[u8]) -> io::Result<()> {
        self.run_if_present(|database| {
            database.tree.remove(key).map(|old| database.note_change(old, &[]))
        })
    }

    fn sync(&mut self) -> io::Result<()> {
        let folder = self.folder.clone();
        self.run_if_present(|database| {
            (database.syncs, database.unflushed_bytes) = (database.syncs + 1, 0);
            database.tree.insert(witness::KEY, &database.syncs.to_be_bytes())?;
            database.tree.flush()?;
            database.file.sync_data()?;
            // If the folder was deleted under us, what we just synced is not stored anywhere.
            folder.join("db").metadata()?;
            Ok(witness::write(&folder, database.syncs)?)
        })
    }

    fn is_mostly_dead(&mut self) -> io::Result<bool> {
        let Some(database) = &self.open else { return Ok(false) };
        if database.file.metadata()?.len() <= SLACK_BYTES {
            return Ok(false);
        }
        let (length, live) = self.run(Database::sizes)?;
        let has_changed =
            self.compacted.is_none_or(|then| length > 2 * then.0 || live < then.1 / 2);
        Ok(has_changed && length > 3 * live + SLACK_BYTES)
    }

    fn compact(&mut self) -> io::Result<()> {
        self.compacted = Some(self.run(Database::sizes)?);
        let copy = self.folder.with_extension(COPY_EXTENSION);
        let swapped = self.copy_to(&copy).and_then(|()| {
            self.close();
            // In one step, so that no crash leaves the data folder without checkpoints.
            renameat_with(CWD, &copy, CWD, &self.folder, RenameFlags::EXCHANGE)?;
            RealDisk.sync_folder(parent(&self.folder))
        });
        swapped.and(RealDisk.remove(&copy))?;
        self.compacted = Some(self.run(Database::sizes)?);
        Ok(())
    }
}
