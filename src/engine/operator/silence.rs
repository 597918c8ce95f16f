//! Tells which keys have not been heard for some time, by the log's clock.
//!
//! A key that speaks keeps its place in the queue. Its owner notes when it was heard, and puts it
//! back when its turn comes. So an event costs nothing here.

use super::sorter::{Sorted, Sorter, SorterTables};
use crate::engine::StateSize;
use crate::engine::codec::Unreadable;
use crate::engine::state::{Loader, OwnSaver, TableName};
use crate::paged::Space;
use crate::time::{ClockTime, Duration, Timestamp};

/// Its `queue`, that one's `totals`, and the end of the latest `outage`.
pub type SilenceTables = [&'static str; 3];

pub struct Silence {
    timeout: Duration,
    queue: Sorter,
    /// Since when producers can be heard. `None` in an outage that has no end yet.
    audible_since: Option<ClockTime>,
    names: [TableName; 3],
}

impl Silence {
    pub fn new(timeout: Duration, names: SilenceTables, space: &Space) -> Self {
        let names = names.map(|name| TableName { name, version: 1 });
        let audible_since = Some(ClockTime(Timestamp::MIN));
        Self { timeout, queue: Sorter::new(space), audible_since, names }
    }

    pub fn push(&mut self, key: &[u8], heard: ClockTime) {
        self.queue.push(heard.0.into(), &[], key);
    }

    /// Each key then has a whole timeout to send what it buffered.
    pub fn note_outage(&mut self, until: Option<ClockTime>) {
        self.audible_since = until;
    }

    /// When a key that was last heard then has been silent for long enough.
    pub fn ends(&self, heard: ClockTime) -> Option<ClockTime> {
        Some(heard.max(self.audible_since?) + self.timeout)
    }

    #[inline]
    pub fn alarm(&self) -> Option<ClockTime> {
        self.ends(ClockTime(self.queue.first()?))
    }

    /// A key that is silent, unless it was heard since it was pushed.
    pub fn pop_due(&mut self, now: ClockTime) -> Option<Sorted> {
        self.alarm().filter(|due| *due <= now).and_then(|_| self.queue.pop())
    }

    pub fn clear(&mut self, space: &Space) {
        self.queue = Sorter::new(space);
    }

    /// Its keys count as no rows.
    pub fn size(&self) -> StateSize {
        StateSize { rows: 0, ..self.queue.size() }
    }

    pub fn save(&mut self, tables: &mut OwnSaver) {
        let [entries, totals, outage] = self.names;
        self.queue.save(SorterTables { entries, totals }, tables);
        tables.table(outage).put(&self.audible_since);
    }

    pub fn load(&mut self, tables: &mut Loader) -> Result<(), Unreadable> {
        let [entries, totals, outage] = self.names;
        self.queue.load(SorterTables { entries, totals }, tables)?;
        tables.table(outage, |reader| reader.take().map(|it| self.audible_since = it))
    }
}
