//! An axum server that reads each append and does nothing with it: what HTTP alone costs.
//!
//! It is this program, started again with the arguments of `tidegate serve`.

use std::process::ExitCode;

use axum::Router;
use axum::body::Bytes;
use axum::http::header::CONTENT_TYPE;
use axum::routing::{get, post};
use axum::serve::ListenerExt;

/// Where to listen, if this process is to be that server.
pub fn asked_address() -> Option<String> {
    let mut arguments = std::env::args().skip(1);
    let is_asked = arguments.by_ref().take(2).eq(["serve", "--listen"]);
    arguments.next().filter(|_| is_asked)
}

pub fn serve(address: &str) -> ExitCode {
    let append = async |_: Bytes| ([(CONTENT_TYPE, "application/json")], r#"{"accepted":1}"#);
    let routes = Router::new()
        .route("/readyz", get(async || ()))
        .route("/v1/streams/{stream}/events", post(append));
    let ended = tokio::runtime::Runtime::new().and_then(|runtime| {
        runtime.block_on(async {
            let listener = tokio::net::TcpListener::bind(address).await?;
            axum::serve(listener.tap_io(|socket| drop(socket.set_nodelay(true))), routes).await
        })
    });
    eprintln!("the bare server ended: {ended:?}");
    ExitCode::FAILURE
}
