//! `/v1/streams/{stream}/erase` and `/v1/queries/{query}/erase`

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use utoipa::IntoParams;

use super::repair::{USUAL_WAIT, WatchParams};
use super::table::routes;
use super::{Routes, State, text};
use crate::api::access::{Permitted, need};
use crate::api::body::JsonBody;
use crate::api::params::{Pairs, Params, ReadParams};
use crate::api::problem::Refusal;
use crate::service::{self, ErasurePhase, ErasureReport};
use crate::wire::{EraseEvents, EraseRows, Erasure};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(erase_events, get_stream_erasure))
        .routes(routes!(erase_rows, get_query_erasure))
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct EraseParams {
    /// How long to wait for its end: by default 10 seconds, and at most 60.
    #[param(value_type = Option<String>, example = "0s")]
    wait: Option<Duration>,
    /// As in the body.
    #[param(required = false)]
    dry_run: bool,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct LossParams {
    /// As in the body.
    #[param(required = false)]
    accept_loss: bool,
}

impl ReadParams for EraseParams {
    fn read(pairs: &mut Pairs<'_>) -> Result<Self, Refusal> {
        Ok(Self { wait: WatchParams::read(pairs)?.wait, dry_run: pairs.flag("dry_run")? })
    }
}

impl ReadParams for (EraseParams, LossParams) {
    fn read(pairs: &mut Pairs<'_>) -> Result<Self, Refusal> {
        Ok((EraseParams::read(pairs)?, LossParams { accept_loss: pairs.flag("accept_loss")? }))
    }
}

/// Erase events
///
/// Removes the contents of the events that meet a condition from the stream's log, and from the
/// rejects of its queries. Their offsets keep their places. What queries have computed of them stays.
#[utoipa::path(
    post, path = "/v1/streams/{stream}/erase", tag = "streams", security(("bearer" = ["admin"])),
    params(EraseParams), request_body = EraseEvents,
    responses(
        (status = 200, description = "It has ended, or was a dry run.", body = Erasure),
        (status = 202, description = "It is on disk, and still running.", body = Erasure),
        (status = 404, description = "`stream_not_found`."),
        (status = 409, description = "`erasure_running`."),
        (status = 422, description = "`invalid_spec`: the condition has a fault; or `invalid_body`."),
    ),
)]
async fn erase_events(
    stream: Permitted<need::Admin>,
    Params(params): Params<EraseParams>,
    api: State,
    body: JsonBody,
) -> Result<(StatusCode, Json<Erasure>), Refusal> {
    let EraseEvents { condition, dry_run } = body.read()?;
    erase(&api, &stream.name, service::Erasure::Events(condition), params, dry_run).await
}

/// Erase a key's rows and state
///
/// Removes the contents of the key's results and rejects, and computes the query's state again without
/// the key's events. Each `seq` keeps its place.
#[utoipa::path(
    post, path = "/v1/queries/{query}/erase", tag = "queries", security(("bearer" = ["admin"])),
    params(EraseParams, LossParams), request_body = EraseRows,
    responses(
        (status = 200, description = "It has ended, or was a dry run.", body = Erasure),
        (status = 202, description = "It is on disk, and still running.", body = Erasure),
        (status = 404, description = "`query_not_found`."),
        (status = 409, description = "`erasure_running`, `would_lose_state` or `query_not_readable`."),
        (status = 422, description = "`invalid_spec`: the query cannot be erased by those columns; or `invalid_body`."),
    ),
)]
async fn erase_rows(
    query: Permitted<need::Admin>,
    Params((params, loss)): Params<(EraseParams, LossParams)>,
    api: State,
    body: JsonBody,
) -> Result<(StatusCode, Json<Erasure>), Refusal> {
    let EraseRows { key, condition, rebuild, accept_loss, dry_run } = body.read()?;
    let key = match (key, condition, rebuild == Some(true)) {
        (Some(key), None, false) => Some(serde_json::to_string(&key).unwrap_or_default()),
        (None, Some(condition), false) => Some(service::key_of_condition(&condition)?),
        (None, None, true) => None,
        _ => return Err(Refusal::invalid_field("key", "give one of `key`, `where` and `rebuild`")),
    };
    let accepts_loss = loss.accept_loss || accept_loss == Some(true);
    erase(&api, &query.name, service::Erasure::Rows { key, accepts_loss }, params, dry_run).await
}

/// Show a stream's latest erasure
#[utoipa::path(
    get, path = "/v1/streams/{stream}/erase", tag = "streams", security(("bearer" = ["admin"])),
    params(WatchParams),
    responses(
        (status = 200, description = "How far it has come, and what it waits for.", body = Erasure),
        (status = 404, description = "`stream_not_found`."),
    ),
)]
async fn get_stream_erasure(
    stream: Permitted<need::Admin>,
    Params(WatchParams { wait }): Params<WatchParams>,
    api: State,
) -> Result<Json<Erasure>, Refusal> {
    let report = api.service.latest_erasure(&stream.name, false, wait.unwrap_or_default()).await?;
    Ok(Json(describe(report)))
}

/// Show a query's latest erasure
#[utoipa::path(
    get, path = "/v1/queries/{query}/erase", tag = "queries", security(("bearer" = ["admin"])),
    params(WatchParams),
    responses(
        (status = 200, description = "How far it has come, and what it waits for.", body = Erasure),
        (status = 404, description = "`query_not_found`."),
    ),
)]
async fn get_query_erasure(
    query: Permitted<need::Admin>,
    Params(WatchParams { wait }): Params<WatchParams>,
    api: State,
) -> Result<Json<Erasure>, Refusal> {
    let report = api.service.latest_erasure(&query.name, true, wait.unwrap_or_default()).await?;
    Ok(Json(describe(report)))
}

async fn erase(
    api: &State,
    name: &str,
    erasure: service::Erasure,
    params: EraseParams,
    dry_run: Option<bool>,
) -> Result<(StatusCode, Json<Erasure>), Refusal> {
    let (dry_run, wait) =
        (params.dry_run || dry_run == Some(true), params.wait.unwrap_or(USUAL_WAIT));
    let erasure =
        Erasure { dry_run, ..describe(api.service.erase(name, erasure, (dry_run, wait)).await?) };
    Ok((if erasure.phase.is_some() { StatusCode::ACCEPTED } else { StatusCode::OK }, Json(erasure)))
}

fn describe(report: ErasureReport) -> Erasure {
    let ErasureReport { phase, begun, ended, progress, counts, waiting_for, error, remains } =
        report;
    let (state, phase) = match phase {
        None => ("none", None),
        Some(ErasurePhase::Preparing) => ("running", Some("preparing")),
        Some(ErasurePhase::Rewriting) => ("running", Some("rewriting")),
        Some(ErasurePhase::Purging) => ("running", Some("purging")),
        Some(ErasurePhase::Ended) if error.is_none() => ("finished", None),
        Some(ErasurePhase::Ended) => ("failed", None),
    };
    Erasure {
        state: state.to_owned(),
        dry_run: false,
        phase: text(phase),
        progress,
        begun: text(begun),
        ended: text(ended),
        events: counts.events,
        results: counts.results,
        rejects: counts.rejects,
        waiting_for,
        error,
        remains,
    }
}
