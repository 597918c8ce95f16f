//! Knows a file again under another name, as after `mv a.csv done/` or the rotation of a log.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};

use super::listing::Listed;

/// It stays the same while a file is written to and renamed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    inode: u64,
    /// In nanoseconds. A new file often gets the inode of one that was just removed.
    created: u64,
}

impl Identity {
    /// `None` if the file system does not record when a file was created.
    pub fn of(file: &File) -> Option<Self> {
        let facts = file.metadata().ok()?;
        let created = facts.created().ok()?.duration_since(UNIX_EPOCH).ok()?;
        Some(Self { inode: facts.ino(), created: created.as_nanos() as u64 })
    }
}

/// The old and the new name of each of the `unread` files that is `known` under another name.
pub fn find<'a>(
    known: impl Iterator<Item = (&'a String, Identity)>,
    unread: &[(String, Listed)],
    identify: impl Fn(&Listed) -> Option<Identity>,
) -> Vec<(String, String)> {
    let inodes: HashSet<_> = unread.iter().map(|(_, file)| file.inode).collect();
    let known = known.filter(|(_, identity)| inodes.contains(&identity.inode));
    let names: HashMap<_, _> = known.map(|(name, identity)| (identity, name)).collect();
    let suspects: HashSet<_> = names.keys().map(|identity| identity.inode).collect();
    let unread = unread.iter().filter(|(_, file)| suspects.contains(&file.inode));
    let renames = unread.filter_map(|(new, file)| {
        let old = names.get(&identify(file)?).filter(|old| **old != new)?;
        Some(((*old).clone(), new.clone()))
    });
    renames.collect()
}
