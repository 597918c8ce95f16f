//! Queries in which one event can change any later row. Their repairs take up earlier ones.

use serde_json::{Value, json};

use super::millis;
use crate::service::simulation::world::World;

const HOUR: i64 = 3600;
const EVENTS_PER_HOUR: u64 = 30;

/// Chains of queries, in which `@` stands for the name of the first.
fn shapes() -> Vec<Vec<Value>> {
    let sql = |text: &str| json!({"sql": text});
    let by_key = |window: Value| json!({"from": "s", "window": window, "group_by": ["k"], "select": {"v": "sum(v)"}});
    let scoped = |mut spec: Value| {
        spec["watermark"] = json!({"scope": "key"});
        spec
    };
    let tumbling = by_key(json!({"type": "tumbling", "size": "5m"}));
    let filled = json!({"type": "tumbling", "size": "5m", "fill": {"with": "zero", "for": "20m"}});
    let total = json!({"from": "queries.@", "select": {"v": "sum(v)"}, "output": "update"});
    let mut hourly = by_key(json!({"type": "tumbling", "size": "1h"}));
    hourly["from"] = json!("queries.@");
    let alert = json!({"from": "s", "group_by": ["k"], "select": {"k": "k", "v": "v"},
                       "alert": {"when": "v > 50", "for": "1m"}});
    let nested = "SELECT k, sum(v) AS v FROM (SELECT k, max(v) AS v \
                  FROM TUMBLE(TABLE s, DESCRIPTOR(ts), INTERVAL '5' MINUTE) \
                  GROUP BY window_start, window_end, k) GROUP BY k";
    vec![
        vec![tumbling.clone(), total],
        vec![json!({"sql": nested, "output": "update"})],
        vec![sql("SELECT k, sum(v) OVER (PARTITION BY k ORDER BY ts) AS v FROM s")],
        vec![sql("SELECT k, lag(v) OVER (PARTITION BY k ORDER BY ts) AS v FROM s")],
        vec![sql("SELECT * FROM s MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts MEASURES b.v AS v \
             PATTERN (a b) DEFINE a AS v < 50, b AS v > 50)")],
        vec![by_key(json!({"type": "session", "gap_expr": "v + 1"}))],
        vec![scoped(by_key(json!({"type": "session", "gap": "1m"})))],
        vec![scoped(by_key(filled))],
        vec![scoped(tumbling), hourly],
        vec![alert.clone()],
        vec![scoped(alert)],
    ]
}

impl World {
    /// Gives the name of the last.
    fn register_chain(&mut self, name: &str, chain: &[Value], is_patient: bool) -> String {
        let mut first = chain[0].clone();
        first["time"] = json!({"field": "ts", "format": "epoch_ms"});
        if is_patient || first["watermark"]["delay"].is_null() {
            first["watermark"]["delay"] = json!(if is_patient { "100d" } else { "0s" });
        }
        self.register(name, &first);
        let Some(reader) = chain.get(1) else { return name.to_owned() };
        let reader = serde_json::from_str(&reader.to_string().replace('@', name)).unwrap();
        self.register(&format!("{name}_reader"), &reader);
        format!("{name}_reader")
    }

    /// That hour's events, and then one that is so many hours old.
    fn send_hour(&mut self, hour: i64, hours_late: i64) {
        let event = |time: i64, key: i64, value: i64| {
            json!({"ts": millis(time), "k": key, "v": value}).to_string()
        };
        let on_time = (1..EVENTS_PER_HOUR.cast_signed())
            .map(|count| event(hour * HOUR + 120 * count, count % 2, count % 7));
        self.send("s", &Vec::from_iter(on_time).join("\n")).unwrap();
        self.send("s", &event((hour - hours_late) * HOUR + 1000 + hour, hour % 2, 60)).unwrap();
    }

    /// Gives how many events the repairs of `last` have read so far.
    fn repair_chain(&mut self, last: &str) -> u64 {
        self.repair("q", None);
        self.status(last).repairs.totals.events_read
    }

    fn assert_is_complete(mut self, chain: &[Value], last: &str) {
        let patient = self.register_chain("p", chain, true);
        for query in ["q", last, "p", &patient] {
            self.drain(query);
        }
        let expected = self.held_rows(&patient);
        assert!(!expected.is_empty() && self.held_rows(last) == expected, "in {chain:?}");
        self.assert_replays_agree();
    }
}

#[test]
fn an_hourly_repair_reads_as_much_after_sixty_hours_as_after_six() {
    for chain in shapes() {
        let mut world = World::started();
        let last = world.register_chain("q", &chain, false);
        let mut totals = vec![0];
        for hour in 0..60 {
            world.send_hour(hour, 1);
            totals.push(world.repair_chain(&last));
        }
        let [early, late] = [6, 60].map(|hours| totals[hours] - totals[hours - 2]);
        assert!(0 < late && late <= early + early / 2, "{early} and then {late} in {chain:?}");
        // A reader goes back to before the rows that are being corrected.
        let hours_read = if chain.len() == 1 { 1 } else { 4 };
        assert!(totals[60] <= 60 * EVENTS_PER_HOUR * hours_read, "{totals:?} in {chain:?}");
        assert!(world.status(&last).repairs.totals.corrections >= 30, "in {chain:?}");
        world.assert_is_complete(&chain, &last);
    }
}

#[test]
fn an_event_from_before_the_latest_base_costs_a_multiple_of_its_age() {
    for chain in shapes().into_iter().take(3) {
        let mut world = World::started();
        let (last, mut total) = (world.register_chain("q", &chain, false), 0);
        for hour in 0..80 {
            world.send_hour(hour, if hour == 70 { 6 } else { 1 });
            let before = std::mem::replace(&mut total, world.repair_chain(&last));
            let hours = (total - before) / EVENTS_PER_HOUR;
            assert!(hours <= if hour == 70 { 24 } else { 10 }, "{hours} at {hour} in {chain:?}");
        }
        world.assert_is_complete(&chain, &last);
    }
}

#[test]
fn a_base_outlasts_a_restart_and_the_events_that_it_was_made_of() {
    let (mut world, chain) = (World::started(), &shapes()[1]);
    world.register_chain("q", chain, false);
    world.send_hour(0, 0);
    world.keep_for("s", "3h");
    for hour in 1..12 {
        world.send_hour(hour, 1);
        assert_eq!(world.repair("q", None).events_repaired, if hour == 1 { 2 } else { 1 });
        world.idle(3_600_000);
        world.rest();
        world.kill();
        world.start().unwrap();
    }
    let stream = world.parts().catalog.stream("s").unwrap();
    assert!(stream.events().unwrap().log.start().frame > 2);
    world.send_hour(12, 12);
    assert_eq!(world.try_repair("q", None).err().map(|it| it.code()), Some("repair_input_removed"));
    assert_eq!(world.status("q").lost_events(), 1);
}

#[test]
fn a_base_is_given_up_for_an_event_that_only_a_set_back_clock_kept_from_being_late() {
    let (mut world, mut chain) = (World::started(), shapes().pop().unwrap());
    chain[0]["watermark"]["delay"] = json!("10s");
    chain[0]["alert"]["for"] = json!("0s");
    world.register_chain("q", &chain, false);
    for (time, value) in [(100, 0), (200, 0), (150, 0), (152, 0), (155, 0), (148, 60)] {
        world.pass(5000);
        world.send("s", &json!({"ts": millis(time), "k": 0, "v": value}).to_string()).unwrap();
        if time == 150 {
            world.repair("q", None);
        }
    }
    assert!(world.repair("q", None).events_read >= 6);
    world.assert_is_complete(&chain, "q");
}
