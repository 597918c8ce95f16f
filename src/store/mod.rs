//! The data folder: segment logs, checkpoints, runs and the format's version.
//!
//! `migrations/README.md` describes the bytes. Nothing here knows what they mean.

mod checkpoint;
mod copy;
mod disk;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fake;
mod indexes;
mod log;
mod migration;
mod reboot;
mod runs;
mod secret;
mod spill;
mod strikes;
#[cfg(test)]
mod tests;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use checkpoint::{Checkpoint, Checkpoints, FORMAT_BIT, Generation};
use checkpoint::{KeyValues, Sled};
pub use copy::FolderCopy;
use disk::{Disk, FolderLock, RealDisk};
use error::Context;
pub use error::StoreError;
pub use indexes::IndexFolder;
pub use log::{
    Cut, Frame, FrameHeader, Log, LogId, LogOptions, LogReader, NewFrame, Payload, Position,
    Repeats, Revision, Seek, SegmentInfo,
};
pub use runs::RunFolder;
pub use spill::SpillFiles;

const LOCK_FILE: &str = "LOCK";
/// It is there from a backup or a restore until the first start of a server.
const COPY_FILE: &str = "COPY";
const LOGS_FOLDER: &str = "logs";
const CHECKPOINTS_FOLDER: &str = "checkpoints";
const KEYS_FOLDER: &str = "keys";
const STATE_FOLDER: &str = "state";

/// An open data folder, locked until the last clone is dropped.
#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    disk: Arc<dyn Disk>,
    folder: PathBuf,
    checkpoints: Checkpoints,
    keys: RunFolder,
    access: Access,
    format: u32,
    /// Last, so that sled is closed before another process can get in.
    _lock: FolderLock,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Access {
    Read,
    Write,
}

impl Store {
    /// Creates the folder if need be, and locks it. Its format is brought up to date, unless its
    /// control records must be rewritten first: see [`Store::finish_migration`].
    pub fn open(folder: &Path) -> Result<Self, StoreError> {
        let sled = Sled::new(folder.join(CHECKPOINTS_FOLDER));
        Self::open_on(Arc::new(RealDisk), Box::new(sled), folder)
    }

    /// Opens a folder that holds data, and changes nothing in it. Its logs end at their last whole
    /// frame.
    pub fn look(folder: &Path) -> Result<Self, StoreError> {
        let format = copy::existing_version(folder)?;
        let lock_file = folder.join(LOCK_FILE);
        let lock = disk::lock_if_present(&lock_file)
            .context("lock", &lock_file)?
            .ok_or_else(|| StoreError::Locked { folder: folder.to_owned() })?;
        let checkpoints = folder.join(CHECKPOINTS_FOLDER);
        let sled = Sled::copy_of(&checkpoints).context("make a temporary copy of", &checkpoints)?;
        Ok(Self::new(Arc::new(RealDisk), Box::new(sled), folder, Access::Read, format, lock))
    }

    fn open_on(
        disk: Arc<dyn Disk>,
        values: Box<dyn KeyValues>,
        folder: &Path,
    ) -> Result<Self, StoreError> {
        let unwritable = |cause: io::Error| StoreError::Unwritable {
            folder: folder.to_owned(),
            cause: Arc::new(cause),
        };
        // Before the lock file is made, so that a newer version's folder is left as it is.
        migration::stored_version(&*disk, folder)?;
        disk.create_folder(folder).map_err(|cause| match cause.kind() {
            io::ErrorKind::AlreadyExists => unwritable(io::Error::other("a file has that name")),
            _ => unwritable(cause),
        })?;
        let lock = disk
            .lock(&folder.join(LOCK_FILE))
            .map_err(unwritable)?
            .ok_or_else(|| StoreError::Locked { folder: folder.to_owned() })?;
        let has_records = list_logs(&*disk, folder)?.contains(&LogId::Control);
        let format = migration::migrate(&*disk, folder, has_records)?;
        let store = Self::new(disk, values, folder, Access::Write, format, lock);
        if format < migration::CURRENT_VERSION {
            store.note_reboot()?;
        }
        Ok(store)
    }

    fn new(
        disk: Arc<dyn Disk>,
        values: Box<dyn KeyValues>,
        folder: &Path,
        access: Access,
        format: u32,
        lock: FolderLock,
    ) -> Self {
        let runs = RunFolder::new(Arc::clone(&disk), folder.join(STATE_FOLDER), access);
        let checkpoints = Checkpoints::new(values, runs, Arc::clone(&disk), folder.to_owned());
        let keys = RunFolder::new(Arc::clone(&disk), folder.join(KEYS_FOLDER), access);
        let folder = folder.to_owned();
        Self(Arc::new(Inner { disk, folder, checkpoints, keys, access, format, _lock: lock }))
    }

    /// The format that the folder had once it was opened.
    pub fn format(&self) -> u32 {
        self.0.format
    }

    /// Call once the control records of an older format are durably rewritten.
    pub fn finish_migration(&self) -> Result<(), StoreError> {
        migration::migrate(&*self.0.disk, self.folder(), false)?;
        self.unmark(reboot::REBOOTED_FILE)
    }

    /// Whether it is a backup, or was restored from one, and no server has run on it since.
    pub fn is_copy(&self) -> Result<bool, StoreError> {
        self.is_marked(COPY_FILE)
    }

    pub fn unmark_copy(&self) -> Result<(), StoreError> {
        self.unmark(COPY_FILE)
    }

    fn is_marked(&self, mark: &str) -> Result<bool, StoreError> {
        let names = self.0.disk.list(self.folder()).context("list", self.folder())?;
        Ok(names.iter().any(|name| name == mark))
    }

    fn unmark(&self, mark: &str) -> Result<(), StoreError> {
        let (disk, file) = (&self.0.disk, self.folder().join(mark));
        disk.remove(&file).and_then(|()| disk.sync_folder(self.folder())).context("remove", &file)
    }

    pub fn folder(&self) -> &Path {
        &self.0.folder
    }

    pub fn checkpoints(&self) -> &Checkpoints {
        &self.0.checkpoints
    }

    /// The runs that streams' ledgers name.
    pub fn keys(&self) -> &RunFolder {
        &self.0.keys
    }

    pub fn free_bytes(&self) -> Result<u64, StoreError> {
        self.0.disk.free_bytes(self.folder()).context("measure the free space of", self.folder())
    }

    pub fn check_no_backup(&self) -> Result<(), StoreError> {
        let logs = self.folder().join(LOGS_FOLDER);
        self.0.disk.exclude_backup(&logs, false).map(drop).ok_or(StoreError::BackingUp)
    }

    /// Removes for good all of `checkpoints/` and `state/` that no checkpoint or table has, with the
    /// damaged checkpoints that were kept. No crash then brings back a log that was deleted.
    pub fn purge(&self) -> Result<(), StoreError> {
        let (Inner { disk, checkpoints, .. }, folder) = (&*self.0, self.folder());
        checkpoints.collect_runs()?.then_some(()).ok_or(StoreError::BackingUp)?;
        checkpoints.compact()?;
        let names = disk.list(folder).context("list", folder)?;
        for (name, path) in names.iter().map(|name| (name, folder.join(name))) {
            if name.strip_prefix(CHECKPOINTS_FOLDER).is_some_and(|it| it.starts_with('.')) {
                disk.remove(&path).context("remove", &path)?;
            } else if name == STATE_FOLDER || name == LOGS_FOLDER {
                disk.sync_folder(&path).context("sync", &path)?;
            }
        }
        disk.sync_folder(folder).context("sync", folder)
    }

    /// Opens a log and cuts its torn tail. Open each log once, and clone the handle.
    pub fn log(&self, id: LogId, options: LogOptions) -> Result<Log, StoreError> {
        let (disk, folder) = (Arc::clone(&self.0.disk), log_folder(self.folder(), id));
        match self.0.access {
            Access::Read => self.look_at_log(id),
            Access::Write => Log::open(disk, folder, options),
        }
    }

    /// A log as far as its last whole frame, with nothing changed in it.
    pub fn look_at_log(&self, id: LogId) -> Result<Log, StoreError> {
        Log::look(Arc::clone(&self.0.disk), log_folder(self.folder(), id))
    }

    /// The logs that have been written to, in order.
    pub fn logs(&self) -> Result<Vec<LogId>, StoreError> {
        list_logs(&*self.0.disk, self.folder())
    }

    /// Removes a log that is not open, unless the folder is only looked at.
    pub fn delete_log(&self, id: LogId) -> Result<(), StoreError> {
        match self.0.access {
            Access::Read => Ok(()),
            Access::Write => log::remove_files(&*self.0.disk, &log_folder(self.folder(), id)),
        }
    }
}

fn log_folder(folder: &Path, id: LogId) -> PathBuf {
    folder.join(LOGS_FOLDER).join(id.to_string())
}

fn list_logs(disk: &dyn Disk, folder: &Path) -> Result<Vec<LogId>, StoreError> {
    let folder = folder.join(LOGS_FOLDER);
    let names = disk.list(&folder).context("list", &folder)?;
    let mut ids: Vec<_> = names.iter().filter_map(|name| LogId::parse(name)).collect();
    ids.sort_unstable();
    Ok(ids)
}
