//! Decides how a query is replaced: in place where its state fits, and otherwise anew, with its readers.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Parts;
use super::observe::observe;
use super::queries::{PutQuery, compile};
use super::waiting::{Steering, blocking};
use crate::base::Error;
use crate::control::QueryRecord;
use crate::ingest::{Candidate, HeldState, Observed, Replacement};
use crate::runtime::query::Query;
use crate::wire;

/// The versions of a query that a request may change, as `If-Match` gives them.
#[derive(Clone, Debug, Default)]
pub struct IfMatch(pub Option<Vec<String>>);

impl IfMatch {
    pub(super) fn check(&self, name: &str, record: Option<&QueryRecord>) -> Result<(), Error> {
        let Some(wanted) = &self.0 else { return Ok(()) };
        match record.map(QueryRecord::etag) {
            Some(etag) if wanted.iter().any(|it| it == "*" || *it == etag) => Ok(()),
            _ => Err(Error::QueryChanged(name.to_owned())),
        }
    }
}

pub(super) struct Succession {
    /// If it is not in place, this has its readers' successors and what it must rebuild.
    pub candidate: Candidate,
    pub seen: Observed,
    pub account: wire::Replacement,
}

/// What is asked of a query's engine takes time, so it is asked only where the answer has a say.
async fn look_at(
    parts: &Arc<Parts>,
    (old, candidate): (&Arc<Query>, &Candidate),
    gone_readers: Vec<String>,
    steering: Steering,
) -> Result<(Observed, Option<&'static str>), Error> {
    let (shared, query, new) = (Arc::clone(parts), Arc::clone(old), Arc::clone(&candidate.checked));
    let (has_skips, fit) = blocking(move || {
        let replacement = Replacement { old: &query, new: &new };
        replacement.check_readers(&shared.catalog, &gone_readers)?;
        Ok::<_, Error>((!replacement.skips()?.is_empty(), replacement.fit(&shared.catalog).ok()))
    })
    .await??;
    let wants_log = fit.as_ref().is_some_and(|(_, fit)| fit.wants_log());
    let may_do_less = fit.is_some_and(|(_, fit)| !fit.only_adds);
    let seen = match has_skips || wants_log || may_do_less {
        true => observe(parts, old, steering).await,
        false => Observed { held: HeldState::at_most(old), partitions: None },
    };
    let (record, report) = (old.record(), old.report.borrow());
    let trouble = report.trouble.as_ref().filter(|trouble| trouble.resumed == record.resumed);
    // Neither a restore nor an earlier replacement's work is a reason to give up its state.
    let is_excused = report.busy_since.is_none() && (trouble.is_some() || !old.feeds.is_whole())
        || record.revision.as_ref().is_some_and(|it| report.reached < Some(it.written));
    let obstacle = match trouble {
        Some(trouble) if trouble.is_failure => Some(FAILED),
        _ => (may_do_less && seen.partitions.is_none() && !is_excused).then_some(STUCK),
    };
    Ok((seen, obstacle))
}

const FAILED: &str = "it has failed";
const STUCK: &str = "it does not come to the end of its micro-batch";

pub(super) async fn plan_succession(
    parts: &Arc<Parts>,
    (old, candidate): (Arc<Query>, Candidate),
    options: &PutQuery,
    steering: Steering,
) -> Result<Succession, Error> {
    let (seen, obstacle) =
        look_at(parts, (&old, &candidate), options.gone_readers.clone(), steering).await?;
    let (parts, options) = (Arc::clone(parts), options.clone());
    blocking(move || {
        let Parts { catalog, runtime, .. } = &*parts;
        let mut readers = old.dependents(|name| catalog.query(name).ok());
        readers.retain(|reader| !options.gone_readers.contains(&reader.name));
        let replacement = Replacement { old: &old, new: &candidate.checked };
        let loss = replacement.check(runtime, seen.held).err();
        let in_place = match (options.reset, obstacle) {
            (Some(true), _) => Err("`reset=true` asks for it".to_owned()),
            (None, Some(cause)) if cause == FAILED || loss.is_none() || options.accept_loss => {
                Err(cause.to_owned())
            }
            _ => replacement.in_place(catalog, runtime, seen)?,
        };
        let name = old.name.clone();
        let (candidate, mut account) = match in_place {
            Ok(it) if it.account.needs_accept_loss && !options.accept_loss => {
                return Err(Error::WouldLoseRows(name));
            }
            Ok(it) => (candidate, it.account),
            Err(reason) if options.reset == Some(false) => {
                return Err(Error::NeedsReset { name, reason });
            }
            Err(reason) => {
                let must_rebuild = Some(seen.held).filter(|_| !options.accept_loss);
                let candidate = Candidate { must_rebuild, ..candidate };
                anew(&parts, (&old, &readers), candidate, (reason, loss), options.accept_loss)?
            }
        };
        let reset = !account.in_place;
        let affected = |it: &Arc<Query>| wire::AffectedReader { name: it.name.clone(), reset };
        account.readers = readers.iter().map(affected).collect();
        Ok(Succession { candidate, seen, account })
    })
    .await?
}

/// Its readers would count its results twice, so they begin anew with it.
fn anew(
    parts: &Parts,
    (old, readers): (&Arc<Query>, &[Arc<Query>]),
    mut candidate: Candidate,
    (reason, loss): (String, Option<Error>),
    accepts_loss: bool,
) -> Result<(Candidate, wire::Replacement), Error> {
    let mut losses = Vec::from_iter(loss);
    let gives_less = !Replacement { old, new: &candidate.checked }.skips()?.is_empty();
    // By name, those that begin anew, and whether they then give less than they have.
    let mut renewed =
        BTreeMap::from([(old.name.clone(), (Arc::clone(&candidate.checked), gives_less))]);
    for reader in readers {
        let record = reader.record();
        let refusal = |needs| Error::ReaderNeeds {
            name: old.name.clone(),
            reader: reader.name.clone(),
            needs,
        };
        if record.drained.is_some() {
            return Err(refusal("its results as they are, since it was drained".to_owned()));
        }
        let plans = renewed.iter().map(|(name, (checked, _))| (name.clone(), Arc::clone(checked)));
        let successor = compile(
            parts,
            (&reader.name, &record.spec),
            Some(reader),
            (&record.settings, &plans.collect()),
        )
        .map_err(|error| refusal(format!("something that the new spec lacks ({error})")))?;
        let skips = Replacement { old: reader, new: &successor.checked }.skips()?;
        let lacking = record.sources.iter().enumerate().find(|(at, source)| {
            match renewed.get(&source.name).filter(|_| source.is_query) {
                Some((_, gives_less)) => *gives_less,
                None => skips.iter().any(|skip| skip.source == *at),
            }
        });
        if let Some((at, _)) = lacking.filter(|_| HeldState::at_most(reader).since.is_some()) {
            let cause = format!("`{}` cannot give again", reader.sources[at].label());
            losses.push(Error::WouldLoseState { name: reader.name.clone(), cause });
        }
        renewed.insert(reader.name.clone(), (Arc::clone(&successor.checked), lacking.is_some()));
        candidate.readers.push(successor);
    }
    let mut lost = Vec::new();
    for loss in losses {
        match loss {
            Error::WouldLoseState { name, cause } if accepts_loss => {
                lost.push(format!("what `{name}` holds from events that {cause}"));
            }
            refusal => return Err(refusal),
        }
    }
    let plan = &candidate.checked.plan;
    let state = plan.steps.iter().filter_map(|step| step.describe_state(plan));
    let sinks = parts.catalog.connectors().into_iter().map(|connector| connector.record());
    let sinks = sinks.filter(|it| it.query.is_some() && renewed.contains_key(&it.inside));
    let account = wire::Replacement {
        reason: Some(reason),
        rebuilt: state.chain(["its results, after a `reset`".to_owned()]).collect(),
        needs_accept_loss: !lost.is_empty(),
        lost,
        paused_sinks: sinks.map(|sink| sink.name.clone()).collect(),
        ..wire::Replacement::default()
    };
    Ok((candidate, account))
}
