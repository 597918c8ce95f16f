//! A query that is not reading, or has not read all that there is.

use super::Explanation;
use super::facts::Facts;
use super::words::{count, span, time, waiting};
use crate::plan::{Schedule, Trigger};
use crate::runtime::progress::BatchReport;
use crate::runtime::status::{QueryState, QueryStatus};
use crate::time::Duration;

pub fn broken(status: &QueryStatus, error: &str) -> Explanation {
    let text = if status.state == QueryState::Failed {
        format!(
            "The query has failed: {error}. Its events wait in the log, and POST \
             /v1/queries/{}/resume tries again.",
            status.name
        )
    } else {
        format!("The query cannot store its results: {error}. It goes on by itself once it can.")
    };
    Explanation::new("failed", text)
}

pub fn stopped(facts: &Facts) -> Option<Explanation> {
    if facts.status.state == QueryState::Finished {
        let text = "The query was drained, which closed every window, and it reads nothing more. \
                    To go on, delete it and register it again.";
        return Some(Explanation::new("finished", text));
    }
    facts.is_paused.then(|| {
        let (waiting, resume) = (waiting(facts.unread()), facts.route("resume"));
        let text = format!(
            "The query is paused, and {waiting} in the log. POST {resume} goes on from where it \
             stopped."
        );
        Explanation::new("paused", text)
    })
}

pub fn backfilling(facts: &Facts) -> Option<Explanation> {
    let unread = Some(facts.unread()).filter(|unread| *unread > 0)?;
    let backlog = format!("The query is working off a backlog of {}", count(unread, "event"));
    let text = if let Some((every, cap)) = binding_cap(facts) {
        format!(
            "{backlog}, taking what trigger.{cap} allows once every {every}. Raise that, or shorten \
             trigger.every, to catch up sooner."
        )
    } else if !facts.status.caught_up && facts.status.state == QueryState::Running {
        let left = time_to_read(unread, &facts.reports)
            .map(|left| format!(", which takes about {} at its present speed", span(left)));
        format!(
            "{backlog}{}. Results come as it goes, and nothing needs to be done unless the backlog \
             grows.",
            left.unwrap_or_default()
        )
    } else {
        return None;
    };
    Some(Explanation::new("backfilling", text))
}

/// An interval trigger's period, and the cap that keeps it from taking all that waits.
fn binding_cap(facts: &Facts) -> Option<(Duration, &'static str)> {
    let Trigger { schedule: Schedule::Interval(every), max_events, max_bytes } = facts.plan.trigger
    else {
        return None;
    };
    if max_events.is_some_and(|most| facts.unread() > most) {
        return Some((every, "max_events"));
    }
    let last = facts.reports.first().filter(|last| last.has_backlog())?;
    let is_more_than_a_tick = facts.unread() > last.events() / last.batches.max(1);
    (max_bytes.is_some() && is_more_than_a_tick).then_some((every, "max_bytes"))
}

fn time_to_read(events: u64, reports: &[BatchReport]) -> Option<Duration> {
    let recent = || reports.iter().take(4);
    let read = Some(recent().map(BatchReport::events).sum::<u64>()).filter(|read| *read > 0)?;
    let seconds: f64 = recent().map(|report| report.duration().as_secs_f64()).sum();
    Some(Duration::from_seconds((seconds * events as f64 / read as f64).ceil().max(1.0) as i64))
}

pub fn waiting_for_trigger(facts: &Facts) -> Option<Explanation> {
    let waiting = waiting(Some(facts.unread()).filter(|unread| *unread > 0)?);
    let text = match facts.plan.trigger.schedule {
        Schedule::Continuous => return None,
        Schedule::Interval(every) => {
            let (now, tick) = (facts.now.0, facts.now.0.floor(every) + every);
            format!(
                "{waiting} for the trigger's next tick, at {}, in {}. Nothing shows between ticks; \
                 shorten trigger.every, now {every}, to see results sooner.",
                time(tick, now),
                span(tick - now)
            )
        }
        Schedule::AvailableNow => format!(
            "{waiting} for the next run: an available_now trigger reads what the log holds, and \
             then pauses. POST {} starts one.",
            facts.route("resume")
        ),
    };
    Some(Explanation::routine("waiting_for_trigger", text))
}
