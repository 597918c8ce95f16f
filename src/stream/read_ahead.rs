//! Has the crew read, scan and prepare a stream's backlog, while its reader works through what came before.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::cache::Cache;
use super::log_cursor::LogCursor;
use super::{Stream, frame};
use crate::base::crew::{Crew, Jobs};
use crate::engine::{Entry, Forerunner, HeadStart, Interrupt};
use crate::store::Frame;

/// A job takes entries of about this size, so that small ones share a wake-up.
const JOB_BYTES: usize = 256 << 10;
/// What an entry counts as besides its events, since it is prepared apart from all others.
const ENTRY_BYTES: usize = 2 << 10;
/// It ends at an entry of this size, so that it never holds several.
const LARGE_BYTES: usize = 4 << 20;

/// Tells whether a query wants no work done for now.
pub type Halt = Arc<dyn Fn() -> bool + Send + Sync>;

/// Consecutive entries, with the number of the first.
type Stretch = (u64, Vec<(Arc<Entry>, HeadStart)>);

/// It ends silently at any fault, which its reader then meets and reports itself.
pub struct ReadAhead {
    backlog: Arc<Backlog>,
    jobs: Jobs<Stretch>,
    /// Jobs take their entries as they begin, which is not always in their order.
    ready: BTreeMap<u64, (Arc<Entry>, HeadStart)>,
}

struct Backlog {
    stream: Arc<Stream>,
    cache: Arc<Cache>,
    forerunner: Option<(Arc<Forerunner>, Halt)>,
    /// The first entry that no job has taken.
    next: Mutex<(u64, LogCursor)>,
    has_ended: AtomicBool,
    is_abandoned: Arc<AtomicBool>,
}

enum Found {
    Cached(Arc<Entry>, HeadStart),
    Stored(Frame),
}

impl ReadAhead {
    pub fn new(
        (stream, cache): (Arc<Stream>, Arc<Cache>),
        next: (u64, LogCursor),
        forerunner: Option<(Arc<Forerunner>, Halt)>,
        crew: Arc<Crew>,
    ) -> Self {
        let (next, (has_ended, is_abandoned)) = (Mutex::new(next), Default::default());
        let backlog =
            Arc::new(Backlog { stream, cache, forerunner, next, has_ended, is_abandoned });
        let mut new = Self { backlog, jobs: Jobs::new(crew), ready: BTreeMap::new() };
        new.add_jobs();
        new
    }

    /// `None` if it has ended, or another entry is next.
    pub fn take(&mut self, number: u64) -> Option<(Arc<Entry>, HeadStart)> {
        while !self.ready.contains_key(&number) {
            let (first, entries) = self.jobs.pop()?;
            self.ready.extend((first..).zip(entries));
            // The entry may be with any job under way, and with none that is added now.
            if self.ready.contains_key(&number) {
                self.add_jobs();
            }
        }
        self.ready.remove(&number)
    }

    fn add_jobs(&mut self) {
        while !self.jobs.is_full() && !self.backlog.has_ended.load(Ordering::Relaxed) {
            let backlog = Arc::clone(&self.backlog);
            self.jobs.push(move || backlog.next_stretch());
        }
    }
}

impl Drop for ReadAhead {
    fn drop(&mut self) {
        self.backlog.is_abandoned.store(true, Ordering::Relaxed);
    }
}

impl Backlog {
    fn next_stretch(&self) -> Stretch {
        let (first, found) = self.find();
        let mut entries = Vec::from_iter(found.into_iter().map_while(|found| match found {
            Found::Cached(entry, head_start) => Some((entry, head_start)),
            Found::Stored(stored) => {
                Some((Arc::new(frame::decode(stored).ok()?.0), HeadStart::default()))
            }
        }));
        if let Some((forerunner, halt)) = &self.forerunner {
            let (halt, is_abandoned) = (Arc::clone(halt), Arc::clone(&self.is_abandoned));
            let interrupt = Interrupt::when(move || is_abandoned.load(Ordering::Relaxed) || halt());
            forerunner.run(&mut entries, &interrupt);
        }
        (first, entries)
    }

    fn find(&self) -> (u64, Vec<Found>) {
        let (next, log) = &mut *self.next.lock();
        let (first, mut found, mut total) = (*next, Vec::new(), 0);
        while total < JOB_BYTES && !self.has_ended.load(Ordering::Relaxed) {
            let one = self.find_one(*next, log);
            if one.as_ref().is_none_or(|(_, bytes)| *bytes >= LARGE_BYTES) {
                self.has_ended.store(true, Ordering::Relaxed);
            }
            let Some((one, bytes)) = one else { break };
            found.push(one);
            (*next, total) = (*next + 1, total + bytes + ENTRY_BYTES);
        }
        (first, found)
    }

    /// With the size of its text.
    fn find_one(&self, number: u64, log: &mut LogCursor) -> Option<(Found, usize)> {
        if number >= self.stream.entries.load(Ordering::SeqCst) {
            return None;
        } else if let Some((entry, head_start)) = self.cache.get(self.stream.id, number) {
            let bytes = entry.content.events().map_or(0, |events| events.text().as_str().len());
            return Some((Found::Cached(entry, head_start), bytes));
        }
        let stored = log.frame(&self.stream, number).ok()??;
        let bytes = stored.payload.len();
        Some((Found::Stored(stored), bytes))
    }
}
