//! The time in which a source cannot read is not its producers' silence.

use serde_json::{Value, json};

use super::{Rig, drop_file, until, until_it};
use crate::support::{TestApp, count_per_page, each, with};

const SOURCE: &str = "/v1/sources/drop";

pub async fn add_query_that_idles(app: &TestApp) {
    let watermark = json!({"delay": "0s", "idle_timeout": "30s", "on_idle": "advance"});
    let spec = with(count_per_page(), json!({"watermark": watermark}));
    app.put("/v1/queries/q", spec).await.expect(201);
}

/// Waits until the query has heard that an outage began, or that it ended.
async fn until_outage(app: &TestApp, is_under_way: bool) {
    let holds = |it: &Value| it["partitions"][0]["idle_at"].is_null() == is_under_way;
    until_it(app, "/v1/queries/q/watermark", holds).await;
}

/// With one event in the first window, and a source that has just stopped reading.
pub async fn expect_patience(app: &TestApp, bring_back_with_an_event: impl AsyncFnOnce()) {
    until_outage(app, true).await;
    app.set_clock("1970-01-01T02:00:00Z").await;
    assert_eq!(app.results("q").await, json!([]));

    bring_back_with_an_event().await;
    until_it(app, "/v1/queries/q", |query| query["counts"]["counted"] == 2).await;
    until_outage(app, false).await;
    app.set_clock("1970-01-01T02:01:00Z").await;
    assert_eq!(each(&app.results("q").await, "/row/n"), json!([2]));
}

async fn reading_a_folder() -> Rig {
    let rig = Rig::start().await;
    add_query_that_idles(&rig.app).await;
    drop_file(&rig.path("in/a"), r#"{"page":"/a","ts":1}"#);
    rig.add_source(json!({})).await;
    until(&rig, SOURCE, json!({"caught_up": true, "events": 1})).await;
    rig
}

#[tokio::test]
async fn a_source_that_retries_keeps_windows_open_also_across_a_restart() {
    let rig = reading_a_folder().await;
    std::fs::rename(rig.path("in"), rig.path("away")).unwrap();
    drop_file(&rig.path("away/b"), r#"{"page":"/a","ts":2}"#);
    until(&rig, SOURCE, json!({"state": "retrying"})).await;
    until_outage(&rig.app, true).await;
    let rig = rig.restart().await;
    let bring_back = async || std::fs::rename(rig.path("away"), rig.path("in")).unwrap();
    expect_patience(&rig.app, bring_back).await;
}

#[tokio::test]
async fn a_source_that_is_paused_keeps_windows_open() {
    let rig = reading_a_folder().await;
    rig.post_raw(&format!("{SOURCE}/pause"), "").await.expect(200);
    drop_file(&rig.path("in/b"), r#"{"page":"/a","ts":2}"#);
    let resume = async || drop(rig.post_raw(&format!("{SOURCE}/resume"), "").await.expect(200));
    expect_patience(&rig.app, resume).await;
}

#[tokio::test]
async fn deleting_the_source_ends_its_outage() {
    let rig = reading_a_folder().await;
    rig.post_raw(&format!("{SOURCE}/pause"), "").await.expect(200);
    expect_patience(&rig.app, async || {
        rig.delete(SOURCE).await.expect(204);
        rig.click(&[("/a", 2)]).await;
    })
    .await;
}
