//! Calls whose caller chooses the type of the answer.
//!
//! The command line passes JSON on as it was written, in both directions: decimals keep their
//! digits, columns their order, and fields that this version does not know reach whoever does.

use std::time::Duration;

use reqwest::Method;
use reqwest::header::CONTENT_TYPE;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use super::feed::Subject;
use super::transport::read;
use super::{Client, ClientError, Feed, ReadOptions};
use crate::wire::{Appended, SqlScript};

/// After this long an append is given up, so that it can be sent again.
const APPEND_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) type Verbatim = Box<RawValue>;

/// How a body of events is to be read.
#[derive(Clone, Copy)]
pub(crate) struct AppendBody<'a> {
    /// `events` or `records`.
    pub route: &'a str,
    pub content_type: &'a str,
    pub partition: Option<&'a str>,
    pub skip_invalid: bool,
    pub is_backfill: bool,
}

impl Client {
    pub(crate) async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<T, ClientError> {
        read(self.transport.request(Method::GET, path)).await
    }

    /// `flags` are the query parameters that are true.
    pub(crate) async fn put<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: &Value,
    ) -> Result<T, ClientError> {
        read(self.transport.request(Method::PUT, path).json(body)).await
    }

    pub(crate) async fn append_body(
        &self,
        stream: &str,
        body: Vec<u8>,
        how: AppendBody<'_>,
        idempotency_key: &str,
    ) -> Result<Appended, ClientError> {
        let on_invalid = how.skip_invalid.then_some("skip");
        let request = (self.transport.request(Method::POST, &["streams", stream, how.route]))
            .query(&[("partition", how.partition), ("on_invalid", on_invalid)])
            .query(&[("backfill", how.is_backfill.then_some(true))])
            .header(CONTENT_TYPE, how.content_type)
            .header("idempotency-key", idempotency_key)
            .timeout(APPEND_TIMEOUT);
        read(request.body(body)).await
    }

    pub(crate) async fn poll<Page: DeserializeOwned>(
        &self,
        query: &str,
        resource: &str,
        options: &ReadOptions,
    ) -> Result<Page, ClientError> {
        let request = self.transport.request(Method::GET, &["queries", query, resource]);
        read(request.query(&options.start()).query(&options.filters())).await
    }

    pub(crate) async fn follow<Item: DeserializeOwned>(
        &self,
        query: &str,
        resource: &'static str,
        options: &ReadOptions,
    ) -> Result<Feed<Item>, ClientError> {
        Feed::open(self.transport.clone(), Subject::One(query.to_owned(), resource), options).await
    }

    pub(crate) async fn follow_many<Item: DeserializeOwned>(
        &self,
        queries: &[impl AsRef<str>],
        options: &ReadOptions,
    ) -> Result<Feed<Item>, ClientError> {
        let queries = queries.iter().map(|query| query.as_ref().to_owned()).collect();
        Feed::open(self.transport.clone(), Subject::Many(queries), options).await
    }

    pub(crate) async fn run_sql<T: DeserializeOwned>(
        &self,
        script: &str,
        options: &super::ReplaceOptions,
    ) -> Result<T, ClientError> {
        let body = SqlScript { sql: script.to_owned() };
        let request = self.transport.request(Method::POST, &["sql"]);
        read(options.add_to(request).json(&body)).await
    }
}
