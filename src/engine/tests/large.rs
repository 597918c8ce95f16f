//! One key, window or group that is large, with restores and paging on the way.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::{Value, json};

use super::harness::{Log, Run, plan_of};
use super::random::{START, for_each_seed, pick};
use crate::engine::{CommandKind, StateSize};

fn timed(changes: Value) -> Value {
    let time = json!({"field": "ts", "format": "epoch_ms"});
    let mut spec = json!({"from": "s", "time": time, "watermark": {"delay": "10m"}});
    spec.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    spec
}

/// So many events to a request, and then a drain.
fn log_of(events: &[Value], per_request: usize) -> Log {
    let mut log = Log::default();
    for request in events.chunks(per_request) {
        log.append("s", START + 1_000_000, request.iter().map(|it| ("p", it.to_string())));
    }
    log.command(START + 1_000_000, CommandKind::Drain);
    log
}

/// The rows of a run that is restored and paged out at random, which must be those of a plain one.
fn rows_with_crashes(spec: &Value, log: &Log, random: &mut Rng) -> (Vec<Value>, StateSize) {
    let plan = plan_of(spec);
    let mut run: Run = Run::new(&plan);
    log.stamps().iter().for_each(|stamp| run.catch_up_with_crashes(log, *stamp, random));
    let rows = |run: &Run| Vec::from_iter(run.feed().rows().map(|it| it.row.clone()));
    assert!(rows(&run) == rows(&Run::replay(&plan, log, START + 1_000_000)), "{spec}");
    (rows(&run), run.engine.state_size())
}

/// But for the watermark of its one partition.
#[track_caller]
fn assert_holds_nothing(size: StateSize) {
    assert!(size.rows == 0 && size.bytes < 500, "{size:?}");
}

#[test]
fn long_count_windows_give_what_their_events_give() {
    for_each_seed(12, |random| {
        let slide = pick(random, &[1, 1, 2, 3]);
        let size = slide * random.usize(15..24) + random.usize(..slide);
        let select = json!({
            "sum": "sum(v)", "values": "count(distinct v)", "first": "first_value(v)", "max": "max(v)",
            "odd": "count(distinct v % 7) FILTER (WHERE v % 2 = 1)", "two": "array_agg(v, 2)",
            "spread": "var_pop(v / 7.0)",
        });
        let window = json!({"type": "count", "size": size, "slide": slide});
        let spec = timed(json!({"window": window, "group_by": ["k"], "select": select}));
        let (mut events, mut by_key, mut expected) = (Vec::new(), [vec![], vec![]], Vec::new());
        for time in START..START + 400 {
            let (key, value) = (random.usize(..2), random.u32(..40));
            events.push(json!({"ts": time, "k": key, "v": value}));
            by_key[key].push(value);
            let held = &by_key[key][by_key[key].len().saturating_sub(size)..];
            let odd = held.iter().filter(|it| *it % 2 == 1).map(|it| it % 7);
            expected.extend(by_key[key].len().is_multiple_of(slide).then(|| {
                json!({
                    "k": key, "sum": held.iter().sum::<u32>(), "values": BTreeSet::from_iter(held).len(),
                    "first": held[0], "max": held.iter().max(), "odd": BTreeSet::from_iter(odd).len(),
                    "two": held[..held.len().min(2)],
                })
            }));
        }
        let (mut rows, _) = rows_with_crashes(&spec, &log_of(&events, 9), random);
        rows.iter_mut().for_each(|row| _ = row.as_object_mut().unwrap().remove("spread"));
        assert_eq!(rows, expected, "{spec}");
    });
}

#[test]
fn a_count_window_costs_the_same_for_each_event_whatever_its_size() {
    let events = Vec::from_iter((0..20_000).map(|nth| json!({"ts": START, "v": nth})));
    let log = log_of(&events, events.len());
    let [short, long] = [50, 5000].map(|size| {
        let select = json!({"mean": "avg(v)", "values": "count(distinct v)"});
        let spec =
            timed(json!({"window": {"type": "count", "size": size, "slide": 1}, "select": select}));
        let run = Run::replay(&plan_of(&spec), &log, START + 1_000_000);
        assert_eq!(run.feed().rows().last().unwrap().row["values"], size);
        // A step ends when its budget of work is spent.
        run.steps
    });
    assert!(long <= short + 2, "{short} steps, then {long}");
}

#[test]
fn large_sets_of_values_are_counted_and_leave_nothing_behind() {
    let windows = [
        json!({"type": "tumbling", "size": "1d"}),
        json!({"type": "session", "gap": "1500ms"}),
        json!({"type": "count", "size": 6000}),
    ];
    // Two sessions of each key, and then the events that bridge them.
    let event = |nth: i64| {
        let after = [0, 2000, 1000][(nth / 5999) as usize];
        json!({"ts": START + after, "k": nth % 2, "v": nth / 2 % 3000})
    };
    let log = log_of(&Vec::from_iter((0..12_000).map(event)), 500);
    for window in windows {
        let select = json!({"n": "count(distinct v)"});
        let spec = timed(json!({"window": window, "group_by": ["k"], "select": select}));
        let (rows, size) = rows_with_crashes(&spec, &log, &mut Rng::with_seed(1));
        assert_eq!(rows, [0, 1].map(|key| json!({"k": key, "n": 3000})), "{spec}");
        assert_holds_nothing(size);
    }
}

#[test]
fn the_sets_of_a_window_that_is_paged_out_go_when_it_closes() {
    let events = Vec::from_iter((0..9000).map(|nth| json!({"ts": START, "k": nth % 3, "v": nth})));
    let (window, select) =
        (json!({"type": "tumbling", "size": "1d"}), json!({"n": "count(distinct v)"}));
    let spec = timed(json!({"window": window, "group_by": ["k"], "select": select}));
    let (log, mut run): (_, Run) = (log_of(&events, 9000), Run::new(&plan_of(&spec)));
    run.catch_up(&log, log.stamps()[0]).unwrap();
    run.engine.page_out();
    assert!(run.engine.state_size().bytes > 9000 * 20);
    run.catch_up(&log, log.stamps()[1]).unwrap();
    assert_eq!(Vec::from_iter(run.feed().rows().map(|it| &it.row["n"])), [3000; 3]);
    assert_holds_nothing(run.engine.state_size());
}

#[test]
fn a_session_gives_its_rows_in_the_order_that_they_came_however_it_was_bridged() {
    let mut random = Rng::with_seed(3);
    let mut times = Vec::from_iter((0..600).map(|nth| START + nth * 10));
    random.shuffle(&mut times);
    let events = times.iter().enumerate().map(|(id, time)| json!({"ts": time, "id": id, "k": 1}));
    let sql =
        "SELECT id FROM SESSION(TABLE s PARTITION BY k, DESCRIPTOR(ts), INTERVAL '0.015' SECOND)";
    let spec = timed(json!({"from": null, "sql": sql}));
    let (rows, size) = rows_with_crashes(&spec, &log_of(&Vec::from_iter(events), 100), &mut random);
    assert!(rows == Vec::from_iter((0..600).map(|id| json!({"id": id}))));
    assert_holds_nothing(size);
}

#[test]
fn a_hot_key_is_joined_in_order_across_pauses() {
    const ROWS: i64 = 200;
    let window = "TUMBLE(TABLE s, DESCRIPTOR(ts), INTERVAL '1' DAY)";
    let sql = format!(
        "SELECT l.id AS l, r.id AS r FROM {window} l FULL JOIN {window} r ON l.k = r.k AND l.id < r.id \
         AND l.window_start = r.window_start AND l.window_end = r.window_end"
    );
    let events = Vec::from_iter((0..ROWS).map(|id| json!({"ts": START, "id": id, "k": 1})));
    let spec = timed(json!({"from": null, "sql": sql}));
    let (rows, size) = rows_with_crashes(&spec, &log_of(&events, 50), &mut Rng::with_seed(1));
    let pairs = (0..ROWS).flat_map(|l| (l + 1..ROWS).map(move |r| json!({"l": l, "r": r})));
    let unmatched = [json!({"l": ROWS - 1, "r": null}), json!({"l": null, "r": 0})];
    assert!(rows == Vec::from_iter(pairs.chain(unmatched)));
    assert_holds_nothing(size);
}
