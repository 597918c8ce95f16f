//! `/v1/clock`

use axum::Json;

use super::table::routes;
use super::{Routes, State, read_time};
use crate::api::Api;
use crate::api::access::{Caller, Scope};
use crate::api::body::JsonBody;
use crate::api::params::Params;
use crate::api::problem::Refusal;
use crate::service::{ClockKind, ClockState, ClockStatus};
use crate::wire::{Clock, ClockProblem, SetClock};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_clock, set_clock))
}

/// Read the clock
#[utoipa::path(
    get, path = "/v1/clock", tag = "server", security(("bearer" = ["admin"])),
    responses((status = 200, description = "The server's time.", body = Clock)),
)]
async fn get_clock(caller: Caller, _: Params, api: State) -> Result<Json<Clock>, Refusal> {
    caller.require_everywhere(Scope::Admin)?;
    Ok(Json(describe(&api)))
}

/// Move the manual clock
///
/// On a server started with `--clock manual`, time passes only by this call, so that a test of
/// timers need not wait. The clock goes forward only, and keeps its time across a restart.
#[utoipa::path(
    post, path = "/v1/clock", tag = "server", security(("bearer" = ["admin"])),
    request_body = SetClock,
    responses(
        (status = 200, description = "The new time is on disk.", body = Clock),
        (status = 409, description = "`clock_not_manual`, or `clock_backwards`."),
    ),
)]
async fn set_clock(
    caller: Caller,
    _: Params,
    api: State,
    body: JsonBody,
) -> Result<Json<Clock>, Refusal> {
    caller.require_everywhere(Scope::Admin)?;
    let now = read_time("now", &body.read::<SetClock>()?.now)?;
    let now = api.service.set_clock(now).await?.to_string();
    Ok(Json(Clock { now, ..describe(&api) }))
}

pub(super) fn describe(api: &Api) -> Clock {
    let ClockStatus { now, machine, state } = api.service.clock();
    let kind = match api.clock {
        ClockKind::System => "system",
        ClockKind::Manual => "manual",
    };
    let state = match state {
        ClockState::Running => None,
        ClockState::StandingStill => Some("standing_still"),
        ClockState::Doubting => Some("doubting_leap"),
    };
    let problem = state.zip(machine).map(|(state, machine)| ClockProblem {
        state: state.to_owned(),
        machine_now: machine.to_string(),
    });
    Clock { now: now.to_string(), kind: kind.to_owned(), problem }
}
