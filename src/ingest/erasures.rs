//! Begins erasures, and takes them from phase to phase.

use std::sync::Arc;

use super::{Committer, HeldState, Replacement};
use crate::base::Error;
use crate::catalog::Catalog;
use crate::control::{
    ErasureOrder, ErasurePhase, ErasureRecord, QueryRecord, Rebuild, Record, Restart, RowKey,
    RowsOrder,
};
use crate::engine::Stamp;
use crate::plan::{Checked, Schedule, Start};
use crate::runtime::Runtime;
use crate::runtime::erasure::RestingPoint;
use crate::runtime::query::{Query, Source};
use crate::runtime::restore;
use crate::stream::Stream;

/// How the query can be rid of some state. `held` is what it must not lose, unless a loss is accepted.
pub fn choose_rebuild(
    runtime: &Runtime,
    query: &Query,
    key: Option<&RowKey>,
    held: HeldState,
) -> Result<Rebuild, Error> {
    let checked = query.checked()?;
    if !checked.plan.keeps_state() {
        return Ok(Rebuild::Needless);
    } else if key.is_some_and(|key| checked.plan.parts_of_groups(&key.names).is_some()) {
        return Ok(Rebuild::DropGroups);
    } else if query.can_replay_from_start() {
        return Ok(Rebuild::Replay);
    }
    let new = &Checked { start: Start::Earliest, ..Checked::clone(&checked) };
    match (Replacement { old: query, new }).check(runtime, held) {
        Err(Error::WouldLoseState { name, cause }) => Err(Error::ErasureWouldLose { name, cause }),
        withheld => Ok(Rebuild::Restart { withheld: withheld? }),
    }
}

impl Committer {
    /// `order` is made once no more events can come before it.
    pub fn begin_stream_erasure(
        &mut self,
        stream: &Stream,
        mut order: ErasureOrder,
    ) -> Result<u64, Error> {
        stream.check_exists()?;
        self.catalog.check_not_being_erased(stream.id)?;
        let log = &stream.events()?.log;
        log.roll()?;
        if let ErasureOrder::Events(order) = &mut order {
            order.end = log.end();
        }
        self.begin_erasure((stream.id, &stream.name, false), order)
    }

    pub fn begin_query_erasure(
        &mut self,
        query: &Query,
        key: Option<RowKey>,
        held: HeldState,
    ) -> Result<u64, Error> {
        if query.is_retired() {
            return Err(Error::QueryNotFound(query.name.clone()));
        }
        let (catalog, target) = (Arc::clone(&self.catalog), query.erasure_target());
        catalog.check_not_being_erased(target)?;
        let _trimming = catalog.hold_retention();
        let rebuild = choose_rebuild(&self.runtime, query, key.as_ref(), held)?;
        self.begin_erasure(
            (target, &query.name, true),
            ErasureOrder::Rows(RowsOrder { key, rebuild }),
        )
    }

    fn begin_erasure(
        &mut self,
        (target, name, is_query): (u64, &str, bool),
        order: ErasureOrder,
    ) -> Result<u64, Error> {
        self.catalog.check_free_disk()?;
        let begun = self.stamp();
        let record = ErasureRecord {
            target,
            name: name.to_owned(),
            is_query,
            begun,
            phase: ErasurePhase::Preparing,
            order: Some(order),
            counts: Default::default(),
            ended: None,
            error: None,
        };
        self.commit(begun, &[Record::Erasure(Arc::new(record))])?;
        self.runtime.gate.eraser.raise();
        Ok(target)
    }

    /// Call with the gate closed and heeded. `point` is where a query that is erased stands.
    pub fn begin_rewriting(
        &mut self,
        erasure: ErasureRecord,
        point: Option<RestingPoint>,
    ) -> Result<(), Error> {
        let (stamp, mut records) = (self.stamp(), Vec::new());
        for query in concerned(&self.catalog, erasure.target) {
            let mut record = QueryRecord::clone(&query.record());
            record.erased.at = Some(stamp);
            if let Some(ErasureOrder::Rows(order)) = &erasure.order
                && query.erasure_target() == erasure.target
            {
                forget(&query, &mut record, order, (point, stamp))?;
            }
            records.push(Record::Query(Arc::new(record)));
        }
        let phase = ErasurePhase::Rewriting;
        records.push(Record::Erasure(Arc::new(ErasureRecord { phase, ..erasure })));
        self.commit(stamp, &records)
    }

    pub fn begin_purging(&mut self, erasure: ErasureRecord) -> Result<(), Error> {
        let erasure = ErasureRecord { phase: ErasurePhase::Purging, order: None, ..erasure };
        self.commit_one(Record::Erasure(Arc::new(erasure)))
    }

    /// First removes the records that had its condition.
    pub fn end_erasure(&mut self, erasure: ErasureRecord) -> Result<(), Error> {
        self.check_control_log()?;
        self.control.compact(self.runtime.timeline.horizon())?;
        let ended = Some(self.now);
        let erasure = ErasureRecord { phase: ErasurePhase::Ended, ended, ..erasure };
        self.commit_one(Record::Erasure(Arc::new(erasure)))
    }
}

/// The query that is erased, and all that read the target, directly or not.
pub fn concerned(catalog: &Catalog, target: u64) -> Vec<Arc<Query>> {
    let mut queries = catalog.queries();
    queries.retain(|query| {
        query.erasure_target() == target
            || query.lineage().any(|query| query.source_erased_as(target).is_some())
    });
    queries
}

fn forget(
    query: &Query,
    record: &mut QueryRecord,
    RowsOrder { key, rebuild }: &RowsOrder,
    (point, stamp): (Option<RestingPoint>, Stamp),
) -> Result<(), Error> {
    if let Some(RowKey { digest, origins, .. }) = key {
        for (source, selector) in
            origins.iter().filter_map(|(at, it)| Some((query.sources.get(*at)?, it)))
        {
            record.erased.hide(source.id(), selector, *digest, source.end_offset());
        }
    }
    // The keys whose events retention has removed need no hiding.
    for hidden in &mut record.erased.hidden {
        if let Some(Source::Stream(stream)) =
            query.sources.iter().find(|it| it.id() == hidden.source)
            && !stream.is_keyed()
        {
            let oldest = stream.events()?.log.start().item;
            hidden.keys.retain(|(_, before)| *before > oldest);
        }
    }
    let (Rebuild::Restart { withheld }, Some(point)) = (rebuild, point) else { return Ok(()) };
    let starts = query.sources.iter().zip(&record.sources).map(|(source, began)| {
        source.locate(Start::Earliest).map(|(oldest, _)| oldest.max(began.start))
    });
    let plan = restore::plan(query).map_err(|cause| Error::Internal(cause.to_string()))?;
    // It takes a command to read anything, or to finish.
    let repeats_last = plan.trigger.schedule == Schedule::AvailableNow
        || point.commands_done as u64 > record.run_count();
    record.erased.restart = Some(Restart {
        starts: starts.collect::<Result<_, _>>()?,
        commands_done: point.commands_done.saturating_sub(repeats_last.into()),
        until: point.reached,
        results: point.given.results,
        rejects: point.given.rejects,
        forgotten: withheld.map_or(stamp.time.0, |withheld| withheld.started_by),
    });
    record.withheld = withheld.or(record.withheld);
    Ok(())
}
