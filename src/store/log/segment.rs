//! One file of a log: its name, how it is created, and a buffered walk over its records.

use std::io;
use std::path::{Path, PathBuf};

use super::frame::{FrameHeader, HEADER_BYTES, Header, Kind, MAGIC, Point};
use crate::store::StoreError;
use crate::store::disk::{Disk, DiskFile};
use crate::store::error::Context;

const READ_AHEAD_BYTES: usize = 32 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Segment {
    /// Just after the start record.
    pub start: Point,
    pub salt: u32,
    /// The file's length, but for zeros that this process has written past the end.
    pub bytes: u64,
}

pub fn path(folder: &Path, first_frame: u64) -> PathBuf {
    folder.join(format!("{first_frame:020}.log"))
}

pub fn mark_path(folder: &Path) -> PathBuf {
    folder.join("MARK")
}

/// The first frame of each segment in the folder, in order.
pub fn list(disk: &dyn Disk, folder: &Path) -> Result<Vec<u64>, StoreError> {
    let names = disk.list(folder).context("list", folder)?;
    let mut frames: Vec<u64> =
        names.iter().filter_map(|name| name.strip_suffix(".log")?.parse().ok()).collect();
    frames.sort_unstable();
    Ok(frames)
}

impl Segment {
    /// Makes a durable, empty segment that goes on from `point`, replacing any failed attempt.
    pub fn create(disk: &dyn Disk, folder: &Path, point: Point) -> io::Result<Self> {
        let path = path(folder, point.position.frame);
        let salt = fastrand::u32(..);
        let header = Header::start(point, salt);
        let mut bytes = Vec::with_capacity(HEADER_BYTES);
        header.encode(&[], 0, 0, &mut bytes);
        disk.remove(&path)?;
        let file = disk.open(&path)?;
        file.write(0, &bytes)?;
        file.sync()?;
        disk.sync_folder(folder)?;
        let start = header.end(0);
        Ok(Self { start, salt, bytes: write_mark(&*file, start, salt).offset })
    }

    /// `None` if the file has no sound start record.
    pub fn read(disk: &dyn Disk, path: &Path, first_frame: u64) -> io::Result<Option<Self>> {
        let bytes = disk.length(path)?;
        Ok(Header::decode(&disk.read(path, 0, HEADER_BYTES)?, 0, 0)
            .filter(|(header, _)| header.kind == Kind::Start)
            .filter(|(header, _)| header.position.frame == first_frame)
            .map(|(header, _)| Self { start: header.end(0), salt: header.checksum, bytes }))
    }

    pub fn first_frame(&self) -> u64 {
        self.start.position.frame
    }
}

/// Notes that all before `point` is synced, and gives the point after the note. It is not synced
/// itself and may fail, so the next append writes it again, with [`encode_mark_before`].
pub fn write_mark(file: &dyn DiskFile, point: Point, salt: u32) -> Point {
    let end = Header::mark(point).end(point.offset);
    let mut bytes = Vec::with_capacity(HEADER_BYTES);
    encode_mark_before(end, salt, &mut bytes);
    let _ = file.write(point.offset, &bytes);
    end
}

/// As [`write_mark`], but to the file at [`mark_path`], after the offset at which it belongs.
pub fn write_mark_aside(file: &dyn DiskFile, point: Point, salt: u32) -> Point {
    let end = Header::mark(point).end(point.offset);
    let mut bytes = Vec::with_capacity(size_of::<u64>() + HEADER_BYTES);
    bytes.extend(point.offset.to_le_bytes());
    encode_mark_before(end, salt, &mut bytes);
    let _ = file.write(0, &bytes);
    end
}

/// The point before that mark, if there is a sound one and it belongs in this segment.
pub fn read_mark_aside(disk: &dyn Disk, folder: &Path, segment: &Segment) -> Option<Point> {
    let bytes = disk.read(&mark_path(folder), 0, size_of::<u64>() + HEADER_BYTES).ok()?;
    let (offset, record) = bytes.split_first_chunk()?;
    let offset = u64::from_le_bytes(*offset);
    let (header, _) = Header::decode(record, segment.salt, offset)?;
    let fits = offset <= segment.bytes.checked_sub(HEADER_BYTES as u64)?;
    (fits && header.kind == Kind::Mark).then(|| Point { offset, ..header.end(offset) })
}

pub fn encode_mark_before(end: Point, salt: u32, into: &mut Vec<u8>) {
    Header::mark(end).encode(&[], salt, end.offset - HEADER_BYTES as u64, into);
}

#[derive(Clone)]
pub struct Record {
    pub header: Header,
    pub meta: Vec<u8>,
    pub offset: u64,
}

impl Record {
    pub fn into_frame_header(self) -> FrameHeader {
        let Header { position, items, time, place, plain_bytes, is_part, .. } = self.header;
        FrameHeader {
            position,
            items,
            time,
            place,
            meta: self.meta,
            payload_bytes: plain_bytes,
            is_part,
        }
    }
}

/// Reads records in order. It never buffers past `limit`, where bytes may still change.
pub struct Walk {
    pub path: PathBuf,
    pub first_frame: u64,
    pub point: Point,
    pub limit: u64,
    salt: u32,
    buffer: Vec<u8>,
    buffer_offset: u64,
}

impl Walk {
    pub fn new(folder: &Path, segment: &Segment, point: Point) -> Self {
        Self {
            path: path(folder, segment.first_frame()),
            first_frame: segment.first_frame(),
            point,
            limit: segment.bytes,
            salt: segment.salt,
            buffer: Vec::new(),
            buffer_offset: 0,
        }
    }

    /// The next frame's header, stepping over sync marks but not over the frame.
    pub fn peek(&mut self, disk: &dyn Disk) -> Result<Record, StoreError> {
        loop {
            let (offset, salt) = (self.point.offset, self.salt);
            let length = Header::claimed_bytes(self.bytes(disk, offset, HEADER_BYTES)?);
            let decoded = Header::decode(self.bytes(disk, offset, length)?, salt, offset);
            let Some((header, meta)) = decoded.map(|(header, meta)| (header, meta.to_vec())) else {
                return Err(
                    self.damaged(offset, "a write's header is cut off or fails its checksum")
                );
            };
            if header.position != self.point.position {
                return Err(self.damaged(offset, "a write is out of order"));
            }
            if header.kind == Kind::Frame {
                return Ok(Record { header, meta, offset });
            }
            self.point = header.end(offset);
        }
    }

    /// The point after the next sound sync mark, whatever damage lies before it.
    pub fn next_mark(&mut self, disk: &dyn Disk) -> Result<Option<Point>, StoreError> {
        let salt = self.salt;
        for from in (self.point.offset..self.limit).step_by(READ_AHEAD_BYTES) {
            let bytes = self.bytes(disk, from, READ_AHEAD_BYTES + HEADER_BYTES)?;
            let mark = memchr::memmem::find_iter(bytes, &MAGIC).find_map(|index| {
                let offset = from + index as u64;
                let (header, _) = Header::decode(&bytes[index..], salt, offset)?;
                (header.kind == Kind::Mark).then(|| header.end(offset))
            });
            if mark.is_some() {
                return Ok(mark);
            }
        }
        Ok(None)
    }

    pub fn pass(&mut self, record: &Record) {
        self.point = record.header.end(record.offset);
        if self.buffer.len() > READ_AHEAD_BYTES {
            self.release_buffer();
        }
    }

    pub fn payload(&mut self, disk: &dyn Disk, record: &Record) -> Result<Vec<u8>, StoreError> {
        let Record { header, offset, .. } = record;
        let payload = header.unpack(self.stored_payload(disk, record)?);
        payload.ok_or_else(|| self.damaged(*offset, "a write is cut off or fails its checksum"))
    }

    /// It is not checked.
    pub fn stored_payload(
        &mut self,
        disk: &dyn Disk,
        record: &Record,
    ) -> Result<&[u8], StoreError> {
        let Record { header, offset, .. } = record;
        self.bytes(disk, header.payload_offset(*offset), header.stored_bytes as usize)
    }

    pub fn release_buffer(&mut self) {
        self.buffer = Vec::new();
    }

    /// Fewer than `length` where the file or the limit ends.
    fn bytes(&mut self, disk: &dyn Disk, offset: u64, length: usize) -> Result<&[u8], StoreError> {
        let buffer_end = self.buffer_offset + self.buffer.len() as u64;
        if offset < self.buffer_offset || offset + length as u64 > buffer_end {
            let wanted = self.limit.saturating_sub(offset).min(length.max(READ_AHEAD_BYTES) as u64);
            self.buffer =
                disk.read(&self.path, offset, wanted as usize).context("read", &self.path)?;
            self.buffer_offset = offset;
        }
        let rest = &self.buffer[(offset - self.buffer_offset) as usize..];
        Ok(&rest[..length.min(rest.len())])
    }

    fn damaged(&self, offset: u64, reason: &'static str) -> StoreError {
        StoreError::Damaged { file: self.path.clone(), offset, reason }
    }
}
