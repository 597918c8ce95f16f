//! The two latest checkpoints of each query, checksummed, in a key-value store that may lose them.

mod aside;
mod blob;
mod manifest;
mod sled;
#[cfg(test)]
mod tests;
mod witness;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::blob::Blob;
use self::manifest::Manifest;
pub use self::sled::Sled;
use super::disk::Disk;
use super::{RunFolder, StoreError};
use crate::paged::{File, Files};

const ROOT_TAG: u8 = b'r';
/// It is flipped in a query's number on disk. Format 1 has plain numbers, so each format takes the
/// other's checkpoints for those of no query, and sweeps them away once it runs.
pub const FORMAT_BIT: u64 = 1 << 63;
/// Up to this size a checkpoint and its root share one sync.
const SMALL_CHECKPOINT_BYTES: u64 = 2 << 20;
/// A larger part is a file. sled would take several times the CPU and the disk for it.
const MOST_BLOB_BYTES: usize = if cfg!(test) { 12 << 10 } else { 256 << 10 };

/// What checkpoints need of sled. After an error, anything in it may have been lost.
pub trait KeyValues: Send {
    fn get(&mut self, key: &[u8]) -> io::Result<Option<Vec<u8>>>;

    fn keys(&mut self, prefix: &[u8]) -> io::Result<Vec<Vec<u8>>>;

    fn insert(&mut self, key: &[u8], value: &[u8]) -> io::Result<()>;

    fn remove(&mut self, key: &[u8]) -> io::Result<()>;

    fn sync(&mut self) -> io::Result<()>;

    /// Whether [`Self::compact`] would give much of its disk back.
    fn is_mostly_dead(&mut self) -> io::Result<bool> {
        Ok(false)
    }

    fn compact(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checkpoint {
    pub header: Vec<u8>,
    /// A part that the checkpoint before also had is not written again.
    pub parts: Vec<Vec<u8>>,
    /// They are of [`Checkpoints::runs`], and have been kept.
    pub files: Vec<Arc<dyn File>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Generation {
    Latest,
    Previous,
}

/// The marker that a save moves last. It names manifests, whose hashes vouch for it.
#[derive(Serialize, Deserialize)]
struct Root {
    latest: Blob,
    previous: Option<Blob>,
}

/// A checkpoint that this process wrote or read whole, and so can build on.
#[derive(Default)]
struct Base {
    manifest: Option<Blob>,
    blobs: BTreeSet<Blob>,
    filed: BTreeMap<Blob, u64>,
    files: Vec<u64>,
    /// All the query's other blobs, or `None` if a crash may have left some that nothing names.
    others: Option<BTreeSet<Blob>>,
}

impl Base {
    fn of(name: Blob, manifest: Manifest, others: Option<BTreeSet<Blob>>) -> Self {
        let (blobs, files) = (manifest.blobs().chain([name]).collect(), manifest.files().collect());
        Self { manifest: Some(name), blobs, filed: manifest.filed, files, others }
    }
}

pub struct Checkpoints {
    inner: Mutex<Inner>,
    runs: RunFolder,
    disk: Arc<dyn Disk>,
    data_folder: PathBuf,
}

struct Inner {
    values: Box<dyn KeyValues>,
    runs: RunFolder,
    bases: BTreeMap<u64, Base>,
    /// The files that each query's two checkpoints name. `None` until all roots have been read.
    named: Option<BTreeMap<u64, Vec<u64>>>,
}

impl Checkpoints {
    pub(super) fn new(
        values: Box<dyn KeyValues>,
        runs: RunFolder,
        disk: Arc<dyn Disk>,
        data_folder: PathBuf,
    ) -> Self {
        let inner =
            Mutex::new(Inner { values, runs: runs.clone(), bases: BTreeMap::new(), named: None });
        Self { inner, runs, disk, data_folder }
    }

    /// Where the tables of queries keep their files.
    pub fn runs(&self) -> &RunFolder {
        &self.runs
    }

    /// Stores it durably, and gives the number of bytes that had to be written.
    pub fn save(&self, query: u64, checkpoint: &Checkpoint) -> Result<u64, StoreError> {
        self.run(|inner| inner.save(query ^ FORMAT_BIT, checkpoint))
    }

    /// `None` if it is missing or damaged. The one loaded last is the next save's previous one.
    pub fn load(
        &self,
        query: u64,
        generation: Generation,
    ) -> Result<Option<Checkpoint>, StoreError> {
        self.run(|inner| inner.load(query ^ FORMAT_BIT, generation))
    }

    pub fn delete(&self, query: u64) -> Result<(), StoreError> {
        self.run(|inner| inner.delete(query ^ FORMAT_BIT))
    }

    /// The queries that have a checkpoint.
    pub fn queries(&self) -> Result<Vec<u64>, StoreError> {
        self.run(|inner| Ok(inner.queries()?.iter().map(|query| query ^ FORMAT_BIT).collect()))
    }

    /// Removes the files that no table uses and no checkpoint names. False if it must be tried again.
    pub fn collect_runs(&self) -> Result<bool, StoreError> {
        if !self.runs.has_unused().map_err(failure)? {
            return Ok(true);
        }
        self.run(|inner| {
            let named = inner.named_files()?;
            self.runs.collect(|file| named.contains(&file))
        })
    }

    pub fn is_mostly_dead(&self) -> Result<bool, StoreError> {
        self.run(|inner| inner.values.is_mostly_dead())
    }

    /// Gives back the disk of all that was removed, which sled keeps.
    pub fn compact(&self) -> Result<(), StoreError> {
        self.run(|inner| inner.values.compact())
    }

    fn run<T>(&self, work: impl FnOnce(&mut Inner) -> io::Result<T>) -> Result<T, StoreError> {
        let mut inner = self.inner.lock();
        let _no_backup = self.disk.exclude_backup(&self.data_folder, true);
        work(&mut inner).map_err(|cause| {
            inner.bases.clear();
            inner.named = None;
            failure(cause)
        })
    }
}

fn failure(cause: io::Error) -> StoreError {
    StoreError::Checkpoint(Arc::new(cause))
}

fn root_key(query: u64) -> Vec<u8> {
    [&[ROOT_TAG][..], &query.to_be_bytes()].concat()
}

fn encode(value: &impl Serialize) -> io::Result<Vec<u8>> {
    postcard::to_stdvec(value).map_err(io::Error::other)
}

impl Inner {
    fn save(&mut self, query: u64, checkpoint: &Checkpoint) -> io::Result<u64> {
        let base = self.take_base(query)?;
        let values = &mut *self.values;
        let (mut parts, mut filed, mut files) = (Vec::new(), BTreeMap::new(), Vec::new());
        let (mut new_blobs, mut in_sled) = (BTreeSet::new(), 0);
        for bytes in &checkpoint.parts {
            let blob = Blob::of(bytes);
            parts.push(blob);
            if let Some(file) = base.filed.get(&blob) {
                filed.insert(blob, *file);
            } else if base.blobs.contains(&blob) || !new_blobs.insert(blob) {
                continue;
            } else if bytes.len() > MOST_BLOB_BYTES {
                let file = self.runs.create()?;
                file.append(bytes).and_then(|()| file.keep())?;
                filed.insert(blob, file.id());
                files.push(file);
            } else {
                blob.write(values, query, bytes)?;
                in_sled += bytes.len() as u64;
            }
        }
        let in_files: u64 = files.iter().map(|file| file.length()).sum();
        files.extend_from_slice(&checkpoint.files);
        self.runs.sync_names(&files)?;

        let runs = checkpoint.files.iter().map(|file| file.id()).collect();
        let manifest = Manifest { header: checkpoint.header.clone(), parts, runs, filed };
        let manifest_bytes = manifest.encode()?;
        let latest = Blob::of(&manifest_bytes);
        if !base.blobs.contains(&latest) {
            latest.write(values, query, &manifest_bytes)?;
            in_sled += manifest_bytes.len() as u64;
        }
        if in_sled > SMALL_CHECKPOINT_BYTES {
            values.sync()?;
        }
        values.insert(&root_key(query), &encode(&Root { latest, previous: base.manifest })?)?;
        values.sync()?;

        let new = Base::of(latest, manifest, Some(base.blobs.clone()));
        let is_live = |blob: &Blob| new.blobs.contains(blob) || base.blobs.contains(blob);
        match &base.others {
            Some(others) => others
                .iter()
                .filter(|blob| !is_live(blob))
                .try_for_each(|blob| blob.remove(values, query))?,
            None => blob::sweep(values, query, new.blobs.iter().chain(&base.blobs))?,
        }
        if let Some(named) = &mut self.named {
            named.insert(query, [base.files, new.files.clone()].concat());
        }
        self.bases.insert(query, new);
        Ok(in_sled + in_files)
    }

    fn take_base(&mut self, query: u64) -> io::Result<Base> {
        if !self.bases.contains_key(&query) && self.load(query, Generation::Latest)?.is_none() {
            self.load(query, Generation::Previous)?;
        }
        Ok(self.bases.remove(&query).unwrap_or_default())
    }

    fn load(&mut self, query: u64, generation: Generation) -> io::Result<Option<Checkpoint>> {
        let named = self.root(query)?.and_then(|root| match generation {
            Generation::Latest => Some(root.latest),
            Generation::Previous => root.previous,
        });
        let Some(name) = named else { return Ok(None) };
        let Some((checkpoint, manifest)) = self.read(query, name)? else {
            tracing::warn!(
                query = query & !FORMAT_BIT,
                ?generation,
                "a checkpoint is damaged and will not be used"
            );
            self.bases.remove(&query);
            return Ok(None);
        };
        self.bases.insert(query, Base::of(name, manifest, None));
        Ok(Some(checkpoint))
    }

    fn read(&mut self, query: u64, name: Blob) -> io::Result<Option<(Checkpoint, Manifest)>> {
        let (values, runs) = (&mut *self.values, &self.runs);
        let Some(manifest) = Manifest::read(values, query, name)? else { return Ok(None) };
        let read = |part: &Blob| match manifest.filed.get(part) {
            Some(id) => runs.open(*id)?.map_or(Ok(None), |file| part.read_file(&*file)),
            None => part.read(values, query),
        };
        let parts: Option<_> = manifest.parts.iter().map(read).collect::<io::Result<_>>()?;
        let files: Option<_> =
            manifest.runs.iter().map(|id| runs.open(*id)).collect::<io::Result<_>>()?;
        let header = manifest.header.clone();
        Ok(parts.zip(files).map(|(parts, files)| (Checkpoint { header, parts, files }, manifest)))
    }

    fn root(&mut self, query: u64) -> io::Result<Option<Root>> {
        Ok(self.values.get(&root_key(query))?.and_then(|bytes| postcard::from_bytes(&bytes).ok()))
    }

    fn queries(&mut self) -> io::Result<Vec<u64>> {
        let keys = self.values.keys(&[ROOT_TAG])?;
        Ok(keys
            .iter()
            .filter_map(|key| key.last_chunk().copied().map(u64::from_be_bytes))
            .collect())
    }

    fn named_files(&mut self) -> io::Result<BTreeSet<u64>> {
        if self.named.is_none() {
            // After a failed save, a root may be there that a crash would still take back.
            self.values.sync()?;
            let mut named = BTreeMap::<_, Vec<_>>::new();
            for query in self.queries()? {
                let Some(Root { latest, previous }) = self.root(query)? else { continue };
                for name in previous.into_iter().chain([latest]) {
                    let manifest = Manifest::read(&mut *self.values, query, name)?;
                    named
                        .entry(query)
                        .or_default()
                        .extend(manifest.iter().flat_map(Manifest::files));
                }
            }
            self.named = Some(named);
        }
        Ok(self.named.iter().flat_map(BTreeMap::values).flatten().copied().collect())
    }

    /// The root goes last, so that a delete which a crash cut short is still listed.
    fn delete(&mut self, query: u64) -> io::Result<()> {
        self.bases.remove(&query);
        self.named.as_mut().and_then(|named| named.remove(&query));
        blob::sweep(&mut *self.values, query, [].iter())?;
        self.values.remove(&root_key(query))?;
        self.values.sync()
    }
}
