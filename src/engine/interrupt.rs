//! Ends an engine from another thread, even while it evaluates the rows of one event.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Engine, Failure};

/// Once raised, it stays so.
#[derive(Clone, Debug, Default)]
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    pub fn raise(&self) {
        self.0.store(true, Ordering::SeqCst);
    }

    #[inline]
    pub fn is_raised(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }

    /// Call between preparing rows and taking them, since an interrupt leaves their values wrong.
    pub(super) fn check(&self) -> Result<(), Failure> {
        if self.is_raised() { Err(Failure::Interrupted) } else { Ok(()) }
    }
}

impl Engine {
    pub fn heed(&mut self, interrupt: &Interrupt) {
        self.graph.interrupt = interrupt.clone();
    }
}
