//! Alerts, filled windows and each row's time zone beside the rest of the server.

use serde_json::{Value, json};

use crate::support::{TestApp, each, with};

async fn register(app: &TestApp, name: &str, more: Value) {
    let base = json!({"from": "s", "time": {"field": "ts"}, "watermark": {"delay": "0s"}});
    app.put(&format!("/v1/queries/{name}"), with(base, more)).await.expect(201);
}

/// Each event is a key, a value and a minute.
async fn post(app: &TestApp, events: &[(&str, i64, u32)]) {
    let event = |(k, v, minute): &_| json!({"k": k, "v": v, "ts": format!("2024-05-01T11:{minute:02}:00Z")});
    app.post("/v1/streams/s/events", events.iter().map(event).collect()).await.expect(200);
}

async fn select(app: &TestApp, sql: &str) -> Value {
    app.post("/v1/sql", json!({"sql": sql})).await.expect(200)["results"][0]["rows"].take()
}

async fn start() -> TestApp {
    let app = TestApp::start().await;
    app.set_clock("2024-05-01T12:00:00Z").await;
    app
}

#[tokio::test]
async fn an_alert_reads_filled_windows_across_a_restart_and_is_read_in_turn() {
    let app = start().await;
    let window = json!({"type": "tumbling", "size": "1m", "fill": {"with": "linear", "for": "5m"}});
    register(
        &app,
        "means",
        json!({"window": window, "group_by": ["k"], "select": {"v": "avg(v)"}}),
    )
    .await;
    let hot = json!({"from": "queries.means", "alert": {"when": "v > 15", "for": "1m"}});
    app.put("/v1/queries/hot", hot).await.expect(201);
    let pages = json!({"from": "queries.hot", "where": "alert = 'firing'", "select": {"k": "k"},
        "window": {"type": "tumbling", "size": "1h"}});
    app.put("/v1/queries/pages", pages).await.expect(201);
    post(&app, &[("a", 10, 0), ("a", 40, 3), ("b", 0, 20)]).await;
    assert_eq!(each(&app.read("/v1/queries/hot/table").await["rows"], "/key"), json!([{"k": "a"}]));
    let app = app.restart().await;
    post(&app, &[("a", 0, 21), ("b", 0, 40)]).await;

    let means = select(&app, "SELECT v FROM queries.means WHERE k = 'a' AND v > 0").await;
    assert_eq!(each(&means, "/v").to_string().replace(".0", ""), "[10,20,30,40]");
    let alerts = app.results("hot").await;
    assert_eq!(each(&alerts, "/row/alert"), json!(["firing", "resolved"]));
    assert_eq!(
        each(&alerts, "/row/at"),
        json!(["2024-05-01T11:03:00.000Z", "2024-05-01T11:23:00.000Z"])
    );
    assert_eq!(each(&app.results("pages").await, "/row/k"), json!(["a"]));
    for query in ["hot", "pages"] {
        assert_eq!(app.read(&format!("/v1/queries/{query}/rejects")).await["rejects"], json!([]));
    }
}

#[tokio::test]
async fn a_silent_stream_fires_by_the_clock_and_the_explanations_say_why_not_yet() {
    let app = start().await;
    register(&app, "quiet", json!({"group_by": ["k"], "alert": {"absent": "5m"}})).await;
    register(&app, "hot", json!({"alert": {"when": "v > 5"}})).await;
    post(&app, &[("a", 1, 59)]).await;
    let why = async |query| app.read(&format!("/v1/queries/{query}/watermark")).await.to_string();
    assert!(why("quiet").await.contains("The alert looks at its next row or deadline when"));
    app.set_clock("2024-05-01T12:06:00Z").await;
    assert_eq!(
        each(&app.results("quiet").await, "/row/since"),
        json!(["2024-05-01T11:59:00.000Z"])
    );
    let heartbeat = json!({"watermark": "2024-05-01T12:00:00Z"});
    app.post("/v1/streams/s/heartbeats", heartbeat).await.expect(200);
    assert!(why("hot").await.contains("No alert is about to fire"));
}

#[tokio::test]
async fn a_select_fills_its_windows_and_can_go_on_with_them() {
    let app = start().await;
    post(&app, &[("a", 8, 3), ("a", 2, 0)]).await;
    let window = "TUMBLE(ts, INTERVAL '1' MINUTE, fill => 'previous')";
    let rows = select(&app, &format!("SELECT MAX(v) v FROM s GROUP BY {window}")).await;
    assert_eq!(each(&rows, "/v"), json!([2, 2, 2, 8]));
    let minutes = format!(
        "SELECT MAX(v) v, TUMBLE_ROWTIME(ts, INTERVAL '1' MINUTE) t FROM s GROUP BY {window}"
    );
    let sums = format!("SELECT SUM(v) v FROM ({minutes}) GROUP BY TUMBLE(t, INTERVAL '2' MINUTE)");
    assert_eq!(each(&select(&app, &sums).await, "/v"), json!([4, 10]));
    let ungrouped =
        "SELECT v FROM TUMBLE(TABLE s, DESCRIPTOR(ts), INTERVAL '1' MINUTE, fill => 'zero')";
    let refusal = app.post("/v1/sql", json!({"sql": ungrouped})).await.expect(422).to_string();
    assert!(refusal.contains("needs an aggregate"), "{refusal}");
}

#[tokio::test]
async fn a_zone_from_a_table_that_is_unknown_is_a_reject_with_its_cause() {
    let app = start().await;
    app.put(
        "/v1/streams/customers",
        json!({"primary_key": ["k"], "time": {"expr": "TIMESTAMP '2020-01-01 00:00:00'"}}),
    )
    .await
    .expect(201);
    let customers = json!([{"k": "a", "zone": "Asia/Kolkata"}, {"k": "b", "zone": "Asia/Calcuta"}]);
    app.post("/v1/streams/customers/events", customers).await.expect(200);
    let sql = "SELECT s.k, SUM(s.v) v FROM s JOIN customers FOR SYSTEM_TIME AS OF PROCTIME() AS c ON s.k = c.k \
               GROUP BY s.k, TUMBLE(s.ts, INTERVAL '1' HOUR, timezone => c.zone)";
    register(&app, "hours", json!({"from": null, "sql": sql})).await;
    let window = json!({"type": "tumbling", "size": "1h", "timezone": "customers.zone"});
    let more = json!({"join": [{"table": "customers"}], "window": window, "group_by": ["k"]});
    register(&app, "as_of_then", more).await;
    post(&app, &[("a", 1, 29), ("b", 1, 29), ("a", 1, 30)]).await;
    assert_eq!(
        each(&app.results("hours").await, "/window/start"),
        json!(["2024-05-01T10:30:00.000Z"])
    );
    for query in ["hours", "as_of_then"] {
        let rejects = app.read(&format!("/v1/queries/{query}/rejects")).await["rejects"].take();
        assert_eq!(
            (each(&rejects, "/offset"), each(&rejects, "/event/k")),
            (json!([1]), json!(["b"]))
        );
        assert!(rejects.to_string().contains("unknown time zone `Asia/Calcuta`"), "{rejects}");
    }
}

#[tokio::test]
async fn a_repair_corrects_the_filled_rows_around_a_late_event() {
    let app = start().await;
    let window = json!({"type": "tumbling", "size": "1m", "fill": {"with": "linear", "for": "5m"}});
    register(
        &app,
        "means",
        json!({"window": window, "group_by": ["k"], "select": {"v": "avg(v)"}}),
    )
    .await;
    post(&app, &[("a", 0, 0), ("a", 40, 4), ("b", 1, 20), ("b", 1, 40), ("a", 100, 2)]).await;
    let report = app.post("/v1/queries/means/repair", json!({})).await.expect(200);
    assert_eq!((&report["corrections"], &report["retractions"]), (&json!(3), &json!(0)));
    let rows = select(&app, "SELECT v FROM queries.means WHERE v > 1 ORDER BY window_end").await;
    let mut means = Vec::from_iter(rows.as_array().unwrap().iter().map(|row| row["v"].as_i64()));
    means.sort();
    assert_eq!(means, [40, 50, 70, 100].map(Some));
}

#[tokio::test]
async fn a_key_on_its_own_time_is_filled_in_its_own_zone() {
    let app = start().await;
    let zone = "CASE k WHEN 'a' THEN 'Asia/Kathmandu' ELSE 'UTC' END";
    let fill = json!({"with": "previous", "for": "1h"});
    let window = json!({"type": "tumbling", "size": "10m", "timezone": zone, "fill": fill});
    let watermark = json!({"delay": "0s", "scope": "key"});
    let more = json!({"window": window, "watermark": watermark, "group_by": ["k"], "select": {"v": "max(v)"}});
    register(&app, "highest", more).await;
    post(&app, &[("b", 9, 59), ("a", 1, 6), ("a", 2, 26), ("a", 3, 36)]).await;
    let results = app.results("highest").await;
    assert_eq!(each(&results, "/row/v"), json!([1, 1, 2]));
    assert_eq!(results[1]["window"]["start"], "2024-05-01T11:15:00.000Z");
}

#[tokio::test]
async fn a_view_takes_an_alert_on_a_keyed_stream_and_a_delete_resolves_it() {
    let app = start().await;
    app.put("/v1/streams/stock", json!({"primary_key": ["item"]})).await.expect(201);
    let view = "CREATE VIEW `low` WITH ('alert.when' = 'n < 5', 'alert.by' = 'item, upper(shop)') AS\n\
                SELECT item, shop, n FROM stock";
    app.post("/v1/sql", json!({"sql": view})).await.expect(200);
    let shown =
        app.post("/v1/sql", json!({"sql": "SHOW CREATE VIEW low"})).await.expect(200).to_string();
    assert!(
        shown.contains("WITH ('alert.when' = 'n < 5', 'alert.by' = 'item, upper(shop)') AS"),
        "{shown}"
    );
    for n in [9, 4, 3] {
        let event = json!({"item": "a", "shop": "x", "n": n});
        app.post("/v1/streams/stock/events", event).await.expect(200);
    }
    let app = app.restart().await;
    let delete = json!({"key": "a", "value": null});
    app.post("/v1/streams/stock/records", delete).await.expect(200);
    let alerts = app.results("low").await;
    assert_eq!(each(&alerts, "/row/alert"), json!(["firing", "resolved"]));
    assert_eq!(each(&alerts, "/row/n"), json!([4, 3]));
    let slip = view.replace("alert.by", "alert.bye");
    let refusal = app.post("/v1/sql", json!({"sql": slip})).await.expect(422).to_string();
    assert!(refusal.contains("is no option of a view"), "{refusal}");
}
