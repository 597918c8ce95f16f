//! What time is doing in a query.

use reqwest::Method;

use super::options::listed;
use super::transport::read;
use super::{Client, ClientError, LatenessOptions};
use crate::wire::{CheckpointList, LatenessReport, ProgressList, WatermarkReport};

impl Client {
    /// Where the watermark stands and what the next window waits for, with a page of the
    /// partitions, slowest first.
    pub async fn watermark(
        &self,
        query: &str,
        cursor: Option<&str>,
    ) -> Result<WatermarkReport, ClientError> {
        self.page(query, "watermark", ("cursor", cursor)).await
    }

    /// The same for one key of a query that has a watermark for each: its one value as plain text,
    /// or the JSON object that results have as `key`.
    pub async fn key_watermark(
        &self,
        query: &str,
        key: &str,
    ) -> Result<WatermarkReport, ClientError> {
        self.page(query, "watermark", ("key", Some(key))).await
    }

    /// How many events other watermark delays would have lost. The server replays its log for this.
    pub async fn lateness(
        &self,
        query: &str,
        options: &LatenessOptions,
    ) -> Result<LatenessReport, ClientError> {
        let request = self.transport.request(Method::GET, &["queries", query, "lateness"]);
        let request = request
            .query(&[("delays", listed(&options.delays))])
            .query(&[("completeness", options.completeness)])
            .query(&[("max_events", options.max_events)]);
        read(request).await
    }

    /// Reports of the latest micro-batches, newest first.
    pub async fn progress(&self, query: &str) -> Result<ProgressList, ClientError> {
        self.get(&["queries", query, "progress"]).await
    }

    /// The latest checkpoints, newest first.
    pub async fn checkpoints(&self, query: &str) -> Result<CheckpointList, ClientError> {
        self.get(&["queries", query, "checkpoints"]).await
    }
}
