//! The webhook sink.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::receiver::{Call, Receiver, SECRET};
use super::{Rig, folder_sink, until};
use crate::connections::{CERTIFICATE, KEY};
use crate::support::{Process, TestApp, count_per_page, each, with};

const HOOK: &str = "/v1/sinks/hook";

fn settings(receiver: &Receiver) -> Value {
    json!({"type": "webhook", "from": "clicks", "url": receiver.url("/hook"), "secret": SECRET})
}

/// With one event on its way.
async fn hooked(changes: Value) -> (Rig, Receiver) {
    let (rig, receiver) = (Rig::start().await, Receiver::start().await);
    rig.put(HOOK, with(settings(&receiver), changes)).await.expect(201);
    rig.click(&[("a", 1)]).await;
    (rig, receiver)
}

fn error(status: &Value) -> &str {
    status["error"].as_str().unwrap()
}

#[tokio::test]
async fn results_arrive_signed_and_in_order() {
    let (rig, mut receiver) = (Rig::start().await, Receiver::start().await);
    rig.put("/v1/queries/q", count_per_page()).await.expect(201);
    let changes = json!({"from": "queries.q", "max_batch_size": 2, "authorization": "Bearer abc"});
    rig.put(HOOK, with(settings(&receiver), changes)).await.expect(201);
    rig.click(&[("a", 1), ("b", 2), ("c", 3), ("d", 10)]).await;
    let first = receiver.next().await.answer(200, &[]);
    let second = receiver.next().await.answer(204, &[]);

    let results = rig.results("q").await;
    let body = |data| json!({"type": "results", "sink": "hook", "from": "queries.q", "data": data});
    assert_eq!(first.json(), body(json!([results[0], results[1]])));
    assert_eq!(second.json(), body(json!([results[2]])));
    assert_ne!(first.message().0, second.message().0);
    assert_eq!(first.headers["authorization"], "Bearer abc");
    let other_key = standardwebhooks::Webhook::from_bytes(vec![7; 32]).unwrap();
    assert!(other_key.verify(&first.body, &first.headers).is_err());
    until(&rig, HOOK, json!({"state": "running", "cursor": 3, "lag": 0})).await;
}

#[tokio::test]
async fn a_retry_repeats_the_message_and_nothing_overtakes_it() {
    let (rig, mut receiver) = hooked(json!({"format": "bare"})).await;
    let first = receiver.next().await;
    rig.click(&[("b", 2)]).await;
    let first = first.answer(500, &[]);
    let second = receiver.next().await.answer(404, &[]);
    let third = receiver.next().await;
    let status = rig.read(HOOK).await;
    assert_eq!(error(&status), "the receiver answered 404 Not Found");
    let expected = json!({"state": "retrying", "failures": 2, "cursor": 0, "lag": 2});
    assert_eq!(with(status.clone(), expected), status);
    let backoff = "1970-01-01T01:00:00.375Z"..="1970-01-01T01:00:00.500Z";
    assert!(backoff.contains(&status["next_retry"].as_str().unwrap()), "{status}");
    assert_eq!([second.message(), third.message()], [first.message(); 2]);

    third.answer(200, &[]);
    assert_eq!(
        receiver.next().await.answer(200, &[]).json()["data"],
        json!([{"page": "b", "ts": 2}])
    );
    until(&rig, HOOK, json!({"state": "running", "error": null, "failures": 0, "lag": 0})).await;
}

#[tokio::test]
async fn retry_after_is_honoured_until_someone_resumes() {
    let (rig, mut receiver) = hooked(json!({})).await;
    receiver.next().await.answer(429, &[("retry-after", "1800")]);
    until(&rig, HOOK, json!({"failures": 1, "next_retry": "1970-01-01T01:30:00.000Z"})).await;
    rig.post_raw("/v1/sinks/hook/resume", "").await.expect(200);

    let date = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(45 * 60));
    receiver.next().await.answer(503, &[("retry-after", &date)]);
    let status = until(&rig, HOOK, json!({"failures": 2})).await;
    assert!(status["next_retry"].as_str().unwrap().starts_with("1970-01-01T01:4"), "{status}");
    assert!(receiver.is_quiet());
}

#[tokio::test]
async fn a_stalled_receiver_delays_nothing_else() {
    let (rig, mut receiver) = hooked(json!({"timeout": "1h"})).await;
    let stalled = receiver.next().await;
    rig.put("/v1/sinks/out", folder_sink("clicks")).await.expect(201);
    rig.click(&[("b", 2)]).await;
    until(&rig, "/v1/sinks/out", json!({"cursor": 2})).await;

    let rig = rig.restart().await;
    let stalled_again = receiver.next().await;
    assert_eq!(stalled_again.message(), stalled.message());
    rig.put(HOOK, with(settings(&receiver), json!({"timeout": "50ms"}))).await.expect(200);
    let status = until(&rig, HOOK, json!({"state": "retrying", "cursor": 0})).await;
    assert_eq!(error(&status), "the receiver did not answer within 50ms");
}

#[tokio::test]
async fn gone_stops_the_sink_until_it_gets_another_url() {
    let (rig, mut receiver) = hooked(json!({})).await;
    let refused = receiver.next().await.answer(410, &[]);
    until(&rig, HOOK, json!({"state": "failed"})).await;
    let rig = rig.restart().await;
    assert!(error(&rig.read(HOOK).await).contains("410 Gone"));

    let moved = with(settings(&receiver), json!({"url": receiver.url("/new")}));
    assert_eq!(rig.put(HOOK, moved).await.expect(200)["state"], "running");
    let accepted = receiver.next().await;
    assert_eq!((accepted.path.as_str(), accepted.message()), ("/new", refused.message()));
}

fn offsets(call: &Call) -> Value {
    each(&call.json()["data"], "/offset")
}

#[tokio::test]
async fn a_batch_that_is_too_large_is_halved_and_a_kill_repeats_the_half() {
    let (folder, mut receiver) = (tempfile::tempdir().unwrap(), Receiver::start().await);
    let serve = || Process::serve(folder.path(), &[("TIDEGATE_WEBHOOK_ALLOW", "127.0.0.1")]);
    let server = serve();
    server.click(&[("a", 1); 9]).await;
    server.put(HOOK, settings(&receiver)).await.expect(201);
    let whole = receiver.next().await.answer(413, &[]);
    let half = receiver.next().await.answer(413, &[]);
    assert_eq!(offsets(&half), json!([0, 1, 2, 3]));
    let quarter = receiver.next().await.answer(200, &[]);
    assert_eq!(offsets(&quarter), json!([0, 1]));
    let ids = BTreeSet::from([&whole, &half, &quarter].map(|call| call.message().0));
    assert_eq!(ids.len(), 3);
    assert_eq!(offsets(&receiver.next().await.answer(413, &[])), json!([2, 3]));
    let unconfirmed = receiver.next().await;
    assert_eq!(offsets(&unconfirmed), json!([2]));

    drop(server);
    let server = serve();
    assert_eq!(receiver.next().await.answer(200, &[]).message(), unconfirmed.message());
    assert_eq!(offsets(&receiver.next().await.answer(200, &[])), json!([3, 4, 5, 6, 7, 8]));
    until(&server, HOOK, json!({"state": "running", "cursor": 9})).await;
}

#[tokio::test]
async fn the_half_waits_if_the_receiver_asks_for_that() {
    let (rig, mut receiver) = (Rig::start().await, Receiver::start().await);
    rig.click(&[("a", 1); 4]).await;
    rig.put(HOOK, settings(&receiver)).await.expect(201);
    receiver.next().await.answer(413, &[("retry-after", "1800")]);
    until(&rig, HOOK, json!({"failures": 1, "next_retry": "1970-01-01T01:30:00.000Z"})).await;
    rig.post_raw("/v1/sinks/hook/resume", "").await.expect(200);
    for expected in [json!([0, 1]), json!([2, 3])] {
        assert_eq!(offsets(&receiver.next().await.answer(200, &[])), expected);
    }
}

#[tokio::test]
async fn one_result_that_is_too_large_stops_the_sink_until_it_is_given_up() {
    let (rig, mut receiver) = (Rig::start().await, Receiver::start().await);
    rig.put("/v1/queries/q", count_per_page()).await.expect(201);
    rig.click(&[("a", 1), ("b", 2), ("c", 3), ("d", 10)]).await;
    rig.results("q").await;
    let changes = json!({"from": "queries.q", "max_batch_size": 1});
    rig.put(HOOK, with(settings(&receiver), changes)).await.expect(201);
    let resume = async |how: &str| rig.post_raw(&format!("{HOOK}/resume{how}"), "").await;
    resume("?skip=1").await.refused(422, "invalid_spec", "has failed");
    receiver.next().await.answer(200, &[]);
    let refused = receiver.next().await.answer(413, &[]);
    let status = until(&rig, HOOK, json!({"state": "failed", "cursor": 1, "lag": 2})).await;
    assert!(error(&status).starts_with("result 2 is too large on its own"), "{status}");
    resume("").await.expect(200);
    assert_eq!(receiver.next().await.answer(413, &[]).message(), refused.message());
    until(&rig, HOOK, json!({"state": "failed"})).await;

    resume("?skip=3").await.refused(422, "invalid_spec", "must be 2");
    resume("?skip=2&start=latest").await.refused(422, "invalid_spec", "together");
    resume("?skip=2").await.expect(200);
    assert_eq!(each(&receiver.next().await.answer(200, &[]).json()["data"], "/seq"), json!([3]));
    until(&rig, HOOK, json!({"state": "running", "cursor": 3})).await;
}

#[tokio::test]
async fn resuming_a_failed_sink_does_not_deliver_a_replaced_query() {
    let (rig, mut receiver) = (Rig::start().await, Receiver::start().await);
    rig.put("/v1/queries/q", count_per_page()).await.expect(201);
    rig.put(HOOK, with(settings(&receiver), json!({"from": "queries.q"}))).await.expect(201);
    rig.click(&[("a", 1), ("b", 10)]).await;
    receiver.next().await.answer(410, &[]);
    until(&rig, HOOK, json!({"state": "failed"})).await;
    let other = with(count_per_page(), json!({"select": {"m": "count(*)"}}));
    rig.put("/v1/queries/q?replace=true&reset=true", other).await.expect(200);

    let status = rig.post_raw("/v1/sinks/hook/resume", "").await.expect(200);
    assert_eq!(status["state"], "paused");
    assert!(error(&status).contains("`q` was replaced"), "{status}");
}

#[tokio::test]
async fn a_default_may_be_spelt_out_later() {
    let (rig, receiver) = hooked(json!({})).await;
    let defaults = json!({"format": "full", "start": "earliest"});
    rig.put(HOOK, with(settings(&receiver), defaults)).await.expect(200);
    rig.put(HOOK, with(settings(&receiver), json!({"format": "bare"}))).await.expect(409);
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let (rig, mut receiver) = hooked(json!({})).await;
    receiver.next().await.answer(307, &[("location", "/elsewhere")]);
    let next = receiver.next().await;
    assert_eq!(next.path, "/hook");
    assert!(error(&rig.read(HOOK).await).contains("no redirect is followed"));
}

#[tokio::test]
async fn only_a_listed_host_is_called() {
    let mut receiver = Receiver::start().await;
    let app = TestApp::with_flags(&["--webhook-allow", "localhost"]).await;
    app.put(HOOK, settings(&receiver)).await.refused(422, "invalid_spec", "--webhook-allow");
    let by_name = json!({"url": format!("http://localhost:{}/", receiver.port)});
    app.put(HOOK, with(settings(&receiver), by_name)).await.expect(201);
    app.click(&[("a", 1)]).await;
    assert_eq!(each(&receiver.next().await.json()["data"], "/offset"), json!([0]));
}

/// The receiver is another tidegate, which stores each message as an event.
#[tokio::test]
async fn https_needs_a_certificate_that_the_machine_trusts() {
    let receiver = TestApp::with_flags(&["--tls-cert", CERTIFICATE, "--tls-key", KEY]).await;
    let url = format!("https://localhost:{}/v1/streams/got/events", receiver.address.port());
    let folder = tempfile::tempdir().unwrap();
    let allow = ("TIDEGATE_WEBHOOK_ALLOW", "localhost");
    let server = Process::serve(folder.path(), &[allow]);
    let settings = json!({"type": "webhook", "from": "clicks", "url": url, "secret": SECRET});
    server.put(HOOK, settings).await.expect(201);
    server.click(&[("a", 1)]).await;
    let status = until(&server, HOOK, json!({"state": "retrying"})).await;
    assert!(error(&status).to_lowercase().contains("certificate"), "{status}");
    drop(server);

    let server = Process::serve(folder.path(), &[allow, ("SSL_CERT_FILE", CERTIFICATE)]);
    until(&server, HOOK, json!({"cursor": 1})).await;
}

#[tokio::test]
async fn a_kill_repeats_only_the_unconfirmed_message_and_no_secret_shows() {
    let (folder, mut receiver) = (tempfile::tempdir().unwrap(), Receiver::start().await);
    let variables = [("TIDEGATE_WEBHOOK_ALLOW", "127.0.0.0/8"), ("TIDEGATE_LOG_LEVEL", "debug")];
    let server = Process::serve(folder.path(), &variables);
    let secrets = json!({"url": receiver.url("/hush?key=hush"), "authorization": "Bearer hush"});
    let settings = with(settings(&receiver), secrets);
    let mut shown = server.put(HOOK, settings.clone()).await.text;
    for wrong in
        [json!({"secret": "hush"}), json!({"url": "hush"}), json!({"authorization": "hush\n"})]
    {
        let answer = server.put(HOOK, with(settings.clone(), wrong)).await;
        shown += &answer.expect(422).to_string();
    }
    server.click(&[("a", 1)]).await;
    receiver.next().await.answer(200, &[]);
    server.click(&[("b", 2)]).await;
    let unconfirmed = receiver.next().await;
    server.click(&[("c", 3)]).await;
    server.signal(Signal::KILL);
    shown += &server.finish().1;

    let server = Process::serve(folder.path(), &variables);
    assert_eq!(receiver.next().await.answer(500, &[]).message(), unconfirmed.message());
    let again = receiver.next().await;
    let status = server.read(HOOK).await;
    assert_eq!(status["secrets"], json!(["url", "secret", "authorization"]));
    assert_eq!(status["target"], receiver.url(""));
    again.answer(200, &[]);
    assert_eq!(each(&receiver.next().await.json()["data"], "/value/page"), json!(["c"]));
    server.signal(Signal::TERM);
    shown += &format!("{status}{}", server.finish().1);
    assert!(shown.contains("a connector is retrying"), "{shown}");
    assert!(!shown.contains("hush") && !shown.contains(&SECRET[6..]), "{shown}");
}
