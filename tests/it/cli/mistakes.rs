//! A mistake is told in its maker's words, and not in those of a library or of the code.

use serde_json::json;

use super::Shell;
use crate::support::{Ask, TestApp};

const INTERNALS: [&str; 14] = [
    "os error",
    "I/O error",
    "invalid type",
    "invalid digit",
    "missing field",
    "variant",
    "sequence",
    "EOF",
    "ident",
    "..=",
    "18446744073709551615",
    "formatting failed",
    "frame",
    "InvalidContentType",
];

#[track_caller]
fn check(mistake: &str, message: &str, mention: &str) {
    assert!(message.contains(mention), "{mistake}: no {mention:?} in {message:?}");
    let leak = INTERNALS.iter().find(|word| message.contains(*word));
    assert_eq!(leak, None, "{mistake}: {message}");
}

#[tokio::test]
async fn in_a_request() {
    let app = TestApp::with_query().await;
    let (query, sql) = ("PUT /v1/queries/x", "POST /v1/sql");
    let heartbeat = "POST /v1/streams/clicks/heartbeats";
    let view = "CREATE VIEW v AS SELECT count(*) FROM clicks GROUP BY window(ts, '1m')";
    let no_watermark = json!({"sql": view}).to_string();
    let cases = [
        (query, r#"{"from": "c",}"#, "column 14, remove the comma"),
        (query, "{'from': 'c'}", "name must be in double quotes"),
        (query, r#"{"from": "c""#, "ends too soon"),
        (query, r#"{"from": "c"}}"#, "more follows the end"),
        (query, r#"{"from": "c" "where": "a"}"#, "a comma or a closing bracket"),
        (query, r#"{"from" "c"}"#, "a colon"),
        (query, "{\n\"from\": \"c\" // clicks\n}", "line 2, column 13, JSON has no comments"),
        (query, "{\"sql\": \"SELECT\n1\"}", r"as \n"),
        (query, r#"{"where": "a RLIKE '\d'"}"#, r"as \\"),
        (query, r#"{"limit": True}"#, "true, false, null"),
        (query, r#"{"limit": 03}"#, "a number must look like"),
        (query, r#"{"from": "c", "trigger": "1s"}"#, "must be an object; its fields are `every`"),
        (query, r#"{"from": "c", "group_by": "page"}"#, "put it between `[` and `]`"),
        (query, r#"{"from": "c", "time": {"field": "t", "format": "%F %K"}}"#, "`%K` is no"),
        (query, r#"{"from": "c", "time": {"field": "t", "format": "%H:%M"}}"#, "a whole date"),
        ("PUT /v1/functions/f", "function f() {}", "must begin with `{`"),
        (sql, "SELECT 1", "must begin with `{`"),
        (sql, "{}", "sql: is required"),
        (sql, r#"{"sql": ["SELECT 1"]}"#, "sql: must be text in quotes"),
        (sql, r#"{"sql": "SELECT CAST(a) FROM clicks"}"#, "CAST(value AS type)"),
        (sql, r#"{"sql": "SELECT * FROM web-clicks"}"#, "in backticks"),
        (sql, r#"{"sql": "SELECT DATE_FORMAT(ts, '%K') FROM clicks"}"#, "`%K` is no"),
        (sql, r#"{"sql": "CREATE VIEW q AS SELECT 1 AS n FROM clicks"}"#, "OR REPLACE VIEW"),
        (sql, no_watermark.as_str(), "WATERMARK FOR ts"),
        (heartbeat, "{}", "watermark: is required"),
        (heartbeat, r#"{"watermark": 1704067200}"#, "watermark: must be text in quotes"),
        ("POST /v1/clock", r#"{"now": null}"#, "now: is required"),
        ("POST /v1/queries/q/repair", r#"{"dry_run": "yes"}"#, "must be true or false"),
        ("POST /v1/queries/q/repair", r#"{"form": "x"}"#, "did you mean `from`?"),
        ("POST /v1/streams/s/records", r#"{"value": {}, "timestamp": "x"}"#, "count since 1970"),
        ("GET /v1/queries/q/results?limit=ten", "", "a whole number of 1 or more"),
    ];
    for (request, body, mention) in cases {
        let (method, path) = request.split_once(' ').unwrap();
        let answer = app.request(method, path).body(body.to_owned()).answer().await;
        let problem = answer.expect(answer.status);
        check(body, problem["detail"].as_str().unwrap_or_default(), mention);
    }
    for encoding in ["gzip", "zstd"] {
        let request = app.request("POST", "/v1/streams/s/events");
        let answer = request.header("content-encoding", encoding).body("{}").answer().await;
        check(encoding, &answer.text, "Content-Encoding");
    }
    let answer = app.put("/v1/queries/x", json!({"from": "c", "select": {"n": 1}})).await;
    assert_eq!(answer.expect(422)["detail"], "select.n: must be text in quotes");
    app.put("/v1/streams/t", json!({"columns": [{"name": "n", "type": "INT"}]})).await.expect(201);
    let answer = app.post("/v1/streams/t/events", json!({"n": "x"})).await;
    assert!(answer.expect(422)["detail"].as_str().unwrap().ends_with("; correct the event"));
}

#[tokio::test(flavor = "multi_thread")]
async fn on_the_command_line() {
    let app = TestApp::with_query().await;
    let shell = Shell::at(app.address);
    shell.write("comma.json", r#"{"from": "c",}"#);
    let over_tls = format!("query list --url https://{}", app.address);
    let serve = |flags| format!("serve --listen 127.0.0.1:0 {flags}");
    let cases = [
        ("send clicks monday.csv", 1, "monday.csv: No such file or directory\n"),
        ("query create x x.json", 1, "x.json: No such file or directory\n"),
        ("query create x comma.json", 1, "remove the comma"),
        ("tail q --after last", 2, "give a whole number"),
        (&over_tls, 1, "try http://"),
        (&serve("--max-streams many"), 2, "give a whole number"),
        (&serve("--max-nesting 999"), 2, "from 1 to 256"),
        (&serve("--data-dir comma.json"), 1, "a file has that name"),
        (&serve("--tokens-file tokens"), 1, "No such file"),
        (&serve("--tls-cert a.pem --tls-key b.pem"), 1, "a.pem: No such file"),
        (&serve("--tls-cert comma.json --tls-key b.pem"), 1, "-----BEGIN"),
    ];
    for (command, status, mention) in cases {
        let ran = shell.run(&Vec::from_iter(command.split(' ')));
        check(command, &ran.err, mention);
        assert_eq!(ran.status, Some(status), "{command}");
    }
}
