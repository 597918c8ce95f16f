//! Keyed streams: reading their rows, and deleting them.

use reqwest::Method;
use serde::Serialize;

use super::{Client, ClientError, read};
use crate::wire::{Appended, KeyedRow, KeyedRowPage};

#[derive(Serialize)]
struct Delete<'a> {
    key: &'a str,
    value: (),
}

impl Client {
    /// The current row of a key. One of several fields is a JSON object or array.
    pub async fn row(&self, stream: &str, key: &str) -> Result<Option<KeyedRow>, ClientError> {
        let request = self.transport.request(Method::GET, &["streams", stream, "rows"]);
        read(request.query(&[("key", key)])).await.map(|mut page: KeyedRowPage| page.rows.pop())
    }

    /// A page of a keyed stream's current rows.
    pub async fn rows(
        &self,
        stream: &str,
        cursor: Option<&str>,
    ) -> Result<KeyedRowPage, ClientError> {
        let request = self.transport.request(Method::GET, &["streams", stream, "rows"]);
        read(request.query(&[("cursor", cursor)])).await
    }

    /// Deletes the rows of these keys as of now. They are spelled as for [`Self::row`].
    pub async fn delete_rows(
        &self,
        stream: &str,
        keys: &[&str],
        idempotency_key: Option<&str>,
    ) -> Result<Appended, ClientError> {
        let records = Vec::from_iter(keys.iter().map(|key| Delete { key, value: () }));
        read(self.batch(&["streams", stream, "records"], &records, idempotency_key)).await
    }
}
