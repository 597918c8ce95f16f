//! `/v1/sources`: what feeds streams from outside.

use axum::Json;
use axum::http::StatusCode;
use utoipa::IntoParams;

use super::table::routes;
use super::{DEFAULT_PAGE, Routes, State, read_limit};
use crate::api::access::{Caller, Permitted, Scope, need};
use crate::api::body::JsonBody;
use crate::api::params::{Pairs, Params, ReadParams};
use crate::api::problem::Refusal;
use crate::plan::read_settings;
use crate::service::{Change, Role};
use crate::wire::{
    Source, SourceList, SourceReject, SourceRejectPage, SourceSettings, SourceStart,
};

const MOST_KEPT: usize = 16;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_sources))
        .routes(routes!(put_source, get_source, delete_source))
        .routes(routes!(pause_source))
        .routes(routes!(resume_source))
        .routes(routes!(get_source_rejects))
}

/// List sources
///
/// Only those that the token may inspect are shown.
#[utoipa::path(
    get, path = "/v1/sources", tag = "connectors", security(("bearer" = ["inspect"])),
    responses((status = 200, description = "The sources.", body = SourceList)),
)]
async fn list_sources(caller: Caller, _: Params, api: State) -> Result<Json<SourceList>, Refusal> {
    caller.require_somewhere(Scope::Inspect)?;
    let mut sources = api.connectors.sources();
    sources.retain(|source| caller.may(Scope::Inspect, &source.name));
    Ok(Json(SourceList { sources }))
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
pub struct KeepParams {
    /// The secrets that stay as they are, with commas between: `url,secret`. The body leaves them
    /// out. `authorization` and `security.password` can be kept only for the same destination.
    #[param(value_type = Option<String>)]
    pub keep: Vec<String>,
}

impl ReadParams for KeepParams {
    fn read(pairs: &mut Pairs<'_>) -> Result<Self, Refusal> {
        let mut keep = pairs.list("keep", MOST_KEPT)?;
        keep.retain(|path| !path.is_empty());
        Ok(Self { keep })
    }
}

/// Create or reconfigure a source
///
/// The body replaces all settings but the secrets named in `keep`, and the source keeps its
/// position. It needs `admin` on every name, since a source reaches outside the server.
#[utoipa::path(
    put, path = "/v1/sources/{source}", tag = "connectors", security(("bearer" = ["admin"])),
    params(KeepParams), request_body = SourceSettings,
    responses(
        (status = 200, description = "It existed, and has these settings now.", body = Source),
        (status = 201, description = "It was created.", body = Source),
        (status = 404, description = "`source_not_found`: there is none whose secrets could be kept."),
        (status = 409, description = "`source_exists`: its position depends on a setting that differs."),
        (status = 422, description = "`invalid_spec`, with every fault; or `limit_exceeded`."),
    ),
)]
async fn put_source(
    source: Permitted<need::Admin>,
    Params(KeepParams { keep }): Params<KeepParams>,
    api: State,
    body: JsonBody,
) -> Result<(StatusCode, Json<Source>), Refusal> {
    source.caller.require_everywhere(Scope::Admin)?;
    let settings = api.connectors.keep_secrets((Role::Source, &source.name), &keep, body.0)?;
    let (change, link) = api.connectors.put_source(source.name, read_settings(&settings)?).await?;
    let code = if change == Change::Created { StatusCode::CREATED } else { StatusCode::OK };
    Ok((code, Json(api.connectors.source(&link))))
}

/// Show a source
#[utoipa::path(
    get, path = "/v1/sources/{source}", tag = "connectors", security(("bearer" = ["inspect"])),
    responses(
        (status = 200, description = "The source.", body = Source),
        (status = 404, description = "`source_not_found`."),
    ),
)]
async fn get_source(
    source: Permitted<need::Inspect>,
    _: Params,
    api: State,
) -> Result<Json<Source>, Refusal> {
    Ok(Json(api.connectors.source(&api.service.connector(Role::Source, &source.name)?)))
}

/// Delete a source
///
/// Its events stay in the stream. Its position and its rejects go.
#[utoipa::path(
    delete, path = "/v1/sources/{source}", tag = "connectors", security(("bearer" = ["admin"])),
    responses(
        (status = 204, description = "It is gone."),
        (status = 404, description = "`source_not_found`."),
    ),
)]
async fn delete_source(
    source: Permitted<need::Admin>,
    _: Params,
    api: State,
) -> Result<StatusCode, Refusal> {
    api.service.delete_connector(Role::Source, &source.name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Pause a source
///
/// It stores nothing after the answer.
#[utoipa::path(
    post, path = "/v1/sources/{source}/pause", tag = "connectors", security(("bearer" = ["admin"])),
    responses(
        (status = 200, description = "The source.", body = Source),
        (status = 404, description = "`source_not_found`."),
    ),
)]
async fn pause_source(
    source: Permitted<need::Admin>,
    _: Params,
    api: State,
) -> Result<Json<Source>, Refusal> {
    let link = api.service.pause_connector(Role::Source, &source.name).await?;
    Ok(Json(api.connectors.source(&link)))
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct ResumeParams {
    /// For a Kafka source that is paused or has failed: it accepts the topic as it is now, and reads
    /// it from its `earliest` or `latest` offsets, or from those that it has `stored`.
    #[param(value_type = Option<String>, pattern = "^(earliest|latest|stored)$")]
    start: Option<SourceStart>,
}

impl ReadParams for ResumeParams {
    fn read(pairs: &mut Pairs<'_>) -> Result<Self, Refusal> {
        Ok(Self { start: pairs.choice("start", &SourceStart::ALL.map(|it| (it.as_str(), it)))? })
    }
}

/// Resume a source
///
/// One that is paused or has failed goes on from its position. One that is retrying tries at once.
#[utoipa::path(
    post, path = "/v1/sources/{source}/resume", tag = "connectors", security(("bearer" = ["admin"])),
    params(ResumeParams),
    responses(
        (status = 200, description = "The source.", body = Source),
        (status = 404, description = "`source_not_found`."),
        (status = 422, description = "`invalid_spec`: `start` is not for this source, or not now."),
    ),
)]
async fn resume_source(
    source: Permitted<need::Admin>,
    Params(params): Params<ResumeParams>,
    api: State,
) -> Result<Json<Source>, Refusal> {
    let link = api.connectors.resume_source(&source.name, params.start).await?;
    Ok(Json(api.connectors.source(&link)))
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct RejectsParams {
    /// Gives those with a higher `seq`. By default, all that are kept.
    after: Option<u64>,
    /// The most rejects to give, by default 1,000.
    #[param(minimum = 1)]
    limit: Option<usize>,
}

impl ReadParams for RejectsParams {
    fn read(pairs: &mut Pairs<'_>) -> Result<Self, Refusal> {
        Ok(Self { after: pairs.number("after", 0..=u64::MAX)?, limit: read_limit(pairs)? })
    }
}

/// Read what a source set aside
#[utoipa::path(
    get, path = "/v1/sources/{source}/rejects", tag = "connectors",
    security(("bearer" = ["inspect"])), params(RejectsParams),
    responses(
        (status = 200, description = "Rejects in order of `seq`.", body = SourceRejectPage),
        (status = 404, description = "`source_not_found`."),
    ),
)]
async fn get_source_rejects(
    source: Permitted<need::Inspect>,
    Params(params): Params<RejectsParams>,
    api: State,
) -> Result<Json<SourceRejectPage>, Refusal> {
    let link = api.service.connector(Role::Source, &source.name)?;
    let after = params.after.unwrap_or(0);
    let kept = link.rejects(after, params.limit.unwrap_or(DEFAULT_PAGE));
    let next = kept.last().map_or(after, |(seq, _)| *seq);
    let rejects = kept.into_iter().map(|(seq, reject)| SourceReject {
        seq,
        time: reject.time.to_string(),
        place: reject.place,
        detail: reject.detail,
        record: reject.record,
    });
    Ok(Json(SourceRejectPage { rejects: rejects.collect(), next }))
}
