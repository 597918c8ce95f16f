//! `tidegate serve`

use std::env::{self, VarError};
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use super::Failure;
use super::logging::Logging;
use crate::api::access::{SigningKey, TokenHash};
use crate::server::{Config, Flags, Server};

/// How long a stop waits for the last checkpoints. They only shorten the next start.
const STOP_WAIT: Duration = Duration::from_millis(600);

#[derive(Args)]
#[command(
    after_help = "TIDEGATE_TOKEN sets one admin token, and TIDEGATE_SIGNING_KEY one key for \
                        signed tokens. They have no flags, since other users of the machine can \
                        see a command's flags."
)]
pub struct Serve {
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    logging: Logging,
}

impl Serve {
    pub fn run(self) -> Result<(), Failure> {
        let config =
            Config { flags: self.flags, admin_token: admin_token()?, signing_key: signing_key()? };
        self.logging.start();
        allow_all_open_files();
        keep_freed_buffers();
        let runtime = tokio::runtime::Runtime::new()?;
        let served = runtime.block_on(serve(config));
        runtime.shutdown_background();
        served
    }
}

async fn serve(config: Config) -> Result<(), Failure> {
    // Caught from before the start, so that an early signal still gives a clean stop.
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hangup = signal(SignalKind::hangup())?;
    let server = Server::start(config).await?;
    loop {
        tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = hangup.recv() => if let Err(error) = server.reload_tokens() {
                tracing::error!(%error, "the tokens stay as they were");
            },
        }
    }
    tokio::select! {
        () = server.stop_within(STOP_WAIT) => Ok(()),
        _ = interrupt.recv() => Err("interrupted while stopping; the next start recovers".into()),
    }
}

fn admin_token() -> Result<Option<TokenHash>, Failure> {
    let is_sendable =
        |secret: &str| !secret.is_empty() && secret.bytes().all(|b| b.is_ascii_graphic());
    match env::var("TIDEGATE_TOKEN") {
        Err(VarError::NotPresent) => Ok(None),
        Ok(secret) if is_sendable(secret.trim()) => Ok(Some(TokenHash::of(secret.trim()))),
        _ => Err("TIDEGATE_TOKEN must be visible ASCII characters with no space, and not empty; \
                  set it to a long random text, or unset it"
            .into()),
    }
}

fn signing_key() -> Result<Option<Arc<SigningKey>>, Failure> {
    let secret = env::var_os("TIDEGATE_SIGNING_KEY");
    let key = secret.map(|secret| SigningKey::new(secret.as_encoded_bytes().trim_ascii()));
    Ok(key.transpose().map_err(|weak| format!("TIDEGATE_SIGNING_KEY is too weak: {weak}"))?)
}

/// Every feed and every log is an open file, and the usual soft limit is 1,024.
pub fn allow_all_open_files() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }
}

/// glibc gives a freed buffer back to the kernel unless it has seen a larger one freed, and every
/// large request would then fault its pages in again. This block is never touched.
fn keep_freed_buffers() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(4 << 20)));
}
