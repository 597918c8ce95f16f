//! `/v1/apply` and `/v1/dump`. They reach every name, so they need `admin:*`.

use std::sync::Arc;

use axum::Json;
use axum::extract::Request;
use utoipa::IntoParams;

use super::table::routes;
use super::{Routes, State};
use crate::api::access::{Caller, Scope};
use crate::api::body::{BodyKind, JsonBody};
use crate::api::params::{Pairs, Params, ReadParams};
use crate::api::problem::Refusal;
use crate::service::{Apply, IfMatch};
use crate::wire::{Applied, Definitions, Dump};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(apply_definitions)).routes(routes!(dump_definitions))
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct ApplyParams {
    /// Checks the files, says what would change, and changes nothing.
    #[param(required = false)]
    dry_run: bool,
    /// Deletes what the files neither define nor use.
    #[param(required = false)]
    prune: bool,
    /// Lets `prune` delete streams that hold events.
    #[param(required = false)]
    delete_events: bool,
    /// Replaces a query even if the logs cannot rebuild what it holds.
    #[param(required = false)]
    accept_loss: bool,
    /// Has every query take up its streams' present settings and its functions' present code.
    #[param(required = false)]
    refresh: bool,
    /// `true` has each query that is replaced compute all results again, and `false` refuses one that would.
    #[param(required = false, nullable = false)]
    reset: Option<bool>,
}

impl ReadParams for ApplyParams {
    fn read(pairs: &mut Pairs<'_>) -> Result<Self, Refusal> {
        Ok(Self {
            dry_run: pairs.flag("dry_run")?,
            prune: pairs.flag("prune")?,
            delete_events: pairs.flag("delete_events")?,
            accept_loss: pairs.flag("accept_loss")?,
            refresh: pairs.flag("refresh")?,
            reset: pairs.switch("reset")?,
        })
    }
}

/// Make the server match a folder of definitions
///
/// All files are checked first. Then what differs is changed, in order of dependency. If a change
/// fails, those before it stay done, and the problem's `detail` lists them.
#[utoipa::path(
    post, path = "/v1/apply", tag = "definitions", security(("bearer" = ["admin"])),
    params(
        ApplyParams,
        ("If-Match" = Option<String>, Header, nullable = false, description = "Refuses unless the server's definitions have this `etag`, which a dry run gives."),
    ),
    request_body = Definitions,
    responses(
        (status = 200, description = "The server matches the files, or they passed a dry run.", body = Applied),
        (status = 409, description = "`would_delete_events`, `would_lose_state`, or what refused a change midway."),
        (status = 412, description = "`precondition_failed`: the definitions have changed since that `etag`, or meanwhile."),
        (status = 422, description = "`invalid_spec`, where each fault's `path` is its file; `invalid_body`; or `limit_exceeded`."),
    ),
)]
async fn apply_definitions(
    caller: Caller,
    Params(params): Params<ApplyParams>,
    if_match: IfMatch,
    api: State,
    request: Request,
) -> Result<Json<Applied>, Refusal> {
    caller.require_everywhere(Scope::Admin)?;
    let definitions = JsonBody::receive(request, &api, BodyKind::Folder).await?.read()?;
    let ApplyParams { dry_run, prune, delete_events, accept_loss, refresh, reset } = params;
    let options = Apply {
        dry_run,
        prune,
        delete_events,
        accept_loss,
        refresh,
        reset,
        if_match,
        max_file_bytes: api.limits.max_spec_bytes,
        max_depth: api.limits.max_expression_depth,
    };
    Ok(Json(api.service.apply(definitions, options, Arc::new(api.connectors.clone())).await?))
}

/// Read all definitions as files
///
/// Applying them changes nothing here, and makes the same definitions on an empty server. Each
/// secret is a variable.
#[utoipa::path(
    get, path = "/v1/dump", tag = "definitions", security(("bearer" = ["admin"])),
    responses((status = 200, description = "The files.", body = Dump)),
)]
async fn dump_definitions(caller: Caller, _: Params, api: State) -> Result<Json<Dump>, Refusal> {
    caller.require_everywhere(Scope::Admin)?;
    Ok(Json(api.service.dump().await?))
}
