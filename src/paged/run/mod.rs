//! Entries that no longer change. A run begins in memory, and lets go of that once it is written.

mod block;
mod cache;
mod filter;
mod index;
mod pages;
mod writer;

use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;

pub use self::cache::Cache;
pub use self::pages::{Medium, PageCursor, Pages, Reuse, Summary};
pub use self::writer::Writer;
use super::batch::Batch;
use super::cursor::{Cursor, Held};
use super::meter::Charge;
use super::tree::Tree;
use super::{Fault, Space};

pub struct Run {
    written: OnceLock<Arc<Pages>>,
    /// Until it is written. The space takes the file, and any fault.
    unwritten: Mutex<Option<(Unwritten, Space, Charge)>>,
    writing: Mutex<()>,
    pub hidden_bytes: u64,
}

#[derive(Clone)]
pub enum Unwritten {
    Tree(Arc<Tree>),
    Batch(Arc<Batch>),
}

enum Form<'a> {
    Unwritten(Unwritten),
    Written(&'a Arc<Pages>),
}

impl Run {
    /// Of at least one entry.
    pub fn new(entries: Unwritten, hidden_bytes: u64, space: &Space) -> Arc<Self> {
        let bytes = match &entries {
            Unwritten::Tree(tree) => tree.bytes(),
            Unwritten::Batch(batch) => batch.bytes(),
        };
        let charge = space.pool().0.unwritten.charge(bytes as u64);
        let unwritten = Mutex::new(Some((entries, space.clone(), charge)));
        Arc::new(Self {
            written: OnceLock::new(),
            unwritten,
            writing: Mutex::default(),
            hidden_bytes,
        })
    }

    pub fn of(pages: Arc<Pages>) -> Arc<Self> {
        let (unwritten, writing) = Default::default();
        Arc::new(Self {
            hidden_bytes: pages.summary.hidden_bytes,
            written: pages.into(),
            unwritten,
            writing,
        })
    }

    #[inline]
    pub fn pages(&self) -> Option<&Arc<Pages>> {
        self.written.get()
    }

    #[inline]
    fn form(&self) -> Form<'_> {
        if self.pages().is_none()
            && let Some((entries, ..)) = &*self.unwritten.lock()
        {
            return Form::Unwritten(entries.clone());
        }
        Form::Written(self.written.wait())
    }

    /// Unless that has been done.
    pub fn write(&self) -> Result<&Arc<Pages>, Fault> {
        let _alone = self.writing.lock();
        let space = self.unwritten.lock().as_ref().map(|(_, space, _)| space.clone());
        let Some(space) = space else { return Ok(self.written.wait()) };
        let pages = space.check().and_then(|()| space.note(self.encode(&space)))?;
        let pages = self.written.get_or_init(|| pages);
        let entries = self.unwritten.lock().take();
        drop(entries);
        Ok(pages)
    }

    fn encode(&self, space: &Space) -> Result<Arc<Pages>, Fault> {
        let (mut cursor, mut writer) = (self.seek(&[], Reuse::Never)?, Writer::new(space.clone()));
        while let Some(entry) = cursor.entry() {
            writer.add(entry)?;
            cursor.advance()?;
        }
        writer.finish(self.hidden_bytes)?.ok_or_else(|| Fault("a run is empty".to_owned()))
    }

    /// `Some(None)` for a tombstone.
    #[inline]
    pub fn get(&self, key: &[u8], hash: u64, reuse: Reuse) -> Result<Option<Option<Bytes>>, Fault> {
        let copy = |value: Option<&[u8]>| value.map(Bytes::copy_from_slice);
        match self.form() {
            Form::Unwritten(Unwritten::Tree(tree)) => Ok(tree.get(key).map(copy)),
            Form::Unwritten(Unwritten::Batch(it)) => Ok(it.get(key, hash).map(Some).map(copy)),
            Form::Written(pages) => pages.get(key, hash, reuse),
        }
    }

    /// About what the key's entry takes, or `None` if the run surely lacks it. It reads no block.
    pub fn entry_bytes(&self, key: &[u8], hash: u64) -> Result<Option<u64>, Fault> {
        match self.pages() {
            Some(pages) => pages.entry_bytes(key, hash),
            None => {
                let found = self.get(key, hash, Reuse::Never)?;
                Ok(found.map(|it| it.map_or(0, |value| value.len() as u64 + 8)))
            }
        }
    }

    /// A lower key, with few of its entries between the two. `None` if it has none below the key.
    pub fn start_before(&self, key: &[u8]) -> Result<Option<Vec<u8>>, Fault> {
        const STRETCH: usize = 64;
        Ok(match self.form() {
            Form::Unwritten(Unwritten::Tree(tree)) => tree.start_before(key).map(<[u8]>::to_vec),
            Form::Unwritten(Unwritten::Batch(batch)) => {
                let rank = batch.seek(key).checked_sub(1).map(|last| last.saturating_sub(STRETCH));
                rank.and_then(|rank| batch.entry(rank)).map(|(first, _)| first.to_vec())
            }
            Form::Written(pages) => pages.start_before(key)?,
        })
    }

    pub fn seek<'a>(&self, from: &[u8], reuse: Reuse) -> Result<Cursor<'a>, Fault> {
        Ok(match self.form() {
            Form::Unwritten(Unwritten::Tree(it)) => Cursor::in_tree(Held::Shared(it), from),
            Form::Unwritten(Unwritten::Batch(it)) => Cursor::in_batch(Held::Shared(it), from),
            Form::Written(pages) => Cursor::Pages(PageCursor::seek(pages, from, reuse)?),
        })
    }
}
