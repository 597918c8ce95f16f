//! `/v1/queries`: registering queries and steering them.

use axum::Json;
use axum::http::StatusCode;
use axum::http::header::ETAG;
use axum::response::{AppendHeaders, IntoResponse, Response};
use utoipa::IntoParams;

use super::table::routes;
use super::{Routes, State};
use crate::api::access::{Caller, Permitted, Scope, need};
use crate::api::body::JsonBody;
use crate::api::params::{Pairs, Params, ReadParams};
use crate::api::problem::Refusal;
use crate::plan::{check_spec_depth, read_query_spec};
use crate::service::{Change, IfMatch, PutQuery, QueryStatus, Service};
use crate::wire::{Counts, Query, QueryList, QuerySpec};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_queries))
        .routes(routes!(put_query, get_query, delete_query))
        .routes(routes!(pause_query))
        .routes(routes!(resume_query))
        .routes(routes!(drain_query))
}

/// List queries
///
/// Only those that the token may read are shown.
#[utoipa::path(
    get, path = "/v1/queries", tag = "queries", security(("bearer" = ["read"])),
    responses((status = 200, description = "The queries.", body = QueryList)),
)]
async fn list_queries(caller: Caller, _: Params, api: State) -> Result<Json<QueryList>, Refusal> {
    caller.require_somewhere(Scope::Read)?;
    let queries = api.service.queries().await.into_iter();
    let visible = queries.filter(|query| caller.may(Scope::Read, &query.name));
    Ok(Json(QueryList { queries: visible.map(describe).collect() }))
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct PutParams {
    /// Lets a spec with another plan take the place of the registered one. It keeps the state that still fits.
    #[param(required = false)]
    replace: bool,
    /// Checks the spec, says what a replacement would keep, and changes nothing.
    #[param(required = false)]
    dry_run: bool,
    /// With `replace`: goes on even if the logs cannot rebuild what the query holds.
    #[param(required = false)]
    accept_loss: bool,
    /// With `replace`: `true` computes all results again after a `reset`, even for the same spec, and `false` refuses to.
    #[param(required = false, nullable = false)]
    reset: Option<bool>,
}

impl ReadParams for PutParams {
    fn read(pairs: &mut Pairs<'_>) -> Result<Self, Refusal> {
        Ok(Self {
            replace: pairs.flag("replace")?,
            dry_run: pairs.flag("dry_run")?,
            accept_loss: pairs.flag("accept_loss")?,
            reset: pairs.switch("reset")?,
        })
    }
}

/// Register a query
///
/// A stream that does not exist yet is created, and `warnings` says so. The token must also be able
/// to inspect each stream, and to read each query, that the spec reads.
#[utoipa::path(
    put, path = "/v1/queries/{query}", tag = "queries", security(("bearer" = ["admin"])),
    params(PutParams, ("If-Match" = Option<String>, Header, nullable = false, description = "Refuses unless the query has this `ETag`, or with `*` exists.")),
    request_body(content = QuerySpec, example = json!({
        "from": "clicks", "time": {"field": "ts"}, "watermark": {"delay": "10m"},
        "window": {"type": "tumbling", "size": "30m"}, "group_by": ["page"],
        "select": {"n": "count(*)"}
    })),
    responses(
        (status = 200, description = "It had this plan already, was replaced, or passed a dry run.", body = Query, headers(("ETag" = String, description = "The same as `etag`."))),
        (status = 201, description = "It was registered.", body = Query, headers(("ETag" = String, description = "The same as `etag`."))),
        (status = 409, description = "`query_exists` with another plan; `query_in_use`: another query reads what it would lose; `would_lose_state`; or `needs_reset`."),
        (status = 412, description = "`precondition_failed`: it has changed since that `ETag`."),
        (status = 422, description = "`invalid_spec`, with every fault; or `limit_exceeded`."),
    ),
)]
async fn put_query(
    query: Permitted<need::Admin>,
    Params(PutParams { replace, dry_run, accept_loss, reset }): Params<PutParams>,
    if_match: IfMatch,
    api: State,
    body: JsonBody,
) -> Result<(StatusCode, Response), Refusal> {
    let spec = read_spec(body, &api).await?;
    let options =
        PutQuery { replace, dry_run, accept_loss, reset, if_match, ..PutQuery::default() };
    if !query.caller.may_everywhere(Scope::Admin) {
        require_sources(&api.service, &query, spec.clone(), options.clone()).await?;
    }
    let (change, status) = api.service.put_query(&query.name, spec, options).await?;
    let is_new = change == Change::Created && !dry_run;
    Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, tagged(status)))
}

fn tagged(status: QueryStatus) -> Response {
    let etag = (!status.etag.is_empty()).then(|| (ETAG, status.etag.clone()));
    (AppendHeaders(etag), Json(describe(status))).into_response()
}

/// Off the runtime's threads, since reading a spec may parse its SQL, which takes a while.
pub(super) async fn read_spec(body: JsonBody, api: &State) -> Result<QuerySpec, Refusal> {
    let max_depth = api.limits.max_expression_depth;
    let spec = tokio::task::spawn_blocking(move || {
        let spec = read_query_spec(&body.0)?;
        check_spec_depth(&spec, max_depth).map(|()| spec)
    });
    Ok(spec.await.map_err(|_| Refusal::internal())??)
}

/// Without this, the admin of one name could copy any stream into a query of that name, or
/// reset the queries that read it.
async fn require_sources(
    service: &Service,
    query: &Permitted<need::Admin>,
    spec: QuerySpec,
    options: PutQuery,
) -> Result<(), Refusal> {
    let require = |source: &String| match source.strip_prefix("queries.") {
        Some(upstream) => query.caller.require(Scope::Read, upstream),
        None => query.caller.require(Scope::Inspect, source),
    };
    match service.put_query(&query.name, spec.clone(), PutQuery { dry_run: true, ..options }).await
    {
        Ok((_, planned)) => {
            planned.sources.iter().try_for_each(require)?;
            let readers = planned.replacement.iter().flat_map(|it| &it.readers);
            readers
                .filter(|it| it.reset)
                .try_for_each(|it| query.caller.require(Scope::Admin, &it.name))
        }
        Err(error) => {
            // A fault can tell a source's fields or its length.
            service.sources_found(&query.name, spec).await?.iter().try_for_each(require)?;
            Err(error.into())
        }
    }
}

/// Show a query
#[utoipa::path(
    get, path = "/v1/queries/{query}", tag = "queries", security(("bearer" = ["read"])),
    responses(
        (status = 200, description = "The query.", body = Query, headers(("ETag" = String, description = "The same as `etag`."))),
        (status = 404, description = "`query_not_found`."),
    ),
)]
async fn get_query(
    query: Permitted<need::Read>,
    _: Params,
    api: State,
) -> Result<Response, Refusal> {
    Ok(tagged(api.service.query(&query.name).await?))
}

/// Delete a query, its state and its results
#[utoipa::path(
    delete, path = "/v1/queries/{query}", tag = "queries", security(("bearer" = ["admin"])),
    params(("If-Match" = Option<String>, Header, nullable = false, description = "Refuses unless the query has this `ETag`, or with `*` exists.")),
    responses(
        (status = 204, description = "It is gone."),
        (status = 404, description = "`query_not_found`."),
        (status = 409, description = "`query_in_use`: another query reads it."),
        (status = 412, description = "`precondition_failed`: it has changed since that `ETag`."),
    ),
)]
async fn delete_query(
    query: Permitted<need::Admin>,
    _: Params,
    if_match: IfMatch,
    api: State,
) -> Result<StatusCode, Refusal> {
    api.service.delete_query_if(&query.name, &if_match).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Pause a query
///
/// Events wait in the log. A pause changes when results come, never what they are.
#[utoipa::path(
    post, path = "/v1/queries/{query}/pause", tag = "queries", security(("bearer" = ["admin"])),
    responses(
        (status = 200, description = "It is paused.", body = Query),
        (status = 404, description = "`query_not_found`."),
        (status = 409, description = "`query_finished`."),
    ),
)]
async fn pause_query(
    query: Permitted<need::Admin>,
    _: Params,
    api: State,
) -> Result<Json<Query>, Refusal> {
    Ok(Json(describe(api.service.pause(&query.name).await?)))
}

/// Resume a query
///
/// It goes on from where it paused or failed. With the `available_now` trigger, this starts a run.
#[utoipa::path(
    post, path = "/v1/queries/{query}/resume", tag = "queries", security(("bearer" = ["admin"])),
    responses(
        (status = 200, description = "It was resumed.", body = Query),
        (status = 404, description = "`query_not_found`."),
        (status = 409, description = "`query_finished`."),
    ),
)]
async fn resume_query(
    query: Permitted<need::Admin>,
    _: Params,
    api: State,
) -> Result<Json<Query>, Refusal> {
    Ok(Json(describe(api.service.resume(&query.name).await?)))
}

/// Drain a query
///
/// It reads what the log holds, closes every window and finishes. Its results can still be read.
#[utoipa::path(
    post, path = "/v1/queries/{query}/drain", tag = "queries", security(("bearer" = ["admin"])),
    responses(
        (status = 200, description = "The drain is on disk; `state` says whether it is done.", body = Query),
        (status = 404, description = "`query_not_found`."),
    ),
)]
async fn drain_query(
    query: Permitted<need::Admin>,
    _: Params,
    api: State,
) -> Result<Json<Query>, Refusal> {
    Ok(Json(describe(api.service.drain(&query.name).await?)))
}

fn describe(status: QueryStatus) -> Query {
    let counts = status.counts;
    Query {
        lost_events: status.lost_events(),
        name: status.name,
        id: status.id,
        etag: status.etag,
        created: status.created.to_string(),
        spec: status.spec,
        sources: status.sources,
        state: status.state.as_str().to_owned(),
        error: status.error,
        watermark: status.watermark.map(|watermark| watermark.to_string()),
        counts: Counts {
            read: counts.read,
            counted: counts.counted,
            filtered: counts.filtered,
            duplicates: counts.duplicates,
            rejected: counts.rejected,
            late: counts.late,
            future: counts.future,
            bad_time: counts.bad_time,
            bad_value: counts.bad_value,
        },
        state_rows: status.state_rows,
        state_bytes: status.state_bytes,
        result_count: status.result_count,
        last_seq: status.last_seq,
        last_reject_seq: status.last_reject_seq,
        caught_up: status.caught_up,
        warnings: status.warnings,
        replacement: status.replacement,
    }
}
