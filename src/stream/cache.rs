//! The newest entries of each stream as ingest parsed them, so that all queries share that parse.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::engine::{Content, Entry};

/// It is what arrives at full speed while a window of half a million groups closes.
const MOST_BYTES: u64 = 64 << 20;

pub struct Cache(Mutex<State>);

#[derive(Default)]
struct State {
    budget: usize,
    bytes: usize,
    /// Only of streams that have a lease.
    tails: BTreeMap<u64, Tail>,
}

#[derive(Default)]
struct Tail {
    first: u64,
    entries: VecDeque<(Arc<Entry>, usize)>,
    bytes: usize,
    /// How many leases stand at each entry.
    leases: BTreeMap<u64, usize>,
}

impl Tail {
    /// Gives the bytes freed.
    fn drop_before(&mut self, number: u64) -> usize {
        let count = number.saturating_sub(self.first).min(self.entries.len() as u64);
        let freed: usize = self.entries.drain(..count as usize).map(|(_, bytes)| bytes).sum();
        self.first += count;
        self.bytes -= freed;
        freed
    }
}

impl Cache {
    /// It takes a share of the server's `memory`.
    pub fn new(memory: u64) -> Self {
        let budget = (memory / 16).min(MOST_BYTES) as usize;
        Self(Mutex::new(State { budget, ..State::default() }))
    }

    /// Takes consecutive entries. Past the budget the longest tail loses its oldest, whose readers
    /// are behind and go to the log.
    pub fn add(&self, stream: u64, first: u64, entries: impl Iterator<Item = Entry>) {
        let State { budget, bytes, tails } = &mut *self.0.lock();
        let Some(tail) = tails.get_mut(&stream) else { return };
        if tail.first + tail.entries.len() as u64 != first {
            *bytes -= tail.drop_before(u64::MAX);
            tail.first = first;
        }
        for entry in entries {
            let size = size_of::<Entry>()
                + match &entry.content {
                    Content::Events(events) => events.heap_bytes(),
                    _ => 0,
                };
            tail.entries.push_back((Arc::new(entry), size));
            tail.bytes += size;
            *bytes += size;
        }
        while *bytes > *budget
            && let Some(longest) = tails.values_mut().max_by_key(|tail| tail.bytes)
        {
            *bytes -= longest.drop_before(longest.first + 1);
        }
    }

    /// The earliest entry that a running query has yet to read, if any reads the stream.
    pub fn first_unread(&self, stream: u64) -> Option<u64> {
        self.0.lock().tails.get(&stream)?.leases.keys().next().copied()
    }

    fn move_lease(&self, stream: u64, from: Option<u64>, to: Option<u64>) {
        let State { bytes, tails, .. } = &mut *self.0.lock();
        let tail = tails.entry(stream).or_default();
        if let Some(to) = to {
            *tail.leases.entry(to).or_default() += 1;
        }
        if let Some(from) = from
            && let Some(count) = tail.leases.remove(&from).filter(|count| *count > 1)
        {
            tail.leases.insert(from, count - 1);
        }
        let needed = tail.leases.keys().next().copied();
        *bytes -= tail.drop_before(needed.unwrap_or(u64::MAX));
        if needed.is_none() {
            tails.remove(&stream);
        }
    }
}

/// One reader's claim on a stream's entries from some number on.
pub struct Lease {
    cache: Arc<Cache>,
    stream: u64,
    from: Option<u64>,
}

impl Lease {
    pub fn new(cache: Arc<Cache>, stream: u64) -> Self {
        Self { cache, stream, from: None }
    }

    /// `None` claims nothing.
    pub fn keep_from(&mut self, from: Option<u64>) {
        if from != self.from {
            self.cache.move_lease(self.stream, self.from, from);
            self.from = from;
        }
    }

    pub fn get(&self, number: u64) -> Option<Arc<Entry>> {
        let state = self.cache.0.lock();
        let tail = state.tails.get(&self.stream)?;
        let index = usize::try_from(number.checked_sub(tail.first)?).ok()?;
        tail.entries.get(index).map(|(entry, _)| Arc::clone(entry))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.keep_from(None);
    }
}
