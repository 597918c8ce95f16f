//! Writes out what the engine gave, and only then says how far it has come.

use super::execution::Execution;
use crate::engine::Stamp;
use crate::feed::{EndReason, FeedStatus};
use crate::runtime::progress::Milestone;
use crate::runtime::query::Query;
use crate::runtime::restore::Abort;
use crate::runtime::{Runtime, checkpoint};
use crate::time::Watermark;

/// What a turn has come to.
pub struct Outcome {
    /// Whether it has done all that it may.
    pub is_idle: bool,
    pub settled: Option<Stamp>,
    /// Whether it has given again all that can have been seen before the server started.
    pub is_whole: bool,
}

/// For an engine at rest.
pub fn publish(
    runtime: &Runtime,
    query: &Query,
    execution: &mut Execution,
    outcome: &Outcome,
) -> Result<(), Abort> {
    if execution.publisher.has_items() {
        query.history.time_publishing(|| execution.publisher.flush())?;
    } else if execution.is_still() || !query.readers.is_empty() {
        execution.publisher.flush()?;
    }
    let (engine, end) = (execution.engine(), query.feeds.end());
    let size = engine.state_size();
    let ended = execution.is_finished.then_some(EndReason::Finished);
    let watermark = announce(query, Some(engine.watermark()), ended);
    let mut has_news = false;
    query.report.send_modify(|report| {
        has_news = std::mem::replace(&mut report.feeds_end, end) != end;
        report.settled = report.settled.max(outcome.settled);
        if outcome.is_whole {
            query.feeds.set_whole();
        }
        report.reached = execution.reached;
        if execution.publisher.is_flushed() {
            report.passed_on = execution.reached;
            report.most_passed_on = report.most_passed_on.max(execution.reached);
        }
        report.is_finished = execution.is_finished;
        report.watermark = watermark;
        report.forecast = Some(engine.forecast());
        report.next_wake = engine.next_wake();
        (report.counts, report.repairs) = (engine.counts(), engine.repair_status());
        (report.state_rows, report.state_bytes) = (size.rows, size.bytes);
        report.commands_done = engine.commands_done();
        report.needs = execution.needs(query);
    });
    if has_news {
        query.readers.wake_chains();
        runtime.cleaner.raise();
    } else {
        query.readers.wake();
    }
    Ok(())
}

/// For an engine in the midst of a micro-batch, which may be long. Those before it need not wait.
pub fn publish_whole_batches(query: &Query, execution: &mut Execution) -> Result<(), Abort> {
    if execution.publisher.has_items() {
        execution.publisher.flush_whole_batches()?;
    }
    show_milestone(query, execution.recorder.milestone);
    Ok(())
}

/// Lets those who wait for the query go on, though it has not come that far.
pub fn settle(query: &Query, horizon: Stamp) {
    query.report.send_modify(|report| report.settled = report.settled.max(Some(horizon)));
    query.readers.wake();
}

/// Has a query that has failed go on showing the end of its last whole micro-batch. Without this, one
/// that fails again at start-up would show nothing at all. `reached` is `None` if it had no engine.
pub fn show_failure(runtime: &Runtime, query: &Query, reached: Option<Milestone>) {
    reached.into_iter().for_each(|reached| show_milestone(query, reached));
    if query.report.borrow().watermark.is_none() {
        let header = checkpoint::load(runtime, query.id).find_map(Result::ok);
        let saved = header.and_then(|(header, _)| header.records.first()?.watermark);
        let watermark = announce(query, saved.map(Watermark::At), None);
        query.report.send_modify(|report| report.watermark = watermark);
    }
}

fn show_milestone(query: &Query, reached: Milestone) {
    // A watermark must not be shown ahead of its rows.
    if reached.seq > query.feeds.results.end().seq {
        return;
    }
    let watermark = announce(query, Some(reached.watermark), None);
    query.report.send_modify(|report| {
        report.watermark = watermark;
        if reached.counts.read >= report.counts.read {
            report.counts = reached.counts;
            (report.state_rows, report.state_bytes) = (reached.state.rows, reached.state.bytes);
        }
    });
}

/// Gives the watermark to report, which never goes back. Call it before the report, since a read
/// that the report wakes takes its watermark from the feeds.
fn announce(
    query: &Query,
    watermark: Option<Watermark>,
    end: Option<EndReason>,
) -> Option<Watermark> {
    let watermark = query.report.borrow().watermark.max(watermark);
    let owner = query.feeds.owner();
    if *owner == Some(query.id) {
        query
            .feeds
            .announce(FeedStatus { watermark: watermark.and_then(Watermark::timestamp), end });
    }
    watermark
}
