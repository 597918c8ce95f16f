//! Many keys give the same feed and table with any size of memory, and the right counts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};

use super::harness::{Log, Run, assert_same_lines, plan_of};
use super::random::{START, for_each_seed, pick};
use crate::engine::{CommandKind, Cursor, Engine, Progress, TableCursor, TableRow};
use crate::paged::{MemoryFiles, Pool};

struct Event {
    time: i64,
    key: u32,
    value: u32,
}

fn windows() -> [Value; 5] {
    [
        json!({"type": "sliding", "size": "40ms", "slide": "4ms"}),
        json!({"type": "sliding", "size": "10ms", "slide": "4ms"}),
        json!({"type": "cumulative", "size": "40ms", "step": "8ms"}),
        json!({"type": "tumbling", "size": "30ms"}),
        json!({"type": "session", "gap": "6ms"}),
    ]
}

fn spec(window: &Value, delay: &str) -> Value {
    json!({
        "from": "s",
        "time": {"field": "ts", "format": "epoch_ms"},
        "watermark": {"delay": delay},
        "window": window,
        "group_by": ["k"],
        "select": {"n": "count(distinct v)", "odd": "count(distinct v % 2)", "sum": "sum(v * 1e-1)"},
    })
}

/// Each event is up to 30 ms behind. Keys are spelled as numbers and as text.
fn log(random: &mut Rng) -> (Log, Vec<Event>) {
    let (mut log, mut events, keys) = (Log::default(), Vec::new(), pick(random, &[1, 3, 20]));
    let grain = pick(random, &[1, 10]);
    for request in 0..12 {
        let lines = Vec::from_iter((0..random.usize(1..25)).map(|_| {
            let time = (START + request * 8 - random.i64(0..20)) / grain * grain;
            let (key, value, quote) =
                (random.u32(..keys), random.u32(..9), pick(random, &["", "\""]));
            events.push(Event { time, key, value });
            ("p", format!(r#"{{"ts":{time},"k":{quote}{key}{quote},"v":{value}}}"#))
        }));
        log.append("s", START + request, lines);
    }
    log.command(START + 20, CommandKind::Drain);
    (log, events)
}

fn table(engine: &mut Engine, limit: usize) -> Vec<TableRow> {
    let (mut all, mut cursor) = (Vec::new(), Some(TableCursor::default()));
    while let Some(from) = cursor {
        let (rows, next) = engine.table(from, limit);
        all.extend(rows);
        cursor = next;
    }
    all
}

#[test]
fn the_size_of_memory_changes_no_result_and_no_page() {
    for_each_seed(60, |random| {
        let mut spec = spec(&windows()[random.usize(..5)], pick(random, &["5ms", "30ms", "1s"]));
        spec["output"] = json!(pick(random, &["append", "update"]));
        spec["allowed_lateness"] = json!(pick(random, &["0ms", "9ms"]));
        let (plan, (log, _)) = (plan_of(&spec), log(random));
        let (mut resident, mut paging): (Run, Run) = (Run::new(&plan), Run::new(&plan));
        for stamp in log.stamps() {
            resident.catch_up(&log, *stamp).unwrap();
            paging.catch_up_with_crashes(&log, *stamp, random);
            assert_eq!(
                paging.engine.state_size().rows,
                resident.engine.state_size().rows,
                "{spec}"
            );
            if random.u8(..4) == 0 {
                assert_eq!(
                    table(&mut paging.engine, 4),
                    table(&mut resident.engine, 10_000),
                    "{spec}"
                );
            }
        }
        assert_same_lines(&paging.feed().lines(), &resident.feed().lines(), &spec);
        assert_eq!(paging.engine.graph.size(), Default::default(), "{spec}");
    });
}

#[test]
fn windows_that_share_panes_count_each_value_once() {
    for_each_seed(40, |random| {
        let mut spec = spec(&windows()[random.usize(..3)], "1ms");
        spec["output"] = json!(pick(random, &["append", "update"]));
        spec["allowed_lateness"] = json!("30ms");
        let (plan, (log, events)) = (plan_of(&spec), log(random));
        let mut run: Run = Run::new(&plan);
        run.catch_up_with_crashes(&log, log.horizon(START + 20), random);
        let key_of = |key: &Value| key["k"].to_string().trim_matches('"').parse::<u32>().unwrap();
        let feed = run.feed();
        let last = BTreeMap::from_iter(
            feed.rows().map(|it| ((it.window.unwrap(), key_of(&it.key)), &it.row)),
        );
        assert!(!last.is_empty() && feed.rejects.is_empty());
        for (((start, end), key), row) in last {
            let own = events.iter().filter(|it| it.key == key && (start..end).contains(&it.time));
            let values = BTreeSet::from_iter(own.map(|event| event.value));
            let odd = BTreeSet::from_iter(values.iter().map(|value| value % 2));
            assert_eq!(
                [&row["n"], &row["odd"]],
                [values.len(), odd.len()],
                "{start}..{end} of {spec}"
            );
        }
    });
}

#[test]
fn a_snapshot_in_pieces_is_of_the_moment_when_it_began() {
    for_each_seed(100, |random| {
        let spec = spec(&windows()[random.usize(..5)], pick(random, &["5ms", "30ms", "1s"]));
        let (plan, (log, _)) = (plan_of(&spec), log(random));
        let whole = Run::replay(&plan, &log, START + 20).feed().lines();
        let (mut run, mut begun): (Run, _) = (Run::new(&plan), None);
        for stamp in log.stamps() {
            run.catch_up(&log, *stamp).unwrap();
            if begun.is_none() && random.bool() {
                run.engine.begin_snapshot();
                begun = Some(run.sink.clone());
            }
            match random.u8(..16) {
                0 => run.engine.page_out(),
                2 => (0..random.u8(..4)).for_each(|_| _ = run.engine.page_out_some()),
                1 => drop(run.engine.snapshot()),
                _ => (0..random.u8(..30)).for_each(|_| _ = run.engine.tidy()),
            }
            if let Some(snapshot) =
                (0..random.u8(..8)).find_map(|_| run.engine.go_on_with_snapshot())
            {
                let mut restored: Run = Run::new(&plan);
                restored.restore_from(&snapshot);
                restored.sink = begun.take().unwrap();
                restored.catch_up(&log, log.horizon(START + 20)).unwrap();
                assert_same_lines(&restored.feed().lines(), &whole, &spec);
            }
        }
        assert_same_lines(&run.feed().lines(), &whole, &spec);
        assert_eq!(run.engine.graph.size(), Default::default(), "{spec}");
    });
}

#[test]
fn early_rows_of_very_many_windows_come_in_bounded_steps() {
    let mut spec = spec(&json!({"type": "sliding", "size": "10s", "slide": "1ms"}), "1m");
    spec["output"] = json!("update");
    let (plan, mut log) = (plan_of(&spec), Log::default());
    let event = |key| ("p", format!(r#"{{"ts":{},"k":{key},"v":1}}"#, START + key));
    log.append("s", START, (0..1000).map(event));
    // Ten million rows are due. An engine that listed their windows at once would give some by now.
    let mut run: Run = Run::new(&plan);
    for _ in 0..8 {
        assert_eq!(run.step(&log, log.horizon(START)), Ok(Progress::Working));
    }
    assert_eq!(run.engine.counts().counted, 1000);
    assert!(run.sink.open_batch.is_empty());
}

#[test]
fn paging_out_gives_way_whether_it_is_asked_for_or_memory_is_short() {
    const KEYS: i64 = 10_000;
    let count = json!({"type": "count", "size": 2});
    for window in windows().iter().skip(2).chain([&count]) {
        let mut spec = spec(window, "1m");
        spec["select"] = json!({"n": "count(*)"});
        if *window == count {
            spec.as_object_mut()
                .unwrap()
                .retain(|name, _| !["time", "watermark"].contains(&&**name));
        }
        let (plan, mut log) = (plan_of(&spec), Log::default());
        let event = |key| ("p", format!(r#"{{"ts":{START},"k":{key}}}"#));
        log.append("s", START, (0..KEYS).map(event));
        log.append("s", START + 1, [event(0)]);
        let filled = |limit| {
            let (pool, mut run): (_, Run) = (Pool::new(limit), Run::new(&plan));
            let space = pool.space(Arc::new(MemoryFiles::default()));
            run.engine = Engine::new(plan.clone(), &[Cursor::default()], u64::MAX, space);
            run.catch_up(&log, log.stamps()[0]).unwrap();
            (pool, run)
        };

        let (pool, mut run) = filled(1 << 30);
        let held = pool.usage().state;
        let pieces = (0..).take_while(|_| run.engine.page_out_some()).count();
        assert!(pieces > 100 && !run.engine.space().holds_much(), "{pieces}: {spec}");

        let [with_room, without] = [0, 1 << 30].map(|reserved| {
            let (pool, mut run) = filled(3 * held);
            let (_reservation, before) = (pool.reserve(reserved), run.steps);
            run.catch_up(&log, log.stamps()[1]).unwrap();
            run.steps - before
        });
        assert!(without >= with_room + 3, "{without} steps: {spec}");
    }
}
