//! Every route. To add a resource, give it a file with a `routes` function and list that here.

mod append;
mod checkpoints;
mod clock;
mod definitions;
mod erasure;
mod export;
mod feeds;
mod filter;
mod functions;
mod health;
mod joint_feed;
mod lateness;
mod metrics;
mod preview;
mod progress;
mod queries;
mod query_rows;
mod repair;
mod rows;
mod sinks;
mod sources;
mod sql;
mod status;
mod streams;
mod table;
mod tokens;
mod watermark;

use std::sync::Arc;

use axum::Router;
use axum::http::{Method, StatusCode};

pub use self::append::{append_unrouted, is_plain_append};
pub use self::query_rows::PAGE_HEADERS;
use self::table::Routes;
use super::access::AnyCaller;
use super::problem::Refusal;
use super::{Api, openapi};
use crate::time::Timestamp;

type State = axum::extract::State<Arc<Api>>;

/// How many items a page has unless `limit` says otherwise.
const DEFAULT_PAGE: usize = 1000;
/// A larger `limit` counts as this.
const LARGEST_PAGE: usize = 100_000;

pub fn router() -> Router<Arc<Api>> {
    let resources = [
        streams::routes(),
        append::routes(),
        rows::routes(),
        queries::routes(),
        repair::routes(),
        erasure::routes(),
        preview::routes(),
        checkpoints::routes(),
        export::routes(),
        feeds::routes(),
        joint_feed::routes(),
        query_rows::routes(),
        watermark::routes(),
        lateness::routes(),
        progress::routes(),
        metrics::routes(),
        sources::routes(),
        sinks::routes(),
        functions::routes(),
        sql::routes(),
        definitions::routes(),
        tokens::routes(),
        clock::routes(),
        status::routes(),
        health::routes(),
    ];
    let (router, describe) = resources.into_iter().fold(Routes::new(), Routes::merge).split();
    router
        .merge(openapi::pages(describe))
        .merge(crate::console::routes())
        .fallback(unknown_route)
        .method_not_allowed_fallback(wrong_method)
}

async fn unknown_route(_: AnyCaller) -> Refusal {
    Refusal::unknown_route()
}

async fn wrong_method(_: AnyCaller, method: Method) -> Refusal {
    let detail =
        format!("this route does not take {method}; the `Allow` header lists what it does");
    Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", detail)
}

fn read_limit(pairs: &mut super::params::Pairs<'_>) -> Result<Option<usize>, Refusal> {
    Ok(pairs.number("limit", 1..=usize::MAX)?.map(|limit| limit.min(LARGEST_PAGE)))
}

/// A time or a duration that may be absent, as answers spell it.
fn text(value: Option<impl ToString>) -> Option<String> {
    value.map(|value| value.to_string())
}

fn read_time(field: &str, text: &str) -> Result<Timestamp, Refusal> {
    Timestamp::parse_rfc3339(text).map_err(|error| Refusal::invalid_field(field, error))
}
