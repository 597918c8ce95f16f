//! The key that signs tokens when none is configured. Only its owner can read it, and no backup has it.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};

use tempfile::NamedTempFile;

use super::error::Context;
use super::{Store, StoreError};

const SECRET_FILE: &str = "SIGNING_KEY";

impl Store {
    pub fn secret(&self) -> Result<Option<Vec<u8>>, StoreError> {
        let file = self.folder().join(SECRET_FILE);
        match fs::read(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map(Some).context("read", &file),
        }
    }

    /// Gives the one that is stored, which is another if there was one already.
    pub fn keep_secret(&self, secret: &[u8]) -> Result<Vec<u8>, StoreError> {
        let (folder, file) = (self.folder(), self.folder().join(SECRET_FILE));
        let keep = || -> io::Result<Vec<u8>> {
            let mut draft = NamedTempFile::new_in(folder)?;
            draft.write_all(secret)?;
            draft.as_file().sync_all()?;
            match draft.persist_noclobber(&file) {
                Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => {
                    Err(failure.error)
                }
                _ => File::open(folder)?.sync_all().and_then(|()| fs::read(&file)),
            }
        };
        keep().context("write", &file)
    }
}
