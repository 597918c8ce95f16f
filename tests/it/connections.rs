//! TLS, HTTP/2, and clients that are too slow. Here the server's own timeout is what a test awaits.

use std::sync::Arc;

use http_body_util::BodyExt;
use hyper::Request;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::support::{PATIENCE, Socket, TestApp, crypto_provider};

/// A self-signed pair for `localhost` that guards nothing.
pub const CERTIFICATE: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/fixtures/localhost.crt");
pub const KEY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/fixtures/localhost.key");

pub async fn with_tls(client_timeout: &str) -> TestApp {
    let flags = ["--tls-cert", CERTIFICATE, "--tls-key", KEY, "--client-timeout", client_timeout];
    TestApp::with_flags(&flags).await
}

pub async fn connect(app: &TestApp, protocol: &str) -> TlsStream<TcpStream> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(CERTIFICATE).unwrap()).unwrap();
    let config = rustls::ClientConfig::builder_with_provider(crypto_provider().into());
    let mut config = config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![protocol.into()];
    let socket = TcpStream::connect(app.address).await.unwrap();
    let name = "localhost".try_into().unwrap();
    TlsConnector::from(Arc::new(config)).connect(name, socket).await.unwrap()
}

#[tokio::test]
async fn tls_carries_http1_and_refuses_plain_text() {
    let app = with_tls("30s").await;
    let request = "GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n";
    let mut socket = connect(&app, "http/1.1").await;
    socket.write_all(request.as_bytes()).await.unwrap();
    let mut answer = String::new();
    socket.read_to_string(&mut answer).await.unwrap();
    assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
    assert!(!Socket::open(app.address, request).await.read_to_close().await.contains("HTTP"));
}

#[tokio::test]
async fn http2_carries_a_feed_and_an_append_on_one_connection() {
    let app = with_tls("30s").await;
    let socket = TokioIo::new(connect(&app, "h2").await);
    let (mut sender, connection) =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), socket).await.unwrap();
    tokio::spawn(connection);
    let mut send = |method: &str, address: &str, body: &str| {
        let request = Request::builder().method(method).uri(format!("https://{address}"));
        sender.send_request(request.body(body.to_owned()).unwrap())
    };
    assert_eq!(send("GET", "example.com/v1/streams", "").await.unwrap().status(), 403);
    assert_eq!(
        send("PUT", "localhost/v1/queries/q", r#"{"from":"s"}"#).await.unwrap().status(),
        201
    );
    let feed = send("GET", "localhost/v1/queries/q/results/stream", "").await.unwrap();
    assert_eq!(
        send("POST", "localhost/v1/streams/s/events", r#"{"a":1}"#).await.unwrap().status(),
        200
    );
    assert_eq!(send("POST", "localhost/v1/queries/q/drain", "").await.unwrap().status(), 200);
    let events = timeout(PATIENCE, feed.collect()).await.unwrap().unwrap().to_bytes();
    assert!(String::from_utf8_lossy(&events).contains(r#""row":{"a":1}"#), "{events:?}");
}

#[tokio::test]
async fn a_client_that_does_not_finish_its_headers_is_cut_off() {
    let app = TestApp::with_flags(&["--client-timeout", "50ms"]).await;
    for sent in ["", "GET /healthz HTTP/1.1\r\nHost: loc"] {
        assert_eq!(Socket::open(app.address, sent).await.read_to_close().await, "");
    }
}

#[tokio::test]
async fn a_client_that_stalls_in_its_body_is_cut_off_and_nothing_is_stored() {
    let app = TestApp::with_flags(&["--client-timeout", "1s"]).await;
    let mut socket = Socket::hold_append(app.address, 100).await;
    socket.write("{}\n").await;
    let answer = socket.read_to_close().await;
    assert!(answer.starts_with("HTTP/1.1 408") && answer.contains("--client-timeout"), "{answer}");
    app.get("/v1/streams/clicks").await.expect(404);
}

#[tokio::test]
async fn a_client_that_stalls_in_or_after_the_tls_handshake_is_cut_off() {
    let app = with_tls("1s").await;
    let (before, mut after) = (Socket::open(app.address, "").await, connect(&app, "h2").await);
    assert_eq!(before.read_to_close().await, "");
    assert!(timeout(PATIENCE, after.read_to_end(&mut Vec::new())).await.is_ok(), "still open");
}
