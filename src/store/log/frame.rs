//! Frames as callers see them, and the header that every stored record starts with.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::compress::{Repeats, compress, compress_json};
use crate::store::StoreError;
use crate::store::error::Context;
use crate::time::{ClockTime, Timestamp};

pub const HEADER_BYTES: usize = 58;
pub const MAGIC: [u8; 3] = [0xF7, b'T', b'G'];
/// Stands in place of [`Kind::Frame`] in a frame that goes on in the next.
const PART: u8 = b'P';
const MAX_PAYLOAD_BYTES: usize = 1 << 30;
const MIN_COMPRESSED_BYTES: usize = 256;
/// In less, too many names are there for the first time.
const MIN_JSON_BYTES: usize = 4 << 10;
/// No byte of an LZ4 block stands for more than this many.
const MAX_EXPANSION: usize = 255;

/// A point between two frames: the numbers of the next frame and of its first item, both from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub frame: u64,
    pub item: u64,
}

impl Position {
    fn after(self, items: u32) -> Self {
        Self { frame: self.frame.saturating_add(1), item: self.item.saturating_add(items.into()) }
    }
}

/// A frame's content, made ready to store on the caller's thread so that the writer only copies.
#[derive(Clone, Debug)]
pub struct Payload {
    stored: Stored,
    plain_bytes: u32,
    checksum: u32,
}

#[derive(Clone, Debug)]
enum Stored {
    Memory(Vec<u8>),
    /// Not the last frame of its request.
    Part {
        file: Arc<File>,
        offset: u64,
        bytes: usize,
    },
}

impl Payload {
    /// Compresses the bytes, unless they are few or would not shrink.
    pub fn new(bytes: &[u8]) -> Result<Self, StoreError> {
        if (MIN_COMPRESSED_BYTES..=MAX_PAYLOAD_BYTES).contains(&bytes.len()) {
            let compressed = lz4_flex::block::compress(bytes);
            if compressed.len() < bytes.len() {
                return Ok(Self::checksummed(compressed, bytes.len()));
            }
        }
        Self::plain(bytes)
    }

    /// As [`Payload::new`] of both in a row, but faster if `lines` are JSON, and somewhat larger.
    /// It is faster still with their `repeats`.
    pub fn of_json(
        head: &[u8],
        lines: &[u8],
        repeats: Option<&Repeats>,
    ) -> Result<Self, StoreError> {
        let length = head.len() + lines.len();
        let compressed = match repeats {
            _ if length > MAX_PAYLOAD_BYTES => None,
            Some(repeats) => compress(head, lines, repeats),
            None if lines.len() >= MIN_JSON_BYTES => compress_json(head, lines),
            None => None,
        };
        match compressed {
            Some(compressed) => Ok(Self::checksummed(compressed, length)),
            None if length < MIN_COMPRESSED_BYTES => {
                Ok(Self::checksummed([head, lines].concat(), length))
            }
            None => Self::new(&[head, lines].concat()),
        }
    }

    pub fn plain(bytes: &[u8]) -> Result<Self, StoreError> {
        if bytes.len() > MAX_PAYLOAD_BYTES {
            return Err(StoreError::TooLarge { bytes: bytes.len(), limit: MAX_PAYLOAD_BYTES });
        }
        Ok(Self::checksummed(bytes.to_vec(), bytes.len()))
    }

    fn checksummed(stored: Vec<u8>, plain_bytes: usize) -> Self {
        let checksum = crc32fast::hash(&stored);
        Self { checksum, stored: Stored::Memory(stored), plain_bytes: plain_bytes as u32 }
    }

    /// Makes it a *part*: a frame that a crash keeps only with the next one of the same append.
    /// Until then its bytes wait in `file`. `put` writes them there, and gives their offset.
    pub fn into_part<E>(
        mut self,
        file: Arc<File>,
        put: impl FnOnce(&[u8]) -> Result<u64, E>,
    ) -> Result<Self, E> {
        if let Stored::Memory(stored) = &self.stored {
            self.stored = Stored::Part { file, offset: put(stored)?, bytes: stored.len() };
        }
        Ok(self)
    }

    pub(super) fn is_part(&self) -> bool {
        matches!(self.stored, Stored::Part { .. })
    }

    fn copy(&self, into: &mut Vec<u8>) -> std::io::Result<()> {
        match &self.stored {
            Stored::Memory(stored) => into.extend_from_slice(stored),
            Stored::Part { file, offset, bytes } => {
                let start = into.len();
                into.resize(start + bytes, 0);
                file.read_exact_at(&mut into[start..], *offset)?;
            }
        }
        Ok(())
    }

    pub fn stored_bytes(&self) -> usize {
        match &self.stored {
            Stored::Memory(stored) => stored.len(),
            Stored::Part { bytes, .. } => *bytes,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct NewFrame<'a> {
    pub items: u32,
    /// Seeking by time assumes that this never goes back.
    pub time: ClockTime,
    pub place: u64,
    /// A few bytes that can be read back without the payload.
    pub meta: &'a [u8],
    pub payload: &'a Payload,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FrameHeader {
    pub position: Position,
    pub items: u32,
    pub time: ClockTime,
    pub place: u64,
    pub meta: Vec<u8>,
    /// Before compression.
    pub payload_bytes: u32,
    /// See [`Payload::into_part`].
    pub is_part: bool,
}

#[cfg(test)]
impl FrameHeader {
    pub fn end(&self) -> Position {
        self.position.after(self.items)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub header: FrameHeader,
    pub payload: Vec<u8>,
}

/// A point between two records of a segment, with all that is needed to go on from there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Point {
    pub position: Position,
    /// The time and place of the frame before, if there is one.
    pub time: ClockTime,
    pub place: u64,
    pub offset: u64,
}

impl Point {
    pub const ORIGIN: Self = Self {
        position: Position { frame: 0, item: 0 },
        time: ClockTime(Timestamp::MIN),
        place: 0,
        offset: 0,
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Kind {
    Start = b'S',
    Frame = b'F',
    /// Everything before it has been synced.
    Mark = b'M',
}

#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub kind: Kind,
    pub is_part: bool,
    pub position: Position,
    pub time: ClockTime,
    pub place: u64,
    pub items: u32,
    pub stored_bytes: u32,
    pub plain_bytes: u32,
    /// Of the stored payload. A start record keeps its segment's salt here.
    pub checksum: u32,
    pub meta_bytes: u16,
}

impl Header {
    pub fn mark(point: Point) -> Self {
        Self {
            kind: Kind::Mark,
            is_part: false,
            position: point.position,
            time: point.time,
            place: point.place,
            items: 0,
            stored_bytes: 0,
            plain_bytes: 0,
            checksum: 0,
            meta_bytes: 0,
        }
    }

    pub fn start(point: Point, salt: u32) -> Self {
        Self { kind: Kind::Start, checksum: salt, ..Self::mark(point) }
    }

    /// The point after this record, which begins at `offset`.
    pub fn end(&self, offset: u64) -> Point {
        let position = match self.kind {
            Kind::Frame => self.position.after(self.items),
            Kind::Start | Kind::Mark => self.position,
        };
        let offset = self.payload_offset(offset) + u64::from(self.stored_bytes);
        Point { position, time: self.time, place: self.place, offset }
    }

    pub fn payload_offset(&self, offset: u64) -> u64 {
        offset + HEADER_BYTES as u64 + u64::from(self.meta_bytes)
    }

    pub fn encode(&self, meta: &[u8], salt: u32, offset: u64, into: &mut Vec<u8>) {
        let start = into.len();
        into.extend(MAGIC);
        into.extend([if self.is_part { PART } else { self.kind as u8 }, 0, 0, 0, 0]);
        into.extend(self.position.frame.to_le_bytes());
        into.extend(self.position.item.to_le_bytes());
        into.extend(self.time.0.millis().to_le_bytes());
        into.extend(self.place.to_le_bytes());
        for field in [self.items, self.stored_bytes, self.plain_bytes, self.checksum] {
            into.extend(field.to_le_bytes());
        }
        into.extend(self.meta_bytes.to_le_bytes());
        into.extend_from_slice(meta);
        let checksum = header_checksum(&into[start + 8..], salt, offset);
        into[start + 4..start + 8].copy_from_slice(&checksum.to_le_bytes());
    }

    /// How many bytes [`Header::decode`] needs, if these are the start of a record.
    pub fn claimed_bytes(bytes: &[u8]) -> usize {
        let meta_bytes = bytes.get(HEADER_BYTES - 2..).and_then(<[u8]>::first_chunk);
        HEADER_BYTES + meta_bytes.map_or(0, |field| usize::from(u16::from_le_bytes(*field)))
    }

    /// The header and its metadata, or `None` unless they were written with this salt and offset.
    pub fn decode(bytes: &[u8], salt: u32, offset: u64) -> Option<(Self, &[u8])> {
        let mut rest = bytes.get(..Self::claimed_bytes(bytes))?.strip_prefix(&MAGIC)?;
        let [letter] = take(&mut rest)?;
        let is_part = letter == PART;
        let kind = [Kind::Frame, Kind::Mark, Kind::Start]
            .into_iter()
            .find(|kind| is_part || *kind as u8 == letter)?;
        if u32::from_le_bytes(take(&mut rest)?) != header_checksum(rest, salt, offset) {
            return None;
        }
        let header = Self {
            kind,
            is_part,
            position: Position {
                frame: u64::from_le_bytes(take(&mut rest)?),
                item: u64::from_le_bytes(take(&mut rest)?),
            },
            time: ClockTime(Timestamp::from_millis(i64::from_le_bytes(take(&mut rest)?))),
            place: u64::from_le_bytes(take(&mut rest)?),
            items: u32::from_le_bytes(take(&mut rest)?),
            stored_bytes: u32::from_le_bytes(take(&mut rest)?),
            plain_bytes: u32::from_le_bytes(take(&mut rest)?),
            checksum: u32::from_le_bytes(take(&mut rest)?),
            meta_bytes: u16::from_le_bytes(take(&mut rest)?),
        };
        // The kind is outside the checksum, but no one flipped bit turns one letter into another.
        let fits = header.stored_bytes <= header.plain_bytes
            && header.plain_bytes as usize <= MAX_PAYLOAD_BYTES
            && (kind == Kind::Frame || header.stored_bytes == 0);
        fits.then_some((header, rest))
    }

    pub fn matches(&self, stored: &[u8]) -> bool {
        stored.len() == self.stored_bytes as usize && crc32fast::hash(stored) == self.checksum
    }

    /// The payload as it was given, or `None` if it is damaged.
    pub fn unpack(&self, stored: &[u8]) -> Option<Vec<u8>> {
        if !self.matches(stored) {
            return None;
        }
        if self.stored_bytes == self.plain_bytes {
            return Some(stored.to_vec());
        }
        let length = self.plain_bytes as usize;
        if length / MAX_EXPANSION > stored.len() {
            return None;
        }
        lz4_flex::block::decompress(stored, length).ok().filter(|plain| plain.len() == length)
    }
}

impl NewFrame<'_> {
    /// Encodes the frame as it is stored at `point`, and gives the point after it.
    pub(super) fn encode(
        &self,
        point: Point,
        salt: u32,
        into: &mut Vec<u8>,
    ) -> Result<Point, StoreError> {
        self.encode_as(self.payload.is_part(), point, salt, into)
    }

    pub(super) fn encode_as(
        &self,
        is_part: bool,
        point: Point,
        salt: u32,
        into: &mut Vec<u8>,
    ) -> Result<Point, StoreError> {
        let meta_bytes = u16::try_from(self.meta.len())
            .map_err(|_| StoreError::TooLarge { bytes: self.meta.len(), limit: u16::MAX.into() })?;
        let header = Header {
            kind: Kind::Frame,
            is_part,
            position: point.position,
            time: self.time,
            place: self.place,
            items: self.items,
            stored_bytes: self.payload.stored_bytes() as u32,
            plain_bytes: self.payload.plain_bytes,
            checksum: self.payload.checksum,
            meta_bytes,
        };
        header.encode(self.meta, salt, point.offset, into);
        self.payload.copy(into).context("read", Path::new("an upload's temporary file"))?;
        Ok(header.end(point.offset))
    }
}

fn header_checksum(bytes: &[u8], salt: u32, offset: u64) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(salt ^ offset as u32);
    hasher.update(bytes);
    hasher.finalize()
}

fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    let (field, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(*field)
}
