//! Accepts connections until told to stop, then waits for them.

use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::connection::Connections;

/// How long requests in flight get to finish at a stop.
const GRACE: Duration = Duration::from_secs(2);
/// The pause after a failed accept, which most often means that no file descriptor is left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

/// Gives the connections that are still open.
pub async fn accept_until_stopped(listener: TcpListener, connections: Connections) -> JoinSet<()> {
    let connections = Arc::new(connections);
    let mut open = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            () = connections.stopping() => return open,
            Some(_) = open.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        match accepted {
            Ok((socket, _)) => drop(open.spawn(Arc::clone(&connections).serve(socket))),
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

pub async fn wait_for(mut open: JoinSet<()>) {
    let all_closed = async { while open.join_next().await.is_some() {} };
    if tokio::time::timeout(GRACE, all_closed).await.is_err() {
        tracing::warn!(connections = open.len(), "cutting off connections that did not finish");
        open.shutdown().await;
    }
}
