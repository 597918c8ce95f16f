//! A killed folder whose totals were worked out apart from any build.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{stop_without_warnings, unpack};
use crate::support::{Ask, Client, Process};

/// A request's idempotency key and stream, and each event's `id`, `k`, `v` and second.
type Request = (&'static str, &'static str, &'static [(u8, &'static str, u32, u32)]);

const IN_CHECKPOINT: [Request; 2] = [
    ("a", "orders", &[(1, "x", 1, 1), (2, "y", 2, 2), (3, "x", 4, 12), (4, "x", 8, 16)]),
    ("b", "payments", &[(1, "x", 1000, 13)]),
];
const IN_LOG_TAIL: [Request; 1] = [("c", "orders", &[(4, "x", 16, 17), (5, "y", 32, 18)])];
const AFTER_OPENING: [Request; 2] = [
    ("d", "orders", &[(3, "x", 64, 19), (6, "x", 128, 25), (7, "x", 256, 3)]),
    ("e", "payments", &[(2, "y", 2000, 19)]),
];

#[derive(Deserialize)]
struct Query {
    name: String,
    totals: Vec<u64>,
}

fn queries() -> Vec<Query> {
    serde_json::from_str(include_str!("../../fixtures/queries.json")).unwrap()
}

async fn send(server: &Client, requests: &[Request]) {
    for (key, stream, events) in requests {
        let events: Value = events
            .iter()
            .map(|(id, k, v, ts)| json!({"id": id, "k": k, "v": v, "ts": ts}))
            .collect();
        let request = server.request("POST", &format!("/v1/streams/{stream}/events"));
        request.header("idempotency-key", *key).json(&events).answer().await.expect(200);
    }
    server.read("/v1/queries").await;
}

#[tokio::test]
async fn format_1_continues() {
    let folder = unpack("format-1");
    let server = Process::serve(folder.path(), &[]);
    // The first two are retries, which store nothing.
    for requests in [&IN_CHECKPOINT[..], &IN_LOG_TAIL, &AFTER_OPENING] {
        send(&server, requests).await;
    }
    for Query { name, totals } in queries() {
        assert_eq!(server.steer(&name, "drain").await["error"], Value::Null, "{name}");
        let results = server.results(&name).await;
        let rows = results.as_array().unwrap().iter();
        let mut found: Vec<_> = rows.filter_map(|result| result["row"]["total"].as_u64()).collect();
        found.sort_unstable();
        assert_eq!(found, totals, "{name}");
    }
    stop_without_warnings(server);
}

/// So it is the checkpoints that the test above reads.
#[tokio::test]
async fn format_1_cannot_be_replayed_without_its_checkpoints() {
    let folder = unpack("format-1");
    std::fs::remove_dir_all(folder.path().join("checkpoints")).unwrap();
    let server = Process::serve(folder.path(), &[]);
    for Query { name, .. } in queries().iter().filter(|query| query.name != "stacked") {
        assert_eq!(server.read(&format!("/v1/queries/{name}")).await["state"], "failed", "{name}");
    }
}
