//! The worker that carries erasures out. Each is a future that it polls, with no runtime.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use super::job::Job;
use crate::base::signal::Turn;
use crate::control::ErasurePhase;
use crate::service::Parts;

/// How soon it looks again at what it waits for: at first, and at the most.
const SHORTEST_WAIT: Duration = Duration::from_millis(2);
const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// Of the present phase. It is not stored.
#[derive(Clone, Default)]
pub struct Progress {
    pub share: f64,
    pub waiting_for: Option<String>,
}

/// By target.
#[derive(Default)]
pub struct Progresses(Mutex<BTreeMap<u64, Arc<Pace>>>);

impl Progresses {
    pub fn of(&self, target: u64) -> Progress {
        self.0.lock().get(&target).map(|pace| pace.progress.lock().clone()).unwrap_or_default()
    }
}

/// How one erasure gives way, and tells how far it has come.
#[derive(Default)]
pub struct Pace {
    progress: Mutex<Progress>,
}

impl Pace {
    /// Between two pieces of work.
    pub async fn give_way(&self, share: f64) {
        *self.progress.lock() = Progress { share, waiting_for: None };
        pend(true).await;
    }

    /// Returns once `obstacle` names nothing.
    pub async fn wait_while(&self, mut obstacle: impl FnMut() -> Option<String>) {
        while let Some(obstacle) = obstacle() {
            self.wait_for(obstacle).await;
        }
        self.progress.lock().waiting_for = None;
    }

    /// Returns at the eraser's next turn.
    pub async fn wait_for(&self, obstacle: String) {
        self.progress.lock().waiting_for = Some(obstacle);
        pend(false).await;
    }
}

async fn pend(has_more: bool) {
    let mut is_over = false;
    let once = |context: &mut Context| {
        if std::mem::replace(&mut is_over, true) {
            return Poll::Ready(());
        } else if has_more {
            context.waker().wake_by_ref();
        }
        Poll::Pending
    };
    std::future::poll_fn(once).await;
}

pub struct Eraser {
    parts: Arc<Parts>,
    /// By target, each with the uptime at which it was taken up.
    jobs: BTreeMap<u64, (Duration, BoxFuture<'static, ()>)>,
}

impl Eraser {
    /// Call before any query runs, since an erasure may have rewritten half of a log.
    pub(in crate::service) fn new(parts: Arc<Parts>) -> Self {
        let mut eraser = Self { parts, jobs: BTreeMap::new() };
        eraser.take_up();
        eraser
    }

    pub fn turn(&mut self) -> Turn {
        if self.parts.runtime.stopping_for().is_some() {
            return Turn::Done;
        }
        let waker = Waker::from(Arc::clone(&self.parts.runtime.gate.eraser));
        self.take_up();
        self.jobs
            .retain(|_, (_, job)| job.as_mut().poll(&mut Context::from_waker(&waker)).is_pending());
        self.parts.erasing.0.lock().retain(|target, _| self.jobs.contains_key(target));
        let uptime = self.parts.runtime.timeline.uptime();
        let waits = self.jobs.values().map(|(begun, _)| uptime.saturating_sub(*begun) / 16);
        Turn::Wait(waits.min().map(|wait| wait.clamp(SHORTEST_WAIT, LONGEST_WAIT)))
    }

    fn take_up(&mut self) {
        let Self { parts, jobs } = self;
        let records = Vec::from_iter(parts.catalog.erasures.borrow().values().cloned());
        for record in records.iter().filter(|record| record.phase != ErasurePhase::Ended) {
            jobs.entry(record.target).or_insert_with(|| {
                let pace = Arc::<Pace>::default();
                parts.erasing.0.lock().insert(record.target, Arc::clone(&pace));
                let job = Job::new(Arc::clone(parts), record, pace);
                (parts.runtime.timeline.uptime(), Box::pin(job.run()))
            });
        }
    }
}
