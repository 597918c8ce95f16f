//! Several queries on one feed, filters, and cursors that retention has passed.

use serde_json::{Value, json};

use crate::support::{Ask, Feed, TestApp, count_per_page, each, with};

const BOTH: &str = "/v1/feed?queries=q,raw";

/// `q`, which counts, and `raw`, which gives each event.
async fn with_two_queries() -> TestApp {
    let app = TestApp::with_query().await;
    app.put("/v1/queries/raw", json!({"from": "clicks"})).await.expect(201);
    app
}

async fn resume(app: &TestApp, path: &str, id: &str) -> Feed {
    Feed::open(app.request("GET", path).header("last-event-id", id)).await
}

/// The query and seq of that many results, and the id of the last.
async fn take(feed: &mut Feed, count: usize) -> (Vec<String>, String) {
    let (mut taken, mut id) = (Vec::new(), String::new());
    for _ in 0..count {
        let event = feed.next().await.unwrap();
        let data = &event["data"];
        taken.push(format!("{}{}", data["query"].as_str().unwrap(), data["result"]["seq"]));
        id = event["id"].as_str().unwrap().to_owned();
    }
    (taken, id)
}

#[tokio::test]
async fn a_joint_feed_resumes_after_any_of_its_events() {
    let mut app = with_two_queries().await;
    app.click(&[("a", 1), ("b", 10), ("c", 20)]).await;
    let (mut seen, mut id) = (Vec::new(), String::new());
    for round in 0..5 {
        let (taken, last) = take(&mut resume(&app, BOTH, &id).await, 1).await;
        seen.extend(taken);
        id = last;
        if round == 2 {
            app = app.restart().await;
        }
    }
    seen.sort();
    assert_eq!(
        (seen, id.as_str()),
        (["q1", "q2", "raw1", "raw2", "raw3"].map(String::from).into(), "2,3")
    );

    let mut feed = app.subscribe(&format!("{BOTH}&after=2,2")).await;
    let result = app.results("raw").await[2].take();
    let event = json!({"event": null, "id": "2,3", "data": {"query": "raw", "result": result}});
    assert_eq!(feed.next().await, Some(event));
}

#[tokio::test]
async fn a_joint_feed_names_the_query_of_each_event_and_outlasts_all_but_the_last() {
    let app = with_two_queries().await;
    app.click(&[("a", 1)]).await;
    let mut feed = app.subscribe(&format!("{BOTH}&start=latest")).await;
    assert_eq!(feed.block().await.unwrap(), "id: 0,1");
    let moved = json!({"query": "q", "watermark": "1970-01-01T00:00:01.000Z"});
    assert_eq!(feed.event().await.unwrap()["data"], moved);

    let end = |query, reason| json!({"event": "end", "id": null, "data": {"query": query, "reason": reason}});
    app.delete("/v1/queries/raw").await.expect(204);
    assert_eq!(feed.next().await, Some(end("raw", "deleted")));
    app.get(BOTH).await.refused(404, "query_not_found", "raw");
    assert_eq!(resume(&app, BOTH, "0,1").await.next().await, Some(end("raw", "deleted")));

    app.steer("q", "drain").await;
    assert_eq!(take(&mut feed, 1).await, (vec!["q1".to_owned()], "1,1".to_owned()));
    assert_eq!(feed.next().await, Some(end("q", "finished")));
    assert_eq!(feed.next().await, None);
    app.request("GET", BOTH).header("last-event-id", "1,1").answer().await.expect(204);
}

#[tokio::test]
async fn a_joint_feed_refuses_what_it_cannot_follow() {
    let app = TestApp::with_flags(&["--max-feeds", "1"]).await;
    for name in ["q", "raw"] {
        app.put(&format!("/v1/queries/{name}"), count_per_page()).await.expect(201);
    }
    for (params, mention) in [
        ("", "`queries`"),
        ("queries=q,q", "once"),
        ("queries=q,raw&after=1", "one `seq` for each"),
        ("queries=q&after=1&start=latest", "not both"),
    ] {
        app.get(&format!("/v1/feed?{params}")).await.refused(400, "bad_parameter", mention);
    }
    app.get("/v1/feed?queries=").await.refused(400, "bad_name", "");
    let foreign = app.request("GET", BOTH).header("last-event-id", "1").answer().await;
    foreign.refused(400, "bad_header", "Last-Event-ID");
    app.get(BOTH).await.refused(429, "too_many_feeds", "--max-feeds");
}

/// 1 to 3 are early rows of a, b and 7; 4 to 6 close those; 7 is an early row of a.
async fn with_updates() -> TestApp {
    let app = TestApp::start().await;
    let spec = with(count_per_page(), json!({"output": "update", "group_by": ["page", "site"]}));
    app.put("/v1/queries/q", spec).await.expect(201);
    for (page, ts) in [(json!("a:1"), 1), (json!("b\"é"), 2), (json!(7), 3), (json!("a:1"), 10)] {
        app.post("/v1/streams/clicks/events", json!({"page": page, "ts": ts})).await.expect(200);
    }
    app
}

#[tokio::test]
async fn a_poll_gives_only_the_kinds_and_keys_asked_for() {
    let app = with_updates().await;
    let cases = [
        ("kinds=on_time", json!([4, 5, 6]), 7),
        ("kinds=on_time,late&limit=2", json!([4, 5]), 5),
        ("kinds=late&wait=1ms", json!([]), 7),
        ("key=page:a:1", json!([1, 4, 7]), 7),
        ("key=page:b%22%C3%A9&key=page:7&kinds=early", json!([2, 3]), 7),
        ("key=page:7&key=site:null&after=3", json!([6]), 7),
        ("key=page:7&key=site:x", json!([]), 7),
    ];
    for (params, seqs, next) in cases {
        let page = app.read(&format!("/v1/queries/q/results?{params}")).await;
        let found = (each(&page["results"], "/seq"), &page["next"], &page["caught_up"]);
        assert_eq!(found, (seqs, &json!(next), &json!(true)), "{params}");
    }
    for (params, mention) in
        [("kinds=ontime", "`on_time`"), ("key=page", "page:/a"), ("key=pgae:a", "`page`")]
    {
        for route in ["queries/q/results?", "queries/q/results/stream?", "feed?queries=q&"] {
            app.get(&format!("/v1/{route}{params}")).await.refused(400, "bad_parameter", mention);
        }
    }

    let spec = with(count_per_page(), json!({"start": "latest"}));
    app.put("/v1/queries/q?replace=true&accept_loss=true", spec).await.expect(200);
    for filter in ["key=page:z", "kinds=late", "kinds=late&key=page:z"] {
        let page = app.read(&format!("/v1/queries/q/results?{filter}")).await;
        assert_eq!(each(&page["results"], "/kind"), json!(["reset"]), "{filter}");
    }
}

#[tokio::test]
async fn a_filtered_long_poll_waits_through_other_results() {
    let app = with_updates().await;
    let poll = app.read("/v1/queries/q/results?key=page:z&wait=5m");
    let write = async {
        app.click(&[("y", 11)]).await;
        app.click(&[("z", 12)]).await;
    };
    let (page, ()) = tokio::join!(poll, write);
    assert_eq!((each(&page["results"], "/seq"), &page["next"]), (json!([9]), &json!(9)));
}

#[tokio::test]
async fn a_filtered_poll_bounds_its_search() {
    let app = TestApp::start().await;
    let window = json!({"type": "sliding", "size": "1h", "slide": "1s"});
    app.put("/v1/queries/q", with(count_per_page(), json!({"window": window}))).await.expect(201);
    let pages = (0..30).map(|page| json!({"page": page, "ts": 0}));
    app.post("/v1/streams/clicks/events", pages.collect()).await.expect(200);
    assert_eq!(app.steer("q", "drain").await["last_seq"], 108_000);
    let page = app.read("/v1/queries/q/results?kinds=late").await;
    assert_eq!((&page["next"], &page["caught_up"]), (&json!(102_400), &json!(false)));
    let page = app.read("/v1/queries/q/results?kinds=late&after=102400").await;
    assert_eq!((&page["next"], &page["caught_up"]), (&json!(108_000), &json!(true)));
}

#[tokio::test]
async fn a_filtered_feed_moves_its_cursor_past_what_it_leaves_out() {
    let app = with_updates().await;
    for path in ["/v1/queries/q/results/stream?", "/v1/feed?queries=q&"] {
        let mut feed = app.subscribe(&format!("{path}kinds=on_time&key=page:7")).await;
        assert_eq!(feed.next().await.unwrap()["id"], "6");
        assert_eq!(feed.block().await.unwrap(), "id: 7");
    }
}

/// Retention has taken results 1 and 2 and reject 1 of `q`, and left result 3.
async fn with_expired_rows() -> TestApp {
    let app = TestApp::start().await;
    let spec = with(count_per_page(), json!({"retention": {"max_age": "1h"}}));
    app.put("/v1/queries/q", spec).await.expect(201);
    app.click(&[("a", 1), ("b", 10), ("c", 20), ("late", 2)]).await;
    assert_eq!(app.read("/v1/queries/q").await["last_seq"], 2);
    app.set_clock("1970-01-01T03:00:00Z").await;
    app.click(&[("d", 30)]).await;
    app
}

#[tokio::test]
async fn a_poll_behind_retention_is_gone() {
    let app = with_expired_rows().await;
    for params in ["after=0", "after=1&wait=1m", "after=1&kinds=on_time"] {
        let answer = app.get(&format!("/v1/queries/q/results?{params}")).await;
        answer.refused(410, "cursor_expired", "after=2");
    }
    app.get("/v1/queries/q/rejects?after=0").await.refused(410, "cursor_expired", "after=1");
    for params in ["", "after=2", "kinds=on_time"] {
        let page = app.read(&format!("/v1/queries/q/results?{params}")).await;
        assert_eq!(each(&page["results"], "/seq"), json!([3]), "{params}");
    }
}

#[tokio::test]
async fn a_feed_behind_retention_tells_of_the_gap_and_goes_on() {
    let app = with_expired_rows().await;
    let gap = json!({"after": 1, "next": 3});
    for (path, data) in [
        ("/v1/queries/q/results/stream", gap.clone()),
        ("/v1/feed?queries=q", with(gap, json!({"query": "q"}))),
    ] {
        let mut feed = resume(&app, path, "1").await;
        assert_eq!(feed.next().await, Some(json!({"event": "gap", "id": null, "data": data})));
        assert_eq!(feed.next().await.unwrap()["id"], "3");
        let first = app.subscribe(path).await.next().await.unwrap();
        assert_eq!(
            (&first["event"], &first["id"]),
            (&Value::Null, &json!("3")),
            "no cursor, no gap"
        );
    }
}
