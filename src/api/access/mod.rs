//! Who may call what.

mod caller;
mod claims;
mod keys;
mod mint;
pub mod need;
mod origin;
mod scope;
mod signed;
#[cfg(test)]
mod tests;
mod token;

use axum::http::{Request, StatusCode};

pub use self::caller::{AnyCaller, AnyFeedCaller, Caller, Permitted};
pub use self::keys::{KeyFileError, SigningKey, SigningKeys};
pub use self::origin::{CorsOrigin, cors_layer};
pub use self::scope::{Grant, Scope};
pub use self::signed::Signer;
pub use self::token::{Token, TokenHash, Tokens, TokensFileError};
use super::problem::Refusal;

#[derive(Debug)]
pub enum Access {
    /// No tokens, so only programs on this machine may call.
    Local,
    /// No tokens and any address, by `--insecure-no-auth`.
    Insecure,
    Tokens(Tokens),
}

impl Access {
    /// The rules that come before routing. They keep web pages off a server that has no tokens.
    pub fn admit<B>(&self, request: &Request<B>, origins: &[CorsOrigin]) -> Result<(), Refusal> {
        match self {
            Self::Local => origin::check_host(request).and(origin::check_origin(request, origins)),
            Self::Insecure => origin::check_origin(request, origins),
            Self::Tokens(_) => Ok(()),
        }
    }
}

fn unauthorized(detail: impl Into<String>) -> Refusal {
    Refusal::new(StatusCode::UNAUTHORIZED, "unauthorized", detail)
}
