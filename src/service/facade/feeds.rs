//! Polling a query's results or rejects.

use std::sync::Arc;
use std::time::Duration;

use super::waiting::blocking;
use crate::service::feed::{EndReason, Feed, FeedKind, Feeds, Items};
use crate::service::{Error, Service};
use crate::time::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// Whatever is still held, which is never a gap.
    Earliest,
    After(u64),
    Latest,
}

impl Position {
    /// The seq to read after.
    pub(super) fn resolve(self, feed: &Feed) -> u64 {
        match self {
            Self::Earliest => feed.oldest_after(),
            Self::After(seq) => feed.skip_deleted(seq),
            Self::Latest => feed.end().seq,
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

impl Service {
    /// If nothing follows `from`, waits up to `wait` for something that does.
    pub async fn poll(
        &self,
        name: &str,
        kind: FeedKind,
        from: Position,
        limit: usize,
        wait: Duration,
    ) -> Result<Page, Error> {
        let shared = self.shared()?;
        let (query, mut caught_up) = shared.caught_up_query(name).await?;
        let feeds = Arc::clone(&query.feeds);
        drop(query);
        let feed = feeds.get(kind);
        let mut after = from.resolve(feed);
        if !wait.is_zero() && feed.end().seq <= after {
            let (mut changed, mut is_closing) =
                (feed.changed.subscribe(), self.0.is_closing.subscribe());
            let has_news =
                |(): &()| feed.end().seq > after || feeds.headline.borrow().end.is_some();
            let is_silent = tokio::select! {
                _ = changed.wait_for(has_news) => false,
                _ = is_closing.wait_for(|is_closing| *is_closing) => false,
                () = tokio::time::sleep(wait) => true,
            };
            if is_silent {
                caught_up = shared.caught_up_query(name).await?.1;
            }
        }
        loop {
            let headline = *feeds.headline.borrow();
            if headline.end == Some(EndReason::Deleted) {
                return Err(Error::QueryNotFound(name.to_owned()));
            }
            match read(&feeds, kind, after, limit, true).await {
                Err(Error::CursorExpired { oldest_after, .. }) if from == Position::Earliest => {
                    after = oldest_after;
                }
                Err(_) if feeds.headline.borrow().end == Some(EndReason::Deleted) => {}
                items => {
                    let items = items?;
                    let next = after + items.len() as u64;
                    return Ok(Page { items, next, watermark: headline.watermark, caught_up });
                }
            }
        }
    }
}

/// What follows a seq. Unless it must be a `whole_page`, it may stop at the end of a frame.
pub(super) async fn read(
    feeds: &Arc<Feeds>,
    kind: FeedKind,
    after: u64,
    limit: usize,
    whole_page: bool,
) -> Result<Items, Error> {
    let feed = feeds.get(kind);
    let oldest_after = feed.oldest_after();
    if after < oldest_after {
        return Err(Error::CursorExpired { after, oldest_after });
    }
    feed.stored()?;
    let available = feed.end().seq.saturating_sub(after).min(limit as u64);
    if available == 0 {
        return Ok(Items::default());
    }
    let recent = feed.read_recent(after, limit);
    if let Some(items) = recent.filter(|items| !whole_page || items.len() as u64 >= available) {
        return Ok(items);
    }
    let feeds = Arc::clone(feeds);
    blocking(move || feeds.get(kind).read(after, limit)).await?
}
