//! A typed client for a tidegate server. It runs on tokio.
//!
//! ```
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let flags = ["--listen", "127.0.0.1:0", "--data-dir", folder.path().to_str().unwrap()];
//! # let server = tidegate::Server::start(tidegate::Config::from_flags(flags)?).await?;
//! # let url = format!("http://{}", server.address());
//! use serde_json::json;
//! use tidegate::client::{Client, FeedEvent};
//!
//! let client = Client::new(&url)?;
//! let spec = json!({"from": "clicks", "select": {"page": "upper(page)"}});
//! client.put_query("pages", &serde_json::from_value(spec)?).await?;
//! client.append("clicks", &[json!({"page": "/a"})], None).await?;
//!
//! let mut feed = client.subscribe("pages", None).await?;
//! while let Some(event) = feed.next().await? {
//!     if let FeedEvent::Item(result) = event {
//!         assert_eq!(json!(result.row), json!({"page": "/A"}));
//!         break;
//!     }
//! }
//! # server.stop().await;
//! # Ok(())
//! # }
//! ```

mod connectors;
mod definitions;
mod erasure;
mod error;
mod export;
mod feed;
mod functions;
mod lookup;
mod observe;
mod options;
mod repair;
mod replacing;
mod rows;
#[cfg(test)]
mod tests;
mod tokens;
mod transport;
mod verbatim;

use reqwest::{Method, RequestBuilder};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::definitions::ApplyOptions;
pub use self::error::ClientError;
pub use self::export::ExportOptions;
pub use self::feed::{Feed, FeedEvent};
pub use self::lookup::RowOptions;
pub use self::options::{LatenessOptions, ReadOptions};
pub use self::replacing::ReplaceOptions;
use self::transport::{Transport, read, send};
pub(crate) use self::verbatim::{AppendBody, Verbatim};
use crate::wire::{
    Appended, FeedResult, Heartbeat, HeartbeatStored, NewRecord, Query, QueryList, QueryResult,
    QuerySpec, Reject, RejectPage, ResultPage, SqlResults, Stream, StreamList, StreamSettings,
    TablePage,
};

/// Clones share their connections.
///
/// Each method makes one request, and fails with a [`ClientError`] if the server refuses it or
/// cannot be reached. Only a [`Feed`] tries again by itself.
#[derive(Clone, Debug)]
pub struct Client {
    transport: Transport,
}

impl Client {
    /// For the server at a URL such as `http://127.0.0.1:7070`. With `https`, the system's
    /// certificate authorities are trusted.
    pub fn new(url: &str) -> Result<Self, ClientError> {
        Ok(Self { transport: Transport::new(url)? })
    }

    /// Sends this bearer token with every request.
    pub fn with_token(self, token: &str) -> Result<Self, ClientError> {
        Ok(Self { transport: self.transport.with_token(token)? })
    }

    /// Creates a stream, or changes its settings.
    pub async fn put_stream(
        &self,
        stream: &str,
        settings: &StreamSettings,
    ) -> Result<Stream, ClientError> {
        read(self.transport.request(Method::PUT, &["streams", stream]).json(settings)).await
    }

    /// Changes only the settings that a JSON merge patch names. `null` in it removes one.
    pub async fn patch_stream(
        &self,
        stream: &str,
        patch: &impl Serialize,
    ) -> Result<Stream, ClientError> {
        read(self.transport.request(Method::PATCH, &["streams", stream]).json(patch)).await
    }

    /// A stream's settings and the extent of its log.
    pub async fn stream(&self, stream: &str) -> Result<Stream, ClientError> {
        read(self.transport.request(Method::GET, &["streams", stream])).await
    }

    /// The streams that the token may inspect.
    pub async fn streams(&self) -> Result<StreamList, ClientError> {
        read(self.transport.request(Method::GET, &["streams"])).await
    }

    /// Deletes a stream that no query reads, with its events.
    pub async fn delete_stream(&self, stream: &str) -> Result<(), ClientError> {
        send(self.transport.request(Method::DELETE, &["streams", stream])).await.map(drop)
    }

    /// Appends events, which must serialize as objects. With an idempotency key, the same call may
    /// be repeated after any error and stores them once.
    pub async fn append(
        &self,
        stream: &str,
        events: &[impl Serialize],
        idempotency_key: Option<&str>,
    ) -> Result<Appended, ClientError> {
        read(self.batch(&["streams", stream, "events"], events, idempotency_key)).await
    }

    /// As [`Self::append`], for events that have their own key, partition or timestamp.
    pub async fn append_records(
        &self,
        stream: &str,
        records: &[NewRecord],
        idempotency_key: Option<&str>,
    ) -> Result<Appended, ClientError> {
        read(self.batch(&["streams", stream, "records"], records, idempotency_key)).await
    }

    /// As [`Self::append`], for history: the events neither move nor hold any watermark.
    pub async fn backfill(
        &self,
        stream: &str,
        events: &[impl Serialize],
        idempotency_key: Option<&str>,
    ) -> Result<Appended, ClientError> {
        let request = self.batch(&["streams", stream, "events"], events, idempotency_key);
        read(request.query(&[("backfill", true)])).await
    }

    /// As [`Self::backfill`], for events that have their own key, partition or timestamp.
    pub async fn backfill_records(
        &self,
        stream: &str,
        records: &[NewRecord],
        idempotency_key: Option<&str>,
    ) -> Result<Appended, ClientError> {
        let request = self.batch(&["streams", stream, "records"], records, idempotency_key);
        read(request.query(&[("backfill", true)])).await
    }

    /// Promises that no more events will come before an RFC 3339 time, in one partition or in all.
    pub async fn heartbeat(
        &self,
        stream: &str,
        watermark: &str,
        partition: Option<&str>,
    ) -> Result<HeartbeatStored, ClientError> {
        let body = Heartbeat { watermark: watermark.into(), partition: partition.map(Into::into) };
        let request = self.transport.request(Method::POST, &["streams", stream, "heartbeats"]);
        read(request.json(&body)).await
    }

    /// Registers a query. It is refused if the name is taken by another spec.
    pub async fn put_query(&self, query: &str, spec: &QuerySpec) -> Result<Query, ClientError> {
        read(self.transport.request(Method::PUT, &["queries", query]).json(spec)).await
    }

    /// A query's spec, state and counts.
    pub async fn query(&self, query: &str) -> Result<Query, ClientError> {
        read(self.transport.request(Method::GET, &["queries", query])).await
    }

    /// The queries that the token may read.
    pub async fn queries(&self) -> Result<QueryList, ClientError> {
        read(self.transport.request(Method::GET, &["queries"])).await
    }

    /// Deletes a query that no other reads, with its results.
    pub async fn delete_query(&self, query: &str) -> Result<(), ClientError> {
        send(self.transport.request(Method::DELETE, &["queries", query])).await.map(drop)
    }

    /// Leaves new events waiting in the log.
    pub async fn pause(&self, query: &str) -> Result<Query, ClientError> {
        read(self.transport.request(Method::POST, &["queries", query, "pause"])).await
    }

    /// Lets a paused or failed query go on.
    pub async fn resume(&self, query: &str) -> Result<Query, ClientError> {
        read(self.transport.request(Method::POST, &["queries", query, "resume"])).await
    }

    /// Has the query read what the log holds, close every window and finish.
    pub async fn drain(&self, query: &str) -> Result<Query, ClientError> {
        read(self.transport.request(Method::POST, &["queries", query, "drain"])).await
    }

    /// A page of the results after a `seq`, or from the oldest that is held.
    pub async fn results(
        &self,
        query: &str,
        after: Option<u64>,
    ) -> Result<ResultPage, ClientError> {
        self.results_with(query, &ReadOptions::default().after(after)).await
    }

    /// A page of the results that the options choose. If they filter, a page may be empty before
    /// the end, and then has a higher `next`.
    pub async fn results_with(
        &self,
        query: &str,
        options: &ReadOptions,
    ) -> Result<ResultPage, ClientError> {
        self.poll(query, "results", options).await
    }

    /// A page of the events that the query set aside.
    pub async fn rejects(
        &self,
        query: &str,
        after: Option<u64>,
    ) -> Result<RejectPage, ClientError> {
        self.page(query, "rejects", ("after", after)).await
    }

    /// A page of the present value of each window that is still held.
    pub async fn table(&self, query: &str, cursor: Option<&str>) -> Result<TablePage, ClientError> {
        self.page(query, "table", ("cursor", cursor)).await
    }

    /// Follows the results after a `seq`, or from the oldest that is held.
    pub async fn subscribe(
        &self,
        query: &str,
        after: Option<u64>,
    ) -> Result<Feed<QueryResult>, ClientError> {
        self.subscribe_with(query, &ReadOptions::default().after(after)).await
    }

    /// Follows the results that the options choose.
    pub async fn subscribe_with(
        &self,
        query: &str,
        options: &ReadOptions,
    ) -> Result<Feed<QueryResult>, ClientError> {
        self.follow(query, "results", options).await
    }

    /// Follows the results of several queries on one connection. It ends when all of them have.
    pub async fn subscribe_to_many(
        &self,
        queries: &[impl AsRef<str>],
        options: &ReadOptions,
    ) -> Result<Feed<FeedResult>, ClientError> {
        self.follow_many(queries, options).await
    }

    /// Follows the events that the query sets aside.
    pub async fn subscribe_to_rejects(
        &self,
        query: &str,
        after: Option<u64>,
    ) -> Result<Feed<Reject>, ClientError> {
        self.follow(query, "rejects", &ReadOptions::default().after(after)).await
    }

    /// Runs SQL statements in order.
    pub async fn sql(&self, script: &str) -> Result<SqlResults, ClientError> {
        self.run_sql(script, &ReplaceOptions::default()).await
    }

    /// As [`Self::sql`], and a view is replaced even if the logs cannot rebuild what it holds.
    pub async fn sql_accepting_loss(&self, script: &str) -> Result<SqlResults, ClientError> {
        self.run_sql(script, &ReplaceOptions { accept_loss: true, ..ReplaceOptions::default() })
            .await
    }

    fn batch(
        &self,
        path: &[&str],
        batch: &[impl Serialize],
        idempotency_key: Option<&str>,
    ) -> RequestBuilder {
        let mut request = self.transport.request(Method::POST, path).json(batch);
        if let Some(key) = idempotency_key {
            request = request.header("idempotency-key", key);
        }
        request
    }

    async fn page<Page: DeserializeOwned>(
        &self,
        query: &str,
        resource: &str,
        position: (&str, Option<impl Serialize>),
    ) -> Result<Page, ClientError> {
        let request = self.transport.request(Method::GET, &["queries", query, resource]);
        read(request.query(&[position])).await
    }
}
