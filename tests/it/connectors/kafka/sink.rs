//! From a query or a stream into a topic.

use std::collections::{BTreeMap, BTreeSet};

use rdkafka::types::RDKafkaApiKey::Produce;
use rdkafka::types::RDKafkaRespErr::*;
use serde_json::{Value, json};

use super::cluster::{ALL_BROKERS, Cluster, TOPIC};
use super::gate::Gate;
use super::{SINK, steer, until_delivered, until_trouble};
use crate::support::{Client, Process, TestApp, count_per_page, each, tidegate, with};

async fn append(server: &Client, numbers: std::ops::Range<u64>) {
    let records = numbers.map(|n| json!({"key": format!("k{}", n % 7), "value": {"n": n}}));
    server.post("/v1/streams/clicks/records", records.collect()).await.expect(200);
}

/// The `n` of each message, sorted.
fn numbers(cluster: &Cluster) -> Vec<u64> {
    let numbers = each(&cluster.messages(), "/value/value/n");
    let mut numbers: Vec<u64> = serde_json::from_value(numbers).unwrap();
    numbers.sort_unstable();
    numbers
}

#[tokio::test]
async fn results_are_keyed_and_numbered() {
    let (cluster, app) = (Cluster::start(3), TestApp::with_query().await);
    app.put(SINK, cluster.sink("queries.q")).await.expect(201);
    let pages = ["/a", "/b", "/c", "/d", "/e", "/f"];
    for second in [1, 11, 21] {
        app.click(&pages.map(|page| (page, second))).await;
    }
    until_delivered(&app, 12).await;

    let results = app.read("/v1/queries/q/results").await["results"].take();
    let messages: Vec<Value> = serde_json::from_value(cluster.messages()).unwrap();
    assert_eq!(messages.len(), 12);
    for message in &messages {
        let seq: usize = message["headers"]["seq"].as_str().unwrap().parse().unwrap();
        assert_eq!(message["value"], results[seq - 1]);
        let key: Value = serde_json::from_str(message["key"].as_str().unwrap()).unwrap();
        let result = &results[seq - 1];
        assert_eq!(key, json!({"window": result["window"], "key": result["key"]}));
    }
    let order = |it: &Value| (it["partition"].as_i64(), it["value"]["seq"].as_u64());
    assert!(messages.is_sorted_by_key(order));
}

/// The last value of each key that no tombstone follows, as compaction leaves them.
fn compacted(cluster: &Cluster) -> BTreeMap<String, Value> {
    let mut table = BTreeMap::new();
    for message in cluster.messages().as_array().unwrap() {
        let key = message["key"].as_str().unwrap().to_owned();
        if message["is_tombstone"] == true {
            table.remove(&key).expect("a tombstone has the key of its row");
        } else {
            table.insert(key, message["value"].clone());
        }
    }
    table
}

#[tokio::test]
async fn a_compacted_topic_of_bare_rows_is_the_table() {
    let window = |start: &str, end: &str| {
        let [start, end] = [start, end].map(|second| format!("1970-01-01T00:00:{second}.000Z"));
        format!(r#"{{"window":{{"start":"{start}","end":"{end}"}},"key":{{"page":"/a"}}}}"#)
    };
    let sessions = json!({"type": "session", "gap": "5s"});
    for (changes, expected) in [
        (json!({"window": sessions}), vec![(window("01", "14"), 3), (window("30", "35"), 1)]),
        (json!({"window": null}), vec![(r#"{"page":"/a"}"#.to_owned(), 4)]),
    ] {
        let (cluster, app) = (Cluster::start(3), TestApp::start().await);
        let updating = json!({"output": "update", "watermark": {"delay": "1m"}});
        let spec = with(with(count_per_page(), updating), changes);
        app.put("/v1/queries/q", spec).await.expect(201);
        for second in [1, 9, 30, 5] {
            app.click(&[("/a", second)]).await;
        }
        let count = app.results("q").await.as_array().unwrap().len();
        app.put(SINK, with(cluster.sink("queries.q"), json!({"format": "bare"}))).await.expect(201);
        until_delivered(&app, count as u64).await;
        let rows = expected.into_iter().map(|(key, n)| (key, json!({"page": "/a", "n": n})));
        assert_eq!(compacted(&cluster), rows.collect());
    }
}

#[tokio::test]
async fn a_size_limit_halves_the_batch_and_stops_it_only_at_one_large_record() {
    let (cluster, app) = (Cluster::with_one_broker(2), TestApp::start().await);
    let gate = Gate::open(&cluster, false, None).await;
    gate.topic.lock().max_message_bytes = Some(2000);
    let mut random = fastrand::Rng::with_seed(1);
    let text: String = std::iter::repeat_with(|| random.alphanumeric()).take(3000).collect();
    append(&app, 0..500).await;
    app.put(SINK, gate.through(cluster.sink("clicks"))).await.expect(201);
    until_delivered(&app, 500).await;
    // A busy machine can split a round, and the part that overtakes the other then comes twice.
    let distinct = || BTreeSet::from_iter(numbers(&cluster));
    assert_eq!(distinct(), (0..500).collect());

    steer(&app, SINK, "pause").await;
    append(&app, 500..520).await;
    app.post("/v1/streams/clicks/events", json!({"n": 520, "text": text})).await.expect(200);
    append(&app, 521..540).await;
    steer(&app, SINK, "resume").await;
    let mention = "the record at offset 520 is too large on its own";
    assert_eq!(until_trouble(&app, SINK, "failed", mention).await["cursor"], 520);
    assert!(distinct().is_superset(&(0..520).collect()));
    steer(&app, SINK, "resume?skip=520").await;
    until_delivered(&app, 540).await;
    assert_eq!(distinct(), (0..540).filter(|n| *n != 520).collect());
}

#[tokio::test]
async fn a_record_keeps_its_key_and_timestamp() {
    let (cluster, app) = (Cluster::start(1), TestApp::start().await);
    let records = json!([
        {"value": {"n": 1}, "key": "a \"b\"", "timestamp": "1970-01-01T00:00:01.500Z"},
        {"value": {"n": 2}},
    ]);
    app.post("/v1/streams/clicks/records", records).await.expect(200);
    app.put(SINK, with(cluster.sink("clicks"), json!({"format": "bare"}))).await.expect(201);
    until_delivered(&app, 2).await;
    let messages = cluster.messages();
    assert_eq!(each(&messages, "/value"), json!([{"n": 1}, {"n": 2}]));
    assert_eq!(each(&messages, "/key"), json!(["a \"b\"", null]));
    assert_eq!(each(&messages, "/timestamp"), json!([1500, 3_600_000]));
    assert_eq!(each(&messages, "/headers/offset"), json!(["0", "1"]));
}

#[tokio::test]
async fn no_restore_gives_a_sink_and_offset_a_second_meaning() {
    let (cluster, folder) = (Cluster::start(1), tempfile::tempdir().unwrap());
    let [data, first, second] = ["data", "first", "second"].map(|name| folder.path().join(name));
    let server = Process::serve(&data, &[]);
    append(&server, 0..1).await;
    server.put(SINK, cluster.sink("clicks")).await.expect(201);
    until_delivered(&server, 1).await;
    for backup in [&first, &second] {
        let copied = tidegate().args(["backup", "--data-dir"]).args([&data, backup]).output();
        assert!(copied.unwrap().status.success());
    }
    let restored = [&first, &second].map(|backup| Process::serve(backup, &[]));
    for (n, server) in (1..).zip(restored.iter().chain([&server])) {
        append(server, n..n + 1).await;
        until_delivered(server, 2).await;
    }
    let messages: Vec<Value> = serde_json::from_value(cluster.messages()).unwrap();
    let again = messages.iter().filter(|it| it["headers"]["offset"] == "1");
    assert_eq!(BTreeSet::from_iter(again.map(|it| it["headers"]["sink"].to_string())).len(), 3);
}

#[tokio::test]
async fn a_reset_goes_to_every_partition_unless_rows_are_bare() {
    let (full, bare, app) = (Cluster::start(3), Cluster::start(1), TestApp::with_query().await);
    app.click(&[("/a", 1), ("/a", 11)]).await;
    app.results("q").await;
    let changed = with(count_per_page(), json!({"select": {"count": "count(*)"}}));
    app.put("/v1/queries/q?replace=true&reset=true", changed).await.expect(200);
    for (cluster, format) in [(&full, "full"), (&bare, "bare")] {
        app.put(SINK, with(cluster.sink("queries.q"), json!({"format": format}))).await.expect(201);
        until_delivered(&app, 3).await;
        app.delete(SINK).await.expect(204);
    }
    let mut resets: Vec<Value> = serde_json::from_value(full.messages()).unwrap();
    resets.retain(|message| message["value"]["kind"] == "reset");
    assert!(resets.iter().all(|reset| reset["key"] == r#""reset""#));
    assert_eq!(each(&resets.into(), "/partition"), json!([0, 1, 2]));
    let rows = bare.messages();
    assert_eq!(each(&rows, "/headers/seq"), json!(["3"]));
    assert_eq!(rows[0]["value"], json!({"page": "/a", "count": 1}));
}

#[tokio::test]
async fn new_leaders_an_outage_and_a_restart_lose_nothing() {
    let (cluster, app) = (Cluster::start(3), TestApp::start().await);
    app.put(SINK, cluster.sink("clicks")).await.expect(201);
    for round in 0..3 {
        let leader = |n| Some((n + round as i32) % 3 + 1);
        (0..3).for_each(|n| cluster.partition_leader(TOPIC, n, leader(n)).unwrap());
        cluster.request_errors(Produce, &[RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS]);
        append(&app, round * 100..(round + 1) * 100).await;
        until_delivered(&app, (round + 1) * 100).await;
    }
    assert_eq!(numbers(&cluster), Vec::from_iter(0..300));

    cluster.broker_down(ALL_BROKERS).unwrap();
    append(&app, 300..400).await;
    assert_eq!(until_trouble(&app, SINK, "retrying", "127.0.0.1").await["lag"], 100);
    let app = app.restart().await;
    cluster.broker_up(ALL_BROKERS).unwrap();
    until_delivered(&app, 400).await;
    assert_eq!(numbers(&cluster), Vec::from_iter(0..400));
}

#[tokio::test]
async fn a_refused_message_fails_the_sink_and_a_repeat_shows_in_the_headers() {
    let (cluster, app) = (Cluster::start(3), TestApp::start().await);
    cluster.request_errors(Produce, &[RD_KAFKA_RESP_ERR_INVALID_RECORD]);
    append(&app, 0..100).await;
    app.put(SINK, cluster.sink("clicks")).await.expect(201);
    assert_eq!(until_trouble(&app, SINK, "failed", "cleanup.policy").await["cursor"], 0);
    steer(&app, SINK, "resume").await;
    until_delivered(&app, 100).await;

    let messages: Vec<Value> = serde_json::from_value(cluster.messages()).unwrap();
    let distinct = |pointer| {
        messages.iter().map(|it| it.pointer(pointer).unwrap().to_string()).collect::<BTreeSet<_>>()
    };
    assert_eq!(["/value", "/headers", "/headers/sink"].map(|it| distinct(it).len()), [100, 100, 1]);
}
