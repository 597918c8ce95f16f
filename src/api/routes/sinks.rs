//! `/v1/sinks`: what delivers results and records to the outside.

use axum::Json;
use axum::http::StatusCode;
use utoipa::IntoParams;

use super::sources::KeepParams;
use super::table::routes;
use super::{Routes, State};
use crate::api::access::{Caller, Permitted, Scope, need};
use crate::api::body::JsonBody;
use crate::api::params::{Pairs, Params, ReadParams};
use crate::api::problem::Refusal;
use crate::plan::{Fault, Faults, read_settings};
use crate::service::{Change, Role};
use crate::wire::{Sink, SinkList, SinkSettings};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_sinks))
        .routes(routes!(put_sink, get_sink, delete_sink))
        .routes(routes!(pause_sink))
        .routes(routes!(resume_sink))
}

/// List sinks
///
/// Only those that the token may inspect are shown.
#[utoipa::path(
    get, path = "/v1/sinks", tag = "connectors", security(("bearer" = ["inspect"])),
    responses((status = 200, description = "The sinks.", body = SinkList)),
)]
async fn list_sinks(caller: Caller, _: Params, api: State) -> Result<Json<SinkList>, Refusal> {
    caller.require_somewhere(Scope::Inspect)?;
    let mut sinks = api.connectors.sinks();
    sinks.retain(|sink| caller.may(Scope::Inspect, &sink.name));
    Ok(Json(SinkList { sinks }))
}

/// Create or reconfigure a sink
///
/// The body replaces all settings but the secrets named in `keep`, and the sink keeps its cursor.
/// It needs `admin` on every name, since a sink reaches outside the server.
#[utoipa::path(
    put, path = "/v1/sinks/{sink}", tag = "connectors", security(("bearer" = ["admin"])),
    params(KeepParams), request_body = SinkSettings,
    responses(
        (status = 200, description = "It existed, and has these settings now.", body = Sink),
        (status = 201, description = "It was created.", body = Sink),
        (status = 404, description = "`sink_not_found`: there is none whose secrets could be kept."),
        (status = 409, description = "`sink_exists`: its cursor depends on a setting that differs; or `query_behind`."),
        (status = 422, description = "`invalid_spec`, with every fault; or `limit_exceeded`."),
    ),
)]
async fn put_sink(
    sink: Permitted<need::Admin>,
    Params(KeepParams { keep }): Params<KeepParams>,
    api: State,
    body: JsonBody,
) -> Result<(StatusCode, Json<Sink>), Refusal> {
    sink.caller.require_everywhere(Scope::Admin)?;
    let settings = api.connectors.keep_secrets((Role::Sink, &sink.name), &keep, body.0)?;
    let (change, link) = api.connectors.put_sink(sink.name, read_settings(&settings)?).await?;
    let code = if change == Change::Created { StatusCode::CREATED } else { StatusCode::OK };
    Ok((code, Json(api.connectors.sink(&link))))
}

/// Show a sink
#[utoipa::path(
    get, path = "/v1/sinks/{sink}", tag = "connectors", security(("bearer" = ["inspect"])),
    responses(
        (status = 200, description = "The sink.", body = Sink),
        (status = 404, description = "`sink_not_found`."),
    ),
)]
async fn get_sink(
    sink: Permitted<need::Inspect>,
    _: Params,
    api: State,
) -> Result<Json<Sink>, Refusal> {
    let link = api.service.connector(Role::Sink, &sink.name)?;
    api.service.await_results(&link).await;
    Ok(Json(api.connectors.sink(&link)))
}

/// Delete a sink
///
/// What it has not delivered is no longer kept for it.
#[utoipa::path(
    delete, path = "/v1/sinks/{sink}", tag = "connectors", security(("bearer" = ["admin"])),
    responses(
        (status = 204, description = "It is gone."),
        (status = 404, description = "`sink_not_found`."),
    ),
)]
async fn delete_sink(
    sink: Permitted<need::Admin>,
    _: Params,
    api: State,
) -> Result<StatusCode, Refusal> {
    api.service.delete_connector(Role::Sink, &sink.name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Pause a sink
///
/// A batch that is on its way may still arrive. Retention keeps all that follows it.
#[utoipa::path(
    post, path = "/v1/sinks/{sink}/pause", tag = "connectors", security(("bearer" = ["admin"])),
    responses(
        (status = 200, description = "The sink.", body = Sink),
        (status = 404, description = "`sink_not_found`."),
    ),
)]
async fn pause_sink(
    sink: Permitted<need::Admin>,
    _: Params,
    api: State,
) -> Result<Json<Sink>, Refusal> {
    Ok(Json(api.connectors.sink(&api.service.pause_connector(Role::Sink, &sink.name).await?)))
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct ResumeParams {
    /// With `latest` it skips all that is there now, such as what a replaced query gave again.
    #[param(value_type = Option<String>, pattern = "^latest$")]
    start: Option<()>,
    /// Gives up the one result or record at which it has failed. This is its `seq` or offset.
    skip: Option<u64>,
}

impl ReadParams for ResumeParams {
    fn read(pairs: &mut Pairs<'_>) -> Result<Self, Refusal> {
        let start = pairs.choice("start", &[("latest", ())])?;
        Ok(Self { start, skip: pairs.number("skip", 0..=u64::MAX)? })
    }
}

/// Resume a sink
///
/// One that is paused or has failed goes on from its cursor. One that is retrying tries at once.
#[utoipa::path(
    post, path = "/v1/sinks/{sink}/resume", tag = "connectors", security(("bearer" = ["admin"])),
    params(ResumeParams),
    responses(
        (status = 200, description = "The sink.", body = Sink),
        (status = 404, description = "`sink_not_found`."),
        (status = 409, description = "`query_behind`: what is to be skipped is not all there yet."),
        (status = 422, description = "`invalid_spec`: it has not failed at `skip`, or `start` is given too."),
    ),
)]
async fn resume_sink(
    sink: Permitted<need::Admin>,
    Params(params): Params<ResumeParams>,
    api: State,
) -> Result<Json<Sink>, Refusal> {
    let link = match (params.start, params.skip) {
        (start, None) => {
            api.service.resume_connector(Role::Sink, &sink.name, start.is_some()).await
        }
        (None, Some(number)) => api.service.skip_item(&sink.name, number).await,
        _ => Err(Faults::from(Fault::new("skip", "cannot be given together with `start`")).into()),
    }?;
    Ok(Json(api.connectors.sink(&link)))
}
