//! Server-sent events.
//!
//! The connection pulls the next chunk only when the one before has left, so a slow reader holds one
//! chunk and falls behind in the stored results.

use std::sync::Arc;
use std::time::Duration;

use axum::BoxError;
use axum::body::{Body, Bytes};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::http::{HeaderName, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::future::BoxFuture;
use futures_util::stream::{self, FuturesUnordered};
use futures_util::{FutureExt, StreamExt, future};
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

use super::Api;
use super::problem::Refusal;
use super::snapshot::Opening;
use crate::service::{
    Due, EndReason, Extent, FeedEvent, Items, LARGE_ANSWER_BYTES, ParkedAnswer, ResultFilter,
    Service, Subscription,
};
use crate::time::Timestamp;
use crate::wire::{EndEvent, GapEvent, WatermarkEvent};

/// Proxies close a connection that is silent for long.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
const COMMENT: &str = ": ok\n\n";
/// How much of items a chunk has. It grows with what the client has taken, and what stands around
/// the items adds at most a third.
const LEAST_CHUNK_BYTES: usize = 16 << 10;
const MOST_CHUNK_BYTES: usize = 60 << 10;
/// What an unnamed event has besides its item, with one seq of 20 digits as its id.
const LEAST_FRAMING: usize = 33;

/// That many of `--max-feeds`, for as long as they are held.
pub fn take_slots(api: &Api, count: usize) -> Result<OwnedSemaphorePermit, Refusal> {
    let count = u32::try_from(count).unwrap_or(u32::MAX);
    Arc::clone(&api.feeds).try_acquire_many_owned(count).map_err(|_| {
        let detail = format!(
            "this would make more than {} open feeds and long polls, which is all that --max-feeds \
             allows; close one",
            api.limits.max_feeds
        );
        Refusal::new(StatusCode::TOO_MANY_REQUESTS, "too_many_feeds", detail)
    })
}

pub fn slots_taken(api: &Api) -> usize {
    api.limits.max_feeds.min(Semaphore::MAX_PERMITS) - api.feeds.available_permits()
}

/// One query's share of a feed.
pub enum Part {
    Open(Box<Subscription>),
    /// All that it has to give is `end`.
    Ended(EndReason),
}

/// Renders the events of a feed's parts, which it knows by their positions.
pub trait Writer: Send + 'static {
    fn write(&mut self, part: usize, event: &FeedEvent) -> serde_json::Result<Bytes>;

    /// About how much it adds to each item's id and data.
    fn framing(&self) -> usize;

    /// The feed closes once it is not.
    fn is_allowed(&self) -> bool;

    /// When its token does.
    fn expires(&self) -> Option<Timestamp>;
}

type Waiting = BoxFuture<'static, (usize, Option<Box<Subscription>>, Option<Due>)>;

struct Feed<W> {
    service: Service,
    writer: W,
    opening: Opening,
    /// They hold no items, since nothing drives them while the client does not read.
    parts: FuturesUnordered<Waiting>,
    /// The rest of a chunk with a large item.
    parked: Option<ParkedAnswer>,
    sent_bytes: usize,
    ticks: Interval,
    expires: Option<Timestamp>,
    _slots: OwnedSemaphorePermit,
}

pub fn respond(
    service: Service,
    parts: Vec<Part>,
    writer: impl Writer,
    mut opening: Opening,
    slots: OwnedSemaphorePermit,
) -> Response {
    // With no snapshot, the id is sent alone, which is no event.
    let has_snapshots = opening.has_snapshots();
    let greeting = match opening.id.take_if(|_| !has_snapshots) {
        Some(id) => format!("{COMMENT}id: {id}\n\n").into(),
        None => Bytes::from(COMMENT),
    };
    let mut ticks = interval_at(Instant::now() + KEEP_ALIVE, KEEP_ALIVE);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let parts = parts.into_iter().enumerate().map(|(index, part)| match part {
        Part::Open(subscription) => wait(index, subscription),
        Part::Ended(reason) => {
            future::ready((index, None, Some(Due::Event(FeedEvent::End(reason))))).boxed()
        }
    });
    let feed = Feed {
        expires: writer.expires(),
        service,
        writer,
        opening,
        parts: parts.collect(),
        parked: None,
        sent_bytes: 0,
        ticks,
        _slots: slots,
    };
    let events = stream::try_unfold(feed, |mut feed| async move {
        Ok::<_, BoxError>(feed.next_piece().await?.map(|piece| (piece, feed)))
    });
    with_headers(Body::from_stream(stream::iter([Ok(greeting)]).chain(events)))
}

fn wait(index: usize, mut subscription: Box<Subscription>) -> Waiting {
    Box::pin(async move {
        let due = subscription.due().await;
        (index, Some(subscription), due)
    })
}

impl<W: Writer> Feed<W> {
    async fn next_piece(&mut self) -> Result<Option<Bytes>, BoxError> {
        loop {
            if let Some(parked) = &mut self.parked
                && let Some(piece) = parked.next_piece().await?
            {
                return Ok(Some(piece));
            }
            self.parked = None;
            match self.next_chunk().await?.filter(|_| self.writer.is_allowed()) {
                Some(chunk) if chunk.len() > LARGE_ANSWER_BYTES => {
                    self.parked = Some(self.service.park(chunk).await?);
                }
                Some(chunk) => return Ok(Some(chunk)),
                None => return Ok(self.last_words()?),
            }
        }
    }

    /// Tells a client whose token has expired to come back with another.
    fn last_words(&mut self) -> serde_json::Result<Option<Bytes>> {
        self.parts.clear();
        let expired = self.expires.take().filter(|expires| self.service.now().0 >= *expires);
        expired
            .map(|_| named("end", &EndEvent { query: None, reason: "expired".into() }))
            .transpose()
    }

    async fn next_chunk(&mut self) -> serde_json::Result<Option<Bytes>> {
        if self.opening.has_snapshots() {
            // If that fails, the connection closes and the client comes back for another.
            return Ok(self.opening.next_chunk(&self.service).await.ok().flatten());
        }
        loop {
            let next = tokio::select! {
                next = self.parts.next() => next,
                _ = self.ticks.tick() => return Ok(Some(Bytes::from(COMMENT))),
                () = self.service.until(self.expires), if self.expires.is_some() => return Ok(None),
            };
            // A part that stops with no `end` closes the connection, so that the client comes back.
            let Some((index, mut subscription, Some(due))) = next else { return Ok(None) };
            let bytes = (self.sent_bytes / 8).clamp(LEAST_CHUNK_BYTES, MOST_CHUNK_BYTES);
            let items = (bytes / 3 / (LEAST_FRAMING + self.writer.framing())).max(1);
            let event = match (due, &mut subscription) {
                (Due::Event(event), _) => Some(event),
                (Due::Read, Some(it)) => it.read(Extent { items, bytes }).await,
                (Due::Read, None) => None,
            };
            if self.opening.wants_snapshots && matches!(event, Some(FeedEvent::Gap { .. })) {
                return Ok(None);
            }
            if !matches!(event, Some(FeedEvent::End(_))) {
                self.parts.extend(subscription.map(|subscription| wait(index, subscription)));
            }
            if let Some(event) = event {
                let chunk = self.writer.write(index, &event)?;
                self.sent_bytes = self.sent_bytes.saturating_add(chunk.len());
                return Ok(Some(chunk));
            }
        }
    }
}

/// A feed that closes at once, for a server that is stopping: `EventSource` then reconnects, where
/// any error would stop it for good.
pub fn come_back_later() -> Response {
    with_headers(Body::from(COMMENT))
}

fn with_headers(body: Body) -> Response {
    let headers = [
        (CONTENT_TYPE, "text/event-stream"),
        (CACHE_CONTROL, "no-cache, no-transform"),
        (HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    (headers, body).into_response()
}

/// Named events carry `query` in a feed that has several.
pub fn render(
    event: &FeedEvent,
    query: Option<&str>,
    render_items: impl FnOnce(&Items) -> Bytes,
) -> serde_json::Result<Bytes> {
    let query = query.map(str::to_owned);
    match *event {
        FeedEvent::Items(ref items) => Ok(render_items(items)),
        FeedEvent::Watermark(time) => {
            named("watermark", &WatermarkEvent { query, watermark: time.to_string() })
        }
        FeedEvent::Gap { after, next, kept } => {
            named("gap", &GapEvent { query, after, next, kept })
        }
        FeedEvent::End(reason) => {
            named("end", &EndEvent { query, reason: reason.as_str().to_owned() })
        }
    }
}

/// What stands before and after a seq in an event's id, or an item in its data.
pub type Around<'a> = [&'a str; 2];

/// An event for each item that passes. If the last does not, its id is sent alone, which is no
/// event but spares a reconnect the same search.
pub fn unnamed(items: &Items, filter: &ResultFilter, id: Around, data: Around) -> Bytes {
    let framing = LEAST_FRAMING + id.iter().chain(&data).map(|text| text.len()).sum::<usize>();
    let all = || items.iter().map(|(_, json)| json.len() + framing).sum();
    let mut chunk = Vec::with_capacity(if filter.is_empty() { all() } else { 0 });
    let (mut digits, last) = (itoa::Buffer::new(), items.last().map(|(seq, _)| seq));
    for (seq, json) in items.iter() {
        let shown = filter.shown(json);
        if shown.is_some() || Some(seq) == last {
            for piece in ["id: ", id[0], digits.format(seq), id[1], "\n"] {
                chunk.extend_from_slice(piece.as_bytes());
            }
            if let Some(json) = shown.as_deref() {
                for piece in [b"data: ", data[0].as_bytes(), json, data[1].as_bytes(), b"\n"] {
                    chunk.extend_from_slice(piece);
                }
            }
            chunk.push(b'\n');
        }
    }
    chunk.shrink_to_fit();
    chunk.into()
}

fn named(name: &str, data: &impl Serialize) -> serde_json::Result<Bytes> {
    Ok(format!("event: {name}\ndata: {}\n\n", serde_json::to_string(data)?).into())
}
