//! Drives one query: feeds its engine up to the horizon, publishes what comes out, and reports.

mod inputs;
mod last_word;
mod pace;
mod run;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

pub use self::inputs::{Inputs, Reach};
use self::run::{Run, Stop};
use super::Runtime;
use super::query::{Orders, Query, Trouble};
use crate::base::Error;
use crate::base::signal::Turn;
use crate::engine::Stamp;
use crate::feed::{EndReason, Headline};
use crate::time::{self, ClockTime, Timestamp};

const STORAGE_RETRY: Duration = Duration::from_secs(1);

pub struct Runner {
    runtime: Arc<Runtime>,
    pub query: Arc<Query>,
    run: Option<Run>,
    /// Kept until it is reached, so that the query catches up now and then under steady load.
    target: Option<Reach>,
    alarm: Option<ClockTime>,
    /// The uptime at which to try again after results could not be written.
    retry_at: Duration,
}

impl Runner {
    pub fn new(runtime: Arc<Runtime>, query: Arc<Query>) -> Self {
        Self { runtime, query, run: None, target: None, alarm: None, retry_at: Duration::ZERO }
    }

    pub fn turn(&mut self) -> Turn {
        // In this order, the orders hold every command under the horizon.
        let horizon = self.runtime.timeline.horizon();
        let orders = self.query.orders();
        if self.query.is_retired() {
            self.set_alarm(None);
            return Turn::Done;
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            if self.runtime.is_stopping.load(Ordering::SeqCst) {
                self.stop()
            } else if let Some(turn) = self.sit_out_trouble(horizon, &orders) {
                Ok(turn)
            } else {
                self.advance(horizon, &orders)
            }
        }));
        let stop = match outcome {
            Ok(Ok(turn)) => return turn,
            Ok(Err(stop)) => stop,
            Err(panic) => Stop::Failure(describe_panic(&*panic)),
        };
        self.give_up(stop, horizon, &orders);
        Turn::Again
    }

    fn advance(&mut self, horizon: Stamp, orders: &Orders) -> Result<Turn, Stop> {
        let (runtime, query) = (Arc::clone(&self.runtime), Arc::clone(&self.query));
        let run = match &mut self.run {
            Some(run) => run,
            none => none.insert(Run::restore(&runtime, &query)?),
        };
        let paused = orders.record.paused;
        // What was seen before a crash must be given again first, even by a paused query.
        let has_recovered = orders.record.created > runtime.timeline.opened_at
            || run.reached >= Some(runtime.timeline.opened_at)
            || run.halted.is_some() && run.halted == paused;
        run.halted = paused.filter(|_| has_recovered && run.can_be_saved());
        let mut settled = Some(horizon);
        let (mut is_idle, mut waits_for_source) = (true, false);
        let mut is_whole = run.halted.is_some() && Reach::of(&query.sources, horizon).is_whole;
        if run.halted.is_none() {
            let limit = paused.map_or(horizon, |paused| paused.min(horizon));
            let target = *self.target.get_or_insert_with(|| Reach::of(&query.sources, limit));
            is_idle = run.work(&runtime, &query, orders, target)?;
            is_whole = run.is_finished || is_idle && target.is_whole && target.horizon.is_some();
            if is_whole {
                run.end_replay(&query)?;
            }
            settled = target.settled.filter(|_| is_idle);
            waits_for_source = target.is_recovering;
            if settled.is_some() && settled >= paused && paused.is_some() || run.is_finished {
                run.halted = paused.filter(|_| run.can_be_saved());
                settled = Some(horizon);
            }
        }
        run.answer_inspections(&query);
        if is_idle {
            self.target = None;
        } else if !run.engine.is_at_rest() {
            return Ok(Turn::Again);
        }
        let is_still = run.is_finished || run.halted.is_some();
        let is_back = settled >= Some(runtime.timeline.opened_at) && !waits_for_source;
        let has_news = publish(run, &query, settled, is_back, is_whole)?;
        if has_news {
            runtime.keeper.raise();
        }
        let mut wait = None;
        if run.can_be_saved() || is_idle && run.engine.is_at_rest() {
            run.answer_table_requests(&query);
        }
        if run.can_be_saved() {
            wait = run.checkpoint_if_due(&runtime, &query)?;
        }
        if !is_idle {
            return Ok(Turn::Again);
        }
        run.publisher.shrink();
        run.inputs.rest(&if is_still { Vec::new() } else { run.engine.cursors() });
        let wake = if is_still { None } else { next_wake(run, &runtime, &query) };
        self.wait_for_clock(wake, settled);
        // The target may have been older than the wake-up that began this turn.
        Ok(if settled < Some(horizon) && self.is_free_to_reach(horizon, settled) {
            Turn::Again
        } else {
            Turn::Wait(wait)
        })
    }

    fn is_free_to_reach(&self, horizon: Stamp, settled: Option<Stamp>) -> bool {
        Reach::of(&self.query.sources, horizon).settled > settled
    }

    fn wait_for_clock(&mut self, wake: Option<ClockTime>, settled: Option<Stamp>) {
        let horizon = self.runtime.timeline.horizon();
        let is_tried = wake.zip(settled).is_some_and(|(wake, settled)| wake <= settled.time);
        if is_tried {
            // A source holds it back, and wakes it when that changes.
            self.set_alarm(None);
        } else if wake.is_some_and(|wake| wake <= horizon.time) {
            self.set_alarm(None);
            self.query.chain.wake_upstream();
            if self.is_free_to_reach(horizon, settled) {
                self.query.chain.own.raise();
            }
        } else {
            self.set_alarm(wake);
        }
    }

    fn set_alarm(&mut self, due: Option<ClockTime>) {
        if due == self.alarm {
            return;
        }
        let (timeline, query) = (&self.runtime.timeline, &self.query);
        if let Some(old) = std::mem::replace(&mut self.alarm, due) {
            timeline.cancel_alarm(old, query.id);
        }
        if let Some(due) = due {
            timeline.set_alarm(due, query.id, &query.chain);
        }
    }

    /// `None` if there is no trouble, or it is time to try again.
    fn sit_out_trouble(&mut self, horizon: Stamp, orders: &Orders) -> Option<Turn> {
        let trouble = self.query.report.borrow().trouble.clone()?;
        let mut wait = None;
        let mut is_over = trouble.resumed != orders.record.resumed;
        if !trouble.is_failure {
            let left = self.retry_at.saturating_sub(self.runtime.timeline.uptime());
            is_over |= left.is_zero() && self.runtime.check_free_disk().is_ok();
            wait = Some(if left.is_zero() { STORAGE_RETRY } else { left });
        }
        if is_over {
            self.query.report.send_modify(|report| report.trouble = None);
            return None;
        }
        self.query.report.send_modify(|report| report.settled = Some(horizon));
        self.query.readers.wake();
        drop(self.query.inspections.take());
        self.answer_table_requests_from_checkpoint();
        Some(Turn::Wait(wait))
    }

    fn answer_table_requests_from_checkpoint(&self) {
        let requests = self.query.table_requests.take().unwrap_or_default();
        if requests.is_empty() {
            return;
        }
        let mut run = Run::restore(&self.runtime, &self.query).map_err(|stop| {
            Error::QueryNotReadable { name: self.query.name.clone(), cause: stop.cause() }
        });
        for request in requests {
            let view = run.as_mut().map(|run| run.table(&self.query, request.limit));
            drop(request.reply.send(view.map_err(|error| error.clone())));
        }
    }

    fn give_up(&mut self, stop: Stop, horizon: Stamp, orders: &Orders) {
        let is_failure = matches!(stop, Stop::Failure(_));
        let reached = self.run.take().map(|run| {
            run.publisher.salvage();
            run.recorder.milestone
        });
        if is_failure {
            last_word::show(&self.runtime, &self.query, reached);
        }
        self.target = None;
        self.set_alarm(None);
        self.retry_at = self.runtime.timeline.uptime() + STORAGE_RETRY;
        let cause = stop.cause();
        if !self.query.is_retired() {
            tracing::error!(query = self.query.name, cause, "a query has stopped");
        }
        let trouble = Trouble { cause, is_failure, resumed: orders.record.resumed };
        self.query.report.send_modify(|report| {
            report.trouble = Some(trouble);
            report.settled = Some(horizon);
            if !is_failure {
                // The log may have lost batches that were passed on.
                (report.reached, report.passed_on, report.is_finished) = (None, None, false);
            }
        });
    }

    /// A run in the middle of a micro-batch is dropped, and replayed at the next start.
    fn stop(&mut self) -> Result<Turn, Stop> {
        if let Some(mut run) = self.run.take()
            && run.can_be_saved()
            && (run.has_changed() || self.query.saves.borrow().last_failed)
        {
            run.checkpoint(&self.runtime, &self.query)?;
        }
        Ok(Turn::Done)
    }
}

/// Writes out what the engine gave, then says how far it has come. Tells whether the feeds grew.
fn publish(
    run: &mut Run,
    query: &Query,
    settled: Option<Stamp>,
    is_back: bool,
    is_whole: bool,
) -> Result<bool, Stop> {
    let is_still = run.is_finished || run.halted.is_some();
    if run.publisher.has_items() {
        query.history.time_publishing(|| run.publisher.flush()).map_err(Stop::Storage)?;
    } else if is_still || !query.readers.is_empty() {
        run.publisher.flush().map_err(Stop::Storage)?;
    }
    let (engine, end) = (&run.engine, query.feeds.end());
    let size = engine.state_size();
    let watermark = query.report.borrow().watermark.max(Some(engine.watermark()));
    // Before the report, since a read that the report wakes takes its watermark from here.
    let owner = query.feeds.owner();
    if *owner == Some(query.id) {
        let end = run.is_finished.then_some(EndReason::Finished);
        let watermark = watermark.and_then(time::Watermark::timestamp);
        query.feeds.announce(Headline { watermark, end });
    }
    drop(owner);
    let mut has_news = false;
    query.report.send_modify(|report| {
        has_news = std::mem::replace(&mut report.feeds_end, end) != end;
        report.settled = report.settled.max(settled);
        report.has_recovered |= is_back;
        if is_whole {
            query.feeds.set_whole();
        }
        report.reached = run.reached;
        if run.publisher.is_flushed() {
            report.passed_on = run.reached;
        }
        report.is_finished = run.is_finished;
        report.watermark = watermark;
        report.course = Some(engine.course());
        report.next_wake = engine.next_wake();
        report.counts = engine.counts();
        (report.state_rows, report.state_bytes) = (size.rows, size.bytes);
        report.commands_done = engine.commands_done();
        report.needs = run.needs(query.sources.len());
    });
    if has_news {
        query.readers.wake_chains();
    } else {
        query.readers.wake();
    }
    Ok(has_news)
}

/// The engine's next timer, or sooner if subscribers follow a watermark that rises with the clock.
fn next_wake(run: &Run, runtime: &Runtime, query: &Query) -> Option<ClockTime> {
    let course = run.engine.course();
    let is_followed = query.feeds.headline.receiver_count() > 0;
    let tick = run.reached.filter(|reached| {
        is_followed && course.at(ClockTime(Timestamp::MAX)) != course.at(reached.time)
    });
    let step = time::Duration::from_millis(if runtime.timeline.is_manual { 1 } else { 1000 });
    let tick = tick.map(|reached| ClockTime(reached.time.0.floor(step) + step));
    [run.engine.next_wake(), tick].into_iter().flatten().min()
}

pub fn describe_panic(panic: &(dyn std::any::Any + Send)) -> String {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    format!("an internal error occurred ({text}): please report it as a bug")
}
