//! The README says what is true.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::TestApp;

const README: &str = include_str!("../../README.md");

/// The first fenced block of that language that starts so.
fn block(language: &str, start: &str) -> &'static str {
    let blocks = README.split("```").skip(1).step_by(2);
    let mut texts = blocks.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'));
    texts.find(|text| text.starts_with(start)).unwrap()
}

/// Whether `whole` is `part`, but for further fields in its objects.
fn holds(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (Value::Object(_), Value::Object(part)) => {
            part.iter().all(|(name, value)| holds(&whole[name], value))
        }
        (Value::Array(whole), Value::Array(part)) => {
            whole.len() == part.len() && whole.iter().zip(part).all(|(one, its)| holds(one, its))
        }
        _ => whole == part,
    }
}

#[tokio::test]
async fn its_three_calls_give_the_window_that_it_shows() {
    let app = TestApp::with_flags(&[]).await;
    app.set_clock("2026-01-01T00:00:00Z").await;
    let calls = block("sh", "curl").replace("localhost:7070", &app.address.to_string());
    let run = move || Command::new("sh").args(["-ec", &calls]).env("no_proxy", "*").output();
    let output = tokio::task::spawn_blocking(run).await.unwrap().unwrap();
    assert!(output.status.success(), "this test needs curl: {output:?}");
    let answers = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    let answers: Vec<Value> = answers.map(Result::unwrap).collect();
    let shown = serde_json::from_str(block("json", "")).unwrap();
    assert!(answers.len() == 3 && holds(&answers[2], &shown), "{answers:#?}");
}

#[test]
fn it_links_to_every_page_of_the_docs_and_to_nothing_missing() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let targets = README.split("](").skip(1).filter_map(|rest| rest.split([')', '#']).next());
    let files: Vec<_> = targets.filter(|it| !it.contains("://")).map(|it| root.join(it)).collect();
    for file in &files {
        assert!(file.exists(), "{}", file.display());
    }
    for page in root.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        let is_page = page.extension().is_some_and(|extension| extension == "md");
        assert!(!is_page || files.contains(&page), "add {} to the README", page.display());
    }
}
