//! The OpenAPI document and the page that shows it.
//!
//! A route describes only what is its own. What follows from its shape is added here: the name in
//! its path, the errors that it shares with its kind, and the body of every error.

use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::body::Bytes;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::map_response;
use axum::response::Response;
use axum::routing::get;
use serde_json::{Value, json};
use utoipa::OpenApi;
use utoipa::openapi::OpenApi as Document;
use utoipa_swagger_ui::{Config, SwaggerUi};

use super::Api;
use super::params::Params;
use super::problem::{PROBLEM_JSON, Refusal};
use crate::wire::{EndEvent, FeedResult, GapEvent, Problem, WatermarkEvent};

#[derive(OpenApi)]
#[openapi(
    info(
        title = "tidegate",
        description = "Event-time stream processing over HTTP. Append events to streams, register \
                       windowed queries, and poll or subscribe for their results.\n\nA 2xx to a \
                       write means that it is on disk, and a read reflects the writes before it.",
    ),
    tags(
        (name = "streams", description = "Durable logs of events."),
        (name = "queries", description = "Continuous queries over streams and other queries."),
        (name = "results", description = "What queries give."),
        (name = "insight", description = "What queries wait for, lose and cost."),
        (name = "connectors", description = "Sources that feed streams, and sinks that deliver from them and from queries."),
        (name = "functions", description = "Code in JavaScript that queries can call."),
        (name = "sql", description = "The same, as SQL statements."),
        (name = "tokens", description = "Tokens that expire, and that are bound to one tenant."),
        (name = "definitions", description = "All of them at once, as a folder of files."),
        (name = "server", description = "Health and the clock."),
    ),
    components(schemas(Problem, WatermarkEvent, GapEvent, EndEvent, FeedResult)),
)]
struct Outline;

/// `/openapi.json` and `/docs`. Neither needs a token or the internet.
pub fn pages(
    add_routes: impl Fn(Document) -> Document + Send + Sync + 'static,
) -> Router<Arc<Api>> {
    // Made on the first request, to keep it out of the start.
    let shared = Arc::new((add_routes, OnceLock::new()));
    let serve_document = move |_: Params| async move {
        let (add_routes, rendered) = &*shared;
        let text = rendered.get_or_init(|| render(&add_routes(Outline::openapi())).ok()).clone();
        text.map(|text| ([(CONTENT_TYPE, "application/json")], text)).ok_or_else(Refusal::internal)
    };
    let config = Config::new(["../openapi.json"]).validator_url("none").use_base_layout();
    let docs = Router::from(SwaggerUi::new("/docs").config(config));
    docs.route_layer(map_response(explain_missing_file)).route("/openapi.json", get(serve_document))
}

async fn explain_missing_file(response: Response) -> Result<Response, Refusal> {
    match response.status() {
        StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST => Err(Refusal::unknown_route()),
        _ => Ok(response),
    }
}

fn render(document: &Document) -> serde_json::Result<Bytes> {
    let mut document = serde_json::to_value(document)?;
    document["components"]["securitySchemes"] = json!({
        "bearer": {
            "type": "http", "scheme": "bearer",
            "description": "A token from `tidegate token` or `POST /v1/tokens`. Each route names the scope that it needs; \
                            `admin` includes the others. A server with no tokens asks for none.",
        },
        // `/docs` lists these by name, and its first box must be the one that every route takes.
        "query_token": {
            "type": "apiKey", "in": "query", "name": "access_token",
            "description": "The same token, for `EventSource` and `sendBeacon`, which cannot set a header.",
        },
    });
    let schemas = document["components"]["schemas"].clone();
    for (path, item) in members(&mut document["paths"]) {
        for (method, operation) in members(item) {
            add_path_name(path, operation);
            add_shared_errors(method, operation);
            add_examples(operation, &schemas);
        }
    }
    Ok(format!("{document:#}\n").into())
}

fn members(object: &mut Value) -> impl Iterator<Item = (&String, &mut Value)> {
    object.as_object_mut().into_iter().flatten()
}

fn add_path_name(path: &str, operation: &mut Value) {
    let names = [
        ("stream", "clicks"),
        ("query", "per_page"),
        ("source", "drop"),
        ("sink", "alerts"),
        ("function", "celsius"),
    ];
    let Some((name, example)) =
        names.iter().find(|(name, _)| path.contains(&format!("{{{name}}}")))
    else {
        return;
    };
    let parameter = json!({
        "name": name, "in": "path", "required": true, "example": example,
        "description": format!("The name of the {name}."),
        "schema": {"type": "string", "pattern": "^[A-Za-z_][A-Za-z0-9_.-]{0,127}$"},
    });
    let others = operation["parameters"].as_array().cloned().unwrap_or_default();
    operation["parameters"] = [parameter].into_iter().chain(others).collect();
}

fn add_shared_errors(method: &str, operation: &mut Value) {
    let is_guarded = operation.get("security").is_some();
    let has_body = operation.get("requestBody").is_some();
    let shared = [
        (true, "400", "A name, parameter, header or body cannot be read."),
        (is_guarded, "401", "`unauthorized`: no token, or an unknown or expired one."),
        (true, "403", "`forbidden`, `foreign_host`, or `foreign_origin`."),
        (has_body, "408", "`body_too_slow`."),
        (has_body, "413", "The body, or an event in it, is over its limit."),
        (has_body, "415", "The body's encoding or character set is not supported."),
        (has_body, "422", "`invalid_body`: a field is missing, unknown or wrong."),
        (has_body, "429", "`server_busy`: try again after `Retry-After`."),
        (is_guarded, "500", "`storage_failed`, or `internal`."),
        (is_guarded, "503", "`shutting_down`: try again after `Retry-After`."),
        (method != "get", "507", "`disk_full`: nothing was stored."),
    ];
    let responses = &mut operation["responses"];
    for (applies, status, description) in shared {
        if applies && responses.get(status).is_none() {
            responses[status] = json!({"description": description});
        }
    }
    for (_, response) in members(responses).filter(|(status, _)| status.as_str() >= "400") {
        response["content"] =
            json!({PROBLEM_JSON: {"schema": {"$ref": "#/components/schemas/Problem"}}});
    }
}

/// Copies a schema's example to each body of that schema, where more tools look for it.
fn add_examples(operation: &mut Value, schemas: &Value) {
    let add = |body: &mut Value| {
        let Some(content) = body.pointer_mut("/content/application~1json") else { return };
        let name = content["schema"]["$ref"].as_str().and_then(|path| path.rsplit('/').next());
        if let Some(example) = name.and_then(|name| schemas[name]["examples"].get(0)) {
            content["example"] = example.clone();
        }
    };
    operation.get_mut("requestBody").into_iter().for_each(add);
    members(&mut operation["responses"]).for_each(|(_, response)| add(response));
}
