//! `/v1/functions`. Any query may call a function, so each scope is needed on every name.

use axum::Json;
use axum::http::StatusCode;

use super::table::routes;
use super::{Routes, State};
use crate::api::access::{Caller, Permitted, Scope, need};
use crate::api::body::JsonBody;
use crate::api::params::Params;
use crate::api::problem::Refusal;
use crate::plan::read_settings;
use crate::service::{Change, FunctionStatus};
use crate::wire::{Function, FunctionList, FunctionSpec};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_functions)).routes(routes!(
        put_function,
        get_function,
        delete_function
    ))
}

/// List functions
///
/// Those that users have defined, with their code.
#[utoipa::path(
    get, path = "/v1/functions", tag = "functions", security(("bearer" = ["inspect"])),
    responses((status = 200, description = "The functions.", body = FunctionList)),
)]
async fn list_functions(
    caller: Caller,
    _: Params,
    api: State,
) -> Result<Json<FunctionList>, Refusal> {
    caller.require_everywhere(Scope::Inspect)?;
    let functions = api.service.functions()?.into_iter().map(|it| describe(it, &caller));
    Ok(Json(FunctionList { functions: functions.collect() }))
}

/// Create or replace a function
///
/// It needs `admin:*`. Queries keep the code that they were registered with.
#[utoipa::path(
    put, path = "/v1/functions/{function}", tag = "functions", security(("bearer" = ["admin"])),
    request_body(content = FunctionSpec, example = json!({
        "parameters": [{"name": "f", "type": "DOUBLE"}], "returns": "DOUBLE",
        "code": "return (f - 32) / 1.8"
    })),
    responses(
        (status = 200, description = "It existed, and has this code now.", body = Function),
        (status = 201, description = "It was created.", body = Function),
        (status = 422, description = "`invalid_spec`, with the line of a syntax error; or `limit_exceeded`."),
    ),
)]
async fn put_function(
    function: Permitted<need::Admin>,
    _: Params,
    api: State,
    body: JsonBody,
) -> Result<(StatusCode, Json<Function>), Refusal> {
    function.caller.require_everywhere(Scope::Admin)?;
    let spec = read_settings(&body.0)?;
    let (change, status) = api.service.put_function(&function.name, spec).await?;
    let code = if change == Change::Created { StatusCode::CREATED } else { StatusCode::OK };
    Ok((code, Json(describe(status, &function.caller))))
}

/// Show a function
#[utoipa::path(
    get, path = "/v1/functions/{function}", tag = "functions", security(("bearer" = ["inspect"])),
    responses(
        (status = 200, description = "The function.", body = Function),
        (status = 404, description = "`function_not_found`."),
    ),
)]
async fn get_function(
    function: Permitted<need::Inspect>,
    _: Params,
    api: State,
) -> Result<Json<Function>, Refusal> {
    function.caller.require_everywhere(Scope::Inspect)?;
    Ok(Json(describe(api.service.function(&function.name)?, &function.caller)))
}

/// Delete a function
///
/// The queries that call it go on with their copy.
#[utoipa::path(
    delete, path = "/v1/functions/{function}", tag = "functions", security(("bearer" = ["admin"])),
    responses(
        (status = 204, description = "It is gone."),
        (status = 404, description = "`function_not_found`."),
    ),
)]
async fn delete_function(
    function: Permitted<need::Admin>,
    _: Params,
    api: State,
) -> Result<StatusCode, Refusal> {
    function.caller.require_everywhere(Scope::Admin)?;
    api.service.delete_function(&function.name).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn describe(FunctionStatus { record, mut queries }: FunctionStatus, caller: &Caller) -> Function {
    queries.retain(|query| caller.may(Scope::Read, query));
    let (name, spec) = (record.name.clone(), record.spec.clone());
    Function { name, spec, defined: record.defined.to_string(), queries }
}
