//! A machine's clock that leaps, and what time does to stored data when it does not.

use serde_json::{Value, json};

use super::faults::counting;
use super::world::{World, post, put_stream};
use crate::base::Error;
use crate::clock::time_of_day::ClockState;
use crate::maintenance::clock_reset::{ClockReset, reset};
use crate::maintenance::verify::verify;
use crate::plan::Retention;
use crate::time::{ClockTime, Duration, Timestamp};

const HOUR: i64 = 3_600_000;
pub const DAY: i64 = 24 * HOUR;
/// From 2024 to 2098.
pub const DECADES: i64 = 74 * 365 * DAY;
const EVENT: &str = r#"{"k":1}"#;

fn by_arrival() -> Value {
    json!({"from": "s", "time": {"field": "_append_time"},
        "watermark": {"strategy": "processing_time"},
        "window": {"type": "tumbling", "size": "1s"}, "select": {"n": "count(*)"}})
}

impl World {
    pub fn restart(&mut self) {
        self.kill();
        self.start().unwrap();
    }

    fn wait(&mut self, millis: i64) {
        self.idle(millis as u64);
        self.rest();
    }

    fn first_offset(&self) -> u64 {
        self.service().stream("s").unwrap().first_offset
    }

    fn offset_with_key(&mut self) -> Option<u64> {
        self.ask(async |service| post(service, "s", Some("key"), EVENT).await).unwrap().first_offset
    }

    fn speak(&mut self, partition: &str) -> bool {
        let (partition, time) = (Some(partition.to_owned()), self.service().now().0);
        self.ask(async |service| service.heartbeat("s", partition, time).await).is_ok()
    }

    fn partition_count(&self) -> usize {
        self.service().stream("s").unwrap().partition_count
    }

    fn reset_clock(&self, accepts_loss: bool) -> Result<ClockReset, Error> {
        let now = ClockTime(Timestamp::from_millis(self.time.lock().millis));
        reset(self.disk.open()?, now, accepts_loss)
    }

    fn configure(&mut self, settings: &Value) {
        self.ask(async |service| put_stream(service, "s", settings).await).unwrap();
    }
}

#[test]
fn three_seconds_in_2098_change_nothing() {
    for restarts in [false, true] {
        let mut world = World::started();
        world.keep_for("s", "7d");
        world.register("q", &by_arrival());
        assert_eq!(world.offset_with_key(), Some(0));
        world.leap(DECADES);
        if restarts {
            world.restart();
        }
        world.idle(1500);
        world.send("s", EVENT).unwrap();
        assert_eq!(world.service().clock().state, ClockState::Doubting);
        world.idle(1500);
        world.leap(-DECADES);
        world.send("s", EVENT).unwrap();
        world.idle(1000);
        assert_eq!(world.service().clock().state, ClockState::Running);
        assert_eq!(world.counts("q"), [1, 1, 1]);
        assert_eq!((world.first_offset(), world.offset_with_key()), (0, Some(0)));
    }
}

#[test]
fn a_leap_removes_nothing_until_it_has_lasted() {
    for (leap, restarts) in [(40 * DAY, true), (40 * DAY, false), (DECADES, true), (DECADES, false)]
    {
        let mut world = World::started();
        world.keep_for("s", "7d");
        assert_eq!(world.offset_with_key(), Some(0));
        assert!(world.speak("quiet"));
        world.leap(leap);
        for _ in 0..3 {
            if restarts {
                world.restart();
            }
            world.idle(0);
            world.wait(HOUR / 6);
            assert!(world.speak("busy"));
            assert_eq!((world.first_offset(), world.offset_with_key()), (0, Some(0)));
            assert_eq!(world.partition_count(), 3);
        }
        world.wait(HOUR);
        assert_eq!((world.first_offset(), world.partition_count()), (1, 1));
        assert_eq!(world.offset_with_key(), Some(1));
    }
}

#[test]
fn a_leap_that_is_taken_back_never_lasts_and_shows_as_a_clock_that_stands_still() {
    let mut world = World::started();
    world.keep_for("s", "7d");
    world.register("q", &by_arrival());
    world.send("s", EVENT).unwrap();
    world.leap(20 * DAY);
    world.send("s", EVENT).unwrap();
    world.leap(-20 * DAY);
    world.restart();
    world.wait(DAY);
    assert_eq!(
        (world.first_offset(), world.service().clock().state),
        (0, ClockState::StandingStill)
    );
    let diagnosis = world.ask(async |service| service.diagnose("q", (0..0, None), |_| true).await);
    assert_eq!(diagnosis.unwrap().explanation.cause, "clock_stands_still");
    let mut metrics = String::new();
    let registry = world.ask(async |service| service.metrics(|registry| registry).await).unwrap();
    prometheus_client::encoding::text::encode(&mut metrics, &registry).unwrap();
    let still = metrics.lines().find(|line| line.starts_with("tidegate_clock_standing_still"));
    assert!(still.unwrap().ends_with(" 1.0"), "{still:?}");
}

/// Stopped, with the right time back after a leap that was followed and written in.
fn after_a_false_leap() -> World {
    let mut world = World::started();
    world.register("arrival", &by_arrival());
    world.register("chained", &json!({"from": "queries.arrival", "select": {"n": "n"}}));
    let mut idling = by_arrival();
    idling["watermark"] = json!({"delay": "0s", "idle_timeout": "1s", "on_idle": "advance"});
    world.register("idling", &idling);
    world.send("s", EVENT).unwrap();
    world.idle(5000);
    world.leap(20 * DAY);
    assert_eq!(world.offset_with_key(), Some(1));
    world.rest();
    world.leap(-20 * DAY);
    world.kill();
    world
}

#[test]
fn after_a_reset_of_the_clock_timers_work_again_wherever_it_was_cut_short() {
    for crash_after in (0..).step_by(3) {
        let mut world = after_a_false_leap();
        world.disk.crash_after(crash_after);
        let is_whole = world.reset_clock(false).is_ok();
        world.power_cut();
        world.reset_clock(false).unwrap();
        assert_eq!(verify(world.disk.open().unwrap()).unwrap().problems, [""; 0]);
        world.pass(5000);
        world.start().unwrap();
        assert_eq!(world.service().clock().state, ClockState::Running);
        world.send("s", &[EVENT; 3].join("\n")).unwrap();
        world.idle(1000);
        for query in ["arrival", "chained", "idling"] {
            assert_eq!(world.counts(query), [1, 1, 1, 1, 3], "{query}, {crash_after}");
        }
        assert_eq!(world.offset_with_key(), Some(1));
        world.wait(DAY);
        assert_eq!(world.offset_with_key(), Some(5));
        if is_whole {
            return;
        }
    }
}

#[test]
fn a_reset_of_the_clock_loses_no_state_unasked() {
    let mut world = World::started();
    world.keep_for("s", "1s");
    world.register("q", &counting("s"));
    world.send("s", EVENT).unwrap();
    world.rest();
    world.leap(DAY);
    world.send("s", EVENT).unwrap();
    assert_eq!(world.counts("q"), [1, 2]);
    world.leap(-DAY);
    world.kill();
    assert_eq!(world.reset_clock(false).unwrap(), ClockReset::WouldLose(vec!["q".to_owned()]));
    assert!(matches!(world.reset_clock(true).unwrap(), ClockReset::Done { .. }));
    world.start().unwrap();
    assert_eq!(world.counts("q"), [1, 2, 1]);
}

#[test]
fn nothing_expires_unasked() {
    let mut world = World::started();
    world.keep_for("s", "400d");
    world.register("q", &counting("s"));
    for _ in 0..20 {
        world.send("s", EVENT).unwrap();
        world.wait(19 * DAY);
    }
    world.configure(&json!({}));
    world.wait(100 * DAY);
    assert_eq!((world.first_offset(), world.counts("q").len()), (0, 20));
}

#[test]
fn the_servers_retention_is_for_those_that_set_none() {
    let week = Retention { max_age: Some(Duration::from_millis(7 * DAY)), max_bytes: None };
    for (own, first_offset) in [(None, 1), (Some("400d"), 0), (Some("off"), 0)] {
        let mut world = World::new(0);
        (world.limits.event_retention, world.limits.result_retention) = (week, week);
        world.start().unwrap();
        own.into_iter().for_each(|age| world.keep_for("s", age));
        world.register("q", &counting("s"));
        world.send("s", EVENT).unwrap();
        world.configure(&json!({"partition_field": "k"}));
        assert_eq!(world.counts("q"), [1]);
        world.wait(8 * DAY);
        assert_eq!((world.first_offset(), world.counts("q").len()), (first_offset, 0));
    }
}

#[test]
fn the_disk_lasts_as_long_as_its_room_over_the_growth() {
    let mut world = World::started();
    world.idle(0);
    let used = |world: &mut World| world.ask(async |service| service.disk_use().await).unwrap();
    assert_eq!(used(&mut world).seconds_left, None);
    (0..10).for_each(|_| world.send("s", EVENT).unwrap());
    world.idle(100_000);
    let stored = used(&mut world).stored_bytes;
    world.disk.set_free_bytes(Some(3 * stored + world.limits.min_free_disk_bytes));
    assert_eq!(used(&mut world).seconds_left.map(f64::round), Some(300.0));
}

#[test]
fn a_partition_that_is_gone_gives_up_its_place_unless_it_holds_a_query() {
    let watermarks = [
        (json!({"delay": "1s", "idle_timeout": "1m"}), true),
        (json!({"strategy": "processing_time"}), true),
        (json!({"delay": "1s", "idle_timeout": "60d"}), false),
        (json!({"delay": "1s"}), false),
    ];
    for (watermark, makes_room) in watermarks {
        let mut world = World::new(0);
        world.limits.max_partitions = 3;
        world.start().unwrap();
        world.configure(&json!({"partitions": ["declared"]}));
        world.register(
            "q",
            &json!({"from": "s", "watermark": watermark,
            "window": {"type": "tumbling", "size": "1s"}, "select": {"n": "count(*)"}}),
        );
        assert!(["declared", "gone", "busy"].iter().all(|name| world.speak(name)));
        world.wait(29 * DAY);
        assert!(world.speak("busy") && !world.speak("new"));
        world.restart();
        world.idle(0);
        world.wait(2 * DAY);
        assert_eq!(world.speak("new"), makes_room, "{watermark}");
        world.restart();
        world.idle(0);
        assert_eq!((world.partition_count(), world.speak("another")), (3, false));
    }
}
