//! The Kafka source and sink, against librdkafka's mock of a cluster on loopback.

mod changes;
mod cluster;
mod gate;
mod security;
mod sink;
mod source;
mod stored;

use serde_json::{Value, json};

use super::{until, until_it};
use crate::support::{Client, each};

const SOURCE: &str = "/v1/sources/in";
const SINK: &str = "/v1/sinks/out";

/// What `pointer` leads to in each record of `clicks`.
async fn stored(server: &Client, pointer: &str) -> Value {
    each(&server.read("/v1/streams/clicks/records?limit=10000").await["records"], pointer)
}

async fn until_read(server: &Client, events: u64) -> Value {
    until(server, SOURCE, json!({"state": "running", "caught_up": true, "events": events})).await
}

async fn until_delivered(server: &Client, cursor: u64) -> Value {
    until(server, SINK, json!({"state": "running", "cursor": cursor, "lag": 0})).await
}

/// Waits until a connector is in that state, with an error that holds `mention`.
async fn until_trouble(server: &Client, path: &str, state: &str, mention: &str) -> Value {
    let holds = |status: &Value| {
        status["state"] == state && status["error"].as_str().is_some_and(|it| it.contains(mention))
    };
    until_it(server, path, holds).await
}

/// Also cuts a backoff short.
async fn steer(server: &Client, path: &str, action: &str) {
    server.post_raw(&format!("{path}/{action}"), "").await.expect(200);
}
