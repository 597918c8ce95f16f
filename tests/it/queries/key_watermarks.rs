//! A watermark for each key, as its readers see it.

use serde_json::{Value, json};

use crate::support::TestApp;

fn means() -> Value {
    json!({
        "from": "readings", "time": {"field": "ts"},
        "watermark": {"scope": "key", "delay": "10s", "idle_timeout": "10m"},
        "window": {"type": "tumbling", "size": "5m"},
        "group_by": ["device"], "select": {"n": "count(*)"},
    })
}

async fn start(specs: &[(&str, Value)]) -> TestApp {
    let app = TestApp::with_flags(&[]).await;
    app.set_clock("2025-01-01T18:00:00Z").await;
    for (name, spec) in specs {
        app.put(&format!("/v1/queries/{name}"), spec.clone()).await.expect(201);
    }
    app
}

async fn send(app: &TestApp, device: &str, times: &[&str]) {
    let event = |time| json!({"device": device, "ts": format!("2025-01-01T{time}:00Z")});
    app.post("/v1/streams/readings/events", times.iter().map(event).collect()).await.expect(200);
}

/// Each result's kind, device, start, count and whether it is final.
async fn rows(app: &TestApp, query: &str) -> Vec<String> {
    let line = |it: &Value| {
        let (kind, device) = (it["kind"].as_str().unwrap(), it["key"]["device"].as_str().unwrap());
        let start = &it["window"]["start"].as_str().unwrap()[11..16];
        format!("{kind} {device} {start} {} {}", it["row"]["n"], it["final"])
    };
    app.results(query).await.as_array().unwrap().iter().map(line).collect()
}

fn hours() -> Value {
    let window = json!({"type": "tumbling", "size": "1h"});
    json!({"from": "queries.q", "window": window, "group_by": ["device"], "select": {"n": "sum(n)"}})
}

#[tokio::test]
async fn a_backlog_reaches_a_reader_by_the_same_key_after_a_restart() {
    let app = start(&[("q", means()), ("hours", hours())]).await;
    send(&app, "live", &["17:58"]).await;
    send(&app, "slow", &["12:00", "12:01"]).await;
    app.set_clock("2025-01-01T18:10:00Z").await;
    assert_eq!(
        rows(&app, "hours").await,
        ["on_time live 17:00 1 false", "on_time slow 12:00 2 false"]
    );
    let app = app.restart().await;
    send(&app, "slow", &["12:02", "12:30", "13:01"]).await;
    assert_eq!(rows(&app, "q").await[2..], ["late slow 12:00 3 true", "on_time slow 12:30 1 true"]);
    assert_eq!(rows(&app, "hours").await[2..], ["late slow 12:00 4 true"]);
    assert_eq!(app.results("q").await[3]["watermark"], "2025-01-01T13:00:50.000Z");
    assert_eq!(app.read("/v1/queries/q").await["watermark"], Value::Null);
    assert_eq!(app.read("/v1/queries/q/table").await["rows"].as_array().unwrap().len(), 2);
    app.stop().await;
}

#[tokio::test]
async fn the_explanation_and_lateness_go_by_the_key() {
    let app = start(&[("q", means())]).await;
    send(&app, "a", &["12:01", "12:06"]).await;
    send(&app, "a", &["12:04"]).await;
    send(&app, "b", &["17:00"]).await;
    let report = app.read("/v1/queries/q/watermark?key=a").await;
    let text = report["explanation"].as_str().unwrap();
    assert!(text.contains("closes when that key sends an event at or after 12:10:10"), "{text}");
    assert_eq!(report["key"]["watermark"], "2025-01-01T12:05:50.000Z");
    assert_eq!(report["key_count"], 2);
    let lateness = app.read("/v1/queries/q/lateness").await;
    assert_eq!(lateness["recommended"], "2m", "{lateness}");
    app.stop().await;
}

#[tokio::test]
async fn a_repair_corrects_closed_windows_and_leaves_open_ones_to_their_keys() {
    let mut sessions = means();
    sessions["window"] = json!({"type": "session", "gap": "3m"});
    let app = start(&[("q", means()), ("hours", hours()), ("sessions", sessions)]).await;
    send(&app, "a", &["12:00", "12:20"]).await;
    send(&app, "a", &["12:01"]).await;
    send(&app, "b", &["12:02"]).await;
    for query in ["q", "sessions"] {
        app.post(&format!("/v1/queries/{query}/repair"), json!({})).await;
    }
    assert_eq!(rows(&app, "q").await, ["on_time a 12:00 1 true", "correction a 12:00 2 true"]);
    send(&app, "a", &["13:01"]).await;
    send(&app, "b", &["12:03", "13:01"]).await;
    assert_eq!(rows(&app, "hours").await, ["on_time a 12:00 3 true", "on_time b 12:00 2 true"]);
    let sessions = rows(&app, "sessions").await;
    assert_eq!(
        sessions[2..],
        ["correction a 12:00 2 true", "on_time a 12:20 1 true", "on_time b 12:02 2 true"]
    );
    app.stop().await;
}

#[tokio::test]
async fn a_backfill_over_http_is_counted_and_moves_no_watermark() {
    let mut whole = means();
    whole["watermark"] = json!({"delay": "10s"});
    let app = start(&[("q", means()), ("whole", whole)]).await;
    send(&app, "a", &["12:00", "12:06"]).await;
    let event = |time| json!({"device": "a", "ts": format!("2025-01-01T{time}:00Z")});
    let history = json!(["12:01", "12:07", "15:00"].map(event));
    app.post("/v1/streams/readings/events?backfill=true", history).await.expect(200);
    send(&app, "a", &["12:08", "12:11"]).await;
    for query in ["q", "whole"] {
        assert_eq!(rows(&app, query).await, ["on_time a 12:00 1 true", "on_time a 12:05 3 true"]);
        let rejects = app.read(&format!("/v1/queries/{query}/rejects")).await["rejects"].take();
        assert_eq!((&rejects[0]["offset"], &rejects[1]), (&json!(2), &Value::Null));
    }
    app.stop().await;
}
