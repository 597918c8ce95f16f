//! The folders of the indexes behind `/rows`. Each holds one index: its runs, and a manifest that
//! names them. All of it can be made again from the results, so no backup has it.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::disk::{Disk, parent};
use super::error::Context;
use super::{RunFolder, Store, StoreError};
use crate::paged::Files;

const FOLDER: &str = "rows";
const MANIFEST: &str = "MANIFEST";
const NEXT_MANIFEST: &str = "MANIFEST.new";

pub struct IndexFolder {
    /// The number of the log of results.
    pub log: u64,
    pub runs: RunFolder,
    disk: Arc<dyn Disk>,
    path: PathBuf,
}

impl Store {
    /// Its name is new, so nothing that is left of an earlier index can write to it.
    pub fn new_index_folder(&self, log: u64) -> IndexFolder {
        let folder = self.index_folder(log, &format!("{log}-{}", uuid::Uuid::new_v4().simple()));
        folder.make_once();
        folder
    }

    pub fn index_folders(&self) -> Result<Vec<IndexFolder>, StoreError> {
        let path = self.folder().join(FOLDER);
        let names = self.0.disk.list(&path).context("list", &path)?;
        let folder =
            |name: &String| Some(self.index_folder(name.split_once('-')?.0.parse().ok()?, name));
        Ok(names.iter().filter_map(folder).collect())
    }

    /// Durably removes all indexes of those results.
    pub fn delete_indexes(&self, log: u64) -> Result<(), StoreError> {
        self.index_folders()?.iter().filter(|it| it.log == log).try_for_each(IndexFolder::remove)
    }

    fn index_folder(&self, log: u64, name: &str) -> IndexFolder {
        let (disk, path) = (Arc::clone(&self.0.disk), self.folder().join(FOLDER).join(name));
        let runs = RunFolder::new(Arc::clone(&disk), path.clone(), self.0.access);
        IndexFolder { log, runs, disk, path }
    }
}

impl IndexFolder {
    /// The first file makes the folder, and no later one does: so once removed, it stays so. If this
    /// fails, a small index still works.
    pub fn make_once(&self) {
        drop(self.runs.create());
    }

    /// `None` if it is missing or damaged.
    pub fn manifest(&self) -> Option<Vec<u8>> {
        let file = self.path.join(MANIFEST);
        let bytes =
            self.disk.read(&file, 0, self.disk.length(&file).ok()?.try_into().ok()?).ok()?;
        let (checksum, manifest) = bytes.split_first_chunk()?;
        (u32::from_le_bytes(*checksum) == crc32fast::hash(manifest)).then(|| manifest.to_vec())
    }

    /// The runs that it names must have been kept. A crash leaves this one or the one before.
    pub fn set_manifest(&self, manifest: &[u8]) -> Result<(), StoreError> {
        let Self { disk, path, .. } = self;
        let write = || -> io::Result<()> {
            let next = path.join(NEXT_MANIFEST);
            disk.remove(&next)?;
            let file = disk.open(&next)?;
            file.write(0, &[&crc32fast::hash(manifest).to_le_bytes(), manifest].concat())?;
            file.sync()?;
            disk.rename(&next, &path.join(MANIFEST))?;
            disk.sync_folder(path)
        };
        write().context("write to", path)
    }

    pub fn remove(&self) -> Result<(), StoreError> {
        let Self { disk, path, .. } = self;
        // A run that is begun meanwhile keeps the folder from going.
        let removed = disk.remove(path).or_else(|_| disk.remove(path));
        match removed.and_then(|()| disk.sync_folder(parent(path))) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome.context("remove", path),
        }
    }
}
