//! What all sources and sinks have in common.

use serde_json::json;
use tidegate::{Config, Server};

use super::{Rig, folder_sink, folder_source, lines_of, parts, until, until_it};
use crate::support::{TestApp, count_per_page, each, with};

const SINK: &str = "/v1/sinks/out";

#[tokio::test]
async fn settings_change_in_place_unless_the_position_depends_on_them() {
    let rig = Rig::start().await;
    rig.add_source(json!({})).await;
    let put = async |changes| rig.put("/v1/sources/drop", with(folder_source(), changes)).await;
    put(json!({})).await.expect(200);
    put(json!({"max_files_per_trigger": 2})).await.expect(200);
    put(json!({"path": "other"})).await.refused(409, "source_exists", "`path`");
    assert_eq!(rig.post_raw("/v1/sources/drop/pause", "").await.expect(200)["state"], "paused");

    let rig = rig.restart().await;
    let sources = rig.read("/v1/sources").await["sources"].take();
    assert_eq!(each(&sources, "/settings/max_files_per_trigger"), json!([2]));
    assert_eq!(each(&sources, "/state"), json!(["paused"]));
    rig.delete("/v1/streams/clicks").await.refused(409, "stream_in_use", "source `drop`");
    rig.delete("/v1/sources/drop").await.expect(204);
    rig.get("/v1/sources/drop").await.refused(404, "source_not_found", "drop");
    rig.delete("/v1/streams/clicks").await.expect(204);
    assert_eq!(rig.restart().await.read("/v1/sources").await, json!({"sources": []}));
}

#[tokio::test]
async fn wrong_settings_are_refused_with_their_field() {
    let rig = Rig::start().await;
    for (changes, path, mention) in [
        (json!({"type": null}), "type", "required"),
        (json!({"type": "foldr"}), "type", "did you mean `folder`"),
        (json!({"pth": "a"}), "pth", "did you mean `path`"),
        (json!({"topic": "t"}), "topic", "not used by the type `folder`"),
        (json!({"path": "../up"}), "path", "no `..`"),
        (json!({"path": rig.path("out")}), "path", "relative"),
        (json!({"max_batch_size": 0}), "max_batch_size", "more than zero"),
        (json!({"trigger_interval": "900d"}), "trigger_interval", "24h"),
        (json!({"from": "queries.none"}), "from", "no query `none`"),
        #[cfg(not(feature = "kafka"))]
        (json!({"type": "kafka"}), "type", "--features kafka"),
        #[cfg(not(feature = "delta"))]
        (json!({"type": "delta"}), "type", "--features delta"),
    ] {
        let answer = rig.put(SINK, with(folder_sink("clicks"), changes)).await;
        assert_eq!(answer.refused(422, "invalid_spec", mention)["errors"][0]["path"], path);
    }
    assert_eq!(rig.read("/v1/streams").await, json!({"streams": []}));
}

#[tokio::test]
async fn flags_bound_what_connectors_may_do() {
    let closed = TestApp::start().await;
    closed.put(SINK, folder_sink("clicks")).await.refused(422, "invalid_spec", "--connector-root");

    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().to_str().unwrap();
    let app = TestApp::with_flags(&["--connector-root", root, "--max-connectors", "1"]).await;
    app.put(SINK, folder_sink("clicks")).await.expect(201);
    let second = app.put("/v1/sources/drop", folder_source()).await;
    second.refused(422, "limit_exceeded", "--max-connectors");

    let data = format!("{root}/data");
    let flags = ["--listen", "127.0.0.1:0", "--connector-root", root, "--data-dir", &data];
    let refusal = Server::start(Config::from_flags(flags).unwrap()).await.unwrap_err();
    assert!(refusal.to_string().contains("overlaps the data folder"), "{refusal}");
}

#[tokio::test]
async fn a_sink_holds_retention_until_it_has_delivered() {
    let rig = Rig::start().await;
    rig.put("/v1/streams/clicks", json!({"retention": {"max_age": "1m"}})).await.expect(201);
    rig.put(SINK, folder_sink("clicks")).await.expect(201);
    rig.post_raw("/v1/sinks/out/pause", "").await.expect(200);
    rig.click(&[("a", 1), ("b", 2)]).await;
    rig.app.set_clock("1970-01-01T02:00:00Z").await;

    let rig = rig.restart().await;
    let held = until(&rig, "/v1/streams/clicks", json!({"retention_held_by": "sinks/out"})).await;
    assert_eq!(held["first_offset"], 0);
    assert_eq!(rig.read(SINK).await["lag"], 2);
    rig.post_raw("/v1/sinks/out/resume", "").await.expect(200);
    until(&rig, "/v1/streams/clicks", json!({"first_offset": 2})).await;
    assert_eq!(each(&lines_of(&parts(&rig.path("out"))), "/value/page"), json!(["a", "b"]));
}

#[tokio::test]
async fn a_sink_holds_the_retention_of_results_too() {
    let rig = Rig::start().await;
    let spec = json!({"from": "clicks", "retention": {"max_age": "1m"}});
    for query in ["held", "unheld"] {
        rig.put(&format!("/v1/queries/{query}"), spec.clone()).await.expect(201);
    }
    rig.put(SINK, folder_sink("queries.held")).await.expect(201);
    rig.post_raw("/v1/sinks/out/pause", "").await.expect(200);
    rig.click(&[("a", 1)]).await;
    assert_eq!(rig.results("held").await, rig.results("unheld").await);
    rig.app.set_clock("1970-01-01T02:00:00Z").await;
    until(&rig, "/v1/queries/unheld/results", json!({"results": []})).await;
    assert_eq!(each(&rig.results("held").await, "/seq"), json!([1]));
    rig.delete("/v1/queries/held").await.refused(409, "query_in_use", "sink `out`");
    rig.delete(SINK).await.expect(204);
    until(&rig, "/v1/queries/held/results", json!({"results": []})).await;
}

#[tokio::test]
async fn a_sink_goes_on_when_its_query_is_replaced_in_place() {
    let rig = Rig::start().await;
    rig.put("/v1/queries/q", count_per_page()).await.expect(201);
    rig.put(SINK, folder_sink("queries.q")).await.expect(201);
    rig.click(&[("a", 1)]).await;
    let wider = with(count_per_page(), json!({"select": {"n": "count(*)", "t": "sum(ts)"}}));
    for (options, paused) in [("&reset=true&dry_run=true", json!(["out"])), ("", json!([]))] {
        let answer = rig.put(&format!("/v1/queries/q?replace=true{options}"), wider.clone()).await;
        assert_eq!(answer.expect(200)["replacement"]["paused_sinks"], paused);
    }
    rig.click(&[("a", 10)]).await;
    until(&rig, SINK, json!({"state": "running", "query_replaced": false, "cursor": 1})).await;
}

#[tokio::test]
async fn a_sink_pauses_when_its_query_is_replaced() {
    let rig = Rig::start().await;
    rig.put("/v1/queries/q", count_per_page()).await.expect(201);
    for (name, path) in [("skips", "a"), ("repeats", "b")] {
        let settings = with(folder_sink("queries.q"), json!({"path": path}));
        rig.put(&format!("/v1/sinks/{name}"), settings).await.expect(201);
    }
    rig.click(&[("old", 1), ("new", 10)]).await;
    until_it(&rig, "/v1/sinks", |list| each(&list["sinks"], "/cursor") == json!([1, 1])).await;
    let other = with(count_per_page(), json!({"select": {"m": "count(*)"}}));
    rig.put("/v1/queries/q?replace=true&reset=true", other).await.expect(200);

    let rig = rig.restart().await;
    let paused = rig.read("/v1/sinks/skips").await;
    let expected = json!({"state": "paused", "query_replaced": true, "cursor": 1, "lag": 2});
    assert_eq!(with(paused.clone(), expected), paused);
    assert!(paused["error"].as_str().unwrap().contains("`q` was replaced"));
    rig.post_raw("/v1/sinks/skips/resume?start=latest", "").await.expect(200);
    rig.post_raw("/v1/sinks/repeats/resume", "").await.expect(200);
    rig.click(&[("newer", 20)]).await;
    until_it(&rig, "/v1/sinks", |list| each(&list["sinks"], "/cursor") == json!([4, 4])).await;
    let pages = |path| each(&lines_of(&parts(&rig.path(path))), "/row/page");
    assert_eq!(pages("a"), json!(["old", "new"]));
    assert_eq!(pages("b"), json!(["old", null, "old", "new"]));
}

#[tokio::test]
async fn a_sink_can_start_at_the_end() {
    let rig = Rig::start().await;
    rig.click(&[("before", 1)]).await;
    rig.put(SINK, with(folder_sink("clicks"), json!({"start": "latest"}))).await.expect(201);
    rig.click(&[("after", 2)]).await;
    until(&rig, SINK, json!({"cursor": 2, "lag": 0})).await;
    assert_eq!(each(&lines_of(&parts(&rig.path("out"))), "/offset"), json!([1]));
}
