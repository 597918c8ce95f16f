//! Reading results: polling, server-sent events and the table.

use serde_json::{Value, json};

use crate::support::{Ask, Feed, TestApp, count_per_page, each, with};

const STREAM: &str = "/v1/queries/q/results/stream";

/// `q` with three results, for the pages a, b and c.
async fn with_results() -> TestApp {
    let app = TestApp::with_query().await;
    app.click(&[("a", 1), ("b", 10), ("c", 20), ("d", 30)]).await;
    app
}

#[tokio::test]
async fn a_result_has_the_documented_fields() {
    let app = TestApp::with_query().await;
    app.click(&[("a", 1), ("a", 2), ("a", 11)]).await;
    let watermark = "1970-01-01T00:00:11.000Z";
    let result = json!({
        "seq": 1, "kind": "on_time",
        "window": {"start": "1970-01-01T00:00:00.000Z", "end": "1970-01-01T00:00:10.000Z"},
        "key": {"page": "a"}, "row": {"page": "a", "n": 2}, "final": true, "last_in_batch": true,
        "watermark": watermark, "processing_time": "1970-01-01T01:00:00.000Z"
    });
    let page = json!({"results": [result], "next": 1, "watermark": watermark, "caught_up": true});
    assert_eq!(app.read("/v1/queries/q/results").await, page);
    let event = app.subscribe(STREAM).await.next().await;
    assert_eq!(event, Some(json!({"event": null, "id": "1", "data": result})));
}

#[tokio::test]
async fn polling_follows_the_cursor() {
    let app = with_results().await;
    let cases = [
        ("limit=2", json!([1, 2]), 2),
        ("after=2", json!([3]), 3),
        ("after=3", json!([]), 3),
        ("after=3&wait=1ms", json!([]), 3),
        ("after=1&wait=5m", json!([2, 3]), 3),
        ("start=latest", json!([]), 3),
    ];
    for (params, seqs, next) in cases {
        let page = app.read(&format!("/v1/queries/q/results?{params}")).await;
        assert_eq!(
            (each(&page["results"], "/seq"), &page["next"]),
            (seqs, &json!(next)),
            "{params}"
        );
    }
}

#[tokio::test]
async fn a_cursor_that_was_never_given_out_is_refused() {
    let mut app = with_results().await;
    for _ in 0..2 {
        for path in [
            "queries/q/results?after=4",
            "queries/q/results?after=4&wait=5m&kinds=late",
            "queries/q/results?after=18446744073709551615",
            "queries/q/results/stream?after=4",
            "queries/q/rejects?after=1",
            "queries/q/rejects/stream?after=1",
            "feed?queries=q&after=4",
        ] {
            app.get(&format!("/v1/{path}")).await.refused(400, "bad_cursor", "never given out");
        }
        app.steer("q", "pause").await;
        app = app.restart().await;
    }
}

#[tokio::test]
async fn a_long_poll_returns_with_the_next_result() {
    let app = with_results().await;
    let poll = app.read("/v1/queries/q/results?after=3&wait=5m");
    let write = async {
        app.click(&[("d", 31)]).await;
        app.click(&[("e", 40)]).await;
    };
    let (page, ()) = tokio::join!(poll, write);
    assert_eq!(each(&page["results"], "/row"), json!([{"page": "d", "n": 2}]));
}

#[tokio::test]
async fn rejects_have_a_feed_of_their_own() {
    let app = with_results().await;
    let mut feed = app.subscribe("/v1/queries/q/rejects/stream").await;
    app.click(&[("z", 5)]).await;
    let reject = app.read("/v1/queries/q/rejects").await["rejects"][0].take();
    let expected = json!({
        "seq": 1, "reason": "late", "stream": "clicks", "offset": 4, "event": {"page": "z", "ts": 5},
        "event_time": "1970-01-01T00:00:05.000Z", "watermark": "1970-01-01T00:00:30.000Z"
    });
    assert_eq!(with(reject.clone(), expected), reject);
    assert_eq!(feed.next().await.unwrap()["data"], reject);
}

#[tokio::test]
async fn a_feed_is_not_buffered_and_tells_the_watermark() {
    let app = TestApp::with_query().await;
    let mut feed = Feed::open(app.request("GET", STREAM).header("accept-encoding", "gzip")).await;
    let headers = feed.response.headers();
    assert_eq!(headers["content-type"], "text/event-stream");
    assert_eq!(headers["x-accel-buffering"], "no");
    assert!(!headers.contains_key("content-encoding"));
    app.click(&[("a", 3)]).await;
    let data = json!({"watermark": "1970-01-01T00:00:03.000Z"});
    assert_eq!(feed.event().await, Some(json!({"event": "watermark", "id": null, "data": data})));
}

#[tokio::test]
async fn a_feed_resumes_across_a_restart_with_no_gap_and_no_repeat() {
    let app = with_results().await;
    let path = format!("{STREAM}?after=1");
    let mut feed = app.subscribe(&path).await;
    assert_eq!(feed.next().await.unwrap()["id"], "2");
    assert_eq!(feed.next().await.unwrap()["id"], "3");
    let app = app.restart().await;
    assert_eq!(feed.next().await, None, "a stop closes the feed with no `end`");

    app.click(&[("e", 40)]).await;
    let mut feed = Feed::open(app.request("GET", &path).header("last-event-id", "3")).await;
    assert_eq!(feed.next().await.unwrap()["id"], "4");
    app.click(&[("f", 50)]).await;
    assert_eq!(feed.next().await.unwrap()["id"], "5");
}

#[tokio::test]
async fn a_feed_from_latest_tells_the_client_where_to_resume() {
    let app = with_results().await;
    let mut feed = app.subscribe(&format!("{STREAM}?start=latest")).await;
    assert_eq!(feed.block().await.unwrap(), "id: 3");
    app.click(&[("e", 40)]).await;
    assert_eq!(feed.next().await.unwrap()["id"], "4");
}

#[tokio::test]
async fn a_feed_ends_with_its_query_and_a_reconnect_gets_204() {
    for (method, path, reason) in [("POST", "/drain", "finished"), ("DELETE", "", "deleted")] {
        let app = TestApp::with_query().await;
        let mut feed = app.subscribe(STREAM).await;
        app.request(method, &format!("/v1/queries/q{path}")).answer().await;
        let end = json!({"event": "end", "id": null, "data": {"reason": reason}});
        assert_eq!([feed.next().await, feed.next().await], [Some(end), None]);
        app.request("GET", STREAM).header("last-event-id", "0").answer().await.expect(204);
    }
}

#[tokio::test]
async fn a_feed_stays_open_when_its_query_is_replaced() {
    let app = with_results().await;
    let mut feed = app.subscribe(&format!("{STREAM}?after=2")).await;
    assert_eq!(feed.next().await.unwrap()["id"], "3");
    let spec = with(count_per_page(), json!({"where": "page = 'b'"}));
    app.put("/v1/queries/q?replace=true", spec).await.expect(200);
    assert_eq!(feed.next().await.unwrap()["data"]["kind"], "reset");
    assert_eq!(feed.next().await.unwrap()["data"]["row"]["page"], "b");
}

#[tokio::test]
async fn a_stalled_reader_holds_no_one_up_and_loses_nothing() {
    let app = TestApp::start().await;
    app.put("/v1/queries/q", json!({"from": "clicks"})).await.expect(201);
    let mut readers = [app.subscribe(STREAM).await, app.subscribe(STREAM).await];
    // More than the socket's buffers hold.
    let page = "x".repeat(200_000);
    for _ in 0..50 {
        app.click(&[(&page, 1)]).await;
    }
    for reader in &mut readers {
        for seq in 1..=50 {
            assert_eq!(reader.next().await.unwrap()["data"]["seq"], seq);
        }
    }
}

#[tokio::test]
async fn all_pages_of_the_table_are_as_of_one_seq() {
    let app = TestApp::with_query().await;
    app.click(&[("old", 1), ("a", 10), ("b", 11), ("c", 12), ("a", 13)]).await;
    let first = app.read("/v1/queries/q/table?limit=2").await;
    app.click(&[("a", 14), ("b", 14), ("c", 14), ("d", 20)]).await;
    let cursor = [("cursor", first["next_cursor"].as_str().unwrap())];
    let second =
        app.request("GET", "/v1/queries/q/table").query(&cursor).answer().await.expect(200);
    assert_eq!(
        [&first["seq"], &second["seq"], &second["next_cursor"]],
        [&json!(1), &json!(1), &Value::Null]
    );

    let rows = [&first, &second].into_iter().flat_map(|page| page["rows"].as_array().unwrap());
    let mut rows: Vec<_> = rows.map(|row| row["row"].clone()).collect();
    rows.sort_by_key(|row| row["page"].to_string());
    assert_eq!(
        json!(rows),
        json!([{"page": "a", "n": 2}, {"page": "b", "n": 1}, {"page": "c", "n": 1}])
    );
    assert_eq!(
        each(&app.read("/v1/queries/q/table").await["rows"], "/key"),
        json!([{"page": "d"}])
    );
}
