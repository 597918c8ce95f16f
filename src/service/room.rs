//! Which of a request's events `--max-partitions` has no room for.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Service;
use crate::base::Error;
use crate::event::Decoded;
use crate::stream::Stream;
use crate::stream::partitions::Partitions;

pub struct PartitionRoom {
    /// `None` if it is still to be created.
    stream: Option<Arc<Stream>>,
    limit: usize,
    /// The new partitions of the request's earlier pieces.
    taken: BTreeSet<String>,
}

impl Service {
    pub fn partition_room(&self, stream: &str) -> Result<PartitionRoom, Error> {
        let parts = self.parts()?;
        Ok(PartitionRoom {
            stream: parts.catalog.stream(stream).ok(),
            limit: parts.runtime.limits.max_partitions,
            taken: BTreeSet::new(),
        })
    }
}

impl PartitionRoom {
    /// Skips the events that find no place, and counts the places of the others as taken. Another
    /// request may yet be first to them.
    pub fn fit(&mut self, decoded: &mut Decoded) -> Result<(), Error> {
        let Self { stream, limit, taken } = self;
        let ledger = stream.as_ref().map(|stream| stream.ledger()).transpose()?;
        let none = Partitions::default();
        let with_known = |act: &mut dyn FnMut(&Partitions)| match ledger {
            Some(ledger) => act(&ledger.memory().partitions),
            None => act(&none),
        };
        let mut surplus = Vec::new();
        with_known(&mut |known| {
            surplus = known.surplus_beside(taken, &decoded.events, *limit, |_| false);
        });
        if !surplus.is_empty() {
            decoded.skip_events(&surplus, &Error::too_many_partitions(*limit).to_string());
        }
        let names = decoded.events.partitions();
        with_known(&mut |known| taken.extend(names.iter().filter(|it| !known.has(it)).cloned()));
        Ok(())
    }
}
