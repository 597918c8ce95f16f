//! A data folder that an earlier build left is opened and continued. See `tests/fixtures/`.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use rustix::process::Signal;
use serde::Deserialize;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Ask, Client, PATIENCE, Process, TestApp};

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
    spec: Value,
    totals: Vec<u64>,
}

fn queries() -> Vec<Query> {
    serde_json::from_str(include_str!("../fixtures/queries.json")).unwrap()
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

async fn begin(server: &Client) {
    server.post("/v1/clock", json!({"now": "1970-01-01T01:00:00Z"})).await.expect(200);
    for stream in ["orders", "payments"] {
        let settings = json!({
            "time": {"field": "ts", "format": "epoch_s"}, "watermark": {"delay": "5s"},
            "retention": {"max_age": "1h"}
        });
        server.put(&format!("/v1/streams/{stream}"), settings).await.expect(201);
    }
    for Query { name, spec, .. } in queries() {
        server.put(&format!("/v1/queries/{name}"), spec).await.expect(201);
    }
    send(server, &IN_CHECKPOINT).await;
    // Retention removes those events once every query has them in a checkpoint.
    server.post("/v1/clock", json!({"now": "1970-01-01T03:00:00Z"})).await.expect(200);
    let deadline = Instant::now() + PATIENCE;
    for stream in ["orders", "payments"] {
        while server.read(&format!("/v1/streams/{stream}")).await["first_offset"] == 0 {
            assert!(Instant::now() < deadline, "retention did not cut {stream}");
        }
    }
    send(server, &IN_LOG_TAIL).await;
}

/// Gives each query's results and rejects. The first two sends are retries, which store nothing.
async fn finish(server: &Client) -> Vec<[Value; 2]> {
    for requests in [&IN_CHECKPOINT[..], &IN_LOG_TAIL, &AFTER_OPENING] {
        send(server, requests).await;
    }
    let mut outputs = Vec::new();
    for Query { name, totals, .. } in queries() {
        assert_eq!(server.steer(&name, "drain").await["error"], Value::Null, "{name}");
        let results = server.results(&name).await;
        let rows = results.as_array().unwrap().iter();
        let mut found: Vec<_> = rows.filter_map(|result| result["row"]["total"].as_u64()).collect();
        found.sort_unstable();
        assert_eq!(found, totals, "{name}");
        outputs.push([results, server.read(&format!("/v1/queries/{name}/rejects")).await]);
    }
    outputs
}

async fn assert_continues(folder: &Path) {
    let undisturbed = TestApp::with_flags(&[]).await;
    begin(&undisturbed).await;
    let expected = finish(&undisturbed).await;
    undisturbed.stop().await;

    let server = Process::serve(folder, &[]);
    for (found, expected) in finish(&server).await.iter().zip(&expected) {
        assert_eq!(found, expected);
    }
    server.signal(Signal::TERM);
    let (status, log) = server.finish();
    assert!(status.success() && !log.contains("WARN"), "{log}");
}

fn tar(mode: &str, archive: impl AsRef<Path>, folder: &Path) {
    let mut command = Command::new("tar");
    command.arg(mode).arg(archive.as_ref()).arg("-C").arg(folder).arg(".");
    assert!(command.status().unwrap().success());
}

fn unpack_format_1() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    tar("-xzf", "tests/fixtures/format-1.tar.gz", folder.path());
    folder
}

#[tokio::test]
async fn a_new_folder_continues_after_a_kill() {
    let folder = tempfile::tempdir().unwrap();
    let server = Process::serve(folder.path(), &[]);
    begin(&server).await;
    drop(server);
    if let Some(archive) = std::env::var_os("WRITE_FIXTURE") {
        tar("-czf", archive, folder.path());
    }
    assert_continues(folder.path()).await;
}

#[tokio::test]
async fn format_1_continues() {
    assert_continues(unpack_format_1().path()).await;
}

/// So it is the checkpoints that the test above reads.
#[tokio::test]
async fn format_1_cannot_be_replayed_without_its_checkpoints() {
    let folder = unpack_format_1();
    std::fs::remove_dir_all(folder.path().join("checkpoints")).unwrap();
    let server = Process::serve(folder.path(), &[]);
    for Query { name, .. } in queries().iter().filter(|query| query.name != "stacked") {
        assert_eq!(server.read(&format!("/v1/queries/{name}")).await["state"], "failed", "{name}");
    }
}
