//! Why a server did not start.

use std::io;
use std::net::SocketAddr;

use super::tls::TlsError;
use crate::api::access::{KeyFileError, TokensFileError};
use crate::service;

/// Why a server could not be configured, started or reloaded. It displays the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct ServerError(Box<Cause>);

impl From<Cause> for ServerError {
    fn from(cause: Cause) -> Self {
        Self(Box::new(cause))
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error(transparent)]
    Flags(clap::Error),
    #[error(
        "{0} is not a loopback address and no token is set; set TIDEGATE_TOKEN or --tokens-file, \
         or let anyone in with --insecure-no-auth"
    )]
    NotLoopback(SocketAddr),
    #[error(
        "--insecure-no-auth contradicts TIDEGATE_TOKEN, --tokens-file and a signing key; leave one out"
    )]
    TokensAndNoAuth,
    #[error("--connector-root {0}")]
    ConnectorRoot(String),
    #[error("{0} is already in use; stop what listens there, or choose another port with --listen")]
    AddressInUse(SocketAddr),
    #[error("cannot listen on {0}: {1}; choose another address with --listen")]
    Listen(SocketAddr, io::Error),
    #[error(transparent)]
    Tokens(#[from] TokensFileError),
    #[error(transparent)]
    Keys(#[from] KeyFileError),
    #[error("the file SIGNING_KEY in the data folder is damaged: delete it, and make new tokens")]
    OwnKey,
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Service(#[from] service::Error),
    #[error("opening the data folder was cut short: {0}")]
    Interrupted(#[from] tokio::task::JoinError),
}
