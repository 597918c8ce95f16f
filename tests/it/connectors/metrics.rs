//! Sources and sinks in `/metrics`.

use serde_json::{Value, json};

use super::receiver::{Receiver, SECRET};
use super::{Rig, drop_file, until, until_it};
use crate::monitoring::scrape;

/// A connector's state, and its lag, items, failures and rejects.
async fn figures(rig: &Rig, role: &str, name: &str) -> (&'static str, [Value; 4]) {
    let (metrics, labels) = (scrape(&rig.app).await, format!("role={role},connector={name}"));
    let mut states = vec!["running", "retrying", "paused", "failed"];
    states.retain(|state| metrics[format!("connector_state{{{labels},state={state}}}")] != 0.0);
    assert_eq!(states.len(), 1, "{metrics:#}");
    let names = ["lag", "items_total", "failures_total", "rejects_total"];
    (states[0], names.map(|name| metrics[format!("connector_{name}{{{labels}}}")].clone()))
}

fn counts(counts: [u8; 4]) -> [Value; 4] {
    counts.map(|count| json!(f64::from(count)))
}

#[tokio::test]
async fn a_source_shows_what_waits_and_what_it_set_aside() {
    let rig = Rig::start().await;
    for name in ["a", "b", "c"] {
        drop_file(&rig.path(&format!("in/{name}")), "{\"n\":1}\n{\"n\":\n{\"n\":2}\n");
    }
    rig.add_source(json!({"max_files_per_trigger": 1, "trigger_interval": "1h"})).await;
    until_it(&rig, "/v1/sources/drop", |status| status["reads"] != json!([])).await;
    assert_eq!(figures(&rig, "source", "drop").await, ("running", counts([2, 2, 0, 1])));
    rig.post_raw("/v1/sources/drop/pause", "").await.expect(200);
    assert_eq!(figures(&rig, "source", "drop").await, ("paused", counts([2, 2, 0, 1])));

    rig.delete("/v1/sources/drop").await.expect(204);
    assert!(!scrape(&rig.app).await.to_string().contains("connector="));
}

#[tokio::test]
async fn a_sink_shows_that_it_is_stuck() {
    const HOOK: &str = "/v1/sinks/hook";
    let (rig, mut receiver) = (Rig::start().await, Receiver::start().await);
    let url = receiver.url("/");
    let sink = json!({"type": "webhook", "from": "clicks", "url": url, "secret": SECRET});
    rig.click(&[("a", 1), ("b", 2)]).await;
    rig.put(HOOK, sink).await.expect(201);
    receiver.next().await.answer(503, &[("retry-after", "1800")]);
    until(&rig, HOOK, json!({"state": "retrying"})).await;
    assert_eq!(figures(&rig, "sink", "hook").await, ("retrying", counts([2, 0, 1, 0])));

    rig.post_raw("/v1/sinks/hook/resume", "").await.expect(200);
    for status in [413, 200, 413] {
        receiver.next().await.answer(status, &[]);
    }
    until(&rig, HOOK, json!({"state": "failed"})).await;
    assert_eq!(figures(&rig, "sink", "hook").await, ("failed", counts([1, 1, 2, 1])));
}
