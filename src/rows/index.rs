//! The rows that a query's results leave, in a paged table.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::entry::{END, NewRow, Row, count_of};
use super::saving::Saved;
use crate::base::signal::Signal;
use crate::base::{Error, codec};
use crate::engine::{Kind, ResultRow, Window};
use crate::feed::Feed;
use crate::paged::{Fault, Pool, Space, Table, View};
use crate::store::{IndexFolder, StoreError};

/// One step takes this many results, or results of that many bytes. Lookups wait meanwhile.
const STEP_RESULTS: u64 = 16_384;
const STEP_BYTES: usize = 4 << 20;
/// A view keeps no more of the table in memory than this.
const VIEW_BYTES: usize = 512 << 10;
/// A sweep begins once retention has removed one in so many of the results that were taken.
const SWEEP_SHARE: u64 = 4;

pub struct Index {
    /// The key's fields that it is sorted by, before time.
    pub fields: Vec<String>,
    /// Requests wait here for their turn to bring it up to date, so that they hold no thread.
    pub turn: tokio::sync::Mutex<()>,
    pub(super) folder: IndexFolder,
    pub(super) space: Space,
    pub(super) state: Mutex<State>,
    pub(super) saved: Mutex<Saved>,
    /// The uptime of the last lookup.
    pub(super) used: Mutex<Duration>,
    /// That of its progress, for those who cannot wait for a step to end.
    count: AtomicU64,
    is_dropped: AtomicBool,
}

/// The results that an index is to reflect, by their counts.
#[derive(Clone, Copy)]
pub struct Results<'a> {
    pub feed: &'a Feed,
    /// Those up to here are followed by a reset.
    pub start: u64,
    /// A batch ends here.
    pub end: u64,
    /// Whether each adds a row to its key and replaces none, though it has no window.
    pub is_history: bool,
}

/// An index as it was after so many results.
#[derive(Clone)]
pub struct IndexView {
    pub(super) table: View,
    pub count: u64,
    pub is_history: bool,
}

pub(super) struct State {
    pub table: Table,
    pub progress: Progress,
    /// The end of a batch that it is on its way to, or at.
    goal: u64,
    /// Whether a view can be had with no write.
    is_at_rest: bool,
    /// The count up to which rows are being swept out, and the entry to go on from.
    sweep: Option<(u64, Vec<u8>)>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Progress {
    /// How many results it has taken, and the seq of the last.
    count: u64,
    seq: u64,
    /// It has no row of the results up to this count.
    swept: u64,
    /// Whether rows with no key can be found by their values. Few feeds ever retract one.
    has_copies: bool,
    is_history: bool,
}

impl Index {
    pub(super) fn new(
        fields: Vec<String>,
        folder: IndexFolder,
        pool: &Pool,
        indexer: &Arc<Signal>,
    ) -> Self {
        let space = pool.space(folder.runs.files());
        let (owner, collector) = (Arc::clone(indexer), Arc::clone(indexer));
        space.set_owner(move || owner.raise());
        folder.runs.set_collector(move || collector.raise());
        let state = Mutex::new(State::new(space.table(), Progress::default()));
        let (turn, saved, used, count, is_dropped) = Default::default();
        Self { fields, turn, folder, space, state, saved, used, count, is_dropped }
    }

    /// It does not block, and gives none if there is work to do first.
    pub fn try_view(&self, results: Results<'_>) -> Option<IndexView> {
        let mut state = self.state.try_lock()?;
        let is_ready = state.is_at_rest && state.fits(results) && state.has_reached(results.end);
        (is_ready && self.check().is_ok()).then(|| state.view())
    }

    /// Takes a bounded number of results, and gives a view once it has them all. This blocks.
    pub fn step(&self, results: Results<'_>) -> Result<Option<IndexView>, Error> {
        let mut state = self.state.lock();
        self.check()?;
        if !state.fits(results) {
            let progress = Progress::at(results.first(), results.feed, results.is_history);
            *state = State::new(self.space.table(), progress);
        }
        if state.progress.count >= state.goal {
            state.goal = state.progress.count.max(results.end);
        }
        match state.take_some(results.feed, &self.fields, &self.space) {
            // The next step begins again with what retention has left.
            Err(Error::Store(StoreError::Trimmed { .. })) => return Ok(None),
            taken => taken?,
        }
        self.count.store(state.progress.count, Ordering::Relaxed);
        let view = state.has_reached(results.end).then(|| state.view());
        self.check().map(|()| view)
    }

    /// How many of the results it has yet to take. It does not block.
    pub fn backlog(&self, results: Results<'_>) -> u64 {
        results.end.saturating_sub(self.count.load(Ordering::Relaxed).max(results.first()))
    }

    /// Deletes some of the rows whose results retention has removed, and says whether more are due.
    /// No lookup shows those anyway.
    pub(super) fn sweep(&self, oldest: u64) -> Result<bool, Fault> {
        let mut state = self.state.lock();
        let Progress { count, swept, .. } = state.progress;
        let is_due = oldest.saturating_sub(swept) > count.saturating_sub(swept) / SWEEP_SHARE;
        let begun = state.sweep.take().or_else(|| is_due.then_some((oldest, Vec::new())));
        let Some((until, from)) = begun else { return Ok(false) };
        let (mut entries, mut expired, mut next) = (state.table.scan(&from), Vec::new(), None);
        let (mut seen, mut bytes) = (0, 0);
        while let Some((key, value)) = entries.next_entry() {
            if seen == STEP_RESULTS || bytes >= STEP_BYTES {
                next = Some(key.to_vec());
                break;
            }
            (seen, bytes) = (seen + 1, bytes + key.len() + value.len());
            expired.extend((count_of(value) <= until).then(|| key.to_vec()));
        }
        drop(entries);
        expired.iter().for_each(|key| state.table.delete(key));
        state.is_at_rest = false;
        match next {
            Some(next) => state.sweep = Some((until, next)),
            None => state.progress.swept = until,
        }
        self.space.check().map(|()| true)
    }

    pub(super) fn give_memory_back_if_asked(&self) {
        if self.space.should_page_out() {
            self.state.lock().table.flush();
        }
    }

    /// Fails once it is of no more use, and another must take its place.
    pub fn check(&self) -> Result<(), Error> {
        if self.is_dropped.load(Ordering::SeqCst) {
            return Err(Error::TableExpired);
        }
        Ok(self.space.check().map_err(StoreError::State)?)
    }

    /// Ends all reading of it, and removes its files.
    pub(super) fn discard(&self) -> Result<(), StoreError> {
        self.is_dropped.store(true, Ordering::SeqCst);
        self.folder.remove()
    }
}

impl Results<'_> {
    /// How many a new index would take.
    pub fn held(&self) -> u64 {
        self.end.saturating_sub(self.first())
    }

    /// The count of those that can have left no row.
    fn first(&self) -> u64 {
        self.start.min(self.end).max(self.feed.oldest_after())
    }
}

impl Progress {
    fn at(count: u64, feed: &Feed, is_history: bool) -> Self {
        Self { count, seq: feed.seq(count), swept: count, has_copies: false, is_history }
    }
}

impl State {
    pub fn new(table: Table, progress: Progress) -> Self {
        Self { table, progress, goal: progress.count, is_at_rest: true, sweep: None }
    }

    /// Whether it can go on with these results. A feed can lose its end, and then go on otherwise.
    fn fits(&self, results: Results<'_>) -> bool {
        let Progress { count, seq, swept, is_history, .. } = self.progress;
        let (feed, first) = (results.feed, results.first());
        let has_use = count > first || count == first && swept == first;
        let is_alike = is_history == results.is_history;
        has_use && is_alike && self.goal <= feed.end().seq && feed.seq(count) == seq
    }

    fn has_reached(&self, end: u64) -> bool {
        self.progress.count == self.goal && self.goal >= end
    }

    fn view(&mut self) -> IndexView {
        self.is_at_rest = true;
        let Progress { count, is_history, .. } = self.progress;
        IndexView { table: self.table.view(VIEW_BYTES), count, is_history }
    }

    fn take_some(&mut self, feed: &Feed, fields: &[String], space: &Space) -> Result<(), Error> {
        let counts = self.progress.count..self.goal.min(self.progress.count + STEP_RESULTS);
        let (mut entry, mut bytes) = <(Entry, usize)>::default();
        let reached = feed.read_counted(counts, |count, result| {
            bytes += result.row.map_or(0, <[u8]>::len);
            self.is_at_rest = false;
            self.progress.count = count;
            match NewRow::of_result(count, result) {
                _ if result.kind == Kind::Reset => {
                    (self.table, self.sweep) = (space.table(), None);
                    self.progress = Progress::at(count, feed, self.progress.is_history);
                }
                Some(row) => self.take(row, result, fields, &mut entry),
                None => {}
            }
            bytes < STEP_BYTES
        });
        self.progress.count = *reached.as_ref().unwrap_or(&self.progress.count);
        self.progress.seq = feed.seq(self.progress.count);
        reached.map(drop)
    }

    #[inline]
    fn take(&mut self, row: NewRow, result: &ResultRow, fields: &[String], entry: &mut Entry) {
        let Entry { key, value } = entry;
        key.clear();
        value.clear();
        if !row.put_group(fields, key) {
            return;
        } else if self.progress.is_history {
            return self.take_into_history(row, result.kind, entry);
        }
        row.put_position(key);
        match (result.kind, row.key) {
            (Kind::Retract, Some(_)) => self.table.delete(key),
            (Kind::Retract, None) => self.retract_copy(row),
            (_, has_key) => {
                row.put_value(value);
                self.table.put_in_bulk(key, value);
                if has_key.is_none() && self.progress.has_copies {
                    self.note_copy(copies_of(row.window, row.row), key, row.count);
                }
            }
        }
    }

    /// The entry has the row's group so far. A retraction deletes one row with the same values.
    fn take_into_history(&mut self, row: NewRow, kind: Kind, Entry { key, value }: &mut Entry) {
        row.put_time_and_key(key);
        if kind != Kind::Retract {
            row.put_turn(kind, key);
            row.put_value(value);
            self.table.put_in_bulk(key, value);
        } else if let Some(found) = self.find_equal(row, key) {
            self.table.delete(&found);
        }
    }

    /// The key of an entry that begins so and has that row.
    fn find_equal(&self, row: NewRow, prefix: &[u8]) -> Option<Vec<u8>> {
        let mut entries = self.table.scan(prefix);
        loop {
            let (key, value) = entries.next_entry().filter(|(key, _)| key.starts_with(prefix))?;
            if row.is_in(value) {
                return Some(key.to_vec());
            }
        }
    }

    /// Deletes one row that has no key, and the same window and values.
    fn retract_copy(&mut self, row: NewRow) {
        if !std::mem::replace(&mut self.progress.has_copies, true) {
            // A failure is a fault of the space.
            drop(self.note_all_copies());
        }
        let copies = copies_of(row.window, row.row);
        if let Some((copy, _)) = self.table.first_from(&copies)
            && let Some(position) = copy.strip_prefix(&*copies)
        {
            self.table.delete(position);
            self.table.delete(&copy);
        }
    }

    fn note_all_copies(&mut self) -> Result<(), Fault> {
        let mut rows = self.table.view(VIEW_BYTES).walk(Vec::new()..vec![END], false)?;
        while let Some((position, value)) = rows.entry() {
            if let Some(row) = Row::read(position, value).filter(|row| row.key.is_none()) {
                self.note_copy(copies_of(row.window, &row.row), position, count_of(value));
            }
            rows.advance()?;
        }
        Ok(())
    }

    fn note_copy(&mut self, copies: Vec<u8>, position: &[u8], count: u64) {
        self.table.put_in_bulk(&[&copies, position].concat(), &codec::to_bytes(&count));
    }
}

#[derive(Default)]
struct Entry {
    key: Vec<u8>,
    value: Vec<u8>,
}

/// What the entries begin with that give the positions of such rows. They sort after all rows.
fn copies_of(window: Option<Window>, row: &[u8]) -> Vec<u8> {
    codec::to_bytes(&(END, window, xxh3_128(row).to_le_bytes()))
}
