//! `…/progress` and `/metrics`.

use serde_json::{Value, json};

use crate::support::{TestApp, count_per_page, each, with};

const PROGRESS: &str = "/v1/queries/q/progress";

#[tokio::test]
async fn each_micro_batch_has_a_report() {
    let app = TestApp::with_query().await;
    assert_eq!(app.read(PROGRESS).await, json!({"progress": []}));
    app.click(&[("a", 1), ("b", 2)]).await;
    app.set_clock("1970-01-01T01:00:02Z").await;
    app.click(&[("a", 12), ("a", 3), ("a", 99_999)]).await;

    let query = app.read("/v1/queries/q").await;
    let reports = app.read(PROGRESS).await["progress"].take();
    let (newest, now) = (&reports[0], "1970-01-01T01:00:02.000Z");
    let expected = json!({
        "id": query["id"], "run_id": reports[1]["run_id"], "batch_id": 1, "batches": 1,
        "timestamp": now, "processing_time": now,
        "sources": [{
            "source": "clicks", "start_offset": 2, "end_offset": 5, "latest_offset": 5,
            "num_input_rows": 3
        }],
        "num_input_rows": 3, "input_rows_per_second": 1.5,
        "processed_rows_per_second": newest["processed_rows_per_second"],
        "duration_ms": newest["duration_ms"],
        "event_time": {
            "min": "1970-01-01T00:00:03.000Z", "max": "1970-01-01T00:00:12.000Z",
            "watermark": "1970-01-01T00:00:12.000Z"
        },
        "state": {
            "num_rows_total": 1, "memory_used_bytes": query["state_bytes"],
            "num_rows_dropped_by_watermark": 1
        },
        "num_output_rows": 2, "num_rejected_rows": 2, "backlog": false
    });
    assert_eq!(*newest, expected);
    let phase = |name| newest["duration_ms"][name].as_f64().unwrap();
    let phases = ["read", "process", "publish"].map(phase);
    // The entry may have been read before it was due.
    assert!(phases[1..].iter().all(|millis| *millis > 0.0), "{newest}");
    assert!((phases.iter().sum::<f64>() - phase("total")).abs() < 1e-6, "{newest}");
    let limited = app.read(&format!("{PROGRESS}?limit=1")).await;
    assert_eq!(each(&limited["progress"], "/batch_id"), json!([1]));

    let app = app.restart().await;
    app.click(&[("a", 13)]).await;
    let after = app.read(PROGRESS).await["progress"].take();
    assert_eq!(each(&after, "/sources/0/start_offset"), json!([5]));
    assert_eq!((&after[0]["batch_id"], &after[0]["num_rejected_rows"]), (&json!(0), &json!(0)));
    assert_ne!(after[0]["run_id"], newest["run_id"]);
}

#[tokio::test]
async fn reports_show_a_backlog_being_worked_off() {
    let app = TestApp::start().await;
    app.click(&[("a", 1); 5]).await;
    let spec = with(count_per_page(), json!({"trigger": {"max_events": 2}}));
    app.put("/v1/queries/q", spec).await.expect(201);
    let reports = app.read(PROGRESS).await["progress"].take();
    assert_eq!(each(&reports, "/sources/0/end_offset"), json!([5, 4, 2]));
    assert_eq!(each(&reports, "/sources/0/latest_offset"), json!([5, 5, 5]));
    assert_eq!(each(&reports, "/backlog"), json!([false, true, true]));
}

/// Each sample of a scrape, by its name and labels without the prefix that all share.
pub async fn scrape(app: &TestApp) -> Value {
    let answer = app.get("/metrics").await;
    assert_eq!(answer.headers["content-type"], "text/plain; version=0.0.4; charset=utf-8");
    let documented = include_str!("../../docs/monitoring.md");
    for line in answer.text.lines().filter_map(|line| line.strip_prefix("# TYPE tidegate_")) {
        let name = line.split(' ').next().unwrap();
        assert!(documented.contains(&format!("`{name}`")), "{name} is not in the docs");
    }
    let samples = answer.text.lines().filter(|line| !line.starts_with('#')).map(|line| {
        let (series, value) = line.strip_prefix("tidegate_").unwrap().rsplit_once(' ').unwrap();
        (series.replace('"', ""), json!(value.parse::<f64>().unwrap()))
    });
    Value::Object(samples.collect())
}

#[tokio::test]
async fn metrics_follow_streams_and_queries() {
    let app = TestApp::with_query().await;
    app.click(&[("a", 1), ("a", 600), ("a", 2)]).await;
    let query = app.steer("q", "pause").await;
    app.click(&[("a", 601), ("a", 602)]).await;
    let _feed = app.subscribe("/v1/queries/q/results/stream").await;
    let metrics = scrape(&app).await;
    for (series, value) in [
        ("stream_events_total{stream=clicks}", 5.0),
        ("query_state{query=q,state=paused}", 1.0),
        ("query_state{query=q,state=running}", 0.0),
        ("query_events_total{query=q,outcome=counted}", 2.0),
        ("query_rejects_total{query=q,reason=late}", 1.0),
        ("query_rejects_total{query=q,reason=future}", 0.0),
        ("query_results_total{query=q}", 1.0),
        ("query_watermark_lag_seconds{query=q}", 3000.0),
        ("query_backlog_events{query=q,source=clicks}", 2.0),
        ("query_state_rows{query=q}", 1.0),
        ("query_state_bytes{query=q}", query["state_bytes"].as_f64().unwrap()),
        ("sync_seconds_count", 2.0),
        ("open_feeds", 1.0),
    ] {
        assert_eq!(metrics[series], value, "{series} in {metrics:#}");
    }

    app.delete("/v1/queries/q").await.expect(204);
    app.delete("/v1/streams/clicks").await.expect(204);
    let left = scrape(&app).await.to_string();
    assert!(!left.contains("query=") && !left.contains("stream="), "{left}");
}

#[tokio::test]
async fn a_checkpoint_is_timed() {
    let app = TestApp::start().await;
    app.put("/v1/streams/clicks", json!({"retention": {"max_age": "1m"}})).await.expect(201);
    app.put("/v1/queries/q", count_per_page()).await.expect(201);
    app.click(&[("a", 1)]).await;
    // Retention waits for the checkpoints that release the event.
    app.set_clock("1970-01-01T02:00:00Z").await;
    let metrics = scrape(&app).await;
    assert!(metrics["checkpoint_seconds_count"].as_f64() >= Some(2.0), "{metrics:#}");
    assert_eq!(metrics["checkpoint_failures_total"], 0.0);
}
