//! Users' functions of every kind, held against built-in ones and against naive models.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{By, Input, NOW, compare_plans, spec};
use crate::engine::tests::harness::{Feed, Log, Run, assert_same_lines};
use crate::engine::{CommandKind, Failure, Reason};
use crate::expr::Script;
use crate::plan::spec::StreamSettings;
use crate::plan::sql::{Statement, parse_script};
use crate::plan::{self, Catalog, Checked, Faults, Plan, PlanLimits, StoredPlan};

const FUNCTIONS: &str = "
CREATE FUNCTION twice(x INT) RETURNS INT LANGUAGE JAVASCRIPT AS $$ return x === null ? x : 2 * x $$;
CREATE FUNCTION spin(x) LANGUAGE JAVASCRIPT AS $$ while (x) {} return x $$;
CREATE AGGREGATE FUNCTION total(x BIGINT) RETURNS BIGINT LANGUAGE JAVASCRIPT AS $$
  const init = () => 0n, merge = (a, b) => a + b;
  function add(sum, x) { if (x < 0n) throw new Error('negative'); return sum + x }
$$;
CREATE AGGREGATE FUNCTION fragile(x INT) RETURNS INT LANGUAGE JAVASCRIPT AS $$
  const init = () => 0, merge = (a, b) => a + b;
  function add(sum, x) { if (sum && x === 2) throw new Error('in add'); return sum + x }
  function result(sum) { if (sum === 4) throw new Error('in result'); return sum }
$$;
CREATE AGGREGATE FUNCTION lonely(x INT) RETURNS INT LANGUAGE JAVASCRIPT AS $$
  const init = () => 0, add = (sum, x) => sum + x;
  function merge(a, b) { if (a && b) throw new Error('in merge'); return a + b }
$$;
-- Its result shows every call that went into it.
CREATE AGGREGATE FUNCTION trail(id INT, v) RETURNS INT LANGUAGE JAVASCRIPT AS $$
  const init = () => ({ hash: 1 }), result = (it) => it.hash;
  function add(it, id, v) { it.hash = (it.hash * 31 + id + v) % 1000003 }
  const merge = (a, b) => ({ hash: (a.hash * 37 + b.hash * 41) % 1000003 });
$$;
CREATE PROCESS FUNCTION bursts(id INT, v INT) RETURNS TABLE (last_id INT, n INT, at BIGINT)
LANGUAGE JAVASCRIPT AS $$
  function onEvent(ctx, id, v) {
    ctx.state = { id, n: (ctx.state?.n ?? 0) + 1 };
    if (v === 0) ctx.clearTimers();
    ctx.setTimer(ctx.time + 3 * (v ?? 7));
  }
  function onTimer(ctx) {
    ctx.emit({ last_id: ctx.state?.id, n: ctx.state?.n, at: ctx.time });
    ctx.state = null;
  }
$$;
CREATE PROCESS FUNCTION fussy(v) RETURNS TABLE (n INT) LANGUAGE JAVASCRIPT AS $$
  function onEvent(ctx, v) {
    ctx.emit({ n: (ctx.state = (ctx.state ?? 0) + 1) });
    if (v === 3) throw new Error('three');
    if (v === 5) ctx.setTimer(ctx.time + 4);
  }
  function onTimer(ctx) { if (ctx.state % 2) null.x; ctx.setTimer(ctx.time + 9) }
$$;
CREATE WATERMARK FUNCTION third(v) LANGUAGE JAVASCRIPT AS $$
  function onEvent(ctx, v) {
    if (v < 0) throw new Error('negative');
    ctx.state = (ctx.state ?? 0) + 1;
    if (ctx.state % 3 === 0) return ctx.time - 5;
  }
$$";

struct Defined(BTreeMap<String, Script>);

impl Catalog for Defined {
    fn stream(&self, _: &str) -> Option<StreamSettings> {
        None
    }

    fn query(&self, _: &str) -> Option<Arc<Checked>> {
        None
    }

    fn function(&self, name: &str) -> Option<Script> {
        self.0.get(name).cloned()
    }
}

fn compile(spec: &Value) -> Result<Checked, Faults> {
    let scripts = parse_script(FUNCTIONS).unwrap().into_iter().map(|statement| {
        let Statement::CreateFunction(create) = statement else { panic!("{statement:?}") };
        (create.name.clone(), create.spec.script(&create.name).unwrap())
    });
    plan::compile(
        &plan::read_query_spec(spec)?,
        &Defined(scripts.collect()),
        &PlanLimits::default(),
    )
}

/// By way of its stored form.
fn plan_of(spec: &Value) -> Arc<Plan> {
    let checked = compile(spec).unwrap_or_else(|faults| panic!("{faults} in {spec}"));
    StoredPlan::of(&checked).unwrap().load().unwrap().plan
}

fn with(mut spec: Value, more: &Value) -> Value {
    spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    spec
}

fn json_form(clauses: &Value) -> Value {
    let time = json!({"field": "ts", "format": "epoch_ms"});
    with(json!({"from": "s", "time": time, "watermark": {"delay": "6ms"}}), clauses)
}

fn random_log(random: &mut Rng) -> Log {
    let mut log = Log::default();
    for request in 0..6 {
        let events = Vec::from_iter((0..random.i64(1..12)).map(|at| {
            let (ts, v) = (
                1000 + request * 8 - random.i64(0..12),
                random.choice([None, Some(3), Some(5), Some(1)]),
            );
            let event = json!({"id": request * 100 + at, "ts": ts, "k": random.u8(..3), "v": v});
            (["a", "b"][random.usize(..2)], event.to_string())
        }));
        log.append("s", NOW + request, events);
    }
    log.command(NOW + 9, CommandKind::Drain);
    log
}

/// Checks that restores and little memory change nothing.
fn run(spec: &Value, log: &Log, random: &mut Rng) -> Feed {
    let plan = plan_of(spec);
    let (straight, mut crashed) = (Run::replay(&plan, log, NOW + 9), <Run>::new(&plan));
    for at in 0..=9 {
        crashed.catch_up_with_crashes(log, log.horizon(NOW + at), random);
    }
    assert_same_lines(&crashed.feed().lines(), &straight.feed().lines(), spec);
    straight.feed()
}

#[test]
fn an_aggregate_gives_what_a_built_in_one_does_in_every_kind_of_window() {
    let select = json!({
        "own": "twice(total(v))", "sum": "2 * sum(v)", "trail": "trail(id, v)",
        "own_distinct": "total(DISTINCT v) FILTER (WHERE id > 2)",
        "sum_distinct": "sum(DISTINCT v) FILTER (WHERE id > 2)",
    });
    let windows = [
        json!({"type": "tumbling", "size": "10ms"}),
        json!({"type": "sliding", "size": "12ms", "slide": "2ms"}),
        json!({"type": "sliding", "size": "30ms", "slide": "2ms"}),
        json!({"type": "cumulative", "size": "20ms", "step": "5ms"}),
        json!({"type": "session", "gap": "3ms"}),
        json!({"type": "count", "size": 4, "slide": 2}),
    ];
    let mut specs = Vec::new();
    for window in windows {
        let plain = json!({"own": "twice(total(v))", "sum": "2 * sum(v)", "trail": "trail(id, v)"});
        for select in [&select, &plain] {
            specs.push(json_form(&json!({"window": window, "group_by": ["k"], "select": select})));
        }
    }
    specs.push(json_form(&json!({"select": select, "output": "update"})));
    let over = "OVER (PARTITION BY k ORDER BY ts ROWS BETWEEN 3 PRECEDING AND CURRENT ROW)";
    specs.push(spec(
        &format!("SELECT twice(total(v) {over}) AS own, 2 * sum(v) {over} AS `sum` FROM s"),
        6,
    ));
    let changing =
        "SELECT total(n) AS own, sum(n) AS `sum` FROM (SELECT k, count(*) AS n FROM s GROUP BY k)";
    specs.push(with(spec(changing, 6), &json!({"output": "update"})));
    let pattern = "SELECT * FROM s MATCH_RECOGNIZE (ORDER BY ts MEASURES total(A.v) AS own, \
                   sum(A.v) AS `sum` PATTERN (A+ B) DEFINE A AS twice(A.v) > 2, B AS twice(B.v) = 2)";
    specs.push(spec(pattern, 20));
    for (seed, spec) in specs.iter().enumerate() {
        let random = &mut Rng::with_seed(seed as u64);
        let feed = run(spec, &random_log(random), random);
        assert!(feed.rows().any(|it| it.row["own"].is_number()), "{spec}");
        for row in feed.rows().map(|it| &it.row) {
            assert_eq!(
                [&row["own"], &row["own_distinct"]],
                [&row["sum"], &row["sum_distinct"]],
                "{spec}"
            );
        }
    }
}

#[test]
fn a_process_function_gets_rows_and_timers_in_order() {
    let model = |Input { rows, watermark }: Input| {
        let (mut states, mut timers, mut given) = (BTreeMap::new(), BTreeSet::new(), Vec::new());
        let ends = rows.iter().map(|row| (row.time, Some(row)));
        for (time, row) in ends.chain([(watermark.unwrap_or(i64::MAX), None)]) {
            for (at, key) in timers.extract_if(.., |(at, _): &(i64, u32)| *at <= time) {
                let (id, n): (Option<i64>, Option<i64>) = states.remove(&key).unzip();
                given.push(json!({"k": key, "last_id": id, "n": n, "at": at}));
            }
            let Some(row) = row else { break };
            let count = states.get(&row.key).map_or(0, |(_, count)| *count);
            states.insert(row.key, (row.id, count + 1));
            timers.retain(|(_, key)| row.value != Some(0) || *key != row.key);
            timers.insert((time + (3 * row.value.unwrap_or(7)).max(1), row.key));
        }
        given
    };
    let sql =
        "SELECT CAST(k AS INT) AS k, last_id, n, `at` FROM TABLE(bursts(TABLE s PARTITION BY k))";
    for seed in 0..12 {
        let run =
            compare_plans(&mut Rng::with_seed(seed), (sql, By::Time), (false, plan_of), model);
        assert_eq!(run.engine.state_size().rows, 0);
    }
}

#[test]
fn a_process_function_that_throws_rejects_its_event_and_changes_nothing() {
    let process = json!({"function": "fussy", "partition_by": ["k"]});
    let spec = json_form(&json!({"process": process, "watermark": {"delay": "20ms"}}));
    for seed in 0..6 {
        let random = &mut Rng::with_seed(seed);
        let feed = run(&spec, &random_log(random), random);
        assert!(feed.rejects.iter().any(|it| it.reason == Reason::BadValue));
        let mut counts = BTreeMap::new();
        for row in feed.rows().map(|it| &it.row) {
            let count = counts.entry(row["k"].to_string()).or_insert(0);
            *count += 1;
            assert_eq!(row["n"], *count);
        }
    }
}

#[test]
fn a_call_that_throws_after_its_event_was_counted_is_a_reject() {
    let mut log = Log::default();
    let events = [(1, 1), (1, 2), (2, 1), (2, 3), (3, 1), (3, 5)].into_iter().zip(NOW..);
    let events = events.map(|((k, v), ts)| json!({"k": k, "v": v, "ts": ts}).to_string());
    log.append("s", NOW, events.map(|event| ("default", event)));
    log.command(NOW + 9, CommandKind::Drain);
    let window = json!({"type": "tumbling", "size": "1h"});
    let grouped = |x| json!({"window": window, "group_by": ["k"], "select": {"x": x}});
    let mut by_key = grouped("fragile(v)");
    by_key["watermark"] = json!({"scope": "key"});
    let over = "SELECT fragile(v) OVER (PARTITION BY k ORDER BY ts) AS x FROM s";
    let cases = [
        (grouped("fragile(v)"), &["in add", "in result"][..], 3),
        (by_key, &["in add", "in result"], 3),
        (grouped("spin(sum(v) = 4)"), &["function `spin`"], 3),
        (json!({"from": null, "sql": over}), &["in add", "in result"], 4),
    ];
    for (clauses, causes, rows) in cases {
        let run = Run::replay(&plan_of(&json_form(&clauses)), &log, NOW + 9);
        let details = Vec::from_iter(run.sink.rejected_rows.iter().map(|(_, detail)| detail));
        assert_eq!((details.len(), run.feed().rows().count()), (causes.len(), rows), "{clauses}");
        assert!(
            causes.iter().all(|cause| details.iter().any(|it| it.contains(cause))),
            "{details:?}"
        );
    }
}

#[test]
fn windows_read_the_rows_of_a_process_function() {
    let process = json!({"function": "bursts", "partition_by": ["k"], "arguments": {"v": "1"}});
    let window = json!({"type": "tumbling", "size": "10ms"});
    let random = &mut Rng::with_seed(1);
    let log = random_log(random);
    let rows = json_form(&json!({"process": process, "where": "k > 0", "dedupe": ["id"]}));
    let counts = with(rows.clone(), &json!({"window": window, "select": {"rows": "count(*)"}}));
    let total: u64 =
        run(&counts, &log, random).rows().filter_map(|it| it.row["rows"].as_u64()).sum();
    assert_eq!(total, run(&rows, &log, random).rows().count() as u64);
    assert!(total > 0);
}

#[test]
fn a_generator_has_a_state_for_each_partition() {
    let window = json!({"type": "tumbling", "size": "10ms"});
    let clauses = json!({"watermark": {"generator": "third(v)"}, "window": window, "select": {"n": "count(*)"}});
    let (spec, mut log) = (json_form(&clauses), Log::default());
    let mut stepped = <Run>::new(&plan_of(&spec));
    let events = [
        ("a", 100, 0),
        ("b", 200, 0),
        ("a", 110, 0),
        ("a", 900, -1),
        ("a", 120, 0),
        ("b", 210, 0),
        ("b", 220, 0),
    ];
    let mut watermarks = Vec::new();
    for (at, (partition, ts, v)) in (NOW..).zip(events) {
        log.append("s", at, [(partition, json!({"ts": ts, "v": v}).to_string())]);
        stepped.catch_up(&log, log.horizon(at)).unwrap();
        stepped.restore();
        watermarks.push(stepped.feed().watermark);
    }
    assert_eq!(watermarks, [None, None, None, None, None, None, Some(115)]);
    assert_eq!(Vec::from_iter(stepped.feed().rejects.iter().map(|it| it.offset)), [3]);
    let random = &mut Rng::with_seed(2);
    assert!(run(&spec, &random_log(random), random).rows().count() > 1);
}

#[test]
fn a_bad_call_rejects_its_event_and_many_runaways_fail_the_query() {
    let plan = plan_of(&spec(
        "SELECT total(v) AS n, count(*) AS c FROM s WHERE spin(x) = 0 GROUP BY TUMBLE(ts, INTERVAL '1' DAY)",
        0,
    ));
    let event = |(x, v)| ("p", json!({"ts": 1, "x": x, "v": v}).to_string());
    let mut log = Log::default();
    log.append("s", NOW, [(0, 1), (1, 2), (0, -4), (0, 8)].map(event));
    log.command(NOW, CommandKind::Drain);
    let feed = Run::replay(&plan, &log, NOW).feed();
    assert_eq!(Vec::from_iter(feed.rejects.iter().map(|it| it.offset)), [1, 2]);
    assert_eq!(Vec::from_iter(feed.rows().map(|it| &it.row)), [&json!({"n": 9, "c": 2})]);

    let (mut log, mut run) = (Log::default(), <Run>::new(&plan));
    log.append("s", NOW, [(1, 1); 5000].map(event));
    let failure = run.catch_up(&log, log.horizon(NOW));
    assert!(
        matches!(&failure, Err(Failure::TooLarge(why)) if why.contains("`spin`")),
        "{failure:?}"
    );
    assert!(run.sink.batches.is_empty());
}

#[test]
fn a_function_is_refused_where_its_kind_does_not_fit() {
    let cases = [
        ("SELECT twice(1, 2) FROM s", "twice takes 1 argument, not 2"),
        ("SELECT * FROM s WHERE total(v) > 1", "the aggregate total cannot be used here"),
        ("SELECT total(v, v) FROM s", "call total as total(x)"),
        ("SELECT bursts(id, v) FROM s", "can be called only in FROM"),
        ("SELECT third(v) FROM s", "can be called only in WATERMARK FOR"),
        ("SELECT * FROM TABLE(twice(TABLE s))", "of the kind scalar, not process"),
        ("SELECT * FROM bursts(TABLE s, 1)", "parameter => value"),
        ("SELECT * FROM bursts(TABLE s PARTITION BY k, idd => 1)", "did you mean `id`?"),
    ];
    for (sql, expected) in cases {
        let faults = compile(&spec(sql, 0)).unwrap_err().to_string();
        assert!(faults.contains(expected) && faults.contains("line 1"), "{sql}: {faults}");
    }
}

#[test]
fn a_merge_that_throws_gives_null_and_a_reject_and_harms_no_other_window() {
    let mut log = Log::default();
    let events = [(1, 1000), (1, 1005), (2, 1000)];
    log.append(
        "s",
        NOW,
        events.map(|(k, ts)| ("a", json!({"k": k, "v": 1, "ts": ts}).to_string())),
    );
    log.command(NOW + 9, CommandKind::Drain);
    for scope in ["query", "key"] {
        let spec = json_form(&json!({
            "window": {"type": "sliding", "size": "10ms", "slide": "5ms"}, "group_by": ["k"],
            "watermark": {"delay": "6ms", "scope": scope}, "select": {"x": "lonely(v)"},
        }));
        let feed = run(&spec, &log, &mut Rng::with_seed(1));
        let values = |k: i64| {
            Value::from_iter(
                feed.rows().filter(|it| it.row["k"] == k).map(|it| it.row["x"].clone()),
            )
        };
        assert_eq!((values(1), values(2)), (json!([1, null, 1]), json!([1, 1])), "{scope}");
        let rejects = Run::replay(&plan_of(&spec), &log, NOW + 9).sink.rejected_rows;
        assert!(
            matches!(&rejects[..], [(_, detail)] if detail.contains("in merge")),
            "{rejects:?}"
        );
    }
}
