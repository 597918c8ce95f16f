//! Following a query's results or rejects. A subscriber is only a seq: a slow one reads the log,
//! and nothing is queued for it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::Service;
use super::feeds::{ReadFrom, read};
use super::memory::Memory;
use crate::base::Error;
use crate::feed::{EndReason, Extent, FeedKind, FeedStatus, Feeds, Items};
use crate::time::Timestamp;

/// A watermark may move with every request, which must not wake every subscriber each time.
const WATERMARK_SPACING: Duration = Duration::from_millis(250);
/// A write to a socket costs the same for one row as for many. So after each, a subscriber rests this
/// long for every other one of its feed, which bounds what a crowd can take from ingest.
const REST_PER_SUBSCRIBER: Duration = Duration::from_micros(150);
/// A shorter rest is left out.
const SHORTEST_REST: Duration = Duration::from_millis(3);
const LONGEST_REST: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub enum FeedEvent {
    Items(Items),
    Watermark(Timestamp),
    /// Retention removed what lay between the two seqs, unless there is a `kept`.
    Gap {
        after: u64,
        next: u64,
        /// The items after this one that the subscriber was given are withdrawn.
        kept: Option<u64>,
    },
    End(EndReason),
}

/// What a subscriber is to get next. It holds no items, so it can wait for the connection.
pub enum Due {
    Event(FeedEvent),
    /// Call [`Subscription::read`].
    Read,
}

pub struct Subscription {
    memory: Arc<Memory>,
    feeds: Arc<Feeds>,
    kind: FeedKind,
    after: u64,
    changed: watch::Receiver<()>,
    status: watch::Receiver<FeedStatus>,
    is_closing: watch::Receiver<bool>,
    /// Read before the items up to that seq were, and so to be sent after them.
    pending: Option<(u64, FeedStatus)>,
    watermark: Option<Timestamp>,
    spacing: Duration,
    quiet_until: Option<Instant>,
    rests_until: Option<Instant>,
    has_ended: bool,
}

impl Service {
    /// `None` if the query is finished and nothing follows `from`.
    pub async fn subscribe(
        &self,
        name: &str,
        kind: FeedKind,
        from: ReadFrom,
    ) -> Result<Option<Subscription>, Error> {
        let parts = self.parts()?;
        let (query, _) = parts.caught_up_query(name).await?;
        let feeds = Arc::clone(&query.feeds);
        let is_finished = query.report.borrow().is_finished;
        let feed = feeds.get(kind);
        feed.stored()?;
        let after = from.resolve(feed);
        match feeds.locate(kind, after) {
            Ok(_) if is_finished && feed.last_seq() <= after => return Ok(None),
            Err(error @ Error::CursorUnknown { .. }) => return Err(error),
            _ => {}
        }
        let subscription = Subscription {
            memory: Arc::clone(&self.0.memory),
            changed: feed.follow(&self.0.memory.frames),
            status: feeds.status.subscribe(),
            is_closing: self.0.is_closing.subscribe(),
            feeds,
            kind,
            after,
            pending: None,
            watermark: None,
            spacing: if parts.runtime.timeline.is_manual {
                Duration::ZERO
            } else {
                WATERMARK_SPACING
            },
            quiet_until: None,
            rests_until: None,
            has_ended: false,
        };
        // The runner keeps a watermark that rises with the clock moving only while it is followed.
        query.chain.own.raise();
        Ok(Some(subscription))
    }
}

impl Subscription {
    /// The seq that the next item follows.
    pub fn after(&self) -> u64 {
        self.after
    }

    /// `None` when the connection should close. Dropping the future loses nothing.
    pub async fn due(&mut self) -> Option<Due> {
        while !self.has_ended && !*self.is_closing.borrow() {
            if let Some(event) = self.pending_event() {
                return Some(Due::Event(event));
            }
            self.changed.mark_unchanged();
            let status = *self.status.borrow_and_update();
            let is_quiet = self.quiet_until.is_some_and(|until| Instant::now() < until);
            let end = self.feeds.get(self.kind).last_seq();
            let has_moved = status.watermark.is_some() && status.watermark != self.watermark;
            if status.end == Some(EndReason::Deleted) {
                self.pending = Some((0, status));
            } else if self.after > end && self.feeds.locate(self.kind, self.after).is_err() {
                return Some(Due::Read);
            } else if self.pending.is_none() && (status.end.is_some() || has_moved && !is_quiet) {
                self.pending = Some((end, status));
            } else if self.after >= end {
                self.wait(is_quiet).await;
            } else {
                return Some(Due::Read);
            }
        }
        None
    }

    fn pending_event(&mut self) -> Option<FeedEvent> {
        let (_, status) = self.pending.filter(|(seq, _)| *seq <= self.after)?;
        if let Some(time) = status.watermark.filter(|time| Some(*time) != self.watermark) {
            self.watermark = Some(time);
            self.quiet_until = (!self.spacing.is_zero()).then(|| Instant::now() + self.spacing);
            return Some(FeedEvent::Watermark(time));
        }
        self.pending = None;
        self.has_ended = status.end.is_some();
        status.end.map(FeedEvent::End)
    }

    /// Items or a gap, unless they are gone. Other readers may wait until this future is done.
    pub async fn read(&mut self, extent: Extent) -> Option<FeedEvent> {
        match read(&self.memory, &self.feeds, self.kind, self.after, extent, false).await {
            Ok(items) if items.is_empty() => None,
            Ok(items) => {
                self.after = items.last().map_or(self.after, |(seq, _)| seq);
                let subscribers = self.feeds.get(self.kind).changed.receiver_count();
                let rest = (REST_PER_SUBSCRIBER * subscribers as u32).min(LONGEST_REST);
                let is_paced = rest >= SHORTEST_REST && !self.spacing.is_zero();
                self.rests_until = is_paced.then(|| Instant::now() + rest);
                Some(FeedEvent::Items(items))
            }
            Err(Error::CursorExpired { after, oldest_after }) => {
                self.after = oldest_after;
                Some(FeedEvent::Gap { after, next: oldest_after + 1, kept: None })
            }
            Err(Error::CursorWithdrawn { after, kept, resume_after }) => {
                self.after = resume_after;
                Some(FeedEvent::Gap { after, next: resume_after + 1, kept: Some(kept) })
            }
            // The replay has ended short of the cursor. The client is refused when it comes back.
            Err(Error::CursorUnknown { .. }) => {
                self.has_ended = true;
                None
            }
            Err(_) if self.status.borrow().end == Some(EndReason::Deleted) => None,
            Err(error) => {
                tracing::error!(%error, "a feed cannot be read");
                self.has_ended = true;
                None
            }
        }
    }

    async fn wait(&mut self, is_quiet: bool) {
        if let Some(until) = self.rests_until {
            tokio::time::sleep_until(until).await;
            self.rests_until = None;
            return;
        }
        let (status, until) = (&mut self.status, self.quiet_until.filter(|_| is_quiet));
        let watermark = async move {
            match until {
                Some(until) => tokio::time::sleep_until(until).await,
                None => drop(status.changed().await),
            }
        };
        tokio::select! {
            _ = self.changed.changed() => {}
            () = watermark => {}
            closing = self.is_closing.changed() => self.has_ended = closing.is_err(),
        }
    }
}
