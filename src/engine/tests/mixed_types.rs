//! Joins and groups over values of every type and spelling.

use fastrand::Rng;
use serde_json::{Value, json};

use super::harness::{Log, Run, assert_same_lines, plan_of};
use super::invariant;
use super::random::{START, for_each_seed, pick};
use crate::engine::CommandKind;

/// Many of these are equal to some of the others, and `=` among them is not transitive.
const VALUES: &[&str] = &[
    "42",
    "42.0",
    r#""42""#,
    r#""042""#,
    r#""42.0""#,
    r#"" 42""#,
    "1.5",
    r#""1.5""#,
    r#""1.50""#,
    "0",
    "1",
    "true",
    r#""true""#,
    r#""TRUE""#,
    "false",
    "null",
    r#""""#,
    r#""-""#,
    r#""a""#,
    "[1]",
    "[1.0]",
    r#"["1"]"#,
    r#"{"a":1,"b":2}"#,
    r#"{"b":2, "a":1}"#,
    "1704067200",
    "1704067200000",
    r#""1704067200""#,
    r#""2024-01-01""#,
    r#""2024-01-01T01:00:00+01:00""#,
    r#""2024-01-01T00:00:00.000001Z""#,
    "12345678901234567890123456789012345678",
    r#""12345678901234567890123456789012345678""#,
    "12345678901234567890123456789012345679",
];

/// What a side of the condition is made of, with `#` for the field.
const OPERANDS: &[&str] = &[
    "#",
    "#",
    "#",
    "CAST(# AS STRING)",
    "TRY_CAST(# AS DOUBLE)",
    "TRY_CAST(# AS TIMESTAMP)",
    "COALESCE(TRY_CAST(# AS TIMESTAMP), #)",
];

struct Event {
    id: usize,
    micros: i64,
    keys: [&'static str; 2],
}

fn events(random: &mut Rng) -> Vec<Event> {
    let event = |id| {
        let micros = START * 1000 + random.i64(0..8) * 500;
        Event { id, micros, keys: [pick(random, VALUES), pick(random, &VALUES[..6])] }
    };
    (0..24).map(event).collect()
}

fn sorted_rows(spec: &Value, mut log: Log) -> Vec<String> {
    log.command(START, CommandKind::Drain);
    let feed = Run::replay(&plan_of(spec), &log, START).feed();
    assert_eq!(feed.rejects, [], "{spec}");
    let mut rows: Vec<_> = feed.rows().map(|it| it.row.to_string()).collect();
    rows.sort();
    rows
}

fn spec(sql: &str) -> Value {
    json!({"sql": sql, "time": {"field": "ts", "format": "epoch_us"}, "watermark": {"delay": "1h"}})
}

/// The pairs that pass `condition` as a filter, over one event for each pair.
fn filtered_pairs(condition: &str, left: &[Event], right: &[Event]) -> Vec<String> {
    let side = |Event { id, micros, keys: [a, b] }: &Event| {
        format!(r#"{{"id": {id}, "micros": {micros}, "a": {a}, "b": {b}}}"#)
    };
    let pairs = left.iter().flat_map(|left| right.iter().map(move |right| (left, right)));
    let pairs = pairs.map(|(left, right)| {
        ("p", format!(r#"{{"ts": {START}, "l": {}, "r": {}}}"#, side(left), side(right)))
    });
    let mut log = Log::default();
    log.append("s", START, pairs);
    sorted_rows(&spec(&format!("SELECT l.id AS l, r.id AS r FROM s WHERE {condition}")), log)
}

#[test]
fn a_join_gives_the_pairs_for_which_its_condition_is_true() {
    for_each_seed(60, |random| {
        let (left, right) = (events(random), events(random));
        let mut log = Log::default();
        for (stream, events) in [("l", &left), ("r", &right)] {
            let json = |Event { id, micros, keys: [a, b] }: &Event| {
                format!(r#"{{"id": {id}, "ts": {micros}, "a": {a}, "b": {b}}}"#)
            };
            log.append(stream, START, events.iter().map(|event| ("p", json(event))));
        }
        let [one, other] = ["l.a", "r.a"].map(|field| pick(random, OPERANDS).replace('#', field));
        let keys = format!("{one} = {other}{}", pick(random, &["", " AND r.b = l.b"]));
        let (above, below) = (pick(random, &[">", ">="]), pick(random, &["<", "<="]));
        let (from, bound) = if random.bool() {
            let shift = "INTERVAL '0.002' SECOND";
            (
                format!("l JOIN r ON r.ts {above} l.ts AND r.ts {below} l.ts + {shift}"),
                format!("r.micros {above} l.micros AND r.micros {below} l.micros + 2000"),
            )
        } else {
            let side = |name| {
                format!("TUMBLE(TABLE {name}, DESCRIPTOR(ts), INTERVAL '0.002' SECOND) {name}")
            };
            (
                format!("{} JOIN {} ON l.window_end = r.window_end", side("l"), side("r")),
                "FLOOR(l.micros / 2000) = FLOOR(r.micros / 2000)".to_owned(),
            )
        };
        let sql = format!("SELECT l.id AS l, r.id AS r FROM {from} AND {keys}");
        let expected = filtered_pairs(&format!("{bound} AND {keys}"), &left, &right);
        assert_same_lines(&sorted_rows(&spec(&sql), log), &expected, &sql);
    });
}

#[test]
fn spellings_and_markers_keep_the_invariant() {
    for_each_seed(100, |random| {
        let windows = [
            json!({"type": "tumbling", "size": "10ms"}),
            json!({"type": "sliding", "size": "30ms", "slide": "5ms"}),
            json!({"type": "session", "gap": "4ms"}),
        ];
        let spec = json!({
            "from": "s", "time": {"field": "ts", "format": "epoch_ms"}, "watermark": {"delay": "2ms"},
            "window": random.choice(windows), "output": pick(random, &["append", "update"]),
            "group_by": ["k"], "having": "n <> 3",
            "select": {"n": "count(distinct v)", "low": "min(v)", "at": "max_by(ts, v)"},
        });
        let (mut log, mut time) = (Log::default(), START);
        for request in 0..6 {
            let events = (0..random.usize(1..40)).map(|_| {
                time += random.i64(0..3);
                let (key, value) = (pick(random, &VALUES[..9]), pick(random, VALUES));
                ("p", format!(r#"{{"ts": {time}, "k": {key}, "v": {value}}}"#))
            });
            log.append("s", START + 500 + request, events);
        }
        log.command(START + 510, CommandKind::Drain);
        invariant::check(&plan_of(&spec), &log, START + 510, random, &spec);
    });
}
