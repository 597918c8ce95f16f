//! `/v1/queries/{query}/repair`

use std::time::Duration;

use axum::Json;
use axum::http::StatusCode;
use utoipa::IntoParams;

use super::table::routes;
use super::{Routes, State, read_time, text};
use crate::api::access::{Permitted, need};
use crate::api::body::JsonBody;
use crate::api::params::{Pairs, Params, ReadParams};
use crate::api::problem::Refusal;
use crate::engine::{RepairState, Span};
use crate::service::RepairReport;
use crate::time::{self, Timestamp};
use crate::wire::{Repair, RepairRequest, TimeRange};

pub(super) const USUAL_WAIT: Duration = Duration::from_secs(10);
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub fn routes() -> Routes {
    Routes::new().routes(routes!(repair_query, get_repair, cancel_repair))
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct RepairParams {
    /// How long to wait for its end: by default 10 seconds, and at most 60.
    #[param(value_type = Option<String>, example = "0s")]
    wait: Option<Duration>,
    /// As in the body.
    #[param(required = false)]
    dry_run: bool,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct WatchParams {
    /// How long to wait for the end of one that is running: by default not at all, and at most 60 seconds.
    #[param(value_type = Option<String>, example = "10s")]
    pub wait: Option<Duration>,
}

impl ReadParams for RepairParams {
    fn read(pairs: &mut Pairs<'_>) -> Result<Self, Refusal> {
        Ok(Self { wait: WatchParams::read(pairs)?.wait, dry_run: pairs.flag("dry_run")? })
    }
}

impl ReadParams for WatchParams {
    fn read(pairs: &mut Pairs<'_>) -> Result<Self, Refusal> {
        let wait = pairs.parsed("wait", |text| text.parse::<time::Duration>())?;
        let millis = wait.map(|wait| wait.millis().max(0).unsigned_abs());
        Ok(Self { wait: millis.map(|millis| Duration::from_millis(millis).min(LONGEST_WAIT)) })
    }
}

/// Repair a query
///
/// Computes closed windows again from the log with no event late, and gives what differs as results
/// of kind `correction` and `retract`. The query goes on meanwhile.
#[utoipa::path(
    post, path = "/v1/queries/{query}/repair", tag = "queries", security(("bearer" = ["admin"])),
    params(RepairParams), request_body = RepairRequest,
    responses(
        (status = 200, description = "It has ended, or was a dry run.", body = Repair),
        (status = 202, description = "It is on disk, and still running.", body = Repair),
        (status = 404, description = "`query_not_found`."),
        (status = 409, description = "`repair_running`, `repair_input_removed` by retention, `query_paused`, `query_finished` or `query_not_readable`."),
        (status = 422, description = "`not_repairable`: its results rest on more than its events; `repair_failed`; or `invalid_body`."),
    ),
)]
async fn repair_query(
    query: Permitted<need::Admin>,
    Params(RepairParams { wait, dry_run }): Params<RepairParams>,
    api: State,
    body: JsonBody,
) -> Result<(StatusCode, Json<Repair>), Refusal> {
    let request: RepairRequest = body.read()?;
    let (span, dry_run) = (read_span(&request)?, dry_run || request.dry_run == Some(true));
    let report = match dry_run {
        true => api.service.rehearse_repair(&query.name, span).await?,
        false => api.service.repair(&query.name, span, wait.unwrap_or(USUAL_WAIT)).await?,
    };
    let repair = Repair { dry_run, ..describe(report) };
    Ok((
        if repair.state == "running" { StatusCode::ACCEPTED } else { StatusCode::OK },
        Json(repair),
    ))
}

/// Show a query's latest repair
#[utoipa::path(
    get, path = "/v1/queries/{query}/repair", tag = "queries", security(("bearer" = ["read"])),
    params(WatchParams),
    responses(
        (status = 200, description = "How far it has come, and what is left to repair.", body = Repair),
        (status = 404, description = "`query_not_found`."),
    ),
)]
async fn get_repair(
    query: Permitted<need::Read>,
    Params(WatchParams { wait }): Params<WatchParams>,
    api: State,
) -> Result<Json<Repair>, Refusal> {
    Ok(Json(describe(api.service.latest_repair(&query.name, wait.unwrap_or_default()).await?)))
}

/// Cancel a repair
///
/// A repair gives all its rows at its end, so one that is cancelled has changed nothing.
#[utoipa::path(
    delete, path = "/v1/queries/{query}/repair", tag = "queries", security(("bearer" = ["admin"])),
    responses(
        (status = 200, description = "`state` says whether it was in time.", body = Repair),
        (status = 404, description = "`query_not_found`."),
    ),
)]
async fn cancel_repair(
    query: Permitted<need::Admin>,
    _: Params,
    api: State,
) -> Result<Json<Repair>, Refusal> {
    Ok(Json(describe(api.service.cancel_repair(&query.name).await?)))
}

fn read_span(RepairRequest { from, to, .. }: &RepairRequest) -> Result<Option<Span>, Refusal> {
    let from = from.as_ref().map(|text| read_time("from", text)).transpose()?;
    let to = to.as_ref().map(|text| read_time("to", text)).transpose()?;
    if from.is_none() && to.is_none() {
        return Ok(None);
    }
    let onwards = Span { first: from.unwrap_or(Span::ALL.first), ..Span::ALL };
    let span = to.map_or(Some(onwards), |to| onwards.before(to));
    span.ok_or_else(|| Refusal::invalid_field("to", "must be later than `from`")).map(Some)
}

fn range(span: Span) -> TimeRange {
    let shown = |time: Timestamp| text(Timestamp::checked(time.millis()));
    TimeRange { from: shown(span.first), to: shown(span.last + time::Duration::MILLISECOND) }
}

fn describe(
    RepairReport { repair, error, lost_events, waiting, warnings }: RepairReport,
) -> Repair {
    let TimeRange { from, to } = repair.and_then(|it| it.span).map(range).unwrap_or_default();
    let counts = repair.map(|it| it.counts).unwrap_or_default();
    let state = match repair.map(|it| it.state) {
        None => "none",
        Some(RepairState::Running) => "running",
        Some(RepairState::Finished) => "finished",
        Some(RepairState::Cancelled) if error.is_none() => "cancelled",
        Some(RepairState::Cancelled | RepairState::Hindered(_)) => "failed",
    };
    Repair {
        state: state.to_owned(),
        dry_run: false,
        inherited: repair.is_some_and(|it| it.is_inherited),
        from,
        to,
        begun: text(repair.map(|it| it.begun.time)),
        ended: text(repair.and_then(|it| it.ended)),
        progress: repair.map_or(0.0, |it| it.progress),
        events_read: counts.events_read,
        events_repaired: counts.events_repaired,
        corrections: counts.corrections,
        retractions: counts.retractions,
        lost_events,
        unrepaired: waiting.map(range),
        error,
        warnings,
    }
}
