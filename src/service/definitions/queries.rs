//! Plans a query: whether it stays, takes other words or is replaced, and what must come before that.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;

use super::folder::Body;
use super::future::is_alike;
use super::places::Place;
use super::planner::{At, Planner, Stop};
use super::steps::{QueryWork, Step, Work};
use super::{Kind, differences};
use crate::base::Error;
use crate::diagnose::explain::FieldCheck;
use crate::ingest::Candidate;
use crate::plan::spec::QuerySpec;
use crate::plan::{self, Checked, Origin, Shortfall, StoredPlan};
use crate::runtime::query::Query;
use crate::service::queries::keep_retention;

impl Planner<'_> {
    pub fn spec_of(&self, place: &Place, body: &Body) -> Option<(QuerySpec, Place)> {
        match body {
            Body::Query(spec) => Some(((**spec).clone(), place.clone())),
            Body::CreateView(query) => {
                let spec = query.view_spec(&self.future, &self.parts.runtime.limits.plan);
                Some((spec, place.with_query(query)))
            }
            _ => None,
        }
    }

    pub fn plan_query(&mut self, name: &str, spec: QuerySpec, place: &Place) -> Result<(), Stop> {
        let (key, old) = (Kind::Query.named(name), self.parts.catalog.query(name).ok());
        let spec = keep_retention(self.parts, old.as_deref(), spec);
        let compiled = plan::compile(&spec, &self.future, &self.parts.runtime.limits.plan);
        let causes = Vec::from_iter(self.settled()?.intersection(&self.changed).cloned());
        let running = self.future.running(name);
        let has_same_spec = running.as_ref().is_some_and(|(present, _)| *present == spec);
        let both = running.as_ref().zip(compiled.as_ref().ok());
        let has_same_plan = both.is_some_and(|((_, present), new)| is_alike(present, new));

        let is_left_alone = causes.is_empty() && !self.options.refresh;
        if let Some((_, present)) =
            running.filter(|_| has_same_spec && (has_same_plan || is_left_alone))
        {
            self.warnings.extend((!has_same_plan).then(|| {
                format!(
                    "{key} runs as it was registered, and what it reads or calls has changed since: \
                     pass refresh=true to have it take that up"
                )
            }));
            return self.use_sources(&present, place);
        }
        let checked = Arc::new(compiled.at(place)?);
        let candidate = self.candidate(name, &spec, &checked, old.clone()).at(place)?;
        self.use_sources(&checked, place)?;

        // One that went ahead of a query which it reads comes here twice.
        let is_again = self.future.queries.contains_key(name);
        let before = old
            .as_ref()
            .map(|old| json!(if is_again { spec.clone() } else { old.record().spec.clone() }));
        let differences = before.map(|it| differences::between(&it, &json!(spec), place));
        let warnings = candidate.all_warnings();
        let mut work = QueryWork {
            spec: spec.clone(),
            is_replacement: old.is_some() && !has_same_plan,
            only_follows: has_same_spec
                && !self.options.refresh
                && causes.iter().all(|it| it.kind == Kind::Query),
            candidate: None,
            gone_readers: Vec::new(),
        };
        if let Some(old) = old.filter(|_| work.is_replacement && !is_again) {
            (work.gone_readers, work.candidate) = (self.make_way(&old, &checked)?, Some(candidate));
        }
        let is_replacement = work.is_replacement;
        let mut step = Step::put(&key, place, differences, Work::Query(Box::new(work)));
        if is_replacement {
            "replace".clone_into(&mut step.change.action);
        }
        step.change.warnings = warnings;
        self.steps.push(step);
        self.future.queries.insert(name.to_owned(), (spec, checked));
        self.changed.extend((!has_same_plan).then_some(key));
        Ok(())
    }

    /// Makes the checks of a registration, as far as what it reads exists.
    fn candidate(
        &self,
        name: &str,
        spec: &QuerySpec,
        checked: &Arc<Checked>,
        replaces: Option<Arc<Query>>,
    ) -> Result<Candidate, Error> {
        let (catalog, runtime) = (&self.parts.catalog, &self.parts.runtime);
        let mut warnings = FieldCheck::new(catalog, runtime, checked).verdict()?;
        // The stored results of such a query do not show the columns that it will have.
        let is_replaced = |origin: &Origin| matches!(origin, Origin::Query(it) if self.changed.contains(&Kind::Query.named(it)));
        if checked.plan.sources.iter().any(|source| is_replaced(&source.origin)) {
            warnings.clear();
        }
        let candidate = Candidate {
            name: name.to_owned(),
            spec: spec.clone(),
            checked: Arc::clone(checked),
            plan: StoredPlan::of(checked)?,
            settings: BTreeMap::new(),
            upstream: BTreeMap::new(),
            etag: replaces.as_ref().map(|old| old.record().etag()),
            replaces,
            begun: runtime.timeline.horizon(),
            readers: Vec::new(),
            must_rebuild: None,
            warnings,
        };
        match candidate.prepare(catalog, runtime) {
            Ok(_) | Err(Error::QueryNotFound(_) | Error::LimitExceeded { .. }) => Ok(candidate),
            Err(error) => Err(error),
        }
    }

    fn use_sources(&mut self, checked: &Checked, place: &Place) -> Result<(), Stop> {
        for source in &checked.plan.sources {
            match &source.origin {
                Origin::Stream(name) => self.use_stream(name, place)?,
                Origin::Query(name) => {
                    drop(self.used.insert(Kind::Query.named(name), place.clone()))
                }
            }
        }
        self.used
            .extend(checked.functions.iter().map(|it| (Kind::Function.named(it), place.clone())));
        Ok(())
    }

    /// A query cannot drop what another reads, so readers that are pruned, or that stop reading
    /// that, go first. Gives their names.
    fn make_way(&mut self, old: &Query, new: &Checked) -> Result<Vec<String>, Stop> {
        let (catalog, mut gone) = (&self.parts.catalog, Vec::new());
        let Ok(was) = old.compiled() else { return Ok(gone) };
        let is_left_short = |reader: &Checked| {
            matches!(
                reader.shortfall(&old.name, &was, new),
                Some(Shortfall::Column(_) | Shortfall::Snapshots)
            )
        };
        for reader in old.readers.names().iter().filter_map(|name| catalog.query(name).ok()) {
            let mut all = reader.dependents(|name| catalog.query(name).ok());
            all.insert(0, Arc::clone(&reader));
            if all.iter().all(|query| self.is_pruned(&Kind::Query.named(&query.name))) {
                all.iter().rev().for_each(|query| self.delete_query(query));
            } else if reader.compiled().is_ok_and(|it| is_left_short(&it)) {
                self.go_ahead(&reader.name, &old.name, &is_left_short)?;
                if self.future.running(&reader.name).is_some_and(|(_, it)| is_left_short(&it)) {
                    continue;
                }
            } else {
                continue;
            }
            gone.extend(all.iter().map(|query| query.name.clone()));
        }
        Ok(gone)
    }

    /// Plans the reader over `upstream` as that is now, if its new spec allows that.
    fn go_ahead(
        &mut self,
        reader: &str,
        upstream: &str,
        is_left_short: &dyn Fn(&Checked) -> bool,
    ) -> Result<(), Stop> {
        let (key, upstream) = (Kind::Query.named(reader), Kind::Query.named(upstream));
        let declared =
            self.folder.declared.get(&key).filter(|_| !self.future.queries.contains_key(reader));
        let Some((spec, place)) = declared.and_then(|(place, body)| self.spec_of(place, body))
        else {
            return Ok(());
        };
        let was_pending = self.pending.remove(&upstream);
        let compiled = plan::compile(&spec, &self.future, &self.parts.runtime.limits.plan);
        let can_go = self.settled().is_ok() && compiled.is_ok_and(|it| !is_left_short(&it));
        let outcome = if can_go { self.plan_query(reader, spec, &place) } else { Ok(()) };
        self.pending.extend(was_pending.then_some(upstream));
        outcome
    }
}
