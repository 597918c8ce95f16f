//! Puts a record of the control log into effect.
//!
//! The outcome depends on the record and those before it alone. So it is the same in the process that
//! wrote the record, at a later start, and in one that follows the log.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::Catalog;
use super::connector::{Connector, LocalEnd};
use super::trash::Trash;
use crate::base::Error;
use crate::control::{ConnectorRecord, Definitions, QueryRecord, Record, RunLog, StreamRecord};
use crate::feed::{EndReason, FeedStatus, Feeds};
use crate::plan::{Checked, Retention};
use crate::runtime::query::{Query, Source};
use crate::stream::{Stream, StreamConfig};
use crate::time::Duration;

/// What a record means for whoever runs the queries.
#[derive(Default)]
pub struct Applied {
    pub added: Vec<Arc<Query>>,
    pub retired: Vec<Arc<Query>>,
}

impl Catalog {
    /// Call from one thread, in the log's order. It fails only for a record that makes no sense.
    pub fn apply(&self, record: &Record) -> Result<Applied, Error> {
        let mut applied = Applied::default();
        match record {
            Record::Stream(stream) => self.put_stream(stream)?,
            Record::StreamDeleted { name } => self.remove_stream(name),
            Record::Query(query) => self.put_query(query, &mut applied)?,
            Record::QueryDeleted { name, .. } => self.remove_query(name, &mut applied),
            Record::Connector(connector) => self.put_connector(connector)?,
            Record::ConnectorDeleted { id } => self.remove_connectors(|other| other == *id),
            Record::Function(function) => self.put_function(function),
            Record::FunctionDeleted { name } => drop(self.functions.write().remove(name)),
            Record::Erasure(erasure) => self.put_erasure(erasure),
            Record::Leap(_) => {}
            Record::Snapshot(definitions) => self.put_all(definitions, &mut applied)?,
        }
        Ok(applied)
    }

    /// The records that led to a snapshot may be gone, so a name in it may mean something new.
    fn put_all(&self, all: &Definitions, applied: &mut Applied) -> Result<(), Error> {
        self.functions.write().retain(|name, _| all.functions.contains_key(name));
        all.functions.values().for_each(|record| self.put_function(record));
        self.erasures.send_replace(all.erasures.clone());
        self.remove_connectors(|id| !all.connectors.contains_key(&id));
        for query in self.queries() {
            let log = all.queries.get(&query.name).map(|record| record.feeds.log);
            if log != Some(query.record().feeds.log) {
                self.remove_query(&query.name, applied);
            }
        }
        for stream in self.streams() {
            if all.streams.get(&stream.name).map(|record| record.id) != Some(stream.id) {
                self.remove_stream(&stream.name);
            }
        }
        all.streams.values().try_for_each(|record| self.put_stream(record))?;
        let mut queries = Vec::from_iter(all.queries.values());
        queries.sort_by_key(|record| record.id);
        queries.into_iter().try_for_each(|record| self.put_query(record, applied))?;
        all.connectors.values().try_for_each(|record| self.put_connector(record))
    }

    fn put_stream(&self, record: &Arc<StreamRecord>) -> Result<(), Error> {
        let setup = StreamConfig { rules: record.settings.check()?, record: Arc::clone(record) };
        if let Ok(stream) = self.stream(&record.name) {
            stream.reconfigure(setup);
        } else {
            let stream = Arc::new(Stream::open(&self.store, &self.memory, setup));
            self.streams.write().insert(record.name.clone(), stream);
        }
        Ok(())
    }

    fn remove_stream(&self, name: &str) {
        let Some(stream) = self.streams.write().remove(name) else { return };
        stream.is_deleted.store(true, Ordering::SeqCst);
        self.trash.lock().push(Trash::Stream(stream));
    }

    fn put_query(&self, record: &Arc<QueryRecord>, applied: &mut Applied) -> Result<(), Error> {
        let old = self.query(&record.name).ok();
        if let Some(query) = old.as_ref().filter(|old| old.id == record.id) {
            if query.record().spec != record.spec {
                query.feeds.set_retention(retention_of(&record.checked()));
            }
            query.amend(Arc::clone(record));
            return Ok(());
        }
        let (sources, checked) = (self.sources_of(record)?, record.checked());
        let retention = retention_of(&checked);
        let feeds = match &old {
            Some(old) => Arc::clone(&old.feeds),
            None => Arc::new(Feeds::open(&self.store, &record.feeds, retention)),
        };
        feeds.set_owner(Some(record.id));
        feeds.set_retention(retention);
        feeds.set_jumps(&record.feeds.jumps);
        feeds.announce(FeedStatus::default());

        let run_log = RunLog::open(&self.store, record);
        let query = Arc::new(Query::new(Arc::clone(record), checked, sources, feeds, run_log));
        // Under the lock, so that whoever finds the old one retired finds its successor.
        let mut queries = self.queries.write();
        queries.insert(query.name.clone(), Arc::clone(&query));
        old.iter().for_each(|old| old.retire());
        query.sources.iter().for_each(|source| source.readers().add(&query.name, &query.chain));
        drop(queries);
        // After a reset of the clock, a query's successor has the same runs.
        if let Some(old) = old.as_ref().filter(|old| old.record().run_log() != record.run_log()) {
            self.trash.lock().push(Trash::Runs(old.run_log.clone()));
        }
        applied.retired.extend(old);
        applied.added.push(query);
        Ok(())
    }

    fn sources_of(&self, record: &QueryRecord) -> Result<Vec<Source>, Error> {
        let sources = record.sources.iter().map(|source| {
            let found = match source.is_query {
                true => self.query(&source.name).map(Source::Query),
                false => self.stream(&source.name).map(Source::Stream),
            };
            found.map_err(|_| undefined(&source.name))
        });
        sources.collect()
    }

    fn remove_query(&self, name: &str, applied: &mut Applied) {
        let Some(query) = self.queries.write().remove(name) else { return };
        query.feeds.set_owner(None);
        query.feeds.announce(FeedStatus { watermark: None, end: Some(EndReason::Deleted) });
        query.retire();
        let logs = [Trash::Feeds(Arc::clone(&query.feeds)), Trash::Runs(query.run_log.clone())];
        self.trash.lock().extend(logs);
        applied.retired.push(query);
    }

    fn put_connector(&self, record: &Arc<ConnectorRecord>) -> Result<(), Error> {
        if let Ok(connector) = self.connector(record.role, &record.name) {
            connector.amend(Arc::clone(record));
            return Ok(());
        }
        let inside = LocalEnd::find(self, &record.inside, record.query.is_some())
            .map_err(|_| undefined(&record.inside))?;
        let connector = Arc::new(Connector::open(&self.store, Arc::clone(record), inside));
        self.connectors.write().insert((record.role, record.name.clone()), connector);
        Ok(())
    }

    fn remove_connectors(&self, is_deleted: impl Fn(u64) -> bool) {
        for connector in self.connectors().into_iter().filter(|it| is_deleted(it.record().id)) {
            let record = connector.record();
            self.connectors.write().remove(&(record.role, record.name.clone()));
            connector.retire();
            self.trash.lock().push(Trash::Connector(connector));
        }
    }
}

/// The results of a query that has no plan are all kept.
fn retention_of(checked: &Result<Arc<Checked>, String>) -> Retention {
    let keep_all = Retention { max_age: Some(Duration::MAX), max_bytes: None };
    checked.as_ref().map_or(keep_all, |checked| checked.retention)
}

fn undefined(name: &str) -> Error {
    Error::unreadable(format!("the definition of `{name}`"))
}
