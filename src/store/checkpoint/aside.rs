//! Keeps damaged checkpoints beside their folder, for whoever wants to mend or examine them.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::store::disk::{Disk, RealDisk, parent};

/// The folder as it was before sled opened it and cut off what it could not read.
pub struct Spare(PathBuf);

impl Spare {
    /// `None` if there is nothing to copy, or the copy would take over half of the free space.
    pub fn of(folder: &Path) -> Option<Self> {
        let spare = Self(folder.with_extension("spare"));
        RealDisk.remove(&spare.0).ok()?;
        let bytes = RealDisk.length(&folder.join("db")).ok().filter(|bytes| *bytes > 0)?;
        let has_room = RealDisk.free_bytes(folder).ok()? / 2 > bytes;
        (has_room && copy_folder(folder, &spare.0).is_ok()).then_some(spare)
    }

    pub fn keep(self) -> io::Result<PathBuf> {
        move_aside(&self.0)
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        // The next start tries again.
        RealDisk.remove(&self.0).ok();
    }
}

/// Renames the folder to the first free name of the form `checkpoints.damaged-N`.
pub fn move_aside(folder: &Path) -> io::Result<PathBuf> {
    let mut names = (1..u32::MAX).map(|number| folder.with_extension(format!("damaged-{number}")));
    let free = names.find(|name| !name.exists()).ok_or(io::ErrorKind::AlreadyExists)?;
    RealDisk.rename(folder, &free)?;
    RealDisk.sync_folder(parent(folder))?;
    Ok(free)
}

/// Not synced.
pub fn copy_folder(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() { copy_folder(&from, &to)? } else { fs::copy(from, to).map(drop)? }
    }
    Ok(())
}
