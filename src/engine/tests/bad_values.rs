//! Bad values that are met only when a row comes from state.

use fastrand::Rng;
use serde_json::{Value, json};

use super::harness::{Log, Run, plan_of};
use super::invariant;
use super::random::{START, for_each_seed, one_in};
use crate::engine::{CommandKind, Kind};

const END: i64 = START + 100;
const WINDOW_JOIN: &str = "TUMBLE(TABLE o, DESCRIPTOR(ts), INTERVAL '1' HOUR) o
    LEFT JOIN TUMBLE(TABLE p, DESCRIPTOR(ts), INTERVAL '1' HOUR) p
    ON o.window_start = p.window_start AND o.window_end = p.window_end AND o.k = p.k";
const JOINS: [&str; 3] = [
    WINDOW_JOIN,
    "o LEFT JOIN p ON p.ts BETWEEN o.ts - INTERVAL '1' HOUR AND o.ts + INTERVAL '1' HOUR AND o.k = p.k",
    "o LEFT JOIN p ON o.k = p.k",
];

fn spec(sql: &str, output: &str) -> Value {
    json!({"sql": sql, "time": {"field": "ts", "format": "epoch_ms"},
        "watermark": {"delay": "1s"}, "output": output})
}

/// Each stream gets one request of keys and values, and a drain follows.
fn log_of(streams: &[(&str, Vec<(u32, Value)>)]) -> Log {
    let mut log = Log::default();
    for (stream, events) in streams {
        let events = (events.iter().zip(START..))
            .map(|((k, v), ts)| ("default", json!({"k": k, "v": v, "ts": ts}).to_string()));
        log.append(stream, START, events);
    }
    log.command(END, CommandKind::Drain);
    log
}

/// The rows that stand, and the event and detail of each rejected row. No crash changes them.
fn outcome(spec: &Value, log: &Log, random: &mut Rng) -> (Vec<Value>, Vec<(Value, String)>) {
    let plan = plan_of(spec);
    let (run, mut rows) = (Run::replay(&plan, log, END), Vec::<(Value, Value)>::new());
    for result in run.feed().rows() {
        let id = json!([result.window, result.key]);
        rows.retain(|(other, _)| result.key.is_null() || *other != id);
        rows.extend((result.kind != Kind::Retract).then(|| (id, result.row.clone())));
    }
    invariant::check(&plan, log, END, random, spec);
    let mut crashing: Run = Run::new(&plan);
    crashing.restore();
    crashing.catch_up_with_crashes(log, log.horizon(END), random);
    assert_eq!(crashing.sink.rejected_rows, run.sink.rejected_rows, "{spec}");
    (rows.into_iter().map(|(_, row)| row).collect(), run.sink.rejected_rows)
}

#[test]
fn a_total_after_any_join_leaves_out_the_pairs_that_are_rejected() {
    for_each_seed(40, |random| {
        let mut side = || {
            let count = [4, 12, 70][random.usize(..3)];
            let event = |_| match (random.u32(..3), random.i64(1..9)) {
                (k, _) if one_in(random, 5) => (k, json!("oops")),
                (k, v) => (k, json!(v)),
            };
            Vec::from_iter((0..count).map(event))
        };
        let (orders, payments) = (side(), side());
        let (mut count, mut total, mut bad) = (0, 0, 0);
        for (key, one) in &orders {
            for (_, other) in payments.iter().filter(|(k, _)| k == key) {
                match one.as_i64().zip(other.as_i64()) {
                    Some((one, other)) => (count, total) = (count + 1, total + one * other),
                    None => bad += 1,
                }
            }
        }
        let log = log_of(&[("p", payments), ("o", orders)]);
        let lookup = "o JOIN p FOR SYSTEM_TIME AS OF PROCTIME() AS p ON o.k = p.k";
        let from =
            random.choice([JOINS[0], JOINS[1], JOINS[2], lookup]).unwrap().replace("LEFT", "");
        let product = random.choice(["o.v * p.v", "CAST(o.v AS INT) * ABS(p.v)"]).unwrap();
        let sql = format!("SELECT COUNT(*) AS n, SUM({product}) AS total FROM {from}");
        let (rows, rejects) = outcome(&spec(&sql, "update"), &log, random);
        let expected = (count > 0).then(|| json!({"n": count, "total": total}));
        assert_eq!((rows, rejects.len()), (Vec::from_iter(expected), bad), "{sql}");
        for (event, detail) in rejects {
            assert!(event["v"] == "oops" && detail.starts_with("v: "), "{event} {detail}");
        }
    });
}

#[test]
fn a_rejected_payment_does_not_leave_its_order_unpaid() {
    let orders = vec![(1, json!(5)), (2, json!(5)), (3, json!(5))];
    let log = log_of(&[("o", orders), ("p", vec![(1, json!(7)), (2, json!("oops"))])]);
    for from in JOINS {
        let after = format!("SELECT o.k, p.v - o.v AS tip FROM {from}");
        let within = format!("{after} AND p.v >= o.v");
        for sql in [after, within] {
            let (mut rows, rejects) = outcome(&spec(&sql, "update"), &log, &mut Rng::with_seed(1));
            rows.sort_by_key(|row| row["k"].as_u64());
            assert_eq!(rows, [json!({"k": 1, "tip": 2}), json!({"k": 3, "tip": null})], "{sql}");
            let [(event, _)] = &rejects[..] else { panic!("{rejects:?} from {sql}") };
            assert_eq!((&event["k"], &event["v"]), (&json!(2), &json!("oops")), "{sql}");
        }
    }
}

#[test]
fn an_operation_across_rows_or_after_a_grouping_names_its_bad_value() {
    let log =
        log_of(&[("o", vec![(1, json!(1)), (1, json!("oops")), (2, json!(2)), (2, json!(5))])]);
    let pattern = |measure: &str, condition: &str| {
        format!(
            "SELECT x FROM o MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts MEASURES {measure} AS x
             PATTERN (A B) DEFINE B AS {condition})"
        )
    };
    let hours = "TUMBLE(TABLE o, DESCRIPTOR(ts), INTERVAL '1' HOUR)";
    let groups = format!("FROM {hours} GROUP BY window_start, window_end, k");
    let second = format!(
        "SELECT v - 2 AS x FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end, k
         ORDER BY ts) AS n FROM {hours}) WHERE n = 2"
    );
    let lag = "SELECT LAG(v, 1, 0) OVER (PARTITION BY k ORDER BY ts) AS w, v FROM o";
    let cases = [
        (pattern("B.v - A.v", "TRUE"), json!([3])),
        (pattern("B.k + 1", "B.v - A.v > 0"), json!([3])),
        (pattern("B.k + 1", "B.v - PREV(B.v) > 0"), json!([3])),
        (format!("SELECT v - w AS x FROM ({lag})"), json!([1, 2, 3])),
        (format!("SELECT MAX(v) - 2 AS x {groups}"), json!([null, 3])),
        (format!("SELECT COUNT(*) AS x {groups} HAVING MAX(v) > 2"), json!([2])),
        (second, json!([null, 3])),
    ];
    for (sql, expected) in cases {
        let (rows, rejects) = outcome(&spec(&sql, "append"), &log, &mut Rng::with_seed(1));
        assert_eq!(Value::from_iter(rows.iter().map(|row| row["x"].clone())), expected, "{sql}");
        let [(event, detail)] = &rejects[..] else { panic!("{rejects:?} from {sql}") };
        assert!(event["v"] == "oops" && detail.starts_with("v: "), "{event} {detail} from {sql}");
    }
}

#[test]
fn a_ranking_rejects_the_same_groups_with_any_memory() {
    for_each_seed(10, |random| {
        let mut log = Log::default();
        for at in START..START + 8 {
            let events = (0..random.usize(1..60)).map(|_| {
                let v = if one_in(random, 9) { json!("oops") } else { json!(random.u32(..99)) };
                ("default", json!({"k": random.u32(..200), "v": v, "ts": at}).to_string())
            });
            log.append("o", at, events);
        }
        let (shown, order) =
            *random.choice(&[("max(v) + 1", "x desc"), ("max(v)", "max(v) + 1")]).unwrap();
        let spec = json!({"from": "o", "group_by": ["k"], "select": {"x": shown},
            "order_by": [order], "limit": 3, "output": "update"});
        let (_, rejects) = outcome(&spec, &log, random);
        assert!(!rejects.is_empty() && rejects.iter().all(|(event, _)| event["v"] == "oops"));
    });
}
