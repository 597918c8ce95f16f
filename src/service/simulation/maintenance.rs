//! Backup, restore and verify.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::faults::counting;
use super::world::{World, feed, post, put_query};
use crate::base::{ClockKind, Config, Limits};
use crate::feed::FeedKind;
use crate::maintenance::backup::copy_data_folder;
use crate::maintenance::verify::{Verification, verify, verify_data_folder};
use crate::service::Service;
use crate::store::{FolderCopy, LogId, LogOptions, NewFrame, Payload, Seek, Store, StoreError};

fn open(folder: &Path) -> Service {
    let limits = Limits { min_free_disk_bytes: 0, ..Limits::default() };
    Service::open(Config { data_dir: folder.to_owned(), clock: ClockKind::System, limits }).unwrap()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_backup_under_load_is_one_moment_of_the_server() {
    let root = tempfile::tempdir().unwrap();
    let [live, backup, restored] =
        ["live", "backup", "restored"].map(|name| root.path().join(name));
    let service = open(&live);
    put_query(&service, "q", &counting("a")).await.unwrap();
    let write_both = async |service: &Service| {
        for stream in ["a", "b"] {
            post(service, stream, None, r#"{"k":1}"#).await.unwrap();
        }
    };
    write_both(&service).await;
    service.shutdown();
    let service = open(&live);
    write_both(&service).await;

    let (from, to) = (live.clone(), backup.clone());
    let copying = std::thread::spawn(move || copy_data_folder(&from, &to));
    while !copying.is_finished() {
        write_both(&service).await;
    }
    copying.join().unwrap().unwrap();
    let original = feed(&service, "q", FeedKind::Results).await.unwrap();
    service.shutdown();

    assert_eq!(verify_data_folder(&backup).unwrap().problems, [""; 0]);
    copy_data_folder(&backup, &restored).unwrap();
    let service = open(&restored);
    let [first, second] = ["a", "b"].map(|stream| service.stream(stream).unwrap().next_offset);
    assert!(second >= 2 && (second..=second + 1).contains(&first), "{first} and {second}");
    // The results that the backup lacked are given again, under new seqs.
    let results = feed(&service, "q", FeedKind::Results).await.unwrap();
    assert_eq!(results.len() as u64, first);
    for ((seq, json), (old_seq, old_json)) in results.iter().zip(&original) {
        assert!(seq == old_seq || *seq > original.len() as u64);
        assert_eq!(json.split_once(',').unwrap().1, old_json.split_once(',').unwrap().1);
    }
    assert!(!service.checkpoints("q").unwrap().is_empty());
    service.shutdown();
}

#[tokio::test]
async fn a_copy_is_refused_rather_than_made_wrongly() {
    let root = tempfile::tempdir().unwrap();
    let [live, backup] = ["live", "backup"].map(|name| root.path().join(name));
    let refusal = |from: &Path, to: &Path| copy_data_folder(from, to).unwrap_err().to_string();
    assert!(refusal(&live, &backup).contains("holds no tidegate data"));
    let service = open(&live);
    post(&service, "s", None, r#"{"k":1}"#).await.unwrap();
    service.shutdown();
    assert!(refusal(&live, &live).contains("is not empty"));

    let file = live.join("logs/stream-1/00000000000000000000.log");
    let mut bytes = fs::read(&file).unwrap();
    bytes[130] ^= 1;
    fs::write(&file, bytes).unwrap();
    let damage = format!("{} is damaged at offset 116", file.display());
    assert!(refusal(&live, &backup).contains(&damage));
    assert!(verify_data_folder(&live).unwrap().problems[0].contains(&damage));
    assert!(matches!(Store::open(&backup), Err(StoreError::Incomplete { .. })));
}

#[tokio::test]
async fn nothing_is_removed_while_a_backup_runs() {
    let root = tempfile::tempdir().unwrap();
    let [live, backup] = ["live", "backup"].map(|name| root.path().join(name));
    let service = open(&live);
    for stream in ["first", "second"] {
        post(&service, stream, None, "{}").await.unwrap();
    }
    let copy = FolderCopy::begin(&live, &backup).unwrap();
    service.delete_stream("first").await.unwrap();
    assert!(live.join("logs/stream-1").exists());
    drop(copy);
    service.delete_stream("second").await.unwrap();
    service.shutdown();
    assert!(!live.join("logs/stream-1").exists());
}

fn world_with_results(max_age: &str) -> World {
    let mut world = World::started();
    world.keep_for("s", max_age);
    world.register("q", &json!({"from": "s", "select": {"k": "k"}}));
    world.register("q", &counting("s"));
    for _ in 0..3 {
        world.send("s", r#"{"k":1}"#).unwrap();
        world.rest();
    }
    world.send("s", r#"{"k":1}"#).unwrap();
    world.idle(0);
    world.kill();
    world
}

fn verified(world: &World) -> Verification {
    verify(world.disk.open().unwrap()).unwrap()
}

#[test]
fn verify_replays_from_the_start_or_else_from_a_checkpoint() {
    for (max_age, expected) in [("7d", (Some(5), false)), ("1s", (Some(1), true))] {
        let Verification { replays, problems, .. } = verified(&world_with_results(max_age));
        assert_eq!(problems, [""; 0]);
        assert_eq!((replays[0].compared, replays[0].is_from_checkpoint), expected);
    }
}

#[test]
fn verify_finds_results_that_a_replay_does_not_give() {
    for (has_more_input, expected) in [(false, "fewer results"), (true, "another result at seq 6")]
    {
        let world = world_with_results("7d");
        let store = world.disk.open().unwrap();
        // Repeats a log's last frame, with sound checksums.
        let repeat = |id| {
            let log = store.log(id, LogOptions::SYNCED).unwrap();
            let last = log.reader(Seek::Frame(log.end().frame - 1)).next_frame().unwrap().unwrap();
            let (header, payload) = (last.header, &Payload::new(&last.payload).unwrap());
            let (items, time, place) = (header.items, header.time, header.place + 1);
            log.append(&[NewFrame { items, time, place, meta: &header.meta, payload }]).unwrap();
        };
        repeat(LogId::Results(2));
        if has_more_input {
            repeat(LogId::Stream(1));
        }
        let problems = verified(&world).problems;
        assert!(problems[0].contains(expected), "{problems:?}");
    }
}
