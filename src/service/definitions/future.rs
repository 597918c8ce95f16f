//! The catalog as it will be after the steps that have been planned so far.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Key, Kind};
use crate::expr::Script;
use crate::plan::spec::{QuerySpec, StreamSettings};
use crate::plan::{self, Checked};
use crate::service::Parts;

pub struct FutureCatalog<'a> {
    parts: &'a Parts,
    pub functions: BTreeMap<String, Script>,
    pub streams: BTreeMap<String, StreamSettings>,
    pub queries: BTreeMap<String, (QuerySpec, Arc<Checked>)>,
    /// What compiling has looked for. That is how the planner learns what a definition rests on.
    pub asked: RefCell<BTreeSet<Key>>,
}

impl<'a> FutureCatalog<'a> {
    pub(in crate::service) fn new(parts: &'a Parts) -> Self {
        let (functions, streams, queries, asked) = Default::default();
        Self { parts, functions, streams, queries, asked }
    }

    pub fn settings(&self, name: &str) -> Option<StreamSettings> {
        let present =
            || Some(self.parts.catalog.stream(name).ok()?.setup().record.settings.clone());
        self.streams.get(name).cloned().or_else(present)
    }

    /// `None` also for a query whose plan cannot be run.
    pub fn running(&self, name: &str) -> Option<(QuerySpec, Arc<Checked>)> {
        self.queries.get(name).cloned().or_else(|| {
            let query = self.parts.catalog.query(name).ok()?;
            Some((query.record().spec.clone(), query.compiled().ok()?))
        })
    }

    fn note(&self, kind: Kind, name: &str) {
        self.asked.borrow_mut().insert(kind.named(name));
    }
}

impl plan::Catalog for FutureCatalog<'_> {
    fn stream(&self, name: &str) -> Option<StreamSettings> {
        self.note(Kind::Stream, name);
        self.settings(name)
    }

    fn query(&self, name: &str) -> Option<Arc<Checked>> {
        self.note(Kind::Query, name);
        Some(self.running(name)?.1)
    }

    fn spec(&self, name: &str) -> Option<QuerySpec> {
        Some(self.running(name)?.0)
    }

    fn function(&self, name: &str) -> Option<Script> {
        self.note(Kind::Function, name);
        self.functions.get(name).cloned().or_else(|| self.parts.catalog.function(name).ok()?.script)
    }

    fn has_default_retention(&self) -> bool {
        self.parts.runtime.limits.event_retention.max_age.is_some()
    }
}

/// Whether both compute the same. Declared partitions are left out: they matter only at a query's
/// start, and sources add to them.
pub fn is_alike(one: &Checked, other: &Checked) -> bool {
    let [first, second] = [one, other].map(|checked| {
        let mut plan = plan::Plan::clone(&checked.plan);
        plan.sources.iter_mut().for_each(|source| source.partitions.clear());
        plan
    });
    one.start == other.start && first.is_same(&second)
}
