//! A runner whose input or whose own results an erasure is about to change.
//!
//! A replay must give again what anyone has read. So a query goes on only if neither it nor its
//! checkpoint needs what changes. Any other takes a checkpoint, drops its engine, and waits.

use std::sync::atomic::Ordering;

use super::Runner;
use super::execution::Execution;
use crate::base::signal::Turn;
use crate::control::QueryRecord;
use crate::runtime::erasure::{Closure, RestingPoint, Standstill};
use crate::runtime::query::Query;
use crate::runtime::restore::Abort;

impl Runner {
    /// `None` if it may go on for this turn.
    pub(super) fn heed_erasure(&mut self, record: &QueryRecord) -> Result<Option<Turn>, Abort> {
        let Some(closure) = self.runtime.gate.closure() else { return Ok(None) };
        let (runtime, query) = (&self.runtime, &self.query);
        let source = query.source_erased_as(closure.target);
        if source.is_none() && query.erasure_target() != closure.target {
            return Ok(None);
        }
        let answer = |standstill| {
            closure.answers.lock().insert(query.id, standstill);
            runtime.gate.eraser.raise();
        };
        let has_answered = closure.answers.lock().contains_key(&query.id);
        let Some(execution) = &mut self.execution else {
            if !has_answered {
                answer(Standstill::default());
            }
            return Ok(Some(Turn::Wait(None)));
        };
        let has_passed = source.is_some_and(|it| execution.needs(query)[it] >= closure.before);
        if has_passed && is_saved_past(query, source, &closure) {
            if !has_answered {
                answer(Standstill { is_clear: true, ..Standstill::default() });
            }
            return Ok(None);
        }
        let mut point = None;
        if !has_answered && !closure.has_begun.load(Ordering::SeqCst) {
            let is_settled = execution.can_be_saved() && execution.reached == execution.horizon;
            if record.paused.is_none() && (has_passed || !is_settled) {
                let is_of_use = !query.holds_its_past() || query.holds_its_past_needlessly();
                if has_passed && is_of_use && !execution.is_being_saved(query) {
                    query.wants_checkpoint.store(true, Ordering::SeqCst);
                }
                return Ok(None);
            }
            execution.finish_checkpoint(runtime, query);
            if !execution.is_being_saved(query)
                && execution.can_be_saved()
                && execution.has_changed()
            {
                execution.begin_checkpoint(runtime, query)?;
                execution.finish_checkpoint(runtime, query);
            }
            if execution.is_being_saved(query) {
                return Ok(Some(Turn::Wait(None)));
            }
            point = is_settled.then(|| resting_point(execution)).transpose()?;
        }
        let space = Some(execution.engine().space().watch());
        (self.execution, self.target, self.pause) = (None, None, None);
        self.probation.rest();
        self.alarm.set(runtime, query, None);
        query.report.send_modify(|report| {
            (report.settled, report.reached, report.passed_on) = (None, None, None);
            (report.is_finished, report.busy_since) = (false, None);
        });
        answer(Standstill { is_clear: false, point, space });
        Ok(Some(Turn::Wait(None)))
    }
}

fn is_saved_past(query: &Query, source: Option<usize>, closure: &Closure) -> bool {
    let needs = source.and_then(|source| query.saves.borrow().needs.get(source).copied());
    needs >= Some(closure.before) && !query.holds_its_past()
}

fn resting_point(execution: &mut Execution) -> Result<RestingPoint, Abort> {
    execution.publisher.flush()?;
    let commands_done = execution.engine().commands_done();
    Ok(RestingPoint {
        reached: execution.reached,
        given: execution.publisher.given(),
        commands_done,
    })
}
