//! Server-sent events.
//!
//! The connection pulls the next event only when it has room for it, so a slow reader holds one
//! page and falls behind in the stored results.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::http::{HeaderName, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::{Stream, StreamExt, stream};
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::Api;
use super::problem::Refusal;
use crate::service::{FeedEvent, Items, ResultFilter};
use crate::wire::{EndEvent, GapEvent, WatermarkEvent};

/// Proxies close a connection that is silent for long.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
const COMMENT: &str = ": ok\n\n";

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

/// The feed closes once `is_allowed` fails. `resume_id` sets the id that the client will reconnect
/// with, and is no event.
pub fn respond(
    chunks: impl Stream<Item = serde_json::Result<Bytes>> + Send + 'static,
    resume_id: Option<String>,
    slots: OwnedSemaphorePermit,
    is_allowed: impl Fn() -> bool + Send + 'static,
) -> Response {
    let opening = match resume_id {
        Some(id) => format!("{COMMENT}id: {id}\n\n").into(),
        None => Bytes::from(COMMENT),
    };
    let mut ticks = interval_at(Instant::now() + KEEP_ALIVE, KEEP_ALIVE);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let events =
        stream::unfold((Box::pin(chunks), ticks, is_allowed, slots), |mut feed| async move {
            let (chunks, ticks, is_allowed, _) = &mut feed;
            let chunk = tokio::select! {
                chunk = chunks.next() => chunk?,
                _ = ticks.tick() => Ok(Bytes::from(COMMENT)),
            };
            is_allowed().then_some((chunk, feed))
        });
    with_headers(Body::from_stream(stream::iter([Ok(opening)]).chain(events)))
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
    let framing = 33 + id.iter().chain(&data).map(|text| text.len()).sum::<usize>();
    let all = || items.iter().map(|(_, json)| json.len() + framing).sum();
    let mut chunk = Vec::with_capacity(if filter.is_empty() { all() } else { 0 });
    let (mut digits, last) = (itoa::Buffer::new(), items.last().map(|(seq, _)| seq));
    for (seq, json) in items.iter() {
        let passes = filter.admits(json);
        if passes || Some(seq) == last {
            for piece in ["id: ", id[0], digits.format(seq), id[1], "\n"] {
                chunk.extend_from_slice(piece.as_bytes());
            }
            if passes {
                for piece in [b"data: ", data[0].as_bytes(), json, data[1].as_bytes(), b"\n"] {
                    chunk.extend_from_slice(piece);
                }
            }
            chunk.push(b'\n');
        }
    }
    chunk.into()
}

fn named(name: &str, data: &impl Serialize) -> serde_json::Result<Bytes> {
    Ok(format!("event: {name}\ndata: {}\n\n", serde_json::to_string(data)?).into())
}
