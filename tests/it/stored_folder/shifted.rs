//! A killed folder of release 0.1 whose windows today's rules would cut elsewhere. The events and
//! queries are in `tests/fixtures/release-0.1/shifted.py`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};

use super::{stop_without_warnings, unpack};
use crate::backup::contents;
use crate::support::{Client, Process, each, tidegate};

#[test]
fn the_migration_names_just_the_ambiguous_queries_and_leaves_the_folder_to_the_release() {
    let folder = unpack("release-0.1/shifted");
    let data = folder.path().join("data");
    let before = contents(&data.join("logs"));
    let mut serve = tidegate();
    serve.args(["serve", "--listen", "127.0.0.1:0", "--data-dir"]).arg(&data);
    let mut server = serve.stderr(Stdio::piped()).spawn().unwrap();
    let error = BufReader::new(server.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    server.kill().and_then(|()| server.wait()).unwrap();
    let named = "results of `chained`, `deduped`, `filtered`, `flat`, `flat_sessions`, \
                 `inner_sessions`, `merged`, `merged_in_checkpoint`; nothing is lost: start release 0.1";
    assert!(error.contains(named), "{error}");
    assert_eq!(std::fs::read_to_string(data.join("FORMAT")).unwrap(), "tidegate format 1\n");
    // Opening a log may add a sync mark, as it does in the release.
    let after = contents(&data.join("logs"));
    assert!(after.keys().eq(before.keys()));
    assert!(before.iter().all(|(path, old)| after[path].starts_with(old)));
}

async fn send(server: &Client, stream: &str, events: Value) {
    server.post(&format!("/v1/streams/{stream}/events"), events).await.expect(200);
}

#[tokio::test]
async fn the_folder_carries_on_once_the_release_has_stopped_cleanly() {
    let folder = unpack("release-0.1/shifted");
    let server = Process::serve(&folder.path().join("stopped"), &[]);
    let event = |v: u32| json!({"t": 101, "k": "a", "v": v, "price": "99.50"});
    send(&server, "s", json!([event(128), event(256)])).await;
    assert_eq!(each(&server.results("filtered").await, "/row/total"), json!([3, 24, 96, 384]));

    // The first event after the upgrade is in two windows, whose rows are due for the merge too.
    let stored = server.results("late").await.as_array().unwrap().len();
    send(&server, "twins", json!({"t": 3, "k": "42", "v": 16})).await;
    let results = server.results("late").await;
    let late = results.as_array().unwrap()[stored..].iter().filter(|it| it["kind"] == "late");
    assert_eq!(json!(Vec::from_iter(late.map(|it| &it["row"]["total"]))), json!([19, 23, 4]));

    // Each stream has had 0 to 9 in one spelling, at 1 s.
    for stream in ["numbers", "texts"] {
        let ids = [json!(10), json!("10"), json!(1), json!("2"), json!(3), json!("3")];
        for t in [2, 11, 21] {
            send(&server, stream, ids.iter().map(|id| json!({"t": t, "id": id})).collect()).await;
        }
        for (window, ids) in [("tumbling", json!([11, 4])), ("sliding", json!([11, 11, 4, 4]))] {
            let query = format!("{stream}_{window}");
            server.steer(&query, "drain").await;
            assert_eq!(each(&server.results(&query).await, "/row/ids"), ids, "{query}");
        }
    }
    stop_without_warnings(server);
}
