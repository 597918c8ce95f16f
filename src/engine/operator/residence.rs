//! When an operator moves what it holds in memory to its tables.

use super::Flow;
use crate::engine::StateSize;
use crate::engine::codec::Unreadable;
use crate::engine::slots::Pageable;
use crate::engine::state::{Loader, OwnSaver};
use crate::engine::window::SessionIndex;
use crate::paged::{Claim, Space};

/// Up to this much is paged out in one step of about 0.1 s, which is quicker than in pieces.
pub const PAGED_AT_ONCE_BYTES: u64 = if cfg!(test) { 256 } else { 32 << 20 };
const WORTH_PAGING_OUT_BYTES: u64 = if cfg!(test) { 1 << 10 } else { 1 << 20 };
/// That is a few small groups.
const RESIDENT_BYTES_PER_ROW_TAKEN: u64 = 256;
/// One alone may be a stall, or the closing of a large window.
const QUIET_SAVES: u8 = if cfg!(test) { 1 } else { 3 };

/// A checkpoint writes all that is resident, so what stays large and mostly unchanged is paged out.
#[derive(Default)]
pub struct Disuse {
    /// The operator's count of rows at the last checkpoint.
    taken: u64,
    quiet_saves: u8,
}

impl Disuse {
    pub fn since(taken: u64) -> Self {
        Self { taken, quiet_saves: 0 }
    }

    /// Call at each checkpoint.
    pub fn is_mostly_unchanged(&mut self, resident_bytes: u64, taken: u64) -> bool {
        let since = taken.wrapping_sub(std::mem::replace(&mut self.taken, taken));
        let is_quiet = resident_bytes > WORTH_PAGING_OUT_BYTES
            && resident_bytes / RESIDENT_BYTES_PER_ROW_TAKEN > since;
        self.quiet_saves = if is_quiet { self.quiet_saves.saturating_add(1) } else { 0 };
        self.quiet_saves >= QUIET_SAVES
    }
}

/// Sessions whose contents point to no memory, with the claim that says when they page out.
pub struct PlainSessions<T> {
    pub index: SessionIndex<T>,
    claim: Claim,
    disuse: Disuse,
}

impl<T: Pageable<Pool = ()>> PlainSessions<T> {
    pub fn new(space: &Space) -> Self {
        Self { index: SessionIndex::new(space), claim: space.claim(), disuse: Disuse::default() }
    }

    pub fn is_too_much(&mut self) -> bool {
        self.claim.is_too_much(self.index.resident_size().bytes)
    }

    pub fn make_room(&mut self) {
        if self.is_too_much() {
            self.page_out();
        }
    }

    pub fn page_out_some(&mut self, budget: &mut isize) -> Flow {
        let is_large = self.index.resident_size().bytes > PAGED_AT_ONCE_BYTES;
        if is_large && self.index.page_out_some(&mut (), budget) == Flow::Paused {
            return Flow::Paused;
        }
        self.page_out();
        Flow::Done
    }

    pub fn page_out(&mut self) {
        self.index.page_out(&mut ());
        self.claim.is_too_much(0);
    }

    /// They count as no rows.
    pub fn size(&self) -> StateSize {
        StateSize { rows: 0, ..self.index.resident_size() + self.index.paged_size() }
    }

    /// `rows` is how many the operator has taken.
    pub fn save(&mut self, rows: u64, tables: &mut OwnSaver) {
        if self.disuse.is_mostly_unchanged(self.index.resident_size().bytes, rows) {
            self.page_out();
        }
        self.index.save(&(), tables);
    }

    pub fn load(&mut self, rows: u64, tables: &mut Loader) -> Result<(), Unreadable> {
        self.disuse = Disuse::since(rows);
        self.index.load(&mut (), tables)
    }
}
