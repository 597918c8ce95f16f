//! Finds the files of a folder and of the folders in it.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::{AtFlags, FileType, Stat, statat};
use serde::{Deserialize, Serialize};

use crate::connectors::root::Folder;

const DEEPEST: usize = 32;
/// How programs name what they are still writing, besides hiding it.
const IN_PROGRESS: [&str; 7] =
    [".tmp", ".part", ".partial", ".filepart", ".crdownload", ".inprogress", "~"];

/// It differs once anything about a file has changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    pub size: u64,
    /// In nanoseconds. Unlike the time of the last write, no program can set it.
    pub changed: u64,
}

pub struct Listed {
    /// From the source's folder.
    pub path: PathBuf,
    pub version: Version,
    pub modified: SystemTime,
    pub inode: u64,
}

impl Version {
    pub fn of(stat: &Stat) -> Self {
        let changed = Duration::new(stat.st_ctime.max(0) as u64, stat.st_ctime_nsec as u32);
        Self { size: stat.st_size as u64, changed: changed.as_nanos() as u64 }
    }
}

/// Calls `found` for each entry that is not a folder, hidden or in progress.
pub fn list(folder: &Folder, path: &Path, found: &mut impl FnMut(Listed)) -> io::Result<()> {
    for name in folder.names()? {
        let name = name?;
        if is_skipped(&name) {
            continue;
        }
        let path = path.join(&name);
        let visited = statat(folder, &name, AtFlags::SYMLINK_NOFOLLOW).map_err(io::Error::from);
        let visited = visited.and_then(|stat| {
            if FileType::from_raw_mode(stat.st_mode).is_dir() && path.iter().count() < DEEPEST {
                match folder.folder(&name) {
                    // Reported like a file that cannot be read.
                    Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
                    inner => return list(&inner?, &path, found),
                }
            }
            let age = Duration::new(stat.st_mtime.max(0) as u64, stat.st_mtime_nsec as u32);
            let modified = UNIX_EPOCH.checked_add(age).unwrap_or(UNIX_EPOCH);
            found(Listed { path, version: Version::of(&stat), modified, inode: stat.st_ino });
            Ok(())
        });
        visited.or_else(
            |error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) },
        )?;
    }
    Ok(())
}

/// Flink, Spark and Hadoop begin such names with `.` or `_`.
fn is_skipped(name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    matches!(name.first(), Some(b'.' | b'_'))
        || name == b"lost+found"
        || IN_PROGRESS.iter().any(|ending| name.ends_with(ending.as_bytes()))
}
