//! The engine works in bounded pieces, and how its work is cut changes no result.

use serde_json::{Value, json};

use super::harness::{Log, Run, assert_same_lines, plan_of};
use super::random::{START, for_each_seed};
use crate::engine::{CommandKind, Engine, Failure, Interrupt, Progress};
use crate::paged::Space;

const END: i64 = 1_000_000;

fn sql(text: &str) -> Value {
    json!({"sql": text, "time": {"field": "ts", "format": "epoch_ms"}, "watermark": {"delay": "20ms"}})
}

fn windows(function: &str, lengths: &str) -> String {
    format!("TABLE({function}(TABLE s, DESCRIPTOR(ts), {lengths}))")
}

/// One request of events with one key and one time, and then a drain.
fn burst(count: usize) -> Log {
    let mut log = Log::default();
    log.append("s", START, (0..count).map(|v| ("p", format!(r#"{{"k":1,"v":{v},"ts":{START}}}"#))));
    log.command(START, CommandKind::Drain);
    log
}

#[test]
fn work_that_gives_no_result_still_gives_way() {
    let second = windows("TUMBLE", "INTERVAL '1' SECOND");
    let many = windows("HOP", "INTERVAL '1' SECOND, INTERVAL '600' SECOND");
    let no_pair = "a.k = b.k AND a.v > b.v + 1000000";
    // Each looks at 600 × 600 pairs, or rows and windows.
    for query in [
        format!(
            "SELECT a.v FROM s a JOIN s b ON {no_pair} AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '1' SECOND"
        ),
        format!(
            "SELECT a.v FROM {second} a JOIN {second} b ON {no_pair} \
             AND a.window_start = b.window_start AND a.window_end = b.window_end"
        ),
        format!("SELECT v FROM {many} GROUP BY window_start, window_end, v HAVING count(*) > 1"),
        format!("SELECT v FROM {many} WHERE UNIX_TIMESTAMP(window_end) + v < 0"),
    ] {
        let (log, mut run): (_, Run) = (burst(600), Run::new(&plan_of(&sql(&query))));
        let mut unrested = 0;
        while run.step(&log, log.horizon(END)).unwrap() == Progress::Working {
            unrested += u32::from(!run.engine.is_at_rest());
        }
        assert!(unrested >= 8, "{unrested} for {query}");
        assert_eq!(run.feed().rows().count(), 0, "{query}");
    }
}

#[test]
fn an_interrupted_engine_gives_none_of_the_rows_that_it_left_unevaluated() {
    let (log, interrupt) = (burst(3), Interrupt::default());
    let mut run: Run = Run::new(&plan_of(&sql("SELECT v + 1 AS next FROM s")));
    run.engine.heed(&interrupt);
    interrupt.raise();
    assert_eq!(run.catch_up(&log, log.horizon(END)), Err(Failure::Interrupted));
    assert_eq!(run.feed().rows().count(), 0);
}

#[test]
fn wide_rows_count_as_more_work() {
    let near = "a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '1' SECOND";
    let plan =
        plan_of(&sql(&format!("SELECT a.k FROM s a JOIN s b ON {near} AND a.text > b.text")));
    let (mut log, event) =
        (Log::default(), json!({"k": 1, "ts": START, "text": "x".repeat(20_000)}));
    log.append("s", START, (0..30).map(|_| ("p", event.to_string())));
    let run = Run::replay(&plan, &log, END);
    assert!(run.steps >= 15, "{} steps for 36 MB of pairs", run.steps);
}

#[test]
fn a_large_request_gives_what_its_events_give_one_by_one() {
    let hop = windows("HOP", "INTERVAL '0.01' SECOND, INTERVAL '0.2' SECOND");
    let sessions =
        "TABLE(SESSION(TABLE s PARTITION BY k, DESCRIPTOR(ts), INTERVAL '0.005' SECOND))";
    let near = "a.k = b.k AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '0.05' SECOND";
    let json_form = |more: Value| {
        let mut spec = json!({
            "from": "s", "time": {"field": "ts", "format": "epoch_ms"}, "watermark": {"delay": "20ms"},
            "window": {"type": "session", "gap": "5ms"}, "group_by": ["k"], "select": {"total": "sum(v)"},
        });
        spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        spec
    };
    let specs = [
        sql(&format!(
            "SELECT k, v, sum(v) AS total FROM {hop} GROUP BY window_start, window_end, k, v"
        )),
        sql(&format!("SELECT k, 1 / v AS share, window_end FROM {hop}")),
        sql(&format!("SELECT k, v, window_start FROM {sessions}")),
        sql(&format!("SELECT a.v, b.v AS other FROM s a FULL JOIN s b ON {near} AND a.v < b.v")),
        json_form(json!({"allowed_lateness": "10ms", "dedupe": ["k", "v"]})),
        json_form(json!({"window": {"type": "count", "size": 5, "slide": 2}})),
    ];
    for_each_seed(1, |random| {
        let events = Vec::from_iter((0..2200).map(|number| {
            let (k, time) = (random.u8(..6), START + number / 2 + random.i64(0..40));
            let v = if random.u8(..100) == 0 { json!("bad") } else { json!(random.u8(..50)) };
            ("p", json!({"k": k, "v": v, "ts": time}).to_string())
        }));
        for spec in &specs {
            let [whole, apart] = [events.len(), 1].map(|size| {
                let mut log = Log::default();
                events.chunks(size).for_each(|some| log.append("s", START, some.iter().cloned()));
                log.command(START, CommandKind::Drain);
                let mut feed = Run::replay(&plan_of(spec), &log, END).feed();
                feed.batches = vec![feed.batches.concat()];
                feed.lines()
            });
            assert!(whole.len() > 100, "{spec}");
            assert_same_lines(&whole, &apart, spec);
        }
    });
}

#[test]
fn a_checkpoint_of_another_plan_is_refused() {
    let [plan, reordered] =
        ["min(v) AS low, max(v) AS high", "max(v) AS high, min(v) AS low"].map(|calls| {
            plan_of(&json!({"sql": format!("SELECT {calls} FROM s"), "output": "update"}))
        });
    let mut run: Run = Run::new(&plan);
    let log = burst(3);
    run.catch_up(&log, log.stamps()[0]).unwrap();
    let parts = run.engine.snapshot();
    assert_eq!(
        Engine::restore(reordered, &parts, u64::MAX, Space::in_memory(u64::MAX)).err(),
        Some(Failure::OtherPlan)
    );
    assert!(Engine::restore(plan.clone(), &parts, u64::MAX, Space::in_memory(u64::MAX)).is_ok());

    let name = parts.parts[0].windows(6).position(|bytes| bytes == b"groups").unwrap();
    // Another name, and then another version.
    for position in [name, name + 6] {
        let mut parts = parts.clone();
        parts.parts[0][position] += 1;
        assert_eq!(
            Engine::restore(plan.clone(), &parts, u64::MAX, Space::in_memory(u64::MAX)).err(),
            Some(Failure::Damaged)
        );
    }
}
