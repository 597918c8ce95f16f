//! Replaces a query in place: what it keeps, what the log must supply, and the record that says so.

use std::sync::Arc;

use super::replacement::lead;
use super::{Candidate, Committer, HeldState, Replacement};
use crate::base::Error;
use crate::catalog::Catalog;
use crate::control::{QueryRecord, Record, RevisionEntry};
use crate::engine::{Refill, RepairStep};
use crate::plan::{Checked, Fit, NewCalls, Plan, Shortfall, Start, StoredPlan, Strategy};
use crate::runtime::Runtime;
use crate::runtime::query::Query;
use crate::wire;

/// What a query's engine said of itself.
#[derive(Clone, Copy)]
pub struct Observed {
    pub held: HeldState,
    /// Over all its sources. `None` if it did not answer.
    pub partitions: Option<usize>,
}

pub struct InPlace {
    before: Arc<Plan>,
    after: Arc<Plan>,
    refill: Option<Refill>,
    restates: bool,
    /// Without the readers.
    pub account: wire::Replacement,
}

/// The inner error says why the query must compute its results again.
pub type Unless<T> = Result<Result<T, String>, Error>;

impl Replacement<'_> {
    /// As far as the plans tell, with the one that runs.
    pub fn fit(&self, catalog: &Catalog) -> Result<(Arc<Plan>, Fit), String> {
        let (old, new) = (self.old.compiled()?, self.new);
        if self.old.record().drained.is_some() {
            return Err("it has been drained".to_owned());
        } else if old.start != new.start {
            return Err("its `start` differs".to_owned());
        }
        let running = self.old.latest_plan()?;
        let fit = Fit::of(&running, &new.plan)?;
        let changed = self.shortfalls(catalog).find_map(|(reader, shortfall)| match shortfall {
            Shortfall::Kind(column) => {
                Some(format!("`{reader}` reads `{column}`, whose type changes"))
            }
            Shortfall::Column(_) | Shortfall::Snapshots => None,
        });
        changed.map_or(Ok((running, fit)), Err)
    }

    /// Refuses a spec that takes from a reader what that reads.
    pub fn check_readers(&self, catalog: &Catalog, except: &[String]) -> Result<(), Error> {
        let mut shortfalls =
            self.shortfalls(catalog).filter(|(reader, _)| !except.contains(reader));
        let missing = shortfalls.find_map(|(reader, shortfall)| match shortfall {
            Shortfall::Column(column) => Some((reader, format!("its column `{column}`"))),
            Shortfall::Snapshots => Some((reader, "an output other than `complete`".to_owned())),
            Shortfall::Kind(_) => None,
        });
        let name = self.old.name.clone();
        missing.map_or(Ok(()), |(reader, needs)| Err(Error::ReaderNeeds { name, reader, needs }))
    }

    fn shortfalls(&self, catalog: &Catalog) -> impl Iterator<Item = (String, Shortfall)> {
        self.old.readers.names().into_iter().filter_map(|name| {
            let (reader, old) =
                (catalog.query(&name).ok()?.compiled().ok()?, self.old.compiled().ok()?);
            Some((name, reader.shortfall(&self.old.name, &old, self.new)?))
        })
    }

    pub fn in_place(
        &self,
        catalog: &Catalog,
        runtime: &Runtime,
        seen: Observed,
    ) -> Unless<InPlace> {
        let (before, fit) = match self.fit(catalog) {
            Ok(fit) => fit,
            Err(reason) => return Ok(Err(reason)),
        };
        let refill =
            if fit.wants_log() { self.refill(runtime, (&before, &fit), seen)? } else { None };
        let Fit { mut kept, unfit, new_calls, carried, restates, .. } = fit;
        let after = match carried {
            _ if refill.is_some() => Arc::clone(&self.new.plan),
            Ok(carried) => Arc::new(carried),
            Err(reason) => return Ok(Err(format!("{reason}, and the log is no longer whole"))),
        };
        kept.push("its watermark, its counts and the results that it has given".to_owned());
        let mut account =
            wire::Replacement { in_place: true, kept, rebuilt: unfit, ..Default::default() };
        match new_calls {
            Some(calls) if refill.is_some() => account.rebuilt.extend(filled(&calls)),
            Some(calls) => {
                (account.needs_accept_loss, account.lost) = (calls.choose_rows, lacking(&calls))
            }
            None => {}
        }
        Ok(Ok(InPlace { before, after, refill, restates, account }))
    }

    /// `None` unless reading the log from there is sure to give the very state that the query has.
    fn refill(
        &self,
        runtime: &Runtime,
        (plan, fit): (&Plan, &Fit),
        seen: Observed,
    ) -> Result<Option<Refill>, Error> {
        let (old, record) = (self.old, self.old.record());
        let mut from = Vec::from_iter(record.sources.iter().map(|source| source.start));
        // Which events such a window has depends on their times alone.
        let is_plain =
            plan.is_one_window() && self.new.plan.is_one_window() && can_begin_midway(plan);
        if old.can_replay_from_start() && !is_plain {
            return Ok(Some(Refill { from, is_whole: true }));
        } else if !old.can_replay_from_start() {
            let is_sure = is_plain || self.is_late_alike(plan, seen);
            if !is_sure || fit.needs_whole_log || self.check(runtime, seen.held).is_err() {
                return Ok(None);
            }
            for (start, source) in from.iter_mut().zip(&old.sources) {
                *start = source.locate(Start::Earliest)?.0.max(*start);
            }
        }
        if let (true, Some(since), Some(highs)) =
            (is_plain, seen.held.since, &*old.history.highs.lock())
        {
            for (source, start) in from.iter_mut().enumerate() {
                *start = highs.last_below(source, since, lead(old, source)).max(*start);
            }
        }
        Ok(Some(Refill { from, is_whole: false }))
    }

    /// Whether a reading that lacks the log's beginning finds the same events late.
    fn is_late_alike(&self, plan: &Plan, seen: Observed) -> bool {
        let streams = plan.sources.iter().filter(|source| !source.is_query()).count();
        let is_retimed = self.old.record().revision.as_ref().is_some_and(|it| it.is_retimed);
        let follows_events = plan.sources.iter().all(|source| {
            use Strategy::{Bounded, Carried, Never, ProcessingTime};
            matches!(
                source.watermark.strategy,
                Bounded { .. } | ProcessingTime { .. } | Carried | Never
            )
        });
        // Retention leaves only the present rows of a keyed stream, which a join has not always seen.
        let has_versions = plan.sources.iter().any(|source| !source.primary_key.is_empty())
            && (plan.sources.len() > 1 || self.new.start != Start::Earliest);
        can_begin_midway(plan)
            && follows_events
            && seen.held.since.is_some()
            && seen.partitions.is_some_and(|partitions| partitions <= streams)
            && !(is_retimed || has_versions || self.old.has_been_repaired())
    }
}

fn can_begin_midway(plan: &Plan) -> bool {
    let is_aligned = plan.sources.iter().any(|source| source.watermark.max_drift.is_some());
    plan.repair_obstacle().is_none() && !is_aligned && !plan.has_key_scope()
}

fn filled(calls: &NewCalls) -> Vec<String> {
    let columns =
        calls.columns.iter().map(|name| format!("`{name}`, for all that the query holds"));
    columns
        .chain(calls.choose_rows.then(|| "the aggregates that choose its rows".to_owned()))
        .collect()
}

fn lacking(calls: &NewCalls) -> Vec<String> {
    let begun = "the windows and totals that have already begun";
    let columns = calls.columns.iter().map(|name| format!("`{name}`, which is NULL for {begun}"));
    let rows = format!("rows of {begun}, since a new aggregate chooses them and is NULL there");
    columns.chain(calls.choose_rows.then_some(rows)).collect()
}

impl Committer {
    /// `None` if that no longer has the outcome which was foreseen, as the catalog or a log has changed.
    pub fn revise(
        &mut self,
        candidate: Candidate,
        seen: Observed,
        foreseen: &wire::Replacement,
    ) -> Result<Option<Arc<Query>>, Error> {
        let catalog = Arc::clone(&self.catalog);
        let Some(query) = candidate.replaces.clone().filter(|_| candidate.is_current(&catalog))
        else {
            return Ok(None);
        };
        catalog.check_not_being_erased(query.erasure_target())?;
        let _trimming = catalog.hold_retention();
        let replacement = Replacement { old: &query, new: &candidate.checked };
        replacement.check_readers(&catalog, &[])?;
        let in_place = replacement.in_place(&catalog, &self.runtime, seen)?.ok();
        let Some(in_place) = in_place.filter(|it| it.account.lost == foreseen.lost) else {
            return Ok(None);
        };
        catalog.check_free_disk()?;
        self.check_gap()?;
        if query.record().is_repairing() {
            self.log_repair(&query, RepairStep::Publish)?;
        }
        let (mut record, written) = (QueryRecord::clone(&query.record()), self.stamp());
        let id = self.control.definitions.last_id + 1;
        let old = query.checked()?;
        let stored = |checked: &Checked, plan| StoredPlan::of(&Checked { plan, ..checked.clone() });
        let (InPlace { before, after, refill, restates, .. }, earlier) =
            (in_place, record.revision.clone());
        let entry = RevisionEntry {
            id,
            stamp: written,
            written,
            first_command: earlier.as_ref().map_or(record.run_count(), |it| it.first_command),
            last_refill: refill
                .as_ref()
                .map(|_| written)
                .or(earlier.as_ref().and_then(|it| it.last_refill)),
            is_retimed: earlier.is_some_and(|it| it.is_retimed)
                || after.timed_as(&before) != *after,
            before: stored(&old, before)?,
            after: stored(&candidate.checked, after)?,
            refill,
            restates,
        };
        query.run_log.add_revision(&mut record, entry)?;
        let mut stamp = written;
        if !record.runs.is_empty() {
            stamp = self.stamp();
            record.runs = vec![stamp];
        }
        (record.paused, record.resumed, record.warnings) =
            (None, Some(stamp), candidate.all_warnings());
        (record.spec, record.plan, record.settings) =
            (candidate.spec, candidate.plan, candidate.settings);
        self.commit(stamp, &[Record::Query(Arc::new(record))])?;
        query.chain.wake();
        query.readers.wake_chains();
        Ok(Some(query))
    }
}
