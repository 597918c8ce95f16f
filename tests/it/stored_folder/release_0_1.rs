//! Folders with every operator and setting, which must carry on as release 0.1 itself did.

use std::fs;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{stop_without_warnings, unpack};
use crate::backup::{contents, run};
use crate::connectors::receiver::{Receiver, SECRET};
use crate::connectors::{until, until_it};
use crate::support::{Ask, Client, Process, each};

/// A call that was made to the release, and the part of its answer that must stay.
#[derive(Deserialize)]
struct Step {
    method: String,
    path: String,
    body: Option<String>,
    key: Option<String>,
    answer: Value,
}

fn serve(folder: &Path) -> Process {
    let files = folder.join("files");
    let root = ("TIDEGATE_CONNECTOR_ROOT", files.to_str().unwrap());
    Process::serve(&folder.join("data"), &[root, ("TIDEGATE_WEBHOOK_ALLOW", "127.0.0.1")])
}

fn read_json<T: for<'a> Deserialize<'a>>(path: &Path) -> T {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// The first place where `found` departs from `expected`. An answer may gain fields; a row may not.
fn difference(place: &str, expected: &Value, found: &Value) -> Option<String> {
    match (expected, found) {
        (Value::Object(members), Value::Object(_)) if !place.ends_with(".row") => members
            .iter()
            .find_map(|(name, value)| difference(&format!("{place}.{name}"), value, &found[name])),
        (Value::Array(expected), Value::Array(found)) => (0..expected.len().max(found.len()))
            .find_map(|index| {
                let [expected, found] = [expected, found].map(|it| it.get(index));
                let place = format!("{place}[{index}]");
                difference(&place, expected.unwrap_or_default(), found.unwrap_or_default())
            }),
        _ => (expected != found).then(|| format!("{place}: expected {expected}, found {found}")),
    }
}

async fn repeat(server: &Client, steps: Vec<Step>) {
    let mut differences = Vec::new();
    for step in steps {
        let mut request = server.request(&step.method, &format!("/v1/{}", step.path));
        if let Some(key) = step.key {
            request = request.header("idempotency-key", key);
        }
        let answer = request.body(step.body.unwrap_or_default()).answer().await;
        let place = format!("{} {} ", step.method, step.path);
        differences.extend(match answer.status {
            200 | 201 => difference(&place, &step.answer, &answer.expect(answer.status)),
            _ => Some(format!("{place}: {}", answer.text)),
        });
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

async fn assert_folder_source_goes_on(server: &Client, files: &Path) {
    let grown = fs::read_to_string(files.join("in/a.csv")).unwrap() + "x,16\n";
    for (name, content) in [("a.csv", grown.as_str()), ("d.ndjson", "{\"v\": 32}\n")] {
        fs::write(files.join("writing"), content).unwrap();
        fs::rename(files.join("writing"), files.join("in").join(name)).unwrap();
    }
    until(server, "/v1/sources/drop", json!({"events": 6, "rejected": 1, "caught_up": true})).await;
    // A read waits only so long for its query.
    let has_all = |table: &Value| table["rows"][0]["row"]["a0"].as_u64() >= Some(6);
    let table = until_it(server, "/v1/queries/filed/table", has_all).await;
    assert_eq!(table["rows"][0]["row"], json!({"a0": 6, "a1": 63}));
}

/// Each item is in the sink's files once and in order, whichever version wrote it there.
async fn assert_folder_sinks_go_on(server: &Client, files: &Path) {
    let results = server.results("tumbling").await;
    let offsets: Value = (0..16).collect();
    for (sink, field, expected) in [("results", "", results), ("records", "/offset", offsets)] {
        until(server, &format!("/v1/sinks/{sink}"), json!({"lag": 0})).await;
        let mut parts: Vec<_> =
            files.join(sink).read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        parts.sort();
        let text: String = parts.iter().map(|part| fs::read_to_string(part).unwrap()).collect();
        let lines = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        assert_eq!(each(&lines.collect(), field), expected, "{sink}");
    }
}

async fn assert_webhook_repeats_its_batch(server: &Client, folder: &Path) {
    let unconfirmed: Value = read_json(&folder.join("unconfirmed.json"));
    let mut receiver = Receiver::start().await;
    let sink = json!({
        "type": "webhook", "from": "queries.tumbling", "url": receiver.url("/"), "secret": SECRET
    });
    server.put("/v1/sinks/hook", sink).await.expect(200);
    server.post_raw("/v1/sinks/hook/resume", "").await.expect(200);
    let repeated = receiver.next().await.answer(204, &[]);
    let (id, body) = repeated.message();
    assert_eq!(json!({"id": id, "body": str::from_utf8(body).unwrap()}), unconfirmed);
    let rest = receiver.next().await.answer(204, &[]).json()["data"].take();
    assert_eq!(rest, server.read("/v1/queries/tumbling/results?after=4").await["results"]);
    until(server, "/v1/sinks/hook", json!({"lag": 0})).await;
}

async fn assert_carries_on(name: &str) {
    let folder = unpack(name);
    let (server, files) = (serve(folder.path()), folder.path().join("files"));
    repeat(&server, read_json(&folder.path().join("steps.json"))).await;
    assert_folder_source_goes_on(&server, &files).await;
    assert_folder_sinks_go_on(&server, &files).await;
    assert_webhook_repeats_its_batch(&server, folder.path()).await;
    stop_without_warnings(server);
}

#[tokio::test]
async fn a_folder_that_was_stopped_carries_on() {
    assert_carries_on("release-0.1/stopped").await;
}

#[tokio::test]
async fn a_folder_that_was_killed_carries_on() {
    assert_carries_on("release-0.1/killed").await;
}

#[tokio::test]
async fn a_backup_of_the_release_is_verified_and_restored() {
    let folder = unpack("release-0.1/killed");
    let [data, backup] = ["data", "backup"].map(|name| folder.path().join(name));
    fs::rename(&data, &backup).unwrap();
    let before = contents(&backup);
    let report = run("verify", &backup, None).unwrap();
    assert!(report.contains("tumbling: a replay from a checkpoint gives"), "{report}");
    run("restore", &data, Some(&backup)).unwrap();
    assert!(contents(&backup) == before);

    let server = serve(folder.path());
    let mut steps: Vec<Step> = read_json(&folder.path().join("steps.json"));
    steps.truncate(steps.iter().position(|step| step.method != "GET").unwrap());
    repeat(&server, steps).await;
    assert_eq!(fs::read_to_string(data.join("FORMAT")).unwrap(), "tidegate format 2\n");
}
