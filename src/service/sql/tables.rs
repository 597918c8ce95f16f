//! A table is a stream. One with a connector also has a source of its name, which holds its options.

use std::sync::Arc;

use super::{ConnectorHost, Run, SqlAction, SqlOutcome, TEMPORARY};
use crate::base::{Error, Role, names};
use crate::control::ConnectorRecord;
use crate::ingest::{Change, ConnectorDefinition};
use crate::plan::spec::StreamSettings;
use crate::plan::sql::{AlterTable, CreateTable, Insert, Table, TableConnector, output_columns};
use crate::plan::{Checked, Faults};

impl Run<'_> {
    pub(super) fn table(&self, name: &str) -> Result<Table, Error> {
        let settings = self.service.stream(name)?.settings;
        let options = self.source_of(name).and_then(|source| source.table.options.clone());
        Ok(Table { settings, connector: options.map(TableConnector::from_stored) })
    }

    /// The source that CREATE TABLE made.
    pub(super) fn source_of(&self, table: &str) -> Option<Arc<ConnectorRecord>> {
        let record = self.service.connector(Role::Source, table).ok()?.record();
        (record.inside == table && record.table.options.is_some()).then_some(record)
    }

    pub(super) async fn create_table(&mut self, create: CreateTable) -> Result<SqlOutcome, Error> {
        let name = create.name.clone();
        if create.if_not_exists && self.service.stream(&name).is_ok() {
            return Ok(SqlAction::Unchanged.of(name));
        }
        let (base, selected) = self.base_of(&create).await?;
        let (table, mut notes) = create.table(base).map_err(Faults::from)?;
        let catalog = Arc::clone(&self.service.parts()?.catalog);
        create
            .check_calls(&table, &|it| catalog.function(it).ok()?.script)
            .map_err(Faults::from)?;
        notes.extend(create.is_temporary.then(|| TEMPORARY.to_owned()));
        let source =
            table.connector.as_ref().map(|it| self.define_source(&name, it, &table.settings));
        let source = source.transpose()?;
        let insert = create.query.clone().map(|rows| Insert::of_table(&create, selected, rows));
        if let Some(insert) = &insert {
            self.plan_insert(insert, table.clone()).await?;
        }
        let (change, _) = self.service.define_stream(&name, table.settings.clone(), false).await?;
        if change != Change::Created && !self.is_made_by(&name, &table)? {
            return Err(Error::StreamExists(name));
        }
        match self.connect(&name, source, insert).await {
            Ok(more) if change == Change::Created => {
                Ok(SqlAction::TableCreated.saying(name, [notes, more].concat()))
            }
            Ok(_) => Ok(SqlAction::Unchanged.of(name)),
            Err(error) if change == Change::Created => {
                // The first fault is the one to report.
                drop(self.drop_table(&name).await);
                Err(error)
            }
            Err(error) => Err(error),
        }
    }

    /// What a table takes from its `LIKE` or its `AS SELECT`, and the names that the latter selects.
    async fn base_of(&self, create: &CreateTable) -> Result<(Table, Option<Vec<String>>), Error> {
        if let Some(like) = &create.like {
            return Ok((self.table(&like.table)?, None));
        }
        let Some(query) = create.query.clone() else { return Ok(Default::default()) };
        let checked =
            self.planning(move |catalog, limits| query.compile(catalog, limits)).await??;
        Ok(base_of_query(checked))
    }

    fn define_source(
        &self,
        name: &str,
        connector: &TableConnector,
        table: &StreamSettings,
    ) -> Result<ConnectorDefinition, Error> {
        if self.source_of(name).is_none() && self.service.connector(Role::Source, name).is_ok() {
            let (role, name) = (Role::Source, name.to_owned());
            return Err(Error::ConnectorExists { role, name, field: "stream" });
        }
        table_source(self.connectors, name, connector, table)
    }

    /// Whether the table that exists is what the statement would make, but for what was added since
    /// by its source, its inserts, or the server's default retention.
    fn is_made_by(&self, name: &str, wanted: &Table) -> Result<bool, Error> {
        let Table { mut settings, connector } = self.table(name)?;
        settings.partitions.clone_from(&wanted.settings.partitions);
        if wanted.settings.primary_key.is_none() && !self.jobs_of(name).is_empty() {
            settings.primary_key = None;
        }
        if wanted.settings.retention.is_none() {
            settings.retention = None;
        }
        // A source that is missing is made, as after a crash between the stream and it.
        let options =
            |connector: &Option<TableConnector>| connector.as_ref().map(TableConnector::stored);
        let has_same_source =
            connector.is_none() || options(&connector) == options(&wanted.connector);
        Ok(settings == wanted.settings && has_same_source)
    }

    /// Gives the warnings of the insert.
    async fn connect(
        &mut self,
        name: &str,
        source: Option<ConnectorDefinition>,
        insert: Option<Insert>,
    ) -> Result<Vec<String>, Error> {
        if let Some(source) = source.filter(|_| self.source_of(name).is_none()) {
            self.new_sources.push(self.connectors.start(source).await?.1);
        }
        let outcomes = self.insert(Vec::from_iter(insert)).await?;
        let warnings = outcomes.into_iter().flat_map(|outcome| match outcome {
            SqlOutcome::Done { warnings, .. } => warnings,
            _ => Vec::new(),
        });
        Ok(warnings.collect())
    }

    pub(super) async fn alter_table(&self, alter: AlterTable) -> Result<SqlOutcome, Error> {
        let (name, if_exists) = (alter.name.clone(), alter.if_exists);
        let change = move |settings| Ok(alter.apply(settings).map_err(Faults::from)?);
        match self.service.amend_stream(&name, change).await {
            Err(Error::StreamNotFound(_)) if if_exists => Ok(SqlAction::Unchanged.of(name)),
            Err(error) => Err(error),
            Ok(Change::Unchanged) => Ok(SqlAction::Unchanged.of(name)),
            Ok(_) => self.follow_columns(&name).await.map(|()| SqlAction::TableAltered.of(name)),
        }
    }

    /// Has a source of CSV files read the columns that its table has now.
    async fn follow_columns(&self, name: &str) -> Result<(), Error> {
        let (Table { settings, connector: Some(connector) }, Some(source)) =
            (self.table(name)?, self.source_of(name))
        else {
            return Ok(());
        };
        let wanted = connector.source(name, &settings).map_err(Faults::from)?;
        let mut settings = source.settings.clone();
        if let Some((present, wanted)) = settings.get_mut("csv").zip(wanted.get("csv")) {
            present.clone_from(wanted);
            self.connectors.start(self.connectors.define(Role::Source, name, &settings)?).await?;
        }
        Ok(())
    }

    /// With the jobs that insert into it, and its source. If anything else uses it, nothing is deleted.
    pub(super) async fn drop_table(&self, name: &str) -> Result<(), Error> {
        names::check_stream(name)?;
        let (catalog, jobs) = (Arc::clone(&self.service.parts()?.catalog), self.jobs_of(name));
        let stream = catalog.stream(name)?;
        catalog.check_unused_but_by_statements(name)?;
        if let Some(reader) = stream.readers.names().into_iter().next() {
            return Err(Error::StreamInUse { name: name.to_owned(), reader });
        }
        jobs.iter().try_for_each(|job| self.check_stoppable(job))?;
        for job in &jobs {
            self.delete_job(job).await?;
        }
        if self.source_of(name).is_some() {
            self.service.delete_connector(Role::Source, name).await?;
        }
        self.service.delete_stream(name).await
    }
}

/// The table that would hold a query's rows, and the names that it selects, if those are known.
pub fn base_of_query(checked: Checked) -> (Table, Option<Vec<String>>) {
    let mut table = Table::default();
    table.settings.columns = (!checked.has_other_columns).then(|| output_columns(&checked));
    let names = checked.columns.into_iter().map(|column| column.name);
    (table, (!checked.has_other_columns).then(|| names.collect()))
}

/// The source of a table that has a connector.
pub fn table_source(
    host: &dyn ConnectorHost,
    name: &str,
    connector: &TableConnector,
    table: &StreamSettings,
) -> Result<ConnectorDefinition, Error> {
    let settings = connector.source(name, table).map_err(Faults::from)?;
    let defined = host.define(Role::Source, name, &settings);
    let mut definition = defined.map_err(|faults| connector.locate(faults))?;
    definition.table.options = Some(connector.stored());
    Ok(definition)
}
