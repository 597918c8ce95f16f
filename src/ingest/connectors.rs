//! Creates, steers and deletes sources and sinks.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;
use uuid::Uuid;

use super::{Change, Committer};
use crate::base::{Error, Role};
use crate::catalog::connector::{Connector, LocalEnd};
use crate::control::{ConnectorRecord, Halt, Record, TableTies};
use crate::plan::spec::StreamSettings;
use crate::plan::{Fault, Faults};
use crate::stream::Stream;

/// A source or a sink whose settings have been checked.
#[derive(Clone)]
pub struct ConnectorDefinition {
    pub role: Role,
    pub name: String,
    /// The stream, or else the query, that it writes to or reads.
    pub inside: String,
    pub is_query: bool,
    /// Whether a new sink skips what is there.
    pub starts_at_end: bool,
    pub settings: Value,
    pub table: TableTies,
    /// The settings that its position depends on, and that therefore cannot change. Each has its
    /// default, if there is one.
    pub fixed: &'static [(&'static str, Option<&'static str>)],
}

impl ConnectorDefinition {
    /// Whether it differs from the one of its name. It fails if it cannot take that one's place.
    pub fn changes(&self, old: &ConnectorRecord) -> Result<bool, Error> {
        let differs = |(field, default): &&(&str, Option<&str>)| {
            let [old, new] = [&old.settings, &self.settings]
                .map(|all| all.get(field).cloned().or(default.map(Value::from)));
            old != new
        };
        if let Some((field, _)) = self.fixed.iter().find(differs) {
            return Err(Error::ConnectorExists { role: self.role, name: self.name.clone(), field });
        }
        let ties = self.ties_after(old);
        Ok(old.settings != self.settings
            || (&ties.options, &ties.target) != (&old.table.options, &old.table.target))
    }

    /// Settings alone do not undo what a statement has tied to a table.
    pub fn ties_after<'a>(&'a self, old: &'a ConnectorRecord) -> &'a TableTies {
        if self.table.options.is_some() { &self.table } else { &old.table }
    }

    /// Whether it is what that table's `CREATE TABLE` made.
    pub fn is_source_of(&self, table: &str) -> bool {
        self.role == Role::Source && self.name == table && self.table.options.is_some()
    }
}

impl Committer {
    pub fn put_connector(
        &mut self,
        new: ConnectorDefinition,
    ) -> Result<(Change, Arc<Connector>), Error> {
        let Ok(connector) = self.catalog.connector(new.role, &new.name) else {
            return Ok((Change::Created, self.create_connector(new)?));
        };
        let old = connector.record();
        if !new.changes(&old)? {
            return Ok((Change::Unchanged, connector));
        }
        self.amend_connector(&connector, |record| {
            record.table = new.ties_after(&old).clone();
            record.settings = new.settings;
            record.halt.take_if(|halt| matches!(halt, Halt::Failed(_)));
        })?;
        Ok((Change::Changed, connector))
    }

    fn create_connector(&mut self, new: ConnectorDefinition) -> Result<Arc<Connector>, Error> {
        let catalog = Arc::clone(&self.catalog);
        catalog.check_room_for_connector()?;
        catalog.check_free_disk()?;
        let query = new.is_query.then(|| catalog.query(&new.inside)).transpose()?;
        if query.is_none() {
            self.put_stream(new.inside.clone(), StreamSettings::default(), false)?;
        }
        if let Some(target) = &new.table.target {
            catalog.check_no_loop(&new.inside, target).map_err(|it| Error::fault("from", it))?;
            self.put_stream(target.clone(), StreamSettings::default(), false)?;
        }
        let _trimming = catalog.hold_retention();
        let inside = LocalEnd::find(&catalog, &new.inside, new.is_query)?;
        let start = match (&inside, new.role) {
            (LocalEnd::Stream(stream), Role::Source) => stream.events()?.log.end().frame,
            _ if new.starts_at_end => inside.extent()?.end,
            // What an earlier query of the name gave is not this one's.
            _ => inside
                .extent()?
                .start
                .max(query.as_ref().map_or(0, |query| query.record().feeds.results_start.seq)),
        };
        let stamp = self.stamp();
        let record = Arc::new(ConnectorRecord {
            id: self.control.definitions.last_id + 1,
            role: new.role,
            name: new.name,
            created: stamp.time,
            unique: Uuid::new_v4().simple().to_string(),
            since_restore: None,
            inside: new.inside,
            query: query.map(|query| query.id),
            start,
            settings: new.settings,
            halt: None,
            table: new.table,
        });
        self.commit(stamp, &[Record::Connector(Arc::clone(&record))])?;
        catalog.connector(record.role, &record.name)
    }

    pub fn pause_connector(&mut self, role: Role, name: &str) -> Result<Arc<Connector>, Error> {
        let connector = self.catalog.connector(role, name)?;
        if connector.record().halt.is_none() {
            self.amend_connector(&connector, |record| record.halt = Some(Halt::Paused))?;
        }
        Ok(connector)
    }

    /// `caught_up` is the id of the query that a sink which `skips` has waited for.
    pub fn resume_connector(
        &mut self,
        (role, name): (Role, &str),
        skips: bool,
        caught_up: Option<u64>,
    ) -> Result<Arc<Connector>, Error> {
        let connector = self.catalog.connector(role, name)?;
        let old = connector.record();
        let query = old.query.map(|_| self.catalog.query(&old.inside)).transpose()?;
        if let Some(target) = &old.table.target {
            // Its query may have been replaced by one that reads that stream.
            self.catalog
                .check_no_loop(&old.inside, target)
                .map_err(|it| Error::fault("from", it))?;
        }
        let own_results = query.as_ref().map(|query| query.record().feeds.results_start.seq);
        let query = query.map(|query| query.id);
        if skips && query != caught_up {
            return Err(Error::QueryBehind(old.inside.clone()));
        }
        // A failure has hidden the replacement, so this resume does not yet consent to it.
        let has_failed = matches!(old.halt, Some(Halt::Failed(_)));
        let query = if has_failed && !skips { old.query } else { query };
        let mut start = old.start;
        if let Some(first) = own_results.filter(|_| query != old.query) {
            // The old query may have given the sink results that a crash took and it could not replay.
            connector.rewind_to(first, self.runtime.timeline.horizon())?;
            start = start.min(first);
        }
        if skips {
            start = start.max(connector.inside.extent()?.end);
        }
        if (None, query, start) == (old.halt.as_ref(), old.query, old.start) {
            connector.wake();
        } else {
            self.amend_connector(&connector, |record| {
                (record.halt, record.query, record.start) = (None, query, start);
            })?;
        }
        Ok(connector)
    }

    /// Lets a failed sink go on without its next item, whose seq or offset must be `number`.
    pub fn skip_item(&mut self, name: &str, number: u64) -> Result<Arc<Connector>, Error> {
        let connector = self.catalog.connector(Role::Sink, name)?;
        let (record, cursor) = (connector.record(), connector.delivered());
        let refuse = |why: String| Err(Faults::from(Fault::new("skip", why)).into());
        if !matches!(record.halt, Some(Halt::Failed(_))) || cursor >= connector.inside.extent()?.end
        {
            return refuse("is only for a sink that has failed at a result or record".to_owned());
        }
        let next = connector.inside.shown(cursor + u64::from(record.query.is_some()));
        if number != next {
            return refuse(format!("must be {next}, which the sink has to deliver next"));
        }
        self.amend_connector(&connector, |record| {
            (record.halt, record.start) = (None, cursor + 1)
        })?;
        Ok(connector)
    }

    pub fn amend_connector(
        &mut self,
        connector: &Connector,
        change: impl FnOnce(&mut ConnectorRecord),
    ) -> Result<(), Error> {
        let mut record = ConnectorRecord::clone(&connector.record());
        change(&mut record);
        self.commit_one(Record::Connector(Arc::new(record)))
    }

    pub fn delete_connector(&mut self, role: Role, name: &str) -> Result<(), Error> {
        let id = self.catalog.connector(role, name)?.record().id;
        self.commit_one(Record::ConnectorDeleted { id })
    }

    /// Adds those that the stream's settings do not list yet.
    pub fn declare_partitions(&mut self, stream: &Stream, names: Vec<String>) -> Result<(), Error> {
        stream.check_exists()?;
        let mut settings = stream.setup().record.settings.clone();
        let declared = settings.partitions.get_or_insert_default();
        let mut known: BTreeSet<String> = declared.iter().cloned().collect();
        declared.extend(names.into_iter().filter(|name| known.insert(name.clone())));
        if declared.len() > self.runtime.limits.max_partitions {
            return Err(Error::too_many_partitions(self.runtime.limits.max_partitions));
        }
        self.put_stream(stream.name.clone(), settings, true).map(drop)
    }
}
