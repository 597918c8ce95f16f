//! The keys that took an event in this micro-batch: noted by span, and then dealt out by window.
//!
//! A window gets those of its first span in the order that they came, then the new ones of its next
//! span, and so on. Where they are too many for memory, the same is done through scratch tables.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::engine::Window;
use crate::engine::keying::identity;
use crate::engine::keys::{Key, KeySet};
use crate::engine::operator::{Context, Flow};
use crate::engine::ordered::{TableKey, take_number, take_window};
use crate::paged::{Claim, Space, Table};

const BYTES_PER_SPAN: usize = 256;
/// Of a span and one of its windows. More are dealt through the tables, which gives way.
const MOST_PAIRS_AT_ONCE: usize = if cfg!(test) { 1 << 8 } else { 1 << 17 };

/// After a window in the table of dealt keys: a number and then the key, or a key's identity.
const IN_ORDER: &[u8] = &[0];
const BY_IDENTITY: &[u8] = &[1];

/// Those of one window.
#[derive(Clone)]
pub enum Keys {
    Resident(Arc<KeySet>),
    Paged(Arc<Mutex<Table>>, Window),
}

fn key_in(window: Window, part: &[u8]) -> TableKey {
    TableKey::default().window(window).rest(part)
}

impl Keys {
    pub fn of<'a>(keys: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut set = KeySet::default();
        keys.into_iter().for_each(|key| _ = set.insert(key));
        Self::Resident(Arc::new(set))
    }

    /// How many are in memory.
    pub fn resident(&self) -> usize {
        if let Self::Resident(keys) = self { keys.len() } else { 0 }
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        match self {
            Self::Resident(keys) => keys.find(key).is_some(),
            Self::Paged(table, window) => {
                table.lock().get(&key_in(*window, BY_IDENTITY).rest(identity(key))).is_some()
            }
        }
    }

    /// Reads the first key from `position` on, and moves that past it.
    #[inline]
    pub fn next<T>(&self, position: &mut u64, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        match self {
            Self::Resident(keys) => {
                let number = Some(*position as usize).filter(|number| *number < keys.len())?;
                *position += 1;
                Some(read(keys.key(number)))
            }
            Self::Paged(table, window) => {
                let prefix = key_in(*window, IN_ORDER);
                let (place, key) = table.lock().first_from(&prefix.clone().number(*position))?;
                *position = take_number(&mut place.strip_prefix(&*prefix)?)? + 1;
                Some(read(&key))
            }
        }
    }
}

pub struct Touched {
    by_span: BTreeMap<Window, KeySet>,
    bytes: usize,
    claim: Claim,
    by_window: BTreeMap<Window, Vec<Arc<KeySet>>>,
    paged: Option<Box<Paged>>,
    space: Space,
}

struct Paged {
    /// Each span alone, and then with a number for each of its keys. A key may come again.
    noted: Table,
    count: u64,
    dealt: Dealt,
    /// Where dealing goes on.
    from: TableKey,
}

/// Each window's keys in the order that they came, in a scratch table.
pub struct Dealt {
    table: Arc<Mutex<Table>>,
    count: u64,
    /// Where the windows begin that have not been taken.
    untaken: TableKey,
}

impl Dealt {
    pub fn new(space: &Space) -> Self {
        Self { table: Arc::new(Mutex::new(space.table())), count: 0, untaken: TableKey::default() }
    }

    /// With no key, the window is due all the same.
    pub fn add(&mut self, window: Window, key: Option<&[u8]>) {
        let mut table = self.table.lock();
        let Some(key) = key else { return table.put(&key_in(window, &[]), &[]) };
        let known = key_in(window, BY_IDENTITY).rest(identity(key));
        if table.get(&known).is_none() {
            self.count += 1;
            table.put(&known, &[]);
            table.put(&key_in(window, IN_ORDER).number(self.count), key);
        }
    }

    /// Of those that have not been taken.
    pub fn first_window(&self) -> Option<Window> {
        take_window(&mut &*self.table.lock().first_from(&self.untaken)?.0)
    }

    /// Windows are taken in order.
    pub fn take(&mut self, window: Window) -> Keys {
        self.untaken = TableKey::default().after_window(window);
        Keys::Paged(Arc::clone(&self.table), window)
    }
}

impl Touched {
    pub fn new(space: &Space) -> Self {
        let (by_span, bytes, by_window, paged) = Default::default();
        Self { by_span, bytes, claim: space.claim(), by_window, paged, space: space.clone() }
    }

    /// With no key, the span's windows are due all the same.
    #[inline]
    pub fn note(&mut self, span: Window, key: Option<Key>) {
        let keys = self.by_span.entry(span).or_insert_with(|| {
            self.bytes += BYTES_PER_SPAN;
            KeySet::default()
        });
        if let Some(key) = key.filter(|key| keys.insert_hashed(*key).1) {
            self.bytes += KeySet::bytes_for(key.bytes);
        }
    }

    #[inline]
    pub fn make_room(&mut self) {
        if self.bytes > 0 && self.claim.is_too_much(self.bytes as u64) {
            self.page_out();
        }
    }

    fn page_out(&mut self) {
        let paged = self.paged.get_or_insert_with(|| {
            let (noted, dealt) = (self.space.table(), Dealt::new(&self.space));
            Box::new(Paged { noted, dealt, count: 0, from: TableKey::default() })
        });
        for (span, keys) in std::mem::take(&mut self.by_span) {
            let span = TableKey::default().window(span);
            paged.noted.put_in_bulk(&span, &[]);
            for key in keys.iter() {
                paged.count += 1;
                paged.noted.put_in_bulk(&span.clone().number(paged.count), key);
            }
        }
        self.bytes = 0;
        self.claim.is_too_much(0);
    }

    /// Gives each span's keys to its windows.
    pub fn deal<W: Iterator<Item = Window>>(
        &mut self,
        windows_of: impl Fn(Window) -> W,
        context: &mut Context,
    ) -> Flow {
        let mut pairs = self.by_span.keys().flat_map(|span| windows_of(*span));
        let is_large = self.by_span.len() > 1 && pairs.nth(MOST_PAIRS_AT_ONCE).is_some();
        drop(pairs);
        if is_large || self.paged.is_some() {
            self.page_out();
        }
        for (span, keys) in std::mem::take(&mut self.by_span) {
            let keys = Arc::new(keys);
            for window in windows_of(span) {
                self.by_window.entry(window).or_default().push(Arc::clone(&keys));
            }
        }
        let Some(Paged { noted, dealt, from, .. }) = self.paged.as_deref_mut() else {
            return Flow::Done;
        };
        let mut entries = noted.scan(from);
        while let Some((mut place, key)) = entries.next_entry() {
            if context.must_pause() {
                *from = TableKey::default().rest(place);
                return Flow::Paused;
            }
            for window in take_window(&mut place).into_iter().flat_map(&windows_of) {
                *context.budget -= 1;
                dealt.add(window, (!place.is_empty()).then_some(key));
            }
        }
        Flow::Done
    }

    /// Of those that have been dealt keys, and have not been taken.
    pub fn first_window(&self) -> Option<Window> {
        match &self.paged {
            Some(paged) => paged.dealt.first_window(),
            None => self.by_window.keys().next().copied(),
        }
    }

    /// Windows are taken in order.
    pub fn take(&mut self, window: Window) -> Keys {
        if let Some(paged) = &mut self.paged {
            return paged.dealt.take(window);
        }
        match &self.by_window.remove(&window).unwrap_or_default()[..] {
            [only] => Keys::Resident(Arc::clone(only)),
            sets => Keys::of(sets.iter().flat_map(|keys| keys.iter())),
        }
    }

    /// Makes it ready for the next micro-batch.
    pub fn clear(&mut self) {
        self.by_window.clear();
        (self.bytes, self.paged) = (0, None);
        self.claim.is_too_much(0);
    }
}
