//! `/metrics`

use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::gauge::ConstGauge;

use super::table::routes;
use super::{Routes, State};
use crate::api::access::{Caller, Scope};
use crate::api::params::Params;
use crate::api::problem::Refusal;
use crate::api::sse;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_metrics))
}

/// Scrape the server's metrics
///
/// They cover every stream, query and connector, so the token's pattern must be `*`.
#[utoipa::path(
    get, path = "/metrics", tag = "insight", security(("bearer" = ["inspect"])),
    responses(
        (status = 200, description = "Prometheus's text format.", content_type = "text/plain", body = String,
         example = json!("tidegate_stream_events_total{stream=\"clicks\"} 3\n")),
    ),
)]
async fn get_metrics(caller: Caller, _: Params, api: State) -> Result<Response, Refusal> {
    caller.require_everywhere(Scope::Inspect)?;
    let open_feeds = ConstGauge::new(sse::slots_taken(&api) as i64);
    let connectors = api.connectors.clone();
    let text = api.service.metrics(move |mut registry| {
        connectors.add_metrics(&mut registry);
        let help = "Feeds and long polls that are open, which --max-feeds bounds";
        registry.register("open_feeds", help, open_feeds);
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry).map(|()| text)
    });
    let text = text.await?.map_err(|_| Refusal::internal())?;
    Ok(([(CONTENT_TYPE, prometheus_text::CONTENT_TYPE)], text).into_response())
}
