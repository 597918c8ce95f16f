//! Appending: formats, bad lines and idempotency.

use std::io::Write;

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::support::{Answer, Ask, TestApp, each};

const EVENTS: &str = "/v1/streams/s/events";

async fn stored(app: &TestApp, stream: &str) -> Value {
    each(&app.read(&format!("/v1/streams/{stream}/records")).await["records"], "/value")
}

pub async fn with_key(app: &TestApp, path: &str, key: &str, body: &str) -> Answer {
    app.request("POST", path).header("idempotency-key", key).body(body.to_owned()).answer().await
}

#[tokio::test]
async fn offsets_count_on_from_request_to_request() {
    let app = TestApp::start().await;
    let cases = [
        ("{}", json!({"accepted": 1, "first_offset": 0, "last_offset": 0})),
        ("[]", json!({"accepted": 0, "first_offset": null, "last_offset": null})),
        ("{}\n{}", json!({"accepted": 2, "first_offset": 1, "last_offset": 2})),
    ];
    for (body, expected) in cases {
        assert_eq!(app.post_raw(EVENTS, body).await.expect(200), expected);
    }
}

#[tokio::test]
async fn every_format_gives_the_same_events() {
    let app = TestApp::start().await;
    let ndjson = b"{\"a\":1,\"b\":null}\n";
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(ndjson).unwrap();
    let (gzip, zstd) = (gzip.finish().unwrap(), zstd::encode_all(&ndjson[..], 1).unwrap());
    let cloud_event =
        br#"{"specversion":"1.0","id":"1","source":"/","type":"t","data":{"a":1,"b":null}}"#;
    let cases: [(&str, (&str, &str), &[u8]); 7] = [
        ("", ("content-type", "application/x-www-form-urlencoded"), ndjson),
        ("", ("content-type", "text/plain;charset=UTF-8"), ndjson),
        ("", ("content-encoding", "gzip"), &gzip),
        ("", ("content-encoding", "zstd"), &zstd),
        ("?null=-&null=NA", ("content-type", "text/csv"), b"a,b\r\n1,NA\r\n"),
        ("", ("content-type", "application/cloudevents+json"), cloud_event),
        ("", ("ce-specversion", "1.0"), ndjson),
    ];
    for (index, (params, (name, value), body)) in cases.into_iter().enumerate() {
        let request = app.request("POST", &format!("/v1/streams/s{index}/events{params}"));
        request.header(name, value).body(body.to_vec()).answer().await.expect(200);
        let events = stored(&app, &format!("s{index}")).await;
        assert_eq!(
            [each(&events, "/a"), each(&events, "/b")],
            [json!([1]), json!([null])],
            "{value}"
        );
    }
}

#[tokio::test]
async fn headers_and_parameters_fill_the_envelope() {
    let app = TestApp::start().await;
    let request = app.request("POST", "/v1/streams/s/events?partition=z%C3%BCrich%201");
    let request = request.header("ce-specversion", "1.0").header("ce-time", "1970-01-01T00:00:05Z");
    request.json(&json!({"a": 1})).answer().await.expect(200);
    let record = app.read("/v1/streams/s/records").await["records"][0].take();
    assert_eq!(record["partition"], "zürich 1");
    assert_eq!(record["timestamp"], "1970-01-01T00:00:05.000Z");
}

#[tokio::test]
async fn the_headers_of_a_cloud_event_are_unquoted_and_decoded_once() {
    let app = TestApp::start().await;
    let send = async |key| {
        let request = app.request("POST", EVENTS).header("ce-specversion", "1.0");
        let request = request.header("ce-time", "\"1970-01-01T01:00:05%2B01:00\"");
        request.header("ce-partitionkey", key).body("{}").answer().await
    };
    for key in ["Zo%C3%ab%20M", "%2541+", r#""a \"b\" \\ %22""#, "100%", r#""a"b"#] {
        send(key).await.expect(200);
    }
    send("%C0%A0").await.refused(400, "bad_header", "ce-partitionkey");
    let records = app.read("/v1/streams/s/records").await["records"].take();
    assert_eq!(each(&records, "/key"), json!(["Zoë M", "%41+", r#"a "b" \ ""#, "100%", r#""a"b"#]));
    assert_eq!(records[0]["timestamp"], "1970-01-01T00:00:05.000Z");
}

#[tokio::test]
async fn a_decimal_mark_is_asked_for_and_belongs_to_the_request() {
    let app = TestApp::start().await;
    let table = "k;v\na;1,234\n";
    app.post_raw(EVENTS, table).await.refused(400, "bad_event", "?decimal=comma");
    with_key(&app, &format!("{EVENTS}?decimal=point"), "k", table).await.expect(200);
    with_key(&app, &format!("{EVENTS}?decimal=comma"), "k", table).await.expect(422);
    assert_eq!(stored(&app, "s").await, json!([{"k": "a", "v": 1234}]));
}

#[tokio::test]
async fn a_bad_line_refuses_the_request_unless_it_is_skipped() {
    let app = TestApp::start().await;
    let body = "{\"n\":1}\n{\"n\":}\n{\"n\":3}\n";
    assert_eq!(app.post_raw(EVENTS, body).await.refused(400, "bad_event", "line 2")["line"], 2);
    app.get("/v1/streams/s").await.expect(404);

    let answer = app.post_raw("/v1/streams/s/events?on_invalid=skip", body).await.expect(200);
    assert_eq!(
        (each(&answer["skipped"], "/line"), &answer["skipped_count"]),
        (json!([2]), &json!(1))
    );
    assert_eq!(stored(&app, "s").await, json!([{"n": 1}, {"n": 3}]));
}

#[tokio::test]
async fn a_retry_gets_the_first_answer_and_appends_nothing() {
    let app = TestApp::start().await;
    let (path, body) = ("/v1/streams/s/events?on_invalid=skip", "{\"n\":1}\n7\n");
    let first = with_key(&app, path, "k1", body).await.expect(200);
    app.post(EVENTS, json!({"n": 2})).await.expect(200);
    assert_eq!(with_key(&app, path, "\"k1\"", body).await.expect(200), first);
    let app = app.restart().await;
    assert_eq!(with_key(&app, path, "k1", body).await.expect(200), first);
    assert_eq!(stored(&app, "s").await, json!([{"n": 1}, {"n": 2}]));
}

#[tokio::test]
async fn a_key_belongs_to_one_request_of_one_stream_for_a_day() {
    let app = TestApp::start().await;
    with_key(&app, EVENTS, "k", "{}").await.expect(200);
    with_key(&app, EVENTS, "k", "[{}]").await.refused(422, "idempotency_key_reused", "");
    with_key(&app, "/v1/streams/s/events?partition=b", "k", "{}").await.expect(422);
    with_key(&app, "/v1/streams/other/events", "k", "[{}]").await.expect(200);
    with_key(&app, EVENTS, "\"\"", "{}").await.refused(400, "bad_header", "Idempotency-Key");

    app.set_clock("1970-01-02T00:59:59Z").await;
    assert_eq!(with_key(&app, EVENTS, "k", "{}").await.expect(200)["first_offset"], 0);
    app.set_clock("1970-01-02T01:00:01Z").await;
    assert_eq!(with_key(&app, EVENTS, "k", "{}").await.expect(200)["first_offset"], 1);
}

#[tokio::test]
async fn a_refused_request_leaves_its_key_free() {
    let app = TestApp::start().await;
    with_key(&app, EVENTS, "k", "{").await.expect(400);
    with_key(&app, EVENTS, "k", "{}").await.expect(200);
}

#[tokio::test]
async fn racing_retries_append_once() {
    let app = TestApp::start().await;
    for answer in join_all((0..16).map(|_| with_key(&app, EVENTS, "k", "{}"))).await {
        match answer.status {
            200 => assert_eq!(answer.expect(200)["first_offset"], 0),
            _ => drop(answer.refused(409, "request_in_progress", "")),
        }
    }
    assert_eq!(stored(&app, "s").await, json!([{}]));
}

#[tokio::test]
async fn concurrent_appends_each_get_their_own_offset() {
    let app = TestApp::start().await;
    let answers = join_all((0..32).map(|n| app.post(EVENTS, json!({"n": n})))).await;
    let events = stored(&app, "s").await;
    for (n, answer) in answers.iter().enumerate() {
        let offset = answer.expect(200)["first_offset"].as_u64().unwrap();
        assert_eq!(events[offset as usize]["n"], n);
    }
}

#[tokio::test]
async fn a_timestamp_keeps_its_nanoseconds_in_the_log_and_from_query_to_query() {
    let app = TestApp::start().await;
    let ordered = |from: &str| {
        let window = json!({"type": "count", "size": 3});
        json!({"from": from, "window": window, "select": {"order": "array_agg(n)"}})
    };
    let queries = [
        ("direct", ordered("s")),
        ("relay", json!({"from": "s", "select": {"n": "n"}})),
        ("chained", ordered("queries.relay")),
    ];
    let times = ["000002", "000000001", "000"].map(|it| format!("1970-01-01T00:00:00.{it}Z"));
    let record = |n: usize| json!({"value": {"n": n}, "timestamp": times[n]});
    app.post("/v1/streams/s/records", record(0)).await.expect(200);
    let event = app.request("POST", EVENTS).header("ce-specversion", "1.0");
    event.header("ce-time", &times[1]).body(r#"{"n": 1}"#).answer().await.expect(200);
    app.post("/v1/streams/s/records", record(2)).await.expect(200);

    let app = app.restart().await;
    let records = app.read("/v1/streams/s/records").await;
    assert_eq!(each(&records["records"], "/timestamp"), json!(times));
    for (name, spec) in queries {
        app.put(&format!("/v1/queries/{name}"), spec).await.expect(201);
    }
    for name in ["direct", "chained"] {
        assert_eq!(each(&app.results(name).await, "/row/order"), json!([[2, 1, 0]]), "{name}");
    }
}
