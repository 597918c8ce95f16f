//! Queries: registering them, steering them and their status.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::sync::Arc;

use super::observe::held_by;
use super::waiting::blocking;
use super::{Change, Service};
use crate::base::{Error, names};
use crate::catalog::shared::Shared;
use crate::control::{FeedsRecord, QueryRecord};
use crate::diagnose::explain::FieldCheck;
use crate::engine::Counts;
use crate::ingest::{Amendment, Candidate, Held, Replacement};
use crate::plan::spec::{QuerySpec, StreamSettings};
use crate::plan::{self, Checked, Retention, Start};
use crate::runtime::checkpoint::CheckpointRecord;
use crate::runtime::query::{Query, Report};
use crate::time::{ClockTime, Timestamp, Watermark};

#[derive(Clone, Copy, Debug, Default)]
pub struct PutQuery {
    pub replace: bool,
    pub dry_run: bool,
    /// Replace even if the logs cannot rebuild what the query holds.
    pub accept_loss: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QueryState {
    Running,
    Paused,
    Finished,
    Failed,
}

impl QueryState {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Finished => "finished",
            Self::Failed => "failed",
        }
    }
}

#[derive(Clone, Debug)]
pub struct QueryStatus {
    pub name: String,
    pub id: String,
    pub spec: QuerySpec,
    /// As a spec names them: a stream, or `queries.NAME`.
    pub sources: Vec<String>,
    pub created: ClockTime,
    pub state: QueryState,
    /// Why it failed, or why a running query cannot write its results just now.
    pub error: Option<String>,
    pub watermark: Option<Timestamp>,
    pub counts: Counts,
    pub state_rows: u64,
    pub state_bytes: u64,
    pub warnings: Vec<String>,
    pub result_count: u64,
    pub last_seq: u64,
    pub last_reject_seq: u64,
    pub caught_up: bool,
}

impl QueryStatus {
    fn new(record: &QueryRecord, report: &Report, caught_up: bool) -> Self {
        let trouble = report.trouble.as_ref().filter(|trouble| trouble.resumed == record.resumed);
        let has_run = !record.runs.is_empty()
            && record.drained.is_none()
            && report.commands_done >= record.runs.len();
        let state = match trouble {
            Some(trouble) if trouble.is_failure => QueryState::Failed,
            _ if report.is_finished => QueryState::Finished,
            _ if record.paused.is_some() || has_run => QueryState::Paused,
            _ => QueryState::Running,
        };
        let sources = record.sources.iter().map(|source| {
            format!("{}{}", if source.is_query { "queries." } else { "" }, source.name)
        });
        let sources: BTreeSet<_> = sources.collect();
        Self {
            name: record.name.clone(),
            id: format!("{:x}-{}", record.created.time.0.millis(), record.id),
            spec: record.spec.clone(),
            sources: sources.into_iter().collect(),
            created: record.created.time,
            state,
            error: trouble.map(|trouble| trouble.cause.clone()),
            watermark: report.watermark.and_then(Watermark::timestamp),
            counts: report.counts,
            state_rows: report.state_rows,
            state_bytes: report.state_bytes,
            warnings: record.warnings.clone(),
            result_count: 0,
            last_seq: 0,
            last_reject_seq: 0,
            caught_up,
        }
    }

    pub fn of(query: &Query, caught_up: bool) -> Self {
        let report = query.report.borrow().clone();
        Self {
            result_count: query.feeds.results.given(),
            last_seq: query.feeds.results.last_seq(),
            last_reject_seq: query.feeds.rejects.last_seq(),
            ..Self::new(&query.record(), &report, caught_up)
        }
    }
}

/// The live catalog as a compiler sees it. Each name is looked up once, and the answer is kept.
pub struct CatalogView<'a> {
    shared: &'a Shared,
    /// A query cannot read the one that it replaces.
    hidden: &'a str,
    /// These stand in for the streams' present settings.
    registered: BTreeMap<String, StreamSettings>,
    settings: RefCell<BTreeMap<String, StreamSettings>>,
    pub queries: RefCell<BTreeMap<String, Arc<Query>>>,
}

impl<'a> CatalogView<'a> {
    pub fn new(shared: &'a Shared, hidden: &'a str) -> Self {
        Self {
            shared,
            hidden,
            registered: BTreeMap::new(),
            settings: RefCell::default(),
            queries: RefCell::default(),
        }
    }
}

impl plan::Catalog for CatalogView<'_> {
    fn stream(&self, name: &str) -> Option<StreamSettings> {
        let setup = self.shared.stream(name).ok()?.setup();
        let mut seen = self.settings.borrow_mut();
        let settings = self.registered.get(name).unwrap_or(&setup.record.settings);
        Some(seen.entry(name.to_owned()).or_insert_with(|| settings.clone()).clone())
    }

    fn query(&self, name: &str) -> Option<Arc<Checked>> {
        let query = self.shared.query(name).ok().filter(|_| name != self.hidden)?;
        self.queries.borrow_mut().entry(name.to_owned()).or_insert(query).checked.clone().ok()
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
        let shared = self.shared()?;
        loop {
            let existing = shared.query(name).ok();
            let spec = keep_retention(&shared, existing.as_deref(), spec.clone());
            if let Some(query) = existing.clone().filter(|query| query.record().spec == spec) {
                return Ok((Change::Unchanged, unchanged(shared, query).await?));
            }
            let change = if existing.is_some() { Change::Changed } else { Change::Created };
            let mut candidate = compile(&shared, name, &spec, existing).await?;
            if let Some(query) = candidate.replaces.clone().filter(|_| candidate.has_same_plan()) {
                let kept = Arc::clone(&query);
                if options.dry_run || shared.commit(move |it| it.reword(&kept, candidate)).await? {
                    let status = QueryStatus { spec, ..unchanged(shared, query).await? };
                    return Ok((Change::Unchanged, status));
                }
                continue;
            }
            if change == Change::Changed && !options.replace {
                return Err(Error::QueryExists(name.to_owned()));
            }
            if let Some(old) = candidate.replaces.as_ref().filter(|_| !options.accept_loss) {
                candidate.must_rebuild = Some(at_stake(&shared, old, &candidate.checked).await?);
            }
            if options.dry_run {
                return Ok((change, blocking(move || rehearse(&shared, candidate)).await??));
            }
            if let Some(replaced) = &candidate.replaces {
                shared.recover(replaced).await?;
            }
            for upstream in candidate.upstream.values() {
                if candidate.checked.start == Start::Latest {
                    shared.catch_up(upstream).await;
                }
            }
            if let Some(query) = shared.commit(|committer| committer.register(candidate)).await? {
                let caught_up = shared.catch_up(&query).await;
                return Ok((change, QueryStatus::of(&query, caught_up)));
            }
        }
    }

    /// The streams and queries that compiling `spec` finds, even if it then fails. They are named as
    /// in [`QueryStatus::sources`].
    pub async fn sources_found(&self, name: &str, spec: QuerySpec) -> Result<Vec<String>, Error> {
        let (shared, name) = (self.shared()?, name.to_owned());
        blocking(move || {
            let view = CatalogView::new(&shared, &name);
            drop(plan::compile(&spec, &view, &shared.limits.plan));
            let queries = view.queries.into_inner().into_keys();
            let streams = view.settings.into_inner().into_keys();
            streams.chain(queries.map(|name| format!("queries.{name}"))).collect()
        })
        .await
    }

    pub async fn query(&self, name: &str) -> Result<QueryStatus, Error> {
        let (query, caught_up) = self.shared()?.caught_up_query(name).await?;
        Ok(QueryStatus::of(&query, caught_up))
    }

    pub async fn queries(&self) -> Vec<QueryStatus> {
        let Ok(shared) = self.shared() else { return Vec::new() };
        let statuses = shared.queries().into_iter().map(|query| {
            let shared = &shared;
            async move {
                let caught_up = shared.catch_up(&query).await;
                QueryStatus::of(&query, caught_up)
            }
        });
        futures_util::future::join_all(statuses).await
    }

    pub async fn delete_query(&self, name: &str) -> Result<(), Error> {
        names::check_query(name)?;
        let shared = self.shared()?;
        loop {
            let query = shared.query(name)?;
            shared.recover(&query).await?;
            if shared.commit(move |committer| committer.delete_query(&query)).await? {
                return blocking(move || shared.empty_trash()).await;
            }
        }
    }

    /// First lets the query read what was acknowledged, for as long as a read would wait.
    pub async fn pause(&self, name: &str) -> Result<QueryStatus, Error> {
        self.query(name).await?;
        self.amend(name, Amendment::Pause).await
    }

    pub async fn resume(&self, name: &str) -> Result<QueryStatus, Error> {
        self.query(name).await?;
        self.amend(name, Amendment::Resume).await
    }

    pub async fn drain(&self, name: &str) -> Result<QueryStatus, Error> {
        names::check_query(name)?;
        self.amend(name, Amendment::Drain).await
    }

    async fn amend(&self, name: &str, amendment: Amendment) -> Result<QueryStatus, Error> {
        let owned = name.to_owned();
        self.shared()?.commit(move |committer| committer.amend(&owned, amendment)).await?;
        self.query(name).await
    }

    /// The members of its results' `key`.
    pub fn key_fields(&self, name: &str) -> Result<Vec<String>, Error> {
        Ok(self.shared()?.query(name)?.checked()?.plan.output.key.clone().unwrap_or_default())
    }

    /// Newest first.
    pub fn checkpoints(&self, name: &str) -> Result<Vec<CheckpointRecord>, Error> {
        names::check_query(name)?;
        Ok(self.shared()?.query(name)?.saves.borrow().records.clone())
    }
}

/// Leaving `retention` out must delete nothing, as falling back on the server's might.
fn keep_retention(shared: &Shared, existing: Option<&Query>, mut spec: QuerySpec) -> QuerySpec {
    if spec.retention.is_none() && shared.limits.result_retention != Retention::default() {
        spec.retention = existing.and_then(|query| query.record().spec.retention.clone());
    }
    spec
}

async fn compile(
    shared: &Arc<Shared>,
    name: &str,
    spec: &QuerySpec,
    replaces: Option<Arc<Query>>,
) -> Result<Candidate, Error> {
    let (shared, name, spec) = (Arc::clone(shared), name.to_owned(), spec.clone());
    blocking(move || {
        let with_settings = |registered| {
            let view = CatalogView { registered, ..CatalogView::new(&shared, &name) };
            plan::compile(&spec, &view, &shared.limits.plan).map(|checked| Candidate {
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
        let warnings = FieldCheck::new(&shared, &candidate.checked).verdict()?;
        Ok(Candidate { warnings, ..candidate })
    })
    .await?
}

/// The status of a query that a `put` leaves running, with what the events show by now.
async fn unchanged(shared: Arc<Shared>, query: Arc<Query>) -> Result<QueryStatus, Error> {
    let caught_up = shared.catch_up(&query).await;
    let mut status = QueryStatus::of(&query, caught_up);
    let warnings = blocking(move || {
        let checked = query.checked.as_ref();
        checked.map(|checked| FieldCheck::new(&shared, checked).warnings()).unwrap_or_default()
    });
    let mut warnings = warnings.await?;
    warnings.retain(|warning| !status.warnings.contains(warning));
    status.warnings.extend(warnings);
    Ok(status)
}

/// What `old` holds. Its engine is asked only if `new` would skip something.
async fn at_stake(
    shared: &Arc<Shared>,
    old: &Arc<Query>,
    new: &Arc<Checked>,
) -> Result<Held, Error> {
    let (query, new) = (Arc::clone(old), Arc::clone(new));
    let skips = blocking(move || Replacement { old: &query, new: &new }.skips()).await??;
    Ok(if skips.is_empty() { Held::at_most(old) } else { held_by(shared, old).await })
}

/// The status that the candidate would start with. It has no id, since it is not registered.
fn rehearse(shared: &Shared, candidate: Candidate) -> Result<QueryStatus, Error> {
    let registration = candidate.prepare(shared)?;
    let stamp = crate::engine::Stamp::of_timer(shared.timeline.now());
    let record = candidate.into_record(registration, 0, stamp, FeedsRecord::fresh(0, None));
    Ok(QueryStatus { id: String::new(), ..QueryStatus::new(&record, &Report::default(), false) })
}
