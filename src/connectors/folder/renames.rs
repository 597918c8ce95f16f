//! Knows a file again under another name, as after `mv a.csv done/` or the rotation of a log.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::time::UNIX_EPOCH;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::listing::Listed;

/// It stays the same while a file is written to and renamed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Identity {
    inode: u64,
    /// A new file often gets the inode of one that was just removed. In nanoseconds, or on a file
    /// system that does not record it, the hash of the first line.
    created: u64,
}

impl Identity {
    pub fn of(file: &File) -> Option<Self> {
        let facts = file.metadata().ok()?;
        let created = facts.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let created = created.map(|it| it.as_nanos() as u64).or_else(|| first_line_hash(file))?;
        Some(Self { inode: facts.ino(), created })
    }
}

fn first_line_hash(file: &File) -> Option<u64> {
    let mut start = [0; 1024];
    let length = file.read_at(&mut start, 0).ok()?;
    start[..length].split(|byte| *byte == b'\n').next().map(xxh3_64)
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

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::first_line_hash;

    #[test]
    fn a_first_line_tells_files_apart_and_stays_as_one_grows() {
        let [begun, grown, other] = ["a,b\n", "a,b\n1,2\n", "a,c\n"].map(|text| {
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(text.as_bytes()).unwrap();
            first_line_hash(&file).unwrap()
        });
        assert!(begun == grown && begun != other);
    }
}
