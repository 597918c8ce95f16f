//! Retries of events that release 0.1 counted, whose `dedupe` had a shorter memory. The events and
//! queries are in `tests/fixtures/release-0.1/retried.py`.

use serde_json::{Value, json};

use super::{stop_without_warnings, unpack};
use crate::backup::run;
use crate::support::{Client, Process, each};

async fn send(server: &Client, stream: &str, events: Value) {
    server.post(&format!("/v1/streams/{stream}/events"), events).await.expect(200);
}

/// How many events were counted and dropped as repeats, and the ids of those that were late.
async fn fates(server: &Client, query: &str) -> Value {
    let rejects = server.read(&format!("/v1/queries/{query}/rejects")).await;
    let counts = &server.read(&format!("/v1/queries/{query}")).await["counts"];
    assert!(rejects["rejects"].as_array().unwrap().iter().all(|it| it["reason"] == "late"));
    json!([counts["counted"], counts["duplicates"], each(&rejects["rejects"], "/event/id")])
}

#[tokio::test]
async fn no_retry_is_counted_again_and_the_log_tail_counts_as_it_did() {
    let folder = unpack("release-0.1/retried");
    let data = folder.path().join("data");
    let server = Process::serve(&data, &[]);
    assert_eq!(fates(&server, "running").await, json!([3, 0, []]));

    let visit = |time, id| json!({"ts": format!("2024-05-30T09:{time}Z"), "id": id});
    // The watermark stood at 01:35, and an id was held until that was more than 5 seconds past it.
    let edge = [visit("01:29.999", "unsure"), visit("01:30", "new")];
    send(&server, "timed", json!([visit("00:01", "a"), visit("00:02", "old"), edge[0], edge[1]]))
        .await;
    send(&server, "timed", json!([visit("30:00", "c"), visit("01:40", "b")])).await;
    assert_eq!(fates(&server, "running").await, json!([5, 2, ["a", "unsure"]]));
    server.steer("paused", "resume").await;
    assert_eq!(fates(&server, "paused").await, json!([4, 1, ["old", "a", "old", "unsure"]]));

    server.post("/v1/clock", json!({"now": "2024-05-30T10:30:00Z"})).await.expect(200);
    send(&server, "untimed", json!([{"id": "b"}, {"id": "a"}])).await;
    assert_eq!(fates(&server, "by_arrival").await, json!([2, 1, []]));
    stop_without_warnings(server);
    run("verify", &data, None).unwrap();
}
