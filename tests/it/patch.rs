//! `PATCH` on a stream.

use serde_json::{Value, json};

use crate::support::{Answer, Ask, TestApp};

async fn patch(app: &TestApp, stream: &str, body: Value) -> Answer {
    let request = app.request("PATCH", &format!("/v1/streams/{stream}"));
    request
        .header("content-type", "application/merge-patch+json")
        .body(body.to_string())
        .answer()
        .await
}

#[tokio::test]
async fn it_changes_only_what_it_names() {
    let app = TestApp::start().await;
    let settings = json!({"watermark": {"delay": "1s", "idle_timeout": "1m"}, "partitions": ["a", "b"], "comment": "c"});
    app.put("/v1/streams/s", settings).await.expect(201);
    let change = json!({"watermark": {"idle_timeout": null}, "partitions": ["z"], "retention": {"max_bytes": "1GB"}});
    let changed = json!({
        "watermark": {"delay": "1s"}, "partitions": ["z"], "comment": "c", "retention": {"max_bytes": 1_000_000_000},
    });
    assert_eq!(patch(&app, "s", change).await.expect(200)["settings"], changed);

    patch(&app, "s", json!({"comment": "d", "watermark": {"delay": "soon"}})).await.refused(
        422,
        "invalid_spec",
        "watermark.delay",
    );
    patch(&app, "s", json!({"coment": null})).await.refused(422, "invalid_spec", "`comment`");
    patch(&app, "s", json!([{"op": "remove", "path": "/comment"}])).await.refused(
        422,
        "invalid_spec",
        "object",
    );
    patch(&app, "other", json!({})).await.refused(404, "stream_not_found", "`other`");
    let app = app.restart().await;
    assert_eq!(patch(&app, "s", json!({})).await.expect(200)["settings"], changed);
}

#[tokio::test]
async fn patches_at_the_same_time_all_take_effect() {
    let app = TestApp::start().await;
    let client = tidegate::client::Client::new(&format!("http://{}", app.address)).unwrap();
    for round in 1..=10 {
        app.put("/v1/streams/s", json!({})).await;
        let time = format!("{round}s");
        let patches = [
            json!({"comment": time}),
            json!({"retention": {"max_age": time}}),
            json!({"retention": {"max_bytes": round}}),
            json!({"watermark": {"delay": time}}),
        ];
        let all = patches.iter().map(|patch| client.patch_stream("s", patch));
        futures_util::future::try_join_all(all).await.unwrap();
        let all = json!({"comment": time, "retention": {"max_age": time, "max_bytes": round}, "watermark": {"delay": time}});
        assert_eq!(app.read("/v1/streams/s").await["settings"], all);
    }
}

#[tokio::test]
async fn a_retention_of_null_goes_back_to_the_server_s() {
    let app = TestApp::with_flags(&["--event-retention", "7d"]).await;
    app.put("/v1/streams/s", json!({"retention": {"max_age": "off"}})).await.expect(201);
    let retention =
        async |body| patch(&app, "s", body).await.expect(200)["settings"]["retention"].take();
    assert_eq!(retention(json!({"comment": "c"})).await, json!({"max_age": "off"}));
    assert_eq!(retention(json!({"retention": null})).await, json!({}));
}
