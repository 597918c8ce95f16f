//! The tutorial and the recipes print what they show.

use std::process::Command;

use crate::support::TestApp;

/// As on a terminal, errors appear among the output and rows come as a table.
const TERMINAL: &str = r#"
    exec 2>&1
    tidegate() {
        case $1 in tail | sql) set -- "$@" --format table ;; esac
        "$BINARY" "$@"
    }
"#;

/// Runs each `sh` block of the page. The `text` block after it is what it must print.
async fn follow(page: &str) {
    let app = TestApp::with_flags(&[]).await;
    app.set_clock("2026-01-01T00:00:00Z").await;
    let folder = tempfile::tempdir().unwrap();
    let page = std::fs::read_to_string(format!("docs/{page}.md")).unwrap();
    let blocks = Vec::from_iter(page.split("```").skip(1).step_by(2));
    assert!(blocks.iter().any(|block| block.starts_with("sh\n")));
    for (index, block) in blocks.iter().enumerate() {
        let Some(script) = block.strip_prefix("sh\n") else { continue };
        let shown = blocks[index + 1].strip_prefix("text\n").expect(script);
        let local = script.replace("localhost:7070", &app.address.to_string());
        let mut shell = Command::new("sh");
        shell.args(["-ec", &format!("{TERMINAL}{local}")]).env_clear().current_dir(&folder);
        shell.env("PATH", std::env::var_os("PATH").unwrap());
        shell.env("BINARY", env!("CARGO_BIN_EXE_tidegate"));
        shell.env("TIDEGATE_URL", format!("http://{}", app.address));
        let output = tokio::task::spawn_blocking(move || shell.output()).await.unwrap().unwrap();
        let printed = String::from_utf8(output.stdout).unwrap();
        assert!(output.status.success(), "this test needs curl and jq: {script}\n{printed}");
        assert_eq!(printed.trim_end(), shown.trim_end(), "{script}");
    }
    app.stop().await;
}

#[tokio::test]
async fn the_tutorial() {
    follow("tutorial").await;
}

#[tokio::test]
async fn the_folder_of_definitions() {
    follow("apply").await;
}

#[tokio::test]
async fn the_recipes() {
    for recipe in ["billing", "fleet", "analytics", "fraud"] {
        follow(&format!("recipe-{recipe}")).await;
    }
}
