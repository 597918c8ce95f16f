//! Reading a log in order from any point, while it is written to and trimmed.

use std::sync::Arc;

use super::frame::{Frame, FrameHeader, HEADER_BYTES};
use super::index::{SPACING_BYTES, Seek};
use super::segment::Walk;
use super::{LogInner, State};
use crate::store::StoreError;

/// A cursor. Between calls it holds no descriptor, and once caught up no buffer.
pub struct LogReader {
    log: Arc<LogInner>,
    /// The frame to give next.
    target: Seek,
    walk: Option<Walk>,
    rollbacks: u64,
    /// The offset from which the walk has passed no point that the index was given.
    indexed_offset: u64,
}

impl LogReader {
    pub(super) fn new(log: Arc<LogInner>, target: Seek) -> Self {
        Self { log, target, walk: None, rollbacks: 0, indexed_offset: 0 }
    }

    /// `None` when caught up. A later call gives what has been written since.
    pub fn next_frame(&mut self) -> Result<Option<Frame>, StoreError> {
        self.next(true)
    }

    /// As [`LogReader::next_frame`], but the payload is neither read nor checked.
    pub fn next_header(&mut self) -> Result<Option<FrameHeader>, StoreError> {
        Ok(self.next(false)?.map(|frame| frame.header))
    }

    fn next(&mut self, with_payload: bool) -> Result<Option<Frame>, StoreError> {
        loop {
            let Some(mut walk) = self.resume()? else { return Ok(None) };
            match self.step(&mut walk, with_payload) {
                Ok(frame) => {
                    self.walk = Some(walk);
                    if frame.is_some() {
                        return Ok(frame);
                    }
                }
                Err(_) if self.was_overtaken(&walk) => {}
                Err(error) => return Err(error),
            }
        }
    }

    /// Whether the writer changed or removed the file during a read, which explains its failure.
    fn was_overtaken(&self, walk: &Walk) -> bool {
        let state = self.log.state.lock();
        state.is_deleted
            || state.rollbacks != self.rollbacks
            || walk.first_frame < state.start().frame
    }

    /// A walk that stands before a visible frame, which is not past the target.
    fn resume(&mut self) -> Result<Option<Walk>, StoreError> {
        let mut state = self.log.state.lock();
        if state.is_deleted {
            return Err(StoreError::Deleted);
        }
        let start = state.start();
        if matches!(self.target, Seek::Frame(frame) if frame < start.frame)
            || matches!(self.target, Seek::Item(item) if item < start.item)
        {
            return Err(StoreError::Trimmed { start });
        }
        let end = state.visible(self.log.options);
        if start == end.position || !self.target.is_before(&end) {
            self.walk.iter_mut().for_each(Walk::release_buffer);
            return Ok(None);
        }
        state.was_read = true;
        let slot = state.segments.partition_point(|segment| !self.target.is_before(&segment.start));
        let slot = slot.saturating_sub(1);
        let Some(segment) = state.segments.get(slot) else { return Ok(None) };
        let is_current = |walk: &Walk| {
            walk.first_frame == segment.first_frame() && self.rollbacks == state.rollbacks
        };
        let mut walk = self.walk.take().filter(is_current).unwrap_or_else(|| {
            let nearest = state.index.nearest(self.target);
            let point = nearest.filter(|point| point.position > segment.start.position);
            let point = point.unwrap_or(segment.start);
            self.indexed_offset = point.offset;
            Walk::new(&self.log.folder, segment, point)
        });
        self.rollbacks = state.rollbacks;
        let written = end.offset - if state.is_mark_aside { HEADER_BYTES as u64 } else { 0 };
        walk.limit = if slot + 1 == state.segments.len() { written } else { segment.bytes };
        Ok(Some(walk))
    }

    /// Passes one frame, and gives it if it is the target.
    fn step(&mut self, walk: &mut Walk, with_payload: bool) -> Result<Option<Frame>, StoreError> {
        let disk = &*self.log.disk;
        let record = match walk.peek(disk) {
            // Damage must not hide the frames after it from a reader that wants only those.
            Err(damage @ StoreError::Damaged { .. }) => {
                let mark = walk.next_mark(disk)?.filter(|mark| !self.target.is_before(mark));
                walk.point = mark.ok_or(damage)?;
                return Ok(None);
            }
            peeked => peeked?,
        };
        let after = record.header.end(record.offset);
        if !self.target.is_before(&after) {
            if record.offset.abs_diff(self.indexed_offset) >= SPACING_BYTES {
                self.indexed_offset = record.offset;
                self.remember(&mut self.log.state.lock(), walk);
            }
            walk.pass(&record);
            return Ok(None);
        }
        let payload = if with_payload { walk.payload(disk, &record)? } else { Vec::new() };
        walk.pass(&record);
        self.target = Seek::Frame(after.position.frame);
        Ok(Some(Frame { header: record.into_frame_header(), payload }))
    }

    /// Spares the next seek the way that this one has come.
    fn remember(&self, state: &mut State, walk: &Walk) {
        if state.rollbacks == self.rollbacks {
            state.index.add(walk.point);
        }
    }
}
