//! Reads server-sent events, and resumes where it was when the connection breaks.

use std::io;
use std::marker::PhantomData;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use serde::de::DeserializeOwned;
use sse_stream::{Sse, SseByteStream};
use tokio::time::{Instant, sleep_until, timeout};

use super::ReadOptions;
use super::error::{Cause, ClientError};
use super::transport::{Transport, parse, send};
use crate::outbound::Backoff;
use crate::wire::{EndEvent, GapEvent, WatermarkEvent};

/// The server sends a comment every 15 seconds, so after this long the connection is dead.
const LONGEST_SILENCE: Duration = Duration::from_secs(45);
const BACKOFF: Backoff =
    Backoff { first: Duration::from_millis(50), longest: Duration::from_secs(5) };
const EVENT_STREAM: &str = "text/event-stream";

/// What a [`Feed`] gives.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum FeedEvent<Item> {
    /// The next result or reject.
    Item(Item),
    /// The query's watermark has moved.
    Watermark(WatermarkEvent),
    /// Retention took items before they were read, or items that were read are withdrawn.
    Gap(GapEvent),
    /// The query has finished or was deleted. Nothing more of it follows.
    End(EndEvent),
}

/// A query's results or rejects as they come, each once and in order, also across a restart of
/// the server.
pub struct Feed<Item> {
    transport: Transport,
    subject: Subject,
    options: ReadOptions,
    /// The last id that the server sent: a seq, or one for each query.
    cursor: Option<String>,
    state: State,
    is_away: bool,
    watcher: fn(Option<&ClientError>),
    /// How often the connection was lost since it last gave an event.
    losses: u64,
    item: PhantomData<fn() -> Item>,
}

#[derive(Debug)]
pub(super) enum Subject {
    /// A query, and `results` or `rejects`.
    One(String, &'static str),
    /// The results of these queries.
    Many(Vec<String>),
}

enum State {
    Open(BoxStream<'static, Result<Sse, sse_stream::Error>>),
    Lost { retry_at: Instant },
    Ended,
}

impl<Item: DeserializeOwned> Feed<Item> {
    pub(super) async fn open(
        transport: Transport,
        subject: Subject,
        options: &ReadOptions,
    ) -> Result<Self, ClientError> {
        let mut feed = Self {
            transport,
            subject,
            options: options.clone(),
            cursor: None,
            state: State::Ended,
            is_away: false,
            watcher: |_| {},
            losses: 0,
            item: PhantomData,
        };
        feed.connect().await?;
        Ok(feed)
    }

    /// `watcher` is told why when the server is found to be away, and nothing when it is back.
    pub(crate) fn watch(&mut self, watcher: fn(Option<&ClientError>)) {
        self.watcher = watcher;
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
                    let hitch = match self.connect().await {
                        Err(error) if error.is_transient() => Some(error),
                        outcome => outcome.map(|()| None)?,
                    };
                    if std::mem::replace(&mut self.is_away, hitch.is_some()) != hitch.is_some() {
                        (self.watcher)(hitch.as_ref());
                    }
                    if hitch.is_some() {
                        self.lose_connection();
                    }
                }
                State::Open(blocks) => match blocks.next().await {
                    Some(Ok(block)) => {
                        if let Some(event) = self.take(block)? {
                            self.losses = 0;
                            return Ok(Some(event));
                        }
                    }
                    Some(Err(_)) | None => self.lose_connection(),
                },
            }
        }
    }

    async fn connect(&mut self) -> Result<(), ClientError> {
        let answer =
            timeout(LONGEST_SILENCE, send(self.request().header(ACCEPT, EVENT_STREAM))).await;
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

    fn request(&self) -> RequestBuilder {
        let get = |path: &[&str]| self.transport.request(Method::GET, path);
        let request = match &self.subject {
            Subject::One(query, resource) => get(&["queries", query, resource, "stream"]),
            Subject::Many(queries) => get(&["feed"]).query(&[("queries", queries.join(","))]),
        };
        let request = match (&self.cursor, &self.subject) {
            (None, _) => request.query(&self.options.start()),
            (Some(seq), Subject::One(..)) if !self.options.wants_snapshot => {
                request.query(&[("after", seq)])
            }
            // Only with the header does the server go on when one of the queries has been deleted,
            // or leave a snapshot out.
            (Some(seqs), _) => request.header("last-event-id", seqs),
        };
        request.query(&self.options.filters())
    }

    fn lose_connection(&mut self) {
        let pause = self.losses.checked_sub(1).map_or(Duration::ZERO, |more| BACKOFF.after(more));
        self.state = State::Lost { retry_at: Instant::now() + pause };
        self.losses += 1;
    }

    /// `None` for a block with no data, or a kind of event that is newer than this client.
    fn take(&mut self, block: Sse) -> Result<Option<FeedEvent<Item>>, ClientError> {
        let event = match (block.event.as_deref(), block.data.as_deref().map(str::as_bytes)) {
            (None | Some("message"), Some(data)) => Some(FeedEvent::Item(parse(data)?)),
            (Some("watermark"), Some(data)) => Some(FeedEvent::Watermark(parse(data)?)),
            (Some("gap"), Some(data)) => Some(FeedEvent::Gap(parse(data)?)),
            // The query has not ended with the token. Coming back gives the server's refusal.
            (Some("end"), Some(data)) => Some(parse(data)?)
                .filter(|end: &EndEvent| end.reason != "expired")
                .map(FeedEvent::End),
            _ => None,
        };
        match (&event, &self.subject) {
            (Some(FeedEvent::Gap(gap)), Subject::One(..)) => {
                self.cursor = Some(gap.next.saturating_sub(1).to_string());
            }
            (Some(FeedEvent::End(_)), Subject::One(..)) => self.state = State::Ended,
            // An empty id comes before a snapshot, in whose midst there is no place to go on from.
            _ => self.cursor = block.id.or(self.cursor.take()).filter(|id| !id.is_empty()),
        }
        Ok(event)
    }
}

impl<Item> std::fmt::Debug for Feed<Item> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = formatter.debug_struct("Feed");
        fields.field("subject", &self.subject).field("cursor", &self.cursor).finish_non_exhaustive()
    }
}

fn blocks_of(response: Response) -> BoxStream<'static, Result<Sse, sse_stream::Error>> {
    let chunks = stream::try_unfold(response, |mut response| async move {
        let chunk = timeout(LONGEST_SILENCE, response.chunk()).await?.map_err(io::Error::other)?;
        Ok::<_, io::Error>(chunk.map(|chunk| (chunk, response)))
    });
    SseByteStream::new(chunks).boxed()
}
