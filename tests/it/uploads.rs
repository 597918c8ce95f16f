//! Appends that are too large for memory, and so are read and stored in pieces.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::append::with_key;
use crate::limits::gzip;
use crate::support::{Ask, Socket, TestApp, each};

const EVENTS: &str = "/v1/streams/clicks/events";
const ROWS: usize = 5000;

/// 5 MB of events, numbered `i` from 0. `more` gives further members for each number.
fn lines(more: impl Fn(usize) -> String) -> String {
    let pad = "x".repeat(1000);
    (0..ROWS).map(|i| format!("{{\"i\":{i},{}\"pad\":\"{pad}\"}}\n", more(i))).collect()
}

fn plain_lines() -> String {
    lines(|_| String::new())
}

/// About 330 KB, and 5 MB as JSON.
fn table() -> String {
    let rows = (0..ROWS).map(|i| format!("{i},{}\n", "x".repeat(60)));
    format!("i,{}\n{}", "n".repeat(1000), String::from_iter(rows))
}

async fn next_offset(app: &TestApp) -> Value {
    app.read("/v1/streams/clicks").await["next_offset"].take()
}

#[tokio::test]
async fn the_limit_counts_what_was_sent_and_not_the_json_of_a_table() {
    let app = TestApp::with_flags(&["--max-body-bytes", "400KB"]).await;
    app.post_raw(EVENTS, table()).await.expect(200);
    let answer = app.post_raw(EVENTS, gzip(&table())).await.expect(200);
    assert_eq!(answer, json!({"accepted": 5000, "first_offset": 5000, "last_offset": 9999}));
    let page = app.read("/v1/streams/clicks/records?from=4000&limit=2000").await;
    let expected: Value = (4000..5000).chain(0..1000).collect();
    assert_eq!(each(&page["records"], "/value/i"), expected);

    let bomb = format!("{},b\n{}", "a".repeat(8000), "1,2\n".repeat(90_000));
    app.post_raw(EVENTS, bomb).await.refused(413, "body_too_large", "100 times");
    assert_eq!(next_offset(&app).await, 10_000);
}

#[tokio::test]
async fn uploads_at_once_all_land_and_neither_they_nor_small_appends_wait_for_a_slow_one() {
    let flags = ["--max-body-memory", "1KiB", "--max-body-wait", "1ms"];
    let (app, body) = (TestApp::with_flags(&flags).await, plain_lines());
    let mut slow = Socket::hold_append(app.address, body.len()).await;
    slow.write(&body[..3_000_000]).await;
    assert_eq!(app.post_raw(EVENTS, "{}").await.expect(200)["first_offset"], 0);

    let answers = join_all((0..4).map(|_| app.post_raw(EVENTS, body.clone()))).await;
    let mut firsts =
        Vec::from_iter(answers.iter().map(|it| it.expect(200)["first_offset"].as_u64()));
    firsts.sort_unstable();
    assert_eq!(firsts, [1, 5001, 10_001, 15_001].map(Some));
    slow.write(&body[3_000_000..]).await;
    assert!(slow.read_to_close().await.contains(r#""first_offset":20001"#));
}

#[tokio::test]
async fn a_fault_near_the_end_refuses_all_of_an_upload_and_names_its_place() {
    let app = TestApp::start().await;
    app.post("/v1/sql", json!({"sql": "CREATE TABLE clicks (n BIGINT)"})).await.expect(200);
    let with = |member: &'static str| lines(move |i| if i == 4990 { member } else { "" }.into());
    let broken = app.post_raw(EVENTS, with("oops,")).await.refused(400, "bad_event", "oops");
    assert_eq!(broken["line"], 4991);
    app.post_raw(EVENTS, with(r#""n":"a","#)).await.refused(422, "column_type", "record 4991");
    app.post_raw(EVENTS, " ".repeat(5_000_000)).await.refused(400, "bad_body", "empty");
    assert_eq!(next_offset(&app).await, 0);
}

#[tokio::test]
async fn an_upload_is_one_micro_batch_unless_a_cap_cuts_it() {
    let app = TestApp::start().await;
    let caps = [
        ("whole", json!({}), json!([5000])),
        ("halves", json!({"max_events": 2500}), json!([2500, 5000])),
        ("thirds", json!({"max_events": 2000}), json!([2000, 4000, 5000])),
    ];
    for (name, trigger, _) in &caps {
        let select = json!({"n": "count(*)"});
        let spec =
            json!({"from": "clicks", "select": select, "output": "update", "trigger": trigger});
        app.put(&format!("/v1/queries/{name}"), spec).await.expect(201);
    }
    app.post_raw(EVENTS, plain_lines()).await.expect(200);
    for (name, _, expected) in &caps {
        assert_eq!(each(&app.results(name).await, "/row/n"), *expected, "{name}");
    }
}

#[tokio::test]
async fn partitions_and_skipped_lines_add_up_over_the_pieces_and_a_retry_gets_them_too() {
    let app = TestApp::with_flags(&["--max-partitions", "4"]).await;
    app.put("/v1/streams/clicks", json!({"partition_field": "p"})).await.expect(201);
    let body = lines(|i| if i == 10 { "oops,".into() } else { format!(r#""p":{},"#, i / 1000) });
    let sound = body.replace("oops,", r#""p":0,"#);
    app.post_raw(EVENTS, sound).await.refused(422, "limit_exceeded", "--max-partitions");

    let path = format!("{EVENTS}?on_invalid=skip");
    let first = with_key(&app, &path, "k", &body).await.expect(200);
    assert_eq!((&first["accepted"], &first["skipped_count"]), (&json!(3999), &json!(1001)));
    let listed: Value = [11].into_iter().chain(4001..4100).collect();
    assert_eq!(each(&first["skipped"], "/line"), listed);

    let app = app.restart().await;
    assert_eq!(with_key(&app, &path, "k", &body).await.expect(200), first);
    with_key(&app, &path, "k", &(body + "{}")).await.expect(422);
    assert_eq!(app.read("/v1/streams/clicks").await["partition_count"], 4);
}

#[tokio::test]
async fn a_key_is_known_again_whether_or_not_its_body_waited_on_disk() {
    let flags = ["--max-body-bytes", "1MiB", "--max-body-memory", "1MiB"];
    let app = TestApp::with_flags(&flags).await;
    let body = &plain_lines()[..400_000];
    let body = &body[..=body.rfind('\n').unwrap()];
    let first = with_key(&app, EVENTS, "k", body).await.expect(200);
    let _holds_the_spare_memory = Socket::hold_append(app.address, 400_000).await;
    let retry = app.request("POST", EVENTS).header("idempotency-key", "k").body(body.to_owned());
    assert_eq!(retry.answer().await.expect(200), first);
}
