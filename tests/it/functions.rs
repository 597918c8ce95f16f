//! Functions in JavaScript: their routes and statements, and queries that call them.

use serde_json::json;
use tidegate::client::Client;

use crate::statements::{results, rows, run};
use crate::support::{Process, TestApp, each, tidegate};

fn scaling(factor: i64) -> String {
    format!(
        "CREATE OR REPLACE FUNCTION Scaled(x BIGINT) RETURNS BIGINT LANGUAGE JAVASCRIPT AS $$
           if (x < 0n) throw new RangeError('negative; no good');
           return x * {factor}n $$"
    )
}

#[tokio::test]
async fn a_query_keeps_its_code_until_it_is_replaced() {
    let app = TestApp::start().await;
    let spec = json!({"from": "s", "select": {"y": "scaled(x)"}});
    assert_eq!(each(&results(&app, &scaling(2)).await, "/kind"), json!(["function_created"]));
    app.put("/v1/queries/q", spec.clone()).await.expect(201);
    let events = json!([{"x": 4_611_686_018_427_387_903_i64}, {"x": -1}]);
    app.post("/v1/streams/s/events", events).await.expect(200);
    let detail = &app.read("/v1/queries/q/rejects").await["rejects"][0]["detail"];
    assert_eq!(detail, "x: function `scaled`, line 2: RangeError: negative; no good");

    let warning = results(&app, &scaling(1)).await[0]["warnings"][0].to_string();
    assert!(warning.contains("`q`"), "{warning}");
    results(&app, "DROP FUNCTION scaled; DROP FUNCTION IF EXISTS scaled").await;
    let app = app.restart().await;
    app.post("/v1/streams/s/events", json!([{"x": 3}])).await.expect(200);
    assert_eq!(each(&app.results("q").await, "/row/y"), json!([i64::MAX - 1, 6]));
    app.get("/v1/queries/q/export").await.refused(422, "not_exportable", "`scaled`");

    results(&app, &scaling(1)).await;
    let id = app.put("/v1/queries/q", spec.clone()).await.expect(200)["id"].take();
    assert_ne!(app.put("/v1/queries/q?replace=true&reset=true", spec).await.expect(200)["id"], id);
    assert_eq!(app.results("q").await.as_array().unwrap().last().unwrap()["row"]["y"], 3);
}

#[tokio::test]
async fn both_ways_to_define_one_agree_and_outlast_a_restart() {
    let app = TestApp::start().await;
    let spec = json!({"parameters": [{"name": "x"}], "code": "return x + '$$'", "comment": "it's"});
    app.put("/v1/functions/Tail", spec.clone()).await.expect(201);
    let app = app.restart().await;
    let shown = results(&app, "SHOW CREATE FUNCTION tail").await[0]["definition"].take();
    assert_eq!(results(&app, shown.as_str().unwrap()).await[0]["kind"], "unchanged");
    for listing in ["SHOW USER FUNCTIONS", "SHOW FUNCTIONS LIKE 'tail'"] {
        assert_eq!(rows(&app, listing).await, json!([{"function name": "tail"}]));
    }
    assert_eq!(rows(&app, "SELECT TAIL('a') AS t").await, json!([{"t": "a$$"}]));

    let client = Client::new(&format!("http://{}", app.server.address())).unwrap();
    let put = client.put_function("tail", &serde_json::from_value(spec).unwrap()).await.unwrap();
    assert_eq!(client.function("TAIL").await.unwrap(), put);
    assert_eq!(client.functions().await.unwrap().functions, [put]);
    client.delete_function("tail").await.unwrap();
    app.get("/v1/functions/tail").await.refused(404, "function_not_found", "`tail`");
}

#[tokio::test]
async fn a_faulty_definition_is_refused_at_its_place() {
    let app = TestApp::start().await;
    let scripts = [
        (
            "\nCREATE FUNCTION f() LANGUAGE JAVASCRIPT AS $$\n\nreturn ) $$",
            "line 4, column 1: code: SyntaxError",
        ),
        ("CREATE FUNCTION f() LANGUAGE PYTHON AS $$ 1 $$", "column 21: only LANGUAGE JAVASCRIPT"),
        ("CREATE FUNCTION upper() LANGUAGE JAVASCRIPT AS '1'", "no valid name"),
        ("CREATE AGGREGATE FUNCTION f(x) LANGUAGE JAVASCRIPT AS '1'", "`init` is not declared"),
        ("CREATE PROCESS FUNCTION f() RETURNS INT LANGUAGE JAVASCRIPT AS '1'", "columns"),
        ("CREATE WATERMARK FUNCTION f() LANGUAGE JAVASCRIPT AS 'for (;;) {}'", "steps"),
    ];
    for (script, mention) in scripts {
        run(&app, script).await.refused(422, "invalid_spec", mention);
    }
    let twice = "CREATE FUNCTION f() LANGUAGE JS AS '1'; CREATE FUNCTION f() LANGUAGE JS AS '2'";
    run(&app, twice).await.refused(409, "function_exists", "OR REPLACE");
    app.put("/v1/functions/a-b", json!({"code": "1"})).await.refused(400, "bad_name", "letters");
    app.put("/v1/functions/g", json!({"cod": "1"})).await.refused(422, "invalid_spec", "`code`");
    let inline = json!({"sql": "CREATE FUNCTION g() LANGUAGE JS AS '1'; SELECT g() FROM s"});
    app.put("/v1/queries/q", inline).await.expect(422);
}

/// Each example builds on those before it.
#[tokio::test]
async fn the_examples_of_the_manual_run() {
    let app = TestApp::start().await;
    let page = include_str!("../../docs/javascript.md");
    let examples =
        |fence| page.split(fence).skip(1).map(|it: &'static str| it.split("```").next().unwrap());
    for script in examples("```sql") {
        results(&app, script).await;
    }
    for (number, spec) in examples("```json").enumerate() {
        let spec = serde_json::from_str(spec).unwrap();
        app.put(&format!("/v1/queries/q{number}"), spec).await.expect(201);
    }
    let reading = |(device, minute, f)| json!({"device": device, "ts": format!("1970-01-01T00:{minute:02}:00Z"), "f": f, "weight": 2});
    let readings = [("a", 0, 212), ("b", 1, 32), ("a", 2, 32), ("b", 9, 32)].map(reading);
    app.post("/v1/streams/readings/events", json!(readings)).await.expect(200);
    let silent = each(&app.results("silent").await, "/row/device");
    assert_eq!(
        (&silent, each(&app.results("q0").await, "/row/device")),
        (&json!(["b", "a"]), silent.clone())
    );
    assert_eq!(each(&app.results("means").await, "/row/mean"), json!([50, 0]));
    let once = "SELECT count(*) AS n FROM TABLE(silence(TABLE readings PARTITION BY device, minutes => 5))";
    assert_eq!(rows(&app, once).await, json!([{"n": 3}]));
}

#[tokio::test]
async fn a_query_that_loops_holds_up_no_other_and_can_be_deleted() {
    let app = TestApp::start().await;
    let script = "CREATE FUNCTION spin(x) LANGUAGE JAVASCRIPT AS $$ while (x) {} $$;
        CREATE VIEW stuck AS SELECT spin(x) AS y FROM s;
        CREATE VIEW other AS SELECT count(*) AS n FROM s";
    results(&app, script).await;
    app.post("/v1/streams/s/events", json!(vec![json!({"x": 1}); 20_000])).await.expect(200);
    assert_eq!(app.read("/v1/queries/other/table").await["rows"][0]["row"]["n"], 20_000);
    app.delete("/v1/queries/stuck").await.expect(204);
}

#[tokio::test]
async fn a_backup_and_a_run_with_no_server_have_functions() {
    let root = tempfile::tempdir().unwrap();
    let [live, copy, file] = ["live", "copy", "s.csv"].map(|name| root.path().join(name));
    let server = Process::serve(&live, &[]);
    results(&server, &scaling(2)).await;
    crate::backup::run("backup", &live, Some(&copy)).unwrap();
    let restored = Process::serve(&copy, &[]);
    assert_eq!(rows(&restored, "SELECT scaled(4) AS y").await, json!([{"y": 8}]));

    std::fs::write(&file, "x\n5\n").unwrap();
    let script = format!("{}; SELECT scaled(x) AS y FROM s", scaling(3));
    let output = tidegate().args(["run", &script]).arg(file).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains(r#""row":{"y":15}"#), "{output:?}");
}

#[tokio::test]
async fn a_streams_columns_and_time_can_call_a_function_unless_it_is_keyed() {
    let app = TestApp::start().await;
    let run = async |sql: &str| app.post("/v1/sql", json!({"sql": sql})).await;
    run("CREATE FUNCTION tenfold(x INT) RETURNS INT LANGUAGE JAVASCRIPT AS $$ return 10 * x $$")
        .await
        .expect(200);
    run("CREATE TABLE t (n INT, m AS tenfold(n) + 1)").await.expect(200);
    let time = json!({"expr": "tenfold(n)", "format": "epoch_s"});
    app.put("/v1/streams/u", json!({"time": time})).await.expect(201);
    for stream in ["t", "u"] {
        app.post(&format!("/v1/streams/{stream}/events"), json!({"n": 6})).await.expect(200);
    }
    let answer = run("SELECT m FROM t; SELECT _event_time AS at FROM u").await.expect(200);
    assert_eq!(answer["results"][0]["rows"], json!([{"m": 61}]));
    assert_eq!(answer["results"][1]["rows"], json!([{"at": "1970-01-01T00:01:00.000Z"}]));

    let slip = run("CREATE TABLE v (n INT,\nm AS nope(n))").await.expect(422).to_string();
    assert!(slip.contains("unknown function `nope`") && slip.contains("\"line\":2"), "{slip}");
    let slip = app.put("/v1/streams/v", json!({"time": {"expr": "nope(n)"}})).await.expect(422);
    assert!(slip.to_string().contains("unknown function `nope`"), "{slip}");
    let keyed =
        app.put("/v1/streams/v", json!({"time": time, "primary_key": ["n"]})).await.expect(422);
    assert!(keyed.to_string().contains("cannot call a user's function"), "{keyed}");

    run("DROP FUNCTION tenfold").await.expect(200);
    app.restart().await.read("/v1/streams/t").await;
}
