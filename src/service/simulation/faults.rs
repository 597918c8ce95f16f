//! One fault at a time, and what the server's users see of it.

use serde_json::{Value, json};

use super::world::{START_MILLIS, World, feed, post, put_query, put_stream};
use crate::base::{Error, ErrorKind};
use crate::feed::FeedKind;
use crate::service::{QueryState, QueryStatus};

/// Counts the events of each key, and gives the new count at once.
pub fn counting(stream: &str) -> Value {
    json!({"from": stream, "group_by": ["k"], "select": {"n": "count(*)"}, "output": "update"})
}

impl World {
    pub fn register(&mut self, name: &str, spec: &Value) {
        self.ask(async |service| put_query(service, name, spec).await).unwrap();
    }

    pub fn send(&mut self, stream: &str, lines: &str) -> Result<(), Error> {
        self.ask(async |service| post(service, stream, None, lines).await).map(drop)
    }

    pub fn keep_for(&mut self, stream: &str, max_age: &str) {
        let settings = json!({"retention": {"max_age": max_age}});
        self.ask(async |service| put_stream(service, stream, &settings).await).unwrap();
    }

    pub fn status(&mut self, query: &str) -> QueryStatus {
        self.ask(async |service| service.query(query).await).unwrap()
    }

    pub fn counts(&mut self, query: &str) -> Vec<u64> {
        let results = self.ask(async |service| feed(service, query, FeedKind::Results).await);
        let count = |json: &str| serde_json::from_str::<Value>(json).unwrap()["row"]["n"].as_u64();
        results.unwrap().iter().filter_map(|(_, json)| count(json)).collect()
    }

    fn failure(&mut self, query: &str) -> String {
        let status = self.status(query);
        assert_eq!(status.state, QueryState::Failed);
        status.error.unwrap()
    }

    /// Long enough for two checkpoints, and so for retention.
    pub fn rest(&mut self) {
        (0..4).for_each(|_| self.idle(60_000));
    }
}

const EVENT: &str = r#"{"k":1}"#;

#[test]
fn a_full_disk_refuses_writes_serves_reads_and_recovers_by_itself() {
    // Below the limit, and above it with too little room for the request.
    for free in [0, 120] {
        let mut world = World::started();
        world.register("q", &counting("s"));
        world.send("s", EVENT).unwrap();
        assert_eq!(world.counts("q"), [1]);
        world.disk.set_free_bytes(Some(free));
        let refusal = world.send("s", &format!(r#"{{"k":1,"pad":"{:x<150}"}}"#, "")).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::DiskFull);
        world.rest();
        assert_eq!(world.counts("q"), [1]);
        world.disk.set_free_bytes(None);
        world.send("s", EVENT).unwrap();
        assert_eq!(world.counts("q"), [1, 2]);
    }
}

#[test]
fn results_that_did_not_fit_on_the_disk_come_when_there_is_room() {
    let mut world = World::started();
    world.register("q", &counting("s"));
    world.ask(async |service| service.pause("q").await).unwrap();
    (0..50).for_each(|_| world.send("s", EVENT).unwrap());
    // Room for the record of the resume, and not for the results.
    world.disk.set_free_bytes(Some(world.record_bytes() as u64 + 250));
    let status = world.ask(async |service| service.resume("q").await).unwrap();
    assert_eq!((status.state, status.caught_up), (QueryState::Running, false));
    world.disk.set_free_bytes(None);
    world.idle(5000);
    assert_eq!(world.counts("q"), Vec::from_iter(1..=50));
}

#[test]
fn a_query_that_needs_its_checkpoint_waits_out_a_start_on_a_full_disk() {
    let mut world = World::started();
    world.keep_for("s", "1s");
    world.register("q", &counting("s"));
    world.send("s", EVENT).unwrap();
    world.rest();
    world.kill();
    world.disk.set_free_bytes(Some(0));
    world.start().unwrap();
    let status = world.status("q");
    assert_eq!((status.state, status.caught_up), (QueryState::Running, false));
    assert!(status.error.unwrap().contains("the checkpoint store failed"));
    assert_eq!(world.counts("q"), [1]);
    world.disk.set_free_bytes(None);
    world.idle(5000);
    world.send("s", EVENT).unwrap();
    assert_eq!(world.counts("q"), [1, 2]);
}

#[test]
fn a_flipped_bit_is_named_and_other_streams_still_serve() {
    let mut world = World::started();
    for stream in ["hit", "hit", "spared"] {
        world.send(stream, EVENT).unwrap();
    }
    world.kill();
    let file = world.disk.files("stream-1").remove(0);
    world.disk.edit_file(&file, |bytes| {
        let event = memchr::memmem::rfind(bytes, EVENT.as_bytes()).unwrap();
        bytes[event] ^= 4;
    });
    world.start().unwrap();
    for stream in ["hit", "spared"] {
        world.register(stream, &counting(stream));
    }
    let named = format!("{} is damaged at offset", file.display());
    assert!(world.failure("hit").contains(&named));
    assert!(world.service().stream("hit").unwrap().error.unwrap().contains(&named));
    let read = world.ask(async |service| service.records("hit", None, 10).await);
    assert!(read.unwrap_err().to_string().contains(&named));
    world.send("spared", EVENT).unwrap();
    assert_eq!(world.counts("spared"), [1, 2]);
}

#[test]
fn lost_checkpoints_are_rebuilt_unless_retention_has_cut_the_log() {
    for (max_age, is_deleted) in [("7d", true), ("7d", false), ("1s", true), ("1s", false)] {
        let mut world = World::started();
        world.keep_for("s", max_age);
        world.register("q", &counting("s"));
        world.send("s", EVENT).unwrap();
        world.rest();
        world.kill();
        world.disk.edit_checkpoint_values(|values| {
            assert!(!values.is_empty());
            values.retain(|_, _| !is_deleted);
            values.values_mut().for_each(|value| value[0] ^= 1);
        });
        world.start().unwrap();
        world.send("s", EVENT).unwrap();
        if max_age == "7d" {
            assert_eq!(world.counts("q"), [1, 2]);
        } else {
            assert!(world.failure("q").contains("retention has removed"));
            assert_eq!(world.counts("q"), [1]);
        }
    }
}

#[test]
fn a_panic_fails_one_query_which_can_resume() {
    let mut world = World::started();
    for query in ["hit", "spared"] {
        world.register(query, &counting("s"));
    }
    world.time.lock().is_broken = true;
    world.turn_of("hit");
    world.send("s", EVENT).unwrap();
    assert!(world.failure("hit").contains("the clock broke"));
    assert_eq!(world.counts("spared"), [1]);
    world.ask(async |service| service.resume("hit").await).unwrap();
    assert_eq!(world.counts("hit"), [1]);
}

#[test]
fn the_state_limit_fails_one_query_and_its_events_wait() {
    let mut world = World::new(0);
    world.limits.max_state_bytes = 20_000;
    world.start().unwrap();
    world.keep_for("s", "1s");
    world.register("large", &counting("s"));
    world.register("small", &json!({"from": "s", "select": {"n": "count(*)"}, "output": "update"}));
    let events: String = (0..2000).map(|key| format!("{{\"k\":{key}}}\n")).collect();
    world.send("s", &events).unwrap();
    assert!(world.failure("large").contains("--max-state-bytes"));
    assert_eq!(world.counts("small"), [2000]);
    world.rest();
    assert_eq!(world.service().stream("s").unwrap().retention_held_by.unwrap(), "large");

    world.kill();
    world.limits.max_state_bytes = 1 << 30;
    world.start().unwrap();
    assert_eq!(world.counts("large").len(), 2000);
}

#[test]
fn retention_frees_events_results_rejects_and_keys() {
    let mut world = World::started();
    world.keep_for("s", "1h");
    let spec = json!({"from": "s", "time": {"field": "t"}, "select": {"n": "t"},
        "retention": {"max_age": "1h"}});
    world.register("q", &spec);
    let lines = format!("{{\"t\":{START_MILLIS}}}\n{{\"t\":\"never\"}}");
    for key in (0..100).map(|number| number.to_string()) {
        world.ask(async |service| post(service, "s", Some(&key), &lines).await).unwrap();
        world.idle(60_000);
    }
    let size = |world: &World, log| {
        let files = world.disk.files(log).into_iter();
        files.map(|file| world.disk.edit_file(&file, |bytes| bytes.len())).sum::<usize>()
    };
    let logs = ["stream-", "results-", "rejects-", "ledger-"];
    assert!(logs.iter().all(|log| size(&world, log) > 1000));
    world.idle(25 * 3_600_000);
    world.rest();
    for log in logs {
        assert!(size(&world, log) < 400, "{log} still holds {} bytes", size(&world, log));
    }
    world.power_cut();
    world.start().unwrap();
    let again = world.ask(async |service| post(service, "s", Some("0"), &lines).await).unwrap();
    assert_eq!((again.first_offset, world.status("q").last_seq), (Some(200), 101));
}
