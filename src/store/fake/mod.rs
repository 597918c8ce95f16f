//! A disk and a checkpoint store in memory, which fail in every way that `docs/faults.md` allows.
//! All their choices come from a seed.

mod file;
mod image;
mod process;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;

use self::file::FakeFile;
pub use self::image::Image;
use self::process::Process;
use super::{Store, StoreError};

type Values = BTreeMap<Vec<u8>, Vec<u8>>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Node {
    Folder,
    File(usize),
}

#[derive(Clone)]
pub struct FakeDisk(Arc<Mutex<Machine>>);

#[derive(Default)]
struct Machine {
    random: Rng,
    /// Handles of any earlier process fail.
    process: u64,
    files: Vec<FakeFile>,
    entries: BTreeMap<PathBuf, Node>,
    synced_entries: BTreeMap<PathBuf, Node>,
    values: Values,
    /// Each change to `values` with what it replaced, and how many of them are synced.
    value_changes: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    synced_value_changes: usize,
    changes: u64,
    changes_until_crash: Option<u64>,
    has_crashed: bool,
    /// No process has ended since the last power cut.
    has_just_booted: bool,
    failure_rate: f64,
    read_failure_rate: f64,
    capacity: Option<u64>,
    skipped_syncs: Option<String>,
    lacks_direct_writes: bool,
    open_files: usize,
    bytes_read: u64,
}

impl FakeDisk {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Machine { random: Rng::with_seed(seed), ..Machine::default() })))
    }

    pub fn open(&self) -> Result<Store, StoreError> {
        let process = Process { machine: Arc::clone(&self.0), number: self.0.lock().process };
        Store::open_on(Arc::new(process.clone()), Box::new(process), Path::new("/data"))
    }

    /// Ends the process as `kill -9` does: what it wrote stays in the page cache.
    pub fn kill(&self) {
        let mut machine = self.0.lock();
        machine.process += 1;
        machine.changes_until_crash = None;
        (machine.has_crashed, machine.has_just_booted) = (false, false);
        // sled buffers its writes in the process.
        let synced = machine.synced_value_changes;
        machine.undo_value_changes_after(synced);
    }

    /// Ends the process, and loses or tears whatever was not synced.
    pub fn power_cut(&self) {
        self.kill();
        let machine = &mut *self.0.lock();
        let paths: BTreeSet<_> =
            machine.entries.keys().chain(machine.synced_entries.keys()).cloned().collect();
        let mut kept = BTreeMap::new();
        for path in paths {
            let view =
                if machine.random.bool() { &machine.entries } else { &machine.synced_entries };
            let has_parent = path.parent().is_some_and(|parent| {
                parent == Path::new("/") || kept.get(parent) == Some(&Node::Folder)
            });
            if let Some(node) = view.get(&path).filter(|_| has_parent) {
                kept.insert(path, *node);
            }
        }
        machine.synced_entries.clone_from(&kept);
        (machine.entries, machine.has_just_booted) = (kept, true);
        machine.files.iter_mut().for_each(|file| file.lose_power(&mut machine.random));
    }

    /// Lets this many more changes happen. From the next on, everything fails until a restart.
    pub fn crash_after(&self, changes: u64) {
        self.0.lock().changes_until_crash = Some(changes);
    }

    /// How many were tried so far, counted as `crash_after` does.
    pub fn changes(&self) -> u64 {
        self.0.lock().changes
    }

    pub fn has_crashed(&self) -> bool {
        self.0.lock().has_crashed
    }

    /// The share of writes, syncs and other changes that fail.
    pub fn set_failure_rate(&self, rate: f64) {
        self.0.lock().failure_rate = rate;
    }

    /// The share of reads of runs that fail.
    pub fn set_read_failure_rate(&self, rate: f64) {
        self.0.lock().read_failure_rate = rate;
    }

    /// `None` is a disk without limit.
    pub fn set_free_bytes(&self, free: Option<u64>) {
        let mut machine = self.0.lock();
        machine.capacity = free.map(|free| free + machine.used_bytes());
    }

    /// Makes syncs of the paths that contain `part` do nothing, as if the code had left them out.
    pub fn skip_syncs(&self, part: &str) {
        self.0.lock().skipped_syncs = Some(part.to_owned());
    }

    pub fn forbid_direct_writes(&self) {
        self.0.lock().lacks_direct_writes = true;
    }

    /// Undoes some of the checkpoint store's latest writes, synced or not. Call it between runs.
    pub fn lose_checkpoint_writes(&self) {
        self.0.lock().undo_value_changes_after(0);
    }

    pub fn edit_checkpoint_values<T>(&self, edit: impl FnOnce(&mut Values) -> T) -> T {
        edit(&mut self.0.lock().values)
    }

    /// Changes a file behind the store's back, durably.
    pub fn edit_file<T>(&self, path: &Path, edit: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let mut machine = self.0.lock();
        let number = machine.file(path).unwrap();
        let file = &mut machine.files[number];
        let outcome = edit(&mut file.cached);
        file.stored.clone_from(&file.cached);
        outcome
    }

    /// The files whose path contains `part`, in order.
    pub fn files(&self, part: &str) -> Vec<PathBuf> {
        let machine = self.0.lock();
        let files = machine.entries.iter().filter(|(_, node)| **node != Node::Folder);
        files.map(|(path, _)| path.clone()).filter(|path| contains(path, part)).collect()
    }

    pub fn used_bytes(&self) -> u64 {
        self.0.lock().used_bytes()
    }

    pub fn open_files(&self) -> usize {
        self.0.lock().open_files
    }

    pub fn bytes_read(&self) -> u64 {
        self.0.lock().bytes_read
    }
}

fn contains(path: &Path, part: &str) -> bool {
    path.to_string_lossy().contains(part)
}

impl Machine {
    fn file(&self, path: &Path) -> io::Result<usize> {
        match self.entries.get(path) {
            Some(Node::File(number)) => Ok(*number),
            _ => Err(io::ErrorKind::NotFound.into()),
        }
    }

    fn read(&mut self, file: usize, offset: u64, length: usize) -> Vec<u8> {
        let rest = self.files[file].cached.get(offset as usize..).unwrap_or(&[]);
        let bytes = rest[..length.min(rest.len())].to_vec();
        self.bytes_read += bytes.len() as u64;
        bytes
    }

    fn used_bytes(&self) -> u64 {
        let length = |node: &Node| match node {
            Node::File(number) => self.files[*number].cached.len() as u64,
            Node::Folder => 0,
        };
        self.entries.values().map(length).sum()
    }

    fn free_bytes(&self) -> u64 {
        self.capacity.map_or(1 << 50, |capacity| capacity.saturating_sub(self.used_bytes()))
    }

    fn skips_sync_of(&self, path: &Path) -> bool {
        self.skipped_syncs.as_ref().is_some_and(|part| contains(path, part))
    }

    /// Decides the fate of one change.
    fn attempt(&mut self) -> io::Result<()> {
        self.changes += 1;
        if let Some(left) = &mut self.changes_until_crash {
            self.has_crashed = *left == 0;
            *left = left.saturating_sub(1);
        }
        if self.has_crashed || self.random.f64() < self.failure_rate {
            return Err(io::Error::other("injected failure"));
        }
        Ok(())
    }

    /// Keeps the first `floor` changes, and some number of those that follow.
    fn undo_value_changes_after(&mut self, floor: usize) {
        let kept = self.random.usize(floor..=self.value_changes.len());
        for (key, before) in self.value_changes.drain(kept..).rev() {
            match before {
                Some(value) => self.values.insert(key, value),
                None => self.values.remove(&key),
            };
        }
        self.synced_value_changes = kept;
    }
}
