//! The migration, and replays that differ from what is stored. Another `where` or another
//! aggregate, put into the control log behind the server's back, stands for other rules.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use super::faults::counting;
use super::world::{World, feed};
use crate::plan::read_query_spec;
use crate::service::FeedKind;
use crate::service::control::ControlLog;
use crate::service::verify::verify;

impl World {
    pub fn items(&mut self, query: &str, kind: FeedKind) -> Vec<Value> {
        let items = self.ask(async |service| feed(service, query, kind).await).unwrap();
        items.iter().map(|(_, json)| serde_json::from_str(json).unwrap()).collect()
    }

    fn both_feeds(&mut self, query: &str) -> [Vec<Value>; 2] {
        [FeedKind::Results, FeedKind::Rejects].map(|kind| self.items(query, kind))
    }

    /// The kind and the row of each result after the first `stored`.
    fn rows_after(&mut self, query: &str, stored: usize) -> Value {
        let results = self.items(query, FeedKind::Results);
        results[stored..].iter().map(|result| json!([result["kind"], result["row"]])).collect()
    }

    fn send_each(&mut self, stream: &str, events: &Value) {
        for event in events.as_array().unwrap() {
            self.send(stream, &event.to_string()).unwrap();
            self.idle(5);
        }
    }

    fn kill_and_start(&mut self) {
        self.kill();
        self.start().unwrap();
    }

    /// Kills the server, and starts one that gives `q` the meaning of that spec.
    fn change_rules(&mut self, spec: &Value) {
        self.kill();
        let store = self.disk.open().unwrap();
        let mut control = ControlLog::open(&store).unwrap();
        let mut definitions = control.definitions.clone();
        for record in definitions.queries.values_mut().map(Arc::make_mut) {
            record.has_older_results = true;
            if record.name == "q" {
                record.spec = read_query_spec(spec).unwrap();
            }
        }
        control.replace(definitions).unwrap();
        self.start().unwrap();
    }

    /// No other replay adds to the feeds of `q`, from whichever point it starts, and they verify.
    fn assert_settled(&mut self, can_replay_from_start: bool) {
        let settled = self.both_feeds("q");
        self.kill_and_start();
        assert_eq!(self.both_feeds("q"), settled);
        self.rest();
        self.kill();
        assert_eq!(verify(self.disk.open().unwrap()).unwrap().problems, [""; 0]);
        if can_replay_from_start {
            self.disk.edit_checkpoint_values(|values| values.clear());
        }
        self.kill_and_start();
        assert_eq!(self.both_feeds("q"), settled);
    }
}

fn with(mut spec: Value, changes: Value) -> Value {
    spec.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    spec
}

fn timed(changes: Value) -> Value {
    let time = json!({"field": "t", "format": "epoch_s"});
    with(json!({"from": "s", "time": time, "watermark": {"delay": "0s"}}), changes)
}

fn totals(changes: Value) -> Value {
    let window = json!({"type": "tumbling", "size": "10s"});
    with(timed(json!({"window": window, "group_by": ["k"], "select": {"n": "sum(v)"}})), changes)
}

/// Runs `q` on the events under the old spec and then under the new one. Checks that what was
/// stored stays, and gives what was appended to the results.
fn appended([old, new]: [Value; 2], events: &Value) -> (World, Value) {
    let mut world = World::started();
    world.register("q", &old);
    world.send_each("s", events);
    let stored = world.both_feeds("q");
    world.change_rules(&new);
    for (now, stored) in world.both_feeds("q").iter().zip(&stored) {
        assert_eq!(now[..stored.len()], *stored);
    }
    let rows = world.rows_after("q", stored[0].len());
    world.assert_settled(true);
    (world, rows)
}

fn keeping(old: &str, new: &str, spec: &Value) -> [Value; 2] {
    [old, new].map(|condition| with(spec.clone(), json!({"where": condition})))
}

fn events() -> Value {
    json!([
        {"t": 1, "k": "a", "v": 1}, {"t": 2, "k": "b", "v": 2}, {"t": 3, "k": "a", "v": 4},
        {"t": 11, "k": "c", "v": 8}, {"t": 21, "k": "a", "v": 16},
    ])
}

#[test]
fn a_missing_final_row_is_appended_and_a_changed_one_is_not_given_twice() {
    let (mut world, rows) =
        appended(keeping("v NOT IN (2, 4)", "v > 0", &totals(json!({}))), &events());
    assert_eq!(rows, json!([["on_time", {"k": "b", "n": 2}]]));
    world.send_each("s", &json!([{"t": 31, "k": "a", "v": 1}]));
    assert_eq!(world.rows_after("q", 3), json!([["on_time", {"k": "a", "n": 16}]]));
}

#[test]
fn a_replay_with_fewer_results_swallows_no_later_one() {
    let (mut world, rows) = appended(keeping("v > 0", "k = 'a'", &totals(json!({}))), &events());
    assert_eq!(rows, json!([]));
    world.send_each("s", &json!([{"t": 31, "k": "a", "v": 1}]));
    assert_eq!(world.rows_after("q", 3), json!([["on_time", {"k": "a", "n": 16}]]));
}

#[test]
fn a_final_row_that_the_new_watermark_reaches_later_is_not_given_again() {
    let specs = [totals(json!({})), totals(json!({"watermark": {"delay": "5s"}}))];
    let (mut world, rows) = appended(specs, &events());
    assert_eq!(rows, json!([]));
    world.rest();
    world.kill_and_start();
    world.send_each("s", &json!([{"t": 18, "k": "d", "v": 1}, {"t": 40, "k": "a", "v": 1}]));
    let expected = json!([["on_time", {"k": "d", "n": 1}], ["on_time", {"k": "a", "n": 16}]]);
    assert_eq!(world.rows_after("q", 3), expected);
    world.assert_settled(true);
}

#[test]
fn rows_that_can_change_are_brought_to_the_new_values() {
    let running = totals(json!({"window": null, "output": "update"}));
    let (_, rows) = appended(keeping("v <> 8", "v NOT IN (2, 16)", &running), &events());
    let expected = json!([
        ["retract", {"k": "b", "n": 2}], ["early", {"k": "c", "n": 8}], ["early", {"k": "a", "n": 5}]
    ]);
    assert_eq!(rows, expected);
}

#[test]
fn only_a_row_that_consumers_hold_is_retracted() {
    let spec = totals(json!({"window": null, "output": "update", "having": "n < 5"}));
    let events = json!([
        {"t": 1, "k": "a", "v": 1}, {"t": 2, "k": "b", "v": 2},
        {"t": 3, "k": "a", "v": 8}, {"t": 4, "k": "b", "v": 8}, {"t": 5, "k": "c", "v": 1},
    ]);
    let (_, rows) = appended(keeping("v = 1", "v > 0", &spec), &events);
    assert_eq!(rows, json!([["retract", {"k": "a", "n": 1}]]));
}

#[test]
fn complete_output_gets_one_more_snapshot() {
    let complete = totals(json!({"window": null, "output": "complete"}));
    let (_, rows) = appended(keeping("k <> 'c'", "k <> 'b'", &complete), &events());
    let expected = json!([["reset", null], ["snapshot", {"k": "a", "n": 21}], ["snapshot", {"k": "c", "n": 8}]]);
    assert_eq!(rows, expected);
}

#[test]
fn a_row_with_no_key_is_appended_if_it_is_new_and_not_if_its_values_are() {
    let old = timed(json!({"select": {"v": "v"}, "where": "v <> 4"}));
    let new = timed(json!({"select": {"v": "v + 100"}, "where": "v <> 2"}));
    assert_eq!(appended([old, new], &events()).1, json!([["on_time", {"v": 104}]]));
}

#[test]
fn a_match_that_a_join_missed_is_appended() {
    let join = |shift| {
        let side = "TUMBLE(TABLE s, DESCRIPTOR(t), INTERVAL '10' SECOND)";
        let sql = format!(
            "SELECT l.v, r.v AS other FROM {side} l LEFT JOIN {side} r ON l.v + {shift} = r.v \
             AND l.window_start = r.window_start AND l.window_end = r.window_end"
        );
        timed(json!({"from": null, "sql": sql}))
    };
    let (_, rows) = appended([join(100), join(2)], &events());
    assert_eq!(rows, json!([["on_time", {"v": 2, "other": 4}]]));
}

#[test]
fn each_rejected_event_is_listed_once() {
    let events = json!([
        {"t": 1, "v": "x", "w": 1}, {"t": 2, "v": 1, "w": "x"}, {"t": 3, "v": "x", "w": "y"},
        {"t": 4, "v": "x", "w": 1},
    ]);
    let specs = ["sum(v)", "sum(w)"].map(|sum| totals(json!({"select": {"n": sum}})));
    let (mut world, _) = appended(specs, &events);
    world.send_each("s", &json!([{"t": 5, "w": "x"}]));
    let rejects = world.items("q", FeedKind::Rejects);
    assert_eq!(
        Value::from_iter(rejects.iter().map(|it| it["offset"].clone())),
        json!([0, 2, 3, 1, 4])
    );
}

#[test]
fn a_query_that_reads_an_amended_one_counts_each_of_its_rows_once() {
    let mut world = World::started();
    let [old, new] = keeping("v <> 2", "v <> 8", &totals(json!({})));
    world.register("q", &old);
    world.register(
        "all",
        &json!({"from": "queries.q", "select": {"n": "sum(n)"}, "output": "update"}),
    );
    world.send_each("s", &events());
    let stored = world.items("all", FeedKind::Results);
    world.change_rules(&new);
    world.send_each("s", &json!([{"t": 31, "k": "a", "v": 1}]));
    for _ in 0..2 {
        let results = world.items("all", FeedKind::Results);
        assert_eq!(results[..stored.len()], stored);
        assert_eq!(results.last().unwrap()["row"]["n"], 31);
        world.assert_settled(true);
    }
}

#[test]
fn results_that_retention_has_removed_are_not_given_again() {
    for (old, new) in [("v > 0", "v > 0"), ("v > 0", "v > 2"), ("v > 2", "v > 0")] {
        let spec = timed(json!({"select": {"v": "v"}, "retention": {"max_age": "1h"}}));
        let [old, new] = keeping(old, new, &spec);
        let mut world = World::started();
        world.register("q", &old);
        world.send_each("s", &events());
        (0..2).for_each(|_| world.idle(3_600_000));
        world.send_each("s", &json!([{"t": 30, "v": 32}, {"t": 31, "v": 64}]));
        let stored = world.items("q", FeedKind::Results);
        assert_eq!(stored.len(), 2);
        world.kill();
        world.disk.edit_checkpoint_values(|values| values.clear());
        world.change_rules(&new);
        assert_eq!(world.items("q", FeedKind::Results), stored);
        world.send_each("s", &json!([{"t": 32, "v": 128}]));
        assert_eq!(world.rows_after("q", 2), json!([["on_time", {"v": 128}]]));
    }
}

#[test]
fn verify_still_compares_what_was_given_after_the_rules_changed() {
    let (mut world, _) = appended(keeping("v > 2", "v > 0", &totals(json!({}))), &events());
    world.rest();
    world.send_each("s", &json!([{"t": 31, "k": "a", "v": 1}]));
    world.kill();
    let replay = verify(world.disk.open().unwrap()).unwrap().replays.remove(0);
    assert_eq!((replay.compared, replay.is_from_checkpoint), (Some(1), true));
}

const FORMAT: &str = "/data/FORMAT";

fn world_of_format_1(seed: u64) -> World {
    let mut world = World::new(seed);
    world.start().unwrap();
    world.register("q", &counting("s"));
    world.send("s", r#"{"k":1}"#).unwrap();
    world.kill();
    world.disk.edit_file(Path::new(FORMAT), |bytes| *bytes = b"tidegate format 1\n".to_vec());
    world
}

/// The files outside the control log, which a migration must leave as they are.
fn other_logs(world: &World) -> Vec<Vec<u8>> {
    let files = world.disk.files("stream-").into_iter();
    files.map(|file| world.disk.edit_file(&file, |bytes| bytes.clone())).collect()
}

#[test]
fn a_migration_that_is_cut_short_at_any_write_starts_over() {
    let mut unfinished = 0;
    for seed in 0..120 {
        let mut world = world_of_format_1(seed);
        let before = other_logs(&world);
        match seed % 3 {
            0 => world.disk.set_free_bytes(Some(seed * 10)),
            _ => world.disk.crash_after(seed / 6),
        }
        let has_started = world.start().is_ok();
        if seed % 3 == 1 {
            world.power_cut()
        } else {
            world.kill()
        }
        world.disk.set_free_bytes(None);

        let store = world.disk.open().unwrap();
        let definitions = ControlLog::open(&store).unwrap().definitions;
        assert!(store.format() == 1 || definitions.queries["q"].has_older_results, "seed {seed}");
        assert!(store.format() == 2 || !has_started, "seed {seed}");
        assert_eq!(other_logs(&world), before, "seed {seed}");
        unfinished += u32::from(store.format() == 1);

        world.start().unwrap();
        assert!(world.shared().query("q").unwrap().record().has_older_results, "seed {seed}");
        assert_eq!(world.rows_after("q", 0), json!([["early", {"k": 1, "n": 1}]]), "seed {seed}");
        let format = world.disk.edit_file(Path::new(FORMAT), |bytes| bytes.clone());
        assert_eq!(format, b"tidegate format 2\n");
    }
    assert!((1..120).contains(&unfinished), "{unfinished}");
}
