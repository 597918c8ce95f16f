//! The life of a query, and queries over queries.

mod alerts;
mod catching_up;
mod fields;
mod in_place;
mod key_watermarks;
mod ordered;
mod replacing;
mod windows;

use serde_json::{Value, json};

use crate::support::{Ask, TestApp, count_per_page, each, with};

#[tokio::test]
async fn the_same_spec_may_be_put_again_but_not_another() {
    let app = TestApp::start().await;
    let created = app.put("/v1/queries/q", count_per_page()).await.expect(201);
    assert_eq!((&created["spec"], &created["state"]), (&count_per_page(), &json!("running")));
    assert!(created["warnings"][0].as_str().unwrap().contains("clicks"));
    let same = with(count_per_page(), json!({"having": null}));
    assert_eq!(app.put("/v1/queries/q", same).await.expect(200)["id"], created["id"]);
    let other = with(count_per_page(), json!({"having": "n > 1"}));
    app.put("/v1/queries/q", other).await.refused(409, "query_exists", "replace=true");
    assert_eq!(each(&app.read("/v1/queries").await["queries"], "/spec"), json!([count_per_page()]));
}

#[tokio::test]
async fn a_dry_run_changes_nothing() {
    let app = TestApp::start().await;
    app.put("/v1/queries/q?dry_run=true", count_per_page()).await.expect(200);
    app.put("/v1/queries/q?dry_run=true", json!({})).await.expect(422);
    app.get("/v1/queries/q").await.expect(404);
    app.get("/v1/streams/clicks").await.expect(404);
}

#[tokio::test]
async fn every_fault_of_a_spec_is_listed() {
    let app = TestApp::start().await;
    let changes =
        json!({"window": {"type": "tumbling", "size": "0s"}, "havng": "n > 1", "where": "a >"});
    let answer = app.put("/v1/queries/q", with(count_per_page(), changes)).await;
    let paths = each(&answer.refused(422, "invalid_spec", "`having`")["errors"], "/path");
    let mut paths: Vec<String> = serde_json::from_value(paths).unwrap();
    paths.sort();
    assert_eq!(paths, ["havng", "where", "window.size"]);
}

#[tokio::test]
async fn every_event_is_counted_once() {
    let app = TestApp::start().await;
    let changes = json!({"where": "page <> 'x'", "dedupe": ["page", "ts"]});
    app.put("/v1/queries/q", with(count_per_page(), changes)).await.expect(201);
    app.click(&[("a", 1), ("a", 1), ("x", 2), ("a", 12), ("a", 3), ("a", 99_999)]).await;
    let query = app.read("/v1/queries/q").await;
    let counts = json!({
        "read": 6, "counted": 2, "filtered": 1, "duplicates": 1, "rejected": 2,
        "late": 1, "future": 1, "bad_time": 0, "bad_value": 0
    });
    assert_eq!(
        (&query["counts"], &query["watermark"]),
        (&counts, &json!("1970-01-01T00:00:12.000Z"))
    );
}

#[tokio::test]
async fn a_replaced_or_remade_query_goes_on_from_its_last_seq() {
    let app = TestApp::with_query().await;
    app.click(&[("a", 1), ("a", 2), ("a", 10)]).await;
    let old = app.read("/v1/queries/q").await;
    let spec = with(count_per_page(), json!({"select": {"sum": "sum(ts)"}}));
    let new = app.put("/v1/queries/q?replace=true&reset=true", spec).await.expect(200);
    assert_ne!(new["id"], old["id"]);
    let results = app.read("/v1/queries/q/results?after=1").await["results"].take();
    assert_eq!(
        [each(&results, "/seq"), each(&results, "/kind")],
        [json!([2, 3]), json!(["reset", "on_time"])]
    );
    assert_eq!(results[1]["row"], json!({"page": "a", "sum": 3}));

    app.delete("/v1/queries/q").await.expect(204);
    let app = app.restart().await;
    app.put("/v1/queries/q", count_per_page()).await.expect(201);
    let results = app.results("q").await;
    assert_eq!(
        [each(&results, "/seq"), each(&results, "/kind")],
        [json!([4, 5]), json!(["reset", "on_time"])]
    );
}

#[tokio::test]
async fn events_wait_for_a_paused_query() {
    let app = TestApp::with_query().await;
    assert_eq!(app.steer("q", "pause").await["state"], "paused");
    app.click(&[("a", 1), ("a", 10)]).await;
    let app = app.restart().await;
    let page = app.read("/v1/queries/q/results").await;
    assert_eq!((&page["results"], &page["caught_up"]), (&json!([]), &json!(false)));
    assert_eq!(app.steer("q", "resume").await["state"], "running");
    assert_eq!(each(&app.results("q").await, "/row/n"), json!([1]));
}

#[tokio::test]
async fn a_drain_closes_every_window_even_of_a_paused_query() {
    let app = TestApp::with_query().await;
    app.steer("q", "pause").await;
    app.click(&[("a", 1)]).await;
    let query = app.steer("q", "drain").await;
    assert_eq!(
        (&query["state"], &query["watermark"]),
        (&json!("finished"), &json!("9999-12-31T23:59:59.999Z"))
    );
    app.click(&[("a", 2)]).await;
    let app = app.restart().await;
    assert_eq!(app.steer("q", "drain").await["counts"]["read"], 1);
    assert_eq!(each(&app.results("q").await, "/row/n"), json!([1]));
    app.post_raw("/v1/queries/q/resume", "").await.refused(409, "query_finished", "q");
}

#[tokio::test]
async fn available_now_runs_once_for_each_resume() {
    let app = TestApp::start().await;
    app.click(&[("a", 1)]).await;
    let spec = json!({"from": "clicks", "trigger": {"type": "available_now"}});
    app.put("/v1/queries/q", spec).await.expect(201);
    app.click(&[("b", 2)]).await;
    assert_eq!(each(&app.results("q").await, "/row/page"), json!(["a"]));
    assert_eq!(app.read("/v1/queries/q").await["state"], "paused");
    app.steer("q", "resume").await;
    assert_eq!(each(&app.results("q").await, "/row/page"), json!(["a", "b"]));
}

#[tokio::test]
async fn a_query_starts_where_it_is_told() {
    let app = TestApp::start().await;
    app.click(&[("a", 1), ("b", 2)]).await;
    app.set_clock("1970-01-01T02:00:00Z").await;
    app.click(&[("c", 3)]).await;
    let cases = [
        ("all", json!({}), json!(["a", "b", "c", "d"])),
        ("offset", json!({"start_offset": 1}), json!(["b", "c", "d"])),
        ("time", json!({"start_time": "1970-01-01T02:00:00Z"}), json!(["c", "d"])),
        ("latest", json!({"start": "latest"}), json!(["d"])),
    ];
    for (name, start, _) in &cases {
        let spec = with(json!({"from": "clicks"}), start.clone());
        app.put(&format!("/v1/queries/{name}"), spec).await.expect(201);
    }
    app.click(&[("d", 4)]).await;
    for (name, _, pages) in cases {
        assert_eq!(each(&app.results(name).await, "/row/page"), pages, "{name}");
    }
}

#[tokio::test]
async fn a_start_in_the_future_is_refused() {
    let app = TestApp::start().await;
    let spec = json!({"from": "clicks", "start_time": "1970-01-01T01:00:00.001Z"});
    app.put("/v1/queries/q", spec).await.refused(422, "invalid_spec", "ahead of the clock");
}

fn total_of_q() -> Value {
    json!({"from": "queries.q", "window": {"type": "tumbling", "size": "30s"}, "select": {"total": "sum(n)"}})
}

#[tokio::test]
async fn a_query_reads_another_with_its_watermark() {
    let app = TestApp::with_query().await;
    app.put("/v1/queries/total", total_of_q()).await.expect(201);
    app.click(&[("a", 1), ("b", 2), ("a", 15), ("a", 29)]).await;
    assert_eq!(app.results("total").await, json!([]));
    let app = app.restart().await;
    app.click(&[("a", 30)]).await;
    let results = app.results("total").await;
    assert_eq!(each(&results, "/row"), json!([{"total": 4}]));
    app.put("/v1/queries/twin", total_of_q()).await.expect(201);
    assert_eq!(app.results("twin").await, results);
}

#[tokio::test]
async fn a_query_that_another_reads_keeps_the_columns_that_are_read() {
    let app = TestApp::with_query().await;
    app.put("/v1/queries/total", total_of_q()).await.expect(201);
    app.delete("/v1/queries/q").await.refused(409, "query_in_use", "total");
    let other = with(count_per_page(), json!({"select": {"m": "count(*)"}}));
    app.put("/v1/queries/q?replace=true", other).await.refused(409, "query_in_use", "total");
    app.delete("/v1/queries/total").await.expect(204);
    app.delete("/v1/queries/q").await.expect(204);
}

#[tokio::test]
async fn only_another_existing_query_whose_output_is_not_complete_can_be_read() {
    let app = TestApp::start().await;
    app.put("/v1/queries/total", total_of_q()).await.refused(422, "invalid_spec", "q");
    app.put("/v1/queries/q", with(count_per_page(), json!({"output": "complete"})))
        .await
        .expect(201);
    app.put("/v1/queries/total", total_of_q()).await.refused(422, "invalid_spec", "`complete`");
    app.put("/v1/queries/q?replace=true", count_per_page()).await.expect(200);
    app.put("/v1/queries/q?replace=true", total_of_q()).await.refused(422, "invalid_spec", "q");
}

#[tokio::test]
async fn a_clean_stop_leaves_a_checkpoint_of_what_was_read() {
    let app = TestApp::with_query().await;
    app.click(&[("a", 1), ("a", 10)]).await;
    assert_eq!(app.results("q").await.as_array().map(Vec::len), Some(1));
    let app = app.restart().await;
    app.read("/v1/queries/q").await;
    let latest = &app.read("/v1/queries/q/checkpoints").await["checkpoints"][0];
    assert_eq!(latest["offsets"], json!([{"source": "clicks", "offset": 2}]));
    assert_eq!(latest["seq"], 1);
    assert_eq!(latest["watermark"], "1970-01-01T00:00:10.000Z");
    assert_eq!([&latest["begun"], &latest["committed"]], ["1970-01-01T01:00:00.000Z"; 2]);
    assert!(latest["bytes"].as_u64() > Some(0), "{latest}");
}

#[tokio::test]
async fn a_bad_value_on_either_path_keeps_an_event_out_of_both() {
    let app = TestApp::start().await;
    let (plain, computed) = ("SELECT v FROM s", "SELECT v + 1 AS v FROM s");
    let events = json!([{"v": "none"}, {"v": 1}]);
    app.request("POST", "/v1/streams/s/events").json(&events).answer().await.expect(200);
    for (name, first, second, rows) in
        [("a", plain, computed, json!([1, 2])), ("b", computed, plain, json!([2, 1]))]
    {
        let path = format!("/v1/queries/{name}");
        app.put(&path, json!({"sql": format!("{first} UNION ALL {second}")})).await.expect(201);
        assert_eq!(each(&app.results(name).await, "/row/v"), rows);
        assert_eq!(app.read(&path).await["counts"]["bad_value"], 1);
    }
}
