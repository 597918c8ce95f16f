//! Writes to the open segment of a busy log that go past the page cache.
//!
//! That saves most of the kernel's work, but takes whole blocks. So each write repeats the bytes of
//! the last block, and the file ends in zeros. Those are not there once the log rests.

use std::io;
use std::path::Path;

use super::frame::HEADER_BYTES;
use super::segment::{self, Segment};
use crate::store::disk::{BLOCK_BYTES, Disk, DiskFile};

/// Up to this size a write that extends the file brings zeros for those after it, whose syncs then
/// need not store a new length. For larger ones, writing each block twice costs as much as it saves.
const SMALL_BYTES: usize = 128 << 10;
/// The zeros are for this many writes like it.
const WRITES_AHEAD: usize = 64;
/// About the most that is written at a time.
const PIECE_BYTES: usize = 1 << 20;

pub struct DirectWriter {
    file: Box<dyn DiskFile>,
    /// Takes the latest sync mark. In the segment, that would cost a second write for each sync.
    pub mark_file: Box<dyn DiskFile>,
    /// Where the last block starts, and what it holds so far.
    block_offset: u64,
    block: Vec<u8>,
    /// How far the file has been written, with zeros.
    length: u64,
    buffer: Vec<u8>,
}

impl DirectWriter {
    /// To append from `end` on. Fails if the file system has no such writes.
    pub fn open(disk: &dyn Disk, folder: &Path, segment: &Segment, end: u64) -> io::Result<Self> {
        let path = segment::path(folder, segment.first_frame());
        let file = disk.open_direct(&path)?;
        let used = end as usize % BLOCK_BYTES;
        let block_offset = end - used as u64;
        let block = disk.read(&path, block_offset, used)?;
        if block.len() < used {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let mark_file = disk.open(&segment::mark_path(folder))?;
        Ok(Self { file, mark_file, block_offset, block, length: end, buffer: Vec::new() })
    }

    pub fn end(&self) -> u64 {
        self.block_offset + self.block.len() as u64
    }

    /// After a failure it must not be used again.
    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let room = if bytes.len() <= SMALL_BYTES { WRITES_AHEAD * bytes.len() } else { 0 };
        bytes.chunks(PIECE_BYTES).try_for_each(|piece| self.write(piece, room))
    }

    fn write(&mut self, bytes: &[u8], room: usize) -> io::Result<()> {
        let used = self.block.len() + bytes.len();
        // The file always has the space of the next sync mark.
        let mut length = (used + HEADER_BYTES).next_multiple_of(BLOCK_BYTES);
        if self.block_offset + length as u64 > self.length {
            length = (length + room).min(PIECE_BYTES).max(length).next_multiple_of(BLOCK_BYTES);
        }
        if self.buffer.len() < length + BLOCK_BYTES {
            self.buffer = vec![0; length.next_power_of_two() + BLOCK_BYTES];
        }
        let start = self.buffer.as_ptr().addr().wrapping_neg() % BLOCK_BYTES;
        let blocks = &mut self.buffer[start..start + length];
        blocks[..self.block.len()].copy_from_slice(&self.block);
        blocks[self.block.len()..used].copy_from_slice(bytes);
        blocks[used..].fill(0);
        self.file.write(self.block_offset, blocks)?;
        self.length = self.length.max(self.block_offset + length as u64);
        let full = used - used % BLOCK_BYTES;
        self.block_offset += full as u64;
        blocks[full..used].clone_into(&mut self.block);
        Ok(())
    }
}
