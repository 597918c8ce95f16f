//! Which of a request's events `--max-partitions` has no room for.

use std::sync::Arc;

use super::Service;
use crate::base::Error;
use crate::event::Events;
use crate::stream::Stream;
use crate::stream::partitions::Partitions;

pub struct PartitionRoom {
    /// `None` if it is still to be created.
    stream: Option<Arc<Stream>>,
    limit: usize,
}

impl Service {
    pub fn partition_room(&self, stream: &str) -> Result<PartitionRoom, Error> {
        let parts = self.parts()?;
        Ok(PartitionRoom {
            stream: parts.catalog.stream(stream).ok(),
            limit: parts.runtime.limits.max_partitions,
        })
    }
}

impl PartitionRoom {
    /// Their indices in order. Another request may yet take the places of the rest.
    pub fn surplus(&self, events: &Events) -> Result<Vec<usize>, Error> {
        let find = |known: &Partitions| known.surplus(events, self.limit, |_| false);
        Ok(match &self.stream {
            Some(stream) => find(&stream.ledger()?.memory().partitions),
            None => find(&Partitions::default()),
        })
    }

    pub fn refusal(&self) -> Error {
        Error::too_many_partitions(self.limit)
    }
}
