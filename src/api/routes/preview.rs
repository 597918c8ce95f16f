//! `/v1/preview`

use utoipa::IntoParams;

use super::queries::read_spec;
use super::table::routes;
use super::{DEFAULT_PAGE, Routes, State, read_limit};
use crate::api::access::{Caller, Scope};
use crate::api::body::JsonBody;
use crate::api::params::{Pairs, Params, ReadParams};
use crate::api::problem::Refusal;
use crate::api::render::Object;
use crate::wire::{Preview, QuerySpec};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(preview_query))
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct PreviewParams {
    /// The most rows to give, by default 1,000.
    #[param(minimum = 1)]
    limit: Option<usize>,
}

impl ReadParams for PreviewParams {
    fn read(pairs: &mut Pairs<'_>) -> Result<Self, Refusal> {
        Ok(Self { limit: read_limit(pairs)? })
    }
}

/// Try a query on the stored events
///
/// It runs once, with its watermark and from its `start`, and is then drained. Nothing is registered
/// or stored.
#[utoipa::path(
    post, path = "/v1/preview", tag = "queries", security(("bearer" = ["admin"])),
    params(PreviewParams),
    request_body(content = QuerySpec, example = json!({
        "from": "clicks", "watermark": {"delay": "10m"},
        "window": {"type": "tumbling", "size": "30m"}, "select": {"n": "count(*)"}
    })),
    responses(
        (status = 200, description = "What it would give.", body = Preview),
        (status = 404, description = "`stream_not_found`, or `query_not_found`."),
        (status = 422, description = "`invalid_spec`, with every fault; or `select_failed`."),
    ),
)]
async fn preview_query(
    caller: Caller,
    Params(PreviewParams { limit }): Params<PreviewParams>,
    api: State,
    body: JsonBody,
) -> Result<Object, Refusal> {
    // A spec can name any stream or query.
    caller.require_everywhere(Scope::Admin)?;
    let spec = read_spec(body, &api).await?;
    let preview = api.service.preview(spec, limit.unwrap_or(DEFAULT_PAGE)).await?;
    let mut object = Object::with_room(preview.rows.len())
        .raw("rows", &[&preview.rows])
        .member("truncated", preview.is_truncated)?
        .member("rejected", preview.rejected)?;
    if !preview.reject_causes.is_empty() {
        object = object.member("reject_causes", preview.reject_causes)?;
    }
    object.member("warnings", preview.warnings)
}
