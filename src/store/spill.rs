//! Files for tables outside a data folder. They have no name, so no end of the process leaves one.

use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::disk::{Disk, DiskReader, RealDisk};
use crate::paged::{File, Files};

/// In the machine's temporary folder.
#[derive(Default)]
pub struct SpillFiles {
    made: AtomicU64,
}

struct SpillFile {
    id: u64,
    file: std::fs::File,
    length: AtomicU64,
}

impl Files for SpillFiles {
    fn create(&self) -> io::Result<Arc<dyn File>> {
        // Far from the ids of a data folder, beside whose files they may be used.
        let id = u64::MAX - self.made.fetch_add(1, Relaxed);
        Ok(Arc::new(SpillFile { id, file: tempfile::tempfile()?, length: 0.into() }))
    }

    fn has_room(&self, bytes: u64) -> bool {
        RealDisk.free_bytes(&std::env::temp_dir()).is_ok_and(|free| free / 2 > bytes)
    }
}

impl File for SpillFile {
    fn id(&self) -> u64 {
        self.id
    }

    fn length(&self) -> u64 {
        self.length.load(Relaxed)
    }

    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, self.length.fetch_add(bytes.len() as u64, Relaxed))
    }

    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        DiskReader::read(&self.file, offset, length)
    }

    fn keep(&self) -> io::Result<()> {
        Ok(())
    }

    fn condemn(&self) {}
}
