//! Writes sorted entries as a run: each section after its blocks, and the directory last.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::block::BlockWriter;
use super::filter::Filter;
use super::index::{Listing, Place};
use super::pages::{BOUND_BYTES, Medium, Pages, Summary};
use crate::paged::{Entry, Fault, File, Space, shared_length};

const WRITE_BYTES: usize = 128 << 10;

pub struct Writer {
    space: Space,
    file: Option<Arc<dyn File>>,
    /// What follows the `length` of the summary.
    buffer: Vec<u8>,
    summary: Summary,
    last_key: Vec<u8>,
    block: BlockWriter,
    /// In `buffer`, with the block's fence.
    block_start: Option<(usize, Vec<u8>)>,
    section: Listing,
    hashes: Vec<u64>,
    directory: Listing,
}

impl Writer {
    pub fn new(space: Space) -> Self {
        let (file, buffer, summary, last_key, block, block_start, section, hashes, directory) =
            Default::default();
        Self {
            space,
            file,
            buffer,
            summary,
            last_key,
            block,
            block_start,
            section,
            hashes,
            directory,
        }
    }

    #[inline]
    pub fn add(&mut self, (key, value): Entry) -> Result<(), Fault> {
        let (most, length) = (self.space.sizes().block, key.len() + value.map_or(0, <[u8]>::len));
        if self.block_start.as_ref().is_some_and(|it| self.buffer.len() - it.0 + length > most) {
            self.end_block()?;
        }
        let shared = shared_length(&self.last_key, key);
        if self.summary.entries == 0 {
            self.summary.first = key[..key.len().min(BOUND_BYTES)].to_vec();
        }
        let fence = || (self.buffer.len(), key[..key.len().min(shared + 1)].to_vec());
        let start = self.block_start.get_or_insert_with(fence).0;
        self.block.add((key, value), shared, &mut self.buffer, start);
        self.hashes.push(xxh3_64(key));
        self.last_key.truncate(shared);
        self.last_key.extend_from_slice(&key[shared..]);
        self.summary.entries += 1;
        self.summary.tombstones += u64::from(value.is_none());
        Ok(())
    }

    pub fn length(&self) -> u64 {
        self.summary.length + self.buffer.len() as u64
    }

    /// `None` if it has no entry.
    pub fn finish(mut self, hidden_bytes: u64) -> Result<Option<Arc<Pages>>, Fault> {
        self.end_block()?;
        self.end_section();
        if self.directory.is_empty() {
            return Ok(None);
        }
        let directory = std::mem::take(&mut self.directory);
        self.summary.directory = self.put_page(&directory, |_| {});
        self.summary.hidden_bytes = hidden_bytes;
        self.last_key.truncate(BOUND_BYTES);
        self.summary.last = std::mem::take(&mut self.last_key);
        let (pool, sizes) = (self.space.pool().clone(), self.space.sizes());
        let is_small = self.file.is_none()
            && self.buffer.len() <= sizes.small_run
            && pool.0.small_runs.get() < sizes.small_runs;
        let medium = if is_small {
            self.summary.length = self.buffer.len() as u64;
            Medium::memory(&pool, &self.buffer)
        } else {
            Medium::File(self.write_out()?)
        };
        Ok(Some(Pages::new(pool, medium, self.summary)))
    }

    fn end_block(&mut self) -> Result<(), Fault> {
        let Some((start, fence)) = self.block_start.take() else { return Ok(()) };
        self.block.finish(&mut self.buffer);
        self.section.push((fence, self.place_from(start)));
        let block = self.space.sizes().block;
        if self.hashes.len() >= 2 * block || self.section.len() >= (block / 32).max(8) {
            self.end_section();
        }
        if self.buffer.len() >= WRITE_BYTES {
            self.write_out()?;
        }
        Ok(())
    }

    fn end_section(&mut self) {
        let mut blocks = std::mem::take(&mut self.section);
        let Some(fence) = blocks.first_mut().map(|it| std::mem::take(&mut it.0)) else { return };
        let filter = Filter::of(&self.hashes);
        self.hashes.clear();
        let place = self.put_page(&blocks, |out| filter.write(out));
        self.directory.push((fence, place));
    }

    fn put_page(&mut self, listing: &Listing, put_rest: impl FnOnce(&mut Vec<u8>)) -> Place {
        let start = self.buffer.len();
        // Plain values written to memory cannot fail.
        let _ = postcard::to_io(listing, &mut self.buffer);
        put_rest(&mut self.buffer);
        self.place_from(start)
    }

    fn place_from(&self, start: usize) -> Place {
        let (offset, page) = (self.summary.length + start as u64, &self.buffer[start..]);
        Place { offset, length: page.len() as u32, checksum: crc32fast::hash(page) }
    }

    fn write_out(&mut self) -> Result<Arc<dyn File>, Fault> {
        let file = self.file.take().map_or_else(|| self.space.files().create(), Ok)?;
        file.append(&self.buffer)?;
        self.summary.length += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(Arc::clone(self.file.insert(file)))
    }
}
