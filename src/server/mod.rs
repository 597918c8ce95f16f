//! A running server: the service, the API over it, and the socket that carries the API.

mod config;
mod connection;
mod error;
mod listener;
mod outflow;
mod socket;
mod tls;
pub mod units;

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, spawn_blocking};

pub use self::config::{Config, Flags};
use self::connection::Connections;
use self::error::Cause;
pub use self::error::ServerError;
use crate::api::App;
use crate::api::access::Access;
use crate::connectors::Connectors;
use crate::service::Service;

/// Deep enough for a thousand subscribers that all reconnect after a restart.
const BACKLOG: u32 = 4096;

/// A server that runs on the current tokio runtime.
///
/// Dropping it begins the same stop as [`Server::stop`], but does not wait for it.
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// # let folder = folder.path().to_str().unwrap();
/// let config = tidegate::Config::from_flags(["--listen", "127.0.0.1:0", "--data-dir", folder])?;
/// let server = tidegate::Server::start(config).await?;
/// println!("serving on http://{}", server.address());
/// server.stop().await;
/// # Ok(())
/// # }
/// ```
pub struct Server {
    address: SocketAddr,
    app: App,
    /// Nothing is ever sent: to drop it is the signal.
    running: watch::Sender<()>,
    /// Ends once a stop has only the queries left to wait for.
    only_queries_left: oneshot::Receiver<()>,
    task: JoinHandle<()>,
}

impl Server {
    /// Opens the data folder, recovers what it holds, and listens.
    ///
    /// # Errors
    ///
    /// If the settings contradict each other, or the address, the folder, the tokens file or the
    /// certificate cannot be used.
    pub async fn start(config: Config) -> Result<Self, ServerError> {
        Ok(Self::try_start(config).await?)
    }

    async fn try_start(config: Config) -> Result<Self, Cause> {
        // The data folder comes last, so that a start which fails leaves none behind.
        let settings = config.api()?;
        let environment = config.connectors()?;
        let access = &config.flags.access;
        let pair = access.tls_cert.as_ref().zip(access.tls_key.as_ref());
        let tls = pair.map(|(certificate, key)| tls::acceptor(certificate, key)).transpose()?;
        let (listener, address) = listen(config.flags.listen)?;
        let service_config = config.service();
        let (others_ended, only_queries_left) = oneshot::channel();
        let service = spawn_blocking(|| {
            let service = Service::open(service_config)?;
            let connectors = Connectors::start(service.clone(), environment);
            let open = OpenService { service, connectors, others_ended: Some(others_ended) };
            if let Some(secret) = open.service.signing_secret()? {
                settings.signing_keys.adopt(&secret).map_err(|_| Cause::OwnKey)?;
            }
            Ok::<_, Cause>((open, settings))
        });
        let (service, settings) = service.await??;

        let client_timeout = settings.limits.client_timeout;
        let app = App::new(service.service.clone(), service.connectors.clone(), settings);
        let url = format!("{}://{address}", if tls.is_some() { "https" } else { "http" });
        tracing::info!(%url, data_dir = %config.flags.data_dir.display(), "listening");
        if matches!(app.access(), Access::Insecure) {
            tracing::warn!("no token is asked for: whoever can connect may do anything");
        }
        let (running, stop) = watch::channel(());
        let connections = Connections { app: app.clone(), tls, client_timeout, stop };
        let task = tokio::spawn(run(listener, connections, service));
        Ok(Self { address, app, running, only_queries_left, task })
    }

    /// Where it listens, with the real port if the configured one was 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Reads `--tokens-file` and `--signing-key-file` again. Open feeds of a token that is gone deliver nothing more.
    ///
    /// # Errors
    ///
    /// If a file cannot be read or has a wrong line. What it lists then stays as it was.
    pub fn reload_tokens(&self) -> Result<(), ServerError> {
        let keys = self.app.signing_keys().reload();
        if let Access::Tokens(tokens) = self.app.access() {
            let count = tokens.reload().map_err(Cause::Tokens)?;
            tracing::info!(count, "reloaded the tokens");
        }
        Ok(keys.map_err(Cause::Keys)?)
    }

    /// Closes the feeds, lets other requests finish, checkpoints every query and frees the folder.
    pub async fn stop(self) {
        self.stop_within(Duration::MAX).await;
    }

    /// Gives the queries only that long, and so may leave threads at work and the folder locked. That
    /// is for a process which ends next: the next start replays what had no checkpoint.
    pub(crate) async fn stop_within(self, patience: Duration) {
        drop(self.running);
        self.only_queries_left.await.ok();
        match tokio::time::timeout(patience, self.task).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => tracing::error!(%error, "the server did not stop cleanly"),
            Err(_) => tracing::info!("stopped before every query had its checkpoint"),
        }
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Server").field("address", &self.address).finish_non_exhaustive()
    }
}

/// Shuts the service down when dropped, so its threads end even if the runtime goes first.
struct OpenService {
    service: Service,
    connectors: Connectors,
    others_ended: Option<oneshot::Sender<()>>,
}

impl Drop for OpenService {
    fn drop(&mut self) {
        self.connectors.stop();
        self.others_ended = None;
        self.service.shutdown();
    }
}

async fn run(listener: TcpListener, connections: Connections, service: OpenService) {
    let open = listener::accept_until_stopped(listener, connections).await;
    tracing::info!("stopping");
    service.service.begin_shutdown();
    listener::wait_for(open).await;
    match spawn_blocking(|| drop(service)).await {
        Ok(()) => tracing::info!("stopped"),
        Err(error) => tracing::error!(%error, "the service did not stop cleanly"),
    }
}

fn listen(address: SocketAddr) -> Result<(TcpListener, SocketAddr), Cause> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let listener = socket.listen(BACKLOG)?;
        listener.local_addr().map(|bound| (listener, bound))
    };
    bind().map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => Cause::AddressInUse(address),
        _ => Cause::Listen(address, error),
    })
}
