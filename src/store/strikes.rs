//! A small file that is written in place and never synced. It outlasts the process, and may not
//! outlast the machine.

use super::error::Context;
use super::{Store, StoreError};

const FILE: &str = "STRIKES";

impl Store {
    /// `None` if it is missing or torn.
    pub fn read_strikes(&self) -> Option<Vec<u8>> {
        let (disk, file) = (&self.0.disk, self.folder().join(FILE));
        let stored = disk.read(&file, 0, disk.length(&file).ok()?.try_into().ok()?).ok()?;
        let (length, rest) = stored.split_first_chunk()?;
        let (checksum, rest) = rest.split_first_chunk()?;
        let bytes = rest.get(..u32::from_le_bytes(*length) as usize)?;
        (crc32fast::hash(bytes).to_le_bytes() == *checksum).then(|| bytes.to_vec())
    }

    pub fn write_strikes(&self, bytes: &[u8]) -> Result<(), StoreError> {
        let header = [bytes.len() as u32, crc32fast::hash(bytes)].map(u32::to_le_bytes);
        let (file, stored) = (self.folder().join(FILE), [header.as_flattened(), bytes].concat());
        self.0.disk.open(&file).and_then(|open| open.write(0, &stored)).context("write", &file)
    }
}
