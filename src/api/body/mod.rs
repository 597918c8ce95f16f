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
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout};

pub use self::cloud_event::decode_attribute;
use super::problem::Refusal;
use super::{Api, Limits};

/// The budget is counted in these, so that any body's share fits the semaphore's `u32`.
const UNIT_BYTES: usize = 1024;

/// Which limit bounds a body.
#[derive(Clone, Copy)]
pub enum BodyKind {
    Events,
    Spec,
}

pub struct Bodies {
    limits: Limits,
    memory: Arc<Semaphore>,
    total_units: u32,
}

/// A share of `--max-body-memory`, given back when it is dropped.
#[derive(Default)]
pub struct Reservation(Option<OwnedSemaphorePermit>);

impl Reservation {
    fn units(&self) -> usize {
        self.0.as_ref().map_or(0, OwnedSemaphorePermit::num_permits)
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        let spare = self.units().saturating_sub(bytes.div_ceil(UNIT_BYTES));
        drop(self.0.as_mut().and_then(|permit| permit.split(spare)));
    }
}

impl Bodies {
    pub fn new(limits: Limits) -> Self {
        let units = limits.max_body_memory.div_ceil(UNIT_BYTES).min(Semaphore::MAX_PERMITS);
        let total_units = u32::try_from(units).unwrap_or(u32::MAX);
        Self { limits, memory: Arc::new(Semaphore::new(units)), total_units }
    }

    /// Makes `held` cover `bytes`, or the whole budget if that is less.
    pub async fn reserve(&self, held: &mut Reservation, bytes: usize) -> Result<(), Refusal> {
        let units = bytes.div_ceil(UNIT_BYTES).min(self.total_units as usize);
        let Ok(more @ 1..) = u32::try_from(units.saturating_sub(held.units())) else {
            return Ok(());
        };
        let acquire = Arc::clone(&self.memory).acquire_many_owned(more);
        let Ok(Ok(permit)) = timeout(self.limits.max_body_wait, acquire).await else {
            let detail = format!(
                "other requests hold the {} bytes that --max-body-memory allows; try again",
                self.limits.max_body_memory
            );
            return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, "server_busy", detail));
        };
        match &mut held.0 {
            Some(held) => held.merge(permit),
            None => held.0 = Some(permit),
        }
        Ok(())
    }

    /// Reads a whole body, copying it once if its length was declared.
    pub async fn read(
        &self,
        mut body: Body,
        kind: BodyKind,
    ) -> Result<(Bytes, Reservation), Refusal> {
        let declared = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
        let limit = self.check_size(declared, kind)?;
        let mut reservation = Reservation::default();
        self.reserve(&mut reservation, declared).await?;
        let mut bytes = Vec::with_capacity(declared);
        let mut waited = Duration::ZERO;
        while !body.is_end_stream() {
            let Some(chunk) = self.next_chunk(&mut body, bytes.len(), &mut waited).await? else {
                break;
            };
            let length = bytes.len().saturating_add(chunk.len());
            if length > bytes.capacity() {
                self.check_size(length, kind)?;
                let capacity = bytes.capacity().saturating_mul(2).clamp(length, limit);
                self.reserve(&mut reservation, capacity).await?;
                bytes.reserve_exact(capacity - bytes.len());
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok((bytes.into(), reservation))
    }

    /// The limit, if `length` is within it.
    fn check_size(&self, length: usize, kind: BodyKind) -> Result<usize, Refusal> {
        let (limit, flag, remedy) = match kind {
            BodyKind::Events => {
                (self.limits.max_body_bytes, "--max-body-bytes", "split it into several requests")
            }
            BodyKind::Spec => (self.limits.max_spec_bytes, "--max-spec-bytes", "shorten it"),
        };
        if length <= limit {
            return Ok(limit);
        }
        let detail = format!("the body is over the {limit} bytes that {flag} allows; {remedy}");
        Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", detail))
    }

    async fn next_chunk(
        &self,
        body: &mut Body,
        received: usize,
        waited: &mut Duration,
    ) -> Result<Option<Bytes>, Refusal> {
        let Limits { client_timeout, min_body_rate, .. } = self.limits;
        let patience = patience(client_timeout, min_body_rate, received, *waited);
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
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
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
    pub fn read<T: DeserializeOwned>(self) -> Result<T, Refusal> {
        // Serde would also take an array as the fields in order.
        if !self.0.is_object() {
            return Err(Refusal::invalid_field("", "the body must be a JSON object"));
        }
        serde_path_to_error::deserialize(self.0).map_err(|error| {
            Refusal::invalid_field(error.path().to_string().trim_start_matches('.'), error.inner())
        })
    }
}

impl FromRequest<Arc<Api>> for JsonBody {
    type Rejection = Refusal;

    async fn from_request(request: Request, api: &Arc<Api>) -> Result<Self, Refusal> {
        if is_compressed(request.headers()) {
            let detail = "only events and records may be compressed; leave out `Content-Encoding`";
            let status = StatusCode::UNSUPPORTED_MEDIA_TYPE;
            return Err(Refusal::new(status, "unsupported_media_type", detail));
        }
        let (bytes, _reservation) = api.bodies.read(request.into_body(), BodyKind::Spec).await?;
        let text = bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&bytes);
        let text = if text.trim_ascii().is_empty() { b"{}" } else { text };
        serde_json::from_slice(text).map(Self).map_err(|error| {
            Refusal::bad_request("bad_json", format!("the body must be JSON in UTF-8: {error}"))
                .at(Some(error.line() as u64), Some(error.column() as u64))
        })
    }
}
