//! Streams: their settings, their status and their records.

use std::sync::Arc;

use serde_json::{Value, json};

use super::waiting::blocking;
use super::{Change, Service};
use crate::base::{Error, names};
use crate::plan::spec::StreamSettings;
use crate::plan::{Retention, read_stream_settings};
use crate::runtime::query::Source;
use crate::stream::{RecordsPage, RowsPage, RowsWanted, Stream, read_records};
use crate::time::ClockTime;

#[derive(Clone, Debug)]
pub struct StreamStatus {
    pub name: String,
    pub settings: StreamSettings,
    pub created: ClockTime,
    pub first_offset: u64,
    pub next_offset: u64,
    pub stored_bytes: u64,
    pub partition_count: usize,
    pub readers: Vec<String>,
    pub retention_held_by: Option<String>,
    /// Damage that was found in its log.
    pub error: Option<String>,
}

impl Service {
    pub async fn put_stream(
        &self,
        name: &str,
        settings: StreamSettings,
    ) -> Result<(Change, StreamStatus), Error> {
        self.define_stream(name, settings, true).await
    }

    pub(super) async fn define_stream(
        &self,
        name: &str,
        settings: StreamSettings,
        reconfigures: bool,
    ) -> Result<(Change, StreamStatus), Error> {
        names::check_stream(name)?;
        let (parts, name) = (self.parts()?, name.to_owned());
        let settings = blocking(|| settings.check().map(|_| settings)).await??;
        let (change, stream) = parts
            .writes
            .commit(move |committer| committer.put_stream(name, settings, reconfigures))
            .await?;
        Ok((change, status(&stream)))
    }

    /// `patch` is a JSON merge patch of its settings.
    pub async fn patch_stream(&self, name: &str, patch: Value) -> Result<StreamStatus, Error> {
        names::check_stream(name)?;
        let has_default = self.parts()?.runtime.limits.event_retention != Retention::default();
        let change = move |present: StreamSettings| {
            let mut json = json!(present);
            merge(&mut json, patch);
            let mut settings = read_stream_settings(&json)?;
            // A retention that is left out would be kept as it is, and this one was named.
            if has_default && present.retention.is_some() {
                settings.retention.get_or_insert_default();
            }
            Ok(settings)
        };
        self.amend_stream(name, change).await?;
        self.stream(name)
    }

    /// Changes the settings of a stream that exists, with no other change in between.
    pub(super) async fn amend_stream(
        &self,
        name: &str,
        change: impl FnOnce(StreamSettings) -> Result<StreamSettings, Error> + Send + 'static,
    ) -> Result<Change, Error> {
        let (parts, name) = (self.parts()?, name.to_owned());
        let catalog = Arc::clone(&parts.catalog);
        let amended = parts.writes.commit(move |committer| {
            let settings = change(catalog.stream(&name)?.setup().record.settings.clone())?;
            committer.put_stream(name, settings, true)
        });
        Ok(amended.await?.0)
    }

    /// Waits for the sinks that write to the stream, as a read of a query waits for that.
    pub async fn await_writers(&self, name: &str) {
        if let Ok(parts) = self.parts()
            && let Ok(stream) = parts.catalog.stream(name)
        {
            parts.await_writers(&[Source::Stream(stream)]).await;
        }
    }

    pub fn stream(&self, name: &str) -> Result<StreamStatus, Error> {
        names::check_stream(name)?;
        Ok(status(&*self.parts()?.catalog.stream(name)?))
    }

    pub fn streams(&self) -> Vec<StreamStatus> {
        let streams = self.parts().map(|parts| parts.catalog.streams()).unwrap_or_default();
        streams.iter().map(|stream| status(stream)).collect()
    }

    pub async fn delete_stream(&self, name: &str) -> Result<(), Error> {
        names::check_stream(name)?;
        let (parts, name) = (self.parts()?, name.to_owned());
        parts.writes.commit(|committer| committer.delete_stream(name)).await?;
        blocking(move || _ = parts.catalog.empty_trash()).await
    }

    /// Begins at the first retained record if `from` is earlier.
    pub async fn records(
        &self,
        name: &str,
        from: Option<u64>,
        limit: usize,
    ) -> Result<RecordsPage, Error> {
        names::check_stream(name)?;
        self.await_writers(name).await;
        let stream = self.parts()?.catalog.stream(name)?;
        self.0.memory.read(move || read_records(&stream, from.unwrap_or(0), limit)).await
    }

    /// One that does not exist is not.
    pub fn is_keyed(&self, name: &str) -> bool {
        self.parts().and_then(|parts| parts.catalog.stream(name)).is_ok_and(|it| it.is_keyed())
    }

    /// They include every append that has been answered.
    pub async fn rows(&self, name: &str, wanted: RowsWanted) -> Result<RowsPage, Error> {
        names::check_stream(name)?;
        self.await_writers(name).await;
        let parts = self.parts()?;
        let (stream, now) = (parts.catalog.stream(name)?, parts.runtime.timeline.now());
        self.0.memory.read(move || stream.rows(&wanted, now)).await
    }
}

/// RFC 7396, but a `null` stays. Settings read it as left out, and still refuse a name that is misspelt.
fn merge(target: &mut Value, patch: Value) {
    match (target, patch) {
        (Value::Object(members), Value::Object(patch)) => {
            for (name, value) in patch {
                merge(members.entry(name).or_insert(Value::Null), value);
            }
        }
        (target, patch) => *target = patch,
    }
}

fn status(stream: &Stream) -> StreamStatus {
    let record = Arc::clone(&stream.setup().record);
    let log = stream.events().ok().map(|events| &events.log);
    let readers = stream.readers.names();
    StreamStatus {
        name: record.name.clone(),
        settings: record.settings.clone(),
        created: record.created,
        first_offset: log.map_or(0, |log| log.start().item),
        next_offset: log.map_or(0, |log| log.end().item),
        stored_bytes: log.map_or(0, |log| log.bytes()) + stream.kept_bytes(),
        partition_count: stream.ledger().map_or(0, |ledger| ledger.memory().partitions.count()),
        retention_held_by: stream.held_by.lock().clone().filter(|name| readers.contains(name)),
        readers,
        error: stream.damage(),
    }
}
