//! The catalog at start-up: one snapshot applied to an empty one, and what a crash left cleared away.

use std::collections::BTreeSet;

use parking_lot::{Mutex, RwLock};

use super::Catalog;
use crate::base::{Error, Limits};
use crate::clock::timeline::BEGINNING;
use crate::control::{Definitions, Record};
use crate::engine::{Place, Stamp};
use crate::paged::Pool;
use crate::store::{Log, LogId, Store};

impl Catalog {
    pub fn open(store: Store, limits: Limits, definitions: &Definitions) -> Result<Self, Error> {
        let catalog = Self {
            store,
            memory: Pool::new(limits.memory),
            limits,
            streams: RwLock::default(),
            queries: RwLock::default(),
            connectors: RwLock::default(),
            functions: RwLock::default(),
            erasures: Default::default(),
            trash: Mutex::default(),
            emptying: Mutex::default(),
            trimming: Mutex::default(),
            disk_samples: Mutex::default(),
        };
        catalog.apply(&Record::Snapshot(definitions.clone()))?;
        catalog.check_logs()?;
        for stream in catalog.streams() {
            let Ok(ledger) = stream.ledger() else { continue };
            ledger.memory().sources.by_id.retain(|id, _| definitions.connectors.contains_key(id));
        }
        remove_orphans(&catalog.store, definitions)?;
        Ok(catalog)
    }

    /// That of the latest write to any stream or to the control log.
    pub fn latest_stamp(&self, control: &Log) -> Stamp {
        let streams = self.streams();
        let logs = streams.iter().filter_map(|stream| Some(&stream.events().ok()?.log));
        let stamps = logs.chain([control]).filter_map(Log::last_stamp);
        stamps.map(|(time, place)| Stamp { time, place: Place(place) }).fold(BEGINNING, Ord::max)
    }

    /// Damage stays with its stream or query. Any other error stops the start: going on without a
    /// sound log would take it for damaged, and would hide its stamps from the clock.
    fn check_logs(&self) -> Result<(), Error> {
        let (streams, queries, connectors) = (self.streams(), self.queries(), self.connectors());
        let feeds = queries.iter().flat_map(|query| query.feeds.both());
        let mut errors = (streams.iter().map(|stream| stream.ledger().err()))
            .chain(feeds.map(|feed| feed.stored().err()))
            .chain(queries.iter().map(|query| query.run_log.error()))
            .chain(connectors.iter().map(|connector| connector.cursor_error()))
            .flatten();
        errors.find(Error::may_pass).map_or(Ok(()), Err)
    }
}

/// Removes the logs that a crash left behind after their stream, query or sink was deleted.
fn remove_orphans(store: &Store, definitions: &Definitions) -> Result<(), Error> {
    let streams = definitions.streams.values().map(|stream| stream.id);
    let feeds = definitions.queries.values().map(|query| query.feeds.log);
    let runs = BTreeSet::from_iter(definitions.queries.values().filter_map(|it| it.run_log()));
    let live: BTreeSet<u64> =
        streams.chain(feeds).chain(definitions.connectors.keys().copied()).collect();
    for log in store.logs()? {
        let (LogId::Stream(id)
        | LogId::Ledger(id)
        | LogId::Results(id)
        | LogId::Rejects(id)
        | LogId::Sink(id)
        | LogId::Kept(id)
        | LogId::Runs(id)) = log
        else {
            continue;
        };
        if id > definitions.last_id {
            return Err(Error::unreadable(format!("the control log's record of the log {log}")));
        }
        let kept = if log == LogId::Runs(id) { &runs } else { &live };
        if !kept.contains(&id)
            && let Err(error) = store.delete_log(log)
        {
            tracing::warn!(%error, "the files of something deleted could not be removed");
        }
    }
    Ok(())
}
