//! How many replays may run for requests at once, and what ends one early.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::replay::ReplayError;
use crate::clock::timeline::Timeline;
use crate::engine::Interrupt;

/// Each replay has state of its own, so their number bounds their memory together.
pub struct Admission(Arc<Semaphore>);

impl Admission {
    pub fn new(at_once: usize) -> Self {
        Self(Arc::new(Semaphore::new(at_once)))
    }

    /// Waits for a place, in order of arrival. The place is taken for as long as the cancellation
    /// lives, and that takes effect when the [`Interest`] is dropped.
    pub async fn admit(&self) -> (Interest, Cancellation) {
        let _place = Arc::clone(&self.0).acquire_owned().await.ok();
        let cancellation = Cancellation { _place, ..Cancellation::default() };
        (Interest(cancellation.interrupt.clone()), cancellation)
    }
}

/// Held by a request's future, so that a client which hangs up ends the work.
pub struct Interest(Interrupt);

impl Drop for Interest {
    fn drop(&mut self) {
        self.0.raise();
    }
}

#[derive(Default)]
pub struct Cancellation {
    pub(super) interrupt: Interrupt,
    /// In uptime.
    deadline: Option<(Arc<Timeline>, Duration)>,
    _place: Option<OwnedSemaphorePermit>,
}

impl Cancellation {
    pub fn with_timeout(self, timeline: &Arc<Timeline>, timeout: Duration) -> Self {
        Self { deadline: Some((Arc::clone(timeline), timeline.uptime() + timeout)), ..self }
    }

    pub fn check(&self) -> Result<(), ReplayError> {
        match &self.deadline {
            _ if self.interrupt.is_raised() => Err(ReplayError::Cancelled),
            Some((timeline, deadline)) if timeline.uptime() > *deadline => {
                Err(ReplayError::TimedOut)
            }
            _ => Ok(()),
        }
    }
}
