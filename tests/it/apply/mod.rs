//! `/v1/apply` and `/v1/dump`.

mod changing;
mod dumping;
mod faults;
mod pruning;

use std::net::TcpListener;
use std::ops::Deref;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Answer, TestApp};

const SECRET: &str = "whsec_c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0c2VjcmV0";

type Files<'a> = &'a [(&'a str, &'a str)];

/// A server that may have connectors, and a receiver for its webhooks that never answers.
struct Site {
    app: TestApp,
    variables: Value,
    _kept: (TempDir, TcpListener),
}

impl Site {
    async fn start() -> Self {
        Self::with_flags(&[]).await
    }

    async fn with_flags(flags: &[&str]) -> Self {
        let (root, receiver) =
            (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let own =
            ["--connector-root", root.path().to_str().unwrap(), "--webhook-allow", "127.0.0.1"];
        let app = TestApp::with_flags(&[&own, flags].concat()).await;
        app.set_clock("1970-01-01T01:00:00Z").await;
        let url = format!("http://{}/private-path", receiver.local_addr().unwrap());
        Self { app, variables: json!({"URL": url, "SECRET": SECRET}), _kept: (root, receiver) }
    }

    async fn send(&self, parameters: &str, files: Files<'_>) -> Answer {
        let files = Value::from_iter(files.iter().copied());
        let body = json!({"files": files, "variables": self.variables});
        self.post(&format!("/v1/apply{parameters}"), body).await
    }

    /// Gives the changes, which must be those of its plan. Applying again must make none.
    async fn apply(&self, parameters: &str, files: Files<'_>) -> Vec<String> {
        let before = self.dump().await;
        let plan = self.send(&format!("?dry_run=true{parameters}"), files).await.expect(200);
        assert_eq!(self.dump().await, before);
        let parameters = format!("?dry_run=false{parameters}");
        let applied = self.send(&parameters, files).await.expect(200);
        assert_eq!(changes(&applied), changes(&plan));
        let again = self.send(&parameters, files).await.expect(200);
        assert_eq!((&again["changes"], &again["warnings"]), (&json!([]), &json!([])));
        changes(&applied)
    }

    /// Each as `file:line:column: message`. Nothing may change.
    async fn faults(&self, parameters: &str, files: Files<'_>) -> Vec<String> {
        let before = self.dump().await;
        let problem = self.send(parameters, files).await.refused(422, "invalid_spec", "");
        assert_eq!(self.dump().await, before);
        let line = |it: &Value| {
            format!(
                "{}:{}:{}: {}",
                text(&it["path"]),
                it["line"],
                it["column"],
                text(&it["message"])
            )
        };
        problem["errors"].as_array().unwrap().iter().map(line).collect()
    }

    async fn dump(&self) -> Value {
        self.read("/v1/dump").await
    }

    async fn sql(&self, script: &str) -> Value {
        self.post("/v1/sql", json!({"sql": script})).await.expect(200)["results"].take()
    }
}

impl Deref for Site {
    type Target = TestApp;

    fn deref(&self) -> &TestApp {
        &self.app
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn changes(answer: &Value) -> Vec<String> {
    let line = |it: &Value| ["action", "kind", "name"].map(|field| text(&it[field])).join(" ");
    answer["changes"].as_array().unwrap().iter().map(line).collect()
}

/// Each fault begins with its place, and holds its mention.
#[track_caller]
fn assert_faults(faults: &[String], expected: &[(&str, &str)]) {
    let fits = |(fault, (place, mention)): (&String, &(&str, &str))| {
        fault.starts_with(&format!("{place}: ")) && fault.contains(mention)
    };
    assert!(faults.len() == expected.len() && faults.iter().zip(expected).all(fits), "{faults:#?}");
}

/// Something of every kind, each before what it needs.
const SHOP: Files<'static> = &[
    ("a.sql", "CREATE VIEW top AS SELECT page, twice(n) AS score FROM per_page"),
    (
        "b/jobs.sql",
        "INSERT INTO pages SELECT page FROM clicks WHERE page <> '/b';
         INSERT INTO pages SELECT page FROM clicks WHERE page = '/b';
         CREATE TABLE pages (page STRING);
         CREATE TABLE latest AS SELECT page, count(*) AS n FROM clicks GROUP BY page;
         CREATE TABLE archive LIKE plain;
         CREATE TABLE plain (page STRING);
         CREATE TABLE files (page STRING) WITH ('connector' = 'filesystem', 'path' = 'out', 'format' = 'csv');
         INSERT INTO files SELECT page FROM clicks;",
    ),
    (
        "b/queries/per_page.json",
        r#"{"from": "clicks", "window": {"type": "tumbling", "size": "10s"}, "group_by": ["page"],
            "select": {"n": "count(*)"}}"#,
    ),
    ("sinks/hook.json", r#"{"type": "webhook", "from": "queries.top", "url": "${URL}", "secret": "${SECRET}"}"#),
    ("sources/drop.json", r#"{"type": "folder", "path": "in", "stream": "dropped"}"#),
    ("streams/clicks.json", r#"{"time": {"field": "ts", "format": "epoch_s"}, "watermark": {"delay": "0"}}"#),
    ("z.sql", "CREATE FUNCTION twice(x INT) RETURNS INT LANGUAGE JAVASCRIPT AS $$ return Number(`${2 * x}`) $$"),
];

/// `files`, with one text in them replaced.
fn edit(files: Files<'_>, old: &str, new: &str) -> Vec<(String, String)> {
    assert!(files.iter().any(|(_, text)| text.contains(old)), "{old}");
    files.iter().map(|(path, text)| ((*path).to_owned(), text.replace(old, new))).collect()
}

fn borrowed(files: &[(String, String)]) -> Vec<(&str, &str)> {
    files.iter().map(|(path, text)| (path.as_str(), text.as_str())).collect()
}
