//! The plans that a query has had, for a replay that begins before its latest replacement.

use std::sync::Arc;

use super::query::Query;
use super::repair::QueryPast;
use crate::control::{QueryRecord, RevisionEntry};
use crate::engine::{Command, Revision, Revisions, Snapshot};
use crate::plan::{Plan, StoredPlan};

fn load(stored: &StoredPlan) -> Result<Arc<Plan>, String> {
    stored.load().map(|checked| checked.plan).map_err(|bad| bad.to_string())
}

impl Query {
    /// The one that runs after all its commands.
    pub fn latest_plan(&self) -> Result<Arc<Plan>, String> {
        match &self.record().revision {
            Some(revision) => load(&revision.after),
            None => self.compiled().map(|checked| Arc::clone(&checked.plan)),
        }
    }

    /// The one that runs before the command with this number.
    pub fn plan_before(&self, command: u64) -> Result<Arc<Plan>, String> {
        let (latest, record) = (self.latest_plan(), self.record());
        let next = self.revisions(&record, command).next().transpose()?;
        next.map_or(latest, |revision| load(&revision.before))
    }

    /// If it has had none of which that is the state, the latest, which then refuses it.
    pub fn plan_of(&self, snapshot: &Snapshot) -> Result<Arc<Plan>, String> {
        let (latest, record) = (self.latest_plan()?, self.record());
        if record.revision.is_none() || snapshot.is_of(&latest) {
            return Ok(latest);
        }
        let mut earlier =
            self.revisions(&record, 0).rev().map_while(|it| load(&it.ok()?.before).ok());
        Ok(earlier.find(|plan| snapshot.is_of(plan)).unwrap_or(latest))
    }

    /// Those that retention has removed from the log of its commands are errors.
    fn revisions<'a>(
        &'a self,
        record: &'a QueryRecord,
        from: u64,
    ) -> impl DoubleEndedIterator<Item = Result<Arc<RevisionEntry>, String>> {
        let first = record.revision.as_ref().map_or(u64::MAX, |latest| latest.first_command);
        let numbers = first.max(from)..record.run_count();
        numbers.filter_map(|it| {
            self.run_log.revision(record, it).map_err(|it| it.to_string()).transpose()
        })
    }

    /// The queries that read this one, directly or not, each after those that it reads.
    pub fn dependents(&self, find: impl Fn(&str) -> Option<Arc<Self>>) -> Vec<Arc<Self>> {
        let (mut pending, mut found) = (self.readers.names(), std::collections::BTreeMap::new());
        while let Some(name) = pending.pop() {
            if let Some(reader) = find(&name).filter(|reader| !found.contains_key(&reader.id)) {
                pending.extend(reader.readers.names());
                found.insert(reader.id, reader);
            }
        }
        found.into_values().collect()
    }
}

impl Revisions for QueryPast {
    fn command(&self, number: usize) -> Result<Option<Command>, String> {
        self.query.run_log.command(&self.query.record(), number).map_err(|error| error.to_string())
    }

    fn revision(&self, number: usize) -> Result<Option<Revision>, String> {
        let entry = self.query.run_log.revision(&self.query.record(), number as u64);
        let Some(entry) = entry.map_err(|error| error.to_string())? else { return Ok(None) };
        let (refill, restates) = (entry.refill.clone(), entry.restates);
        Ok(Some(Revision { plan: load(&entry.after)?, refill, restates }))
    }

    fn first_plan(&self) -> Result<Arc<Plan>, String> {
        self.query.plan_before(0)
    }
}
