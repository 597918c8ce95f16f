//! `…/erase`, as a client sees it, and the bytes that it leaves in a real data folder.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::connectors::{Rig, until};
use crate::support::{Client, Process, TestApp, count_per_page, each, tidegate, with};

/// A run stores a key without what it shares with the one before, and this shares nothing.
const SECRET: &str = "~jane.doe@example.org";
const CLICKS: &str = "/v1/streams/clicks/erase";
const ROWS: &str = "/v1/queries/q/erase";

/// The file, and after it each payload of a log's segment, decompressed.
fn plain_bytes(path: &Path) -> Vec<u8> {
    let file = fs::read(path).unwrap_or_default();
    let (mut all, mut rest) = (file.clone(), &file[..]);
    while rest.starts_with(b"\xF7TG") && rest.len() >= 58 {
        let field = |at: usize| u32::from_le_bytes(rest[at..at + 4].try_into().unwrap()) as usize;
        let start = 58 + usize::from(u16::from_le_bytes([rest[56], rest[57]]));
        let (stored, plain) = (&rest[start..start + field(44)], field(48));
        if stored.len() < plain {
            all.extend(lz4_flex::block::decompress(stored, plain).unwrap());
        }
        rest = &rest[start + stored.len()..];
    }
    all
}

/// The kinds of file that have the secret, such as `state` and `logs/stream`.
fn holders(folder: &Path) -> Vec<String> {
    let (mut pending, mut found) = (vec![folder.to_owned()], Vec::new());
    while let Some(path) = pending.pop() {
        if let Ok(entries) = fs::read_dir(&path) {
            pending.extend(entries.flatten().map(|entry| entry.path()));
        } else if memchr::memmem::find(&plain_bytes(&path), &SECRET.as_bytes()[1..]).is_some() {
            let place = path.parent().unwrap().strip_prefix(folder).unwrap().to_str().unwrap();
            found.push(place.split('-').next().unwrap().to_owned());
        }
    }
    found.sort();
    found.dedup();
    found
}

fn of_secret() -> Value {
    json!({"where": format!("page = '{SECRET}'")})
}

fn secret_key() -> Value {
    json!({"key": {"page": SECRET}})
}

/// Its state, and its counts of events, results and rejects.
async fn erase(app: &Client, path: &str, body: Value) -> Value {
    let answer = app.post(&format!("{path}?wait=60s"), body).await.expect(200);
    assert!(!answer.to_string().contains(SECRET));
    ["state", "events", "results", "rejects"].iter().map(|field| answer[field].clone()).collect()
}

fn totals() -> Value {
    json!({"from": "clicks", "group_by": ["page"], "select": {"n": "count(*)"}, "output": "update"})
}

#[tokio::test]
async fn no_file_holds_what_was_erased_and_all_else_keeps_its_place() {
    let app = TestApp::with_flags(&["--memory", "0B"]).await;
    app.set_clock("1970-01-01T01:00:00Z").await;
    app.put("/v1/queries/q", count_per_page()).await.expect(201);
    app.put("/v1/queries/deleted", totals()).await.expect(201);
    app.click(&[(SECRET, 1), ("/a", 2), (SECRET, 12), (SECRET, 3), ("/a", 4)]).await;
    let pages = Vec::from_iter(
        (0..6000u64).map(|page| format!("/{:x}", page.wrapping_mul(0x9e37_79b9_7f4a_7c15))),
    );
    app.click(&Vec::from_iter(pages.iter().map(|page| (page.as_str(), 13)))).await;
    app.results("q").await;
    let app = app.restart().await;
    app.read("/v1/queries/q/table?limit=1").await;
    app.read("/v1/queries/q/rows?limit=1").await;
    fs::create_dir(app.folder().join("checkpoints.damaged-1")).unwrap();
    fs::write(app.folder().join("checkpoints.damaged-1/db"), SECRET).unwrap();
    let before = holders(app.folder());
    for place in
        ["checkpoints", "checkpoints.damaged", "logs/rejects", "logs/results", "logs/stream"]
    {
        assert!(before.contains(&place.to_owned()), "{before:?}");
    }
    app.delete("/v1/queries/deleted").await.expect(204);

    let dry = json!({"dry_run": true});
    assert_eq!(
        erase(&app, CLICKS, with(of_secret(), dry.clone())).await,
        json!(["finished", 3, 0, 1])
    );
    assert_eq!(erase(&app, ROWS, with(secret_key(), dry)).await, json!(["finished", 0, 1, 1]));
    assert_eq!(app.read(CLICKS).await["state"], "none");
    assert_eq!(erase(&app, CLICKS, of_secret()).await, json!(["finished", 3, 0, 1]));
    assert!(app.read(CLICKS).await["remains"][0].as_str().unwrap().starts_with("query `q` keeps"));
    assert_eq!(erase(&app, ROWS, of_secret()).await, json!(["finished", 0, 1, 0]));
    assert_eq!(holders(app.folder()), [""; 0]);

    let app = app.restart().await;
    let records = app.read("/v1/streams/clicks/records?limit=3").await["records"].take();
    assert_eq!(each(&records, "/offset"), json!([0, 1, 2]));
    assert_eq!(each(&records, "/erased"), json!([true, null, true]));
    // The erased event of time 12 has still closed the first window.
    app.click(&[("/a", 5), ("/a", 20)]).await;
    let rejects = app.read("/v1/queries/q/rejects").await["rejects"].take();
    assert_eq!(each(&rejects, "/reason"), json!(["erased", "late", "late"]));
    let page = app.read("/v1/queries/q/results?limit=3").await["results"].take();
    assert_eq!(each(&page, "/kind"), json!(["erased", "on_time", "erased"]));
    assert_eq!(each(&page, "/erased"), json!([null, null, [[1, 1]]]));
    assert_eq!(
        each(&app.read("/v1/queries/q/rows?limit=1").await["rows"], "/key/page"),
        json!(["/a"])
    );
    let filtered = app.read("/v1/queries/q/results?key=page:/a").await["results"].take();
    assert_eq!(each(&filtered, "/seq"), json!([2, 3]));
    assert_eq!(app.read("/v1/queries/q").await["last_seq"], 3 + pages.len());

    let repair = app.post("/v1/queries/q/repair?wait=60s", json!({})).await.expect(200);
    assert_eq!((&repair["corrections"], &repair["retractions"]), (&json!(1), &json!(0)));
    app.put("/v1/queries/later", totals()).await.expect(201);
    let counts = app.read("/v1/queries/later").await["counts"].take();
    assert_eq!((&counts["filtered"], &counts["bad_time"]), (&json!(3), &json!(0)), "{counts}");
    let app = app.restart().await;
    assert_eq!(holders(app.folder()), [""; 0]);
}

#[tokio::test]
async fn a_key_does_not_come_back_from_a_log_that_still_has_it() {
    let app = TestApp::with_query().await;
    app.click(&[(SECRET, 1), ("/a", 2), ("/a", 12), (SECRET, 3), ("/a", 4), (SECRET, 13)]).await;
    assert_eq!(erase(&app, ROWS, secret_key()).await, json!(["finished", 0, 1, 1]));
    let repair = app.post("/v1/queries/q/repair?wait=60s", json!({})).await.expect(200);
    assert_eq!((&repair["corrections"], &repair["retractions"]), (&json!(1), &json!(0)));
    let other = with(count_per_page(), json!({"window": {"type": "tumbling", "size": "5s"}}));
    app.put("/v1/queries/q?replace=true", other).await.expect(200);
    app.steer("q", "drain").await;
    let app = app.restart().await;
    assert_eq!(holders(app.folder()), ["logs/stream"]);
}

#[tokio::test]
async fn other_rows_are_put_right_where_they_rested_on_what_is_erased() {
    let app = TestApp::start().await;
    let top = with(totals(), json!({"order_by": ["n desc"], "limit": 1}));
    app.put("/v1/queries/q", top).await.expect(201);
    let pages =
        json!({"from": "clicks", "select": {"n": "count(distinct page)"}, "output": "update"});
    app.put("/v1/queries/pages", pages).await.expect(201);
    app.click(&[(SECRET, 1), (SECRET, 2), ("/a", 3)]).await;
    erase(&app, ROWS, secret_key()).await;
    assert_eq!(each(&app.results("q").await, "/row/page"), json!([null, null, "/a"]));

    erase(&app, CLICKS, of_secret()).await;
    let path = "/v1/queries/pages/erase";
    app.post(path, secret_key()).await.refused(422, "invalid_spec", "no column `page`");
    app.post(path, json!({"key": {"n": 2}})).await.refused(422, "invalid_spec", "aggregate");
    erase(&app, path, json!({"rebuild": true})).await;
    assert_eq!(each(&app.results("pages").await, "/row/n"), json!([2, 1]));
    assert_eq!(holders(app.folder()), [""; 0]);
}

#[tokio::test]
async fn a_paused_query_does_not_hold_an_erasure_up() {
    let app = TestApp::start().await;
    app.put("/v1/queries/q", totals()).await.expect(201);
    app.click(&[(SECRET, 1), ("/a", 2)]).await;
    app.steer("q", "pause").await;
    app.click(&[(SECRET, 3), ("/a", 4)]).await;
    assert_eq!(erase(&app, CLICKS, of_secret()).await, json!(["finished", 2, 0, 0]));
    assert_eq!(erase(&app, ROWS, secret_key()).await, json!(["finished", 0, 1, 0]));
    let table = app.read("/v1/queries/q/table").await["rows"].take();
    assert_eq!(each(&table, "/row"), json!([{"page": "/a", "n": 1}]));
    app.steer("q", "resume").await;
    assert_eq!(each(&app.results("q").await, "/row/n"), json!([null, 1, null, 2]));
    assert_eq!(holders(app.folder()), [""; 0]);
}

#[tokio::test]
async fn all_versions_of_a_keyed_row_go_also_from_the_rows_that_retention_kept() {
    let app = TestApp::start().await;
    let settings = json!({"primary_key": ["id"], "retention": {"max_age": "1s"}});
    app.put("/v1/streams/clicks", settings).await.expect(201);
    let events = "/v1/streams/clicks/events";
    app.post(events, json!([{"id": 1, "old": SECRET}, {"id": 2, "page": "/a"}])).await.expect(200);
    app.set_clock("1970-01-01T02:00:00Z").await;
    app.post(events, json!({"id": 1, "page": SECRET})).await.expect(200);
    app.read("/v1/streams/clicks/rows").await;
    assert_eq!(holders(app.folder()), ["logs/kept", "logs/stream"]);
    assert_eq!(erase(&app, CLICKS, of_secret()).await, json!(["finished", 2, 0, 0]));
    assert_eq!(each(&app.read("/v1/streams/clicks/rows").await["rows"], "/key/id"), json!([2]));
    assert_eq!(holders(app.folder()), [""; 0]);
}

#[tokio::test]
async fn a_running_total_needs_no_log_and_its_large_sets_go_too() {
    let app = TestApp::with_flags(&["--memory", "0B"]).await;
    app.put("/v1/streams/clicks", json!({"retention": {"max_age": "1s"}})).await.expect(201);
    app.put("/v1/queries/q", with(totals(), json!({"select": {"n": "count(distinct id)"}})))
        .await
        .expect(201);
    let event = |page: &str, id: u32| json!({"page": page, "id": format!("{id} {page} of many")});
    let events =
        ["/a", SECRET, "/b"].into_iter().flat_map(|page| (0..4000).map(move |id| event(page, id)));
    app.post("/v1/streams/clicks/events", events.collect()).await.expect(200);
    app.set_clock("1970-01-01T02:00:00Z").await;
    assert_eq!(app.read("/v1/streams/clicks").await["first_offset"], 12_000);
    assert!(holders(app.folder()).contains(&"state".to_owned()));
    assert_eq!(erase(&app, ROWS, secret_key()).await, json!(["finished", 0, 1, 0]));
    assert_eq!(holders(app.folder()), [""; 0]);
    let app = app.restart().await;
    let events = json!([event("/b", 7), event("/b", 4000), event(SECRET, 7)]);
    app.post("/v1/streams/clicks/events", events).await.expect(200);
    assert_eq!(
        each(&app.read("/v1/queries/q/table").await["rows"], "/row/n"),
        json!([4000, 4001, 1])
    );
}

#[tokio::test]
async fn state_that_the_log_cannot_give_again_is_not_lost_unasked() {
    let app = TestApp::start().await;
    app.put("/v1/streams/clicks", json!({"retention": {"max_age": "1s"}})).await.expect(201);
    let sql = "SELECT page, COUNT(*) OVER (PARTITION BY page ORDER BY PROCTIME()) AS n FROM clicks";
    app.put("/v1/queries/q", json!({"sql": sql})).await.expect(201);
    app.click(&[(SECRET, 1), ("/a", 2)]).await;
    app.set_clock("1970-01-01T02:00:00Z").await;
    assert_eq!(app.read("/v1/streams/clicks").await["first_offset"], 2);
    app.post(ROWS, secret_key()).await.refused(409, "would_lose_state", "accept_loss");
    erase(&app, ROWS, with(secret_key(), json!({"accept_loss": true}))).await;
    app.click(&[("/a", 3)]).await;
    assert_eq!(each(&app.results("q").await, "/row/n"), json!([null, 1, null, 1]));
    assert_eq!(holders(app.folder()), [""; 0]);
}

#[tokio::test]
async fn what_a_source_set_aside_goes_and_a_sink_sends_nothing_that_is_erased() {
    let rig = Rig::start().await;
    fs::create_dir(rig.path("in")).unwrap();
    let lines = format!(
        "{{\"page\":\"{SECRET}\"}}\n{{\"page\":\"{SECRET}\n{{broken\n{{\"page\":\"/a\"}}\n"
    );
    fs::write(rig.path("in/.a"), lines).unwrap();
    fs::rename(rig.path("in/.a"), rig.path("in/a.ndjson")).unwrap();
    rig.put(
        "/v1/sources/drop",
        json!({"type": "folder", "stream": "clicks", "path": "in", "settle_time": "0"}),
    )
    .await
    .expect(201);
    until(&rig, "/v1/sources/drop", json!({"events": 2, "rejected": 2})).await;
    let rig = rig.restart().await;
    assert_eq!(erase(&rig, CLICKS, of_secret()).await, json!(["finished", 1, 0, 1]));
    assert_eq!(holders(rig.app.folder()), [""; 0]);
    let rig = rig.restart().await;
    let rejects = rig.read("/v1/sources/drop/rejects").await["rejects"].take();
    assert_eq!(each(&rejects, "/record"), json!([null, "{broken"]));

    let sink = json!({"type": "folder", "from": "clicks", "path": "out", "format": "bare", "trigger_interval": "0"});
    rig.put("/v1/sinks/out", sink).await.expect(201);
    until(&rig, "/v1/sinks/out", json!({"lag": 0})).await;
    let sent =
        fs::read_dir(rig.path("out")).unwrap().map(|it| fs::read_to_string(it.unwrap().path()));
    assert_eq!(String::from_iter(sent.flatten()), "{\"page\":\"/a\"}\n");
}

#[tokio::test]
async fn an_erasure_waits_for_a_backup_says_so_and_outlives_a_kill() {
    let folder = tempfile::tempdir().unwrap();
    let server = Process::serve(folder.path(), &[]);
    server.put("/v1/queries/q", totals()).await.expect(201);
    server.click(&[(SECRET, 1), ("/a", 2)]).await;
    server.results("q").await;
    let backup = fs::File::open(folder.path().join("logs")).unwrap();
    backup.lock().unwrap();
    server.post(&format!("{CLICKS}?wait=0s"), of_secret()).await.expect(202);
    let names_it = |it: &Value| it["waiting_for"].as_str().is_some_and(|it| it.contains("backup"));
    assert_eq!(crate::connectors::until_it(&server, CLICKS, names_it).await["phase"], "rewriting");
    server.post(CLICKS, of_secret()).await.refused(409, "erasure_running", "clicks");
    server.post(&format!("{ROWS}?wait=0s"), secret_key()).await.expect(202);
    server.click(&[("/a", 3)]).await;
    assert!(holders(folder.path()).contains(&"logs/control".to_owned()));
    drop((server, backup));

    let server = Process::serve(folder.path(), &[]);
    let url = format!("http://{}", server.address);
    for path in [CLICKS, ROWS] {
        assert_eq!(server.read(&format!("{path}?wait=60s")).await["state"], "finished");
    }
    assert_eq!(holders(folder.path()), [""; 0]);
    assert_eq!(server.read("/v1/queries/q/table").await["rows"][0]["row"]["n"], 2);
    let arguments = ["erase", "--stream", "clicks", "--where", "ts = 3", "--url", &url];
    let said = String::from_utf8(tidegate().args(arguments).output().unwrap().stderr).unwrap();
    assert!(
        said.contains("Erased from `clicks`; events: 1, results: 0, rejects: 0.\nRemains: "),
        "{said}"
    );
    drop(server);
    let verified = tidegate().args(["verify", "--data-dir"]).arg(folder.path()).output().unwrap();
    assert!(verified.status.success(), "{verified:?}");
}

#[tokio::test]
async fn a_request_that_is_unclear_erases_nothing() {
    let app = TestApp::with_query().await;
    app.post(CLICKS, json!({})).await.refused(422, "invalid_body", "where");
    app.post(CLICKS, json!({"where": "page ="})).await.refused(422, "invalid_spec", "where");
    app.post(CLICKS, json!({"where": ""})).await.refused(422, "invalid_spec", "where");
    app.post(ROWS, json!({})).await.refused(422, "invalid_body", "key");
    app.post(ROWS, json!({"key": {}})).await.refused(422, "invalid_spec", "key");
    app.post(ROWS, json!({"where": "page > 'a'"})).await.refused(422, "invalid_spec", "compare");
    app.click(&[("/a", 1)]).await;
    for condition in ["false", "1 = 2", "other = 'a'", "page > 5"] {
        assert_eq!(
            erase(&app, CLICKS, json!({"where": condition})).await,
            json!(["finished", 0, 0, 0])
        );
    }
    assert_eq!(erase(&app, CLICKS, json!({"where": "true"})).await, json!(["finished", 1, 0, 0]));
}
