//! Has the allocator give freed memory back. A query moves between threads, and each thread's heap
//! would otherwise stay as large as the query's state has ever been there.

use std::time::Duration;

use crate::base::machine::resident_bytes;
use crate::paged::{Pool, Usage};
use crate::unchecked::release_freed_memory;

/// Memory is freed a moment after the pool has stopped counting it.
const SECOND_LOOK: Duration = Duration::from_secs(1);

pub struct Trimmer {
    pool: Pool,
    /// Pages that are given back must be faulted in again, so this much is left for reuse.
    spare: i64,
    /// The least that the process has had beyond what the pool counts, since the last trim.
    least_uncounted: i64,
    counted: i64,
}

impl Trimmer {
    pub fn new(pool: Pool) -> Self {
        let spare = (pool.limit() / 16).clamp(16 << 20, 128 << 20).cast_signed();
        Self { pool, spare, least_uncounted: 0, counted: 0 }
    }

    /// Says when to look again, if ever.
    pub fn look(&mut self) -> Option<Duration> {
        let Usage { state, cache, reserved } = self.pool.usage();
        let counted = (state + cache + reserved).cast_signed();
        let uncounted = || Some(resident_bytes()?.cast_signed().saturating_sub(counted).max(0));
        let now = uncounted()?;
        self.least_uncounted = self.least_uncounted.min(now);
        if now > self.least_uncounted + self.spare {
            release_freed_memory();
            self.least_uncounted = uncounted()?;
        }
        let before = std::mem::replace(&mut self.counted, counted);
        ((before - counted).abs() > self.spare / 16).then_some(SECOND_LOOK)
    }
}
