//! The binary: starting, signals, variables and the log.

use std::path::Path;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Ask, Process, Socket, count_per_page, each, make_token, tidegate};

#[tokio::test]
async fn sigterm_closes_feeds_and_lets_a_write_finish() {
    let folder = tempfile::tempdir().unwrap();
    let mut server = Process::serve(folder.path(), &[]);
    server.put("/v1/queries/q", count_per_page()).await.expect(201);
    let mut feed = server.subscribe("/v1/queries/q/results/stream").await;
    let _idle = Socket::open(server.address, "").await;
    let mut write = Socket::hold_append(server.address, 8).await;

    server.signal(Signal::TERM);
    server.wait_for_log("stopping");
    write.write(r#"{"ts":0}"#).await;
    assert!(write.read_to_close().await.starts_with("HTTP/1.1 200"));
    assert_eq!(feed.next().await, None);
    let (status, log) = server.finish();
    assert!(status.success() && !log.contains("cutting off"), "{status}: {log}");

    let server = Process::serve(folder.path(), &[]);
    assert_eq!(server.read("/v1/queries/q").await["counts"]["counted"], 1);
}

#[tokio::test]
async fn what_was_acknowledged_survives_a_kill() {
    let folder = tempfile::tempdir().unwrap();
    let server = Process::serve(folder.path(), &[]);
    server.post("/v1/clock", json!({"now": "1970-01-01T01:00:00Z"})).await.expect(200);
    server.put("/v1/queries/q", count_per_page()).await.expect(201);
    server.click(&[("a", 1), ("b", 10)]).await;
    let seen = server.results("q").await;
    let append = |server: &Process| {
        let request = server.request("POST", "/v1/streams/clicks/events");
        request.header("idempotency-key", "k").json(&json!({"page": "b", "ts": 11})).answer()
    };
    let first = append(&server).await.expect(200);
    drop(server);

    let server = Process::serve(folder.path(), &[]);
    assert_eq!(append(&server).await.expect(200), first);
    assert_eq!(server.results("q").await, seen);
    server.steer("q", "drain").await;
    assert_eq!(each(&server.results("q").await, "/row/n"), json!([1, 2]));
}

#[tokio::test]
async fn sighup_reloads_the_tokens_and_none_is_ever_logged() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("tokens");
    let old = make_token(&file, "ingest");
    let variables = [
        ("TIDEGATE_TOKENS_FILE", file.to_str().unwrap()),
        ("TIDEGATE_TOKEN", "admin-secret"),
        ("TIDEGATE_LOG_LEVEL", "trace"),
    ];
    let mut server = Process::serve(&folder.path().join("data"), &variables);
    std::fs::remove_file(&file).unwrap();
    let new = make_token(&file, "ingest");
    assert!(!std::fs::read_to_string(&file).unwrap().contains(&new));
    server.signal(Signal::HUP);
    server.wait_for_log("reloaded the tokens");
    std::fs::write(&file, &old).unwrap();
    server.signal(Signal::HUP);
    assert!(!server.wait_for_log("the tokens stay as they were").to_string().contains(&old));

    let tokens = [(old.as_str(), 401), (&new, 200), ("admin-secret", 200)];
    for (token, status) in tokens {
        let path = "/v1/streams/s/events";
        server.post_raw(&format!("{path}?access_token={token}"), "{}").await.expect(status);
        server.request("POST", path).bearer_auth(token).body("{}").answer().await.expect(status);
    }
    server.signal(Signal::INT);
    let (_, log) = server.finish();
    assert!(log.contains("/v1/streams/s/events"), "{log}");
    assert!(tokens.iter().all(|(token, _)| !log.contains(token)), "{log}");
}

#[test]
fn a_start_that_cannot_work_gives_one_line() {
    let folder = tempfile::tempdir().unwrap();
    let running = Process::serve(&folder.path().join("busy"), &[]);
    std::fs::write(folder.path().join("file"), "words").unwrap();
    let taken = running.address.to_string();
    let cases: [(&[&str], &str); 7] = [
        (&["--listen", &taken], "already in use"),
        (&["--data-dir", "busy"], "busy"),
        (&["--data-dir", "file/data"], "file/data"),
        (&["--listen", "0.0.0.0:0"], "TIDEGATE_TOKEN"),
        (&["--tokens-file", "missing"], "missing"),
        (&["--tokens-file", "file"], "line 1"),
        (&["--tls-cert", "file", "--tls-key", "file"], "--tls-cert"),
    ];
    for (flags, mention) in cases {
        let mut command = tidegate();
        command.current_dir(folder.path()).env("TIDEGATE_LISTEN", "127.0.0.1:0");
        let output = command.arg("serve").args(flags).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), message.lines().count()), (Some(1), 1), "{message}");
        assert!(message.contains(mention), "{message}");
    }
    assert!(!folder.path().join("tidegate-data").exists());
}

#[test]
fn every_flag_has_its_variable_and_is_in_the_manual() {
    let help =
        String::from_utf8(tidegate().args(["serve", "--help"]).output().unwrap().stdout).unwrap();
    let manual = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/operations.md");
    let manual = std::fs::read_to_string(manual).unwrap();
    let flags = help.lines().filter_map(|line| line.split_whitespace().next()?.strip_prefix("--"));
    let flags: Vec<_> = flags.collect();
    assert!(flags.contains(&"listen"), "{help}");
    for flag in flags {
        let variable = format!("TIDEGATE_{}=", flag.to_uppercase().replace('-', "_"));
        assert!(help.contains(&variable), "--{flag} has no {variable}");
        assert!(manual.contains(&format!("`--{flag}`")), "--{flag} is not in docs/operations.md");
    }
}
