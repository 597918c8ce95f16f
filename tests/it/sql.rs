//! `POST /v1/sql`

use serde_json::{Value, json};

use crate::support::{Answer, TestApp, each};

const TABLE: &str = "CREATE TABLE orders (item STRING, price DECIMAL(10, 2), ts TIMESTAMP(3),
                     WATERMARK FOR ts AS ts - INTERVAL '5' SECOND)";
const PER_MINUTE: &str = "SELECT item, sum(price) AS total
    FROM TUMBLE(TABLE orders, DESCRIPTOR(ts), INTERVAL '1' MINUTE)
    GROUP BY window_start, window_end, item";

async fn run(app: &TestApp, sql: &str) -> Answer {
    app.post("/v1/sql", json!({"sql": sql})).await
}

async fn results(app: &TestApp, sql: &str) -> Value {
    run(app, sql).await.expect(200)["results"].take()
}

async fn order(app: &TestApp, price: Value, time: &str) -> Answer {
    let event = json!({"item": "tea", "price": price, "ts": format!("1970-01-01 00:{time}")});
    app.post("/v1/streams/orders/events", event).await
}

#[tokio::test]
async fn a_script_makes_a_stream_and_a_query_and_drops_them() {
    let app = TestApp::start().await;
    let made = results(&app, &format!("{TABLE}; CREATE VIEW sales AS {PER_MINUTE};")).await;
    assert_eq!(each(&made, "/kind"), json!(["table_created", "view_created"]));
    for (price, time) in [(0.1, "00:10"), (0.2, "00:20"), (5.0, "01:04")] {
        order(&app, json!(price), time).await.expect(200);
    }
    assert_eq!(app.results("sales").await, json!([]));
    let app = app.restart().await;
    order(&app, json!(1), "01:05").await.expect(200);
    assert_eq!(each(&app.results("sales").await, "/row"), json!([{"item": "tea", "total": 0.3}]));

    run(&app, "DROP TABLE orders").await.refused(409, "stream_in_use", "sales");
    let dropped =
        results(&app, "DROP VIEW sales; DROP TABLE orders; DROP TABLE IF EXISTS orders").await;
    assert_eq!(each(&dropped, "/kind"), json!(["view_dropped", "table_dropped", "unchanged"]));
    run(&app, "DROP VIEW sales").await.refused(404, "query_not_found", "sales");
}

#[tokio::test]
async fn declared_types_are_checked_at_ingest() {
    let app = TestApp::start().await;
    results(&app, TABLE).await;
    order(&app, json!("free"), "00:10").await.refused(422, "column_type", "price");
    assert_eq!(app.read("/v1/streams/orders").await["next_offset"], 0);
}

#[tokio::test]
async fn a_bare_select_runs_once_over_the_log_and_nothing_is_late() {
    let app = TestApp::start().await;
    results(&app, TABLE).await;
    for (price, time) in [(1, "00:10"), (2, "09:00"), (4, "00:20")] {
        order(&app, json!(price), time).await.expect(200);
    }
    let cases = [
        (PER_MINUTE, json!([{"item": "tea", "total": 5}, {"item": "tea", "total": 2}])),
        ("SELECT count(*) AS n FROM orders", json!([{"n": 3}])),
        ("SELECT price FROM orders WHERE price > 1", json!([{"price": 2}, {"price": 4}])),
    ];
    for (sql, rows) in cases {
        let expected = json!([{"kind": "rows", "rows": rows, "truncated": false, "rejected": 0}]);
        assert_eq!(results(&app, sql).await, expected, "{sql}");
    }
    assert_eq!(app.read("/v1/queries").await["queries"], json!([]));
}

#[tokio::test]
async fn explain_gives_the_plan_and_registers_nothing() {
    let app = TestApp::start().await;
    let plan =
        results(&app, &format!("{TABLE}; EXPLAIN {PER_MINUTE}")).await[1]["explanation"].take();
    assert!(plan["columns"][1].as_str().unwrap().contains("total"), "{plan}");
    assert!(plan["steps"][0].as_str().unwrap().contains("orders"), "{plan}");
    assert_eq!(app.read("/v1/queries").await["queries"], json!([]));
}

#[tokio::test]
async fn a_fault_is_placed_within_the_script() {
    let app = TestApp::start().await;
    let answer = run(&app, "CREATE TABLE t (a STRING);\nSELECT\n  uper(a) FROM t").await;
    let problem = answer.refused(422, "invalid_spec", "uper");
    assert_eq!((&problem["line"], &problem["column"]), (&json!(3), &json!(3)));
    assert!(problem["detail"].as_str().unwrap().to_lowercase().contains("upper"), "{problem}");
    app.get("/v1/streams/t").await.expect(200);
    run(&app, "DELETE FROM t").await.refused(422, "invalid_spec", "");
}

#[tokio::test]
async fn a_total_of_no_rows_is_one_row() {
    let app = TestApp::start().await;
    results(&app, TABLE).await;
    let cases = [
        ("count(*) AS n, sum(price) AS s FROM orders", json!([{"n": 0, "s": null}])),
        ("count(*) AS n FROM (SELECT item FROM orders GROUP BY item)", json!([{"n": 0}])),
        ("count(*) AS n FROM (SELECT max(price) AS top FROM orders)", json!([{"n": 1}])),
        ("count(*) AS n FROM orders HAVING n > 0", json!([])),
        ("count(*) AS n FROM orders GROUP BY item", json!([])),
        ("count(*) AS n FROM orders GROUP BY TUMBLE(ts, INTERVAL '1' MINUTE)", json!([])),
    ];
    for (sql, rows) in cases {
        assert_eq!(results(&app, &format!("SELECT {sql}")).await[0]["rows"], rows, "{sql}");
    }
}

#[tokio::test]
async fn select_and_explain_warn_of_an_undeclared_column() {
    let app = TestApp::start().await;
    results(&app, TABLE).await;
    for sql in ["SELECT prise FROM orders", "EXPLAIN SELECT prise FROM orders"] {
        let warnings = results(&app, sql).await[0]["warnings"].to_string();
        assert!(warnings.contains("did you mean `price`"), "{sql}: {warnings}");
    }
}

#[tokio::test]
async fn a_bare_name_is_a_view_unless_a_stream_had_it_at_registration() {
    let app = TestApp::start().await;
    let script = format!(
        "{TABLE}; CREATE VIEW sales AS {PER_MINUTE};
         CREATE VIEW of_view AS SELECT sales.total FROM sales;
         CREATE TABLE sales (total INT);
         CREATE VIEW of_stream AS SELECT total FROM sales"
    );
    results(&app, &script).await;
    let app = app.restart().await;
    order(&app, json!(3), "00:10").await.expect(200);
    order(&app, json!(4), "01:10").await.expect(200);
    app.post("/v1/streams/sales/events", json!({"total": 9})).await.expect(200);
    assert_eq!(each(&app.results("of_view").await, "/row/total"), json!([3]));
    assert_eq!(each(&app.results("of_stream").await, "/row/total"), json!([9]));
}

#[tokio::test]
async fn now_is_the_time_of_a_select_and_the_arrival_in_a_view() {
    let app = TestApp::start().await;
    app.put("/v1/streams/s", json!({"time": {"expr": "NOW()"}})).await.expect(201);
    app.post("/v1/streams/s/events", json!({})).await.expect(200);
    app.set_clock("1970-01-03T12:00:00Z").await;
    let (arrival, now) = ("1970-01-01T01:00:00.000Z", "1970-01-03T12:00:00.000Z");
    let select = "SELECT NOW() AS a, CURRENT_TIMESTAMP AS b, LOCALTIMESTAMP AS c, max(NOW()) AS d,
        DAY(CURRENT_DATE) AS e, max(PROCTIME()) AS f, max(_event_time) AS g,
        count(*) FILTER (WHERE _event_time > NOW() - INTERVAL '1' DAY) AS h FROM s";
    let expected =
        json!({"a": now, "b": now, "c": now, "d": now, "e": 3, "f": arrival, "g": arrival, "h": 0});
    assert_eq!(results(&app, select).await[0]["rows"], json!([expected]));
    results(&app, "CREATE VIEW v AS SELECT NOW() AS a FROM s").await;
    assert_eq!(each(&app.results("v").await, "/row/a"), json!([arrival]));
}

#[tokio::test]
async fn a_select_says_that_the_view_which_it_reads_is_behind() {
    let app = TestApp::with_query().await;
    app.steer("q", "pause").await;
    let warnings = results(&app, "SELECT n FROM q").await[0]["warnings"].to_string();
    assert!(warnings.contains("`q` is paused, failed or behind"), "{warnings}");
}

#[tokio::test]
async fn a_limit_holds_only_its_rows_and_so_does_an_answer_that_is_cut() {
    let flags = ["--max-state-bytes", "4KiB", "--max-select-rows", "3"];
    let app = TestApp::with_flags(&flags).await;
    let events: Value = (0..5000).map(|number| json!({"n": number * 7 % 5000})).collect();
    app.post("/v1/streams/s/events", events).await.expect(200);
    for (clauses, numbers, truncated) in [
        ("LIMIT 2", json!([0, 7]), false),
        ("ORDER BY n DESC LIMIT 3", json!([4999, 4998, 4997]), false),
        ("ORDER BY n", json!([0, 1, 2]), true),
    ] {
        let answer = run(&app, &format!("SELECT n FROM s {clauses}")).await.expect(200);
        let result = &answer["results"][0];
        assert_eq!(
            (each(&result["rows"], "/n"), &result["truncated"]),
            (numbers, &json!(truncated))
        );
    }
}

#[tokio::test]
async fn the_selects_of_a_script_share_a_part_of_the_memory_and_large_ones_take_turns() {
    let app = TestApp::with_flags(&["--memory", "64MiB"]).await;
    app.post("/v1/streams/s/events", json!(vec![json!({"n": 1}); 30])).await.expect(200);
    let script = "SELECT REPEAT('x', 100000) AS wide FROM s;".repeat(3);
    // More than may run at once.
    for answer in futures_util::future::join_all((0..10).map(|_| run(&app, &script))).await {
        let results = answer.expect(200)["results"].take();
        let counts = [0, 1, 2].map(|at| results[at]["rows"].as_array().unwrap().len());
        // The 42nd row passes 4 MiB.
        assert_eq!(
            (counts, each(&results, "/truncated")),
            ([30, 12, 0], json!([false, true, true]))
        );
    }
}
