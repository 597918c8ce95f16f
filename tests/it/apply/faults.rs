//! What is refused, and where.

use serde_json::json;

use super::{Files, Site, assert_faults};

#[tokio::test]
async fn each_fault_has_its_file_line_and_column() {
    let mut site = Site::start().await;
    site.variables["LINES"] = "it's\ntwo".into();
    site.put("/v1/sources/in", json!({"type": "folder", "path": "in", "stream": "s"}))
        .await
        .expect(201);
    site.put("/v1/streams/keyed", json!({"primary_key": ["k"]})).await.expect(201);
    site.post("/v1/streams/keyed/events", json!({"k": 1})).await.expect(200);
    let cases = [
        ("a.sql", "\nCREATE VIEW v AS\n  SELECT nope(x) FROM s", "3:10", "nope"),
        (
            "a.sql",
            "CREATE VIEW v AS SELECT '${LINES}' AS a,\n '${LINES}' || nope(x) FROM s",
            "2:16",
            "nope",
        ),
        ("a.sql", "CREATE TABLE t (x INT);\n  DROP TABLE u", "2:3", "what should exist"),
        ("a.sql", "SELECT x FROM s", "1:1", "CREATE VIEW"),
        ("a.sql", "INSERT INTO nowhere SELECT x FROM s", "1:13", "no table `nowhere`"),
        ("a.sql", "CREATE VIEW v AS SELECT x FROM s WHERE x > ${LINES}", "1:44", "single quotes"),
        ("a.sql", "CREATE VIEW v AS SELECT 'é${UNSET}' AS x FROM s", "1:27", "`UNSET` is not set"),
        ("a.sql", "CREATE FUNCTION f(x) LANGUAGE JS AS $$\nreturn (\n$$", "3:1", "code"),
        ("queries/q.json", "{\n  \"from\": \"s\",\n}", "3:1", "comma"),
        (
            "queries/q.json",
            "{\"from\": \"s\",\n \"window\": {\"type\": \"tumbeling\"}}",
            "2:21",
            "tumbling",
        ),
        (
            "queries/q.json",
            r#"{"from": "s", "select": {"a.b": "'\u00e9\"' || nope(x)"}}"#,
            "1:48",
            "nope",
        ),
        ("queries/q.json", r#"{"from": "s", "where": "x > ${LINES}"}"#, "1:29", "single quotes"),
        ("queries/q.json", r#"{"from": "s", "start_offset": 5}"#, "1:31", "start_offset"),
        ("queries/q copy.json", r#"{"from": "s"}"#, "1:1", "not a valid name"),
        ("streams/s.json", r#"{"partitions": ["a", "a"]}"#, "1:22", "twice"),
        ("streams/keyed.json", r#"{"primary_key": ["other"]}"#, "1:17", "cannot change"),
        (
            "sources/in.json",
            r#"{"type": "folder", "path": "other", "stream": "s"}"#,
            "1:1",
            "`path`",
        ),
        (
            "sinks/out.json",
            r#"{"type": "folder", "path": "out", "from": "queries.none"}"#,
            "1:43",
            "no query",
        ),
        (
            "sinks/out.json",
            r#"{"type": "webhook", "from": "s", "url": "${URL}", "secret": "${UNSET:keep}"}"#,
            "1:62",
            "not set",
        ),
        ("q.json", "{}", "null:null", "queries/"),
    ];
    for (path, text, place, mention) in cases {
        let faults = site.faults("", &[("0/streams/first.json", "{}"), (path, text)]).await;
        assert_faults(&faults, &[(&format!("{path}:{place}"), mention)]);
    }
}

#[tokio::test]
async fn all_faults_are_told_but_not_those_that_follow_from_one() {
    let files = [
        (
            "a.sql",
            "CREATE VIEW a AS SELECT nope(x) AS x FROM s;\nCREATE VIEW b AS SELECT x FROM queries.a",
        ),
        ("c.sql", "CREATE VIEW c AS SELECT other(x) AS x FROM s"),
        ("sinks/out.json", r#"{"type": "folder", "path": "out", "from": "queries.b"}"#),
    ];
    let faults = Site::start().await.faults("", &files).await;
    assert_faults(&faults, &[("a.sql:1:25", "nope"), ("c.sql:1:25", "other")]);
}

#[tokio::test]
async fn a_cycle_or_a_second_definition_is_refused() {
    let site = Site::start().await;
    let cases: [(Files<'_>, _, _); 7] = [
        (
            &[("a.sql", "CREATE TABLE t"), ("streams/t.json", "{}")],
            "streams/t.json:1:1",
            "also defined in a.sql, line 1",
        ),
        (
            &[("a.sql", "CREATE VIEW a AS SELECT x FROM a")],
            "a.sql:1:1",
            "query `a` reads query `a`",
        ),
        (
            &[
                ("a.sql", "CREATE VIEW a AS SELECT x FROM b"),
                ("queries/b.json", r#"{"from": "queries.a"}"#),
            ],
            "queries/b.json:1:1",
            "query `b` reads query `a`, which reads query `b`",
        ),
        (&[("a.sql", "CREATE TABLE a LIKE b;\nCREATE TABLE b LIKE a")], "a.sql:2:1", "cycle"),
        (
            &[(
                "a.sql",
                "CREATE TABLE t (x INT);\nCREATE VIEW v AS SELECT x FROM t;\nINSERT INTO t SELECT x FROM v",
            )],
            "a.sql:2:1",
            "cycle",
        ),
        (
            &[
                ("queries/q.json", r#"{"from": "s"}"#),
                ("sinks/k.json", r#"{"type": "stream", "from": "queries.q", "stream": "s"}"#),
            ],
            "sinks/k.json:1:28",
            "cycle",
        ),
        (
            &[
                (
                    "a.sql",
                    "CREATE TABLE t WITH ('connector' = 'filesystem', 'path' = 'a', 'format' = 'json')",
                ),
                ("sources/t.json", r#"{"type": "folder", "path": "b", "stream": "t"}"#),
            ],
            "a.sql:1:1",
            "source `t` is also defined",
        ),
    ];
    for (files, place, mention) in cases {
        assert_faults(&site.faults("", files).await, &[(place, mention)]);
    }
}

#[tokio::test]
async fn a_limit_is_met_before_the_first_change() {
    let site = Site::with_flags(&["--max-queries", "1"]).await;
    let files = [("queries/a.sql", "SELECT x FROM s"), ("queries/b.sql", "SELECT y FROM s")];
    site.send("", &files).await.refused(422, "limit_exceeded", "--max-queries");
    assert_eq!(site.dump().await["files"], json!({}));
}

#[tokio::test]
async fn a_failure_midway_says_what_was_applied() {
    let site = Site::start().await;
    site.put("/v1/queries/q", json!({"from": "clicks"})).await.expect(201);
    site.steer("q", "pause").await;
    site.click(&[("/a", 1)]).await;
    let files = [
        ("streams/new.json", "{}"),
        (
            "sinks/out.json",
            r#"{"type": "folder", "path": "out", "from": "queries.q", "start": "latest"}"#,
        ),
        ("sources/in.json", r#"{"type": "folder", "path": "in", "stream": "new"}"#),
    ];
    let account =
        "\nApplied: create stream `new`.\nNot applied: create sink `out`, create source `in`.";
    let problem = site.send("", &files).await.refused(409, "query_behind", account);
    assert!(
        super::text(&problem["detail"])
            .starts_with("sinks/out.json, line 1, column 1: cannot create")
    );
    site.steer("q", "resume").await;
    assert_eq!(site.apply("", &files).await, ["create sink out", "create source in"]);
}
