//! Single repairs: their cost, their place among live rows, retention, and those done unasked.

use serde_json::{Value, json};

use super::{millis, span};
use crate::engine::RepairState;
use crate::feed::FeedKind;
use crate::service::simulation::world::World;

const HOUR: i64 = 3600;

fn counts_by(window: &Value) -> Value {
    json!({"from": "s", "time": {"field": "ts", "format": "epoch_ms"}, "watermark": {"delay": "0s"},
           "window": window, "select": {"n": "count(*)"}})
}

fn hourly() -> Value {
    counts_by(&json!({"type": "tumbling", "size": "1h"}))
}

impl World {
    fn send_at(&mut self, times: impl IntoIterator<Item = i64>) {
        let lines = times.into_iter().map(|time| json!({"ts": millis(time)}).to_string());
        self.send("s", &Vec::from_iter(lines).join("\n")).unwrap();
    }

    /// Its query `q` has closed the first hour with one event, and has rejected another.
    fn losing(spec: &Value) -> Self {
        let mut world = Self::started();
        world.register("q", spec);
        world.send_at([0, HOUR, 1]);
        world
    }
}

#[test]
fn repairing_an_hour_reads_that_hour_and_the_entries_that_came_late() {
    const EVENTS_PER_ENTRY: i64 = 50;
    // An entry for each ten minutes, with a pause after it that ends a session.
    let sessions = counts_by(&json!({"type": "session", "gap": "1m"}));
    for (spec, entries_around) in [(hourly(), 0), (sessions, 2)] {
        let mut world = World::started();
        world.register("q", &spec);
        for entry in 0..300 {
            let mut times = Vec::from_iter((0..EVENTS_PER_ENTRY).map(|it| 600 * entry + it));
            if entry > 100 {
                // Each has a late event, but only two are of the hour that is repaired.
                times[0] = if entry % 100 == 50 { 5 * HOUR + 7 } else { 10 * HOUR + entry };
            }
            world.send_at(times);
        }
        let counts = world.repair("q", span(5 * HOUR, 6 * HOUR));
        assert_eq!((counts.events_repaired, counts.corrections), (2, 1));
        let entries = counts.events_read as i64 / EVENTS_PER_ENTRY;
        assert!(
            (6 + 2..=6 + 2 + entries_around).contains(&entries),
            "{entries} entries for {spec}"
        );
        assert_eq!(world.status("q").lost_events(), 197);
    }
}

#[test]
fn windows_close_while_a_repair_runs_and_a_cancelled_one_changes_nothing() {
    let mut world = World::losing(&hourly());
    world.begin_repair("q", None);
    world.are_runners_stalled = true;
    world.send_at([2 * HOUR]);
    world.are_runners_stalled = false;
    assert_eq!(world.try_repair("q", None).err().map(|it| it.code()), Some("repair_running"));
    world.latest_repair("q");
    let row = |kind: &str, n: u64| json!([kind, {"n": n}]);
    let expected = json!([row("on_time", 1), row("on_time", 1), row("correction", 2)]);
    assert_eq!(world.rows_after("q", 0), expected);

    world.send_at([2]);
    world.begin_repair("q", None);
    let parts = world.parts();
    let query = parts.catalog.query("q").unwrap();
    world.are_runners_stalled = true;
    world.ask(async |_| parts.writes.commit(move |it| it.cancel_repair(&query)).await).unwrap();
    world.are_runners_stalled = false;
    drop(parts);
    let report = world.latest_repair("q");
    assert_eq!((report.repair.unwrap().state, report.lost_events), (RepairState::Cancelled, 1));
    assert_eq!(world.rows_after("q", 0), expected);
    assert_eq!(world.repair("q", None).corrections, 1);
    world.assert_replays_agree();
}

#[test]
fn a_repair_is_refused_where_retention_has_been_and_holds_it_back_elsewhere() {
    let mut world = World::losing(&hourly());
    world.keep_for("s", "1h");
    world.idle(7_200_000);
    world.rest();
    world.send_at([2 * HOUR, 3 * HOUR, 2 * HOUR + 1]);
    let refusal = world.try_repair("q", None).unwrap_err();
    assert_eq!(refusal.code(), "repair_input_removed");
    assert!(refusal.to_string().contains("events of `s`"), "{refusal}");

    world.rest();
    world.begin_repair("q", span(2 * HOUR, 3 * HOUR));
    let stream = world.parts().catalog.stream("s").unwrap();
    let start = || stream.events().unwrap().log.start().frame;
    let before = start();
    world.are_runners_stalled = true;
    world.idle(7_200_000);
    assert_eq!((start(), stream.held_by.lock().as_deref()), (before, Some("q")));
    world.are_runners_stalled = false;
    assert_eq!(world.latest_repair("q").repair.unwrap().counts.corrections, 1);
    world.rest();
    assert!(start() > before);
}

#[test]
fn a_query_that_asks_is_repaired_on_the_hour_and_at_its_drain() {
    let mut spec = hourly();
    spec["repair"] = json!({"every": "1h"});
    let mut world = World::losing(&spec);
    world.idle(3_599_000);
    assert_eq!(world.counts("q"), [1]);
    world.idle(1000);
    assert_eq!(world.counts("q"), [1, 2]);
    // With nothing late, nothing is logged.
    world.idle(7_200_000);
    assert_eq!(world.status("q").repairs.begun, 1);
    for _ in 0..2 {
        world.send_at([2]);
        world.idle(0);
        world.idle(3_600_000);
        world.rest();
    }
    world.send_at([3]);
    world.drain("q");
    assert_eq!(world.counts("q"), [1, 2, 3, 4, 1, 5]);
    world.assert_replays_agree();
}

#[test]
fn a_keys_open_window_gives_up_the_second_copy_of_a_late_event() {
    let mut spec = hourly();
    spec["watermark"]["scope"] = json!("key");
    (spec["group_by"], spec["dedupe"]) = (json!(["k"]), json!(["id"]));
    let mut world = World::started();
    world.register("q", &spec);
    for (time, id) in [(0, 1), (HOUR, 2), (HOUR - 1, 3), (HOUR + 1, 3)] {
        world.send("s", &json!({"ts": millis(time), "k": "a", "id": id}).to_string()).unwrap();
    }
    world.repair("q", None);
    world.drain("q");
    assert_eq!(world.counts("q"), [1, 2, 1]);
}

#[test]
fn a_reader_that_cannot_be_repaired_rejects_corrections() {
    let mut world = World::losing(&hourly());
    let select = json!({"n": "sum(n)", "at": "NOW()"});
    world.register("total", &json!({"from": "queries.q", "select": select, "output": "update"}));
    let warnings = world.try_repair("q", None).unwrap().warnings;
    assert!(matches!(&warnings[..], [only] if only.contains("`total` rejects")), "{warnings:?}");
    let rejects = world.items("total", FeedKind::Rejects);
    assert!(matches!(&rejects[..], [only] if only["reason"] == "late"), "{rejects:?}");
    assert_eq!(world.try_repair("total", None).err().map(|it| it.code()), Some("not_repairable"));
}
