//! Rows that change, on their way through the feeds of several queries.

use serde_json::{Value, json};

use super::world::World;
use crate::engine::Cursor;

#[test]
fn an_hour_is_corrected_when_a_minute_is_also_after_a_power_cut() {
    let mut world = World::started();
    let sums = |from: &str, size: &str| {
        json!({"from": from, "window": {"type": "tumbling", "size": size},
               "group_by": ["k"], "select": {"v": "sum(v)"}, "having": "v < 100"})
    };
    let mut minutes = sums("s", "1m");
    minutes["time"] = json!({"field": "ts", "format": "epoch_s"});
    (minutes["watermark"], minutes["allowed_lateness"]) = (json!({"delay": "0s"}), json!("2h"));
    world.register("minutes", &minutes);
    world.register("passed", &json!({"from": "queries.minutes", "where": "v > 0"}));
    world.register("hours", &sums("queries.passed", "1h"));
    let events = [(0, 1), (60, 2), (3600, 0), (61, 4), (1, 100), (62, -6)];
    for (number, (ts, v)) in events.into_iter().enumerate() {
        world.send("s", &json!({"ts": ts, "k": "a", "v": v}).to_string()).unwrap();
        if number % 2 == 0 {
            world.rest();
        }
        world.power_cut();
        world.start().unwrap();
    }
    let row = |kind: &str, v: i64| json!([kind, {"k": "a", "v": v}]);
    let expected = [row("on_time", 3), row("late", 7), row("late", 6), row("retract", 6)];
    assert_eq!(world.rows_after("hours", 0), json!(expected));
}

#[test]
fn a_batch_that_is_read_in_pieces_is_still_one_batch() {
    const KEYS: u64 = 20_000;
    let mut world = World::started();
    let window = json!({"type": "tumbling", "size": "1m"});
    world.register(
        "minutes",
        &json!({"from": "s", "time": {"field": "ts", "format": "epoch_s"}, "window": window,
                "watermark": {"delay": "0s"}, "group_by": ["k"], "select": {"v": "count(*)"}}),
    );
    let mut reader = json!({"from": "queries.minutes", "output": "update",
                            "select": {"n": "count(*)", "k": "sum(k)", "at": "max(_offset)"}});
    world.register("whole", &reader);
    // One cut falls on the end of a piece, and the others within one.
    for cap in [8192, 9000] {
        reader["trigger"] = json!({"type": "continuous", "max_events": cap});
        world.register(&format!("by_{cap}"), &reader);
    }
    let events = String::from_iter((1..=KEYS).map(|k| format!("{}\n", json!({"ts": 0, "k": k}))));
    world.send("s", &events).unwrap();
    world.send("s", r#"{"ts": 60, "k": 0}"#).unwrap();
    let after = |counts: &[u64]| {
        let row = |n: &u64| json!(["early", {"n": n, "k": n * (n + 1) / 2, "at": n}]);
        Value::from_iter(counts.iter().map(row))
    };
    assert_eq!(world.rows_after("whole", 0), after(&[KEYS]));
    assert_eq!(world.rows_after("by_8192", 0), after(&[8192, 16_384, KEYS]));
    assert_eq!(world.rows_after("by_9000", 0), after(&[9000, 18_000, KEYS]));

    let mut batches = world.parts().catalog.query("minutes").unwrap().batches();
    let last = world.parts().catalog.query("minutes").unwrap().feeds.results.end().batches - 1;
    let mut shape = |event| {
        let entry = batches.piece(Cursor { entry: last, event }).unwrap().unwrap();
        (entry.first_offset, entry.content.events().unwrap().len(), entry.content.piece().after)
    };
    assert_eq!([shape(9000), shape(0)], [(9001, 8192, 2808), (1, 8192, 11_808)]);
    assert_eq!(batches.tail(last, 10).unwrap().unwrap().first_offset, KEYS - 9);
}
