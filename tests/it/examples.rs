//! The jobs in `examples/` and the examples in `docs/watermarks.md` give what they say they give.

mod device_fleet;

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Ask, TestApp};

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Makes the same requests as `examples/run.sh`.
async fn run_job(app: &TestApp, folder: &Path) -> Vec<Value> {
    for file in fs::read_dir(folder.join("streams")).into_iter().flatten() {
        let file = file.unwrap().path();
        let path = format!("/v1/streams/{}", file.file_stem().unwrap().display());
        app.put(&path, serde_json::from_slice(&fs::read(&file).unwrap()).unwrap())
            .await
            .expect(201);
    }
    let mut files: Vec<_> =
        fs::read_dir(folder.join("events")).unwrap().map(|file| file.unwrap().path()).collect();
    files.sort();
    for file in files {
        let path = format!("/v1/streams/{}/events", file.file_stem().unwrap().display());
        app.post_raw(&path, fs::read(&file).unwrap()).await.expect(200);
    }
    let name = folder.file_name().unwrap().to_str().unwrap();
    let spec = serde_json::from_slice(&fs::read(folder.join("query.json")).unwrap()).unwrap();
    app.put(&format!("/v1/queries/{name}"), spec).await.expect(201);
    let results = app.results(name).await;
    let shown = |result: &Value| json!({"window": result["window"], "row": result["row"]});
    results.as_array().unwrap().iter().map(shown).collect()
}

#[tokio::test]
async fn each_job_gives_its_expected_rows() {
    let app = TestApp::with_flags(&[]).await;
    app.set_clock("2025-01-01T00:00:00Z").await;
    for job in [
        "trending-hashtags",
        "unpaid-orders",
        "silent-devices",
        "monthly-billing",
        "card-fraud",
        "changing-prices",
        "checkout-funnel",
        "counter-deltas",
    ] {
        let folder = repository().join("examples").join(job);
        let expected = fs::read_to_string(folder.join("expected.ndjson")).unwrap();
        let expected: Vec<Value> =
            expected.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_eq!(run_job(&app, &folder).await, expected, "{job}");
    }
    app.set_clock("2025-01-01T00:06:00Z").await;
    assert_eq!(app.results("silent-devices").await.as_array().unwrap().len(), 4);
    app.stop().await;
}

/// Splits a shell script into lines of words. It knows single quotes and nothing else.
fn shell_lines(script: &str) -> Vec<Vec<String>> {
    let (mut lines, mut is_quoted) = (vec![vec![String::new()]], false);
    for character in script.trim().chars() {
        let line = lines.last_mut().unwrap();
        match character {
            '\'' => is_quoted = !is_quoted,
            ' ' if !is_quoted => line.push(String::new()),
            '\n' if !is_quoted => lines.push(vec![String::new()]),
            _ => line.last_mut().unwrap().push(character),
        }
    }
    lines
}

/// What the page's shell function of that name prints.
async fn call(app: &TestApp, words: &[&str]) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let time_of_day = |time: &Value| time.as_str().map_or("null", |time| &time[11..19]).to_owned();
    match *words {
        ["send", method, path, body] => {
            let request = app.request(method, &format!("/v1/{path}")).body(body.to_owned());
            let answer = request.header("content-type", "application/json").answer().await;
            answer.expect(answer.status).get("code").map(text).into_iter().collect()
        }
        ["rows", query] => (app.results(query).await.as_array().unwrap().iter())
            .map(|it| {
                let start = time_of_day(&it["window"]["start"]);
                format!("{} {start} n={}", text(&it["kind"]), it["row"]["n"])
            })
            .collect(),
        ["rejects", query] => {
            let page = app.read(&format!("/v1/queries/{query}/rejects")).await;
            let line = |it: &Value| format!("{} offset={}", text(&it["reason"]), it["offset"]);
            page["rejects"].as_array().unwrap().iter().map(line).collect()
        }
        ["watermark", query] => {
            vec![time_of_day(&app.read(&format!("/v1/queries/{query}")).await["watermark"])]
        }
        _ => panic!("the page defines no {words:?}"),
    }
}

#[tokio::test]
async fn the_watermark_examples_print_what_the_page_shows() {
    let app = TestApp::with_flags(&[]).await;
    let page = fs::read_to_string(repository().join("docs/watermarks.md")).unwrap();
    let scripts: Vec<&str> = page.split("```").filter_map(|it| it.strip_prefix("sh\n")).collect();
    assert!(!scripts.is_empty());
    for script in scripts {
        let (mut printed, mut shown) = (Vec::new(), Vec::new());
        for line in shell_lines(script) {
            match line.iter().map(String::as_str).collect::<Vec<_>>().as_slice() {
                ["#>", output @ ..] => shown.push(output.join(" ")),
                ["times_over", times, words @ ..] => {
                    for _ in 0..times.parse().unwrap() {
                        printed.extend(call(&app, words).await);
                    }
                }
                words => printed.extend(call(&app, words).await),
            }
        }
        assert_eq!(printed, shown, "{script}");
    }
    app.stop().await;
}
