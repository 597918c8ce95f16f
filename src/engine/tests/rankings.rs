//! Rankings that fire again, over more keys than are ranked whole each time.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use super::harness::{Log, Run, assert_same_lines, plan_of};
use super::random::for_each_seed;
use crate::engine::{CommandKind, Kind, TableCursor, TableRow};

const GROUPS: [&str; 5] = [
    "SELECT k, k % 5 AS g, COUNT(*) AS n, LAST_VALUE(v) AS v FROM s GROUP BY k",
    "SELECT window_start, window_end, k, k % 5 AS g, COUNT(*) AS n, LAST_VALUE(v) AS v \
     FROM TUMBLE(TABLE s, DESCRIPTOR(ts), INTERVAL '2' SECOND) GROUP BY window_start, window_end, k",
    "SELECT window_start, window_end, k, k % 5 AS g, COUNT(*) AS n, LAST_VALUE(v) AS v \
     FROM HOP(TABLE s, DESCRIPTOR(ts), INTERVAL '1' SECOND, INTERVAL '3' SECOND) \
     GROUP BY window_start, window_end, k",
    "SELECT window_start, window_end, k, k % 5 AS g, COUNT(*) AS n, LAST_VALUE(v) AS v \
     FROM CUMULATE(TABLE s, DESCRIPTOR(ts), INTERVAL '1' SECOND, INTERVAL '3' SECOND) \
     GROUP BY window_start, window_end, k",
    "SELECT window_start, window_end, k, k % 5 AS g, COUNT(*) AS n, LAST_VALUE(v) AS v \
     FROM SESSION(TABLE s PARTITION BY k, DESCRIPTOR(ts), INTERVAL '2' SECOND) \
     GROUP BY window_start, window_end, k",
];

/// It is true of every row, but makes the engine rank all of them at each firing.
const NO_INDEX: &str = "(NOW() IS NOT NULL OR n > 0)";

/// With `{only}` for a condition on the groups.
fn random_spec(random: &mut Rng) -> Value {
    let mut pick = |choices: &[&'static str]| choices[random.usize(..choices.len())];
    let groups = pick(&GROUPS);
    let is_running = groups == GROUPS[0];
    let groups =
        format!("(SELECT * FROM ({groups}) WHERE {} AND {{only}})", pick(&["n > 0", "n % 3 > 0"]));
    let order = pick(&["n DESC", "n", "v DESC", "v, n DESC", "n DESC, v"]);
    let numbered = |keys: &[&str]| {
        let window = (!is_running).then_some("window_start, window_end");
        let keys = Vec::from_iter(window.iter().chain(keys).copied()).join(", ");
        let partition = if keys.is_empty() { keys } else { format!("PARTITION BY {keys}") };
        format!(
            "(SELECT *, ROW_NUMBER() OVER ({partition} ORDER BY {order}) AS place FROM {groups})"
        )
    };
    let (whole, parted) = (numbered(&[]), numbered(&["g"]));
    let shapes = [
        format!("SELECT k, n, v FROM {groups} ORDER BY {order} LIMIT 3"),
        format!("SELECT k, n, v FROM {groups} ORDER BY {order} LIMIT 20"),
        format!("SELECT k, n, v FROM {groups} ORDER BY {order}"),
        format!("SELECT k, n, place FROM {whole} WHERE place <= 5"),
        format!("SELECT k, n, v FROM {whole} WHERE place = 2"),
        format!("SELECT k, v, place FROM {parted} WHERE place <= 2"),
        format!("SELECT k, v, place FROM {parted} WHERE place = 3"),
        format!("SELECT k, place FROM {parted}"),
        format!("SELECT k, place FROM {} WHERE place <= 3", numbered(&["k % 2"])),
        format!("SELECT k, place FROM {} WHERE place <= 2", numbered(&["n"])),
        format!("SELECT k, n, NOW() AS seen FROM {parted} WHERE place <= 2"),
        format!("SELECT k, n FROM {parted} WHERE place <= 2 ORDER BY k DESC LIMIT 4"),
        format!(
            "SELECT g, SUM(k) AS ks, SUM(place) AS places FROM {whole} WHERE place <= 6 GROUP BY g"
        ),
    ];
    let shape = random.usize(..shapes.len());
    let mut spec = json!({
        "sql": shapes[shape],
        "time": {"field": "ts", "format": "epoch_ms"},
        "watermark": {"delay": "1s"},
        "output": "update",
    });
    match random.u8(..4) {
        0 => spec["output"] = json!("complete"),
        _ if is_running || shape + 1 == shapes.len() => {}
        1 => spec["allowed_lateness"] = json!("3s"),
        2 => (spec["output"], spec["allowed_lateness"]) = (json!("append"), json!("3s")),
        _ => {}
    }
    spec
}

/// Times are whole seconds, so that many keys have the same session.
fn random_log(random: &mut Rng) -> Log {
    let (mut log, keys) = (Log::default(), [40, 200][random.usize(..2)]);
    let [numbers, markers] = [[90, 0], [90, 3], [1, 10], [0, 10]][random.usize(..4)];
    for request in 0..36 {
        let count = [1, 1, 3, keys][random.usize(..4)];
        let second = (request / 6 - [0, 0, 0, 1, 3][random.usize(..5)]).max(0);
        let events = (0..count).map(|_| {
            let value = match random.u32(..100) {
                it if it < numbers => json!(random.i32(-20..20)),
                it if it < numbers + markers => json!(["NA", "-", "null"][random.usize(..3)]),
                _ => json!([json!("a"), json!("z"), Value::Null][random.usize(..3)]),
            };
            // The low keys win ties, and so are the leaders that must fall.
            let among = if count < keys && random.bool() { 8 } else { keys };
            ("p", json!({"k": random.u32(..among), "v": value, "ts": second * 1000}).to_string())
        });
        log.append("s", 10_000 + request, Vec::from_iter(events));
    }
    log.command(11_000, CommandKind::Drain);
    log
}

fn all_pages(run: &mut Run, limit: usize) -> Vec<TableRow> {
    let (mut rows, mut next) = (Vec::new(), Some(TableCursor::default()));
    while let Some(from) = next {
        let page = run.engine.table(from, limit);
        assert_eq!(run.engine.table(from, limit), page, "a page that is read again");
        rows.extend(page.0);
        next = page.1;
    }
    rows
}

#[test]
fn an_index_gives_what_ranking_all_rows_gives() {
    for_each_seed(5, |random| {
        let (spec, log) = (random_spec(random).to_string(), random_log(random));
        let [mut indexed, mut plain] = ["n > 0", NO_INDEX].map(|only| {
            Run::new(&plan_of(&serde_json::from_str(&spec.replace("{only}", only)).unwrap()))
        });
        for stamp in log.stamps() {
            indexed.catch_up_with_crashes(&log, *stamp, random);
            plain.catch_up(&log, *stamp).unwrap();
            if random.u8(..12) == 0 {
                assert_eq!(
                    all_pages(&mut indexed, 40),
                    all_pages(&mut plain, usize::MAX),
                    "{spec}"
                );
            }
        }
        assert!(plain.feed().rows().next().is_some(), "{spec}");
        assert_same_lines(&indexed.feed().lines(), &plain.feed().lines(), &spec);
    });
}

/// More than the engine goes through in one step, or for a small table.
const MANY_KEYS: i64 = 40_000;

fn event(key: i64, ts: i64) -> (&'static str, String) {
    ("p", format!(r#"{{"k":{key},"ts":{ts}}}"#))
}

/// A run that has had an event for each key at time 0.
fn loaded(changes: Value) -> (Run, Log) {
    let mut spec =
        json!({"time": {"field": "ts", "format": "epoch_ms"}, "watermark": {"delay": "1s"}});
    if changes.get("sql").is_none() {
        (spec["from"], spec["group_by"]) = (json!("s"), json!(["k"]));
        (spec["select"], spec["order_by"]) = (json!({"n": "count(*)"}), json!(["n desc"]));
    }
    spec.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let (mut run, mut log) = (Run::new(&plan_of(&spec)), Log::default());
    log.append("s", 10_000, (0..MANY_KEYS).map(|key| event(key, 0)));
    run.catch_up(&log, log.horizon(10_000)).unwrap();
    (run, log)
}

/// Gives the steps that it took.
fn send(run: &mut Run, log: &mut Log, key: i64, ts: i64) -> u64 {
    let before = run.steps;
    log.append("s", 10_000, [event(key, ts)]);
    run.catch_up(log, log.horizon(10_000)).unwrap();
    run.steps - before
}

#[test]
fn an_event_costs_no_more_steps_with_many_keys() {
    let top = |window: Value| json!({"window": window, "limit": 10, "output": "update"});
    let parted = "SELECT k, place FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY k % 9000 ORDER BY n DESC) \
                  AS place FROM (SELECT k, COUNT(*) AS n FROM s GROUP BY k)) WHERE place <= 2";
    let tumbling = json!({"type": "tumbling", "size": "1s"});
    let (mut small, mut log) = (Run::new(&plan_of(&json!({"from": "s"}))), Log::default());
    let least = [0, 1].map(|key| send(&mut small, &mut log, key, 0))[1];
    for changes in [
        top(Value::Null),
        top(json!({"type": "sliding", "size": "1m", "slide": "30s"})),
        top(json!({"type": "session", "gap": "1m"})),
        json!({"output": "update"}),
        json!({"output": "complete", "limit": 10}),
        json!({"output": "update", "sql": parted}),
        json!({"window": tumbling, "limit": 10, "allowed_lateness": "1h"}),
    ] {
        let (mut run, mut log) = loaded(changes.clone());
        // The second closes a window, and the third is late for it.
        [0, 5000, 0].iter().for_each(|ts| _ = send(&mut run, &mut log, -1, *ts));
        run.restore();
        // It may now have less memory, and the first event would take the steps of paging out.
        run.engine.page_out();
        for key in (0..20).flat_map(|key| [key, MANY_KEYS - 1 - key]) {
            assert_eq!(send(&mut run, &mut log, key, key % 2), least, "key {key} of {changes}");
        }
    }
}

#[test]
fn leaders_that_keep_falling_have_all_keys_gone_through_only_a_few_times() {
    let (mut run, mut log) = loaded(json!({"order_by": ["n"], "limit": 3, "output": "update"}));
    let steps = Vec::from_iter((0..2500).map(|key| send(&mut run, &mut log, key, 0)));
    let least = steps.iter().min().unwrap();
    assert!((2..=4).contains(&steps.iter().filter(|steps| *steps > least).count()));
    let mut held = BTreeMap::new();
    for row in run.feed().rows() {
        held.insert(row.key["k"].as_i64().unwrap(), row.kind);
    }
    held.retain(|_, kind| *kind != Kind::Retract);
    assert_eq!(Vec::from_iter(held.into_keys()), [2500, 2501, 2502]);
}

#[test]
fn a_large_window_is_not_ranked_for_a_quick_page_but_gets_an_index_while_that_is_read() {
    let (mut run, mut log) =
        loaded(json!({"window": {"type": "tumbling", "size": "1m"}, "limit": 2}));
    let top = |run: &mut Run| {
        let text = |row: TableRow| String::from_utf8(row.row).unwrap();
        Some(Vec::from_iter(run.engine.quick_page(10)?.0.into_iter().map(text)).concat())
    };
    assert_eq!(top(&mut run), None);
    send(&mut run, &mut log, 77, 0);
    assert_eq!(top(&mut run).unwrap(), r#"{"k":77,"n":2}{"k":0,"n":1}"#);
    let snapshot = run.engine.snapshot();
    run.restore_in(&snapshot, u64::MAX);
    send(&mut run, &mut log, 9000, 0);
    assert_eq!(top(&mut run).unwrap(), r#"{"k":77,"n":2}{"k":9000,"n":2}"#);

    for _ in 0..5 {
        log.append("s", 10_000, (0..MANY_KEYS).map(|key| event(key, 0)));
    }
    send(&mut run, &mut log, 9000, 0);
    assert_eq!(top(&mut run), None, "the index is dropped once nobody reads");
    assert_eq!(all_pages(&mut run, 1)[0].row, br#"{"k":9000,"n":8}"#);
    assert!(run.sink.batches.is_empty());
}

#[test]
fn a_large_sort_gives_way_and_comes_out_a_piece_at_a_time() {
    let raw = json!({"group_by": null, "select": {"k": "k"}, "order_by": ["k desc"]});
    for mut changes in [json!({"order_by": ["k desc"]}), raw] {
        changes["window"] = json!({"type": "tumbling", "size": "1s"});
        let (mut run, mut log) = loaded(changes);
        assert_eq!(run.engine.quick_page(10), None);
        let pages = all_pages(&mut run, 15_000);
        assert!(send(&mut run, &mut log, 0, 5000) >= 2 * MANY_KEYS as u64 / 16_384);
        let feed = run.feed();
        assert!(feed.rows().map(|row| row.row["k"].as_i64().unwrap()).eq((0..MANY_KEYS).rev()));
        let shown = pages.iter().map(|row| serde_json::from_slice::<Value>(&row.row).unwrap());
        assert!(shown.eq(feed.rows().map(|row| row.row.clone())));
    }
}

#[test]
fn a_first_page_needs_no_paging_out_and_a_copy_goes_on_from_it() {
    let (mut run, _) = loaded(json!({"output": "update", "order_by": null}));
    let (first, next) = run.engine.quick_page(10).unwrap();
    run.engine.page_out();
    run.restore();
    let (second, _) = run.engine.table(next.unwrap(), 10);
    assert_eq!([first, second].concat(), all_pages(&mut run, 100_000)[..20]);
}

#[test]
fn large_rows_shorten_a_page() {
    let (mut run, _) =
        loaded(json!({"select": {"n": "count(*)", "pad": "repeat('x', 500)"}, "output": "update"}));
    let (first, next) = run.engine.table(TableCursor::default(), 100_000);
    assert!(first.len() < 20_000 && next.is_some());
    assert_eq!(all_pages(&mut run, 100_000).len() as i64, MANY_KEYS);
}

#[test]
fn a_row_is_not_dropped_before_it_is_known_what_a_marker_means() {
    let spec = json!({
        "from": "s", "time": {"field": "ts", "format": "epoch_ms"}, "watermark": {"delay": "1s"},
        "window": {"type": "tumbling", "size": "1s"}, "select": {"v": "v"}, "order_by": ["v desc"], "limit": 1,
    });
    // Once a number has come, `null` is no text. It makes no difference that the number has lost.
    for (first, last) in [(r#""null""#, "1"), ("1", r#""null""#)] {
        let values = [first].into_iter().chain([r#""abc""#; 200]).chain([last]);
        let mut log = Log::default();
        log.append("s", 10_000, values.map(|value| ("p", format!(r#"{{"v":{value},"ts":0}}"#))));
        let mut run = Run::replay(&plan_of(&spec), &log, 10_000);
        assert_eq!(run.engine.state_size().rows, 2);
        send(&mut run, &mut log, 0, 5000);
        assert_eq!(Vec::from_iter(run.feed().rows().map(|row| row.row["v"].clone())), ["abc"]);
    }
}

#[test]
fn a_ranking_by_partitions_indexes_only_the_first_few_keys_of_each() {
    let sql = "SELECT k, place FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY k % 10 ORDER BY n DESC) \
               AS place FROM (SELECT k, COUNT(*) AS n FROM s GROUP BY k)) WHERE place <= 2";
    let plan = plan_of(&json!({"sql": sql, "output": "update"}));
    let (mut run, mut log): (Run, _) = (Run::new(&plan), Log::default());
    for first in (0..4000).step_by(200) {
        log.append("s", 10_000, (first..first + 200).map(|key| event(key, 0)));
        run.catch_up(&log, log.horizon(10_000)).unwrap();
    }
    // A group takes about 10 bytes, and its entries in an index 100.
    let bytes = run.engine.snapshot().store().unwrap().bytes();
    assert!(bytes < 4000 * 20, "{bytes}");
}
