//! Signed tokens, and tokens that are bound to one tenant.

mod every_route;
mod minting;
mod reading;
mod sending;

use std::path::PathBuf;

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use reqwest::RequestBuilder;
use ring::hmac;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Answer, Ask, Feed, TestApp, make_token, with};

const KEY: &str = "7c1f09e2b84d5a63f0d8c47b21e95a3d6b0f48c2";

/// A server with an admin's token. Its clock stands an hour after 1970.
struct Site {
    app: TestApp,
    admin: String,
    folder: TempDir,
}

impl Site {
    /// It signs with the data folder's own key.
    async fn start() -> Self {
        Self::open(None).await
    }

    async fn with_key() -> Self {
        Self::open(Some(KEY)).await
    }

    async fn open(key: Option<&str>) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let [tokens, keys] = ["tokens", "keys"].map(|name| folder.path().join(name));
        let admin = make_token(&tokens, "admin");
        let mut flags = vec!["--tokens-file", tokens.to_str().unwrap()];
        if let Some(key) = key {
            std::fs::write(&keys, key).unwrap();
            flags.extend(["--signing-key-file", keys.to_str().unwrap()]);
        }
        let site = Self { app: TestApp::with_flags(&flags).await, admin, folder };
        site.set_clock("01:00:00").await;
        site
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn request(&self, token: &str, method: &str, path: &str) -> RequestBuilder {
        self.app.request(method, path).bearer_auth(token)
    }

    async fn get(&self, token: &str, path: &str) -> Answer {
        self.request(token, "GET", path).answer().await
    }

    async fn post(&self, token: &str, path: &str, body: Value) -> Answer {
        self.request(token, "POST", path).json(&body).answer().await
    }

    async fn follow(&self, token: &str, path: &str) -> Feed {
        Feed::open(self.app.request("GET", path).query(&[("access_token", token)])).await
    }

    /// As the admin. It must succeed.
    async fn put(&self, path: &str, body: Value) {
        let answer = self.request(&self.admin, "PUT", path).json(&body).answer().await;
        assert!(answer.status < 300, "{answer:?}");
    }

    async fn set_clock(&self, time: &str) {
        let now = json!({"now": format!("1970-01-01T{time}Z")});
        self.post(&self.admin, "/v1/clock", now).await.expect(200);
    }

    async fn mint(&self, maker: &str, request: Value) -> String {
        let minted = self.post(maker, "/v1/tokens", request).await.expect(201);
        minted["token"].as_str().unwrap().to_owned()
    }

    /// With every scope, so that only its binding holds it back.
    async fn tenant(&self, tenant: &str, more: Value) -> String {
        let request = json!({"scopes": ["admin"], "bind": {"tenant": tenant}});
        self.mint(&self.admin, with(request, more)).await
    }

    /// Appends to `calls`, as the admin, an event for each tenant and time in seconds.
    async fn call(&self, calls: &[(&str, i64)]) {
        let events = calls.iter().map(|(tenant, ts)| json!({"tenant": tenant, "ts": ts})).collect();
        self.post(&self.admin, "/v1/streams/calls/events", events).await.expect(200);
    }
}

/// Counts the events of `calls` for each tenant in windows of 10 seconds.
fn usage() -> Value {
    with(crate::support::count_per_page(), json!({"from": "calls", "group_by": ["tenant"]}))
}

/// As an app does, with no help from the server's library.
fn sign(key: &str, algorithm: &str, claims: &Value) -> String {
    let parts = [&json!({"alg": algorithm, "typ": "JWT"}), claims];
    let message = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let signature =
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()), message.as_bytes());
    format!("{message}.{}", URL_SAFE_NO_PAD.encode(signature))
}
