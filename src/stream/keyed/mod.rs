//! A stream with a primary key, as a table.
//!
//! The table is what the *kept rows* and the log after them add up to. Nothing else of it is stored.

mod changes;
mod kept;
mod rows;

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

pub use self::changes::{check_keys, key_of, read_changes};
use self::kept::{Generation, KeptRows};
pub use self::rows::{RowsPage, RowsWanted};
use super::{Stream, frame};
use crate::base::Error;
use crate::engine::{Cursor, Entry, KeyedTable, Stamp};
use crate::paged::Pool;
use crate::store::{LogId, Seek, Store, StoreError};
use crate::time::{ClockTime, Duration};

/// The kept rows are written anew once a quarter as much has expired, or after this long.
const LONGEST_DELAY: Duration = Duration::from_seconds(3600);
const FREE_BYTES: u64 = 1 << 20;

pub struct Keyed {
    store: Store,
    pool: Pool,
    /// Opened when it is first needed, since few streams have any.
    kept: Mutex<Option<Arc<KeptRows>>>,
    index: Mutex<Option<rows::Index>>,
    /// Held while kept rows are written, so that none are copied from what an erasure has yet to reach.
    writing: Mutex<()>,
}

impl Keyed {
    pub fn new(store: &Store, pool: &Pool) -> Self {
        let (kept, index, writing) = Default::default();
        Self { store: store.clone(), pool: pool.clone(), kept, index, writing }
    }
}

impl Stream {
    pub fn is_keyed(&self) -> bool {
        self.setup().record.settings.primary_key.is_some()
    }

    fn kept(&self) -> Result<Arc<KeptRows>, Error> {
        let mut opened = self.keyed.kept.lock();
        if let Some(kept) = &*opened {
            return Ok(Arc::clone(kept));
        }
        self.check_exists()?;
        let kept = KeptRows::open(&self.keyed.store, LogId::Kept(self.id))?;
        Ok(Arc::clone(opened.insert(Arc::new(kept))))
    }

    /// What stands for the part of the log that retention has removed.
    fn generation(&self) -> Result<Option<Generation>, Error> {
        let start = self.events()?.log.start().frame;
        if start == 0 || !self.is_keyed() {
            return Ok(None);
        }
        Ok(self.kept()?.first_from(start))
    }

    /// Where a query begins that is to see the whole table, if retention has been at it.
    pub fn table_start(&self) -> Result<Option<Cursor>, Error> {
        Ok(self.generation()?.map(|generation| generation.start()))
    }

    /// The piece of the kept rows that a cursor [points into](Cursor::is_in_kept_rows).
    pub fn kept_piece(&self, at: Cursor) -> Result<Entry, Error> {
        let (kept, start) = (self.kept()?, self.events()?.log.start());
        let generation = kept.first_from(at.entry + 1).filter(|it| it.boundary == at.entry + 1);
        let generation = generation.ok_or(StoreError::Trimmed { start })?;
        kept.piece(&generation, at, self.setup().record.created)
    }

    pub fn kept_bytes(&self) -> u64 {
        self.is_keyed().then(|| self.kept().ok()).flatten().map_or(0, |kept| kept.log.bytes())
    }

    /// Saves the rows that the log has before `frame`, unless too little would be freed for that yet.
    /// Gives the frame before which the log may now be cut.
    pub fn keep_rows(&self, frame: u64, stamp: Stamp, now: ClockTime) -> Result<u64, Error> {
        let _writing = self.keyed.writing.lock();
        let (kept, log) = (self.kept()?, &self.events()?.log);
        let newest = kept.newest();
        let from = newest.as_ref().map_or(log.start().frame, |newest| newest.boundary);
        let segments = log.segments().into_iter();
        let expired = segments.filter(|it| it.end.frame <= frame).map(|it| it.bytes).sum::<u64>();
        let is_worth_it = 4 * expired + FREE_BYTES >= kept.log.bytes()
            || newest.as_ref().is_none_or(|newest| newest.written + LONGEST_DELAY <= now);
        if frame <= from || !is_worth_it {
            return Ok(from);
        }
        let mut table = self.table_of(newest.as_ref(), now)?;
        self.add_frames(&mut table, from..frame, now)?;
        kept.write(frame, &table, &self.setup().rules.primary_key, stamp).map(|()| frame)
    }

    /// Removes the kept rows that later ones have replaced.
    pub fn drop_old_rows(&self) -> Result<(), Error> {
        let _writing = self.keyed.writing.lock();
        self.kept()?.drop_before(self.events()?.log.start().frame)
    }

    /// Shows each piece of the kept rows that count.
    pub fn visit_kept_rows(
        &self,
        mut show: impl FnMut(&Entry) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let _writing = self.keyed.writing.lock();
        let Some(generation) = self.generation()? else { return Ok(()) };
        generation.pieces().try_for_each(|at| show(&self.kept_piece(at)?))
    }

    /// `revise` gives a piece without what is erased, if it has any. Call it once the log lacks that.
    pub fn erase_kept_rows(
        &self,
        revise: impl FnMut(&Entry) -> Result<Option<Entry>, Error>,
    ) -> Result<(), Error> {
        let _writing = self.keyed.writing.lock();
        self.kept()?.rewrite(self.setup().record.created, revise)?;
        *self.keyed.index.lock() = None;
        Ok(())
    }

    pub(super) fn delete_kept_rows(&self) -> Result<(), StoreError> {
        self.keyed.index.lock().take();
        match &*self.keyed.kept.lock() {
            Some(kept) => kept.log.delete(),
            None if self.is_keyed() => self.keyed.store.delete_log(LogId::Kept(self.id)),
            None => Ok(()),
        }
    }

    fn table_of(&self, kept: Option<&Generation>, now: ClockTime) -> Result<KeyedTable, Error> {
        let Keyed { store, pool, .. } = &self.keyed;
        let source = Arc::new(self.setup().record.settings.keyed_source()?);
        let mut table = KeyedTable::new(source, pool.space(store.checkpoints().runs().files()));
        for at in kept.into_iter().flat_map(Generation::pieces) {
            table.add(&self.kept_piece(at)?, now);
        }
        Ok(table)
    }

    fn add_frames(
        &self,
        table: &mut KeyedTable,
        frames: Range<u64>,
        now: ClockTime,
    ) -> Result<(), Error> {
        let mut reader = self.events()?.log.reader(Seek::Frame(frames.start));
        for _ in frames {
            let stored = reader.next_frame().map_err(|error| self.report(error))?;
            let stored = stored.ok_or_else(|| Error::unreadable("the end of a stream's log"))?;
            table.add(&frame::decode(stored)?.0, now);
        }
        Ok(())
    }
}
