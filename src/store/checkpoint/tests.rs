use std::fs;
use std::path::Path;

use super::*;
use crate::store::Store;
use crate::store::fake::FakeDisk;

const BOTH: [Generation; 2] = [Generation::Latest, Generation::Previous];

/// One part that never changes, one that always does, an empty one and a repeat.
fn checkpoint(number: u8) -> Checkpoint {
    let parts = vec![vec![255; 10_000], vec![number; 5000], Vec::new(), vec![255; 10_000]];
    Checkpoint { header: vec![number], parts, files: Vec::new() }
}

fn stored(store: &Store, query: u64) -> [Option<Checkpoint>; 2] {
    // The latest is loaded last, as it is what the next save should build on.
    let previous = store.checkpoints().load(query, Generation::Previous).unwrap();
    [store.checkpoints().load(query, Generation::Latest).unwrap(), previous]
}

#[test]
fn the_last_two_are_kept_and_only_changes_are_written() {
    let disk = FakeDisk::new(0);
    let store = disk.open().unwrap();
    assert!(store.checkpoints().save(1, &checkpoint(0)).unwrap() > 15_000);
    for number in 1..20 {
        assert!(store.checkpoints().save(1, &checkpoint(number)).unwrap() < 5200);
    }
    assert_eq!(stored(&store, 1), [Some(checkpoint(19)), Some(checkpoint(18))]);
    disk.edit_checkpoint_values(|values| {
        assert_eq!(values.len(), 1 + 3 + 2 * (2 + 1), "root, shared part, own parts, manifests");
        assert!(values.values().all(|value| value.len() <= blob::CHUNK_BYTES));
    });
}

#[test]
fn deleting_a_query_leaves_the_others() {
    let disk = FakeDisk::new(0);
    let store = disk.open().unwrap();
    for query in [1, 2] {
        store.checkpoints().save(query, &checkpoint(7)).unwrap();
    }
    store.checkpoints().delete(1).unwrap();
    assert_eq!(store.checkpoints().queries().unwrap(), [2]);
    assert_eq!(stored(&store, 2), [Some(checkpoint(7)), None]);
    store.checkpoints().delete(2).unwrap();
    assert!(disk.edit_checkpoint_values(|values| values.is_empty()));
}

#[test]
fn a_damaged_checkpoint_is_passed_over_and_not_built_on() {
    let disk = FakeDisk::new(0);
    let store = disk.open().unwrap();
    for number in [1, 2] {
        store.checkpoints().save(1, &checkpoint(number)).unwrap();
    }
    disk.edit_checkpoint_values(|values| {
        values.values_mut().find(|value| value.starts_with(&[2; 100])).unwrap()[50] ^= 1;
    });
    let store = disk.open().unwrap();
    assert_eq!(stored(&store, 1), [None, Some(checkpoint(1))]);
    store.checkpoints().save(1, &checkpoint(2)).unwrap();
    assert_eq!(stored(&store, 1), [Some(checkpoint(2)), Some(checkpoint(1))]);
}

#[test]
fn a_crash_at_any_step_leaves_a_whole_checkpoint_and_its_orphans_are_swept() {
    for seed in 0..100 {
        let disk = FakeDisk::new(seed);
        let store = disk.open().unwrap();
        store.checkpoints().save(1, &checkpoint(0)).unwrap();
        disk.crash_after(seed % 25);
        let failed = (1..)
            .find(|number| store.checkpoints().save(1, &checkpoint(*number)).is_err())
            .unwrap();
        disk.power_cut();

        let store = disk.open().unwrap();
        let latest = store.checkpoints().load(1, Generation::Latest).unwrap().unwrap();
        assert!([checkpoint(failed - 1), checkpoint(failed)].contains(&latest), "seed {seed}");
        store.checkpoints().save(1, &checkpoint(99)).unwrap();
        assert_eq!(disk.edit_checkpoint_values(|values| values.len()), 10, "seed {seed}");
    }
}

#[test]
fn sled_keeps_large_checkpoints_across_a_kill_during_its_start() {
    let folder = tempfile::tempdir().unwrap();
    let large = Checkpoint { header: vec![1], parts: vec![vec![7; 3 << 20]], files: Vec::new() };
    let store = Store::open(folder.path()).unwrap();
    store.checkpoints().save(1, &checkpoint(1)).unwrap();
    store.checkpoints().save(1, &large).unwrap();
    drop(store);
    fs::write(folder.path().join("checkpoints/snap.7FFFFFFFFFFFFFFF.generating"), "torn").unwrap();
    let store = Store::open(folder.path()).unwrap();
    assert!(stored(&store, 1) == [Some(large), Some(checkpoint(1))]);
}

fn saved_once() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    Store::open(folder.path()).unwrap().checkpoints().save(1, &checkpoint(1)).unwrap();
    folder
}

fn assert_starts_afresh(folder: &Path) {
    let store = Store::open(folder).unwrap();
    for generation in BOTH {
        assert_eq!(store.checkpoints().load(1, generation).unwrap(), None);
    }
    store.checkpoints().save(1, &checkpoint(2)).unwrap();
    assert_eq!(stored(&store, 1), [Some(checkpoint(2)), None]);
}

#[test]
fn a_missing_sled_is_started_afresh() {
    let folder = saved_once();
    fs::remove_dir_all(folder.path().join("checkpoints")).unwrap();
    assert_starts_afresh(folder.path());
}

#[test]
fn a_damaged_sled_is_reported_by_a_look_and_moved_aside_by_a_start() {
    type Harm = fn(&mut Vec<u8>);
    let harms: [(&str, Harm); 5] = [
        ("db", |bytes| *bytes = vec![0xAB; 9000]),
        ("db", |bytes| bytes[3000] ^= 1),
        ("db", |bytes| bytes.truncate(3000)),
        ("conf", |bytes| bytes[0] ^= 1),
        ("snap.7FFFFFFFFFFFFFFF", |bytes| *bytes = vec![0xAB; 100]),
    ];
    for (name, harm) in harms {
        let folder = saved_once();
        let file = folder.path().join("checkpoints").join(name);
        let mut bytes = fs::read(&file).unwrap_or_default();
        harm(&mut bytes);
        fs::write(&file, &bytes).unwrap();

        let refusal = Store::look(folder.path()).unwrap().checkpoints().queries().unwrap_err();
        assert!(refusal.to_string().contains("is damaged"), "{name}: {refusal}");
        assert_starts_afresh(folder.path());
        let kept = folder.path().join("checkpoints.damaged-1").join(name);
        assert!(fs::read(kept).unwrap() == bytes, "{name}");

        let store = Store::open(folder.path()).unwrap();
        assert_eq!(store.checkpoints().queries().unwrap(), [1]);
        let names = folder.path().read_dir().unwrap().count();
        assert_eq!(names, 5, "FORMAT, LOCK, logs and the two of checkpoints");
    }
}

#[test]
fn sled_is_reopened_after_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    store.checkpoints().save(1, &checkpoint(1)).unwrap();
    fs::remove_dir_all(folder.path().join("checkpoints")).unwrap();
    assert!(store.checkpoints().save(1, &checkpoint(2)).is_err());
    store.checkpoints().save(1, &checkpoint(3)).unwrap();
    assert_eq!(stored(&store, 1), [Some(checkpoint(3)), None]);
}

fn with_file(store: &Store, number: u8) -> Checkpoint {
    let file = store.checkpoints().runs().files().create().unwrap();
    file.append(&[number; 100]).and_then(|()| file.keep()).unwrap();
    Checkpoint { files: vec![file], ..checkpoint(number) }
}

#[test]
fn a_file_stays_while_it_is_used_or_named() {
    let disk = FakeDisk::new(0);
    let files_left = |store: &Store| {
        assert!(store.checkpoints().collect_runs().unwrap());
        disk.files("/state/").len()
    };
    let store = disk.open().unwrap();
    let used = with_file(&store, 0);
    store.checkpoints().save(1, &used).unwrap();
    for number in 1..5 {
        store.checkpoints().save(1, &with_file(&store, number)).unwrap();
    }
    assert_eq!(files_left(&store), 3);
    let unsynced = store.checkpoints().runs().files().create().unwrap();
    unsynced.append(b"never synced").unwrap();
    disk.kill();
    assert_eq!(files_left(&disk.open().unwrap()), 2);

    disk.power_cut();
    let store = disk.open().unwrap();
    let [latest, previous] = stored(&store, 1).map(|it| it.unwrap().files.remove(0));
    assert_eq!([&latest, &previous].map(|file| file.read(99, 9).unwrap()), [[4], [3]]);
    latest.condemn();
    assert!(latest.keep().is_err());
    assert_eq!(stored(&store, 1).map(|it| it.is_some()), [false, true]);
    drop((latest, previous));
    store.checkpoints().delete(1).unwrap();
    assert_eq!((files_left(&store), store.checkpoints().runs().bytes()), (0, 0));
}

fn with_large_parts(number: u8) -> Checkpoint {
    let parts = [255, number, 255].map(|byte| vec![byte; MOST_BLOB_BYTES + 1]).into();
    Checkpoint { parts, ..checkpoint(number) }
}

#[test]
fn large_parts_are_files_that_are_shared_checked_and_removed() {
    let folder = tempfile::tempdir().unwrap();
    let files = || Vec::from_iter(folder.path().join("state").read_dir().unwrap().flatten());
    for number in 0..4 {
        let store = Store::open(folder.path()).unwrap();
        let written = store.checkpoints().save(1, &with_large_parts(number)).unwrap();
        assert_eq!(written / MOST_BLOB_BYTES as u64, if number == 0 { 2 } else { 1 });
        assert!(store.checkpoints().collect_runs().unwrap());
    }
    assert_eq!(files().len(), 3);
    let store = Store::open(folder.path()).unwrap();
    assert!(stored(&store, 1) == [Some(with_large_parts(3)), Some(with_large_parts(2))]);
    let newest = files().iter().map(fs::DirEntry::path).max().unwrap();
    fs::write(newest, vec![4; MOST_BLOB_BYTES + 1]).unwrap();
    assert!(stored(&store, 1) == [None, Some(with_large_parts(2))]);
    store.checkpoints().delete(1).unwrap();
    assert!(store.checkpoints().collect_runs().unwrap() && files().is_empty());
}

#[test]
fn a_power_cut_at_any_step_leaves_the_files_of_a_whole_checkpoint() {
    for seed in 0..100 {
        let disk = FakeDisk::new(seed);
        let store = disk.open().unwrap();
        store.checkpoints().save(1, &with_large_parts(0)).unwrap();
        disk.crash_after(seed % 40);
        let save = |number| store.checkpoints().save(1, &with_large_parts(number));
        let fails = |number: &u8| save(*number).and(store.checkpoints().collect_runs()).is_err();
        let failed = (1..).find(fails).unwrap();
        disk.power_cut();
        let latest = disk.open().unwrap().checkpoints().load(1, Generation::Latest).unwrap();
        let allowed = [failed - 1, failed].map(with_large_parts);
        assert!(allowed.contains(&latest.unwrap()), "seed {seed}");
    }
}

#[test]
fn sled_is_copied_once_it_is_mostly_dead() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let parts = (0..600_u16).map(|number| number.to_le_bytes().repeat(5000)).collect();
    let large = Checkpoint { parts, ..checkpoint(1) };
    store.checkpoints().save(1, &large).unwrap();
    store.checkpoints().save(2, &checkpoint(2)).unwrap();
    store.checkpoints().delete(1).unwrap();
    assert!(store.checkpoints().is_mostly_dead().unwrap());
    store.checkpoints().compact().unwrap();
    assert!(!store.checkpoints().is_mostly_dead().unwrap());
    assert!(fs::metadata(folder.path().join("checkpoints/db")).unwrap().len() < 2 << 20);
    store.checkpoints().save(2, &checkpoint(3)).unwrap();
    drop(store);
    let store = Store::look(folder.path()).unwrap();
    assert_eq!(stored(&store, 2), [Some(checkpoint(3)), Some(checkpoint(2))]);
}
