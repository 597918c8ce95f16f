//! A `SELECT` that runs once, over present rows.

use serde_json::{Value, json};

use super::{add_usage, with_usage};
use crate::support::{Ask, TestApp, count_per_page, make_token};

async fn select(app: &TestApp, sql: &str) -> Value {
    app.post("/v1/sql", json!({"sql": sql})).await.expect(200)["results"][0]["rows"].take()
}

#[tokio::test]
async fn a_select_reads_closed_and_open_windows_of_any_output() {
    for changes in [
        json!({}),
        json!({"allowed_lateness": "1m"}),
        json!({"output": "update"}),
        json!({"output": "complete"}),
        json!({"output": "update", "window": null, "watermark": null}),
        json!({"output": "update", "window": {"type": "session", "gap": "10s"}}),
    ] {
        let app = with_usage(changes.clone()).await;
        add_usage(&app, &Vec::from_iter((0..5000).map(|user| ("c", user, 23)))).await;
        let totals =
            select(&app, "SELECT tenant, sum(n) AS n FROM q GROUP BY tenant ORDER BY tenant").await;
        let expected =
            json!([{"tenant": "a", "n": 4}, {"tenant": "b", "n": 2}, {"tenant": "c", "n": 5000}]);
        assert_eq!(totals, expected, "{changes}");
        let joined =
            "SELECT count(*) AS n FROM clicks c JOIN q ON c.`user` = q.`user` WHERE q.tenant = 'c'";
        assert_eq!(select(&app, joined).await, json!([{"n": 5006}]), "{changes}");
    }
}

#[tokio::test]
async fn a_lookup_join_finds_the_rows_of_a_query() {
    let app = TestApp::start().await;
    for output in ["update", "complete"] {
        let spec = json!({"from": "clicks", "group_by": ["page"], "select": {"n": "count(*)"}, "output": output});
        app.put(&format!("/v1/queries/by_{output}"), spec).await.expect(201);
    }
    let table = "CREATE TABLE visits (page STRING, arrival AS PROCTIME())";
    app.post("/v1/sql", json!({"sql": table})).await.expect(200);
    app.click(&[("/a", 1)]).await;
    app.post("/v1/streams/visits/events", json!({"page": "/a"})).await.expect(200);
    app.click(&[("/a", 2)]).await;
    // `complete` output keeps no history to look back into.
    for (query, n) in [("by_update", 1), ("by_complete", 2)] {
        let sql = format!(
            "SELECT n FROM visits v JOIN {query} FOR SYSTEM_TIME AS OF v.arrival AS t ON v.page = t.page"
        );
        assert_eq!(select(&app, &sql).await, json!([{"n": n}]), "{query}");
    }
}

#[tokio::test]
async fn a_reader_may_select_from_its_queries_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("tokens");
    let [admin, reader] = ["admin", "read:q*"].map(|scopes| make_token(&file, scopes));
    let app = TestApp::with_flags(&["--tokens-file", file.to_str().unwrap()]).await;
    for (method, path, body) in [
        ("PUT", "/v1/queries/q", count_per_page()),
        ("PUT", "/v1/queries/secret", count_per_page()),
        ("POST", "/v1/streams/clicks/events", json!({"page": "/a", "ts": 1})),
        ("POST", "/v1/streams/quiet/events", json!({"page": "/a", "ts": 1})),
    ] {
        assert!(
            app.request(method, path).bearer_auth(&admin).json(&body).answer().await.status < 300
        );
    }
    let run = |sql: &str| {
        app.request("POST", "/v1/sql").bearer_auth(&reader).json(&json!({"sql": sql})).answer()
    };
    let rows = run("SELECT page, n FROM queries.q").await.expect(200)["results"][0]["rows"].take();
    assert_eq!(rows, json!([{"page": "/a", "n": 1}]));
    for (sql, mention) in [
        ("SELECT * FROM clicks", "`clicks`"),
        ("SELECT * FROM quiet", "`quiet`"),
        ("SELECT nothing FROM queries.secret", "`secret`"),
        ("SELECT * FROM queries.missing", "`missing`"),
        ("SELECT * FROM q WHERE page IN (SELECT page FROM secret)", "`secret`"),
        ("SELECT 1; DROP VIEW q", "admin"),
        ("SHOW TABLES", "admin"),
    ] {
        run(sql).await.refused(403, "forbidden", mention);
    }
}
