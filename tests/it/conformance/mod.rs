//! Runs the cases in `tests/conformance/`, whose README gives their format.

mod compare;

use std::collections::BTreeMap;
use std::path::PathBuf;

use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};

use self::compare::{Mismatch, check_shape, expect_items, matches, upserted};
use crate::support::{Ask, TestApp, with};

/// Cases wait mostly for the disk, so more of them than there are cores run at once.
const AT_ONCE: usize = 8;

#[tokio::test(flavor = "multi_thread")]
async fn straight_through() {
    run_all(false, &[]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn with_a_restart_at_every_step() {
    run_all(true, &[]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn with_so_little_memory_that_state_pages_out_all_the_time() {
    run_all(false, &["--memory", "0B"]).await;
}

#[derive(Deserialize)]
struct Case {
    #[serde(default)]
    compare: Compare,
    #[serde(default)]
    streams: BTreeMap<String, Value>,
    query: Value,
    steps: Vec<Step>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Compare {
    #[default]
    Feed,
    FeedWithoutRetracts,
    Upserts,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Step {
    at: Option<String>,
    stream: String,
    partition: Option<String>,
    events: Option<Value>,
    csv: Option<String>,
    records: Option<Value>,
    heartbeat: Option<Value>,
    drain: bool,
    results: Option<Vec<Value>>,
    rejects: Option<Vec<Value>>,
    /// A null is an expectation too.
    #[serde(deserialize_with = "present")]
    watermark: Option<Value>,
}

fn present<'de, D: serde::Deserializer<'de>>(value: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(value).map(Some)
}

async fn run_all(restarts: bool, flags: &'static [&str]) {
    let prefix = std::env::var("CASES").unwrap_or_default();
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/conformance");
    let name = |path: &PathBuf| path.file_name().unwrap().to_str().unwrap().to_owned();
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let paths: Vec<_> = paths
        .filter(|path| name(path).ends_with(".json") && name(path).starts_with(&prefix))
        .collect();
    assert!(!paths.is_empty(), "no case starts with {prefix:?}");

    let outcomes = stream::iter(&paths).map(|path| async move {
        let case = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        let outcome = tokio::spawn(run_case(case, restarts, flags)).await;
        let outcome = outcome.unwrap_or_else(|panic| Err(panic.to_string()));
        outcome.err().map(|mismatch| format!("{}: {mismatch:.900}", name(path)))
    });
    let outcomes: Vec<_> = outcomes.buffer_unordered(AT_ONCE).collect().await;
    let mut failures: Vec<_> = outcomes.into_iter().flatten().collect();
    failures.sort();
    assert!(
        failures.is_empty(),
        "{} of {} failed:\n{}",
        failures.len(),
        paths.len(),
        failures.join("\n")
    );
}

async fn run_case(case: Case, restarts: bool, flags: &[&str]) -> Result<(), Mismatch> {
    let mut app = TestApp::with_flags(flags).await;
    app.set_clock(case.steps[0].at.as_ref().unwrap()).await;
    for (name, settings) in &case.streams {
        app.put(&format!("/v1/streams/{name}"), settings.clone()).await.expect(201);
    }
    app.put("/v1/queries/q", case.query.clone()).await.expect(201);
    let mut seen = Seen::default();
    for (number, step) in (1..).zip(&case.steps) {
        let in_step = |mismatch| format!("step {number}: {mismatch}");
        perform(&app, step).await;
        // By turns before the step's output is read, and after.
        if restarts && number % 2 == 1 {
            app = app.restart().await;
        }
        seen.verify(&app, step, case.compare).await.map_err(in_step)?;
        if restarts && number % 2 == 0 {
            app = app.restart().await;
            seen.check_unchanged(&app).await.map_err(in_step)?;
        }
    }
    check_twin(&app, &case).await?;
    app.stop().await;
    Ok(())
}

async fn perform(app: &TestApp, step: &Step) {
    if let Some(now) = &step.at {
        app.set_clock(now).await;
    }
    let posts =
        [("events", &step.events), ("records", &step.records), ("heartbeats", &step.heartbeat)];
    for (route, body) in posts {
        let Some(body) = body else { continue };
        let request = app.request("POST", &format!("/v1/streams/{}/{route}", step.stream));
        let partition = step.partition.as_ref().filter(|_| route == "events");
        request.query(&[("partition", partition)]).json(body).answer().await.expect(200);
    }
    if let Some(table) = &step.csv {
        let request = app.request("POST", &format!("/v1/streams/{}/events", step.stream));
        request.header("content-type", "text/csv").body(table.clone()).answer().await.expect(200);
    }
    if step.drain {
        app.steer("q", "drain").await;
    }
}

/// What a polling consumer has read so far.
#[derive(Default)]
struct Seen {
    results: Vec<Value>,
    rejects: Vec<Value>,
}

impl Seen {
    async fn verify(
        &mut self,
        app: &TestApp,
        step: &Step,
        compare: Compare,
    ) -> Result<(), Mismatch> {
        if let Some(expected) = &step.results {
            let mut fresh = read_feed(app, "q", "results", self.results.len()).await?;
            check_shape(&fresh)?;
            self.results.extend(fresh.clone());
            let table = upserted(&self.results)?;
            match compare {
                Compare::Feed => {}
                Compare::FeedWithoutRetracts => fresh.retain(|result| result["kind"] != "retract"),
                Compare::Upserts => fresh = table,
            }
            expect_items("results", expected, fresh)?;
        }
        if let Some(expected) = &step.rejects {
            let fresh = read_feed(app, "q", "rejects", self.rejects.len()).await?;
            let add_id =
                |reject: &Value| with(reject.clone(), json!({"id": reject["event"]["id"]}));
            expect_items("rejects", expected, fresh.iter().map(add_id).collect())?;
            self.rejects.extend(fresh);
        }
        if let Some(expected) = &step.watermark {
            let actual = app.read("/v1/queries/q").await["watermark"].take();
            if !matches(expected, &actual) {
                return Err(format!("the watermark is {actual}, not {expected}"));
            }
        }
        Ok(())
    }

    async fn check_unchanged(&self, app: &TestApp) -> Result<(), Mismatch> {
        for (feed, seen) in [("results", &self.results), ("rejects", &self.rejects)] {
            if !read_feed(app, "q", feed, 0).await?.starts_with(seen) {
                return Err(format!("{feed} that were read before the restart changed"));
            }
        }
        Ok(())
    }
}

async fn read_feed(
    app: &TestApp,
    query: &str,
    feed: &str,
    after: usize,
) -> Result<Vec<Value>, Mismatch> {
    let mut items = Vec::new();
    loop {
        let last = after + items.len();
        let mut page = app.read(&format!("/v1/queries/{query}/{feed}?after={last}")).await;
        let fresh: Vec<Value> = serde_json::from_value(page[feed].take()).unwrap();
        if page["caught_up"] != true {
            return Err(format!(
                "not caught up: {}",
                app.read(&format!("/v1/queries/{query}")).await["error"]
            ));
        }
        let is_gapless = (last + 1..).zip(&fresh).all(|(seq, item)| item["seq"] == seq);
        if !is_gapless || page["next"] != last + fresh.len() {
            return Err(format!("the {feed} after {last} do not count on without a gap"));
        }
        if fresh.is_empty() {
            return Ok(items);
        }
        items.extend(fresh);
    }
}

/// Results depend on the spec and the log alone, so a query registered only now must give the same.
async fn check_twin(app: &TestApp, case: &Case) -> Result<(), Mismatch> {
    app.put("/v1/queries/twin", case.query.clone()).await.expect(201);
    if case.steps.last().is_some_and(|step| step.drain) {
        app.steer("twin", "drain").await;
    }
    for feed in ["results", "rejects"] {
        if read_feed(app, "q", feed, 0).await? != read_feed(app, "twin", feed, 0).await? {
            return Err(format!("a query registered afterwards gave other {feed}"));
        }
    }
    Ok(())
}
