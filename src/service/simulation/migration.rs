//! The migration from format 1, on a disk that fails.

use std::path::Path;

use serde_json::json;

use super::faults::counting;
use super::world::World;
use crate::control::ControlLog;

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
        assert!(
            store.format() == 1 || definitions.queries["q"].older_items.is_some(),
            "seed {seed}"
        );
        assert!(store.format() == 2 || !has_started, "seed {seed}");
        assert_eq!(other_logs(&world), before, "seed {seed}");
        unfinished += u32::from(store.format() == 1);

        world.start().unwrap();
        assert!(
            world.parts().catalog.query("q").unwrap().record().older_items.is_some(),
            "seed {seed}"
        );
        assert_eq!(world.rows_after("q", 0), json!([["early", {"k": 1, "n": 1}]]), "seed {seed}");
        let format = world.disk.edit_file(Path::new(FORMAT), |bytes| bytes.clone());
        assert_eq!(format, b"tidegate format 2\n");
    }
    assert!((1..120).contains(&unfinished), "{unfinished}");
}
