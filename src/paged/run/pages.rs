//! Reads a run that has been written.

use std::io::ErrorKind;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::block::BlockReader;
use super::cache::{Cache, Page};
use super::filter::Filter;
use super::index::{Index, Place};
use crate::paged::meter::Charge;
use crate::paged::{Entry, Fault, File, Pool, compare};

/// A summary has no more of a key.
pub const BOUND_BYTES: usize = 128;
/// A full cache takes one in so many of the blocks that are unlikely to be read again.
const ADMISSION: u32 = 16;
const BYTES_PER_CACHED_BLOCK: u64 = 160;

/// All that is known of a run without reading it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Summary {
    pub length: u64,
    pub entries: u64,
    pub tombstones: u64,
    /// About how much of older runs it hides.
    pub hidden_bytes: u64,
    pub directory: Place,
    pub first: Vec<u8>,
    pub last: Vec<u8>,
}

pub enum Medium {
    Memory { bytes: Bytes, _charge: Charge },
    File(Arc<dyn File>),
}

pub struct Pages {
    pool: Pool,
    pub medium: Medium,
    pub summary: Summary,
    cached: Mutex<Cached>,
}

#[derive(Default)]
struct Cached {
    /// It stays for as long as any of its sections does.
    directory: Option<Directory>,
    blocks: foldhash::HashMap<u64, (Bytes, Charge)>,
    misses: u32,
}

struct Directory {
    index: Index,
    sections: Vec<Option<Section>>,
    loaded: usize,
    _charge: Charge,
}

struct Section {
    filter: Filter,
    index: Box<(Index, Charge)>,
}

/// How likely a block is to be read again soon.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reuse {
    Likely,
    Unlikely,
    Never,
}

impl Medium {
    pub fn memory(pool: &Pool, bytes: &[u8]) -> Self {
        let _charge = pool.0.small_runs.charge(bytes.len() as u64);
        Self::Memory { bytes: Bytes::copy_from_slice(bytes), _charge }
    }
}

impl Pages {
    pub fn new(pool: Pool, medium: Medium, summary: Summary) -> Arc<Self> {
        Arc::new(Self { pool, medium, summary, cached: Mutex::default() })
    }

    #[inline]
    pub fn ends_before(&self, key: &[u8]) -> bool {
        compare(&key[..key.len().min(BOUND_BYTES)], &self.summary.last).is_gt()
    }

    /// The block that may hold the key, unless bounds or the filter rule it out.
    #[inline]
    fn locate(self: &Arc<Self>, key: &[u8], hash: u64) -> Result<Option<Place>, Fault> {
        if self.ends_before(key) || compare(key, &self.summary.first).is_lt() {
            return Ok(None);
        }
        self.in_section(
            |directory| directory.find(key),
            |_, Section { filter, index }| {
                filter.may_hold(hash).then(|| index.0.places[index.0.find(key)])
            },
        )
    }

    /// `Some(None)` for a tombstone.
    #[inline]
    pub fn get(
        self: &Arc<Self>,
        key: &[u8],
        hash: u64,
        reuse: Reuse,
    ) -> Result<Option<Option<Bytes>>, Fault> {
        let Some(place) = self.locate(key, hash)? else { return Ok(None) };
        let reader = self.block(place, key, reuse)?;
        let entry = reader.entry().filter(|(found, _)| *found == key);
        Ok(entry.map(|(_, value)| value.map(Bytes::copy_from_slice)))
    }

    /// The average, unless the entry is so large that it has a block of its own.
    pub fn entry_bytes(self: &Arc<Self>, key: &[u8], hash: u64) -> Result<Option<u64>, Fault> {
        Ok(self.locate(key, hash)?.map(|place| {
            match place.length as usize > 2 * self.pool.0.sizes.block {
                true => place.length.into(),
                false => {
                    (self.summary.length / self.summary.entries.max(1)).min(place.length.into())
                }
            }
        }))
    }

    /// About how many bytes lie before the key.
    pub fn offset_of(self: &Arc<Self>, key: &[u8]) -> Result<u64, Fault> {
        self.in_section(|it| it.find(key), |_, it| it.index.0.places[it.index.0.find(key)].offset)
    }

    /// Where the last block begins that can hold a key below this one.
    pub fn start_before(self: &Arc<Self>, key: &[u8]) -> Result<Option<Vec<u8>>, Fault> {
        if *self.summary.first >= *key {
            return Ok(None);
        }
        let mut of_section = None;
        let choose = |directory: &Index| {
            let section;
            (section, of_section) = directory.find_before(key);
            section
        };
        let of_block = self.in_section(choose, |_, it| it.index.0.find_before(key).1)?;
        Ok(of_block.or(of_section).or_else(|| Some(self.summary.first.clone())))
    }

    /// `read` is given the section's number, and whether it is the last.
    #[inline]
    fn in_section<T>(
        self: &Arc<Self>,
        choose: impl FnOnce(&Index) -> usize,
        read: impl FnOnce((usize, bool), &Section) -> T,
    ) -> Result<T, Fault> {
        let mut cached = self.cached.lock();
        let directory = match &mut cached.directory {
            Some(directory) => directory,
            none => none.insert(self.read_directory()?),
        };
        let number = choose(&directory.index);
        let position = (number, number + 1 == directory.sections.len());
        if let Some(section) = &directory.sections[number] {
            return Ok(read(position, section));
        }
        let section = self.read_section(directory.index.places[number])?;
        let outcome = read(position, directory.sections[number].insert(section));
        directory.loaded += 1;
        drop(cached);
        self.cache().note(self, Page::Section(number));
        self.cache().trim();
        Ok(outcome)
    }

    #[cold]
    fn read_directory(&self) -> Result<Directory, Fault> {
        let bytes = self.read(self.summary.directory)?;
        let (index, _) = Index::read(&bytes).ok_or_else(|| self.damage())?;
        let sections = Vec::from_iter(index.places.iter().map(|_| None));
        let _charge = self.cache().indexes.charge((index.bytes() + size_of_val(&*sections)) as u64);
        Ok(Directory { index, sections, loaded: 0, _charge })
    }

    #[cold]
    fn read_section(&self, place: Place) -> Result<Section, Fault> {
        let bytes = self.read(place)?;
        let (index, rest) = Index::read(&bytes).ok_or_else(|| self.damage())?;
        let filter = Filter::read(rest);
        let charge = self.cache().indexes.charge((index.bytes() + filter.bytes()) as u64);
        Ok(Section { filter, index: Box::new((index, charge)) })
    }

    fn block(self: &Arc<Self>, at: Place, from: &[u8], reuse: Reuse) -> Result<BlockReader, Fault> {
        let bytes =
            if reuse == Reuse::Never { self.read(at) } else { self.cached_block(at, reuse) };
        BlockReader::seek(bytes?, from).ok_or_else(|| self.damage())
    }

    fn cached_block(self: &Arc<Self>, place: Place, reuse: Reuse) -> Result<Bytes, Fault> {
        let mut cached = self.cached.lock();
        if let Some((bytes, _)) = cached.blocks.get(&place.offset) {
            return Ok(bytes.clone());
        }
        let (bytes, cache) = (self.read(place)?, self.cache());
        cached.misses = (cached.misses + 1) % ADMISSION;
        if reuse == Reuse::Likely || cached.misses == 0 || cache.has_room() {
            let charge = cache.blocks.charge(u64::from(place.length) + BYTES_PER_CACHED_BLOCK);
            cached.blocks.insert(place.offset, (bytes.clone(), charge));
            drop(cached);
            cache.note(self, Page::Block(place.offset));
            cache.trim();
        }
        Ok(bytes)
    }

    pub(super) fn evict(&self, page: Page) {
        let Cached { directory, blocks, .. } = &mut *self.cached.lock();
        match page {
            Page::Block(offset) => {
                blocks.remove(&offset);
                if blocks.len() < blocks.capacity() / 8 {
                    blocks.shrink_to_fit();
                }
            }
            Page::Section(number) => drop(directory.take_if(|directory| {
                directory.loaded -= usize::from(directory.sections[number].take().is_some());
                directory.loaded == 0
            })),
        }
    }

    fn read(&self, Place { offset, length, checksum }: Place) -> Result<Bytes, Fault> {
        let end = offset.checked_add(length.into()).filter(|end| *end <= self.summary.length);
        let end = end.ok_or_else(|| self.damage())?;
        let bytes = match &self.medium {
            Medium::Memory { bytes, .. } => bytes.slice(offset as usize..end as usize),
            Medium::File(file) => match file.read(offset, length as usize) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Err(self.damage()),
                read => read?.into(),
            },
        };
        let is_sound = bytes.len() == length as usize && crc32fast::hash(&bytes) == checksum;
        if is_sound { Ok(bytes) } else { Err(self.damage()) }
    }

    #[cold]
    fn damage(&self) -> Fault {
        let Medium::File(file) = &self.medium else { return Fault("a run is damaged".to_owned()) };
        file.condemn();
        Fault(format!("{file:?} is damaged"))
    }

    #[inline]
    fn cache(&self) -> &Cache {
        &self.pool.0.cache
    }
}

pub struct PageCursor {
    pages: Arc<Pages>,
    reader: BlockReader,
    /// The numbers of the section and the block that follow.
    next: Option<(usize, usize)>,
    reuse: Reuse,
}

/// A block's place, and the numbers of the one that follows.
fn step(
    (number, is_last): (usize, bool),
    section: &Index,
    block: usize,
) -> (Place, Option<(usize, usize)>) {
    let next = match block + 1 < section.places.len() {
        true => Some((number, block + 1)),
        false => (!is_last).then_some((number + 1, 0)),
    };
    (section.places[block], next)
}

impl PageCursor {
    /// At the first entry from this key on.
    pub fn seek(pages: &Arc<Pages>, from: &[u8], reuse: Reuse) -> Result<Self, Fault> {
        let (place, next) = pages.in_section(
            |directory| directory.find(from),
            |position, it| step(position, &it.index.0, it.index.0.find(from)),
        )?;
        let reader = pages.block(place, from, reuse)?;
        let mut cursor = Self { pages: Arc::clone(pages), reader, next, reuse };
        cursor.leave_spent_block(from)?;
        cursor.reuse = if reuse == Reuse::Likely { Reuse::Unlikely } else { reuse };
        Ok(cursor)
    }

    #[inline]
    pub fn entry(&self) -> Option<Entry<'_>> {
        self.reader.entry()
    }

    #[inline]
    pub fn advance(&mut self) -> Result<(), Fault> {
        self.reader.advance().ok_or_else(|| self.pages.damage())?;
        if self.reader.entry().is_some() { Ok(()) } else { self.leave_spent_block(&[]) }
    }

    fn leave_spent_block(&mut self, from: &[u8]) -> Result<(), Fault> {
        while let Some((section, block)) = self.next.filter(|_| self.reader.entry().is_none()) {
            let find = |position, it: &Section| step(position, &it.index.0, block);
            let (place, next) = self.pages.in_section(|_| section, find)?;
            (self.reader, self.next) = (self.pages.block(place, from, self.reuse)?, next);
        }
        Ok(())
    }
}
