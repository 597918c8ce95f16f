//! The only code that touches sled, with the precautions that version 0.34 needs.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::time::Duration;

use super::KeyValues;
use crate::store::disk::{Disk, RealDisk, parent};

const CACHE_BYTES: u64 = 1 << 20;
/// sled's own threads can hold its file lock for a moment after it is closed.
const LOCK_ATTEMPTS: u32 = 200;
const LOCK_PAUSE: Duration = Duration::from_millis(5);

/// Opened on first use, and again after any error. The caller holds the data folder's lock.
pub struct Sled {
    folder: PathBuf,
    open: Option<Database>,
}

struct Database {
    tree: sled::Db,
    /// sled's flush does not sync, so we sync its file ourselves.
    file: File,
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
        Err(_) => Err(Fault::Damaged("sled panicked".to_owned())),
    }
}

impl Sled {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, open: None }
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
        let config =
            sled::Config::new().path(&self.folder).cache_capacity(CACHE_BYTES).flush_every_ms(None);
        let tree = guarded(|| config.open())?;
        // sled syncs none of its other files, and cannot start from a torn one.
        for name in RealDisk.list(&self.folder)? {
            File::open(self.folder.join(name))?.sync_all()?;
        }
        RealDisk.sync_folder(&self.folder)?;
        RealDisk.sync_folder(parent(&self.folder))?;
        Ok(Database { tree, file })
    }

    fn open_or_start_afresh(&mut self) -> io::Result<Database> {
        match self.try_open() {
            Ok(database) => Ok(database),
            Err(Fault::Io(error)) => Err(error),
            Err(damage) => {
                self.close_after(damage);
                self.try_open().map_err(|fault| self.close_after(fault))
            }
        }
    }

    /// Closes the database, and removes it if it is damaged.
    fn close_after(&mut self, fault: Fault) -> io::Error {
        self.close();
        match fault {
            Fault::Io(error) => error,
            Fault::Damaged(reason) => {
                let folder = self.folder.display();
                tracing::warn!(%folder, reason, "the checkpoints are damaged; starting afresh");
                let removed = RealDisk.remove(&self.folder);
                removed.err().unwrap_or_else(|| io::Error::new(ErrorKind::InvalidData, reason))
            }
        }
    }

    fn close(&mut self) {
        let database = self.open.take();
        // sled panics if its last sync fails, and nothing depends on that sync.
        let _ = catch_unwind(AssertUnwindSafe(|| drop(database)));
    }

    fn run<T>(&mut self, work: impl FnOnce(&Database) -> sled::Result<T>) -> io::Result<T> {
        let database = self.open.take().map_or_else(|| self.open_or_start_afresh(), Ok)?;
        let database = self.open.insert(database);
        guarded(|| work(database)).map_err(|fault| self.close_after(fault))
    }

    /// Does nothing, rather than create a database only to find it empty.
    fn run_if_present<T: Default>(
        &mut self,
        work: impl FnOnce(&Database) -> sled::Result<T>,
    ) -> io::Result<T> {
        if self.open.is_none() && !self.folder.try_exists()? {
            return Ok(T::default());
        }
        self.run(work)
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
        self.run(|database| database.tree.insert(key, value).map(drop))
    }

    fn remove(&mut self, key: &[u8]) -> io::Result<()> {
        self.run_if_present(|database| database.tree.remove(key).map(drop))
    }

    fn sync(&mut self) -> io::Result<()> {
        let path = self.folder.join("db");
        self.run_if_present(|database| {
            database.tree.flush()?;
            database.file.sync_data()?;
            // If the folder was deleted under us, what we just synced is not stored anywhere.
            path.metadata()?;
            Ok(())
        })
    }
}
