//! Clients that stop reading. Here the server's own timeout is what a test awaits.

use http_body_util::BodyExt;
use hyper::Request;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::{TcpSocket, TcpStream};
use tokio::time::timeout;

use crate::connections::{connect, with_tls};
use crate::support::{Client, Feed, PATIENCE, TestApp, each};

const FEED: &str = "/v1/queries/q/results/stream";

/// Gives `q` a result for each of `sizes`, with that much text.
async fn publish(app: &Client, sizes: impl IntoIterator<Item = usize>) {
    app.put("/v1/queries/q", json!({"from": "s"})).await.expect(201);
    let events = sizes.into_iter().map(|size| json!({"pad": "x".repeat(size)})).collect();
    app.post("/v1/streams/s/events", events).await.expect(200);
    app.steer("q", "drain").await;
}

/// With a receive buffer that takes little.
async fn ask(app: &TestApp, path: &str) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(32 << 10).unwrap();
    let mut socket = socket.connect(app.address).await.unwrap();
    let request = format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n");
    socket.write_all(request.as_bytes()).await.unwrap();
    socket
}

async fn await_reset(socket: &TcpStream) {
    timeout(PATIENCE, socket.ready(Interest::ERROR)).await.expect("still open").unwrap();
}

/// The `data` of each event up to the feed's end.
async fn rest_of(mut feed: Feed) -> Value {
    let mut results = Vec::new();
    while let Some(mut event) = feed.next().await.filter(|event| event["event"].is_null()) {
        results.push(event["data"].take());
    }
    results.into()
}

#[tokio::test]
async fn a_stalled_subscriber_is_closed_and_resumes_by_its_id() {
    let app = TestApp::with_flags(&["--client-timeout", "1s", "--max-feeds", "1"]).await;
    publish(&app, [1000; 6000]).await;
    let (mut socket, mut seen) = (ask(&app, FEED).await, [0; 10_000]);
    socket.read_exact(&mut seen).await.unwrap();
    await_reset(&socket).await;

    let seen = String::from_utf8_lossy(&seen);
    let (whole_events, _) = seen.rsplit_once("\n\n").unwrap();
    let id = whole_events.lines().rev().find_map(|line| line.strip_prefix("id: ")).unwrap();
    let again = Client::new(app.address).request("GET", FEED).header("last-event-id", id);
    let expected: Value = (id.parse::<u64>().unwrap() + 1..=6000).collect();
    assert_eq!(each(&rest_of(Feed::open(again).await).await, "/seq"), expected);
}

#[tokio::test]
async fn so_is_any_large_answer_that_is_not_read() {
    let app = TestApp::with_flags(&["--client-timeout", "1s"]).await;
    publish(&app, [900_000; 6]).await;
    let mut sockets = Vec::new();
    for path in ["/v1/queries/q/results", "/v1/streams/s/records", "/v1/feed?queries=q", FEED] {
        sockets.push(ask(&app, path).await);
    }
    for socket in &sockets {
        await_reset(socket).await;
    }
}

#[tokio::test]
async fn rows_larger_than_a_chunk_arrive_whole_while_others_stall() {
    let app = TestApp::start().await;
    let sizes = [10, 1_000_000, 81_920, 10, 1_000_000, 1_000_000, 1_000_000, 49_152];
    publish(&app, sizes).await;
    // Together they ask for more than memory keeps of such answers.
    let mut stalled = Vec::new();
    for _ in 0..12 {
        let mut socket = ask(&app, "/v1/queries/q/results").await;
        assert_eq!(socket.read_u8().await.unwrap(), b'H');
        stalled.push(socket);
    }
    let expected = json!(sizes.map(|size| "x".repeat(size)));
    assert!(each(&rest_of(app.subscribe(FEED).await).await, "/row/pad") == expected);
    assert!(each(&app.results("q").await, "/row/pad") == expected);
}

#[tokio::test]
async fn http2_resets_only_the_request_that_is_not_read() {
    let app = with_tls("1s").await;
    let socket = TokioIo::new(connect(&app, "h2").await);
    let mut builder = http2::Builder::new(TokioExecutor::new());
    let (mut sender, connection) =
        builder.initial_stream_window_size(0).handshake(socket).await.unwrap();
    tokio::spawn(connection);
    let mut send = |method: &str, path: &str, body: &str| {
        let request = Request::builder().method(method).uri(format!("https://localhost{path}"));
        sender.send_request(request.body(body.to_owned()).unwrap())
    };
    assert_eq!(send("PUT", "/v1/queries/q", r#"{"from":"s"}"#).await.unwrap().status(), 201);
    let feed = send("GET", FEED, "").await.unwrap();
    assert!(timeout(PATIENCE, feed.collect()).await.expect("still open").is_err());
    assert_eq!(send("GET", "/healthz", "").await.unwrap().status(), 200);
}
