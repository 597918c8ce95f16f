//! Counts this thread's calls that run into a limit, and makes no more calls after too many.

use std::cell::{Cell, RefCell};

thread_local! {
    /// How many more may, while someone watches. Below zero, no call is made.
    static LEFT: Cell<Option<i64>> = const { Cell::new(None) };
    static LAST_MESSAGE: RefCell<String> = const { RefCell::new(String::new()) };
}

/// While it lives, only so many calls on this thread may run into a limit.
pub struct RunawayWatch {
    allowed: u32,
    /// What is left to the watch that this one interrupts.
    outer: Option<i64>,
}

impl RunawayWatch {
    pub fn allowing(allowed: u32) -> Self {
        Self { allowed, outer: LEFT.replace(Some(allowed.into())) }
    }

    /// From then on expressions give wrong values, so nothing that is computed may be used.
    #[inline]
    pub fn has_cut_off(&self) -> bool {
        is_cut_off()
    }

    /// How many there were, or if there were too many, the message of the last.
    pub fn end(self) -> Result<u32, String> {
        let left = LEFT.get().and_then(|left| u32::try_from(left).ok());
        left.map(|left| self.allowed.saturating_sub(left)).ok_or_else(|| LAST_MESSAGE.take())
    }
}

impl Drop for RunawayWatch {
    fn drop(&mut self) {
        LEFT.set(self.outer);
    }
}

#[inline]
pub(super) fn is_cut_off() -> bool {
    LEFT.get().is_some_and(|left| left < 0)
}

pub(super) fn note(message: &str) {
    LEFT.set(LEFT.get().map(|left| left - 1));
    LAST_MESSAGE.set(message.to_owned());
}
