//! Keeps an index across restarts. Whatever goes wrong here costs only the time to build it again.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::index::{Index, Progress, State};
use crate::base::signal::Signal;
use crate::base::{Error, codec};
use crate::feed::Feed;
use crate::paged::{Fault, File, Pool, Stored};
use crate::store::{IndexFolder, StoreError};

/// An index of another version is built again.
const VERSION: u32 = 2;
/// A change is saved this long after it was first noticed.
const SAVE_DELAY: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u32,
    fields: Vec<String>,
    progress: Progress,
    parts: Vec<Vec<u8>>,
    files: Vec<u64>,
}

/// What the manifest says.
#[derive(Default)]
pub struct Saved {
    /// With the revision of the space.
    state: (Progress, u64),
    /// They stay on disk for as long as they are held.
    _files: Vec<Arc<dyn File>>,
    /// In uptime.
    due: Option<Duration>,
}

impl Index {
    /// It reads no run. A folder that cannot be used is removed.
    pub(super) fn load(folder: IndexFolder, pool: &Pool, indexer: &Arc<Signal>) -> Option<Self> {
        let manifest = folder.manifest().and_then(|bytes| codec::take::<Manifest>(&mut &*bytes));
        let manifest = manifest.filter(|manifest| manifest.version == VERSION);
        let fields = manifest.as_ref().map(|it| it.fields.clone()).unwrap_or_default();
        let index = Self::new(fields, folder, pool, indexer);
        if manifest.and_then(|manifest| index.restore(manifest)).is_none() {
            // The next start tries again.
            drop(index.discard());
            return None;
        }
        Some(index)
    }

    fn restore(&self, Manifest { progress, parts, files, .. }: Manifest) -> Option<()> {
        let files = files.into_iter().map(|id| self.folder.runs.open(id).ok().flatten());
        let files: Vec<_> = files.collect::<Option<_>>()?;
        let view = Stored { parts, files: files.clone() }.open(&self.space)?.1.pop()?;
        let mut table = self.space.table();
        table.restore(&view);
        self.folder.make_once();
        *self.state.lock() = State::new(table, progress);
        *self.saved.lock() = Saved { state: (progress, 0), _files: files, due: None };
        Some(())
    }

    /// Says how long until it should be called again, if nothing else happens.
    pub(super) fn save_if_due(
        &self,
        feed: &Feed,
        uptime: Duration,
        is_stopping: bool,
    ) -> Result<Option<Duration>, Error> {
        let mut saved = self.saved.lock();
        if saved.state != (self.state.lock().progress, self.space.revision()) {
            let due = *saved.due.get_or_insert(uptime + SAVE_DELAY);
            if uptime < due && !is_stopping {
                return Ok(Some(due - uptime));
            }
            saved.due = None;
            *saved = self.save(feed)?;
        }
        self.folder.runs.collect(|_| false).map_err(|error| StoreError::State(error.into()))?;
        Ok(None)
    }

    fn save(&self, feed: &Feed) -> Result<Saved, Error> {
        let (view, progress, revision) = {
            let (mut state, revision) = (self.state.lock(), self.space.revision());
            state.table.flush();
            (state.table.freeze(), state.progress, revision)
        };
        // Or a crash could leave the index with results that the feed has lost.
        feed.stored()?.log.sync()?;
        let Stored { parts, files } = Stored::of(&[view]).map_err(StoreError::State)?;
        self.folder.runs.sync_names(&files).map_err(|it| StoreError::State(Fault::from(it)))?;
        let (fields, ids) = (self.fields.clone(), files.iter().map(|file| file.id()).collect());
        let manifest = Manifest { version: VERSION, fields, progress, parts, files: ids };
        self.folder.set_manifest(&codec::to_bytes(&manifest))?;
        Ok(Saved { state: (progress, revision), _files: files, due: None })
    }
}
