//! Replacing a query while it keeps its state, its readers and its sinks.

use serde_json::{Value, json};
use tidegate::client::{Client, ReplaceOptions};

use super::replacing::{DAY, deduped, join, pass_days, sessions, windowed, with_cut_log};
use super::total_of_q;
use crate::support::{Answer, Ask, TestApp, count_per_page, each, with};

async fn put(app: &TestApp, name: &str, options: &str, spec: &Value) -> Answer {
    app.put(&format!("/v1/queries/{name}?replace=true{options}"), spec.clone()).await
}

/// Gives what it kept, which a dry run must have foretold.
async fn replace(app: &TestApp, name: &str, spec: &Value) -> Value {
    let foretold = put(app, name, "&dry_run=true", spec).await.expect(200)["replacement"].take();
    assert_eq!(put(app, name, "", spec).await.expect(200)["replacement"], foretold);
    foretold
}

fn adding(spec: &Value, name: &str, value: &str) -> Value {
    let mut spec = spec.clone();
    spec["select"][name] = json!(value);
    spec
}

async fn kinds_and_rows(app: &TestApp, name: &str) -> Value {
    let results = app.results(name).await;
    results.as_array().unwrap().iter().map(|it| json!([it["kind"], it["row"]])).collect()
}

#[tokio::test]
async fn a_new_aggregate_is_filled_from_the_log() {
    let app = TestApp::with_query().await;
    app.click(&[("a", 1), ("a", 11), ("a", 12)]).await;
    let (id, spec) =
        (app.read("/v1/queries/q").await["id"].take(), adding(&count_per_page(), "t", "sum(ts)"));
    let done = replace(&app, "q", &spec).await;
    assert_eq!(
        (&done["in_place"], &done["lost"], &done["paused_sinks"]),
        (&json!(true), &json!([]), &json!([]))
    );
    assert!(done["rebuilt"][0].as_str().unwrap().contains("`t`"), "{done}");
    assert_ne!(app.read("/v1/queries/q").await["id"], id);

    let app = app.restart().await;
    app.click(&[("a", 13), ("a", 20)]).await;
    let rows =
        json!([["on_time", {"page": "a", "n": 1}], ["on_time", {"page": "a", "n": 3, "t": 36}]]);
    assert_eq!(kinds_and_rows(&app, "q").await, rows);

    let again = put(&app, "q", "&reset=true", &spec).await.expect(200)["replacement"].take();
    assert_eq!(again["in_place"], false);
    assert_eq!(each(&app.results("q").await, "/kind")[2], "reset");
}

#[tokio::test]
async fn with_no_log_it_is_null_for_the_windows_that_have_begun() {
    let app = with_cut_log(&[("q", windowed("15d"))]).await;
    let spec = adding(&windowed("15d"), "m", "count(ts)");
    let picky = with(spec.clone(), json!({"having": "m > 0"}));
    put(&app, "q", "", &picky).await.refused(409, "would_lose_state", "`having`");
    let told = put(&app, "q", "&dry_run=true&accept_loss=true", &picky).await.expect(200);
    assert_eq!(told["replacement"]["needs_accept_loss"], true);
    let done = replace(&app, "q", &spec).await;
    assert!(done["lost"][0].as_str().unwrap().starts_with("`m`, which is NULL"), "{done}");
    let app = app.restart().await;
    pass_days(&app, 12..17).await;
    app.steer("q", "drain").await;
    let rows = json!([{"page": "a", "n": 15, "m": null}, {"page": "a", "n": 2, "m": 2}]);
    assert_eq!(each(&app.results("q").await, "/row"), rows);
}

#[tokio::test]
async fn a_log_that_is_cut_before_all_that_is_held_still_fills_it() {
    let queries =
        [("day", windowed("2d")), ("session", sessions("1h")), ("deduped", deduped("1d"))];
    let app = with_cut_log(&queries).await;
    for ((name, spec), count) in queries.iter().zip([2, 1, 1]) {
        assert_eq!(
            replace(&app, name, &adding(spec, "m", "count(ts)")).await["lost"],
            json!([]),
            "{name}"
        );
        let rows = app.read(&format!("/v1/queries/{name}/table")).await["rows"].take();
        assert_eq!(each(&rows, "/row"), json!([{"page": "a", "n": count, "m": count}]), "{name}");
    }
}

#[tokio::test]
async fn a_column_that_held_rows_lack_takes_the_log() {
    let app = with_cut_log(&[("near", join("1d")), ("far", join("9d"))]).await;
    let wider = |spec: Value| {
        let sql = spec["sql"].as_str().unwrap().replace("a.page", "a.page, b.page AS other");
        with(spec, json!({"sql": sql}))
    };
    put(&app, "far", "", &wider(join("9d"))).await.refused(409, "would_lose_state", "retention");
    assert_eq!(replace(&app, "near", &wider(join("1d"))).await["in_place"], true);
    app.click(&[("b", 11 * DAY - 1), ("b", 11 * DAY)]).await;
    let rows = each(&app.results("near").await, "/row");
    assert!(rows.as_array().unwrap().contains(&json!({"page": "b", "other": "a"})), "{rows}");
}

#[tokio::test]
async fn a_consumer_is_told_how_the_rows_of_open_windows_change() {
    let app = TestApp::with_query().await;
    app.click(&[("a", 1), ("b", 2), ("b", 3)]).await;
    let updating = with(count_per_page(), json!({"output": "update"}));
    replace(&app, "q", &updating).await;
    replace(&app, "q", &with(updating, json!({"having": "n > 1"}))).await;
    replace(&app, "q", &count_per_page()).await;
    app.click(&[("a", 10)]).await;
    let (a, b) = (json!({"page": "a", "n": 1}), json!({"page": "b", "n": 2}));
    let told = json!([["early", a], ["early", b], ["retract", a], ["on_time", a], ["on_time", b]]);
    assert_eq!(kinds_and_rows(&app, "q").await, told);
}

#[tokio::test]
async fn what_waits_in_a_pause_or_for_a_run_is_read_by_the_new_spec() {
    let app = TestApp::with_query().await;
    let batch = with(count_per_page(), json!({"trigger": {"type": "available_now"}}));
    app.put("/v1/queries/batch", batch.clone()).await.expect(201);
    app.steer("q", "pause").await;
    app.click(&[("a", 1), ("a", 10)]).await;
    for (name, spec) in [("q", count_per_page()), ("batch", batch)] {
        replace(&app, name, &adding(&spec, "t", "max(ts)")).await;
        assert_eq!(
            kinds_and_rows(&app, name).await,
            json!([["on_time", {"page": "a", "n": 1, "t": 1}]])
        );
    }
}

#[tokio::test]
async fn readers_go_on_or_begin_anew_with_it() {
    let app = TestApp::with_query().await;
    app.put("/v1/queries/total", total_of_q()).await.expect(201);
    app.click(&[("a", 1), ("b", 2), ("a", 15)]).await;
    let updating = with(adding(&count_per_page(), "t", "max(ts)"), json!({"output": "update"}));
    assert_eq!(
        replace(&app, "q", &updating).await["readers"],
        json!([{"name": "total", "reset": false}])
    );
    app.click(&[("a", 16), ("a", 30)]).await;
    assert_eq!(kinds_and_rows(&app, "total").await, json!([["on_time", {"total": 4}]]));

    let complete = with(count_per_page(), json!({"output": "complete"}));
    put(&app, "q", "", &complete).await.refused(409, "query_in_use", "`complete`");
    let fewer = with(count_per_page(), json!({"where": "page = 'a'"}));
    put(&app, "q", "&reset=false", &fewer).await.refused(409, "needs_reset", "`where`");
    assert_eq!(
        replace(&app, "q", &fewer).await["readers"],
        json!([{"name": "total", "reset": true}])
    );
    let told = json!([["on_time", {"total": 4}], ["reset", null], ["on_time", {"total": 3}]]);
    assert_eq!(kinds_and_rows(&app.restart().await, "total").await, told);
}

#[tokio::test]
async fn a_view_is_replaced_in_the_same_way() {
    let app = TestApp::start().await;
    let run = async |options: &str, columns: &str| {
        let sql =
            format!("CREATE OR REPLACE VIEW v AS SELECT page, {columns} FROM clicks GROUP BY page");
        app.post(&format!("/v1/sql{options}"), json!({"sql": sql})).await.expect(200)["results"][0]
            .take()
    };
    app.click(&[("a", 1), ("a", 2)]).await;
    run("", "count(*) AS n").await;
    assert_eq!(run("", "count(*) AS n, sum(ts) AS t").await["replacement"]["in_place"], true);
    let told = json!([["early", {"page": "a", "n": 2}], ["early", {"page": "a", "n": 2, "t": 3}]]);
    assert_eq!(kinds_and_rows(&app, "v").await, told);
    assert_eq!(run("?reset=true", "count(*) AS n").await["replacement"]["in_place"], false);
}

#[tokio::test]
async fn if_match_refuses_a_change_to_a_newer_version() {
    let app = TestApp::with_query().await;
    let shown = app.get("/v1/queries/q").await;
    let first = shown.headers["etag"].to_str().unwrap();
    assert_eq!(shown.expect(200)["etag"], first);
    let send = async |method: &str, path: &str, etag: &str, spec: &Value| {
        app.request(method, path).header("if-match", etag).json(spec).answer().await
    };
    let (path, reworded) =
        ("/v1/queries/q?replace=true", adding(&count_per_page(), "n", "COUNT(*)"));
    let second = send("PUT", path, &format!("\"other\", {first}"), &reworded).await;
    assert_eq!(second.headers["etag"], second.expect(200)["etag"].as_str().unwrap());
    for (method, path) in [("PUT", path), ("DELETE", "/v1/queries/q"), ("PUT", "/v1/queries/new")] {
        send(method, path, first, &count_per_page()).await.refused(
            412,
            "precondition_failed",
            "has changed",
        );
    }
    send("PUT", path, "*", &count_per_page()).await.expect(200);

    let client = Client::new(&format!("http://{}", app.address)).unwrap();
    let spec = serde_json::from_value(adding(&count_per_page(), "p", "upper(page)")).unwrap();
    let mut options = ReplaceOptions::default();
    options.dry_run = true;
    let planned = client.replace_query_with("q", &spec, &options).await.unwrap();
    assert!(planned.replacement.unwrap().in_place);
    (options.dry_run, options.if_match) = (false, Some(planned.etag));
    client.replace_query_with("q", &spec, &options).await.unwrap();
    let stale = client.replace_query_with("q", &spec, &options).await.unwrap_err();
    assert_eq!(stale.problem().unwrap().status, 412);
}
