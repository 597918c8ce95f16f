//! Request bodies: their size, their pace, and the memory that they share.

mod cloud_event;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::extract::{FromRequest, Request};
use axum::http::header::CONTENT_ENCODING;
use axum::http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, timeout};
use utoipa::ToSchema;

pub use self::cloud_event::decode_attribute;
use super::problem::Refusal;
use super::{Api, Limits};
use crate::base::allowance::{Allowance, Share};
use crate::base::spool::Spool;
use crate::base::wording::json_slip;
use crate::plan::spec::check_shape;
use crate::service::Service;

/// A body up to this size waits for memory. A larger one takes only what is spare, or goes to disk.
const SMALL_BYTES: usize = 256 << 10;
/// A body that is larger than this, as sent or as JSON, is never in memory as a whole.
pub const WHOLE_BYTES: usize = 4 << 20;

/// Which limit bounds a body.
#[derive(Clone, Copy)]
pub enum BodyKind {
    Events,
    Spec,
    /// Many specs at once.
    Folder,
}

pub struct Bodies {
    limits: Limits,
    memory: Allowance,
    service: Service,
}

pub enum Received {
    Memory(Bytes, Share),
    Disk(Spool),
}

/// A body that is on its way.
struct Arrival {
    body: Body,
    kind: BodyKind,
    bytes: usize,
    waited: Duration,
}

impl Bodies {
    pub fn new(limits: Limits, service: Service) -> Self {
        Self { limits, memory: service.body_allowance(limits.max_body_memory), service }
    }

    /// Reads a whole body, copying it once if its length was declared. It never waits for memory
    /// while it holds some, and a large one never waits at all.
    pub async fn read(&self, body: Body, kind: BodyKind) -> Result<Received, Refusal> {
        let declared = body.size_hint().exact().map(|it| usize::try_from(it).unwrap_or(usize::MAX));
        let limit = self.check_size(declared.unwrap_or(0), kind)?;
        let mut arrival = Arrival { body, kind, bytes: 0, waited: Duration::ZERO };
        let share = match (kind, declared) {
            (BodyKind::Spec | BodyKind::Folder, _) => {
                Some(self.wait_for_memory(declared.unwrap_or(limit)).await?)
            }
            (_, None) => Some(Share::default()),
            (_, Some(bytes @ ..=SMALL_BYTES)) => Some(self.wait_for_memory(bytes).await?),
            (_, Some(bytes)) => self.spare_memory(bytes),
        };
        let Some(mut share) = share else { return self.spool(Bytes::new(), arrival).await };
        let mut bytes = Vec::with_capacity(declared.unwrap_or(0));
        while let Some(chunk) = self.next_chunk(&mut arrival).await? {
            if arrival.bytes > bytes.capacity() && matches!(kind, BodyKind::Events) {
                let capacity = arrival.bytes.next_power_of_two();
                let Some(larger) = self.spare_memory(capacity) else {
                    bytes.extend_from_slice(&chunk);
                    drop(share);
                    return self.spool(bytes.into(), arrival).await;
                };
                share = larger;
                bytes.reserve_exact(capacity - bytes.len());
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(Received::Memory(bytes.into(), share))
    }

    async fn wait_for_memory(&self, bytes: usize) -> Result<Share, Refusal> {
        if let Some(share) = self.memory.try_take(bytes) {
            return Ok(share);
        }
        timeout(self.limits.max_body_wait, self.memory.take(bytes)).await.map_err(|_| {
            let detail = "other requests hold all that --max-body-memory and --memory allow \
                          bodies; try again";
            Refusal::new(StatusCode::TOO_MANY_REQUESTS, "server_busy", detail)
        })
    }

    fn spare_memory(&self, bytes: usize) -> Option<Share> {
        (bytes <= WHOLE_BYTES).then(|| self.memory.try_take_spare(bytes))?
    }

    async fn spool(&self, start: Bytes, mut arrival: Arrival) -> Result<Received, Refusal> {
        let mut spool = self.service.spool(None, start).await?;
        while let Some(chunk) = self.next_chunk(&mut arrival).await? {
            spool = self.service.spool(Some(spool), chunk).await?;
        }
        Ok(Received::Disk(spool))
    }

    /// The limit, if `length` is within it.
    fn check_size(&self, length: usize, kind: BodyKind) -> Result<usize, Refusal> {
        let (limit, flag, remedy) = match kind {
            BodyKind::Events => {
                (self.limits.max_body_bytes, "--max-body-bytes", "split it into several requests")
            }
            BodyKind::Spec => (self.limits.max_spec_bytes, "--max-spec-bytes", "shorten it"),
            BodyKind::Folder => (
                self.limits.max_spec_bytes.max(WHOLE_BYTES),
                "--max-spec-bytes",
                "apply fewer files, or raise it",
            ),
        };
        if length <= limit {
            return Ok(limit);
        }
        let detail = format!("the body is over the {limit} bytes that {flag} allows; {remedy}");
        Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", detail))
    }

    async fn next_chunk(&self, arrival: &mut Arrival) -> Result<Option<Bytes>, Refusal> {
        let Arrival { body, kind, bytes, waited } = arrival;
        if body.is_end_stream() {
            return Ok(None);
        }
        let Limits { client_timeout, min_body_rate, .. } = self.limits;
        let patience = patience(client_timeout, min_body_rate, *bytes, *waited);
        let began = Instant::now();
        let Ok(frame) = timeout(patience, body.frame()).await else {
            let detail = format!(
                "the body came too slowly: it may pause for {client_timeout:?} (--client-timeout) \
                 and must average {min_body_rate} bytes a second (--min-body-rate)"
            );
            return Err(Refusal::new(StatusCode::REQUEST_TIMEOUT, "body_too_slow", detail));
        };
        *waited += began.elapsed();
        let frame = frame.transpose().map_err(|error| {
            Refusal::bad_request("bad_body", format!("the body broke off ({error}); send it again"))
        })?;
        let chunk = frame.map(|frame| frame.into_data().unwrap_or_default());
        *bytes = bytes.saturating_add(chunk.as_ref().map_or(0, Bytes::len));
        self.check_size(*bytes, *kind).map(|_| chunk)
    }
}

/// How long to wait for more of a body. A client may keep the server waiting for one `limit` plus the
/// time that its bytes so far would take at `min_rate`, but never for more than `limit` at a stretch.
fn patience(limit: Duration, min_rate: u64, received: usize, waited: Duration) -> Duration {
    let earned = (received as u64).saturating_mul(1000).checked_div(min_rate);
    limit.saturating_sub(waited.saturating_sub(earned.map_or(Duration::MAX, Duration::from_millis)))
}

fn is_compressed(headers: &HeaderMap) -> bool {
    let encoding = headers.get(CONTENT_ENCODING).map(|value| value.as_bytes());
    encoding.is_some_and(|name| !name.is_empty() && !name.eq_ignore_ascii_case(b"identity"))
}

/// A small JSON body, whatever its content type says, since `curl -d` calls it a form. An empty
/// body is `{}`.
pub struct JsonBody(pub Value);

impl JsonBody {
    pub async fn receive(request: Request, api: &Api, kind: BodyKind) -> Result<Self, Refusal> {
        if is_compressed(request.headers()) {
            let detail = "only events and records may be compressed; leave out `Content-Encoding`";
            let status = StatusCode::UNSUPPORTED_MEDIA_TYPE;
            return Err(Refusal::new(status, "unsupported_media_type", detail));
        }
        let received = api.bodies.read(request.into_body(), kind).await?;
        let Received::Memory(bytes, _share) = received else { return Err(Refusal::internal()) };
        let text = bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&bytes);
        let text = if text.trim_ascii().is_empty() { b"{}" } else { text };
        serde_json::from_slice(text).map(Self).map_err(|error| {
            let detail = format!("the body is not a JSON object: {}", json_slip(text, &error));
            Refusal::bad_request("bad_json", detail)
                .at(Some(error.line() as u64), Some(error.column() as u64))
        })
    }

    pub fn read<T: DeserializeOwned + ToSchema>(self) -> Result<T, Refusal> {
        // Serde would also take an array as the fields in order.
        if !self.0.is_object() {
            return Err(Refusal::invalid_field("", "the body must be a JSON object"));
        }
        serde_path_to_error::deserialize(&self.0).map_err(|error| {
            if let Err(faults) = check_shape::<T>(&self.0) {
                return Refusal::invalid_body(faults);
            }
            Refusal::invalid_field(error.path().to_string().trim_start_matches('.'), error.inner())
        })
    }
}

impl FromRequest<Arc<Api>> for JsonBody {
    type Rejection = Refusal;

    async fn from_request(request: Request, api: &Arc<Api>) -> Result<Self, Refusal> {
        Self::receive(request, api, BodyKind::Spec).await
    }
}
