//! Replays that differ from what is stored, as after an upgrade. Another `where` or another
//! aggregate, put into the control log behind the server's back, stands for other rules.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::world::{World, feed};
use crate::base::codec;
use crate::control::{ControlLog, OlderItems, QueryRecord};
use crate::feed::FeedKind;
use crate::maintenance::verify::verify;
use crate::migration::{last_write, try_replays};
use crate::runtime::checkpoint::{Header, ReplayState};
use crate::store::Generation;

impl World {
    pub fn items(&mut self, query: &str, kind: FeedKind) -> Vec<Value> {
        let items = self.ask(async |service| feed(service, query, kind).await).unwrap();
        items.iter().map(|(_, json)| serde_json::from_str(json).unwrap()).collect()
    }

    fn both_feeds(&mut self, query: &str) -> [Vec<Value>; 2] {
        [FeedKind::Results, FeedKind::Rejects].map(|kind| self.items(query, kind))
    }

    /// The kind and the row of each result after the first `stored`.
    pub fn rows_after(&mut self, query: &str, stored: usize) -> Value {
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
        let (mut definitions, last_write) =
            (control.definitions.clone(), last_write(&store, &control).unwrap());
        for record in definitions.queries.values_mut().map(Arc::make_mut) {
            let counts = record.feeds.stored_end(&store);
            record.older_items = Some(OlderItems { counts, last_write });
            let mark = |record: &QueryRecord| {
                codec::to_bytes(&record.checked().unwrap().plan.fingerprint())
            };
            let old_mark = mark(record);
            if record.name == "q" {
                record.plan = super::stored_plans::plan_of(spec);
            }
            // The release's headers say nothing about replays.
            let checkpoints = store.checkpoints();
            if let Some(mut saved) = checkpoints.load(record.id, Generation::Latest).unwrap() {
                let header: Header = codec::take(&mut saved.header.as_slice()).unwrap();
                saved.header =
                    codec::to_bytes(&Header { replay: ReplayState::default(), ..header });
                // Other rules have the same plan, and so take its checkpoint.
                let first = &mut saved.parts[0];
                let at = first.windows(old_mark.len()).position(|it| it == old_mark).unwrap();
                first.splice(at..at + old_mark.len(), mark(record));
                checkpoints.delete(record.id).unwrap();
                checkpoints.save(record.id, &saved).unwrap();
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
fn a_final_session_is_not_given_again_with_other_bounds() {
    let sessions = totals(json!({"window": {"type": "session", "gap": "30s"}}));
    let events = json!([
        {"t": 10, "k": "a", "v": 5}, {"t": 15, "k": "b", "v": 0}, {"t": 20, "k": "a", "v": 0},
        {"t": 100, "k": "a", "v": 0}, {"t": 200, "k": "a", "v": 1},
    ]);
    let (_, rows) = appended(keeping("v > 0", "v >= 0", &sessions), &events);
    assert_eq!(rows, json!([["on_time", {"k": "b", "n": 0}], ["on_time", {"k": "a", "n": 0}]]));
}

/// The rows that are appended by the replay, by the `later` events, and then by a drain.
fn appended_in_all(specs: [Value; 2], events: &Value, later: &Value) -> Value {
    let (mut world, at_once) = appended(specs, events);
    let stored = world.items("q", FeedKind::Results).len() - at_once.as_array().unwrap().len();
    world.send_each("s", later);
    world.ask(async |service| service.drain("q").await).unwrap();
    world.assert_settled(true);
    world.items("q", FeedKind::Results)[stored..].iter().map(|it| it["row"].clone()).collect()
}

#[test]
fn a_session_that_the_new_rules_would_keep_open_ends_where_it_was_stored() {
    let sessions = totals(json!({"window": {"type": "session", "gap": "30s"}}));
    let events = json!([
        {"t": 10, "k": "a", "v": 1}, {"t": 35, "k": "a", "v": 0}, {"t": 45, "k": "a", "v": 2},
    ]);
    let later = json!([{"t": 50, "k": "a", "v": 4}]);
    let rows = appended_in_all(keeping("v > 0", "v >= 0", &sessions), &events, &later);
    assert_eq!(rows, json!([{"k": "a", "n": 6}]));
}

#[test]
fn a_stored_session_takes_no_event_of_a_key_that_was_another() {
    let sessions = totals(json!({"window": {"type": "session", "gap": "30s"}}));
    // The second event is in no stored row, as if its session were still open.
    let specs = keeping("v <> 2", "v > 0", &sessions);
    let events = json!([{"t": 10, "k": 42, "v": 1}, {"t": 35, "k": "42", "v": 2}, {"t": 45, "k": 7, "v": 4}]);
    let rows = appended_in_all(specs, &events, &json!([]));
    assert_eq!(rows, json!([{"k": 42, "n": 2}, {"k": 7, "n": 4}]));
}

#[test]
fn an_event_that_was_rejected_does_not_shift_the_stored_count_windows() {
    let window = json!({"type": "count", "size": 2});
    let specs = ["avg(w)", "count(w)"]
        .map(|other| totals(json!({"window": window, "select": {"n": "sum(v)", "w": other}})));
    let event = |(v, w): (u8, Value)| json!({"t": 1, "k": "a", "v": v, "w": w});
    let events = [(1, json!(1)), (2, json!("x")), (4, json!(1)), (8, json!(1))].map(event);
    let later = [(16, json!("x")), (32, json!(1)), (64, json!(1))].map(event);
    let rows = appended_in_all(specs, &json!(events), &json!(later));
    assert_eq!(rows, json!([{"k": "a", "n": 24, "w": 2}, {"k": "a", "n": 96, "w": 2}]));
}

#[test]
fn a_replay_that_would_shift_count_windows_fails_and_publishes_nothing() {
    let pairs = totals(json!({"window": {"type": "count", "size": 2}}));
    let [old, new] = keeping("v <> 2", "v > 0", &pairs);
    let mut world = World::started();
    world.register("q", &old);
    world.send_each("s", &json!([1, 2, 4, 8].map(|v| json!({"t": 1, "k": "a", "v": v}))));
    world.change_rules(&new);
    assert!(world.status("q").error.unwrap().contains("which events the open windows held"));
    assert_eq!(world.rows_after("q", 0), json!([["on_time", {"k": "a", "n": 5}]]));
}

#[test]
fn count_windows_that_take_the_same_events_carry_on_with_other_values() {
    let pairs = |n| totals(json!({"window": {"type": "count", "size": 2}, "select": {"n": n}}));
    let event = |v: u8| json!({"t": 1, "k": "a", "v": v});
    let (events, later) = (json!([1, 2, 4].map(event)), json!([event(8)]));
    let rows = appended_in_all([pairs("min(v)"), pairs("sum(v)")], &events, &later);
    assert_eq!(rows, json!([{"k": "a", "n": 12}]));
}

/// The rows that are appended if `later` is stored before the replay, or only after it.
fn appended_either_way([old, new]: &[Value; 2], events: &str, later: &str) -> [Value; 2] {
    [true, false].map(|is_before| {
        let mut world = World::started();
        world.register("q", old);
        world.send("s", events).unwrap();
        let stored = world.items("q", FeedKind::Results).len();
        if is_before {
            world.are_runners_stalled = true;
            world.send("s", later).unwrap();
            world.are_runners_stalled = false;
        }
        world.change_rules(new);
        if !is_before {
            world.items("q", FeedKind::Results);
            world.send("s", later).unwrap();
        }
        world.rows_after("q", stored)
    })
}

#[test]
fn input_after_the_stored_results_gives_the_same_rows_whenever_it_comes() {
    let (events, later) = (
        "{\"t\":1,\"k\":\"a\",\"v\":1}\n{\"t\":2,\"k\":\"a\",\"v\":2}",
        r#"{"t":2,"k":"a","v":4}"#,
    );
    let rows = keeping("v > 0", "v <> 2", &timed(json!({"select": {"k": "k"}})));
    let expected = json!([["on_time", {"k": "a"}]]);
    assert_eq!(appended_either_way(&rows, events, later), [(); 2].map(|()| expected.clone()));
    let running = keeping("v > 0", "v <> 2", &totals(json!({"window": null, "output": "update"})));
    let expected = json!([["early", {"k": "a", "n": 1}], ["early", {"k": "a", "n": 5}]]);
    assert_eq!(appended_either_way(&running, events, later), [(); 2].map(|()| expected.clone()));
}

/// A killed server whose `q` has a row for `v` 1, and of a batch of 2 and 3 only the first.
fn with_a_cut_batch(spec: &Value) -> World {
    let event = |v: u8| json!({"t": 1, "v": v, "k": "k".repeat(100_000 * usize::from(v / 2))});
    let mut world = World::started();
    world.register("q", spec);
    world.send_each("s", &json!([event(1)]));
    world.send("s", &format!("{}\n{}", event(2), event(3))).unwrap();
    world.items("q", FeedKind::Results);
    world.kill();
    // A large row fills a frame, and this tears the last.
    let results = world.disk.files("results-").remove(0);
    world.disk.edit_file(&results, |bytes| bytes.truncate(bytes.len() - 100));
    world
}

#[test]
fn later_input_is_not_compared_with_a_feed_that_ends_inside_a_batch() {
    let [old, new] = keeping("v > 0", "_offset > 0", &timed(json!({})));
    let mut world = with_a_cut_batch(&old);
    world.change_rules(&new);
    world.are_runners_stalled = true;
    world.send("s", &json!({"t": 1, "v": 1, "k": ""}).to_string()).unwrap();
    world.are_runners_stalled = false;
    let results = world.items("q", FeedKind::Results);
    assert_eq!(
        Value::from_iter(results.iter().map(|it| it["row"]["v"].clone())),
        json!([1, 2, 3, 1])
    );
}

#[test]
fn a_replay_that_lacks_a_row_of_a_cut_batch_is_refused() {
    for (condition, is_refused) in [("v <> 1", false), ("v <> 2", true)] {
        let [old, new] = keeping("v > 0", condition, &timed(json!({})));
        let mut world = with_a_cut_batch(&old);
        world.change_rules(&new);
        world.kill();
        let store = world.disk.open().unwrap();
        let control = ControlLog::open(&store).unwrap();
        let outcome = try_replays(&store, &control, &control.definitions, 1 << 30);
        assert_eq!(outcome.is_err_and(|it| it.to_string().contains("`q`")), is_refused);
    }
}

#[test]
fn a_late_row_whose_window_is_gone_stays_beside_those_of_overlapping_windows() {
    let window = json!({"type": "sliding", "size": "10s", "slide": "5s"});
    let [old, new] =
        keeping("v > 0", "v <> 2", &totals(json!({"window": window, "allowed_lateness": "20s"})));
    let event = |(t, k, v): (u8, &str, u8)| json!({"t": t, "k": k, "v": v});
    let mut world = World::started();
    world.register("q", &old);
    world.send_each("s", &json!([(11, "a", 1), (22, "x", 1)].map(event)));
    world.rest();
    world.send_each(
        "s",
        &json!([(22, "x", 1), (12, "a", 2), (18, "a", 4), (99, "x", 1)].map(event)),
    );
    let stored = world.items("q", FeedKind::Results).len();
    world.change_rules(&new);
    assert_eq!(world.rows_after("q", stored), json!([["late", {"k": "a", "n": 5}]]));
}

#[test]
fn a_late_row_whose_window_is_gone_is_retracted_if_an_open_session_has_its_events() {
    let events = |all: &[(u8, &str, u8)]| {
        Value::from_iter(all.iter().map(|(t, k, v)| json!({"t": t, "k": k, "v": v})))
    };
    // Only the new rules keep the event that holds the session open.
    let window = json!({"type": "session", "gap": "30s"});
    let sessions = totals(json!({"window": window, "allowed_lateness": "10s"}));
    let sent = events(&[(10, "a", 1), (38, "a", 0), (45, "x", 2), (10, "a", 4), (60, "x", 8)]);
    let (_, rows) = appended(keeping("v > 0", "v >= 0", &sessions), &sent);
    assert_eq!(rows, json!([["retract", {"k": "a", "n": 5}]]));
}

#[test]
fn the_events_of_a_final_row_are_not_given_again_under_another_key() {
    let specs = ["lower(k)", "upper(k)"].map(|key| {
        let sql = format!(
            "SELECT {key} AS k, sum(v) AS n FROM TUMBLE(TABLE s, DESCRIPTOR(t), INTERVAL '10' SECOND) \
             GROUP BY window_start, window_end, {key}"
        );
        timed(json!({"from": null, "sql": sql}))
    });
    let rows = appended_in_all(specs, &events(), &json!([]));
    assert_eq!(rows, json!([{"k": "A", "n": 16}]));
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
fn a_row_that_could_still_change_is_retracted_when_the_replay_has_it_under_another_key() {
    let spec = |key: &str| {
        let sql = format!(
            "SELECT {key} AS k, sum(v) AS n FROM TUMBLE(TABLE s, DESCRIPTOR(t), INTERVAL '10' SECOND) \
             GROUP BY window_start, window_end, {key}"
        );
        timed(json!({"from": null, "sql": sql, "allowed_lateness": "30s"}))
    };
    // The window is still held, or is gone.
    for end in [16, 100] {
        let events = [(1, "a", 1), (2, "A", 2), (15, "x", 4), (end, "x", 8)];
        let events = Value::from_iter(events.map(|(t, k, v)| json!({"t": t, "k": k, "v": v})));
        let (_, rows) = appended([spec("trim(k)"), spec("lower(k)")], &events);
        assert_eq!(rows, json!([["retract", {"k": "A", "n": 2}], ["on_time", {"k": "a", "n": 3}]]));
    }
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
fn a_row_with_other_values_is_not_appended_because_a_later_one_has_them_too() {
    let specs = ["v > 2", "v > 1"].map(|it| timed(json!({"select": {"is_large": it}})));
    assert_eq!(appended(specs, &events()).1, json!([]));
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

/// The rows that a consumer holds after these results, by window and key, and whether each is final.
fn applied(results: &[Value]) -> BTreeMap<String, (Value, bool)> {
    let mut rows = BTreeMap::<_, (_, bool)>::new();
    for result in results {
        let group = json!([result["window"], result["key"]]).to_string();
        assert!(
            rows.get(&group).is_none_or(|(_, is_final)| !is_final),
            "{result} follows a final row"
        );
        match result["kind"].as_str() {
            Some("reset") => rows.clear(),
            Some("retract") => assert!(rows.remove(&group).is_some(), "{result} is not held"),
            _ => drop(rows.insert(group, (result["row"].clone(), result["final"] == true))),
        }
    }
    rows
}

#[test]
fn a_consumer_ends_with_the_rows_of_the_new_rules_but_for_those_that_were_final() {
    let windows = [
        json!({"type": "tumbling", "size": "10s"}),
        json!({"type": "sliding", "size": "10s", "slide": "5s"}),
        json!({"type": "cumulative", "size": "20s", "step": "5s"}),
    ];
    let outputs = [
        json!({}),
        json!({"output": "update"}),
        json!({"output": "update", "having": "n < 12"}),
        json!({"output": "update", "window": null, "order_by": ["n desc"], "limit": 2}),
        json!({"output": "complete"}),
    ];
    for seed in 0..90 {
        let mut random = fastrand::Rng::with_seed(seed);
        let window = json!({"window": windows[seed as usize % 3], "watermark": {"delay": "3s"}});
        let spec = with(totals(window), outputs[seed as usize % 5].clone());
        let [old, new] = [(); 2].map(|()| format!("v % 4 <> {}", random.u8(..5)));
        let [old, new] = keeping(&old, &new, &spec);
        let mut event = |n: u64| json!({"t": n * 2 + random.u64(..4), "k": random.u8(..3), "v": random.u8(1..9)});
        let [saved, replayed, later] =
            [0..5, 5..15, 15..20].map(|ns| ns.map(&mut event).collect::<Value>());

        let mut world = World::new(seed);
        world.start().unwrap();
        // The event after the rest brings on the last checkpoint. Both specs keep all up to there, so
        // that `twin` has the same state.
        let [old, new] = [old, new].map(|spec| {
            let condition = format!("_offset <= 5 OR {}", spec["where"].as_str().unwrap());
            with(spec, json!({"where": condition}))
        });
        world.register("q", &old);
        world.send_each("s", &saved);
        world.rest();
        world.send_each("s", &replayed);
        let stored = world.items("q", FeedKind::Results);
        world.change_rules(&new);
        world.register("twin", &new);
        world.assert_settled(seed % 2 == 0);
        world.send_each("s", &later);
        let [results, twin] = ["q", "twin"].map(|query| {
            world.ask(async |service| service.drain(query).await).unwrap();
            world.items(query, FeedKind::Results)
        });
        assert_eq!(results[..stored.len()], stored, "seed {seed}");
        let mut expected = applied(&twin);
        expected.extend(applied(&stored).into_iter().filter(|(_, (_, is_final))| *is_final));
        assert_eq!(applied(&results), expected, "seed {seed}");
        world.assert_settled(true);
    }
}

#[test]
fn sessions_count_no_event_twice_and_lose_none_that_both_rules_keep() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (window, output) = (json!({"type": "session", "gap": "4s"}), ["append", "update"]);
        let spec = totals(json!({"window": window, "output": output[seed as usize % 2]}));
        let left_out = [(); 2].map(|()| random.u64(..4));
        let [old, new] = left_out.map(|rest| format!("_offset <= 5 OR _offset % 3 <> {rest}"));
        let [old, new] = keeping(&old, &new, &spec);
        let mut event = |n: u64| json!({"t": n * 2, "k": random.u8(..2), "v": 1 << n});
        let [saved, replayed, later] =
            [0..5, 5..15, 15..20].map(|ns| ns.map(&mut event).collect::<Value>());

        let mut world = World::new(seed);
        world.start().unwrap();
        world.register("q", &old);
        world.send_each("s", &saved);
        world.rest();
        world.send_each("s", &replayed);
        world.change_rules(&new);
        world.assert_settled(seed % 4 < 2);
        world.send_each("s", &later);
        world.ask(async |service| service.drain("q").await).unwrap();
        let mut counted = 0;
        for (row, _) in applied(&world.items("q", FeedKind::Results)).into_values() {
            let events = row["n"].as_u64().unwrap();
            assert_eq!(counted & events, 0, "seed {seed}");
            counted |= events;
        }
        let kept = (0..20).filter(|n| *n <= 5 || !left_out.contains(&(n % 3)));
        assert_eq!(Vec::from_iter(kept.filter(|n| counted & 1 << n == 0)), [0; 0], "seed {seed}");
    }
}
