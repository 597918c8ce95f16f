//! No stored plan that can be loaded makes the engine panic.

use std::panic::{AssertUnwindSafe, catch_unwind};

use regex::Regex;
use serde_json::json;

use super::harness::{Log, Run};
use crate::engine::{CommandKind, Progress};
use crate::plan::{Checked, StoredPlan, sql};

const START: i64 = 1_717_200_000_000;

fn exercise(checked: &Checked, log: &Log) {
    sql::explain(checked);
    let mut run: Run = Run::new(&checked.plan);
    let is_working = |_: &u8| matches!(run.step(log, log.horizon(START)), Ok(Progress::Working));
    (0..8).take_while(is_working).for_each(drop);
}

#[test]
fn a_plan_with_any_one_number_changed_is_refused_or_runs() {
    let mut log = Log::default();
    for stream in ["s", "a", "b", "bare"] {
        let events = [START - 90_000, START].map(|ts| {
            ("p", json!({"ts": ts, "k": "a", "v": 1, "pause": 1, "log": [{"at": ts}]}).to_string())
        });
        log.append(stream, START, events);
    }
    log.command(START, CommandKind::Drain);
    let (number, mut refused) = (Regex::new(r"[:,\[]-?\d+").unwrap(), 0);
    let plans = include_str!("../../plan/tests/stored_plans.txt").split("\n\n");
    for (_, text) in
        plans.filter_map(|plan| plan.split_once(' ')).filter(|it| it.1.starts_with('{'))
    {
        for found in number.find_iter(text) {
            for other in [0, -1, 7, i64::MAX] {
                let changed = format!("{}{other}{}", &text[..=found.start()], &text[found.end()..]);
                match serde_json::from_str::<StoredPlan>(&changed).map(|stored| stored.load()) {
                    Ok(Ok(checked)) => {
                        let outcome = catch_unwind(AssertUnwindSafe(|| exercise(&checked, &log)));
                        assert!(outcome.is_ok(), "{changed}");
                    }
                    _ => refused += 1,
                }
            }
        }
    }
    assert!(refused > 500, "{refused}");
}
