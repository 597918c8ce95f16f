//! Polling a query's results or rejects.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::memory::Memory;
use super::{Parts, ResultFilter, Service};
use crate::base::{Error, json};
use crate::feed::{EndReason, Extent, Feed, FeedKind, Feeds, Items};
use crate::time::Timestamp;

// The bounds of one filtered poll.
const SEARCHED_AT_ONCE: usize = 4096;
const MOST_SEARCHED: usize = 100_000;
const FILTERED_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadFrom {
    /// Whatever is still held, which is never a gap.
    Earliest,
    After(u64),
    Latest,
}

impl ReadFrom {
    /// The seq to read after.
    pub(super) fn resolve(self, feed: &Feed) -> u64 {
        match self {
            Self::Earliest => feed.seq(feed.oldest_after()),
            Self::After(seq) => feed.skip_deleted(seq),
            Self::Latest => feed.last_seq(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Page {
    pub items: Items,
    pub next: u64,
    pub watermark: Option<Timestamp>,
    pub caught_up: bool,
}

/// The results of a stretch of the feed that passed a filter.
#[derive(Clone, Debug)]
pub struct FilteredPage {
    /// A JSON array.
    pub results: Vec<u8>,
    /// Where the stretch ends.
    pub next: u64,
    pub watermark: Option<Timestamp>,
    pub caught_up: bool,
}

impl Service {
    /// If nothing follows `from`, waits up to `wait` for something that does.
    pub async fn poll(
        &self,
        name: &str,
        kind: FeedKind,
        from: ReadFrom,
        limit: usize,
        wait: Duration,
    ) -> Result<Page, Error> {
        let mut poll = Poll::open(self, name, kind, from).await?;
        poll.wait(wait).await?;
        poll.page(limit).await
    }

    /// As `poll`, for the results that pass the filter. If it stops searching before the end of the
    /// feed and with room to spare, the page is not `caught_up`.
    pub async fn poll_filtered(
        &self,
        name: &str,
        from: ReadFrom,
        mut filter: ResultFilter,
        limit: usize,
        wait: Duration,
    ) -> Result<FilteredPage, Error> {
        let deadline = Instant::now() + wait;
        let mut poll = Poll::open(self, name, filter.feed(), from).await?;
        let (mut results, mut found, mut searched) = (json::Array::new(), 0, 0);
        loop {
            let wait = deadline.saturating_duration_since(Instant::now());
            poll.wait(if found == 0 { wait } else { Duration::ZERO }).await?;
            let Page { items, mut next, watermark, mut caught_up } =
                poll.page(SEARCHED_AT_ONCE).await?;
            filter.renew(self, name)?;
            for (seq, json) in items.iter() {
                let Some(json) = filter.shown(json) else { continue };
                results.element().extend_from_slice(&json);
                found += 1;
                if found == limit {
                    next = seq;
                    break;
                }
            }
            searched += items.len();
            let is_full = found == limit || results.bytes() >= FILTERED_BYTES;
            let has_more = next < poll.feeds.get(poll.kind).last_seq();
            let is_tired = has_more && !is_full && searched >= MOST_SEARCHED;
            let may_wait = found == 0 && !wait.is_zero() && !items.is_empty();
            if is_full || is_tired || !(has_more || may_wait) {
                caught_up &= !is_tired;
                return Ok(FilteredPage { results: results.finish(), next, watermark, caught_up });
            }
        }
    }
}

/// One request's way through a feed.
struct Poll<'a> {
    service: &'a Service,
    parts: Arc<Parts>,
    name: &'a str,
    feeds: Arc<Feeds>,
    kind: FeedKind,
    after: u64,
    /// Whether to go on from whatever is held when retention takes what follows `after`.
    is_from_earliest: bool,
    caught_up: bool,
}

impl<'a> Poll<'a> {
    async fn open(
        service: &'a Service,
        name: &'a str,
        kind: FeedKind,
        from: ReadFrom,
    ) -> Result<Self, Error> {
        let parts = service.parts()?;
        let (query, caught_up) = parts.caught_up_query(name).await?;
        let feeds = Arc::clone(&query.feeds);
        let (after, is_from_earliest) = (from.resolve(feeds.get(kind)), from == ReadFrom::Earliest);
        Ok(Self { service, parts, name, feeds, kind, after, is_from_earliest, caught_up })
    }

    async fn wait(&mut self, wait: Duration) -> Result<(), Error> {
        let (feeds, feed, after) = (&self.feeds, self.feeds.get(self.kind), self.after);
        let can_answer = || feed.last_seq() > after || feeds.locate(self.kind, after).is_err();
        if wait.is_zero() || can_answer() {
            return Ok(());
        }
        let (mut changed, mut is_closing) =
            (feed.follow(&self.service.0.memory.frames), self.service.0.is_closing.subscribe());
        let has_news = |(): &()| can_answer() || feeds.status.borrow().end.is_some();
        let is_silent = tokio::select! {
            _ = changed.wait_for(has_news) => false,
            _ = is_closing.wait_for(|is_closing| *is_closing) => false,
            () = tokio::time::sleep(wait) => true,
        };
        if is_silent {
            self.caught_up = self.parts.caught_up_query(self.name).await?.1;
        }
        Ok(())
    }

    async fn page(&mut self, limit: usize) -> Result<Page, Error> {
        loop {
            let status = *self.feeds.status.borrow();
            if status.end == Some(EndReason::Deleted) {
                return Err(Error::QueryNotFound(self.name.to_owned()));
            }
            let (memory, extent) = (&self.service.0.memory, Extent::page(limit));
            memory.wait_for_spooling().await;
            match read(memory, &self.feeds, self.kind, self.after, extent, true).await {
                Err(Error::CursorExpired { oldest_after, .. }) if self.is_from_earliest => {
                    self.after = oldest_after;
                }
                Err(_) if self.feeds.status.borrow().end == Some(EndReason::Deleted) => {}
                items => {
                    let items = items?;
                    self.after = items.last().map_or(self.after, |(seq, _)| seq);
                    let watermark = self.watermark_with(&items, status.watermark);
                    return Ok(Page {
                        items,
                        next: self.after,
                        watermark,
                        caught_up: self.caught_up,
                    });
                }
            }
        }
    }

    /// Items can be read before the watermark that follows them is announced, and a page's must not
    /// be older than theirs. That of a query which was replaced says nothing of its successor.
    fn watermark_with(&self, items: &Items, announced: Option<Timestamp>) -> Option<Timestamp> {
        let own = items.last_watermark().filter(|own| Some(*own) > announced);
        let is_current = |_: &Timestamp| {
            self.parts.catalog.query(self.name).is_ok_and(|query| {
                let feeds = &query.record().feeds;
                let start = match self.kind {
                    FeedKind::Results => feeds.results_start,
                    FeedKind::Rejects => feeds.rejects_start,
                };
                self.after > self.feeds.get(self.kind).seq(start.seq)
            })
        };
        own.filter(is_current).or(announced)
    }
}

/// What follows a seq. Unless it must be a `whole_page`, it may stop at the end of a frame.
pub(super) async fn read(
    memory: &Memory,
    feeds: &Arc<Feeds>,
    kind: FeedKind,
    after: u64,
    extent: Extent,
    whole_page: bool,
) -> Result<Items, Error> {
    let feed = feeds.get(kind);
    feed.stored()?;
    let after = feeds.locate(kind, after)?;
    let available = feed.end().seq.saturating_sub(after).min(extent.items as u64);
    if available == 0 {
        return Ok(Items::default());
    }
    let recent = feed.read_recent(after, extent);
    if let Some(items) = recent.filter(|items| !whole_page || items.len() as u64 >= available) {
        return Ok(items);
    }
    let feeds = Arc::clone(feeds);
    memory.read(move || feeds.get(kind).read(after, extent)).await
}
