//! Creates, reconfigures and deletes streams.

use std::sync::Arc;

use super::{Change, Committer};
use crate::base::Error;
use crate::control::{Record, StreamRecord};
use crate::plan::Retention;
use crate::plan::spec::StreamSettings;
use crate::stream::Stream;

impl Committer {
    /// With `reconfigures` off, a stream that exists stays as it is.
    pub fn put_stream(
        &mut self,
        name: String,
        mut settings: StreamSettings,
        reconfigures: bool,
    ) -> Result<(Change, Arc<Stream>), Error> {
        let old = self.catalog.stream(&name).ok().map(|it| Arc::clone(&it.setup().record));
        // Leaving `retention` out must delete nothing, as falling back on the server's might.
        if settings.retention.is_none()
            && self.runtime.limits.event_retention != Retention::default()
        {
            settings.retention = old.as_ref().and_then(|old| old.settings.retention.clone());
        }
        let stamp = self.stamp();
        let (change, id, created) = match old {
            Some(old) if !reconfigures || old.settings == settings => {
                return Ok((Change::Unchanged, self.catalog.stream(&name)?));
            }
            Some(old) if self.would_lose_rows(&old, &settings)? => {
                let message = "cannot change once the stream has events: give the one that it has, \
                               or delete the stream and create it again";
                return Err(Error::fault("primary_key", message));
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

    /// Deletes hold only the old key, and retention keeps only its rows.
    fn would_lose_rows(&self, old: &StreamRecord, new: &StreamSettings) -> Result<bool, Error> {
        let key = &old.settings.primary_key;
        Ok(key.is_some()
            && *key != new.primary_key
            && self.catalog.stream(&old.name)?.events()?.log.end().item > 0)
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
