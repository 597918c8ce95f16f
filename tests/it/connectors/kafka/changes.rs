//! A source whose topic gains partitions, loses records or is made anew.

use std::sync::Arc;

use serde_json::{Value, json};

use super::cluster::{Cluster, record, send};
use super::gate::{Disguise, Gate};
use super::source::expect_each_once;
use super::{SOURCE, steer, stored, until, until_it, until_read, until_trouble};
use crate::support::{Answer, Client, TestApp, each, with};

async fn disguised(cluster: &Cluster, id: Option<u8>, partitions: Option<u8>) -> Arc<Gate> {
    let gate = Gate::open(cluster, false, None).await;
    *gate.topic.lock() = Disguise { id, partitions, ..Disguise::default() };
    gate
}

async fn resume_from(server: &Client, start: &str) -> Answer {
    server.post_raw(&format!("{SOURCE}/resume?start={start}"), "").await
}

/// Writes a click at each second to its partition, and waits until the source has that many in all.
async fn click(server: &Client, cluster: &Cluster, clicks: &[(i32, i64)], total: u64) {
    let value = |ts| json!({"page": "/a", "ts": ts}).to_string();
    let clicks: Vec<_> = clicks.iter().map(|(partition, ts)| (*partition, value(ts))).collect();
    send(&cluster.producer(&[]), clicks.iter().map(|(partition, it)| record(*partition, it)));
    until(server, SOURCE, json!({"events": total})).await;
}

async fn counts(server: &Client) -> Value {
    each(&server.results("q").await, "/row/n")
}

#[tokio::test]
async fn a_running_query_waits_for_a_partition_that_is_added() {
    let (cluster, app) = (Cluster::with_one_broker(2), TestApp::with_query().await);
    let gate = disguised(&cluster, None, Some(1)).await;
    app.put(SOURCE, gate.through(cluster.source())).await.expect(201);
    click(&app, &cluster, &[(0, 1), (0, 11)], 2).await;
    assert_eq!(counts(&app).await, json!([1]));

    gate.topic.lock().partitions = None;
    click(&app, &cluster, &[(0, 25)], 3).await;
    assert_eq!(counts(&app).await, json!([1]));
    let app = app.restart().await;
    click(&app, &cluster, &[(1, 12), (1, 25)], 5).await;
    assert_eq!(counts(&app).await, json!([1, 2]));
    assert_eq!(app.read("/v1/queries/q").await["counts"]["late"], 0);
}

#[tokio::test]
async fn a_query_that_is_older_than_the_source_waits_for_every_partition() {
    let (cluster, app) = (Cluster::start(2), TestApp::with_query().await);
    app.put(SOURCE, cluster.source()).await.expect(201);
    click(&app, &cluster, &[(0, 1), (0, 15)], 2).await;
    click(&app, &cluster, &[(1, 2), (1, 15)], 4).await;
    assert_eq!(counts(&app).await, json!([2]));
}

#[tokio::test]
async fn a_partition_that_is_added_is_read_from_its_start_and_stays_declared() {
    let (cluster, app) = (Cluster::with_one_broker(2), TestApp::start().await);
    let gate = disguised(&cluster, None, Some(1)).await;
    let latest = with(gate.through(cluster.source()), json!({"start": "latest"}));
    app.put(SOURCE, latest).await.expect(201);
    until_read(&app, 0).await;
    cluster.write(0..4);
    gate.topic.lock().partitions = None;
    expect_each_once(&app, 4, 2).await;
    let stream = app.read("/v1/streams/clicks").await;
    assert_eq!(stream["settings"]["partitions"], json!(["t-0", "t-1"]));
    app.put("/v1/streams/clicks", json!({})).await.expect(200);
    until_it(&app, "/v1/streams/clicks", |now| now["settings"] == stream["settings"]).await;

    gate.topic.lock().partitions = Some(1);
    until_trouble(&app, SOURCE, "retrying", "had 2 partitions and has 1").await;
}

#[tokio::test]
async fn another_id_stops_the_source_before_it_reads_a_message() {
    let (cluster, app) = (Cluster::with_one_broker(1), TestApp::start().await);
    let gate = disguised(&cluster, Some(1), None).await;
    app.put(SOURCE, gate.through(cluster.source())).await.expect(201);
    cluster.write(0..2);
    until_read(&app, 2).await;
    resume_from(&app, "earliest").await.refused(422, "invalid_spec", "paused or has failed");

    gate.topic.lock().id = Some(2);
    cluster.write(2..4);
    let mention = "has the id AgICAgICAgICAgICAgICAg, but the stored offsets are those of AQEBAQ";
    assert_eq!(until_trouble(&app, SOURCE, "failed", mention).await["events"], 2);
    let app = app.restart().await;
    steer(&app, SOURCE, "resume").await;
    assert_eq!(until_trouble(&app, SOURCE, "failed", mention).await["events"], 2);
}

#[tokio::test]
async fn the_user_chooses_where_another_topic_is_entered() {
    for (start, expected) in [
        ("earliest", json!([0, 1, 10, 11, 12, 13])),
        ("stored", json!([0, 1, 12, 13])),
        ("latest", json!([0, 1, 13])),
    ] {
        let ([old, new], app) = ([1, 1].map(Cluster::start), TestApp::start().await);
        old.write(0..2);
        new.write(10..13);
        app.put(SOURCE, old.source()).await.expect(201);
        until_read(&app, 2).await;
        app.put(SOURCE, new.source()).await.expect(200);
        until_trouble(&app, SOURCE, "failed", "start=stored").await;
        resume_from(&app, start).await.expect(200);
        let total = expected.as_array().unwrap().len() as u64;
        until_read(&app, total - 1).await;
        new.write(13..14);
        let app = app.restart().await;
        until_read(&app, total).await;
        assert_eq!(stored(&app, "/value/n").await, expected, "{start}");

        app.put(SOURCE, old.source()).await.expect(200);
        until_trouble(&app, SOURCE, "failed", "has the id").await;
    }
}

#[tokio::test]
async fn with_no_ids_a_topic_that_has_lost_records_stops_it() {
    let ([old, new], app) = ([1, 1].map(Cluster::with_one_broker), TestApp::start().await);
    old.write(0..2);
    new.write(10..11);
    let gates = [disguised(&old, Some(0), None).await, disguised(&new, Some(0), None).await];
    app.put(SOURCE, gates[0].through(old.source())).await.expect(201);
    until_read(&app, 2).await;
    app.put(SOURCE, gates[1].through(new.source())).await.expect(200);
    until_trouble(&app, SOURCE, "failed", "ends at offset 1, but was read up to 2").await;
    resume_from(&app, "earliest").await.expect(200);
    until_read(&app, 3).await;
}
