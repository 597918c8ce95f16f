//! `…/lateness`, held against real queries.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::{TestApp, each, with};

const EVENTS: &str = "/v1/streams/clicks/events";
const HOUR: i64 = 3_600_000;

fn per_second(changes: Value) -> Value {
    let spec = json!({
        "from": "clicks", "time": {"field": "ts", "format": "epoch_ms"},
        "watermark": {"delay": "2s"}, "window": {"type": "tumbling", "size": "1s"},
        "select": {"n": "count(*)"}
    });
    with(spec, changes)
}

async fn register(app: &TestApp, name: &str, spec: Value) {
    let answer = app.put(&format!("/v1/queries/{name}?replace=true&reset=true"), spec).await;
    assert!(answer.status < 300, "{answer:?}");
}

/// The counts of the spec with another delay, once it has read everything.
async fn really(app: &TestApp, mut spec: Value, delay: &Value) -> Value {
    spec["watermark"]["delay"] = delay.clone();
    register(app, "real", spec).await;
    let counts = app.steer("real", "drain").await["counts"].take();
    app.delete("/v1/queries/real").await.expect(204);
    counts
}

/// How many events of `clicks` from that offset on `q` itself has lost.
async fn lost_from(app: &TestApp, offset: u64) -> usize {
    let page = app.read("/v1/queries/q/rejects?limit=1000").await;
    let is_lost = |it: &&Value| it["reason"] == "late" && it["offset"].as_u64().unwrap() >= offset;
    page["rejects"].as_array().unwrap().iter().filter(is_lost).count()
}

/// Of 1,000 events, 10% are up to a second behind the highest time so far, 5% more up to 10 seconds,
/// and 1% up to an hour.
async fn with_stragglers() -> TestApp {
    let app = TestApp::start().await;
    app.set_clock("1970-01-01T02:00:00Z").await;
    let (mut random, mut highest) = (Rng::with_seed(1), HOUR);
    for _ in 0..10 {
        let event = |number| {
            let behind = match number {
                ..84 => 0,
                84..94 => random.i64(1..=1000),
                94..99 => random.i64(1001..=10_000),
                _ => random.i64(11_000..=HOUR),
            };
            highest += if behind == 0 { 37 } else { 0 };
            json!({"ts": highest - behind})
        };
        app.post(EVENTS, (0..100).map(event).collect()).await.expect(200);
    }
    register(&app, "q", per_second(json!({}))).await;
    app
}

#[tokio::test]
async fn with_no_delay_every_straggler_is_behind() {
    let app = with_stragglers().await;
    let report = app.read("/v1/queries/q/lateness?delays=1h,0s,1s,10s").await;
    assert_eq!(each(&report["candidates"], "/delay"), json!(["0s", "1s", "10s", "1h"]));
    assert_eq!(each(&report["candidates"], "/behind"), json!([160, 60, 10, 0]));
    assert_eq!((&report["events"], &report["recommended"]), (&json!(1000), &json!("1h")));
    for candidate in report["candidates"].as_array().unwrap() {
        let counts = really(&app, per_second(json!({})), &candidate["delay"]).await;
        assert_eq!(candidate["late"], counts["late"], "{candidate}");
    }
    assert_eq!(report["current"]["delay"], "2s");
    assert_eq!(report["current"]["late"], app.read("/v1/queries/q").await["counts"]["late"]);

    for (params, recommended) in [
        ("delays=0s,10s,1h&completeness=0.99", json!("10s")),
        ("delays=0s&delays=10s", Value::Null),
    ] {
        let report = app.read(&format!("/v1/queries/q/lateness?{params}")).await;
        assert_eq!(report["recommended"], recommended, "{params}");
    }
}

#[tokio::test]
async fn the_delays_that_it_picks_span_the_disorder() {
    let app = with_stragglers().await;
    let report = app.read("/v1/queries/q/lateness?completeness=0.99").await;
    let candidates = report["candidates"].as_array().unwrap();
    assert!((6..=12).contains(&candidates.len()), "{candidates:?}");
    assert_eq!(candidates[0]["delay"], "0s");
    let last = candidates.last().unwrap();
    assert_eq!((&last["delay"], &last["behind"]), (&json!("1h"), &json!(0)));
    assert_eq!(report["recommended"], "10s");
}

/// Three partitions out of order, with duplicates, unusable events, heartbeats and pauses.
async fn with_disorder() -> TestApp {
    let app = TestApp::start().await;
    let mut random = Rng::with_seed(7);
    let mut second = 0;
    for request in 0..24 {
        second += random.i64(0..5);
        app.set_clock(&format!("1970-01-01T01:{:02}:{:02}Z", second / 60, second % 60)).await;
        let (partition, now) = (random.choice(["a", "a", "b", "c"]).unwrap(), HOUR + second * 1000);
        let event = |_| match random.u8(..20) {
            0 => json!({"ts": "soon"}),
            1 => json!({"ts": now - 20_000, "id": 0, "amount": "lots"}),
            _ => json!({
                "ts": now + 500 - random.i64(0..160).pow(2), "id": random.u8(..60),
                "amount": random.u8(..4)
            }),
        };
        let events = (0..15).map(event).collect();
        app.post(&format!("{EVENTS}?partition={partition}"), events).await.expect(200);
        if request == 9 {
            let heartbeat = json!({"watermark": "1970-01-01T01:00:05Z"});
            app.post("/v1/streams/clicks/heartbeats", heartbeat).await.expect(200);
        }
    }
    app
}

#[tokio::test]
async fn each_count_is_that_of_a_real_query() {
    let app = with_disorder().await;
    let watermark = |options| json!({"watermark": with(json!({"delay": "2s"}), options)});
    let join = "SELECT a.id FROM clicks a JOIN clicks b ON a.id = b.id \
                AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '1' SECOND";
    let variants = [
        json!({"where": "amount > 0", "select": {"total": "sum(amount)"}, "allowed_lateness": "1s"}),
        json!({"dedupe": ["id"]}),
        json!({"dedupe": ["id"], "dedupe_within": "20s"}),
        json!({"window": {"type": "session", "gap": "300ms"}, "group_by": ["amount"], "output": "update"}),
        json!({"window": {"type": "sliding", "size": "3s", "slide": "1s"}}),
        json!({"sql": join, "from": null, "window": null, "select": null}),
        with(
            watermark(json!({"emit": "per_batch"})),
            json!({"trigger": {"type": "interval", "every": "4s"}}),
        ),
        watermark(json!({"idle_timeout": "3s", "on_idle": "advance"})),
        watermark(json!({"max_drift": "2s"})),
        watermark(json!({"strategy": "processing_time"})),
        json!({"start_offset": 100}),
    ];
    for changes in variants {
        let spec = per_second(changes);
        register(&app, "q", spec.clone()).await;
        let report = app.read("/v1/queries/q/lateness?delays=0s,3s,9s").await;
        assert!(
            report["candidates"][0]["late"].as_u64() > report["candidates"][2]["late"].as_u64()
        );
        for candidate in report["candidates"].as_array().unwrap() {
            let counts = really(&app, spec.clone(), &candidate["delay"]).await;
            let measured = (&report["events"], &candidate["late"]);
            assert_eq!(measured, (&counts["read"], &counts["late"]), "{candidate} of {spec}");
        }
    }
}

/// A window of one millisecond is gone exactly when its event is behind the watermark.
#[tokio::test]
async fn behind_is_what_the_shortest_windows_lose() {
    let app = with_disorder().await;
    register(&app, "q", per_second(json!({"output": "complete"}))).await;
    let report = app.read("/v1/queries/q/lateness?delays=0s,3s").await;
    for candidate in report["candidates"].as_array().unwrap() {
        let shortest = per_second(json!({"window": {"type": "tumbling", "size": "1ms"}}));
        let counts = really(&app, shortest, &candidate["delay"]).await;
        assert_eq!((&candidate["behind"], &candidate["late"]), (&counts["late"], &json!(0)));
    }
}

#[tokio::test]
async fn a_long_log_is_replayed_from_a_stated_offset() {
    let app = with_stragglers().await;
    let report = app.read("/v1/queries/q/lateness?delays=2s&max_events=212").await;
    let replayed = json!([{"source": "clicks", "start_offset": 788, "end_offset": 1000}]);
    assert_eq!((&report["sources"], &report["truncated"]), (&replayed, &json!(true)));
    assert_eq!(report["events"], 212);
    assert_eq!(report["candidates"][0]["late"], lost_from(&app, 788).await);
    assert_eq!(
        app.read("/v1/queries/q/lateness?delays=0s&max_events=1000").await["truncated"],
        false
    );

    app.post(EVENTS, vec![json!({"ts": HOUR}); 1500].into()).await.expect(200);
    let report = app.read("/v1/queries/q/lateness?delays=0s").await;
    assert_eq!(report["sample"].as_array().unwrap().len(), 834, "every third of 2,500");
}

#[tokio::test]
async fn the_sides_of_a_union_are_cut_at_one_moment() {
    let app = TestApp::start().await;
    let sql = "SELECT count(*) AS n FROM (SELECT ts FROM clicks UNION ALL SELECT ts FROM views) \
               GROUP BY TUMBLE(ts, INTERVAL '1' SECOND)";
    let spec = per_second(json!({"sql": sql, "from": null, "window": null, "select": null}));
    register(&app, "q", spec).await;
    for second in 0..10 {
        app.set_clock(&format!("1970-01-01T01:00:0{second}Z")).await;
        let event = |behind: i64| json!({"ts": (second - behind) * 1000});
        app.post(EVENTS, [0, 5, 0, 3].map(event).into()).await.expect(200);
        app.post("/v1/streams/views/events", event(0)).await.expect(200);
    }
    let report = app.read("/v1/queries/q/lateness?delays=2s&max_events=24").await;
    assert_eq!(each(&report["sources"], "/start_offset"), json!([28, 7]));
    assert_eq!(report["events"], 15);
    assert_eq!(report["candidates"][0]["late"], lost_from(&app, 28).await);
    assert_ne!(report["candidates"][0]["late"], 0);
}

#[tokio::test]
async fn a_truncated_replay_knows_the_watermark_from_before() {
    let app = TestApp::start().await;
    app.set_clock("1970-01-01T04:10:00Z").await;
    register(&app, "q", per_second(json!({"watermark": {"delay": "1s"}}))).await;
    for minutes in [249..250, 190..240] {
        let events = minutes.map(|minute| json!({"ts": minute * 60_000})).collect();
        app.post(EVENTS, events).await.expect(200);
    }
    let report = app.read("/v1/queries/q/lateness?max_events=50").await;
    assert_eq!((&report["events"], &report["current"]["late"]), (&json!(50), &json!(50)));
    assert_eq!((&report["truncated"], &report["recommended"]), (&json!(true), &json!("1h")));
}

#[tokio::test]
async fn a_truncated_replay_does_not_wait_again_for_an_idle_partition() {
    // The second is more than the warm-up reaches back over.
    for between in [1, 10_100] {
        let app = TestApp::start().await;
        app.set_clock("1970-01-01T01:00:00Z").await;
        app.put("/v1/streams/clicks", json!({"partitions": ["a", "b"]})).await.expect(201);
        let watermark = json!({"delay": "0s", "idle_timeout": "5m"});
        register(&app, "q", per_second(json!({"watermark": watermark}))).await;
        let (to_a, now) = (format!("{EVENTS}?partition=a"), HOUR + 600_000);
        app.post(&to_a, json!({"ts": HOUR})).await.expect(200);
        app.set_clock("1970-01-01T01:10:00Z").await;
        app.post(&to_a, vec![json!({"ts": now}); between].into()).await.expect(200);
        let events = (0..100).map(|number| json!({"ts": now - number % 2 * 300_000})).collect();
        app.post(&to_a, events).await.expect(200);
        let report = app.read("/v1/queries/q/lateness?max_events=90").await;
        assert_eq!((&report["events"], &report["current"]["late"]), (&json!(90), &json!(45)));
        assert_eq!(report["recommended"], "5m", "{between}");
    }
}

#[tokio::test]
async fn no_delay_is_recommended_unless_an_event_met_a_watermark() {
    for (declared, time) in [(json!(["default"]), json!("soon")), (json!(["mute"]), json!(HOUR))] {
        let app = TestApp::start().await;
        app.put("/v1/streams/clicks", json!({"partitions": declared})).await.expect(201);
        register(&app, "q", per_second(json!({}))).await;
        app.post(EVENTS, vec![json!({"ts": time}); 3].into()).await.expect(200);
        let report = app.read("/v1/queries/q/lateness").await;
        assert_eq!((&report["events"], &report["recommended"]), (&json!(3), &Value::Null));
    }
}

#[tokio::test]
async fn what_retention_took_is_not_replayed() {
    let app = TestApp::start().await;
    app.put("/v1/streams/clicks", json!({"retention": {"max_age": "1m"}})).await.expect(201);
    register(&app, "q", per_second(json!({}))).await;
    app.post(EVENTS, json!([{"ts": 1}, {"ts": 2}])).await.expect(200);
    app.set_clock("1970-01-01T02:00:00Z").await;
    app.post(EVENTS, json!({"ts": 3})).await.expect(200);
    let report = app.read("/v1/queries/q/lateness").await;
    let replayed = json!([{"source": "clicks", "start_offset": 2, "end_offset": 3}]);
    assert_eq!((&report["sources"], &report["truncated"]), (&replayed, &json!(false)));
}

#[tokio::test]
async fn lag_and_the_sample_show_single_events() {
    let app = TestApp::start().await;
    register(&app, "q", per_second(json!({}))).await;
    let empty = app.read("/v1/queries/q/lateness").await;
    assert_eq!((&empty["lag_ms"], &empty["recommended"]), (&Value::Null, &Value::Null));

    app.post(EVENTS, (0..1000).map(|lag| json!({"ts": HOUR - 10 * lag})).collect())
        .await
        .expect(200);
    let report = app.read("/v1/queries/q/lateness").await;
    let lag = json!({"min": 0, "p50": 4990, "p90": 8990, "p99": 9890, "p999": 9980, "max": 9990});
    assert_eq!(report["lag_ms"], lag);
    let last = json!({
        "event_time": "1970-01-01T00:59:50.010Z", "append_time": "1970-01-01T01:00:00.000Z",
        "watermark": "1970-01-01T00:59:58.000Z", "late": true, "partition": "default"
    });
    assert_eq!((&report["sample"][0]["watermark"], &report["sample"][999]), (&Value::Null, &last));

    let records = ["a", "b"].map(|name| json!({"partition": name, "value": {"ts": HOUR}}));
    app.post("/v1/streams/clicks/records", json!(records)).await.expect(200);
    let newest = app.read("/v1/queries/q/lateness?max_events=3").await;
    assert_eq!(each(&newest["sample"], "/partition"), json!(["default", "a", "b"]));
}

#[tokio::test]
async fn a_query_that_reads_another_has_no_delay_to_choose() {
    let app = with_stragglers().await;
    register(&app, "copy", json!({"from": "queries.q"})).await;
    let report = app.read("/v1/queries/copy/lateness?delays=1s").await;
    assert_eq!((&report["candidates"], &report["current"]["delay"]), (&json!([]), &Value::Null));
    assert_eq!(report["events"], app.read("/v1/queries/q").await["last_seq"]);
}

#[tokio::test]
async fn what_cannot_be_replayed_is_refused() {
    let app = TestApp::with_flags(&["--max-state-bytes", "64KiB"]).await;
    app.set_clock("1970-01-01T01:00:00Z").await;
    register(&app, "q", per_second(json!({}))).await;
    app.post(EVENTS, (0..3000).map(|second| json!({"ts": second * 1000})).collect())
        .await
        .expect(200);
    let get = async |params: &str| app.get(&format!("/v1/queries/q/lateness?{params}")).await;
    get("delays=1s").await.expect(200);
    get("delays=1h").await.refused(422, "replay_failed", "max_events");
    for params in
        ["delays=5", "delays=-1s", "delays=", "completeness=0", "completeness=NaN", "max_events=0"]
    {
        get(params).await.refused(400, "bad_parameter", params.split('=').next().unwrap());
    }
    get(&format!("delays={}", ["1s"; 17].join(","))).await.refused(
        400,
        "bad_parameter",
        "at most 16",
    );
}
