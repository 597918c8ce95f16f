//! Each limit, just within it and just past it.

use std::io::Write;

use serde_json::{Value, json};

use crate::append::with_key;
use crate::support::{Ask, Socket, TestApp, count_per_page, each, with};

const EVENTS: &str = "/v1/streams/clicks/events";

/// An object of exactly this many bytes.
fn event(bytes: usize) -> String {
    format!(r#"{{"a":"{}"}}"#, "x".repeat(bytes - 8))
}

/// `text` and as many spaces as make it this long.
fn padded(text: &str, bytes: usize) -> String {
    text.to_owned() + &" ".repeat(bytes - text.len())
}

pub fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn the_size_of_a_body() {
    let app = TestApp::with_flags(&["--max-body-bytes", "1KiB"]).await;
    app.post_raw(EVENTS, padded("{}", 1024)).await.expect(200);
    app.post_raw(EVENTS, padded("{}", 1025)).await.refused(
        413,
        "body_too_large",
        "--max-body-bytes",
    );
    for (bytes, status) in [(1024, 200), (1025, 413)] {
        let request = app.request("POST", EVENTS).header("content-encoding", "gzip");
        request.body(gzip(&padded("{}", bytes))).answer().await.expect(status);

        let mut chunked = Socket::begin_append(app.address, "Transfer-Encoding: chunked\r\n").await;
        let rest = padded("}", bytes - 1);
        chunked.write(&format!("1\r\n{{\r\n{:x}\r\n{rest}\r\n0\r\n\r\n", rest.len())).await;
        assert!(chunked.read_to_close().await.starts_with(&format!("HTTP/1.1 {status}")));
    }
}

#[tokio::test]
async fn a_client_that_sends_all_of_a_refused_body_still_gets_the_refusal() {
    let app = TestApp::with_flags(&["--max-body-bytes", "1KiB"]).await;
    let mut socket = Socket::begin_append(app.address, "Content-Length: 16000000\r\n").await;
    socket.write(&padded("{}", 16_000_000)).await;
    assert!(socket.read_to_close().await.contains("--max-body-bytes"));
}

#[tokio::test]
async fn a_compression_bomb_is_refused_and_gives_its_memory_back() {
    let app = TestApp::with_flags(&["--max-body-bytes", "4MiB", "--max-body-memory", "4MiB"]).await;
    // Both formats allow frames one after another: these hold 2 GiB and 32 GiB.
    let mebibyte = padded("", 1 << 20);
    let zstd = zstd::encode_all(mebibyte.as_bytes(), 1).unwrap();
    for (encoding, bomb) in [("gzip", gzip(&mebibyte).repeat(2048)), ("zstd", zstd.repeat(32_768))]
    {
        assert!(bomb.len() < 4 << 20);
        let request = app.request("POST", EVENTS).header("content-encoding", encoding).body(bomb);
        request.answer().await.refused(413, "body_too_large", "decompressed");
    }
    app.post_raw(EVENTS, padded("{}", 4 << 20)).await.expect(200);
}

#[tokio::test]
async fn the_size_and_nesting_of_an_event() {
    let app = TestApp::with_flags(&["--max-event-bytes", "100", "--max-nesting", "3"]).await;
    app.post_raw(EVENTS, event(100)).await.expect(200);
    app.post_raw(EVENTS, event(101)).await.refused(413, "event_too_large", "--max-event-bytes");
    app.post(EVENTS, json!({"a": [[1]]})).await.expect(200);
    app.post(EVENTS, json!({"a": [[[1]]]})).await.refused(400, "event_too_deep", "--max-nesting");
}

#[tokio::test]
async fn the_size_of_a_spec() {
    let app = TestApp::with_flags(&[]).await;
    let put =
        |bytes| app.request("PUT", "/v1/queries/q").body(padded(r#"{"from":"s"}"#, bytes)).answer();
    put(256 * 1024).await.expect(201);
    put(256 * 1024 + 1).await.refused(413, "body_too_large", "--max-spec-bytes");
}

#[tokio::test]
async fn the_depth_of_an_expression() {
    let nested = |depth| json!({"from": "s", "where": format!("{}a{}", "(".repeat(depth), ")".repeat(depth))});
    let app = TestApp::with_flags(&[]).await;
    app.put("/v1/queries/q", nested(255)).await.expect(201);
    app.put("/v1/queries/r", nested(100_000)).await.refused(
        422,
        "invalid_spec",
        "--max-expression-depth",
    );

    let app = TestApp::with_flags(&["--max-expression-depth", "10"]).await;
    app.put("/v1/queries/q", nested(10)).await.expect(201);
    app.put("/v1/queries/r", nested(11)).await.refused(
        422,
        "invalid_spec",
        "--max-expression-depth",
    );
}

#[tokio::test]
async fn the_windows_of_an_event() {
    let app = TestApp::with_flags(&["--max-windows-per-event", "10"]).await;
    let sliding = |size| {
        with(count_per_page(), json!({"window": {"type": "sliding", "size": size, "slide": "1s"}}))
    };
    app.put("/v1/queries/q", sliding("10s")).await.expect(201);
    app.put("/v1/queries/r", sliding("11s")).await.refused(
        422,
        "invalid_spec",
        "--max-windows-per-event",
    );
}

#[tokio::test]
async fn the_partitions_of_a_stream() {
    let app = TestApp::with_flags(&["--max-partitions", "2"]).await;
    let send = |partition| {
        app.request("POST", EVENTS).query(&[("partition", partition)]).body("{}").answer()
    };
    for partition in ["a", "b", "a"] {
        send(partition).await.expect(200);
    }
    send("c").await.refused(422, "limit_exceeded", "--max-partitions");
    let heartbeat = json!({"watermark": "1970-01-01T00:00:00Z", "partition": "c"});
    app.post("/v1/streams/clicks/heartbeats", heartbeat).await.refused(
        422,
        "limit_exceeded",
        "--max-partitions",
    );
    let declared = app.put("/v1/streams/s", json!({"partitions": ["a", "b", "c"]})).await;
    declared.refused(422, "limit_exceeded", "--max-partitions");
}

#[tokio::test]
async fn events_of_surplus_partitions_are_skipped_on_request() {
    let app = TestApp::with_flags(&["--max-partitions", "2"]).await;
    app.put("/v1/streams/clicks", json!({"partition_field": "p"})).await.expect(201);
    let send = |lines: &[&str]| {
        let body = lines.iter().map(|name| format!("{{\"p\": \"{name}\"}}\n")).collect::<String>();
        app.request("POST", EVENTS).query(&[("on_invalid", "skip")]).body(body).answer()
    };
    send(&["a"]).await.expect(200);
    let (first, second) = tokio::join!(send(&["b", "a"]), send(&["c", "a"]));
    let accepted = [first, second].map(|answer| answer.expect(200)["accepted"].as_u64().unwrap());
    assert_eq!(accepted[0] + accepted[1], 3);

    let answer = send(&["a", "d", "a"]).await.expect(200);
    assert_eq!((&answer["accepted"], &answer["skipped"][0]["line"]), (&json!(2), &json!(2)));
    assert!(answer["skipped"][0]["detail"].as_str().unwrap().contains("--max-partitions"));
    assert_eq!(send(&["e"]).await.expect(200)["skipped_count"], 1);

    app.set_clock("1970-01-31T00:00:00Z").await;
    assert_eq!(send(&["e", "f", "g"]).await.expect(200)["accepted"], 2);
}

#[tokio::test]
async fn the_idempotency_keys_of_a_stream() {
    let app = TestApp::with_flags(&["--max-idempotency-keys", "2"]).await;
    let first = with_key(&app, EVENTS, "a", "{}").await.expect(200);
    app.set_clock("1970-01-01T01:00:00Z").await;
    with_key(&app, EVENTS, "b", "{}").await.expect(200);
    let app = app.restart().await;
    app.set_clock("1970-01-02T00:00:00Z").await;
    with_key(&app, EVENTS, "c", "{}").await.refused(429, "too_many_keys", "--max-idempotency-keys");
    assert_eq!(with_key(&app, EVENTS, "a", "{}").await.expect(200), first);
    assert_eq!(app.post_raw(EVENTS, "{}").await.expect(200)["first_offset"], 2);
    with_key(&app, "/v1/streams/other/events", "c", "{}").await.expect(200);

    app.set_clock("1970-01-02T00:00:00.001Z").await;
    with_key(&app, EVENTS, "c", "{}").await.expect(200);
    with_key(&app, EVENTS, "d", "{}").await.expect(429);
}

#[tokio::test]
async fn a_key_with_a_long_answer_counts_as_several_until_it_expires() {
    let app = TestApp::with_flags(&["--max-idempotency-keys", "10"]).await;
    let (path, body) = (format!("{EVENTS}?on_invalid=skip"), "{}\n7\n".repeat(100));
    with_key(&app, &path, "a", &body).await.expect(200);
    with_key(&app, EVENTS, "b", "{}").await.expect(429);
    app.set_clock("1970-01-03T00:00:00Z").await;
    with_key(&app, EVENTS, "b", "{}").await.expect(200);
}

#[tokio::test]
async fn the_number_of_streams_and_queries() {
    let app = TestApp::with_flags(&["--max-streams", "1", "--max-queries", "1"]).await;
    app.put("/v1/streams/a", json!({})).await.expect(201);
    app.put("/v1/streams/b", json!({})).await.refused(422, "limit_exceeded", "--max-streams");
    app.post("/v1/streams/b/events", json!({})).await.refused(
        422,
        "limit_exceeded",
        "--max-streams",
    );
    app.put("/v1/queries/q", json!({"from": "b"})).await.refused(
        422,
        "limit_exceeded",
        "--max-streams",
    );
    app.put("/v1/queries/q", json!({"from": "a"})).await.expect(201);
    app.put("/v1/queries/r", json!({"from": "a"})).await.refused(
        422,
        "limit_exceeded",
        "--max-queries",
    );
    app.put("/v1/queries/q?replace=true", json!({"from": "a", "where": "x > 1"})).await.expect(200);
}

#[tokio::test]
async fn the_number_of_feeds() {
    let app = TestApp::with_flags(&["--max-feeds", "2"]).await;
    for name in ["q", "r"] {
        app.put(&format!("/v1/queries/{name}"), count_per_page()).await.expect(201);
    }
    let path = "/v1/queries/q/results/stream";
    let _first = app.subscribe(path).await;
    let mut second = app.subscribe("/v1/queries/r/results/stream").await;
    app.get(path).await.refused(429, "too_many_feeds", "--max-feeds");
    app.get("/v1/queries/q/results?wait=1s").await.refused(429, "too_many_feeds", "--max-feeds");
    app.get("/v1/queries/q/results").await.expect(200);

    app.steer("r", "drain").await;
    while second.next().await.is_some() {}
    app.subscribe(path).await;
}

#[tokio::test]
async fn the_state_of_a_query() {
    let app = TestApp::with_flags(&["--max-state-bytes", "64KiB"]).await;
    app.put("/v1/queries/q", count_per_page()).await.expect(201);
    app.put("/v1/queries/small", with(count_per_page(), json!({"group_by": null})))
        .await
        .expect(201);
    app.click(&[("a", 0)]).await;
    assert_eq!(app.read("/v1/queries/q").await["state"], "running");
    let pages: Value = (0..5000).map(|page| json!({"page": page, "ts": 0})).collect();
    app.post(EVENTS, pages).await.expect(200);

    let queries = app.read("/v1/queries").await["queries"].take();
    assert_eq!(each(&queries, "/state"), json!(["failed", "running"]));
    assert!(queries[0]["error"].as_str().unwrap().contains("--max-state-bytes"), "{queries}");
}

#[tokio::test]
async fn the_rows_of_a_select() {
    let app = TestApp::with_flags(&["--max-select-rows", "2"]).await;
    for (count, truncated) in [(2, false), (1, true)] {
        app.click(&[("a", 0)].repeat(count)).await;
        let answer =
            app.post("/v1/sql", json!({"sql": "SELECT page FROM clicks"})).await.expect(200);
        assert_eq!(each(&answer["results"][0]["rows"], "/page"), json!(["a", "a"]));
        assert_eq!(answer["results"][0]["truncated"], truncated);
    }
}

#[tokio::test]
async fn the_memory_of_all_bodies() {
    let flags =
        ["--max-body-bytes", "8KiB", "--max-body-memory", "10KiB", "--max-body-wait", "1ms"];
    let app = TestApp::with_flags(&flags).await;
    let mut held = Socket::hold_append(app.address, 8192).await;
    app.post_raw(EVENTS, event(2048)).await.expect(200);
    let busy = app.post_raw(EVENTS, event(2049)).await;
    busy.refused(429, "server_busy", "--max-body-memory");
    assert_eq!(busy.headers["retry-after"], "1");

    held.write(&event(8192)).await;
    assert!(held.read_to_close().await.starts_with("HTTP/1.1 200"));
    app.post_raw(EVENTS, event(8192)).await.expect(200);
}

#[tokio::test]
async fn the_free_disk() {
    let app = TestApp::with_flags(&["--min-free-disk", "1000000TB"]).await;
    app.post(EVENTS, json!({})).await.refused(507, "disk_full", "--min-free-disk");
    app.get("/v1/streams").await.expect(200);
}
