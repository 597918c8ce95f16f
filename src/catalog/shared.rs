//! What request handlers and workers all hold.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::{Mutex, RwLock};
use tokio::sync::Semaphore;

use super::connector::{Connector, Inside};
use super::disk_use::Samples;
use crate::base::queue::Queue;
use crate::base::signal::Signal;
use crate::base::{Error, Limits};
use crate::clock::timeline::{BEGINNING, Clock, Timeline};
use crate::control::{Definitions, QueryRecord, Role};
use crate::diagnose::metrics::Timings;
use crate::engine::{Place, Stamp};
use crate::feed::Feeds;
use crate::ingest::Job;
use crate::plan::spec::StreamSettings;
use crate::plan::{self, Checked, Retention};
use crate::runtime::checkpoint::Task;
use crate::runtime::query::{Query, Source};
use crate::store::{Log, LogId, Store};
use crate::stream::cache::Cache;
use crate::stream::{Setup, SpareCores, Stream, StreamReader};
use crate::time::Duration;

const REPLAYS_AT_ONCE: usize = 2;

pub struct Shared {
    pub limits: Limits,
    pub timeline: Arc<Timeline>,
    /// The horizon at start-up. Whatever was seen before then follows from the log up to here.
    pub opened_at: Stamp,
    /// Only the committer changes it.
    pub catalog: RwLock<Catalog>,
    pub cache: Arc<Cache>,
    pub spare_cores: Arc<SpareCores>,
    pub writes: Queue<Job>,
    pub checkpoints: Queue<Task>,
    pub keeper: Signal,
    /// Queries that have no runner yet.
    pub unstarted: Mutex<Vec<Arc<Query>>>,
    /// What was deleted and still has files.
    pub trash: Mutex<Vec<Trash>>,
    /// Keeps retention from removing the start that a new query is choosing.
    pub trimming: Mutex<()>,
    /// Why the control log takes no writes, while it does not.
    pub outage: Mutex<Option<Error>>,
    pub is_stopping: AtomicBool,
    /// Each replay for `lateness` holds one, which bounds their memory together.
    pub replays: Arc<Semaphore>,
    pub timings: Timings,
    pub disk_samples: Mutex<Samples>,
    pub store: Store,
}

pub enum Trash {
    Stream(Arc<Stream>),
    Feeds(Arc<Feeds>),
    Connector(Arc<Connector>),
}

#[derive(Default)]
pub struct Catalog {
    pub streams: BTreeMap<String, Arc<Stream>>,
    pub queries: BTreeMap<String, Arc<Query>>,
    pub connectors: BTreeMap<(Role, String), Arc<Connector>>,
}

impl Shared {
    pub fn open(
        store: Store,
        clock: Box<dyn Clock>,
        limits: Limits,
        definitions: &Definitions,
        control: &Log,
    ) -> Result<Self, Error> {
        let catalog = Catalog::open(&store, definitions, &limits)?;
        remove_orphans(&store, definitions)?;
        let logs = catalog.streams.values().filter_map(|stream| Some(&stream.events().ok()?.log));
        let stamps = logs.chain([control]).filter_map(Log::last_stamp);
        let opened_at = stamps
            .map(|(time, place)| Stamp { time, place: Place(place) })
            .fold(BEGINNING, Ord::max);
        let shared = Self {
            limits,
            timeline: Arc::new(Timeline::new(clock, opened_at, definitions.leap)),
            opened_at,
            unstarted: Mutex::new(catalog.queries.values().cloned().collect()),
            catalog: RwLock::new(catalog),
            cache: Arc::default(),
            spare_cores: Arc::default(),
            writes: Queue::default(),
            checkpoints: Queue::default(),
            keeper: Signal::default(),
            trash: Mutex::default(),
            trimming: Mutex::default(),
            outage: Mutex::default(),
            is_stopping: AtomicBool::new(false),
            replays: Arc::new(Semaphore::new(REPLAYS_AT_ONCE)),
            timings: Timings::default(),
            disk_samples: Mutex::default(),
            store,
        };
        shared.checkpoints.push(Task::Sweep);
        Ok(shared)
    }

    pub fn reader(&self, stream: &Arc<Stream>) -> StreamReader {
        StreamReader::new(
            Arc::clone(stream),
            Arc::clone(&self.cache),
            Arc::clone(&self.spare_cores),
        )
    }

    pub fn stream(&self, name: &str) -> Result<Arc<Stream>, Error> {
        let stream = self.catalog.read().streams.get(name).cloned();
        stream.ok_or_else(|| Error::StreamNotFound(name.to_owned()))
    }

    pub fn query(&self, name: &str) -> Result<Arc<Query>, Error> {
        let query = self.catalog.read().queries.get(name).cloned();
        query.ok_or_else(|| Error::QueryNotFound(name.to_owned()))
    }

    pub fn streams(&self) -> Vec<Arc<Stream>> {
        self.catalog.read().streams.values().cloned().collect()
    }

    pub fn queries(&self) -> Vec<Arc<Query>> {
        self.catalog.read().queries.values().cloned().collect()
    }

    pub fn check_free_disk(&self) -> Result<(), Error> {
        let has_room = self.store.free_bytes()? >= self.limits.min_free_disk_bytes;
        if has_room { Ok(()) } else { Err(Error::DiskFull) }
    }

    pub fn check_room_for_streams(&self, more: usize) -> Result<(), Error> {
        let limit = self.limits.max_streams;
        if more > 0 && self.catalog.read().streams.len() + more > limit {
            return Err(Error::LimitExceeded { what: "streams", limit, flag: "--max-streams" });
        }
        Ok(())
    }

    /// Files that cannot be removed now are left for the next call.
    pub fn empty_trash(&self) {
        let all = std::mem::take(&mut *self.trash.lock());
        for trash in all {
            let deleted = match &trash {
                Trash::Stream(stream) => stream.delete_files(&self.store),
                Trash::Connector(connector) => connector.delete_files(&self.store),
                Trash::Feeds(feeds) => {
                    feeds.both().iter().try_for_each(|feed| feed.delete_files(&self.store))
                }
            };
            if let Err(error) = deleted {
                tracing::warn!(%error, "the files of something deleted could not be removed");
                self.trash.lock().push(trash);
            }
        }
    }
}

impl Catalog {
    fn open(store: &Store, definitions: &Definitions, limits: &Limits) -> Result<Self, Error> {
        let mut catalog = Self::default();
        for (name, record) in &definitions.streams {
            let setup = Setup { rules: record.settings.check()?, record: Arc::clone(record) };
            let stream = Stream::open(store, setup);
            tolerate_damage(stream.ledger())?;
            catalog.streams.insert(name.clone(), Arc::new(stream));
        }
        let mut records: Vec<_> = definitions.queries.values().collect();
        records.sort_by_key(|record| record.id);
        for record in records {
            let as_registered = AsRegistered { record, catalog: &catalog };
            let checked = plan::compile(&record.spec, &as_registered, &limits.plan)
                .map(Arc::new)
                .map_err(|faults| format!("its spec is no longer accepted: {faults}"));
            let keep_all = Retention { max_age: Some(Duration::MAX), max_bytes: None };
            let policy = checked.as_ref().map_or(keep_all, |checked| checked.retention);
            let feeds = Arc::new(Feeds::open(store, &record.feeds, policy));
            feeds.both().iter().try_for_each(|feed| tolerate_damage(feed.stored()))?;
            *feeds.owner() = Some(record.id);
            catalog.add_query(Arc::clone(record), checked, feeds)?;
        }
        catalog.open_connectors(store, definitions)?;
        Ok(catalog)
    }

    fn open_connectors(&mut self, store: &Store, definitions: &Definitions) -> Result<(), Error> {
        for record in definitions.connectors.values() {
            let inside = Inside::find(self, &record.inside, record.query.is_some())
                .map_err(|_| Error::unreadable(format!("the definition of `{}`", record.inside)))?;
            let connector = Connector::open(store, Arc::clone(record), inside);
            tolerate_damage(connector.cursor_error().map_or(Ok(()), Err))?;
            self.connectors.insert((record.role, record.name.clone()), Arc::new(connector));
        }
        for ledger in self.streams.values().filter_map(|stream| stream.ledger().ok()) {
            ledger.memory().sources.by_id.retain(|id, _| definitions.connectors.contains_key(id));
        }
        Ok(())
    }

    pub fn add_query(
        &mut self,
        record: Arc<QueryRecord>,
        checked: Result<Arc<Checked>, String>,
        feeds: Arc<Feeds>,
    ) -> Result<Arc<Query>, Error> {
        let sources = record.sources.iter().map(|source| {
            let found = if source.is_query {
                self.queries.get(&source.name).cloned().map(Source::Query)
            } else {
                self.streams.get(&source.name).cloned().map(Source::Stream)
            };
            found.ok_or_else(|| Error::unreadable(format!("the definition of `{}`", source.name)))
        });
        let sources = sources.collect::<Result<_, _>>()?;
        let query = Arc::new(Query::new(record, checked, sources, feeds));
        if let Some(replaced) = self.queries.insert(query.name.clone(), Arc::clone(&query)) {
            replaced.retire();
        }
        query.sources.iter().for_each(|source| source.readers().add(&query.name, &query.chain));
        Ok(query)
    }
}

/// Damage stays with its stream or query. Any other error stops the start: going on without a sound
/// log would take it for damaged, and would hide its stamps from the clock.
fn tolerate_damage<T>(opened: Result<T, Error>) -> Result<(), Error> {
    opened.err().filter(Error::may_pass).map_or(Ok(()), Err)
}

/// The catalog that a stored query was compiled against.
struct AsRegistered<'a> {
    record: &'a QueryRecord,
    catalog: &'a Catalog,
}

impl plan::Catalog for AsRegistered<'_> {
    fn stream(&self, name: &str) -> Option<StreamSettings> {
        self.record.settings.get(name).cloned()
    }

    fn query(&self, name: &str) -> Option<Arc<Checked>> {
        self.catalog.queries.get(name)?.checked.clone().ok()
    }
}

/// Removes the logs that a crash left behind after their stream, query or sink was deleted.
fn remove_orphans(store: &Store, definitions: &Definitions) -> Result<(), Error> {
    let streams = definitions.streams.values().map(|stream| stream.id);
    let feeds = definitions.queries.values().map(|query| query.feeds.log);
    let live: BTreeSet<u64> =
        streams.chain(feeds).chain(definitions.connectors.keys().copied()).collect();
    for log in store.logs()? {
        let (LogId::Stream(id)
        | LogId::Ledger(id)
        | LogId::Results(id)
        | LogId::Rejects(id)
        | LogId::Sink(id)) = log
        else {
            continue;
        };
        if id > definitions.last_id {
            return Err(Error::unreadable(format!("the control log's record of the log {log}")));
        }
        if !live.contains(&id)
            && let Err(error) = store.delete_log(log)
        {
            tracing::warn!(%error, "the files of something deleted could not be removed");
        }
    }
    Ok(())
}
