//! `/v1/queries/{query}/watermark`

use axum::Json;
use utoipa::IntoParams;

use super::table::routes;
use super::{DEFAULT_PAGE, Routes, State, read_limit, text};
use crate::api::access::{Permitted, Scope, need};
use crate::api::params::{Pairs, Params, ReadParams};
use crate::api::problem::Refusal;
use crate::engine::{self, KeyView, PartitionState, PartitionView};
use crate::service::{self, Diagnosis};
use crate::wire::{KeyWatermark, PartitionWatermark, WatermarkReport, Window};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_watermark))
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct WatermarkParams {
    /// The `next_cursor` of the page before. Partitions may change places between pages.
    cursor: Option<String>,
    /// The most partitions to give, by default 1,000.
    #[param(minimum = 1)]
    limit: Option<usize>,
    /// With a watermark for each key: the key to explain. Its one value as plain text, or the JSON
    /// object that results have as `key`.
    key: Option<String>,
}

impl ReadParams for WatermarkParams {
    fn read(pairs: &mut Pairs<'_>) -> Result<Self, Refusal> {
        Ok(Self {
            cursor: pairs.text("cursor")?,
            limit: read_limit(pairs)?,
            key: pairs.text("key")?,
        })
    }
}

/// See what a query waits for
///
/// Each partition's watermark, the one that holds the query back, and in `explanation` why no
/// result comes just now and what to do about it.
#[utoipa::path(
    get, path = "/v1/queries/{query}/watermark", tag = "insight",
    security(("bearer" = ["inspect"])), params(WatermarkParams),
    responses(
        (status = 200, description = "Where the watermark stands.", body = WatermarkReport),
        (status = 404, description = "`query_not_found`."),
    ),
)]
async fn get_watermark(
    Permitted { name, caller, .. }: Permitted<need::Inspect>,
    Params(WatermarkParams { cursor, limit, key }): Params<WatermarkParams>,
    api: State,
) -> Result<Json<WatermarkReport>, Refusal> {
    let first: usize =
        cursor.map_or(Ok(0), |cursor| cursor.parse().map_err(|_| service::Error::BadCursor))?;
    let end = first.saturating_add(limit.unwrap_or(DEFAULT_PAGE));
    let may_name = move |stream: &str| caller.may(Scope::Inspect, stream);
    let Diagnosis { situation, sources, explanation } =
        api.service.diagnose(&name, (first..end, key), may_name).await?;
    let inspection = situation.inspection;
    let partitions = inspection.partitions.into_iter().map(|view| describe(view, &sources));
    Ok(Json(WatermarkReport {
        key_count: inspection.keys.as_ref().map(|keys| keys.count),
        key: inspection.keys.and_then(|keys| keys.key).map(describe_key),
        watermark: text(situation.status.watermark),
        now: situation.now.to_string(),
        held_by: inspection.slowest.map(|partition| partition.name),
        held_by_source: inspection.slowest_source.and_then(|source| sources.get(source).cloned()),
        next_window: inspection.due.and_then(|due| due.window).map(describe_window),
        cause: explanation.cause.to_owned(),
        explanation: explanation.text,
        partitions: partitions.collect(),
        partition_count: inspection.partition_count as u64,
        next_cursor: (end < inspection.partition_count).then(|| end.to_string()),
        caught_up: situation.status.caught_up,
    }))
}

fn describe_window(window: engine::Window) -> Window {
    Window { start: window.start.to_string(), end: window.end.to_string() }
}

fn describe_key(view: KeyView) -> KeyWatermark {
    let value = |json: &String| serde_json::from_str(json).unwrap_or_default();
    KeyWatermark {
        values: view.values.iter().map(value).collect(),
        state: if view.is_idle { "idle" } else { "active" }.to_owned(),
        watermark: text(view.watermark),
        max_event_time: text(view.highest),
        last_seen: view.last_seen.0.to_string(),
        idle_at: text(view.idle_from),
        next_window: view.next_window.or(view.other_window).map(describe_window),
    }
}

fn describe(view: PartitionView, sources: &[String]) -> PartitionWatermark {
    let state = match view.state {
        PartitionState::Active => "active",
        PartitionState::Awaited => "awaited",
        PartitionState::Idle => "idle",
        PartitionState::Ahead => "ahead",
        PartitionState::Behind => "behind",
    };
    PartitionWatermark {
        source: sources.get(view.source).cloned().unwrap_or_default(),
        partition: view.name,
        state: state.to_owned(),
        watermark: text(view.watermark.timestamp()),
        max_event_time: text(view.highest),
        last_seen: text(view.last_seen),
        idle_at: text(view.idle_from),
    }
}
