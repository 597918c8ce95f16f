//! A runner that has no engine, because its query has failed or its storage has.

use std::time::Duration;

use super::{Runner, report};
use crate::base::signal::Turn;
use crate::control::QueryRecord;
use crate::engine::Stamp;
use crate::runtime::query::Trouble;
use crate::runtime::restore::Abort;

const STORAGE_RETRY: Duration = Duration::from_secs(1);

impl Runner {
    pub(super) fn give_up(&mut self, abort: &Abort, horizon: Stamp, record: &QueryRecord) {
        let (is_failure, is_crash_loop) =
            (matches!(abort, Abort::Failure(_)), self.probation.is_out());
        let reached = self.execution.take().map(|mut execution| {
            drop(execution.publisher.flush_whole_batches());
            execution.recorder.milestone
        });
        if is_failure && !is_crash_loop {
            report::show_failure(&self.runtime, &self.query, reached);
        }
        self.probation.rest();
        self.target = None;
        self.alarm.set(&self.runtime, &self.query, None);
        self.retry_at = self.runtime.timeline.uptime() + STORAGE_RETRY;
        let cause = abort.to_string();
        if !self.query.is_retired() {
            tracing::error!(query = self.query.name, cause, "a query has stopped");
        }
        let trouble = Trouble { cause, is_failure, is_crash_loop, resumed: record.resumed };
        self.query.report.send_modify(|report| {
            (report.trouble, report.settled, report.busy_since) =
                (Some(trouble), Some(horizon), None);
            if !is_failure {
                // The log may have lost batches that were passed on.
                (report.reached, report.passed_on, report.is_finished) = (None, None, false);
            }
        });
    }

    /// `None` if there is no trouble, or it is time to try again.
    pub(super) fn sit_out_trouble(&mut self, horizon: Stamp, record: &QueryRecord) -> Option<Turn> {
        let trouble = self.query.report.borrow().trouble.clone()?;
        let mut wait = None;
        let mut is_over = trouble.resumed != record.resumed;
        if !trouble.is_failure {
            let left = self.retry_at.saturating_sub(self.runtime.timeline.uptime());
            is_over |= left.is_zero() && self.runtime.check_free_disk().is_ok();
            wait = Some(if left.is_zero() { STORAGE_RETRY } else { left });
        }
        if is_over {
            self.probation.give_last_chance();
            self.query.report.send_modify(|report| report.trouble = None);
            return None;
        }
        report::settle(&self.query, horizon);
        drop((self.query.inspections.take(), self.query.table_requests.take()));
        drop(self.query.rehearsal_requests.take());
        Some(Turn::Wait(wait))
    }
}
