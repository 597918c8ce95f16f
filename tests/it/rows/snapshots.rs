//! Feeds with `snapshot=true`.

use serde_json::{Value, json};
use tidegate::client::{Client, FeedEvent, ReadOptions};

use super::{add_usage, brief, with_usage};
use crate::support::{Feed, TestApp, count_per_page, each, with};

const FEED: &str = "/v1/queries/q/results/stream?snapshot=true";

/// The events up to the first that has an id.
async fn opening(feed: &mut Feed) -> Value {
    let mut events = vec![feed.next().await.unwrap()];
    while events[events.len() - 1]["id"].is_null() {
        events.push(feed.next().await.unwrap());
    }
    events.into()
}

async fn resume(app: &TestApp, path: &str, id: &str) -> Feed {
    Feed::open(app.request("GET", path).header("last-event-id", id)).await
}

#[tokio::test]
async fn a_snapshot_has_an_id_only_at_its_end_and_is_not_sent_again() {
    let app = with_usage(json!({})).await;
    let path = format!("{FEED}&key=tenant:b");
    let mut feed = app.subscribe(&path).await;
    let events = opening(&mut feed).await;
    assert_eq!(each(&events, "/data/kind"), json!(["reset", "snapshot", "snapshot"]));
    assert_eq!(each(&events, "/data/last_in_batch"), json!([false, false, true]));
    assert_eq!(each(&events, "/data/final"), json!([false, true, false]));
    assert_eq!(each(&events, "/id"), json!([null, null, "4"]));

    add_usage(&app, &[("a", 1, 30)]).await;
    for feed in [&mut feed, &mut resume(&app, &path, "4").await] {
        let result = feed.next().await.unwrap()["data"].take();
        assert_eq!((&result["kind"], brief(&json!([result]))), (&json!("on_time"), "b1@20".into()));
    }
}

#[tokio::test]
async fn an_open_row_that_may_never_get_a_result_is_left_out() {
    let app = with_usage(json!({"having": "n < 2"})).await;
    let events = opening(&mut app.subscribe(&format!("{FEED}&key=tenant:b")).await).await;
    assert_eq!(each(&events, "/data/final"), json!([false, true]));
}

#[tokio::test]
async fn a_reconnect_that_would_have_a_gap_gets_a_snapshot() {
    let app = TestApp::start().await;
    let spec = json!({"window": null, "watermark": null, "output": "update", "retention": {"max_age": "1m"}});
    app.put("/v1/queries/q", with(count_per_page(), spec)).await.expect(201);
    app.click(&[("/a", 1)]).await;
    app.click(&[("/a", 2), ("/b", 2)]).await;
    app.read("/v1/queries/q/rows").await;
    app.set_clock("1970-01-01T02:00:00Z").await;
    app.get("/v1/queries/q/results?after=1").await.refused(410, "cursor_expired", "");

    let mut feed = resume(&app, FEED, "1").await;
    assert_eq!(feed.block().await.unwrap(), "id:");
    assert_eq!(each(&opening(&mut feed).await, "/data/row/n"), json!([null, 2, 1]));
}

#[tokio::test]
async fn a_joint_feed_has_a_snapshot_of_each_query_even_one_that_has_finished() {
    let app = with_usage(json!({})).await;
    app.put("/v1/queries/none", json!({"from": "other"})).await.expect(201);
    for query in ["q", "none"] {
        app.steer(query, "drain").await;
    }
    let mut feed = app.subscribe("/v1/feed?queries=q,none&snapshot=true").await;
    let events = opening(&mut feed).await;
    assert_eq!(each(&events, "/data/query"), json!(["q", "q", "q", "q", "q", "q", "q", "none"]));
    assert_eq!(
        (&events[7]["id"], &events[7]["data"]["result"]["kind"]),
        (&json!("6,0"), &json!("reset"))
    );
    assert_eq!(feed.next().await.unwrap()["event"], "end");
}

#[tokio::test]
async fn the_client_follows_a_snapshot_to_the_end() {
    let app = with_usage(json!({})).await;
    app.steer("q", "drain").await;
    let client = Client::new(&format!("http://{}", app.address)).unwrap();
    let options = ReadOptions::default().snapshot().key("tenant", "b");
    let (mut feed, mut kinds) = (client.subscribe_with("q", &options).await.unwrap(), Vec::new());
    while let Some(event) = feed.next().await.unwrap() {
        if let FeedEvent::Item(result) = event {
            kinds.push(result.kind);
        }
    }
    assert_eq!(kinds, ["reset", "snapshot", "snapshot"]);
}
