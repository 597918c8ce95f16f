//! `tidegate backup`, `restore` and `verify`, as an operator runs them.

use std::path::Path;

use serde_json::json;

use crate::support::{Process, count_per_page, each, tidegate};

/// What it printed: stdout if it succeeded, else stderr.
fn run(command: &str, data: &Path, backup: Option<&Path>) -> Result<String, String> {
    let output = tidegate().args([command, "--data-dir"]).arg(data).args(backup).output().unwrap();
    let [out, error] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    if output.status.success() { Ok(out) } else { Err(error) }
}

#[tokio::test]
async fn a_running_server_is_backed_up_verified_and_restored() {
    let root = tempfile::tempdir().unwrap();
    let [live, backup, new] = ["live", "backup", "new"].map(|name| root.path().join(name));
    let server = Process::serve(&live, &[]);
    server.post("/v1/clock", json!({"now": "1970-01-01T01:00:00Z"})).await.expect(200);
    server.put("/v1/queries/q", count_per_page()).await.expect(201);
    server.click(&[("a", 1), ("b", 10), ("b", 11)]).await;
    let seen = server.results("q").await;
    run("backup", &live, Some(&backup)).unwrap();
    server.click(&[("b", 12)]).await;

    assert!(run("verify", &live, None).unwrap_err().contains("in use"));
    assert!(run("verify", &backup, None).unwrap().contains("q: a replay from the start gives 1 "));
    assert!(run("restore", &live, Some(&backup)).unwrap_err().contains("not empty"));
    run("restore", &new, Some(&backup)).unwrap();
    let restored = Process::serve(&new, &[]);
    assert_eq!(restored.results("q").await, seen);
    restored.steer("q", "drain").await;
    assert_eq!(each(&restored.results("q").await, "/row/n"), json!([1, 2]));

    let file = backup.join("logs/stream-1/00000000000000000000.log");
    let mut bytes = std::fs::read(&file).unwrap();
    bytes[190] ^= 1;
    std::fs::write(&file, bytes).unwrap();
    let named = format!("{} is damaged at offset 116", file.display());
    assert!(run("verify", &backup, None).unwrap_err().contains(&named));
}
