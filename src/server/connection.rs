//! One connection, from its handshake to its close.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use futures_util::FutureExt;
use http_body_util::BodyExt;
use hyper::rt::Executor;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::outflow::Outflow;
use super::socket::Socket;
use super::tls;
use crate::api::App;

/// How long a closing connection waits for the client to take its last answer.
const LINGER: Duration = Duration::from_secs(2);
/// Room for the feeds of a busy dashboard on one HTTP/2 connection.
const MAX_STREAMS: u32 = 1000;
/// Of what is encrypted and not yet sent.
const TLS_BUFFER_BYTES: usize = 16 << 10;

tokio::task_local! {
    /// That of the HTTP/2 request which the task serves.
    static OUTFLOW: Outflow;
}

pub struct Connections {
    pub app: App,
    pub tls: Option<TlsAcceptor>,
    /// For the TLS handshake, for a request's headers, between requests, and for room to write.
    pub client_timeout: Duration,
    /// Its sender is dropped when the server is to stop.
    pub stop: watch::Receiver<()>,
}

impl Connections {
    pub async fn stopping(&self) {
        self.stop.clone().changed().await.ok();
    }

    pub async fn serve(self: Arc<Self>, socket: TcpStream) {
        let socket = Socket::new(socket, self.client_timeout);
        let Some(acceptor) = &self.tls else { return self.http1(socket).await };
        // Boxed, so that a connection without TLS does not carry its buffers.
        Box::pin(self.tls(acceptor, socket)).await;
    }

    async fn tls(&self, acceptor: &TlsAcceptor, socket: Socket) {
        let accept =
            acceptor.accept_with(socket, |tls| tls.set_buffer_limit(Some(TLS_BUFFER_BYTES)));
        let handshake = tokio::select! {
            handshake = timeout(self.client_timeout, accept) => handshake,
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
        let pace = |body: Body| match body.size_hint().exact() {
            Some(_) => body,
            None => Outflow::default().pace(body),
        };
        let service = service_fn(|request| {
            self.app.handle(request).map(move |response| Ok::<_, Infallible>(response.map(pace)))
        });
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
                let response = response.map(|body| OUTFLOW.with(|outflow| outflow.pace(body)));
                Ok::<_, Infallible>(
                    response.map(|body| body.map_err(move |error| open.hold(error))),
                )
            })
        });
        let mut connection = pin!(
            http2::Builder::new(Requests { client_timeout: self.client_timeout })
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

/// Runs each HTTP/2 request. One whose client stops reading is dropped, which resets it alone.
#[derive(Clone)]
struct Requests {
    client_timeout: Duration,
}

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for Requests {
    fn execute(&self, request: F) {
        let (outflow, limit) = (Outflow::default(), self.client_timeout);
        tokio::spawn(async move {
            tokio::select! {
                biased;
                () = OUTFLOW.scope(outflow.clone(), request) => {}
                () = outflow.stalled_for(limit) => tracing::debug!("a client stopped reading"),
            }
        });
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
