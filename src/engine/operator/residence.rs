//! When an operator moves what it holds in memory to its tables.

use crate::engine::StateSize;
use crate::engine::codec::Unreadable;
use crate::engine::slots::Pageable;
use crate::engine::state::{Loader, OwnSaver};
use crate::engine::window::SessionIndex;
use crate::paged::{Claim, Space};

const WORTH_PAGING_OUT_BYTES: u64 = if cfg!(test) { 1 << 10 } else { 1 << 20 };
/// That is a few small groups.
const RESIDENT_BYTES_PER_ROW_TAKEN: u64 = 256;

/// A checkpoint writes all that is resident, so what is large and mostly unchanged is paged out.
/// `saved` is what `taken`, a count of rows, was at the last checkpoint, and is moved on.
pub fn is_mostly_unchanged(resident_bytes: u64, taken: u64, saved: &mut u64) -> bool {
    let since = taken.wrapping_sub(std::mem::replace(saved, taken));
    resident_bytes > WORTH_PAGING_OUT_BYTES && resident_bytes / RESIDENT_BYTES_PER_ROW_TAKEN > since
}

/// Sessions whose contents point to no memory, with the claim that says when they page out.
pub struct PlainSessions<T> {
    pub index: SessionIndex<T>,
    claim: Claim,
    saved_rows: u64,
}

impl<T: Pageable<Pool = ()>> PlainSessions<T> {
    pub fn new(space: &Space) -> Self {
        Self { index: SessionIndex::new(space), claim: space.claim(), saved_rows: 0 }
    }

    pub fn make_room(&mut self) {
        if self.claim.is_too_much(self.index.resident_size().bytes) {
            self.page_out();
        }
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
        if is_mostly_unchanged(self.index.resident_size().bytes, rows, &mut self.saved_rows) {
            self.page_out();
        }
        self.index.save(&(), tables);
    }

    pub fn load(&mut self, rows: u64, tables: &mut Loader) -> Result<(), Unreadable> {
        self.saved_rows = rows;
        self.index.load(&mut (), tables)
    }
}
