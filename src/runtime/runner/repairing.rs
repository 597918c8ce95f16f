//! Computes a repair between the query's own micro-batches, and asks for its steps to be logged.

use std::sync::Arc;
use std::time::Duration;

use super::execution::Execution;
use crate::control::QueryRecord;
use crate::engine::{Failure, Input, RepairStep};
use crate::runtime::Runtime;
use crate::runtime::query::Query;
use crate::runtime::repair::RepairOrder;
use crate::runtime::restore::Abort;

/// As long as a turn of the query's own work, so that each has half of a busy runner.
const TIME_SLICE: Duration = Duration::from_millis(5);
const STEPS_PER_TURN: usize = 64;

impl Execution {
    /// Does a turn's share, and tells whether some is left.
    pub fn tend_repair(
        &mut self,
        runtime: &Runtime,
        query: &Arc<Query>,
        record: &QueryRecord,
    ) -> Result<bool, Abort> {
        if !self.can_be_saved() || self.is_paging_out {
            return Ok(false);
        }
        self.answer_rehearsals(runtime, query)?;
        if self.engine().has_indexes_to_trim()
            && let Some(past) = self.replay.input.past()
        {
            self.replay.engine.trim_indexes(past);
        }
        let has_begun = self.engine().commands_done() as u64 >= record.run_count();
        if self.is_still() {
            self.replay.engine.shelve_repair();
        } else if record.is_repairing()
            && has_begun
            && self.work_on_repair(runtime, query, record)?
        {
            return Ok(true);
        } else if has_begun {
            self.begin_repair_if_due(runtime, query, record);
        }
        self.replay.input.rest_past();
        Ok(false)
    }

    fn answer_rehearsals(&mut self, runtime: &Runtime, query: &Query) -> Result<(), Abort> {
        for request in query.rehearsal_requests.take().unwrap_or_default() {
            self.publisher.flush()?;
            let rehearsal = self.replay.engine.rehearse_repair(request.span, &runtime.space());
            self.engine().space().check().map_err(Failure::Paging)?;
            drop(request.reply.send(rehearsal));
        }
        Ok(())
    }

    fn work_on_repair(
        &mut self,
        runtime: &Runtime,
        query: &Arc<Query>,
        record: &QueryRecord,
    ) -> Result<bool, Abort> {
        if self.publisher.has_items() {
            self.publisher.flush()?;
        }
        let (engine, begun) = (&mut self.replay.engine, runtime.timeline.uptime());
        let Some(past) = self.replay.input.past() else { return Ok(false) };
        engine.heed(&query.interrupt(|| true));
        let (mut outcome, mut steps) = (Ok(true), 0);
        while outcome == Ok(true)
            && steps < STEPS_PER_TURN
            && runtime.timeline.uptime() < begun + TIME_SLICE
        {
            (outcome, steps) = (engine.work_on_repair(past), steps + 1);
        }
        let status = engine.repair_status();
        query.report.send_modify(|report| report.repairs = status);
        let step = match outcome {
            Ok(true) | Err(Failure::Interrupted) => return Ok(true),
            Ok(false) => RepairStep::Publish,
            Err(failure @ Failure::Paging(_)) => return Err(failure.into()),
            // The query itself needs none of what could not be read.
            Err(failure) => {
                tracing::warn!(query = query.name, %failure, "a repair has failed");
                let cause = record.repair.map(|begun| (begun.stamp, failure.to_string()));
                *query.repair_failure.lock() = cause;
                RepairStep::Cancel
            }
        };
        self.order(runtime, query, record, step);
        Ok(false)
    }

    fn begin_repair_if_due(&mut self, runtime: &Runtime, query: &Arc<Query>, record: &QueryRecord) {
        let due = query.repair_due(self.engine().repair_status().waiting);
        if due.is_none() || due > self.reached.map(|reached| reached.time) {
            return;
        }
        // Repairs that overlapped with their checkpoints would hold retention back for good.
        let last = record.repair.map(|entry| entry.stamp);
        if runtime.timeline.is_manual || last <= query.saves.borrow().earlier_reached {
            self.order(runtime, query, record, RepairStep::Begin(None));
        } else if !self.is_being_saved(query) {
            query.wants_checkpoint.store(true, std::sync::atomic::Ordering::SeqCst);
        }
    }

    fn order(
        &mut self,
        runtime: &Runtime,
        query: &Arc<Query>,
        record: &QueryRecord,
        step: RepairStep,
    ) {
        let after = record.repair.map(|entry| entry.stamp);
        if self.ordered_after.replace((after, record.resumed)) != Some((after, record.resumed)) {
            runtime.repair_orders.push(RepairOrder { query: Arc::clone(query), step, after });
        }
    }
}
