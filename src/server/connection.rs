//! One connection, from its handshake to its close.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use http_body_util::BodyExt;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::tls;
use crate::api::App;

/// How long a closing connection waits for the client to take its last answer.
const LINGER: Duration = Duration::from_secs(2);
/// Room for the feeds of a busy dashboard on one HTTP/2 connection.
const MAX_STREAMS: u32 = 1000;

pub struct Connections {
    pub app: App,
    pub tls: Option<TlsAcceptor>,
    /// For the TLS handshake, for a request's headers, and between requests.
    pub client_timeout: Duration,
    /// Its sender is dropped when the server is to stop.
    pub stop: watch::Receiver<()>,
}

impl Connections {
    pub async fn stopping(&self) {
        self.stop.clone().changed().await.ok();
    }

    pub async fn serve(self: Arc<Self>, socket: TcpStream) {
        // It fails only on a socket that is already closed, which the first read reports.
        socket.set_nodelay(true).ok();
        let Some(acceptor) = &self.tls else { return self.http1(socket).await };
        // Boxed, so that a connection without TLS does not carry its buffers.
        Box::pin(self.tls(acceptor, socket)).await;
    }

    async fn tls(&self, acceptor: &TlsAcceptor, socket: TcpStream) {
        let handshake = tokio::select! {
            handshake = timeout(self.client_timeout, acceptor.accept(socket)) => handshake,
            () = self.stopping() => return,
        };
        match handshake {
            Ok(Ok(socket)) if socket.get_ref().1.alpn_protocol() == Some(tls::HTTP2) => {
                self.http2(socket).await;
            }
            Ok(Ok(socket)) => self.http1(socket).await,
            Ok(Err(error)) => tracing::debug!(%error, "TLS handshake failed"),
            Err(_) => tracing::debug!("TLS handshake timed out"),
        }
    }

    async fn http1(&self, mut socket: impl AsyncRead + AsyncWrite + Unpin) {
        let service = service_fn(|request| self.app.handle(request).map(Ok::<_, Infallible>));
        let outcome = {
            let mut connection = pin!(
                http1::Builder::new()
                    .timer(TokioTimer::new())
                    .header_read_timeout(self.client_timeout)
                    .serve_connection(TokioIo::new(&mut socket), service)
            );
            tokio::select! {
                biased;
                outcome = &mut connection => outcome,
                () = self.stopping() => {
                    connection.as_mut().graceful_shutdown();
                    connection.await
                }
            }
        };
        match outcome {
            Ok(()) => self.linger(socket).await,
            Err(error) => tracing::debug!(%error, "connection ended"),
        }
    }

    /// Closing on unread bytes resets the connection, and a client still sending a refused body
    /// would see that in place of the refusal. So the rest is read and dropped for a moment.
    async fn linger(&self, mut socket: impl AsyncRead + AsyncWrite + Unpin) {
        let drain = async {
            socket.shutdown().await.ok();
            tokio::io::copy(&mut socket, &mut tokio::io::sink()).await
        };
        tokio::select! {
            _ = timeout(LINGER, drain) => {}
            () = self.stopping() => {}
        }
    }

    async fn http2(&self, socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
        let requests = watch::Sender::new(0);
        let service = service_fn(|request| {
            let open = OpenRequest::new(requests.clone());
            self.app.handle(request).map(|response| {
                Ok::<_, Infallible>(
                    response.map(|body| body.map_err(move |error| open.hold(error))),
                )
            })
        });
        let mut connection = pin!(
            http2::Builder::new(TokioExecutor::new())
                .timer(TokioTimer::new())
                .max_concurrent_streams(MAX_STREAMS)
                .keep_alive_interval(self.client_timeout)
                .serve_connection(TokioIo::new(socket), service)
        );
        tokio::select! {
            _ = &mut connection => return,
            () = self.stopping() => {}
            () = idle_for(self.client_timeout, requests.subscribe()) => {}
        }
        connection.as_mut().graceful_shutdown();
        // The last answer may still be on its way to a slow reader.
        timeout(self.client_timeout, connection).await.ok();
    }
}

/// HTTP/2 has no timeout for headers, so a connection with no whole request open is timed here.
async fn idle_for(limit: Duration, mut open_requests: watch::Receiver<usize>) {
    while open_requests.wait_for(|open| *open == 0).await.is_ok() {
        if timeout(limit, open_requests.changed()).await.is_err() {
            return;
        }
    }
}

/// Counts a request as open until it is dropped.
struct OpenRequest(watch::Sender<usize>);

impl OpenRequest {
    fn new(count: watch::Sender<usize>) -> Self {
        count.send_modify(|count| *count += 1);
        Self(count)
    }

    /// Does nothing. A closure that calls it owns this guard, and so ties it to a response body.
    fn hold<T>(&self, value: T) -> T {
        value
    }
}

impl Drop for OpenRequest {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}
