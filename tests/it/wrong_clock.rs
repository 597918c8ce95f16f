//! A data folder that a wrong clock has taken into the future.

use rustix::process::Signal;
use serde_json::json;

use crate::backup::run;
use crate::support::{Client, Process, each};

#[tokio::test]
async fn a_clock_that_stands_still_is_shown_and_one_command_resets_it() {
    let root = tempfile::tempdir().unwrap();
    let data = root.path();
    assert!(run("reset-clock", &data.join("absent"), None).is_err());
    let server = Process::serve(data, &[]);
    server.put("/v1/queries/q", json!({"from": "s"})).await.expect(201);
    server.post("/v1/clock", json!({"now": "2098-01-01T00:00:00Z"})).await.expect(200);
    server.post("/v1/streams/s/events", json!({"id": 1})).await.expect(200);
    assert_eq!(each(&server.results("q").await, "/row/id"), json!([1]));
    assert!(run("reset-clock", data, None).unwrap_err().contains("in use"));
    server.signal(Signal::TERM);
    server.finish();

    let start = async || {
        let folder = data.to_str().unwrap();
        let flags = ["--listen", "127.0.0.1:0", "--data-dir", folder, "--min-free-disk", "0"];
        let server = tidegate::Server::start(tidegate::Config::from_flags(flags).unwrap()).await;
        let server = server.unwrap();
        (Client::new(server.address()), server)
    };
    let (client, server) = start().await;
    let status = client.read("/v1/status").await;
    assert_eq!(status["clock"]["now"], "2098-01-01T00:00:00.000Z");
    assert_eq!(status["clock"]["problem"]["state"], "standing_still");
    assert!(status["disk"]["stored_bytes"].as_u64() > Some(0));
    server.stop().await;

    assert!(run("reset-clock", data, None).unwrap().contains("q: starts over"));
    assert!(run("reset-clock", data, None).unwrap().contains("not ahead"));
    let (client, server) = start().await;
    assert_eq!(client.read("/v1/clock").await.get("problem"), None);
    client.read("/v1/queries/q").await;
    assert_eq!(each(&client.results("q").await, "/row/id"), json!([1, null, 1]));
    server.stop().await;
    run("verify", data, None).unwrap();
}
