//! Opening a log: find its segments and its end, and cut what a crash left half written.

use std::io;
use std::path::Path;

use super::frame::{HEADER_BYTES, Header, Kind, MAGIC, Point};
use super::segment::{self, Segment, Walk, read_mark_aside, write_mark};
use crate::store::StoreError;
use crate::store::disk::{Disk, parent};
use crate::store::error::Context;

const CHUNK_BYTES: u64 = 256 << 10;

/// Reads each segment's start record. A last segment whose creation was cut short is left out.
pub fn find_segments(disk: &dyn Disk, folder: &Path) -> Result<Vec<Segment>, StoreError> {
    let first_frames = segment::list(disk, folder)?;
    let mut segments = Vec::with_capacity(first_frames.len());
    for &frame in &first_frames {
        let file = segment::path(folder, frame);
        // Measured first, since under a backup the file may be growing.
        let length = disk.length(&file).context("read", &file)?;
        if let Some(segment) = Segment::read(disk, &file, frame).context("read", &file)? {
            segments.push(segment);
            continue;
        }
        // Nothing follows a start record until it is synced, and the segment before outlives that.
        let is_torn = first_frames.last() == Some(&frame)
            && (frame == 0 || !segments.is_empty())
            && length <= HEADER_BYTES as u64;
        if !is_torn {
            let reason = "the segment's start record fails its checksum";
            return Err(StoreError::Damaged { file, offset: 0, reason });
        }
    }
    Ok(segments)
}

/// The point after the last sync mark, and the point after the last whole frame that is no part.
pub fn find_end(
    disk: &dyn Disk,
    folder: &Path,
    last: &Segment,
) -> Result<(Option<Point>, Point), StoreError> {
    let file = segment::path(folder, last.first_frame());
    let marked = find_last_mark(disk, &file, last).context("read", &file)?;
    let mut walk = Walk::new(folder, last, marked.unwrap_or(last.start));
    let mut end = walk.point;
    while walk.point.offset < last.bytes {
        let read = walk.peek(disk).and_then(|record| walk.payload(disk, &record).map(|_| record));
        let record = match read {
            Err(StoreError::Damaged { .. }) => break,
            record => record?,
        };
        walk.pass(&record);
        if !record.header.is_part {
            end = walk.point;
        }
    }
    // What fails before that mark is damage, and not a torn write.
    let aside = read_mark_aside(disk, folder, last).filter(|it| it.position > end.position);
    Ok((marked, aside.unwrap_or(end)))
}

/// Gives the segments and the log's end, all of it durable.
pub fn recover(disk: &dyn Disk, folder: &Path) -> Result<(Vec<Segment>, Point), StoreError> {
    let mut segments = find_segments(disk, folder)?;
    let Some(last) = segments.last_mut() else {
        return Ok((segments, Point::ORIGIN));
    };
    let (marked, mut end) = find_end(disk, folder, last)?;
    if end.position.frame > last.first_frame() {
        discard_unborn(disk, folder, end).context("recover", folder)?;
    }
    if marked.is_none_or(|mark| mark.offset < last.bytes) {
        end = settle_tail(disk, folder, last, marked, end).context("recover", folder)?;
        last.bytes = end.offset;
    }
    let mark = segment::mark_path(folder);
    if disk.length(&mark).is_ok() {
        disk.remove(&mark).context("remove", &mark)?;
    }
    Ok((segments, end))
}

/// Removes the torn segment that would have followed `end`, if there is one.
fn discard_unborn(disk: &dyn Disk, folder: &Path, end: Point) -> io::Result<()> {
    let file = segment::path(folder, end.position.frame);
    if disk.length(&file).is_ok() {
        disk.remove(&file)?;
        disk.sync_folder(folder)?;
    }
    Ok(())
}

fn find_last_mark(disk: &dyn Disk, file: &Path, segment: &Segment) -> io::Result<Option<Point>> {
    // After a clean stop the mark is the last record, so look there before reading any more.
    let mut from = segment.bytes.saturating_sub(HEADER_BYTES as u64);
    let mut to = segment.bytes;
    loop {
        let bytes = disk.read(file, from, (to - from) as usize)?;
        let mark = memchr::memmem::rfind_iter(&bytes, &MAGIC).find_map(|index| {
            let offset = from + index as u64;
            let (header, _) = Header::decode(&bytes[index..], segment.salt, offset)?;
            (header.kind == Kind::Mark).then(|| header.end(offset))
        });
        if mark.is_some() || from == 0 {
            return Ok(mark);
        }
        to = from + HEADER_BYTES as u64;
        from = from.saturating_sub(CHUNK_BYTES);
    }
}

/// Cuts the file at `end` and makes it durable. From the mark on it is written again: if its
/// sync failed before the crash, the page cache shows bytes that no later sync would store.
fn settle_tail(
    disk: &dyn Disk,
    folder: &Path,
    segment: &Segment,
    marked: Option<Point>,
    end: Point,
) -> io::Result<Point> {
    let path = segment::path(folder, segment.first_frame());
    let file = disk.open(&path)?;
    if end.offset < segment.bytes {
        let (offset, bytes) = (end.offset, segment.bytes - end.offset);
        // A log that was busy ends in zeros.
        if disk.read(&path, offset, CHUNK_BYTES as usize)?.iter().any(|byte| *byte != 0) {
            tracing::info!(file = %path.display(), offset, bytes, "cutting a torn tail");
        }
        file.truncate(end.offset)?;
    }
    let unsure = marked.map_or(0, |mark| mark.offset - HEADER_BYTES as u64);
    for offset in (unsure..end.offset).step_by(CHUNK_BYTES as usize) {
        file.write(offset, &disk.read(&path, offset, CHUNK_BYTES as usize)?)?;
    }
    file.sync()?;
    if marked.is_none() {
        disk.sync_folder(folder)?;
        disk.sync_folder(parent(folder))?;
    }
    Ok(if marked == Some(end) { end } else { write_mark(&*file, end, segment.salt) })
}
