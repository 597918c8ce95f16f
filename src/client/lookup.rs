//! Looking a query's present rows up.

use reqwest::Method;
use serde::de::DeserializeOwned;

use super::{Client, ClientError, read};
use crate::wire::RowPage;

/// Which of a query's present rows to read. The default is all, the earliest first.
///
/// ```
/// let newest = tidegate::client::RowOptions::default().key("tenant", "t1").descending().limit(30);
/// ```
#[derive(Clone, Debug, Default)]
pub struct RowOptions {
    keys: Vec<String>,
    from: Option<String>,
    to: Option<String>,
    is_descending: bool,
    is_latest: bool,
    limit: Option<u64>,
}

impl RowOptions {
    /// As [`ReadOptions::key`](super::ReadOptions::key).
    #[must_use]
    pub fn key(mut self, field: &str, value: &str) -> Self {
        self.keys.push(format!("{field}:{value}"));
        self
    }

    /// Only windows that start at this RFC 3339 time or later.
    #[must_use]
    pub fn since(self, time: &str) -> Self {
        Self { from: Some(time.to_owned()), ..self }
    }

    /// Only windows that start before this RFC 3339 time.
    #[must_use]
    pub fn before(self, time: &str) -> Self {
        Self { to: Some(time.to_owned()), ..self }
    }

    /// The newest first.
    #[must_use]
    pub fn descending(self) -> Self {
        Self { is_descending: true, ..self }
    }

    /// Only the newest row of each key.
    #[must_use]
    pub fn latest(self) -> Self {
        Self { is_latest: true, ..self }
    }

    /// The most rows in a page.
    #[must_use]
    pub fn limit(self, rows: u64) -> Self {
        Self { limit: Some(rows), ..self }
    }
}

impl Client {
    /// A page of a query's present rows, of closed windows and open ones. For the next, pass its
    /// `next_cursor` with the same options. While the server builds the index of a long feed, the
    /// error [is transient](ClientError::is_transient).
    pub async fn query_rows(
        &self,
        query: &str,
        options: &RowOptions,
        cursor: Option<&str>,
    ) -> Result<RowPage, ClientError> {
        self.look_up(query, options, cursor).await
    }

    pub(crate) async fn look_up<Page: DeserializeOwned>(
        &self,
        query: &str,
        RowOptions { keys, from, to, is_descending, is_latest, limit }: &RowOptions,
        cursor: Option<&str>,
    ) -> Result<Page, ClientError> {
        let request = (self.transport.request(Method::GET, &["queries", query, "rows"]))
            .query(&Vec::from_iter(keys.iter().map(|key| ("key", key))))
            .query(&[("from", from.as_deref()), ("to", to.as_deref()), ("cursor", cursor)])
            .query(&[
                ("order", is_descending.then_some("desc")),
                ("latest", is_latest.then_some("true")),
            ])
            .query(&[("limit", limit)]);
        read(request).await
    }
}
