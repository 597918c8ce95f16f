//! One query's way through a stream: from the cache while it keeps up, else from the log.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::cache::{Cache, Lease};
use super::log_cursor::LogCursor;
use super::read_ahead::{Halt, ReadAhead};
use super::{Stream, frame};
use crate::base::Error;
use crate::base::crew::Crew;
use crate::engine::{Cursor, Entry, Forerunner, HeadStart};
use crate::event::Events;

/// The crew pays once this many entries have come from the log, and as many wait.
const LONG_RUN: u64 = 16;
/// With entries from the cache, once about this many events wait.
const LONG_BACKLOG: u64 = 32_768;
/// While another reader gets an entry from the log, this one gets one of so many after it.
const HELPED_ENTRIES: u64 = 3;

pub struct StreamReader {
    stream: Arc<Stream>,
    lease: Lease,
    log: LogCursor,
    /// How many entries have come from the log since it last rested.
    misses: u64,
    crew: Arc<Crew>,
    ahead: Option<ReadAhead>,
    pub forerunner: Option<(Arc<Forerunner>, Halt)>,
    /// That of the entry which it gave last.
    pub head_start: HeadStart,
    /// Whether that came from the log, and is far ahead of the readers that share it.
    pub leads: bool,
}

impl StreamReader {
    pub fn new(stream: Arc<Stream>, cache: Arc<Cache>, crew: Arc<Crew>) -> Self {
        let (lease, (log, misses, ahead, forerunner, head_start, leads)) =
            (Lease::new(cache, stream.id), Default::default());
        Self { stream, lease, log, misses, crew, ahead, forerunner, head_start, leads }
    }

    pub fn entry(&mut self, number: u64) -> Result<Option<Arc<Entry>>, Error> {
        self.stream.events()?;
        self.lease.keep_from(Some(number));
        self.leads = false;
        let end = self.stream.entries.load(Ordering::SeqCst);
        if number >= end {
            return Ok(None);
        }
        // Readers that go together keep the cores busy, and share what each reads.
        self.ahead.take_if(|_| self.lease.has_company);
        let found = match self.ahead.as_mut().and_then(|ahead| ahead.take(number)) {
            Some(found) => Some(found),
            None => self.read(number, end - number - 1)?,
        };
        let (entry, head_start) = found.unzip();
        self.head_start = head_start.unwrap_or_default();
        Ok(entry)
    }

    /// Begins to read ahead, if that pays with so many entries `waiting` after this one.
    fn read(
        &mut self,
        number: u64,
        waiting: u64,
    ) -> Result<Option<(Arc<Entry>, HeadStart)>, Error> {
        self.ahead = None;
        if self.lease.has_company {
            self.help_out(number, waiting);
        }
        let (cache, id, is_alone) = (&self.lease.cache, self.stream.id, !self.lease.has_company);
        let (found, is_long) = if let Some(found) = cache.get(id, number) {
            let events = found.0.content.events().map_or(0, Events::len) as u64;
            (found, self.forerunner.is_some() && waiting * events >= LONG_BACKLOG)
        } else if let Some(stored) = self.log.frame(&self.stream, number)? {
            let (entry, _) = frame::decode(stored)?;
            self.misses += 1;
            self.leads = !is_alone && cache.is_far_ahead(id, number);
            let found = match is_alone {
                true => (Arc::new(entry), HeadStart::default()),
                false => cache.share(id, number, entry),
            };
            (found, self.misses.min(waiting) >= LONG_RUN)
        } else {
            return Ok(None);
        };
        if is_long && is_alone && self.crew.size() > 0 {
            let (sources, crew) =
                ((Arc::clone(&self.stream), Arc::clone(cache)), Arc::clone(&self.crew));
            let next = (number + 1, std::mem::take(&mut self.log));
            self.ahead = Some(ReadAhead::new(sources, next, self.forerunner.clone(), crew));
        }
        Ok(Some(found))
    }

    /// Gets later entries from the log for as long as another reader is getting this one. A fault
    /// is left for the entry's own turn.
    fn help_out(&mut self, number: u64, waiting: u64) {
        let (cache, id) = (&self.lease.cache, self.stream.id);
        let numbers = number..number + 1 + waiting.min(HELPED_ENTRIES);
        while let Some(later) = cache.claim(id, numbers.clone()).filter(|it| *it != number)
            && let Ok(Some(stored)) = self.log.frame(&self.stream, later)
            && let Ok((entry, _)) = frame::decode(stored)
        {
            cache.share(id, later, entry);
            self.leads = cache.is_far_ahead(id, later);
        }
    }

    pub fn kept_piece(&mut self, at: Cursor) -> Result<Arc<Entry>, Error> {
        self.head_start = HeadStart::default();
        self.stream.kept_piece(at).map(Arc::new)
    }

    /// Frees its buffers, and has the cache keep entries from `next` on, or none.
    pub fn rest(&mut self, next: Option<u64>) {
        (self.log, self.misses, self.ahead, self.head_start, self.leads) = Default::default();
        self.forerunner.iter().for_each(|(forerunner, _)| forerunner.rest());
        self.lease.keep_from(next);
    }
}
