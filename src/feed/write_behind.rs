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
            return Err(Error::Internal("the query is being replaced or deleted".to_owned()));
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::control::{FeedsRecord, Seqs};
    use crate::engine::{Forecast, Kind, ResultRow, Sink, Stamp};
    use crate::feed::{Publisher, reset_row};
    use crate::plan::Retention;
    use crate::store::Seek;
    use crate::store::fake::FakeDisk;
    use crate::time::Timestamp;

    const NOW: ClockTime = ClockTime(Timestamp::from_millis(0));

    fn publisher(disk: &FakeDisk, spare_cores: usize) -> (Publisher, Arc<Feeds>) {
        let record = FeedsRecord {
            log: 1,
            before_log: Seqs::default(),
            results_start: FeedPosition::default(),
            rejects_start: FeedPosition::default(),
            starts_with_reset: false,
            jumps: Vec::new(),
        };
        let feeds = Arc::new(Feeds::open(&disk.open().unwrap(), &record, Retention::default()));
        feeds.set_owner(Some(1));
        let publisher = Publisher::new(Arc::clone(&feeds), 1, vec![], Default::default(), NOW);
        let publisher = publisher.unwrap();
        publisher.spare_cores.add(spare_cores);
        (publisher, feeds)
    }

    /// Ten rows make a frame.
    fn give(publisher: &mut Publisher, rows: u8) {
        for number in 0..rows {
            let row = [number; 10_000];
            publisher.result(&ResultRow { kind: Kind::OnTime, row: Some(&row), ..reset_row(NOW) });
            if number % 35 == 0 {
                publisher.end_batch(Stamp::of_timer(NOW), Forecast::UNKNOWN);
            }
        }
    }

    #[test]
    fn the_log_is_the_same_with_and_without_a_spare_core() {
        let [alone, helped] = [0, 1].map(|cores| {
            let (mut publisher, feeds) = publisher(&FakeDisk::new(0), cores);
            for rows in [75, 250] {
                give(&mut publisher, rows);
                assert_eq!(publisher.is_writing_behind(), cores > 0);
                publisher.check().and_then(|()| publisher.flush_whole_batches()).unwrap();
            }
            publisher.flush().unwrap();
            assert_eq!((feeds.end().results.seq, publisher.is_flushed()), (325, true));
            let mut reader = feeds.results.stored().unwrap().log.reader(Seek::Start);
            Vec::from_iter(std::iter::from_fn(|| reader.next_frame().unwrap()))
        });
        assert!(alone == helped);
    }

    #[test]
    fn a_write_that_fails_behind_is_reported_and_none_follows_it() {
        let disk = FakeDisk::new(0);
        let (mut publisher, feeds) = publisher(&disk, 1);
        give(&mut publisher, 15);
        publisher.flush().unwrap();
        disk.set_free_bytes(Some(0));
        give(&mut publisher, 250);
        publisher.shrink();
        disk.set_free_bytes(None);
        give(&mut publisher, 15);
        assert!(publisher.flush().is_err());
        assert_eq!(feeds.end().results.seq, 15);
    }
}
