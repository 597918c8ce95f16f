//! Kafka connectors that release 0.1 stored. A new mock plays the cluster that they have used.

use serde_json::json;

use super::cluster::Cluster;
use super::source::expect_each_once;
use super::{SINK, SOURCE, steer, until, until_delivered, until_trouble};
use crate::connectors::left_by_the_release;
use crate::support::{each, with};

#[tokio::test]
async fn a_source_of_the_release_carries_on_and_learns_its_topics_id() {
    let ((server, _folder), cluster) = (left_by_the_release(), Cluster::start(4));
    until(&server, SOURCE, json!({"state": "paused", "events": 6})).await;
    cluster.write(0..10);
    server.put(SOURCE, cluster.source()).await.expect(200);
    steer(&server, SOURCE, "resume").await;
    expect_each_once(&server, 10, 4).await;

    let another = Cluster::start(4);
    another.write(0..20);
    server.put(SOURCE, another.source()).await.expect(200);
    assert_eq!(until_trouble(&server, SOURCE, "failed", "has the id").await["events"], 10);
}

#[tokio::test]
async fn a_sink_of_the_release_goes_on_with_its_unconfirmed_batch() {
    let ((server, _folder), cluster) = (left_by_the_release(), Cluster::start(1));
    until(&server, SINK, json!({"state": "paused", "cursor": 3})).await;
    server.post("/v1/streams/outgoing/events", json!({"n": 6})).await.expect(200);
    server.put(SINK, with(cluster.sink("outgoing"), json!({"format": "bare"}))).await.expect(200);
    steer(&server, SINK, "resume").await;
    until_delivered(&server, 7).await;
    let messages = cluster.messages();
    assert_eq!(each(&messages, "/value/n"), json!([3, 4, 5, 6]));
    assert_eq!(each(&messages, "/headers/offset"), json!(["3", "4", "5", "6"]));
}
