//! What tables ask of a disk.

use std::sync::Arc;
use std::{fmt, io};

pub trait Files: Send + Sync {
    fn create(&self) -> io::Result<Arc<dyn File>>;

    /// Whether so much may be written for a merge, which can wait.
    fn has_room(&self, bytes: u64) -> bool;
}

/// It is written once, from start to end, and only then read. Unless something stored names it, it
/// is removed when it is dropped.
pub trait File: Send + Sync {
    fn id(&self) -> u64;

    fn length(&self) -> u64;

    fn append(&self, bytes: &[u8]) -> io::Result<()>;

    /// Fewer bytes where the file ends.
    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>>;

    /// Makes its bytes durable.
    fn keep(&self) -> io::Result<()>;

    /// Its bytes are not those that were written, so nothing that names it may be restored.
    fn condemn(&self);
}

impl fmt::Debug for dyn File {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "state file {:016x}", self.id())
    }
}

impl PartialEq for dyn File {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for dyn File {}

#[cfg(any(test, fuzzing))]
pub mod fake {
    use std::sync::Weak;
    use std::sync::atomic::Ordering::Relaxed;
    use std::sync::atomic::{AtomicBool, AtomicU64};

    use parking_lot::Mutex;

    use super::{Arc, File, Files, io};

    #[derive(Default)]
    pub struct MemoryFiles {
        pub all: Mutex<Vec<Weak<MemoryFile>>>,
    }

    #[derive(Default)]
    pub struct MemoryFile {
        id: u64,
        pub bytes: Mutex<Vec<u8>>,
        pub reads: AtomicU64,
        pub is_condemned: AtomicBool,
    }

    impl Files for MemoryFiles {
        fn create(&self) -> io::Result<Arc<dyn File>> {
            let mut all = self.all.lock();
            let file = Arc::new(MemoryFile { id: all.len() as u64, ..MemoryFile::default() });
            all.push(Arc::downgrade(&file));
            Ok(file)
        }

        fn has_room(&self, _: u64) -> bool {
            true
        }
    }

    impl File for MemoryFile {
        fn id(&self) -> u64 {
            self.id
        }

        fn length(&self) -> u64 {
            self.bytes.lock().len() as u64
        }

        fn append(&self, bytes: &[u8]) -> io::Result<()> {
            self.bytes.lock().extend_from_slice(bytes);
            Ok(())
        }

        fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
            self.reads.fetch_add(1, Relaxed);
            let bytes = self.bytes.lock();
            let rest = bytes.get(offset as usize..).unwrap_or_default();
            Ok(rest[..length.min(rest.len())].to_vec())
        }

        fn keep(&self) -> io::Result<()> {
            Ok(())
        }

        fn condemn(&self) {
            self.is_condemned.store(true, Relaxed);
        }
    }
}
