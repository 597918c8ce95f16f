//! Alerts, held against a model that looks at each key once in every millisecond.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::harness::{Log, Names, Run, assert_same_lines, plan_of};
use super::random::{for_each_seed, one_in, pick};
use crate::engine::{CommandKind, Reason, TableCursor};
use crate::plan::{PlanLimits, compile, read_query_spec};
use crate::time::Timestamp;

const NOW: i64 = 100_000;
const HOT: i64 = 5;

#[derive(Debug)]
struct Case {
    is_absent: bool,
    fires_after: i64,
    resolves_after: i64,
    /// The rows are the highest values of windows of this size.
    window: Option<i64>,
    is_sql: bool,
    delay: i64,
}

/// By key and time, the highest value. It is `None` if all are NULL.
type Rows = BTreeMap<u8, BTreeMap<i64, Option<i64>>>;

pub fn spec(more: &Value) -> Value {
    let mut spec =
        json!({"time": {"field": "ts", "format": "epoch_ms"}, "watermark": {"delay": "0s"}});
    more.as_object().unwrap().iter().for_each(|(name, value)| spec[name] = value.clone());
    spec
}

impl Case {
    fn spec(&self) -> Value {
        let ms = |length: i64| format!("{length}ms");
        let mut alert = match self.is_absent {
            true => json!({"absent": ms(self.fires_after)}),
            false => json!({"when": format!("v >= {HOT}"), "for": ms(self.fires_after)}),
        };
        alert["resolve_after"] = ms(self.resolves_after).into();
        let mut spec = spec(&match (self.window, self.is_sql) {
            (None, false) => json!({"from": "s", "group_by": ["k"]}),
            (None, true) => {
                alert["by"] = json!(["k"]);
                json!({"sql": "SELECT k, v FROM s"})
            }
            (Some(size), false) => {
                json!({"from": "s", "group_by": ["k"], "select": {"v": "max(v)"},
                "window": {"type": "tumbling", "size": ms(size)}})
            }
            (Some(size), true) => {
                json!({"sql": format!("SELECT k, MAX(v) AS v FROM s GROUP BY k, TUMBLE(ts, '{size}ms')")})
            }
        });
        spec["watermark"] = json!({"delay": ms(self.delay), "idle_timeout": "1h"});
        spec["alert"] = alert;
        spec
    }

    /// Those up to and at `last`.
    fn alerts(&self, rows: &Rows, last: i64) -> Vec<String> {
        let mut lines = Vec::new();
        for (key, rows) in rows {
            // Since when things have been as they are, and since when it has been firing.
            let (mut is_wrong, mut changed, mut heard, mut firing) = (false, 0, None, None);
            for now in 900..=last {
                let said = match rows.get(&now) {
                    Some(_) if self.is_absent => Some(false),
                    value => value.copied().flatten().map(|value| value >= HOT),
                };
                heard = said.map(|_| now).or(heard);
                if let Some(said) = said.filter(|said| *said != is_wrong) {
                    (is_wrong, changed) = (said, now);
                }
                if let Some(since) =
                    firing.filter(|_| !is_wrong && now - changed >= self.resolves_after)
                {
                    lines.push(format!("{key} {now} resolved {since} Some({changed})"));
                    firing = None;
                }
                if let Some(heard) =
                    heard.filter(|it| self.is_absent && now - it >= self.fires_after)
                {
                    (is_wrong, changed) = (true, heard);
                }
                if firing.is_none() && is_wrong && now - changed >= self.fires_after {
                    lines.push(format!("{key} {now} firing {changed} None"));
                    firing = Some(changed);
                }
            }
        }
        lines.sort();
        lines
    }
}

fn millis(time: &Value) -> Option<i64> {
    Some(Timestamp::parse_rfc3339(time.as_str()?).unwrap().millis())
}

pub fn given(run: &Run) -> Vec<String> {
    let mut lines = Vec::from_iter(run.feed().rows().map(|it| {
        assert!(it.is_final && it.key.as_object().unwrap().len() == 1, "{it:?}");
        let [at, since, until] = ["at", "since", "until"].map(|name| millis(&it.row[name]));
        let (key, state) = (it.key["k"].to_string(), it.row["alert"].as_str().unwrap());
        format!("{} {} {state} {} {until:?}", key.trim_matches('"'), at.unwrap(), since.unwrap())
    }));
    lines.sort();
    lines
}

#[test]
fn alerts_are_those_of_the_rows_in_order() {
    for_each_seed(300, |random| {
        let (is_absent, window) = (one_in(random, 3), one_in(random, 3).then(|| random.i64(1..5)));
        let case = Case {
            is_absent,
            fires_after: random.i64(0..12) + if is_absent { 4 } else { 0 },
            resolves_after: pick(random, &[0, 3, 9, 20]),
            window,
            is_sql: random.bool(),
            delay: pick(random, &[0, 6, 20, 500]),
        };
        let plan = plan_of(&case.spec());
        let (mut log, mut run): (_, Run) = (Log::default(), Run::new(&plan));
        let (mut rows, mut highest, mut late) = (Rows::new(), 0, 0);
        for request in 0..14 {
            let lines = Vec::from_iter((0..random.usize(1..8)).map(|_| {
                let (time, key) = (1000 + request * 8 - random.i64(0..16), random.u8(..3));
                let value = (!one_in(random, 8)).then(|| random.i64(0..10));
                let counts_from = window.map_or(time, |size| (time / size + 1) * size);
                match counts_from + i64::from(window.is_none()) > highest - case.delay {
                    true => {
                        let known = rows.entry(key).or_default().entry(counts_from).or_default();
                        *known = value.max(*known);
                    }
                    false => late += 1,
                }
                highest = highest.max(time);
                let key = if random.bool() { json!(key) } else { json!(key.to_string()) };
                ("p", json!({"ts": time, "k": key, "v": value}).to_string())
            }));
            log.append("s", NOW + request, lines);
            run.catch_up_with_crashes(&log, log.horizon(NOW + request), random);
            let expected = case.alerts(&rows, highest - case.delay - i64::from(window.is_none()));
            assert_same_lines(&given(&run), &expected, &format!("{case:?}"));
            let firing =
                2 * expected.iter().filter(|it| it.contains("firing")).count() - expected.len();
            assert_eq!(run.engine.table(TableCursor::default(), 9).0.len(), firing);
        }
        log.command(NOW + 14, CommandKind::Drain);
        run.catch_up_with_crashes(&log, log.horizon(NOW + 14), random);
        let expected = case.alerts(&rows, *rows.values().flat_map(BTreeMap::keys).max().unwrap());
        assert_same_lines(&given(&run), &expected, &format!("{case:?}"));
        assert_same_lines(
            &run.feed().lines(),
            &Run::replay(&plan, &log, NOW + 14).feed().lines(),
            &"replay",
        );
        let firing =
            2 * expected.iter().filter(|it| it.contains("firing")).count() - expected.len();
        assert_eq!((run.engine.state_size().rows, run.feed().rejects.len()), (firing as u64, late));
    });
}

#[test]
fn silence_of_the_whole_stream_fires_by_the_clock_and_the_next_event_resolves() {
    let plan = plan_of(&spec(&json!({"from": "s", "group_by": ["k"], "alert": {"absent": "5s"}})));
    let mut log = Log::default();
    log.append("s", NOW, [("p", json!({"ts": NOW, "k": 1, "v": 7}).to_string())]);
    assert_eq!(Run::replay(&plan, &log, NOW + 5000).feed().rows().count(), 0);
    let firing = Run::replay(&plan, &log, NOW + 5001).feed().rows().next().unwrap().row.clone();
    let expected = json!({"alert": "firing", "since": "1970-01-01T00:01:40.000Z", "until": null,
        "at": "1970-01-01T00:01:45.000Z", "k": 1, "ts": NOW, "v": 7});
    assert_eq!(firing, expected);
    log.append("s", NOW + 60_000, [("p", json!({"ts": NOW + 60_000, "k": 1}).to_string())]);
    let expected = [
        "1 105000 firing 100000 None",
        "1 160000 resolved 100000 Some(160000)",
        "1 165000 firing 160000 None",
    ];
    assert_eq!(given(&Run::replay(&plan, &log, NOW + 70_000)), expected);
}

#[test]
fn a_bad_value_is_rejected_and_a_firing_key_can_expire() {
    let alert = json!({"when": "v + 1 > 5", "by": ["k"]});
    let plan = plan_of(&spec(&json!({"from": "s", "alert": alert, "state_ttl": "1s"})));
    let event = |time: i64, key: u8, value: Value| {
        ("p", json!({"ts": time, "k": key, "v": value}).to_string())
    };
    let mut log = Log::default();
    log.append("s", NOW, [event(1, 1, json!(9)), event(2, 2, json!("hot"))]);
    log.append("s", NOW + 2000, [event(3, 2, json!(0))]);
    let mut run = Run::replay(&plan, &log, NOW + 2000);
    assert_eq!(
        (given(&run), run.feed().rejects[0].reason),
        (vec!["1 1 firing 1 None".to_owned()], Reason::BadValue)
    );
    assert_eq!(
        (run.engine.table(TableCursor::default(), 9).0.len(), run.engine.state_size().rows),
        (0, 1)
    );
}

#[test]
fn a_reader_takes_the_key_of_the_query_that_it_reads_and_is_warned_of_a_watermark_that_holds() {
    let means = spec(&json!({"from": "s", "group_by": ["k"], "select": {"v": "avg(v)"},
        "allowed_lateness": "1m", "window": {"type": "tumbling", "size": "1m"}}));
    let names =
        Names { upstream: Some(Arc::new(Names::default().compile(&means))), ..Names::default() };
    let checked = names.compile(&json!({"from": "queries.upstream", "alert": {"absent": "5m"}}));
    assert_eq!(checked.plan.output.key, Some(vec!["k".to_owned()]));
    assert!(
        checked.warnings.iter().any(|it| it.contains("all of `s` is silent")),
        "{:?}",
        checked.warnings
    );
}

#[test]
fn alerts_and_fills_that_cannot_work_are_refused() {
    let window = |fill: Value| json!({"type": "tumbling", "size": "1s", "fill": fill});
    let count = json!({"n": "count(*)"});
    for (more, expected) in [
        (json!({"alert": {}}), "alert.when"),
        (json!({"alert": {"absent": "1m", "for": "1m"}}), "alert.for"),
        (json!({"alert": {"absent": "0s"}}), "alert.absent"),
        (json!({"alert": {"when": "v + 1"}}), "must be a condition"),
        (
            json!({"alert": {"when": "v > 1"}, "select": {"v": "v", "at": "ts"}}),
            "adds a column `at`",
        ),
        (json!({"alert": {"when": "n > second(NOW())"}, "select": count}), "NOW()"),
        (json!({"alert": {"when": "v > 1"}, "output": "update"}), "must be `append`"),
        (json!({"alert": {"when": "v > 1"}, "watermark": null}), "watermark"),
        (
            json!({"alert": {"absent": "9ms"}, "select": count, "window": window(json!(null))}),
            "1s or more",
        ),
        (
            json!({"alert": {"when": "v > 1"}, "allowed_lateness": "1s"}),
            "needs an aggregation by time window",
        ),
        (json!({"window": window(json!("zero"))}), "needs an aggregate"),
        (json!({"window": window(json!("zero")), "select": count, "group_by": ["k"]}), "how long"),
        (json!({"window": window(json!("linear")), "select": count}), "how long"),
        (json!({"window": window(json!("zeros")), "select": count}), "`zero`"),
        (
            json!({"window": window(json!({"for": "2d"})), "select": count}),
            "a fill of 100000 windows",
        ),
        (
            json!({"window": window(json!("zero")), "select": count, "output": "complete"}),
            "`complete`",
        ),
        (
            json!({"window": {"type": "session", "gap": "1s", "fill": "zero"}, "select": count}),
            "not used",
        ),
    ] {
        let mut spec = spec(&more);
        spec["from"] = "s".into();
        let compiled = read_query_spec(&spec)
            .and_then(|it| compile(&it, &Names::default(), &PlanLimits::default()));
        let said = compiled.err().map(|faults| faults.to_string()).unwrap_or_default();
        assert!(said.contains(expected), "{spec}: {said}");
    }
}
