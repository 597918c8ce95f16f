//! One query's way through a stream: from the cache while it keeps up, else from the log.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::{Stream, frame};
use crate::engine::Entry;
use crate::service::Error;
use crate::service::cache::{Cache, Lease};
use crate::store::{LogReader, Seek};

pub struct StreamReader {
    stream: Arc<Stream>,
    lease: Lease,
    /// With the number of the entry that it gives next.
    log: Option<(u64, LogReader)>,
}

impl StreamReader {
    pub fn new(stream: Arc<Stream>, cache: Arc<Cache>) -> Self {
        Self { lease: Lease::new(cache, stream.id), stream, log: None }
    }

    pub fn entry(&mut self, number: u64) -> Result<Option<Arc<Entry>>, Error> {
        let events = self.stream.events()?;
        self.lease.keep_from(Some(number));
        if number >= self.stream.entries.load(Ordering::SeqCst) {
            return Ok(None);
        }
        if let Some(entry) = self.lease.get(number) {
            return Ok(Some(entry));
        }
        let mut log = match self.log.take() {
            Some((next, log)) if next == number => log,
            _ => events.log.reader(Seek::Frame(number)),
        };
        let Some(stored) = log.next_frame().map_err(|error| self.stream.report(error))? else {
            return Ok(None);
        };
        self.log = Some((number + 1, log));
        Ok(Some(Arc::new(frame::decode(stored)?.0)))
    }

    /// Frees its buffers, and has the cache keep entries from `next` on, or none.
    pub fn rest(&mut self, next: Option<u64>) {
        self.log = None;
        self.lease.keep_from(next);
    }
}
