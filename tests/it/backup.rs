//! `tidegate backup`, `restore` and `verify`, as an operator runs them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::connectors::receiver::{Receiver, SECRET};
use crate::connectors::until;
use crate::support::{Ask, Client, Process, count_per_page, each, tidegate};

/// What it printed: stdout if it succeeded, else stderr.
pub fn run(command: &str, data: &Path, backup: Option<&Path>) -> Result<String, String> {
    let output = tidegate().args([command, "--data-dir"]).arg(data).args(backup).output().unwrap();
    let [out, error] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    if output.status.success() { Ok(out) } else { Err(error) }
}

#[tokio::test]
async fn a_running_server_is_backed_up_verified_and_restored() {
    let root = tempfile::tempdir().unwrap();
    let [live, backup, new] = ["live", "backup", "new"].map(|name| root.path().join(name));
    let server = Process::serve(&live, &[]);
    server.post("/v1/clock", json!({"now": "1970-01-01T01:00:00Z"})).await.expect(200);
    server.put("/v1/queries/q", count_per_page()).await.expect(201);
    server.click(&[("a", 1), ("b", 10), ("b", 11)]).await;
    let seen = server.results("q").await;
    run("backup", &live, Some(&backup)).unwrap();
    server.click(&[("b", 12)]).await;

    assert!(run("verify", &live, None).unwrap_err().contains("in use"));
    assert!(run("verify", &backup, None).unwrap().contains("q: a replay from the start gives 1 "));
    assert!(run("restore", &live, Some(&backup)).unwrap_err().contains("not empty"));
    run("restore", &new, Some(&backup)).unwrap();
    let restored = Process::serve(&new, &[]);
    assert_eq!(restored.results("q").await, seen);
    restored.steer("q", "drain").await;
    assert_eq!(each(&restored.results("q").await, "/row/n"), json!([1, 2]));

    let file = backup.join("logs/stream-1/00000000000000000000.log");
    let mut bytes = std::fs::read(&file).unwrap();
    bytes[190] ^= 1;
    std::fs::write(&file, bytes).unwrap();
    let named = format!("{} is damaged at offset 116", file.display());
    assert!(run("verify", &backup, None).unwrap_err().contains(&named));
}

#[tokio::test]
async fn a_backup_has_the_idempotency_keys_whose_events_are_gone() {
    let root = tempfile::tempdir().unwrap();
    let [live, backup, new] = ["live", "backup", "new"].map(|name| root.path().join(name));
    let post = async |server: &Client, key: u64| {
        let request = server.request("POST", "/v1/streams/s/events").header("idempotency-key", key);
        assert_eq!(request.body("{}").answer().await.expect(200)["first_offset"], key);
    };
    let server =
        Process::serve(&live, &[("TIDEGATE_MEMORY", "1KiB"), ("TIDEGATE_EVENT_RETENTION", "1h")]);
    for key in 0..5 {
        post(&server, key).await;
    }
    server.post("/v1/clock", json!({"now": "1970-01-01T02:00:00Z"})).await.expect(200);
    assert_eq!(server.read("/v1/streams/s").await["first_offset"], 5);
    run("backup", &live, Some(&backup)).unwrap();
    run("verify", &backup, None).unwrap();
    run("restore", &new, Some(&backup)).unwrap();
    let restored = Process::serve(&new, &[]);
    for key in 0..6 {
        post(&restored, key).await;
    }

    for file in fs::read_dir(backup.join("keys")).unwrap().map(|entry| entry.unwrap().path()) {
        fs::write(&file, vec![7; fs::read(&file).unwrap().len()]).unwrap();
    }
    assert!(run("verify", &backup, None).unwrap_err().contains("idempotency keys"));
}

/// Sends events with these ids. Each gives `q` a result, and one more event gives it a reject.
async fn send(server: &Client, ids: &[u64]) {
    let events = ids.iter().map(|id| json!({"id": id})).chain([json!({"id": "x"})]);
    server.post("/v1/streams/s/events", events.collect()).await.expect(200);
    server.read("/v1/queries").await;
}

fn ids() -> Value {
    json!({"from": "s", "select": {"id": "id + 0"}})
}

/// A backup with two results of `q` and one reject, of a server that went on to five and two.
async fn backup_that_is_behind(root: &Path) -> PathBuf {
    let [live, backup] = ["live", "backup"].map(|name| root.join(name));
    let server = Process::serve(&live, &[]);
    server.put("/v1/queries/q", ids()).await.expect(201);
    server.put("/v1/queries/chained", json!({"from": "queries.q"})).await.expect(201);
    send(&server, &[1, 2]).await;
    run("backup", &live, Some(&backup)).unwrap();
    server.put("/v1/queries/newer", ids()).await.expect(201);
    send(&server, &[3, 4, 5]).await;
    backup
}

fn seqs(items: &Value) -> Vec<u64> {
    serde_json::from_value(each(items, "/seq")).unwrap()
}

#[tokio::test]
async fn no_restore_gives_a_seq_a_second_meaning() {
    let root = tempfile::tempdir().unwrap();
    let backup = backup_that_is_behind(root.path()).await;
    let mut highest = 5;
    // The backup itself is served last.
    for folder in ["first", "second", "backup"].map(|name| root.path().join(name)) {
        if folder != backup {
            run("restore", &folder, Some(&backup)).unwrap();
        }
        let server = Process::serve(&folder, &[]);
        assert_eq!(server.read("/v1/queries/q").await["last_seq"], 2);
        server.put("/v1/queries/newer", ids()).await.expect(201);
        send(&server, &[6, 7]).await;
        let mut given = Vec::new();
        for (query, feed, kept, new) in [
            ("q", "results", 2, 2),
            ("q", "rejects", 1, 1),
            ("chained", "results", 2, 2),
            ("newer", "results", 0, 4),
        ] {
            let page = server.read(&format!("/v1/queries/{query}/{feed}")).await;
            let seqs = seqs(&page[feed]);
            assert_eq!((seqs.len(), &page["next"]), (kept + new, &json!(seqs.last())));
            assert_eq!(seqs[..kept], [1, 2][..kept]);
            assert!(seqs[kept] > highest && seqs[kept] < 1 << 53, "{query}: {seqs:?}");
            given.extend(seqs);
        }
        highest = given.into_iter().max().unwrap();

        let results = server.results("q").await;
        assert_eq!(server.read("/v1/queries/q/table").await["seq"], results[3]["seq"]);
        drop(server);
        run("verify", &folder, None).unwrap();
        let server = Process::serve(&folder, &[]);
        send(&server, &[8]).await;
        let seqs = seqs(&server.results("q").await);
        assert_eq!((json!(seqs[..4]), seqs[4]), (each(&results, "/seq"), seqs[3] + 1));
        highest += 1;
    }
}

#[tokio::test]
async fn a_consumer_that_is_ahead_of_a_restore_is_told() {
    let root = tempfile::tempdir().unwrap();
    let backup = backup_that_is_behind(root.path()).await;
    let server = Process::serve(&backup, &[("TIDEGATE_WEBHOOK_ALLOW", "127.0.0.1")]);
    for path in ["results?after=5", "results?after=3&wait=5m&kinds=late", "rejects?after=2"] {
        server.get(&format!("/v1/queries/q/{path}")).await.refused(
            410,
            "cursor_withdrawn",
            "restore",
        );
    }
    let mut ahead = server.subscribe("/v1/queries/q/results/stream?after=5").await;
    let mut joint = server.subscribe("/v1/feed?queries=q,chained&after=5,2").await;
    let mut level = server.subscribe("/v1/queries/q/results/stream?after=2").await;
    let gap = ahead.next().await.unwrap();
    let next = gap["data"]["next"].as_u64().unwrap();
    let data = json!({"after": 5, "next": next, "kept": 2});
    assert_eq!(gap, json!({"event": "gap", "id": null, "data": data}));
    assert_eq!(joint.next().await.unwrap()["data"]["kept"], 2);
    let problem = server.get("/v1/queries/q/results?after=5").await.expect(410);
    assert_eq!(problem["gap"], data);

    send(&server, &[6]).await;
    for feed in [&mut ahead, &mut level] {
        assert_eq!(feed.next().await.unwrap()["id"], next.to_string());
    }
    let url = format!("http://{}", server.address);
    let mut tail = tidegate();
    let tail = tail.args(["tail", "q", "--after", "5", "--limit", "1", "--url", &url]);
    let warning = String::from_utf8(tail.output().unwrap().stderr).unwrap();
    assert!(warning.contains("has lost what `q` gave after seq 2"), "{warning}");

    let mut receiver = Receiver::start().await;
    let sink =
        json!({"type": "webhook", "from": "queries.q", "url": receiver.url("/"), "secret": SECRET});
    server.put("/v1/sinks/hook", sink).await.expect(201);
    assert_eq!(seqs(&receiver.next().await.answer(204, &[]).json()["data"]), [1, 2, next]);
    until(&server, "/v1/sinks/hook", json!({"cursor": next, "lag": 0})).await;
}

pub fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        match path.is_dir() {
            true => files.extend(contents(&path)),
            false => drop(files.insert(path.clone(), fs::read(path).unwrap())),
        }
    }
    files
}

#[tokio::test]
async fn verify_changes_nothing_and_a_start_moves_damaged_checkpoints_aside() {
    let root = tempfile::tempdir().unwrap();
    let data = root.path();
    let server = Process::serve(data, &[]);
    server.put("/v1/queries/q", ids()).await.expect(201);
    send(&server, &[1, 2]).await;
    let seen = server.results("q").await;
    server.signal(Signal::TERM);
    server.finish();
    let append = |file: &str| {
        let bytes = [fs::read(data.join(file)).unwrap(), b"torn".to_vec()].concat();
        fs::write(data.join(file), &bytes).unwrap();
        bytes
    };

    append("logs/stream-1/00000000000000000000.log");
    fs::remove_file(data.join("LOCK")).unwrap();
    let before = contents(data);
    run("verify", data, None).unwrap();
    assert!(contents(data) == before);

    let damaged = append("checkpoints/conf");
    let before = contents(data);
    assert!(run("verify", data, None).unwrap_err().contains("`checkpoints/` is damaged"));
    assert!(contents(data) == before);

    assert_eq!(Process::serve(data, &[]).results("q").await, seen);
    assert_eq!(fs::read(data.join("checkpoints.damaged-1/conf")).unwrap(), damaged);
}
