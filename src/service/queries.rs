//! Queries: registering them, steering them and their status.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::observe::held_by;
use super::waiting::{Patience, Steering, blocking};
use super::{Change, Parts, Service};
use crate::base::{Error, names};
use crate::control::FeedsRecord;
use crate::diagnose::explain::FieldCheck;
use crate::expr::Script;
use crate::ingest::{Amendment, Candidate, HeldState, Replacement};
use crate::plan::spec::{QuerySpec, StreamSettings};
use crate::plan::{self, Checked, Retention, Start, StoredPlan};
use crate::runtime::checkpoint::CheckpointRecord;
use crate::runtime::query::{Query, Report};
use crate::runtime::status::QueryStatus;

#[derive(Clone, Copy, Debug, Default)]
pub struct PutQuery {
    pub replace: bool,
    pub dry_run: bool,
    /// Replace even if the logs cannot rebuild what the query holds.
    pub accept_loss: bool,
}

/// The live catalog as a compiler sees it. Each name is looked up once, and the answer is kept.
pub struct CatalogView<'a> {
    parts: &'a Parts,
    /// A query cannot read the one that it replaces.
    hidden: &'a str,
    /// These stand in for the streams' present settings.
    registered: BTreeMap<String, StreamSettings>,
    settings: RefCell<BTreeMap<String, StreamSettings>>,
    functions: RefCell<BTreeMap<String, Script>>,
    pub queries: RefCell<BTreeMap<String, Arc<Query>>>,
}

impl<'a> CatalogView<'a> {
    pub(super) fn new(parts: &'a Parts, hidden: &'a str) -> Self {
        Self {
            parts,
            hidden,
            registered: BTreeMap::new(),
            settings: RefCell::default(),
            functions: RefCell::default(),
            queries: RefCell::default(),
        }
    }
}

impl plan::Catalog for CatalogView<'_> {
    fn stream(&self, name: &str) -> Option<StreamSettings> {
        let setup = self.parts.catalog.stream(name).ok()?.setup();
        let mut seen = self.settings.borrow_mut();
        let settings = self.registered.get(name).unwrap_or(&setup.record.settings);
        Some(seen.entry(name.to_owned()).or_insert_with(|| settings.clone()).clone())
    }

    fn query(&self, name: &str) -> Option<Arc<Checked>> {
        let query = self.parts.catalog.query(name).ok().filter(|_| name != self.hidden)?;
        self.queries.borrow_mut().entry(name.to_owned()).or_insert(query).checked.clone().ok()
    }

    fn function(&self, name: &str) -> Option<Script> {
        let mut seen = self.functions.borrow_mut();
        if !seen.contains_key(name) {
            seen.insert(name.to_owned(), self.parts.catalog.function(name).ok()?.script?);
        }
        seen.get(name).cloned()
    }

    fn has_default_retention(&self) -> bool {
        self.parts.runtime.limits.event_retention.max_age.is_some()
    }

    fn spec(&self, name: &str) -> Option<QuerySpec> {
        Some(self.queries.borrow().get(name)?.record().spec.clone())
    }
}

impl Service {
    pub async fn put_query(
        &self,
        name: &str,
        spec: QuerySpec,
        options: PutQuery,
    ) -> Result<(Change, QueryStatus), Error> {
        names::check_query(name)?;
        let parts = self.parts()?;
        let steering = parts.steering();
        loop {
            let existing = parts.catalog.query(name).ok();
            let spec = keep_retention(&parts, existing.as_deref(), spec.clone());
            // The same spec takes up its functions' present code, if it may replace the query.
            let is_settled = |query: &Arc<Query>| {
                let has_code = query.checked.as_ref().is_ok_and(|it| !it.functions.is_empty());
                query.record().spec == spec && !(has_code && options.replace)
            };
            if let Some(query) = existing.clone().filter(is_settled) {
                return Ok((Change::Unchanged, unchanged(parts, query).await?));
            }
            let change = if existing.is_some() { Change::Changed } else { Change::Created };
            let mut candidate = compile(&parts, name, &spec, existing).await?;
            if let Some(query) = candidate.replaces.clone().filter(|_| candidate.has_same_plan()) {
                let kept = Arc::clone(&query);
                if options.dry_run
                    || parts.writes.commit(move |it| it.reword(&kept, candidate)).await?
                {
                    let status = QueryStatus { spec, ..unchanged(parts, query).await? };
                    return Ok((Change::Unchanged, status));
                }
                continue;
            }
            if change == Change::Changed && !options.replace {
                return Err(Error::QueryExists(name.to_owned()));
            }
            if let Some(old) = candidate.replaces.as_ref().filter(|_| !options.accept_loss) {
                candidate.must_rebuild =
                    Some(at_stake(&parts, old, &candidate.checked, steering).await?);
            }
            if options.dry_run {
                return Ok((change, blocking(move || rehearse(&parts, candidate)).await??));
            }
            if let Some(replaced) = &candidate.replaces {
                parts.recover(replaced, steering.before).await;
            }
            for upstream in candidate.upstream.values() {
                if candidate.checked.start == Start::Latest {
                    parts.catch_up(upstream, Patience::Read).await;
                }
            }
            if let Some(query) =
                parts.writes.commit(|committer| committer.register(candidate)).await?
            {
                // Tests on a manual clock count on the answer to reflect the log.
                let is_hurried = change == Change::Changed && !parts.runtime.timeline.is_manual;
                let patience = if is_hurried { steering.in_all } else { Patience::Read };
                let caught_up = parts.catch_up(&query, patience).await;
                return Ok((change, QueryStatus::of(&query, caught_up)));
            }
        }
    }

    /// The streams and queries that compiling `spec` finds, even if it then fails. They are named as
    /// in [`QueryStatus::sources`].
    pub async fn sources_found(&self, name: &str, spec: QuerySpec) -> Result<Vec<String>, Error> {
        let (parts, name) = (self.parts()?, name.to_owned());
        blocking(move || {
            let view = CatalogView::new(&parts, &name);
            drop(plan::compile(&spec, &view, &parts.runtime.limits.plan));
            let queries = view.queries.into_inner().into_keys();
            let streams = view.settings.into_inner().into_keys();
            streams.chain(queries.map(|name| format!("queries.{name}"))).collect()
        })
        .await
    }

    pub async fn query(&self, name: &str) -> Result<QueryStatus, Error> {
        let (query, caught_up) = self.parts()?.caught_up_query(name).await?;
        Ok(QueryStatus::of(&query, caught_up))
    }

    pub async fn queries(&self) -> Vec<QueryStatus> {
        let Ok(parts) = self.parts() else { return Vec::new() };
        let statuses = parts.catalog.queries().into_iter().map(|query| {
            let parts = &parts;
            async move {
                let caught_up = parts.catch_up(&query, Patience::Read).await;
                QueryStatus::of(&query, caught_up)
            }
        });
        futures_util::future::join_all(statuses).await
    }

    pub async fn delete_query(&self, name: &str) -> Result<(), Error> {
        names::check_query(name)?;
        let parts = self.parts()?;
        let steering = parts.steering();
        loop {
            let query = parts.catalog.query(name)?;
            parts.recover(&query, steering.before).await;
            let log = query.record().feeds.log;
            if parts.writes.commit(move |committer| committer.delete_query(&query)).await? {
                return blocking(move || {
                    parts.catalog.empty_trash();
                    // The next start removes what cannot be removed now.
                    drop(parts.indexes.discard(log));
                })
                .await;
            }
        }
    }

    /// First lets the query read what was acknowledged, if that is quickly done.
    pub async fn pause(&self, name: &str) -> Result<QueryStatus, Error> {
        let parts = self.parts()?;
        let steering = parts.steering();
        parts.query_within(name, steering.before).await?;
        self.amend(name, Amendment::Pause, steering.in_all).await
    }

    pub async fn resume(&self, name: &str) -> Result<QueryStatus, Error> {
        self.query(name).await?;
        self.amend(name, Amendment::Resume, Patience::Read).await
    }

    pub async fn drain(&self, name: &str) -> Result<QueryStatus, Error> {
        names::check_query(name)?;
        self.amend(name, Amendment::Drain, Patience::Read).await
    }

    async fn amend(
        &self,
        name: &str,
        amendment: Amendment,
        patience: Patience,
    ) -> Result<QueryStatus, Error> {
        let (parts, owned) = (self.parts()?, name.to_owned());
        parts.writes.commit(move |committer| committer.amend(&owned, amendment)).await?;
        let (query, caught_up) = parts.query_within(name, patience).await?;
        Ok(QueryStatus::of(&query, caught_up))
    }

    /// The members of its results' `key`.
    pub fn key_fields(&self, name: &str) -> Result<Vec<String>, Error> {
        Ok(self
            .parts()?
            .catalog
            .query(name)?
            .checked()?
            .plan
            .output
            .key
            .clone()
            .unwrap_or_default())
    }

    /// Newest first.
    pub fn checkpoints(&self, name: &str) -> Result<Vec<CheckpointRecord>, Error> {
        names::check_query(name)?;
        Ok(self.parts()?.catalog.query(name)?.saves.borrow().records.clone())
    }
}

/// Leaving `retention` out must delete nothing, as falling back on the server's might.
fn keep_retention(parts: &Parts, existing: Option<&Query>, mut spec: QuerySpec) -> QuerySpec {
    if spec.retention.is_none() && parts.runtime.limits.result_retention != Retention::default() {
        spec.retention = existing.and_then(|query| query.record().spec.retention.clone());
    }
    spec
}

async fn compile(
    parts: &Arc<Parts>,
    name: &str,
    spec: &QuerySpec,
    replaces: Option<Arc<Query>>,
) -> Result<Candidate, Error> {
    let (parts, name, spec) = (Arc::clone(parts), name.to_owned(), spec.clone());
    blocking(move || {
        let with_settings = |registered| {
            let view = CatalogView { registered, ..CatalogView::new(&parts, &name) };
            let checked = plan::compile(&spec, &view, &parts.runtime.limits.plan)?;
            StoredPlan::of(&checked).map(|plan| Candidate {
                plan,
                name: name.clone(),
                spec: spec.clone(),
                checked: Arc::new(checked),
                settings: view.settings.into_inner(),
                upstream: view.queries.into_inner(),
                replaces: replaces.clone(),
                must_rebuild: None,
                warnings: Vec::new(),
            })
        };
        // A query keeps the settings that it was registered with for as long as it keeps its plan.
        let reworded = replaces.as_ref().map(|old| with_settings(old.record().settings.clone()));
        let candidate = match reworded {
            Some(Ok(candidate)) if candidate.has_same_plan() => candidate,
            _ => with_settings(BTreeMap::new())?,
        };
        let warnings =
            FieldCheck::new(&parts.catalog, &parts.runtime, &candidate.checked).verdict()?;
        Ok(Candidate { warnings, ..candidate })
    })
    .await?
}

/// The status of a query that a `put` leaves running, with what the events show by now.
async fn unchanged(parts: Arc<Parts>, query: Arc<Query>) -> Result<QueryStatus, Error> {
    let caught_up = parts.catch_up(&query, Patience::Read).await;
    let mut status = QueryStatus::of(&query, caught_up);
    let warnings = blocking(move || {
        let checked = query.checked.as_ref();
        checked
            .map(|checked| FieldCheck::new(&parts.catalog, &parts.runtime, checked).warnings())
            .unwrap_or_default()
    });
    let mut warnings = warnings.await?;
    warnings.retain(|warning| !status.warnings.contains(warning));
    status.warnings.extend(warnings);
    Ok(status)
}

/// What `old` holds. Its engine is asked only if `new` would skip something.
async fn at_stake(
    parts: &Arc<Parts>,
    old: &Arc<Query>,
    new: &Arc<Checked>,
    steering: Steering,
) -> Result<HeldState, Error> {
    let (query, new) = (Arc::clone(old), Arc::clone(new));
    let skips = blocking(move || Replacement { old: &query, new: &new }.skips()).await??;
    Ok(if skips.is_empty() { HeldState::at_most(old) } else { held_by(parts, old, steering).await })
}

/// The status that the candidate would start with. It has no id, since it is not registered.
fn rehearse(parts: &Parts, candidate: Candidate) -> Result<QueryStatus, Error> {
    let registration = candidate.prepare(&parts.catalog, &parts.runtime)?;
    let stamp = crate::engine::Stamp::of_timer(parts.runtime.timeline.now());
    let record = candidate.into_record(registration, 0, stamp, FeedsRecord::fresh(0, None));
    Ok(QueryStatus { id: String::new(), ..QueryStatus::new(&record, &Report::default(), false) })
}
