//! Streams, their settings and heartbeats, and the clock.

use serde_json::json;

use crate::support::{TestApp, count_per_page, each, with};

#[tokio::test]
async fn a_stream_is_created_reconfigured_listed_and_deleted() {
    let app = TestApp::start().await;
    app.put("/v1/streams/b", json!({"partitions": ["eu"]})).await.expect(201);
    app.put("/v1/streams/a", json!({})).await.expect(201);
    app.put("/v1/streams/b", json!({"partition_field": "region"})).await.expect(200);
    app.post("/v1/streams/b/events", json!({"region": "us"})).await.expect(200);

    let app = app.restart().await;
    assert_eq!(each(&app.read("/v1/streams").await["streams"], "/name"), json!(["a", "b"]));
    let stream = app.read("/v1/streams/b").await;
    assert_eq!(stream["settings"], json!({"partition_field": "region"}));
    assert_eq!(stream["next_offset"], 1);
    assert_eq!(app.read("/v1/streams/b/records").await["records"][0]["partition"], "us");

    app.delete("/v1/streams/b").await.expect(204);
    app.get("/v1/streams/b").await.refused(404, "stream_not_found", "b");
    app.put("/v1/streams/b", json!({})).await.expect(201);
    assert_eq!(app.read("/v1/streams/b/records").await, json!({"records": [], "next": 0}));
}

#[tokio::test]
async fn a_stream_that_a_query_reads_cannot_be_deleted() {
    let app = TestApp::with_query().await;
    app.delete("/v1/streams/clicks").await.refused(409, "stream_in_use", "`q`");
    app.delete("/v1/queries/q").await.expect(204);
    app.delete("/v1/streams/clicks").await.expect(204);
}

#[tokio::test]
async fn wrong_settings_create_nothing() {
    let app = TestApp::start().await;
    let answer =
        app.put("/v1/streams/s", json!({"partitons": [], "max_timestamp_after": "5"})).await;
    let problem = answer.refused(422, "invalid_spec", "`partitions`");
    assert_eq!(each(&problem["errors"], "/path"), json!(["partitons", "max_timestamp_after"]));
    assert_eq!(app.read("/v1/streams").await["streams"], json!([]));
}

#[tokio::test]
async fn records_are_read_back_in_pages() {
    let app = TestApp::start().await;
    let first = json!({"value": {"n": 0}, "key": "k", "partition": "eu", "timestamp": "1970-01-01T01:30:00+01:00"});
    let records = json!([first, {"value": {"n": 1}}, {"value": {"n": 2}}]);
    app.post("/v1/streams/s/records", records).await.expect(200);

    let page = app.read("/v1/streams/s/records?limit=2").await;
    let now = "1970-01-01T01:00:00.000Z";
    let expected = json!({"next": 2, "records": [
        {"offset": 0, "partition": "eu", "key": "k", "timestamp": "1970-01-01T00:30:00.000Z", "append_time": now, "value": {"n": 0}},
        {"offset": 1, "partition": "default", "key": null, "timestamp": now, "append_time": now, "value": {"n": 1}},
    ]});
    assert_eq!(page, expected);
    let page = app.read("/v1/streams/s/records?from=2").await;
    assert_eq!((each(&page["records"], "/offset"), &page["next"]), (json!([2]), &json!(3)));
}

#[tokio::test]
async fn a_timestamp_may_lie_on_the_streams_bound_but_not_past_it() {
    let app = TestApp::start().await;
    let bounds = json!({"max_timestamp_before": "1m", "max_timestamp_after": "1m"});
    app.put("/v1/streams/s", bounds).await.expect(201);
    let cases =
        [("00:58:59.999", 422), ("00:59:00", 200), ("01:01:00", 200), ("01:01:00.001", 422)];
    for (time, status) in cases {
        let records =
            json!([{"value": {}}, {"value": {}, "timestamp": format!("1970-01-01T{time}Z")}]);
        app.post("/v1/streams/s/records", records).await.expect(status);
    }
    assert_eq!(app.read("/v1/streams/s").await["next_offset"], 4);
}

#[tokio::test]
async fn a_heartbeat_closes_a_window() {
    let app = TestApp::start().await;
    let spec = with(count_per_page(), json!({"watermark": {"strategy": "source"}}));
    app.put("/v1/queries/q", spec).await.expect(201);
    app.click(&[("a", 1), ("a", 25)]).await;
    assert_eq!(app.results("q").await, json!([]));
    let path = "/v1/streams/clicks/heartbeats";
    app.post(path, json!({"watermark": "1970-01-01T00:00:10Z"})).await.expect(200);
    assert_eq!(each(&app.results("q").await, "/row"), json!([{"page": "a", "n": 1}]));

    app.post(path, json!({"watermark": "1970-01-01T02:00:00Z"})).await.expect(200);
    let ahead = app.post(path, json!({"watermark": "1970-01-01T02:00:00.001Z"})).await;
    ahead.refused(422, "heartbeat_in_future", "hour");
    app.post(path, json!({"watermark": "noon"})).await.refused(422, "invalid_body", "watermark");
    app.post(path, json!({})).await.refused(422, "invalid_body", "watermark");
}

#[tokio::test]
async fn a_heartbeat_with_an_empty_partition_is_for_the_default_one() {
    let app = TestApp::with_query().await;
    let heartbeat = json!({"watermark": "1970-01-01T00:00:01Z", "partition": ""});
    app.post("/v1/streams/clicks/heartbeats", heartbeat).await.expect(200);
    app.click(&[("a", 2), ("a", 25)]).await;
    assert_eq!(each(&app.results("q").await, "/row"), json!([{"page": "a", "n": 1}]));
}

#[tokio::test]
async fn the_manual_clock_goes_forward_only_and_survives_a_restart() {
    let app = TestApp::start().await.restart().await;
    let clock = json!({"now": "1970-01-01T01:00:00.000Z", "kind": "manual"});
    assert_eq!(app.read("/v1/clock").await, clock);
    assert_eq!(
        app.post("/v1/clock", json!({"now": "1970-01-01T01:00:00Z"})).await.expect(200),
        clock
    );
    let back = app.post("/v1/clock", json!({"now": "1970-01-01T00:59:59Z"})).await;
    back.refused(409, "clock_backwards", "01:00:00");
}
