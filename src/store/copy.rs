//! Copying a data folder from outside, while a server may be using it.
//!
//! Two advisory locks make that safe. One on `logs/` keeps the server from removing files for the
//! whole copy, so logs only grow. One on the data folder holds off checkpoints while sled is copied.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::disk::{Disk, RealDisk, copy_bytes, parent};
use super::error::Context;
use super::log::{Cut, copy_log};
use super::migration::{mark_incomplete, stored_version, write_version};
use super::runs::is_unsynced;
use super::{
    CHECKPOINTS_FOLDER, COPY_FILE, KEYS_FOLDER, LOGS_FOLDER, Log, LogId, STATE_FOLDER, StoreError,
    list_logs, log_folder,
};

/// A copy under way. No server opens the target until [`FolderCopy::finish`].
pub struct FolderCopy {
    from: PathBuf,
    to: PathBuf,
    version: u32,
    bytes: u64,
    _removals: File,
}

fn lock(folder: &Path) -> Result<File, StoreError> {
    File::open(folder).and_then(|file| file.lock().map(|()| file)).context("lock", folder)
}

/// The format of a folder that must hold data already.
pub fn existing_version(folder: &Path) -> Result<u32, StoreError> {
    match stored_version(&RealDisk, folder)? {
        0 => Err(StoreError::NoData { folder: folder.to_owned() }),
        version => Ok(version),
    }
}

impl FolderCopy {
    /// Copies the checkpoints, which must be no newer than any log that is copied.
    pub fn begin(from: &Path, to: &Path) -> Result<Self, StoreError> {
        let version = existing_version(from)?;
        if RealDisk.list(to).context("list", to)?.iter().any(|name| name != "lost+found") {
            return Err(StoreError::NotEmpty { folder: to.to_owned() });
        }
        let _removals = lock(&from.join(LOGS_FOLDER))?;
        RealDisk
            .create_folder(&to.join(LOGS_FOLDER))
            .and_then(|()| mark_incomplete(&RealDisk, to))
            .and_then(|()| RealDisk.open(&to.join(COPY_FILE))?.sync())
            .context("create", to)?;
        let checkpoints = lock(from)?;
        let sled = from.join(CHECKPOINTS_FOLDER);
        let mut bytes = copy_tree(&sled, &to.join(CHECKPOINTS_FOLDER)).context("copy", &sled)?;
        drop(checkpoints);
        // The runs that those checkpoints name neither change nor go.
        let state = from.join(STATE_FOLDER);
        bytes += copy_tree(&state, &to.join(STATE_FOLDER)).context("copy", &state)?;
        Ok(Self { from: from.to_owned(), to: to.to_owned(), version, bytes, _removals })
    }

    pub fn logs(&self) -> Result<Vec<LogId>, StoreError> {
        list_logs(&RealDisk, &self.from)
    }

    /// A log of the source as it is now, for reading only.
    pub fn look(&self, id: LogId) -> Result<Log, StoreError> {
        Log::look(Arc::new(RealDisk), log_folder(&self.from, id))
    }

    pub fn add_log(&mut self, id: LogId, cut: Cut) -> Result<(), StoreError> {
        let [from, to] = [&self.from, &self.to].map(|folder| log_folder(folder, id));
        self.bytes += copy_log(&RealDisk, &from, &to, cut)?;
        Ok(())
    }

    /// Makes the copy durable and usable, and gives its size.
    pub fn finish(mut self) -> Result<u64, StoreError> {
        // After the ledgers, so it has every run that they name.
        let keys = self.from.join(KEYS_FOLDER);
        self.bytes += copy_tree(&keys, &self.to.join(KEYS_FOLDER)).context("copy", &keys)?;
        [&self.to.join(LOGS_FOLDER), &self.to, parent(&self.to)]
            .into_iter()
            .try_for_each(|folder| RealDisk.sync_folder(folder))
            .and_then(|()| write_version(&RealDisk, &self.to, self.version))
            .context("finish", &self.to)?;
        Ok(self.bytes)
    }
}

fn copy_tree(from: &Path, to: &Path) -> io::Result<u64> {
    if from.is_file() {
        let (file, length) = (RealDisk.open(to)?, RealDisk.length(from)?);
        copy_bytes(&RealDisk, from, &*file, length)?;
        return file.sync().map(|()| length);
    }
    let mut bytes = 0;
    if from.is_dir() {
        RealDisk.create_folder(to)?;
        for name in RealDisk.list(from)?.into_iter().filter(|name| !is_unsynced(name)) {
            bytes += copy_tree(&from.join(&name), &to.join(&name))?;
        }
        RealDisk.sync_folder(to)?;
    }
    Ok(bytes)
}
