//! `…/repair`, as a client sees it.

use serde_json::{Value, json};

use crate::support::{TestApp, count_per_page, each, tidegate, with};

const REPAIR: &str = "/v1/queries/q/repair";

/// Two of its events are late, in two windows.
async fn losing(changes: Value) -> TestApp {
    let app = TestApp::start().await;
    app.put("/v1/queries/q", with(count_per_page(), changes)).await.expect(201);
    app.click(&[("/a", 1), ("/a", 25), ("/a", 2), ("/b", 12)]).await;
    app
}

fn outcome(repair: &Value) -> Value {
    let fields = ["state", "events_repaired", "corrections", "retractions", "lost_events"];
    fields.iter().map(|field| repair[field].clone()).collect()
}

#[tokio::test]
async fn the_explanation_names_the_loss_until_a_repair_has_made_it_good() {
    let app = losing(json!({})).await;
    let report = app.read("/v1/queries/q/watermark").await;
    let text = "The results lack 2 events that came late, with times from 00:00:02 to 00:00:13. \
                POST /v1/queries/q/repair brings them in. ";
    assert_eq!(report["cause"], "losing_events");
    assert!(report["explanation"].as_str().unwrap().starts_with(text), "{report}");

    let tried = app.post(REPAIR, json!({"dry_run": true})).await.expect(200);
    assert_eq!(
        (outcome(&tried), &tried["dry_run"]),
        (json!(["finished", 2, 2, 0, 2]), &json!(true))
    );
    assert_eq!(outcome(&app.read(REPAIR).await), json!(["none", 0, 0, 0, 2]));
    let part = app.post(REPAIR, json!({"to": "1970-01-01T00:00:01Z"})).await.expect(200);
    assert_eq!(outcome(&part), json!(["finished", 1, 1, 0, 1]));
    assert_eq!(part["unrepaired"]["from"], "1970-01-01T00:00:12.000Z");
    let app = app.restart().await;
    assert_eq!(
        outcome(&app.post_raw(REPAIR, "").await.expect(200)),
        json!(["finished", 1, 1, 0, 0])
    );
    let again = app.post(REPAIR, json!({"from": "1970-01-01T00:00:00Z"})).await.expect(200);
    assert_eq!(outcome(&again), json!(["finished", 0, 0, 0, 0]));

    let results = app.results("q").await;
    assert_eq!(each(&results, "/kind"), json!(["on_time", "correction", "correction"]));
    assert_eq!(each(&results, "/row/n"), json!([1, 2, 1]));
    assert_eq!(app.read("/v1/queries/q").await["lost_events"], 0);
    assert_ne!(app.read("/v1/queries/q/watermark").await["cause"], "losing_events");
    let sql = json!({"sql": "SELECT sum(n) AS n FROM queries.q"});
    let selected = app.post("/v1/sql", sql).await.expect(200);
    assert_eq!(
        selected["results"][0]["rows"],
        json!([{"n": 4}]),
        "with the open window: {selected}"
    );
    let metrics = app.get("/metrics").await.text;
    for line in ["lost_events{query=\"q\"} 0", "repaired_events_total{query=\"q\"} 2"] {
        assert!(metrics.contains(line), "no {line} in {metrics}");
    }
}

#[tokio::test]
async fn a_spec_can_ask_for_repairs_with_no_replacement() {
    let app = losing(json!({})).await;
    app.put("/v1/queries/q", with(count_per_page(), json!({"repair": {"every": "1h"}})))
        .await
        .expect(200);
    app.set_clock("1970-01-01T01:59:59Z").await;
    assert_eq!(each(&app.results("q").await, "/row/n"), json!([1]));
    app.set_clock("1970-01-01T02:00:00Z").await;
    assert_eq!(each(&app.results("q").await, "/row/n"), json!([1, 2, 1]));
}

#[tokio::test]
async fn what_cannot_be_repaired_is_refused_by_name() {
    let shows_watermark = json!({"where": "CURRENT_WATERMARK(ts) IS NULL OR page <> ''"});
    let app = losing(shows_watermark.clone()).await;
    app.post_raw(REPAIR, "").await.refused(422, "not_repairable", "CURRENT_WATERMARK");
    for (changes, mention) in [
        (with(shows_watermark, json!({"repair": {"every": "1h"}})), "CURRENT_WATERMARK"),
        (json!({"repair": {}}), "is required"),
        (json!({"repair": {"every": "1ms"}}), "at least 1s"),
    ] {
        let answer = app.put("/v1/queries/other", with(count_per_page(), changes)).await;
        answer.refused(422, "invalid_spec", mention);
    }

    let app = losing(json!({})).await;
    let backwards = json!({"from": "1970-01-01T00:01:00Z", "to": "1970-01-01T00:01:00Z"});
    app.post(REPAIR, backwards).await.refused(422, "invalid_body", "later than `from`");
    app.post(REPAIR, json!({"from": "noon"})).await.refused(422, "invalid_body", "from");
    app.steer("q", "pause").await;
    app.post_raw(REPAIR, "").await.refused(409, "query_paused", "resume");
    app.steer("q", "drain").await;
    app.post_raw(REPAIR, "").await.refused(409, "query_finished", "drained");
}

#[tokio::test]
async fn a_sink_takes_a_joined_row_back_by_its_values() {
    let app = TestApp::start().await;
    let sql = "SELECT o.id, p.paid FROM orders o LEFT JOIN payments p \
               ON o.id = p.id AND p.ts BETWEEN o.ts AND o.ts + INTERVAL '5' SECOND";
    let spec = json!({"sql": sql, "time": {"field": "ts", "format": "epoch_s"}, "watermark": {"delay": "0s"}});
    app.put("/v1/queries/q", spec).await.expect(201);
    app.put("/v1/streams/settled", json!({"primary_key": ["id"]})).await.expect(201);
    let sink = json!({"type": "stream", "from": "queries.q", "stream": "settled"});
    app.put("/v1/sinks/settled", sink).await.expect(201);
    app.post("/v1/streams/orders/events", json!([{"id": 1, "ts": 0}, {"id": 2, "ts": 60}]))
        .await
        .expect(200);
    let payments = json!([{"id": 3, "ts": 60}, {"id": 1, "ts": 2, "paid": 7}]);
    app.post("/v1/streams/payments/events", payments).await.expect(200);
    assert_eq!(
        outcome(&app.post_raw(REPAIR, "").await.expect(200)),
        json!(["finished", 1, 1, 1, 0])
    );
    let results = app.results("q").await;
    assert_eq!(each(&results, "/kind"), json!(["on_time", "retract", "correction"]));
    let selected =
        app.post("/v1/sql", json!({"sql": "SELECT id, paid FROM settled"})).await.expect(200);
    assert_eq!(selected["results"][0]["rows"], json!([{"id": 1, "paid": 7}]), "{selected}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_command_says_what_it_brought_in() {
    let app = losing(json!({})).await;
    let url = format!("http://{}", app.address);
    let run = move || tidegate().args(["repair", "q", "--url", &url]).output().unwrap();
    let output = tokio::task::spawn_blocking(run).await.unwrap();
    let said = "Repaired `q`; late events brought in: 2, corrections: 2, retractions: 0. Events still \
                lost: 0.\n";
    assert_eq!((output.status.success(), &*String::from_utf8_lossy(&output.stderr)), (true, said));
}
