//! Queries: registering them, steering them and their status.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::replacing::{IfMatch, Succession, plan_succession};
use super::waiting::{Patience, Steering, blocking};
use super::{Change, Parts, Service};
use crate::base::{Error, names};
use crate::control::FeedsRecord;
use crate::diagnose::explain::FieldCheck;
use crate::expr::Script;
use crate::ingest::{Amendment, Candidate};
use crate::plan::spec::{QuerySpec, StreamSettings};
use crate::plan::{self, Checked, Retention, Start, StoredPlan};
use crate::runtime::checkpoint::CheckpointRecord;
use crate::runtime::query::{Query, Report};
use crate::runtime::status::QueryStatus;

#[derive(Clone, Debug, Default)]
pub struct PutQuery {
    pub replace: bool,
    pub dry_run: bool,
    /// Replace even if the logs cannot rebuild what the query holds.
    pub accept_loss: bool,
    /// Whether a replacement must compute its results again, or must not. By default it does if it has to.
    pub reset: Option<bool>,
    pub if_match: IfMatch,
    /// Takes up the streams' present settings, even if the spec is the same.
    pub refresh: bool,
    /// In a trial: the readers that will have been changed or deleted by then.
    pub gone_readers: Vec<String>,
}

/// The live catalog as a compiler sees it. Each name is looked up once, and the answer is kept.
pub struct CatalogView<'a> {
    parts: &'a Parts,
    /// A query cannot read the one that it replaces.
    hidden: &'a str,
    /// These stand in for the streams' present settings.
    registered: BTreeMap<String, StreamSettings>,
    /// And these for the plans of queries that are about to be replaced.
    renewed: BTreeMap<String, Arc<Checked>>,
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
            renewed: BTreeMap::new(),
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
        let present = self.queries.borrow_mut().entry(name.to_owned()).or_insert(query).compiled();
        self.renewed.get(name).cloned().or(present.ok())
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
            let record = existing.as_ref().map(|query| query.record());
            options.if_match.check(name, record.as_deref())?;
            let spec = keep_retention(&parts, existing.as_deref(), spec.clone());
            let may_stay = !(options.replace && options.reset == Some(true));
            let keeps_settings = may_stay && !options.refresh;
            // The same spec takes up its functions' present code, if it may replace the query.
            let is_settled = |query: &Arc<Query>| {
                let has_code = query.compiled().is_ok_and(|it| !it.functions.is_empty());
                keeps_settings && query.record().spec == spec && !(has_code && options.replace)
            };
            if let Some(query) = existing.clone().filter(is_settled) {
                return Ok((Change::Unchanged, unchanged(parts, query).await?));
            }
            let mut candidate =
                draft(&parts, (name, &spec), existing.clone(), keeps_settings).await?;
            candidate.etag = record.map(|record| record.etag());
            let status = match existing {
                Some(query) if may_stay && candidate.has_same_plan() => {
                    let kept = Arc::clone(&query);
                    if options.dry_run
                        || parts.writes.commit(move |it| it.reword(&kept, candidate)).await?
                    {
                        let status = QueryStatus { spec, ..unchanged(parts, query).await? };
                        return Ok((Change::Unchanged, status));
                    }
                    None
                }
                Some(_) if !options.replace => return Err(Error::QueryExists(name.to_owned())),
                Some(old) => {
                    let replaced = parts.replace((old, candidate), &options, steering).await?;
                    replaced.map(|status| (Change::Changed, status))
                }
                None if options.dry_run => {
                    Some((Change::Created, rehearse(&parts, candidate).await?))
                }
                None => match parts.register(candidate).await? {
                    Some(query) => {
                        let caught_up = parts.catch_up(&query, Patience::Read).await;
                        Some((Change::Created, QueryStatus::of(&query, caught_up)))
                    }
                    None => None,
                },
            };
            if let Some(status) = status {
                return Ok(status);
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
        self.delete_query_if(name, &IfMatch::default()).await
    }

    pub async fn delete_query_if(&self, name: &str, if_match: &IfMatch) -> Result<(), Error> {
        names::check_query(name)?;
        let parts = self.parts()?;
        let steering = parts.steering();
        loop {
            let query = parts.catalog.query(name)?;
            let record = query.record();
            if_match.check(name, Some(&record))?;
            parts.recover(&query, steering.before).await;
            let log = query.record().feeds.log;
            if parts
                .writes
                .commit(move |committer| committer.delete_query(&query, &record.etag()))
                .await?
            {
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

impl Parts {
    /// `None` if the catalog has changed since the candidate was compiled.
    async fn register(&self, candidate: Candidate) -> Result<Option<Arc<Query>>, Error> {
        for upstream in candidate.upstream.values() {
            if candidate.checked.start == Start::Latest {
                self.catch_up(upstream, Patience::Read).await;
            }
        }
        self.writes.commit(|committer| committer.register(candidate)).await
    }

    async fn replace(
        self: &Arc<Self>,
        old_and_new: (Arc<Query>, Candidate),
        options: &PutQuery,
        steering: Steering,
    ) -> Result<Option<QueryStatus>, Error> {
        let Succession { candidate, seen, account } =
            plan_succession(self, old_and_new, options, steering).await?;
        let replacement = Some(account.clone());
        if options.dry_run {
            let own = account.in_place.then(|| candidate.all_warnings());
            let mut status = rehearse(self, candidate).await?;
            status.warnings = own.unwrap_or(status.warnings);
            return Ok(Some(QueryStatus { replacement, ..status }));
        }
        let query = if account.in_place {
            self.writes.commit(move |it| it.revise(candidate, seen, &account)).await?
        } else {
            let all = [&candidate].into_iter().chain(&candidate.readers);
            for replaced in Vec::from_iter(all.filter_map(|it| it.replaces.clone())) {
                self.recover(&replaced, steering.before).await;
            }
            self.register(candidate).await?
        };
        let Some(query) = query else { return Ok(None) };
        // Tests on a manual clock count on the answer to reflect the log.
        let patience =
            if self.runtime.timeline.is_manual { Patience::Read } else { steering.in_all };
        let caught_up = self.catch_up(&query, patience).await;
        Ok(Some(QueryStatus { replacement, ..QueryStatus::of(&query, caught_up) }))
    }
}

/// Leaving `retention` out must delete nothing, as falling back on the server's might.
pub(super) fn keep_retention(
    parts: &Parts,
    existing: Option<&Query>,
    mut spec: QuerySpec,
) -> QuerySpec {
    if spec.retention.is_none() && parts.runtime.limits.result_retention != Retention::default() {
        spec.retention = existing.and_then(|query| query.record().spec.retention.clone());
    }
    spec
}

/// `registered` and `renewed` are those of [`CatalogView`]. This blocks.
pub(super) fn compile(
    parts: &Parts,
    (name, spec): (&str, &QuerySpec),
    replaces: Option<&Arc<Query>>,
    (registered, renewed): (&BTreeMap<String, StreamSettings>, &BTreeMap<String, Arc<Checked>>),
) -> Result<Candidate, Error> {
    let (begun, etag) = (parts.runtime.timeline.horizon(), replaces.map(|old| old.record().etag()));
    let (registered, renewed) = (registered.clone(), renewed.clone());
    let view = CatalogView { registered, renewed, ..CatalogView::new(parts, name) };
    let checked = plan::compile(spec, &view, &parts.runtime.limits.plan)?;
    Ok(Candidate {
        plan: StoredPlan::of(&checked)?,
        name: name.to_owned(),
        spec: spec.clone(),
        checked: Arc::new(checked),
        settings: view.settings.into_inner(),
        upstream: view.queries.into_inner(),
        replaces: replaces.cloned(),
        etag,
        begun,
        readers: Vec::new(),
        must_rebuild: None,
        warnings: Vec::new(),
    })
}

async fn draft(
    parts: &Arc<Parts>,
    (name, spec): (&str, &QuerySpec),
    replaces: Option<Arc<Query>>,
    keeps_settings: bool,
) -> Result<Candidate, Error> {
    let (parts, name, spec) = (Arc::clone(parts), name.to_owned(), spec.clone());
    blocking(move || {
        let with_settings = |registered: &_| {
            compile(&parts, (&name, &spec), replaces.as_ref(), (registered, &BTreeMap::new()))
        };
        // A query keeps the settings that it was registered with for as long as it keeps its plan.
        let old = replaces.as_ref().filter(|_| keeps_settings);
        let candidate = match old.map(|old| with_settings(&old.record().settings)) {
            Some(Ok(candidate)) if candidate.has_same_plan() => candidate,
            _ => with_settings(&BTreeMap::new())?,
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
        (query.compiled())
            .map(|checked| FieldCheck::new(&parts.catalog, &parts.runtime, &checked).warnings())
            .unwrap_or_default()
    });
    let mut warnings = warnings.await?;
    warnings.retain(|warning| !status.warnings.contains(warning));
    status.warnings.extend(warnings);
    Ok(status)
}

/// The status that the candidate would start with. It has no id, since it is not registered.
async fn rehearse(parts: &Arc<Parts>, candidate: Candidate) -> Result<QueryStatus, Error> {
    let parts = Arc::clone(parts);
    blocking(move || {
        let registration = candidate.prepare(&parts.catalog, &parts.runtime)?;
        let stamp = crate::engine::Stamp::of_timer(parts.runtime.timeline.now());
        let (id, etag) = (String::new(), candidate.etag.clone().unwrap_or_default());
        let record = candidate.into_record(registration, 0, stamp, FeedsRecord::fresh(0, None));
        Ok(QueryStatus { id, etag, ..QueryStatus::new(&record, &Report::default(), false) })
    })
    .await?
}
