//! Plans a stream together with the jobs that insert into it, since those can add to its settings.

use std::collections::BTreeSet;

use serde_json::json;

use super::folder::{Body, defined_twice};
use super::future::is_alike;
use super::places::Place;
use super::planner::{At, Planner, Stop, sql_fault};
use super::steps::{Step, Work};
use super::{Kind, differences};
use crate::base::{Error, Role, names};
use crate::ingest::settings_after;
use crate::plan::spec::{QuerySpec, StreamSettings};
use crate::plan::sql::{CreateTable, Insert, Table, TableConnector};
use crate::plan::{self, Catalog};
use crate::service::sql::{base_of_query, job_names, job_sink, table_source};

type Inserts = Vec<(Place, Insert)>;

impl Planner<'_> {
    /// With no declaration, it is a table of the server's that the files insert into.
    pub fn plan_table(&mut self, name: &str, declared: Option<&(Place, Body)>) -> Result<(), Stop> {
        let mut inserts = self.folder.inserts.get(name).cloned().unwrap_or_default();
        let first = declared.map(|(place, _)| place).or(inserts.first().map(|(place, _)| place));
        let Some(place) = first.cloned() else { return Ok(()) };
        let (mut table, notes) = match declared {
            Some((_, Body::CreateTable(create))) => self.created(create, &place, &mut inserts)?,
            Some((_, Body::Stream(settings))) => {
                (self.table(name, (**settings).clone()), Vec::new())
            }
            _ => (self.known_table(name).at(&place)?, Vec::new()),
        };
        let specs = self.job_specs(name, &mut table, &inserts)?;

        if let (Some((_, Body::CreateTable(_))), Some(connector)) = (declared, &table.connector) {
            let key = Kind::Source.named(name);
            if let Some((other, _)) = self.folder.declared.get(&key) {
                return Err(Stop::Faults(vec![defined_twice(&key, other, &place)]));
            }
            let source = table_source(self.host, name, connector, &table.settings).at(&place)?;
            self.defined.insert(key.clone());
            self.connectors.insert(key, (place.clone(), source));
        }
        let jobs = self.name_jobs(name, &specs);
        let source = self.future_connectors(name).into_iter().find(|it| it.is_source_of(name));
        for (job, (place, insert)) in jobs.iter().zip(&inserts) {
            let sink =
                job_sink(self.host, job, insert, &table, source.as_ref().map(|it| &it.settings));
            self.connectors.insert(Kind::Sink.named(job), (place.clone(), sink.at(place)?));
            self.defined.extend([Kind::Query.named(job), Kind::Sink.named(job)]);
        }
        self.plan_stream(name, table.settings, &place, (&jobs, notes))?;
        self.pending.remove(&Kind::Stream.named(name));
        for ((job, spec), (place, insert)) in jobs.iter().zip(specs).zip(&inserts) {
            self.plan_query(job, spec, &place.with_query(&insert.rows))?;
        }
        Ok(())
    }

    fn table(&self, name: &str, settings: StreamSettings) -> Table {
        let source = self.future_connectors(name).into_iter().find(|it| it.is_source_of(name));
        let options = source.and_then(|source| source.table.options);
        Table { settings, connector: options.map(TableConnector::from_stored) }
    }

    fn known_table(&self, name: &str) -> Result<Table, Error> {
        let missing = || Error::fault("", format!("there is no table `{name}`: define it"));
        Ok(self.table(name, self.future.settings(name).ok_or_else(missing)?))
    }

    /// With what to say of it. That of `AS SELECT` comes first among the inserts.
    fn created(
        &self,
        create: &CreateTable,
        place: &Place,
        inserts: &mut Inserts,
    ) -> Result<(Table, Vec<String>), Stop> {
        let mut base = Table::default();
        if let Some(like) = &create.like {
            self.future.stream(&like.table);
            self.settled()?;
            base = self.known_table(&like.table).at(place)?;
        } else if let Some(query) = &create.query {
            let checked = query.compile(&self.future, &self.parts.runtime.limits.plan);
            self.settled()?;
            let selected;
            (base, selected) = base_of_query(checked.at(place)?);
            inserts.insert(0, (place.clone(), Insert::of_table(create, selected, query.clone())));
        }
        let (table, notes) = create.table(base).map_err(sql_fault).at(place)?;
        let calls = create.check_calls(&table, &|name| self.future.function(name));
        self.settled()?;
        calls.map_err(sql_fault).at(place).map(|()| (table, notes))
    }

    /// Gives the table the key that their rows need, if it has none.
    fn job_specs(
        &self,
        name: &str,
        table: &mut Table,
        inserts: &Inserts,
    ) -> Result<Vec<QuerySpec>, Stop> {
        let present = self.parts.catalog.stream(name).ok();
        let has_unkeyed_events = present
            .is_some_and(|it| !it.is_keyed() && it.events().is_ok_and(|it| it.log.end().item > 0));
        let mut specs = Vec::new();
        for (place, insert) in inserts {
            let planned = insert.plan(table, &self.future, &self.parts.runtime.limits.plan);
            self.settled()?;
            let planned = planned.at(place)?;
            if planned.missing_key.is_some() && has_unkeyed_events {
                let message = "these rows can change, and the table has no PRIMARY KEY by which to \
                               replace them: give it one";
                return Err(Stop::Faults(vec![place.fault(message)]));
            }
            table.settings.primary_key = table.settings.primary_key.take().or(planned.missing_key);
            specs.push(planned.spec);
        }
        Ok(specs)
    }

    /// An insert is the running job that computes the same, or else replaces one that none is.
    fn name_jobs(&self, table: &str, specs: &[QuerySpec]) -> Vec<String> {
        if specs.is_empty() {
            return Vec::new();
        }
        let (catalog, limits) = (&self.parts.catalog, &self.parts.runtime.limits.plan);
        let is_defined = |name: &str| {
            [Kind::Query, Kind::Sink].iter().any(|it| self.defined.contains(&it.named(name)))
        };
        let mut running = Vec::from_iter(catalog.connectors().into_iter().map(|it| it.record()));
        running.retain(|it| it.table.is_job_of(table) && !is_defined(&it.name));
        running.sort_by_key(|it| it.id);
        let mut names = Vec::new();
        for spec in specs {
            let checked = plan::compile(spec, &self.future, limits).ok();
            let same = running.iter().position(|job| {
                self.future.running(&job.name).is_some_and(|(old_spec, old)| {
                    old_spec == *spec || checked.as_ref().is_some_and(|new| is_alike(&old, new))
                })
            });
            names.push(same.map(|at| running.remove(at).name.clone()));
        }
        self.future.asked.take();
        // A query that a failure left with no sink is taken up.
        let is_free = |name: &str, spec: &QuerySpec| {
            !is_defined(name)
                && catalog.connector(Role::Sink, name).is_err()
                && catalog.query(name).ok().is_none_or(|it| it.record().spec == *spec)
        };
        let (mut rest, mut taken) = (running.iter().map(|it| it.name.clone()), BTreeSet::new());
        let named = names.into_iter().zip(specs).map(|(name, spec)| {
            let free = || job_names(table).find(|it| is_free(it, spec) && taken.insert(it.clone()));
            name.or_else(|| rest.next()).or_else(free).unwrap_or_default()
        });
        named.collect()
    }

    fn plan_stream(
        &mut self,
        name: &str,
        mut settings: StreamSettings,
        place: &Place,
        (jobs, notes): (&[String], Vec<String>),
    ) -> Result<(), Stop> {
        let (key, present) = (Kind::Stream.named(name), self.parts.catalog.stream(name).ok());
        let before = present.as_ref().map(|it| it.setup().record.settings.clone());
        self.add_partitions(name, &mut settings, before.as_ref(), !jobs.is_empty());
        let after =
            settings_after(present.as_deref(), settings, &self.parts.runtime.limits).at(place)?;
        let calls = after.check_calls(&|name| self.future.function(name));
        self.used.extend(self.settled()?.into_iter().map(|function| (function, place.clone())));
        self.used.insert(key.clone(), place.clone());
        if before.as_ref() == Some(&after) {
            return Ok(());
        }
        after.check().and(calls).at(place)?;
        let differences =
            before.as_ref().map(|it| differences::between(&json!(it), &json!(after), place));
        self.future.streams.insert(name.to_owned(), after.clone());
        self.changed.insert(key.clone());
        let mut step = Step::put(&key, place, differences, Work::Stream(Box::new((before, after))));
        step.change.warnings = notes;
        self.steps.push(step);
        Ok(())
    }

    /// Jobs and Kafka sources declare partitions of their own, which the files need not list.
    fn add_partitions(
        &self,
        name: &str,
        settings: &mut StreamSettings,
        before: Option<&StreamSettings>,
        has_inserts: bool,
    ) {
        let present = before.and_then(|it| it.partitions.clone()).unwrap_or_default();
        let writers = self.future_connectors(name);
        let jobs =
            Vec::from_iter(writers.iter().filter(|it| it.table.is_job_of(name)).map(|it| &it.name));
        let sources = writers.iter().filter(|it| it.role == Role::Source);
        let topics = Vec::from_iter(sources.filter_map(|it| it.settings["topic"].as_str()));
        let is_theirs = |partition: &&String| {
            jobs.contains(partition)
                || partition.rsplit_once('-').is_some_and(|it| topics.contains(&it.0))
        };
        let are_declared =
            has_inserts && jobs.len() > 1 && !writers.iter().any(|it| it.is_source_of(name));
        let added =
            present.iter().filter(is_theirs).chain(jobs.iter().copied().filter(|_| are_declared));
        let mut all = BTreeSet::from_iter(settings.partitions.iter().flatten().cloned());
        for partition in added.filter(|it| all.insert(String::clone(it))) {
            settings.partitions.get_or_insert_default().push(partition.clone());
        }
        let count = settings.partitions.as_ref().map(Vec::len);
        if count == Some(present.len()) && present.iter().all(|it| all.contains(it)) {
            settings.partitions = Some(present);
        }
    }

    /// For one that a query or a connector names. As with `PUT`, it is created if need be.
    pub fn use_stream(&mut self, name: &str, place: &Place) -> Result<(), Stop> {
        names::check_stream(name).at(place)?;
        let key = Kind::Stream.named(name);
        if self.future.settings(name).is_none() && !self.defined.contains(&key) {
            self.future.streams.insert(name.to_owned(), StreamSettings::default());
            let mut step = Step::put(&key, place, None, Work::Stream(Box::default()));
            let warning = "no file defines it, so it has no settings: check the name";
            step.change.warnings.push(warning.to_owned());
            self.steps.push(step);
        }
        self.used.insert(key, place.clone());
        Ok(())
    }
}
