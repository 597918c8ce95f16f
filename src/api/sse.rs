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
use futures_util::{StreamExt, stream};
use serde::Serialize;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

use super::Api;
use super::problem::Refusal;
use crate::service::{FeedEvent, Items, Subscription};
use crate::wire::{EndEvent, GapEvent, WatermarkEvent};

/// Proxies close a connection that is silent for long.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
const COMMENT: &str = ": ok\n\n";

/// One of `--max-feeds`, for as long as it is held.
pub fn take_slot(api: &Api) -> Result<OwnedSemaphorePermit, Refusal> {
    Arc::clone(&api.feeds).try_acquire_owned().map_err(|_| {
        let detail = format!(
            "{} feeds and long polls are open, which is all that --max-feeds allows; close one",
            api.limits.max_feeds
        );
        Refusal::new(StatusCode::TOO_MANY_REQUESTS, "too_many_feeds", detail)
    })
}

/// The feed closes once `is_allowed` fails. `resume_after` sets the id that the client will
/// reconnect with, and is no event.
pub fn respond(
    subscription: Subscription,
    resume_after: Option<u64>,
    slot: OwnedSemaphorePermit,
    is_allowed: impl Fn() -> bool + Send + 'static,
) -> Response {
    let opening = match resume_after {
        Some(seq) => format!("{COMMENT}id: {seq}\n\n").into(),
        None => Bytes::from(COMMENT),
    };
    let mut ticks = interval_at(Instant::now() + KEEP_ALIVE, KEEP_ALIVE);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let events = stream::unfold((subscription, ticks, is_allowed, slot), |mut feed| async move {
        let (subscription, ticks, is_allowed, _) = &mut feed;
        let chunk = tokio::select! {
            event = subscription.next() => render(&event?),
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

fn render(event: &FeedEvent) -> serde_json::Result<Bytes> {
    match event {
        FeedEvent::Items(items) => Ok(unnamed(items)),
        FeedEvent::Watermark(time) => {
            named("watermark", &WatermarkEvent { watermark: time.to_string() })
        }
        FeedEvent::Gap { after, next } => named("gap", &GapEvent { after: *after, next: *next }),
        FeedEvent::End(reason) => named("end", &EndEvent { reason: reason.as_str().to_owned() }),
    }
}

fn unnamed(items: &Items) -> Bytes {
    let mut chunk = Vec::with_capacity(items.iter().map(|(_, json)| json.len() + 33).sum());
    let mut digits = itoa::Buffer::new();
    for (seq, json) in items.iter() {
        for piece in [b"id: ", digits.format(seq).as_bytes(), b"\ndata: ", json, b"\n\n"] {
            chunk.extend_from_slice(piece);
        }
    }
    chunk.into()
}

fn named(name: &str, data: &impl Serialize) -> serde_json::Result<Bytes> {
    Ok(format!("event: {name}\ndata: {}\n\n", serde_json::to_string(data)?).into())
}
