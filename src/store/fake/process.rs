//! The fake machine as one run of the server sees it.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

use super::{FakeFile, Machine, Node};
use crate::store::checkpoint::KeyValues;
use crate::store::disk::{BLOCK_BYTES, Disk, DiskFile, DiskReader, FolderLock};

#[derive(Clone)]
pub struct Process {
    pub(super) machine: Arc<Mutex<Machine>>,
    pub(super) number: u64,
}

impl Process {
    fn look(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let machine = self.machine.lock();
        if machine.process != self.number || machine.has_crashed {
            return Err(io::Error::other("the process has crashed"));
        }
        Ok(machine)
    }

    fn change(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let mut machine = self.look()?;
        machine.attempt()?;
        Ok(machine)
    }

    fn set_value(&self, key: &[u8], value: Option<&[u8]>) -> io::Result<()> {
        let mut machine = self.change()?;
        let before = match value {
            Some(_) if machine.free_bytes() == 0 => return Err(ErrorKind::StorageFull.into()),
            Some(value) => machine.values.insert(key.to_vec(), value.to_vec()),
            None => machine.values.remove(key),
        };
        machine.value_changes.push((key.to_vec(), before));
        Ok(())
    }
}

impl Disk for Process {
    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        let machine = self.look()?;
        let inside = machine.entries.keys().filter(|path| path.parent() == Some(folder));
        Ok(inside.filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect())
    }

    fn predates_boot(&self, _: &Path) -> io::Result<bool> {
        Ok(self.look()?.has_just_booted)
    }

    fn create_folder(&self, folder: &Path) -> io::Result<()> {
        let mut machine = self.change()?;
        for path in folder.ancestors().filter(|path| path.parent().is_some()) {
            machine.entries.insert(path.to_owned(), Node::Folder);
        }
        Ok(())
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        let machine = &mut *self.change()?;
        if !machine.skips_sync_of(folder) {
            machine.synced_entries.retain(|path, _| path.parent() != Some(folder));
            let inside = machine.entries.iter().filter(|(path, _)| path.parent() == Some(folder));
            machine.synced_entries.extend(inside.map(|(path, node)| (path.clone(), *node)));
        }
        Ok(())
    }

    fn remove(&self, removed: &Path) -> io::Result<()> {
        self.change()?.entries.retain(|path, _| !path.starts_with(removed));
        Ok(())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut machine = self.change()?;
        let node = machine.entries.remove(from).ok_or(ErrorKind::NotFound)?;
        machine.entries.insert(to.to_owned(), node);
        Ok(())
    }

    fn length(&self, file: &Path) -> io::Result<u64> {
        let machine = self.look()?;
        Ok(machine.files[machine.file(file)?].cached.len() as u64)
    }

    fn read(&self, file: &Path, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut machine = self.look()?;
        let number = machine.file(file)?;
        Ok(machine.read(number, offset, length))
    }

    fn open_to_read(&self, file: &Path) -> io::Result<Arc<dyn DiskReader>> {
        let mut machine = self.look()?;
        let number = machine.file(file)?;
        machine.open_files += 1;
        Ok(Arc::new(OpenFile { process: self.clone(), path: file.to_owned(), number }))
    }

    fn open(&self, file: &Path) -> io::Result<Box<dyn DiskFile>> {
        let mut machine = self.change()?;
        if !file.parent().is_some_and(|parent| machine.entries.contains_key(parent)) {
            return Err(ErrorKind::NotFound.into());
        }
        let number = machine.file(file).unwrap_or(machine.files.len());
        if number == machine.files.len() {
            machine.files.push(FakeFile::default());
            machine.entries.insert(file.to_owned(), Node::File(number));
        }
        machine.open_files += 1;
        Ok(Box::new(OpenFile { process: self.clone(), path: file.to_owned(), number }))
    }

    fn open_direct(&self, file: &Path) -> io::Result<Box<dyn DiskFile>> {
        if self.look()?.lacks_direct_writes {
            return Err(ErrorKind::Unsupported.into());
        }
        Ok(Box::new(DirectFile(self.open(file)?)))
    }

    fn lock(&self, _file: &Path) -> io::Result<Option<FolderLock>> {
        self.look().map(|_| Some(Box::new(()) as FolderLock))
    }

    fn exclude_backup(&self, _folder: &Path, _wait: bool) -> Option<FolderLock> {
        Some(Box::new(()))
    }

    fn free_bytes(&self, _folder: &Path) -> io::Result<u64> {
        Ok(self.look()?.free_bytes())
    }
}

struct OpenFile {
    process: Process,
    path: PathBuf,
    number: usize,
}

impl DiskReader for OpenFile {
    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut machine = self.process.look()?;
        if machine.read_failure_rate > 0.0 && machine.random.f64() < machine.read_failure_rate {
            return Err(io::Error::other("injected failure"));
        }
        Ok(machine.read(self.number, offset, length))
    }
}

impl DiskFile for OpenFile {
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let machine = &mut *self.process.look()?;
        let allocated = machine.files[self.number].cached.len() as u64;
        let room = (allocated.saturating_sub(offset) + machine.free_bytes()) as usize;
        let (written, outcome) = match machine.attempt() {
            Err(error) => (machine.random.usize(..=bytes.len().min(room)), Err(error)),
            Ok(()) if room < bytes.len() => (room, Err(ErrorKind::StorageFull.into())),
            Ok(()) => (bytes.len(), Ok(())),
        };
        machine.files[self.number].write(offset as usize, &bytes[..written]);
        outcome
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.process.change()?.files[self.number].truncate(length as usize);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let machine = &mut *self.process.look()?;
        let outcome = machine.attempt();
        if outcome.is_err() {
            machine.files[self.number].sync_partly(&mut machine.random);
        } else if !machine.skips_sync_of(&self.path) {
            machine.files[self.number].sync();
        }
        outcome
    }
}

struct DirectFile(Box<dyn DiskFile>);

impl DiskFile for DirectFile {
    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        assert_eq!((offset as usize | bytes.len() | bytes.as_ptr().addr()) % BLOCK_BYTES, 0);
        self.0.write(offset, bytes)
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.0.truncate(length)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync()
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        self.process.machine.lock().open_files -= 1;
    }
}

impl KeyValues for Process {
    fn get(&mut self, key: &[u8]) -> io::Result<Option<Vec<u8>>> {
        let machine = self.look()?;
        // sled is opened again after an error, and writes as it opens.
        if machine.free_bytes() == 0 {
            return Err(ErrorKind::StorageFull.into());
        }
        Ok(machine.values.get(key).cloned())
    }

    fn keys(&mut self, prefix: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        Ok(self.look()?.values.keys().filter(|key| key.starts_with(prefix)).cloned().collect())
    }

    fn insert(&mut self, key: &[u8], value: &[u8]) -> io::Result<()> {
        self.set_value(key, Some(value))
    }

    fn remove(&mut self, key: &[u8]) -> io::Result<()> {
        self.set_value(key, None)
    }

    fn sync(&mut self) -> io::Result<()> {
        let mut machine = self.change()?;
        machine.synced_value_changes = machine.value_changes.len();
        Ok(())
    }
}
