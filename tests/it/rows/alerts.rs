//! An alert's present rows are its history, also after a repair.

use serde_json::{Value, json};

use crate::support::{TestApp, count_per_page, each, with};

/// With readings of one device, each a second and a temperature. Its indexes exist from then on.
async fn watching(alert: Value, readings: &[(i64, i64)]) -> TestApp {
    let app = TestApp::start().await;
    let changes = json!({"window": null, "select": null, "alert": alert});
    app.put("/v1/queries/q", with(count_per_page(), changes)).await.expect(201);
    send(&app, readings).await;
    found(&app, "").await;
    found(&app, "key=d1").await;
    app
}

async fn send(app: &TestApp, readings: &[(i64, i64)]) {
    let events = readings.iter().map(|(ts, temp)| json!({"page": "d1", "ts": ts, "temp": temp}));
    app.post("/v1/streams/clicks/events", events.collect()).await.expect(200);
}

async fn repair_with(app: &TestApp, late: (i64, i64)) {
    send(app, &[late]).await;
    let repair = app.post("/v1/queries/q/repair", json!({})).await.expect(200);
    assert_eq!(repair["events_repaired"], 1);
}

/// Each as what it tells and the second of its `at`.
fn brief(rows: &Value) -> String {
    let brief = |row: &Value| {
        format!("{}@{}", row["alert"].as_str().unwrap(), &row["at"].as_str().unwrap()[17..19])
    };
    Vec::from_iter(rows.as_array().unwrap().iter().map(brief)).join(" ")
}

async fn found(app: &TestApp, parameters: &str) -> String {
    brief(&each(&app.read(&format!("/v1/queries/q/rows?{parameters}")).await["rows"], "/row"))
}

#[tokio::test]
async fn a_corrected_episode_takes_its_place_before_the_one_that_is_firing() {
    let app =
        watching(json!({"when": "temp > 85"}), &[(1, 70), (12, 70), (40, 99), (55, 99)]).await;
    repair_with(&app, (6, 99)).await;
    let all = "firing@06 resolved@12 firing@40";
    for (parameters, expected) in [
        ("", all),
        ("key=d1&order=desc", "firing@40 resolved@12 firing@06"),
        ("latest=true", "firing@40"),
        ("latest=true&to=1970-01-01T00:00:40Z", "resolved@12"),
        ("from=1970-01-01T00:00:12Z", "resolved@12 firing@40"),
    ] {
        assert_eq!(found(&app, parameters).await, expected, "{parameters}");
    }
    let sql = json!({"sql": "SELECT `alert`, `at` FROM queries.q ORDER BY `at`"});
    assert_eq!(brief(&app.post("/v1/sql", sql).await.expect(200)["results"][0]["rows"]), all);

    let mut feed = app.subscribe("/v1/queries/q/results/stream?snapshot=true").await;
    assert_eq!(feed.next().await.unwrap()["data"]["kind"], "reset");
    for expected in all.split(' ') {
        let event = feed.next().await.unwrap();
        assert_eq!(brief(&json!([event["data"]["row"]])), expected);
    }
}

#[tokio::test]
async fn a_retraction_deletes_only_its_own_row() {
    let alert = json!({"when": "temp > 85", "for": "6s", "resolve_after": "0"});
    let app = watching(alert, &[(1, 99), (10, 70), (40, 99), (55, 99)]).await;
    assert_eq!(found(&app, "").await, "firing@07 resolved@10 firing@46");
    repair_with(&app, (3, 70)).await;
    assert_eq!([found(&app, "").await, found(&app, "key=d1").await], ["firing@46"; 2]);
    assert_eq!(found(&app.restart().await, "").await, "firing@46");
}

#[tokio::test]
async fn a_corrected_episode_ends_before_the_next_fires_at_the_same_time() {
    let app = watching(json!({"absent": "5s", "resolve_after": "5s"}), &[(10, 0), (55, 0)]).await;
    repair_with(&app, (1, 0)).await;
    assert_eq!(found(&app, "").await, "firing@06 resolved@15 firing@15");
    assert_eq!(found(&app, "latest=true").await, "firing@15");
}
