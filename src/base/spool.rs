//! Bytes that wait on disk, in a file with no name. Closing it, or a crash, returns the space.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use super::Error;
use crate::store::StoreError;

/// Where spools are made.
#[derive(Clone)]
pub struct Spools {
    pub folder: Arc<Path>,
    pub min_free_bytes: u64,
}

/// Every method that can fail blocks. Clones share the file, and only one of them may append.
#[derive(Clone)]
pub struct Spool {
    spools: Spools,
    file: Arc<File>,
    bytes: u64,
}

impl Spools {
    pub fn create(&self) -> Result<Spool, Error> {
        let file = tempfile::tempfile_in(&self.folder).map_err(|cause| self.failure(cause))?;
        Ok(Spool { spools: self.clone(), file: Arc::new(file), bytes: 0 })
    }

    pub fn create_with(&self, bytes: &[u8]) -> Result<Spool, Error> {
        let mut spool = self.create()?;
        spool.append(bytes).map(|_| spool)
    }

    pub fn failure(&self, cause: io::Error) -> Error {
        let (path, cause) = (self.folder.to_path_buf(), Arc::new(cause));
        StoreError::Io { action: "use a temporary file in", path, cause }.into()
    }
}

impl Spool {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn file(&self) -> &Arc<File> {
        &self.file
    }

    /// Gives where they begin.
    pub fn append(&mut self, bytes: &[u8]) -> Result<u64, Error> {
        let space = rustix::fs::fstatvfs(&*self.file);
        let space = space.map_err(|cause| self.spools.failure(cause.into()))?;
        let needed = self.spools.min_free_bytes.saturating_add(bytes.len() as u64);
        if space.f_bavail.saturating_mul(space.f_frsize) < needed {
            return Err(Error::DiskFull);
        }
        self.file.write_all_at(bytes, self.bytes).map_err(|cause| self.spools.failure(cause))?;
        let start = self.bytes;
        self.bytes += bytes.len() as u64;
        Ok(start)
    }

    /// As much of the range as it has.
    pub fn read(&self, range: Range<u64>) -> Result<Vec<u8>, Error> {
        let mut bytes = vec![0; range.end.min(self.bytes).saturating_sub(range.start) as usize];
        let read = self.file.read_exact_at(&mut bytes, range.start);
        read.map(|()| bytes).map_err(|cause| self.spools.failure(cause))
    }
}
