//! Delta connectors that release 0.1 stored. `.ci/delta` has the checks that need another writer.

use serde_json::{Value, json};

use super::{left_by_the_release, until};
use crate::support::{Client, each, with};

async fn numbers(server: &Client, stream: &str, count: u64) -> Value {
    let source = format!("/v1/sources/{stream}");
    until(server, &source, json!({"caught_up": true, "events": count})).await;
    each(&server.read(&format!("/v1/streams/{stream}/records")).await["records"], "/value/n")
}

#[tokio::test]
async fn sources_of_the_release_carry_on() {
    let (server, _folder) = left_by_the_release();
    for name in ["snapshot", "history"] {
        let path = format!("/v1/sources/{name}");
        let mut status = until(&server, &path, json!({"state": "paused", "events": 2})).await;
        let sooner = with(status["settings"].take(), json!({"trigger_interval": "0"}));
        server.put(&path, sooner).await.expect(200);
        server.post_raw(&format!("{path}/resume"), "").await.expect(200);
        assert_eq!(numbers(&server, name, 6).await, json!([0, 1, 2, 3, 4, 5]));
    }
}

#[tokio::test]
async fn sinks_of_the_release_commit_their_unconfirmed_batch_once() {
    let (server, _folder) = left_by_the_release();
    for name in ["committed", "uncommitted"] {
        let sink = format!("/v1/sinks/{name}");
        until(&server, &sink, json!({"state": "paused", "cursor": 3})).await;
        server.post(&format!("/v1/streams/{name}/events"), json!({"n": 6})).await.expect(200);
        server.post_raw(&format!("{sink}/resume"), "").await.expect(200);
        until(&server, &sink, json!({"cursor": 7})).await;

        let stream = format!("{name}-rows");
        let source =
            json!({"type": "delta", "path": name, "stream": stream, "starting_version": 0});
        server.put(&format!("/v1/sources/{stream}"), source).await.expect(201);
        assert_eq!(numbers(&server, &stream, 7).await, json!([0, 1, 2, 3, 4, 5, 6]));
    }
}
