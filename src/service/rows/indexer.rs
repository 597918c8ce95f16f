//! Keeps the indexes up to date between lookups, saves them, and removes those that are of no use.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::results_of;
use crate::base::Error;
use crate::base::signal::Turn;
use crate::runtime::query::Query;
use crate::service::Parts;

const RETRY: Duration = Duration::from_secs(5);

pub struct Indexer(pub(in crate::service) Arc<Parts>);

impl Indexer {
    /// Does a bounded piece of work for each index.
    pub fn turn(&self) -> Turn {
        let Parts { indexes, runtime, .. } = &*self.0;
        let (all, uptime) = (indexes.all(), runtime.timeline.uptime());
        let queries = if all.is_empty() { BTreeMap::new() } else { self.queries() };
        let mut wait = None;
        for (log, index) in all {
            let results = queries.get(&log).map(|query| results_of(query));
            let growing = results.filter(|_| index.check().is_ok());
            let room = growing.map_or(Ok(()), |results| self.0.check_room(&index, results));
            let next = match room.and_then(|()| indexes.tend(&index, results, uptime)) {
                Ok(next) => next,
                Err(Error::DiskFull | Error::ResultsLost) => Some(RETRY),
                Err(error) => {
                    tracing::warn!(%error, "an index of rows could not be kept up to date");
                    Some(RETRY)
                }
            };
            wait = [wait, next].into_iter().flatten().min();
        }
        match [wait, indexes.expire_moments(uptime)].into_iter().flatten().min() {
            Some(Duration::ZERO) => Turn::Again,
            wait => Turn::Wait(wait),
        }
    }

    /// For a server that is stopping.
    pub fn save_all(&self) {
        let (indexes, queries) = (&self.0.indexes, self.queries());
        for (log, index) in indexes.all() {
            if let Some(Err(error)) =
                queries.get(&log).map(|it| indexes.save(&index, results_of(it)))
            {
                tracing::warn!(%error, "an index of rows could not be saved");
            }
        }
    }

    /// By the number of their logs.
    fn queries(&self) -> BTreeMap<u64, Arc<Query>> {
        self.0
            .catalog
            .queries()
            .into_iter()
            .map(|query| (query.record().feeds.log, query))
            .collect()
    }
}

impl Parts {
    pub(in crate::service) fn add_index_metrics(&self, registry: &mut Registry) {
        let sizes = Family::<Vec<(&str, String)>, Gauge>::default();
        for query in self.catalog.queries() {
            let bytes = self.indexes.bytes(query.record().feeds.log);
            sizes.get_or_create(&vec![("query", query.name.clone())]).set(bytes.cast_signed());
        }
        registry.register("query_index_bytes", "The files of the indexes behind /rows", sizes);
    }
}
