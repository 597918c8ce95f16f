//! Takes the declarations in order of dependency, and gives the steps that lead to them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::folder::{Body, Folder, refuse};
use super::future::FutureCatalog;
use super::places::Place;
use super::steps::{Plan, Step, Work};
use super::{Apply, Key, Kind, differences, dump};
use crate::base::Error;
use crate::catalog::check_room;
use crate::plan::{Fault, Faults};
use crate::service::{ConnectorDefinition, ConnectorHost, Parts};
use crate::wire::{Applied, Definitions};

/// Why a definition has not been planned.
pub enum Stop {
    /// It rests on one whose turn has not come.
    Awaits(Key),
    /// None if it only rests on one that has some.
    Faults(Vec<Fault>),
}

pub trait At<T> {
    fn at(self, place: &Place) -> Result<T, Stop>;
}

impl<T, E: Into<Error>> At<T> for Result<T, E> {
    fn at(self, place: &Place) -> Result<T, Stop> {
        self.map_err(|error| Stop::Faults(place.faults(error.into())))
    }
}

pub(super) struct Planner<'a> {
    pub parts: &'a Parts,
    pub host: &'a dyn ConnectorHost,
    pub folder: &'a Folder,
    pub options: &'a Apply,
    pub future: FutureCatalog<'a>,
    /// The streams and queries that have yet to be planned.
    pub pending: BTreeSet<Key>,
    /// Those that wait for one another, from the first to the one whose turn it is.
    path: Vec<Key>,
    failed: BTreeSet<Key>,
    /// All that the files define, with what their statements make.
    pub defined: BTreeSet<Key>,
    /// What those rest on, each with one that does.
    pub used: BTreeMap<Key, Place>,
    /// The steps so far make these other than they are, for whatever rests on them.
    pub changed: BTreeSet<Key>,
    pub deleted: BTreeSet<Key>,
    /// Those of the files. They are planned last.
    pub connectors: BTreeMap<Key, (Place, ConnectorDefinition)>,
    pub steps: Vec<Step>,
    pub warnings: Vec<String>,
    pub faults: Vec<Fault>,
}

impl<'a> Planner<'a> {
    /// This compiles, and so blocks.
    pub(in crate::service) fn plan(
        parts: &Parts,
        host: &dyn ConnectorHost,
        definitions: &Definitions,
        options: &Apply,
    ) -> Result<Plan, Error> {
        let queries = parts.catalog.queries().into_iter();
        let etags = queries.map(|query| (query.name.clone(), query.record().etag())).collect();
        let etag = dump::etag(&parts.catalog);
        if options
            .if_match
            .0
            .as_ref()
            .is_some_and(|all| all.iter().all(|it| it != "*" && *it != etag))
        {
            return Err(Error::DefinitionsChanged);
        }
        let folder = Folder::read(definitions, &parts.catalog, options)?;
        if options.prune && folder.declared.is_empty() && folder.inserts.is_empty() {
            return Err(Error::fault(
                "",
                "the files define nothing, so pruning would delete all there is: check the folder",
            ));
        }
        let mut planner = Planner::new(parts, host, &folder, options);
        for key in
            folder.declared.keys().filter(|it| !matches!(it.kind, Kind::Stream | Kind::Query))
        {
            let outcome = planner.attempt(key);
            planner.conclude(key, outcome);
        }
        planner.plan_pending();
        planner.plan_connectors();
        let others = planner.prune();
        refuse(std::mem::take(&mut planner.faults))?;
        planner.check_limits()?;

        let Planner { steps, warnings, defined, .. } = planner;
        let answer = Applied { others, warnings, etag, ..Applied::default() };
        Ok(Plan { steps, defined, etags, answer })
    }

    fn new(
        parts: &'a Parts,
        host: &'a dyn ConnectorHost,
        folder: &'a Folder,
        options: &'a Apply,
    ) -> Self {
        let defined = BTreeSet::from_iter(folder.declared.keys().cloned());
        let pending = defined.iter().filter(|it| matches!(it.kind, Kind::Stream | Kind::Query));
        let tables = folder.inserts.keys().map(|table| Kind::Stream.named(table));
        let pending = pending.cloned().chain(tables).collect();
        let (path, failed, used, changed, deleted) = Default::default();
        let (connectors, steps, warnings, faults) = Default::default();
        let future = FutureCatalog::new(parts);
        Self {
            parts,
            host,
            folder,
            options,
            future,
            pending,
            path,
            failed,
            defined,
            used,
            changed,
            deleted,
            connectors,
            steps,
            warnings,
            faults,
        }
    }

    /// With a stack of its own, since a chain can be as long as the limit on queries.
    fn plan_pending(&mut self) {
        while let Some(key) = self.path.last().or(self.pending.first()).cloned() {
            if self.path.is_empty() {
                self.path.push(key.clone());
            }
            let outcome = match self.attempt(&key) {
                Err(Stop::Awaits(next)) if !self.path.contains(&next) => {
                    self.path.push(next);
                    continue;
                }
                Err(Stop::Awaits(next)) => Err(self.cycle(&key, &next)),
                outcome => outcome,
            };
            self.path.pop();
            self.conclude(&key, outcome);
        }
    }

    /// `last` rests on `first`, which waits for it.
    fn cycle(&self, last: &Key, first: &Key) -> Stop {
        let around = self.path.iter().skip_while(|key| *key != first).map(Key::to_string);
        let around = Vec::from_iter(around).join(", which reads ");
        let message = format!("{last} reads {around}: break this cycle");
        let inserts = self.folder.inserts.get(&last.name).filter(|_| last.kind == Kind::Stream);
        let place = inserts.and_then(|all| all.first()).map(|(place, _)| place);
        let place = place.or(self.folder.declared.get(last).map(|(place, _)| place));
        Stop::Faults(Vec::from_iter(place.map(|place| place.fault(message))))
    }

    fn attempt(&mut self, key: &Key) -> Result<(), Stop> {
        self.future.asked.take();
        let declared = self.folder.declared.get(key);
        match (key.kind, declared) {
            (Kind::Stream, _) => self.plan_table(&key.name, declared),
            (Kind::Function, Some((place, body))) => self.plan_function(key, place, body),
            (Kind::Query, Some((place, body))) => {
                let Some((spec, place)) = self.spec_of(place, body) else { return Ok(()) };
                self.plan_query(&key.name, spec, &place)
            }
            (_, Some((place, Body::Connector(json)))) => self.define_connector(key, place, json),
            _ => Ok(()),
        }
    }

    pub fn conclude(&mut self, key: &Key, outcome: Result<(), Stop>) {
        self.pending.remove(key);
        if let Err(Stop::Faults(faults)) = outcome {
            self.failed.insert(key.clone());
            self.faults.extend(faults);
        }
    }

    /// What was looked for since the last call, if all of that has been planned.
    pub fn settled(&self) -> Result<BTreeSet<Key>, Stop> {
        let asked = self.future.asked.take();
        let tables = Vec::from_iter(asked.iter().filter_map(|key| self.table_of_job(key)));
        let all = || asked.iter().chain(&tables);
        if all().any(|key| self.failed.contains(key)) {
            return Err(Stop::Faults(Vec::new()));
        }
        let awaited = all().find(|key| self.pending.contains(key)).cloned();
        awaited.map_or(Ok(asked), |key| Err(Stop::Awaits(key)))
    }

    /// The table whose inserts may make a query of that name.
    fn table_of_job(&self, key: &Key) -> Option<Key> {
        let stem = key.name.rsplit_once('_').filter(|(_, it)| it.parse::<u64>().is_ok());
        let mut tables = [key.name.as_str()].into_iter().chain(stem.map(|(stem, _)| stem));
        let table = Kind::Stream.named(tables.find(|it| self.folder.inserts.contains_key(*it))?);
        let is_undefined = key.kind == Kind::Query && !self.defined.contains(key);
        (is_undefined && !self.path.contains(&table)).then_some(table)
    }

    fn plan_function(&mut self, key: &Key, place: &Place, body: &Body) -> Result<(), Stop> {
        let (script, spec) = match body {
            Body::Function(spec) => (spec.check(&key.name), &**spec),
            Body::CreateFunction(create) => (create.check(), &create.spec),
            _ => return Ok(()),
        };
        self.future.functions.insert(key.name.clone(), script.at(place)?);
        let spec = spec.clone().with_defaults();
        let before = self.parts.catalog.function(&key.name).ok().map(|it| json!(it.record.spec));
        if before.as_ref() != Some(&json!(spec)) {
            let differences = before.map(|it| differences::between(&it, &json!(spec), place));
            self.changed.insert(key.clone());
            self.steps.push(Step::put(key, place, differences, Work::Function(Box::new(spec))));
        }
        Ok(())
    }

    /// Streams, queries and functions are deleted last, so those that are pruned still count.
    fn check_limits(&self) -> Result<(), Error> {
        let (catalog, limits) = (&self.parts.catalog, &self.parts.runtime.limits);
        let steps = |action: &str, kind: Kind| {
            self.steps.iter().filter(|it| it.change.action == action && it.key.kind == kind).count()
        };
        let connectors = |action| steps(action, Kind::Source) + steps(action, Kind::Sink);
        let kept = catalog.connectors().len().saturating_sub(connectors("delete"));
        catalog.check_room_for_streams(steps("create", Kind::Stream))?;
        let (queries, functions) = (catalog.queries().len(), catalog.functions().len());
        check_room(
            queries,
            steps("create", Kind::Query),
            limits.max_queries,
            "queries",
            "--max-queries",
        )?;
        check_room(
            functions,
            steps("create", Kind::Function),
            limits.max_queries,
            "functions",
            "--max-queries",
        )?;
        check_room(
            kept,
            connectors("create"),
            limits.max_connectors,
            "sources and sinks",
            "--max-connectors",
        )
    }
}

pub fn sql_fault(error: crate::expr::syntax::SqlError) -> Error {
    Faults::from(error).into()
}
