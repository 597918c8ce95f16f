//! `/v1/sql`

use std::sync::Arc;

use utoipa::IntoParams;

use super::table::routes;
use super::{Routes, State};
use crate::api::access::{AnyCaller, Scope};
use crate::api::body::JsonBody;
use crate::api::params::{Pairs, Params, ReadParams};
use crate::api::problem::Refusal;
use crate::api::render::Object;
use crate::plan::check_sql_depth;
use crate::service::{FeedKind, Permit, PutQuery, ResultFilter, Selected, SqlAction, SqlOutcome};
use crate::wire::{Explanation, SqlResults, SqlScript, StatementResult};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(run_sql))
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct SqlParams {
    /// Lets `CREATE OR REPLACE VIEW` go on even if the logs cannot rebuild what the view holds.
    #[param(required = false)]
    accept_loss: bool,
    /// `true` has `CREATE OR REPLACE VIEW` compute all results again, and `false` refuses a view that would.
    #[param(required = false, nullable = false)]
    reset: Option<bool>,
}

impl ReadParams for SqlParams {
    fn read(pairs: &mut Pairs<'_>) -> Result<Self, Refusal> {
        Ok(Self { accept_loss: pairs.flag("accept_loss")?, reset: pairs.switch("reset")? })
    }
}

/// Run a SQL script
///
/// `CREATE TABLE` makes a stream, `CREATE VIEW` registers a query, and `INSERT INTO` adds a sink to
/// one. A bare `SELECT` runs once over what the log holds.
/// Statements run in order, and those before one that fails stay done.
///
/// A `SELECT` over queries needs only `read` on them. All else needs `admin:*`.
#[utoipa::path(
    post, path = "/v1/sql", tag = "sql", security(("bearer" = ["read"])),
    params(SqlParams),
    request_body = SqlScript,
    responses(
        (status = 200, description = "Every statement ran.", body = SqlResults),
        (status = 404, description = "`stream_not_found`, `query_not_found`, `function_not_found`, or `sink_not_found`."),
        (status = 409, description = "`stream_exists`, `query_exists`, `function_exists`, `source_exists`, `stream_in_use`, `query_in_use`, `needs_reset`, or `would_lose_state`."),
        (status = 422, description = "`invalid_spec`, with line and column; or `select_failed`."),
    ),
)]
async fn run_sql(
    AnyCaller(caller): AnyCaller,
    Params(SqlParams { accept_loss, reset }): Params<SqlParams>,
    api: State,
    body: JsonBody,
) -> Result<Object, Refusal> {
    // A script can name any stream or query, and make sources, sinks and functions.
    let is_admin = caller.may_everywhere(Scope::Admin);
    caller.require_somewhere(Scope::Read)?;
    let SqlScript { sql } = body.read()?;
    check_sql_depth("sql", &sql, api.limits.max_expression_depth)?;
    let outcomes = if is_admin {
        let replacing = PutQuery { accept_loss, reset, ..PutQuery::default() };
        api.service.run_sql(sql, replacing, &api.connectors).await?
    } else {
        let permit = move |query: &str| {
            let view = caller.view(FeedKind::Results);
            caller.may(Scope::Read, query).then(|| ResultFilter { view, ..ResultFilter::default() })
        };
        api.service.run_selects(sql, Arc::new(permit) as Permit).await?
    };
    let results = outcomes.into_iter().map(render).collect::<Result<Vec<_>, _>>()?;
    let listed = results.iter().flat_map(|result| [b",", result.as_slice()]).skip(1);
    let pieces = Vec::from_iter([&b"["[..]].into_iter().chain(listed).chain([&b"]"[..]]));
    let bytes = pieces.iter().map(|piece| piece.len()).sum();
    Ok(Object::with_room(bytes).raw("results", &pieces))
}

fn render(outcome: SqlOutcome) -> Result<Vec<u8>, Refusal> {
    let of_kind = |kind: &str| StatementResult { kind: kind.to_owned(), ..Default::default() };
    let result = match outcome {
        SqlOutcome::Done { action, name, warnings, replacement } => {
            let replacement = replacement.map(|it| *it);
            StatementResult { name: Some(name), warnings, replacement, ..of_kind(kind_of(action)) }
        }
        SqlOutcome::Definition(text) => {
            StatementResult { definition: Some(text), ..of_kind("definition") }
        }
        SqlOutcome::Listed(rows) => {
            return Ok(Object::with_room(rows.len())
                .member("kind", "rows")?
                .raw("rows", &[&rows])
                .finish());
        }
        SqlOutcome::Explained { plan, warnings } => {
            let explanation = Explanation {
                text: plan.to_string(),
                steps: plan.steps,
                columns: plan.columns,
                state: plan.state,
                has_watermark: plan.has_watermark,
            };
            StatementResult { explanation: Some(explanation), warnings, ..of_kind("explanation") }
        }
        SqlOutcome::Rows(Selected { rows, is_truncated, rejected, reject_causes, warnings }) => {
            let mut object =
                Object::with_room(rows.len()).member("kind", "rows")?.raw("rows", &[&rows]);
            if !warnings.is_empty() {
                object = object.member("warnings", warnings)?;
            }
            if !reject_causes.is_empty() {
                object = object.member("reject_causes", reject_causes)?;
            }
            return Ok(object
                .member("truncated", is_truncated)?
                .member("rejected", rejected)?
                .finish());
        }
    };
    Ok(serde_json::to_vec(&result)?)
}

fn kind_of(action: SqlAction) -> &'static str {
    match action {
        SqlAction::TableCreated => "table_created",
        SqlAction::TableAltered => "table_altered",
        SqlAction::TableDropped => "table_dropped",
        SqlAction::ViewCreated => "view_created",
        SqlAction::ViewDropped => "view_dropped",
        SqlAction::FunctionCreated => "function_created",
        SqlAction::FunctionDropped => "function_dropped",
        SqlAction::JobStarted => "job_started",
        SqlAction::JobStopped => "job_stopped",
        SqlAction::RowsInserted => "rows_inserted",
        SqlAction::Set => "set",
        SqlAction::Unchanged => "unchanged",
    }
}
