//! A stream's idempotency keys of the last day. The newest are in memory, and the rest on disk.

mod archive;
mod count;

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use self::archive::Generation;
pub use self::archive::{Archive, Manifest};
pub use self::count::KeyCount;
use super::frame::RequestId;
use crate::base::Error;
use crate::time::{ClockTime, Duration};

const KEY_LIFETIME: Duration = Duration::from_seconds(24 * 3600);
/// About what a key takes in memory, without the `skipped` of its answer.
const BYTES_PER_KEY: usize = 128;

type Key = [u8; 16];

/// The answer that a request with an idempotency key got.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipt {
    pub request: RequestId,
    pub time: ClockTime,
    pub first_offset: u64,
    pub accepted: u32,
    pub skipped: Box<str>,
}

#[derive(Clone, Default)]
pub struct Receipts {
    by_key: HashMap<Key, Receipt>,
    bytes: usize,
}

#[derive(Default)]
pub struct Keys(Mutex<State>);

#[derive(Default)]
struct State {
    recent: Receipts,
    older: Arc<Older>,
    /// Of the requests that are under way.
    running: HashSet<Key>,
    count: KeyCount,
}

/// What is searched with no lock held. It is replaced whenever a receipt moves.
#[derive(Default)]
struct Older {
    /// On their way to disk.
    sealed: Arc<Receipts>,
    generations: Vec<Generation>,
}

/// When what was stored at `time` is first forgotten.
fn expiry(time: ClockTime) -> ClockTime {
    time + KEY_LIFETIME + Duration::MILLISECOND
}

impl Receipt {
    fn bytes(&self) -> usize {
        BYTES_PER_KEY + self.skipped.len()
    }
}

impl Receipts {
    fn add(&mut self, receipt: Receipt) {
        self.bytes += receipt.bytes();
        self.by_key.insert(receipt.request.key, receipt);
    }
}

impl Keys {
    pub fn add(&self, receipts: impl IntoIterator<Item = Receipt>) {
        let State { recent, count, .. } = &mut *self.0.lock();
        for receipt in receipts {
            count.add(receipt.time, receipt.bytes() / BYTES_PER_KEY);
            recent.add(receipt);
        }
    }

    /// The first answer to this request, or else `None`, and the key is taken until `release`.
    /// At the `limit` a new key is refused, since to forget an old one could store its retry twice.
    /// So is any key that cannot be looked up.
    pub fn claim(
        &self,
        request: RequestId,
        now: ClockTime,
        limit: usize,
    ) -> Result<Option<Receipt>, Error> {
        let mut older = Arc::clone(&self.0.lock().older);
        let (mut state, earlier) = loop {
            let earlier = older.find(&request.key)?;
            let state = self.0.lock();
            if Arc::ptr_eq(&older, &state.older) {
                break (state, earlier);
            }
            let outdated = std::mem::replace(&mut older, Arc::clone(&state.older));
            drop((state, outdated));
        };
        let State { recent, running, count, .. } = &mut *state;
        let known = recent.by_key.get(&request.key).cloned().or(earlier);
        match known.filter(|receipt| now < expiry(receipt.time)) {
            Some(receipt) if receipt.request == request => Ok(Some(receipt)),
            Some(_) => Err(Error::IdempotencyKeyReused),
            None if running.contains(&request.key) => Err(Error::RequestInProgress),
            None if count.live(now) + running.len() >= limit => Err(Error::TooManyKeys { limit }),
            None => {
                running.insert(request.key);
                Ok(None)
            }
        }
    }

    pub fn release(&self, request: RequestId) {
        self.0.lock().running.remove(&request.key);
    }

    /// Of those that are not on disk.
    pub fn bytes_in_memory(&self) -> usize {
        let state = self.0.lock();
        state.recent.bytes + state.older.sealed.bytes
    }

    /// When memory or disk can next be given back.
    pub fn next_expiry(&self) -> Option<ClockTime> {
        let State { recent, older, count, .. } = &*self.0.lock();
        let in_memory = count.newest().filter(|_| recent.bytes + older.sealed.bytes > 0);
        older.generations.iter().map(Generation::last).chain(in_memory).min().map(expiry)
    }

    /// Sets the recent ones apart for [`Archive::store`], with any that it failed to store.
    pub fn seal(&self) -> KeyCount {
        let State { recent, older, count, .. } = &mut *self.0.lock();
        let mut sealed = std::mem::take(recent);
        if older.sealed.bytes > 0 {
            let newer = std::mem::replace(&mut sealed, Receipts::clone(&older.sealed));
            newer.by_key.into_values().for_each(|receipt| sealed.add(receipt));
        }
        *older = Arc::new(Older { sealed: sealed.into(), generations: older.generations.clone() });
        count.clone()
    }

    fn older(&self) -> Arc<Older> {
        Arc::clone(&self.0.lock().older)
    }

    /// They have all that was sealed.
    fn replace_older(&self, generations: Vec<Generation>) {
        let older = Arc::new(Older { sealed: Arc::default(), generations });
        // It is freed after the lock.
        let _outdated = std::mem::replace(&mut self.0.lock().older, older);
    }
}

impl Older {
    fn find(&self, key: &Key) -> Result<Option<Receipt>, Error> {
        if let Some(receipt) = self.sealed.by_key.get(key) {
            return Ok(Some(receipt.clone()));
        }
        let mut newest_first = self.generations.iter().rev();
        newest_first.find_map(|generation| generation.find(key).transpose()).transpose()
    }
}
