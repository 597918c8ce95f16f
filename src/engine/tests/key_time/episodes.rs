//! Filled windows and alerts, each key on its own time. A key that is held up, and then sends its
//! backlog, must end up with what it would have had alone under one watermark.

use fastrand::Rng;
use serde_json::{Value, json};

use super::model::Event;
use super::{HOUR, KEYS, START, YEAR, append, table_of};
use crate::engine::CommandKind;
use crate::engine::tests::harness::{Feed, Log, Run, assert_same_lines, plan_of};
use crate::engine::tests::random::{for_each_seed, one_in, pick};

/// For each key, times that rise, with gaps.
fn series(random: &mut Rng) -> Vec<Vec<Event>> {
    let of_key = |key| {
        let (mut time, mut value) = (START - pick(random, &[HOUR, 9 * HOUR, 30 * YEAR]), 0);
        let event = |id| {
            time += pick(random, &[1, 3, 4, 7, 12, 45]);
            value = if one_in(random, 6) { 6 - value } else { value };
            Event { key, time, value, id }
        };
        (0..50).map(event).collect()
    };
    KEYS.into_iter().map(of_key).collect()
}

/// With crashes, and with each key's events in requests of any size at any pace.
fn by_key(mut spec: Value, series: &[Vec<Event>], idle: Option<&str>, random: &mut Rng) -> Feed {
    spec["watermark"] = json!({"scope": "key", "delay": "2ms", "idle_timeout": idle});
    let (plan, mut log, mut at) = (plan_of(&spec), Log::default(), START);
    let mut unsent = Vec::from_iter(series.iter().map(Vec::as_slice));
    while unsent.iter().any(|events| !events.is_empty()) {
        let events = &mut unsent[random.usize(..series.len())];
        at += pick(random, &[0, 1, 5, 60]);
        append(&mut log, at, events.split_off(..random.usize(..12).min(events.len())).unwrap());
    }
    log.command(at, CommandKind::Drain);
    let mut run = Run::new(&plan);
    run.catch_up_with_crashes(&log, log.horizon(at), random);
    assert_same_lines(&run.feed().lines(), &Run::replay(&plan, &log, at).feed().lines(), &spec);
    assert_eq!((run.engine.state_size().rows, run.feed().rejects), (0, vec![]), "{spec}");
    run.feed()
}

fn alone(mut spec: Value, events: &[Event]) -> Feed {
    spec["watermark"] = json!({"delay": "2ms"});
    let mut log = Log::default();
    append(&mut log, START, events);
    log.command(START, CommandKind::Drain);
    Run::replay(&plan_of(&spec), &log, START).feed()
}

fn spec(window: Option<Value>) -> Value {
    let select = json!({"n": "count(*)", "s": "CAST(coalesce(max(v), -1) * 100 AS BIGINT)"});
    json!({
        "from": "s", "time": {"field": "ts", "format": "epoch_ms"}, "group_by": ["k"],
        "select": window.is_some().then_some(select), "window": window,
    })
}

fn filled(random: &mut Rng) -> Value {
    let with = pick(random, &["null", "zero", "previous", "linear"]);
    let fill = json!({"with": with, "for": pick(random, &["10ms", "30ms", "90ms"])});
    match random.bool() {
        true => json!({"type": "tumbling", "size": "10ms", "fill": fill}),
        false => json!({"type": "sliding", "size": "10ms", "slide": "5ms", "fill": fill}),
    }
}

#[test]
fn each_key_is_filled_as_if_it_were_alone() {
    for_each_seed(40, |random| {
        let (mut spec, series) = (spec(Some(filled(random))), series(random));
        spec["output"] = json!(pick(random, &["append", "update"]));
        let idle = random.bool().then_some("20ms");
        let mut table = table_of(by_key(spec.clone(), &series, idle, random).rows());
        for events in &series {
            let expected = table_of(alone(spec.clone(), events).rows());
            let ((key, last), _) = expected.last_key_value().unwrap();
            let mut own = table.clone();
            // The clock, or the other keys, may have filled more after its last event.
            own.retain(|(other, window), _| other == key && window <= last);
            assert_eq!(own, expected, "{spec}");
            table.retain(|(other, _), _| other != key);
        }
    });
}

#[test]
fn each_key_has_the_alerts_that_it_would_have_alone() {
    for_each_seed(40, |random| {
        let tumbling = json!({"type": "tumbling", "size": "10ms"});
        let window =
            [None, Some(tumbling), Some(filled(random))].into_iter().nth(random.usize(..3));
        let (mut spec, series) = (spec(window.flatten()), series(random));
        let when = if spec["window"].is_null() { "v > 3" } else { "s > 300" };
        spec["alert"] = json!({"when": when, "for": pick(random, &["0s", "10ms", "25ms"])});
        let feed = by_key(spec.clone(), &series, None, random);
        for events in &series {
            let rows = |feed: &Feed| {
                let own = feed.rows().filter(|it| it.key["k"] == events[0].key);
                Vec::from_iter(own.map(|it| it.row.clone()))
            };
            let (mut own, expected) = (rows(&feed), rows(&alone(spec.clone(), events)));
            // The other keys may have had more filled after its last event.
            if !spec["window"]["fill"].is_null() {
                own.truncate(expected.len());
            }
            assert_eq!(own, expected, "{spec}");
        }
    });
}

#[test]
fn a_device_that_goes_offline_is_absent_once_whatever_its_clock() {
    const MINUTE: i64 = 60_000;
    for error in [0, -40 * YEAR, 7 * YEAR] {
        let mut spec = spec(None);
        (spec["watermark"], spec["alert"]) = (json!({"scope": "key"}), json!({"absent": "5m"}));
        let event =
            |minute| Event { key: "a", time: START + error + minute * MINUTE, value: 0, id: 0 };
        let mut log = Log::default();
        (0..10).for_each(|minute| append(&mut log, START + minute * MINUTE, &[event(minute)]));
        append(&mut log, START + 100 * MINUTE, &Vec::from_iter((10..=100).map(event)));
        let feed = Run::replay(&plan_of(&spec), &log, START + 104 * MINUTE).feed();
        let turns =
            feed.rows().map(|it| (it.row["alert"].as_str().unwrap(), it.processing_time - START));
        assert_eq!(Vec::from_iter(turns), [("firing", 14 * MINUTE), ("resolved", 100 * MINUTE)]);
        assert_eq!(feed.counted, 101);
    }
}
