//! Specs that make the same rows, with other columns, conditions and outputs.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::engine::tests::random::{one_in, pick};
use crate::engine::tests::scenario::{Output, Query, Shape, Strategy};

const AGGREGATES: &[&str] = &[
    "count(*)",
    "count(id)",
    "min(v)",
    "max(id)",
    "avg(v)",
    "last_value(v)",
    "count(distinct v)",
    "count(distinct id)",
    "sum(distinct v)",
    "array_agg(v)",
    "percentile(v, 0.5)",
    "approx_count_distinct(id)",
    "count(*) filter (where v > 2)",
    "sum(v) * 2",
];

/// Some of the choices in any order, each with a name of its own.
fn some<'a>(choices: &[&'a str], random: &mut Rng) -> Vec<(String, &'a str)> {
    let named = choices.iter().enumerate().map(|(nth, choice)| (format!("c{nth}"), *choice));
    let mut chosen = Vec::from_iter(named.filter(|_| random.usize(..choices.len()) < 2));
    random.shuffle(&mut chosen);
    chosen
}

pub fn varied(query: &Query, random: &mut Rng) -> Value {
    let has_table = query.shape.has_time_windows() || query.shape == Shape::Running;
    let output = match query.shape {
        Shape::Running => pick(random, &[Output::Update, Output::Complete]),
        _ if !has_table || query.strategy == Strategy::Never => query.output,
        _ if query.allowed_lateness == 0 && one_in(random, 6) => Output::Complete,
        _ => pick(random, &[Output::Append, Output::Update]),
    };
    let is_plain = query.shape == Shape::Plain;
    let max_total = (!is_plain && one_in(random, 3)).then(|| random.i64(0..10));
    let top = (has_table && one_in(random, 4)).then(|| random.usize(1..3));
    let mut spec = Query { output, max_total, top, ..query.clone() }.to_json();
    let choices = if is_plain { &["id", "v * 2", "upper(k)"] } else { AGGREGATES };
    let mut columns = some(choices, random);
    let total = ("total".to_owned(), if is_plain { "v + 0" } else { "sum(v)" });
    columns.insert(random.usize(..=columns.len()), total);
    spec["select"] = columns.into_iter().collect();
    spec
}

fn interval(millis: i64) -> String {
    format!("INTERVAL '0.{millis:03}' SECOND")
}

/// Two to four of one kind.
pub fn family(random: &mut Rng) -> Vec<Value> {
    let count = random.usize(2..5);
    let mut specs = match random.u8(..5) {
        0 | 1 => by_key(count, random),
        2 => filled(count, random),
        _ => statements(count, random),
    };
    for spec in specs.iter_mut().filter(|spec| spec["time"].is_null()) {
        spec["time"] = json!({"field": "ts", "format": "epoch_ms"});
        spec["watermark"] = json!({"delay": "5ms"});
    }
    specs
}

fn windowed(shapes: &[Shape], random: &mut Rng) -> Query {
    Query {
        shape: pick(random, shapes),
        strategy: Strategy::Bounded { delay: random.i64(0..10) },
        allowed_lateness: pick(random, &[0, 0, 15]),
        dedupe_within: one_in(random, 4).then_some(10),
        ..Query::TUMBLING
    }
}

const PANED: [Shape; 3] = [
    Shape::Tumbling { size: 10, offset: 0 },
    Shape::Sliding { size: 18, slide: 3, offset: 0 },
    Shape::Cumulative { size: 20, step: 5, offset: 0 },
];

fn by_key(count: usize, random: &mut Rng) -> Vec<Value> {
    let mut query = windowed(&[&PANED[..], &[Shape::Session { gap: Some(6) }]].concat(), random);
    query.idle_timeout = random.bool().then_some(15);
    let spec = |_| {
        let mut spec = varied(&query, random);
        (spec["order_by"], spec["limit"]) = (Value::Null, Value::Null);
        spec["output"] = json!(pick(random, &["append", "update"]));
        spec["watermark"]["scope"] = json!("key");
        spec
    };
    (0..count).map(spec).collect()
}

fn filled(count: usize, random: &mut Rng) -> Vec<Value> {
    let query = windowed(&PANED, random);
    let method = pick(random, &["zero", "previous", "linear"]);
    let spec = |_| {
        let mut spec = query.to_json();
        spec["select"] = some(&AGGREGATES[..5], random).into_iter().collect();
        spec["select"]["total"] = json!("sum(v)");
        spec["window"]["fill"] = json!({"with": method, "for": "30ms"});
        if query.allowed_lateness == 0 {
            spec["output"] = json!(pick(random, &["append", "update"]));
        }
        spec
    };
    (0..count).map(spec).collect()
}

/// `@` stands for more columns.
fn statements(count: usize, random: &mut Rng) -> Vec<Value> {
    let (ten, hop) = (interval(10), format!("{}, {}", interval(5), interval(20)));
    let tumble =
        |table: &str, time: &str| format!("TUMBLE(TABLE {table}, DESCRIPTOR({time}), {ten})");
    let (of_s, of_t, by_window) =
        (tumble("s", "ts"), tumble("t", "ts"), "window_start, window_end");
    let (pair, own) =
        (&["a.id", "b.id", "a.v + b.v", "upper(a.k)"][..], &["id", "v * 2", "gap"][..]);
    let side = pick(random, &["", "LEFT", "FULL"]);
    let near = format!("JOIN t b ON a.k = b.k AND b.ts BETWEEN a.ts - {ten} AND a.ts + {ten}");
    let over = "OVER (PARTITION BY k ORDER BY ts ROWS 2 PRECEDING)";
    let (count_over, max_over) = (format!("count(*) {over}"), format!("max(id) {over}"));
    let rank = |by: &str| {
        format!("ROW_NUMBER() OVER (PARTITION BY {by} ORDER BY v DESC, _offset) AS place")
    };
    let kinds: [(String, &[&str], &str); 14] = [
        (format!("SELECT a.k, a.v, b.v AS w @ FROM s a {side} {near}"), pair, "append"),
        (
            format!(
                "SELECT a.k, b.v @ FROM (SELECT * FROM {of_s}) a {side} JOIN (SELECT * FROM {of_t}) b \
                 ON a.k = b.k AND a.window_start = b.window_start AND a.window_end = b.window_end"
            ),
            pair,
            "append",
        ),
        ("SELECT a.k, a.v, b.v AS w @ FROM s a JOIN t b ON a.id = b.id".into(), pair, "append"),
        (
            format!(
                "WITH p AS (SELECT a.ts, a.k, a.id, b.v FROM s a {near}) \
                 SELECT k, sum(v) AS total @ FROM {} GROUP BY {by_window}, k",
                tumble("p", "ts")
            ),
            &AGGREGATES[..5],
            "append",
        ),
        (
            format!(
                "WITH m AS (SELECT window_time AS t, k, sum(v) AS v, max(id) AS id FROM {of_s} \
                 GROUP BY {by_window}, window_time, k) \
                 SELECT k, sum(v) AS total @ FROM HOP(TABLE m, DESCRIPTOR(t), {hop}) GROUP BY {by_window}, k"
            ),
            AGGREGATES,
            "append",
        ),
        (
            "SELECT v, count(*) AS total @ FROM (SELECT k, sum(v) AS v, max(id) AS id FROM s GROUP BY k) GROUP BY v".into(),
            &AGGREGATES[1..5],
            "update",
        ),
        (format!("SELECT k, sum(v) {over} AS total @ FROM s"), &["id", &count_over, &max_over], "append"),
        (
            format!("SELECT k, v @ FROM (SELECT *, {} FROM {of_s}) WHERE place <= 2", rank(by_window)),
            own,
            "append",
        ),
        (format!("SELECT k, v, place @ FROM (SELECT *, {} FROM s) WHERE place <= 2", rank("k")), own, "update"),
        (
            "SELECT k, v @ FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY id ORDER BY ts) AS n FROM s) WHERE n = 1".into(),
            own,
            "append",
        ),
        (
            "SELECT * FROM s MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts MEASURES a.v AS low @ \
             PATTERN (a b) DEFINE b AS b.v > a.v)".into(),
            &["b.v", "a.id", "sum(b.v)"],
            "append",
        ),
        ("SELECT k, v @ FROM (SELECT DISTINCT k, v FROM s)".into(), &["v * 2", "upper(k)"], "append"),
        (
            "SELECT k, sum(v) AS total @ FROM (SELECT k, v, id FROM s UNION ALL SELECT k, -v, id FROM t) GROUP BY k".into(),
            AGGREGATES,
            "update",
        ),
        (
            format!("SELECT k, v @ FROM SESSION(TABLE s PARTITION BY k, DESCRIPTOR(ts), {})", interval(6)),
            own,
            "append",
        ),
    ];
    let (sql, choices, output) = &kinds[random.usize(..kinds.len())];
    let spec = |_| {
        let more = some(choices, random).into_iter().map(|(name, it)| format!(", {it} AS {name}"));
        json!({"sql": sql.replace('@', &String::from_iter(more)), "output": output})
    };
    (0..count).map(spec).collect()
}
