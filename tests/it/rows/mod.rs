//! `…/rows`, snapshots, and a `SELECT` over present rows.

mod alerts;
mod keys;
mod seeded;
mod snapshots;
mod sql;

use serde_json::{Value, json};
use tidegate::client::{Client, RowOptions};

use crate::support::{Ask, TestApp, count_per_page, each, with};

/// Usage by tenant and user, in two closed windows and an open one.
async fn with_usage(changes: Value) -> TestApp {
    let app = TestApp::start().await;
    let spec = with(count_per_page(), json!({"group_by": ["tenant", "user"]}));
    app.put("/v1/queries/q", with(spec, changes)).await.expect(201);
    add_usage(
        &app,
        &[("b", 1, 1), ("a", 10, 2), ("a", 9, 3), ("a", 9, 11), ("b", 1, 21), ("a", 9, 22)],
    )
    .await;
    app
}

async fn add_usage(app: &TestApp, events: &[(&str, u32, i64)]) {
    let events =
        events.iter().map(|(tenant, user, ts)| json!({"tenant": tenant, "user": user, "ts": ts}));
    app.post("/v1/streams/clicks/events", events.collect()).await.expect(200);
}

/// Each as its tenant, its user, and the second at which its window starts.
fn brief(rows: &Value) -> String {
    let brief = |row: &Value| {
        let (key, start) = (&row["key"], row["window"]["start"].as_str().unwrap());
        format!("{}{}@{}", key["tenant"].as_str().unwrap(), key["user"], &start[17..19])
    };
    Vec::from_iter(rows.as_array().unwrap().iter().map(brief)).join(" ")
}

#[tokio::test]
async fn rows_are_found_by_key_and_time() {
    for output in ["append", "update", "complete"] {
        let app = with_usage(json!({"output": output})).await;
        for (parameters, expected) in [
            ("", "a9@00 a10@00 b1@00 a9@10 a9@20 b1@20"),
            ("key=tenant:a", "a9@00 a10@00 a9@10 a9@20"),
            ("key=tenant:a&key=user:9&order=desc", "a9@20 a9@10 a9@00"),
            ("key=a&key=9&order=desc&limit=1", "a9@20"),
            (r#"key={"tenant":"b","user":1}"#, "b1@00 b1@20"),
            (r#"key=["a",10]"#, "a10@00"),
            ("key=user:1&key=user:10", "a10@00 b1@00 b1@20"),
            ("key=tenant:c", ""),
            ("from=1970-01-01T00:00:10Z&to=1970-01-01T00:00:20Z", "a9@10"),
            ("key=tenant:b&from=1970-01-01T00:00:01Z", "b1@20"),
            ("latest=true", "a10@00 a9@20 b1@20"),
            ("latest=true&key=a&key=9&to=1970-01-01T00:00:20Z", "a9@10"),
        ] {
            let page = app.read(&format!("/v1/queries/q/rows?{parameters}")).await;
            assert_eq!(brief(&page["rows"]), expected, "{output}: {parameters}");
            assert_eq!(page["seq"], app.read("/v1/queries/q").await["last_seq"]);
            assert_eq!(page["caught_up"], true);
        }
    }
}

#[tokio::test]
async fn all_pages_show_one_moment_and_a_cursor_outlasts_it() {
    let app = with_usage(json!({})).await;
    let first = app.read("/v1/queries/q/rows?limit=4").await;
    assert_eq!(each(&first["rows"], "/final"), json!([true, true, true, true]));
    add_usage(&app, &[("a", 9, 23), ("c", 1, 24)]).await;
    let next = format!("/v1/queries/q/rows?cursor={}", first["next_cursor"].as_str().unwrap());
    let second = app.read(&next).await;
    assert_eq!(each(&second["rows"], "/row/n"), json!([1, 1]));
    assert_eq!((&second["seq"], &second["next_cursor"]), (&first["seq"], &Value::Null));
    assert_eq!(each(&second["rows"], "/final"), json!([false, false]));
    app.get(&format!("{next}&order=desc")).await.refused(400, "bad_cursor", "same");

    let app = app.restart().await;
    let later = app.read(&next).await;
    assert_eq!((each(&later["rows"], "/row/n"), &later["seq"]), (json!([2, 1, 1]), &first["seq"]));
    app.put("/v1/queries/q?replace=true", count_per_page()).await.expect(200);
    app.get(&next).await.refused(410, "cursor_expired", "no cursor");
}

#[tokio::test]
async fn open_windows_that_are_too_many_for_the_query_to_wait_are_read_from_a_copy() {
    let app = with_usage(json!({})).await;
    add_usage(&app, &Vec::from_iter((0..34_000).map(|user| ("c", user, 25)))).await;
    let one = app.read("/v1/queries/q/rows?key=c&key=33999").await;
    assert_eq!(brief(&one["rows"]), "c33999@20");
    let all = app.get("/v1/queries/q/rows?key=tenant:c&format=ndjson").await;
    let users = all
        .text
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap()["key"]["user"].take());
    assert!(users.eq((0..34_000).map(Value::from)));
    assert_eq!(brief(&app.read("/v1/queries/q/rows?key=b").await["rows"]), "b1@00 b1@20");
}

#[tokio::test]
async fn csv_defuses_formulas_and_has_every_column() {
    let app = TestApp::with_query().await;
    app.put("/v1/queries/all", json!({"from": "clicks"})).await.expect(201);
    app.click(&[("=1+1", 1), ("a,b", 11)]).await;
    let answer =
        app.request("GET", "/v1/queries/q/rows").header("accept", "text/csv").answer().await;
    assert_eq!(
        answer.text,
        "window_start,window_end,page,n\n\
         1970-01-01T00:00:00.000Z,1970-01-01T00:00:10.000Z,\"'=1+1\",1\n\
         1970-01-01T00:00:10.000Z,1970-01-01T00:00:20.000Z,\"a,b\",1\n"
    );
    assert_eq!(
        (&answer.headers["tidegate-seq"], answer.headers.get("tidegate-next-cursor")),
        (&1.into(), None)
    );
    let page = app.get("/v1/queries/q/rows?format=ndjson&limit=1").await;
    assert!(page.text.lines().count() == 1 && page.headers.contains_key("tidegate-next-cursor"));

    app.click(&[("/", 12); 2000]).await;
    app.post("/v1/streams/clicks/events", json!({"ts": -13, "@new": "x"})).await.expect(200);
    let text = app.get("/v1/queries/all/rows?format=csv").await.text;
    let lines = Vec::from_iter(text.lines());
    assert_eq!((lines[0], lines.len(), lines[2003]), ("page,ts,\"'@new\"", 2004, ",-13,x"));
}

#[tokio::test]
async fn a_lookup_that_cannot_match_is_refused() {
    let app = TestApp::with_query().await;
    let total = json!({"from": "clicks", "group_by": ["page"], "select": {"n": "count(*)"}, "output": "update"});
    app.put("/v1/queries/total", total).await.expect(201);
    app.put("/v1/queries/all", json!({"from": "clicks"})).await.expect(201);
    for (path, code, mention) in [
        ("q/rows?key=pgae:/a", "bad_parameter", "it has `page`"),
        ("q/rows?key=a&key=b", "bad_parameter", "fewer fields"),
        ("q/rows?from=today", "bad_parameter", "`from`"),
        ("q/rows?from=2024-01-02T00:00:00Z&to=2024-01-01T00:00:00Z", "bad_parameter", "before"),
        ("q/rows?format=xml", "bad_parameter", "`csv`"),
        ("q/rows?cursor=x", "bad_cursor", "cursor"),
        ("total/rows?to=2024-01-01T00:00:00Z", "bad_parameter", "no window"),
        ("all/rows?latest=true", "bad_parameter", "no key"),
        ("q/results/stream?snapshot=true&after=0", "bad_parameter", "`after`"),
    ] {
        app.get(&format!("/v1/queries/{path}")).await.refused(400, code, mention);
    }
    app.get("/v1/queries/none/rows").await.refused(404, "query_not_found", "none");
}

#[tokio::test]
async fn the_client_pages_through_rows() {
    let app = with_usage(json!({})).await;
    let client = Client::new(&format!("http://{}", app.address)).unwrap();
    let options = RowOptions::default().key("tenant", "a").descending().limit(2);
    let options = options.since("1970-01-01T00:00:00Z").before("1970-01-01T00:00:20Z");
    let first = client.query_rows("q", &options, None).await.unwrap();
    let second = client.query_rows("q", &options, first.next_cursor.as_deref()).await.unwrap();
    assert_eq!([brief(&json!(first.rows)), brief(&json!(second.rows))], ["a9@10 a10@00", "a9@00"]);
    assert_eq!(second.next_cursor, None);
}
