//! Computing a query's results again: when another spec is no change, and when it would be a loss.

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Answer, PATIENCE, TestApp, count_per_page, each, with};

pub const DAY: i64 = 86_400;

pub fn windowed(size: &str) -> Value {
    with(count_per_page(), json!({"window": {"type": "tumbling", "size": size}}))
}

/// The same with one more column.
fn wider(spec: &Value) -> Value {
    let mut spec = spec.clone();
    spec["select"]["more"] = json!("page");
    spec
}

async fn replace(app: &TestApp, name: &str, spec: &Value) -> Answer {
    app.put(&format!("/v1/queries/{name}?replace=true&reset=true"), spec.clone()).await
}

/// A click at the start of each of these days of January 1970, counted from 0.
pub async fn pass_days(app: &TestApp, days: std::ops::Range<i64>) {
    for day in days {
        app.set_clock(&format!("1970-01-{:02}T01:00:00Z", day + 1)).await;
        app.click(&[("a", day * DAY)]).await;
        app.read("/v1/queries").await;
    }
}

/// Retention works on a thread of its own.
async fn until(is_done: impl AsyncFn() -> bool) {
    let done = async {
        while !is_done().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(PATIENCE, done).await.unwrap();
}

/// Runs the queries over days 0 to 11, of which the stream keeps the last three.
pub async fn with_cut_log(queries: &[(&str, Value)]) -> TestApp {
    let app = TestApp::start().await;
    app.put("/v1/streams/clicks", json!({"retention": {"max_age": "2d"}})).await.expect(201);
    for (name, spec) in queries {
        app.put(&format!("/v1/queries/{name}"), spec.clone()).await.expect(201);
    }
    pass_days(&app, 0..12).await;
    until(async || app.read("/v1/streams/clicks").await["first_offset"] == 9).await;
    app
}

/// The rows that a consumer holds after the last `reset`.
async fn since_reset(app: &TestApp, name: &str) -> Value {
    let results = app.results(name).await;
    let mut runs = results.as_array().unwrap().rsplit(|result| result["kind"] == "reset");
    runs.next().unwrap().into()
}

pub fn join(before: &str) -> Value {
    let sql = format!(
        "SELECT a.page FROM clicks a JOIN clicks b ON b.ts BETWEEN a.ts AND a.ts + INTERVAL '{before}'"
    );
    json!({"sql": sql, "time": {"field": "ts", "format": "epoch_s"}, "watermark": {"delay": "0s"}})
}

pub fn deduped(within: &str) -> Value {
    with(windowed("1h"), json!({"dedupe": ["ts"], "dedupe_within": within}))
}

pub fn sessions(gap: &str) -> Value {
    with(count_per_page(), json!({"window": {"type": "session", "gap": gap}}))
}

/// Another plan for any of these specs.
fn altered(spec: &Value) -> Value {
    with(spec.clone(), json!({"trigger": {"max_events": 500}}))
}

#[tokio::test]
async fn state_from_removed_events_is_given_up_only_when_asked() {
    let queries = [
        ("month", windowed("1 month")),
        ("patient", with(windowed("1d"), json!({"allowed_lateness": "5d"}))),
        ("running", with(count_per_page(), json!({"window": null, "output": "update"}))),
        ("complete", with(windowed("1d"), json!({"output": "complete"}))),
        ("counted", with(count_per_page(), json!({"window": {"type": "count", "size": 100}}))),
        ("session", sessions("2d")),
        ("deduped", deduped("9d")),
        ("joined", join("9d")),
    ];
    let app = with_cut_log(&queries).await;
    for (name, spec) in &queries {
        let dry_run = format!("/v1/queries/{name}?replace=true&reset=true&dry_run=true");
        for answer in
            [replace(&app, name, &altered(spec)).await, app.put(&dry_run, altered(spec)).await]
        {
            answer.refused(409, "would_lose_state", "retention has removed from `clicks`");
        }
        app.put(&format!("{dry_run}&accept_loss=true"), altered(spec)).await.expect(200);
    }
    let app = app.restart().await;
    let month = wider(&windowed("1 month"));
    replace(&app, "month", &month).await.refused(409, "would_lose_state", "accept_loss=true");
    assert_eq!(app.read("/v1/queries/month/table").await["rows"][0]["row"]["n"], 12);
    app.put("/v1/queries/month?replace=true&reset=true&accept_loss=true", month).await.expect(200);
    assert_eq!(app.read("/v1/queries/month/table").await["rows"][0]["row"]["n"], 3);
}

#[tokio::test]
async fn state_from_kept_events_is_rebuilt() {
    let queries = [
        ("day", windowed("1d")),
        ("session", sessions("1h")),
        ("deduped", deduped("1d")),
        ("joined", join("1d")),
        ("plain", json!({"from": "clicks"})),
    ];
    let app = with_cut_log(&queries).await;
    for (name, spec) in &queries {
        let before = app.read(&format!("/v1/queries/{name}")).await;
        let after = replace(&app, name, &altered(spec)).await.expect(200);
        assert_ne!(before["id"], after["id"]);
        assert_eq!(before["state_rows"], after["state_rows"], "{name}");
    }
    assert_eq!(each(&since_reset(&app, "day").await, "/row/n"), json!([1, 1]));
}

#[tokio::test]
async fn a_closed_window_that_lost_events_is_not_given_again_with_fewer() {
    let app = with_cut_log(&[("q", windowed("10d"))]).await;
    assert_eq!(each(&app.results("q").await, "/row/n"), json!([10]));
    replace(&app, "q", &wider(&windowed("10d"))).await.expect(200);
    let app = app.restart().await;
    app.steer("q", "drain").await;
    assert_eq!(each(&since_reset(&app, "q").await, "/row/n"), json!([2]));
}

#[tokio::test]
async fn a_later_start_may_leave_out_only_what_is_no_longer_held() {
    let app = TestApp::with_query().await;
    for time in [1, 11, 12] {
        app.click(&[("a", time)]).await;
    }
    for start in [json!({"start": "latest"}), json!({"start_offset": 2})] {
        let answer = replace(&app, "q", &with(count_per_page(), start)).await;
        answer.refused(409, "would_lose_state", "start leaves out");
    }
    replace(&app, "q", &with(count_per_page(), json!({"start_offset": 1}))).await.expect(200);
    app.steer("q", "drain").await;
    assert_eq!(each(&since_reset(&app, "q").await, "/row/n"), json!([2]));
    replace(&app, "q", &with(count_per_page(), json!({"start": "latest"}))).await.expect(200);
}

#[tokio::test]
async fn results_that_were_removed_are_a_loss_to_the_view_that_read_them() {
    let app = TestApp::start().await;
    let days = with(windowed("1d"), json!({"retention": {"max_age": "2d"}}));
    app.put("/v1/queries/days", days).await.expect(201);
    let view =
        |total| json!({"sql": format!("CREATE OR REPLACE VIEW v AS SELECT {total} FROM days")});
    app.post("/v1/sql", view("sum(n)")).await.expect(200);
    pass_days(&app, 0..8).await;
    until(async || app.get("/v1/queries/days/results?after=0").await.status == 410).await;
    app.post("/v1/sql", view("count(*)")).await.refused(409, "would_lose_state", "`queries.days`");
    let answer = app.post("/v1/sql?accept_loss=true", view("count(*)")).await.expect(200);
    assert!(answer["results"][0]["warnings"].to_string().contains("arrived from"), "{answer}");
}

#[tokio::test]
async fn a_select_or_preview_of_a_cut_log_says_from_when_it_reads() {
    let app = with_cut_log(&[]).await;
    let says = json!([
        "retention has removed the start of `clicks`, so this reads only what arrived from \
         1970-01-10T01:00:00.000Z on"
    ]);
    let selected = app.post("/v1/sql", json!({"sql": "SELECT count(*) FROM clicks"})).await;
    assert_eq!(selected.expect(200)["results"][0]["warnings"], says);
    assert_eq!(app.post("/v1/preview", count_per_page()).await.expect(200)["warnings"], says);
    let later = with(count_per_page(), json!({"start_offset": 10}));
    assert_eq!(app.post("/v1/preview", later).await.expect(200)["warnings"], json!([]));
}

#[tokio::test]
async fn other_words_for_the_same_plan_are_kept_and_change_nothing_else() {
    let reader = json!({"from": "queries.q"});
    let app = with_cut_log(&[("q", windowed("30d")), ("reader", reader)]).await;
    let id = app.read("/v1/queries/q").await["id"].take();
    // The query goes on with the settings that it was registered with.
    app.put("/v1/streams/clicks", json!({"partitions": ["new"]})).await.expect(200);
    let sql =
        "select page, COUNT(*) as n -- as before\n from clicks group by TUMBLE(ts, '720h'), page";
    let spellings = [
        with(windowed("P30D"), json!({"select": {"n": "COUNT( * )"}, "output": "append"})),
        json!({"sql": sql, "time": windowed("")["time"], "watermark": {"delay": "0s"}}),
    ];
    for spec in &spellings {
        let before = app.read("/v1/queries/q").await["spec"].take();
        app.put("/v1/queries/q?dry_run=true", spec.clone()).await.expect(200);
        assert_eq!(app.read("/v1/queries/q").await["spec"], before);
        let status = app.put("/v1/queries/q", spec.clone()).await.expect(200);
        assert_eq!((&status["id"], &status["spec"]), (&id, spec));
    }
    let app = app.restart().await;
    let status = app.steer("q", "drain").await;
    assert_eq!((&status["id"], &status["spec"]), (&id, &spellings[1]));
    assert_eq!(each(&app.results("q").await, "/row/n"), json!([12]));
}

#[tokio::test]
async fn a_new_retention_applies_to_the_running_query() {
    let app = TestApp::with_query().await;
    app.click(&[("a", 1), ("a", 10)]).await;
    let id = app.read("/v1/queries/q").await["id"].take();
    let brief = with(count_per_page(), json!({"retention": {"max_age": "1h"}}));
    assert_eq!(app.put("/v1/queries/q", brief).await.expect(200)["id"], id);
    app.set_clock("1970-01-02T00:00:00Z").await;
    app.click(&[("a", 20)]).await;
    until(async || app.get("/v1/queries/q/results?after=0").await.status == 410).await;
}
