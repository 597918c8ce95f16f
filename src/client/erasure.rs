//! Erasing a stream's events, and a query's rows and state.

use reqwest::{Method, RequestBuilder};

use super::transport::read;
use super::{Client, ClientError};
use crate::wire::{EraseEvents, EraseRows, Erasure};

impl Client {
    /// Begins an erasure, and answers when it has ended or after a second. A dry run is waited for.
    pub async fn erase_events(
        &self,
        stream: &str,
        request: &EraseEvents,
    ) -> Result<Erasure, ClientError> {
        read(self.erasure_route(Method::POST, "streams", stream).json(request)).await
    }

    /// As [`Self::erase_events`], for a key of a query.
    pub async fn erase_rows(
        &self,
        query: &str,
        request: &EraseRows,
    ) -> Result<Erasure, ClientError> {
        read(self.erasure_route(Method::POST, "queries", query).json(request)).await
    }

    /// The stream's latest erasure. It waits up to a second for the end of one that is running.
    pub async fn stream_erasure(&self, stream: &str) -> Result<Erasure, ClientError> {
        read(self.erasure_route(Method::GET, "streams", stream)).await
    }

    /// As [`Self::stream_erasure`], for a query.
    pub async fn query_erasure(&self, query: &str) -> Result<Erasure, ClientError> {
        read(self.erasure_route(Method::GET, "queries", query)).await
    }

    fn erasure_route(&self, method: Method, kind: &str, name: &str) -> RequestBuilder {
        self.transport.request(method, &[kind, name, "erase"]).query(&[("wait", "1s")])
    }
}
