//! Sources, which bring events in, and sinks, which deliver results or records.

use reqwest::Method;

use super::transport::{read, send};
use super::{Client, ClientError};
use crate::wire::{
    Sink, SinkList, SinkSettings, Source, SourceList, SourceRejectPage, SourceSettings,
    SourceStart, StartKind,
};

impl Client {
    /// Creates a source, or changes its settings and keeps its position.
    pub async fn put_source(
        &self,
        source: &str,
        settings: &SourceSettings,
    ) -> Result<Source, ClientError> {
        read(self.transport.request(Method::PUT, &["sources", source]).json(settings)).await
    }

    /// Changes a source's settings, but for the secrets named in `keep`.
    pub async fn put_source_keeping(
        &self,
        source: &str,
        settings: &SourceSettings,
        keep: &[String],
    ) -> Result<Source, ClientError> {
        let request = self.transport.request(Method::PUT, &["sources", source]);
        read(request.query(&[("keep", keep.join(","))]).json(settings)).await
    }

    /// A source's settings, without their secrets, and how far it has come.
    pub async fn source(&self, source: &str) -> Result<Source, ClientError> {
        self.get(&["sources", source]).await
    }

    /// The sources that the token may inspect.
    pub async fn sources(&self) -> Result<SourceList, ClientError> {
        self.get(&["sources"]).await
    }

    /// A page of the records that a source could not read.
    pub async fn source_rejects(
        &self,
        source: &str,
        after: Option<u64>,
    ) -> Result<SourceRejectPage, ClientError> {
        let request = self.transport.request(Method::GET, &["sources", source, "rejects"]);
        read(request.query(&[("after", after)])).await
    }

    /// Stops a source where it is.
    pub async fn pause_source(&self, source: &str) -> Result<Source, ClientError> {
        read(self.transport.request(Method::POST, &["sources", source, "pause"])).await
    }

    /// Lets a paused or failed source go on.
    pub async fn resume_source(&self, source: &str) -> Result<Source, ClientError> {
        read(self.transport.request(Method::POST, &["sources", source, "resume"])).await
    }

    /// Lets a paused or failed Kafka source go on from that place in its topic as it is now.
    pub async fn resume_source_from(
        &self,
        source: &str,
        start: SourceStart,
    ) -> Result<Source, ClientError> {
        let request = self.transport.request(Method::POST, &["sources", source, "resume"]);
        read(request.query(&[("start", start.as_str())])).await
    }

    /// Deletes a source. Its stream keeps the events.
    pub async fn delete_source(&self, source: &str) -> Result<(), ClientError> {
        send(self.transport.request(Method::DELETE, &["sources", source])).await.map(drop)
    }

    /// Creates a sink, or changes its settings and keeps its position.
    pub async fn put_sink(&self, sink: &str, settings: &SinkSettings) -> Result<Sink, ClientError> {
        read(self.transport.request(Method::PUT, &["sinks", sink]).json(settings)).await
    }

    /// Changes a sink's settings, but for the secrets named in `keep`.
    pub async fn put_sink_keeping(
        &self,
        sink: &str,
        settings: &SinkSettings,
        keep: &[String],
    ) -> Result<Sink, ClientError> {
        let request = self.transport.request(Method::PUT, &["sinks", sink]);
        read(request.query(&[("keep", keep.join(","))]).json(settings)).await
    }

    /// A sink's settings, without their secrets, and how far it has come.
    pub async fn sink(&self, sink: &str) -> Result<Sink, ClientError> {
        self.get(&["sinks", sink]).await
    }

    /// The sinks that the token may inspect.
    pub async fn sinks(&self) -> Result<SinkList, ClientError> {
        self.get(&["sinks"]).await
    }

    /// Stops a sink where it is.
    pub async fn pause_sink(&self, sink: &str) -> Result<Sink, ClientError> {
        read(self.transport.request(Method::POST, &["sinks", sink, "pause"])).await
    }

    /// Lets a paused or failed sink go on. With [`StartKind::Latest`] it skips all that waits.
    pub async fn resume_sink(
        &self,
        sink: &str,
        start: Option<StartKind>,
    ) -> Result<Sink, ClientError> {
        let request = self.transport.request(Method::POST, &["sinks", sink, "resume"]);
        read(request.query(&[("start", start.filter(|&start| start == StartKind::Latest))])).await
    }

    /// Lets a failed sink go on without its next result or record, which has this `seq` or offset.
    pub async fn resume_sink_skipping(&self, sink: &str, number: u64) -> Result<Sink, ClientError> {
        let request = self.transport.request(Method::POST, &["sinks", sink, "resume"]);
        read(request.query(&[("skip", number)])).await
    }

    /// Deletes a sink. What it has delivered stays.
    pub async fn delete_sink(&self, sink: &str) -> Result<(), ClientError> {
        send(self.transport.request(Method::DELETE, &["sinks", sink])).await.map(drop)
    }
}
