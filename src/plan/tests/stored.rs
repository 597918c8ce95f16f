//! The stored form of plans, held against a checked-in copy so that a change of format shows.

use std::fmt::Write;

use serde_json::{Value, json};

use super::{World, sql, with};
use crate::expr::Function;
use crate::plan::{BadPlan, StoredPlan};

const PINNED: &str = include_str!("stored_plans.txt");

/// Between them they have every step, stage, window, aggregate, strategy and kind of term.
fn specs() -> Vec<Value> {
    let counted = |more| with(json!({"from": "s", "select": {"n": "count(*)"}}), &more);
    vec![
        sql("SELECT a.b[1] + 1.50 AS x, 1e300 AS y, TRUE AS t, NULL AS n, NOW() AS now,
             TIMESTAMP '2024-05-17 12:00:00.000001' - INTERVAL '1' MONTH AS at,
             CASE k WHEN 'a' THEN TRY_CAST(v AS DECIMAL(5, 2)) ELSE COALESCE(v, 0) END AS c,
             REGEXP_EXTRACT(k, '(a+)', 1) AS r, CURRENT_WATERMARK(ts) AS w,
             _timestamp, _append_time, _partition, _key, _offset
             FROM s WHERE NOT k IS NULL AND (v BETWEEN 1 AND 2 OR k IN ('a', 'b'))"),
        json!({"from": "s", "where": "HOUR(seen) > 1 AND CAST(k AS STRING) < 'm'", "dedupe": ["id"],
               "time": {"field": "ts", "format": "%d.%m.%Y %H:%M", "timezone": "Europe/Berlin"},
               "watermark": {"strategy": "punctuated", "when": "mark", "at": "upto"},
               "start_time": "2024-01-01T00:00:00Z", "retention": {"max_age": "1d"}}),
        with(
            sql("SELECT k, COUNT(*) FILTER (WHERE v > 0) AS n, COUNT(DISTINCT v), SUM(v), AVG(v),
                 MIN(v), MAX(v), STDDEV_POP(v), STDDEV_SAMP(v), VAR_POP(v), VAR_SAMP(v),
                 FIRST_VALUE(v), LAST_VALUE(v), MIN_BY(k, v), MAX_BY(k, v), ARRAY_AGG(v, 3),
                 APPROX_COUNT_DISTINCT(v), APPROX_PERCENTILE(v, 0.9) / 2
                 FROM HOP[s] GROUP BY [window], k HAVING n > 1 ORDER BY n DESC LIMIT 3"),
            &json!({"allowed_lateness": "1m", "output": "update",
                    "trigger": {"type": "interval", "every": "1s", "max_events": 10}}),
        ),
        counted(json!({"window": {"type": "cumulative", "size": "1 month", "step": "1 day",
                                  "timezone": "Asia/Tokyo"},
                       "watermark": {"strategy": "adaptive", "max_delay": "1m", "emit": "periodic"},
                       "start": "latest"})),
        counted(json!({"window": {"type": "tumbling", "size": "1 week", "timezone": "UTC"},
                       "watermark": {"strategy": "source", "emit": "per_batch"},
                       "output": "complete", "start_offset": 3})),
        counted(json!({"window": {"type": "session", "gap_expr": "pause"},
                       "watermark": {"strategy": "processing_time"}})),
        counted(json!({"window": {"type": "count", "size": 10, "slide": 5},
                       "watermark": {"strategy": "none"}, "trigger": {"type": "available_now"}})),
        sql("SELECT id FROM SESSION(TABLE s PARTITION BY k, DESCRIPTOR(ts), INTERVAL '1' MINUTE)
             ORDER BY v LIMIT 1"),
        sql("SELECT COUNT(*) AS n FROM TUMBLE[a] x FULL JOIN TUMBLE[b] y
             ON x.k = y.k AND x.window_end = y.window_end AND x.v < y.v
             GROUP BY COALESCE(x.window_end, y.window_end)"),
        sql("SELECT a.k FROM a LEFT JOIN b ON a.k = b.k
             AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '1' MINUTE"),
        with(
            sql(
                "SELECT SUM(v) AS v FROM (SELECT v FROM a UNION ALL SELECT total FROM queries.minutes)",
            ),
            &json!({"output": "update"}),
        ),
        with(sql("SELECT r.v, r.n, m.name, COUNT(*) FROM bare LEFT JOIN UNNEST(log) WITH ORDINALITY r (at, v, tags, n) ON TRUE,
             UNNEST(CAST(r.tags AS MAP<STRING, STRING>)) m (name, tag)
             GROUP BY window(r.at, '1m'), r.v, r.n, m.name"), &json!({"watermark": {"delay": "1m"}})),
        json!({"from": "queries.totals", "select": {"most": "max(n)"}, "output": "update"}),
    ]
}

/// Each plan after its fingerprint, with a line for each of its parts. Then the functions.
fn snapshot() -> String {
    let (world, mut out) = (World::new(), String::new());
    for spec in specs() {
        let checked = world.accept(&spec);
        let mut text = serde_json::to_string(&StoredPlan::of(&checked).unwrap()).unwrap();
        for part in [r#"{"origin":"#, r#"{"id":"#, r#""output":"#, r#""trigger":"#] {
            text = text.replace(part, &format!("\n{part}"));
        }
        writeln!(out, "{:032x} {text}\n", checked.plan.fingerprint()).unwrap();
    }
    for Function { name, arity, returns, .. } in Function::all() {
        let most = if arity.1 == usize::MAX { String::new() } else { arity.1.to_string() };
        writeln!(out, "{name}({}..{most}) -> {returns:?}", arity.0).unwrap();
    }
    out
}

/// The fingerprint and the text of each checked-in plan.
fn pinned() -> impl Iterator<Item = (&'static str, &'static str)> {
    let plans = PINNED.rsplit_once("\n\n").unwrap_or_default().0;
    plans.split("\n\n").filter_map(|plan| plan.split_once(' '))
}

fn stored(text: &str) -> StoredPlan {
    serde_json::from_str(text).unwrap()
}

#[test]
fn the_stored_form_is_the_checked_in_one() {
    let snapshot = snapshot();
    if std::env::var_os("UPDATE_PLANS").is_some() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/src/plan/tests/stored_plans.txt");
        return std::fs::write(path, snapshot).unwrap();
    }
    assert!(snapshot == PINNED, "the stored form changed: run `UPDATE_PLANS=1 cargo test stored`");
}

/// This fails in the run that updates the copy too, if plans that were stored would be harmed.
#[test]
fn a_plan_that_was_stored_loads_with_the_fingerprint_that_it_had() {
    assert_ne!(pinned().count(), 0);
    for (fingerprint, text) in pinned() {
        let plan = stored(text).load().unwrap().plan;
        assert_eq!(format!("{:032x}", plan.fingerprint()), fingerprint, "{text}");
    }
}

#[test]
fn the_fingerprint_goes_by_what_is_computed() {
    let world = World::new();
    let plan = |spec: Value| world.accept(&with(json!({"from": "s"}), &spec)).plan;
    let timed = |expr: &str| plan(json!({"time": {"expr": expr}}));
    assert!(timed("ts + 1").is_same(&timed("(ts+1)")));
    assert!(!timed("ts + 1").is_same(&timed("ts + 2")));
    let selecting = |a: &str, b: &str| plan(json!({"select": {"a": a, "b": b}}));
    assert!(!selecting("x", "y").is_same(&selecting("y", "x")));
    let bounded = |bound: &str| plan(json!({"watermark": {"max_future": bound}}));
    assert!(!bounded("0s").is_same(&bounded("off")));
}

#[test]
fn the_deepest_sql_can_be_stored() {
    let world = World::new();
    for link in [" IS TRUE", " + 1", " || k", ".k"] {
        let is_accepted = |links: &usize| {
            let text = format!("k{}", link.repeat(*links));
            world.compile(&json!({"from": "s", "select": {"x": text}})).is_ok()
        };
        assert!((250..260).rev().find(is_accepted).is_some_and(|most| most < 259), "{link}");
    }
}

#[test]
fn a_bad_plan_says_what_is_wrong_with_it() {
    let (_, sound) = pinned().next().unwrap();
    let deep = format!("{}\"is_null\"", "\"not\",".repeat(100_000));
    let nested = format!("{}0{}", "[".repeat(100_000), "]".repeat(100_000));
    let cases = [
        ("\"is_null\"", deep.as_str(), "levels deep"),
        ("\"is_null\"", "\"between\"", "lacks an operand"),
        ("\"is_null\"", "\"now\"", "not one expression"),
        ("REGEXP_EXTRACT", "REGEXP", "no function `REGEXP` takes"),
        ("(a+)", "(a+", "regular expression"),
        ("\"zone\":\"UTC\"", "\"zone\":\"Mars\"", "unknown time zone"),
        ("{\"column\":2}", "{\"column\":99}", "out of range"),
        ("\"input\":1", "\"input\":0", "not a tree"),
        ("{\"id\":1", "{\"id\":2", "out of order"),
        ("{\"source\":0}", nested.as_str(), "recursion limit"),
    ];
    for (old, new, expected) in cases {
        let bad = stored(&sound.replacen(old, new, 1)).load().unwrap_err();
        assert!(bad.to_string().contains(expected), "{bad}");
    }
    assert!(matches!(StoredPlan::default().load(), Err(BadPlan::Invalid(_))));
}
