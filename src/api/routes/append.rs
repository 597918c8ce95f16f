//! Writes to a stream: events, records and heartbeats. This is the hot path.

use axum::Json;
use axum::body::Body;
use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, Uri};
use utoipa::IntoParams;

use super::table::routes;
use super::{Routes, State, read_time};
use crate::api::Api;
use crate::api::access::need::OrBound;
use crate::api::access::{Caller, Permitted, need};
use crate::api::body::{BodyKind, JsonBody};
use crate::api::decoder::{AppendParams, Decoder, header};
use crate::api::params::{Pairs, Params, ReadParams};
use crate::api::problem::Refusal;
use crate::api::render::Object;
use crate::event::{DecodeLimits, Shape};
use crate::wire::{Appended, Heartbeat, HeartbeatStored, JsonObject, NewRecord, TextColumns};

const MAX_KEY_BYTES: usize = 255;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(append_events))
        .routes(routes!(append_records))
        .routes(routes!(get_text_columns))
        .routes(routes!(send_heartbeat))
}

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
struct AppendHeaders {
    /// Makes a retry safe: for 24 hours, the same request with this key gets the first answer and
    /// appends nothing.
    #[param(rename = "Idempotency-Key", nullable = false, max_length = 257)]
    idempotency_key: Option<String>,
}

impl AppendHeaders {
    fn read(headers: &HeaderMap) -> Result<Self, Refusal> {
        let Some(given) = header(headers, "idempotency-key")? else {
            return Ok(Self { idempotency_key: None });
        };
        let key = match given.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
            Some(quoted) => quoted.replace("\\\"", "\"").replace("\\\\", "\\"),
            None => given.to_owned(),
        };
        if key.is_empty() || key.len() > MAX_KEY_BYTES {
            let detail = format!("`Idempotency-Key` must have 1 to {MAX_KEY_BYTES} characters");
            return Err(Refusal::bad_request("bad_header", detail));
        }
        Ok(Self { idempotency_key: Some(key) })
    }
}

/// Append events
///
/// Besides the array described here, the body may be one object, NDJSON, CSV, TSV or CloudEvents,
/// plain or with a `Content-Encoding` of `gzip` or `zstd`. The stream is created if need be. A
/// request is stored whole or not at all.
#[utoipa::path(
    post, path = "/v1/streams/{stream}/events", tag = "streams",
    security(("bearer" = ["ingest"]), ("query_token" = ["ingest"])),
    params(AppendParams, AppendHeaders),
    request_body(
        content = Vec<JsonObject>,
        example = json!([{"page": "/a", "ts": "2024-01-01T00:05:00Z"}]),
    ),
    responses(
        (status = 200, description = "The events are on disk.", body = Appended),
        (status = 409, description = "`request_in_progress`: one with this key is still running."),
        (status = 422, description = "`idempotency_key_reused`, `timestamp_out_of_bounds`, `column_type`, `larger_than_rate_limit`, or `limit_exceeded`."),
        (status = 429, description = "`server_busy`, `too_many_keys`, or `rate_limited`: try again after `Retry-After`."),
    ),
)]
async fn append_events(
    stream: Permitted<OrBound<need::Ingest>>,
    Params(params): Params<AppendParams>,
    api: State,
    request: Request,
) -> Result<Object, Refusal> {
    let (Parts { headers, .. }, body) = request.into_parts();
    append(&api, &stream.caller, &stream.name, Shape::Events, params, headers, body).await
}

/// The stream of an address for [`append_events`], if its name needs no decoding.
fn plain_stream(uri: &Uri) -> Option<&str> {
    let name = uri.path().strip_prefix("/v1/streams/")?.strip_suffix("/events")?;
    (!name.is_empty() && !name.contains(['/', '%'])).then_some(name)
}

pub fn is_plain_append<B>(request: &Request<B>) -> bool {
    request.method() == Method::POST && plain_stream(request.uri()).is_some()
}

/// What the router would do with a plain append, without its allocations.
pub async fn append_unrouted(api: &Api, request: Request) -> Result<Object, Refusal> {
    let (parts, body) = request.into_parts();
    let stream = plain_stream(&parts.uri).ok_or_else(Refusal::unknown_route)?;
    let caller = Caller::permit::<OrBound<need::Ingest>>(&parts, api, stream)?;
    let Params(params) = Params::of(&parts.uri)?;
    append(api, &caller, stream, Shape::Events, params, parts.headers, body).await
}

/// Append records
///
/// As for events, but each comes in an envelope with its own key, partition and timestamp. The body
/// may be an array or NDJSON. In a stream with a `primary_key`, a `null` value deletes the key's row.
#[utoipa::path(
    post, path = "/v1/streams/{stream}/records", tag = "streams",
    security(("bearer" = ["ingest"]), ("query_token" = ["ingest"])),
    params(AppendParams, AppendHeaders),
    request_body(
        content = Vec<NewRecord>,
        example = json!([
            {"value": {"page": "/a"}, "partition": "eu", "timestamp": "2024-01-01T00:05:00Z"}
        ]),
    ),
    responses(
        (status = 200, description = "The records are on disk.", body = Appended),
        (status = 409, description = "`request_in_progress`: one with this key is still running."),
        (status = 422, description = "`idempotency_key_reused`, `timestamp_out_of_bounds`, `column_type`, `larger_than_rate_limit`, or `limit_exceeded`."),
        (status = 429, description = "`server_busy`, `too_many_keys`, or `rate_limited`: try again after `Retry-After`."),
    ),
)]
async fn append_records(
    stream: Permitted<OrBound<need::Ingest>>,
    Params(params): Params<AppendParams>,
    api: State,
    request: Request,
) -> Result<Object, Refusal> {
    let shape = if api.service.is_keyed(&stream.name) { Shape::Changes } else { Shape::Records };
    let (Parts { headers, .. }, body) = request.into_parts();
    append(&api, &stream.caller, &stream.name, shape, params, headers, body).await
}

async fn append(
    api: &Api,
    caller: &Caller,
    stream: &str,
    shape: Shape,
    params: AppendParams,
    headers: HeaderMap,
    body: Body,
) -> Result<Object, Refusal> {
    let AppendHeaders { mut idempotency_key } = AppendHeaders::read(&headers)?;
    let sender = caller.sender(stream);
    if let Some(sender) = &sender {
        sender.check_rate(api.service.now())?;
        idempotency_key = idempotency_key.map(|key| sender.own_idempotency_key(&key));
    }
    let limits = DecodeLimits {
        max_body_bytes: api.limits.max_body_bytes,
        max_event_bytes: api.limits.max_event_bytes,
        max_nesting: api.limits.max_nesting,
    };
    let decoder = Decoder::new(shape, params, headers, limits)?;
    let received = api.bodies.read(body, BodyKind::Events).await?;
    let appended = decoder.append(&api.service, stream, idempotency_key, sender, received).await?;
    // They count the events of every tenant.
    let shown = |offset: Option<u64>| offset.filter(|_| caller.binding().is_none());
    let answer = Object::with_room(appended.skipped.len())
        .member("accepted", appended.accepted)?
        .member("first_offset", shown(appended.first_offset))?
        .member("last_offset", shown(appended.last_offset))?;
    Ok(match appended.skipped.as_bytes() {
        [] => answer,
        skipped => answer.raw("skipped", &[skipped]),
    })
}

/// Get the text columns
///
/// A table's cells in these columns are text, however they are spelled. A producer that turns tables
/// into JSON itself needs to know them. A stream that does not exist has none.
#[utoipa::path(
    get, path = "/v1/streams/{stream}/text-columns", tag = "streams",
    security(("bearer" = ["ingest"]), ("query_token" = ["ingest"])),
    responses((status = 200, description = "Those declared `STRING`.", body = TextColumns)),
)]
async fn get_text_columns(
    stream: Permitted<OrBound<need::Ingest>>,
    _: Params<NoParams>,
    api: State,
) -> Result<Json<TextColumns>, Refusal> {
    Ok(Json(TextColumns { text_columns: api.service.text_columns(&stream.name)? }))
}

/// None but the token.
struct NoParams;

impl ReadParams for NoParams {
    fn read(pairs: &mut Pairs<'_>) -> Result<Self, Refusal> {
        pairs.allow_access_token().map(|()| Self)
    }
}

/// Send a heartbeat
///
/// Raises a partition's watermark with no event, so that windows close while a source is quiet.
#[utoipa::path(
    post, path = "/v1/streams/{stream}/heartbeats", tag = "streams",
    security(("bearer" = ["heartbeat"]), ("query_token" = ["heartbeat"])),
    request_body = Heartbeat,
    responses(
        (status = 200, description = "The heartbeat is on disk.", body = HeartbeatStored),
        (status = 422, description = "`invalid_body`, `heartbeat_in_future`, or `limit_exceeded`."),
    ),
)]
async fn send_heartbeat(
    stream: Permitted<need::Heartbeat>,
    _: Params<NoParams>,
    api: State,
    body: JsonBody,
) -> Result<Json<HeartbeatStored>, Refusal> {
    let Heartbeat { watermark, partition } = body.read()?;
    let watermark = read_time("watermark", &watermark)?;
    let append_time = api.service.heartbeat(&stream.name, partition, watermark).await?;
    Ok(Json(HeartbeatStored { append_time: append_time.to_string() }))
}
