//! The checkpoint store gives back what was saved or nothing. Behind its hashes, the engine refuses
//! a damaged snapshot or runs on from it, but does not panic.

mod snapshots;

use crate::damage;
use crate::store::fake::FakeDisk;
use crate::store::{Checkpoint, Generation};

/// The first byte picks the layer, the second what in it to damage, and the rest are edits.
pub fn check(data: &[u8]) {
    match data {
        [0, choice, edits @ ..] => check_records(usize::from(*choice), edits),
        [_, choice, edits @ ..] => snapshots::check(usize::from(*choice), edits),
        _ => {}
    }
}

fn check_records(choice: usize, edits: &[u8]) {
    let numbered = |number| Checkpoint {
        header: vec![number],
        parts: vec![vec![9; 5000], vec![number; 20], Vec::new()],
        files: Vec::new(),
    };
    let (disk, saved) = (FakeDisk::new(0), [1, 2].map(numbered));
    for checkpoint in &saved {
        disk.open().unwrap().checkpoints().save(1, checkpoint).unwrap();
        disk.kill();
    }
    disk.edit_checkpoint_values(|values| {
        let choice = choice % values.len();
        damage::apply(edits, values.values_mut().nth(choice).unwrap());
    });
    let store = disk.open().unwrap();
    for generation in [Generation::Previous, Generation::Latest] {
        let loaded = store.checkpoints().load(1, generation).unwrap();
        assert!(loaded.is_none_or(|checkpoint| saved.contains(&checkpoint)));
    }
    store.checkpoints().save(1, &numbered(3)).unwrap();
    assert_eq!(store.checkpoints().load(1, Generation::Latest).unwrap(), Some(numbered(3)));
}
