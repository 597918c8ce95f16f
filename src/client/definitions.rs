//! All of a server's definitions at once.

use reqwest::Method;

use super::transport::read;
use super::{Client, ClientError, ReplaceOptions};
use crate::wire::{Applied, Definitions, Dump};

/// What [`Client::apply`] may do. By default it deletes nothing, and a loss is refused.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ApplyOptions {
    /// `dry_run` gives the plan, and `if_match` takes its [`Applied::etag`]. The rest is for each
    /// query that is replaced.
    pub replacing: ReplaceOptions,
    /// Deletes what the files neither define nor use.
    pub prune: bool,
    /// Lets `prune` delete streams that hold events.
    pub delete_events: bool,
    /// Has every query take up its streams' present settings and its functions' present code.
    pub refresh: bool,
}

impl Client {
    /// Makes the server match the definitions.
    pub async fn apply(
        &self,
        definitions: &Definitions,
        options: &ApplyOptions,
    ) -> Result<Applied, ClientError> {
        let ApplyOptions { ref replacing, prune, delete_events, refresh } = *options;
        let flags = [("prune", prune), ("delete_events", delete_events), ("refresh", refresh)];
        let request = self.transport.request(Method::POST, &["apply"]).query(&flags);
        read(replacing.add_to(request).json(definitions)).await
    }

    /// The server's definitions as files, with a variable in place of each secret.
    pub async fn dump(&self) -> Result<Dump, ClientError> {
        self.get(&["dump"]).await
    }
}
