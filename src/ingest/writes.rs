//! How anyone hands the committer a write, and waits for its answer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use tokio::sync::oneshot;

use super::{Append, Committer};
use crate::base::Error;
use crate::base::queue::Queue;
use crate::base::signal::Signal;
use crate::clock::timeline::Timeline;
use crate::time::ClockTime;

pub type Reply<T> = oneshot::Sender<Result<T, Error>>;

pub enum Job {
    Append(Box<Append>),
    /// Brings the horizon to this time, which the clock has read.
    Mark(ClockTime, Reply<()>),
    /// Decides, from all that came before it, which records to commit.
    Control(Box<dyn FnOnce(&mut Committer) + Send>),
}

pub struct Writes {
    pub(super) jobs: Queue<Job>,
    /// Why the control log takes no writes, while it does not.
    pub(super) outage: Mutex<Option<Error>>,
    sync_seconds: Histogram,
}

impl Writes {
    pub fn new(timeline: &Timeline) -> Self {
        Self {
            jobs: Queue::raising(Arc::clone(&timeline.alarm_moved)),
            outage: Mutex::default(),
            sync_seconds: Histogram::new(exponential_buckets(0.000_125, 2.0, 16)),
        }
    }

    pub fn append(&self, append: Append) {
        self.jobs.push(Job::Append(Box::new(append)));
    }

    /// Waits until the horizon has reached a time that the clock has read.
    pub async fn mark(&self, time: ClockTime) -> Result<(), Error> {
        let (reply, answer) = oneshot::channel();
        self.jobs.push(Job::Mark(time, reply));
        answer.await.map_err(|_| Error::ShuttingDown)?
    }

    /// Has the committer make a change, in its order among all writes.
    pub async fn commit<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Committer) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        self.submit(change).await.map_err(|_| Error::ShuttingDown)?
    }

    /// As `commit`, for a thread that may block.
    pub fn submit<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Committer) -> Result<T, Error> + Send + 'static,
    ) -> oneshot::Receiver<Result<T, Error>> {
        let (reply, answer) = oneshot::channel();
        self.jobs.push(Job::Control(Box::new(|committer| drop(reply.send(change(committer))))));
        answer
    }

    /// Why no write at all is taken, if that is so.
    pub fn readiness(&self) -> Result<(), Error> {
        self.outage.lock().clone().map_or(Ok(()), Err)
    }

    /// What the committer waits on.
    pub fn signal(&self) -> &Signal {
        &self.jobs.signal
    }

    /// Refuses what waits and all that follows. The committer's next turn is its last.
    pub fn close(&self) {
        drop(self.jobs.close());
    }

    /// For when the committer is gone.
    pub fn fail(&self, cause: Error) {
        *self.outage.lock() = Some(cause);
        self.close();
    }

    pub fn sync_seconds(&self) -> Histogram {
        self.sync_seconds.clone()
    }

    /// A write that goes past the page cache waits for the disk too, so its time counts.
    pub(super) fn time_sync<T>(&self, writing: Duration, sync: impl FnOnce() -> T) -> T {
        let begun = Instant::now();
        let outcome = sync();
        self.sync_seconds.observe((writing + begun.elapsed()).as_secs_f64());
        outcome
    }
}
