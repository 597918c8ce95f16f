//! A spec that makes no sense gives every fault at once, each with its path.

use serde_json::{Value, json};

use super::{World, with};
use crate::plan::{Faults, read_stream_settings};

/// Each expected fault is its path, a space, and a piece of its message.
fn check(faults: &Faults, expected: &[&str], spec: &Value) {
    for expected in expected {
        let (path, piece) = expected.split_once(' ').unwrap();
        let is_found =
            faults.0.iter().any(|fault| fault.path == path && fault.message.contains(piece));
        assert!(is_found, "{spec}: no `{expected}` in: {faults}");
    }
    assert_eq!(faults.0.len(), expected.len(), "{spec}: {faults}");
}

#[test]
fn queries_are_refused_with_all_their_faults() {
    let cases: &[(Value, &[&str])] = &[
        (
            json!({"group_bye": ["k"], "output": "apend"}),
            &["group_bye `group_by`", "output `append`"],
        ),
        (json!({"window": {"type": "tumbling", "sise": "1m"}}), &["window.sise `size`"]),
        (json!({"window": {"type": "hopping", "size": "1m"}}), &["window.type `sliding`"]),
        (
            json!({"limit": -1, "group_by": ["k", 1], "where": true}),
            &["limit whole", "group_by[1] text", "where text"],
        ),
        (
            json!({"wher": "v", "window": {"type": "session", "gap": "0s"}}),
            &["wher `where`", "window.gap zero"],
        ),
        (json!({"from": null}), &["from required"]),
        (json!({"from": "no/name"}), &["from valid name"]),
        (json!({"from": "queries.nothing"}), &["from no query"]),
        (json!({"from": "queries.totals"}), &["window never become final"]),
        (json!({"from": "queries.minutes", "select": {"n": "sum(totl)"}}), &["select.n `total`"]),
        (json!({"from": "queries.minutes", "watermark": {"delay": "1s"}}), &["watermark carries"]),
        (json!({"from": "bare"}), &["watermark required"]),
        (json!({"sources": {"t": {}}}), &["sources.t no stream"]),
        (
            json!({"sql": "SELECT k FROM s"}),
            &["from not used", "window not used", "select not used"],
        ),
        (
            json!({"window": {"type": "sliding", "slide": "0s"}}),
            &["window.size required", "window.slide zero"],
        ),
        (
            json!({"window": {"type": "tumbling", "size": 60, "gap": "1s"}}),
            &["window.size unit", "window.gap not used"],
        ),
        (
            json!({"window": {"type": "tumbling", "size": "1h", "timezone": "Asia/Tokio"}}),
            &["window.timezone unknown"],
        ),
        (
            json!({"window": {"type": "sliding", "size": "100001s", "slide": "1s"}}),
            &["window.slide 100000"],
        ),
        (
            json!({"window": {"type": "sliding", "size": "1 month", "slide": "1d"}}),
            &["window.size fixed"],
        ),
        (
            json!({"window": {"type": "cumulative", "size": "1m", "step": "2m"}}),
            &["window.step longer"],
        ),
        (
            json!({"window": {"type": "session", "gap": "1s", "gap_expr": "g"}}),
            &["window.gap not used"],
        ),
        (json!({"window": {"type": "count", "size": "5m"}}), &["window.size number of events"]),
        (
            json!({"window": {"type": "count", "size": 5}, "output": "update", "limit": 1}),
            &["output `append`", "limit each time window"],
        ),
        (json!({"window": null}), &["output `update`"]),
        (
            json!({"window": null, "output": "update", "allowed_lateness": "1m"}),
            &["allowed_lateness time window"],
        ),
        (json!({"output": "complete", "allowed_lateness": "1m"}), &["allowed_lateness not used"]),
        (
            json!({"watermark": {"strategy": "monotonous", "delay": "1s", "at": "x"}}),
            &["watermark.delay not used", "watermark.at not used"],
        ),
        (json!({"watermark": {"strategy": "punctuated"}}), &["watermark.when required"]),
        (
            json!({"watermark": {"strategy": "adaptive", "completeness": 2}}),
            &["watermark.max_delay required", "watermark.completeness at most 1"],
        ),
        (
            json!({"watermark": {"delay": "1s", "interval": "1s", "on_idle": "advance"}}),
            &["watermark.interval periodic", "watermark.idle_timeout required"],
        ),
        (
            json!({"sources": {"s": {"time": {"field": "a..b", "timezone": "Mars"}}}}),
            &["sources.s.time.field path", "sources.s.time.timezone Mars"],
        ),
        (
            json!({"time": {"field": "ts", "expr": "_event_time"}}),
            &["time.expr only one", "time.expr defines"],
        ),
        (
            json!({"trigger": {"type": "interval", "max_events": 0}}),
            &["trigger.every required", "trigger.max_events zero"],
        ),
        (
            json!({"trigger": {"every": "1s"}, "start": "latest", "start_offset": 3}),
            &["trigger.every interval", "start_offset `start`"],
        ),
        (
            json!({"dedupe_within": "1m", "limit": 0, "retention": {"max_age": "0"}}),
            &["dedupe_within not used", "limit zero", "retention.max_age zero"],
        ),
        (
            json!({"where": "sum(v) > 1", "select": {"a": "cout(*)", "b": "v", "c": "1 +", "d": "min_by(v)"}, "order_by": ["a sideways"]}),
            &[
                "where aggregate",
                "select.a `COUNT`",
                "select.b not a key",
                "select.c ends too soon",
                "select.d (x, by)",
                "order_by[0] sideways",
            ],
        ),
        (
            json!({"group_by": ["k"], "select": {"k": "count(*)", "total": "sum(v)"}, "having": "totl > 1"}),
            &["select.k another name", "having `total`"],
        ),
    ];
    let world = World::new();
    let base = json!({"from": "s", "window": {"type": "tumbling", "size": "1m"}, "select": {"n": "count(*)"}});
    for (change, expected) in cases {
        let spec = with(base.clone(), change);
        check(&world.refuse(&spec), expected, &spec);
    }
    check(&world.refuse(&json!([])), &[" an object"], &json!([]));
}

#[test]
fn streams_are_refused_with_all_their_faults() {
    let cases: &[(Value, &[&str])] = &[
        (
            json!({"partition": ["a"], "retention": {"max_bytes": 0}}),
            &["partition `partitions`", "retention.max_bytes zero"],
        ),
        (json!({"partitions": ["a", "a", ""]}), &["partitions[1] twice", "partitions[2] empty"]),
        (
            json!({"timestamp_type": "log_append_time", "max_timestamp_after": "1h"}),
            &["max_timestamp_after not used"],
        ),
        (
            json!({"time": {"expr": "nope(upper())"}, "watermark": {"idle_timeout": "1m"}}),
            &["time.expr UPPER", "watermark.idle_timeout `delay`"],
        ),
        (
            json!({"columns": [{"name": "a", "type": "BLOB"}, {"name": "A"}]}),
            &["columns[0].type BLOB", "columns[1].name twice", "columns[1].type required"],
        ),
    ];
    for (settings, expected) in cases {
        let checked = read_stream_settings(settings).and_then(|settings| settings.check());
        check(&checked.unwrap_err(), expected, settings);
    }
}

#[test]
fn specs_just_within_the_rules_are_accepted() {
    let world = World::new();
    let counting = json!({"from": "s", "select": {"n": "count(*)", "gone": null}, "having": null});
    for change in [
        json!({"window": {"type": "sliding", "size": "100000s", "slide": "1s"}, "watermark": {"delay": 0}}),
        json!({"window": {"type": "cumulative", "size": "1d", "step": "1h", "timezone": "Europe/Oslo"}}),
        json!({"from": "bare", "window": {"type": "tumbling", "size": "1m"}, "output": "complete"}),
        json!({"from": "bare", "window": {"type": "count", "size": 2}, "watermark": {"max_future": "off"}}),
        json!({"group_by": ["k"], "order_by": ["n desc"], "limit": 1, "output": "update"}),
    ] {
        let checked = world.accept(&with(counting.clone(), &change));
        assert_eq!(checked.columns.last().unwrap().name, "n");
    }
}
