//! Files through a source, a stream and a sink, in a server that is killed again and again.

use std::path::Path;

use serde_json::{Value, json};

use super::{drop_file, folder_sink, folder_source, lines_of, parts, until, until_it};
use crate::support::{Process, each, tidegate, with};

const ROUNDS: u64 = 6;
/// With their padding, these make a file of several pieces.
const EVENTS_PER_FILE: u64 = 1500;

fn file(round: u64) -> String {
    let numbers = round * EVENTS_PER_FILE..(round + 1) * EVENTS_PER_FILE;
    numbers.map(|n| format!("{{\"n\":{n},\"pad\":\"{:x<2000}\"}}\n", "")).collect()
}

/// Takes the finished files away, as a consumer would.
fn consume(folder: &Path, seen: &mut Vec<Value>) {
    let files = parts(folder);
    seen.extend(each(&lines_of(&files), "/n").as_array().unwrap().clone());
    files.iter().for_each(|path| std::fs::remove_file(path).unwrap());
}

#[tokio::test]
async fn kills_and_a_restore_lose_and_double_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let [data, backup, root] = ["data", "backup", "root"].map(|name| folder.path().join(name));
    ["in", "out"].iter().for_each(|name| std::fs::create_dir_all(root.join(name)).unwrap());
    let serve = |data| Process::serve(data, &[("TIDEGATE_CONNECTOR_ROOT", root.to_str().unwrap())]);
    let mut server = serve(&data);
    server.put("/v1/sources/drop", folder_source()).await.expect(201);
    server.put("/v1/queries/q", json!({"from": "clicks", "select": {"n": "n"}})).await.expect(201);
    let sink = with(folder_sink("queries.q"), json!({"format": "bare", "max_batch_size": 20}));
    server.put("/v1/sinks/out", sink).await.expect(201);

    let mut seen = Vec::new();
    for round in 0..ROUNDS {
        drop_file(&root.join(format!("in/{round}")), file(round));
        let before = round * EVENTS_PER_FILE;
        until_it(&server, "/v1/sources/drop", |it| it["events"].as_u64() > Some(before)).await;
        drop(server);
        consume(&root.join("out"), &mut seen);
        server = serve(&data);
        let before = server.read("/v1/sinks/out").await["cursor"].as_u64();
        let has_moved = |it: &Value| it["cursor"].as_u64() > before || it["lag"] == 0;
        until_it(&server, "/v1/sinks/out", has_moved).await;
        if round == ROUNDS / 2 {
            let copied = tidegate().args(["backup", "--data-dir"]).args([&data, &backup]).output();
            assert!(copied.as_ref().unwrap().status.success(), "{copied:?}");
        }
        drop(server);
        consume(&root.join("out"), &mut seen);
        server = serve(&data);
    }
    let total = ROUNDS * EVENTS_PER_FILE;
    let expected: Vec<Value> = (0..total).map(Value::from).collect();
    until(&server, "/v1/sources/drop", json!({"caught_up": true, "events": total})).await;
    until(&server, "/v1/sinks/out", json!({"cursor": total, "lag": 0})).await;
    drop(server);
    consume(&root.join("out"), &mut seen);
    assert!(seen == expected, "{} events came out", seen.len());
    assert_eq!(root.join("out").read_dir().unwrap().count(), 0, "a hidden file is left");

    for folder in [&data, &backup] {
        let verified = tidegate().args(["verify", "--data-dir"]).arg(folder).output().unwrap();
        assert!(verified.status.success(), "{verified:?}");
    }
    let restored = serve(&backup);
    until(&restored, "/v1/sources/drop", json!({"caught_up": true})).await;
    let query = until(&restored, "/v1/queries/q", json!({"result_count": total})).await;
    until(&restored, "/v1/sinks/out", json!({"cursor": query["last_seq"], "lag": 0})).await;
    seen.clear();
    consume(&root.join("out"), &mut seen);
    assert!(seen.len() < expected.len() && expected.ends_with(&seen), "{} again", seen.len());
}
