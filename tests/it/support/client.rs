//! Requests and their answers, as plain JSON, so that tests see what any client would.

use std::net::SocketAddr;

use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::{Feed, PATIENCE};

#[derive(Clone)]
pub struct Client {
    pub address: SocketAddr,
    http: reqwest::Client,
}

impl Client {
    pub fn new(address: SocketAddr) -> Self {
        // It fails only if another test was first.
        crypto_provider().install_default().ok();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE);
        Self { address, http: http.build().unwrap() }
    }

    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        let method: Method = method.to_uppercase().parse().unwrap();
        self.http.request(method, format!("http://{}{path}", self.address))
    }

    pub async fn get(&self, path: &str) -> Answer {
        self.request("GET", path).answer().await
    }

    pub async fn delete(&self, path: &str) -> Answer {
        self.request("DELETE", path).answer().await
    }

    pub async fn put(&self, path: &str, body: Value) -> Answer {
        self.request("PUT", path).json(&body).answer().await
    }

    pub async fn post(&self, path: &str, body: Value) -> Answer {
        self.request("POST", path).json(&body).answer().await
    }

    /// A POST with no content type.
    pub async fn post_raw(&self, path: &str, body: impl Into<reqwest::Body>) -> Answer {
        self.request("POST", path).body(body).answer().await
    }

    /// The body of a GET that must succeed.
    pub async fn read(&self, path: &str) -> Value {
        self.get(path).await.expect(200)
    }

    /// Pauses, resumes or drains a query, and gives its status.
    pub async fn steer(&self, query: &str, action: &str) -> Value {
        self.post_raw(&format!("/v1/queries/{query}/{action}"), "").await.expect(200)
    }

    /// Appends to `clicks`, in one request, an event for each page and time in seconds.
    pub async fn click(&self, clicks: &[(&str, i64)]) {
        let events = clicks.iter().map(|(page, ts)| json!({"page": page, "ts": ts})).collect();
        self.post("/v1/streams/clicks/events", events).await.expect(200);
    }

    pub async fn results(&self, query: &str) -> Value {
        self.read(&format!("/v1/queries/{query}/results")).await["results"].take()
    }

    pub async fn subscribe(&self, path: &str) -> Feed {
        Feed::open(self.request("GET", path)).await
    }
}

#[expect(deprecated, reason = "it is the provider that the server is built with")]
pub fn crypto_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub trait Ask {
    async fn answer(self) -> Answer;
}

impl Ask for RequestBuilder {
    async fn answer(self) -> Answer {
        let response = self.send().await.unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let path = response.url().path().to_owned();
        Answer { path, status, headers, text: response.text().await.unwrap() }
    }
}

#[derive(Debug)]
pub struct Answer {
    path: String,
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Answer {
    /// The JSON body, or null if it is empty.
    #[track_caller]
    pub fn expect(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}: {}", self.path, self.text);
        if self.text.is_empty() { Value::Null } else { serde_json::from_str(&self.text).unwrap() }
    }

    /// The problem document, whose `detail` must hold `mention`.
    #[track_caller]
    pub fn refused(&self, status: u16, code: &str, mention: &str) -> Value {
        let problem = self.expect(status);
        assert_eq!(self.headers["content-type"], "application/problem+json");
        assert_eq!(
            (&problem["status"], &problem["code"]),
            (&json!(status), &json!(code)),
            "{problem}"
        );
        assert!(
            problem["detail"].as_str().unwrap().contains(mention),
            "no {mention:?} in {problem}"
        );
        problem
    }
}
