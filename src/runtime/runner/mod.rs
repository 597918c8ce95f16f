//! Drives one query, a turn at a time: feeds its engine up to the horizon, publishes what comes out,
//! and reports. No turn waits for anything but the disk.

mod alarm;
mod crash_loop;
mod execution;
mod inputs;
mod repairing;
mod report;
mod saving;
mod standstill;
mod trouble;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use self::alarm::Alarm;
use self::crash_loop::Probation;
pub use self::crash_loop::Strikes;
use self::execution::Execution;
use self::inputs::Frontier;
pub use self::inputs::Inputs;
use self::report::Outcome;
use super::Runtime;
use super::query::Query;
use super::restore::{Abort, Restored};
use crate::base::signal::Turn;
use crate::control::QueryRecord;
use crate::engine::{Failure, Stamp};

/// How long a query that is paused or stopped may go on, to end a micro-batch or a replay.
const GRACE: Duration = Duration::from_millis(200);
/// How long a query that is behind may go on without waiting for its results to be written.
const PUBLISHING_DELAY: Duration = Duration::from_millis(50);
/// How much work a query that was paused before the server started may spend on its replay.
const PAUSED_REPLAY: Duration = Duration::from_millis(500);

pub struct Runner {
    runtime: Arc<Runtime>,
    query: Arc<Query>,
    execution: Option<Execution>,
    /// Kept until it is reached, so that the query catches up now and then under steady load.
    target: Option<Frontier>,
    alarm: Alarm,
    /// The latest pause, and the uptime at which it was noticed.
    pause: Option<(Stamp, Duration)>,
    probation: Probation,
    /// The uptime at which to try again after results could not be written.
    retry_at: Duration,
}

impl Runner {
    pub fn new(runtime: Arc<Runtime>, query: Arc<Query>) -> Self {
        let is_restarted = query.record().created <= runtime.timeline.opened_at;
        let probation = Probation::new(Arc::clone(&runtime.strikes), query.id, is_restarted);
        let (execution, target, alarm, pause, retry_at) = Default::default();
        Self { runtime, query, execution, target, alarm, pause, probation, retry_at }
    }

    pub fn turn(&mut self) -> Turn {
        // In this order, the record holds every command under the horizon.
        let horizon = self.runtime.timeline.horizon();
        let record = self.query.record();
        if self.query.is_retired() {
            self.alarm.set(&self.runtime, &self.query, None);
            self.probation.end();
            return Turn::Done;
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            if let Some(stopping_for) = self.runtime.stopping_for() {
                return self.stop(stopping_for, &record);
            }
            let standstill = self.heed_erasure(&record)?;
            match self.sit_out_trouble(horizon, &record).or(standstill) {
                Some(turn) => Ok(turn),
                None => self.advance(horizon, &record),
            }
        }));
        let abort = match outcome {
            Ok(Ok(turn)) => return turn,
            // It was interrupted, and the next turn ends it.
            Ok(Err(_)) if self.query.is_retired() => return Turn::Again,
            Ok(Err(abort)) => abort,
            Err(panic) => Abort::Failure(describe_panic(&*panic)),
        };
        // Whatever else went wrong may stem from entries that a table seemed to lack.
        let fault = self.execution.as_ref().and_then(|it| it.engine().space().check().err());
        let abort = fault.map_or(abort, |fault| Failure::Paging(fault).into());
        self.give_up(&abort, horizon, &record);
        Turn::Again
    }

    fn advance(&mut self, horizon: Stamp, record: &QueryRecord) -> Result<Turn, Abort> {
        let Self { runtime, query, execution, target, alarm, pause, probation, .. } = self;
        let execution = match execution {
            Some(execution) => execution,
            none => none.insert(restore(runtime, query, probation)?),
        };
        let paused = record.paused;
        // What was seen before a crash is given again first, even by a paused query.
        let has_recovered = record.created > runtime.timeline.opened_at
            || execution.reached >= Some(runtime.timeline.opened_at)
            || execution.halted.is_some() && execution.halted == paused;
        // An erasure does not leave a query that it found paused with half of its state.
        let is_rebuilding = execution.reached.is_none() && paused <= record.erased.at;
        execution.halted =
            paused.filter(|_| has_recovered && !is_rebuilding && execution.can_be_saved());
        let is_parked = !execution.is_still()
            && !is_rebuilding
            && paused.is_some_and(|paused| is_out_of_grace(runtime, execution, paused, pause));
        let outcome = if execution.halted.is_some() {
            *target = None;
            let is_whole = Frontier::of(&query.sources, horizon).is_whole;
            Outcome { is_idle: true, settled: Some(horizon), is_whole }
        } else if is_parked {
            Outcome { is_idle: true, settled: Some(horizon), is_whole: false }
        } else if execution.is_paging_out {
            Outcome { is_idle: false, settled: None, is_whole: false }
        } else {
            probation.work(|| execution.engine().state_size().bytes);
            work(runtime, query, execution, record, horizon, target)?
        };

        execution.tend_space()?;
        show(runtime, query, execution, &outcome)?;
        probation.review(query, execution, outcome.is_idle, has_recovered || outcome.is_whole);
        let is_repairing = execution.tend_repair(runtime, query, record)?;
        let wait = execution.checkpoint_if_due(runtime, query)?;
        let is_saving = execution.work_on_checkpoint(runtime, query, outcome.is_idle);
        if !outcome.is_idle {
            return Ok(if execution.replay.input.leads() { Turn::GiveWay } else { Turn::Again });
        }
        execution.publisher.catch_up();
        if execution.is_still() || is_parked {
            drop(query.rehearsal_requests.take());
            execution.replay.input.rest(&[]);
            alarm.set(runtime, query, None);
        } else {
            execution.replay.input.rest(&execution.replay.engine.cursors());
            alarm.set_for(runtime, query, execution, outcome.settled);
        }
        // The target may have been older than the wake-up that began this turn.
        let is_behind = outcome.settled < Some(horizon)
            && outcome.settled < Frontier::of(&query.sources, horizon).settled;
        let has_more = is_behind
            || is_saving
            || is_repairing
            || execution.is_paging_out
            || execution.replay.engine.tidy();
        Ok(if has_more { Turn::Again } else { Turn::Wait(wait) })
    }

    /// An execution whose micro-batch does not end in time is dropped, and replayed at the next start.
    fn stop(&mut self, stopping_for: Duration, record: &QueryRecord) -> Result<Turn, Abort> {
        let Self { runtime, query, execution, target, .. } = self;
        let Some(execution) = execution else { return Ok(Turn::Done) };
        let may_go_on = stopping_for < GRACE && record.paused.is_none();
        if let Some(target) = target.filter(|_| may_go_on && !execution.engine().is_at_rest()) {
            execution.work(runtime, query, record, target)?;
            return Ok(Turn::Again);
        }
        execution.finish_checkpoint(runtime, query);
        if execution.can_be_saved() && (execution.has_changed() || query.saves.borrow().last_failed)
        {
            execution.begin_checkpoint(runtime, query)?;
            execution.finish_checkpoint(runtime, query);
        }
        Ok(Turn::Done)
    }
}

fn restore(
    runtime: &Runtime,
    query: &Arc<Query>,
    probation: &mut Probation,
) -> Result<Execution, Abort> {
    probation.check()?;
    probation.work(|| 0);
    let restored = Restored::latest(runtime, query, |bytes| probation.work(|| bytes))?;
    Execution::new(runtime, query, restored)
}

/// Whether a paused query that has not come to a halt must be parked: its engine stays as it is, with
/// no checkpoint in the midst of a micro-batch, and goes on from there when it is resumed.
fn is_out_of_grace(
    runtime: &Runtime,
    execution: &Execution,
    paused: Stamp,
    noticed: &mut Option<(Stamp, Duration)>,
) -> bool {
    if paused <= runtime.timeline.opened_at {
        return execution.worked >= PAUSED_REPLAY;
    }
    let uptime = runtime.timeline.uptime();
    noticed.take_if(|(pause, _)| *pause != paused);
    uptime >= noticed.get_or_insert((paused, uptime)).1 + GRACE
}

fn work(
    runtime: &Runtime,
    query: &Query,
    execution: &mut Execution,
    record: &QueryRecord,
    horizon: Stamp,
    target: &mut Option<Frontier>,
) -> Result<Outcome, Abort> {
    let paused = record.paused;
    let limit = paused.map_or(horizon, |paused| paused.min(horizon));
    let frontier = *target.get_or_insert_with(|| Frontier::of(&query.sources, limit));
    if !execution.work(runtime, query, record, frontier)? {
        return Ok(Outcome { is_idle: false, settled: None, is_whole: false });
    }
    *target = None;
    let is_whole = execution.is_finished
        || frontier.is_whole && frontier.horizon.is_some() && !execution.publisher.is_muted();
    if is_whole {
        execution.end_replay(query)?;
    }
    let mut settled = frontier.settled;
    if paused.is_some() && settled >= paused || execution.is_finished {
        execution.halted = paused.filter(|_| execution.can_be_saved());
        settled = Some(horizon);
    }
    Ok(Outcome { is_idle: true, settled, is_whole })
}

/// Publishes and answers as much as the engine's state allows.
fn show(
    runtime: &Runtime,
    query: &Query,
    execution: &mut Execution,
    outcome: &Outcome,
) -> Result<(), Abort> {
    let (is_at_rest, was_busy) =
        (execution.engine().is_at_rest(), query.report.borrow().busy_since);
    let is_busy = !(execution.can_be_saved() || outcome.is_idle && is_at_rest);
    let busy_since = is_busy.then(|| was_busy.unwrap_or_else(|| runtime.timeline.uptime()));
    query.report.send_if_modified(|report| {
        report.busy_since = busy_since;
        busy_since != was_busy
    });
    execution.answer_inspections(query);
    let (uptime, put_off_since) = (runtime.timeline.uptime(), execution.put_off_since.take());
    let since = put_off_since.unwrap_or(uptime);
    let may_wait = !outcome.is_idle && uptime < since + PUBLISHING_DELAY;
    if may_wait && execution.publisher.is_writing_behind() {
        execution.put_off_since = Some(since);
    } else if is_at_rest {
        report::publish(runtime, query, execution, outcome)?;
    } else if let Some(settled) = outcome.settled {
        report::settle(query, settled);
    } else if was_busy.is_none() || put_off_since.is_some() {
        report::publish_whole_batches(query, execution)?;
    }
    let busy_for = busy_since.map(|since| match outcome.is_idle {
        true => Duration::MAX,
        false => uptime.saturating_sub(since),
    });
    execution.answer_table_requests(query, busy_for)
}

pub fn describe_panic(panic: &(dyn std::any::Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    format!("an internal error occurred ({text}): please report it as a bug")
}
