//! Writes to a stream: events, records and heartbeats. This is the hot path.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::Request;
use axum::http::HeaderMap;
use axum::http::header::{AsHeaderName, CONTENT_ENCODING, CONTENT_TYPE};
use parking_lot::Mutex;
use utoipa::IntoParams;

use super::table::routes;
use super::{Routes, State, read_time};
use crate::api::Api;
use crate::api::access::{Permitted, need};
use crate::api::body::{BodyKind, JsonBody, decode_attribute};
use crate::api::params::{Pairs, Params, ReadParams};
use crate::api::problem::Refusal;
use crate::api::render::Object;
use crate::event::{
    Caller, CloudEventHeaders, DecimalMark, DecodeLimits, DecodeOptions, Decoded, Shape,
    decode_request, may_expand,
};
use crate::service::Append;
use crate::wire::{
    Appended, Heartbeat, HeartbeatStored, JsonObject, NewRecord, SkippedLine, TextColumns,
};

const MAX_KEY_BYTES: usize = 255;
/// How often a request that skips is read again, because others took the last places for partitions.
const RACES_FOR_ROOM: u8 = 3;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(append_events))
        .routes(routes!(append_records))
        .routes(routes!(get_text_columns))
        .routes(routes!(send_heartbeat))
}

#[derive(Debug, IntoParams)]
#[into_params(parameter_in = Query)]
struct AppendParams {
    /// The partition of the events that name none.
    partition: Option<String>,
    /// `refuse` (the default) stores nothing if one event cannot be read. `skip` stores the others.
    #[param(rename = "on_invalid", value_type = Option<String>, pattern = "^(refuse|skip)$")]
    skip_invalid: bool,
    /// What a CSV cell holds for NULL besides nothing, with commas between: `NA,-`.
    null: Option<String>,
    /// A table's decimal mark, `point` or `comma`. By default it is the one that its numbers show.
    #[param(value_type = Option<String>, pattern = "^(point|comma)$")]
    decimal: Option<DecimalMark>,
}

impl ReadParams for AppendParams {
    fn read(pairs: &mut Pairs<'_>) -> Result<Self, Refusal> {
        let partition = pairs.text("partition")?;
        let skip_invalid = pairs.choice("on_invalid", &[("refuse", false), ("skip", true)])?;
        let nulls = pairs.all("null")?;
        let marks = [("point", DecimalMark::Point), ("comma", DecimalMark::Comma)];
        let decimal = pairs.choice("decimal", &marks)?;
        pairs.allow_access_token()?;
        let null = (!nulls.is_empty()).then(|| nulls.join(","));
        Ok(Self { partition, skip_invalid: skip_invalid.unwrap_or(false), null, decimal })
    }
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
    security(("bearer" = ["ingest"]), ("access_token" = ["ingest"])),
    params(AppendParams, AppendHeaders),
    request_body(
        content = Vec<JsonObject>,
        example = json!([{"page": "/a", "ts": "2024-01-01T00:05:00Z"}]),
    ),
    responses(
        (status = 200, description = "The events are on disk.", body = Appended),
        (status = 409, description = "`request_in_progress`: one with this key is still running."),
        (status = 422, description = "`idempotency_key_reused`, `timestamp_out_of_bounds`, `column_type`, or `limit_exceeded`."),
        (status = 429, description = "`server_busy`, or `too_many_keys`: try again after `Retry-After`."),
    ),
)]
async fn append_events(
    stream: Permitted<need::Ingest>,
    Params(params): Params<AppendParams>,
    api: State,
    request: Request,
) -> Result<Object, Refusal> {
    append(&api, &stream.name, Shape::Events, params, request).await
}

/// Append records
///
/// As for events, but each comes in an envelope with its own key, partition and timestamp. The body
/// may be an array or NDJSON.
#[utoipa::path(
    post, path = "/v1/streams/{stream}/records", tag = "streams",
    security(("bearer" = ["ingest"]), ("access_token" = ["ingest"])),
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
        (status = 422, description = "`idempotency_key_reused`, `timestamp_out_of_bounds`, `column_type`, or `limit_exceeded`."),
        (status = 429, description = "`server_busy`, or `too_many_keys`: try again after `Retry-After`."),
    ),
)]
async fn append_records(
    stream: Permitted<need::Ingest>,
    Params(params): Params<AppendParams>,
    api: State,
    request: Request,
) -> Result<Object, Refusal> {
    append(&api, &stream.name, Shape::Records, params, request).await
}

async fn append(
    api: &Api,
    stream: &str,
    shape: Shape,
    params: AppendParams,
    request: Request,
) -> Result<Object, Refusal> {
    let (parts, body) = request.into_parts();
    let AppendHeaders { idempotency_key } = AppendHeaders::read(&parts.headers)?;
    let limits = DecodeLimits {
        max_body_bytes: api.limits.max_body_bytes,
        max_event_bytes: api.limits.max_event_bytes,
        max_nesting: api.limits.max_nesting,
    };
    let mut decoder = Decoder::new(shape, params, parts.headers, limits)?;
    let variant = if idempotency_key.is_some() { decoder.variant()? } else { String::new() };

    let (body, mut reservation) = api.bodies.read(body, BodyKind::Events).await?;
    let may_expand = may_expand(&body, &decoder.options(None)?);
    if may_expand {
        // Every table may.
        decoder.text_columns = api.service.text_columns(stream)?;
        // Its real size is known only once it is in memory.
        api.bodies.reserve(&mut reservation, limits.max_body_bytes).await?;
    }
    // Shared, so that it lasts until both this request and the decoding thread are done.
    let reservation = Arc::new(Mutex::new(reservation));
    let (skips, decoder) = (decoder.params.skip_invalid, Arc::new(decoder));
    let (mut request, mut races) = (Append { body, may_expand, idempotency_key, variant }, 0);
    let appended = loop {
        let (decoder, held) = (Arc::clone(&decoder), Arc::clone(&reservation));
        let room = skips.then(|| api.service.partition_room(stream)).transpose()?;
        let decode = move |body: Bytes, partition_field: Option<&str>| {
            let mut decoded = decoder.decode(body, partition_field)?;
            if let Some(room) = room
                && let surplus @ [_, ..] = room.surplus(&decoded.events)?.as_slice()
            {
                decoded.skip_events(surplus, &room.refusal().to_string());
            }
            held.lock().shrink_to(decoded.events.heap_bytes());
            let skipped = render_skipped(&decoded)?;
            Ok::<_, Refusal>((decoded.events, skipped))
        };
        let again = (skips && races < RACES_FOR_ROOM).then(|| request.clone());
        match (api.service.append(stream, request, decode).await, again) {
            (Err(refusal), Some(again)) if refusal.is_for_limit() => {
                (request, races) = (again, races + 1)
            }
            (outcome, _) => break outcome?,
        }
    };

    let answer = Object::with_room(appended.skipped.len())
        .member("accepted", appended.accepted)?
        .member("first_offset", appended.first_offset)?
        .member("last_offset", appended.last_offset)?;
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
    security(("bearer" = ["ingest"]), ("access_token" = ["ingest"])),
    responses((status = 200, description = "Those declared `STRING`.", body = TextColumns)),
)]
async fn get_text_columns(
    stream: Permitted<need::Ingest>,
    _: Params<NoParams>,
    api: State,
) -> Result<Json<TextColumns>, Refusal> {
    Ok(Json(TextColumns { text_columns: api.service.text_columns(&stream.name)? }))
}

/// All of a request but its body, ready to move to the thread that decodes it.
struct Decoder {
    shape: Shape,
    params: AppendParams,
    headers: HeaderMap,
    limits: DecodeLimits,
    /// The time and the partition key of a CloudEvent in binary mode.
    cloud_event: Option<(Option<String>, Option<String>)>,
    text_columns: Vec<String>,
}

impl Decoder {
    fn new(
        shape: Shape,
        params: AppendParams,
        headers: HeaderMap,
        limits: DecodeLimits,
    ) -> Result<Self, Refusal> {
        let decoded =
            |name, value: Option<_>| value.map(|it| decode_attribute(name, it)).transpose();
        let cloud_event = match cloud_event_as_sent(&headers)? {
            Some((time, key)) => {
                Some((decoded("ce-time", time)?, decoded("ce-partitionkey", key)?))
            }
            None => None,
        };
        Ok(Self { shape, params, headers, limits, cloud_event, text_columns: Vec::new() })
    }

    fn decode(&self, body: Bytes, partition_field: Option<&str>) -> Result<Decoded, Refusal> {
        Ok(decode_request(body, &self.options(partition_field)?)?)
    }

    fn options<'a>(
        &'a self,
        partition_field: Option<&'a str>,
    ) -> Result<DecodeOptions<'a>, Refusal> {
        Ok(DecodeOptions {
            shape: self.shape,
            content_type: header(&self.headers, CONTENT_TYPE)?,
            content_encoding: header(&self.headers, CONTENT_ENCODING)?,
            cloud_event: self.cloud_event.as_ref().map(|(time, key)| CloudEventHeaders {
                time: time.as_deref(),
                partition_key: key.as_deref(),
            }),
            partition: self.params.partition.as_deref(),
            partition_field,
            skip_invalid: self.params.skip_invalid,
            nulls: self.params.null.as_deref(),
            decimal: self.params.decimal,
            text_columns: &self.text_columns,
            limits: self.limits,
            caller: Caller::Request,
        })
    }

    /// What besides the body decides the records. Its hash is stored, so its form must not change.
    fn variant(&self) -> Result<String, Refusal> {
        let AppendParams { partition, skip_invalid, null, decimal } = &self.params;
        let cloud_event = cloud_event_as_sent(&self.headers)?;
        let is_records = self.shape == Shape::Records;
        let variant = (is_records, partition, skip_invalid, null, cloud_event);
        let decimal = match decimal {
            None => "",
            Some(DecimalMark::Point) => ".",
            Some(DecimalMark::Comma) => ",",
        };
        Ok(serde_json::to_string(&variant)? + decimal)
    }
}

/// The headers `ce-time` and `ce-partitionkey`.
type Attributes<'a> = (Option<&'a str>, Option<&'a str>);

fn cloud_event_as_sent(headers: &HeaderMap) -> Result<Option<Attributes<'_>>, Refusal> {
    if !headers.contains_key("ce-specversion") {
        return Ok(None);
    }
    Ok(Some((header(headers, "ce-time")?, header(headers, "ce-partitionkey")?)))
}

fn header<N>(headers: &HeaderMap, name: N) -> Result<Option<&str>, Refusal>
where
    N: AsHeaderName + Clone + std::fmt::Display,
{
    headers.get(name.clone()).map(|value| value.to_str()).transpose().map_err(|_| {
        Refusal::bad_request("bad_header", format!("the header `{name}` must be visible ASCII"))
    })
}

/// The rest of the answer after `"skipped":`, which a retry must get too. Empty if there is none.
fn render_skipped(decoded: &Decoded) -> Result<String, Refusal> {
    if decoded.skipped.is_empty() {
        return Ok(String::new());
    }
    let lines = decoded.skipped.iter();
    let lines =
        lines.map(|line| SkippedLine { line: line.line as u64, detail: line.detail.clone() });
    let lines = serde_json::to_string(&lines.collect::<Vec<_>>())?;
    Ok(format!("{lines},\"skipped_count\":{}", decoded.skipped_count))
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
    security(("bearer" = ["heartbeat"]), ("access_token" = ["heartbeat"])),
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
