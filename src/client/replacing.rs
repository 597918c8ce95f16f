//! Replacing a query.

use reqwest::header::IF_MATCH;
use reqwest::{Method, RequestBuilder};

use super::transport::read;
use super::{Client, ClientError};
use crate::wire::{Query, QuerySpec, SqlResults};

/// How a query is replaced. By default it keeps the state that fits, and a loss is refused.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReplaceOptions {
    /// Changes nothing, and answers what would be kept, rebuilt and lost. Not for a script.
    pub dry_run: bool,
    /// Goes on even if the logs cannot rebuild what the query holds.
    pub accept_loss: bool,
    /// `true` computes all results again after a `reset`, and `false` refuses to.
    pub reset: Option<bool>,
    /// Refuses unless the query still has this [`Query::etag`]. Not for a script.
    pub if_match: Option<String>,
}

impl ReplaceOptions {
    pub(super) fn add_to(&self, mut request: RequestBuilder) -> RequestBuilder {
        if let Some(etag) = &self.if_match {
            request = request.header(IF_MATCH, etag);
        }
        let [dry_run, accept_loss] = [self.dry_run, self.accept_loss].map(|it| it.then_some(true));
        request.query(&[("dry_run", dry_run), ("accept_loss", accept_loss), ("reset", self.reset)])
    }
}

impl Client {
    /// Registers a query in place of any other of that name. [`Query::replacement`] says what that kept.
    pub async fn replace_query(&self, query: &str, spec: &QuerySpec) -> Result<Query, ClientError> {
        self.replace_query_with(query, spec, &ReplaceOptions::default()).await
    }

    /// As [`Self::replace_query`], even if the logs cannot rebuild what it holds.
    pub async fn replace_query_accepting_loss(
        &self,
        query: &str,
        spec: &QuerySpec,
    ) -> Result<Query, ClientError> {
        let options = ReplaceOptions { accept_loss: true, ..ReplaceOptions::default() };
        self.replace_query_with(query, spec, &options).await
    }

    /// As [`Self::replace_query`], in the way that the options say.
    pub async fn replace_query_with(
        &self,
        query: &str,
        spec: &QuerySpec,
        options: &ReplaceOptions,
    ) -> Result<Query, ClientError> {
        self.put_query_with(query, spec, true, options).await
    }

    pub(crate) async fn put_query_with(
        &self,
        query: &str,
        spec: &impl serde::Serialize,
        replace: bool,
        options: &ReplaceOptions,
    ) -> Result<Query, ClientError> {
        let request = self.transport.request(Method::PUT, &["queries", query]);
        read(options.add_to(request.query(&[("replace", replace)])).json(spec)).await
    }

    /// As [`Self::sql`], and the options are for the views that it replaces.
    pub async fn sql_with(
        &self,
        script: &str,
        options: &ReplaceOptions,
    ) -> Result<SqlResults, ClientError> {
        self.run_sql(script, options).await
    }
}
