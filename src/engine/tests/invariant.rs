//! Results are a function of the spec and the log, and of nothing else.

use std::fmt::Display;
use std::sync::Arc;

use fastrand::Rng;

use super::harness::{Log, Run, assert_same_lines, clock};
use super::random::{self, START, for_each_seed};
use super::scenario::{Action, Emit, Output, Query, Scenario, Schedule, Write};
use crate::engine::{Engine, TableCursor};
use crate::paged::Space;
use crate::plan::Plan;

/// Compares a query that is registered afterwards with one that runs all along: woken at any
/// moment, paused for any time, asked for its table, and restored from any snapshot.
pub fn check(plan: &Arc<Plan>, log: &Log, end: i64, random: &mut Rng, case: &dyn Display) {
    let mut live: Run = Run::new(plan);
    for horizon in log.some_horizons(end, random) {
        for _ in 0..random.u8(1..3) {
            live.catch_up_with_crashes(log, horizon, random);
        }
        if live.engine.is_at_rest() && random.u8(..8) == 0 {
            live.engine.table(TableCursor::default(), 2);
        }
    }
    assert_same_lines(&live.feed().lines(), &Run::replay(plan, log, end).feed().lines(), case);
}

#[test]
fn crashes_pauses_and_wakings_change_nothing() {
    for_each_seed(150, |random| {
        let scenario = random::scenario(random);
        let (plan, log) = scenario.prepare();
        check(&plan, &log, scenario.end, random, &scenario);
    });
}

#[test]
fn an_engine_that_sleeps_until_its_next_wake_is_never_behind() {
    for_each_seed(100, |random| {
        let scenario = random::scenario(random);
        let (plan, log) = scenario.prepare();
        let (mut sleeper, mut poller): (Run, Run) = (Run::new(&plan), Run::new(&plan));
        for now in START..=scenario.end {
            let is_written = log.stamps().iter().any(|stamp| stamp.time == clock(now));
            if is_written || sleeper.engine.next_wake().is_some_and(|wake| wake <= clock(now)) {
                sleeper.catch_up(&log, log.horizon(now)).unwrap();
            }
            poller.catch_up(&log, log.horizon(now)).unwrap();
            let given = |run: &Run| (run.sink.batches.len(), run.engine.counts().read);
            assert_eq!(given(&sleeper), given(&poller), "{scenario}\nat {now}");
        }
    });
}

#[test]
fn how_events_are_split_into_requests_changes_no_row() {
    for_each_seed(100, |random| {
        let mut query = random::query(random);
        while query.output != Output::Append {
            query = random::query(random);
        }
        let query = Query { emit: Emit::PerEvent, schedule: Schedule::Continuous, ..query };
        let mut events = Vec::new();
        for write in random::log(random, &query) {
            if let Action::Events(request) = write.action {
                events.extend(request);
            }
        }
        let at = START + random.i64(0..200);
        let [first, second] = [usize::MAX, random.usize(1..5)].map(|size| {
            let requests = events.chunks(size).map(|events| Action::Events(events.to_vec()));
            let log = requests.chain([Action::Drain]).map(|action| Write { at, action }).collect();
            let (plan, log) = Scenario { query: query.clone(), log, end: at }.prepare();
            let feed = Run::replay(&plan, &log, at).feed();
            feed.rows()
                .map(|it| format!("{:?} {} {}", it.window, it.key, it.row))
                .collect::<Vec<_>>()
        });
        assert_same_lines(&first, &second, &query.to_json());
    });
}

#[test]
fn a_snapshot_that_is_cut_short_is_refused() {
    for_each_seed(50, |random| {
        let scenario = random::scenario(random);
        let (plan, log) = scenario.prepare();
        let snapshot = Run::replay(&plan, &log, START + 60).engine.snapshot();
        let parts = &snapshot.parts;
        for index in (0..parts.len()).filter(|index| parts[*index].len() > 1) {
            let mut damaged = snapshot.clone();
            damaged.parts[index].truncate(random.usize(1..parts[index].len()));
            assert!(
                Engine::restore(plan.clone(), &damaged, u64::MAX, Space::in_memory(u64::MAX))
                    .is_err(),
                "part {index}"
            );
        }
    });
}
