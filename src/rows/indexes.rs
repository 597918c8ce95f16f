//! All indexes of a server, and the moments that its readers are paging through.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::{Index, Moment, Results};
use crate::base::Error;
use crate::base::signal::Signal;
use crate::paged::Pool;
use crate::store::{Store, StoreError};

/// An index that no lookup has used for this long is removed.
const INDEX_LIFETIME: Duration = Duration::from_secs(7 * 86_400);
/// Since a page was last read from it.
const MOMENT_LIFETIME: Duration = Duration::from_secs(300);
const MOST_MOMENTS: usize = 64;

pub struct Indexes {
    /// Raised when [`Self::tend`] may have something to do.
    pub signal: Arc<Signal>,
    store: Store,
    pool: Pool,
    all: Mutex<Vec<Arc<Index>>>,
    /// Each with the uptime of its last use. The longest unused comes first.
    moments: Mutex<VecDeque<(Arc<Moment>, Duration)>>,
}

impl Indexes {
    pub fn open(store: Store, pool: Pool) -> Self {
        let (signal, folders) = (Arc::default(), store.index_folders().unwrap_or_default());
        let loaded = folders.into_iter().filter_map(|folder| Index::load(folder, &pool, &signal));
        let all = Mutex::new(loaded.map(Arc::new).collect());
        Self { signal, store, pool, all, moments: Mutex::default() }
    }

    /// Each with the number of its log of results.
    pub fn all(&self) -> Vec<(u64, Arc<Index>)> {
        self.all.lock().iter().map(|index| (index.folder.log, Arc::clone(index))).collect()
    }

    /// Has the indexer look for new results, if there is any index.
    pub fn wake(&self) {
        if !self.all.lock().is_empty() {
            self.signal.raise();
        }
    }

    /// The size of the files of one log's indexes.
    pub fn bytes(&self, log: u64) -> u64 {
        self.all
            .lock()
            .iter()
            .filter(|it| it.folder.log == log)
            .map(|it| it.folder.runs.bytes())
            .sum()
    }

    pub fn find(&self, log: u64, fields: &[String], uptime: Duration) -> Option<Arc<Index>> {
        find_in(&self.all.lock(), log, fields, uptime)
    }

    /// As [`Self::find`], or else a new one. This blocks.
    pub fn find_or_add(&self, log: u64, fields: Vec<String>, uptime: Duration) -> Arc<Index> {
        let mut all = self.all.lock();
        find_in(&all, log, &fields, uptime).unwrap_or_else(|| {
            let folder = self.store.new_index_folder(log);
            let index = Arc::new(Index::new(fields, folder, &self.pool, &self.signal));
            *index.used.lock() = uptime;
            all.push(Arc::clone(&index));
            self.signal.raise();
            index
        })
    }

    /// Removes every index of that log of results, and ends all reading of them. This blocks.
    pub fn discard(&self, log: u64) -> Result<(), Error> {
        // Held throughout, or the folder of a new index could go with the old.
        let mut all = self.all.lock();
        let gone = Vec::from_iter(all.extract_if(.., |index| index.folder.log == log));
        let discarded = Vec::from_iter(gone.iter().map(|index| index.discard()));
        self.store.delete_indexes(log)?;
        drop(all);
        self.drop_moments(|moment, _| moment.is_gone());
        Ok(discarded.into_iter().collect::<Result<(), _>>()?)
    }

    /// Does a bounded piece of what the index needs, and says how long the next can wait, if there
    /// is one. `results` are `None` once its query is deleted.
    pub fn tend(
        &self,
        index: &Arc<Index>,
        results: Option<Results<'_>>,
        uptime: Duration,
    ) -> Result<Option<Duration>, Error> {
        let is_unused = uptime >= *index.used.lock() + INDEX_LIFETIME;
        if let Err(Error::Store(error)) = index.check() {
            tracing::warn!(%error, "an index of rows is dropped, and built again when it is needed");
        }
        let Some(results) = results.filter(|_| index.check().is_ok() && !is_unused) else {
            self.all.lock().retain(|other| !Arc::ptr_eq(other, index));
            return Ok(index.discard().map(|()| None)?);
        };
        index.give_memory_back_if_asked();
        let has_more = index.step(results)?.is_none()
            || index.sweep(results.feed.oldest_after()).map_err(StoreError::State)?;
        let save_in = index.save_if_due(results.feed, uptime, false)?;
        Ok(if has_more { Some(Duration::ZERO) } else { save_in })
    }

    /// For a server that is stopping.
    pub fn save(&self, index: &Index, results: Results<'_>) -> Result<(), Error> {
        index.save_if_due(results.feed, Duration::ZERO, true).map(drop)
    }

    pub fn moment(&self, id: u64) -> Option<Arc<Moment>> {
        let moments = self.moments.lock();
        moments.iter().find(|(it, _)| it.id == id && !it.is_gone()).map(|(it, _)| Arc::clone(it))
    }

    /// Keeps it for the reader of its next page.
    pub fn keep(&self, moment: &Arc<Moment>, uptime: Duration) {
        let mut moments = self.moments.lock();
        if moments.is_empty() {
            self.signal.raise();
        }
        moments.retain(|(other, _)| other.id != moment.id);
        moments.push_back((Arc::clone(moment), uptime));
        let _oldest = (moments.len() > MOST_MOMENTS).then(|| moments.pop_front());
        drop(moments);
    }

    /// Drops the moments that nobody reads, and says how long until the next may go.
    pub fn expire_moments(&self, uptime: Duration) -> Option<Duration> {
        self.drop_moments(|moment, used| moment.is_gone() || uptime >= used + MOMENT_LIFETIME);
        self.moments
            .lock()
            .front()
            .map(|(_, used)| (*used + MOMENT_LIFETIME).saturating_sub(uptime))
    }

    /// Outside the lock, since a moment may be the last to hold a file.
    fn drop_moments(&self, goes: impl Fn(&Moment, Duration) -> bool) {
        let mut moments = self.moments.lock();
        let (_gone, kept): (VecDeque<_>, _) = moments.drain(..).partition(|it| goes(&it.0, it.1));
        *moments = kept;
        drop(moments);
    }
}

fn find_in(
    all: &[Arc<Index>],
    log: u64,
    fields: &[String],
    uptime: Duration,
) -> Option<Arc<Index>> {
    let fits = |it: &&Arc<Index>| it.folder.log == log && it.fields == fields && it.check().is_ok();
    all.iter().find(fits).inspect(|index| *index.used.lock() = uptime).cloned()
}
