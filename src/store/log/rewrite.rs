//! Gives frames other contents. Their numbers, their items' numbers and their stamps stay.
//!
//! A segment is written anew beside the old one, and takes its name in one step.

use std::path::Path;

use super::frame::{Frame, HEADER_BYTES, Header, NewFrame, Payload, Point};
use super::segment::{self, Record, Segment, Walk, encode_mark_before};
use super::{Log, LogInner};
use crate::store::StoreError;
use crate::store::disk::{DiskFile, GENTLE_BYTES, copy_bytes, parent};
use crate::store::error::Context;

const DRAFT_EXTENSION: &str = "new";

/// What takes the place of a frame's metadata and payload.
pub struct Revision {
    pub meta: Vec<u8>,
    pub payload: Payload,
}

/// The segment as it will be, up to the frame that is next.
struct Draft {
    file: Box<dyn DiskFile>,
    salt: u32,
    end: Point,
    /// The bytes before `end` that are not in the file yet.
    unwritten: Vec<u8>,
}

impl Log {
    /// Revises the frames of the segment that begins with `first_frame`, unless retention removes it.
    /// It must not be the open one. Call [`Log::remove_remains`] after the last.
    pub fn rewrite_segment<E: From<StoreError>>(
        &self,
        first_frame: u64,
        revise: impl FnMut(Frame) -> Result<Option<Revision>, E>,
    ) -> Result<(), E> {
        let log = &*self.0;
        let Some((segment, end)) = log.closed_segment(first_frame) else { return Ok(()) };
        let path = segment::path(&log.folder, first_frame).with_extension(DRAFT_EXTENSION);
        let outcome = draft(log, (&segment, end), &path, revise).and_then(|bytes| {
            Ok(bytes.map_or(Ok(()), |bytes| log.swap_in(&path, first_frame..end, bytes))?)
        });
        if outcome.is_err() {
            drop(log.disk.remove(&path));
        }
        outcome.or_else(|error| log.closed_segment(first_frame).map_or(Ok(()), |_| Err(error)))
    }

    /// Afterwards no crash brings back a segment that was replaced or dropped, and no draft is left.
    pub fn remove_remains(&self) -> Result<(), StoreError> {
        let LogInner { disk, folder, .. } = &*self.0;
        self.drop_before(0)?;
        let names = disk.list(folder).context("list", folder)?;
        for path in names.iter().map(|name| folder.join(name)) {
            if path.extension().is_some_and(|extension| extension == DRAFT_EXTENSION) {
                disk.remove(&path).context("remove", &path)?;
            }
        }
        if names.is_empty() { Ok(()) } else { disk.sync_folder(folder).context("sync", folder) }
    }
}

impl LogInner {
    /// With the number of the frame after it.
    fn closed_segment(&self, first_frame: u64) -> Option<(Segment, u64)> {
        let state = self.state.lock();
        let slot = state.segments.binary_search_by_key(&first_frame, Segment::first_frame).ok()?;
        Some((state.segments[slot], state.segments.get(slot + 1)?.first_frame()))
    }

    fn swap_in(
        &self,
        draft: &Path,
        frames: std::ops::Range<u64>,
        bytes: u64,
    ) -> Result<(), StoreError> {
        let _writer = self.writer.lock();
        let logs = parent(&self.folder);
        let _no_backup = self.disk.exclude_backup(logs, false).ok_or(StoreError::BackingUp)?;
        // A reader that meets the new file must find that `rollbacks` has changed.
        let state = &mut *self.state.lock();
        let slot = state.segments.binary_search_by_key(&frames.start, Segment::first_frame);
        let slot = slot.ok().filter(|_| !state.is_deleted).ok_or(StoreError::Deleted)?;
        let path = segment::path(&self.folder, frames.start);
        self.disk.rename(draft, &path).context("replace", &path)?;
        state.segments[slot].bytes = bytes;
        state.index.forget(frames);
        state.rollbacks += 1;
        Ok(())
    }
}

/// Writes and syncs the draft, and gives its length. With no revision there is none.
fn draft<E: From<StoreError>>(
    log: &LogInner,
    (segment, end): (&Segment, u64),
    path: &Path,
    mut revise: impl FnMut(Frame) -> Result<Option<Revision>, E>,
) -> Result<Option<u64>, E> {
    let (disk, mut draft) = (&*log.disk, None::<Draft>);
    let mut walk = Walk::new(&log.folder, segment, segment.start);
    while walk.point.position.frame < end {
        let before = walk.point;
        let record = walk.peek(disk)?;
        let payload = walk.payload(disk, &record)?;
        let revision = revise(Frame { header: record.clone().into_frame_header(), payload })?;
        if revision.is_some() && draft.is_none() {
            let begun = disk.remove(path).and_then(|()| disk.open(path)).and_then(|file| {
                copy_bytes(disk, &walk.path, &*file, before.offset)?;
                Ok(Draft { file, salt: segment.salt, end: before, unwritten: Vec::new() })
            });
            draft = Some(begun.context("write", path)?);
        }
        if let Some(draft) = &mut draft {
            if record.offset > before.offset {
                draft.add_mark();
            }
            match revision {
                Some(revision) => draft.add_revised(&record, &revision)?,
                None => draft.add_copy(&record, walk.stored_payload(disk, &record)?),
            }
            if draft.unwritten.len() as u64 >= GENTLE_BYTES {
                draft.write().context("write", path)?;
            }
        }
        walk.pass(&record);
    }
    let Some(mut draft) = draft else { return Ok(None) };
    draft.add_mark();
    draft.write().and_then(|()| draft.file.sync_gently()).context("write", path)?;
    Ok(Some(draft.end.offset))
}

impl Draft {
    /// Readers get past damage by the marks.
    fn add_mark(&mut self) {
        self.end.offset += HEADER_BYTES as u64;
        encode_mark_before(self.end, self.salt, &mut self.unwritten);
    }

    fn add_copy(&mut self, Record { header, meta, .. }: &Record, stored: &[u8]) {
        header.encode(meta, self.salt, self.end.offset, &mut self.unwritten);
        self.unwritten.extend_from_slice(stored);
        self.end = header.end(self.end.offset);
    }

    fn add_revised(&mut self, record: &Record, revision: &Revision) -> Result<(), StoreError> {
        let (Header { items, time, place, is_part, .. }, Revision { meta, payload }) =
            (record.header, revision);
        let frame = NewFrame { items, time, place, meta, payload };
        self.end = frame.encode_as(is_part, self.end, self.salt, &mut self.unwritten)?;
        Ok(())
    }

    fn write(&mut self) -> std::io::Result<()> {
        let bytes = std::mem::take(&mut self.unwritten);
        self.file.write(self.end.offset - bytes.len() as u64, &bytes)
    }
}
