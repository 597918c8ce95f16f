//! Stops an engine from outside, even while it evaluates the rows of one event.
//!
//! Preparing rows reads no state, so what was cut short is thrown away and begun again by the next
//! step.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Engine, Failure};

/// Once raised, it stays so. An engine goes on when it heeds another.
#[derive(Clone, Default)]
pub struct Interrupt {
    is_raised: Arc<AtomicBool>,
    condition: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
}

impl Interrupt {
    /// One that raises itself. `condition` is asked for each row, so it must be quick.
    pub fn when(condition: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { condition: Some(Arc::new(condition)), ..Self::default() }
    }

    pub fn raise(&self) {
        self.is_raised.store(true, Ordering::SeqCst);
    }

    #[inline]
    pub fn is_raised(&self) -> bool {
        if self.condition.as_ref().is_some_and(|holds| holds()) {
            self.raise();
        }
        self.is_raised.load(Ordering::SeqCst)
    }

    /// Call between preparing rows and taking them, since an interrupt leaves them incomplete.
    pub(super) fn check(&self) -> Result<(), Failure> {
        if self.is_raised() { Err(Failure::Interrupted) } else { Ok(()) }
    }
}

impl Engine {
    pub fn heed(&mut self, interrupt: &Interrupt) {
        self.graph.interrupt = interrupt.clone();
    }
}
