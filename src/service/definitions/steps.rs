//! The steps of a plan, and making them one by one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::places::Place;
use super::pruning::stored_events;
use super::{Apply, Key, Kind};
use crate::base::Error;
use crate::ingest::Candidate;
use crate::plan::spec::{FunctionSpec, QuerySpec, StreamSettings};
use crate::service::waiting::blocking;
use crate::service::{Change, ConnectorDefinition, ConnectorHost, IfMatch, PutQuery, Service};
use crate::wire::{Applied, DefinitionChange, Difference};

pub struct Plan {
    pub steps: Vec<Step>,
    pub defined: BTreeSet<Key>,
    /// Each query's, as it was planned for. A step refuses a query that someone else has changed.
    pub etags: BTreeMap<String, String>,
    pub answer: Applied,
}

pub struct Step {
    pub key: Key,
    pub place: Option<Place>,
    pub change: DefinitionChange,
    pub work: Work,
}

pub enum Work {
    Function(Box<FunctionSpec>),
    /// Its settings before, if it exists, and after.
    Stream(Box<(Option<StreamSettings>, StreamSettings)>),
    Query(Box<QueryWork>),
    Connector(Box<ConnectorDefinition>),
    Delete,
}

pub struct QueryWork {
    pub spec: QuerySpec,
    pub is_replacement: bool,
    /// Whether it is replaced only because a query that it reads is.
    pub only_follows: bool,
    /// For learning what the replacement keeps.
    pub candidate: Option<Candidate>,
    /// The readers that will be out of its way by then.
    pub gone_readers: Vec<String>,
}

impl Step {
    /// It has `differences` if it exists.
    pub fn put(key: &Key, place: &Place, differences: Option<Vec<Difference>>, work: Work) -> Self {
        let change = DefinitionChange {
            file: Some(place.file.path.clone()),
            line: place.line(),
            ..change(if differences.is_some() { "update" } else { "create" }, key)
        };
        let change = DefinitionChange { differences: differences.unwrap_or_default(), ..change };
        Self { key: key.clone(), place: Some(place.clone()), change, work }
    }

    pub fn delete(key: Key, deleted_events: Option<u64>) -> Self {
        let change = DefinitionChange { deleted_events, ..change("delete", &key) };
        Self { key, place: None, change, work: Work::Delete }
    }

    /// The start of a message about it.
    pub fn origin(&self) -> String {
        self.place.as_ref().map(|place| place.fault("").to_string()).unwrap_or_default()
    }

    /// The queries that begin anew along with it.
    pub fn renewed_readers(&self) -> Vec<String> {
        let readers = self.change.replacement.iter().flat_map(|it| &it.readers);
        readers.filter(|it| it.reset).map(|it| it.name.clone()).collect()
    }

    pub fn hide_variables(&mut self) {
        let Some(Place { file, .. }) = &self.place else { return };
        let DefinitionChange { warnings, replacement, .. } = &mut self.change;
        let account = replacement.iter_mut().flat_map(|it| {
            it.reason.iter_mut().chain(&mut it.kept).chain(&mut it.rebuilt).chain(&mut it.lost)
        });
        for text in account.chain(warnings) {
            *text = file.without_values(std::mem::take(text));
        }
    }

    fn summary(&self) -> String {
        format!("{} {}", self.change.action, self.key)
    }
}

fn change(action: &str, key: &Key) -> DefinitionChange {
    let (action, kind) = (action.to_owned(), key.kind.words().0.to_owned());
    DefinitionChange { action, kind, name: key.name.clone(), ..DefinitionChange::default() }
}

impl Plan {
    pub async fn carry_out(
        mut self,
        service: &Service,
        host: &dyn ConnectorHost,
        options: &Apply,
    ) -> Result<Applied, Error> {
        let mut steps = std::mem::take(&mut self.steps);
        for index in 0..steps.len() {
            if let Err(cause) = self.make(&mut steps[index], service, host, options).await {
                return Err(stopped(&steps, index, cause));
            }
        }
        Ok(Applied { changes: steps.into_iter().map(|step| step.change).collect(), ..self.answer })
    }

    async fn make(
        &mut self,
        step: &mut Step,
        service: &Service,
        host: &dyn ConnectorHost,
        options: &Apply,
    ) -> Result<(), Error> {
        let name = step.key.name.clone();
        let etag = self.etags.get(&name).filter(|_| step.key.kind == Kind::Query);
        let if_match = IfMatch(etag.map(|etag| vec![etag.clone()]));
        match std::mem::replace(&mut step.work, Work::Delete) {
            Work::Function(spec) => service.define_function(name, *spec, true).await.map(drop),
            Work::Stream(settings) => put_stream(service, &name, *settings).await,
            Work::Connector(definition) => host.start(*definition).await.map(drop),
            Work::Query(work) => {
                let options = PutQuery {
                    replace: if_match.0.is_some(),
                    refresh: work.is_replacement,
                    accept_loss: options.accept_loss,
                    reset: options.reset.filter(|_| work.is_replacement),
                    if_match,
                    ..PutQuery::default()
                };
                let (_, status) = service.put_query(&name, work.spec, options).await?;
                (step.change.replacement, step.change.warnings) =
                    (status.replacement, status.warnings);
                step.hide_variables();
                self.etags.insert(name, status.etag);
                for reader in step.renewed_readers() {
                    let etag = service.parts()?.catalog.query(&reader)?.record().etag();
                    self.etags.insert(reader, etag);
                }
                Ok(())
            }
            Work::Delete => match (step.key.kind, step.key.kind.role()) {
                (_, Some(role)) => service.delete_connector(role, &name).await,
                (Kind::Query, _) => service.delete_query_if(&name, &if_match).await,
                (Kind::Stream, _) => delete_stream(service, name, options.delete_events).await,
                _ => service.delete_function(&name).await,
            },
        }
    }
}

/// Refuses a stream that has been changed since the plan, but for the partitions that a source adds.
async fn put_stream(
    service: &Service,
    name: &str,
    (before, mut after): (Option<StreamSettings>, StreamSettings),
) -> Result<(), Error> {
    let before = match before {
        Some(before) => before,
        None => match service.define_stream(name, after.clone(), false).await? {
            (Change::Created, _) => return Ok(()),
            // Its first event has come meanwhile.
            _ => StreamSettings::default(),
        },
    };
    let change = move |mut present: StreamSettings| {
        let known = before.partitions.iter().chain(&after.partitions).flatten().cloned();
        let known = BTreeSet::from_iter(known);
        let listed = std::mem::replace(&mut present.partitions, before.partitions.clone());
        for added in listed.into_iter().flatten().filter(|it| !known.contains(it)) {
            after.partitions.get_or_insert_default().push(added);
        }
        if present == before { Ok(after) } else { Err(Error::DefinitionsChanged) }
    };
    service.amend_stream(name, change).await.map(drop)
}

/// Events may have come since the plan, so the committer looks again.
async fn delete_stream(service: &Service, name: String, with_events: bool) -> Result<(), Error> {
    let parts = service.parts()?;
    let catalog = Arc::clone(&parts.catalog);
    let deleted =
        parts.writes.commit(move |committer| match stored_events(&*catalog.stream(&name)?) {
            count @ 1.. if !with_events => Err(Error::WouldDeleteEvents { name, count }),
            _ => committer.delete_stream(name),
        });
    deleted.await?;
    blocking(move || _ = parts.catalog.empty_trash()).await
}

/// The step at `index` has failed.
fn stopped(steps: &[Step], index: usize, cause: Error) -> Error {
    let (done, rest) = steps.split_at(index);
    let list = |steps: &[Step]| match steps {
        [] => "nothing".to_owned(),
        _ => Vec::from_iter(steps.iter().map(Step::summary)).join(", "),
    };
    let step = &steps[index];
    let said = step.place.iter().fold(cause.to_string(), |said, it| it.file.without_values(said));
    let (origin, failed) = (step.origin(), step.summary());
    let detail = format!(
        "{origin}cannot {failed}: {said}\nApplied: {}.\nNot applied: {}.",
        list(done),
        list(rest)
    );
    Error::NotApplied { detail, cause: cause.into() }
}
