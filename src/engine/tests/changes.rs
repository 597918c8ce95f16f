//! A query that reads changing rows ends with the table that it would compute from their last values.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};

use super::chains::Relay;
use super::harness::{Feed, Log, Names, Run, assert_same_lines, plan_of};
use super::invariant;
use super::joins::interval;
use super::random::{START, for_each_seed};
use crate::engine::{CommandKind, Kind};
use crate::plan::Plan;

const END: i64 = START + 200;

/// Events that are up to 30 ms out of order, and then a drain.
fn events(random: &mut Rng) -> Log {
    let mut log = Log::default();
    for at in (START..END).step_by(5) {
        let events = (0..random.u8(1..4)).map(|_| {
            let (t, k, v) = (at - random.i64(0..30), random.u8(..4), random.i64(-3..6));
            ("p", json!({"t": t, "k": k, "v": v}).to_string())
        });
        log.append("s", at, Vec::from_iter(events));
    }
    log.command(END, CommandKind::Drain);
    log
}

fn over_stream(mut spec: Value, delay: &str) -> Value {
    spec["time"] = json!({"field": "t", "format": "epoch_ms"});
    spec["watermark"] = json!({"delay": delay});
    spec
}

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

/// Windows over `@`, with sessions if there are four kinds.
fn windows(random: &mut Rng, kinds: u8) -> String {
    let step = random.i64(3..15);
    let (size, step) = (interval(step * random.i64(1..4)), interval(step));
    match random.u8(..kinds) {
        0 => format!("TUMBLE(TABLE @, DESCRIPTOR(t), {size})"),
        1 => format!("HOP(TABLE @, DESCRIPTOR(t), {step}, {size})"),
        2 => format!("CUMULATE(TABLE @, DESCRIPTOR(t), {step}, {size})"),
        _ => format!("SESSION(TABLE @ PARTITION BY k, DESCRIPTOR(t), {step})"),
    }
}

/// What follows the GROUP BY of a query that gives `k` and `v`.
fn ending(random: &mut Rng) -> &'static str {
    pick(random, &["", "", "HAVING v > 2", "ORDER BY v DESC, k LIMIT 2"])
}

fn aggregate(random: &mut Rng) -> &'static str {
    pick(random, &["sum(v)", "count(*)", "min(v)", "max(v)", "count(DISTINCT v)"])
}

/// Groups by window and key, and gives `t`, `k` and `v`.
fn windowed(random: &mut Rng, kinds: u8, key: &str) -> String {
    format!(
        "SELECT window_time AS t, {key} AS k, {} AS v FROM {} \
         GROUP BY window_start, window_end, window_time, {key} {}",
        aggregate(random),
        windows(random, kinds),
        ending(random)
    )
}

fn running(random: &mut Rng, key: &str) -> String {
    format!(
        "SELECT {key} AS k, {} AS v FROM @ GROUP BY {key} {}",
        aggregate(random),
        ending(random)
    )
}

/// A query whose rows change, and whether they have windows.
fn first(random: &mut Rng) -> (Value, bool) {
    if random.u8(..4) == 0 {
        return (json!({"sql": running(random, "k"), "output": "update"}), false);
    }
    let (output, lateness) = [("append", 20), ("update", 20), ("update", 0)][random.usize(..3)];
    let lateness = format!("{lateness}ms");
    (json!({"sql": windowed(random, 4, "k"), "output": output, "allowed_lateness": lateness}), true)
}

/// A query over `@`, and whether its rows have windows.
fn reader(random: &mut Rng, has_windows: bool) -> (Value, bool) {
    // A key of the value moves a row to another group when it changes.
    let key = pick(random, &["k % 2", "v % 3"]);
    let output = if has_windows { pick(random, &["append", "update"]) } else { "update" };
    let (sql, output, has_windows) = match random.u8(..if has_windows { 7 } else { 4 }) {
        0 => {
            let time = if has_windows { "t, " } else { "" };
            (format!("SELECT {time}k, v + 1 AS v FROM @ WHERE v <> 3"), output, has_windows)
        }
        1 => (running(random, key), "update", false),
        2 => {
            let both = "(SELECT k, v FROM @ UNION ALL SELECT k, -v FROM @ WHERE v > 1)";
            (running(random, key).replace('@', both), "update", false)
        }
        3 => {
            let twice = "(SELECT k, x AS v FROM @, UNNEST(JSON_ARRAY(v, k)) AS e (x))";
            (running(random, key).replace('@', twice), "update", false)
        }
        4 => {
            let (inner, outer) = (windowed(random, 3, key), windowed(random, 3, "k % 2"));
            (format!("WITH w AS ({inner}) {}", outer.replace('@', "w")), output, true)
        }
        _ => (windowed(random, 3, key), output, true),
    };
    (json!({"sql": sql, "output": output}), has_windows)
}

fn reading(spec: &Value, table: &str) -> Value {
    serde_json::from_str(&spec.to_string().replace('@', table)).unwrap()
}

/// The rows that a consumer ends with, in order of their text.
fn table(feed: &Feed) -> Vec<String> {
    let (mut keyed, mut rows) = (BTreeMap::new(), Vec::new());
    for result in feed.rows() {
        let key = (result.window, result.key.to_string());
        match result.kind {
            Kind::Retract => assert!(keyed.remove(&key).is_some(), "{result:?} was never given"),
            _ if result.key.is_null() => rows.push(result.row.to_string()),
            _ => {
                let old = keyed.insert(key, (result.row.to_string(), result.is_final));
                assert!(old.is_none_or(|(_, is_final)| !is_final), "{result:?} was final");
            }
        }
    }
    rows.extend(keyed.into_values().map(|(row, _)| row));
    rows.sort();
    rows
}

/// The table of a query over a stream that has these rows once, none of them late.
fn from_scratch(reader: &Value, rows: &[String]) -> Vec<String> {
    let mut log = Log::default();
    let timed = |row: &String| match row.contains("\"t\"") {
        true => row.clone(),
        false => row.replacen('{', r#"{"t":"1970-01-01T00:00:00Z","#, 1),
    };
    log.append("s", END, rows.iter().map(|row| ("p", timed(row))));
    log.command(END, CommandKind::Drain);
    let mut spec = reading(reader, "s");
    if !spec["sql"].as_str().unwrap().contains("GROUP BY") {
        spec["output"] = json!("append");
    }
    spec["time"] = json!({"field": "t"});
    spec["watermark"] = json!({"strategy": "none"});
    table(&Run::replay(&plan_of(&spec), &log, END).feed())
}

/// The results as the log of a reader, from an engine that is restored now and then.
fn relayed(plan: &Arc<Plan>, log: &Log, horizons: &Log, random: &mut Rng) -> Log {
    let mut run: Run<Relay> = Run::new(plan);
    for horizon in horizons.some_horizons(END, random) {
        run.catch_up_with_crashes(log, horizon, random);
    }
    run.sink.log
}

#[test]
fn each_query_of_a_chain_ends_with_the_table_that_is_computed_from_scratch() {
    for_each_seed(60, |random| {
        let events = events(random);
        let (spec, mut has_windows) = first(random);
        let mut case = spec.to_string();
        let mut upstream = Names::default().compile(&over_stream(reading(&spec, "s"), "3ms"));
        let mut rows = table(&Run::replay(&upstream.plan, &events, END).feed());
        let mut log = relayed(&upstream.plan, &events, &events, random);
        while !upstream.plan.has_final_rows() && case.lines().count() < 3 {
            let spec;
            (spec, has_windows) = reader(random, has_windows);
            case += &format!("\n{spec}");
            let names = Names { upstream: Some(Arc::new(upstream)), ..Names::default() };
            upstream = names.compile(&reading(&spec, "queries.upstream"));
            let mut live: Run = Run::new(&upstream.plan);
            for horizon in events.some_horizons(END, random) {
                live.catch_up_with_crashes(&log, horizon, random);
            }
            let (feed, expected) = (live.feed(), from_scratch(&spec, &rows));
            assert_eq!(feed.rejects, [], "{case}");
            assert_same_lines(&table(&feed), &expected, &case);
            (rows, log) = (expected, relayed(&upstream.plan, &log, &events, random));
        }
    });
}

#[test]
fn a_running_aggregate_of_a_subquery_ends_with_the_table_that_is_computed_from_scratch() {
    for_each_seed(25, |random| {
        let (events, inner) = (events(random), running(random, "k").replace('@', "s"));
        let outer = json!({"sql": running(random, "v % 3"), "output": "update"});
        let spec = over_stream(reading(&outer, &format!("({inner})")), "3ms");
        let alone = plan_of(&over_stream(json!({"sql": inner, "output": "update"}), "3ms"));
        let rows = table(&Run::replay(&alone, &events, END).feed());
        let feed = Run::replay(&plan_of(&spec), &events, END).feed();
        assert_same_lines(&table(&feed), &from_scratch(&outer, &rows), &spec);
        invariant::check(&plan_of(&spec), &events, END, random, &spec);
    });
}

#[test]
fn lateness_corrects_a_window_over_a_window_in_one_statement() {
    let corrections = std::cell::Cell::new(0);
    for_each_seed(40, |random| {
        let (events, inner) = (events(random), windowed(random, 4, "k").replace('@', "s"));
        let outer = json!({"sql": windowed(random, 3, "v % 3")});
        let late = |sql: &str| over_stream(json!({"sql": sql, "allowed_lateness": "20ms"}), "3ms");
        let both = outer["sql"].as_str().unwrap().replace('@', "w");
        let spec = late(&format!("WITH w AS ({inner}) {both}"));
        let alone = Run::replay(&plan_of(&late(&inner)), &events, END).feed();
        let feed = Run::replay(&plan_of(&spec), &events, END).feed();
        assert_same_lines(&table(&feed), &from_scratch(&outer, &table(&alone)), &spec);
        assert_eq!(feed.rejects, alone.rejects, "{spec}");
        corrections.update(|sum| sum + feed.rows().filter(|row| row.kind == Kind::Late).count());
        invariant::check(&plan_of(&spec), &events, END, random, &spec);
    });
    assert!(corrections.get() > 0);
}

#[test]
fn lateness_is_refused_where_an_inner_window_cannot_be_corrected() {
    let tumble = |table| format!("TUMBLE(TABLE {table}, DESCRIPTOR(t), INTERVAL '1' MINUTE)");
    let sums = |from: &str| {
        format!(
            "SELECT window_time AS t, sum(v) AS v FROM {from} \
             GROUP BY window_start, window_end, window_time"
        )
    };
    let (of_s, of_w) = (tumble("s"), tumble("w"));
    let joined = format!(
        "SELECT l.window_time AS t, r.v FROM {of_s} l JOIN {of_s} r \
         ON l.window_start = r.window_start AND l.window_end = r.window_end"
    );
    let sessions = "SESSION(TABLE w, DESCRIPTOR(t), INTERVAL '1' HOUR)";
    for (inner, outer, cause) in
        [(sums(&of_s), sessions, "session"), (joined, &of_w, "window join")]
    {
        let sql = format!("WITH w AS ({inner}) {}", sums(outer));
        let spec = over_stream(json!({"sql": sql, "allowed_lateness": "1h"}), "0s");
        let refusal = Names::default().compile(&spec).objections.to_string();
        assert!(refusal.contains("allowed_lateness") && refusal.contains(cause), "{refusal}");
    }
}
