//! State that does not fit in memory, and what becomes of its files.

use std::ops::Range;
use std::path::PathBuf;

use serde_json::json;

use super::faults::counting;
use super::world::World;
use crate::maintenance::verify::verify;
use crate::service::QueryState;

const KEYS: u64 = 300;

impl World {
    /// Its query `q` has counted each key once, and has been checkpointed.
    fn paging(memory: u64) -> Self {
        let mut world = Self::new(0);
        world.limits.memory = memory;
        world.start().unwrap();
        world.register("q", &counting("s"));
        world.send_keys("s", 0..KEYS);
        world.rest();
        world
    }

    fn send_keys(&mut self, stream: &str, keys: Range<u64>) {
        let lines = Vec::from_iter(keys.map(|key| json!({"k": key}).to_string()));
        self.send(stream, &lines.join("\n")).unwrap();
    }

    fn runs(&self) -> Vec<PathBuf> {
        self.disk.files("/state/")
    }

    fn assert_counted_twice(&mut self) {
        self.rest();
        let expected = [1, 2].map(|count| [count; KEYS as usize]).concat();
        assert_eq!(self.counts("q"), expected);
        assert_eq!(self.status("q").state, QueryState::Running);
    }

    fn damage_runs(&self) {
        assert!(!self.runs().is_empty());
        self.runs().iter().for_each(|run| self.disk.edit_file(run, |bytes| bytes[3] ^= 1));
    }
}

#[test]
fn no_result_comes_while_reads_fail_and_all_come_afterwards() {
    let mut world = World::paging(0);
    world.power_cut();
    world.start().unwrap();
    world.disk.set_read_failure_rate(1.0);
    world.send_keys("s", 0..KEYS);
    world.idle(0);
    assert!(world.status("q").error.unwrap().contains("state cannot be read or written"));
    assert_eq!(world.counts("q"), [1; KEYS as usize]);
    world.disk.set_read_failure_rate(0.0);
    world.assert_counted_twice();
}

#[test]
fn a_damaged_run_is_found_by_verify_and_got_over_by_a_replay() {
    let mut world = World::paging(0);
    world.kill();
    world.damage_runs();
    let problems = verify(world.disk.open().unwrap()).unwrap().problems;
    assert!(matches!(&problems[..], [only] if only.contains("is damaged")), "{problems:?}");
    world.start().unwrap();
    world.send_keys("s", 0..KEYS);
    world.assert_counted_twice();
}

#[test]
fn a_damaged_run_whose_events_are_gone_fails_the_query() {
    let mut world = World::paging(0);
    world.keep_for("s", "1s");
    world.rest();
    world.kill();
    world.damage_runs();
    world.start().unwrap();
    world.send_keys("s", 0..KEYS);
    world.rest();
    assert_eq!(world.status("q").state, QueryState::Failed);
    assert_eq!(world.counts("q"), [1; KEYS as usize]);
}

#[test]
fn a_deleted_query_leaves_no_file_also_after_a_crash() {
    for crashes in [false, true] {
        let mut world = World::paging(0);
        world.send_keys("s", 0..KEYS);
        world.counts("q");
        assert!(!world.runs().is_empty());
        world.ask(async |service| service.delete_query("q").await).unwrap();
        if crashes {
            world.kill();
            world.start().unwrap();
        }
        world.rest();
        assert_eq!(world.runs(), [""; 0].map(PathBuf::from));
    }
}

#[test]
fn an_idle_query_gives_its_memory_to_those_that_need_it() {
    let mut world = World::paging(1 << 20);
    // Each key is used so often that it stays resident after a checkpoint.
    (0..3).for_each(|_| world.send_keys("s", 0..8 * KEYS));
    world.ask(async |service| service.pause("q").await).unwrap();
    world.idle(0);
    let pool = world.parts().runtime.memory.clone();
    let before = pool.usage().state;
    let mut other = world.parts().runtime.space().claim();
    assert!(before > 150_000, "{before}");
    assert!(other.is_too_much(1 << 20));
    world.idle(0);
    assert!(pool.usage().state < (2 << 20) + before / 4, "{before} and {:?}", pool.usage());
}
