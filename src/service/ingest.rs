//! Appending events and heartbeats. All that can be done without a stamp is done here, in parallel,
//! while the committer syncs earlier requests.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::oneshot;

use super::waiting::blocking;
use super::{Parts, Sender, Service};
use crate::base::allowance::Share;
use crate::base::{Error, names};
use crate::engine::Content;
use crate::event::{DEFAULT_PARTITION, Events};
use crate::ingest::{self, Stored, Upload};
use crate::plan::spec::StreamSettings;
use crate::store::Payload;
use crate::stream::frame::{self, RequestId};
use crate::stream::keys::Receipt;
use crate::stream::{Claim, Stream, StreamConfig, require_rules};
use crate::time::{ClockTime, Duration, Timestamp};

/// A body up to this size is decoded in a fraction of a millisecond, which does not repay handing it
/// to another thread and back.
const INLINE_BYTES: usize = 256 << 10;
/// What a body this small becomes is not worth counting.
const UNCOUNTED_BYTES: usize = 16 << 10;
/// Text takes up to this many times its size while it is decoded, if its events are all `{}`.
const MOST_GROWTH: usize = 10;
const HEARTBEAT_LEAD: Duration = Duration::from_seconds(3600);

#[derive(Clone, Debug, Default)]
pub struct Append {
    pub body: Bytes,
    /// For a body that may expand: how far the decoder lets it.
    pub grows_to: Option<usize>,
    pub idempotency_key: Option<String>,
    /// What besides the body a retry must have in common with the first request.
    pub variant: String,
    pub is_backfill: bool,
    /// A caller that is bound to key values.
    pub sender: Option<Arc<Sender>>,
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
pub(super) struct Prepared {
    /// `None` if the stream is still to be created.
    stream: Option<Arc<Stream>>,
    content: Content,
    payload: Payload,
    skipped: String,
    request: Option<RequestId>,
    claim: Option<Claim>,
    pub upload: Option<Box<Upload>>,
}

/// All that the checks of a request need besides its body.
pub(super) struct Checks {
    stream: Option<Arc<Stream>>,
    setup: Option<Arc<StreamConfig>>,
    now: ClockTime,
    keys: Keys,
    is_backfill: bool,
    sender: Option<Arc<Sender>>,
}

impl Checks {
    pub fn of(parts: &Parts, name: &str, is_backfill: bool, sender: Option<Arc<Sender>>) -> Self {
        let stream = parts.catalog.stream(name).ok();
        let setup = stream.as_ref().map(|stream| stream.setup());
        Self {
            stream,
            setup,
            now: parts.runtime.timeline.now(),
            keys: Keys::of(parts),
            is_backfill,
            sender,
        }
    }

    fn settings(&self) -> Option<&StreamSettings> {
        Some(&self.setup.as_ref()?.record.settings)
    }

    pub fn partition_field(&self) -> Option<&str> {
        self.settings()?.partition_field.as_deref()
    }

    /// `before` counts the request's earlier events.
    pub fn require_rules(&self, events: &mut Events, before: usize) -> Result<(), Error> {
        let rules = self.setup.as_ref().map(|setup| &setup.rules);
        rules.map_or(Ok(()), |rules| require_rules(events, rules, self.now, before))?;
        // After the rules, which turn changes and deletes into what is stored.
        self.sender.as_ref().map_or(Ok(()), |it| it.check_events(events, before, self.settings()))
    }

    /// What is stored of checked events.
    pub fn content(&self, mut events: Events) -> Content {
        events.set_backfill(self.is_backfill);
        Content::Events(events)
    }

    /// Unless the request is a retry, `decode` gives its checked events and what it skipped.
    pub fn prepare<E: From<Error>>(
        self,
        request: Option<RequestId>,
        decode: impl FnOnce(&Self) -> Result<(Events, String), E>,
    ) -> Result<Attempt<Prepared>, E> {
        self.sender.as_ref().map_or(Ok(()), |sender| sender.check_stream(self.settings()))?;
        let keyed = self.stream.as_ref().zip(request);
        let claim = match keyed.map(|(stream, id)| claim(stream, id, self.keys)).transpose()? {
            None => None,
            Some(Attempt::First(claim)) => Some(claim),
            Some(Attempt::Retry(receipt)) => return Ok(Attempt::Retry(receipt)),
        };
        let (events, skipped) = decode(&self)?;
        self.sender.as_ref().map_or(Ok(()), |sender| sender.pay(self.now))?;
        let (content, stream) = (self.content(events), self.stream);
        let payload = frame::encode(&content, if request.is_some() { &skipped } else { "" })?;
        Ok(Attempt::First(Prepared {
            stream,
            content,
            payload,
            skipped,
            request,
            claim,
            upload: None,
        }))
    }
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
pub(super) enum Attempt<T> {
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
        let Append { body, grows_to, idempotency_key, variant, is_backfill, sender } = request;
        let mut share = match grows_to.unwrap_or(body.len()) {
            ..=UNCOUNTED_BYTES => Share::default(),
            bytes => self.0.memory.decoding.take(MOST_GROWTH * bytes).await,
        };
        let is_small = body.len() <= INLINE_BYTES && grows_to.is_none();
        let checks = Checks::of(&parts, name, is_backfill, sender);
        let prepare = move || {
            let request = idempotency_key.map(|key| RequestId::new(&key, &variant, &body));
            let attempt = checks.prepare(request, |checks| {
                let (mut events, skipped) = decode(body, checks.partition_field())?;
                checks.require_rules(&mut events, 0)?;
                Ok::<_, E>((events, skipped))
            })?;
            if let Attempt::First(Prepared { content, payload, .. }) = &attempt {
                // The committer copies the payload.
                let events = content.events().map_or(0, Events::heap_bytes);
                share.shrink_to(events + 2 * payload.stored_bytes());
            }
            Ok::<_, E>((attempt, share))
        };
        let prepared = if is_small { prepare() } else { blocking(prepare).await? };
        // If keys could not be read, the cleaner mends them.
        let (attempt, _share) = prepared.inspect_err(|_| parts.runtime.cleaner.raise())?;
        Ok(store(&parts, name, attempt).await?)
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
            upload: None,
        };
        Ok(match submit(&parts, name, prepared).await? {
            Attempt::First(Stored { time, .. }) | Attempt::Retry(Receipt { time, .. }) => time,
        })
    }
}

pub(super) async fn store(
    parts: &Parts,
    name: &str,
    attempt: Attempt<Prepared>,
) -> Result<Appended, Error> {
    let prepared = match attempt {
        Attempt::First(prepared) => prepared,
        Attempt::Retry(receipt) => return Ok(Appended::replay(receipt)),
    };
    let accepted = match &prepared.upload {
        Some(upload) => upload.events.into(),
        None => prepared.content.events().map_or(0, Events::len) as u64,
    };
    if accepted == 0 && prepared.request.is_none() {
        ensure_stream(parts, name).await?;
        return Ok(Appended::new(0, 0, prepared.skipped));
    }
    Ok(match submit(parts, name, prepared).await? {
        Attempt::First(stored) => Appended::new(accepted, stored.first_offset, stored.skipped),
        Attempt::Retry(receipt) => Appended::replay(receipt),
    })
}

fn claim(stream: &Arc<Stream>, request: RequestId, keys: Keys) -> Result<Attempt<Claim>, Error> {
    let receipt = stream.ledger()?.keys.claim(request, keys.now, keys.limit)?;
    Ok(receipt.map_or_else(
        || Attempt::First(Claim { stream: Arc::clone(stream), request }),
        Attempt::Retry,
    ))
}

async fn submit(parts: &Parts, name: &str, prepared: Prepared) -> Result<Attempt<Stored>, Error> {
    let Prepared { stream, content, payload, skipped, request, claim: mut held, upload } = prepared;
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
    let append = ingest::Append {
        stream,
        content,
        payload,
        skipped,
        claim: held,
        source: None,
        upload,
        reply,
    };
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
