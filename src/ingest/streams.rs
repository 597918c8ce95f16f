//! Creates, reconfigures and deletes streams.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::Committer;
use crate::base::Error;
use crate::catalog::shared::Trash;
use crate::control::{Record, StreamRecord};
use crate::plan::spec::StreamSettings;
use crate::plan::{Retention, StreamRules};
use crate::service::Change;
use crate::stream::{Setup, Stream};

impl Committer {
    /// With `reconfigures` off, a stream that exists stays as it is.
    pub fn put_stream(
        &mut self,
        name: String,
        (settings, rules): (StreamSettings, StreamRules),
        reconfigures: bool,
    ) -> Result<(Change, Arc<Stream>), Error> {
        let existing = self.shared.stream(&name).ok();
        let (settings, rules) = self.keep_retention(existing.as_deref(), settings, rules);
        let stamp = self.stamp();
        let (id, created) = match &existing {
            Some(stream) if !reconfigures || stream.setup().record.settings == settings => {
                return Ok((Change::Unchanged, Arc::clone(stream)));
            }
            // Allowed on a full disk, since a shorter retention is a way to free it.
            Some(stream) => (stream.id, stream.setup().record.created),
            None => {
                self.shared.check_room_for_streams(1)?;
                self.shared.check_free_disk()?;
                (self.control.definitions.last_id + 1, stamp.time)
            }
        };
        let record = Arc::new(StreamRecord { id, name, created, settings });
        self.record(stamp, vec![Record::Stream(Arc::clone(&record))])?;
        let setup = Setup { record, rules };
        let outcome = match existing {
            Some(stream) => {
                stream.reconfigure(setup);
                (Change::Changed, stream)
            }
            None => (Change::Created, self.add_stream(setup)),
        };
        self.announce(stamp);
        Ok(outcome)
    }

    /// Leaving `retention` out must delete nothing, as falling back on the server's might.
    fn keep_retention(
        &self,
        existing: Option<&Stream>,
        settings: StreamSettings,
        rules: StreamRules,
    ) -> (StreamSettings, StreamRules) {
        let falls_back = settings.retention.is_none()
            && self.shared.limits.event_retention != Retention::default();
        let Some(before) = existing.filter(|_| falls_back).map(Stream::setup) else {
            return (settings, rules);
        };
        let retention = before.record.settings.retention.clone();
        let rules = StreamRules { retention: before.rules.retention, ..rules };
        (StreamSettings { retention, ..settings }, rules)
    }

    pub fn delete_stream(&mut self, name: String) -> Result<(), Error> {
        let stream = self.shared.stream(&name)?;
        self.shared.check_unconnected(&name, false)?;
        if let Some(reader) = stream.readers.names().into_iter().next() {
            return Err(Error::StreamInUse { name, reader });
        }
        let stamp = self.stamp();
        self.record(stamp, vec![Record::StreamDeleted { name }])?;
        stream.is_deleted.store(true, Ordering::SeqCst);
        self.shared.catalog.write().streams.remove(&stream.name);
        self.shared.trash.lock().push(Trash::Stream(stream));
        self.announce(stamp);
        Ok(())
    }

    pub(super) fn add_stream(&self, setup: Setup) -> Arc<Stream> {
        let stream = Arc::new(Stream::open(&self.shared.store, setup));
        self.shared.catalog.write().streams.insert(stream.name.clone(), Arc::clone(&stream));
        stream
    }
}
