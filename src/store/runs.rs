//! The files that hold the runs of paged tables, and the large parts of checkpoints.
//!
//! One is named `ID.tmp` until it has been synced, and is removed as soon as it is dropped. One that
//! was synced may be named by something stored, so only [`RunFolder::collect`] removes it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::{Mutex, RwLock};

use super::disk::{Disk, DiskReader, parent};
use super::spill::SpillFiles;
use super::{Access, LOGS_FOLDER};
use crate::paged::{File, Files};

const UNSYNCED: &str = "tmp";
const OPEN_FILES: usize = 256;

#[derive(Clone)]
pub struct RunFolder(Arc<Folder>);

struct Folder {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    /// Takes the new files of a data folder that is only looked at.
    spill: Option<SpillFiles>,
    state: Mutex<State>,
    bytes: AtomicU64,
    /// The files that have a descriptor, the oldest first.
    open: Mutex<VecDeque<Weak<RunFile>>>,
    wake_collector: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

#[derive(Default)]
struct State {
    /// `None` until the folder has been listed.
    next_id: Option<u64>,
    /// Those that were synced, with their lengths.
    kept: BTreeMap<u64, (u64, Weak<RunFile>)>,
    damaged: BTreeSet<u64>,
    /// Unsynced ones that could not be removed.
    litter: Vec<PathBuf>,
    spilled: BTreeMap<u64, Arc<dyn File>>,
    is_made: bool,
    has_unsynced_names: bool,
}

struct RunFile {
    folder: Arc<Folder>,
    this: Weak<Self>,
    id: u64,
    length: AtomicU64,
    /// Whether it has its final name. The lock keeps that from changing while it is opened.
    is_kept: RwLock<bool>,
    /// A sync that follows a failed one may pass without storing anything.
    has_failed_sync: AtomicBool,
    is_damaged: AtomicBool,
    reader: Mutex<Option<Arc<dyn DiskReader>>>,
}

/// Whether a backup has no use for it.
pub fn is_unsynced(name: &str) -> bool {
    Path::new(name).extension().is_some_and(|extension| extension == UNSYNCED)
}

impl RunFolder {
    /// It touches the disk only once it is used.
    pub(super) fn new(disk: Arc<dyn Disk>, path: PathBuf, access: Access) -> Self {
        let spill = (access == Access::Read).then(SpillFiles::default);
        let (state, bytes, open, wake_collector) = Default::default();
        Self(Arc::new(Folder { disk, path, spill, state, bytes, open, wake_collector }))
    }

    pub fn files(&self) -> Arc<dyn Files> {
        Arc::new(self.clone())
    }

    pub fn bytes(&self) -> u64 {
        self.0.bytes.load(Relaxed)
    }

    /// `wake` is called when [`Self::collect`] may have something to remove.
    pub fn set_collector(&self, wake: impl Fn() + Send + Sync + 'static) {
        self.0.wake_collector.get_or_init(|| Box::new(wake));
    }

    /// A file that was kept. `None` if it is missing or known to be damaged.
    pub fn open(&self, id: u64) -> io::Result<Option<Arc<dyn File>>> {
        let mut state = self.0.listed()?;
        let State { kept, damaged, spilled, .. } = &mut *state;
        let Some((length, shared)) = kept.get_mut(&id).filter(|_| !damaged.contains(&id)) else {
            return Ok(spilled.get(&id).cloned());
        };
        let file = shared.upgrade().unwrap_or_else(|| RunFile::new(&self.0, id, *length, true));
        *shared = Arc::downgrade(&file);
        Ok(Some(file))
    }

    /// Call before storing the ids of these files, which have been kept.
    pub fn sync_names(&self, files: &[Arc<dyn File>]) -> io::Result<()> {
        let Folder { disk, path, spill, state, .. } = &*self.0;
        if spill.is_some() {
            state.lock().spilled.extend(files.iter().map(|file| (file.id(), Arc::clone(file))));
        } else if !files.is_empty() && std::mem::take(&mut state.lock().has_unsynced_names) {
            let synced = disk.sync_folder(path).and_then(|()| disk.sync_folder(parent(path)));
            synced.inspect_err(|_| state.lock().has_unsynced_names = true)?;
        }
        Ok(())
    }

    /// Whether there is a file that no table uses.
    pub fn has_unused(&self) -> io::Result<bool> {
        let state = self.0.listed()?;
        Ok(!state.litter.is_empty() || state.kept.values().any(|it| it.1.strong_count() == 0))
    }

    /// Removes the files that are neither in use nor named. False if a backup keeps it from that.
    /// No id may be stored meanwhile.
    pub fn collect(&self, is_named: impl Fn(u64) -> bool) -> io::Result<bool> {
        let Folder { disk, path, spill, bytes, .. } = &*self.0;
        let is_garbage =
            |id: &u64, it: &mut (u64, Weak<RunFile>)| it.1.strong_count() == 0 && !is_named(*id);
        let mut state = self.0.listed()?;
        state.litter.retain(|file| disk.remove(file).is_err());
        if spill.is_some() || !state.kept.iter_mut().any(|(id, file)| is_garbage(id, file)) {
            return Ok(true);
        }
        let logs = parent(path).join(LOGS_FOLDER);
        let Some(_no_backup) = disk.exclude_backup(&logs, false) else { return Ok(false) };
        let garbage = Vec::from_iter(state.kept.extract_if(.., is_garbage));
        drop(state);
        let mut outcome = Ok(true);
        for (id, file) in garbage {
            if let Err(error) = disk.remove(&self.0.path_of(id, true)) {
                self.0.state.lock().kept.insert(id, file);
                outcome = Err(error);
            } else {
                self.0.state.lock().damaged.remove(&id);
                bytes.fetch_sub(file.0, Relaxed);
            }
        }
        outcome
    }
}

impl Files for RunFolder {
    fn create(&self) -> io::Result<Arc<dyn File>> {
        if let Some(spill) = &self.0.spill {
            return spill.create();
        }
        let mut state = self.0.listed()?;
        if !state.is_made {
            self.0.disk.create_folder(&self.0.path)?;
            state.is_made = true;
        }
        let next = state.next_id.get_or_insert_default();
        let id = std::mem::replace(next, next.wrapping_add(1));
        Ok(RunFile::new(&self.0, id, 0, false))
    }

    fn has_room(&self, bytes: u64) -> bool {
        match &self.0.spill {
            Some(spill) => spill.has_room(bytes),
            None => self.0.disk.free_bytes(parent(&self.0.path)).is_ok_and(|free| free / 2 > bytes),
        }
    }
}

impl Folder {
    fn path_of(&self, id: u64, is_kept: bool) -> PathBuf {
        let path = self.path.join(format!("{id:016x}"));
        if is_kept { path } else { path.with_extension(UNSYNCED) }
    }

    /// The first call finds what earlier processes left, and removes what they never synced.
    fn listed(&self) -> io::Result<parking_lot::MutexGuard<'_, State>> {
        let mut state = self.state.lock();
        if state.next_id.is_some() {
            return Ok(state);
        }
        let (mut kept, mut next_id) = (BTreeMap::new(), 0);
        for name in self.disk.list(&self.path)? {
            let Some(id) = name.get(..16).and_then(|id| u64::from_str_radix(id, 16).ok()) else {
                continue;
            };
            let path = self.path.join(&name);
            next_id = next_id.max(id.saturating_add(1));
            if path == self.path_of(id, true) {
                kept.insert(id, (self.disk.length(&path)?, Weak::new()));
            } else if is_unsynced(&name) && self.spill.is_none() {
                self.disk.remove(&path)?;
            }
        }
        self.bytes.store(kept.values().map(|(length, _)| length).sum(), Relaxed);
        (state.kept, state.next_id) = (kept, Some(next_id));
        Ok(state)
    }

    fn note_open(&self, file: &RunFile) {
        let mut open = self.open.lock();
        open.push_back(file.this.clone());
        if open.len() > OPEN_FILES {
            open.retain(|file| file.strong_count() > 0);
        }
        let oldest = (open.len() > OPEN_FILES).then(|| open.pop_front()?.upgrade()).flatten();
        drop(open);
        oldest.inspect(|file| *file.reader.lock() = None);
    }
}

impl RunFile {
    fn new(folder: &Arc<Folder>, id: u64, length: u64, is_kept: bool) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            folder: Arc::clone(folder),
            this: this.clone(),
            id,
            length: length.into(),
            is_kept: is_kept.into(),
            has_failed_sync: false.into(),
            is_damaged: false.into(),
            reader: Mutex::default(),
        })
    }

    fn reader(&self) -> io::Result<Arc<dyn DiskReader>> {
        if let Some(reader) = &*self.reader.lock() {
            return Ok(Arc::clone(reader));
        }
        let is_kept = self.is_kept.read();
        let reader = self.folder.disk.open_to_read(&self.folder.path_of(self.id, *is_kept))?;
        drop(is_kept);
        *self.reader.lock() = Some(Arc::clone(&reader));
        self.folder.note_open(self);
        Ok(reader)
    }
}

impl File for RunFile {
    fn id(&self) -> u64 {
        self.id
    }

    fn length(&self) -> u64 {
        self.length.load(Relaxed)
    }

    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        self.folder.bytes.fetch_add(bytes.len() as u64, Relaxed);
        let offset = self.length.fetch_add(bytes.len() as u64, Relaxed);
        self.folder.disk.open(&self.folder.path_of(self.id, false))?.write(offset, bytes)
    }

    fn read(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        self.reader()?.read(offset, length)
    }

    fn keep(&self) -> io::Result<()> {
        let (folder, is_kept) = (&self.folder, self.is_kept.upgradable_read());
        // Another reader may have found that out, and the owner of the file must learn of it.
        if self.is_damaged.load(Relaxed) {
            return Err(io::Error::other(format!("{:?} is damaged", self as &dyn File)));
        }
        if *is_kept {
            return Ok(());
        }
        if self.has_failed_sync.swap(true, Relaxed) {
            return Err(io::Error::other("a state file could not be synced"));
        }
        let [from, to] = [false, true].map(|is_kept| folder.path_of(self.id, is_kept));
        folder.disk.open(&from)?.sync_gently()?;
        let mut is_kept = parking_lot::RwLockUpgradableReadGuard::upgrade(is_kept);
        folder.disk.rename(&from, &to)?;
        *is_kept = true;
        let mut state = folder.state.lock();
        state.kept.insert(self.id, (self.length(), self.this.clone()));
        state.has_unsynced_names = true;
        Ok(())
    }

    fn condemn(&self) {
        self.is_damaged.store(true, Relaxed);
        if *self.is_kept.read() {
            self.folder.state.lock().damaged.insert(self.id);
        }
    }
}

impl Drop for RunFile {
    fn drop(&mut self) {
        let folder = &self.folder;
        if !*self.is_kept.get_mut() {
            let path = folder.path_of(self.id, false);
            folder.bytes.fetch_sub(self.length(), Relaxed);
            if folder.disk.remove(&path).is_ok() {
                return;
            }
            folder.state.lock().litter.push(path);
        }
        folder.wake_collector.get().inspect(|wake| wake());
    }
}
