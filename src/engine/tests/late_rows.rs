//! `late_rows: per_batch`, held against the rows that are given for each event.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::harness::{Log, Run, plan_of};
use super::invariant;
use super::random::{START, for_each_seed, pick};
use crate::engine::{CommandKind, Kind};

type Id = (Option<(i64, i64)>, String);

fn table_of(run: &Run) -> BTreeMap<Id, Value> {
    let mut table = BTreeMap::new();
    for result in run.feed().rows() {
        let id = (result.window, result.key.to_string());
        match result.kind {
            Kind::Retract => assert!(table.remove(&id).is_some(), "{result:?} was never given"),
            _ => drop(table.insert(id, result.row.clone())),
        }
    }
    table
}

#[test]
fn each_micro_batch_leaves_the_same_table_with_one_late_row_for_a_window_and_key() {
    for_each_seed(150, |random| {
        let windows = [
            json!({"type": "tumbling", "size": "10ms"}),
            json!({"type": "sliding", "size": "15ms", "slide": "5ms"}),
            json!({"type": "cumulative", "size": "20ms", "step": "5ms"}),
            json!({"type": "session", "gap": "3ms"}),
        ];
        let mut spec = json!({"from": "s", "time": {"field": "ts", "format": "epoch_ms"},
            "watermark": {"delay": "2ms"}, "allowed_lateness": "25ms",
            "window": random.choice(windows), "group_by": ["k"], "select": {"total": "sum(v)"},
            "output": pick(random, &["append", "update"])});
        match random.u8(..3) {
            0 => spec["having"] = json!("total % 3 > 0"),
            1 => (spec["order_by"], spec["limit"]) = (json!(["total desc"]), json!(2)),
            _ => {}
        }
        let mut each: Run = Run::new(&plan_of(&spec));
        spec["late_rows"] = json!("per_batch");
        let (plan, mut log, keys) = (plan_of(&spec), Log::default(), pick(random, &[2, 40]));
        let (mut run, mut now): (Run, _) = (Run::new(&plan), 0);
        for at in START..START + 8 {
            let events = Vec::from_iter((0..random.usize(1..60)).map(|_| {
                now += random.i64(0..3);
                let (k, v, ts) = (random.u32(..keys), random.u32(..9), now - random.i64(0..40));
                ("default", json!({"k": k, "v": v, "ts": ts}).to_string())
            }));
            log.append("s", at, events);
            each.catch_up(&log, log.horizon(at)).unwrap();
            run.catch_up_with_crashes(&log, log.horizon(at), random);
            assert_eq!(table_of(&run), table_of(&each), "{spec}");
            assert_eq!(run.feed().rejects, each.feed().rejects, "{spec}");
        }
        for batch in run.feed().batches {
            let mut late = batch.iter().filter(|result| result.kind == Kind::Late);
            let mut seen = BTreeSet::new();
            assert!(late.all(|it| seen.insert((it.window, it.key.to_string()))), "{spec}");
        }
        log.command(START + 10, CommandKind::Drain);
        run.catch_up(&log, log.horizon(START + 10)).unwrap();
        assert_eq!(run.engine.state_size().rows, 0, "{spec}");
        invariant::check(&plan, &log, START + 10, random, &spec);
    });
}
