//! Appending events and heartbeats. All that can be done without a stamp is done here, in parallel,
//! while the committer syncs earlier requests.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::oneshot;

use super::waiting::blocking;
use super::{Parts, Service};
use crate::base::{Error, names};
use crate::engine::Content;
use crate::event::{DEFAULT_PARTITION, Events};
use crate::ingest::{self, Stored};
use crate::plan::spec::StreamSettings;
use crate::store::Payload;
use crate::stream::frame::{self, RequestId};
use crate::stream::ledger::Receipt;
use crate::stream::{Claim, Stream, check_rules};
use crate::time::{ClockTime, Duration, Timestamp};

/// A body up to this size is decoded in a fraction of a millisecond, which does not repay handing it
/// to another thread and back.
const INLINE_BYTES: usize = 256 << 10;
const HEARTBEAT_LEAD: Duration = Duration::from_seconds(3600);

#[derive(Clone, Debug, Default)]
pub struct Append {
    pub body: Bytes,
    /// Then even a small body may be much work.
    pub may_expand: bool,
    pub idempotency_key: Option<String>,
    /// What besides the body a retry must have in common with the first request.
    pub variant: String,
}

#[derive(Clone, Debug)]
pub struct Appended {
    pub accepted: u64,
    /// Both are `None` if no event was accepted.
    pub first_offset: Option<u64>,
    pub last_offset: Option<u64>,
    /// As the decoder gave it for the first request with this key.
    pub skipped: String,
}

impl Appended {
    fn new(accepted: u64, first_offset: u64, skipped: String) -> Self {
        let last_offset = accepted.checked_sub(1).map(|more| first_offset + more);
        Self { accepted, first_offset: last_offset.map(|_| first_offset), last_offset, skipped }
    }

    fn replay(receipt: Receipt) -> Self {
        Self::new(receipt.accepted.into(), receipt.first_offset, receipt.skipped.into())
    }
}

/// A request that has passed its checks.
struct Prepared {
    /// `None` if the stream is still to be created.
    stream: Option<Arc<Stream>>,
    content: Content,
    payload: Payload,
    skipped: String,
    request: Option<RequestId>,
    claim: Option<Claim>,
}

/// What decides whether an idempotency key is still held, and whether there is room for another.
#[derive(Clone, Copy)]
struct Keys {
    now: ClockTime,
    limit: usize,
}

impl Keys {
    fn of(parts: &Parts) -> Self {
        Self {
            now: parts.runtime.timeline.lasted(),
            limit: parts.runtime.limits.max_idempotency_keys,
        }
    }
}

/// Something new, or the answer that it got the first time.
enum Attempt<T> {
    First(T),
    Retry(Receipt),
}

impl Service {
    /// `decode` takes the body and the stream's `partition_field`. It gives the events, and any text
    /// about what it skipped. A stream that does not exist is created, unless the request is refused.
    pub async fn append<E: From<Error> + Send + 'static>(
        &self,
        name: &str,
        request: Append,
        decode: impl FnOnce(Bytes, Option<&str>) -> Result<(Events, String), E> + Send + 'static,
    ) -> Result<Appended, E> {
        names::check_stream(name)?;
        let parts = self.parts()?;
        let (stream, now) = (parts.catalog.stream(name).ok(), parts.runtime.timeline.now());
        let keys = Keys::of(&parts);
        let is_small = request.body.len() <= INLINE_BYTES && !request.may_expand;
        let prepare = move || prepare(stream, request, decode, now, keys);
        let prepared = match if is_small { prepare() } else { blocking(prepare).await? }? {
            Attempt::First(prepared) => prepared,
            Attempt::Retry(receipt) => return Ok(Appended::replay(receipt)),
        };
        let accepted = match &prepared.content {
            Content::Events(events) => events.len() as u64,
            _ => 0,
        };
        if accepted == 0 && prepared.request.is_none() {
            ensure_stream(&parts, name).await?;
            return Ok(Appended::new(0, 0, prepared.skipped));
        }
        Ok(match submit(&parts, name, prepared).await? {
            Attempt::First(stored) => Appended::new(accepted, stored.first_offset, stored.skipped),
            Attempt::Retry(receipt) => Appended::replay(receipt),
        })
    }

    /// Those that the stream declares as text. One that does not exist has none.
    pub fn text_columns(&self, name: &str) -> Result<Vec<String>, Error> {
        names::check_stream(name)?;
        let stream = self.parts()?.catalog.stream(name).ok();
        Ok(stream.map(|stream| stream.setup().rules.text_columns()).unwrap_or_default())
    }

    /// Gives its append time.
    pub async fn heartbeat(
        &self,
        name: &str,
        partition: Option<String>,
        watermark: Timestamp,
    ) -> Result<ClockTime, Error> {
        names::check_stream(name)?;
        let parts = self.parts()?;
        let now = parts.runtime.timeline.now();
        if watermark > now.0 + HEARTBEAT_LEAD {
            return Err(Error::HeartbeatInFuture(now));
        }
        // As for events. A partition that no event can reach would hold the watermark back.
        let partition =
            partition.map(|name| if name.is_empty() { DEFAULT_PARTITION.to_owned() } else { name });
        let content = Content::Heartbeat { partition, watermark };
        let prepared = Prepared {
            stream: parts.catalog.stream(name).ok(),
            payload: frame::encode(&content, "")?,
            content,
            skipped: String::new(),
            request: None,
            claim: None,
        };
        Ok(match submit(&parts, name, prepared).await? {
            Attempt::First(Stored { time, .. }) | Attempt::Retry(Receipt { time, .. }) => time,
        })
    }
}

fn prepare<E: From<Error>>(
    stream: Option<Arc<Stream>>,
    Append { body, idempotency_key, variant, .. }: Append,
    decode: impl FnOnce(Bytes, Option<&str>) -> Result<(Events, String), E>,
    now: ClockTime,
    keys: Keys,
) -> Result<Attempt<Prepared>, E> {
    let request = idempotency_key.map(|key| RequestId::new(&key, &variant, &body));
    let claim = match stream.as_ref().zip(request).map(|(stream, id)| claim(stream, id, keys)) {
        None => None,
        Some(attempt) => match attempt? {
            Attempt::First(claim) => Some(claim),
            Attempt::Retry(receipt) => return Ok(Attempt::Retry(receipt)),
        },
    };
    let setup = stream.as_ref().map(|stream| stream.setup());
    let field = setup.as_ref().and_then(|setup| setup.record.settings.partition_field.as_deref());
    let (mut events, skipped) = decode(body, field)?;
    if let Some(setup) = &setup {
        check_rules(&mut events, &setup.rules, now, |_, error| Err(error))?;
    }
    let content = Content::Events(events);
    let payload = frame::encode(&content, if request.is_some() { &skipped } else { "" })?;
    Ok(Attempt::First(Prepared { stream, content, payload, skipped, request, claim }))
}

fn claim(stream: &Arc<Stream>, request: RequestId, keys: Keys) -> Result<Attempt<Claim>, Error> {
    let receipt = stream.ledger()?.memory().claim(request, keys.now, keys.limit)?;
    Ok(receipt.map_or_else(
        || Attempt::First(Claim { stream: Arc::clone(stream), request }),
        Attempt::Retry,
    ))
}

async fn submit(parts: &Parts, name: &str, prepared: Prepared) -> Result<Attempt<Stored>, Error> {
    let Prepared { stream, content, payload, skipped, request, claim: mut held } = prepared;
    let stream = match stream {
        Some(stream) => stream,
        None if frame::partitions(&content).len() > parts.runtime.limits.max_partitions => {
            return Err(Error::too_many_partitions(parts.runtime.limits.max_partitions));
        }
        None => ensure_stream(parts, name).await?,
    };
    if let Some(request) = request.filter(|_| held.is_none()) {
        match claim(&stream, request, Keys::of(parts))? {
            Attempt::First(claim) => held = Some(claim),
            Attempt::Retry(receipt) => return Ok(Attempt::Retry(receipt)),
        }
    }
    let (reply, answer) = oneshot::channel();
    let append =
        ingest::Append { stream, content, payload, skipped, claim: held, source: None, reply };
    parts.writes.append(append);
    answer.await.map_err(|_| Error::ShuttingDown)?.map(Attempt::First)
}

async fn ensure_stream(parts: &Parts, name: &str) -> Result<Arc<Stream>, Error> {
    if let Ok(stream) = parts.catalog.stream(name) {
        return Ok(stream);
    }
    let (name, settings) = (name.to_owned(), StreamSettings::default());
    Ok(parts.writes.commit(|committer| committer.put_stream(name, settings, false)).await?.1)
}
