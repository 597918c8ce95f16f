//! The streams, queries, sources, sinks and functions that exist, and how long their logs are kept.
//!
//! Nothing changes it but [`Catalog::apply`], with a record of the control log.

mod apply;
pub mod cleaner;
pub mod connector;
pub mod disk_use;
mod erasures;
mod functions;
mod open;
mod trash;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard, RwLock};
use tokio::sync::watch;

use self::connector::Connector;
use self::disk_use::Samples;
use self::functions::Function;
use self::trash::Trash;
use crate::base::{Error, Limits, Role};
use crate::control::{ConnectorRecord, ErasureRecord};
use crate::paged::Pool;
use crate::runtime::query::Query;
use crate::store::Store;
use crate::stream::Stream;

pub struct Catalog {
    store: Store,
    limits: Limits,
    /// That of the whole server, since streams draw on it before any query runs.
    pub memory: Pool,
    streams: RwLock<BTreeMap<String, Arc<Stream>>>,
    queries: RwLock<BTreeMap<String, Arc<Query>>>,
    connectors: RwLock<BTreeMap<(Role, String), Arc<Connector>>>,
    functions: RwLock<BTreeMap<String, Function>>,
    /// By target.
    pub erasures: watch::Sender<BTreeMap<u64, Arc<ErasureRecord>>>,
    trash: Mutex<Vec<Trash>>,
    emptying: Mutex<()>,
    trimming: Mutex<()>,
    disk_samples: Mutex<Samples>,
}

impl Catalog {
    pub fn stream(&self, name: &str) -> Result<Arc<Stream>, Error> {
        let stream = self.streams.read().get(name).cloned();
        stream.ok_or_else(|| Error::StreamNotFound(name.to_owned()))
    }

    pub fn query(&self, name: &str) -> Result<Arc<Query>, Error> {
        let query = self.queries.read().get(name).cloned();
        query.ok_or_else(|| Error::QueryNotFound(name.to_owned()))
    }

    pub fn connector(&self, role: Role, name: &str) -> Result<Arc<Connector>, Error> {
        let connector = self.connectors.read().get(&(role, name.to_owned())).cloned();
        connector.ok_or_else(|| Error::ConnectorNotFound { role, name: name.to_owned() })
    }

    pub fn streams(&self) -> Vec<Arc<Stream>> {
        self.streams.read().values().cloned().collect()
    }

    pub fn queries(&self) -> Vec<Arc<Query>> {
        self.queries.read().values().cloned().collect()
    }

    pub fn connectors(&self) -> Vec<Arc<Connector>> {
        self.connectors.read().values().cloned().collect()
    }

    /// Keeps retention from removing the start that a new reader is choosing.
    pub fn hold_retention(&self) -> MutexGuard<'_, ()> {
        self.trimming.lock()
    }

    pub fn check_free_disk(&self) -> Result<(), Error> {
        self.limits.check_free_disk(&self.store)
    }

    pub fn check_no_backup(&self) -> Result<(), Error> {
        Ok(self.store.check_no_backup()?)
    }

    pub fn check_room_for_streams(&self, more: usize) -> Result<(), Error> {
        let count = self.streams.read().len();
        check_room(count, more, self.limits.max_streams, "streams", "--max-streams")
    }

    pub fn check_room_for_query(&self) -> Result<(), Error> {
        let count = self.queries.read().len();
        check_room(count, 1, self.limits.max_queries, "queries", "--max-queries")
    }

    pub fn check_room_for_connector(&self) -> Result<(), Error> {
        let count = self.connectors.read().len();
        check_room(count, 1, self.limits.max_connectors, "sources and sinks", "--max-connectors")
    }

    /// Fails if a source or a sink uses that stream or query.
    pub fn check_unconnected(&self, name: &str, is_query: bool) -> Result<(), Error> {
        self.check_unused(name, is_query, |_| true)
    }

    /// The same for a stream, but for those that SQL statements have made for it.
    pub fn check_unused_but_by_statements(&self, name: &str) -> Result<(), Error> {
        self.check_unused(name, false, |record| record.table.options.is_none())
    }

    fn check_unused(
        &self,
        name: &str,
        is_query: bool,
        counts: impl Fn(&ConnectorRecord) -> bool,
    ) -> Result<(), Error> {
        let records = self.connectors().into_iter().map(|connector| connector.record());
        let user = records.filter(|record| counts(record)).find(|record| {
            (record.inside == name && record.query.is_some() == is_query)
                || (!is_query && record.table.target.as_deref() == Some(name))
        });
        user.map_or(Ok(()), |user| {
            let (role, connector) = (user.role, user.name.clone());
            Err(Error::Connected { name: name.to_owned(), is_query, role, connector })
        })
    }
}

pub fn check_room(
    count: usize,
    more: usize,
    limit: usize,
    what: &'static str,
    flag: &'static str,
) -> Result<(), Error> {
    if more > 0 && count + more > limit {
        return Err(Error::LimitExceeded { what, limit, flag });
    }
    Ok(())
}
