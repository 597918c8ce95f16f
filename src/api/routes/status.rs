//! `/v1/status`

use axum::Json;

use super::table::routes;
use super::{Routes, State, clock};
use crate::api::access::{Caller, Scope};
use crate::api::params::Params;
use crate::api::problem::Refusal;
use crate::wire::{Disk, Memory, ServerStatus};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_status))
}

/// See how the server stands
///
/// Whether its clock runs, how long its disk will last, what takes its memory, and which types of
/// sources and sinks it cannot run.
#[utoipa::path(
    get, path = "/v1/status", tag = "server", security(("bearer" = ["admin"])),
    responses((status = 200, description = "The clock, the disk and the memory.", body = ServerStatus)),
)]
async fn get_status(caller: Caller, _: Params, api: State) -> Result<Json<ServerStatus>, Refusal> {
    caller.require_everywhere(Scope::Admin)?;
    let used = api.service.disk_use().await?;
    let disk = Disk {
        free_bytes: used.free_bytes,
        stored_bytes: used.stored_bytes,
        state_bytes: used.state_bytes,
        growth_bytes_per_day: (used.growth_bytes_per_second * 86_400.0) as i64,
        seconds_left: used.seconds_left.map(|seconds| seconds as u64),
    };
    let (limit_bytes, used) = api.service.memory_use()?;
    let memory = Memory {
        limit_bytes,
        state_bytes: used.state,
        cache_bytes: used.cache,
        request_bytes: used.reserved,
    };
    let unavailable_connectors = api.connectors.unavailable_types();
    Ok(Json(ServerStatus { clock: clock::describe(&api), disk, memory, unavailable_connectors }))
}
