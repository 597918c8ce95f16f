//! Reads server-sent events, and resumes where it was when the connection breaks.

use std::io;
use std::marker::PhantomData;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Method, Response, StatusCode};
use serde::de::DeserializeOwned;
use sse_stream::{Sse, SseByteStream};
use tokio::time::{Instant, sleep_until, timeout};

use super::error::{Cause, ClientError};
use super::transport::{Transport, parse, send};
use crate::wire::{EndEvent, GapEvent, WatermarkEvent};

/// The server sends a comment every 15 seconds, so after this long the connection is dead.
const LONGEST_SILENCE: Duration = Duration::from_secs(45);
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const EVENT_STREAM: &str = "text/event-stream";

/// What a [`Feed`] gives.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum FeedEvent<Item> {
    /// The next result or reject.
    Item(Item),
    /// The query's watermark has moved.
    Watermark(WatermarkEvent),
    /// Retention took items before they were read.
    Gap(GapEvent),
    /// The query has finished or was deleted. Nothing follows.
    End(EndEvent),
}

/// A query's results or rejects as they come, each once and in order, also across a restart of
/// the server.
pub struct Feed<Item> {
    transport: Transport,
    query: String,
    resource: &'static str,
    after: Option<u64>,
    state: State,
    /// How long to wait if the connection is lost again before it gives an event.
    pause: Duration,
    item: PhantomData<fn() -> Item>,
}

enum State {
    Open(BoxStream<'static, Result<Sse, sse_stream::Error>>),
    Lost { retry_at: Instant },
    Ended,
}

impl<Item: DeserializeOwned> Feed<Item> {
    pub(super) async fn open(
        transport: Transport,
        query: &str,
        resource: &'static str,
        after: Option<u64>,
    ) -> Result<Self, ClientError> {
        let (query, state, pause) = (query.to_owned(), State::Ended, Duration::ZERO);
        let mut feed = Self { transport, query, resource, after, state, pause, item: PhantomData };
        feed.connect().await?;
        Ok(feed)
    }

    /// Waits for the next event, or gives `None` after the end. While the server is away, it keeps
    /// trying. The future may be dropped, as by a timeout or `select!`, and nothing is lost.
    ///
    /// # Errors
    /// If the server refuses to resume, as when the token was withdrawn or the query is gone.
    pub async fn next(&mut self) -> Result<Option<FeedEvent<Item>>, ClientError> {
        loop {
            match &mut self.state {
                State::Ended => return Ok(None),
                State::Lost { retry_at } => {
                    sleep_until(*retry_at).await;
                    match self.connect().await {
                        Err(error) if error.is_transient() => self.lose_connection(),
                        outcome => outcome?,
                    }
                }
                State::Open(blocks) => match blocks.next().await {
                    Some(Ok(block)) => {
                        if let Some(event) = self.take(block)? {
                            self.pause = Duration::ZERO;
                            return Ok(Some(event));
                        }
                    }
                    Some(Err(_)) | None => self.lose_connection(),
                },
            }
        }
    }

    async fn connect(&mut self) -> Result<(), ClientError> {
        let path = ["queries", &self.query, self.resource, "stream"];
        let request = self.transport.request(Method::GET, &path).header(ACCEPT, EVENT_STREAM);
        let answer = timeout(LONGEST_SILENCE, send(request.query(&[("after", self.after)]))).await;
        let response = answer.map_err(|_| Cause::Silence.into_error())??;
        let content_type = response.headers().get(CONTENT_TYPE);
        self.state = if response.status() == StatusCode::NO_CONTENT {
            State::Ended
        } else if content_type.is_some_and(|it| it.as_bytes().starts_with(EVENT_STREAM.as_bytes()))
        {
            State::Open(blocks_of(response))
        } else {
            return Err(Cause::Answer(format!("it is not {EVENT_STREAM}")).into_error());
        };
        Ok(())
    }

    fn lose_connection(&mut self) {
        // Spread out, so that all the readers of a restarted server do not return at once.
        let pause = self.pause.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.state = State::Lost { retry_at: Instant::now() + pause };
        self.pause = (self.pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
    }

    /// `None` for a block with no data, or a kind of event that is newer than this client.
    fn take(&mut self, block: Sse) -> Result<Option<FeedEvent<Item>>, ClientError> {
        let event = match (block.event.as_deref(), block.data.as_deref().map(str::as_bytes)) {
            (None | Some("message"), Some(data)) => Some(FeedEvent::Item(parse(data)?)),
            (Some("watermark"), Some(data)) => Some(FeedEvent::Watermark(parse(data)?)),
            (Some("gap"), Some(data)) => Some(FeedEvent::Gap(parse(data)?)),
            (Some("end"), Some(data)) => Some(FeedEvent::End(parse(data)?)),
            _ => None,
        };
        match &event {
            Some(FeedEvent::Gap(gap)) => self.after = Some(gap.next.saturating_sub(1)),
            Some(FeedEvent::End(_)) => self.state = State::Ended,
            _ => self.after = block.id.and_then(|id| id.parse().ok()).or(self.after),
        }
        Ok(event)
    }
}

impl<Item> std::fmt::Debug for Feed<Item> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = formatter.debug_struct("Feed");
        fields.field("query", &self.query).field("after", &self.after).finish_non_exhaustive()
    }
}

fn blocks_of(response: Response) -> BoxStream<'static, Result<Sse, sse_stream::Error>> {
    let chunks = stream::try_unfold(response, |mut response| async move {
        let chunk = timeout(LONGEST_SILENCE, response.chunk()).await?.map_err(io::Error::other)?;
        Ok::<_, io::Error>(chunk.map(|chunk| (chunk, response)))
    });
    SseByteStream::new(chunks).boxed()
}
