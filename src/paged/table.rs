//! An ordered map of bytes.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use super::batch::Batch;
use super::cursor::{Cursor, Held, Merged};
use super::gaps::Gaps;
use super::run::{Reuse, Run, Unwritten};
use super::space::Holding;
use super::stack::{self, Layer, Layers, Stack};
use super::tree::{Position, Tree};
use super::{Arena, Fault, Frozen, Scan, Space, View};

/// What an entry takes in a tree, besides its bytes.
const BYTES_PER_ENTRY: usize = 64;
/// It is a prime, so that no rhythm of the writes hides from the sample.
const SAMPLE_SPACING: u64 = 61;
/// Pressure makes no smaller run.
const LEAST_FLUSHED_BYTES: usize = 512;
/// So many gaps stay under any pressure, since a few are all that keeps a queue fast.
const FREE_GAP_BYTES: usize = 4096;
/// No more than this is read back into the tree at once.
const MOST_ABSORBED_BYTES: usize = 8 << 20;

pub struct Table {
    holding: Holding,
    tree: Tree,
    /// While there is one, the tree is empty.
    batch: Option<Box<Batch>>,
    stack: Option<Arc<Stack>>,
    pub(super) gaps: RefCell<Gaps>,
    /// At least as many as the tree has.
    tombstones: u64,
    /// About how much of the runs the tree or the batch hides.
    hidden_bytes: u64,
    /// Picks the puts that are looked up for that estimate.
    new_keys: u64,
    /// About how much was written to the tree since it was last frozen.
    written: usize,
    /// How many entries were put in bulk since the table was last used otherwise.
    streak: Cell<usize>,
}

impl Table {
    pub(super) fn new(space: Space) -> Self {
        let (tree, batch, stack, gaps, tombstones, hidden_bytes, new_keys, written, streak) =
            Default::default();
        Self {
            holding: Holding::new(space),
            tree,
            batch,
            stack,
            gaps,
            tombstones,
            hidden_bytes,
            new_keys,
            written,
            streak,
        }
    }

    /// It is cheap, and may be false of a table whose entries were all deleted.
    #[inline]
    pub fn is_blank(&self) -> bool {
        self.tree.is_empty() && self.batch.is_none() && self.stack().is_none()
    }

    pub fn get(&self, key: &[u8]) -> Option<Bytes> {
        self.get_by(key, Bytes::copy_from_slice)
    }

    /// As [`Self::get`], for a value that is soon dropped.
    pub fn get_into(&self, key: &[u8], arena: &mut Arena) -> Option<Bytes> {
        self.get_by(key, |value| arena.copy(value))
    }

    #[inline(always)]
    fn get_by(&self, key: &[u8], copy: impl FnOnce(&[u8]) -> Bytes) -> Option<Bytes> {
        self.streak.set(0);
        if let Some(value) = self.tree.get(key) {
            return value.map(copy);
        }
        let hash = xxh3_64(key);
        if let Some(value) = self.batch.as_ref().and_then(|batch| batch.get(key, hash)) {
            return Some(copy(value));
        }
        self.stack()?.read(|layers| stack::get(layers, key, hash, Reuse::Unlikely))?
    }

    pub fn put(&mut self, key: &[u8], value: &[u8]) {
        self.end_batch();
        self.put_in_tree(key, value);
    }

    /// As [`Self::put`], unless the key is there. Tells whether it was new.
    pub fn put_if_absent(&mut self, key: &[u8], value: &[u8]) -> bool {
        self.end_batch();
        let found = self.tree.find(key);
        let below = || {
            let get = |layers: &[Layer]| stack::get(layers, key, xxh3_64(key), Reuse::Unlikely);
            self.stack()?.read(get)?
        };
        let is_there = match found {
            Ok(position) => self.tree.entry(position).is_some_and(|(_, value)| value.is_some()),
            Err(_) => below().is_some(),
        };
        if !is_there {
            self.put_at(found, key, value);
        }
        !is_there
    }

    /// As [`Self::put`], for many entries in a row with no read between them.
    #[inline]
    pub fn put_in_bulk(&mut self, key: &[u8], value: &[u8]) {
        if self.batch.as_ref().is_some_and(|batch| batch.has_been_read()) {
            self.end_batch();
        }
        if self.batch.is_none() {
            // A batch ends as a run, which a few entries are not worth.
            if self.streak.replace(self.streak.get() + 1) < self.space().sizes().block {
                return self.put_in_tree(key, value);
            }
            self.flush();
        }
        self.gaps.get_mut().split_at(key);
        self.sample_hidden(key);
        self.batch.get_or_insert_default().push(key, value);
        self.flush_if_large();
    }

    fn put_in_tree(&mut self, key: &[u8], value: &[u8]) {
        let found = self.tree.find(key);
        if found.is_err() {
            self.sample_hidden(key);
        }
        self.put_at(found, key, value);
    }

    #[inline]
    fn put_at(&mut self, found: Result<Position, Position>, key: &[u8], value: &[u8]) {
        self.gaps.get_mut().split_at(key);
        self.tree.put(found, (key, Some(value)));
        self.written += key.len() + value.len() + BYTES_PER_ENTRY;
        self.flush_if_large();
    }

    pub fn delete(&mut self, key: &[u8]) {
        self.end_batch();
        let found = self.tree.find(key);
        if let Some(bytes) = self.bytes_below(key) {
            self.tree.put(found, (key, None));
            self.tombstones += 1;
            self.hidden_bytes += bytes;
        } else if let Ok(position) = found {
            self.tree.remove(position);
        }
        self.written += key.len() + BYTES_PER_ENTRY;
        self.flush_if_large();
    }

    #[inline]
    fn sample_hidden(&mut self, key: &[u8]) {
        self.new_keys += 1;
        if self.new_keys.is_multiple_of(SAMPLE_SPACING) {
            self.hidden_bytes += SAMPLE_SPACING * self.bytes_below(key).unwrap_or(0);
        }
    }

    /// About what the key's entry takes in a run. `None` if no run has it.
    #[inline]
    fn bytes_below(&self, key: &[u8]) -> Option<u64> {
        self.stack()?.read(|layers| {
            let (uncut, hash) = (layers.iter().rev().filter(|it| it.keeps(key)), xxh3_64(key));
            uncut
                .filter_map(|layer| layer.run.entry_bytes(key, hash).transpose())
                .next()
                .transpose()
        })?
    }

    /// Deletes all keys that sort before this one, at a cost that does not grow with their number.
    pub fn delete_before(&mut self, key: &[u8]) {
        self.end_batch();
        self.tree.remove_before(key);
        self.stack().inspect(|stack| stack.cut(key));
        self.flush_if_large();
    }

    /// The entries from this key on. Passing over deleted keys is paid for once.
    #[inline]
    pub fn scan(&self, from: &[u8]) -> Scan<'_> {
        self.streak.set(0);
        if self.tombstones == 0 && self.batch.is_none() && self.stack().is_none() {
            Scan::of_tree(&self.tree, from)
        } else {
            Scan::of_layers(self, from)
        }
    }

    /// The first entry from this key on.
    pub fn first_from(&self, from: &[u8]) -> Option<(Bytes, Bytes)> {
        let mut entries = self.scan(from);
        let (key, value) = entries.next_entry()?;
        Some((Bytes::copy_from_slice(key), Bytes::copy_from_slice(value)))
    }

    /// Lets go of its memory, soon. A table does so by itself when it has much.
    pub fn flush(&mut self) {
        let (tree, batch) = (std::mem::take(&mut self.tree), self.batch.take());
        (self.tombstones, self.written) = (0, 0);
        let hidden_bytes = std::mem::take(&mut self.hidden_bytes);
        let (bytes, entries) = match batch {
            Some(batch) => (batch.bytes(), Some(Unwritten::Batch(batch.into()))),
            None => (tree.bytes(), (!tree.is_empty()).then(|| Unwritten::Tree(tree.into()))),
        };
        if self.bytes() > 0 && self.space().pool().is_pressed() {
            self.gaps.take();
        }
        self.holding.is_too_much(self.bytes() as u64);
        // After a fault nothing is of use any more, and nothing can be written.
        if let Some(entries) = entries.filter(|_| self.holding.space.check().is_ok()) {
            let space = &self.holding.space;
            let stack = self.stack.get_or_insert_with(|| Stack::new(space.clone(), Arc::default()));
            stack.push(Run::new(entries, hidden_bytes, space), bytes);
        }
    }

    /// Its entries as they are now. No entry is copied.
    ///
    /// A tree that is small, or is rewritten about as often as it is frozen, stays where it is, so
    /// that reads need no run. Any other is flushed, and is then not stored again with each view.
    pub fn freeze(&mut self) -> Frozen {
        self.end_batch();
        let is_stale = self.tombstones > 0 && !self.absorb_if_mostly_deleted();
        let is_small = self.tree.bytes() <= self.space().sizes().small_run;
        if is_stale || !is_small && 2 * self.written < self.tree.bytes() {
            self.flush();
        }
        self.written = 0;
        let (mut layers, space) = (self.layers(), self.space());
        if !self.tree.is_empty() {
            let run = Run::new(Unwritten::Tree(self.tree.clone().into()), self.hidden_bytes, space);
            if !is_small {
                space.pool().schedule_write(&run, std::sync::Weak::new(), space.sizes());
            }
            Arc::make_mut(&mut layers).push(Layer { run, cut: Bytes::new() });
        }
        Frozen { layers, space: space.clone() }
    }

    /// Its entries as they are now, for reading only. If more than `most_shared` bytes of them are in
    /// memory, it lets go of those first, since the view would keep them there.
    pub fn view(&mut self, most_shared: usize) -> View {
        self.end_batch();
        if self.tree.bytes() > most_shared {
            self.flush();
        }
        View { tree: self.tree.clone().into(), layers: self.layers(), space: self.space().clone() }
    }

    /// Takes the entries of a view in place of its own, and shares the view's runs.
    pub fn restore(&mut self, view: &Frozen) {
        *self = Self::new(self.space().clone());
        let layers = Some(Arc::clone(&view.layers)).filter(|layers| !layers.is_empty());
        self.stack = layers.map(|layers| Stack::new(self.space().clone(), layers));
    }

    /// Reads the runs back if the tree hides half of them. False if they are too large for that.
    fn absorb_if_mostly_deleted(&mut self) -> bool {
        let (mut entries, mut bytes) = (0u64, 0u64);
        for layer in self.layers().iter() {
            let Some(pages) = layer.run.pages() else { return false };
            entries = entries.saturating_add(pages.summary.entries);
            bytes = bytes.saturating_add(pages.summary.length);
        }
        if 2 * self.tombstones < entries && 2 * self.hidden_bytes <= bytes {
            return true;
        }
        let bytes = bytes + entries * BYTES_PER_ENTRY as u64 + self.tree.bytes() as u64;
        if bytes > MOST_ABSORBED_BYTES.min(self.space().sizes().tree / 2) as u64 {
            return false;
        }
        let (mut tree, mut scan) = (Tree::default(), self.scan(&[]));
        while let Some((key, value)) = scan.next_entry() {
            tree.put(tree.find(key), (key, Some(value)));
        }
        drop(scan);
        self.stack.take().inspect(|stack| stack.clear());
        (self.written, self.tree) = (tree.bytes(), tree);
        (self.tombstones, self.hidden_bytes) = (0, 0);
        self.gaps.take();
        self.holding.is_too_much(self.bytes() as u64);
        true
    }

    #[inline]
    fn end_batch(&mut self) {
        self.streak.set(0);
        if self.batch.is_some() {
            self.flush();
        }
    }

    #[inline]
    fn flush_if_large(&mut self) {
        if self.gaps.get_mut().bytes() > 0 {
            self.bound_gaps();
        }
        let (bytes, sizes) = (self.bytes(), self.space().sizes());
        let is_full = self
            .batch
            .as_ref()
            .map_or(self.tree.bytes() > sizes.tree, |batch| batch.bytes() > sizes.batch);
        if self.holding.is_too_much(bytes as u64) && bytes >= LEAST_FLUSHED_BYTES || is_full {
            self.flush();
        }
    }

    #[inline]
    fn bytes(&self) -> usize {
        let batch = self.batch.as_ref().map_or(0, |batch| batch.bytes());
        let gaps = self.gaps.borrow().bytes().saturating_sub(FREE_GAP_BYTES);
        self.tree.bytes() + batch + gaps
    }

    fn bound_gaps(&self) {
        if self.gaps.borrow().bytes() > FREE_GAP_BYTES + self.space().sizes().tree / 2 {
            self.gaps.take();
        }
    }

    pub(super) fn note_gap(&self, start: &[u8], end: &[u8]) {
        self.bound_gaps();
        self.gaps.borrow_mut().add(start, end);
    }

    pub(super) fn seek(&self, from: &[u8]) -> Result<Merged<'_>, Fault> {
        let newest = match &self.batch {
            Some(batch) => Cursor::in_batch(Held::Borrowed(batch), from),
            None => Cursor::in_tree(Held::Borrowed(&self.tree), from),
        };
        Merged::seek(Some(newest), self.layers(), from, Reuse::Likely)
    }

    #[inline]
    pub(super) fn space(&self) -> &Space {
        &self.holding.space
    }

    #[inline]
    fn stack(&self) -> Option<&Arc<Stack>> {
        self.stack.as_ref().filter(|stack| !stack.is_empty())
    }

    pub(super) fn layers(&self) -> Layers {
        self.stack.as_ref().map_or_else(Arc::default, |stack| stack.layers())
    }
}
