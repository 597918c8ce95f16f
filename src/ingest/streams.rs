//! Creates, reconfigures and deletes streams.

use std::sync::Arc;

use super::{Change, Committer};
use crate::base::{Error, Limits};
use crate::control::{Record, StreamRecord};
use crate::plan::Retention;
use crate::plan::spec::StreamSettings;
use crate::stream::Stream;

impl Committer {
    /// With `reconfigures` off, a stream that exists stays as it is.
    pub fn put_stream(
        &mut self,
        name: String,
        settings: StreamSettings,
        reconfigures: bool,
    ) -> Result<(Change, Arc<Stream>), Error> {
        let stream = self.catalog.stream(&name).ok();
        let old = stream.as_ref().map(|it| Arc::clone(&it.setup().record));
        let settings = match &old {
            Some(old) if !reconfigures => old.settings.clone(),
            _ => settings_after(stream.as_deref(), settings, &self.runtime.limits)?,
        };
        let stamp = self.stamp();
        let (change, id, created) = match old {
            Some(old) if old.settings == settings => {
                return Ok((Change::Unchanged, self.catalog.stream(&name)?));
            }
            // Allowed on a full disk, since a shorter retention is a way to free it.
            Some(old) => (Change::Changed, old.id, old.created),
            None => {
                self.catalog.check_room_for_streams(1)?;
                self.catalog.check_free_disk()?;
                (Change::Created, self.control.definitions.last_id + 1, stamp.time)
            }
        };
        // A record that cannot be applied would stop every later start.
        settings.check()?;
        settings.check_calls(&|name| self.catalog.function(name).ok()?.script)?;
        let record = StreamRecord { id, name: name.clone(), created, settings };
        self.commit(stamp, &[Record::Stream(Arc::new(record))])?;
        Ok((change, self.catalog.stream(&name)?))
    }

    pub fn delete_stream(&mut self, name: String) -> Result<(), Error> {
        let stream = self.catalog.stream(&name)?;
        self.catalog.check_unconnected(&name, false)?;
        if let Some(reader) = stream.readers.names().into_iter().next() {
            return Err(Error::StreamInUse { name, reader });
        }
        self.commit_one(Record::StreamDeleted { name })
    }
}

/// What a stream that is given these settings ends up with, if it can take them.
pub fn settings_after(
    stream: Option<&Stream>,
    mut settings: StreamSettings,
    limits: &Limits,
) -> Result<StreamSettings, Error> {
    let old = stream.map(|it| it.setup().record.settings.clone()).unwrap_or_default();
    // Leaving `retention` out must delete nothing, as falling back on the server's might.
    if settings.retention.is_none() && limits.event_retention != Retention::default() {
        settings.retention = old.retention;
    }
    let count = settings.partitions.as_ref().map_or(0, Vec::len);
    if count > limits.max_partitions && settings.partitions != old.partitions {
        return Err(Error::too_many_partitions(limits.max_partitions));
    }
    // Deletes hold only the old key, and retention keeps only its rows.
    if let Some(stream) =
        stream.filter(|_| old.primary_key.is_some() && old.primary_key != settings.primary_key)
        && stream.events()?.log.end().item > 0
    {
        let message = "cannot change once the stream has events: give the one that it has, or \
                       delete the stream and create it again";
        return Err(Error::fault("primary_key", message));
    }
    Ok(settings)
}
