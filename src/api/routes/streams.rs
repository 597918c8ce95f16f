//! `/v1/streams`: settings, and reading the log back.

use axum::Json;
use axum::http::StatusCode;
use utoipa::IntoParams;

use super::table::routes;
use super::{DEFAULT_PAGE, Routes, State, read_limit};
use crate::api::access::{Caller, Permitted, Scope, need};
use crate::api::body::JsonBody;
use crate::api::params::{Pairs, Params, ReadParams};
use crate::api::problem::Refusal;
use crate::api::render::Object;
use crate::plan::read_stream_settings;
use crate::service::{Change, StreamStatus};
use crate::wire::{RecordPage, Stream, StreamList, StreamSettings};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_streams))
        .routes(routes!(put_stream, patch_stream, get_stream, delete_stream))
        .routes(routes!(get_records))
}

/// List streams
///
/// Only those that the token may inspect are shown.
#[utoipa::path(
    get, path = "/v1/streams", tag = "streams", security(("bearer" = ["inspect"])),
    responses((status = 200, description = "The streams.", body = StreamList)),
)]
async fn list_streams(caller: Caller, _: Params, api: State) -> Result<Json<StreamList>, Refusal> {
    caller.require_somewhere(Scope::Inspect)?;
    let streams = api.service.streams().into_iter();
    let visible = streams.filter(|stream| caller.may(Scope::Inspect, &stream.name));
    Ok(Json(StreamList { streams: visible.map(describe).collect() }))
}

/// Create or reconfigure a stream
///
/// The body replaces all settings. Queries keep the settings that they copied when registered.
#[utoipa::path(
    put, path = "/v1/streams/{stream}", tag = "streams", security(("bearer" = ["admin"])),
    request_body(content = StreamSettings, example = json!({"partitions": ["eu", "us"]})),
    responses(
        (status = 200, description = "It existed, and has these settings now.", body = Stream),
        (status = 201, description = "It was created.", body = Stream),
        (status = 422, description = "`invalid_spec`, with every fault; or `limit_exceeded`."),
    ),
)]
async fn put_stream(
    stream: Permitted<need::Admin>,
    _: Params,
    api: State,
    body: JsonBody,
) -> Result<(StatusCode, Json<Stream>), Refusal> {
    let settings = read_stream_settings(&body.0)?;
    let (change, status) = api.service.put_stream(&stream.name, settings).await?;
    let code = if change == Change::Created { StatusCode::CREATED } else { StatusCode::OK };
    Ok((code, Json(describe(status))))
}

/// Change some of a stream's settings
///
/// The body is a JSON merge patch (RFC 7396): objects are merged, a list is replaced whole, and
/// `null` removes a setting. Queries keep the settings that they copied when registered.
#[utoipa::path(
    patch, path = "/v1/streams/{stream}", tag = "streams", security(("bearer" = ["admin"])),
    request_body(content = StreamSettings, example = json!({"retention": {"max_age": "30d"}})),
    responses(
        (status = 200, description = "The stream, as it is now.", body = Stream),
        (status = 404, description = "`stream_not_found`."),
        (status = 422, description = "`invalid_spec`, with every fault; or `limit_exceeded`."),
    ),
)]
async fn patch_stream(
    stream: Permitted<need::Admin>,
    _: Params,
    api: State,
    body: JsonBody,
) -> Result<Json<Stream>, Refusal> {
    Ok(Json(describe(api.service.patch_stream(&stream.name, body.0).await?)))
}

/// Show a stream
#[utoipa::path(
    get, path = "/v1/streams/{stream}", tag = "streams", security(("bearer" = ["inspect"])),
    responses(
        (status = 200, description = "The stream.", body = Stream),
        (status = 404, description = "`stream_not_found`."),
    ),
)]
async fn get_stream(
    stream: Permitted<need::Inspect>,
    _: Params,
    api: State,
) -> Result<Json<Stream>, Refusal> {
    api.service.await_writers(&stream.name).await;
    Ok(Json(describe(api.service.stream(&stream.name)?)))
}

/// Delete a stream and its records
#[utoipa::path(
    delete, path = "/v1/streams/{stream}", tag = "streams", security(("bearer" = ["admin"])),
    responses(
        (status = 204, description = "It is gone."),
        (status = 404, description = "`stream_not_found`."),
        (status = 409, description = "`stream_in_use`: a query, a source or a sink uses it."),
    ),
)]
async fn delete_stream(
    stream: Permitted<need::Admin>,
    _: Params,
    api: State,
) -> Result<StatusCode, Refusal> {
    api.service.delete_stream(&stream.name).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct RecordsParams {
    /// The first offset to give. By default, the oldest that is held.
    from: Option<u64>,
    /// The most records to give, by default 1,000. Large records make a page shorter.
    #[param(minimum = 1)]
    limit: Option<usize>,
}

impl ReadParams for RecordsParams {
    fn read(pairs: &mut Pairs<'_>) -> Result<Self, Refusal> {
        Ok(Self { from: pairs.number("from", 0..=u64::MAX)?, limit: read_limit(pairs)? })
    }
}

/// Read a stream's records
#[utoipa::path(
    get, path = "/v1/streams/{stream}/records", tag = "streams",
    security(("bearer" = ["inspect"])), params(RecordsParams),
    responses(
        (status = 200, description = "Records in order of offset.", body = RecordPage),
        (status = 404, description = "`stream_not_found`."),
    ),
)]
async fn get_records(
    stream: Permitted<need::Inspect>,
    Params(params): Params<RecordsParams>,
    api: State,
) -> Result<Object, Refusal> {
    let limit = params.limit.unwrap_or(DEFAULT_PAGE);
    let page = api.service.records(&stream.name, params.from, limit).await?;
    Object::with_room(page.records.len()).raw("records", &[&page.records]).member("next", page.next)
}

fn describe(status: StreamStatus) -> Stream {
    Stream {
        name: status.name,
        settings: status.settings,
        created: status.created.to_string(),
        first_offset: status.first_offset,
        next_offset: status.next_offset,
        stored_bytes: status.stored_bytes,
        partition_count: status.partition_count as u64,
        readers: status.readers,
        retention_held_by: status.retention_held_by,
        error: status.error,
    }
}
