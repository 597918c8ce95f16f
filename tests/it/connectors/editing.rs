//! What a form needs: the types that a server has, secrets that stay, and whole rejects.

use serde_json::json;

use super::Rig;
use super::receiver::{Receiver, SECRET};
use crate::support::{TestApp, each, with};

#[tokio::test]
async fn the_status_says_why_a_type_cannot_be_used() {
    let bare = TestApp::start().await.read("/v1/status").await;
    let equipped = Rig::start().await.read("/v1/status").await;
    for (kind, flag) in [("folder", "--connector-root"), ("webhook", "--webhook-allow")] {
        assert!(bare["unavailable_connectors"][kind].as_str().unwrap().contains(flag));
        assert!(equipped["unavailable_connectors"][kind].is_null());
    }
    assert_eq!(equipped["unavailable_connectors"]["kafka"].is_null(), cfg!(feature = "kafka"));
}

#[tokio::test]
async fn a_change_keeps_the_secrets_that_it_names() {
    let (rig, receiver) = (Rig::start().await, Receiver::start().await);
    let plain = json!({"type": "webhook", "from": "clicks"});
    let keeping = |names| format!("/v1/sinks/hook?keep={names}");
    rig.put(&keeping("url"), plain.clone()).await.expect(404);
    let secrets = json!({"url": receiver.url("/hook"), "secret": SECRET, "authorization": "a"});
    rig.put("/v1/sinks/hook", with(plain.clone(), secrets)).await.expect(201);

    for (names, changes, path) in [
        ("url,secret,from", json!({}), "from"),
        ("url,secret,security.key", json!({}), "security.key"),
        ("url,secret", json!({"secret": SECRET}), "secret"),
        ("secret,authorization", json!({"url": "http://127.0.0.1:1/hook"}), "authorization"),
    ] {
        let problem = rig.put(&keeping(names), with(plain.clone(), changes)).await.expect(422);
        assert_eq!(each(&problem["errors"], "/path"), json!([path]));
    }
    let moved = with(plain.clone(), json!({"url": receiver.url("/moved")}));
    let sink = rig.put(&keeping("secret,authorization"), moved).await.expect(200);
    assert_eq!(sink["secrets"], json!(["url", "secret", "authorization"]));

    let client = tidegate::client::Client::new(&format!("http://{}", rig.app.address)).unwrap();
    let (plain, keep) =
        (serde_json::from_value(plain).unwrap(), ["url", "secret"].map(String::from));
    assert_eq!(client.put_sink_keeping("hook", &plain, &keep).await.unwrap().secrets, keep);
}

#[tokio::test]
async fn the_newest_rejects_are_whole_and_a_cut_is_marked() {
    let rig = Rig::start().await;
    let line = |bytes: usize| format!("{{\"text\": {}}}", "é".repeat(bytes / 2));
    let lines = [vec![line(50_000); 30], vec![line(100_000), "{}\n".to_owned()]].concat();
    std::fs::create_dir_all(rig.path("in")).unwrap();
    std::fs::write(rig.path("in/a.ndjson"), lines.join("\n")).unwrap();
    rig.add_source(json!({})).await;
    super::until_it(&rig, "/v1/sources/drop", |source| source["rejected"] == 31).await;

    let page = rig.restart().await.read("/v1/sources/drop/rejects").await;
    let record = |index: usize| page["rejects"][index]["record"].as_str().unwrap();
    assert_eq!(record(29), line(50_000));
    assert!(record(30).ends_with("é…") && record(30).len() <= 64 << 10);
    assert!(record(0).ends_with("é…") && record(0).len() <= 1 << 10);
}
