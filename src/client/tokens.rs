//! Signed tokens.

use reqwest::Method;

use super::{Client, ClientError, read};
use crate::wire::{Identity, NewToken, TokenRequest};

impl Client {
    /// Makes a token that expires, and is no wider than this client's.
    pub async fn mint_token(&self, request: &TokenRequest) -> Result<NewToken, ClientError> {
        read(self.transport.request(Method::POST, &["tokens"]).json(request)).await
    }

    /// What this client's token may do.
    pub async fn whoami(&self) -> Result<Identity, ClientError> {
        read(self.transport.request(Method::GET, &["whoami"])).await
    }
}
