use std::fs;

use super::fake::FakeDisk;
use super::*;

fn refusal(folder: &Path) -> String {
    Store::open(folder).err().expect("the folder is refused").to_string()
}

#[test]
fn a_new_folder_gets_the_current_format_and_nothing_else() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("new/data");
    let store = Store::open(&folder).unwrap();
    store.log(LogId::Stream(1), LogOptions::SYNCED).unwrap().sync().unwrap();
    assert_eq!(store.checkpoints().load(1, Generation::Latest).unwrap(), None);
    store.checkpoints().delete(1).unwrap();

    let mut names = RealDisk.list(&folder).unwrap();
    names.sort();
    assert_eq!(names, ["FORMAT", "LOCK", "logs"]);
    assert_eq!(store.logs().unwrap(), []);
    assert_eq!(fs::read_to_string(folder.join("FORMAT")).unwrap(), "tidegate format 2\n");
    assert!(store.free_bytes().unwrap() > 0);
}

#[test]
fn a_folder_is_locked_until_its_store_is_dropped() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    assert!(refusal(folder.path()).contains("is in use by another tidegate"));
    drop(store);
    assert!(Store::open(folder.path()).is_ok());
}

#[test]
fn a_folder_that_cannot_be_made_is_refused_in_one_line() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let message = refusal(&file.path().join("data"));
    assert!(message.starts_with("cannot write to the data folder"), "{message}");
    assert_eq!(message.lines().count(), 1);
}

#[test]
fn a_newer_or_foreign_folder_is_refused_untouched() {
    for (format, expected) in
        [("tidegate format 3\n", "upgrade tidegate"), ("4.2", "does not name a tidegate format")]
    {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("FORMAT"), format).unwrap();
        assert!(refusal(folder.path()).contains(expected));
        assert_eq!(RealDisk.list(folder.path()).unwrap(), ["FORMAT"]);
        assert_eq!(fs::read_to_string(folder.path().join("FORMAT")).unwrap(), format);
    }
}

#[test]
fn every_migration_file_is_embedded_in_order() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("migrations");
    let mut names = RealDisk.list(&folder).unwrap();
    names.retain(|name| name.ends_with(".json"));
    names.sort();
    let texts: Vec<_> =
        names.iter().map(|name| fs::read_to_string(folder.join(name)).unwrap()).collect();
    assert_eq!(texts, migration::MIGRATIONS);
}

#[test]
fn a_power_cut_at_any_step_of_a_migration_is_survived() {
    for seed in 0..120 {
        let disk = FakeDisk::new(seed);
        disk.crash_after(seed % 24);
        drop(disk.open());
        disk.power_cut();
        disk.open().unwrap();
        let format = disk.edit_file(Path::new("/data/FORMAT"), |bytes| bytes.clone());
        assert_eq!(format, b"tidegate format 2\n");
    }
}

#[test]
fn log_folders_are_recognised_by_their_exact_name() {
    let ids =
        [LogId::Control, LogId::Stream(7), LogId::Results(0), LogId::Rejects(9), LogId::Ledger(1)];
    for id in ids {
        assert_eq!(LogId::parse(&id.to_string()), Some(id));
    }
    for name in ["stream-07", "stream-", "control-1", "lost+found"] {
        assert_eq!(LogId::parse(name), None);
    }
}

#[test]
fn a_copy_takes_the_runs_that_were_synced() {
    let [from, to] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let store = Store::open(from.path()).unwrap();
    let files = store.checkpoints().runs().files();
    let [kept, unsynced] = [(); 2].map(|()| files.create().unwrap());
    kept.append(b"kept").and_then(|()| kept.keep()).unwrap();
    unsynced.append(b"unsynced").unwrap();
    let checkpoint = Checkpoint { files: vec![kept], ..Checkpoint::default() };
    store.checkpoints().save(1, &checkpoint).unwrap();
    FolderCopy::begin(from.path(), to.path()).unwrap().finish().unwrap();

    assert_eq!(fs::read_dir(to.path().join(STATE_FOLDER)).unwrap().count(), 1);
    let copy = Store::look(to.path()).unwrap();
    let loaded = copy.checkpoints().load(1, Generation::Latest).unwrap().unwrap();
    assert_eq!(loaded.files[0].read(0, 9).unwrap(), b"kept");
}
