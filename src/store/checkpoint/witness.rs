//! How often sled has been synced, noted in a file beside its own.
//!
//! sled opens many damaged files without a word, as an older or an empty database. It holds the same
//! count under [`KEY`], so one that is behind this file has lost writes.

use std::io;
use std::path::Path;

use crate::store::disk::{Disk, RealDisk};

pub const KEY: &[u8] = b"s";
const FILE: &str = "SYNCS";

/// `None` if the file is missing or torn.
pub fn read(folder: &Path) -> Option<u64> {
    let bytes = RealDisk.read(&folder.join(FILE), 0, 16).ok()?;
    let ([count, check], []) = bytes.as_chunks() else { return None };
    let count = u64::from_be_bytes(*count);
    (count == !u64::from_be_bytes(*check)).then_some(count)
}

/// It needs no sync, since a count that is too low accuses nothing.
pub fn write(folder: &Path, count: u64) -> io::Result<()> {
    RealDisk
        .open(&folder.join(FILE))?
        .write(0, [count, !count].map(u64::to_be_bytes).as_flattened())
}
