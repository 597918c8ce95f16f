//! The runs of an `available_now` query, which a replay needs and its record does not hold.

use serde_json::json;

use super::faults::counting;
use super::world::{World, put_stream};
use crate::maintenance::clock_reset::{ClockReset, reset};
use crate::maintenance::verify::verify;
use crate::store::LogId;
use crate::time::{ClockTime, Timestamp};

const TWO_EVENTS: &str = "{\"k\":1}\n{\"k\":1}";

impl World {
    /// Its query gives one count for each run that finds events.
    fn with_runs(seed: u64, runs: u64) -> Self {
        let (mut world, mut spec) = (Self::new(seed), counting("s"));
        spec["trigger"] = json!({"type": "available_now"});
        world.start().unwrap();
        world.register("q", &spec);
        (0..runs).for_each(|_| world.run_again());
        world
    }

    fn run_again(&mut self) {
        self.send("s", TWO_EVENTS).unwrap();
        self.pass(1000);
        self.ask(async |service| service.resume("q").await).unwrap();
    }

    pub fn record_bytes(&self) -> usize {
        json!(self.parts().catalog.query("q").unwrap().record()).to_string().len()
    }

    /// Of a server that is stopped.
    fn run_logs(&self) -> usize {
        let logs = self.disk.open().unwrap().logs().unwrap();
        logs.iter().filter(|log| matches!(log, LogId::Runs(_))).count()
    }

    fn assert_replays_from_start(&mut self, counts: &[u64]) {
        self.power_cut();
        self.disk.edit_checkpoint_values(|values| values.clear());
        self.start().unwrap();
        assert_eq!(self.counts("q"), counts);
        self.kill();
        assert_eq!(verify(self.disk.open().unwrap()).unwrap().problems, [""; 0]);
    }
}

fn counts_of(runs: u64) -> Vec<u64> {
    (1..=runs).map(|run| 2 * run).collect()
}

#[test]
fn the_record_keeps_its_size_and_a_replay_finds_every_run() {
    let mut world = World::with_runs(0, 60);
    let bytes = world.record_bytes();
    (60..99).for_each(|_| world.run_again());
    assert_eq!(world.record_bytes(), bytes);
    assert_eq!(world.counts("q"), counts_of(99));
    world.assert_replays_from_start(&counts_of(99));
}

#[test]
fn a_crash_at_any_write_of_a_run_loses_and_doubles_none() {
    for writes in 0.. {
        let mut world = World::with_runs(writes, 2);
        world.send("s", TWO_EVENTS).unwrap();
        world.disk.crash_after(writes);
        let was_answered = world.attempt(async |service| service.resume("q").await).is_ok();
        world.power_cut();
        world.start().unwrap();
        let mut counts = world.counts("q");
        assert!(counts == [2, 4, 6] || counts == [2, 4] && !was_answered, "{counts:?}");
        world.run_again();
        counts.push(8);
        world.assert_replays_from_start(&counts);
        if was_answered {
            break;
        }
    }
}

#[test]
fn a_reset_of_the_clock_keeps_the_runs() {
    let mut world = World::with_runs(0, 3);
    let now = ClockTime(Timestamp::from_millis(world.time.lock().millis - 1500));
    world.kill();
    let outcome = reset(world.disk.open().unwrap(), now, false).unwrap();
    assert!(matches!(outcome, ClockReset::Done { .. }), "{outcome:?}");
    world.start().unwrap();
    world.run_again();
    assert_eq!(world.counts("q"), [2, 4, 6, 2, 4, 6, 8]);
}

#[test]
fn the_log_of_runs_goes_with_its_query() {
    for is_replaced in [false, true] {
        let mut world = World::with_runs(0, 2);
        world.kill();
        assert_eq!(world.run_logs(), 1);
        world.start().unwrap();
        match is_replaced {
            true => world.register("q", &counting("s")),
            false => world.ask(async |service| service.delete_query("q").await).unwrap(),
        }
        world.rest();
        world.kill();
        assert_eq!(world.run_logs(), 0);
    }
}

#[test]
fn the_log_of_runs_is_trimmed_once_retention_has_removed_the_first_events() {
    let mut world = World::with_runs(0, 200);
    let segments = |world: &World| world.disk.files("runs-").len();
    world.rest();
    assert_eq!(segments(&world), 4);
    let settings = json!({"retention": {"max_age": "1m"}});
    world.ask(async |service| put_stream(service, "s", &settings).await).unwrap();
    for _ in 0..2 {
        world.run_again();
        world.rest();
    }
    assert_eq!(segments(&world), 1);
    world.power_cut();
    world.start().unwrap();
    world.run_again();
    assert_eq!(world.counts("q"), counts_of(203));
    world.kill();
    assert_eq!(verify(world.disk.open().unwrap()).unwrap().problems, [""; 0]);
}
