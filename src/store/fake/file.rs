//! A file as the page cache shows it, and as the device holds it.

use std::ops::Range;

use fastrand::Rng;

/// Far smaller than a real sector, so that tears fall inside headers too.
const TEAR_BYTES: usize = 24;

#[derive(Default)]
pub struct FakeFile {
    pub cached: Vec<u8>,
    pub stored: Vec<u8>,
    dirty: Vec<Range<usize>>,
    /// The shortest that it has been cut to since the last sync.
    cut: Option<usize>,
}

fn put(bytes: &mut Vec<u8>, offset: usize, new: &[u8]) {
    bytes.resize(bytes.len().max(offset + new.len()), 0);
    bytes[offset..offset + new.len()].copy_from_slice(new);
}

impl FakeFile {
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        put(&mut self.cached, offset, bytes);
        self.dirty.push(offset..offset + bytes.len());
    }

    pub fn truncate(&mut self, length: usize) {
        // Some of what is cut may have reached the device already.
        for range in self.dirty.iter().filter(|range| range.end > length) {
            if let Some(bytes) = self.cached.get(range.clone()) {
                put(&mut self.stored, range.start, bytes);
            }
        }
        self.cached.resize(length, 0);
        self.cut = Some(self.cut.map_or(length, |cut| cut.min(length)));
    }

    pub fn sync(&mut self) {
        if let Some(length) = self.cut.take() {
            self.stored.truncate(length);
        }
        self.write_back(usize::MAX, || true);
        self.stored.resize(self.cached.len(), 0);
    }

    /// Stores none, all or some of the dirty bytes, and forgets that the rest are dirty.
    pub fn sync_partly(&mut self, random: &mut Rng) {
        if let Some(length) = self.cut.take_if(|_| random.bool()) {
            self.stored.truncate(length);
        }
        let share = [0.0, 0.5, 0.95, 1.0][random.usize(..4)];
        self.write_back(TEAR_BYTES, || random.f64() < share);
    }

    pub fn lose_power(&mut self, random: &mut Rng) {
        self.sync_partly(random);
        self.cut = None;
        self.cached.clone_from(&self.stored);
    }

    fn write_back(&mut self, piece_bytes: usize, mut survives: impl FnMut() -> bool) {
        for range in std::mem::take(&mut self.dirty) {
            let end = range.end.min(self.cached.len());
            for start in (range.start..end).step_by(piece_bytes).filter(|_| survives()) {
                let piece = &self.cached[start..end.min(start.saturating_add(piece_bytes))];
                put(&mut self.stored, start, piece);
            }
        }
    }
}
