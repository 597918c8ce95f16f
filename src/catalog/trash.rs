//! What was deleted and still has files. `apply` removes none, since it may be only a follower's.

use std::sync::Arc;

use super::Catalog;
use super::connector::Connector;
use crate::control::RunLog;
use crate::feed::Feeds;
use crate::stream::Stream;

pub enum Trash {
    Stream(Arc<Stream>),
    Feeds(Arc<Feeds>),
    Runs(RunLog),
    Connector(Arc<Connector>),
}

impl Catalog {
    /// Removes the files of idempotency keys that no ledger holds, and says whether it could.
    pub fn collect_keys(&self) -> bool {
        self.store.keys().collect(|_| false).unwrap_or_else(|error| {
            tracing::warn!(%error, "the files of old idempotency keys could not be removed");
            false
        })
    }

    /// Files that cannot be removed now are left for the next call. Tells whether none is.
    pub fn empty_trash(&self) -> bool {
        let _emptying = self.emptying.lock();
        let all = std::mem::take(&mut *self.trash.lock());
        for trash in all {
            let deleted = match &trash {
                Trash::Stream(stream) => {
                    stream.delete_files(&self.store).map(|()| _ = self.collect_keys())
                }
                Trash::Connector(connector) => connector.delete_files(&self.store),
                Trash::Runs(log) => log.delete_files(&self.store),
                Trash::Feeds(feeds) => {
                    feeds.both().iter().try_for_each(|feed| feed.delete_files(&self.store))
                }
            };
            if let Err(error) = deleted {
                tracing::warn!(%error, "the files of something deleted could not be removed");
                self.trash.lock().push(trash);
            }
        }
        self.trash.lock().is_empty()
    }
}
