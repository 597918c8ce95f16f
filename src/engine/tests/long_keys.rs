//! One key with very many panes or sessions, and windows of very many slides.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use serde_json::{Value, json};

use super::harness::{Log, Run, assert_same_lines, plan_of};
use super::random::{START, for_each_seed, pick};
use crate::engine::CommandKind;
use crate::engine::aggregate::merges_so_far;

fn timed(mut spec: Value, delay: &str) -> Value {
    spec["time"] = json!({"field": "ts", "format": "epoch_ms"});
    spec["watermark"] = json!({"delay": delay});
    spec
}

fn append(log: &mut Log, events: impl IntoIterator<Item = (i64, i64)>) {
    let line = |(time, value)| ("p", format!(r#"{{"ts":{},"v":{value}}}"#, START + time));
    log.append("s", START + 1_000_000, events.into_iter().map(line));
}

fn send(run: &mut Run, log: &mut Log, events: impl IntoIterator<Item = (i64, i64)>) {
    append(log, events);
    run.catch_up(log, log.horizon(START + 1_000_000)).unwrap();
}

/// The parts of a snapshot have the resident entries, and its views the rest.
fn resident_bytes(run: &mut Run) -> usize {
    run.engine.snapshot().parts.iter().map(Vec::len).sum()
}

/// Windows of so many milliseconds, one apart. If their rows `change`, each is the sum of a millisecond.
fn over_windows(kind: &str, size: i64, select: &str, changes: bool) -> Value {
    let millis = |count: i64| format!("INTERVAL '{}.{:03}' SECOND", count / 1000, count % 1000);
    let (one, size) = (millis(1), millis(size));
    let sums = format!(
        "WITH w AS (SELECT window_time AS ts, sum(v) AS v FROM TUMBLE(TABLE s, DESCRIPTOR(ts), {one}) \
         GROUP BY window_start, window_end, window_time)"
    );
    let (with, table) = if changes { (sums.as_str(), "w") } else { ("", "s") };
    json!({"sql": format!(
        "{with} SELECT {select} FROM {kind}(TABLE {table}, DESCRIPTOR(ts), {one}, {size}) \
         GROUP BY window_start, window_end"
    )})
}

#[test]
fn long_windows_give_what_their_events_give_with_any_memory() {
    for_each_seed(5, |random| {
        let (changes, has_sets) = (random.bool(), random.bool());
        let sets = match (has_sets, changes) {
            (true, true) => ", count(DISTINCT v) AS n, approx_percentile(v, 0.5) AS median",
            (true, false) => ", count(DISTINCT v) AS n",
            (false, _) => ", sum(v * 1e-1) AS rounded",
        };
        let select = format!("sum(v) AS total, max(v) AS most, array_agg(v, 2) AS two{sets}");
        let spec =
            over_windows(pick(random, &["HOP", "CUMULATE"]), random.i64(13..40), &select, changes);
        let mut spec = timed(spec, pick(random, &["1ms", "25ms"]));
        (spec["allowed_lateness"], spec["output"]) =
            (json!("30ms"), json!(pick(random, &["append", "update"])));
        let (mut log, mut events) = (Log::default(), Vec::new());
        for now in (0..80).step_by(8) {
            let request =
                Vec::from_iter((0..9).map(|_| (now - random.i64(0..25), random.i64(0..6))));
            events.extend_from_slice(&request);
            append(&mut log, request);
        }
        log.command(START + 1_000_000, CommandKind::Drain);
        if changes {
            let mut sums = BTreeMap::new();
            events.iter().for_each(|(time, value)| *sums.entry(*time).or_default() += value);
            events = Vec::from_iter(sums);
        }
        events.sort_by_key(|(time, _)| *time);
        let plan = plan_of(&spec);
        let (mut resident, mut paging): (Run, Run) = (Run::new(&plan), Run::new(&plan));
        for stamp in log.stamps() {
            resident.catch_up(&log, *stamp).unwrap();
            paging.catch_up_with_crashes(&log, *stamp, random);
        }
        let feed = paging.feed();
        assert_same_lines(&feed.lines(), &resident.feed().lines(), &spec);
        assert_eq!(paging.engine.graph.size(), Default::default(), "{spec}");
        let last = BTreeMap::from_iter(feed.rows().map(|it| (it.window.unwrap(), &it.row)));
        assert!(last.len() > 50, "{spec}");
        for ((start, end), row) in last {
            let own = events.iter().filter(|(time, _)| (start..end).contains(&(START + time)));
            let mut values = Vec::from_iter(own.map(|(_, value)| *value));
            assert_eq!(row["two"], json!(values[..values.len().min(2)]), "{spec}");
            values.sort_unstable();
            let expected = json!({
                "total": values.iter().sum::<i64>(), "most": values.last(),
                "n": BTreeSet::from_iter(&values).len(), "median": values[(values.len() - 1) / 2],
            });
            for (name, value) in expected.as_object().unwrap() {
                assert!(
                    row.get(name).is_none_or(|it| it == value),
                    "{row}, not {expected}: {spec}"
                );
            }
        }
    });
}

#[test]
fn a_straggler_costs_far_fewer_merges_than_its_window_has_panes() {
    const SIZE: i64 = 1600;
    for (select, changes) in [
        ("sum(v) AS a", false),
        ("approx_count_distinct(v) AS a, array_agg(v, 2) AS b", false),
        ("min(v) AS a", true),
        ("count(DISTINCT v) AS a, approx_percentile(v, 0.9) AS b", true),
    ] {
        let mut spec = timed(over_windows("HOP", SIZE, select, changes), "0ms");
        spec["allowed_lateness"] = json!("5ms");
        let (mut run, mut log) = (Run::new(&plan_of(&spec)), Log::default());
        send(&mut run, &mut log, (0..SIZE).map(|time| (time, time % 50)));
        run.engine.page_out();
        let (merges, rows) = (merges_so_far(), run.feed().rows().count());
        for time in SIZE..SIZE + 10 {
            send(&mut run, &mut log, [(time, 1), (time - 3, 1)]);
            run.engine.page_out();
        }
        let each = (merges_so_far() - merges) / (run.feed().rows().count() - rows) as u64;
        assert!(each < SIZE as u64 / 5, "{each} merges for each row of {spec}");
    }
}

#[test]
fn an_event_brings_back_few_of_its_keys_panes_or_sessions() {
    for window in [
        json!({"type": "sliding", "size": "1s", "slide": "1ms"}),
        json!({"type": "cumulative", "size": "1m", "step": "1ms"}),
        json!({"type": "session", "gap": "1ms"}),
    ] {
        let select = json!({"sum": "sum(v)", "values": "count(distinct v)"});
        let spec = timed(json!({"from": "s", "window": window, "select": select}), "1d");
        let (mut run, mut log) = (Run::new(&plan_of(&spec)), Log::default());
        let mut times = Vec::from_iter((0..2000).map(|nth| nth * 3));
        Rng::with_seed(1).shuffle(&mut times);
        send(&mut run, &mut log, times.iter().map(|time| (*time, time % 7)));
        assert!(resident_bytes(&mut run) > 20_000, "{spec}");
        run.engine.page_out();
        send(&mut run, &mut log, [(2999, 1), (3000, 1)]);
        assert!(resident_bytes(&mut run) < 1500, "{spec}");
        assert!(run.engine.state_size().rows >= 2000, "{spec}");
    }
}

#[test]
fn the_first_values_of_a_long_count_window_cost_no_merge_for_each_pane() {
    let (window, select) = (
        json!({"type": "count", "size": 600, "slide": 1}),
        json!({"n": "cardinality(array_agg(v, 300))"}),
    );
    let spec = timed(json!({"from": "s", "window": window, "select": select}), "1d");
    let (mut run, mut log, before) = (Run::new(&plan_of(&spec)), Log::default(), merges_so_far());
    send(&mut run, &mut log, (0..700).map(|nth| (-nth, nth)));
    assert_eq!(run.feed().rows().last().unwrap().row["n"], 300);
    assert!(merges_so_far() - before < 5 * 700);
}

#[test]
fn a_long_list_stays_on_disk_while_it_takes_values() {
    let select = json!({"all": "array_agg(v)", "first": "array_agg(v, 700)"});
    for window in
        [json!({"type": "tumbling", "size": "1d"}), json!({"type": "session", "gap": "5ms"})]
    {
        let spec = timed(json!({"from": "s", "window": window, "select": select}), "1d");
        let (mut run, mut log) = (Run::new(&plan_of(&spec)), Log::default());
        let mut times = Vec::from_iter(0..1500);
        Rng::with_seed(1).shuffle(&mut times);
        for request in times.chunks(500) {
            run.engine.page_out();
            send(&mut run, &mut log, request.iter().map(|time| (*time, *time)));
        }
        assert!(resident_bytes(&mut run) < 1500, "{spec}");
        run.restore();
        log.command(START + 1_000_000, CommandKind::Drain);
        run.catch_up(&log, log.horizon(START + 1_000_000)).unwrap();
        let row = json!({"all": Vec::from_iter(0..1500), "first": Vec::from_iter(0..700)});
        assert!(run.feed().rows().map(|it| &it.row).eq([&row]), "{spec}");
        assert_eq!(run.engine.graph.size(), Default::default(), "{spec}");
    }
}

#[test]
fn a_window_passes_by_the_keys_that_are_kept_only_for_late_events() {
    let window = json!({"type": "sliding", "size": "4ms", "slide": "2ms"});
    let spec = json!({
        "from": "s", "window": window, "group_by": ["v"], "select": {"n": "count(*)"}, "allowed_lateness": "1h",
    });
    let (mut run, mut log) = (Run::new(&plan_of(&timed(spec, "0ms"))), Log::default());
    send(&mut run, &mut log, (0..500).map(|time| (time, time)));
    run.engine.page_out();
    send(&mut run, &mut log, [(510, 7), (520, 0)]);
    assert!(resident_bytes(&mut run) < 1500);
    assert_eq!(run.feed().rows().filter(|it| it.row["v"] == 7).count(), 4);
    assert_eq!(run.engine.table(Default::default(), 10_000).0.len(), 2 * 502);
}

#[test]
fn a_session_that_keeps_growing_has_its_duplicates_remembered_at_no_cost() {
    let [short, long] = [1000, 4000].map(|count| {
        let spec = json!({
            "from": "s", "window": {"type": "session", "gap": "2ms"}, "select": {"n": "count(*)"},
            "dedupe": ["v"], "dedupe_within": "1ms",
        });
        let (mut run, mut log) = (Run::new(&plan_of(&timed(spec, "0ms"))), Log::default());
        send(&mut run, &mut log, (0..count).map(|time| (time, time)));
        run.restore();
        // The first repeats one of the session, and the last comes when that is gone.
        send(&mut run, &mut log, [(count, 0), (count + 10, -1), (count + 11, 0)]);
        let feed = run.feed();
        assert_eq!((feed.duplicates, &feed.rows().next().unwrap().row["n"]), (1, &json!(count)));
        assert!(run.engine.state_size().rows <= 3);
        run.steps
    });
    assert!(long <= 5 * short, "{short} steps, then {long}");
}
