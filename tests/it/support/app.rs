//! A server inside the test's process.

use std::ops::Deref;

use serde_json::json;
use tempfile::TempDir;
use tidegate::{Config, Server};

use super::{Client, count_per_page};

/// A server on a manual clock, with a port and a data folder of its own.
pub struct TestApp {
    client: Client,
    pub server: Server,
    config: Config,
    folder: TempDir,
}

impl TestApp {
    /// The clock stands an hour after 1970, so small event times lie in the past.
    pub async fn start() -> Self {
        let app = Self::with_flags(&[]).await;
        app.set_clock("1970-01-01T01:00:00Z").await;
        app
    }

    /// As `start`, with `count_per_page` registered as `q`.
    pub async fn with_query() -> Self {
        let app = Self::start().await;
        app.put("/v1/queries/q", count_per_page()).await.expect(201);
        app
    }

    /// The clock stands at 1970.
    pub async fn with_flags(flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let data = folder.path().to_str().unwrap();
        let fixed = ["--listen", "127.0.0.1:0", "--clock", "manual", "--data-dir", data];
        let config = Config::from_flags(fixed.iter().chain(flags)).unwrap();
        Self::open(config, folder).await
    }

    async fn open(config: Config, folder: TempDir) -> Self {
        let server = Server::start(config.clone()).await.unwrap_or_else(|error| panic!("{error}"));
        Self { client: Client::new(server.address()), server, config, folder }
    }

    /// Stops, which checkpoints every query, and starts again from the same folder.
    pub async fn restart(self) -> Self {
        self.server.stop().await;
        Self::open(self.config, self.folder).await
    }

    pub fn folder(&self) -> &std::path::Path {
        self.folder.path()
    }

    pub async fn stop(self) {
        self.server.stop().await;
    }

    pub async fn set_clock(&self, now: &str) {
        self.post("/v1/clock", json!({"now": now})).await.expect(200);
    }
}

impl Deref for TestApp {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
