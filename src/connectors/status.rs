//! What the API shows of a connector. Secrets are taken out here.

use reqwest::Url;
use serde_json::Value;

use super::driver::Health;
use super::secrets;
use crate::base::wording::without_os_codes;
use crate::service::{ConnectorRecord, Halt, Link};
use crate::wire::{Sink, Source};

pub fn source(link: &Link, mut health: Health) -> Source {
    let record = link.record();
    let (settings, secrets) = secrets::hide(&record.settings);
    let state = state(&record, false, &mut health);
    let (events, rejected) = link.totals();
    Source {
        name: record.name.clone(),
        created: record.created.to_string(),
        settings,
        secrets,
        target: target(&record.settings),
        caught_up: health.is_caught_up && state == "running",
        state: state.to_owned(),
        error: health.cause.as_deref().map(without_os_codes),
        failures: health.failures,
        next_retry: health.next_retry.map(|time| time.to_string()),
        events,
        rejected,
        reads: health.reads.into(),
    }
}

pub fn sink(link: &Link, mut health: Health) -> Sink {
    let record = link.record();
    let (settings, secrets) = secrets::hide(&record.settings);
    let (query_replaced, cursor) = (link.is_query_replaced(), link.delivered());
    Sink {
        name: record.name.clone(),
        created: record.created.to_string(),
        settings,
        secrets,
        target: target(&record.settings),
        state: state(&record, query_replaced, &mut health).to_owned(),
        error: health.cause.as_deref().map(without_os_codes),
        failures: health.failures,
        next_retry: health.next_retry.map(|time| time.to_string()),
        query_replaced,
        cursor: link.shown(cursor),
        lag: link.waiting(cursor).unwrap_or(0),
    }
}

/// Leaves in `health` only what applies in that state.
fn state(record: &ConnectorRecord, is_query_replaced: bool, health: &mut Health) -> &'static str {
    let (state, cause) = match &record.halt {
        Some(Halt::Failed(cause)) => ("failed", Some(cause.clone())),
        _ if is_query_replaced => {
            let cause = format!(
                "query `{}` was replaced and may give old results again: resume the sink with \
                 start=latest to skip them, or without to deliver them",
                record.inside
            );
            ("paused", Some(cause))
        }
        Some(Halt::Paused) => ("paused", None),
        None => return if health.failures > 0 { "retrying" } else { "running" },
    };
    (health.cause, health.failures, health.next_retry) = (cause, 0, None);
    state
}

pub fn target(settings: &Value) -> String {
    let url = settings["url"].as_str().and_then(|url| Url::parse(url).ok());
    let other = || settings["path"].as_str().or(settings["topic"].as_str()).unwrap_or_default();
    url.map_or_else(|| other().to_owned(), |url| url.origin().ascii_serialization())
}
