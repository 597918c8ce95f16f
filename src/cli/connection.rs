//! The server that a command talks to.

use std::env;

use clap::Args;

use super::Failure;
use super::output::unless_closed;
use crate::client::{Client, ClientError};

#[derive(Args)]
pub struct Connection {
    /// The server. If it needs a token, put that in TIDEGATE_TOKEN
    #[arg(
        long,
        env = "TIDEGATE_URL",
        default_value = "http://127.0.0.1:7070",
        hide_env_values = true,
        global = true,
        display_order = 100
    )]
    url: String,
}

impl Connection {
    pub fn run(
        &self,
        work: impl AsyncFnOnce(&Client) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let mut client = Client::new(&self.url)?;
        if let Some(token) = env::var_os("TIDEGATE_TOKEN").filter(|token| !token.is_empty()) {
            client = client.with_token(token.to_string_lossy().trim())?;
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        unless_closed(runtime.block_on(work(&client)))
            .map_err(|failure| failure.downcast_ref().map(describe).map_or(failure, Failure::from))
    }
}

/// With flags and variables where the server speaks of parameters and headers.
pub fn describe(error: &ClientError) -> String {
    let Some(problem) = error.problem() else { return error.to_string() };
    match problem.code.as_str() {
        "unauthorized" if !problem.detail.starts_with("the token expired") => {
            "the server needs a token that it knows; put one in TIDEGATE_TOKEN".into()
        }
        "larger_than_rate_limit" => {
            problem.detail.replace("split the request", "lower --batch-bytes")
        }
        "query_exists" => problem.detail.replace("pass replace=true", "add --replace"),
        "would_lose_state" => problem.detail.replace("pass accept_loss=true", "add --accept-loss"),
        "needs_reset" => problem.detail.replace("reset=false", "--no-reset"),
        _ => problem.detail.clone(),
    }
}
