//! All that the logs ask of a file system, so that tests can swap in one that fails.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;

use rustix::time::{ClockId, clock_gettime};

use crate::unchecked::write_back;

/// Work that nobody waits for gives the disk so much at a time. The sync of a request queues
/// behind all that the disk has been given.
pub const GENTLE_BYTES: u64 = 512 << 10;

/// What the offset, the length and the address of a direct write are multiples of.
pub const BLOCK_BYTES: usize = 4 << 10;

/// Releases the lock when dropped.
pub type FolderLock = Box<dyn Send + Sync>;

/// A change to a folder's entries is durable only after [`Disk::sync_folder`].
pub trait Disk: Send + Sync {
    /// The names in a folder, in any order. A missing folder has none.
    fn list(&self, folder: &Path) -> io::Result<Vec<String>>;

    /// Creates a folder and its parents, unless they exist.
    fn create_folder(&self, folder: &Path) -> io::Result<()>;

    fn sync_folder(&self, folder: &Path) -> io::Result<()>;

    /// Removes a file, or a folder with all in it, unless it is gone already.
    fn remove(&self, path: &Path) -> io::Result<()>;

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    fn length(&self, file: &Path) -> io::Result<u64>;

    /// `length` bytes from `offset`, or fewer where the file ends. No descriptor stays open.
    fn read(&self, file: &Path, offset: u64, length: usize) -> io::Result<Vec<u8>>;

    fn open_to_read(&self, file: &Path) -> io::Result<Arc<dyn DiskReader>>;

    /// Opens a file for writing, creating it if need be.
    fn open(&self, file: &Path) -> io::Result<Box<dyn DiskFile>>;

    /// Opens a file for writes of whole blocks that go past the page cache. A sync through any
    /// descriptor covers them.
    fn open_direct(&self, _file: &Path) -> io::Result<Box<dyn DiskFile>> {
        Err(ErrorKind::Unsupported.into())
    }

    /// `None` if another process holds the lock.
    fn lock(&self, file: &Path) -> io::Result<Option<FolderLock>>;

    /// Keeps a backup from starting on this folder. `None` if one is under way, unless we `wait`.
    fn exclude_backup(&self, folder: &Path, wait: bool) -> Option<FolderLock>;

    fn free_bytes(&self, folder: &Path) -> io::Result<u64>;

    /// Whether the machine has started since the file last changed. A copy of it is a change.
    fn predates_boot(&self, file: &Path) -> io::Result<bool>;

    /// A hint that the file will not be read soon, so its cached pages can take new writes.
    fn uncache(&self, _file: &Path) {}
}

pub trait DiskReader: Send + Sync {
    /// `length` bytes from `offset`, or fewer where the file ends.
    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>>;
}

pub trait DiskFile: Send {
    /// If it fails, any part of the bytes may have been written.
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    fn truncate(&self, length: u64) -> io::Result<()>;

    /// If it fails, a later sync may succeed without storing what this one should have.
    fn sync(&self) -> io::Result<()>;

    /// As [`Self::sync`], but slower, so that other files' syncs wait little.
    fn sync_gently(&self) -> io::Result<()> {
        self.sync()
    }
}

/// The folder whose entries include `path`.
pub fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Copies the first `length` bytes of a file.
pub fn copy_bytes(disk: &dyn Disk, from: &Path, to: &dyn DiskFile, length: u64) -> io::Result<()> {
    const CHUNK_BYTES: u64 = 1 << 20;
    (0..length).step_by(CHUNK_BYTES as usize).try_for_each(|offset| {
        to.write(offset, &disk.read(from, offset, CHUNK_BYTES.min(length - offset) as usize)?)
    })
}

pub struct RealDisk;

fn open_for_writing(file: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(false).open(file)
}

fn try_lock(file: File) -> io::Result<Option<FolderLock>> {
    match file.try_lock() {
        Ok(()) => Ok(Some(Box::new(Locked(file)))),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// As [`Disk::lock`], with no write. Nobody holds a lock whose file is missing.
pub fn lock_if_present(file: &Path) -> io::Result<Option<FolderLock>> {
    match File::open(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Some(Box::new(()))),
        opened => try_lock(opened?),
    }
}

impl Disk for RealDisk {
    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        match fs::read_dir(folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            entries => entries?
                .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
                .collect(),
        }
    }

    fn create_folder(&self, folder: &Path) -> io::Result<()> {
        fs::create_dir_all(folder)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        File::open(folder)?.sync_all()
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
        match removed {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            other => other,
        }
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn predates_boot(&self, file: &Path) -> io::Result<bool> {
        // The monotonic clock may leave out a sleep, which errs towards yes.
        let [now, uptime] = [ClockId::Realtime, ClockId::Monotonic].map(clock_gettime);
        Ok(fs::metadata(file)?.ctime() < now.tv_sec - uptime.tv_sec)
    }

    fn length(&self, file: &Path) -> io::Result<u64> {
        Ok(fs::metadata(file)?.len())
    }

    fn read(&self, file: &Path, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        DiskReader::read(&File::open(file)?, offset, length)
    }

    fn open_to_read(&self, file: &Path) -> io::Result<Arc<dyn DiskReader>> {
        Ok(Arc::new(File::open(file)?))
    }

    fn open(&self, file: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(open_for_writing(file)?))
    }

    /// Only on ext4 and XFS, which overwrite in place and keep the page cache in step.
    #[cfg(target_os = "linux")]
    fn open_direct(&self, file: &Path) -> io::Result<Box<dyn DiskFile>> {
        use rustix::fs::{Mode, OFlags, fstatfs, open};
        let file = open(file, OFlags::WRONLY | OFlags::DIRECT | OFlags::CLOEXEC, Mode::empty())?;
        let system = fstatfs(&file)?;
        if !matches!(system.f_type, 0xEF53 | 0x5846_5342) || system.f_bsize as usize > BLOCK_BYTES {
            return Err(ErrorKind::Unsupported.into());
        }
        Ok(Box::new(File::from(file)))
    }

    fn lock(&self, file: &Path) -> io::Result<Option<FolderLock>> {
        try_lock(open_for_writing(file)?)
    }

    fn exclude_backup(&self, folder: &Path, wait: bool) -> Option<FolderLock> {
        let locked = File::open(folder).map_err(TryLockError::Error).and_then(|file| {
            match wait {
                true => file.lock_shared().map_err(TryLockError::Error)?,
                false => file.try_lock_shared()?,
            }
            Ok(Locked(file))
        });
        // Where a folder cannot be locked at all, no backup of it starts either.
        (!matches!(locked, Err(TryLockError::WouldBlock))).then(|| Box::new(locked) as FolderLock)
    }

    fn free_bytes(&self, folder: &Path) -> io::Result<u64> {
        let space = rustix::fs::statvfs(folder)?;
        Ok(space.f_bavail.saturating_mul(space.f_frsize))
    }

    #[cfg(target_os = "linux")]
    fn uncache(&self, file: &Path) {
        if let Ok(file) = File::open(file) {
            let _ = rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed);
        }
    }
}

struct Locked(File);

impl Drop for Locked {
    fn drop(&mut self) {
        // Closing is not enough while a child that is being spawned shares the descriptor.
        let _ = self.0.unlock();
    }
}

impl DiskReader for File {
    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let mut filled = 0;
        while filled < length {
            match self.read_at(&mut bytes[filled..], offset + filled as u64) {
                Ok(0) => break,
                Ok(count) => filled += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        bytes.truncate(filled);
        Ok(bytes)
    }
}

impl DiskFile for File {
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.set_len(length)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn sync_gently(&self) -> io::Result<()> {
        for start in (0..self.metadata()?.len()).step_by(GENTLE_BYTES as usize) {
            write_back(self, start..start + GENTLE_BYTES)?;
        }
        self.sync_data()
    }
}
