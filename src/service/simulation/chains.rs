//! Rows that change, on their way through the feeds of several queries.

use serde_json::json;

use super::world::World;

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
