//! Entries that were parsed and that some query has yet to read, so that all queries share that parse.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::engine::{Entry, HeadStart, SharedColumns};

/// It is about what arrives at full speed while a window of half a million groups closes.
const MOST_BYTES: u64 = 40 << 20;
/// The fields of fewer events are converted sooner than found.
const FEWEST_SHARED_EVENTS: usize = 16;
/// Readers that are this many entries apart, or fewer, gain from each other's reading.
const NEAR: u64 = 128;
/// Among those, the first gives way once it has read this much that the last has yet to.
const LEAD_BYTES: usize = 8 << 20;

pub struct Cache(Mutex<State>);

#[derive(Default)]
struct State {
    budget: usize,
    bytes: usize,
    /// Only of streams that have a lease.
    streams: BTreeMap<u64, Held>,
}

#[derive(Default)]
struct Held {
    /// None lies before the first lease.
    entries: BTreeMap<u64, Cached>,
    bytes: usize,
    /// How many leases stand at each entry.
    leases: BTreeMap<u64, usize>,
    /// The entries that one reader has set out to get from the log for the others.
    claimed: BTreeSet<u64>,
}

struct Cached {
    entry: Arc<Entry>,
    shared: Option<Arc<SharedColumns>>,
    bytes: usize,
}

impl Cached {
    fn new(entry: Entry, has_several_readers: bool) -> Self {
        let (own, count) = entry.content.events().map_or((0, 0), |it| (it.heap_bytes(), it.len()));
        let room = (has_several_readers && count >= FEWEST_SHARED_EVENTS).then_some(own);
        Self {
            entry: Arc::new(entry),
            shared: room.map(|room| Arc::new(SharedColumns::new(room))),
            bytes: 2 * size_of::<Self>() + size_of::<Entry>() + own + room.unwrap_or(0),
        }
    }

    fn lend(&self) -> (Arc<Entry>, HeadStart) {
        (Arc::clone(&self.entry), HeadStart::new(self.shared.clone()))
    }
}

impl Held {
    /// How many readers have yet to pass that entry, as far as two.
    fn readers_of(&self, number: u64) -> usize {
        self.leases.range(..=number).take(2).map(|(_, count)| count).sum()
    }

    /// Whether a reader at that entry is about to leave those who follow it behind.
    fn is_far_ahead(&self, number: u64, budget: usize) -> bool {
        self.leases.range(number.saturating_sub(NEAR)..number).next().is_some_and(|(&last, _)| {
            let unread = self.entries.range(last..number).map(|(_, cached)| cached.bytes);
            number - last >= NEAR / 2 || unread.sum::<usize>() >= LEAD_BYTES.min(budget / 2)
        })
    }

    /// The entry that is furthest from the next reader to come to it.
    fn needed_last(&self) -> Option<u64> {
        let starts = self.leases.keys().copied();
        let ends = starts.clone().skip(1).chain([u64::MAX]);
        let last_of = |(start, end)| {
            let (last, _) = self.entries.range(start..end).next_back()?;
            Some((last - start, *last))
        };
        starts.zip(ends).filter_map(last_of).max().map(|(_, last)| last)
    }
}

impl State {
    /// Past the budget, the stream that has most loses what it needs last. Its readers go to the log for that.
    fn insert(&mut self, stream: u64, number: u64, cached: Cached, dropped: &mut Vec<Cached>) {
        let Some(held) = self.streams.get_mut(&stream) else { return };
        if held.readers_of(number) == 0 || held.entries.contains_key(&number) {
            return dropped.push(cached);
        }
        (held.bytes, self.bytes) = (held.bytes + cached.bytes, self.bytes + cached.bytes);
        held.entries.insert(number, cached);
        while self.bytes > self.budget
            && let Some(most) = self.streams.values_mut().max_by_key(|held| held.bytes)
            && let Some(last) = most.needed_last().and_then(|last| most.entries.remove(&last))
        {
            (most.bytes, self.bytes) = (most.bytes - last.bytes, self.bytes - last.bytes);
            dropped.push(last);
        }
    }
}

/// What it drops is freed only after the lock is.
impl Cache {
    /// It takes a share of the server's `memory`.
    pub fn new(memory: u64) -> Self {
        let budget = (memory / 16).min(MOST_BYTES) as usize;
        Self(Mutex::new(State { budget, ..State::default() }))
    }

    /// Takes consecutive entries that were just written.
    pub fn add(&self, stream: u64, first: u64, entries: impl Iterator<Item = Entry>) {
        let mut dropped = Vec::new();
        let state = &mut *self.0.lock();
        let Some(readers) = state.streams.get(&stream).map(|held| held.readers_of(u64::MAX)) else {
            return;
        };
        for (number, entry) in (first..).zip(entries) {
            state.insert(stream, number, Cached::new(entry, readers > 1), &mut dropped);
        }
    }

    /// Takes an entry that one reader had from the log, for those who follow it.
    pub fn share(&self, stream: u64, number: u64, entry: Entry) -> (Arc<Entry>, HeadStart) {
        let (cached, mut dropped) = (Cached::new(entry, true), Vec::new());
        let lent = cached.lend();
        self.0.lock().insert(stream, number, cached, &mut dropped);
        lent
    }

    /// The first of these entries that is not here and that no reader has claimed. With none, or if
    /// the very first is here, there is nothing to do for others.
    pub fn claim(&self, stream: u64, mut numbers: Range<u64>) -> Option<u64> {
        let streams = &mut self.0.lock().streams;
        let held =
            streams.get_mut(&stream).filter(|it| !it.entries.contains_key(&numbers.start))?;
        numbers.find(|number| !held.entries.contains_key(number) && held.claimed.insert(*number))
    }

    pub fn is_far_ahead(&self, stream: u64, number: u64) -> bool {
        let state = self.0.lock();
        state.streams.get(&stream).is_some_and(|held| held.is_far_ahead(number, state.budget))
    }

    pub fn get(&self, stream: u64, number: u64) -> Option<(Arc<Entry>, HeadStart)> {
        self.0.lock().streams.get(&stream)?.entries.get(&number).map(Cached::lend)
    }

    /// For entries that were rewritten.
    pub fn forget_before(&self, stream: u64, number: u64) {
        let _dropped;
        let State { bytes, streams, .. } = &mut *self.0.lock();
        let Some(held) = streams.get_mut(&stream) else { return };
        let kept = held.entries.split_off(&number);
        let freed: usize = held.entries.values().map(|cached| cached.bytes).sum();
        (held.bytes, *bytes) = (held.bytes - freed, *bytes - freed);
        _dropped = std::mem::replace(&mut held.entries, kept);
    }

    /// The earliest entry that a running query has yet to read, if any reads the stream.
    pub fn first_unread(&self, stream: u64) -> Option<u64> {
        self.0.lock().streams.get(&stream)?.leases.keys().next().copied()
    }

    /// Tells whether another lease is near the new place.
    fn move_lease(&self, stream: u64, from: Option<u64>, to: Option<u64>) -> bool {
        let mut dropped = Vec::new();
        let State { bytes, streams, .. } = &mut *self.0.lock();
        let held = streams.entry(stream).or_default();
        if let Some(from) = from
            && let Some(count) = held.leases.remove(&from).filter(|count| *count > 1)
        {
            held.leases.insert(from, count - 1);
        }
        let has_company = to.is_some_and(|to| {
            held.leases.range(to.saturating_sub(NEAR)..=to.saturating_add(NEAR)).next().is_some()
        });
        if let Some(to) = to {
            *held.leases.entry(to).or_default() += 1;
        }
        let needed = held.leases.keys().next().copied();
        while let Some(first) = held.entries.first_entry()
            && needed.is_none_or(|needed| *first.key() < needed)
        {
            (held.bytes, *bytes) = (held.bytes - first.get().bytes, *bytes - first.get().bytes);
            dropped.push(first.remove());
        }
        // A claim matters only for as long as its entry is being read.
        while held.claimed.first().is_some_and(|first| Some(*first) < needed)
            || held.claimed.len() > NEAR as usize
        {
            held.claimed.pop_first();
        }
        if needed.is_none() {
            streams.remove(&stream);
        }
        has_company
    }
}

/// One reader's claim on a stream's entries from some number on.
pub struct Lease {
    pub cache: Arc<Cache>,
    stream: u64,
    from: Option<u64>,
    /// Whether another reader was near when it last moved.
    pub has_company: bool,
}

impl Lease {
    pub fn new(cache: Arc<Cache>, stream: u64) -> Self {
        Self { cache, stream, from: None, has_company: false }
    }

    /// `None` claims nothing.
    pub fn keep_from(&mut self, from: Option<u64>) {
        if from != self.from {
            self.has_company = self.cache.move_lease(self.stream, self.from, from);
            self.from = from;
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.keep_from(None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::{Content, Stamp};
    use crate::time::{ClockTime, Timestamp};

    fn entry() -> Entry {
        let content = Content::Heartbeat { partition: None, watermark: Timestamp::EPOCH };
        Entry { stamp: Stamp::of_timer(ClockTime(Timestamp::EPOCH)), first_offset: 0, content }
    }

    fn with_room_for(entries: usize, leases: &[u64]) -> (Arc<Cache>, Vec<Lease>) {
        let cache = Arc::new(Cache::new(16 * (entries * Cached::new(entry(), false).bytes) as u64));
        let mut held = Vec::from_iter(leases.iter().map(|_| Lease::new(Arc::clone(&cache), 1)));
        held.iter_mut().zip(leases).for_each(|(lease, at)| lease.keep_from(Some(*at)));
        (cache, held)
    }

    fn numbers(cache: &Cache) -> Vec<u64> {
        (0..1000).filter(|number| cache.get(1, *number).is_some()).collect()
    }

    #[test]
    fn a_full_cache_keeps_what_each_reader_needs_next() {
        let (cache, mut leases) = with_room_for(4, &[0, 500]);
        cache.add(1, 0, (0..600).map(|_| entry()));
        assert_eq!(numbers(&cache), [0, 1, 500, 501]);
        leases[0].keep_from(Some(1));
        assert_eq!(numbers(&cache), [1, 500, 501]);
        leases.clear();
        assert_eq!((numbers(&cache), cache.0.lock().bytes), (vec![], 0));
    }

    #[test]
    fn readers_that_are_behind_together_share_what_one_has_read() {
        let (cache, mut leases) = with_room_for(4, &[7, 9, 900]);
        assert_eq!([leases[1].has_company, leases[2].has_company], [true, false]);
        let (read, _) = cache.share(1, 9, entry());
        leases[1].keep_from(Some(10));
        assert!(Arc::ptr_eq(&read, &cache.get(1, 9).unwrap().0));
        leases[0].keep_from(Some(10));
        assert_eq!(numbers(&cache), [0; 0]);
    }

    #[test]
    fn readers_that_miss_one_entry_claim_different_ones_until_it_is_here() {
        let (cache, _leases) = with_room_for(4, &[7, 7]);
        assert_eq!([7..9, 7..9, 7..9].map(|it| cache.claim(1, it)), [Some(7), Some(8), None]);
        cache.share(1, 7, entry());
        assert_eq!(cache.claim(1, 7..20), None);
    }

    #[test]
    fn a_reader_is_far_ahead_once_half_the_cache_waits_for_one_that_is_near() {
        let (cache, mut leases) = with_room_for(4, &[7, 9]);
        cache.share(1, 7, entry());
        assert!(!cache.is_far_ahead(1, 9));
        cache.share(1, 8, entry());
        assert!(cache.is_far_ahead(1, 9));
        leases[1].keep_from(Some(8 + NEAR));
        assert!(!cache.is_far_ahead(1, 8 + NEAR));
    }
}
