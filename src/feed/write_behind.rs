//! Compresses and appends full frames on a spare core, while the engine gives the next.

use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::JoinHandle;

use super::frame::Meta;
use super::{FeedKind, Feeds};
use crate::base::Error;
use crate::base::spare_cores::SpareCores;
use crate::control::FeedPosition;
use crate::time::ClockTime;

/// So many may wait, since the thread may have to wait for its core.
const QUEUED_FRAMES: usize = 16;

pub struct Outgoing {
    pub kind: FeedKind,
    /// Where its writer takes the log to end.
    pub from: FeedPosition,
    pub to: FeedPosition,
    pub meta: Meta,
    pub bytes: Vec<u8>,
    pub now: ClockTime,
}

impl Outgoing {
    pub fn append(&self, feeds: &Feeds, query: u64) -> Result<(), Error> {
        let owner = feeds.owner();
        if *owner != Some(query) {
            return Err(Error::Internal("the query was replaced or deleted".to_owned()));
        }
        feeds.get(self.kind).append(self.from, self.to, self.meta, &self.bytes, self.now)
    }
}

pub struct WriteBehind {
    /// Where the log ended when it began.
    pub from: FeedPosition,
    frames: Option<SyncSender<Outgoing>>,
    thread: Option<JoinHandle<Result<(), Error>>>,
}

impl WriteBehind {
    pub fn start(
        cores: &Arc<SpareCores>,
        (feeds, query): (&Arc<Feeds>, u64),
        from: FeedPosition,
    ) -> Option<Self> {
        let (loan, feeds) = (cores.borrow()?, Arc::clone(feeds));
        let (frames, queued) = sync_channel::<Outgoing>(QUEUED_FRAMES);
        let append = move || queued.iter().try_for_each(|frame| frame.append(&feeds, query));
        Some(Self { from, frames: Some(frames), thread: Some(loan.spawn("write-behind", append)?) })
    }

    /// It may tell of the failure of an earlier frame. None is appended after that.
    pub fn push(&mut self, frame: Outgoing) -> Result<(), Error> {
        let is_queued = self.frames.as_ref().is_some_and(|frames| frames.send(frame).is_ok());
        if is_queued { Ok(()) } else { self.finish() }
    }

    /// Waits until all frames are in the log.
    pub fn finish(&mut self) -> Result<(), Error> {
        self.frames = None;
        let outcome = self.thread.take().map_or(Ok(Ok(())), JoinHandle::join);
        outcome.unwrap_or_else(|_| Err(Error::Internal("writing results panicked".to_owned())))
    }
}

impl Drop for WriteBehind {
    /// The next writer must find the log at its end.
    fn drop(&mut self) {
        drop(self.finish());
    }
}
