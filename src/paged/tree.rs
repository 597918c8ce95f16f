//! Sorted entries in memory: a list of packed leaves. A clone shares each leaf until it changes.

use std::cmp::Ordering;
use std::sync::Arc;

use super::{Entry, compare, head, shared_length};

const LEAF_ENTRIES: usize = 128;
const STRIDE: usize = 12;
/// A shorter prefix leaves a head enough, and is not worth a look at the leaf's data.
const LEAST_SHARED_BYTES: usize = 12;
const LEAF_BYTES: usize = 32 << 10;
const TOMBSTONE: u32 = u32::MAX;

/// Only a sole leaf may be empty.
#[derive(Clone, Default)]
pub struct Tree {
    leaves: Vec<Arc<Leaf>>,
    /// Of each leaf's fence.
    heads: Vec<[u128; 2]>,
    bytes: usize,
}

#[derive(Clone, Default)]
struct Leaf {
    /// No key of this leaf is below it, unless the leaf is the first.
    fence: Box<[u8]>,
    /// All its keys begin with so many equal bytes, which the heads of its slots leave out.
    shared: usize,
    slots: Vec<Slot>,
    data: Vec<u8>,
    /// How much of `data` no slot points to.
    dead: usize,
}

#[derive(Clone, Copy)]
struct Slot {
    head: u128,
    start: usize,
    key: u32,
    value: u32,
}

#[derive(Clone, Copy, Default)]
pub struct Position {
    leaf: usize,
    slot: usize,
}

/// Twice the head, since many keys begin with a window, which fills one.
#[inline]
fn long_head(key: &[u8]) -> [u128; 2] {
    [head(key), key.get(16..).map_or(0, head)]
}

impl Slot {
    fn length(&self) -> usize {
        self.key as usize + if self.value == TOMBSTONE { 0 } else { self.value as usize }
    }
}

impl Leaf {
    fn of<'a>(fence: &[u8], entries: impl Iterator<Item = Entry<'a>> + Clone) -> Self {
        let length = |(key, value): Entry| key.len() + value.map_or(0, <[u8]>::len);
        let data = Vec::with_capacity(entries.clone().map(length).sum());
        let slots = Vec::with_capacity(entries.size_hint().0);
        let mut leaf = Self { fence: fence.into(), shared: 0, slots, data, dead: 0 };
        for entry in entries {
            let slot = leaf.append(entry);
            leaf.slots.push(slot);
        }
        if let Some((first, last)) = leaf.slots.first().zip(leaf.slots.last()) {
            leaf.share(shared_length(leaf.entry(first).0, leaf.entry(last).0));
        }
        leaf
    }

    fn bytes(&self) -> usize {
        160 + self.fence.len() + self.slots.capacity() * size_of::<Slot>() + self.data.capacity()
    }

    #[inline]
    fn entry(&self, slot: &Slot) -> Entry<'_> {
        let (key, rest) = self.data[slot.start..].split_at(slot.key as usize);
        (key, (slot.value != TOMBSTONE).then(|| &rest[..slot.value as usize]))
    }

    fn entries(&self) -> impl Iterator<Item = Entry<'_>> + Clone {
        self.slots.iter().map(|slot| self.entry(slot))
    }

    #[inline]
    fn prefix(&self) -> &[u8] {
        self.slots.first().map_or(&[], |slot| &self.data[slot.start..][..self.shared])
    }

    fn share(&mut self, shared: usize) {
        let shared = if shared < LEAST_SHARED_BYTES { 0 } else { shared };
        self.shared = shared;
        for slot in &mut self.slots {
            slot.head = head(&self.data[slot.start..][shared..slot.key as usize]);
        }
    }

    #[inline]
    fn find(&self, key: &[u8]) -> Result<usize, usize> {
        let (start, rest) = key.split_at(self.shared.min(key.len()));
        let order = if self.shared == 0 { Ordering::Equal } else { compare(start, self.prefix()) };
        let head = match order {
            Ordering::Less => return Err(0),
            Ordering::Greater => return Err(self.slots.len()),
            Ordering::Equal => head(rest),
        };
        // Unlike those of a binary search, these reads do not wait for each other.
        let is_below = |slot: &&Slot| slot.head < head;
        let strides = self.slots.iter().skip(STRIDE - 1).step_by(STRIDE).filter(is_below).count();
        let stride = self.slots[strides * STRIDE..].iter().take(STRIDE - 1);
        let first = strides * STRIDE + stride.filter(is_below).count();
        let rest = &self.slots[first..];
        let ties = match rest {
            [_, second, ..] if second.head == head => rest.partition_point(|it| it.head == head),
            [only, ..] if only.head == head => 1,
            _ => return Err(first),
        };
        let found = rest[..ties].binary_search_by(|slot| compare(self.entry(slot).0, key));
        found.map(|at| first + at).map_err(|at| first + at)
    }

    #[inline]
    fn append(&mut self, (key, value): Entry) -> Slot {
        let start = self.data.len();
        self.data.reserve(key.len() + value.map_or(0, <[u8]>::len));
        self.data.extend_from_slice(key);
        self.data.extend_from_slice(value.unwrap_or_default());
        let value = value.map_or(TOMBSTONE, |value| value.len() as u32);
        Slot { head: head(&key[self.shared..]), start, key: key.len() as u32, value }
    }

    #[inline]
    fn insert(&mut self, at: usize, entry: Entry) {
        // Only a key at either end can share less.
        if at == 0 || at == self.slots.len() {
            let shared = shared_length(self.prefix(), entry.0);
            if shared < self.shared {
                self.share(shared);
            }
        }
        let slot = self.append(entry);
        self.slots.insert(at, slot);
    }

    fn replace(&mut self, at: usize, entry: Entry) {
        let old = self.slots[at];
        let (length, value) = (old.length() - old.key as usize, entry.1.unwrap_or_default());
        if value.len() <= length {
            self.data[old.start + old.key as usize..][..value.len()].copy_from_slice(value);
            self.slots[at].value = entry.1.map_or(TOMBSTONE, |value| value.len() as u32);
            self.dead += length - value.len();
        } else {
            self.slots[at] = self.append(entry);
            self.dead += old.length();
        }
    }

    fn is_full(&self) -> bool {
        self.slots.len() >= LEAF_ENTRIES
            || self.data.len() - self.dead > LEAF_BYTES && self.slots.len() > 1
    }
}

impl Tree {
    /// What it takes of the heap.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.leaves.first().is_none_or(|leaf| leaf.slots.is_empty())
    }

    /// `Some(None)` for a tombstone.
    #[inline]
    pub fn get(&self, key: &[u8]) -> Option<Option<&[u8]>> {
        self.entry(self.find(key).ok()?).map(|(_, value)| value)
    }

    /// Where the key is, or else where it would go.
    #[inline]
    pub fn find(&self, key: &[u8]) -> Result<Position, Position> {
        let leaf = self.leaf_of(key);
        let found = self.leaves.get(leaf).map_or(Err(0), |it| it.find(key));
        found.map(|slot| Position { leaf, slot }).map_err(|slot| Position { leaf, slot })
    }

    #[inline]
    fn leaf_of(&self, key: &[u8]) -> usize {
        // The leaves whose fences may be on either side of the key.
        let mut ties = 1..self.heads.len().max(1);
        for (half, head) in long_head(key).into_iter().enumerate() {
            let heads = self.heads.get(ties.clone()).unwrap_or_default();
            let below = heads.partition_point(|it| it[half] < head);
            ties.start += below;
            if heads.get(below).is_none_or(|it| it[half] != head) {
                return ties.start - 1;
            }
            ties.end = ties.start + heads[below..].partition_point(|it| it[half] == head);
        }
        let is_reached = |leaf: &Arc<Leaf>| compare(&leaf.fence, key).is_le();
        ties.start - 1 + self.leaves[ties].partition_point(is_reached)
    }

    /// Of the first entry from this key on.
    #[inline]
    pub fn seek(&self, key: &[u8]) -> Position {
        self.settled(self.find(key).unwrap_or_else(|position| position))
    }

    /// The first key of the leaf that has the last one below this key.
    pub fn start_before(&self, key: &[u8]) -> Option<&[u8]> {
        let Position { leaf, slot } = self.seek(key);
        let leaf = if slot > 0 { leaf } else { leaf.checked_sub(1)? };
        self.entry(Position { leaf, slot: 0 }).map(|(first, _)| first)
    }

    #[inline]
    pub fn after(&self, position: Position) -> Position {
        self.settled(Position { slot: position.slot + 1, ..position })
    }

    #[inline]
    fn settled(&self, at: Position) -> Position {
        match self.leaves.get(at.leaf) {
            Some(leaf) if at.slot >= leaf.slots.len() => Position { leaf: at.leaf + 1, slot: 0 },
            _ => at,
        }
    }

    #[inline]
    pub fn entry(&self, at: Position) -> Option<Entry<'_>> {
        let leaf = self.leaves.get(at.leaf)?;
        Some(leaf.entry(leaf.slots.get(at.slot)?))
    }

    /// `found` is what [`Self::find`] gave for the key.
    pub fn put(&mut self, found: Result<Position, Position>, entry: Entry) {
        let Position { leaf, slot } = found.unwrap_or_else(|position| position);
        let Some(full) = self.leaves.get(leaf).map(|leaf| leaf.is_full()) else {
            return self.insert_leaf(0, Leaf::of(&[], [entry].into_iter()));
        };
        if !full {
            return self.edit(leaf, |leaf| match found {
                Ok(_) => leaf.replace(slot, entry),
                Err(_) => leaf.insert(slot, entry),
            });
        }
        let old = Arc::clone(&self.leaves[leaf]);
        // Keys that come in order fill their leaves.
        if slot == old.slots.len() && leaf + 1 == self.leaves.len() {
            return self.insert_leaf(leaf + 1, Leaf::of(entry.0, [entry].into_iter()));
        }
        let half = old.slots.len() / 2;
        self.replace_leaf(leaf, Leaf::of(&old.fence, old.entries().take(half)));
        let fence = old.entry(&old.slots[half]).0;
        self.insert_leaf(leaf + 1, Leaf::of(fence, old.entries().skip(half)));
        self.put(self.find(entry.0), entry);
    }

    pub fn remove(&mut self, Position { leaf, slot }: Position) {
        self.edit(leaf, |leaf| leaf.dead += leaf.slots.remove(slot).length());
        self.join_if_sparse(leaf);
    }

    pub fn remove_before(&mut self, key: &[u8]) {
        let Position { leaf, slot } = self.seek(key);
        self.remove_leaves(0..leaf);
        if slot > 0 {
            let remove = |leaf: &mut Leaf| {
                leaf.dead += leaf.slots.drain(..slot).map(|slot| slot.length()).sum::<usize>();
            };
            self.edit(0, remove);
        }
    }

    fn join_if_sparse(&mut self, at: usize) {
        let leaf = &self.leaves[at];
        let is_sparse = |leaf: &Leaf| leaf.slots.len() < LEAF_ENTRIES / 8 && !leaf.is_full();
        if leaf.slots.is_empty() && self.leaves.len() > 1 {
            self.remove_leaves(at..at + 1);
        } else if is_sparse(leaf)
            && let Some(next) = self.leaves.get(at + 1)
            && is_sparse(next)
            && leaf.data.len() + next.data.len() <= LEAF_BYTES / 2
        {
            self.replace_leaf(at, Leaf::of(&leaf.fence, leaf.entries().chain(next.entries())));
            self.remove_leaves(at + 1..at + 2);
        }
    }

    #[inline]
    fn edit(&mut self, at: usize, edit: impl FnOnce(&mut Leaf)) {
        self.bytes -= self.leaves[at].bytes();
        let leaf = Arc::make_mut(&mut self.leaves[at]);
        edit(leaf);
        if leaf.dead > 1024 + leaf.data.len() / 3 * 2 {
            *leaf = Leaf::of(&leaf.fence, leaf.entries());
        }
        self.bytes += leaf.bytes();
    }

    fn insert_leaf(&mut self, at: usize, leaf: Leaf) {
        self.bytes += leaf.bytes();
        self.heads.insert(at, long_head(&leaf.fence));
        self.leaves.insert(at, Arc::new(leaf));
    }

    /// By one with the same fence.
    fn replace_leaf(&mut self, at: usize, leaf: Leaf) {
        self.bytes = self.bytes + leaf.bytes() - self.leaves[at].bytes();
        self.leaves[at] = Arc::new(leaf);
    }

    fn remove_leaves(&mut self, range: std::ops::Range<usize>) {
        self.heads.drain(range.clone());
        self.bytes -= self.leaves.drain(range).map(|leaf| leaf.bytes()).sum::<usize>();
    }
}
